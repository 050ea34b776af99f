"""The Q-matrix: which attributes each item needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.advice import option
from probcdm.data.labels import counted, listed, matches
from probcdm.data.readers import long_q, wide_q
from probcdm.data.readers.headers import ATTRIBUTE_HEADERS, ITEM_HEADERS, bare
from probcdm.data.readers.sources import Source, open_table
from probcdm.data.readers.table import Column, Table
from probcdm.data.reading import Reading
from probcdm.data.responses import Responses
from probcdm.errors import DataError


@dataclass(frozen=True, eq=False)
class QMatrix:
    """Which attributes each item needs. Make one with :func:`read_qmatrix`.

    Attributes
    ----------
    items, attributes : pandas.Index
    matrix : numpy.ndarray
        Booleans, items by attributes.
    reading : Reading or None
        The role that each column of the source got. Print it.
    """

    items: pd.Index
    attributes: pd.Index
    matrix: np.ndarray
    reading: Reading | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.items), len(self.attributes)

    def to_frame(self) -> pd.DataFrame:
        """The wide 0/1 table."""
        return pd.DataFrame(self.matrix.astype(int), self.items.rename("item"), self.attributes)

    def in_words(self) -> str:
        """Its size, such as "28 items, 3 attributes"."""
        return f"{counted(len(self.items), 'item')}, {counted(len(self.attributes), 'attribute')}"

    def __repr__(self) -> str:
        return f"QMatrix({self.in_words()})"


def read_qmatrix(
    source: Source | QMatrix,
    *,
    item: str | None = None,
    attribute: str | Sequence[str] | None = None,
    separator: str | None = None,
    extra: Sequence[Any] | None = None,
    rows: str | None = None,
    responses: Responses | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
) -> QMatrix:
    """Read a Q-matrix.

    Parameters
    ----------
    source : path, DataFrame or array
        Wide (a row for each item, a 0/1 column for each attribute; an empty cell is 0) or long (a row
        for each pair of item and attribute).
    item : str, optional
        The column that holds item names.
    attribute : str or sequence, optional
        The column, or the columns, of a long table that hold attribute names.
    separator : str, optional
        What divides several attributes in one cell of a long table, or "" if nothing does. By default a
        cell is divided where each of its pieces is used elsewhere too, or where it reads ``[3, 7]``.
    extra : sequence, optional
        All the columns to leave out, such as the items' marks. By default the reader asks if one is in doubt.
    rows : {"items", "attributes"}, optional
        What the rows of a wide table are.
    responses : Responses, optional
        Answers whose items show what the rows are, where ``rows`` is not given.
    sheet, header, encoding : optional
        As for :func:`read_responses`.

    Returns
    -------
    QMatrix

    Raises
    ------
    DataError
        If a cell is not 0 or 1, an item appears twice, an item needs no attribute, or the table could be read in
        two ways.
    """
    if isinstance(source, QMatrix):
        return source
    if rows not in (None, "items", "attributes"):
        raise DataError(f"rows must be 'items' or 'attributes', not {rows!r}.")
    table = open_table(source, "Q-matrix", sheet, header, encoding)
    named, left_out = table.named(attribute), table.named(extra)
    table = replace(table, extra=tuple(left_out))
    labels = _labels(table, named + left_out) if item is None else table.column(item)
    others = [column for column in table.columns if column is not labels and column not in left_out]
    attributes = named or long_q.attribute_columns(table, labels, others)
    if labels and attributes:
        q = QMatrix(*long_q.read(table, labels, attributes, others, separator))
    elif attributes:
        raise DataError(f"{table.source} does not name its items. Add a first column of item names.")
    else:
        rows = rows or _rows(table, labels, others, responses)
        q = QMatrix(*wide_q.read(table, labels, others, rows, extra is not None))
    unused = q.matrix.sum(axis=1) == 0
    if unused.any():
        at = unused[labels.codes].argmax() if labels and rows != "attributes" else unused.argmax()
        where = "" if rows == "attributes" else f", row {table.row_numbers[at]}"
        raise DataError(
            f"{table.source}{where}: item {listed(q.items[unused])} needs no attribute (it is all zero). Put a 1 "
            "under each attribute that it needs, or remove the item."
        )
    return q


def _labels(table: Table, taken: list[Column]) -> Column | None:
    """The column with a usual header for items, or else the first if it holds labels."""
    free = replace(table, columns=[column for column in table.columns if column not in taken] or table.columns)
    usual = free.headed_by(ITEM_HEADERS)
    labels = table.choose("item", [column for column in usual if not column.holds_marks()] or usual[:1])
    first, *others = free.columns
    if labels is None and first.name == "" and len(others) > 2 and bare(others[0].name) in ATTRIBUTE_HEADERS:
        labels = others[0] if others[0].unique and not others[0].holds_marks() else None  # after row numbers
    return labels or free.label_column()


def _rows(table: Table, labels: Column | None, others: list[Column], responses: Responses | None) -> str:
    """What the rows of a wide table are."""
    if labels is None or not table.headed:
        return "items"
    if responses is not None:
        down, across = (matches(own, responses.items) >= 0 for own in (labels.values, [c.name for c in others]))
        if down.any() != across.any():
            return "items" if down.any() else "attributes"
    if bare(labels.name) in ATTRIBUTE_HEADERS:
        raise DataError(
            f"{table.source} has {str(labels.name)!r} above {listed(labels.values, 3)}. Pass "
            f"{option('rows', 'attributes', table.what)} if those are attributes, or "
            f"{option('rows', 'items', table.what)} if they are items."
        )
    return "items"
