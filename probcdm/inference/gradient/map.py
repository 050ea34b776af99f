"""Penalised MAP by gradients."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from probcdm.inference.density import Density
from probcdm.inference.per_student.minibatch import fit_in_batches, in_batches
from probcdm.inference.protocols import Estimate, LatentClassProblem, Problem, StudentProblem
from probcdm.numerics import lbfgs
from probcdm.program.sites import Values
from probcdm.progress import progress_bar
from probcdm.settings import COUNT, POSITIVE, changed, check


@dataclass(frozen=True)
class MAP:
    """The mode of the program's density, its factors included. It finds a local maximum.

    A program with parameters for each student is fitted in batches of students, and any other by L-BFGS.

    Parameters
    ----------
    max_steps : int
        The most L-BFGS steps, or rounds over the students.
    batch_size : int
        Students in a batch.
    learning_rate : float
        Of the parameters that all students share.
    start : dict of Tensor, optional
        Draws whose last is the start, such as an earlier fit's ``estimate.draws``.
    """

    max_steps: int = 5000
    batch_size: int = 256
    learning_rate: float = 0.1
    start: Values | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        check(self, max_steps=COUNT, batch_size=COUNT, learning_rate=POSITIVE)

    def check(self, problem: Problem, prior: bool) -> StudentProblem | None:
        return in_batches(problem, changed(self, "batch_size", "learning_rate"))

    @torch.no_grad()
    def run(self, problem: Problem, prior: bool) -> Estimate:
        advice = "Raise max_steps: engine=probcdm.inference.MAP(max_steps=...)."
        if (students := self.check(problem, prior)) is not None:
            found = fit_in_batches(students, prior, self, uncertain=False, tolerance=2e-3, max_rounds=self.max_steps)
            return replace(found, info=found.info | {"advice": advice})
        density, start = Density(problem), self.start
        if start is None and isinstance(problem, LatentClassProblem):
            start = problem.starts(1)
        origin = density.start(start)

        def objective(z: torch.Tensor) -> torch.Tensor:
            return density.objective(density.holding(z, origin), prior)

        climb: Any = lbfgs.maximise
        with progress_bar("MAP") as bar:
            if prior and isinstance(problem, LatentClassProblem):  # at a boundary, the scaling would slow it
                climb = partial(lbfgs.maximise_scaled, information=density.probed(problem, origin))
            z, history, converged = climb(objective, origin, max_steps=self.max_steps, tolerance=1e-7, bar=bar)
        return Estimate(
            density.holding(z, origin),
            converged,
            "MAP",
            history=torch.cat(history).tolist(),
            info={"steps": len(history), "advice": advice},
        )
