"""A student's answers as people give them: one at a time, as pairs, or as a table."""

from __future__ import annotations

import math
from collections.abc import Mapping
from datetime import date
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probcdm.data import QMatrix, Responses
from probcdm.data.coding import Coding
from probcdm.data.labels import matches
from probcdm.data.new_answers import read_like
from probcdm.data.readers.clocks import EPOCH
from probcdm.data.readers.headers import ITEM_HEADERS, SCORE_HEADERS, STUDENT_HEADERS
from probcdm.data.readers.sources import open_table
from probcdm.errors import DataError


class Answer(NamedTuple):
    item: Any
    score: Any
    when: Any = None  # a time, or an occasion


def seconds(time: Any) -> float:
    """Since 1970. A time without a zone is in UTC, as in a file."""
    if isinstance(time, Real) and math.isfinite(time) and abs(float(time)) < EPOCH[1]:
        return float(time)
    if isinstance(time, str | date | np.datetime64):
        found = pd.to_datetime(time, errors="coerce", utc=True, format="ISO8601")
        if found is not pd.NaT:
            return found.timestamp()
    raise DataError(f"time must be a datetime, text such as '2026-03-01 09:30', or seconds since 1970; not {time!r}.")


def answers_of(history: Any, fitted: Responses, q: QMatrix, timed: bool) -> list[Answer]:
    """In the order in which they were given."""
    if isinstance(history, pd.DataFrame) and not history.empty:
        table = open_table(history, "history")
        if table.find(ITEM_HEADERS) is not None:
            return _of_log(history if table.find(STUDENT_HEADERS) else history.assign(student=1), fitted, q, timed)
        if len(history) != 1:
            raise DataError("A history is one student's: a row of scores, or a log with the columns item and score.")
        others = [*fitted.carried, *(column.name for column in table.headed_by(STUDENT_HEADERS))]
        history = history.iloc[0].drop(others, errors="ignore")
    if isinstance(history, Responses):
        return _of_responses(history.as_declared(), timed)
    if isinstance(history, Mapping | pd.Series):
        return [Answer(item, score) for item, score in history.items() if not pd.isna(score)]
    absent = history is None or isinstance(history, pd.DataFrame)
    rows = [] if absent else list(history) if np.iterable(history) else [history]
    if any(np.shape(row) not in ((2,), (3,)) for row in rows):
        raise DataError("A history is a table, a mapping from item to score, or a list of pairs of item and score.")
    return [Answer(*row) for row in rows]


def _of_log(log: pd.DataFrame, fitted: Responses, q: QMatrix, timed: bool) -> list[Answer]:
    table, options = open_table(log, "history"), {"blank": "missing"}
    if fitted.occasions is not None and "occasion" in log:
        options["occasion"] = "occasion"
    items, scores = table.find(ITEM_HEADERS), table.find(SCORE_HEADERS)
    assert items is not None
    known = (matches(items.values, q.by_item.items) >= 0)[items.codes]
    try:
        return _of_responses(read_like(fitted, q, log, **options).as_declared(), timed)
    except DataError:  # an unknown item has no key or full marks to be read by
        if known.all() or scores is None:
            raise
        unknown = [Answer(*own) for own in zip(items.cells()[~known], scores.cells()[~known], strict=True)]
        return (_of_log(log[known], fitted, q, timed) if known.any() else []) + unknown


def _of_responses(data: Responses, timed: bool) -> list[Answer]:
    if len(data) != 1:
        raise DataError(f"A history is one student's, and this has {len(data):,}. For many, use fit.mastery(new).")
    log, coding = data.log(), data.coding or Coding()
    if data.repeats not in (None, "first") and log.occasions is None and not timed:
        log = Responses(data.students, data.items, data.marks, coding=data.coding).log()
    if log.doubt and data.n_repeats:
        raise DataError(log.doubt)
    keys, marks = coding.keys(data.items)[log.item], log.marks_given.astype(float)
    options = np.array(["(wrong)", *coding.options], dtype=object)[(-1 - marks).clip(0).astype(int)]
    scores = np.where(keys == "", marks.clip(0), np.where(marks > 0, keys, options))
    when: Any = [None] * len(log) if log.seconds is None else log.seconds
    if log.occasions is not None and log.occasion is not None:
        when = log.occasions[log.occasion]
    order = np.lexsort((log.rank, 0 * log.rank if log.occasion is None else log.occasion))
    return [Answer(data.items[log.item[n]], scores[n], when[n]) for n in order]
