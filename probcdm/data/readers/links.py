"""What a Q-matrix and a hierarchy share: flags that say which links hold, and names spread over several columns."""

from __future__ import annotations

import numpy as np
import pandas as pd

from probcdm.data.advice import option
from probcdm.data.readers.cells import MISSING_MARKS, OTHER, RIGHT, WRONG
from probcdm.data.readers.headers import FLAG_HEADERS
from probcdm.data.readers.table import Column, Table
from probcdm.errors import DataError

YES = ["x", "X", "y", "Y", "\N{BULLET}", "\N{BLACK CIRCLE}"]
ABSENT = [*MISSING_MARKS - {"?"}, "None", "NA", "N/A", "NaN", "#N/A", "NULL"]


def marks(column: Column) -> np.ndarray:
    """As scores, but an x is a tick, and a question mark is no answer to take for 0."""
    found = column.marks()
    for mark, signs in ((RIGHT, YES), (WRONG, ["n", "N"]), (OTHER, ["?"])):
        found[np.asarray(column.values.isin(signs))[column.codes]] = mark
    return found


def is_flags(column: Column) -> bool:
    return not (marks(column) == OTHER).any()


def flags(table: Table, column: Column, advice: str = "") -> np.ndarray:
    found = marks(column)
    if (found == OTHER).any():
        row = (found == OTHER).argmax()
        raise DataError(
            f"{table.place(column, row)}: {column.text(row)!r} is not 0 or 1. Write 1 for yes and 0 for no. Only if "
            f"the whole column is about something else, pass {leaving_out(table, [column])}.{advice}"
        )
    return found == RIGHT


def holding(table: Table, others: list[Column], every_pair: bool) -> tuple[Column | None, np.ndarray]:
    """The column that says which rows hold, if any, and those rows. A melted wide table lists every pair."""
    named = [column for column in table.headed_by(FLAG_HEADERS) if column in others]
    varied = [c for c in others if c.name != "" and is_flags(c) and len(set(marks(c) == RIGHT)) == 2]
    if len(named) == 1 or (every_pair and len(varied) == 1):
        flag = named[0] if len(named) == 1 else varied[0]
        return flag, flags(table, flag)
    if varied:
        raise DataError(
            f"{table.place(varied[0], marks(varied[0]).argmin())}: it is unclear whether this column says which rows "
            f"hold. If it does, call it 'needed'; if not, pass {leaving_out(table, varied)}."
        )
    return None, np.ones(len(table), dtype=bool)


def require_headers(table: Table, others: list[Column]) -> None:
    """Only a first column, of row numbers, may go without a header."""
    for column in others:
        if column.name == "" and column is not table.columns[0]:
            raise DataError(f"{table.place(column, column.empty.argmin())}: this column has no header. Name it.")


def leaving_out(table: Table, doubted: list[Column]) -> str:
    return option("extra", [str(c.name) for c in table.columns if c in doubted or c in table.extra], table.what)


def names(main: list[Column], further: list[Column]) -> list[np.ndarray]:
    """Each column's cells. In a further column "NA" is no name, unless a main column has it too."""
    columns, absent = main + further, set(ABSENT).difference(*(column.values for column in main))
    texts = [column.values.where(~column.values.isin(absent), "") for column in columns]
    # Gaps turn a column of ids into 1.0 and 2.0, which are 1 and 2 in the other columns.
    floats = [own.astype(str).str.fullmatch(r"(\d+\.0)?").all() for own in texts]
    pointed = [own.astype(str).str.fullmatch(r"\d+\.\d+").any() for own in texts]
    if floats.count(True) < len(texts) and not any(np.greater(pointed, floats)):
        texts = [own.str.removesuffix(".0") if whole else own for own, whole in zip(texts, floats, strict=True)]
    return [own.to_numpy(dtype=object)[column.codes] for own, column in zip(texts, columns, strict=True)]


def mentioning(others: list[Column], known: pd.Index) -> list[Column]:
    """The columns of words that hold some of these names."""
    words = known.astype(str)[known.astype(str).str.contains(r"[^\d.]")]
    return [column for column in others if not is_flags(column) and column.values.astype(str).isin(words).any()]
