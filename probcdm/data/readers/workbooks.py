"""Reads a sheet of an xlsx workbook as a Table."""

from __future__ import annotations

import warnings
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.advice import either
from probcdm.data.labels import as_text, listed, matches
from probcdm.data.readers.headers import SAMPLE_ROWS, first_row, titles
from probcdm.data.readers.table import Column, Table
from probcdm.errors import DataError


def chosen(path: Path, names: list[str], tables: list[str], name: str | None, what: str) -> str:
    """Of a file's sheets or objects, the one that was named, or else the only one that is a table."""
    if name is not None and (at := matches([name], pd.Index(names))[0]) >= 0:
        return names[at]
    if name is None and len(tables) == 1:
        return tables[0]
    raise DataError(f"{path} holds {listed(names, 12)}. Choose one: {either('sheet', (tables or names)[:6], what)}.")


def _tables(book: Any) -> list[str]:
    """The sheets that hold a table rather than notes."""
    widths = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs record them wrongly
        widths[sheet.title] = [sum(map(bool, map(as_text, row))) for row in islice(sheet.values, SAMPLE_ROWS)]
    tables = [name for name, own in widths.items() if sum(n > 1 for n in own) > 1]
    return tables or [name for name, own in widths.items() if any(own)] or list(widths)[:1]


def _cells(path: Path, sheet: Any) -> tuple[np.ndarray, list[tuple[slice, slice]]]:
    """The text of the cells, and the merged ranges. Only the first cell of a range holds its value."""
    import openpyxl

    texts, unset = {}, []
    for cell in (cell for row in sheet.rows for cell in row if cell is not openpyxl.cell.read_only.EMPTY_CELL):
        if text := as_text(cell.value):
            texts[cell.row - 1, cell.column - 1] = text
        elif cell.data_type == "n":  # a formula that gave "" has the type of text
            unset.append(cell.coordinate)
    cells = np.full(np.max([(0, 0), *texts], axis=0) + 1, "", dtype=object)
    for place, text in texts.items():
        cells[place] = text
    if len(texts) == cells.size and not unset:
        return cells, []
    typed = openpyxl.load_workbook(path)[sheet.title]  # only this slower way shows formulas and merged cells
    for place in unset:
        if typed[place].data_type == "f":
            raise DataError(
                f"{path}, cell {place}: the formulas have no saved values. Open the workbook in a spreadsheet program "
                "and save it, so that they are calculated."
            )
    merged = [own for own in typed.merged_cells if (own.min_row - 1, own.min_col - 1) in texts]
    return cells, [np.s_[own.min_row - 1 : own.max_row, own.min_col - 1 : own.max_col] for own in merged]


def read_workbook(path: Path, what: str, header: bool | None, name: str | None) -> Table:
    import openpyxl

    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),  # about styles and extensions
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
    ):
        sheet = book[chosen(path, [own.title for own in book.worksheets], _tables(book), name, what)]
        cells, merged = _cells(path, sheet)
    # A range is filled down first, and across only below the header, so that a title stays one cell.
    for rows, columns in merged:
        cells[rows, columns.start] = cells[rows.start, columns.start]
    top, headed = first_row(cells[:SAMPLE_ROWS].tolist(), path, header)
    for rows, columns in (own for own in merged if own[0].start >= top + headed):
        cells[rows, columns] = cells[rows.start, columns.start]
    body = cells[top + headed :, (cells[top:] != "").any(axis=0).argmax() :]
    names = cells[top, -body.shape[1] :] if headed else range(1, body.shape[1] + 1)
    return Table(
        str(path),
        [Column.of(label, own) for label, own in zip(names, body.T, strict=True)],
        np.arange(top + headed, len(cells)) + 1,
        form=f"sheet {sheet.title!r}",
        headed=headed,
        header_unsure=headed and header is None,
        from_file=True,
        skipped=titles(cells[:top].tolist(), path),
    )
