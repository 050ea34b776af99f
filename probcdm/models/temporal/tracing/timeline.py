"""A log as the filter reads it: student by student, in order, with any questions put between the answers."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probcdm.data import QMatrix, Responses
from probcdm.errors import DataError
from probcdm.marginal.chains.recording import ASKED, CHAINED, STAYS, Entries


class Played(NamedTuple):
    entries: Entries
    cases: np.ndarray  # twice the item, plus 1 if the student has met it before
    asked: np.ndarray  # where the results of each question begin


def stays_with(q: QMatrix) -> np.ndarray:
    """(rows,) whether the next is a step of the same item that needs the same attributes."""
    stays = np.append(np.diff(q.owner) == 0, False)
    (rows,) = stays.nonzero()
    stays[rows] = (q.matrix[rows] == q.matrix[rows + 1]).all(axis=1)
    return stays


class Timeline:
    """The answers of ``data.log()``, taken in the order ``order``. With partial credit they are steps.

    Parameters
    ----------
    timed : bool, optional
        Whether the clock is in seconds, and not in answers. By default it is if any time passes between answers.
    """

    def __init__(self, data: Responses, q: QMatrix, timed: bool | None = None) -> None:
        log, self.q, (self.n_items, self.n_attributes) = data.log(), q, q.shape
        if log.doubt:
            raise DataError(log.doubt)
        if timed and log.seconds is None and len(log):
            raise DataError("This fit forgets by the clock, and these answers have no timestamps. Add that column.")
        self.order = order = np.argsort((log.student.astype(np.int64) << 40) + log.rank, kind="stable")
        self.student, self.item, self.right = log.student[order], log.item[order].astype(np.int64), log.right[order]
        self.starts = np.searchsorted(self.student, np.arange(len(data) + 1))
        seconds = np.zeros(len(log)) if log.seconds is None else log.seconds[order]
        pauses = np.diff(seconds, prepend=0).clip(0) * (np.diff(self.student, prepend=-1) == 0)
        self.timed = bool(pauses.any()) if timed is None else timed
        # Whole seconds add up exactly, so that one student's gaps do not depend on another's.
        self._follows = np.diff(q.owner, prepend=-1) == 0  # by row: it is a further step of its item
        self._stays = stays_with(q)
        begins = ~self._follows[self.item]
        self.firsts, self.answer = np.flatnonzero(begins), begins.cumsum() - 1  # of whole answers
        self.clock = pauses.round().cumsum() if self.timed else self.answer.astype(float)
        self.cells = pd.Index(log.cells(self.n_items)[order[self.firsts]])

    def __len__(self) -> int:
        return len(self.order)

    @cached_property
    def met(self) -> np.ndarray:
        return self.cells.duplicated()[self.answer]

    def played(self) -> Played:
        """The answers alone."""
        nobody = np.zeros(0, dtype=np.int64)
        return self._asking(nobody, nobody, nobody, nobody, nobody)

    def _asking(self, student: np.ndarray, before: np.ndarray, item: np.ndarray, met: Any, clock: np.ndarray) -> Played:
        """With questions about these students, in ascending order, each put before this answer or at a log's end.

        ``item`` is one to forecast, or what to read of every attribute. A further step supposes the ones before right.
        """
        keys = np.insert(2 * self.item + self.met, before, (2 * item + met).clip(0))
        used, items = np.bincount(keys, minlength=1) > 0, np.insert(self.item, before, item)
        place = np.append(0, np.where(items < 0, self.n_attributes, 1).cumsum())
        stays = self._stays[self.item] & np.append(self._follows[self.item[1:]], False)[: len(self)]
        flags = ASKED + (item >= 0) * (CHAINED * self._follows[item.clip(0)] + STAYS * self._stays[item.clip(0)])
        entries = Entries(
            self.starts + np.searchsorted(student, np.arange(len(self.starts))),
            items,
            (used.cumsum() - 1)[keys],
            np.insert(self.right.astype(np.int8), before, 1),
            np.insert(STAYS * stays.astype(np.int8), before, flags),
            np.insert(self.clock, before, clock),
            place,
        )
        return Played(entries, np.flatnonzero(used), place[before + np.arange(len(before))])

    def _after(self, student: np.ndarray, before: np.ndarray) -> np.ndarray:
        """The clock straight after the answer before."""
        return np.append(self.clock, 0)[np.maximum(before - 1, self.starts[student])] + (not self.timed)

    def reading(self, student: np.ndarray, before: np.ndarray, what: int, later: float = 0.0) -> Played:
        return self._asking(student, before, np.full(len(student), what), 0, self._after(student, before) + later)

    def at_end(self, what: int, later: float = 0.0) -> Played:
        return self.reading(np.arange(len(self.starts) - 1), self.starts[1:], what, later)

    def _steps(self, item: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each step of these of the user's items: which of them it belongs to, and its row."""
        sizes = np.bincount(self.q.owner)
        which, first = np.repeat(np.arange(len(item)), sizes[item]), (sizes.cumsum() - sizes)[item]
        return which, (first - sizes[item].cumsum() + sizes[item])[which] + np.arange(len(which))

    def next_items(self, student: np.ndarray, item: np.ndarray) -> Played:
        """Asks about every step of these items, at the end of these students' logs."""
        met = pd.Index(student * self.n_items + np.searchsorted(self.q.owner, item)).isin(self.cells)
        (which, row), end = self._steps(item), self.starts[student + 1]
        return self._asking(student[which], end[which], row, met[which], self._after(student, end)[which])

    def foreseen(self) -> Played:
        """Asks about every step of each answer's item, just before it."""
        which, row = self._steps(self.q.owner[self.item[self.firsts]])
        before = self.firsts[which]
        return self._asking(self.student[before], before, row, self.met[before], self.clock[before])

    def in_log_order(self, values: np.ndarray) -> np.ndarray:
        found = np.empty_like(values)
        found[self.order] = values
        return found
