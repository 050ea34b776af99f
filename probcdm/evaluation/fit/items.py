"""Whether each item behaves as the model says."""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probcdm.evaluation.latent import (
    NEAR_END,
    class_counts,
    distinct,
    left_out,
    listed_fit,
    member,
    squared_weights,
    success_table,
)
from probcdm.evaluation.significance import check_share, chi_square_table, wald
from probcdm.result import Fit, LCDMFit


def item_fit(fit: Fit, alpha: float = 0.05, tolerance: float = 0.05) -> pd.DataFrame:
    """The size and the significance of each item's misfit, at the maximum of the likelihood.

    The test predicts each answer from the student's other answers. It is the score test of whether the errors
    still depend on the attributes or on the share of other answers that are right. The tests of an item's steps add up.

    Parameters
    ----------
    fit : LCDMFit
    alpha : float
        The level for all items together, by Holm's method.
    tolerance : float
        An item whose rmsea is smaller is not flagged, however significant.

    Returns
    -------
    pandas.DataFrame
        By item: ``rmsea``, the root mean squared gap between the classes' observed and fitted success rates;
        statistic, df, p_value, p_holm and flagged.
    """
    check_share(alpha)
    best = listed_fit(fit, "item_fit").maximum
    (right, seen), q = class_counts(best), best.model.qmatrix
    gap = (right - seen * success_table(best)).square() / seen.clamp(min=1e-300)
    by_row = *zip(*_score_tests(best), strict=True), gap.sum(0).cpu().numpy(), seen.sum(0).cpu().numpy()
    statistic, df, squares, answers = (np.bincount(q.owner, np.asarray(own)) for own in by_row)
    table = chi_square_table(np.stack([statistic, df], 1), q.by_item.items.rename("item"))
    table.insert(0, "rmsea", np.sqrt(squares / np.where(answers > 0, answers, np.nan)))
    table["flagged"] = (table["p_holm"] < alpha) & (table["rmsea"] >= tolerance)
    return table


def _class_mastery(fit: LCDMFit) -> Tensor:
    """(classes, attributes) the share of each class's patterns that have each attribute."""
    means = pd.DataFrame(fit.model.patterns).groupby(fit.model.classes).mean()
    return torch.tensor(means.to_numpy(), device=fit.device)


def _score_tests(fit: LCDMFit) -> list[tuple[float, int]]:
    success, mastery = success_table(fit).clamp(NEAR_END, 1 - NEAR_END), _class_mastery(fit)
    weights, squares = distinct(fit).weight, squared_weights(fit)
    groups = [fit.model.groups_of(j) for j in range(success.shape[1])]
    sums: dict[int, Tensor] = {}
    for j, rows, right, others, rest, _ in left_out(fit):
        inside = torch.nn.functional.one_hot(member(fit)[:, j] - groups[j].start, groups[j].stop - groups[j].start)
        x, p = torch.cat([others @ torch.cat([inside, mastery], 1), rest[:, None]], 1), others @ success[:, j]
        scaled, weight = x.T / (p * (1 - p)), weights[rows]
        parts = [(scaled * weight) @ x, (scaled * squares[rows]) @ x, scaled @ (weight * (right - p))[:, None]]
        sums[j] = torch.cat(parts, 1) + sums.get(j, 0)
    return [_beyond_groups(sums[j].cpu().numpy(), own.stop - own.start) for j, own in enumerate(groups)]


def _beyond_groups(sums: np.ndarray, n_groups: int) -> tuple[float, int]:
    """From the information, the score's variance and the score, side by side, with the item's groups first."""
    information, variance, score = np.split(sums, [len(sums), 2 * len(sums)], axis=1)
    slopes = information[n_groups:, :n_groups] @ np.linalg.pinv(information[:n_groups, :n_groups], 1e-12)
    partial = np.hstack([-slopes, np.eye(len(slopes))])
    eigenvalues, axes = np.linalg.eigh(partial @ variance @ partial.T)
    new = eigenvalues > 1e-7 * variance.diagonal().max()
    return wald(partial @ score[:, 0], axes[:, new] * np.sqrt(eigenvalues[new]))
