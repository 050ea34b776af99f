"""Gibbs sampling of latent classes and conjugate parts, with all chains in one batch."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch

from probcdm.inference.diagnostics import Mixing
from probcdm.inference.em.pso import PSOEM
from probcdm.inference.protocols import Estimate, Values, require
from probcdm.inference.space import log_prior
from probcdm.runtime import progress_bar

MAX_CELLS = 2**24  # of the draws kept


@dataclass(frozen=True)
class Gibbs:
    """Draws every student's class, then every part given the classes. Chains start at the mode.

    It suits the rules lcdm, dina and dino with a saturated, independent or small network structure. It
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
        One draw to start from, instead of searching for the mode.
    """

    chains: int = 4
    draws: int = 1000
    warmup: int = 250
    sweeps: int = 1000
    max_sweeps: int = 128_000
    r_hat: float = 1.01
    ess: float = 400
    start: Values | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.chains < 1 or min(self.draws, self.sweeps, self.max_sweeps) < 8:
            raise ValueError("Gibbs needs at least one chain, and at least 8 draws and sweeps.")

    @staticmethod
    def refusal(problem: Any, prior: bool) -> str | None:
        if not hasattr(problem, "impute") or not all(part.conjugate for part in problem.parts):
            return "it needs conjugate parts (lcdm, dina or dino; saturated, independent or a small network)"
        if problem.weighted:
            return "it draws a class for each student, so it cannot weight them"
        return None if prior else "a posterior needs the prior"

    @torch.no_grad()
    def run(self, problem: Any, prior: bool) -> Estimate:
        require(self, problem, prior)
        start = self.start or PSOEM().run(problem, True).draws
        values = {name: value.expand(self.chains, *value.shape[1:]) for name, value in start.items()}
        most = min(self.draws, max(100, MAX_CELLS // sum(value.numel() for value in values.values())))
        # One block for all draws: small tensors kept between large passing ones would fragment the heap.
        store = {name: value.new_empty(self.chains, most + 1, *value.shape[1:]) for name, value in values.items()}
        heights = next(iter(store.values())).new_empty(self.chains, most + 1)
        sweeps, goal, every = -self.warmup, min(self.sweeps, self.max_sweeps), 1
        with progress_bar("Gibbs") as bar:
            while True:
                while goal // every > most:
                    for table in (heights, *store.values()):
                        table[:, : (most + 1) // 2] = table[:, 1::2].clone()
                    every *= 2
                while sweeps < goal:
                    log_likelihood, counts = problem.impute(values)
                    sweeps += 1
                    if sweeps > 0 and sweeps % every == 0:
                        heights[:, sweeps // every - 1] = log_likelihood
                        for name, value in values.items():
                            store[name][:, sweeps // every - 1] = value
                    for part, own in zip(problem.parts, counts, strict=True):
                        values = values | part.draw(values, own)
                    bar.update()
                draws = {name: table[:, : sweeps // every] for name, table in store.items()}
                mixing = Mixing.of(draws)
                if mixing.passes(self.r_hat, self.ess) or sweeps >= self.max_sweeps:
                    break
                goal = min(2 * goal, self.max_sweeps)
        advice = f"{mixing}. Run longer, with engine=probcdm.inference.Gibbs(max_sweeps=...), or use a simpler rule."
        return Estimate(
            {name: value.flatten(0, 1) for name, value in draws.items()},
            mixing.passes(self.r_hat, self.ess),
            "Gibbs",
            chains=self.chains,
            stats={"lp": (heights[:, : sweeps // every] + log_prior(problem.priors, draws)).flatten()},
            info={"r_hat": mixing.r_hat, "ess": mixing.ess, "sweeps": sweeps, "advice": advice},
        )
