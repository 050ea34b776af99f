"""Pairs of student and item, and tables of their chances: (n,) of a right answer, or (n, categories) with steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data import QMatrix, Responses
from probcdm.data.labels import listed, matches, positions, suggestion
from probcdm.data.readers.headers import ITEM_HEADERS, STUDENT_HEADERS
from probcdm.data.readers.sources import open_table
from probcdm.data.steps import Steps
from probcdm.errors import DataError
from probcdm.models import Model


def located(frame: pd.DataFrame, students: pd.Index, items: pd.Index) -> tuple[np.ndarray, np.ndarray]:
    """The position of each row's student and item."""
    table = open_table(frame, "pairs")

    def among(what: str, headers: Any, known: pd.Index, find: Callable[..., np.ndarray], remedy: str) -> np.ndarray:
        column = table.find([what, *headers]) or table.column(what)
        at = find(column.values, known)
        if (at < 0).any():
            unknown = column.values[at < 0]
            raise DataError(
                f"The fit has no {what} {listed(unknown)}.{suggestion(unknown[0], known[:10_000])} {remedy}"
            )
        return at[column.codes]

    return (
        among("student", STUDENT_HEADERS, students, positions, "Pass their answers as well: predict(pairs, new)."),
        among("item", ITEM_HEADERS, items, matches, "Only items of the Q-matrix can be predicted."),
    )


def expected(q: QMatrix, chances: np.ndarray, item: np.ndarray) -> pd.Series:
    """The chance of a right answer, or the expected score."""
    if not isinstance(q, Steps):
        return pd.Series(chances, name="probability")
    return pd.Series((chances * q.scores[item]).sum(axis=1), name="expected_score" if q.marked else "probability")


def by_category(q: QMatrix, chances: np.ndarray, item: np.ndarray) -> pd.DataFrame:
    """A column for each score and each option that these items have."""
    if not isinstance(q, Steps):
        return pd.DataFrame({0.0: 1 - chances, 1.0: chances})
    names: dict[int, tuple[Any, ...]] = {j: q.scales[j].options or (0.0, *q.scales[j].cuts) for j in np.unique(item)}
    columns = sorted({name for own in names.values() for name in own}, key=lambda x: (isinstance(x, str), x))
    table = np.zeros((len(item), len(columns)))
    for j, rows in pd.Series(item).groupby(item).indices.items():
        table[np.ix_(rows, [columns.index(name) for name in names[j]])] = chances[rows, : len(names[j])]
    return pd.DataFrame(table, columns=columns)


def judged(model: Model, data: Responses, chances: np.ndarray) -> pd.DataFrame:
    """The answers beside their probabilities. With partial credit, a row for each step says whether it was reached."""
    pairs, q = model.to_long(data), model.qmatrix
    if not isinstance(q, Steps):
        return pairs.assign(probability=chances)
    item = model.triples(data)[1]
    answer, n = np.nonzero(np.isfinite(q.cuts[item]))
    pairs, cut = pairs.iloc[answer].reset_index(drop=True), q.cuts[item[answer], n]
    reached = (chances[answer] * (q.scores[item[answer]] >= cut[:, None])).sum(axis=1).clip(0, 1)
    return pairs.assign(step=cut, score=(pairs["score"] >= cut).astype(np.int8), probability=reached)
