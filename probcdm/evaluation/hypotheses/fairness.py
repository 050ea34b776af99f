"""Differential item functioning: whether an item treats equally skilled students of two groups alike."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.linalg import block_diag, helmert

from probcdm import fitting
from probcdm.data.labels import listed
from probcdm.errors import DataError
from probcdm.evaluation.hypotheses import separate_fits
from probcdm.evaluation.hypotheses.wald_tests import check_information
from probcdm.evaluation.latent import (
    NEAR_END,
    distinct,
    item_rows,
    left_out,
    listed_fit,
    row_credit,
    squared_weights,
    success_table,
)
from probcdm.evaluation.refits import redeclared
from probcdm.evaluation.significance import check_share, chi_square, holm, wald
from probcdm.progress import tracked
from probcdm.result import Fit, LCDMFit

MIN_GROUP = 30
UNIFORM = 0.9  # of the level goes to a gap in one direction, and the rest to one that changes with skill


def _members(fit: LCDMFit, groups: Any) -> tuple[np.ndarray, pd.Index]:
    labels = fit.data.groups if groups is None else fit.data.with_design(groups=groups).groups
    if labels is None:
        raise DataError("dif needs groups: pass groups=, a column's name or a label for each student.")
    codes, names = pd.factorize(labels, sort=True)
    if len(names) < 2:
        raise DataError(f"dif needs two or more groups, but every student is in {listed(names)}.")
    if (small := np.bincount(codes, fit.data.counted) < MIN_GROUP).any():
        raise DataError(
            f"Group {listed(names[small])} has fewer than {MIN_GROUP} students with answers, too few to test. Merge "
            "small groups, or leave them out."
        )
    return codes, names


def _sums(joint: LCDMFit) -> np.ndarray:
    """(rows, groups, 3, 9) for the terms 1, the log-odds predicted from the other answers, and their share right.

    Side by side: the information, the score's variance, the score, and the terms' sums with the squared residual and
    with the credit that hangs on the step.
    """
    success, rows, squares = success_table(joint), distinct(joint), squared_weights(joint)
    credit, sums = row_credit(joint), success.new_zeros(success.shape[1], rows.n_cohorts, 3, 9)
    for answers in left_out(joint):
        p, at = (answers.posterior @ success[:, answers.row]).clamp(NEAR_END, 1 - NEAR_END), answers.students
        x, error = torch.stack([torch.ones_like(p), p.logit(), answers.rest], 1), answers.right - p
        spread, weight = x * (p * (1 - p))[:, None], rows.weight[at]
        stake = p * (1 - p) * credit[answers.row] + (1 - p) * answers.later
        own = torch.stack([weight * error, squares[at] * error**2, weight * stake], 1)
        terms = torch.cat([spread * weight[:, None], spread * squares[at, None], own], 1)
        sums[answers.row].index_add_(0, rows.cohort[at], x[:, :, None] * terms[:, None])
    return sums.cpu().numpy()


def _gaps(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of the groups' levels and then slopes, beyond the shared ones: score, a root of its variance, information."""
    information, variance, score = block_diag(*sums[..., :3]), block_diag(*sums[..., 3:6]), sums[..., 6].ravel()
    shared, n = np.tile(np.eye(3), len(sums)), len(sums)
    beyond = np.eye(3 * n) - information @ shared.T @ np.linalg.pinv(shared @ information @ shared.T, 1e-10) @ shared
    beyond = beyond[np.r_[0 : 3 * n : 3, 1 : 3 * n : 3]]
    sizes, axes = np.linalg.eigh(variance * sums[:, 0, 7].sum() / max(sums[:, 0, 3].sum(), 1e-300))
    return beyond @ score, beyond @ axes * np.sqrt(sizes.clip(0)), beyond @ information @ beyond.T


