"""The Q-matrix: which attributes each item needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probcdm.data.advice import option
from probcdm.data.coding import Coding, marks_of
from probcdm.data.labels import counted, listed, matches
from probcdm.data.levels import by_level, tops
from probcdm.data.readers import long_q, q_parts, wide_q
from probcdm.data.readers.answer_files import read_responses
from probcdm.data.readers.headers import ATTRIBUTE_HEADERS, ITEM_HEADERS, bare
from probcdm.data.readers.q_parts import Part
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
    most : numpy.ndarray or None
        Each item's full marks, or NaN, if a column gave them.
    parts : dict
        By the position of an item that has a row for each step or coded option: those rows.
    levels : pandas.Series or None
        Each declared attribute's highest level, if any has several. ``attributes`` then has one for each level, such
        as "fractions level 2", which stands for that level or a higher one.
    """

    items: pd.Index
    attributes: pd.Index
    matrix: np.ndarray
    reading: Reading | None = None
    most: np.ndarray | None = None
    parts: dict[int, Part] = field(default_factory=dict)
    levels: pd.Series | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.items), len(self.attributes)

    def to_frame(self) -> pd.DataFrame:
        """The wide table of 0 and 1, or of levels; with a row for each step or option, and marks, if it has them."""
        parts = []
        if self.parts:
            parts = [self.parts.get(j, Part(("",), own[None], False)) for j, own in enumerate(self.matrix)]
        item = np.repeat(np.arange(len(self.items)), [len(part.labels) for part in parts] or 1)
        table = self.as_levels(np.concatenate([part.needs for part in parts] or [self.matrix]))
        frame = pd.DataFrame(table, self.items[item].rename("item"), self.declared_attributes)
        if self.most is not None:
            frame.insert(0, "marks", self.most[item])
        if parts:
            kind = "option" if any(part.options for part in parts) else "step"
            frame.insert(0, kind, [label for part in parts for label in part.labels])
        return frame

    @property
    def declared_attributes(self) -> pd.Index:
        """Each once, whatever its levels."""
        return self.attributes if self.levels is None else self.levels.index

    def as_levels(self, bits: np.ndarray) -> np.ndarray:
        """(..., declared attributes) the highest level among these (..., attributes)."""
        if self.levels is None:
            return bits.astype(int)
        top = self.levels.to_numpy()
        return np.maximum.reduceat(bits * np.concatenate([np.arange(1, n + 1) for n in top]), top.cumsum() - top, -1)

    @property
    def ladders(self) -> np.ndarray:
        """(E, 2) the positions of each level and the next."""
        above = np.flatnonzero([] if self.levels is None else [n > 0 for top in self.levels for n in range(top)])
        return np.stack([above - 1, above], 1)

    def with_levels(self, top: np.ndarray, needs: np.ndarray | None = None) -> QMatrix:
        """With these highest levels of its declared attributes. ``needs`` (items, those) replaces its matrix."""
        names = self.declared_attributes
        attributes, matrix = by_level(names, top, self.as_levels(self.matrix) if needs is None else needs)
        parts = {
            j: own._replace(needs=by_level(names, top, self.as_levels(own.needs))[1]) for j, own in self.parts.items()
        }
        for j, part in parts.items():
            matrix[j] = part.needs.any(axis=0)
        return replace(self, attributes=attributes, matrix=matrix, parts=parts, levels=pd.Series(top, names))

    # A model works on rows that are right or wrong. See :class:`probcdm.data.steps.Steps` for where they are not items.

    @property
    def by_item(self) -> QMatrix:
        """With a row for each of the user's items."""
        return self

    @property
    def owner(self) -> np.ndarray:
        """(rows,) the position of each one's item."""
        return np.arange(len(self.items))

    @property
    def row_index(self) -> pd.Index:
        """For a table of results by row."""
        return self.items.rename("item")

    @property
    def full_marks(self) -> np.ndarray:
        return np.ones(len(self.items))

    def steps_apart(self, table: pd.DataFrame) -> pd.DataFrame:
        """A table whose column "item" names rows, with the user's item there and any step beside it."""
        return table

    def read(self, source: Any, **options: Any) -> Responses:
        """Answers to these items, aligned with them. A file or table is read with its marks and keys."""
        told = {} if isinstance(source, Responses) else self.reading_options()
        return read_responses(source, **told | options).aligned(self.by_item.items)

    @cached_property
    def shares(self) -> sparse.csr_array:
        """The matrix with each row adding up to one."""
        needs = sparse.csr_array(self.matrix, dtype=np.float32)
        return sparse.csr_array(needs / needs.sum(axis=1)[:, None])

    def reading_options(self) -> dict[str, Any]:
        """What it tells ``read_responses``."""
        key = {self.items[j]: part.labels[0] for j, part in self.parts.items() if part.options}
        most = {item: 1.0 for item in self.items if key and item not in key}
        most |= {self.items[j]: float(part.labels[-1]) for j, part in self.parts.items() if not part.options}
        most |= {} if self.most is None else pd.Series(self.most, self.items).drop(list(key)).dropna().to_dict()
        return {name: own for name, own in (("max_score", most), ("key", key)) if own}

    def encoded(self, data: Responses, temporal: bool) -> Responses:
        """Answers that are aligned with its items, as answers to its rows."""
        return data.right_or_wrong()

    def unfolded(self, data: Responses, temporal: bool) -> Responses:
        """Such answers, with one to every row of each item that was answered, for a model to draw afresh."""
        return data

    def folded(self, right: np.ndarray, item: np.ndarray) -> tuple[np.ndarray, Coding | None]:
        """The marks that those draws give to these items."""
        return marks_of(right), None

    def in_words(self) -> str:
        """Its size, such as "28 items, 3 attributes"."""
        words = f"{counted(len(self.items), 'item')}, {counted(len(self.declared_attributes), 'attribute')}"
        return words + " with levels" * (self.levels is not None)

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
    levels: Any = None,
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
        for each pair of item and attribute). A column ``marks`` gives items' full marks. With a column ``step`` or
        ``option``, an item has a row for each step, or for its key and each coded distractor.
    item : str, optional
        The column that holds item names.
    attribute : str or sequence, optional
        The column, or the columns, of a long table that hold attribute names.
    separator : str, optional
        What divides several attributes in one cell of a long table, or "" if nothing does. By default a
        cell is divided where each of its pieces is used elsewhere too, or where it reads ``[3, 7]``.
    extra : sequence, optional
        All the columns to leave out, such as the items' difficulty. By default the reader asks if one is in doubt.
    rows : {"items", "attributes"}, optional
        What the rows of a wide table are.
    levels : "observed", int or mapping, optional
        That entries are levels: how many each attribute has, counting 0, or as many as its items need. A long table
        has them in a column ``level``.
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
        if levels is not None:
            raise DataError("levels= applies in reading. Pass the file or table, not a QMatrix.")
        return source
    if rows not in (None, "items", "attributes"):
        raise DataError(f"rows must be 'items' or 'attributes', not {rows!r}.")
    table = open_table(source, "Q-matrix", sheet, header, encoding)
    if item is None and q_parts.starts_unnamed(table, levels is not None):
        index, places = table.origin()
        numbers = Column.of("", index[places] + 1 if table.from_file else index[places])
        table = replace(table, columns=[numbers, *table.columns], labelled=True)
    named, left_out = table.named(attribute), table.named(extra)
    table = replace(table, extra=tuple(left_out))
    labels = _labels(table, named + left_out) if item is None else table.column(item)
    others = [column for column in table.columns if column is not labels and column not in left_out]
    items, whole = labels, table  # as they are before an item's steps or options get labels of their own
    marks = q_parts.marks_column(table, others) if labels else None
    part = q_parts.part_column(table, labels, others) if labels else None
    if labels and part:
        table, labels = q_parts.by_part(table, labels, part)
    others = [column for column in others if column is not marks and column is not part]
    q, rows, needs = _read(table, labels, named, others, separator, rows, responses, extra is not None, levels)
    unused = q.matrix.sum(axis=1) == 0
    if unused.any():
        at = unused[labels.codes].argmax() if labels and rows != "attributes" else unused.argmax()
        where = "" if rows == "attributes" else f", row {table.row_numbers[at]}"
        raise DataError(
            f"{table.source}{where}: item {listed(q.items[unused])} needs no attribute (it is all zero). Put a 1 "
            "under each attribute that it needs, or remove the item."
        )
    top = None if levels is None else tops(levels, q.attributes, needs)
    if items and labels and part:
        first = labels.first_rows()
        parts = q_parts.parts_of(whole, items, part, first, needs)
        needs = pd.DataFrame(needs).groupby(items.codes[first]).max().to_numpy()
        q = replace(q, items=items.values, matrix=needs > 0, parts=parts)
    if q.reading and items and (marks or part):
        roles = {role: [str(own.name)] for role, own in (("marks", marks), ("steps or options", part)) if own}
        most = q_parts.full_marks(whole, marks, items) if marks else None
        q = replace(q, most=most, reading=q.reading.with_roles(roles))
    if top is not None and (top > 1).any():
        return q.with_levels(top, needs)
    return replace(q, parts={j: own._replace(needs=own.needs > 0) for j, own in q.parts.items()})


