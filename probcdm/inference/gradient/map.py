"""Penalised MAP by gradients."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

from probcdm.inference.density import Target
from probcdm.inference.em.step import EMStep
from probcdm.inference.per_student.minibatch import fit_in_batches
from probcdm.inference.protocols import Estimate
from probcdm.numerics import lbfgs
from probcdm.runtime import progress_bar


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
    """

    max_steps: int = 5000
    batch_size: int = 256
    learning_rate: float = 0.1

    @staticmethod
    def refusal(problem: Any, prior: bool) -> str | None:
        return None

    @torch.no_grad()
    def run(self, problem: Any, prior: bool) -> Estimate:
        if hasattr(problem, "batch"):
            return fit_in_batches(
                problem,
                prior,
                uncertain=False,
                batch_size=self.batch_size,
                learning_rate=self.learning_rate,
                tolerance=2e-3,
                max_rounds=self.max_steps,
                label="MAP",
            )
        target, start = Target(problem), None
        if target.batched:
            step = EMStep(problem, prior)
            start = step.space.result(step.starts(1))
        with progress_bar("MAP") as bar:

            def objective(z: torch.Tensor) -> torch.Tensor:
                bar.update()
                return target.log_density(target.space.values(z), prior)

            z, history, converged = lbfgs.maximise(objective, target.start(start), self.max_steps, 1e-7)
        return Estimate(
            target.space.values(z),
            converged,
            "MAP",
            history=torch.cat(history).tolist(),
            info={"steps": len(history), "advice": "Raise max_steps, or use engine='em'."},
        )
