"""Weights, groups and counts: a value for each student, from a column, a Series or a sequence."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.advice import option
from probcdm.data.labels import as_labels, listed, matches, positions, suggestion
from probcdm.data.readers.headers import COUNT_HEADERS, bare
from probcdm.errors import DataError

MOST_STUDENTS = 10**8  # that counts may add up to
VARIED = "varied"  # in the attrs of the carried columns: for each other column, a student and two of their values


def by_student(given: Any, what: str, students: pd.Index, carried: pd.DataFrame, rows: pd.Index | None) -> pd.Series:
    """The values in the students' order, indexed by them. ``rows`` label them in the table that they were read from."""
    if isinstance(given, pd.DataFrame) and given.shape[1] == 1:
        given = given.iloc[:, 0]
    if isinstance(given, pd.Series) and given.index.name is None and rows is not None:
        require_same_order(rows, {what: given})
        if given.index.equals(rows):
            return given.set_axis(students)
    if isinstance(given, Mapping):
        given = pd.Series(given).rename_axis("student")
    if isinstance(given, str):
        (at,) = matches([given], carried.columns.astype(str))
        varied = carried.attrs.get(VARIED, {})
        if at < 0 and (other := matches([given], pd.Index(list(varied), dtype=str))[0]) >= 0:
            student, one, another = list(varied.values())[other]
            raise DataError(
                f"{what}={given!r}: student {student!r} has both {one!r} and {another!r}. Give each student one value "
                "in all their rows, such as the first that they had."
            )
        if at < 0:
            raise DataError(
                f"{what}={given!r} is not a column that describes students; those are: "
                f"{listed(carried) or 'none'}.{suggestion(given, carried)}"
            )
        given = carried.iloc[:, at]
    elif isinstance(given, pd.Series) and _labels_students(given, what, students):
        if given.index.has_duplicates:
            raise DataError(f"{what} names a student twice. Give one value for each student.")
        found = positions(students, as_labels(given.index))
        if (found < 0).any():
            raise DataError(f"{what} lacks student {listed(students[found < 0])}. Add them.")
        given = given.iloc[found]
    elif np.ndim(given) != 1:
        raise DataError(f"{what} takes one column: its name, or a value for each student.")
    elif len(given) != len(students):
        raise DataError(f"{what} has {len(given)} values for {len(students)} students. Give one for each.")
    return pd.Series(given).set_axis(students)


def require_same_order(rows: pd.Index, by_student: dict[str, Any]) -> None:
    """A Series numbered from 0 is taken in order, but may come from the table as it was before sorting."""
    plain = pd.RangeIndex(len(rows))
    for what, given in by_student.items():
        numbered = (
            isinstance(given, pd.Series | pd.DataFrame) and given.index.name is None and given.index.equals(plain)
        )
        if numbered and not rows.equals(plain) and set(rows) == set(plain):
            raise DataError(
                f"{what} is a Series whose index has the table's row numbers in another order. Pass "
                f"{what}.loc[table.index].tolist() to match those numbers, or {what}.tolist() to go by position."
            )


def _labels_students(given: pd.Series, what: str, students: pd.Index) -> bool:
    """Whether the index holds ids, not row numbers. pandas keeps consecutive ids in a RangeIndex too."""
    index = given.index
    if index.name is not None or not isinstance(index, pd.RangeIndex):
        return True
    found = positions(students, index)
    if not index.equals(pd.RangeIndex(len(index))):
        return bool((found >= 0).any())
    if (found >= 0).all() and not np.array_equal(given.iloc[found], given):
        raise DataError(
            f"{what} is a Series whose index, 0 to {len(index) - 1}, could be row numbers or the students' ids. "
            f"Pass {what}.rename_axis('student') for ids, or a list with a value for each student in order."
        )
    return False


def as_numbers(cells: pd.Series, what: str) -> np.ndarray:
    text = cells if pd.api.types.is_numeric_dtype(cells) else decimal_points(cells.astype(str), what)
    numbers = pd.to_numeric(text, errors="coerce").to_numpy(dtype=float, na_value=np.nan)
    bad = ~(np.isfinite(numbers) & (numbers >= 0))
    if what == "count":
        bad |= numbers != np.round(numbers)
    if bad.any() or not numbers.any():
        raise DataError(
            f"Student {str(cells.index[bad.argmax()])!r} has the {what} {str(cells.iloc[bad.argmax()])!r}. "
            f"{what.title()}s must be {'whole ' * (what == 'count')}numbers of zero or more, and not all zero."
        )
    return numbers


def decimal_points(cells: pd.Series, what: str) -> pd.Series:
    """A comma is a decimal mark only where some number shows it and no other has a point."""
    commas = cells.str.contains(",").to_numpy(dtype=bool)
    thousands = cells[commas].str.fullmatch(r"[1-9]\d{0,2}(,\d{3})+").all()
    if commas.any() and (thousands or cells.str.contains(".", regex=False).any()):
        raise DataError(
            f"Student {str(cells.index[commas.argmax()])!r} has the {what} {cells.iloc[commas.argmax()]!r}, whose "
            "comma could mark decimals or thousands. Write numbers as 1234.5."
        )
    return cells.str.replace(",", ".")


def as_weights(cells: pd.Series) -> np.ndarray:
    numbers = as_numbers(cells, "weight")
    if bare(cells.name) in COUNT_HEADERS and (numbers == np.round(numbers)).all():
        raise DataError(
            f"The weights {str(cells.name)!r} look like numbers of students, and as sampling weights they would give "
            f"wrong standard errors. Pass {option('counts', str(cells.name))} in their place or, if they are sampling "
            "weights, call them 'weight'."
        )
    return numbers


def as_counts(cells: pd.Series) -> np.ndarray:
    numbers = as_numbers(cells, "count")
    if numbers.sum() > MOST_STUDENTS:
        raise DataError(f"The counts add up to {numbers.sum():,.0f} students, which is too many. Check the column.")
    return numbers.astype(np.int64)


def as_groups(cells: pd.Series, what: str = "group") -> pd.Series:
    labels = pd.Series(as_labels(pd.Index(cells)).astype(str), name=cells.name)
    if (empty := (labels == "").to_numpy()).any():
        raise DataError(f"Student {listed(cells.index[empty])} has no {what}. Give every student one.")
    return labels
