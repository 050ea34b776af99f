"""Reads delimited text as a Table."""

from __future__ import annotations

import io
import re
from collections import Counter
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.advice import either, option
from probcdm.data.readers.cells import DATE, OTHER, mark
from probcdm.data.readers.headers import SAMPLE_ROWS, STUDENT_HEADERS, bare, first_row, titles
from probcdm.data.readers.table import Column, Table
from probcdm.errors import DataError

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "gb18030"]
# These are never taken unasked, but one that fits far better casts doubt.
RIVALS = ["cp1250", "cp1254", "cp1257", "cp949", "cp932", "euc_jp", "big5"]
# Of two that split a file equally well, the earlier wins.
SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces", "  ": "runs of spaces"}
UNREAD = {
    rb'\s*(\[\s*)?\{\s*"': "JSON. End its name with .json or .jsonl",
    rb"\s*<[!?a-zA-Z][^,;\t\n]*>\s*[<\r\n]": "HTML or XML. Save its table as CSV",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the file itself with git lfs pull",
    rb"(\d+\s+(\d+,)+\d*\s+([01],)+[01]?\s+){2}": "three lines for each student. Write a row for each answer",
}
OUTSIDE_LATIN = r"(?<![A-Za-z])[^\0-\x7f]"  # Chinese text has characters that follow no Latin letter
# No name has these: three accented letters in a row (but for Icelandic), a symbol or an accented capital within a
# word, a private or unknown character.
GARBLED = re.compile(
    r"[À-ïñ-ýÿ]{3}|[¡-¿À-ÿ]{4}|[^\W\d][£¥¯³¹¾][^\W\d]|[£¥¯][a-z]{2}|"
    r"[^\W\d][¿¡¤ƒ„†‡\u02c6‰\u02dcŽŠŸ][a-zß-ÿ]|[a-z][ŽŠŒŸ]|[\ue000-\uf8ff\ufffd]"
)


def _rival(raw: bytes, name: str) -> str | None:
    """An encoding that reads the cells outside ASCII differently, and far more plausibly."""
    import chardet

    start = max(0, len(raw) - len(raw.lstrip(bytes(range(128)))) - 50)
    cells = dict.fromkeys(own for own in re.split(rb"[\r\n\t,;]", raw[start : start + 200_000]) if not own.isascii())
    if len(cells) < 4:  # too few to tell Siân from a misread Romanian name
        return None
    sample = b"\n".join(cells)
    found = chardet.detect_all(sample, ignore_threshold=True, include_encodings=[name, *RIVALS])
    fits = {own["encoding"]: own["confidence"] for own in found if own["encoding"]}
    needed, text = 2.5 * fits.get(name, 0), sample.decode(name, "replace")
    return next((own for own, fit in fits.items() if fit > needed and sample.decode(own, "replace") != text), None)


def _utf8(path: Path, encoding: str | None, what: str) -> tuple[bytes, str]:
    """The file's text, and the name of its encoding."""
    import chardet

    raw = path.read_bytes()
    if encoding:
        return raw.decode(encoding).removeprefix("\ufeff").encode(), encoding
    name = chardet.detect(raw, max_bytes=max(len(raw), 1), include_encodings=ENCODINGS)["encoding"]
    if name is None:
        raise DataError(f"{path} is not text, and its name does not say what else it is. Save it as CSV.")
    unicode = name.lower().startswith("utf")
    text = raw.decode(name, "strict" if unicode else "replace").removeprefix("\ufeff")
    if name == "GB18030" and re.search(r"[A-Za-z][^\0-\x7f][a-z]", text) and not re.search(OUTSIDE_LATIN, text):
        name, text = "Windows-1252", raw.decode("cp1252", "replace")  # the two accents of Yáñez pass for Chinese
    first = None if unicode or text.isascii() else re.search(r"[^\0-\x7f]", text)
    if first and (odd := GARBLED.search(text, first.start() - 1, first.start() + 100_000)):
        row, around = text.count("\n", 0, odd.start()) + 1, text[max(0, odd.start() - 5) : odd.end() + 5]
        raise DataError(
            f"{path}, row {row}: as {name} it reads {around!r}, so its encoding is in doubt. Save it as "
            f'"CSV UTF-8", or name the encoding: {option("encoding", "cp1251", what)} for Cyrillic, cp1250 for Central '
            "Europe, cp1252 for Western Europe, cp1253 for Greek, gb18030 or big5 for Chinese, mac_roman for a Mac, "
            "and so on."
        )
    if first and (rival := _rival(raw, name)):
        raise DataError(
            f"{path} could be in {rival} or {name}: as {name} it reads {text[first.start() : first.end() + 10]!r}. "
            f'Save it as "CSV UTF-8", or name the encoding and see that the names look right: '
            f"{either('encoding', [rival, name], what)}."
        )
    return text.encode(), name


