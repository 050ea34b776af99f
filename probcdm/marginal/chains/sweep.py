"""The filter over whole logs, and its gradient. Only a block of a long log is on the tape at a time."""

from __future__ import annotations

from typing import NamedTuple

import numba
import numpy as np

from probcdm.marginal.chains.beliefs import LAST, Graph, Rows, answer, read
from probcdm.marginal.chains.tape import OPTIONS, backward, compiled, forward

BLOCK = 256  # entries, whose rows stay in the processor's cache
UNKNOWN = -1  # the score of an entry that is asked about and changes nothing


class Entries(NamedTuple):
    """Students' logs in order, end to end."""

    starts: np.ndarray  # (students + 1,)
    item: np.ndarray  # or what to read of every attribute
    case: np.ndarray  # its line in the table of answers
    score: np.ndarray
    clock: np.ndarray  # it never goes back within a student's log
    place: np.ndarray  # (entries + 1,) where its results begin


class Workspace(NamedTuple):
    """One thread's."""

    tape: np.ndarray
    rows: np.ndarray  # (constants and tables + steps + beliefs kept between blocks, lanes)
    slopes: np.ndarray
    saved: np.ndarray  # (blocks, K + 1, 6) the beliefs before each block
    beliefs: np.ndarray  # (2, K + 1, 6) the second is for a question
    lanes: tuple[bool, ...]  # a tuple's length is known to the compiler


@compiled
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for line in range(len(source)):
        for column in range(source.shape[1]):
            target[line, column] = source[line, column]


@compiled
def _play(entries: Entries, first: int, end: int, rows: Rows, graph: Graph, work: Workspace, out: np.ndarray) -> None:
    tape, beliefs, clock = work.tape, work.beliefs[0], entries.clock
    tape[0, 0] = 0
    for n in range(first, end):
        own, steps, asked = beliefs, tape[0, 0], entries.score[n] == UNKNOWN
        if asked:
            own = work.beliefs[1]
            _copy(beliefs, own)
        item, place = entries.item[n], entries.place[n]
        if item < 0:
            read(tape, own, rows, graph, clock, n, item, place)
        else:
            answer(tape, own, rows, graph, clock, n, item, entries.case[n], entries.score[n] > 0, place)
        forward(tape, steps, work.rows, out, work.lanes)
        if asked:
            tape[0, 0] = steps


@compiled
def _hand_over(work: Workspace, block: int, free: int, back: bool) -> int:
    """Move beliefs off the tape for the next block, to rows from ``free`` on; or bring their slopes back from there."""
    beliefs, saved, first = work.beliefs[0], work.saved[block + 1], work.tape[0, 1]
    if not back:
        _copy(beliefs, saved)
    for line in range(len(beliefs)):
        for column in range(LAST):
            row = beliefs[line, column]
            if first < row < first + len(work.tape):
                if not back:
                    saved[line, column], free = free, free + 1
                kept = saved[line, column]
                for t in range(work.rows.shape[1]):
                    work.rows[kept, t] = work.rows[row, t]
                    if back:
                        work.slopes[row, t] += work.slopes[kept, t]
                        work.slopes[kept, t] = 0
    return free


# Numba renews its cache only when this file changes, so a test holds here a digest of the others: 835daef8
@numba.njit(**OPTIONS, cache=True)
def sweep(
    entries: Entries, starts: np.ndarray, rows: Rows, graph: Graph, work: Workspace, seeds: np.ndarray, out: np.ndarray
) -> None:
    """Fill in the results of the logs with these starts; and the slopes, if there is a seed for each entry."""
    for student in range(len(starts) - 1):
        first, end, free = starts[student], starts[student + 1], work.tape[0, 1] + len(work.tape)
        last = (end - first - 1) // BLOCK
        # Up through the blocks, and then down again: all but the last are played twice.
        for turn in range(2 * last + 1 if len(seeds) else last + 1):
            block = last - abs(last - turn)
            _copy(work.saved[block], work.beliefs[0])
            _play(entries, first + block * BLOCK, min(first + (block + 1) * BLOCK, end), rows, graph, work, out)
            if block < last:
                free = _hand_over(work, block, free, turn > last)
            if turn >= last and len(seeds):
                backward(work.tape, work.rows, seeds, work.slopes, work.lanes)
