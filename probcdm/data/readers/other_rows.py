"""Rows that are not students or items: totals, averages, maximum marks and the key."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from probcdm.data.advice import option
from probcdm.data.labels import listed, matches
from probcdm.data.readers.cells import OTHER, RIGHT, mark, value
from probcdm.data.readers.headers import bare
from probcdm.data.readers.scoring import Scoring
from probcdm.data.readers.table import Column, Table
from probcdm.errors import DataError

KEY_LABEL = r"(answer|scoring|correct|right)?(key|answer|solution)s?"
# A label that is made of these words alone is a summary's. Some are names too, so none is left out unasked.
WORDS = "total|average|avg|mean|median|sum|count|max|maximum|min|minimum|sd|stdev|percent|percentage|correct|score|"
WORDS += "mark|point|possible|available|outof|full|grand|sub|class|overall|item|question|difficulty|facility|pvalue|"
WORDS += "weight|mode|all|punkte"
NAMES = ("max", "min", "mark")
ANYWHERE = r"(?i)\b(?:(?:sub)?totals?|averages?|avg|median|maximum|minimum|possible|percent(?:age)?|deviation)\b"
EDGE = 4  # the rows at each end in which summaries stand


def edges(n: int) -> list[int]:
    return sorted({*range(n)[:EDGE], *range(n)[-EDGE:]})


def is_summary(label: Any) -> bool:
    return bare(label) not in NAMES and re.fullmatch(f"(({WORDS})s?)+", bare(label)) is not None


def key_label(labels: Column) -> str | None:
    """The label of a row that seems to hold the key."""
    ends = map(str, labels.values[edges(len(labels.values))])
    return next((label for label in ends if re.fullmatch(KEY_LABEL, bare(label))), None)


def _by_label(labels: Column) -> np.ndarray:
    """For each distinct label, whether it reads as a summary or repeats the header."""
    text = labels.values.astype(str)
    found = np.array(text.str.contains(ANYWHERE) | (text == str(labels.name)), dtype=bool)
    for at in edges(len(text)):
        found[at] |= is_summary(text[at]) or re.fullmatch(KEY_LABEL, bare(text[at])) is not None
    return found & np.asarray(text != "")


def _by_cells(scores: list[Column], missing: Sequence[Any]) -> list[int]:
    """The few rows that hold something else where the others hold scores, unless it is one code throughout."""
    odd = np.zeros(len(scores[0].raw), dtype=np.int32)
    for column in scores:
        odd += column.marks(missing) == OTHER
    found = []
    for row in np.flatnonzero(2 * odd > max(len(scores), 2)) if np.count_nonzero(odd) <= 2 * EDGE else ():
        first, *others = {value(column.text(row)) for column in scores}
        code = first.is_integer() if isinstance(first, float) else not first.endswith("%")
        if others or not code or all(first == np.sum(column.marks() == RIGHT) for column in scores):
            found.append(int(row))
    return found


def _full_marks(labels: Column, scores: list[Column], suspect: np.ndarray) -> list[int]:
    """The rows at either end that are all right, and are called Max or have no number where the students have."""
    plain = np.asarray(~labels.values.astype(str).str.contains(r"\d")) & ~suspect
    unlike = plain.sum() <= 2 < (~plain & ~suspect).sum()
    ends = [row for row in edges(len(labels.raw)) if plain[labels.codes[row]]]
    ends = [row for row in ends if unlike or bare(labels.text(row)) == "max"]
    return [row for row in ends if all(mark(column.text(row)) == RIGHT for column in scores if column.text(row))]


def _require_same_header(table: Table, labels: Column, scores: list[Column]) -> None:
    """Below a header that names the items in another order, the scores stand in other columns."""
    names = {str(column.name) for column in scores}
    for row in np.flatnonzero(labels.repeats_header()):
        for column in scores:
            if column.text(row) in names - {str(column.name), "0", "1"}:
                raise DataError(
                    f"{table.place(column, row)}: a second header has {column.text(row)!r} here. Put each item's "
                    "scores in one column, under one header."
                )


def students_only(
    table: Table, labels: Column, scores: list[Column] | None, named: Sequence[Any] | None, scoring: Scoring
) -> tuple[Table, tuple[str, ...]]:
    """The table without its summary rows, and a note of any that went unasked. ``scores`` is None for a log."""
    if scores:
        _require_same_header(table, labels, scores)
    if named is not None:
        found = matches(named, labels.values) if len(named) else np.array([], dtype=int)
        if (found < 0).any():
            raise DataError(f"{table.source} has no row called {str(named[int(found.argmin())])!r}. Check the name.")
        return table.without(np.isin(labels.codes, found), f"a summary ({listed(named)})") if len(named) else table, ()
    called, filled = _by_label(labels), np.zeros(len(labels.values), dtype=bool)
    if scores is not None and scoring.max_score is not None:  # any number could be a score
        called[[at for at in edges(len(called)) if bare(labels.values[at]) == "max"]] = True
    elif scores:
        filled[labels.codes[_by_cells(scores, scoring.missing)]] = True
        called[labels.codes[_full_marks(labels, scores, called | filled)]] = True
    suspect = (called | filled) & np.asarray(labels.values != "")
    if not suspect.any():
        return table, ()
    names, rows = [str(label) for label in labels.values[suspect]], suspect[labels.codes]
    if (called & filled)[suspect].all():
        note = f"{table.source}: left out the row {listed(names)}, which is a summary and not a student."
        return table.without(rows, f"a summary ({listed(names)})"), (note,)
    key = key_label(labels) if scores is not None else None
    keyed = f"If {key!r} is the key to mark the other rows by, pass {option('key', key)}. " if key else ""
    raise DataError(
        f"{table.place(labels, rows.argmax())}: {listed(names)} is a summary, it seems, and not one student. {keyed}"
        f"Pass {option('summary_rows', names)} to leave it out, or {option('summary_rows', [])} if every row is a "
        "student."
    )
