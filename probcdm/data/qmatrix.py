"""The Q-matrix: which attributes each item needs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from probcdm.data.labels import as_labels, listed
from probcdm.data.sources import Source, open_table
from probcdm.data.table import OTHER, RIGHT, Column, Table
from probcdm.errors import DataError

ITEM_HEADERS = ["item", "itemid", "exerid", "exercise", "exerciseid", "question", "questionid", "problem"]
ITEM_HEADERS += ["problemid", "itemname", "task", "taskid"]
ATTRIBUTE_HEADERS = ["attribute", "attributeid", "skill", "skillid", "skillname", "concept", "conceptid"]
ATTRIBUTE_HEADERS += ["kc", "knowledgecode", "knowledgeid"]


@dataclass(frozen=True, eq=False)
class QMatrix:
    """Which attributes each item needs. Make one with :func:`read_qmatrix`.

    Attributes
    ----------
    items, attributes : pandas.Index
    matrix : numpy.ndarray
        Booleans, items by attributes.
    """

    items: pd.Index
    attributes: pd.Index
    matrix: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.items), len(self.attributes)

    def to_frame(self) -> pd.DataFrame:
        """The wide 0/1 table."""
        return pd.DataFrame(self.matrix.astype(int), self.items.rename("item"), self.attributes)

    def __repr__(self) -> str:
        return f"QMatrix({len(self.items)} items, {len(self.attributes)} attributes)"


def read_qmatrix(
    source: Source | QMatrix, *, item: str | None = None, attribute: str | None = None, sheet: str | None = None
) -> QMatrix:
    """Read a Q-matrix.

    Parameters
    ----------
    source : path, DataFrame or array
        Wide (a row for each item, a 0/1 column for each attribute; an empty cell is 0) or long (a row
        for each pair of item and attribute).
    item, attribute : str, optional
        The columns that hold item names and, in a long table, attribute names.
    sheet : str, optional
        The sheet of a workbook that has several.

    Returns
    -------
    QMatrix

    Raises
    ------
    DataError
        If a cell is not 0 or 1, an item appears twice, or an item needs no attribute.
    """
    if isinstance(source, QMatrix):
        return source
    table = open_table(source, "Q-matrix", sheet)
    items = table.find(ITEM_HEADERS, item) or table.label_column()
    if items is None:
        raise DataError(f"{table.source} does not name its items. Add a first column of item names.")
    others = [column for column in table.columns if column is not items and column.name != ""]
    attributes = table.find(ATTRIBUTE_HEADERS, attribute)
    if attribute is None:
        if len(others) == 1 and np.mean(others[0].marks(["x"]) == OTHER) > 0.5:
            attributes = others[0]
        elif attributes and len(items.values) == len(table) and (attributes.marks() != OTHER).all():
            attributes = None  # a wide table with an attribute that is called "skill"
    if attributes is None:
        return _from_wide(table, items, others)
    return _from_long(table, items, attributes, [column for column in others if column is not attributes])


def _flags(table: Table, column: Column) -> np.ndarray:
    marks = column.marks()
    marks[np.isin(column.codes, np.flatnonzero(column.values.isin(["x", "X"])))] = RIGHT
    if (marks == OTHER).any():
        row = (marks == OTHER).argmax()
        raise DataError(
            f"{table.place(column, row)}: {str(column.cells()[row])!r} is not 0 or 1. Write 1 where the item "
            "needs the attribute and 0 where not, and delete any column that is not an attribute."
        )
    return marks == RIGHT


def _from_wide(table: Table, items: Column, columns: list[Column]) -> QMatrix:
    table.require_distinct(items, "item", "Keep one row for each item.")
    if not columns:
        raise DataError(f"{table.source} has no attributes. Add a 0/1 column for each attribute.")
    matrix = np.stack([_flags(table, column) for column in columns], axis=1)
    return _checked(table, items, as_labels(column.name for column in columns), matrix)


def _from_long(table: Table, items: Column, attributes: Column, others: list[Column]) -> QMatrix:
    table.require_filled(items, "item")
    table.require_filled(attributes, "attribute")
    # A melted wide table lists every pair, with a 0/1 column that says which hold.
    flags = [column for column in others if (column.marks() != OTHER).all() and not column.empty.all()]
    needed = _flags(table, flags[0]) if flags else np.ones(len(table), dtype=bool)
    matrix = np.zeros((len(items.values), len(attributes.values)), dtype=bool)
    matrix[items.codes[needed], attributes.codes[needed]] = True
    return _checked(table, items, attributes.values, matrix)


def _checked(table: Table, items: Column, attributes: pd.Index, matrix: np.ndarray) -> QMatrix:
    unused = matrix.sum(axis=1) == 0
    if unused.any():
        row = table.row_numbers[unused[items.codes].argmax()]
        raise DataError(
            f"{table.source}, row {row}: item {listed(items.values[unused])} needs no attribute (the row is "
            "all zero). Put a 1 under each attribute that it needs, or remove the item."
        )
    return QMatrix(items.values, attributes, matrix)
