"""The association of each pair of items, beside what the model expects."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtr
from torch import Tensor

from probcdm.data.steps import Steps
from probcdm.errors import DataError
from probcdm.evaluation.fit.predictive import MIN_STUDENTS
from probcdm.evaluation.latent import (
    class_shares,
    distinct,
    first_rows,
    listed_fit,
    overall_shares,
    squared_weights,
    success_table,
)
from probcdm.evaluation.significance import check_share, holm
from probcdm.progress import tracked
from probcdm.result import Fit, LCDMFit

BLOCK = 2**21  # cells of a table of students by items
MAX_ITEMS = 2000


@dataclass(frozen=True)
class PairTables:
    """The two-by-two tables of the pairs of items that enough students answered together.

    ``observed`` and ``expected`` (4, pairs) are the shares with both right, only the first, only the second
    and neither. ``students`` is the effective number behind each pair. ``varied`` marks the items that enough
    students answered, and not all alike.
    """

    first: np.ndarray
    second: np.ndarray
    observed: np.ndarray
    expected: np.ndarray
    students: np.ndarray
    varied: np.ndarray

    @property
    def srmsr(self) -> float:
        gap = correlation(self.observed) - correlation(self.expected)
        return float(np.sqrt(np.nanmean(gap**2)))


def correlation(cells: np.ndarray) -> np.ndarray:
    """Of two-by-two tables (4, ...); NaN where an item does not vary."""
    a, b, c, d = cells
    spread = (a + b) * (c + d) * (a + c) * (b + d)
    return (a * d - b * c) / np.sqrt(np.where(spread > 0, spread, np.nan))


def _cells(right: Tensor, wrong: Tensor, weight: Tensor) -> Tensor:
    """(4, items, items) the weighted sum over some of each cell."""
    weighted = right.T * weight
    mixed = weighted @ wrong
    return torch.stack([weighted @ right, mixed, mixed.T, (wrong.T * weight) @ wrong])


def _halved(fit: LCDMFit) -> tuple[Tensor, Tensor]:
    """For each item the row that cuts its scores most evenly, and (classes, items) the chance of passing that."""
    success, q = success_table(fit), fit.model.qmatrix
    first = torch.as_tensor(first_rows(fit), device=fit.device)
    if not isinstance(q, Steps):
        return first, success
    beyond = success[:, torch.as_tensor(q.rows, device=fit.device)].cumprod(2)
    gap = (torch.tensordot(overall_shares(fit), beyond, 1) - 0.5).abs()
    usable = np.arange(gap.shape[1]) < np.where(q.onward, q.sizes, 1)[:, None]
    step = gap.where(torch.as_tensor(usable, device=fit.device), 1).argmin(1)
    return first + step, beyond.gather(2, step.expand(len(beyond), -1)[..., None])[..., 0]


def pair_tables(fit: LCDMFit) -> PairTables:
    rows, (cut, success), squares = distinct(fit), _halved(fit), squared_weights(fit)
    n_items = success.shape[1]
    if n_items > MAX_ITEMS:
        raise DataError(f"{n_items:,} items make too many pairs; the limit is {MAX_ITEMS:,} items. Use item_fit.")
    observed, expected, squared = (success.new_zeros(*shape, n_items, n_items) for shape in ([4], [4], []))
    for cohort, shares in enumerate(class_shares(fit)):
        own = torch.zeros_like(observed)
        for some in tracked((rows.cohort == cohort).nonzero()[:, 0].split(BLOCK // n_items), "Pairs of items"):
            right, wrong = rows.outcomes(some.cpu().numpy())
            seen, right = (right | wrong)[:, first_rows(fit)].double(), right[:, cut].double()
            own += _cells(right, seen - right, rows.weight[some])
            squared += (seen.T * squares[some]) @ seen
        observed += own
        expected += own.sum(0) * _cells(success, 1 - success, shares)
    total = observed.sum(0)
    students = total.square() / squared.clamp(min=1e-300)
    enough = students > MIN_STUDENTS - 1e-6
    varied = enough.diagonal() & (observed[0].diagonal() > 0) & (observed[3].diagonal() > 0)
    a, b = (enough & varied & varied[:, None]).triu(1).nonzero(as_tuple=True)
    if not len(a):
        raise DataError(
            f"No two items have varied answers from the same {MIN_STUDENTS} students, so the fit of item pairs "
            "cannot be judged. Collect more answers, or use predictive_check."
        )
    parts = a, b, observed[:, a, b] / total[a, b], expected[:, a, b] / total[a, b], students[a, b], varied
    return PairTables(*(part.cpu().numpy() for part in parts))


def srmsr(fit: Fit) -> float:
    """The root mean squared gap between items' observed and fitted correlations. It needs no degrees of freedom."""
    return pair_tables(listed_fit(fit, "srmsr").maximum).srmsr


def item_pairs(fit: Fit, alpha: float = 0.05) -> pd.DataFrame:
    """Residual association for each pair of items that at least 20 students answered together.

    The test compares log odds ratios. It takes the parameters as known, which makes it conservative. An item with
    partial credit is cut in two, as evenly as its scores allow.

    Parameters
    ----------
    fit : LCDMFit
    alpha : float
        The chance of flagging any pair of a true model is at most this.

    Returns
    -------
    pandas.DataFrame
        By item and other: the effective number of students; the observed and expected correlation and their
        difference, ``residual``; ``log_odds_residual`` with its z, p_value and p_holm; and flagged.
    """
    check_share(alpha)
    best = listed_fit(fit, "item_pairs").maximum
    tables, items = pair_tables(best), best.model.qmatrix.by_item.items
    found, fitted = (cells * tables.students + 0.5 for cells in (tables.observed, tables.expected))
    gap = np.array([1, -1, -1, 1]) @ np.log(found / fitted)
    # A cell that is nearly empty in either table makes the logarithm noisy.
    z = gap / np.sqrt(np.maximum((1 / fitted).sum(axis=0), (1 / found).sum(axis=0)))
    observed, expected, p = correlation(tables.observed), correlation(tables.expected), 2 * ndtr(-np.abs(z))
    columns = {"students": tables.students, "observed": observed, "expected": expected, "residual": observed - expected}
    columns |= {"log_odds_residual": gap, "z": z, "p_value": p, "p_holm": holm(p)}
    index = pd.MultiIndex.from_arrays([items[tables.first], items[tables.second]], names=["item", "other"])
    return pd.DataFrame(columns | {"flagged": columns["p_holm"] < alpha}, index)
