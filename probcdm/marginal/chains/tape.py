"""Three operations on rows of probabilities, written on a tape so that they can be worked out for any tables.

Rows are named by their numbers: first constants and tables, and then the results of steps. A line of the tape has an
operation, plus 1 for a right answer; its row; and three operands. The first line holds the LINES that have been
written, the NEXT free row, and the MOST rows that were in use.
"""

from __future__ import annotations

from typing import cast

import numba
import numpy as np

# Numba would compile a function afresh for each Python integer that it is passed.
ZERO, ONE, HALF = cast(list[int], np.arange(3))  # from 1 on, the constant row n holds 1 / n
MIX, BAYES, MEAN = cast(list[int], np.arange(0, 6, 2))
LINES, NEXT, MOST = range(3)

# Nothing here allocates, so arrays need no reference counts, which threads would contend for.
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
compiled = numba.njit(**OPTIONS, forceinline=True, no_cpython_wrapper=True)  # for calls from compiled code alone


@compiled
def write(tape: np.ndarray, operation: int, row: int, a: int, b: int, c: int) -> int:
    """Add a line. On a tape that is too short, lines are only counted."""
    if tape[0, LINES] < len(tape):
        line = tape[np.uint64(tape[0, LINES])]
        line[0], line[1], line[2], line[3], line[4] = operation, row, a, b, c
    tape[0, LINES], tape[0, MOST] = tape[0, LINES] + 1, max(tape[0, MOST], row + 1)
    return row


@compiled
def _record(tape: np.ndarray, operation: int, a: int, b: int, c: int) -> int:
    tape[0, NEXT] += 1
    return write(tape, operation, tape[0, NEXT] - 1, a, b, c)


@compiled
def mix(tape: np.ndarray, a: int, b: int, share: int) -> int:
    """``a``, or ``b`` with the chance ``share``."""
    if a == b or share == ZERO:
        return a
    if share == ONE:
        return b
    return share if a == ZERO and b == ONE else _record(tape, MIX, a, b, share)


@compiled
def bayes(tape: np.ndarray, p: int, without: int, with_: int, right: bool) -> int:
    """The chance ``p`` of an event after an answer, whose chances of being right are ``without`` and ``with_`` it."""
    return p if without == with_ else _record(tape, BAYES + right, p, without, with_)


@compiled
def mean(tape: np.ndarray, weights: int, row: int, right: bool, place: int) -> int:
    """Put a row's mean over the lanes in its place among the results. Returns the weights after that answer."""
    return _record(tape, MEAN + right, weights, row, place)
