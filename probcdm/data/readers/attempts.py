"""Which attempt came first, when a log has a student answer an item more than once."""

from __future__ import annotations

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from probcdm.data.readers.table import Column, Table
from probcdm.errors import DataError

TIME_HEADERS = ["timestamp", "datetime", "starttime", "submittedat", "answeredat", "createdat"]
TIME_HEADERS += ["attempt", "attemptnumber", "attemptno", "orderid", "date", "time"]
REMEDY = "order='rows' (--order rows) to go by the rows, or repeats='best' (--repeats best)"
SAMPLE = 5000  # further cells that may show whether days or months come first


def time_column(table: Table, order: str | None) -> Column | None:
    """The column that orders attempts, or None where the rows do."""
    column = None if order == "rows" else table.find(TIME_HEADERS, order)
    return None if column is None or column.empty.all() else column


def _dates(text: pd.Index, day_first: bool) -> np.ndarray:
    """Seconds, or NaN."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        for form in ("ISO8601", guess_datetime_format(text[0], day_first), "mixed"):
            dates = pd.to_datetime(text, errors="coerce", format=form or "ISO8601", dayfirst=day_first, utc=True)
            if not dates.hasnans:
                break
    return (dates - pd.Timestamp(0, tz="UTC")).total_seconds().to_numpy()


def _day_first(text: pd.Index) -> list[bool]:
    """The ways in which dates such as 01/02/2024 can be meant."""
    parts = text.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]\d\d").dropna().astype(int)
    if parts.empty:
        return [False]
    return [day_first for day_first in (True, False) if parts[int(day_first)].max() <= 12]


def _readings(table: Table, column: Column, rows: np.ndarray, named: bool) -> list[np.ndarray]:
    """The times of these rows, once for each way in which the column can be meant."""
    own, clock = column.take(rows), table.find(["time"])
    text = own.values.astype(str)
    times = pd.to_numeric(text.str.replace(",", "."), errors="coerce").to_numpy()
    dated = np.isnan(times).all()
    if dated:
        if column is table.find(["date"]) and clock and clock.take(rows).values.astype(str).str.contains(":").all():
            own = Column.of(column.name, own.cells().astype(str) + " " + clock.take(rows).cells().astype(str))
            text = own.values
        others = column.take(np.arange(0, len(table), 1 + len(table) // SAMPLE)).values.astype(str)
        found = [_dates(text, day_first)[own.codes] for day_first in _day_first(text.append(others))]
        if not found:
            raise DataError(
                f"{table.source}, column {str(column.name)!r}: some dates put the day first and some the month, so "
                f"repeated answers cannot be put in order. Write them as 2024-01-31, or pass {REMEDY}."
            )
    else:
        found = [times[own.codes]]
    if (unread := np.isnan(found[0])).any():
        raise DataError(
            f"{table.place(column, rows[unread.argmax()])}: {str(own.cells()[unread.argmax()])!r} is not a date or a "
            f"number, so this student's attempts cannot be put in order. Correct it, or pass {REMEDY}."
        )
    # A column called "time" may hold how long each answer took.
    brief = text.str.fullmatch(r"[\d:.]+").all() if dated else times.max() < 1e8
    return [*found, rows] if column is clock and brief and not named else found


def deciding_marks(
    table: Table, order: str | None, last: bool, rows: np.ndarray, cells: np.ndarray, marks: np.ndarray
) -> np.ndarray:
    """For each distinct cell, in ascending order, the mark of its first or last attempt among these rows."""
    column = time_column(table, order)
    readings = [rows] if column is None else _readings(table, column, rows, order is not None)
    kept = []
    for times in readings:
        by_time = np.lexsort((rows, times, cells))
        fresh = np.diff(cells[by_time]) != 0
        kept.append(by_time[np.append(fresh, True) if last else np.append(True, fresh)])
    if column is not None and (differ := marks[kept[0]] != marks[kept[-1]]).any():
        row, name = rows[kept[0][differ.argmax()]], str(column.name)
        doubt, fix = "could have the day or the month first", "Write dates as 2024-01-31, or pass"
        if readings[-1] is rows:
            doubt = "could be when the answer was given or how long it took"
            fix = f"Pass order={name!r} (--order {name}) if it is when,"
        raise DataError(
            f"{table.place(column, row)}: {str(column.take(np.array([row])).values[0])!r} {doubt}, and that decides "
            f"which of this student's attempts counts. {fix} {REMEDY}."
        )
    return marks[kept[0]]
