"""Hybrid PSO-EM exactly as in Figure 1 of Jiang, Zhan and Shi. Numbers in comments are its steps."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from probcdm.inference.em.engine import FLOAT32_TOLERANCE, squarem
from probcdm.inference.em.search import holds_probabilities
from probcdm.inference.em.step import EMStep, latent_class
from probcdm.inference.protocols import (
    Estimate,
    LatentClassProblem,
    Problem,
    Unsuited,
    require_affordable,
    require_peak,
)
from probcdm.program.sites import Values
from probcdm.progress import progress_bar
from probcdm.settings import COUNT, NOT_NEGATIVE, at_least, check


def velocity_update(inertia: float, velocity: Tensor, x: Tensor, own: Tensor, leader: Tensor, pulls: Tensor) -> Tensor:
    """Eq. 4, where ``pulls`` stacks c1 r1 and c2 r2."""
    return inertia * velocity + pulls[0] * (own - x) + pulls[1] * (leader - x)


@dataclass(frozen=True)
class PublishedPSOEM:
    """The published swarm, in which a velocity move replaces the items' M-step.

    It is here for study: it seldom improves on the particle that it starts from EM. The first four
    defaults are the paper's, which gives no value for the last three.

    Parameters
    ----------
    particles : int
    c1, c2 : float
        The pull toward a particle's own best point, and toward the swarm's.
    inertia : (float, float)
        The inertia weight at the first iteration and at the last.
    iterations : int
        Stop after this many.
    variance : float
        Or stop when the variance of the particles' best log-likelihoods falls below this.
    violations : int
        A particle mutates once it has broken the constraints more than this many times.
    """

    particles: int = 100
    c1: float = 1.5
    c2: float = 1.5
    inertia: tuple[float, float] = (0.9, 0.4)
    iterations: int = 200
    variance: float = 0.01
    violations: int = 3

    def __post_init__(self) -> None:
        check(self, particles=COUNT, iterations=COUNT, violations=at_least(0))
        check(self, c1=NOT_NEGATIVE, c2=NOT_NEGATIVE, variance=NOT_NEGATIVE)
        for weight in self.inertia:
            NOT_NEGATIVE.require("Each inertia", weight)

    @torch.no_grad()
    def run(self, problem: Problem, prior: bool) -> Estimate:
        require_affordable(problem)
        step = EMStep(latent_class(problem), prior)
        require_peak(step.problem, prior)
        items = _ItemCoordinates(step.problem)
        starts = step.starts(self.particles)  # 3
        em = squarem(step, starts[:1], 5000, FLOAT32_TOLERANCE)
        values = step.space.result(torch.cat([em.x, starts[1:]]))
        x = items.point(values)
        velocity = torch.rand_like(x) - 0.5  # 4
        broken = torch.zeros_like(x[:, 0])  # 5
        best, (best_values, fitness, _) = x, self._judge(step, items, values, x)  # 6, 7
        history = [fitness.max()]
        with progress_bar("Published PSO-EM", self.iterations) as bar:
            while len(history) <= self.iterations and fitness.var(correction=0) > self.variance:  # 9
                leader = best[fitness.argmax(0, keepdim=True)]  # 8, 28
                inertia = self.inertia[0] - (self.inertia[0] - self.inertia[1]) * len(history) / self.iterations  # 10
                mutate = (broken > self.violations)[:, None]  # 12
                half = torch.rand_like(x).argsort(1) < x.shape[1] // 2
                x = best.where(half, leader).where(mutate, x)  # 13
                velocity = (torch.rand_like(x) - 0.5).where(mutate, velocity)  # 14
                broken = broken * ~mutate[:, 0]  # 15
                pulls = x.new_tensor([self.c1, self.c2]).view(2, 1, 1) * torch.rand_like(x[:, :1].expand(2, -1, 1))
                velocity = velocity_update(inertia, velocity, x, best, leader, pulls)  # 18
                x = x + velocity
                values, objective, violated = self._judge(step, items, values, x)  # 20-23
                broken = broken + violated
                better = objective > fitness  # 25
                best, fitness = x.where(better[:, None], best), objective.fmax(fitness)
                for name, value in values.items():
                    best_values[name] = value.where(better.view(-1, *[1] * (value.ndim - 1)), best_values[name])
                history.append(fitness.max())
                bar.update()
        winner = fitness.argmax(0, keepdim=True)
        return Estimate(
            step.space.result(step.space.point({name: value[winner] for name, value in best_values.items()})),
            bool(fitness.var(correction=0) <= self.variance),
            "published PSO-EM",
            history=torch.stack(history).tolist(),
            info={"iterations": len(history) - 1, "advice": "The particles never agreed: use engine='pso-em'."},
        )

    def _judge(self, step: EMStep, items: _ItemCoordinates, values: Values, x: Tensor) -> tuple[Values, Tensor, Tensor]:
        """The values at ``x`` with class proportions updated (Eq. 5), their objective, and any violation."""
        problem = step.problem
        values = values | items.values(x)
        counts = problem.expect(values, True)[1]
        for part, own in zip(problem.parts, counts, strict=True):
            if part.structural:
                values = values | part.maximise(values, own, step.prior)
        objective = step.objective(values, problem.expect(values, True)[0]).nan_to_num(-torch.inf)
        inside = torch.stack([prior.support.check(values[name]) for name, prior in items.priors.items()]).all(0)
        return values, objective - objective.abs() * ~inside, ~inside


class _ItemCoordinates:
    """The item parameters as the swarm moves them: probabilities as logits, and the rest as declared."""

    def __init__(self, problem: LatentClassProblem) -> None:
        self.priors = {name: p for part in problem.parts if not part.structural for name, p in part.priors.items()}
        if not self.priors:
            raise Unsuited("it moves item parameters, and here all of them are fixed")
        self.logit = {name: holds_probabilities(p) for name, p in self.priors.items()}

    def point(self, values: Values) -> Tensor:
        pieces = [values[name].logit(1e-10) if logit else values[name] for name, logit in self.logit.items()]
        return torch.cat([piece.reshape(len(piece), -1) for piece in pieces], 1)

    def values(self, x: Tensor) -> Values:
        pieces = x.split([prior.shape().numel() for prior in self.priors.values()], 1)
        return {
            name: (piece.sigmoid() if self.logit[name] else piece).reshape(-1, *prior.shape())
            for (name, prior), piece in zip(self.priors.items(), pieces, strict=True)
        }
