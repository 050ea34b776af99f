"""Rows of a log that were exported more than once, and are no further attempts."""

from __future__ import annotations

from itertools import permutations

import numpy as np
import pandas as pd

from probcdm.data.readers.clocks import plain_times, shows_seconds
from probcdm.data.readers.headers import OCCASION_HEADERS, SCOPE_HEADERS, bare
from probcdm.data.readers.table import Column
from probcdm.data.readers.ties import ID_HEADERS, TURN_HEADERS

SERIAL_HEADERS = [*ID_HEADERS, *TURN_HEADERS, "orderid", "order"]
UNMISTAKABLE = 40  # so many repeats would have had another score by chance, and none has
MIX = np.uint64(0x9E3779B97F4A7C15)


def _joined(key: np.ndarray, parts: list[np.ndarray]) -> np.ndarray:
    """A 64-bit hash of the key with each row's other values."""
    key = key.astype(np.uint64)
    for part in parts:
        key = key * MIX
        key = (key ^ (key >> np.uint64(32))) * MIX + part.astype(np.uint64)
    return key


def _codes(column: Column, rows: np.ndarray) -> np.ndarray:
    raw = column.raw[rows]
    if (seconds := plain_times(raw)) is not None:
        return seconds.view(np.uint64)
    integers = np.asarray(raw[:1]).dtype.kind in "iu" and not pd.isna(raw).any()
    return np.asarray(raw) if integers else pd.factorize(raw)[0]


def _again(key: np.ndarray) -> np.ndarray:
    """Which entries equal an earlier one. A sort shows far sooner that there are none."""
    return pd.Index(key).duplicated() if (np.diff(np.sort(key)) == 0).any() else np.zeros(len(key), dtype=bool)


def _always_moves(column: Column, rows: np.ndarray, student: np.ndarray) -> bool:
    """A quick proof that no student has a value twice: it only rises, or only falls, along their rows."""
    raw = column.raw if len(rows) == len(column.raw) else column.raw[rows]
    if raw.dtype.kind not in "iufM" and not isinstance(raw.dtype, pd.StringDtype):
        return False
    fresh = student[1:] != student[:-1] if (student[1:] >= student[:-1]).all() else False
    steps = (
        pd.array(later > earlier).to_numpy(bool, na_value=False) for later, earlier in permutations((raw[1:], raw[:-1]))
    )
    return any((step | fresh).all() for step in steps)


def _practised(cells: np.ndarray, marks: np.ndarray) -> bool:
    """Whether the first rows already show so many changes of mark that the repeats are practice."""
    head = pd.DataFrame({"cell": cells[:20_000], "mark": marks[:20_000]}).drop_duplicates()
    return bool(head["cell"].duplicated().sum() > len(cells[:20_000]) / 200)


def _by_chance(marks: np.ndarray) -> float:
    """How many of these marks would differ from another that is drawn at random."""
    return float(len(marks) - (np.unique(marks, return_counts=True)[1] ** 2).sum() / max(len(marks), 1))


def _numbers_answers(column: Column, rows: np.ndarray, student: np.ndarray, cells: np.ndarray) -> bool:
    """Whether a student has one of its values only at one item, while an item has several."""
    head = slice(5000)
    seen = pd.DataFrame({"student": student[head], "own": _codes(column, rows[head]), "cell": cells[head]})
    seen = seen.drop_duplicates()
    by_item = len(seen) == seen["cell"].nunique() and bare(column.name) not in ID_HEADERS  # as in a fixed order
    return len(seen) > 10 and not by_item and not seen.duplicated(["student", "own"]).any()


def copies(
    stamps: list[Column],
    others: list[Column],
    rows: np.ndarray,
    student: np.ndarray,
    cells: np.ndarray,
    marks: np.ndarray,
) -> np.ndarray:
    """Which of these rows copy an earlier one.

    They agree in student, item and mark, and in all the ``stamps`` of time, order and occasion. That is enough if a
    stamp marks a single answer. Without one, it takes a pattern that practice cannot give.
    """
    ids = [column for column in others if bare(column.name) in ID_HEADERS]
    scopes = [column for column in others if bare(column.name) in (*SCOPE_HEADERS, *OCCASION_HEADERS)]
    stamps = [column for column in dict.fromkeys(stamps + scopes) if column not in ids]  # an export may number afresh
    none = np.zeros(len(rows), dtype=bool)
    if any(_always_moves(column, rows, student) for column in stamps):
        return none
    moments = _joined(cells, [_codes(column, rows) for column in stamps]) if stamps else cells
    for times in (4, 3, 2):  # the whole file, several times over
        size = len(rows) // times
        whole = size * times == len(rows) and all(np.array_equal(own[size:], own[:-size]) for own in (moments, marks))
        if whole and _by_chance(marks[:size]) >= UNMISTAKABLE:
            return np.arange(len(rows)) >= size
    if not stamps and not ids and _practised(cells, marks):
        return none
    if not (tied := np.count_nonzero(np.diff(np.sort(moments)) == 0)):
        return none
    answers = _joined(moments, [marks])
    alike = np.count_nonzero(np.diff(np.sort(answers)) == 0)
    if tied - alike <= alike / 20:  # or else the stamps are of more than one answer
        again = pd.Index(answers).duplicated()
        if tied - alike <= alike / 200 and _by_chance(marks[again]) >= UNMISTAKABLE:
            return again
        serials = [c for c in stamps if bare(c.name) in SERIAL_HEADERS and _numbers_answers(c, rows, student, cells)]
        if exact := serials + [column for column in stamps if shows_seconds(column)]:
            return again & ~exact[0].empty[rows]
    for column in ids:
        if _numbers_answers(column, rows, student, cells):
            return _again(_joined(answers, [_codes(column, rows)])) & ~column.empty[rows]
    return none
