"""Reads answers from a wide table or a long log."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.by_student import require_same_order
from probcdm.data.labels import as_labels, as_text, listed
from probcdm.data.readers.logs import from_log, log_columns, require_one_numbering
from probcdm.data.readers.marks import MaxScore
from probcdm.data.readers.scoring import Scoring, read_key
from probcdm.data.readers.sources import Source, open_table
from probcdm.data.readers.wide_answers import from_wide, returning_students, student_column
from probcdm.data.responses import REPEATS, Responses
from probcdm.data.survey import column_names
from probcdm.errors import DataError, DataWarning
from probcdm.progress import progress_bar


def read_responses(
    source: Source | Responses,
    *,
    student: str | None = None,
    item: str | None = None,
    score: str | None = None,
    missing: Sequence[Any] | None = None,
    repeats: str | None = None,
    order: str | None = None,
    occasion: str | None = None,
    extra: Sequence[Any] = (),
    weights: Any = None,
    groups: Any = None,
    counts: Any = None,
    covariates: Any = None,
    clusters: Any = None,
    replicates: Any = None,
    key: Any = None,
    max_score: Any = None,
    blank: str | None = None,
    summary_rows: Sequence[Any] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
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
    repeats : {"first", "last", "best", "error"}, optional
        Which attempt counts in a static model when a student answers an item more than once. Without it, such a
        model takes the first, and refuses over 5% of repeats. Every attempt is kept for the temporal models.
    order : str, optional
        The column that says which attempt came first, or "rows" for the order of the rows. By default a
        column with a usual header, such as timestamp, date or attempt, and without one the rows.
    occasion : str, optional
        The column that says at which sitting of a test the answers were given. A wide table then has a row for each
        student and occasion.
    extra : sequence, optional
        Columns that look like items but describe the student.
    weights, groups : str, Series or sequence, optional
        Sampling weights, and groups that get their own class proportions: a column's name, or a value
        for each student.
    counts : str, Series or sequence, optional
        How many students each row stands for, given as ``groups`` is. Row ``r`` becomes ``r#1``, ``r#2`` and so on.
    covariates, clusters, replicates : optional
        As :func:`probcdm.fit` takes them.
    key : path, DataFrame, mapping or str, optional
        Each item's right answer, where the cells hold the students' choices; or the label of the row that holds them.
    max_score : "observed", float or mapping, optional
        That scores are marks, and each item's full marks: the same for all, by item, or its highest score.
    blank : {"missing", "wrong"}, optional
        What an empty cell means. By default "not answered", but the reader asks if hardly any answer is wrong.
    summary_rows : sequence, optional
        The labels of all rows that are not students, such as averages. By default the reader asks if one is in doubt.
    sheet : str, optional
        The sheet of a workbook, or the object in an R file, that has several.
    header : bool, optional
        Whether a file's first row names the columns. Without a header they are numbered from 1.
    encoding : str, optional
        Of a text file that is not in Unicode, Windows-1252 or GB18030.

    Returns
    -------
    Responses
        Its ``reading`` says which role each column got.

    Raises
    ------
    DataError
        For a score other than 0 or 1 that was not declared, a repeated student in a wide table, a malformed file, or
        a table that could be read in two ways.
    """
    if repeats is not None and repeats not in REPEATS:
        raise DataError(f"repeats must be one of {listed(REPEATS)}, not {repeats!r}.")
    if blank not in (None, "missing", "wrong"):
        raise DataError(f"blank must be 'missing' or 'wrong', not {blank!r}.")
    design = {"weights": weights, "groups": groups, "counts": counts, "clusters": clusters}
    extra = _several(extra) + [name for name in (*design.values(), occasion) if isinstance(name, str)]
    extra += column_names(covariates) + column_names(replicates)
    design |= {"covariates": covariates, "replicates": replicates}
    if isinstance(source, Responses):
        if key is not None or max_score is not None or blank == "wrong" or summary_rows or order or occasion:
            raise DataError(
                "key=, max_score=, blank=, order=, occasion= and summary_rows= apply in reading. Pass the file or "
                "table, not Responses."
            )
        source = source.as_declared() if repeats is None else source.as_declared().keeping(repeats)
        return source.carrying(extra).with_design(**design)
    if (
        isinstance(source, pd.DataFrame)
        and source.index.names == [None]
        and any(source.columns[:1].isin(extra))
        and (occasion is None or source.index.has_duplicates)
    ):
        source = source.rename_axis("")  # the first column has another role, so the index holds the ids
    if isinstance(source, pd.DataFrame):
        require_same_order(source.index, design)
    with progress_bar("Reading") as bar:
        table = open_table(source, "responses", sheet, header, encoding)
        bar.reach(0.4)
        extra = [as_text(table.column(name).name) for name in extra]
        summary_rows = None if summary_rows is None else _several(summary_rows)
        scoring = Scoring(_several(missing), blank, codes_settled=missing is not None)
        if max_score is not None:
            scoring = replace(scoring, max_score=MaxScore(max_score, missing is not None))
        named = {"student": student, "item": item, "score": score}
        used = log_columns(table, named, scoring, key is not None, extra)
        bar.reach(0.5)
        if used:
            require_one_numbering(table, used[0], used[1], extra, settled=bool(repeats or occasion))
            scoring = replace(scoring, key=None if key is None else read_key(key))
            data = from_log(table, used, scoring, repeats, order, occasion, summary_rows, bar)
        elif occasion is not None:
            sitting = table.column(occasion)
            names = returning_students(table, extra, sitting) if student is None else table.column(student)
            data = from_wide(table, names, scoring, key, extra, summary_rows, bar, occasion)
            data = data if repeats is None else data.keeping(repeats)
        else:
            labels = student_column(table, extra, max_score is not None) if student is None else table.column(student)
            data = from_wide(table, labels, scoring, key, extra, summary_rows, bar)
            if isinstance(source, pd.DataFrame) and len(source) == len(data) and source.index.names == [None]:
                data = data if source.index.equals(pd.RangeIndex(len(data))) else replace(data, rows=source.index)
    for note in data.notes:
        warnings.warn(note, DataWarning, stacklevel=2)
    data = _with_categories(data, source) if isinstance(source, pd.DataFrame) else data
    return replace(data, sparse_settled=blank == "missing").with_design(**design)


def _with_categories(data: Responses, frame: pd.DataFrame) -> Responses:
    """Carried columns are text, but one that was a category stays one, so that its codes are not read as amounts."""
    carried = data.carried.copy(deep=False)
    for name, kind in frame.dtypes.items():
        if isinstance(kind, pd.CategoricalDtype) and name in carried:
            text = as_labels(pd.Index(carried[name])).astype(str)
            carried[name] = pd.Categorical(text, as_labels(kind.categories).astype(str).append(text).unique())
    return replace(data, carried=carried)


def _several(given: Any) -> list[Any]:
    if given is None:
        return []
    return [given] if np.isscalar(given) else list(given)
