"""Whole logs written on a tape. Each block of a long log uses the same rows again, so that they stay in cache."""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np

from probcdm.marginal.chains.beliefs import LAST, Graph, Rows, answer, read
from probcdm.marginal.chains.tape import LINES, MIX, NEXT, OPTIONS, ZERO, compiled, write

BLOCK = 256  # entries
UNKNOWN = -1  # the score of an entry that is asked about and changes nothing


class Entries(NamedTuple):
    """Students' logs in order, end to end."""

    starts: np.ndarray  # (students + 1,)
    item: np.ndarray  # or what to read of every attribute
    case: np.ndarray  # its line in the table of answers
    score: np.ndarray
    clock: np.ndarray  # it never goes back within a student's log
    place: np.ndarray  # (entries + 1,) where its results begin


@compiled
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for line in range(len(source)):
        for column in range(source.shape[1]):
            target[line, column] = source[line, column]


@compiled
def _hand_over(tape: np.ndarray, beliefs: np.ndarray, first: int) -> int:
    """Copy the beliefs that a block has changed to lasting rows, from ``first`` on. Returns the row after those."""
    free = first
    for line in range(len(beliefs)):
        for column in range(LAST):
            row = beliefs[line, column]
            if row >= first:
                beliefs[line, column] = write(tape, MIX, free, row, row, ZERO)
                free += 1
    return free


# Numba renews its cache only when this file changes, so a test holds here a digest of the others: 328554dd
@numba.njit(**OPTIONS, cache=True)
def record(
    entries: Entries, rows: Rows, graph: Graph, beliefs: np.ndarray, base: int, tape: np.ndarray, blocks: np.ndarray
) -> None:
    """Write the steps of these entries, with rows from ``base`` on, and note in ``blocks`` where each block's begin.

    ``beliefs`` are those before any answer, and room for a student's and for a question's.
    """
    block = 0
    for student in range(len(entries.starts) - 1):
        start, end, lasting = entries.starts[student], entries.starts[student + 1], base
        _copy(beliefs[0], beliefs[1])
        for n in range(start, end):
            if (n - start) % BLOCK == 0:
                lasting = _hand_over(tape, beliefs[1], lasting) if n > start else lasting
                blocks[block], block, tape[0, NEXT] = tape[0, LINES], block + 1, lasting + LAST * beliefs.shape[1]
            item, place, asked, free = entries.item[n], entries.place[n], entries.score[n] == UNKNOWN, tape[0, NEXT]
            own = beliefs[1 + asked]
            if asked:
                _copy(beliefs[1], own)
            if item < 0:
                read(tape, own, rows, graph, entries.clock, n, item, place)
            else:
                answer(tape, own, rows, graph, entries.clock, n, item, entries.case[n], entries.score[n] > 0, place)
            if asked:
                tape[0, NEXT] = free
    blocks[block] = tape[0, LINES]
