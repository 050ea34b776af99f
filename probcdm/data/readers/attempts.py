"""The order of a log's answers: all of them, or only which of a student's attempts at an item came first."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from probcdm.data.advice import option
from probcdm.data.attempts import ONLY_CHANGE, Order
from probcdm.data.readers.clocks import ATTEMPT_HEADERS, BY_ROWS, LIKELY_HEADERS, REMEDY, Clocks, times_of
from probcdm.data.readers.headers import bare
from probcdm.data.readers.table import Column, Table
from probcdm.data.readers.ties import ID_HEADERS, NUMBER_HEADERS, SORT, Ties, settle_ties
from probcdm.errors import DataError

SAMPLE = 10_000  # about so many answers show how ties are settled


@dataclass(frozen=True, eq=False)
class Ordering:
    """The answers at some ``rows`` of a table, and what could put them in order.

    The table holds the usual columns of time or order, or the one that the user ``named``. The ``hints`` are used
    where they can be read, and a doubt about them stops no static model.
    """

    table: Table
    hints: list[Column]
    named: bool
    rows: np.ndarray
    student: np.ndarray
    item: np.ndarray
    occasion: np.ndarray | None

    @property
    def _moments(self) -> list[Column]:
        return [column for column in self.hints if bare(column.name) not in NUMBER_HEADERS]

    def _clocks(self, rows: np.ndarray, remedy: str, without: list[Column]) -> Clocks:
        columns = [column for column in dict.fromkeys(self.table.columns + self._moments) if column not in without]
        likely = [column for column in self._moments if bare(column.name) in LIKELY_HEADERS]
        return Clocks(self.table, columns, self.named, rows, remedy, likely)

    @cached_property
    def _ties(self) -> Ties:
        if not self.table.columns and not self.hints:
            return Ties()
        sampled = np.zeros(int(self.student.max()) + 1, dtype=bool)
        sampled[np.flatnonzero(np.bincount(self.student))[:: 1 + len(self.rows) // SAMPLE]] = True
        some, counters = np.flatnonzero(sampled[self.student]), self.table.headed_by(ATTEMPT_HEADERS)
        sitting = self.student[some].astype(np.int64)
        if self.occasion is not None:
            sitting = sitting * (int(self.occasion.max()) + 1) + self.occasion[some]
        numbers = [column for column in self.hints if bare(column.name) in NUMBER_HEADERS]
        clocks = self._clocks(self.rows[some], BY_ROWS, counters)
        return settle_ties(clocks, counters + numbers, self.named, sitting, self.item[some])

    def columns(self) -> list[Column]:
        """Those that put the attempts in order."""
        with suppress(DataError):
            serial = [self._ties.serial] if self.hints and self._ties.serial else []
            return list(dict.fromkeys(self.table.columns + self._moments + serial))
        return self.table.columns

    def _tie_keys(self, ties: Ties, rows: np.ndarray) -> list[np.ndarray]:
        """The least significant first. A stable sort needs none to keep the order of the rows."""
        serial = [] if ties.serial is None else times_of(self.table, ties.serial, rows, BY_ROWS)[:1]
        return [-rows] * ties.backwards + serial

    def deciding_marks(self, last: bool, rows: np.ndarray, cells: np.ndarray, marks: np.ndarray) -> np.ndarray:
        """For each distinct cell, in ascending order, the mark of its first or last attempt among these rows."""

        def decided(clocks: Clocks, ties: list[np.ndarray]) -> np.ndarray:
            def kept(keys: list[np.ndarray]) -> np.ndarray:
                by_time = np.lexsort((*ties, *keys[::-1], cells))
                fresh = np.diff(cells[by_time]) != 0
                return by_time[np.append(fresh, True) if last else np.append(True, fresh)]

            return marks[clocks.agreed(kept, marks)]

        with suppress(DataError):
            return decided(self._clocks(rows, REMEDY, []), self._tie_keys(self._ties, rows))
        return decided(Clocks(self.table, self.table.columns, self.named, rows, REMEDY), [])

    def read(self) -> Order:
        """The order of the answers by their occasions, then by the columns, and then as the rows run."""
        as_given = Order(np.arange(len(self.rows), dtype=np.int32))
        if not len(self.rows):
            return as_given
        try:
            return self._order(self._ties)
        except DataError as error:
            doubt = str(error)
        try:
            return replace(self, hints=[])._order(Ties(doubt=doubt))
        except DataError as error:
            doubt = str(error)
        if self.occasion is not None:
            as_given.rank[np.argsort(self.occasion, kind="stable")] = np.arange(len(self.rows))
        return Order(as_given.rank, None, True, doubt)

    def _order(self, ties: Ties) -> Order:
        table, rows, student, item = self.table, self.rows, self.student, self.item
        first = [student] if self.occasion is None else [self.occasion, student]
        last = self._tie_keys(ties, rows)

        def by(keys: list[np.ndarray]) -> np.ndarray:
            return np.lexsort((*last, *keys[::-1], *first))

        counters = {c: times_of(table, c, rows, BY_ROWS)[0] for c in table.headed_by(ATTEMPT_HEADERS)}
        counters = {c: n for c, n in counters.items() if pd.MultiIndex.from_arrays([*first, n]).duplicated().any()}
        clocks = self._clocks(rows, BY_ROWS, list(counters))
        if clocks.leading:  # beside these, a duration only breaks ties
            clocks.doubted = [column for column in clocks.doubted if column not in clocks.brief]
        ordered = clocks.agreed(by, np.arange(len(rows)))
        rank = np.empty(len(rows), dtype=np.int32)
        rank[ordered] = np.arange(len(rows))
        follows = np.diff(student[ordered]) == 0
        doubt = ties.doubt
        for column, number in counters.items():  # the attempts at one item change places among themselves
            places, due = by([item, rank]), by([item, number, rank])
            tied = np.all([key[places] == key[due] for key in clocks.keys.values()] or [places == due], axis=0)
            if not self.named and not tied.all():
                fix = (
                    f"Pass {option('order', str(clocks.leading[0].name))} or" if clocks.leading else f"{SORT} and pass"
                )
                error = clocks.error(column, due[tied.argmin()], "is out of turn among the attempts at this item", fix)
                if clocks.leading:
                    raise error
                doubt = str(error)
            rank[due] = rank[places]
        keys = [*first[:-1], *clocks.keys.values(), *(clocks.times[c][0] for c in clocks.doubted if c in clocks.brief)]
        keys += last[-1:] if ties.serial and bare(ties.serial.name) not in ID_HEADERS else []
        explicit = any((follows & (key[ordered][1:] != key[ordered][:-1])).any() for key in keys)
        return Order(rank, clocks.seconds(ordered, follows), explicit, doubt and f"{doubt} {ONLY_CHANGE}")
