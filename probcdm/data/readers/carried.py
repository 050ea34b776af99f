"""The columns that describe the student, in a table with several rows for each."""

from __future__ import annotations

import numpy as np
import pandas as pd

from probcdm.data.by_student import VARIED
from probcdm.data.readers.table import Column

HEAD = slice(50_000)  # the first rows, which rule most columns out


def _last_each(students: np.ndarray, column: Column) -> np.ndarray:
    own = np.zeros(int(students.max()) + 1, dtype=column.codes.dtype)
    own[students] = column.codes
    return own


def one_each(students: np.ndarray, column: Column) -> np.ndarray | None:
    """Each student's code in the column, if none of them has two."""
    own = _last_each(students, column)
    return own if (own[students] == column.codes).all() else None


def described(students: Column, columns: list[Column]) -> pd.DataFrame:
    """The columns of a log that have one value for each student. Most that do not show it in their first rows."""
    carried, varied = {}, {}
    for column in columns:
        for codes, cells in ((students.codes[HEAD], column.take(HEAD)), (students.codes, column)):
            own = _last_each(codes, cells)
            if (differ := own[codes] != cells.codes).any():
                row = differ.argmax()
                values = cells.values[[cells.codes[row], own[codes[row]]]]
                varied[str(column.name)] = students.text(row), *sorted(map(str, values))
                break
        else:
            carried[str(column.name)] = column.values[own]
    frame = pd.DataFrame(carried, index=students.values) if carried else pd.DataFrame()
    frame.attrs[VARIED] = varied
    return frame
