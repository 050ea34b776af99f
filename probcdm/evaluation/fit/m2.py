"""The limited-information test M2 of the model as a whole."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy.special import chdtr, chdtrc, chdtri, chndtrinc
from torch import Tensor

from probcdm import fitting
from probcdm.errors import DataError
from probcdm.evaluation.fit.pairs import pair_tables
from probcdm.evaluation.latent import (
    answered_rows,
    category_table,
    class_shares,
    distinct,
    first_rows,
    listed_fit,
    member,
    overall_shares,
    row_credit,
    squared_weights,
    success_table,
)
from probcdm.evaluation.printing import Printed, one_row
from probcdm.evaluation.significance import check_share, chi_square
from probcdm.marginal.patterns import distinct_rows
from probcdm.marginal.protocols import Roster
from probcdm.program.sites import Values
from probcdm.progress import progress_bar, shown, tracked
from probcdm.result import Fit, LCDMFit
from probcdm.result.information import MAX_PARAMETERS, Tangents

STUDENTS_A_PARAMETER = 4
FEWEST_IN_FORM, UNLIKE = 20, 1e-3  # students, and the p-value at which forms went to unlike students
MAX_MOMENTS = 10_000  # 140 items; their covariance takes the square in memory, and the cube in time
MAX_WORK = 1e13  # moments squared, times the classes and sets of answered items
BLOCK = 2**22  # cells of a table with a column for each moment
INSTEAD = "item_pairs, srmsr and item_fit still apply."


@dataclass(frozen=True, repr=False)
class ModelFit(Printed):
    """M2 with its degrees of freedom and p-value, the RMSEA that follows from it, and the SRMSR."""

    m2: float
    df: int
    p_value: float
    rmsea: float
    rmsea_interval: tuple[float, float]
    srmsr: float

    def tables(self) -> dict[str, pd.DataFrame]:
        low, high = self.rmsea_interval
        test = {"M2": self.m2, "df": self.df, "p_value": self.p_value}
        sizes = {"RMSEA": self.rmsea, "low": low, "high": high, "SRMSR": self.srmsr}
        return {"Model fit": one_row(test | sizes)}


class _Moments:
    """Products of two centred scores. A single item is paired with a last, constant item that is always 1.

    Each moment is summed over the students who answered its items, so the covariance of two moments is one
    student's covariance times the number who answered the items of both.
    """

    def __init__(self, fit: LCDMFit, first: np.ndarray, second: np.ndarray) -> None:
        self.fit, self.a, self.b = fit, *(torch.as_tensor(side, device=fit.device) for side in (first, second))
        with torch.enable_grad():
            success = success_table(fit).requires_grad_()
            chances, credit = category_table(fit, success)
            mean = (chances * credit).sum(2)
            (self.by_row,) = torch.autograd.grad(mean.sum(), success)
        mean, square = mean.detach(), (chances.detach() * credit**2).sum(2)
        self.centre = overall_shares(fit) @ mean
        self.mean = torch.nn.functional.pad(mean - self.centre, (0, 1), value=1)  # (classes, items + 1)
        self.variance = torch.nn.functional.pad(square - mean**2, (0, 1))
        self.at_once = max(1, BLOCK // len(first))
        self.of_item = []  # the moments that have each item, and its partner in each
        for j in range(mean.shape[1]):
            (own,) = ((self.a == j) | (self.b == j)).nonzero(as_tuple=True)
            self.of_item.append((own, self.a[own] + self.b[own] - j))

    def _blocks(self, label: str, *tables: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """The same few rows of each table at a time."""
        return tracked(list(zip(*(table.split(self.at_once) for table in tables), strict=True)), label)

    def products(self, table: Tensor) -> Tensor:
        return table[:, self.a] * table[:, self.b]

    def totals(self, table: Tensor, weight: Tensor) -> Tensor:
        """The weighted sum of ``products(table)``."""
        return ((table.T * weight) @ table)[self.a, self.b]

    def covariance(self, shares: Tensor, expected: Tensor) -> Tensor:
        """For one student: the part between classes, and then the part within them."""
        total = self.totals(self.variance, shares).diag()
        for mean, share in self._blocks("M2: between classes", self.mean, shares):
            gap = self.products(mean) - expected
            total.addmm_(gap.T * share, gap)
        for j, (own, partner) in enumerate(tracked(self.of_item, "M2: within classes")):
            mean = self.mean[:, partner]
            total[own[:, None], own] += (mean.T * (shares * self.variance[:, j])) @ mean
        return total

    def slopes(self, shares: Tensor, by_success: Tensor, by_share: Tensor) -> Tensor:
        """(moments, d): how one student's expected moments move with each parameter."""
        by_group = shares.new_zeros(len(by_success), len(self.a))
        for row, j in enumerate(tracked(self.fit.model.qmatrix.owner, "M2: slopes of items")):
            own, partner = self.of_item[j]
            weighted = (shares * self.by_row[:, row])[:, None] * self.mean[:, partner]
            by_group[:, own] += weighted.new_zeros(len(by_group), len(own)).index_add_(
                0, member(self.fit)[:, row], weighted
            )
        total = by_group.T @ by_success
        for mean, moved in self._blocks("M2: slopes of shares", self.mean, by_share):
            total.addmm_(self.products(mean).T, moved)
        return total

    def overlap(self, forms: Tensor, squares: Tensor) -> Tensor:
        """The sum of squared weights of the students who answered the items of two moments."""
        if len(forms) == 1 and forms.all():
            return squares[0]
        total = squares.new_zeros(len(self.a), len(self.a))
        for some, weight in self._blocks("M2: sets of items", forms, squares):
            seen = self.products(some).double()
            total.addmm_(seen.T * weight, seen)
        return total

    def cohort(self, cohort: int, by_success: Tensor, by_share: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """One cohort's summed residuals, their covariance, and their slopes."""
        fit, rows, shares = self.fit, distinct(self.fit), class_shares(self.fit)[cohort]
        inside = rows.cohort == cohort
        steps = torch.as_tensor(rows.marks[inside.cpu().numpy()].toarray(), device=fit.device)
        marks, credit = torch.nn.functional.pad(steps[:, first_rows(fit)], (0, 1), value=1), row_credit(fit)
        owner = torch.as_tensor(fit.model.qmatrix.owner, device=fit.device)
        weights, squares = rows.weight[inside], squared_weights(fit) * inside
        centre = torch.nn.functional.pad(self.centre, (0, 1))
        observed, students = (shares.new_zeros(len(self.a)) for _ in range(2))
        for some, own, weight in zip(marks.split(2**14), steps.split(2**14), weights.split(2**14), strict=True):
            seen = (some != 0).double()
            scores = torch.zeros_like(seen).index_add_(1, owner, (own > 0) * credit)
            scores[:, -1] = 1
            observed += self.totals((scores - centre) * seen, weight)
            students += self.totals(seen, weight)
        expected, spread = self.totals(self.mean, shares), shares
        if fit.data.weights is not None:  # heavy students may come from some classes more than others
            spread = torch.stack([squares[run] @ own for run, *_, own in answered_rows(fit)]).sum(0)
            spread = spread / spread.sum().clamp(min=1e-300)
        first, form = (torch.as_tensor(x, device=fit.device) for x in distinct_rows((marks != 0).cpu().numpy()))
        if (len(first) + len(shares)) * len(self.a) ** 2 * rows.n_cohorts > MAX_WORK:
            raise DataError(
                f"M2 on {len(self.a):,} moments, {len(shares):,} classes and {len(first):,} sets of answered items "
                f"would take too long. Use a sample of the students or fewer items; {INSTEAD}"
            )
        overlap = self.overlap(marks[first] != 0, form.bincount(squares[inside]))
        slopes = students[:, None] * self.slopes(shares, by_success, by_share)
        return observed - students * expected, self.covariance(spread, expected).mul_(overlap), slopes


def _statistic(fit: LCDMFit, moments: _Moments) -> tuple[float, int]:
    """The squared length of the whitened residuals that no change of the parameters could remove."""
    problem, n_cohorts = fit.problem, len(fit.problem.cohorts)

    def shares(values: Values) -> Tensor:
        return problem.marginaliser.merged(problem.tables(values)).population.exp().flatten(1)

    jacobian = Tangents(problem, fit.point).jacobian if fit.point else lambda function: function({}).T[:, :0]
    by_success, by_share = jacobian(problem.success), jacobian(shares).chunk(n_cohorts)
    residual, covariance, slopes = totals = moments.cohort(0, by_success, by_share[0])
    for k in tracked(range(1, n_cohorts), "M2: groups"):
        for total, own in zip(totals, moments.cohort(k, by_success, by_share[k]), strict=True):
            total += own
    covariance.diagonal().mul_(1 + 1e-10)
    with progress_bar("M2: whitening") as bar:
        root = torch.linalg.cholesky(covariance)
        bar.reach(0.5)
        white = torch.linalg.solve_triangular(root, torch.cat([residual[:, None], slopes], 1), upper=False)
    residual, slopes = white[:, 0], white[:, 1:]
    if not fit.point:
        return float(residual.square().sum()), len(residual)
    lengths = slopes.norm(dim=0)
    axes, singular, _ = torch.linalg.svd(slopes / lengths.clamp(min=1e-8 * float(lengths.max())), full_matrices=False)
    axes = axes[:, singular > 1e-7 * singular[0]]
    return float((residual - axes @ (residual @ axes)).square().sum()), len(residual) - axes.shape[1]


def _estimate(fit: LCDMFit) -> LCDMFit:
    """With few students the maximum has many probabilities of 0 or 1, which understate the residuals' variance."""
    if fit.problem.n_counted >= STUDENTS_A_PARAMETER * fit.problem.size:
        return fit.maximum
    if fit.prior and fit.n_draws == 1 and not fit.model.extensions:
        return fit
    return fitting.fit(fit.model.unextended, fit.data, "em", device=fit.device)


def _require_like_forms(fit: LCDMFit) -> None:
    """Pairs of items are judged against the whole group's shares, so those who saw them must be typical of it."""
    data = fit.data.as_declared()
    if data.n_answers == len(data) * len(data.items):
        return
    form = Roster(abs(data.passed()), fit.problem.cohort, fit.weights, fit.problem.n_cohorts).distinct()[1]
    level = pd.Series(fit.mastery().to_numpy().sum(axis=1))[data.counted & (np.bincount(form)[form] >= FEWEST_IN_FORM)]
    forms, cohorts = (level.groupby(own[level.index]) for own in (form, fit.problem.cohort))
    between = np.square(forms.transform("mean") - cohorts.transform("mean")).sum()
    if chi_square(between / max(level.var(), 1e-12), forms.ngroups - cohorts.ngroups) < UNLIKE:
        raise DataError(
            "Students who saw different items differ in mastery, which M2 would take for misfit. Fit with their "
            f"booklet, or whatever decided it, as groups=; {INSTEAD}"
        )


def _no_freedom(n_moments: int, n_parameters: int) -> DataError:
    return DataError(
        f"M2 has no degrees of freedom: the model has {n_parameters:,} parameters, and the items and their pairs "
        f"give only {n_moments:,} proportions to test it on. Use a simpler rule or structure, or more items; {INSTEAD}"
    )


def model_fit(fit: Fit, confidence: float = 0.9) -> ModelFit:
    """Test the model on the proportions right of all items and pairs of items, at the maximum of the likelihood.

    Answers may be missing by design or by chance, but not because of the student's other answers. Items that
    everyone answered alike, and pairs that fewer than 20 students answered, are left out. With partial credit it
    tests the means and products of the items' scores (Cai and Hansen, 2013). With under four students for each
    parameter it is taken at the posterior mode.

    Parameters
    ----------
    fit : LCDMFit
    confidence : float
        Of the RMSEA's interval.

    Returns
    -------
    ModelFit

    Raises
    ------
    DataError
        If M2 has no degrees of freedom, or there are over 10,000 moments or 3,000 parameters.
    """
    check_share(confidence, "confidence")
    fit = listed_fit(fit, "model_fit")
    pairs = pair_tables(fit)
    singles, size = np.flatnonzero(pairs.varied), fit.problem.size
    first, second = np.r_[singles, pairs.first], np.r_[np.full(len(singles), len(pairs.varied)), pairs.second]
    stepped = len(fit.data.items) > len(pairs.varied)  # then the scores' moments never show every parameter
    if not stepped and size >= len(first) and fit.n_parameters >= len(first):
        raise _no_freedom(len(first), fit.n_parameters)
    if len(first) > MAX_MOMENTS or size > MAX_PARAMETERS:
        raise DataError(
            f"M2 is limited to {MAX_MOMENTS:,} items and pairs of items and {MAX_PARAMETERS:,} parameters; this fit "
            f"has {len(first):,} and {size:,}. Use fewer items or a simpler structure; {INSTEAD}"
        )
    _require_like_forms(fit)
    best = _estimate(fit)
    with shown(None):  # its stages are one wait
        m2, df = _statistic(best, _Moments(best, first, second))
    if df < 1:
        raise _no_freedom(len(first), size)
    if not stepped and len(first) - df < size and (usual := len(first) - fit.n_parameters) < df:
        # Pairs of items do not show every parameter. Restate M2 on the usual df, with the same p-value.
        p = chdtrc(df, m2)
        m2, df = float(chdtri(usual, p)) if p > 1e-300 else m2 * usual / df, usual
    scale = df * pairs.students.mean()
    tails = (1 + confidence) / 2, (1 - confidence) / 2
    low, high = (math.sqrt(chndtrinc(m2, df, tail) / scale) if chdtr(df, m2) > tail else 0.0 for tail in tails)
    srmsr = (pairs if best is fit else pair_tables(best)).srmsr
    return ModelFit(m2, df, float(chi_square(m2, df)), math.sqrt(max(m2 - df, 0) / scale), (low, high), srmsr)
