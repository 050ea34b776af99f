"""A table of cells, whatever it came from, that remembers where each cell stood."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.advice import either, switch
from probcdm.data.labels import as_labels, as_text, distinct, listed, matches, stem, suggestion
from probcdm.data.readers.cells import BLANK, OTHER, mark, value
from probcdm.data.readers.headers import USUAL, bare, untyped
from probcdm.data.reading import Reading
from probcdm.errors import DataError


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
        try:
            codes, values = pd.factorize(self.raw, use_na_sentinel=False)
        except TypeError:  # lists cannot be hashed
            codes, values = pd.factorize(np.array([as_text(cell) for cell in self.raw], dtype=object))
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

    @cached_property
    def sample(self) -> pd.Index:
        """The distinct texts of the first rows, without the empty one."""
        return self.take(slice(1000)).values.astype(str).drop("", errors="ignore")

    @property
    def unique(self) -> bool:
        """Whether no two rows are alike."""
        return len(self.values) == len(self.raw)

    def first_rows(self) -> np.ndarray:
        """The row in which each value first stands."""
        return np.unique(self.codes, return_index=True)[1]

    def repeats_header(self) -> np.ndarray:
        """For each row, whether its cell is the column's own name."""
        return np.asarray(self.values.astype(str) == str(self.name))[self.codes]

    def cells(self) -> pd.Index:
        return self.values[self.codes]

    def text(self, row: Any) -> str:
        return str(self.take(slice(row, row + 1)).values[0])

    def take(self, rows: np.ndarray | slice) -> Column:
        return Column(self.name, self.raw[rows])

    def marks(self, missing: Sequence[Any] = ()) -> np.ndarray:
        """RIGHT, WRONG, BLANK or OTHER for each row."""
        codes = {value(as_text(code)) for code in missing}
        marks = [BLANK if codes and value(text) in codes else mark(text) for text in map(str, self.values.tolist())]
        return np.array(marks, dtype=np.int8)[self.codes]

    def numbers(self) -> np.ndarray:
        """Each row's number, or NaN where its cell is none."""
        found = [value(str(cell)) for cell in self.values]
        return np.array([x if isinstance(x, float) else np.nan for x in found])[self.codes]

    def holds_marks(self, missing: Sequence[Any] = ()) -> bool:
        """Whether most of its first cells are 0, 1 or empty."""
        return bool(np.mean(self.take(slice(1000)).marks(missing) != OTHER) > 0.5)

    def parallels(self, other: Column) -> bool:
        """Whether the two pair off one to one, as an id and a name do."""
        return np.array_equal(self.codes, other.codes)


