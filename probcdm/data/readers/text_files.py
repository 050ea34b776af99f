"""Reads delimited text as a Table."""

from __future__ import annotations

import csv
import io
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.readers.table import SAMPLE_ROWS, Column, Table, header_row
from probcdm.errors import DataError

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "gb18030"]
SEPARATORS = "\t;|, "  # of two that split a file equally well, the earlier wins


def _utf8(path: Path) -> bytes:
    import chardet

    raw = path.read_bytes()
    encoding = chardet.detect(raw, max_bytes=max(len(raw), 1), include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise DataError(f"{path} is not text in a known encoding. Save it as UTF-8 CSV.")
    return raw.decode(encoding).encode()


def _separator(lines: list[str]) -> str:
    """The separator that splits most lines into the same number of cells."""

    def support(separator: str) -> tuple[bool, int]:
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if len(row) > 1)
        count = max(widths.values(), default=0)
        return separator != " " and 2 * count >= len(lines), count

    return max(SEPARATORS, key=support)


def read_text(path: Path) -> Table:
    import pyarrow as pa
    from pyarrow import csv as arrow

    text = _utf8(path)
    lines = list(islice(io.TextIOWrapper(io.BytesIO(text), "utf-8", newline=""), SAMPLE_ROWS))
    separator = _separator([line for line in lines if line.strip()])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True) if lines else ((), ())
    top = header_row(list(rows), path)
    header, offset = rows[top], ends[top]
    start = len("".join(lines[:offset]).encode())
    skipped, ragged = [], []

    def odd_row(row: Any) -> str:
        if row.text.strip(f'{separator} \t"\x1a'):
            ragged.append(row)
            return "error"
        skipped.append(row.number)
        return "skip"

    # Scores are few distinct values, and smallest as codes. Anything else is coded only if it is asked for.
    sample = [row for row in rows[top + 1 :] if len(row) == len(header)]
    few = [len({row[j] for row in sample}) <= 4 for j in range(len(header))]
    kinds = {str(j): pa.dictionary(pa.int32(), pa.string()) if own else pa.large_string() for j, own in enumerate(few)}
    try:
        cells = arrow.read_csv(
            pa.BufferReader(memoryview(text)[start:] or b"\n"),
            arrow.ReadOptions(column_names=list(kinds), use_threads=False, block_size=1 << 24),
            arrow.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=odd_row
            ),
            arrow.ConvertOptions(column_types=kinds),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row = ragged[0]
        raise DataError(
            f"{path}, row {offset + row.number}: {row.actual_columns} cells, but the header (row {offset}) has "
            f"{row.expected_columns}. Give every row one cell for each column, and put text that holds "
            f"{separator!r} between a pair of quotes. The row begins {row.text[:40]!r}."
        ) from None
    numbers = np.delete(np.arange(len(cells) + len(skipped)), np.array(skipped, dtype=int) - 1) + offset + 1
    columns = [Column.of(label, own.to_pandas()) for label, own in zip(header, cells.columns, strict=True)]
    table = Table(str(path), columns, numbers, from_file=True)
    if b'"' in text and _lines(text, start) > len(cells) + len(skipped):
        _refuse_swallowed_rows(table, separator)
    return table


def _lines(text: bytes, start: int) -> int:
    return max(text.count(b"\n", start), text.count(b"\r", start)) + (not text.endswith((b"\n", b"\r")))


def _refuse_swallowed_rows(table: Table, separator: str) -> None:
    """A quote that is never closed takes the rows below it into its cell."""
    for column in table.columns:
        cells = pd.Series(column.raw)
        for row, cell in cells[cells.str.contains("[\r\n]")].items():
            below = cell.splitlines()[1:]
            if below and all(line.count(separator) == len(table.columns) - 1 for line in below[:-1] or below):
                raise DataError(
                    f"{table.place(column, row)}: a quote opens here and takes the next {len(below)} rows into "
                    'this cell. Close it with a second ", or remove it.'
                )
