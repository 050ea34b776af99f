"""Reads a Q-matrix with a 0/1 column for each attribute, or for each item."""

from __future__ import annotations

import re
import warnings
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.advice import option
from probcdm.data.labels import as_labels, listed, stem
from probcdm.data.levels import MOST
from probcdm.data.readers import links
from probcdm.data.readers.cells import OTHER, RIGHT, TICKS, WRONG
from probcdm.data.readers.headers import bare
from probcdm.data.readers.other_rows import edges, is_summary
from probcdm.data.readers.q_parts import as_flags
from probcdm.data.readers.table import Column, Table
from probcdm.data.reading import Reading
from probcdm.errors import DataError, DataWarning

ABOUT_ITEMS = r"(max|maximum|total)?(marks?|points?|score)?|weight|key|anchor|difficulty|step|cat"


def _is_remark(column: Column) -> bool:
    """Whether it holds words, and never a 0, a 1 or a tick."""
    marks = links.marks(column)
    words = any(re.search(r"[^\W\d]{2}", word) and not word.startswith("#") for word in column.values.astype(str))
    return words and OTHER in marks and not np.isin(marks, (RIGHT, WRONG)).any()


def _require_attributes(table: Table, columns: list[Column], remarks: list[Column]) -> None:
    """Asks about a column such as the items' marks: by its header, or as it is all 1 and no item relies on it."""
    ticked = np.stack([links.marks(column) == RIGHT for column in columns], axis=1)
    spare = table.form != "" and len(table) > 2 and (ticked.sum(axis=1).min() > 1 or (remarks and len(columns) == 1))
    doubted = [c for c in columns if bare(c.name) and re.fullmatch(ABOUT_ITEMS, bare(c.name))]
    stems = [stem(column.name) for column in columns]  # A1 beside A2 is an attribute
    doubted += [
        c for c, own in zip(columns, ticked.T, strict=True) if spare and own.all() and stems.count(stem(c.name)) == 1
    ]
    doubted = [column for column in columns if column in doubted]
    if doubted:
        raise DataError(
            f"{table.source}: the column {listed(column.name for column in doubted)} may describe the items and not be "
            f"an attribute. Pass {links.leaving_out(table, doubted)} to leave it out, or "
            f"{option('extra', [], table.what)} if it is an attribute."
        )


def require_no_summary(table: Table, labels: Column, columns: list[Column]) -> None:
    for at in edges(len(table)):
        if is_summary(label := labels.text(at)) and any(links.marks(column)[at] == OTHER for column in columns):
            raise DataError(f"{table.place(labels, at)}: {label!r} is a summary, not one item. Delete the row.")


def read(
    table: Table, labels: Column | None, columns: list[Column], rows: str, settled: bool
) -> tuple[pd.Index, pd.Index, np.ndarray, Reading]:
    """The items, the attributes, the matrix and the account. ``settled`` says that extra columns have been named."""
    row, across = ("item", "attributes") if rows == "items" else ("attribute", "items")
    for column in columns:
        if column.name == "" and column is not table.columns[0] and RIGHT in (marks := links.marks(column)):
            raise DataError(f"{table.place(column, (marks == RIGHT).argmax())}: this column has no header. Name it.")
    columns = [column for column in columns if column.name != ""]
    remarks = [column for column in columns if _is_remark(column)]
    remarks = remarks if len(remarks) < len(columns) else []
    columns = [column for column in columns if column not in remarks]
    if not columns:
        raise DataError(f"{table.source} has no {across}. Add a 0/1 column for each.")
    if labels is not None:
        table.require_distinct(labels, row, f"Keep one row for each {row}.")
        if rows == "items":
            require_no_summary(table, labels, columns)
    signs = {str(cell) for column in columns for cell in column.values}
    if signs & {"x", "X"} and signs & {*TICKS} and all((links.marks(column) == RIGHT).all() for column in columns):
        raise DataError(f"{table.source} has ticks and x, and an x could mean yes or no. Write 1 for yes and 0 for no.")
    if table.headed and not settled:
        _require_attributes(table, columns, remarks)
    advice = ""
    if not any(WRONG in links.marks(column) for column in columns):
        advice = f" If the cells name attributes, pass {option('attribute', [str(c.name) for c in columns])}."
    elif table.headed and any(own.min() == 0 and own.max() <= MOST for own in as_flags(columns)[1].values()):
        advice = f" If it is the level that the item needs, pass {option('levels', 'observed')}."
    matrix = np.stack([links.flags(table, column, advice) for column in columns], axis=1)
    if remarks:
        message = f"{table.source}: left out {listed(c.name for c in remarks)}, which holds text and not 0 or 1."
        warnings.warn(message, DataWarning, stacklevel=3)
    down = pd.RangeIndex(1, len(table) + 1) if labels is None else labels.values
    names = as_labels(column.name for column in columns) if table.headed else pd.RangeIndex(1, len(columns) + 1)
    roles: dict[str, list[Any]] = {row: [labels], across: columns}
    reading = table.reading(f"a row for each {row}" + (", numbered from 1" if labels is None else ""), roles)
    return (down, names, matrix, reading) if rows == "items" else (names, down, matrix.T.copy(), reading)
