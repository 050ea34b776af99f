"""Going on from the mode to the posterior, where the sample is too small to pin the items down."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from probcdm.inference.em.gibbs import Gibbs
from probcdm.inference.gradient.svi import SVI
from probcdm.inference.protocols import Estimate

FEW, VERY_FEW = 100, 30  # answers for each item parameter
GIBBS_BUDGET = 5e7  # cells of E-step in one chain, at first


def _is_small(problem: Any, n_answers: int) -> bool:
    """With nearly as many class proportions as students, their prior would outweigh any but a tiny sample."""
    items, structure = (
        sum(p.shape().numel() for part in problem.parts if part.structural == kind for p in part.priors.values())
        for kind in (False, True)
    )
    return n_answers < items * (FEW if 4 * structure <= problem.n_students else VERY_FEW)


def small_sample_posterior(problem: Any, mode: Estimate, n_answers: int) -> Estimate:
    """Draws by Gibbs where the parts allow it and else by SVI; or the mode, where the sample is large."""
    if not _is_small(problem, n_answers):
        return mode
    # Gibbs can move a part that has no closed form, but slowly.
    if Gibbs.refusal(problem, True) or not all(part.exact for part in problem.parts):
        found = SVI(start=mode.draws).run(problem, True)
    else:
        # Mastery is a mean over the draws, which needs far fewer of them than a parameter's tails do.
        sweeps = int(min(1000, max(250, GIBBS_BUDGET / problem.cost)))
        sampler = Gibbs(
            draws=250, warmup=sweeps // 4, sweeps=sweeps, max_sweeps=16 * sweeps, r_hat=1.05, ess=100, start=mode.draws
        )
        found = sampler.run(problem, True)
    return replace(found, method=f"{mode.method}, then {found.method}", history=mode.history)
