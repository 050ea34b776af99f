"""A table of cells, whatever it came from, that remembers where each cell stood."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.labels import as_labels, as_text, listed, suggestion
from probcdm.errors import DataError

WRONG, BLANK, RIGHT, OTHER = -1, 0, 1, 2

MISSING_MARKS = {"", "na", "n/a", "#n/a", "n.a.", "<na>", "nan", "null", "none", ".", "-", "--", "?"}
MISSING_MARKS |= {"\N{EN DASH}", "\N{EM DASH}", "#null!"}
_RIGHT = re.compile(r"1([.,]0*)?|1\.0+e\+?0+|true|yes|correct|right")
_WRONG = re.compile(r"0([.,]0*)?|0\.0+e\+?0+|false|no|incorrect|wrong")


def _mark(text: str, missing: set[str]) -> int:
    if text in missing:
        return BLANK
    return RIGHT if _RIGHT.fullmatch(text) else WRONG if _WRONG.fullmatch(text) else OTHER


@dataclass(frozen=True)
class Column:
    """One column as its distinct values, in order of appearance, and a code for each row."""

    name: str | int
    codes: np.ndarray
    values: pd.Index

    @classmethod
    def of(cls, name: Any, cells: Any) -> Column:
        codes, values = pd.factorize(cells, use_na_sentinel=False)
        merged, values = pd.factorize(as_labels(pd.Index(values)))  # " a" and "a" are one value
        name = int(name) if isinstance(name, int | np.integer) else as_text(name)
        return cls(name, merged.astype(np.min_scalar_type(len(values)))[codes], values)

    @cached_property
    def empty(self) -> np.ndarray:
        return np.asarray(self.values == "")[self.codes]

    def cells(self) -> pd.Index:
        return self.values[self.codes]

    def take(self, rows: np.ndarray) -> Column:
        codes, used = pd.factorize(self.codes[rows])
        return Column(self.name, codes.astype(self.codes.dtype), self.values[used])

    def marks(self, missing: Sequence[Any] = ()) -> np.ndarray:
        """RIGHT, WRONG, BLANK or OTHER for each row."""
        blank = MISSING_MARKS | {as_text(mark).casefold() for mark in missing}
        marks = [_mark(str(value).casefold(), blank) for value in self.values.tolist()]
        return np.array(marks, dtype=np.int8)[self.codes]


@dataclass(frozen=True)
class Table:
    """Columns with the name of their source and each row's number in it.

    ``labelled`` says that the first column is known to hold row labels, and ``from_file`` that rows
    cannot fall back on their positions for names.
    """

    source: str
    columns: list[Column]
    row_numbers: np.ndarray
    labelled: bool = False
    from_file: bool = False

    def __len__(self) -> int:
        return len(self.row_numbers)

    def tidied(self) -> Table:
        """Without empty rows and nameless empty columns; refuses no rows and repeated names."""
        columns = [column for column in self.columns if column.name != "" or not column.empty.all()]
        filled = np.full(len(self), not self.from_file and len(columns) > 0)
        for column in columns:
            if not filled.all():
                filled |= ~column.empty
        if not filled.any():
            raise DataError(f"{self.source} has no rows of data. Add a header row, and the data below it.")
        repeated = [name for name, n in Counter(str(c.name) for c in columns).items() if n > 1 and name]
        if repeated:
            raise DataError(
                f"{self.source} has more than one column named {listed(repeated)}. Give each column its "
                "own name in a header row."
            )
        rows = self.row_numbers
        if not filled.all():
            columns, rows = [column.take(filled) for column in columns], rows[filled]
        return Table(self.source, columns, rows, self.labelled, self.from_file)

    def find(self, aliases: Sequence[str], named: str | None = None) -> Column | None:
        """The column that the user named, or else the first whose header is a known alias."""
        if named is not None:
            return self.column(named)
        headers = {re.sub(r"[\W_]", "", str(column.name).casefold()): column for column in self.columns[::-1]}
        return next((headers[alias] for alias in aliases if alias in headers), None)

    def column(self, name: Any) -> Column:
        for column in self.columns:
            if str(column.name) == as_text(name):
                return column
        names = [column.name for column in self.columns]
        raise DataError(f"{self.source} has no column {str(name)!r}; it has {listed(names)}.{suggestion(name, names)}")

    def place(self, column: Column, row: Any) -> str:
        """Where a cell is, for a message."""
        return f"{self.source}, row {self.row_numbers[row]}, column {str(column.name)!r}"

    def require_filled(self, column: Column, what: str) -> None:
        if column.empty.any():
            place = self.place(column, column.empty.argmax())
            raise DataError(f"{place}: the {what} is empty. Fill it in or delete the row.")

    def require_distinct(self, column: Column, what: str, remedy: str) -> None:
        self.require_filled(column, what)
        if len(column.values) < len(self):
            row = pd.Index(column.codes).duplicated().argmax()
            first = self.row_numbers[(column.codes == column.codes[row]).argmax()]
            raise DataError(
                f"{self.place(column, row)}: {what} {str(column.cells()[row])!r} is also in row {first}. " + remedy
            )

    def label_column(self) -> Column | None:
        """The first column, unless it holds answers or flags rather than labels."""
        first = self.columns[0]
        if self.labelled or first.name == "":
            return first
        if len(first.values) == len(self) > 2:
            return first
        return None if np.mean(first.marks() != OTHER) > 0.5 else first
