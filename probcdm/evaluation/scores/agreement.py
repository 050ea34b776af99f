"""The degree of agreement between mastery and answers (HierCDF, Eq. 15, pooled)."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from probcdm.data import read_qmatrix
from probcdm.data.labels import as_labels, listed, positions
from probcdm.data.levels import spelled
from probcdm.errors import DataError
from probcdm.evaluation.scores.prediction import ordered_pairs
from probcdm.progress import tracked


def mastery_columns(mastery: Any, attributes: Any) -> np.ndarray:
    """(students, attributes) from any table of mastery, matched by name."""
    table = pd.DataFrame(mastery)
    names = as_labels(table.columns)
    if names.has_duplicates:
        raise DataError(f"The mastery table has two columns named {listed(names[names.duplicated()])}. Keep one.")
    found = positions(attributes, names)
    found = np.where(found < 0, positions([spelled(name) for name in attributes], names), found)
    if (found < 0).any():
        raise DataError(
            f"The mastery table has no column {listed(as_labels(attributes)[found < 0])}; it has {listed(names)}. "
            "Name its columns as the attributes are named."
        )
    return table.iloc[:, found].to_numpy(dtype=float, na_value=np.nan)


def doa(mastery: Any, responses: Any, q: Any, top: int | None = 10) -> float:
    """The degree of agreement: whether those who answer an attribute's items rightly have more mastery of it.

    Take the pairs of students who answered the same item of an attribute, one rightly and one wrongly, and
    whose mastery differs. The attribute's DOA is the share of them in the right order. Chance gives 0.5.
    Use held-out answers: memorising the fitted ones gives 1. Half of an item's marks or more count as right.

    Parameters
    ----------
    mastery : DataFrame
        Students by attributes, from any source. Labels are matched by name; an empty cell is left out.
    responses : Responses, or anything that ``read_responses`` takes
    q : QMatrix, or anything that ``read_qmatrix`` takes
    top : int or None
        Average over this many attributes with the most answers, or over all.

    Returns
    -------
    float
        Attributes without such a pair are left out; NaN if none has one.
    """
    q, table = read_qmatrix(q).by_item, pd.DataFrame(mastery)
    data, students = q.read(responses), as_labels(table.index)
    if students.has_duplicates:
        raise DataError(f"The mastery table has student {listed(students[students.duplicated()])} twice. Keep one.")
    rows = positions(data.students, students)
    lacking = (rows < 0) & (np.diff(data.marks.indptr) > 0)
    if lacking.any():
        raise DataError(f"The mastery table lacks student {listed(data.students[lacking])}. Index it by student.")
    by_item = data.passed().tocsc()
    chosen = np.argsort(-(np.diff(by_item.indptr) @ q.matrix), kind="stable")[:top]
    shares = []
    for k, column in zip(tracked(chosen, "DOA"), mastery_columns(table, q.attributes[chosen]).T, strict=True):
        counts = np.zeros(3)
        for j in np.flatnonzero(q.matrix[:, k]):
            own = slice(*by_item.indptr[j : j + 2])
            value = column[rows[by_item.indices[own]]]
            known = ~np.isnan(value)
            counts += ordered_pairs(by_item.data[own][known] > 0, value[known])
        wins, losses, _ = counts
        shares += [wins / (wins + losses)] if wins + losses else []
    return float(np.mean(shares)) if shares else np.nan
