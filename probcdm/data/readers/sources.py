"""Opens a path, a DataFrame or an array as a Table."""

from __future__ import annotations

import csv
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from probcdm.data.readers.table import Column, Table
from probcdm.data.readers.text_files import read_text
from probcdm.data.readers.workbooks import read_workbook
from probcdm.errors import DataError

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | np.ndarray | list[Any]


def open_table(source: Source, what: str, sheet: str | None = None) -> Table:
    """Read ``source``; ``what`` names it in messages when it is not a file."""
    if isinstance(source, str | os.PathLike):
        return _open_file(Path(source).expanduser(), sheet).tidied()
    if not isinstance(source, pd.DataFrame):
        cells = np.array(source, dtype=object) if isinstance(source, list) else np.asarray(source)
        cells = np.where(source.mask, np.nan, cells) if isinstance(source, np.ma.MaskedArray) else cells
        if cells.ndim != 2:
            raise DataError(f"The {what} must be a path, a DataFrame or a two-dimensional array.")
        numbered = Column.of("", np.arange(len(cells)))
        columns = [numbered, *(Column.of(j, cells[:, j]) for j in range(cells.shape[1]))]
        return Table(f"The {what} array", columns, np.arange(len(cells)), labelled=True).tidied()
    return _from_frame(source, f"The {what} table").tidied()


def _from_frame(frame: pd.DataFrame, name: str) -> Table:
    columns = [Column.of(label, cells) for label, cells in frame.items()]
    index = frame.index
    table = Table(name, columns, np.arange(len(frame)))
    if not columns or frame.empty:
        return table
    # An unnamed integer index may be no more than what filtering or sorting left of the row numbers.
    if index.names == [None] and index.inferred_type == "integer" and table.label_column() is not None:
        return table
    levels = [Column.of(label or "", index.get_level_values(i)) for i, label in enumerate(index.names)]
    return Table(name, levels + columns, table.row_numbers, labelled=True)


def _open_file(path: Path, sheet: str | None) -> Table:
    if not path.is_file():
        raise DataError(f"{path} is not a file. Check the name and the folder.")
    kind = path.suffix.lower()
    try:
        if kind in (".xlsx", ".xlsm"):
            return read_workbook(path, sheet)
        if kind in (".parquet", ".pq"):
            return _from_frame(pd.read_parquet(path), str(path))
        if kind in (".sav", ".zsav"):
            return _from_spss(path)
        if kind in (".xls", ".ods", ".numbers"):
            raise DataError(f"{path}: {kind} files cannot be read. Save it as .xlsx or .csv.")
        return read_text(path)
    except DataError:
        raise
    except (OSError, ValueError, KeyError, SyntaxError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} cannot be read ({error}). Save it again as CSV.") from error


def _from_spss(path: Path) -> Table:
    import pyreadstat

    try:
        return _from_frame(pyreadstat.read_sav(path)[0], str(path))
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from error
