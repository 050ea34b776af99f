"""Three operations on rows of probabilities, recorded so that they can be differentiated in reverse.

A row has a lane for each level of ability. Rows are named by their numbers: first constants and tables, and then one
for each step on the tape. The tape's own first line holds the number of steps and the row that they count from.
"""

from __future__ import annotations

from typing import Any, cast

import numba
import numpy as np

from probcdm.numerics.lanes import load, store, total

# Numba would compile a function afresh for each Python integer that it is passed.
ZERO, ONE, HALF = cast(list[int], np.arange(3))  # from 1 on, the constant row n holds 1 / n
MIX, BAYES, MEAN = cast(list[int], np.arange(3))

# Nothing here allocates, so arrays need no reference counts, which threads would contend for.
OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
compiled = numba.njit(**OPTIONS, forceinline=True, no_cpython_wrapper=True)  # for calls from compiled code alone


@compiled
def _record(tape: np.ndarray, operation: int, a: int, b: int, c: int, detail: int) -> int:
    step = tape[0, 0] + 1
    if step == len(tape):
        raise IndexError("The tape is full.")
    line = tape[np.uint64(step)]
    tape[0, 0], line[0], line[1], line[2], line[3], line[4] = step, operation, a, b, c, detail
    return tape[0, 1] + step


@compiled
def mix(tape: np.ndarray, a: int, b: int, share: int) -> int:
    """``a``, or ``b`` with the chance ``share``."""
    if a == b or share == ZERO:
        return a
    if share == ONE:
        return b
    return share if a == ZERO and b == ONE else _record(tape, MIX, a, b, share, ZERO)


@compiled
def bayes(tape: np.ndarray, p: int, without: int, with_: int, right: bool) -> int:
    """The chance ``p`` of an event after an answer, whose chances of being right are ``without`` and ``with_`` it."""
    return p if without == with_ else _record(tape, BAYES, p, without, with_, np.int64(right))


@compiled
def mean(tape: np.ndarray, weights: int, row: int, right: bool, place: int) -> int:
    """Put a row's mean over the lanes in its place among the results. Returns the weights after that answer."""
    return _record(tape, MEAN, weights, row, place, np.int64(right))


@compiled
def _step(tape: np.ndarray, step: int, rows: np.ndarray, lanes: tuple[bool, ...]) -> tuple[Any, ...]:
    """Its line, two operands, and the offset and sign that turn a chance of being right into the answer's."""
    line = tape[np.uint64(step)]
    return line[0], load(rows, line[1], lanes), load(rows, line[2], lanes), 1.0 - line[4], 2.0 * line[4] - 1


@compiled
def forward(tape: np.ndarray, first: int, rows: np.ndarray, results: np.ndarray, lanes: tuple[bool, ...]) -> None:
    """Work out the steps after the first so many."""
    base = tape[0, 1]
    for step in range(first + 1, tape[0, 0] + 1):
        (operation, a, b, wrong, sign), third = _step(tape, step, rows, lanes), tape[step, 3]
        if operation == MIX:
            found = a + load(rows, third, lanes) * (b - a)
        elif operation == BAYES:
            joint = a * (wrong + sign * load(rows, third, lanes))
            found = joint / (joint + (1 - a) * (wrong + sign * b))
        else:
            results[third], joint = total(a * b), a * (wrong + sign * b)
            found = joint * (1 / total(joint))
        store(rows, base + step, found)


@compiled
def backward(
    tape: np.ndarray, rows: np.ndarray, seeds: np.ndarray, slopes: np.ndarray, lanes: tuple[bool, ...]
) -> None:
    """Add to ``slopes`` the gradient of the answers' log-probabilities times their seeds, and clear the steps' own."""
    base = tape[0, 1]
    for step in range(tape[0, 0], 0, -1):
        operation, a, b, wrong, sign = _step(tape, step, rows, lanes)
        first, second, third = tape[step, 1], tape[step, 2], tape[step, 3]
        out, slope = load(rows, base + step, lanes), load(slopes, base + step, lanes)
        store(slopes, base + step, 0 * out)
        if operation == MEAN:
            chance = wrong + sign * b
            slope = (slope + (seeds[third] - total(slope * out))) * (1 / total(a * chance))
            da, db = slope * chance, slope * sign * a
        else:
            c = load(rows, third, lanes)
            if operation == MIX:
                da, db, dc = slope * (1 - c), slope * c, slope * (b - a)
            else:
                without, with_ = wrong + sign * b, wrong + sign * c
                slope = slope / (a * with_ + (1 - a) * without)
                da = slope * (with_ * (1 - out) + without * out)
                db, dc = slope * sign * out * (a - 1), slope * sign * a * (1 - out)
            store(slopes, third, load(slopes, third, lanes) + dc)
        store(slopes, first, load(slopes, first, lanes) + da)
        store(slopes, second, load(slopes, second, lanes) + db)
