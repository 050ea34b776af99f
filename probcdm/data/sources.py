"""Opens a path, a DataFrame or an array as a Table."""

from __future__ import annotations

import csv
import io
import os
import zipfile
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from probcdm.data.labels import as_text
from probcdm.data.table import Column, Table
from probcdm.errors import DataError

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame | np.ndarray | list[Any]

ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030"]
SEPARATORS = "\t;|, "  # of two that split a file equally well, the earlier wins
SAMPLE_ROWS = 200  # the header and the separator are found within these


def open_table(source: Source, what: str, sheet: str | None = None) -> Table:
    """Read ``source``; ``what`` names it in messages when it is not a file."""
    if isinstance(source, str | os.PathLike):
        return _open_file(Path(source), sheet).tidied()
    if not isinstance(source, pd.DataFrame):
        cells = np.asarray(source)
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
            return _from_workbook(path, sheet)
        if kind in (".parquet", ".pq"):
            return _from_frame(pd.read_parquet(path), str(path))
        if kind in (".sav", ".zsav"):
            import pyreadstat

            return _from_frame(pyreadstat.read_sav(path)[0], str(path))
        if kind in (".xls", ".ods", ".numbers"):
            raise DataError(f"{path}: {kind} files cannot be read. Save it as .xlsx or .csv.")
        return _from_text(path)
    except DataError:
        raise
    except (OSError, ValueError, KeyError, csv.Error, zipfile.BadZipFile) as error:
        raise DataError(f"{path} cannot be read ({error}). Save it again as CSV.") from error


def _header_row(rows: list[list[str]], source: Path) -> int:
    """The first row that spans the table; any above it are titles."""
    filled = [[j for j, cell in enumerate(row) if cell.strip()] for row in rows]
    width = max(map(len, filled), default=0)
    if width == 0:
        raise DataError(f"{source} is empty. Add a header row, and the data below it.")
    last = max(filled, key=len)[-1]
    for number, used in enumerate(filled):
        spans = used and used[-1] == last and len(used) >= width - 1
        if spans or len(used) > max(2, width / 2):
            return number
    raise AssertionError("the widest row spans the table")


def _from_workbook(path: Path, sheet: str | None) -> Table:
    book = pd.read_excel(path, sheet_name=None, header=None, dtype=object, keep_default_na=False)
    book = {name: cells for name, cells in book.items() if not cells.empty}
    if not book:
        raise DataError(f"{path} is empty. Add a header row, and the data below it.")
    if sheet not in book and (sheet is not None or len(book) > 1):
        raise DataError(f"{path} has the sheets {list(book)}. Choose one with sheet= (--sheet).")
    cells = (book[sheet] if sheet else next(iter(book.values()))).map(as_text)
    top = _header_row(cells.head(SAMPLE_ROWS).to_numpy().tolist(), path)
    columns = [Column.of(column.iloc[top], column.iloc[top + 1 :]) for _, column in cells.items()]
    return Table(str(path), columns, np.arange(top + 1, len(cells)) + 1, from_file=True)


def _separator(lines: list[str]) -> str:
    """The separator that splits most lines into the same number of cells."""

    def support(separator: str) -> tuple[bool, int]:
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1)
        count = max(widths.values(), default=0)
        return separator != " " and 2 * count >= len(lines), count

    return max(SEPARATORS, key=support)


def _from_text(path: Path) -> Table:
    import charset_normalizer
    import pyarrow as pa
    from pyarrow import csv as arrow

    decoded = charset_normalizer.from_bytes(path.read_bytes(), cp_isolation=ENCODINGS, threshold=1).best()
    if decoded is None:
        raise DataError(f"{path} is not text in a known encoding. Save it as UTF-8 CSV.")
    text = io.StringIO(str(decoded), newline=None)
    lines = list(islice(text, SAMPLE_ROWS))
    separator = _separator([line for line in lines if line.strip()])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True) if lines else ((), ())
    top = _header_row(list(rows), path)
    header, offset = rows[top], ends[top]
    body = ("".join(lines[offset:]) + text.read() + "\n").encode()
    skipped, ragged = [], []

    def odd_row(row: Any) -> str:
        if row.text.strip(f'{separator} \t"\x1a'):
            ragged.append(row)
        skipped.append(row.number)
        return "skip"

    names = [str(j) for j in range(len(header))]
    cells = arrow.read_csv(
        pa.BufferReader(body),
        arrow.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
        arrow.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=odd_row
        ),
        arrow.ConvertOptions(column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string()))),
    ).to_pandas()
    if ragged:
        row = ragged[0]
        raise DataError(
            f"{path}, row {offset + row.number}: {row.actual_columns} cells, but the header (row {offset}) has "
            f"{row.expected_columns}. Give every row one cell for each column, and quote text that holds "
            f"{separator!r}. The row begins {row.text[:40]!r}."
        )
    numbers = np.delete(np.arange(len(cells) + len(skipped)), np.array(skipped, dtype=int) - 1) + offset + 1
    columns = [Column.of(label, cells[name]) for label, name in zip(header, names, strict=True)]
    return Table(str(path), columns, numbers, from_file=True)
