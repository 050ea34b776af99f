"""Which attempt came first, when a log has a student answer an item more than once."""

from __future__ import annotations

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from probcdm.data.advice import either, option
from probcdm.data.readers.cells import DATE
from probcdm.data.readers.headers import bare
from probcdm.data.readers.table import Column, Table
from probcdm.errors import DataError

TIME_HEADERS = ["timestamp", "datetime", "starttime", "starttimestamp", "submittedat", "answeredat", "createdat"]
TIME_HEADERS += ["attempt", "attemptnumber", "attemptno", "orderid", "order", "date", "time"]
CLOCK = r"\d\d?:\d\d[\d:.]*( ?[AaPp][Mm])?"
REMEDY = f"{option('order', 'rows')} to go by the rows, or {option('repeats', 'best')}"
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


def _times(table: Table, column: Column, rows: np.ndarray) -> list[np.ndarray]:
    """The times of these rows, once for each way in which the column can be meant."""
    own = column.take(rows)
    text = own.values.astype(str)
    found = [pd.to_numeric(text.str.replace(",", "."), errors="coerce").to_numpy()[own.codes]]
    if np.isnan(found[0]).all():
        others = column.take(np.arange(0, len(table), 1 + len(table) // SAMPLE)).values.astype(str)
        found = [_dates(text, day_first)[own.codes] for day_first in _day_first(text.append(others))]
    if not found:
        raise DataError(
            f"{table.source}, column {str(column.name)!r}: some dates put the day first and some the month, so "
            f"repeated answers cannot be put in order. Write them as 2024-01-31, or pass {REMEDY}."
        )
    if (unread := np.isnan(found).any(axis=0)).any():
        raise DataError(
            f"{table.place(column, rows[unread.argmax()])}: {own.text(unread.argmax())!r} is not a date or a number "
            f"like the others, so this student's attempts cannot be put in order. Correct it, or pass {REMEDY}."
        )
    return found


def deciding_marks(
    table: Table, columns: list[Column], named: bool, last: bool, rows: np.ndarray, cells: np.ndarray, marks: np.ndarray
) -> np.ndarray:
    """For each distinct cell, in ascending order, the mark of its first or last attempt among these rows.

    Each column that could lead is tried, with the others to break its ties, and all must give the same marks.
    """

    def kept(keys: list[np.ndarray]) -> np.ndarray:
        by_time = np.lexsort((rows, *keys[::-1], cells))
        fresh = np.diff(cells[by_time]) != 0
        return by_time[np.append(fresh, True) if last else np.append(True, fresh)]

    def require_same(one: np.ndarray, other: np.ndarray, column: Column, doubt: str, fix: str) -> None:
        if (differ := marks[one] != marks[other]).any():
            row = rows[one[differ.argmax()]]
            raise DataError(
                f"{table.place(column, row)}: {column.text(row)!r} {doubt}, and that decides which of this student's "
                f"attempts counts. {fix} {REMEDY}."
            )

    times = {column: _times(table, column, rows) for column in columns}
    dated = any(_is_date(column) and (named or bare(column.name) in TIME_HEADERS) for column in columns)
    clocks = [column for column in columns if dated and _is_clock(column)]
    # A brief "time" may be how long the answer took, and a date under another header may be of something else.
    brief = [c for c in columns if bare(c.name) == "time" and (_is_clock(c) or times[c][0].max() < 1e8)]
    brief = [column for column in brief if not column.sample.str.contains("[AaPp][Mm]").all()]
    doubted = [c for c in columns if not named and c not in clocks and (c in brief or bare(c.name) not in TIME_HEADERS)]
    leading = [column for column in columns if column not in clocks + doubted]
    keys = {column: times[column][0] for column in leading + clocks}
    answer = kept(list(keys.values()))
    for column in doubted[::-1]:
        doubt = "could be when the answer was given or how long it took" if column in brief else "may date the answer"
        fix = f"Pass {option('order', str(column.name))} if it says when,"
        for reading in times[column]:
            tried = [*keys.values(), reading] if column in brief else [reading, *keys.values()]
            require_same(answer, kept(tried), column, doubt, fix)
    for column, reading in ((c, reading) for c in leading for reading in times[c][1:]):
        doubt, fix = "could have the day or the month first", "Write dates as 2024-01-31, or pass"
        require_same(answer, kept(list((keys | {column: reading}).values())), column, doubt, fix)
    for column in leading[1:]:
        doubt = f"puts the attempts in another order than {str(leading[0].name)!r} does"
        fix = f"Pass {either('order', [str(own.name) for own in leading])},"
        require_same(answer, kept([keys[column], *keys.values()]), column, doubt, fix)
    return marks[answer]
