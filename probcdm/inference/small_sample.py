"""Going on from the mode to the posterior, where the sample is too small to pin the items down."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from probcdm.inference.gibbs import Gibbs
from probcdm.inference.protocols import Estimate
from probcdm.inference.svi import SVI

FEW_ANSWERS = 50  # for each item parameter
GIBBS_BUDGET = 2e9  # cells of E-step in one chain


def small_sample_posterior(problem: Any, mode: Estimate, n_answers: int) -> Estimate:
    """Draws by Gibbs where the parts allow it and else by SVI; or the mode, where the sample is large."""
    items = [prior for part in problem.parts if not part.structural for prior in part.priors.values()]
    if n_answers >= FEW_ANSWERS * sum(prior.shape().numel() for prior in items):
        return mode
    if Gibbs.refusal(problem, True):
        found = SVI(start=mode.draws).run(problem, True)
    else:
        # Mastery is a mean over the draws, which needs far fewer of them than a parameter's tails do.
        sweeps = int(min(16_000, max(250, GIBBS_BUDGET / problem.cost)))
        found = Gibbs(draws=250, max_sweeps=sweeps, r_hat=1.05, ess=100, start=mode.draws).run(problem, True)
    return replace(found, method=f"{mode.method}, then {found.method}", history=mode.history)
