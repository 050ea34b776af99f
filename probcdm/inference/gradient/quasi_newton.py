"""The mode of a problem with thousands of parameters, and no E-step or one that leaves most information missing."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from probcdm.inference.density import Density
from probcdm.inference.em.step import EMStep, latent_class
from probcdm.inference.protocols import Estimate, FilteredProblem, LatentClassProblem, Problem
from probcdm.numerics import lbfgs
from probcdm.program.sites import Values
from probcdm.progress import progress_bar
from probcdm.settings import COUNT, NOT_NEGATIVE, check

EM_STEPS = 3  # taken first, since they are long where the start is poor
INSIDE = 5.0  # a start on a boundary is pulled in to this coordinate
RESUMED_PATIENCE = 2
ANSWERS = 40  # of a log, that count as a parameter in the tolerance


@dataclass(frozen=True)
class QuasiNewton:
    """L-BFGS with each parameter measured in its own standard errors.

    It is the default for tracing, and for a network too large to enumerate. There a student's answers say little about
    most attributes, so EM crawls; and some items have a thousand times the answers of others, so plain L-BFGS does.
    It finds a local maximum.

    Parameters
    ----------
    tolerance : float
        Stop when five steps in a row have each gained less than this for each parameter, or under tracing for
        each 40 answers. From an earlier fit, two steps.
    max_steps : int
    start : dict of Tensor, optional
        Draws whose last is the start, such as an earlier fit's ``estimate.draws``.
    """

    tolerance: float = 2e-4
    max_steps: int = 1000
    start: Values | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        check(self, tolerance=NOT_NEGATIVE, max_steps=COUNT)

    def check(self, problem: Problem, prior: bool) -> LatentClassProblem | FilteredProblem:
        return problem if isinstance(problem, FilteredProblem) else latent_class(problem)

    @torch.no_grad()
    def run(self, problem: Problem, prior: bool) -> Estimate:
        problem, density = self.check(problem, prior), Density(problem)
        with progress_bar("Quasi-Newton") as bar:
            if isinstance(problem, FilteredProblem):
                origin, size = density.start(self.start, math.inf), problem.n_answers / ANSWERS
                information = density.information(problem, origin if self.start else None)
            else:
                origin, size = density.start(self.start or self._after_em(problem), INSIDE), problem.size
                information = density.probed(problem, origin)

            def objective(z: Tensor) -> Tensor:
                return density.objective(density.holding(z, origin), prior, float32=True)

            limits = self.max_steps, self.tolerance * size, RESUMED_PATIENCE if problem.resumed else lbfgs.PATIENCE
            z, history, converged = lbfgs.maximise_scaled(objective, origin, information, *limits, bar)
        advice = "Raise max_steps: engine=probcdm.inference.QuasiNewton(max_steps=...)."
        return Estimate(
            density.holding(z, origin),
            converged,
            "quasi-Newton",
            history=torch.cat(history).tolist(),
            info={"steps": len(history), "advice": advice},
        )

    @staticmethod
    def _after_em(problem: LatentClassProblem) -> Values:
        step = EMStep(problem, True, as_start=True)
        x = step.starts(1)
        for _ in range(0 if problem.resumed else EM_STEPS):
            x = step(x, False, True)[1]
        return step.space.result(x)