def _item_test(sums: np.ndarray, answers: np.ndarray, names: pd.Index) -> dict[str, Any]:
    """From :func:`_sums` of an item's steps, and each group's weight of answers to it."""
    (among,) = answers.nonzero()
    if len(among) < 2:
        return {"df": 0, "kind": "", "favours": ""}
    n, by_step = len(among), [_gaps(own[among]) for own in sums]
    scores, roots, information = map(np.stack, zip(*by_step, strict=True))
    contrasts = np.kron(np.eye(2), helmert(n))
    score, root = contrasts @ scores.sum(0), contrasts @ np.hstack(list(roots))
    (level, df), (both, all_df) = wald(score[: n - 1], root[: n - 1]), wald(score, root)
    tests = {"uniform": (level, df, UNIFORM), "crossing": (both - level, all_df - df, 1 - UNIFORM)}
    p = pd.Series({kind: chi_square(x, own) / share for kind, (x, own, share) in tests.items()}, dtype=float)
    kind = str(p.fillna(np.inf).idxmin())
    shift = np.linalg.pinv(information.sum(0)[:n, :n], 1e-10) @ scores.sum(0)[:n]
    shift *= sums[:, :, 0, 8].sum() / answers.sum()
    found = {"statistic": tests[kind][0], "df": tests[kind][1], "p_value": np.minimum(p[kind], 1), "kind": kind}
    effect = shift[1] - shift[0] if len(names) == 2 else np.ptp(shift)
    return found | {"effect": effect, "favours": names[among[shift.argmax()]]}


def _within_one_fit(fit: LCDMFit, codes: np.ndarray, names: pd.Index) -> pd.DataFrame:
    data = fit.data.with_design(groups=codes.tolist())
    joint = fitting.fit(redeclared(fit.model), data, "em", device=fit.device).listed
    q, credit = joint.model.qmatrix, row_credit(joint).cpu().numpy()
    sums = _sums(joint)[:, np.argsort(joint.problem.cohorts.astype(int))]  # cohorts are sorted as text
    weights = joint.problem.weights[:, None] * np.eye(len(names))[codes]
    answers = abs(joint.data.marks).T @ weights
    steps = tracked(item_rows(joint), "Items")
    rows = [_item_test(sums[own[credit[own] > 0]], answers[own[0]], names) for own in steps]
    table = pd.DataFrame(
        rows, q.by_item.items.rename("item"), ["statistic", "df", "p_value", "kind", "effect", "favours"]
    )
    table.insert(3, "p_holm", holm(table["p_value"].to_numpy(dtype=float)))
    return table


def dif(fit: Fit, groups: Any = None, alpha: float = 0.05, *, information: str = "complete") -> pd.DataFrame:
    """Tests of whether each item is as hard for equally skilled students of every group.

    The model is fitted afresh with shared items, and groups that may differ in what they have mastered. Each answer is
    predicted from the student's others, and score tests ask whether the errors depend on the group.

    Parameters
    ----------
    fit : LCDMFit
        Only its model and its answers are used.
    groups : str, Series or sequence, optional
        A carried column's name, or each student's group. By default the groups that were fitted.
    alpha : float
        The level for all items together, by Holm's method.
    information : {"complete", "items"}
        "items" gives the Wald test of the R package GDINA instead, from a fit to each group alone. It rejects too often
        unless every group is large and the Q-matrix is complete.

    Returns
    -------
    pandas.DataFrame
        By item: the statistic, df and ``kind`` of the stronger of two tests, of a "uniform" gap and of one that is
        "crossing" as skill rises; a p_value that allows for both, and p_holm. ``effect`` is the gap in the expected
        share of full marks at equal skill: the second group's less the first's, in sorted order, or among more groups
        the highest less the lowest. Then the group that the item ``favours``, and flagged. An item is compared between
        the groups that answered it.
    """
    check_share(alpha)
    check_information(information)
    fit = listed_fit(fit, "dif")
    if not fit.problem.structure.priors:
        raise DataError(
            "With fixed tables, a gap in what the groups have mastered would pass for unfair items. Leave out "
            "fixed=True."
        )
    table = (_within_one_fit if information == "complete" else separate_fits.wald_tests)(fit, *_members(fit, groups))
    return table.assign(flagged=table["p_holm"] < alpha)
