"""The columns of a log that say when an answer was given, and the ways in which they can be read."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from probcdm.data.advice import either, option
from probcdm.data.readers.cells import DATE
from probcdm.data.readers.headers import bare
from probcdm.data.readers.table import Column, Table
from probcdm.errors import DataError

TIME_HEADERS = ["timestamp", "datetime", "starttime", "starttimestamp", "submittedat", "answeredat", "createdat"]
ATTEMPT_HEADERS = ["attempt", "attemptnumber", "attemptno"]  # these may start afresh at each item
TIME_HEADERS += [*ATTEMPT_HEADERS, "orderid", "order", "date", "time"]
# Under these, only a date or a time since 1970 says when.
LIKELY_HEADERS = ["timecreated", "ts", "created", "createdon", "submitted", "submittedon", "timesubmitted", "answered"]
LIKELY_HEADERS += ["eventtime", "submittime", "submissiontime", "unixtime", "epoch"]
CLOCK = r"\d\d?:\d\d[\d:.]*( ?[AaPp][Mm])?"
BY_ROWS = f"{option('order', 'rows')} to go by the rows"
REMEDY = f"{BY_ROWS}, or for a static model {option('repeats', 'best')}"
EPOCH = 6e8, 4.2e9  # the seconds since 1970 that are believed: 1989 to 2103
DAY = 86_400
UNITS = {"week": 7 * DAY, "day": DAY, "hour": 3600, "minute": 60, "millisecond": 1e-3, "second": 1, "time": 1}
DAY_OR_MONTH = "could have the day or the month first", "Write dates as 2024-01-31, or pass"
ZONE = r" (?![AP]M$)[A-Z]{2,5}$"
ZONES = {"UTC": 0, "GMT": 0, "BST": 1, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3}
ZONES |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
ZONES |= {"AST": -4, "ADT": -3, "AKST": -9, "AKDT": -8, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
SAMPLE = 5000  # further cells that may show whether days or months come first


def _is_clock(column: Column) -> bool:
    return bool(column.sample.str.fullmatch(CLOCK).all())


def _is_date(column: Column) -> bool:
    return bool(column.sample.str.match(DATE).all())


def is_moment(column: Column) -> bool:
    """Whether it holds dates, or times since 1970."""
    if not len(column.sample) or bare(column.name).endswith("id"):
        return False
    numbers = pd.to_numeric(column.sample, errors="coerce").to_numpy(dtype=float)
    return _is_date(column) or bool(_in_seconds("", np.median(numbers, keepdims=True)))


def shows_seconds(column: Column) -> bool:
    """Whether it holds moments that are finer than minutes."""
    if bare(column.name) not in (*TIME_HEADERS, *LIKELY_HEADERS):
        return False
    seconds = column.sample.str.extract(r"\d:\d\d:(\d\d)", expand=False).dropna()
    numbers = pd.to_numeric(column.sample, errors="coerce").dropna().to_numpy(dtype=float)
    for since in _in_seconds("", numbers) if len(numbers) else ():
        seconds = pd.Index(since % 60)
    return seconds.nunique() > 1 and (is_moment(column) or bare(column.name) != "time")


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


def _without_zone_names(text: pd.Index) -> pd.Index:
    """With offsets in their place. A zone that all share need not be known."""
    if not any(re.search(ZONE, cell) for cell in text[:10]):
        return text
    names = text.str.extract(f"({ZONE})", expand=False).dropna().unique().str.strip()
    for name in names:
        if name in ZONES or len(names) == 1:
            text = text.str.replace(f" {name}$", f" {ZONES.get(name, 0):+03}00", regex=True)
    return text


def _since_1970(dates: pd.DatetimeIndex) -> np.ndarray:
    return (dates - pd.Timestamp(0, tz="UTC")).total_seconds().to_numpy()


def _dates(text: pd.Index, day_first: bool) -> np.ndarray:
    """Seconds, or NaN."""
    text = _without_zone_names(text)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        if day_first and text.str.match(r"\d{4}-").any():
            form = "ISO8601"  # or else 2024-03-02 would be read day first too
        elif text.str.replace(r"\d+", "0", regex=True).nunique() == 1 and not re.search("[A-Za-z]", text[0]):
            form = guess_datetime_format(text[0], day_first) or "mixed"  # one known format is far faster
        else:
            form = "mixed"
        dates = pd.to_datetime(text, errors="coerce", format=form, dayfirst=day_first, utc=True)
    return _since_1970(dates.where(dates.year > 1))  # "1 March" has no year


def _day_first(text: pd.Index) -> list[bool]:
    """The ways in which dates such as 01/02/2024 can be meant."""
    parts = text[text.str.match(r"\d\d?[-/.]")].str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]\d\d").dropna().astype(int)
    if parts.empty:
        return [False]
    return [day_first for day_first in (True, False) if parts[int(day_first)].max() <= 12]


def plain_times(raw: Any) -> np.ndarray | None:
    """Seconds, if every cell is text such as 2024-01-31 09:00. This is many times faster than any other reading."""
    import pyarrow as pa

    for zone in (None, "UTC") if isinstance(raw.dtype, pd.StringDtype) else ():
        with suppress(ValueError):
            pa.array(raw[:1]).cast(kind := pa.timestamp("us", zone))  # to fail early
            return pa.array(raw).cast(kind).cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
    return None


def readings(column: Column, rows: np.ndarray) -> list[np.ndarray]:
    """The numbers or dates of these rows, or NaN, once for each way in which the column can be meant."""
    own, n = column.take(rows), len(column.raw)
    if own.raw.dtype.kind in "iuf":
        return [pd.Series(own.raw).to_numpy(dtype=float, na_value=np.nan)]
    if own.raw.dtype.kind == "M":
        return [_since_1970(pd.to_datetime(pd.Index(own.raw), utc=True))]
    if isinstance(own.raw.dtype, pd.StringDtype):
        with suppress(ValueError):  # plain numbers, many times faster
            return [own.raw.astype("float64[pyarrow]").to_numpy(dtype=float, na_value=np.nan)]
    if (seconds := plain_times(own.raw)) is not None:
        return [seconds]
    text = own.values.astype(str)
    if not (len(own.sample) and _is_date(own)):
        numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce").to_numpy(dtype=float)[own.codes]
        if not np.isnan(numbers).all():
            return [numbers]
    others = column.take(np.arange(0, n, 1 + n // SAMPLE)).values.astype(str)
    return [_dates(text, day_first)[own.codes] for day_first in _day_first(text.append(others))]


def times_of(table: Table, column: Column, rows: np.ndarray, remedy: str) -> list[np.ndarray]:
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
    likely : sequence of Column
        Those that are trusted though their header is not a usual one.
    """

    def __init__(
        self,
        table: Table,
        columns: list[Column],
        named: bool,
        rows: np.ndarray,
        remedy: str,
        likely: Sequence[Column] = (),
    ) -> None:
        self.table, self.rows, self.remedy = table, rows, remedy
        self.times = times = {column: times_of(table, column, rows, remedy) for column in columns}
        usual = TIME_HEADERS + [bare(c.name) for c in columns if c in likely]
        dated = any(_is_date(column) and (named or bare(column.name) in usual) for column in columns)
        self.of_day = [column for column in columns if dated and _is_clock(column)]
        # A brief "time" may be how long the answer took, and a date under another header may be of something else.
        brief = [c for c in columns if bare(c.name) == "time" and (_is_clock(c) or times[c][0].max() < 1e8)]
        self.brief = [column for column in brief if not column.sample.str.contains("[AaPp][Mm]").all()]
        unsure = [c for c in columns if c in self.brief or bare(c.name) not in usual]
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
