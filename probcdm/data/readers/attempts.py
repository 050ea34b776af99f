"""The order of a log's answers: all of them, or only which of a student's attempts at an item came first."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from probcdm.data.advice import either, option
from probcdm.data.attempts import Order
from probcdm.data.readers.cells import DATE
from probcdm.data.readers.headers import bare
from probcdm.data.readers.table import Column, Table
from probcdm.errors import DataError

TIME_HEADERS = ["timestamp", "datetime", "starttime", "starttimestamp", "submittedat", "answeredat", "createdat"]
ATTEMPT_HEADERS = ["attempt", "attemptnumber", "attemptno"]  # these may start afresh at each item
TIME_HEADERS += [*ATTEMPT_HEADERS, "orderid", "order", "date", "time"]
CLOCK = r"\d\d?:\d\d[\d:.]*( ?[AaPp][Mm])?"
BY_ROWS = f"{option('order', 'rows')} to go by the rows"
REMEDY = f"{BY_ROWS}, or for a static model {option('repeats', 'best')}"
EPOCH = 6e8, 4.2e9  # the seconds since 1970 that are believed: 1989 to 2103
DAY = 86_400
UNITS = {"week": 7 * DAY, "day": DAY, "hour": 3600, "minute": 60, "millisecond": 1e-3, "second": 1, "time": 1}
DAY_OR_MONTH = "could have the day or the month first", "Write dates as 2024-01-31, or pass"
SAMPLE = 5000  # further cells that may show whether days or months come first


def _is_clock(column: Column) -> bool:
    return bool(column.sample.str.fullmatch(CLOCK).all())


def _is_date(column: Column) -> bool:
    return bool(column.sample.str.match(DATE).all())


def time_columns(table: Table, others: list[Column], order: str | None) -> list[Column]:
    """The columns that could order attempts. A time of day goes with its date."""
    if order == "rows":
        return []
    others = [column for column in others if len(column.sample) or not column.empty.all()]
    usual = [column for column in table.headed_by(TIME_HEADERS) if column in others]
    if order is not None:
        named = table.column(order)
        return [named, *(column for column in usual if column is not named and _is_clock(column) and _is_date(named))]
    if any(bare(column.name) != "time" and not _is_clock(column) for column in usual):
        return usual
    return usual + [column for column in others if column not in usual and len(column.sample) and _is_date(column)]


def _dates(text: pd.Index, day_first: bool) -> np.ndarray:
    """Seconds, or NaN."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        if day_first and text.str.match(r"\d{4}-").any():
            form = "ISO8601"  # or else 2024-03-02 would be read day first too
        elif text.str.replace(r"\d+", "0", regex=True).nunique() == 1 and not re.search("[A-Za-z]", text[0]):
            form = guess_datetime_format(text[0], day_first) or "mixed"  # one known format is far faster
        else:
            form = "mixed"
        dates = pd.to_datetime(text, errors="coerce", format=form, dayfirst=day_first, utc=True)
    dates = dates.where(dates.year > 1)  # "1 March" has no year
    return (dates - pd.Timestamp(0, tz="UTC")).total_seconds().to_numpy()


def _day_first(text: pd.Index) -> list[bool]:
    """The ways in which dates such as 01/02/2024 can be meant."""
    parts = text[text.str.match(r"\d\d?[-/.]")].str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]\d\d").dropna().astype(int)
    if parts.empty:
        return [False]
    return [day_first for day_first in (True, False) if parts[int(day_first)].max() <= 12]


