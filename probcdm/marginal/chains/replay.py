"""A tape worked out on tables, and differentiated in reverse. A row has a lane for each level of ability."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np

from probcdm.marginal.chains.tape import BAYES, MEAN, MIX, OPTIONS, compiled
from probcdm.numerics.lanes import load, store, total

Lanes = tuple[bool, ...]  # a tuple's length is known to the compiler


@compiled
def _step(line: np.ndarray, rows: np.ndarray, lanes: Lanes) -> tuple[Any, ...]:
    """Its operation, two operands, and the offset and sign that turn a chance of being right into the answer's."""
    right = line[0] & 1
    return line[0] - right, load(rows, line[2], lanes), load(rows, line[3], lanes), 1.0 - right, 2.0 * right - 1


@compiled
def _forward(steps: np.ndarray, rows: np.ndarray, results: np.ndarray, lanes: Lanes) -> None:
    for n in range(len(steps)):
        (operation, a, b, wrong, sign), third = _step(steps[n], rows, lanes), steps[n, 4]
        if operation == MIX:
            found = a + load(rows, third, lanes) * (b - a)
        elif operation == BAYES:
            joint = a * (wrong + sign * load(rows, third, lanes))
            found = joint / (joint + (1 - a) * (wrong + sign * b))
        else:
            results[third], joint = total(a * b), a * (wrong + sign * b)
            found = joint * (1 / total(joint))
        store(rows, steps[n, 1], found)


@compiled
def _backward(steps: np.ndarray, rows: np.ndarray, seeds: np.ndarray, slopes: np.ndarray, lanes: Lanes) -> None:
    """Pass each step's slope on to its operands, and clear it."""
    for n in range(len(steps) - 1, -1, -1):
        line = steps[np.uint64(n)]
        operation, a, b, wrong, sign = _step(line, rows, lanes)
        own, first, second, third = line[1], line[2], line[3], line[4]
        out, slope = load(rows, own, lanes), load(slopes, own, lanes)
        store(slopes, own, 0 * out)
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


# Numba renews its cache only when this file changes, so a test holds here a digest of the others: d81164c0
@numba.njit(**OPTIONS, cache=True)
def replay(
    tape: np.ndarray,
    blocks: np.ndarray,
    students: np.ndarray,
    rows: np.ndarray,
    results: np.ndarray,
    seeds: np.ndarray,
    slopes: np.ndarray,
    lanes: Lanes,
) -> None:
    """Fill in the results; and given seeds, add to ``slopes`` the gradient of answers' log-probabilities times those.

    ``blocks`` are where each block's steps begin, and ``students`` where each student's blocks do.
    """
    for student in range(len(students) - 1):
        first, last = students[student], students[student + 1] - 1
        for block in range(first, last + 1):
            _forward(tape[blocks[block] : blocks[block + 1]], rows, results, lanes)
        for block in range(last, first - 1 if len(seeds) else last, -1):
            steps = tape[blocks[block] : blocks[block + 1]]
            if block < last:  # later blocks have used its rows
                _forward(steps, rows, results, lanes)
            _backward(steps, rows, seeds, slopes, lanes)
