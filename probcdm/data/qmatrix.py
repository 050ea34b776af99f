"""The Q-matrix: which attributes each item needs."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probcdm.data.labels import as_labels, counted, distinct, listed, loosely
from probcdm.data.readers.sources import Source, open_table
from probcdm.data.readers.table import OTHER, RIGHT, WRONG, Column, Table
from probcdm.errors import DataError, DataWarning

ITEM_HEADERS = ["item", "itemid", "exerid", "exercise", "exerciseid", "question", "questionid", "problem"]
ITEM_HEADERS += ["problemid", "itemname", "task", "taskid"]
ATTRIBUTE_HEADERS = ["attribute", "attributeid", "skill", "skillid", "skillname", "concept", "conceptid"]
ATTRIBUTE_HEADERS += ["kc", "knowledgecode", "knowledgeid", "attributes", "skills"]
FLAG_HEADERS = ["value", "needed", "needs", "required", "measured", "q"]
TICKS = ["x", "X", "y", "Y", "\N{CHECK MARK}", "\N{HEAVY CHECK MARK}", "\N{BULLET}", "\N{BLACK CIRCLE}"]
LIST_SEPARATORS = ["~~", ";", "|", ","]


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

    def in_words(self) -> str:
        """Its size, such as "28 items, 3 attributes"."""
        return f"{counted(len(self.items), 'item')}, {counted(len(self.attributes), 'attribute')}"

    def __repr__(self) -> str:
        return f"QMatrix({self.in_words()})"


def read_qmatrix(
    source: Source | QMatrix,
    *,
    item: str | None = None,
    attribute: str | None = None,
    separator: str | None = None,
    sheet: str | None = None,
) -> QMatrix:
    """Read a Q-matrix.

    Parameters
    ----------
    source : path, DataFrame or array
        Wide (a row for each item, a 0/1 column for each attribute; an empty cell is 0) or long (a row
        for each pair of item and attribute).
    item, attribute : str, optional
        The columns that hold item names and, in a long table, attribute names.
    separator : str, optional
        What divides several attributes in one cell of a long table, or "" if nothing does. By default a
        cell is divided where each of its pieces is used elsewhere too, or where it reads ``[3, 7]``.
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
    for column in table.columns[1:]:
        if column.name == "" and column is not items and (flags := _marks(column)).max() == RIGHT:
            raise DataError(f"{table.place(column, flags.argmax())}: this column has no header. Name its attribute.")
    attributes = table.find(ATTRIBUTE_HEADERS, attribute)
    if attribute is None:
        if len(others) == 1 and np.mean(_marks(others[0]) == OTHER) > 0.5:
            attributes = others[0]
        elif attributes and len(items.values) == len(table) and (_marks(attributes) != OTHER).all():
            attributes = None  # a wide table with an attribute that is called "skill"
    if attributes is None:
        return _from_wide(table, items, others)
    return _from_long(table, items, attributes, [column for column in others if column is not attributes], separator)


def _marks(column: Column) -> np.ndarray:
    marks = column.marks()
    for mark, signs in ((RIGHT, TICKS), (WRONG, ["n", "N"]), (OTHER, ["?"])):
        marks[np.asarray(column.values.isin(signs))[column.codes]] = mark
    return marks


def _is_remark(column: Column) -> bool:
    """Whether it holds words, and never a 0, a 1 or a tick."""
    words = [str(value) for value in column.values if value != ""]
    plain = bool(words) and not np.isin(_marks(column), (RIGHT, WRONG)).any()
    return plain and any(re.search(r"[^\W\d]{2}", word) and not word.startswith("#") for word in words)


def _flags(table: Table, column: Column) -> np.ndarray:
    marks = _marks(column)
    if (marks == OTHER).any():
        row = (marks == OTHER).argmax()
        raise DataError(
            f"{table.place(column, row)}: {str(column.cells()[row])!r} is not 0 or 1. Write 1 where the item "
            "needs the attribute and 0 where not, and delete any column that is not an attribute."
        )
    return marks == RIGHT


def _from_wide(table: Table, items: Column, columns: list[Column]) -> QMatrix:
    table.require_distinct(items, "item", "Keep one row for each item.")
    remarks = [column for column in columns if _is_remark(column) and (_marks(column) == OTHER).any()]
    if remarks and len(remarks) < len(columns):
        columns = [column for column in columns if column not in remarks]
        message = f"{table.source}: left out {listed(c.name for c in remarks)}, which holds text and not 0 or 1."
        warnings.warn(message, DataWarning, stacklevel=3)
    if not columns:
        raise DataError(f"{table.source} has no attributes. Add a 0/1 column for each attribute.")
    matrix = np.stack([_flags(table, column) for column in columns], axis=1)
    return _checked(table, items, as_labels(column.name for column in columns), matrix)


