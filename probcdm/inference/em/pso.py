"""PSO-EM: a particle swarm whose particles climb by EM between moves."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probcdm.inference.em.engine import FLOAT32_TOLERANCE, Ascent, squarem
from probcdm.inference.em.published import PublishedPSOEM, velocity_update
from probcdm.inference.em.step import EMStep, latent_class
from probcdm.inference.protocols import Estimate, Problem, require_affordable, require_peak
from probcdm.progress import Bar, progress_bar
from probcdm.settings import COUNT, NOT_NEGATIVE, POSITIVE, SHARE, check

PROGRESS = 0.2  # a rise that renews the swarm's patience
SAME = 0.05  # maxima closer than this in the objective count as one
BUDGET = 3.6e9  # cells of E-step at effort 1
STEP_OVERHEAD = 30_000  # what a particle's step costs besides its cells
BOUNDED = 0.1  # the share of probabilities at 0 or 1 beyond which agreement proves nothing
PROBES = 6  # moves without a gain before a swarm that agrees is believed
RUGGED = 3.0  # a swarm's gain over its scouts
CHEAP = 1e6  # problems below this cost end with a polish in double precision


def distinct_maxima(objective: Tensor) -> list[list[float]]:
    """[objective, how many particles reached it], best first."""
    maxima: list[list[float]] = []
    for value in objective.sort(descending=True).values.tolist():
        if maxima and maxima[-1][0] - value < SAME:
            maxima[-1][1] += 1
        else:
            maxima.append([value, 1])
    return maxima


@dataclass(frozen=True)
class PSOEM:
    """The default engine of an LCDM: a search for the highest of many local maxima.

    A few scouts climb from independent starts. If they agree, away from the boundary, that is the answer. If not, a
    swarm moves through parameter space, each particle drawn to its own best point and its neighbours' on a ring, and
    climbs by EM after every move. All particles form one batched computation.

    Parameters
    ----------
    particles : int, optional
        By default up to 24, fewer on large problems. When given, the scouts are the whole swarm.
    effort : float
        Multiplies the work that the swarm may spend. Work is counted, not timed, so a seed fixes the result.
    em_steps : int
        Accelerated EM steps after each move.
    inertia, attraction : float
        The weight of the last velocity, and of the pull toward each best point (Eq. 4).
    mutation : float
        The share of coordinates drawn afresh at each move.
    blend : float
        How far every coordinate moves toward a fresh draw. EM cannot leave a probability of 0 or 1; this does.
    patience : int
        Stop after this many moves without a higher maximum.
    """

    particles: int | None = None
    effort: float = 1.0
    em_steps: int = 29
    inertia: float = 0.5
    attraction: float = 1.5
    mutation: float = 0.05
    blend: float = 0.25
    patience: int = 12

    def __post_init__(self) -> None:
        check(self, particles=COUNT, effort=POSITIVE, em_steps=COUNT, patience=COUNT, mutation=SHARE, blend=SHARE)
        check(self, inertia=NOT_NEGATIVE, attraction=NOT_NEGATIVE)

    @staticmethod
    def published(**settings: Any) -> PublishedPSOEM:
        """The algorithm of Figure 1 of the PSO paper; see :class:`PublishedPSOEM` for the settings."""
        return PublishedPSOEM(**settings)

    def check(self, problem: Problem, prior: bool) -> EMStep:
        require_affordable(problem)
        require_peak(latent_class(problem), prior)
        return EMStep(latent_class(problem), prior)

    def run(self, problem: Problem, prior: bool) -> Estimate:
        return self.search(self.check(problem, prior))

    @torch.no_grad()
    def search(self, step: EMStep) -> Estimate:
        problem = step.problem
        cheap = problem.cost < CHEAP
        with progress_bar("PSO-EM") as bar:
            bar.stage(0.2 if cheap else 0.7)
            starts = step.starts(self.particles or (8 if cheap else 3))
            found = scouts = squarem(step, starts, 300, FLOAT32_TOLERANCE, bar=bar)
            apart = found.objective.max() - found.objective.min() > SAME * max(1, problem.n_students / 3000) ** 0.5
            # EM cannot leave a boundary, so scouts that agree there may all have missed a higher maximum.
            doubtful = cheap and step.space.on_boundary(found.x[:1]) > BOUNDED
            swarms = self._swarms(step, scouts, bar) if apart or doubtful else []
            found = max(swarms, key=lambda one: float(one.objective.max()), default=scouts)
            bar.stage(1)
            best = found.objective.argmax(0, keepdim=True)
            final = squarem(step, found.x[best], 1500, 1e-5 if cheap else FLOAT32_TOLERANCE, bar=bar)
            if not final.converged.all():  # a ridge too flat for the polish: judge by EM's own rule
                final = squarem(step, final.x, 3000, FLOAT32_TOLERANCE, bar=bar)
        reached = torch.cat([one.objective[one.converged] for one in (scouts, *swarms)])
        moves = [objective for one in swarms for objective in one.history]
        maxima = distinct_maxima(reached)
        if not maxima or final.objective.item() - maxima[0][0] > SAME:
            maxima.insert(0, [0.0, 1])
        maxima[0][0] = final.objective.item()
        remedy = "use a simpler rule or structure" if step.prior else "keep the prior on"
        return Estimate(
            step.space.result(final.x),
            bool(final.converged.all()),
            "PSO-EM",
            history=np.maximum.accumulate(scouts.history + moves + final.history).tolist(),
            info={"maxima": maxima, "moves": len(moves), "advice": f"The likelihood is nearly flat: {remedy}."},
        )

    def _swarms(self, step: EMStep, scouts: Ascent, bar: Bar) -> list[Ascent]:
        """Where the leaders of one or two swarms end. Each history has an entry for each of the swarm's moves."""
        allowed = self.effort * BUDGET / (step.problem.cost + STEP_OVERHEAD)  # steps, over all particles
        size = self.particles or max(len(scouts.x), min(24, int(allowed / self.em_steps / 20)))
        allowed, swarms = allowed * max(1, size / 24) - scouts.evaluations, []
        while True:
            bar.stage(0.7)
            swarm = self._fly(step, scouts, size, allowed, bar)
            bar.stage(0.3)
            leaders = swarm.x[swarm.objective.topk(min(4, 1 + size // 6)).indices]
            swarms.append(replace(squarem(step, leaders, 600, FLOAT32_TOLERANCE, bar=bar), history=swarm.history))
            # On rugged ground a swarm that agrees early may have settled in the wrong valley.
            rugged = swarm.objective.max() > scouts.objective.max() + RUGGED
            if len(swarms) > 1 or not rugged or swarm.evaluations > 0.75 * allowed:
                return swarms
            bar.stage(0.1)
            scouts = squarem(step, step.starts(len(scouts.x) + 1)[1:], 300, FLOAT32_TOLERANCE, bar=bar)

    def _fly(self, step: EMStep, scouts: Ascent, size: int, allowed: float, bar: Bar) -> Ascent:
        """Each particle's best point after the swarm's moves; the history has an entry for each move."""
        best, fitness, spent = scouts.x, scouts.objective, 0
        if size > len(best) and allowed > 0:
            recruits = squarem(step, step.starts(size - len(best) + 1)[1:], 2 * self.em_steps, FLOAT32_TOLERANCE)
            best, fitness = torch.cat([best, recruits.x]), torch.cat([fitness, recruits.objective])
            spent += recruits.evaluations
        own = torch.arange(len(best), device=best.device)
        ring = torch.stack([own.roll(1), own, own.roll(-1)], 1)
        x, velocity = best, torch.zeros_like(best)
        history, record, stale, agreed = [], float(fitness.max()), 0, False
        while spent < allowed and stale < self.patience and not (agreed and stale >= PROBES):
            leader = best[ring.gather(1, fitness[ring].argmax(1, keepdim=True))[:, 0]]
            pulls = self.attraction * torch.rand(2, *x.shape, dtype=x.dtype, device=x.device)
            velocity = velocity_update(self.inertia, velocity, x, best, leader, pulls)
            fresh = step.starts(len(x) + 1)[1:]
            moved = torch.where(torch.rand_like(x) < self.mutation, fresh, x + velocity)
            moved = step.space.point(step.space.values(moved, True)).lerp(fresh, self.blend)
            found = squarem(step, moved, self.em_steps, FLOAT32_TOLERANCE, moved=True)
            x, better = found.x, found.objective > fitness
            best, fitness = x.where(better[:, None], best), found.objective.fmax(fitness)
            spent += found.evaluations
            top, middle = torch.stack([fitness.max(), fitness.median()]).tolist()
            history.append(top)
            record, stale = (top, 0) if top > record + PROGRESS else (record, stale + 1)
            agreed = top - middle <= SAME / 10
            bar.reach(max(spent / allowed, len(history) / (len(history) + self.patience - stale)))
        return Ascent(best, fitness, scouts.converged, 0, spent, history)