def _unpadded(text: bytes, separator: str) -> bytes:
    """Without the spaces that align columns, or that stand between a separator and a quote."""
    if separator == "  ":  # single spaces stand within cells, and the parser is given tabs
        return re.sub(rb" {2,}", b"\t", re.sub(rb"(?m)^ +| +(?=\r?$)", b"", text))
    if separator == " ":
        padded = any(sign in text for sign in (b"  ", b" \n", b" \r", b"\n ")) or text.strip(b" ") != text
        padding = rb"(?<![^ \r\n]) +| +(?=[\r\n]|\Z)"
    else:
        padded, padding = separator.encode() + b' "' in text, rb"(?<=[%s]) +(?=\")" % separator.encode()
    return re.sub(rb'("[^"]*")|' + padding, rb"\1", text) if padded else text


def _parse(text: bytes, separator: str, kinds: list[Any], odd_row: Any, skip: int = 0) -> Any:
    """A pyarrow table of the rows with a cell for each of these types. Any other row goes to ``odd_row``."""
    import pyarrow as pa
    from pyarrow import csv

    names = list(map(str, range(len(kinds))))
    return csv.read_csv(
        pa.BufferReader(text or b"\n"),
        csv.ReadOptions(column_names=names, skip_rows_after_names=skip, use_threads=False, block_size=1 << 24),
        csv.ParseOptions(
            delimiter=separator.replace("  ", "\t"),
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=odd_row,
        ),
        csv.ConvertOptions(column_types=dict(zip(names, kinds, strict=True))),
    )


def _rows(sample: bytes, separator: str) -> list[list[str]]:
    """Rows of any lengths. The parser takes one length at a time, and hands back the rows that have another."""
    longer: list[Any] = []

    def keep(row: Any) -> str:
        longer.append(row)
        return "skip"

    rows = [[cell] for cell in _parse(_unpadded(sample, separator), separator, ["string"], keep)[0].to_pylist()]
    split = {}
    for length in {row.actual_columns for row in longer}:
        text = "\n".join(row.text for row in longer if row.actual_columns == length).encode()
        split[length] = zip(*_parse(text, separator, ["string"] * length, None).to_pydict().values(), strict=True)
    for row in longer:
        rows.insert(row.number - 1, list(next(split[row.actual_columns])))
    return rows


def _support(rows: list[list[str]], separator: str) -> tuple[bool, int]:
    """How well a separator splits most rows into the same number of cells."""
    rows = [row for row in rows if any(map(str.strip, row))]
    count = max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
    return " " not in separator and 2 * count >= len(rows), count


def _names(header: list[str], below: list[list[str]]) -> list[str]:
    """The header, with an empty name for R's row names or for the cell after a separator that ends each row."""
    below = [row for row in below if any(row)]
    if below and all(len(row) == len(header) + 1 for row in below):
        if not any(row[-1].strip() for row in below):
            return [*header, ""]
        labels = [row[0] for row in below]
        if len(set(labels)) == len(labels) and (bare(header[0]) not in STUDENT_HEADERS or "".join(labels).isdigit()):
            return ["", *header]
    return header


