"""Differential item functioning: whether an item treats equally skilled students of two groups alike."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import block_diag, helmert, orth

from probcdm.data.labels import listed
from probcdm.errors import DataError
from probcdm.evaluation.hypotheses.wald_tests import TOLERANCE, check_information, check_size, uncertainty
from probcdm.evaluation.latent import (
    class_shares,
    expected_credit,
    first_rows,
    listed_fit,
    success_table,
)
from probcdm.evaluation.refits import redeclared, refit, start_from
from probcdm.evaluation.significance import check_share, chi_square_table, wald
from probcdm.result import Fit, LCDMFit
from probcdm.result.information import Tangents

MIN_GROUP = 30


def _members(fit: LCDMFit, groups: Any) -> dict[str, np.ndarray]:
    labels = fit.data.groups if groups is None else fit.data.with_design(groups=groups).groups
    if labels is None:
        raise DataError("dif needs groups: pass groups=, a column's name or a label for each student.")
    codes, names = pd.factorize(labels, sort=True)
    counted = (np.diff(fit.data.marks.indptr) > 0) & (fit.problem.weights > 0)
    if len(names) < 2:
        raise DataError(f"dif needs two or more groups, but every student is in {listed(names)}.")
    if (small := np.bincount(codes, counted) < MIN_GROUP).any():
        raise DataError(
            f"Group {listed(names[small])} has fewer than {MIN_GROUP} students with answers, too few to fit on "
            "its own. Merge small groups, or leave them out."
        )
    return {name: np.flatnonzero(codes == k) for k, name in enumerate(names)}


def _errors(own: LCDMFit, information: str) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of a sum of n outer products in d dimensions is too large by about n / (n - d): take that back."""
    root, unknown = uncertainty(own, information)
    shrink = max(1 - root.shape[1] / own.problem.n_counted, 0.5) if information == "complete" else 1
    return root * shrink**0.5, unknown


def dif(fit: Fit, groups: Any = None, alpha: float = 0.05, *, information: str = "complete") -> pd.DataFrame:
    """Wald tests of whether each item has the same parameters in every group.

    The model is fitted to each group alone, by unconstrained maximum likelihood. Groups may therefore differ
    in what they have mastered, and no anchor items are needed. Each group should have some hundreds of students.

    Parameters
    ----------
    fit : LCDMFit
    groups : str, Series or sequence, optional
        A carried column's name, or each student's group. By default the groups that were fitted.
    alpha : float
        The level for all items together, by Holm's method.
    information : {"complete", "items"}
        "complete" is corrected for the size of each group. "items" is not, and takes the class shares as
        known, as the R package GDINA does by default.

    Returns
    -------
    pandas.DataFrame
        By item: statistic, df, p_value and p_holm; ``effect``, the gap in the expected share of full marks between
        the highest and the lowest group, averaged over the population's patterns; the group that the item
        ``favours`` on average; and flagged. An item is compared between the groups that answered it.
    """
    check_share(alpha)
    check_information(information)
    fit = listed_fit(fit, "dif")
    if not fit.problem.structure.priors:
        raise DataError(
            "With fixed tables, a gap in what the groups have mastered would pass for unfair items. Leave out "
            "fixed=True."
        )
    members, model = _members(fit, groups), redeclared(fit.model, monotone=False)
    for name, rows in members.items():
        check_size(model.bind(fit.data.take(rows), fit.device), f"Group {name!r}")
    fits = [refit(fit, model, fit.data.take(rows), TOLERANCE) for rows in members.values()]
    errors = [_errors(own, information) for own in fits]
    success = np.stack([own.success[0].cpu().numpy() for own in fits])
    answered = np.stack([abs(own.data.marks).T @ own.problem.weights > 0 for own in fits])
    # A reduced rule has fewer parameters than groups: compare only in the directions that it can move in.
    problem = fits[0].problem
    moves = Tangents(problem, start_from(fit, problem)).jacobian(problem.success).cpu().numpy()
    tests = []
    for rows in np.split(np.arange(len(model.rules)), first_rows(fit)[1:]):  # an item's steps are tested together
        pieces = []
        for j in rows.tolist():
            own, (which,) = fit.model.groups_of(j), answered[:, j].nonzero()
            if len(which) > 1 and j not in model.fixed:
                contrasts = np.kron(helmert(len(which)), orth(moves[own], 1e-9).T)
                spreads = (block_diag(*(each[part][own] for each in errors)) for part in (0, 1))
                kept = np.repeat(answered[:, j], own.stop - own.start)
                pieces.append([contrasts @ success[which, own].ravel(), *(contrasts @ each[kept] for each in spreads)])
        tests.append(wald(*map(np.concatenate, zip(*pieces, strict=True))) if pieces else (np.nan, 0))
    table, answered = chi_square_table(tests, model.qmatrix.by_item.items.rename("item")), answered[:, first_rows(fit)]
    shares, tested = fit.problem.overall(class_shares(fit)).cpu().numpy(), table["df"] > 0
    rates = np.stack([expected_credit(own, success_table(own)).cpu().numpy() for own in fits])
    highest, lowest = (np.where(answered[:, None], rates, absent) for absent in (0, 1))
    table["effect"] = np.where(tested, shares @ (highest.max(axis=0) - lowest.min(axis=0)), np.nan)
    table["favours"] = np.where(tested, np.array(list(members))[(shares @ highest).argmax(axis=0)], "")
    table["flagged"] = table["p_holm"] < alpha
    return table
