"""Stochastic variational inference for any Pyro program."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from probcdm.errors import DataError
from probcdm.inference.density import Density, Gaussian
from probcdm.inference.per_student.minibatch import fit_in_batches, in_batches
from probcdm.inference.protocols import (
    Estimate,
    Problem,
    StudentProblem,
    require_affordable,
    require_prior,
)
from probcdm.numerics.lbfgs import value_and_gradient
from probcdm.program.sites import Values
from probcdm.progress import progress_bar
from probcdm.settings import COUNT, POSITIVE, at_least, changed, check

ROUND = 15  # steps whose ELBO is averaged
RATES = [0.2, 0.1, 0.04]  # the next is taken each time the ELBO levels off


@dataclass(frozen=True)
class SVI:
    """A normal approximation to the posterior, in unconstrained coordinates.

    A program with parameters for each student is fitted in batches of students: each student's parameters
    are integrated out, and shared ones get a point estimate. Any other program gets one normal with a full
    covariance (a diagonal one beyond 1,500 parameters), moved by natural gradients.

    Parameters
    ----------
    draws : int
        How many draws to keep from the one normal.
    max_rounds : int
        It stops sooner once the objective has levelled off at each of several ever smaller steps.
    batch_size : int
        Students in a batch.
    learning_rate : float
        Of the parameters that all students share.
    start : dict of Tensor, optional
        Draws whose last is the start, instead of searching for the mode.
    """

    draws: int = 1000
    max_rounds: int = 200
    batch_size: int = 256
    learning_rate: float = 0.05
    start: Values | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        check(self, draws=at_least(2), max_rounds=COUNT, batch_size=COUNT, learning_rate=POSITIVE)

    def check(self, problem: Problem, prior: bool) -> StudentProblem | None:
        students = in_batches(problem, changed(self, "batch_size", "learning_rate"))
        if students is None:
            require_prior(prior)
            require_affordable(problem)
        elif changed(self, "draws"):
            raise DataError("SVI keeps a normal for each student of this model, and no draws. Leave out draws.")
        return students

    @torch.no_grad()
    def run(self, problem: Problem, prior: bool) -> Estimate:
        info = {"advice": "Raise max_rounds: engine=probcdm.inference.SVI(max_rounds=...)."}
        if (students := self.check(problem, prior)) is not None:
            found = fit_in_batches(students, prior, self, uncertain=True, tolerance=1e-3, max_rounds=self.max_rounds)
            return replace(found, info=found.info | info)
        density = Density(problem)
        guide, rates = density.laplace(self.start), list(RATES)
        history: list[float] = []
        with progress_bar("SVI") as bar:
            while rates and len(history) < self.max_rounds:
                elbo = torch.stack([_improve(guide, density, rates[0]) for _ in range(ROUND)])
                entropy = guide.root.slogdet()[1] if guide.root.ndim == 2 else guide.root.log().sum()
                history.append(float(elbo.mean() + entropy))
                noise = max(float(elbo.diff().std()) / ROUND**0.5, 0.02)
                if len(history) > 1 and history[-1] - history[-2] < noise:
                    rates.pop(0)
                bar.reach(max(1 - len(rates) / len(RATES), len(history) / (len(history) + 2 * len(rates))))
        draws = density.space.values(guide.sample(self.draws))
        return Estimate(draws, not rates, "SVI", history=history, info=info, variational=True)


def _improve(guide: Gaussian, density: Density, rate: float) -> Tensor:
    """One natural-gradient step from mirrored draws. Returns the ELBO less the guide's log-determinant."""
    half = torch.randn_like(guide.mean.expand(16 if density.batched else 3, -1))
    standard = torch.cat([half, -half])
    value, gradient = value_and_gradient(density, guide.place(standard))
    # What is left of the gradient once the guide's own is taken away: zero if the guide is exact.
    left = (guide.pull_back(gradient) + standard).nan_to_num(0, 0, 0)
    guide.mean = guide.place((rate * left.mean(0, keepdim=True)).clamp(-0.5, 0.5))[0]
    if guide.root.ndim == 1:
        guide.root = guide.root * (rate / 2 * (left * standard).mean(0)).clamp(-0.3, 0.3).exp()
    else:
        stretch = left.T @ standard * (rate / 4 / len(left))
        stretch = stretch + stretch.T
        guide.root = guide.root + guide.root @ stretch / (stretch.norm() / 0.7).clamp(min=1)
    return (value + (standard.square() - 1).sum(1) / 2).nanmean()
