"""Reads a table with a row for each student."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.advice import option
from probcdm.data.attempts import Attempts, Order, Timing
from probcdm.data.labels import as_labels, listed, matches, stem
from probcdm.data.readers.carried import described
from probcdm.data.readers.cells import BLANK, DATE, OTHER, RIGHT, WRONG, value
from probcdm.data.readers.headers import COUNT_HEADERS, FORM_HEADERS, STUDENT_HEADERS, bare
from probcdm.data.readers.marks import MARKS_ADVICE, stated
from probcdm.data.readers.occasions import occasion_advice, read_occasions
from probcdm.data.readers.other_rows import key_label, students_only
from probcdm.data.readers.scoring import Scoring, classes, key_of_row, read_key
from probcdm.data.readers.table import Column, Table
from probcdm.data.responses import Responses
from probcdm.errors import DataError
from probcdm.files import expanded
from probcdm.progress import Bar

OLD_INDEX = ("Unnamed: 0", "index", "level_0", "X", "...1")  # what pandas and R call row numbers that were saved
DISTINCT = (
    "Keep one row for each student, or name the id column with student= (--student); for a log of answers, also name "
    "item= and score= (--item, --score)."
)


def _can_name(column: Column) -> bool:
    """Whether it tells the rows apart, and holds neither times nor measurements."""
    return column.unique and not column.empty.any() and not _measures(column)


def _measures(column: Column) -> bool:
    return len(column.sample) > 0 and column.sample.str.match(rf"{DATE}|\d\d?:\d\d|\d+\.\d*[1-9]\d\d+$").all()


def _counts_rows(column: Column) -> bool:
    numbers = [int(text) for text in column.sample if text.isdecimal()]  # a summary row may have a word
    return 2 * len(numbers) > len(column.sample) and numbers[0] <= 1 and set(np.diff(numbers)) <= {1}


def student_column(table: Table, extra: list[str], marks: bool = False) -> Column | None:
    """The first column or, if that cannot name the students, one with a usual header. Items may hold ``marks``."""
    free = replace(table, columns=[column for column in table.columns if str(column.name) not in extra])
    if not free.columns:
        return None
    first = free.label_column()
    if first is not None:
        alike = any(stem(column.name) == stem(first.name) for column in free.columns[1:2])
        scored = marks and bare(first.name) not in STUDENT_HEADERS and first.sample.str.fullmatch(r"[\d.,]{1,4}").all()
        if not first.unique:
            first = None if alike or scored or first is not table.columns[0] else first
        elif alike and scored and table.headed and first.name != "":
            first = None
    usual = [column for column in free.headed_by(STUDENT_HEADERS) if column is not first]
    fit = [column for column in usual if _can_name(column)]
    if first is None or first.name == "":
        return next(iter(fit + usual), first)
    if bare(first.name) in set(STUDENT_HEADERS) - {"id"}:
        return first
    if _measures(first) and not usual:
        why = f"the first column, {str(first.name)!r}, does not look like students' names or ids"
        worded = sorted(filter(_can_name, free.columns), key=lambda column: not column.text(0)[0].isalpha())
        raise table.question("student", [*worded, first], why)
    if fit and (_counts_rows(first) or first.name in OLD_INDEX) and not first.values.equals(fit[0].values):
        raise table.question("student", [*fit, first], f"{str(first.name)!r} may only number the rows")
    return first if _can_name(first) or bare(first.name) == "id" else (fit or usual or [first])[0]


def returning_students(table: Table, extra: list[str], sitting: Column) -> Column:
    """The column that says which rows, at several occasions, are one student's."""
    free = [column for column in table.columns if str(column.name) not in extra]
    usual = [column for column in table.headed_by(STUDENT_HEADERS) if column in free]
    names = [column for column in free if not column.holds_marks() and not (column.name == "" and column.unique)]
    repeating = [column for column in usual or names[:1] if not column.unique]
    sure = [column for column in usual if bare(column.name) not in ("id", "uid")]
    alone = student_column(table, extra) if len(sitting.values) == 1 else None
    if found := table.choose("student", repeating) or table.choose("student", sure) or alone:
        return found
    raise table.question("student", names or free, "it has occasions, but no usual column names the students")


