"""The engines that run when none is named."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import torch

from probcdm.inference.density import Density
from probcdm.inference.em.engine import EM
from probcdm.inference.em.gibbs import Gibbs
from probcdm.inference.em.pso import PSOEM
from probcdm.inference.em.step import EMStep, latent_class
from probcdm.inference.gradient.map import MAP
from probcdm.inference.gradient.quasi_newton import QuasiNewton
from probcdm.inference.gradient.svi import SVI
from probcdm.inference.protocols import (
    Engine,
    Estimate,
    FilteredProblem,
    LatentClassProblem,
    Problem,
    StudentProblem,
    Unsuited,
    suits,
)
from probcdm.program.priors import spreads
from probcdm.program.sites import Values, outline

FEW = 200  # answers for each item parameter, below which the mode is too sure
MAX_COST = 4e6  # cells of an E-step that can be afforded hundreds of times
BUDGET = 1.5e8  # cells of E-step over all chains, at first
STARTS_BUDGET = 2**17  # cells of one E-step, over all starts
ERROR, JUDGED = 0.02, 200  # the root mean squared Monte Carlo error of mastery, over up to so many students


def _is_small(problem: LatentClassProblem) -> bool:
    """Whether averaging over the parameters changes mastery."""
    items, structure = (
        sum(p.shape().numel() for part in problem.parts if part.structural == kind for p in part.priors.values())
        for kind in (False, True)
    )
    return problem.n_answers < FEW * items or problem.n_students < 2 * structure


def _has_spreads(problem: Problem) -> bool:
    return bool(spreads({name: site["fn"] for name, site in outline(problem.program, problem.device).items()}))


class Default:
    """The posterior where the sample is small, and else the highest mode."""

    def run(self, problem: Problem, prior: bool) -> Estimate:
        if isinstance(problem, StudentProblem):
            return (SVI() if problem.pooled else MAP()).run(problem, prior)
        if isinstance(problem, FilteredProblem):
            return (SVI() if prior and _has_spreads(problem) else QuasiNewton()).run(problem, prior)
        problem = latent_class(problem)
        if prior and _has_spreads(problem):
            return SVI().run(problem, prior)
        if problem.free_moves and not prior and suits(EM(), problem, prior):
            # They always end on a boundary, where the swarm would fly each time, for little gain.
            return EM(starts=min(8, max(2, STARTS_BUDGET // problem.cost))).run(problem, prior)
        if not problem.listed:
            return QuasiNewton().run(problem, prior)
        # Without the monotone constraint, a small sample's posterior would swap masters with non-masters.
        small, step = prior and problem.monotone and _is_small(problem), EMStep(problem, prior, as_start=True)
        mode = EM().ascend(step) if small or problem.resumed else PSOEM().search(step)
        if not suits(EM(), problem, prior):
            mode = MAP(start=mode.draws).run(problem, prior)
        if not small or problem.cost > MAX_COST:
            return mode
        found = _posterior(step, mode.draws)
        return replace(found, method=f"{mode.method}, then {found.method}", history=mode.history)


def with_spreads(engine: Engine, problem: Problem, prior: bool) -> Engine:
    """An engine that climbs holds each spread as it starts, so it starts from the posterior's medians."""
    climbs = isinstance(engine, EM | MAP | QuasiNewton)
    if not (climbs and prior and isinstance(problem, LatentClassProblem) and _has_spreads(problem)):
        return engine
    engine = cast(EM, engine)
    if engine.start is not None or not suits(engine, problem, prior):
        return engine
    if getattr(engine, "starts", 1) > 1:
        raise Unsuited("a spread is learnt from one start, so leave out starts")
    draws, space = SVI().run(problem, prior).draws, Density(problem).space
    return replace(engine, start=space.values(space.point(draws).median(0, keepdim=True).values))


def _posterior(step: EMStep, start: Values) -> Estimate:
    problem = step.problem
    # Gibbs can move a part that has no closed form, but slowly.
    if not (suits(Gibbs(), problem, True) and all(part.exact for part in problem.parts)):
        return SVI(start=start).run(problem, True)
    total = BUDGET / problem.cost
    chains = int(min(8, max(4, total / 250)))
    sweeps = int(min(400, max(120, total / chains)))

    def settled(draws: Values) -> bool:
        """Mastery is a mean over the draws, which needs far fewer of them than a parameter's tails do."""
        each = [problem.mastery({name: value[c] for name, value in draws.items()}, JUDGED) for c in range(chains)]
        return bool((torch.stack(each).var(0).mean() / chains).sqrt() < ERROR)

    return Gibbs(chains, 1600 // chains, sweeps // 5, sweeps, 16 * sweeps, start=start).sample(step, settled)
