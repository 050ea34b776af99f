"""Each student's marginal likelihood: their own parameters are integrated out, under the prior, by quasi-Monte Carlo.

All students and all draws meet the same points. Those act as latent classes, so the model gives one table of points by
items, and the rest is a matrix product.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Independent

from probcdm.errors import DataError
from probcdm.models.hiercdf.model import ContinuousProblem
from probcdm.program.priors import Dependent, given
from probcdm.program.sites import Values

POINTS = [2**power for power in range(9, 14)]
FINER = 16  # times as many points measure the error
MAX_ERROR = 0.07  # root mean square, of a student's log-likelihood
MAX_WORK = 2**27  # of one draw: points times items times (students + TABLE_COST)
TABLE_COST = 1000  # the model's table costs about as much as this many students


def _quantiles(name: str, prior: Any, levels: Tensor) -> Tensor:
    """(points, ...) of one student's site, at levels (points, its size)."""
    shape, prior = prior.event_shape, prior.single() if isinstance(prior, Dependent) else prior
    while isinstance(prior, Independent):
        prior = prior.base_dist
    try:
        return prior.icdf(levels.reshape(-1, *shape))
    except NotImplementedError:
        raise DataError(f"The prior of each student's {name!r} has no quantiles to integrate over.") from None


class Integral:
    """Gives the log-likelihoods (students,) at one set of values of the shared sites. It has a gradient."""

    def __init__(self, problem: ContinuousProblem, points: int) -> None:
        self.problem, self.points, self.priors = problem, points, problem.formulas.student_priors
        self.sizes = [prior.event_shape.numel() for prior in self.priors.values()]
        with torch.device("cpu"):  # where Sobol's sequence is made
            levels = torch.quasirandom.SobolEngine(sum(self.sizes), scramble=True, seed=points).draw(points)
        self.levels = levels.to(problem.device).clamp(1e-7, 1 - 1e-7)
        marks = torch.as_tensor(problem.data.marks.toarray(), device=problem.device)
        self.answers = torch.cat([marks > 0, marks < 0], 1).float()  # (students, 2 items)

    def _log_sum(self, shared: Values, levels: Tensor) -> Tensor:
        sites = zip(self.priors.items(), levels.split(self.sizes, 1), strict=True)
        own = {name: _quantiles(name, given(prior, shared), some) for (name, prior), some in sites}
        table = self.problem.log_chances(shared | own, len(levels)).flatten(1).float()  # (points, 2 items)
        return torch.cat([(run @ table.T).logsumexp(1) for run in self.answers.split(2**18 // len(levels))])

    def __call__(self, shared: Values) -> Tensor:
        runs = self.levels.split(max(1, 2**17 // self.answers.shape[1]))
        return torch.stack([self._log_sum(shared, run) for run in runs]).double().logsumexp(0) - math.log(self.points)

    def error(self, shared: Values) -> Tensor:
        """(students,) by how much it exceeds a far finer integral."""
        return self(shared) - Integral(self.problem, FINER * self.points)(shared)


def accurate_integral(problem: ContinuousProblem, shared: Values) -> Integral:
    """The one with the fewest points that is accurate at these values. A DataError says why there is none."""
    if not problem.pooled:
        raise DataError("Without pooling, students come from no population to integrate over. Use pooling=True.")
    if not problem.separable:
        raise DataError("The model's extension reads students' own sites, so no student has a likelihood alone.")
    for points in POINTS:
        if points * len(problem.data.items) * (problem.n_students + TABLE_COST) > MAX_WORK:
            break
        integral = Integral(problem, points)
        if integral.error(shared).square().mean().sqrt() <= MAX_ERROR:
            return integral
    raise DataError("The fit is too large to integrate students' parameters out accurately. Score held-out answers.")