def _keyed(table: Table, labels: Column | None, key: Any, rows_settled: bool) -> tuple[Table, pd.Series | None]:
    """The table without any key row, and the key."""
    if labels is None:
        return table, None if key is None else read_key(key)
    unasked = key is None and not rows_settled
    label: Any = key_label(labels) if unasked else key
    at = matches([label], labels.values)[0] if isinstance(label, str) else -1
    if at < 0:
        if isinstance(key, str) and not expanded(key).exists():
            raise DataError(f"key={key!r} is neither a file nor a row of {table.source}. Check the name.")
        return table, None if key is None else read_key(key)
    rows, others = labels.codes == at, [column for column in table.columns if column is not labels]
    found = key_of_row(others, rows.argmax())
    if unasked and not (len(found) > 1 and found.str.fullmatch("[A-Za-z]").all()):
        return table, None  # only letters are surely choices; the row is asked about with any summaries
    return table.without(rows, f"the key ({label!r})"), found


def _require_one_version(table: Table, free: list[Column], extra: list[str]) -> None:
    """Versions of a test usually shuffle its options, and so need a key each."""
    for column in table.headed_by(FORM_HEADERS):
        if column in free and len(column.sample) > 1:
            raise DataError(
                f"{table.source} has one key, but {listed(column.sample)} under {str(column.name)!r}. Mark each "
                f"version by its own key or, if this key fits all, pass {option('extra', [*extra, str(column.name)])}."
            )


def _is_item(marks: np.ndarray, numbered: bool) -> bool:
    """Whether a column with some other values is plainly an item. If not, the Q-matrix will say."""
    filled, other = int(np.count_nonzero(marks)), int(np.count_nonzero(marks == OTHER))
    return bool((marks == WRONG).any()) and 2 * other <= filled and (numbered or other <= max(2, filled / 20))


def from_wide(
    table: Table,
    labels: Column | None,
    scoring: Scoring,
    key: Any,
    extra: list[str],
    summary_rows: Sequence[Any] | None,
    bar: Bar,
    occasion: str | None = None,
) -> Responses:
    at = None if labels is None else table.columns.index(labels)
    table, found = _keyed(table, labels, key, summary_rows is not None)
    scoring = replace(scoring, key=found)
    if labels is not None and table.headed and scoring.keys([labels.name])[0]:
        at = labels = None  # it is an item
    notes: tuple[str, ...] = ()
    if at is not None:
        others = [c for j, c in enumerate(table.columns) if j != at and str(c.name) not in extra]
        scores = [column for column in others if column.holds_marks(scoring.missing) and not column.empty.all()]
        table, notes = students_only(table, table.columns[at], scores, summary_rows, scoring)
        labels = table.columns[at]
        if occasion is None and not labels.unique:
            table.require_distinct(labels, "student", occasion_advice(table, labels) + DISTINCT)
        table.require_filled(labels, "student")
    index, places = table.origin()
    numbered = labels is None and (table.from_file or not index.is_unique)
    if numbered:
        students = pd.RangeIndex(1, len(table) + 1)
    elif labels is None:
        students = index[places]
    else:
        students = labels.cells()
    free = [column for column in table.columns if column is not labels and str(column.name) not in extra]
    free = [column for column in free if column.name != "" or not column.empty.all()]
    if occasion is not None and table.labelled and table.columns[0].name == "":
        free = [column for column in free if column is not table.columns[0]]  # a DataFrame's row numbers
    if scoring.key is not None:
        _require_one_version(table, free, extra)
    bar.reach(0.7)
    marks, faults = _scored(table, free, scoring)
    bar.reach(0.85)
    if not marks:
        hint = "" if len(table.columns) > 1 else " It has one column: divide the cells with commas, semicolons or tabs."
        raise DataError(f"{table.source} has no column of 0/1 scores.{hint} {next(iter(faults.values()), '')}".strip())
    columns, coded = list(marks), np.stack(list(marks.values())).T.copy()
    items = as_labels(column.name for column in columns) if table.headed else pd.RangeIndex(1, len(columns) + 1)
    coding = scoring.coding(items)
    dense = coded if coding is None else classes(coded)
    scoring.require_blanks_settled(table, columns, dense)
    if scoring.key is not None:
        picked = list(compress(columns, scoring.has_options(items)))
        keyed = dense.any(axis=0) & pd.notna(np.array(scoring.keys(items), dtype=object))
        notes += scoring.key_notes(table, picked, pd.Series((dense == RIGHT).sum(axis=0), items)[keyed])
    if scoring.blank == "wrong" and (absent := np.all([column.empty for column in columns], axis=0)).any():
        notes += (f"{table.source}: {listed(students[absent])} left every item blank, and so got all wrong.",)
    kept = [column for column in table.columns if column is not labels and column not in marks and column.name != ""]
    _refuse_patterns(table, [column for column in kept if column in free], dense)
    if occasion is not None and labels is not None:
        sitting = table.column(occasion)
        attempts, told = _attempts(table, labels, sitting, coded)
        carried = described(labels, [column for column in kept if column is not sitting])
        kept = [column for column in kept if str(column.name) in carried]
        parts = {"student": [labels], "occasion": [sitting], "items": columns, "carried": kept}
        reading = table.reading("a row for each student and occasion", parts, numbered=not table.headed)
        first = attempts.marks((len(labels.values), len(items)), "first")
        note = f"{table.source} has {len(attempts) - first.nnz} repeated answers; kept the first attempt (by occasion)."
        data = Responses(labels.values, items, first, carried, notes=notes + told, faults=faults, reading=reading)
        return replace(data, attempts=attempts, kept=note, coding=coding)
    carried = pd.DataFrame({str(c.name): c.cells() for c in kept}, index=students) if kept else pd.DataFrame()
    roles: dict[str, list[Any]] = {"student": [labels], "items": columns, "carried": kept}
    layout = "a row for each student" + ", numbered from 1" * numbered
    reading = table.reading(layout, roles, numbered=not table.headed)
    rest = {"carried": carried, "notes": notes, "faults": faults, "reading": reading, "coding": coding}
    return Responses.from_marks(students, items, coded, **rest)


