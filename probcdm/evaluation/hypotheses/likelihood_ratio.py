"""Likelihood-ratio tests of nested LCDMs, by chi-square or by parametric bootstrap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
import torch

from probcdm.errors import DataError
from probcdm.evaluation.hypotheses.nesting import why_not_nested
from probcdm.evaluation.latent import (
    listed_fit,
    pattern_shares,
)
from probcdm.evaluation.printing import Printed, one_row
from probcdm.evaluation.refits import refit, start_from
from probcdm.evaluation.scores.comparison import same_answers
from probcdm.evaluation.significance import chi_square
from probcdm.inference import EM
from probcdm.marginal.protocols import LEAST_SHARE
from probcdm.models import LCDM
from probcdm.parallel import each
from probcdm.program.sites import Values
from probcdm.result import Fit, LCDMFit
from probcdm.runtime import isolated
from probcdm.simulation import simulate

REPLICATES = 500


@dataclass(frozen=True, repr=False)
class LikelihoodRatio(Printed):
    """A likelihood-ratio test. A small p-value speaks against the restricted model.

    Attributes
    ----------
    statistic : float
        Twice the gap between the maxima of the log-likelihoods.
    df : int
        The gap between the numbers of identified parameters.
    p_value : float
    method : str
        "chi-square" or "bootstrap".
    replicates : numpy.ndarray
        The bootstrap's statistics.
    """

    statistic: float
    df: int
    p_value: float
    method: str
    replicates: np.ndarray = field(repr=False)

    def tables(self) -> dict[str, pd.DataFrame]:
        row = {"statistic": self.statistic, "df": self.df, "p_value": self.p_value}
        by = f"{len(self.replicates)} bootstrap replicates" if len(self.replicates) else self.method
        return {f"Likelihood-ratio test, by {by}": one_row(row)}


def check_replicates(number: int, name: str = "bootstrap", least: int = 1) -> None:
    if not isinstance(number, int | np.integer) or number < least:
        raise DataError(f"{name} must be a whole number of {least} or more, not {number!r}.")


def seeds(seed: int | None, number: int) -> list[int]:
    return np.random.SeedSequence(seed).generate_state(number).tolist()


def ratio(restricted: LCDMFit, full: LCDMFit) -> float:
    return max(2 * (full.log_likelihood - restricted.log_likelihood), 0.0)


def _replicate(null: LCDMFit, starts: Sequence[tuple[LCDM, Values]], seed: int) -> list[float]:
    data, maxima = simulate(null, null.data, seed, device=null.device).truth.data, []
    with isolated(0, null.device, progress=False), torch.no_grad():
        for model, start in starts:
            problem = model.bind(data, null.device)
            maxima.append(float(problem.expect(EM(start=start).run(problem, False).draws)[0]))
    return [max(2 * (own - maxima[0]), 0.0) for own in maxima[1:]]


def bootstrap_ratios(
    null: LCDMFit, fuller: Sequence[LCDMFit], number: int, seed: int | None, jobs: int | None
) -> np.ndarray:
    """(number, fuller) ratios on answers simulated from ``null``, with its weights, groups and missing answers."""
    with isolated(0, null.device):
        starts = [(fit.model, start_from(null, fit.problem)) for fit in (null, *fuller)]
    return np.array(list(each(partial(_replicate, null, starts), seeds(seed, number), jobs, "Bootstrap", null.device)))


def bootstrap_p(statistic: np.ndarray | float, replicates: np.ndarray) -> np.ndarray:
    return (1 + (replicates >= statistic).sum(axis=0)) / (1 + len(replicates))


def bootstrap_test(null: LCDMFit, full: LCDMFit, number: int, seed: int | None, jobs: int | None) -> LikelihoodRatio:
    statistic, replicates = ratio(null, full), bootstrap_ratios(null, [full], number, seed, jobs)[:, 0]
    df = full.n_parameters - null.n_parameters
    return LikelihoodRatio(statistic, df, float(bootstrap_p(statistic, replicates)), "bootstrap", replicates)


def likelihood_ratio_test(
    restricted: Fit, full: Fit, bootstrap: int | None = None, *, seed: int | None = 0, jobs: int | None = None
) -> LikelihoodRatio:
    """Test an LCDM against a fuller one that contains it, each at the maximum of its likelihood.

    Parameters
    ----------
    restricted, full : LCDMFit
        Fits to the same answers, with the same weights.
    bootstrap : int, optional
        Data sets to simulate from the restricted fit, or 0 for the chi-square. By default the chi-square is
        used, unless a hierarchy or sampling weights make it wrong: then there are 500.
    seed, jobs : int, optional
        The bootstrap's seed and number of processes.

    Returns
    -------
    LikelihoodRatio

    Raises
    ------
    DataError
        If the declarations do not show that the models are nested. A rule or structure of your own is taken on trust.
    """
    null, wide = (listed_fit(fit, "likelihood_ratio_test") for fit in (restricted, full))
    weights = [np.sort(fit.weights) for fit in (null, wide)]
    if not same_answers(null.data, wide.data) or not np.allclose(weights[0], weights[1]):
        raise DataError("The two fits were made on different answers or weights. Fit both to the same.")
    reason = why_not_nested(null, wide)
    df = 0 if reason else wide.n_parameters - null.n_parameters
    if df < 1:
        raise DataError(
            f"The first model is not a restriction of the second: {reason or 'it has no fewer parameters'}. Put "
            "the simpler fit first, or use compare(), whose AIC and BIC need no nesting."
        )
    if bootstrap is None:
        fewer, more = (int((pattern_shares(fit) > 2 * LEAST_SHARE).sum()) for fit in (null, wide))  # not ruled out
        irregular = fewer < more or np.ptp(weights[0]) > 0
        bootstrap = REPLICATES if irregular else 0
    check_replicates(bootstrap, least=0)
    if bootstrap and len(null.problem.cohorts) != len(wide.problem.cohorts):
        raise DataError("The bootstrap needs both fits to have the same groups. Refit one, or pass bootstrap=0.")
    null, wide = null.maximum, wide.maximum
    if wide.log_likelihood < null.log_likelihood:  # a local maximum
        wide = refit(null, wide.model, wide.data)
    if bootstrap:
        return bootstrap_test(null, wide, bootstrap, seed, jobs)
    statistic = ratio(null, wide)
    return LikelihoodRatio(statistic, df, float(chi_square(statistic, df)), "chi-square", np.zeros(0))
