"""CSV files in which text stays text when a spreadsheet opens them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from probcdm.errors import DataError
from probcdm.files import atomic

_FORMULA = re.compile(r"(?![-+]?\d*[.,]?\d*(\d[eE][-+]?\d+)?\Z)\s*[=+\-@]|[\t\r]")  # a signed number is none
_QUOTED = re.compile(r'[",;\t\r\n]')  # some spreadsheets also split at ; and tab
CELLS = 2**20  # written at once


def as_spreadsheet_text(text: str) -> str:
    """With an apostrophe in front if a spreadsheet would take it for a formula."""
    return "'" + text if _FORMULA.match(text) else text


def _field(text: str) -> str:
    text = as_spreadsheet_text(text)
    return '"' + text.replace('"', '""') + '"' if _QUOTED.search(text) else text


def _fields(cells: Any) -> list[str]:
    """Each distinct value is formatted once."""
    codes, values = pd.factorize(cells)
    numeric = pd.api.types.is_numeric_dtype(values)
    text = [str(value) if numeric else _field(str(value)) for value in values.tolist()]
    return np.array([*text, ""], dtype=object)[codes].tolist()


def _header(names: Iterable[Any]) -> str:
    """A name that is taken gets a number, as when a carried column is called "student"."""
    taken: dict[str, None] = {}
    for name in map(str, names):
        own, copy = name, 1
        while own in taken:
            own = f"{name} ({(copy := copy + 1)})"
        taken[own] = None
    return ",".join(map(_field, taken)) + "\n"


def _lines(columns: list[list[str]]) -> str:
    return "".join([",".join(row) + "\n" for row in zip(*columns, strict=True)])


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table as UTF-8 CSV, whole or not at all.

    Text that a spreadsheet would run as a formula, such as ``=1+1``, gets an apostrophe in front. All other
    text is written as it is.

    Parameters
    ----------
    table : DataFrame
        A named index is written as the first column.
    path : path
    """
    table = table.reset_index(allow_duplicates=True) if any(table.index.names) else table
    rows = max(1, CELLS // table.shape[1])
    with atomic(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.write(_header(table.columns))
        for start in range(0, len(table), rows):
            file.write(_lines([_fields(cells) for _, cells in table.iloc[start : start + rows].items()]))


def write_mastery(mastery: pd.DataFrame, path: str | os.PathLike[str], carried: pd.DataFrame | None = None) -> None:
    """Write mastery.csv: the student, each attribute to four decimals, then any carried columns.

    Parameters
    ----------
    mastery : DataFrame
        Students by attributes, as ``fit.mastery()`` gives it.
    path : path
    carried : DataFrame, optional
        Further columns for the same students in the same order, such as ``fit.data.carried``.
    """
    values, others = mastery.to_numpy(dtype=float), [] if carried is None else [c for _, c in carried.items()]
    if not (values.min() > -5e-5 and values.max() < 1 + 5e-5):
        raise DataError("Mastery must lie between 0 and 1. Write other tables with write_csv.")
    # Every number has the same width, so a row is a run of bytes looked up in a table.
    digits = np.array([f"{n / 10_000:.4f}," for n in range(10_001)], dtype="S7")
    rows, width = max(1, CELLS // values.shape[1]), 7 * values.shape[1]
    with atomic(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.write(_header(["student", *mastery.columns, *(cells.name for cells in others)]))
        for start in range(0, len(values), rows):
            run = slice(start, start + rows)
            text = digits[np.rint(values[run] * 10_000).astype(np.intp)].tobytes().decode()
            numbers = [text[at : at + width - 1] for at in range(0, len(text), width)]
            file.write(_lines([_fields(mastery.index[run]), numbers, *(_fields(c.iloc[run]) for c in others)]))
