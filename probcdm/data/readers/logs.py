"""Reads a log with a row for each answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probcdm.data.advice import option
from probcdm.data.attempts import Attempts, Timing
from probcdm.data.coding import marks_of
from probcdm.data.labels import listed
from probcdm.data.readers.attempts import Ordering
from probcdm.data.readers.carried import described, one_each, slip_notes
from probcdm.data.readers.cells import BLANK, OTHER, RIGHT, WRONG
from probcdm.data.readers.clocks import time_columns
from probcdm.data.readers.copies import copies
from probcdm.data.readers.headers import (
    CHOICE_HEADERS,
    ITEM_HEADERS,
    OCCASION_HEADERS,
    SCOPE_HEADERS,
    SCORE_HEADERS,
    STUDENT_HEADERS,
    bare,
)
from probcdm.data.readers.marks import OUT_OF_HEADERS, require_one_scale
from probcdm.data.readers.occasions import read_occasions
from probcdm.data.readers.other_rows import students_only
from probcdm.data.readers.scoring import KEY_ADVICE, Scoring, classes
from probcdm.data.readers.table import Column, Table
from probcdm.data.readers.ties import hint_columns
from probcdm.data.responses import LOG, REPEATS, WHICH, Responses
from probcdm.errors import DataError
from probcdm.progress import Bar

EXTREMES = {"first": "min", "last": "max"}
ROLES = ("student", "item", "score")


def log_columns(
    table: Table, named: dict[str, Any], scoring: Scoring, keyed: bool, extra: list[str]
) -> list[Column] | None:
    """The student, the item and the score, or None if the table is no log."""
    given = {role: table.column(name) for role, name in named.items() if name is not None}
    free = [column for column in table.columns if column not in given.values() and str(column.name) not in extra]
    headers = (STUDENT_HEADERS, ITEM_HEADERS, CHOICE_HEADERS + SCORE_HEADERS if keyed else SCORE_HEADERS)
    students, items, scores = (
        [given[role]] if role in given else [column for column in table.headed_by(usual) if column in free]
        for role, usual in zip(ROLES, headers, strict=True)
    )
    if not table.headed and len(table.columns) == 3 and not given and not table.columns[1].holds_marks():
        advice = ", ".join(option(role, str(n)) for n, role in enumerate(ROLES, 1))
        raise DataError(f"{table.source} has no header. If it is a log, number its columns, as in {advice}.")
    partly = any(not column.holds_marks() for column in items) or any(column.holds_marks() for column in scores)
    repeated = partly and students and not students[0].unique
    if not ((items and scores) or "item" in given or "score" in given or repeated):
        return None
    for role, found in zip(ROLES, (students, items, scores), strict=True):
        if not found:
            others = [column for column in free if column not in students + items + scores]
            others.sort(key=lambda column: column.holds_marks() != (role == "score"))
            if not any(column.name != "" for column in others):
                raise DataError(f"{table.source} is a log with no column for the {role}. Add one.")
            raise table.question(role, others, f"it is a log, but no column has a usual header for the {role}")
    student = students[0] if "student" in given else _student(table, students, free, items + scores)
    item = table.choose("item", [column for column in items if len(column.sample)] or items) or items[0]
    if keyed or "score" in given:
        choices = [column for column in scores if bare(column.name) in CHOICE_HEADERS]
        return [student, item, table.choose("score", choices) or scores[0]]
    return [student, item, _score(table, scores, [c for c in free if c not in (student, item)], student, scoring)]


def require_one_numbering(table: Table, students: Column, items: Column, extra: list[str], settled: bool) -> None:
    """Asks if what look like repeats may be question 1 of two tests, student 1 of two classes, or two occasions.

    ``settled`` says that the user has named the occasions, or the attempt that counts.
    """
    for column in table.headed_by(SCOPE_HEADERS if settled else SCOPE_HEADERS + OCCASION_HEADERS):
        if str(column.name) in extra or any(one_each(own.codes, column) is not None for own in (students, items)):
            continue
        cells = students.codes.astype(np.int64) * len(items.values) + items.codes
        if one_each(pd.factorize(cells)[0], column) is None:
            name = str(column.name)
            apart = " If those are different students or items, give each an id of its own."
            raise DataError(
                f"{table.source}: the same student and item appear under more than one {name!r}."
                f"{apart * (bare(name) in SCOPE_HEADERS)} If they are attempts by one student at one item, pass "
                f"{option('extra', [*extra, name])}; if they are sittings of a test, {option('occasion', name)}."
            )


def _student(table: Table, students: list[Column], free: list[Column], taken: list[Column]) -> Column:
    """A column that differs in every row numbers the answers, unless nothing else could name the students."""
    repeating = [column for column in students if not column.unique and len(column.sample)]
    others = [column for column in free if column not in students + taken and column.name != ""]
    if not repeating and bare(students[0].name) in ("id", "uid") and (others or not taken[0].unique):
        why = f"{str(students[0].name)!r} differs in every row, so it may number the answers and not the students"
        raise table.question("student", others + students, why)
    sure = [column for column in students if bare(column.name) not in ("id", "uid") or column in repeating]
    return table.choose("student", [column for column in sure if len(column.sample)]) or students[0]


def _score(table: Table, scores: list[Column], others: list[Column], student: Column, scoring: Scoring) -> Column:
    """The column of scores. Another that could be the scores must agree with it."""
    rivals = [
        column for column in scores if len(column.sample) and (scoring.max_score or column.holds_marks(scoring.missing))
    ]
    rivals = rivals or scores[:1]
    if bare(rivals[0].name) in (*CHOICE_HEADERS, "label"):  # these could be true/false answers
        for key in table.headed_by(["key", "answerkey", "correctanswer"]) if len(rivals) == 1 else ():
            if len(key.sample) and key.holds_marks():
                raise DataError(
                    f"{table.source}: beside {str(key.name)!r}, {str(rivals[0].name)!r} may hold choices and "
                    f"not scores. {KEY_ADVICE} Otherwise name the column of scores with score= (--score)."
                )
        flags = [c for c in others if c not in rivals and set(c.take(slice(1000)).marks()) - {BLANK} == {RIGHT, WRONG}]
        rivals += [column for column in flags if one_each(student.codes, column) is None]
    if any(not np.array_equal(scoring.marks(rivals[0]), scoring.marks(other)) for other in rivals[1:]):
        raise table.question("score", rivals)
    return rivals[0]


def from_log(
    table: Table,
    used: list[Column],
    scoring: Scoring,
    repeats: str | None,
    order: str | None,
    occasion: str | None,
    summaries: Sequence[Any] | None,
    bar: Bar,
) -> Responses:
    places = [table.columns.index(column) for column in used]
    table, _ = students_only(table, used[0], None, summaries, scoring)
    students, items, scores = used = [table.columns[at] for at in places]
    table.require_filled(students, "student")
    table.require_filled(items, "item")
    if (rounded := students.values.astype(str).str.fullmatch(r"\d[.,]\d+E\+\d+")).any():
        raise DataError(
            f"{table.place(students, rounded[students.codes].argmax())}: a spreadsheet has rounded this id, so it may "
            "stand for several students. Export the file again, with the ids as text."
        )
    keys = [] if scoring.key is None else scoring.keys(items.values)
    keyless = [item for item, key in zip(items.values, keys, strict=False) if key is None]
    if lacking := [item for item in keyless if not scoring.scored(item)]:
        raise DataError(f"The key has no item {listed(lacking)}. Add it, with the key 1 if it is already scored.")
    coded = scoring.coded(table, scores, items.values, items.codes) if keys or scoring.max_score else None
    marks = scoring.marks(scores) if coded is None else classes(coded)
    if (marks == OTHER).any():
        raise DataError(scoring.bad_score(table, scores, marks))
    scoring.require_blanks_settled(table, [scores], marks)
    for column in table.headed_by(OUT_OF_HEADERS) if scoring.max_score else ():
        require_one_scale(table, column, column.numbers(), items.codes)
    bar.reach(0.65)
    sitting = table.named(occasion)
    when, occasions, notes = read_occasions(table, sitting[0]) if sitting else (None, None, ())
    others = [column for column in table.columns if column.name != "" and column not in used + sitting]
    carried, timed = described(students, others), time_columns(table, others, order)
    varied = [column for column in others if str(column.name) not in carried]
    hints = [] if order == "rows" else hint_columns(varied, timed, order is not None, items)
    notes += slip_notes(table.source, students, [column for column in varied if column not in timed + hints])
    rows, student, item, cells, ranked = _answered(students, items, marks)
    bar.reach(0.8)
    if repeats != "error" and (ranked[1:] == ranked[:-1]).any():
        stamps = sitting + timed + time_columns(table, varied, None) + hint_columns(varied, [], False, items)
        given = marks[marks != BLANK] if coded is None else pd.factorize(coded[rows])[0]
        if (copied := copies(stamps, varied, rows, student, cells, given)).any():
            notes += (
                f"{table.source}: left out {copied.sum():,} rows that are copies of earlier ones, from row "
                f"{table.row_numbers[rows[copied][0]]} on. If they are practice, number them in a column 'attempt'.",
            )
            marks[rows[copied]] = BLANK
            rows, student, item, cells, ranked = _answered(students, items, marks)
    bar.reach(0.9)
    clocks = Table(table.source, timed, table.row_numbers if timed or hints else rows[:0])
    when = None if when is None else when[rows]
    source, position = table.origin()
    ordering = Ordering(clocks, hints, order is not None, rows, student, item, when)
    answers, kept = _one_answer_each(table, students, items, marks, cells, ranked, repeats or "first", ordering)
    timing = Timing(ordering.read)
    attempts = Attempts(student, item, marks[rows] == RIGHT, source, position[rows], timing, when, occasions)
    if coded is not None:
        attempts = replace(attempts, mark=coded[rows])
        if scoring.max_score or not kept or not attempts.repeats_doubt:  # else only right and wrong are settled
            answers = attempts.marks(answers.shape, repeats or "first")
    if scoring.key is not None:
        keyed = (marks != BLANK) & pd.notna(np.array(keys, dtype=object))[items.codes]
        right = pd.Series(marks == RIGHT, items.cells())[keyed].groupby(level=0).sum()
        notes += scoring.key_notes(table, [scores.take(scoring.has_options(items.values)[items.codes])], right)
    roles = {role: [column] for role, column in zip(ROLES, used, strict=True)}
    roles["occasion"] = sitting
    roles["carried"] = [column for column in others if str(column.name) in carried]
    roles["order of attempts"] = [column for column in ordering.columns() if column not in roles["carried"]]
    reading = table.reading(LOG, roles)
    notes += (kept,) * bool(kept and repeats)
    rest: dict[str, Any] = {"notes": notes, "reading": reading, "attempts": attempts, "repeats": repeats, "kept": kept}
    return Responses(students.values, items.values, answers, carried, coding=scoring.coding(items.values), **rest)


def _answered(students: Column, items: Column, marks: np.ndarray) -> tuple[np.ndarray, ...]:
    """The rows that hold an answer; their students, items and cells; and the sorted pairs of cell and mark."""
    given = marks != BLANK
    student, item = (column.codes[given].astype(np.int32) for column in (students, items))
    cells = student.astype(np.int64) * len(items.values) + item
    # One sort of (cell, mark) puts the answers in place, with any repeats side by side and the best last.
    ranked = 2 * cells + (marks[given] == RIGHT)
    ranked.sort()
    return np.flatnonzero(given).astype(np.int32), student, item, cells, ranked


def _one_answer_each(
    table: Table,
    students: Column,
    items: Column,
    marks: np.ndarray,
    cells: np.ndarray,
    ranked: np.ndarray,
    repeats: str,
    ordering: Ordering,
) -> tuple[sparse.csr_array, str]:
    """The marks by student and item, and a note of any repeats."""
    shape = len(students.values), len(items.values)
    kept, right = ranked >> 1, ranked & 1
    again = np.diff(kept, append=-1) == 0
    note = ""
    if again.any():
        rows, occasion = ordering.rows, ordering.occasion
        if repeats == "error":
            row = rows[pd.Index(cells).duplicated().argmax()]
            raise DataError(
                f"{table.place(items, row)}: student {students.text(row)!r} has answered this item "
                f"before. Remove the row, or pass {WHICH}."
            )
        disputed = kept[again & (np.diff(right, append=0) == 1)]
        kept, right, how = kept[~again], right[~again], ""
        if repeats != "best":
            timed = ordering.columns()
            how = f" (by {listed(column.name for column in timed)})" if timed else " (by row order)"
            how = how if occasion is None else " (by occasion)"
            if len(disputed):
                among = np.flatnonzero(pd.Series(cells).isin(disputed))
                if occasion is not None:  # times matter only within the occasion that decides
                    extreme = pd.Series(occasion[among]).groupby(cells[among]).transform(EXTREMES[repeats])
                    among = among[occasion[among] == extreme.to_numpy()]
                rows, cells = rows[among], cells[among]
                if len(rows) > len(disputed):
                    decided = ordering.deciding_marks(repeats == "last", rows, cells, marks[rows])
                else:
                    decided = marks[rows[np.argsort(cells)]]
                right[np.searchsorted(kept, disputed)] = decided == RIGHT
        note = (
            f"{table.source} has {again.sum()} repeated answers; kept {REPEATS[repeats]}{how}. "
            "repeats= (--repeats) chooses otherwise."
        )
    kind = np.int32 if len(kept) < 2**31 else np.int64
    starts = np.searchsorted(kept, np.arange(shape[0] + 1) * shape[1]).astype(kind)
    return sparse.csr_array((marks_of(right), (kept % shape[1]).astype(kind), starts), shape), note
