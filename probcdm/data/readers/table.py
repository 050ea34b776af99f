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

from probcdm.data.labels import as_labels, as_text, distinct, listed, loosely, matches, suggestion
from probcdm.errors import DataError

WRONG, BLANK, RIGHT, OTHER = -1, 0, 1, 2

MISSING_MARKS = {"", "na", "n/a", "#n/a", "n.a.", "<na>", "nan", "null", "none", ".", "-", "--", "?"}
MISSING_MARKS |= {"\N{EN DASH}", "\N{EM DASH}", "#null!"}
WORDS = dict.fromkeys(["true", "yes", "correct", "right", "wahr", "vrai", "verdadero"], RIGHT)
WORDS |= dict.fromkeys(["false", "no", "incorrect", "wrong", "falsch", "faux", "falso"], WRONG)
SUMMARY_LABELS = {"total", "totals", "grandtotal", "average", "classaverage", "mean", "answerkey"}
SUMMARY_LABELS |= {"pointspossible", "maxpoints", "maxscore", "maxmarks", "percentcorrect", "outof", "marksavailable"}
SUMMARY_LABELS |= {"maximum", "maximummarks", "fullmarks", "possiblepoints", "totalmarks", "totalpoints"}
ROLES = {"student", "studentid", "userid", "item", "itemid", "question", "parent", "prerequisite"}  # sure headers
SAMPLE_ROWS = 200  # the header and the separator are found within these
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")


def _value(text: str) -> str | float:
    """9, 9.0 and 9,0 are one value."""
    text = text.lower() if text.isascii() else loosely(text)
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else text


def _bare(name: Any) -> str:
    return re.sub(r"[\W_]", "", loosely(name))


def header_row(rows: list[list[str]], source: Any) -> int:
    """The first row that spans the table; any above it are titles."""
    filled = [[j for j, cell in enumerate(row) if cell.strip()] for row in rows]
    width = max(map(len, filled), default=0)
    if width == 0:
        raise DataError(f"{source} is empty. Add a header row, and the data below it.")
    last = max(filled, key=len)[-1]
    spans = [bool(used) and used[-1] == last and len(used) >= width - 1 for used in filled]
    top = next(number for number, used in enumerate(filled) if spans[number] or len(used) > max(2, width / 2))
    # In a narrow table a line such as "Course:,Maths" spans it too, so a sure header just below wins.
    near = range(top, min(top + 10, len(rows))) if width <= 3 else ()
    return next((n for n in near if spans[n] and any(_bare(cell) in ROLES for cell in rows[n])), top)


@dataclass(frozen=True, eq=False)
class Column:
    """One column's cells. Its distinct values, and a code for each row, are worked out when first needed."""

    name: str | int
    raw: Any

    @classmethod
    def of(cls, name: Any, cells: Any) -> Column:
        name = int(name) if isinstance(name, int | np.integer) else as_text(name)
        return cls(name, cells.array if isinstance(cells, pd.Series | pd.Index) else cells)

    @cached_property
    def _coded(self) -> tuple[np.ndarray, pd.Index]:
        codes, values = pd.factorize(self.raw, use_na_sentinel=False)
        merged, values = distinct(as_labels(pd.Index(values)))  # " a" and "a" are one value
        return merged.astype(np.min_scalar_type(len(values)))[codes], values

    @property
    def codes(self) -> np.ndarray:
        return self._coded[0]

    @property
    def values(self) -> pd.Index:
        """In order of appearance."""
        return self._coded[1]

    @cached_property
    def empty(self) -> np.ndarray:
        if isinstance(self.raw.dtype, pd.StringDtype) and "_coded" not in vars(self):
            return (pd.Series(self.raw).fillna("").str.strip() == "").to_numpy(dtype=bool)
        if self.raw.dtype.kind in "iufM":
            return np.asarray(pd.isna(self.raw))
        return np.asarray(self.values == "")[self.codes]

    def cells(self) -> pd.Index:
        return self.values[self.codes]

    def take(self, rows: np.ndarray | slice) -> Column:
        return Column(self.name, self.raw[rows])

    def marks(self, missing: Sequence[Any] = ()) -> np.ndarray:
        """RIGHT, WRONG, BLANK or OTHER for each row."""
        known: dict[Any, int] = {1: RIGHT, 0: WRONG, **WORDS}
        known |= dict.fromkeys([*MISSING_MARKS, *(_value(as_text(mark)) for mark in missing)], BLANK)
        marks = [known.get(_value(str(value)), OTHER) for value in self.values.tolist()]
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
        headers = {_bare(column.name): column for column in self.columns[::-1]}
        return next((headers[alias] for alias in aliases if alias in headers), None)

    def column(self, name: Any) -> Column:
        named = [column for column in self.columns if column.name != ""]
        names = [str(column.name) for column in named]
        (at,) = matches([as_text(name)], pd.Index(names))
        if at >= 0:
            return named[at]
        raise DataError(f"{self.source} has no column {str(name)!r}; it has {listed(names)}.{suggestion(name, names)}")

    def place(self, column: Column, row: Any) -> str:
        """Where a cell is, for a message."""
        return f"{self.source}, row {self.row_numbers[row]}, column {str(column.name)!r}"

    def require_filled(self, column: Column, what: str) -> None:
        if column.empty.any():
            place = self.place(column, column.empty.argmax())
            raise DataError(f"{place}: the {what} is empty. Fill it in or delete the row.")

    def require_distinct(self, column: Column, what: str, remedy: str) -> None:
        """Of the labels of a wide table. A row of totals or of the key, at either end, is refused too."""
        self.require_filled(column, what)
        for row in {*range(len(self))[:2], *range(len(self))[-4:]}:
            if _bare(label := column.values[column.codes[row]]) in SUMMARY_LABELS:
                raise DataError(f"{self.place(column, row)}: {label!r} is a summary, not one {what}. Delete the row.")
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
