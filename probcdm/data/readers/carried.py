"""The columns that describe the student, in a table with several rows for each."""

from __future__ import annotations

import numpy as np
import pandas as pd

from probcdm.data.by_student import VARIED
from probcdm.data.labels import counted
from probcdm.data.readers.cells import OTHER
from probcdm.data.readers.table import Column

HEAD = slice(50_000)  # the first rows, which rule most columns out
FEW = 0.05  # of the students with several rows: so many with two values are slips in a column that describes them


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


def _slips(students: np.ndarray, column: Column) -> int:
    """How many students have two values, if the column seems to describe students all the same; or else 0."""
    torn = np.zeros(int(students.max()) + 1, dtype=bool)
    torn[students[_last_each(students, column)[students] != column.codes]] = True
    n_torn, several = int(torn.sum()), int((np.bincount(students) > 1).sum())
    if n_torn > max(1, FEW * several) or 2 * n_torn >= several:
        return 0
    # A count of hints or a remark is 0 or empty for nearly everyone, and says nothing about who they are.
    steady = column.take(np.flatnonzero(~torn[students])[:1000])
    return n_torn if OTHER in steady.marks() else 0


def slip_notes(source: str, students: Column, varied: list[Column]) -> tuple[str, ...]:
    """A note for each of these columns that would be carried but for a few cells. It names no student."""
    notes = []
    for column in varied:
        head = students.codes[HEAD], column.take(HEAD)
        ruled_out = one_each(*head) is None and not _slips(*head)
        if not ruled_out and (n := _slips(students.codes, column)):
            notes.append(
                f"{source}: the column {str(column.name)!r} is not carried, as it has more than one value for "
                f"{counted(n, 'student')}. If it describes students, give each the same value in all their rows."
            )
    return tuple(notes)
