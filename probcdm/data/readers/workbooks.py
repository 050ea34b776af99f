"""Reads a sheet of an xlsx workbook as a Table."""

from __future__ import annotations

import warnings
from contextlib import closing
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.labels import as_text, listed, matches
from probcdm.data.readers.table import SAMPLE_ROWS, Column, Table, header_row
from probcdm.errors import DataError


def _rows(sheet: Any, most: int | None = None) -> list[list[str]]:
    sheet.reset_dimensions()  # some programs record them wrongly
    return [[as_text(cell) for cell in row] for row in islice(sheet.iter_rows(values_only=True), most)]


def _chosen(path: Path, book: Any, name: str | None) -> Any:
    """The named sheet, or the only one that holds a table rather than notes."""
    sheets = book.worksheets
    if name is not None:
        (at,) = matches([name], pd.Index([sheet.title for sheet in sheets]))
        tables = [sheets[at]] if at >= 0 else []
    else:
        widths = [[sum(map(bool, row)) for row in _rows(sheet, SAMPLE_ROWS)] for sheet in sheets]
        tables = [sheet for sheet, own in zip(sheets, widths, strict=True) if sum(n > 1 for n in own) > 1]
        tables = tables or [sheet for sheet, own in zip(sheets, widths, strict=True) if any(own)] or sheets[:1]
    if len(tables) != 1:
        raise DataError(
            f"{path} has the sheets {listed((sheet.title for sheet in sheets), 12)}. Choose one with sheet= "
            "(--sheet, --qmatrix-sheet or --hierarchy-sheet)."
        )
    return tables[0]


def read_workbook(path: Path, sheet: str | None) -> Table:
    import openpyxl

    with (
        warnings.catch_warnings(action="ignore", category=UserWarning),  # about styles and extensions
        closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
    ):
        rows = _rows(_chosen(path, book, sheet))
    top = header_row(rows[:SAMPLE_ROWS], path)
    columns = [Column.of(own[0], np.array(own[1:], dtype=object)) for own in zip_longest(*rows[top:], fillvalue="")]
    return Table(str(path), columns, np.arange(top + 1, len(rows)) + 1, from_file=True)
