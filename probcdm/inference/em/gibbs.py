"""Gibbs sampling of latent classes and conjugate parts, with all chains in one batch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from probcdm.inference.diagnostics import Mixing
from probcdm.inference.em.pso import PSOEM
from probcdm.inference.em.step import EMStep, latent_class
from probcdm.inference.protocols import (
    Estimate,
    Problem,
    Unsuited,
    checked_start,
    require_affordable,
    require_prior,
)
from probcdm.program.priors import log_prior
from probcdm.program.sites import Values
from probcdm.progress import progress_bar
from probcdm.settings import ABOVE_ONE, COUNT, NOT_NEGATIVE, at_least, check

MAX_CELLS = 2**24  # of the draws kept


@dataclass(frozen=True)
class Gibbs:
    """Draws every student's class, then every part given the classes. Chains start at the mode.

    It suits the rules lcdm, dina and dino with a saturated, independent or network structure. It
    doubles the length of its chains until they pass the diagnostics.

    Parameters
    ----------
    chains : int
    draws : int
        The most to keep of each chain; longer chains are thinned.
    warmup : int
        Sweeps that are left out.
    sweeps, max_sweeps : int
        The length of the chains at first, and at most.
    r_hat, ess : float
        It has converged when every parameter has a lower R-hat and a higher bulk effective sample size.
    start : dict of Tensor, optional
        Draws whose last is the start, instead of searching for the mode.
    """

    chains: int = 12
    draws: int = 500
    warmup: int = 150
    sweeps: int = 500
    max_sweeps: int = 128_000
    r_hat: float = 1.01
    ess: float = 400
    start: Values | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        check(self, chains=COUNT, draws=at_least(8), warmup=at_least(0), sweeps=at_least(8), max_sweeps=at_least(8))
        check(self, r_hat=ABOVE_ONE, ess=NOT_NEGATIVE)

    def check(self, problem: Problem, prior: bool) -> EMStep:
        step = EMStep(latent_class(problem), prior)
        if not all(part.conjugate for part in step.problem.parts):
            raise Unsuited("it needs conjugate parts (lcdm, dina or dino; saturated, independent or a network)")
        if step.problem.weighted:
            raise Unsuited("it draws a class for each student, so it cannot weight them")
        require_prior(prior)
        require_affordable(problem)
        return step

    def run(self, problem: Problem, prior: bool) -> Estimate:
        return self.sample(self.check(problem, prior))

    @torch.no_grad()
    def sample(self, step: EMStep, enough: Callable[[Values], bool] | None = None) -> Estimate:
        """``enough`` judges draws (chains, n, ...) in place of R-hat and the effective sample size."""
        problem, start = step.problem, self.start or PSOEM().search(step).draws
        start = checked_start(start, step.priors, problem.device, whole=True)
        values = {name: value[-1:].expand(self.chains, *value.shape[1:]) for name, value in start.items()}
        most = min(self.draws, max(100, MAX_CELLS // sum(value.numel() for value in values.values())))
        # One block for all draws: small tensors kept between large passing ones would fragment the heap.
        store = {name: value.new_empty(self.chains, most + 1, *value.shape[1:]) for name, value in values.items()}
        log_likelihoods = next(iter(store.values())).new_empty(self.chains, most + 1)
        sweeps, goal, every = -self.warmup, min(self.sweeps, self.max_sweeps), 1
        with progress_bar("Gibbs") as bar:
            while True:
                while goal // every > most:
                    for table in (log_likelihoods, *store.values()):
                        table[:, : (most + 1) // 2] = table[:, 1::2].clone()
                    every *= 2
                first = sweeps
                bar.stage(1 if goal == self.max_sweeps else 0.5)
                while sweeps < goal:
                    log_likelihood, counts = problem.impute(values)
                    sweeps += 1
                    if sweeps > 0 and sweeps % every == 0:
                        log_likelihoods[:, sweeps // every - 1] = log_likelihood
                        for name, value in values.items():
                            store[name][:, sweeps // every - 1] = value
                    for part, own in zip(problem.parts, counts, strict=True):
                        values = values | part.draw(values, own)
                    bar.reach((sweeps - first) / (goal - first))
                draws = {name: table[:, : sweeps // every] for name, table in store.items()}
                mixing = Mixing.of({k: v for part in problem.parts for k, v in part.watched(draws).items()})
                converged = enough(draws) if enough else mixing.passes(self.r_hat, self.ess)
                if converged or sweeps >= self.max_sweeps:
                    break
                goal = min(2 * goal, self.max_sweeps)
        advice = f"{mixing}. Run longer, with engine=probcdm.inference.Gibbs(max_sweeps=...), or use a simpler rule."
        return Estimate(
            {name: value.flatten(0, 1) for name, value in draws.items()},
            converged,
            "Gibbs",
            chains=self.chains,
            stats={"lp": (log_likelihoods[:, : sweeps // every] + log_prior(step.priors, draws)).flatten()},
            info={"r_hat": mixing.r_hat, "ess": mixing.ess, "sweeps": sweeps, "advice": advice},
        )
