"""Reads a Q-matrix whose cells name attributes."""

from __future__ import annotations

import re
from collections import Counter
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.advice import either, option
from probcdm.data.labels import as_labels, distinct, listed, loosely, natural
from probcdm.data.readers import links
from probcdm.data.readers.cells import OTHER, RIGHT, members
from probcdm.data.readers.headers import ATTRIBUTE_HEADERS, bare, family
from probcdm.data.readers.table import Column, Table
from probcdm.data.reading import Reading
from probcdm.errors import DataError

WIDE_MARKS = "\N{IDEOGRAPHIC COMMA}\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}"
SEPARATORS = ["~~", ";", "|", "\n", ",", "/", "+", "&", *WIDE_MARKS]
IN_NAMES = {",", "/", "+", "&", *WIDE_MARKS}  # these also stand within one attribute's name


def attribute_columns(table: Table, items: Column | None, others: list[Column]) -> list[Column]:
    """The columns that name attributes. A wide table has none."""
    others = [column for column in others if column.name != ""]
    if items is None:
        return []
    if len(others) == 1 and np.mean(links.marks(others[0]) == OTHER) > 0.5:
        return others
    # A wide table may have attributes that are called "skill" or "skill 2".
    usual = [c for c in table.headed_by(ATTRIBUTE_HEADERS) if c in others and not (items.unique and links.is_flags(c))]
    kin = [c for c in others if family(c.name) in ATTRIBUTE_HEADERS and re.search(r"[^\W\d]\w", " ".join(c.sample))]
    found = usual[:1] or [column for column in kin[:1] if not column.holds_marks()]
    if not found:
        return []
    alike = [c for c in others if c is not found[0] and family(c.name) == family(found[0].name)]
    found += [column for column in alike if found[0] not in kin or RIGHT not in links.marks(column)]
    rest = [column for column in others if column not in found and not links.is_flags(column)]
    doubted = [c for c in rest if re.search("skill|attribute|concept|^kc", bare(c.name)) and not c.parallels(found[0])]
    doubted += [c for c in links.mentioning(rest, found[0].values) if not c.cells().equals(found[0].cells())]
    if doubted:
        ours, theirs = [str(c.name) for c in found], [str(c.name) for c in rest if c in doubted]
        raise DataError(
            f"{table.source}: {listed(theirs)} may name attributes, as {listed(ours)} does. Say which columns do: "
            f"{either('attribute', [ours, ours + theirs, theirs])}."
        )
    return found


def _pieces(table: Table, cells: pd.DataFrame, separator: str | None) -> dict[Any, list[Any]]:
    """The attributes that each distinct cell names."""
    given = cells.drop_duplicates("cell")
    texts = [str(cell) for cell in given["cell"]]
    lists = [members(text) for text in texts]
    digits = [re.sub(r"\W", "", text) for text in texts]
    vectors = len(set(map(len, digits))) == 1 and all(re.fullmatch("[01]{2,}", own) for own in digits)
    if separator is None and vectors and not set(texts) <= {"10", "11"}:
        row, cell, column = given.iloc[0]
        raise DataError(
            f"{table.place(column, row)}: {cell!r} seems to have a 0 or 1 for each attribute. Give each attribute a "
            f"column of its own, or pass {option('separator', '')} if each cell is one attribute's name."
        )
    if separator is None and None not in lists:
        return {cell: own or [] for cell, own in zip(given["cell"], lists, strict=True)}
    if separator is None and str(given["column"].iloc[0].name).endswith("_seq"):  # typed as a list
        separator = "," if any("," in text for text in texts) else " "
    numbers = all(re.fullmatch(r"\d+([ _,]\d+)*", text) for text in texts)  # such as 1_13
    alone = set(texts)  # "add and carry" or "A1 A2" is in doubt only if each piece also stands alone
    spaced = [m for m in (" and ", " ") if any(m in text and alone.issuperset(text.split(m)) for text in texts)]
    if separator is None:
        candidates = SEPARATORS + spaced + ([" ", "_"] if numbers else [])
    else:
        candidates = [separator] if separator else []
    for mark in candidates:
        split = [[piece.strip() for piece in text.split(mark) if piece.strip()] for text in texts]
        uses = Counter(piece for own in split for piece in set(own))
        known = [[uses[piece] > 1 for piece in own] if len(own) > 1 else [] for own in split]
        if separator or (any(known) and all(map(all, known)) and mark in "~~;|\n,"):
            _require_one_separator(table, set(uses), mark)
            return dict(zip(given["cell"], split, strict=True))
        if doubtful := [at for at, own in enumerate(known) if any(own) or (own and (numbers or mark not in IN_NAMES))]:
            row, cell, column = given.iloc[doubtful[0]]
            raise DataError(
                f"{table.place(column, row)}: {cell!r} could be one attribute or several. Pass "
                f"{option('separator', mark)} for several, or {option('separator', '')} for one."
            )
    return {cell: [cell] for cell in given["cell"]}