def _read(
    table: Table,
    labels: Column | None,
    named: list[Column],
    others: list[Column],
    separator: str | None,
    rows: str | None,
    responses: Responses | None,
    settled: bool,
    levels: Any,
) -> tuple[QMatrix, str | None, np.ndarray]:
    """In either layout: the Q-matrix, what a wide table's rows were, and the level (rows, K) of each need."""
    level = next((column for column in table.headed_by(q_parts.LEVEL_HEADERS) if column in others), None)
    flags, by_name = q_parts.as_flags(others)
    plain = [flags.get(column, column) if levels is not None else column for column in others]
    attributes = named or long_q.attribute_columns(table, labels, plain)
    if labels and attributes:
        if level is not None and levels is None:
            q_parts.require_no_levels(table, level)
            level = None
        q = QMatrix(*long_q.read(table, labels, attributes, [c for c in others if c is not level], separator))
        needs = q_parts.long_levels(table, labels, attributes, level, q.attributes) if level else 1
        return q, rows, needs * q.matrix  # a row may say that its attribute is not needed
    if attributes:
        raise DataError(f"{table.source} does not name its items. Add a first column of item names.")
    rows = rows or _rows(table, labels, others, responses)
    if labels and levels is not None:
        wide_q.require_no_summary(table, labels, list(flags))
    if levels is not None:
        table = replace(table, columns=[flags.get(c, c) for c in table.columns])
    q = QMatrix(*wide_q.read(table, labels, plain, rows, settled))
    needs = q.matrix.astype(int)
    if levels is not None:
        across, headers = (needs.T, q.attributes) if rows == "items" else (needs, q.items)
        names = list(map(str, headers)) if table.headed else [str(column.name) for column in plain]
        for name, own in by_name.items():
            across[names.index(name)] = own
    return q, rows, needs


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