def readings(column: Column, rows: np.ndarray) -> list[np.ndarray]:
    """The numbers or dates of these rows, or NaN, once for each way in which the column can be meant."""
    own, n = column.take(rows), len(column.raw)
    if own.raw.dtype.kind in "iuf":
        return [pd.Series(own.raw).to_numpy(dtype=float, na_value=np.nan)]
    if own.raw.dtype.kind == "M":
        return [(pd.to_datetime(pd.Index(own.raw), utc=True) - pd.Timestamp(0, tz="UTC")).total_seconds().to_numpy()]
    if isinstance(own.raw.dtype, pd.StringDtype):
        with suppress(ValueError):  # plain numbers, many times faster
            return [own.raw.astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.nan)]
    text = own.values.astype(str)
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce").to_numpy(dtype=float)[own.codes]
    if not np.isnan(numbers).all():
        return [numbers]
    others = column.take(np.arange(0, n, 1 + n // SAMPLE)).values.astype(str)
    return [_dates(text, day_first)[own.codes] for day_first in _day_first(text.append(others))]


def _times(table: Table, column: Column, rows: np.ndarray, remedy: str) -> list[np.ndarray]:
    """The readings of a column, of which there must be one, and no cell left unread."""
    if not (found := readings(column, rows)):
        raise DataError(
            f"{table.source}, column {str(column.name)!r}: some dates put the day first and some the month, so "
            f"the answers cannot be put in order. Write them as 2024-01-31, or pass {remedy}."
        )
    if (unread := np.isnan(found).any(axis=0)).any():
        row = rows[unread.argmax()]
        raise DataError(
            f"{table.place(column, row)}: {column.text(row)!r} is not a date or a number like the others, so this "
            f"student's answers cannot be put in order. Correct it, or pass {remedy}."
        )
    return found


def _in_seconds(header: str, numbers: np.ndarray) -> list[np.ndarray]:
    """Numbers as a time since 1970, or else from any origin in the unit that their header names; or nothing."""
    if re.search("order|attempt|id$", header):
        return []
    scaled = (numbers / unit for unit in (1, 1e3, 1e6, 1e9))
    found = [own for own in scaled if EPOCH[0] < own.min() and own.max() < EPOCH[1]]
    return (found or [numbers * size for word, size in UNITS.items() if word in header])[:1]


class Clocks:
    """The columns that could order some rows, by kind.

    Parameters
    ----------
    named : bool
        Whether the user chose the columns.
    remedy : str
        What else an error offers.
    """

    def __init__(self, table: Table, columns: list[Column], named: bool, rows: np.ndarray, remedy: str) -> None:
        self.table, self.rows, self.remedy = table, rows, remedy
        self.times = times = {column: _times(table, column, rows, remedy) for column in columns}
        dated = any(_is_date(column) and (named or bare(column.name) in TIME_HEADERS) for column in columns)
        self.of_day = [column for column in columns if dated and _is_clock(column)]
        # A brief "time" may be how long the answer took, and a date under another header may be of something else.
        brief = [c for c in columns if bare(c.name) == "time" and (_is_clock(c) or times[c][0].max() < 1e8)]
        self.brief = [column for column in brief if not column.sample.str.contains("[AaPp][Mm]").all()]
        unsure = [c for c in columns if c in self.brief or bare(c.name) not in TIME_HEADERS]
        self.doubted = [column for column in unsure if not named and column not in self.of_day]
        self.leading = [column for column in columns if column not in self.of_day + self.doubted]
        self.keys = {column: times[column][0] for column in self.leading + self.of_day}

    def agreed(self, pick: Callable[[list[np.ndarray]], np.ndarray], outcome: np.ndarray) -> np.ndarray:
        """The entries that ``pick`` takes by the keys. Every other way to read them must give the same outcome."""
        keys, leading, answer = self.keys, self.leading, pick(list(self.keys.values()))

        def require_same(tried: list[np.ndarray], column: Column, doubt: str, fix: str) -> None:
            if (differ := outcome[answer] != outcome[pick(tried)]).any():
                raise self.error(column, answer[differ.argmax()], doubt, fix)

        for column in self.doubted[::-1]:
            brief, fix = column in self.brief, f"Pass {option('order', str(column.name))} if it says when,"
            doubt = "could be when the answer was given or how long it took" if brief else "may date the answer"
            for reading in self.times[column]:
                require_same([*keys.values(), reading] if brief else [reading, *keys.values()], column, doubt, fix)
        for column, reading in ((c, reading) for c in leading for reading in self.times[c][1:]):
            require_same(list((keys | {column: reading}).values()), column, *DAY_OR_MONTH)
        for column in leading[1:]:
            doubt = f"puts the attempts in another order than {str(leading[0].name)!r} does"
            fix = f"Pass {either('order', [str(own.name) for own in leading])},"
            require_same([keys[column], *keys.values()], column, doubt, fix)
        return answer

    def error(self, column: Column, entry: int, doubt: str, fix: str) -> DataError:
        row = self.rows[entry]
        return DataError(
            f"{self.table.place(column, row)}: {column.text(row)!r} {doubt}, so this student's answers cannot be put "
            f"in order. {fix} {self.remedy}."
        )

    def seconds(self, ordered: np.ndarray, follows: np.ndarray) -> np.ndarray | None:
        """Clock time, from the leading column of dates or times that tells most answers apart."""
        found = []
        for column in self.leading or self.brief:  # a brief time that agrees with the rows is no duration
            time, *others = self.times[column]
            for other in others:
                if (differ := follows & (np.diff(time[ordered]) != np.diff(other[ordered]))).any():
                    raise self.error(column, ordered[differ.argmax()], *DAY_OR_MONTH)
            if pd.to_numeric(column.sample.str.replace(",", "."), errors="coerce").notna().any():
                found += _in_seconds(bare(column.name), time)
            elif not _is_clock(column):
                whole_days = self.of_day and not (time % DAY).any()
                found.append(time + self.keys[self.of_day[0]] % DAY if whole_days else time)
        return max(found, key=lambda own: np.count_nonzero(np.diff(own[ordered])), default=None)


def deciding_marks(
    table: Table, columns: list[Column], named: bool, last: bool, rows: np.ndarray, cells: np.ndarray, marks: np.ndarray
) -> np.ndarray:
    """For each distinct cell, in ascending order, the mark of its first or last attempt among these rows."""

    def kept(keys: list[np.ndarray]) -> np.ndarray:
        by_time = np.lexsort((rows, *keys[::-1], cells))
        fresh = np.diff(cells[by_time]) != 0
        return by_time[np.append(fresh, True) if last else np.append(True, fresh)]

    return marks[Clocks(table, columns, named, rows, REMEDY).agreed(kept, marks)]


def read_order(
    table: Table, named: bool, rows: np.ndarray, student: np.ndarray, item: np.ndarray, occasion: np.ndarray | None
) -> Order:
    """The order of these rows by their occasions, then by the table's columns, and then as they stand."""
    first = [student] if occasion is None else [occasion, student]

    def by(keys: list[np.ndarray]) -> np.ndarray:
        return np.lexsort((*keys[::-1], *first))

    def ranks(ordered: np.ndarray) -> np.ndarray:
        rank = np.empty(len(rows), dtype=np.int32)
        rank[ordered] = np.arange(len(rows))
        return rank

    if not len(rows):
        return Order(ranks(by([])))
    try:
        counters = {c: _times(table, c, rows, BY_ROWS)[0] for c in table.headed_by(ATTEMPT_HEADERS)}
        counters = {c: n for c, n in counters.items() if pd.MultiIndex.from_arrays([*first, n]).duplicated().any()}
        clocks = Clocks(table, [column for column in table.columns if column not in counters], named, rows, BY_ROWS)
        if clocks.leading:  # beside these, a duration only breaks ties
            clocks.doubted = [column for column in clocks.doubted if column not in clocks.brief]
        ordered = clocks.agreed(by, np.arange(len(rows)))
        rank, follows = ranks(ordered), np.diff(student[ordered]) == 0
        for column, number in counters.items():  # the attempts at one item change places among themselves
            places, due = by([item, rank]), by([item, number, rank])
            tied = np.all([key[places] == key[due] for key in clocks.keys.values()] or [places == due], axis=0)
            if not named and not tied.all():
                fix = f"Sort the rows by time, or pass {option('order', str(column.name))} or"
                raise clocks.error(column, due[tied.argmin()], "is out of turn among the attempts at this item", fix)
            rank[due] = rank[places]
        keys = [*first[:-1], *clocks.keys.values(), *(clocks.times[c][0] for c in clocks.doubted if c in clocks.brief)]
        explicit = any((follows & (key[ordered][1:] != key[ordered][:-1])).any() for key in keys)
        return Order(rank, clocks.seconds(ordered, follows), explicit)
    except DataError as error:
        return Order(ranks(by([])), None, True, str(error))
