"""A log as the filter reads it: student by student, in order, with any questions put between the answers."""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from probcdm.data import Responses
from probcdm.errors import DataError
from probcdm.marginal.chains.recording import UNKNOWN, Entries


class Played(NamedTuple):
    entries: Entries
    cases: np.ndarray  # twice the item, plus 1 if the student has met it before
    asked: np.ndarray  # where the results of each question begin


class Timeline:
    """The answers of ``data.log()``, taken in the order ``order``.

    Parameters
    ----------
    timed : bool, optional
        Whether the clock is in seconds, and not in answers. By default it is if any time passes between answers.
    """

    def __init__(self, data: Responses, n_attributes: int, timed: bool | None = None) -> None:
        log, self.n_items, self.n_attributes = data.log(), len(data.items), n_attributes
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
        self.clock = pauses.round().cumsum() if self.timed else np.arange(len(log), dtype=float)
        self.cells = pd.Index(log.cells(self.n_items)[order])

    def __len__(self) -> int:
        return len(self.order)

    @cached_property
    def met(self) -> np.ndarray:
        return self.cells.duplicated()

    def played(self) -> Played:
        """The answers alone."""
        nobody = np.zeros(0, dtype=np.int64)
        return self.asking(nobody, nobody, nobody)

    def asking(self, student: np.ndarray, before: np.ndarray, item: np.ndarray, later: float = 0.0) -> Played:
        """With questions about these students, in ascending order, each put before this answer or at a log's end.

        ``item`` is one to forecast at a log's end, or what to read of every attribute. A question comes straight after
        the answer before it, or so much ``later``.
        """
        met = pd.Index(student * self.n_items + item).isin(self.cells) if (item >= 0).any() else 0
        keys = np.insert(2 * self.item + self.met, before, (2 * item + met).clip(0))
        used = np.bincount(keys, minlength=1) > 0
        previous = np.append(self.clock, 0)[np.maximum(before - 1, self.starts[student])]
        items = np.insert(self.item, before, item)
        place = np.append(0, np.where(items < 0, self.n_attributes, 1).cumsum())
        entries = Entries(
            self.starts + np.searchsorted(student, np.arange(len(self.starts))),
            items,
            (used.cumsum() - 1)[keys],
            np.insert(self.right.astype(np.int8), before, UNKNOWN),
            np.insert(self.clock, before, previous + (not self.timed) + later),
            place,
        )
        return Played(entries, np.flatnonzero(used), place[before + np.arange(len(before))])

    def at_end(self, student: np.ndarray, item: np.ndarray | int, later: float = 0.0) -> Played:
        return self.asking(student, self.starts[student + 1], np.broadcast_to(item, student.shape), later)

    def in_log_order(self, values: np.ndarray) -> np.ndarray:
        found = np.empty_like(values)
        found[self.order] = values
        return found