def read_text(path: Path, what: str, header: bool | None, encoding: str | None) -> Table:
    import pyarrow as pa

    text, encoding = _utf8(path, encoding, what)
    for start_of_file, remedy in UNREAD.items():
        if re.match(start_of_file, text):
            raise DataError(f"{path} cannot be read: it is {remedy}.")
    if re.match(rb"[01]{3,}\s", text) and not re.search(rb"[^01\r\n]", text):  # a digit for each item
        text = re.sub(rb"(?<=\d)(?=\d)", b" ", text)
    lines = islice(io.TextIOWrapper(io.BytesIO(text), "utf-8", newline=""), SAMPLE_ROWS)
    sample = "".join(lines).encode()
    splits = {separator: _rows(sample, separator) for separator in SEPARATORS if separator.encode() in sample}
    splits = splits or {",": _rows(sample, ",")}
    separator = max(splits, key=lambda own: _support(splits[own], own))
    rows, text = splits[separator], _unpadded(text, separator)
    top, headed = first_row(rows, path, header)
    start = top + headed
    names: list[Any] = _names(rows[top], rows[start:]) if headed else list(range(1, len(rows[top]) + 1))
    if separator == " " and headed:
        _refuse_split_times(path, names, rows[start:])
    empty: list[Any] = []
    ragged: list[Any] = []

    def odd_row(row: Any) -> str:
        (ragged if row.text.strip(f'{separator} \t"\x1a') else empty).append(row)
        return "error" if ragged else "skip"

    # Scores are few distinct values, and smallest as codes. Anything else is coded only if it is asked for.
    whole = [row for row in rows[start:] if len(row) == len(names)]
    few = [len({row[j] for row in whole}) <= 4 for j in range(len(names))]
    kinds = [pa.dictionary(pa.int32(), pa.string()) if own else pa.large_string() for own in few]
    try:
        cells = _parse(text, separator, kinds, odd_row, start)
    except pa.ArrowInvalid:
        if not ragged:
            raise
        row = ragged[0]
        raise DataError(
            f"{path}, row {row.number}: {row.actual_columns} cells, but the {'header' if headed else 'first row'} (row "
            f"{top + 1}) has {row.expected_columns}. Give every row one cell for each column, and put text that holds "
            f"{separator!r} between a pair of quotes. The row begins {row.text[:40]!r}."
        ) from None
    count = start + len(cells) + len(empty)
    table = Table(
        str(path),
        [Column.of(name, own.to_pandas()) for name, own in zip(names, cells.columns, strict=True)],
        np.delete(np.arange(count + 1), [*range(start + 1), *(row.number for row in empty)]),
        form=f"{SEPARATORS[separator]}, {encoding}",
        headed=headed,
        header_unsure=headed and header is None,
        from_file=True,
        skipped=titles(rows[:top], path),
    )
    if b'"' in text and max(text.count(b"\n"), text.count(b"\r")) + (text[-1:] not in b"\r\n") > count:
        _refuse_swallowed_rows(table, separator)
    return table


def _refuse_split_times(path: Path, names: list[str], rows: list[list[str]]) -> None:
    """With one space in a header and one in each time, the cells add up but stand under the wrong names."""
    for row in rows[:1]:
        for name, (day, clock) in zip(names, pairwise(row), strict=False):
            if re.match(DATE, day) and re.match(r"\d\d?:", clock) and not re.search("dat|day", bare(name)):
                raise DataError(f"{path}: spaces divide both its cells and '{day} {clock}'. Save it as CSV.")


def _refuse_swallowed_rows(table: Table, separator: str) -> None:
    """A quote that is never closed takes the rows below it into its cell."""
    for column in table.columns:
        cells = pd.Series(column.raw)
        for row, cell in cells[cells.str.contains("[\r\n]")].items():
            below = [line.split(separator) for line in cell.splitlines()[1:]]
            whole = all(len(line) == len(table.columns) for line in below[:-1] or below)
            prose = all(piece[:1] == " " and mark(piece) == OTHER for line in below for piece in line[1:])
            if whole and not prose:
                raise DataError(
                    f"{table.place(column, row)}: a quote opens here and takes the next {len(below)} rows into "
                    'this cell. Close it with a second ", or remove it.'
                )
