"""Every answer of a log, with its order, time and occasion."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from probcdm.data.coding import marks_of
from probcdm.errors import DataError

# It ends a doubt about the order that a static model passes over.
ONLY_CHANGE = "A model of change needs this settled."


class Order(NamedTuple):
    """When each attempt was made. :class:`Attempts` describes the fields."""

    rank: np.ndarray
    seconds: np.ndarray | None = None
    explicit: bool = False
    doubt: str | None = None


class Timing:
    """An order, or a function that reads it when first asked. Dates are slow to parse, and few models need them."""

    def __init__(self, order: Order | Callable[[], Order]) -> None:
        self._order = order

    def read(self) -> Order:
        order = self._order
        self._order = order = order if isinstance(order, Order) else order()
        return order

    def take(self, entries: np.ndarray) -> Timing:
        return Timing(self._of(entries) if isinstance(self._order, Order) else partial(self._of, entries))

    def _of(self, entries: np.ndarray) -> Order:
        rank, seconds, explicit, doubt = self.read()
        return Order(rank[entries], None if seconds is None else seconds[entries], explicit, doubt)


@dataclass(frozen=True, eq=False)
class Attempts:
    """Arrays with an entry for each answer of the source, repeats included, in the order of its rows.

    Attributes
    ----------
    student, item : numpy.ndarray
        Positions in the students and items of the :class:`Responses`.
    right : numpy.ndarray of bool
    source : pandas.Index
        The labels of all the source's rows, blank ones too: a DataFrame's index, or a file's rows of data from 0.
    position : numpy.ndarray
        Each entry's place in ``source``.
    timing : Timing
        Gives ``rank``, ``seconds``, ``explicit`` and ``doubt``.
    occasion : numpy.ndarray or None
        Positions in ``occasions``.
    occasions : pandas.Index or None
        The labels of the occasions, earliest first.
    mark : numpy.ndarray or None
        With partial credit or options, as in ``Responses.marks``. ``right`` then says whether any credit was given.
    """

    student: np.ndarray
    item: np.ndarray
    right: np.ndarray
    source: pd.Index
    position: np.ndarray
    timing: Timing
    occasion: np.ndarray | None = None
    occasions: pd.Index | None = None
    mark: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.student)

    @property
    def marks_given(self) -> np.ndarray:
        """Each entry's mark: +1 and -1, if there are no others."""
        return marks_of(self.right) if self.mark is None else self.mark

    @property
    def row(self) -> pd.Index:
        """The label of each entry's row in the source."""
        return self.source[self.position]

    @property
    def rank(self) -> np.ndarray:
        """Sorting by (student, rank) gives each student's order of answering. No student has a rank twice."""
        return self.timing.read().rank

    @property
    def seconds(self) -> np.ndarray | None:
        """The time of each in seconds, if the source has timestamps."""
        return self.timing.read().seconds

    @property
    def explicit(self) -> bool:
        """Whether a column gave the order, and not the rows alone."""
        return self.timing.read().explicit

    @property
    def doubt(self) -> str | None:
        """The error for a model that needs the order, if that is ambiguous or unreadable."""
        return self.timing.read().doubt

    @property
    def repeats_doubt(self) -> str | None:
        """That error, if it also stops a static model from choosing among repeats."""
        return None if self.doubt is None or self.doubt.endswith(ONLY_CHANGE) else self.doubt

    def _by_entry(self) -> dict[str, Any]:
        names = "student", "item", "right", "position", "occasion", "mark"
        return {name: own for name in names if (own := getattr(self, name)) is not None}

    def take(self, entries: np.ndarray) -> Attempts:
        """The entries at these positions, or where this mask is true."""
        arrays = {name: own[entries] for name, own in self._by_entry().items()}
        return replace(self, **arrays, timing=self.timing.take(entries))

    def followed_by(self, other: Attempts) -> Attempts:
        """With more entries of the same source."""
        arrays: dict[str, Any] = {name: np.append(own, getattr(other, name)) for name, own in self._by_entry().items()}
        seconds = None if self.seconds is None or other.seconds is None else np.append(self.seconds, other.seconds)
        order = self.timing.read()._replace(rank=np.append(self.rank, other.rank), seconds=seconds)
        return replace(self, **arrays, timing=Timing(order))

    @cached_property
    def _by_student(self) -> sparse.csr_array:
        """Students by entries. Its last row is empty, and stands for any later student."""
        places = self.student, np.arange(len(self), dtype=self.student.dtype)
        shape = int(self.student.max(initial=0)) + 2, len(self)
        return sparse.csr_array((np.ones(len(self), dtype=bool), places), shape)

    def of_students(self, students: np.ndarray) -> Attempts:
        """The entries of these students, who are numbered afresh. One who is named twice becomes two."""
        found = self._by_student[students.clip(max=self._by_student.shape[0] - 1)].tocoo()
        by_row = np.argsort(found.col, kind="stable")
        return replace(self.take(found.col[by_row]), student=found.row[by_row].astype(np.int32))

    def of_items(self, places: np.ndarray) -> Attempts:
        """With each item moved to its new place, or left out where that is -1."""
        moved = replace(self, item=places.astype(np.int32)[self.item])
        return moved if moved.item.min(initial=0) >= 0 else moved.take(moved.item >= 0)

    def cells(self, n_items: int) -> np.ndarray:
        """A number for each entry's pair of student and item."""
        return self.student.astype(np.int64) * n_items + self.item

    def marks(self, shape: tuple[int, int], repeats: str) -> sparse.csr_array:
        """Students by items: the mark of the first, the last or the best attempt."""
        cells, marks = self.cells(shape[1]), self.marks_given
        ordered = np.lexsort((marks, cells))
        if repeats != "best" and ((np.diff(cells[ordered]) == 0) & (np.diff(marks[ordered]) != 0)).any():
            if self.repeats_doubt:
                raise DataError(self.doubt)
            ordered = np.lexsort((self.rank if repeats == "last" else -self.rank, cells))
        kept = ordered[np.diff(cells[ordered], append=-1) != 0]
        return sparse.csr_array((marks[kept], (self.student[kept], self.item[kept])), shape)
