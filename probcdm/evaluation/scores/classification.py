"""How far the classifications can be trusted, and how much each item adds to them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from probcdm.errors import DataError
from probcdm.evaluation.latent import expected_credit, listed_fit, overall_shares, success_table
from probcdm.evaluation.printing import Printed
from probcdm.progress import tracked
from probcdm.result import Fit

BLOCK = 2**22  # cells of a table of students by patterns


@dataclass(frozen=True, repr=False)
class Reliability(Printed):
    """Classification accuracy and consistency.

    Attributes
    ----------
    accuracy : float
        The expected share of students whose whole pattern is right.
    consistency : float
        The chance that two patterns drawn from one student's posterior agree.
    attributes : pandas.DataFrame
        The same two figures for each attribute.
    patterns : pandas.Series
        For each pattern, the expected share of its students who are placed in it.
    """

    accuracy: float
    consistency: float
    attributes: pd.DataFrame
    patterns: pd.Series

    def tables(self) -> dict[str, pd.DataFrame]:
        whole = pd.DataFrame({"accuracy": self.accuracy, "consistency": self.consistency}, ["whole pattern"])
        return {"Classification": pd.concat([self.attributes, whole])}


def reliability(fit: Fit, by: str = "profile") -> Reliability:
    """Classification accuracy and consistency, from the posteriors of the students who gave an answer.

    A fit with many draws is judged by posteriors averaged over them, which allows for uncertain parameters.

    Parameters
    ----------
    fit : LCDMFit
    by : {"profile", "mastery"}
        Classify by the most probable pattern (MAP), or by each mastery probability against one half (EAP).

    Returns
    -------
    Reliability
    """
    fit = listed_fit(fit, "reliability")
    if by not in ("profile", "mastery"):
        raise DataError(f"by must be 'profile' or 'mastery', not {by!r}.")
    data, patterns = fit.data, fit.model.patterns
    weights = fit.problem.weights * data.counted
    weights = weights / weights.sum()
    bits = patterns.astype(float)
    placed, shares, attributes, agreement = np.zeros(len(bits)), np.zeros(len(bits)), np.zeros((2, len(bits.T))), 0.0
    runs = np.array_split(np.arange(len(data)), min(len(data), 1 + len(data) * len(bits) // BLOCK))
    for run in tracked(runs, "Reliability"):
        some = data if len(run) == len(data) else data.take(run)
        posterior, weight = fit.pattern_probabilities(some).to_numpy(), weights[run]
        mastery = posterior @ bits
        if by == "profile":
            chosen = posterior.argmax(axis=1)
            called, exists = patterns[chosen], True
        else:  # the nearest pattern is the one called, unless a hierarchy rules that out
            called = mastery > 0.5
            chosen = ((2.0 * called - 1) @ bits.T).argmax(axis=1)
            exists = (patterns[chosen] == called).all(axis=1)
        placed += np.bincount(chosen, weight * exists * posterior[np.arange(len(run)), chosen], len(bits))
        shares += weight @ posterior
        agreement += weight @ np.einsum("nc,nc->n", posterior, posterior)
        attributes += [weight @ np.where(called, mastery, 1 - mastery), weight @ (1 - 2 * mastery * (1 - mastery))]
    return Reliability(
        float(placed.sum()),
        float(agreement),
        pd.DataFrame(attributes.T, fit.model.qmatrix.attributes.rename("attribute"), ["accuracy", "consistency"]),
        pd.Series(placed / shares.clip(1e-300), pd.Index(fit.model.names(patterns), name="pattern"), name="accuracy"),
    )


def discrimination(fit: Fit) -> pd.DataFrame:
    """How well each item separates masters from others.

    Returns
    -------
    pandas.DataFrame
        By item: ``none`` and ``all``, the chance of a right answer with none and with all of the item's
        attributes; ``discrimination``, the gap between them; and ``gdi``, the variance of that chance in the
        population (the G-DINA discrimination index). With partial credit, of the expected share of full marks.
    """
    fit = listed_fit(fit, "discrimination")
    success = expected_credit(fit, success_table(fit)).cpu().numpy()
    shares = overall_shares(fit).cpu().numpy()
    low, high = success[fit.model.classes[[0, -1]]]
    table = np.stack([high - low, shares @ (success - shares @ success) ** 2, low, high], axis=1)
    return pd.DataFrame(table, fit.model.qmatrix.by_item.items.rename("item"), ["discrimination", "gdi", "none", "all"])
