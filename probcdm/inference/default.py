"""The engines that run when none is named."""

from __future__ import annotations

from dataclasses import replace

from probcdm.inference.em.gibbs import Gibbs
from probcdm.inference.em.pso import PSOEM
from probcdm.inference.em.step import EMStep, latent_class
from probcdm.inference.gradient.map import MAP
from probcdm.inference.gradient.quasi_newton import QuasiNewton
from probcdm.inference.gradient.svi import SVI
from probcdm.inference.protocols import Estimate, LatentClassProblem, Problem, StudentProblem, suits

FEW, VERY_FEW = 100, 30  # answers for each item parameter
GIBBS_BUDGET = 5e7  # cells of E-step in one chain, at first


def _is_small(problem: LatentClassProblem) -> bool:
    """With nearly as many class proportions as students, their prior would outweigh any but a tiny sample."""
    items, structure = (
        sum(p.shape().numel() for part in problem.parts if part.structural == kind for p in part.priors.values())
        for kind in (False, True)
    )
    return problem.n_answers < items * (FEW if 4 * structure <= problem.n_students else VERY_FEW)


class Default:
    """A search for the mode, and then the posterior where the sample is too small to pin the items down."""

    def run(self, problem: Problem, prior: bool) -> Estimate:
        if isinstance(problem, StudentProblem):
            return (SVI() if problem.pooled else MAP()).run(problem, prior)
        problem = latent_class(problem)
        if not problem.listed:
            return QuasiNewton().run(problem, prior)
        if suits(PSOEM(), problem, prior):
            mode = PSOEM().run(problem, prior)
        else:
            mode = MAP(start=PSOEM().search(EMStep(problem, prior, as_start=True)).draws).run(problem, prior)
        # Without the monotone constraint, a small sample's posterior would swap masters with non-masters.
        return _posterior(problem, mode) if prior and problem.monotone and _is_small(problem) else mode


def _posterior(problem: LatentClassProblem, mode: Estimate) -> Estimate:
    # Gibbs can move a part that has no closed form, but slowly.
    if not (suits(Gibbs(), problem, True) and all(part.exact for part in problem.parts)):
        found = SVI(start=mode.draws).run(problem, True)
    else:
        # Mastery is a mean over the draws, which needs far fewer of them than a parameter's tails do.
        sweeps = int(min(1000, max(250, GIBBS_BUDGET / problem.cost)))
        sampler = Gibbs(
            draws=250, warmup=sweeps // 4, sweeps=sweeps, max_sweeps=16 * sweeps, r_hat=1.05, ess=100, start=mode.draws
        )
        found = sampler.run(problem, True)
    return replace(found, method=f"{mode.method}, then {found.method}", history=mode.history)
