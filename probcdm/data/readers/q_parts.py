"""What a Q-matrix may say beyond who needs what: an item's marks, a row for each step or option, and levels."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from probcdm.data.advice import option
from probcdm.data.labels import matches
from probcdm.data.levels import MOST
from probcdm.data.readers import links
from probcdm.data.readers.cells import BLANK, OTHER
from probcdm.data.readers.headers import ITEM_HEADERS, bare
from probcdm.data.readers.marks import OUT_OF_HEADERS
from probcdm.data.readers.table import Column, Table
from probcdm.errors import DataError

MARKS_HEADERS = ["marks", "mark", "points", *OUT_OF_HEADERS]
STEP_HEADERS, OPTION_HEADERS, LEVEL_HEADERS = ["step", "cat"], ["option", "choice", "alternative"], ["level"]


class Part(NamedTuple):
    """An item's rows: its steps by the score that passes each, or its coded options with the key first."""

    labels: tuple[str, ...]
    needs: np.ndarray  # (rows, K)
    options: bool


def starts_unnamed(table: Table, levels: bool) -> bool:
    """Whether the first column holds marks or levels, which could pass for the items' numbers."""
    first = table.columns[0]
    if table.labelled or not table.headed or table.headed_by(ITEM_HEADERS) or not as_flags([first])[0]:
        return False
    return bare(first.name) in MARKS_HEADERS or (levels and not first.unique and bool((first.numbers() == 0).any()))


def marks_column(table: Table, others: list[Column]) -> Column | None:
    """One with a usual header and positive numbers. One that is all 1 could as well be an attribute."""
    for column in table.headed_by(MARKS_HEADERS):
        found = column.numbers()[~column.empty]
        if column in others and (found > 0).all() and (found != 1).any():
            return column
    return None


def full_marks(table: Table, column: Column, items: Column) -> np.ndarray:
    """(items,) NaN where none is given."""
    given = pd.Series(column.numbers()).groupby(items.codes)
    if (differ := (given.transform("nunique") > 1).to_numpy()).any():
        raise DataError(
            f"{table.place(column, differ.argmax())}: the rows of item {items.text(differ.argmax())!r} give different "
            "marks. Write its full marks in each."
        )
    return given.max().to_numpy()


def part_column(table: Table, items: Column, others: list[Column]) -> Column | None:
    """The column that tells an item's rows apart as its steps or its options."""
    steps = [c for c in table.headed_by(STEP_HEADERS) if c in others and (c.numbers()[~c.empty] > 0).all()]
    options = [
        c for c in table.headed_by(OPTION_HEADERS) if c in others and (OTHER in links.marks(c) or not items.unique)
    ]
    steps = [column for column in steps if not items.unique and len(column.sample) > 1]
    if steps and options:
        raise DataError(f"{table.source} has both steps and options. Keep one, and give marks in a column of marks.")
    return next(iter(steps + options), None)


def by_part(table: Table, items: Column, part: Column) -> tuple[Table, Column]:
    """The table with a label for each row's item and part together, in place of the item's; and that column."""
    table.require_filled(items, "item")
    labels = Column.of(items.name, (items.cells().astype(str) + " " + part.cells().astype(str)).str.strip())
    return replace(table, columns=[labels if column is items else column for column in table.columns]), labels


def parts_of(table: Table, items: Column, part: Column, rows: np.ndarray, needs: np.ndarray) -> dict[int, Part]:
    """By item, from one of the table's ``rows`` for each row of ``needs``. An empty cell gives none."""
    found, options = {}, part not in table.headed_by(STEP_HEADERS)
    labels, steps = part.cells().astype(str)[rows], part.numbers()[rows]
    for j, own in pd.Series(np.arange(len(rows))).groupby(items.codes[rows]).indices.items():
        place, blank = table.place(part, rows[own[-1]]), (labels[own] == "").any()
        if blank and len(own) > 1:
            raise DataError(f"{place}: one of this item's rows has none. Fill it in.")
        own = own[np.argsort(-needs[own].sum(axis=1) if options else steps[own], kind="stable")]
        if options and len(np.unique(needs[own], axis=0)) < len(own):
            raise DataError(f"{place}: two options of this item need the same attributes. Keep the row of one.")
        if options and (needs[own] > needs[own[0]]).any():
            raise DataError(f"{place}: no option of this item needs all that the others do, as its key must.")
        if not blank and (options or list(steps[own]) != [1]):
            found[int(j)] = Part(tuple(labels[own] if options else map("{:g}".format, steps[own])), needs[own], options)
    return found


def as_flags(columns: list[Column]) -> tuple[dict[Column, Column], dict[str, np.ndarray]]:
    """For the columns of a wide table that hold levels above 1: flags in their place, and their levels by name."""
    flags, levels = {}, {}
    for column in columns:
        found, marks = column.numbers(), links.marks(column)
        if OTHER in marks and (np.isin(found, range(2, 100)) | (marks != OTHER)).all():
            levels[str(column.name)] = np.where(marks == OTHER, found, marks > BLANK).astype(int)
            flags[column] = Column.of(column.name, pd.Series(levels[str(column.name)].clip(max=1)))
    return flags, levels


def long_levels(table: Table, items: Column, names: list[Column], level: Column, attributes: pd.Index) -> np.ndarray:
    """(items, K) from a row for each item and attribute."""
    found, at = np.where(level.empty, 1, level.numbers()), matches(names[0].values, attributes)[names[0].codes]
    if len(names) > 1 or (at < 0).any():
        raise DataError(f"{table.source} gives levels, so each row must name one attribute. Split the others.")
    if (odd := ~np.isin(found, range(1, 100))).any():
        raise DataError(f"{table.place(level, odd.argmax())}: a level is a whole number from 1. Correct it.")
    needs = np.zeros((len(items.values), len(attributes)), dtype=int)
    np.maximum.at(needs, (items.codes, at), found.astype(int))
    return needs


def require_no_levels(table: Table, column: Column) -> None:
    """Asks about a long table's column that could hold the levels which items need."""
    found = column.numbers()[~column.empty]
    if np.isin(found, range(1, MOST + 1)).all() and 1 in found and found.max() > 1:
        raise DataError(
            f"{table.source}: if {str(column.name)!r} is the level of the attribute that an item needs, pass "
            f"{option('levels', 'observed')}. If it is something else, pass {links.leaving_out(table, [column])}."
        )
