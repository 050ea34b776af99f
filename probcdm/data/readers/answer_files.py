"""Reads answers from a wide table or a long log."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probcdm.data.labels import as_labels, as_text, listed
from probcdm.data.qmatrix import ITEM_HEADERS
from probcdm.data.readers.attempts import deciding_marks, time_column
from probcdm.data.readers.sources import Source, open_table
from probcdm.data.readers.table import BLANK, OTHER, RIGHT, WRONG, Column, Table
from probcdm.data.responses import Responses
from probcdm.errors import DataError, DataWarning

STUDENT_HEADERS = ["studentid", "userid", "anonstudentid", "learnerid", "personid", "respondentid", "respid"]
STUDENT_HEADERS += ["stuid", "uid", "student", "user", "learner", "person", "respondent", "examinee", "pupil", "id"]
SCORE_HEADERS = ["score", "correct", "iscorrect", "response", "resp", "outcome", "result"]
REPEATS = {"first": "the first attempt", "last": "the last attempt", "best": "the best attempt", "error": ""}


def read_responses(
    source: Source | Responses,
    *,
    student: str | None = None,
    item: str | None = None,
    score: str | None = None,
    missing: Sequence[Any] = (),
    repeats: str = "first",
    order: str | None = None,
    extra: Sequence[Any] = (),
    weights: Any = None,
    groups: Any = None,
    sheet: str | None = None,
) -> Responses:
    """Read students' answers.

    Parameters
    ----------
    source : path, DataFrame or array
        A wide table (a row for each student, a column for each item) or a long log (a row for each
        answer). 1 is right, 0 is wrong, and an empty cell is not answered.
    student, item, score : str, optional
        The columns with these roles, where their headers are not the usual ones.
    missing : sequence, optional
        Further codes for "not answered", such as ``[9, -1]``.
    repeats : {"first", "last", "best", "error"}
        Which attempt counts when a log has a student answer an item more than once.
    order : str, optional
        The column that says which attempt came first, or "rows" for the order of the rows. By default a
        column with a usual header, such as timestamp, date or attempt, and without one the rows.
    extra : sequence, optional
        Columns that look like items but describe the student.
    weights, groups : str, Series or sequence, optional
        Sampling weights, and groups that get their own class proportions: a column's name, or a value
        for each student.
    sheet : str, optional
        The sheet of a workbook that has several.

    Returns
    -------
    Responses

    Raises
    ------
    DataError
        For a score other than 0 or 1, a repeated student in a wide table, or a malformed file.
    """
    if repeats not in REPEATS:
        raise DataError(f"repeats must be one of {listed(REPEATS)}, not {repeats!r}.")
    missing = [missing] if np.isscalar(missing) else list(missing)
    extra = [extra] if isinstance(extra, str) else list(extra)
    extra += [name for name in (weights, groups) if isinstance(name, str)]
    if isinstance(source, Responses):
        return source.carrying(extra).with_design(weights, groups)
    if isinstance(source, pd.DataFrame) and source.index.names == [None] and any(source.columns[:1].isin(extra)):
        source = source.rename_axis("")  # the first column has another role, so the index holds the ids
    table = open_table(source, "responses", sheet)
    extra = [as_text(table.column(name).name) for name in extra]
    students = table.find(STUDENT_HEADERS, student)
    items, scores = table.find(ITEM_HEADERS, item), table.find(SCORE_HEADERS, score)
    if students and items and scores:
        data = _from_log(table, students, items, scores, missing, repeats, order)
    elif item or score or (items and scores):
        raise DataError(
            f"{table.source} has the columns {listed(column.name for column in table.columns)}. A log needs "
            "a student, an item and a score: name them with student=, item= and score= (--student, --item, "
            "--score)."
        )
    else:
        data = _from_wide(table, students if student else _id_column(table, students), missing, extra)
    if data.n_answers == 0 and not len(data.items):
        fault = next(iter(data.faults.values()), "")
        raise DataError(f"{table.source} has no column of 0/1 scores. {fault}".strip())
    for note in data.notes:
        warnings.warn(note, DataWarning, stacklevel=2)
    return data.with_design(weights, groups)


def _id_column(table: Table, usual: Column | None) -> Column | None:
    """A wide table's first column or, if that cannot name the students, one with a usual header."""
    first = table.label_column()
    if first is None or first.name == "":
        return usual or first
    unfit = len(first.values) < len(table) or first.empty.any()
    called_id = Table(table.source, [first], table.row_numbers).find(STUDENT_HEADERS)
    return usual if usual and unfit and not called_id else first


def _bad_score(table: Table, column: Column, marks: np.ndarray) -> str:
    row = (marks == OTHER).argmax()
    value = str(column.cells()[row])
    return (
        f"{table.place(column, row)}: the score {value!r} is not 0 or 1. Recode it as 1 (right) or 0 (wrong) "
        f'or, if it means "not answered", pass missing=[{value!r}] (--missing {value}).'
    )


def _stem(column: Column) -> str:
    return re.sub(r"\d+", "0", str(column.name))