def _pieces(table: Table, column: Column, separator: str | None) -> list[list[str]]:
    """The attributes that each distinct cell names."""
    cells = [str(value) for value in column.values]
    if separator is None and all(re.fullmatch(r"\[.*\]", cell) for cell in cells):
        cells, separator = [re.sub(r"""^\[|\]$|['"]""", "", cell) for cell in cells], ","
    for mark in LIST_SEPARATORS if separator is None else [separator] if separator else []:
        split = [[piece.strip() for piece in cell.split(mark) if piece.strip()] for cell in cells]
        uses = Counter(piece for own in split for piece in set(own))
        known = [[uses[piece] > 1 for piece in own] if len(own) > 1 else [] for own in split]
        if separator or (any(known) and all(map(all, known))):
            return split
        if doubtful := [value for value, own in enumerate(known) if any(own) or (own and mark != ",")]:
            raise DataError(
                f"{table.place(column, (column.codes == doubtful[0]).argmax())}: {cells[doubtful[0]]!r} could be one "
                f"attribute or several. Pass separator={mark!r} (--separator {mark!r}) for several, or '' for one."
            )
    return [[cell] for cell in cells]


def _needed(table: Table, others: list[Column], every_pair: bool) -> np.ndarray:
    """Which rows hold. A melted wide table lists every pair, with a 0/1 column that says so."""
    named = table.find(FLAG_HEADERS)
    flags = [column for column in others if (marks := _marks(column)).max() == RIGHT and marks.min() < RIGHT]
    if named in others or (every_pair and len(flags) == 1):
        return _flags(table, named if named in others and named else flags[0])
    if flags:
        raise DataError(
            f"{table.place(flags[0], _marks(flags[0]).argmin())}: it is unclear whether this column says that the "
            "item needs the attribute. If it does, call it 'needed'; if not, delete it."
        )
    return np.ones(len(table), dtype=bool)


def _from_long(table: Table, items: Column, attributes: Column, others: list[Column], separator: str | None) -> QMatrix:
    table.require_filled(items, "item")
    table.require_filled(attributes, "attribute")
    again = [np.asarray(column.values.astype(str) == str(column.name))[column.codes] for column in (items, attributes)]
    if np.any(again) and not (table.find(ITEM_HEADERS) or table.find(ATTRIBUTE_HEADERS)):
        raise DataError(f"{table.source} starts with data and not with a header. Add a first row: item,attribute.")
    if (both := again[0] & again[1]).any():
        raise DataError(f"{table.place(items, both.argmax())}: the header is repeated here. Delete the row.")
    pieces = _pieces(table, attributes, separator)
    whole = all(own == [str(value)] for own, value in zip(pieces, attributes.values, strict=True))
    codes, names = distinct(attributes.values if whole else as_labels(piece for own in pieces for piece in own))
    for what, labels in (("items", items.values), ("attributes", names)):
        keys = pd.Index([loosely(label) for label in labels])
        if keys.has_duplicates and len(twice := keys[keys.duplicated()][0]) > 1:
            raise DataError(
                f"{table.source} has the {what} {listed(labels[keys == twice])}, which differ only in how they are "
                "typed. Spell them alike if they are one, or give them names of their own."
            )
    needed = _needed(table, others, len(table) == len(items.values) * len(attributes.values))
    pairs = pd.DataFrame({"item": items.codes[needed], "cell": attributes.codes[needed].astype(np.int64)})
    meant = pd.DataFrame({"cell": np.repeat(np.arange(len(pieces)), list(map(len, pieces))), "attribute": codes})
    pairs, matrix = pairs.merge(meant), np.zeros((len(items.values), len(names)), dtype=bool)
    matrix[pairs["item"], pairs["attribute"]] = True
    return _checked(table, items, names, matrix)


def _checked(table: Table, items: Column, attributes: pd.Index, matrix: np.ndarray) -> QMatrix:
    unused = matrix.sum(axis=1) == 0
    if unused.any():
        row = table.row_numbers[unused[items.codes].argmax()]
        raise DataError(
            f"{table.source}, row {row}: item {listed(items.values[unused])} needs no attribute (the row is "
            "all zero). Put a 1 under each attribute that it needs, or remove the item."
        )
    return QMatrix(items.values, attributes, matrix)
