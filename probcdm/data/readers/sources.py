"""Opens a path, a DataFrame or an array as a Table."""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import numpy as np
import pandas as pd

from probcdm.data.labels import natural
from probcdm.data.readers.frames import from_array, from_frame
from probcdm.data.readers.r_files import read_r
from probcdm.data.readers.table import Table
from probcdm.data.readers.text_files import read_text
from probcdm.data.readers.workbooks import read_workbook
from probcdm.errors import DataError
from probcdm.files import expanded

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | np.ndarray | list[Any]

UNREAD = {
    "a spreadsheet in another format. Save it as .xlsx or CSV": ".xls .xlsb .ods .numbers",
    "an archive. Unpack it": ".zip .gz .tgz .bz2 .xz .zst .7z .rar .tar",
    "a document. Copy its table into a spreadsheet": ".pdf .doc .docx .odt .rtf",
    "Stata or SAS data. Export it as CSV": ".dta .sas7bdat .xpt",
    "Python or MATLAB data. Load it, and pass the array or DataFrame": ".npy .npz .pkl .pickle .pt .mat .feather",
    "a database. Export its table as CSV": ".db .sqlite .mdb .accdb",
    "a saved fit or other HDF5 data. Pass a table": ".nc .h5 .hdf5",
    "a program. Run it, and save its table as CSV": ".r .py .ipynb .sql",
}


def open_table(
    source: Source, what: str, sheet: str | None = None, header: bool | None = None, encoding: str | None = None
) -> Table:
    """Read ``source``; ``what`` names it in messages."""
    if isinstance(source, str | os.PathLike):
        table = _open_file(expanded(source), what, sheet, header, encoding)
    elif isinstance(source, pd.DataFrame):
        table = from_frame(source, f"The {what} table")
    else:
        table = from_array(source, f"The {what} array")
    table = replace(table, what=what).tidied()
    return replace(table, index=table.origin()[0])


def _open_file(path: Path, what: str, sheet: str | None, header: bool | None, encoding: str | None) -> Table:
    if not path.exists():
        raise DataError(f"{path} is not a file. Check the name and the folder.")
    kind = path.suffix.lower()
    try:
        if kind in (".parquet", ".pq") or path.is_dir():
            return from_frame(_parquet(path), str(path), "Parquet")
        if kind in (".xlsx", ".xlsm"):
            return read_workbook(path, what, header, sheet)
        if kind in (".sav", ".zsav"):
            return from_frame(_spss(path), str(path), "SPSS")
        if kind in (".rda", ".rdata", ".rds"):
            return read_r(path, what, sheet)
        if kind in (".jsonl", ".jsonlines", ".ndjson", ".json"):
            return from_frame(_json(path, encoding), str(path), "JSON")
        for remedy, kinds in UNREAD.items():
            if kind in kinds.split():
                raise DataError(f"{path} cannot be read: it is {remedy}.")
        return read_text(path, what, header, encoding)
    except DataError:
        raise
    except UnicodeError as error:
        raise DataError(f"{path} cannot be read ({error}). Name its true encoding, or save it as UTF-8.") from error
    except (OSError, ValueError, LookupError, SyntaxError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} cannot be read ({error}). Save it again as CSV.") from error


def _parquet(path: Path) -> pd.DataFrame:
    """A file, or the files of a folder in their natural order. Subfolders such as ``class=7A`` give a column."""
    if path.is_file():
        return pd.read_parquet(path)
    parts = []
    for file in sorted([*path.rglob("*.parquet"), *path.rglob("*.pq")], key=natural):
        folders = file.relative_to(path).parts
        if file.is_file() and not any(name.startswith(("_", ".")) for name in folders):
            keys = dict(unquote(name).split("=", 1) for name in folders[:-1] if "=" in name)
            parts.append(pd.read_parquet(file).assign(**keys))
            if set(parts[-1]) != set(parts[0]):
                raise DataError(f"{file} has other columns than the files before it. Keep one table in a folder.")
    if not parts:
        raise DataError(f"{path} is a folder with no Parquet files. Name a file in it.")
    whole = pd.concat(parts)
    return whole.reset_index(drop=True) if whole.index.names == [None] and whole.index.has_duplicates else whole


def _spss(path: Path) -> pd.DataFrame:
    import pyreadstat

    try:
        return pyreadstat.read_sav(path)[0]
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
        raise ValueError(error) from error


def _json(path: Path, encoding: str | None) -> pd.DataFrame:
    """A list of records, or a record on each line."""
    text = path.read_text(encoding or "utf-8-sig").strip()
    lines = [line for line in text.split("\n") if line.strip()]
    one_a_line = text[:1] == "{" and (path.suffix.lower() != ".json" or (len(lines) > 1 and lines[1][:1] == "{"))
    records = json.loads("[" + ",\n".join(lines) + "]" if one_a_line else text)
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise DataError(
            f"{path} is JSON, but not a list of records such as "
            '{"student": "S1", "item": "Q1", "score": 1}. Make a DataFrame of its table, and pass that.'
        )
    return pd.DataFrame(records)
