"""Whether each item behaved alike at every occasion."""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch
from scipy.linalg import block_diag

from probcdm.errors import DataError
from probcdm.evaluation.significance import check_share, chi_square_table
from probcdm.models.temporal.transition.sittings import occasions_of, side_by_side
from probcdm.progress import tracked
from probcdm.result import Fit, TransitionFit, posteriors

LEAST = 1.0  # information, in a direction that is tested: the chi-square needs an expected count of about one


def _moments(fit: TransitionFit) -> tuple[np.ndarray, np.ndarray]:
    """For each answer: its chance of being right given the student's others, and that chance's two slopes.

    They are in the item's log-odds for those who lack its attributes, and for those who hold them.
    """
    chances, share = fit.mean_tables.answers.exp(), torch.cat([groups.share for groups in fit.problem.groups])
    (p, q), log = chances[0], fit.data.log()
    by_group = torch.stack([p + q, p, p * q * (1 - share), p * q * share])
    # Dividing by the answer's own likelihood takes it out of the posterior.
    either = torch.cat([by_group / p, by_group / q])[None]
    found = np.empty((len(log), 4))
    for run in tracked(posteriors.runs(len(fit.data), 8 * len(fit.occasions) * len(fit.data.items)), "Students"):
        own, some = (log.student >= run[0]) & (log.student <= run[-1]), fit.data.take(run)
        means = posteriors.by_student(fit.problem, fit.mean_tables, side_by_side(some), lambda x: x.item_means(either))
        right, wrong = np.split(means[some.log().student, some.log().occasion, :, some.log().item], 2, axis=1)
        found[own] = np.where(log.right[own, None], right, wrong)
    return (found[:, 1] / found[:, 0]).clip(1e-9, 1 - 1e-9), found[:, 2:] / found[:, :1]


def _score_test(scores: np.ndarray, information: np.ndarray, variance: np.ndarray) -> tuple[float, int]:
    """From each occasion's score (T, 2), with its information and variance (T, 2, 2). What all share is taken out."""
    shared = information.reshape(-1, 2) @ np.linalg.pinv(information.sum(axis=0))
    contrast = np.eye(scores.size) - np.tile(shared, len(scores))
    sizes, axes = np.linalg.eigh(contrast @ block_diag(*variance) @ contrast.T)
    tested = sizes > LEAST
    return float((np.square(contrast @ scores.ravel() @ axes[:, tested]) / sizes[tested]).sum()), int(tested.sum())


def item_drift(fit: Fit, alpha: float = 0.05) -> pd.DataFrame:
    """Score tests of whether each item stayed the same, as a transition model assumes.

    The alternative lets the item's log-odds move at each occasion, for those who lack its attributes and for those who
    hold them. Each item is judged against the others, so a drift of them all passes for growth in part.

    Parameters
    ----------
    fit : TransitionFit
    alpha : float
        The level for all items together, by Holm's method.

    Returns
    -------
    pandas.DataFrame
        By item: statistic, df, p_value and p_holm; ``effect``, the gap between two occasions in how far its share of
        right answers exceeds what the students' other answers predict; the occasion at which it was ``easiest``; and
        flagged. An item that was set only once, or has too few answers, is not tested.
    """
    check_share(alpha)
    if not isinstance(fit, TransitionFit):
        raise DataError("item_drift compares occasions, so it takes a fit of pc.Transition. For groups, use dif.")
    if len(fit.data.items) > len(fit.model.qmatrix.by_item.items):
        raise DataError(
            "item_drift takes items that are right or wrong. Fit the answers cut at half marks, and test those."
        )
    log, (chance, slopes) = fit.data.log(), _moments(fit)
    weight, spread, residual = fit.weights[log.student], chance * (1 - chance), log.right - chance

    def totals(terms: np.ndarray) -> np.ndarray:
        """(J, T, ...) from (answers, ...)."""
        found = np.zeros((len(fit.data.items), len(fit.occasions), *terms.shape[1:]))
        np.add.at(found, (log.item, occasions_of(fit.data)[0]), terms)
        return found

    weighted = slopes * (weight / spread)[:, None]
    products = weighted[:, :, None] * slopes[:, None]
    sums = totals(weighted * residual[:, None]), totals(products), totals(products * weight[:, None, None])
    table = chi_square_table([_score_test(*own) for own in zip(*sums, strict=True)], fit.model.qmatrix.row_index)
    seen, tested = totals(weight), table["df"] > 0
    excess = np.ma.masked_where(seen == 0, totals(weight * residual) / seen.clip(1e-300))
    table["effect"] = np.where(tested, excess.max(axis=1) - excess.min(axis=1), np.nan)
    table["easiest"] = np.where(tested, fit.occasions.astype(str)[excess.argmax(axis=1)], "")
    table["flagged"] = table["p_holm"] < alpha
    return table
