"""Accelerated EM."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from probcdm.errors import DataError
from probcdm.inference.em.step import EMStep, latent_class
from probcdm.inference.protocols import (
    Estimate,
    Problem,
    checked_start,
)
from probcdm.program.sites import Values
from probcdm.runtime import progress_bar
from probcdm.settings import COUNT, NOT_NEGATIVE, changed, check

WINDOW = 4  # cycles that the stopping rule looks back over
STEEP = 30  # times less gain than in the half window before
FLOAT32_TOLERANCE = 1e-3  # single precision cannot see smaller gains


@dataclass
class Ascent:
    """Where particles got to: points (P, D), objective (P,), which have stopped rising, and the work done."""

    x: Tensor
    objective: Tensor
    converged: Tensor
    steps: int  # E-steps in sequence
    evaluations: int  # E-steps over all particles
    history: list[Tensor]


def _settled(recent: deque[Tensor], limit: float) -> Tensor:
    """The window gained less than the limit; or its later half did, after a fall too steep to leave any more."""
    earlier, later = recent[WINDOW // 2] - recent[0], recent[-1] - recent[WINDOW // 2]
    return (earlier + later < limit) | (later < (earlier / STEEP).clamp(max=limit / 2))


def squarem(
    step: EMStep,
    x: Tensor,
    max_steps: int,
    tolerance: float,
    moved: bool = False,
    tick: Callable[[int], Any] | None = None,
) -> Ascent:
    """SQUAREM (Varadhan and Roland, 2008) on every particle at once; one that has converged drops out.

    A cycle takes two EM steps, leaps along them, and keeps the leap only if the objective rose. A particle
    has converged when its last cycles gained little; see :class:`EM`.
    """
    float32 = tolerance >= FLOAT32_TOLERANCE
    limit = WINDOW * tolerance * max(1, step.problem.n_students / 3000) ** 0.5
    if moved:
        x = step(x, True, float32)[1]
    objective, x1 = step(x, False, float32)
    steps = 1 + moved
    converged = torch.zeros_like(objective, dtype=torch.bool)
    out = Ascent(x1.clone(), objective.clone(), converged, steps, steps * len(x), [objective.max()])
    active, longest = torch.arange(len(x), device=x.device), torch.full_like(x[:, :1], 2)
    recent = deque([objective], maxlen=WINDOW + 1)
    while out.steps + 3 <= max_steps:
        plain, x2 = step(x1, False, float32)
        r = x1 - x
        v = x2 - x1 - r
        length = (r.norm(dim=1, keepdim=True) / v.norm(dim=1, keepdim=True)).nan_to_num_(1).clamp_(min=1)
        length = length.minimum(longest)
        x3 = step(x.addcmul(length, r + r.addcmul(length, v)), True, float32)[1]
        leapt, x4 = step(x3, False, float32)
        kept = (leapt >= plain).unsqueeze(1)
        x, x1, objective = x3.where(kept, x1), x4.where(kept, x2), leapt.fmax(plain)
        longest = (4 * length).maximum(longest).where(kept, (length / 4).clamp_(min=1))
        out.steps, out.evaluations = out.steps + 3, out.evaluations + 3 * len(x)
        out.history.append(objective.max())
        recent.append(objective)
        if tick:
            tick(3)
        if len(recent) > WINDOW and (done := _settled(recent, limit)).any():
            out.x[active], out.objective[active], out.converged[active] = x1, objective, done
            if done.all():
                return out
            active, x, x1, objective, longest = (t[~done] for t in (active, x, x1, objective, longest))
            recent = deque((t[~done] for t in recent), maxlen=WINDOW + 1)
    out.x[active], out.objective[active] = x1, objective
    return out


@dataclass(frozen=True)
class EM:
    """Expectation-maximisation with safeguarded extrapolation. It finds a local maximum.

    Parameters
    ----------
    starts : int
        Runs in one batch, of which the best is kept. The first start is fixed and the rest are random.
    tolerance : float
        Stop when four cycles (twelve steps) have gained less than this each, or two have after a steep fall
        in the gains. Above 3,000 students it grows
        with the square root of their number.
    max_steps : int
    start : dict of Tensor, optional
        Draws to start from instead, such as an earlier fit's ``estimate.draws``.
    """

    starts: int = 1
    tolerance: float = 1e-3
    max_steps: int = 5000
    start: Values | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        check(self, starts=COUNT, tolerance=NOT_NEGATIVE, max_steps=COUNT)
        if self.start is not None and changed(self, "starts"):
            raise DataError("EM takes starts or start, not both: each draw of start is a run.")

    def check(self, problem: Problem, prior: bool) -> EMStep:
        return EMStep(latent_class(problem), prior)

    def run(self, problem: Problem, prior: bool) -> Estimate:
        return self.ascend(self.check(problem, prior)) if latent_class(problem).size else Estimate.of_nothing()

    @torch.no_grad()
    def ascend(self, step: EMStep) -> Estimate:
        if self.start is None:
            x = step.starts(self.starts)
        else:
            x = step.space.point(checked_start(self.start, step.priors, step.problem.device, whole=True))
        with progress_bar("EM") as bar:
            found = squarem(step, x, self.max_steps, self.tolerance, tick=bar.update)
        best = int(found.objective.argmax())
        return Estimate(
            step.space.result(found.x[best : best + 1]),
            bool(found.converged[best]),
            "EM",
            history=torch.stack(found.history).cummax(0).values.tolist(),
            info={"steps": found.steps, "advice": "Raise max_steps: engine=probcdm.inference.EM(max_steps=...)."},
        )
