"""Whether parents come before their children: in mastery (HierCDF, Eq. 16 and 17), and in answers (5.3)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from probcdm.data import read_hierarchy, read_qmatrix
from probcdm.errors import DataError
from probcdm.evaluation.printing import Printed, one_row
from probcdm.evaluation.scores.agreement import mastery_columns
from probcdm.progress import tracked

EXACT = 50  # pairs up to which a test without ties or zeros is exact
EXACT_WITH_TIES = 13


def _ranks(table: np.ndarray) -> np.ndarray:
    """Average ranks along each row. NaN comes last, and gets 0."""
    n = table.shape[1]
    order = table.argsort(axis=1) + n * np.arange(len(table))[:, None]
    ordered = table.ravel()[order]
    fresh = np.ones(table.shape, dtype=bool)
    np.not_equal(ordered[:, 1:], ordered[:, :-1], out=fresh[:, 1:])
    starts = np.flatnonzero(fresh)
    sizes = np.diff(starts, append=table.size)
    ranks = np.empty(table.size)
    ranks[order.ravel()] = np.repeat(starts % n + (sizes + 1) / 2, sizes)
    return np.where(np.isnan(table), 0, ranks.reshape(table.shape))


def _across_edges(mastery: Any, hierarchy: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For runs of students, the parents' and the children's mastery (n, edges); NaN in both if in either."""
    edges = read_hierarchy(hierarchy).edges
    if not edges:
        raise DataError("This score is taken across the edges of a hierarchy, and this one has none.")
    names = {name: k for k, name in enumerate(dict.fromkeys(end for edge in edges for end in edge))}
    table, ends = mastery_columns(mastery, list(names)), np.array([[names[p], names[c]] for p, c in edges]).T
    for some in tracked(np.array_split(table, 1 + len(table) * len(edges) // 2**16), "Students"):
        parent, child = (np.ascontiguousarray(some[:, end]) for end in ends)
        yield parent + 0 * child, child + 0 * parent


def spearman(mastery: Any, hierarchy: Any) -> float:
    """Each student's rank correlation, across the edges, of parents' mastery with children's; then the mean.

    Parameters
    ----------
    mastery : DataFrame
        Students by attributes, from any source. An edge with an empty cell is left out.
    hierarchy : Hierarchy, or anything that ``read_hierarchy`` takes

    Returns
    -------
    float
        Ties share their ranks. Students whose ranks do not vary are left out; NaN if all are.
    """
    found = []
    for sides in _across_edges(mastery, hierarchy):
        known = ~np.isnan(sides[0])
        a, b = (_ranks(side) - known * ((known.sum(axis=1, keepdims=True) + 1) / 2) for side in sides)
        scale = np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))
        found.append(np.vecdot(a, b)[scale > 0] / scale[scale > 0])
    every = np.concatenate(found)
    return float(every.mean()) if len(every) else np.nan


def _signed_rank(differences: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Wilcoxon's statistic for each row, and its one-sided p-value. Zeros are dropped."""
    ranks = _ranks(np.where(differences == 0, np.nan, np.abs(differences)))
    statistic, squares = np.vecdot(ranks, differences > 0), np.vecdot(ranks, ranks)
    z = (2 * statistic - ranks.sum(axis=1)) / np.sqrt(np.maximum(squares, 1e-300))
    p = np.where(squares > 0, special.ndtr(-z), 1.0)
    n = (~np.isnan(differences)).sum(axis=1)
    untied = squares == n * (n + 1.0) * (2 * n + 1) / 6
    exact = np.flatnonzero((n <= EXACT_WITH_TIES) | ((n <= EXACT) & untied))
    kinds, kind = np.unique(np.sort(2 * ranks[exact], axis=1)[:, -EXACT:].astype(int), axis=0, return_inverse=True)
    for number, doubled in enumerate(kinds):
        mass = np.ones(1)
        for rank in doubled[doubled > 0]:
            mass = (np.pad(mass, (0, rank)) + np.pad(mass, (rank, 0))) / 2
        rows = exact[kind.ravel() == number]
        p[rows] = mass[::-1].cumsum()[::-1][(2 * statistic[rows]).astype(int)]
    return statistic, p


def passing_ratio(mastery: Any, hierarchy: Any, alpha: float = 0.05) -> float:
    """The share of students whose parents' mastery exceeds their children's, by a signed-rank test.

    The test is one-sided, and exact up to 50 edges (13 with ties). Fewer than five edges cannot pass at 0.05.

    Parameters
    ----------
    mastery : DataFrame
        Students by attributes, from any source. An edge with an empty cell is left out.
    hierarchy : Hierarchy, or anything that ``read_hierarchy`` takes
    alpha : float
    """
    p = [_signed_rank(parent - child)[1] for parent, child in _across_edges(mastery, hierarchy)]
    return float(np.mean(np.concatenate(p) < alpha))


@dataclass(frozen=True, repr=False)
class HierarchyCheck(Printed):
    """Over ``pairs`` of student and edge: the mean of parent's less child's share right, and Wilcoxon's test."""

    pairs: int
    mean_difference: float
    statistic: float
    p_value: float

    def tables(self) -> dict[str, pd.DataFrame]:
        return {"Prerequisites against what depends on them": one_row(vars(self))}


def hierarchy_check(responses: Any, q: Any, hierarchy: Any) -> HierarchyCheck:
    """Test, with no model, whether students do better on prerequisites than on what depends on them.

    It uses each student and edge where the student has answered items of both ends.
    """
    q = read_qmatrix(q).by_item
    marks, needs = q.read(responses).passed(), sparse.csr_array(q.matrix, dtype=float)
    # One is added to each share, so that a share of zero is still stored.
    shares = (((marks > 0) + abs(marks)) @ needs).multiply((abs(marks) @ needs).power(-1)).tocsc()
    parent, child = (shares[:, end] for end in read_hierarchy(hierarchy).indices(q.attributes).T)
    both = parent.multiply(child).nonzero()
    if not len(both[0]):
        raise DataError("No student has answered items at both ends of an edge, so there is nothing to test.")
    differences = (parent[both] - child[both]).round(12)
    statistic, p = _signed_rank(differences[None])
    return HierarchyCheck(len(differences), float(differences.mean()), float(statistic[0]), float(p[0]))