@dataclass(frozen=True)
class Table:
    """Columns with the name of their source and each row's number in it.

    ``labelled`` says that the first column is known to hold row labels, and ``headed`` that the columns have names
    rather than numbers. ``header_unsure`` says that a file's first row was taken for a header unasked.
    """

    source: str
    columns: list[Column]
    row_numbers: np.ndarray
    form: str = ""
    labelled: bool = False
    headed: bool = True
    header_unsure: bool = False
    from_file: bool = False
    skipped: tuple[str, ...] = ()
    what: str = "responses"
    extra: tuple[Column, ...] = ()  # the columns that the user has left out
    index: pd.Index | None = None  # the label of each row that it had when it was opened
    places: np.ndarray | None = None  # each row's place in ``index``, once some have gone

    def __len__(self) -> int:
        return len(self.row_numbers)

    def take(self, rows: np.ndarray) -> Table:
        columns = [column.take(rows) for column in self.columns]
        places = None if self.index is None else self.origin()[1][rows]
        return replace(self, columns=columns, row_numbers=self.row_numbers[rows], places=places)

    def origin(self) -> tuple[pd.Index, np.ndarray]:
        """The labels of the source's rows, and each row's place among them."""
        index = pd.RangeIndex(len(self)) if self.index is None else self.index
        return index, np.arange(len(self), dtype=np.int32) if self.places is None else self.places

    def without(self, rows: np.ndarray, account: str) -> Table:
        """Without the rows where the mask is true, which are put down to this account."""
        numbers = ", ".join(map(str, self.row_numbers[rows][:10]))
        if rows.all():
            raise DataError(f"{self.source} has no rows of data besides {account}. Add them.")
        return replace(self.take(~rows), skipped=(*self.skipped, f"row {numbers}, {account}"))

    def tidied(self) -> Table:
        """Without empty rows and nameless empty columns; refuses no rows and repeated names."""
        columns = [column for column in self.columns if column.name != "" or not column.empty.all()]
        while self.from_file and not self.headed and columns and columns[-1].empty.all():
            columns.pop()  # a separator ends each line
        filled = np.full(len(self), not self.from_file and len(columns) > 0)
        for column in columns:
            if not filled.all():
                filled |= ~column.empty
        if not filled.any():
            raise DataError(f"{self.source} has no rows of data. Add a header row, and the data below it.")
        table = replace(self, columns=columns)
        table = table if filled.all() else table.take(filled)
        table._require_header()
        repeated = [name for name, n in Counter(str(c.name) for c in columns).items() if n > 1 and name]
        if repeated:
            raise DataError(
                f"{self.source} has more than one column named {listed(repeated)}. Give each column its own name."
            )
        return table

    def _require_header(self) -> None:
        """Asks about a first row that has no usual header and looks like the rows below it."""
        names = [str(column.name) for column in self.columns]
        if not self.header_unsure or USUAL.intersection(map(bare, names)) or self.labelled:
            return
        first, *others = self.columns
        alike = [str(c.name) in c.sample or stem(c.name) in set(c.sample.map(stem)) - {c.name} for c in self.columns]
        if first.holds_marks() and all(column.holds_marks() for column in others):
            scores, numbers = sum(mark(name) != OTHER for name in names if name), "".join(names).isdigit()
            doubt = scores == len(names) or len(set(names)) < len(names) or (scores > 1 and not numbers)
        elif others and all(column.holds_marks() for column in others):
            doubt = names[0] != "" and (alike[0] or all(mark(name) != OTHER for name in names[1:]))
        else:
            scored = [mark(str(c.name)) != OTHER for c in others if c.holds_marks() and c.name != ""]
            doubt = names[0] != "" and (alike[0] or (len(scored) > 1 and all(scored)))
            doubt |= all(alike[1:] or [False])
        if doubt:
            raise DataError(self.header_question())

    def header_question(self) -> str:
        ends = " Without a header, the first column is the prerequisite." if self.what == "hierarchy" else ""
        return (
            f"{self.source} starts with data, it seems, and not with a header: {listed(c.name for c in self.columns)}. "
            f"Pass {switch('header', False, self.what)} if that row is data, or {switch('header', True, self.what)} if "
            f"it names the columns.{ends}"
        )

    def headed_by(self, aliases: Sequence[str]) -> list[Column]:
        """The columns whose headers are among the aliases, in the aliases' order."""
        found = [column for column in self.columns if bare(column.name) in aliases]
        return sorted(found, key=lambda column: aliases.index(bare(column.name)))

    def find(self, aliases: Sequence[str]) -> Column | None:
        """The first of them, if any."""
        return next(iter(self.headed_by(aliases)), None)

    def choose(self, role: str, columns: list[Column]) -> Column | None:
        """The first of the columns that could fill a role. Asks if another would give a different result."""
        for other in columns[1:]:
            ours, theirs = columns[0].values.astype(str), other.values.astype(str)
            if not columns[0].parallels(other) or (theirs.isin(ours).any() and not theirs.equals(ours)):
                raise self.question(role, columns)
        return columns[0] if columns else None

    def question(self, role: str, columns: list[Column], why: str = "") -> DataError:
        names = [str(column.name) for column in columns if column.name != ""]
        why = why or f"more than one column could be the {role}, and they disagree"
        return DataError(f"{self.source}: {why}. Say which it is: {either(role, names[:8], self.what)}.")

    def column(self, name: Any) -> Column:
        named = [column for column in self.columns if column.name != ""]
        names = [str(column.name) for column in named]
        for known in (names, [untyped(own) for own in names]):
            if len(set(known)) == len(known) and (at := matches([as_text(name)], pd.Index(known))[0]) >= 0:
                return named[at]
        raise DataError(f"{self.source} has no column {str(name)!r}; it has {listed(names)}.{suggestion(name, names)}")

    def named(self, names: Any) -> list[Column]:
        """The columns of an option that takes one name, several or None."""
        return [] if names is None else [self.column(name) for name in ([names] if np.isscalar(names) else names)]

    def place(self, column: Column, row: Any) -> str:
        """Where a cell is, for a message."""
        return f"{self.source}, row {self.row_numbers[row]}, column {str(column.name)!r}"

    def require_filled(self, column: Column, what: str) -> None:
        if column.empty.any():
            place = self.place(column, column.empty.argmax())
            raise DataError(f"{place}: the {what} is empty. Fill it in or delete the row.")

    def require_distinct(self, column: Column, what: str, remedy: str) -> None:
        self.require_filled(column, what)
        if not column.unique:
            row = pd.Index(column.codes).duplicated().argmax()
            first = self.row_numbers[(column.codes == column.codes[row]).argmax()]
            raise DataError(f"{self.place(column, row)}: {what} {column.text(row)!r} is also in row {first}. {remedy}")

    def label_column(self) -> Column | None:
        """The first column, unless it holds answers or flags rather than labels."""
        first = self.columns[0]
        if self.labelled or first.name == "" or not first.holds_marks():
            return first
        return first if len(self) > 2 and first.unique and OTHER in first.marks() else None

    def reading(self, layout: str, roles: dict[str, list[Any]], numbered: bool = False) -> Reading:
        """The account of this table. Columns without a role are left out."""
        used = {column for columns in roles.values() for column in columns}
        roles = roles | {"left out": [column for column in self.columns if column not in used]}
        names = {role: [str(c.name) or "(no header)" for c in own if c is not None] for role, own in roles.items()}
        names = {role: own for role, own in names.items() if own}
        return Reading(self.source, self.form, layout, names, self.skipped, numbered)
