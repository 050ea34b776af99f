"""CSV files in which text stays text when a spreadsheet opens them."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from probcdm.errors import DataError
from probcdm.files import atomic
from probcdm.progress import tracked

_FORMULA = re.compile(r"(?![-+]?\d*[.,]?\d*(\d[eE][-+]?\d+)?\Z)\s*[=+\-@]|[\t\r]")  # a signed number is none
_SPLITS = re.compile(r"[;\t\r]")  # spreadsheets split at these too, and minimal quoting leaves them bare
CELLS = 2**20  # written at once


def as_spreadsheet_text(text: str) -> str:
    """With an apostrophe in front if a spreadsheet would take it for a formula."""
    return "'" + text if _FORMULA.match(text) else text


def _texts(cells: Any) -> tuple[np.ndarray, list[str]]:
    """A code for each cell, and each distinct value as text. The last text, for code -1, is empty."""
    codes, values = pd.factorize(cells)
    numeric = pd.api.types.is_numeric_dtype(values)
    return codes, [*(str(value) if numeric else as_spreadsheet_text(str(value)) for value in values.tolist()), ""]


def _header(names: Iterable[Any]) -> list[str]:
    """A name that is taken gets a number, as when a carried column is called "student"."""
    taken: dict[str, None] = {}
    for name in map(str, names):
        own, copy = name, 1
        while own in taken:
            own = f"{name} ({(copy := copy + 1)})"
        taken[own] = None
    return [as_spreadsheet_text(name) for name in taken]


def _write(path: str | os.PathLike[str], names: Iterable[Any], blocks: list[tuple[np.ndarray, list[str]]]) -> None:
    """Each block is the codes of one column or of several, and the text of each code."""
    header, texts = _header(names), [np.array(text, dtype=object) for _, text in blocks]
    risky = any(_SPLITS.search("".join(text)) for text in [header, *(text for _, text in blocks)])
    rows = max(1, CELLS // len(header))
    # Without the byte-order mark, Excel on Windows garbles names that are not ASCII.
    with atomic(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL if risky else csv.QUOTE_MINIMAL)
        writer.writerow(header)
        for start in tracked(range(0, len(blocks[0][0]), rows), "Writing"):
            cells = [text[codes[start : start + rows]] for (codes, _), text in zip(blocks, texts, strict=True)]
            writer.writerows(np.column_stack(cells).tolist())


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table as UTF-8 CSV with a byte-order mark, whole or not at all.

    Text that a spreadsheet would run as a formula, such as ``=1+1``, gets an apostrophe in front. All other
    text is written as it is.

    Parameters
    ----------
    table : DataFrame
        A named index is written as the first column.
    path : path
    """
    table = table.reset_index(allow_duplicates=True) if any(table.index.names) else table
    _write(path, table.columns, [_texts(cells) for _, cells in table.items()])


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
    numbers = np.rint(values * 10_000).astype(np.int16), [f"{n / 10_000:.4f}" for n in range(10_001)]
    names = ["student", *mastery.columns, *(cells.name for cells in others)]
    _write(path, names, [_texts(mastery.index), numbers, *map(_texts, others)])