def _is_item(marks: np.ndarray, other: int, numbered: bool) -> bool:
    """Whether a column with some other values is plainly an item. If not, the Q-matrix will say."""
    filled = int(np.count_nonzero(marks))
    return bool((marks == WRONG).any()) and 2 * other <= filled and (numbered or other <= max(2, filled / 20))


def _from_wide(table: Table, labels: Column | None, missing: list[Any], extra: list[str]) -> Responses:
    if labels is None:
        students = pd.RangeIndex(1, len(table) + 1)
    else:
        remedy = (
            "Keep one row for each student, or name the id column with student= (--student); for a log of "
            "answers, also name item= and score= (--item, --score)."
        )
        table.require_distinct(labels, "student", remedy)
        students = labels.cells()
    items, marks, carried, faults = [], [], {}, {}
    stems = Counter(_stem(column) for column in table.columns)
    for column in table.columns:
        name = str(column.name)
        if column is labels:
            continue
        if name in extra:
            carried[name] = column.cells()
            continue
        found = column.marks(missing)
        other = int(np.count_nonzero(found == OTHER))
        if not other:
            if name == "":
                place = table.place(column, (found != BLANK).argmax())
                raise DataError(f"{place}: this column of scores has no header. Give it its item's name.")
            items.append(column.name)
            marks.append(found)
        elif _is_item(found, other, numbered=stems[_stem(column)] > 1):
            hint = f" If the column is not an item, pass extra=[{name!r}] (--extra {name})."
            raise DataError(_bad_score(table, column, found) + hint)
        elif name:
            carried[name], faults[name] = column.cells(), _bad_score(table, column, found)
    dense = np.stack(marks).T.copy() if marks else np.zeros((len(table), 0), dtype=np.int8)
    described = pd.DataFrame(carried, index=students) if carried else pd.DataFrame()
    return Responses.from_marks(students, as_labels(items), dense, carried=described, faults=faults)


def _from_log(
    table: Table, students: Column, items: Column, scores: Column, missing: list[Any], repeats: str, order: str | None
) -> Responses:
    shape, timed = (len(students.values), len(items.values)), order and time_column(table, order)
    table.require_filled(students, "student")
    table.require_filled(items, "item")
    marks = scores.marks(missing)
    if (marks == OTHER).any():
        raise DataError(_bad_score(table, scores, marks))
    # One sort of (cell, mark) puts the answers in place, with any repeats side by side and the best last.
    cells = np.where(marks == BLANK, -1, students.codes.astype(np.int64) * shape[1] + items.codes)
    kept, right = np.divmod(np.sort((2 * cells + (marks == RIGHT))[cells >= 0]), 2)
    again = np.diff(kept, append=-1) == 0
    notes: tuple[str, ...] = ()
    if again.any():
        if repeats == "error":
            row = (pd.Index(cells).duplicated() & (cells >= 0)).argmax()
            raise DataError(
                f"{table.place(items, row)}: student {str(students.cells()[row])!r} has answered this item "
                "before. Remove the row, or choose repeats='first', 'last' or 'best' (--repeats)."
            )
        disputed = kept[again & (np.diff(right, append=0) == 1)]
        kept, right, how = kept[~again], right[~again], ""
        if repeats != "best":
            timed = timed or time_column(table, order)
            how = f" (by {str(timed.name)!r})" if timed else " (by row order)"
            if len(disputed):
                rows = np.flatnonzero(pd.Series(cells).isin(disputed))
                decided = deciding_marks(table, order, repeats == "last", rows, cells[rows], marks[rows])
                right[np.searchsorted(kept, disputed)] = decided == RIGHT
        notes = (
            f"{table.source} has {again.sum()} repeated answers; kept {REPEATS[repeats]}{how}. "
            "repeats= (--repeats) chooses otherwise.",
        )
    kind = np.int32 if len(kept) < 2**31 else np.int64
    starts = np.searchsorted(kept, np.arange(shape[0] + 1) * shape[1]).astype(kind)
    table_of_marks = sparse.csr_array((2 * right.astype(np.int8) - 1, (kept % shape[1]).astype(kind), starts), shape)
    others = [c for c in table.columns if c.name != "" and c not in (students, items, scores)]
    return Responses(students.values, items.values, table_of_marks, _described(students, others), notes=notes)


def _one_each(students: np.ndarray, column: Column) -> np.ndarray | None:
    """Each student's code in the column, if none of them has two."""
    own = np.zeros(int(students.max()) + 1, dtype=column.codes.dtype)
    own[students] = column.codes
    return own if (own[students] == column.codes).all() else None


def _described(students: Column, columns: list[Column]) -> pd.DataFrame:
    """The columns of a log that have one value for each student. Most that do not show it in their first rows."""
    carried, head = {}, slice(50_000)
    for column in columns:
        likely = _one_each(students.codes[head], column.take(head)) is not None
        if likely and (own := _one_each(students.codes, column)) is not None:
            carried[str(column.name)] = column.values[own]
    return pd.DataFrame(carried, index=students.values) if carried else pd.DataFrame()
