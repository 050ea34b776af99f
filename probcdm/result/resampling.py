"""Modes under other weights: a survey's replicates, or the weighted-likelihood bootstrap (Newton and Raftery, 1994)."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from probcdm.inference.em.engine import squarem
from probcdm.inference.em.step import EMStep
from probcdm.inference.protocols import LatentClassProblem
from probcdm.program.sites import Values
from probcdm.progress import progress_bar

REPLICATES = 100
CELLS = 2**19  # of the weights and parameters of one batch
BLEND = 0.05  # toward the usual start: EM cannot leave a probability of 0 or 1
TOLERANCE, MAX_STEPS = 0.01, 300
FINE = 1e-4  # the tolerance for a jackknife, whose replicates differ little


class _Reweighted(EMStep):
    """Each particle has its own weights for the students. Its last coordinate says which, and no step changes that."""

    def __init__(self, problem: LatentClassProblem, prior: bool, weights: Tensor) -> None:
        super().__init__(problem, prior, as_start=True)
        self.weights = weights

    def _step(
        self, x: Tensor, moved: bool, float32: bool, weight: Tensor | None = None
    ) -> tuple[Values, Tensor, Tensor]:
        values, log_likelihood, onward = super()._step(x[:, :-1], moved, float32, self.weights[x[:, -1].long()])
        return values, log_likelihood, torch.cat([onward, x[:, -1:]], 1)


def bootstrap(
    problem: LatentClassProblem, values: Values, prior: bool, clusters: np.ndarray | None, n: int = REPLICATES
) -> Values:
    """(n, ...) the modes when each cluster's weights, or each student's, are multiplied by an exponential draw."""
    unit = torch.as_tensor(np.arange(problem.n_students) if clusters is None else clusters, device=problem.device)

    def multipliers(run: range) -> Tensor:
        return torch.empty(len(run), int(unit.max()) + 1, device=problem.device).exponential_()[:, unit]

    return _modes(problem, values, prior, n, multipliers, TOLERANCE)


def replicated(problem: LatentClassProblem, values: Values, prior: bool, replicates: np.ndarray) -> Values:
    """(1 + R, ...) the mode under the full weights, and under each replicate's multipliers (students, R)."""
    table = torch.as_tensor(np.vstack([np.ones(len(replicates)), replicates.T]), device=problem.device)
    return _modes(problem, values, prior, len(table), lambda run: table[run.start : run.stop], FINE)


@torch.no_grad()
def _modes(
    problem: LatentClassProblem,
    values: Values,
    prior: bool,
    n: int,
    multipliers: Callable[[range], Tensor],
    tolerance: float,
) -> Values:
    step, found = EMStep(problem, prior, as_start=True), []
    start = step.space.point(values).lerp(step.starts(1), BLEND)
    at_once = max(1, CELLS // (problem.n_students + 16 * start.numel()))
    with progress_bar("Refits") as bar:
        for run in (range(first, min(n, first + at_once)) for first in range(0, n, at_once)):
            bar.stage(len(run) / (n - run.start))
            refit = _Reweighted(problem, prior, multipliers(run) * start.new_tensor(problem.weights))
            x = torch.cat([start.expand(len(run), -1), start.new_tensor(range(len(run)))[:, None]], 1)
            found.append(squarem(refit, x, MAX_STEPS, tolerance, moved=True, bar=bar).x[:, :-1])
    return step.space.result(torch.cat(found))
