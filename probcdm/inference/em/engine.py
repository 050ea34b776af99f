"""Accelerated EM."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from probcdm.errors import DataError
from probcdm.inference.em.step import EMStep, latent_class
from probcdm.inference.protocols import Estimate, Problem, checked_start
from probcdm.numerics import devices
from probcdm.program.sites import Values
from probcdm.progress import Bar, progress_bar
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
    history: list[float]


def _settled(recent: np.ndarray, limit: float) -> np.ndarray:
    """The window gained less than the limit; or its later half did, after a fall too steep to leave any more."""
    earlier, later = recent[WINDOW // 2] - recent[0], recent[-1] - recent[WINDOW // 2]
    return (earlier + later < limit) | (later < np.minimum(earlier / STEEP, limit / 2))


def _cycle(step: EMStep, x: Tensor, x1: Tensor, longest: Tensor, float32: bool) -> tuple[Tensor, ...]:
    """From points and their EM steps: the next such pair, its objective, and the longest leap to try after."""
    plain, x2 = step(x1, False, float32)
    r = x1 - x
    v = (x2 - x1).sub_(r)
    length = vector_norm(r, 2, 1, True).div_(vector_norm(v, 2, 1, True)).nan_to_num_(1).clamp_min_(1).minimum(longest)
    x3 = step.landed(x.addcmul(length, r.addcmul(length, v).add_(r)), float32)
    leapt, x4 = step(x3, False, float32)
    kept = (leapt >= plain).unsqueeze(1)
    longest = (4 * length).maximum(longest).where(kept, (length / 4).clamp_min_(1))
    return x3.where(kept, x1), x4.where(kept, x2), leapt.fmax(plain), longest


def squarem(
    step: EMStep, x: Tensor, max_steps: int, tolerance: float, moved: bool = False, bar: Bar | None = None
) -> Ascent:
    """SQUAREM (Varadhan and Roland, 2008) on every particle at once; one that has converged drops out.

    A cycle takes two EM steps, leaps along them, and keeps the leap only if the objective rose. The host looks at
    the objective once in each cycle. A particle has converged when its last cycles gained little; see :class:`EM`.
    """
    float32 = tolerance >= FLOAT32_TOLERANCE
    limit = WINDOW * tolerance * max(1, step.problem.n_students / 3000) ** 0.5
    if moved:
        x = step.landed(x, float32)
    objective, x1 = step(x, False, float32)
    steps, recent = 1 + moved, objective.cpu().numpy()[None]
    converged = torch.zeros_like(objective, dtype=torch.bool)
    out = Ascent(x1.clone(), objective.clone(), converged, steps, steps * len(x), [float(recent.max())])
    active, longest = torch.arange(len(x), device=x.device), torch.full_like(x[:, :1], 2)
    while out.steps + 3 <= max_steps:
        x, x1, objective, longest = _cycle(step, x, x1, longest, float32)
        recent = np.concatenate([recent[-WINDOW:], objective.cpu().numpy()[None]])
        out.steps, out.evaluations = out.steps + 3, out.evaluations + 3 * recent.shape[1]
        out.history.append(float(recent[-1].max()))
        if bar is not None:
            bar.near(float((recent[-1] - recent[0]).max()), limit)
        if len(recent) > WINDOW and (done := _settled(recent, limit)).any():
            out.x[active], out.objective[active] = x1, objective
            out.converged[active] = devices.sent(done, x.device)
            if done.all():
                return out
            going, recent = devices.sent(np.flatnonzero(~done), x.device), recent[:, ~done]
            active, x, x1, objective, longest = (own[going] for own in (active, x, x1, objective, longest))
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
        in the gains. Above 3,000 students it grows with the square root of their number.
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
            found = squarem(step, x, self.max_steps, self.tolerance, bar=bar)
        best = int(found.objective.argmax())
        return Estimate(
            step.space.result(found.x[best : best + 1]),
            bool(found.converged[best]),
            "EM",
            history=np.maximum.accumulate(found.history).tolist(),
            info={"steps": found.steps, "advice": "Raise max_steps: engine=probcdm.inference.EM(max_steps=...)."},
        )
