"""Draws around a point estimate by the weighted-likelihood bootstrap (Newton and Raftery, 1994)."""

from __future__ import annotations

import torch
from torch import Tensor

from probcdm.inference.em.engine import squarem
from probcdm.inference.em.step import EMStep
from probcdm.inference.protocols import LatentClassProblem
from probcdm.program.sites import Values
from probcdm.runtime import progress_bar

REPLICATES = 100
CELLS = 2**22  # of the weights and parameters of one batch
BLEND = 0.05  # toward the usual start: EM cannot leave a probability of 0 or 1
TOLERANCE, MAX_STEPS = 0.01, 300


class _Reweighted(EMStep):
    """Each particle has its own weights for the students. Its last coordinate says which, and no step changes that."""

    def __init__(self, problem: LatentClassProblem, prior: bool, weights: Tensor) -> None:
        super().__init__(problem, prior, as_start=True)
        self.weights = weights

    def __call__(self, x: Tensor, moved: bool = False, float32: bool = False) -> tuple[Tensor, Tensor]:
        objective, onward = self.weighted(x[:, :-1], moved, float32, self.weights[x[:, -1].long()])
        return objective, torch.cat([onward, x[:, -1:]], 1)


@torch.no_grad()
def replicates(problem: LatentClassProblem, values: Values, prior: bool, n: int = REPLICATES) -> Values:
    """(n, ...) the modes near ``values`` when every student's weight is multiplied by an exponential draw."""
    step, found = EMStep(problem, prior, as_start=True), []
    start = step.space.point(values).lerp(step.starts(1), BLEND)
    with progress_bar("Bootstrap", n) as bar:
        for some in start.expand(n, -1).split(max(1, CELLS // (problem.n_students + 16 * start.numel()))):
            weights = some.new_empty(len(some), problem.n_students).exponential_() * some.new_tensor(problem.weights)
            x = torch.cat([some, some.new_tensor(range(len(some)))[:, None]], 1)
            found.append(squarem(_Reweighted(problem, prior, weights), x, MAX_STEPS, TOLERANCE, moved=True).x[:, :-1])
            bar.update(len(some))
    return step.space.result(torch.cat(found))
