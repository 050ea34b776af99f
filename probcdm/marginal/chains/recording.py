"""Whole logs written on a tape. Each block of a long log uses the same rows again, so that they stay in cache."""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np

from probcdm.marginal.chains.beliefs import LAST, Graph, Rows, answer, read
from probcdm.marginal.chains.tape import LINES, MIX, NEXT, OPTIONS, ZERO, compiled, write

BLOCK = 256  # entries
# An entry may be asked about, and change nothing; be chained to the question before it; and be a step that stays with
# its attributes for the next, so that nothing is learnt yet.
ASKED, CHAINED, STAYS = 1, 2, 4


class Entries(NamedTuple):
    """Students' logs in order, end to end."""

    starts: np.ndarray  # (students + 1,)
    item: np.ndarray  # or what to read of every attribute
    case: np.ndarray  # its line in the table of answers
    score: np.ndarray
    flags: np.ndarray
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


# Numba renews its cache only when this file changes, so a test holds here a digest of the others: d81164c0
@numba.njit(**OPTIONS, cache=True)
def record(
    entries: Entries, rows: Rows, graph: Graph, beliefs: np.ndarray, base: int, tape: np.ndarray, blocks: np.ndarray
) -> None:
    """Write the steps of these entries, with rows from ``base`` on, and note in ``blocks`` where each block's begin.

    ``beliefs`` are those before any answer, and room for a student's and for a question's.
    """
    block = free = 0
    for student in range(len(entries.starts) - 1):
        start, end, lasting = entries.starts[student], entries.starts[student + 1], base
        _copy(beliefs[0], beliefs[1])
        for n in range(start, end):
            item, place, flags = entries.item[n], entries.place[n], entries.flags[n]
            if (n - start) % BLOCK == 0:
                if n > start and not flags & CHAINED:
                    lasting = _hand_over(tape, beliefs[1], lasting)
                if not flags & CHAINED:
                    free = lasting + LAST * beliefs.shape[1]
                blocks[block], block = tape[0, LINES], block + 1
            own = beliefs[1 + (flags & ASKED)]
            if not flags & CHAINED:
                tape[0, NEXT] = free
                if flags & ASKED:
                    _copy(beliefs[1], own)
            if item < 0:
                read(tape, own, rows, graph, entries.clock, n, item, place)
            else:
                right, moves = entries.score[n] > 0, not flags & STAYS
                answer(tape, own, rows, graph, entries.clock, n, item, entries.case[n], right, moves, place)
            if not flags & ASKED:
                free = tape[0, NEXT]
    blocks[block] = tape[0, LINES]