def _attempts(table: Table, labels: Column, sitting: Column, marks: np.ndarray) -> tuple[Attempts, tuple[str, ...]]:
    """The answers of a table with a row for each student and occasion, and any note on the occasions' order."""
    occasion, occasions, notes = read_occasions(table, sitting)
    if (again := pd.MultiIndex.from_arrays([labels.codes, occasion]).duplicated()).any():
        row = again.argmax()
        raise DataError(
            f"{table.place(labels, row)}: student {labels.text(row)!r} has another row for the occasion "
            f"{sitting.text(row)!r}. Keep one row for each student and occasion."
        )
    (rows, item), (source, places) = np.nonzero(marks), table.origin()
    student, when = labels.codes[rows].astype(np.int32), occasion[rows]
    timing = Timing(Order(when.astype(np.int64) * marks.shape[1] + item, explicit=len(occasions) > 1))
    given = marks[rows, item]
    log = Attempts(student, item.astype(np.int32), given > 0, source, places[rows], timing, when, occasions)
    return log if marks.dtype == np.int8 else replace(log, mark=given), notes


def _scored(table: Table, columns: list[Column], scoring: Scoring) -> tuple[dict[Column, np.ndarray], dict[str, str]]:
    """The marks of each item; and for each other column, the error should the Q-matrix call it an item."""
    marks, faults = {}, {}
    stems = Counter(stem(column.name) for column in columns)
    names = [column.name for column in columns] if table.headed else range(1, len(columns) + 1)
    for column, item, key in zip(columns, names, scoring.keys(names), strict=True):
        name, plain = str(column.name), scoring.key is None and scoring.max_score is None
        coded = scoring.marks(column) if plain else scoring.coded(table, column, [item])
        found = coded if plain else classes(coded)
        if key is None and not scoring.scored(item) and table.headed:
            faults[name] = f"The key has no item {name!r}. Add it, with the key 1 if it is already scored."
        elif key is None and not scoring.scored(item):
            raise DataError(f"{table.source} has {len(columns)} items, but the key does not number them all from 1.")
        elif not (found == OTHER).any():
            if name == "":
                place = table.place(column, (found != BLANK).argmax())
                raise DataError(f"{place}: this column of scores has no header. Give it its item's name.")
            if plain and stated(name) not in (None, 1) and any(value(str(cell)) == 1 for cell in column.values):
                place = table.place(column, (found == RIGHT).argmax())
                raise DataError(f"{place}: 1 is not full marks here. {MARKS_ADVICE}")
            marks[column] = coded
        elif _is_item(found, stems[stem(name)] > 1) or not table.headed:
            hint = f" If the column is not an item, pass {option('extra', [name])}."
            raise DataError(scoring.bad_score(table, column, found) + hint)
        elif name:
            faults[name] = scoring.bad_score(table, column, found)
    return marks, {name: fault for name, fault in faults.items() if name}


def _refuse_patterns(table: Table, carried: list[Column], marks: np.ndarray) -> None:
    """Rows that all differ, beside a column of frequencies, are answer patterns rather than students."""
    for column in carried:
        whole = bare(column.name) in COUNT_HEADERS and all(re.fullmatch(r"\d+", text) for text in column.sample)
        if whole and len(np.unique(marks, axis=0)) == len(marks):
            name = str(column.name)
            raise DataError(
                f"{table.source}: the column {name!r} may say how many students gave each row's answers. Pass "
                f"{option('counts', name)} if so, or {option('extra', [name])} if each row is one student."
            )