def _require_one_separator(table: Table, pieces: set[str], separator: str) -> None:
    for piece, mark in product(sorted(pieces), SEPARATORS):
        if mark in piece and pieces.issuperset(map(str.strip, piece.split(mark))):
            raise DataError(
                f"{table.source} divides attributes with {separator!r}, but {piece!r} seems to be several too. Use "
                f"{separator!r} throughout or, if that is one attribute, rename it."
            )


def _require_one_spelling(table: Table, what: str, labels: pd.Index) -> None:
    keys = pd.Index([loosely(label).rstrip(".") for label in labels])
    if keys.has_duplicates and len(twice := keys[keys.duplicated()][0]) > 1:
        raise DataError(
            f"{table.source} has the {what} {listed(labels[keys == twice])}, which differ only in how they are "
            "typed. Spell them alike if they are one, or give them names of their own."
        )


def read(
    table: Table, items: Column, columns: list[Column], others: list[Column], separator: str | None
) -> tuple[pd.Index, pd.Index, np.ndarray, Reading]:
    """The items, the attributes, the matrix and the account."""
    others = [column for column in others if column not in columns]
    links.require_headers(table, others)
    table.require_filled(items, "item")
    if table.headed and (both := items.repeats_header() & columns[0].repeats_header()).any():
        raise DataError(f"{table.place(items, both.argmax())}: the header is repeated here. Delete the row.")
    named = np.stack(links.names(columns[:1], columns[1:]), axis=1)
    if (blank := (named == "").all(axis=1)).any():
        raise DataError(f"{table.place(columns[0], blank.argmax())}: the attribute is empty. Fill it in.")
    rows, places = np.nonzero(named != "")
    cells = pd.DataFrame({"row": rows, "cell": named[rows, places], "column": np.array(columns)[places]})
    pairs = cells.assign(cell=cells["cell"].map(_pieces(table, cells, separator))).explode("cell").dropna()
    codes, attributes = distinct(as_labels(pairs["cell"].tolist()))
    _require_one_spelling(table, "items", items.values)
    _require_one_spelling(table, "attributes", attributes)
    flag, holds = links.holding(table, others, len(table) == len(items.values) * len(columns[0].values))
    rows = pairs["row"].to_numpy()
    matrix = np.zeros((len(items.values), len(attributes)), dtype=bool)
    matrix[items.codes[rows[holds[rows]]], codes[holds[rows]]] = True
    order = np.arange(len(attributes))
    if len({re.sub(r"\d.*", "0", str(name)) for name in attributes}) == 1:  # A1, A2 and so on
        order = np.array(sorted(order, key=lambda k: natural(attributes[k])))
    roles: dict[str, list[Any]] = {"item": [items], "attribute": columns, "needed": [flag]}
    return items.values, attributes[order], matrix[:, order], table.reading("rows of item and attribute", roles)
