"""Stochastic optimisation over batches of students, for MAP and SVI alike."""

from __future__ import annotations

import math
from collections import deque
from typing import Protocol

import torch
from torch import Tensor

from probcdm.errors import DataError
from probcdm.inference.per_student.students import (
    CorrelatedNormals,
    Points,
    Students,
    likelihood_of,
    program_priors,
    require_normal,
    score_students,
)
from probcdm.inference.protocols import Estimate, Problem, StudentProblem, checked_start
from probcdm.numerics.devices import HOST
from probcdm.program.priors import centres, log_prior
from probcdm.program.sites import Values
from probcdm.program.unconstrained import Unconstrained
from probcdm.progress import progress_bar, tracked

MIN_STEPS = 20  # in one round, which is a whole number of passes over the students
SLOWDOWNS = 3
SLOWDOWN = 0.4
RESUMED = [1, 2, 3, 4]  # the slowdowns in each round, from an earlier fit
DRIFT = 0.05  # of the mean of a site, in two rounds
FEWEST = 4  # coordinates, for a site's mean to count
SETTLING_RATES = [0.45, 0.3]
# Up to these sizes the fitted students are scored as new ones are, so that equal answers give equal results.
RESCORED_STUDENTS, RESCORED_CELLS = 20_000, 1_000_000


class _Adam:
    """Adam on one vector, without the second that importing ``torch.optim``'s compiler hooks takes."""

    def __init__(self, z: Tensor) -> None:
        self.z, self.momentum, self.variance, self.steps = z, torch.zeros_like(z), torch.zeros_like(z), 0

    def ascend(self, gradient: Tensor, rate: float) -> None:
        self.steps += 1
        self.momentum.lerp_(gradient, 0.1)
        self.variance.lerp_(gradient * gradient, 0.01)
        size = rate * (1 - 0.99**self.steps) ** 0.5 / (1 - 0.9**self.steps)
        self.z.addcdiv_(self.momentum, self.variance.sqrt().add_(1e-8), value=size)


def _levelled(history: list[float], tolerance: float) -> bool:
    """Whether the last round changed little, or turned back so that only noise is left."""
    if len(history) < 4:
        return False
    before, now = history[-2] - history[-3], history[-1] - history[-2]
    return abs(now) < tolerance * abs(history[-1]) or before * now < 0


def _drifting(trail: deque[Tensor], sizes: list[int]) -> bool:
    """Whether a whole site is still on its way, given the last three rounds' points.

    Mastery and the items' ease trade off along a ridge, on which the objective is nearly level.
    """
    moves = torch.stack(list(trail)).diff(dim=0).cpu().split(sizes, 1)
    means = (own.mean(1).tolist() for own in moves if own.shape[1] >= FEWEST)
    return any(before * now > 0 and abs(before + now) > DRIFT for before, now in means)


class Settings(Protocol):
    @property
    def batch_size(self) -> int: ...

    @property
    def learning_rate(self) -> float: ...

    @property
    def start(self) -> Values | None: ...


def in_batches(problem: Problem, batch_settings: list[str]) -> StudentProblem | None:
    """The problem, if it is fitted in batches of students. If it is not, settings for that are refused."""
    if isinstance(problem, StudentProblem) and problem.separable:
        require_normal(problem)
        return problem
    if batch_settings:
        raise DataError(f"This model is not fitted in batches, so {batch_settings[0]} does nothing. Leave it out.")
    return None


@torch.no_grad()
def fit_in_batches(
    problem: StudentProblem, prior: bool, settings: Settings, *, uncertain: bool, tolerance: float, max_rounds: int
) -> Estimate:
    """Shared parameters move by Adam, and students' own by :class:`Students`.

    Each time the objective levels off and no site drifts, both slow down; the fourth time is the stop. From an earlier
    fit, it takes a few slow rounds.
    """
    priors, own = program_priors(problem)
    space, batch_size, label = Unconstrained(priors), settings.batch_size, type(settings).__name__
    # Students' own parameters soon follow the shared ones, so a start need not be of the same students.
    given = checked_start({k: v for k, v in (settings.start or {}).items() if k not in own}, priors, problem.device)
    start = centres(priors, problem.start() | {name: value[-1] for name, value in given.items()})
    z = space.point({name: value[None].float() for name, value in start.items()})[0].requires_grad_()
    adam, n, likelihood = _Adam(z), problem.n_students, likelihood_of(problem)
    n_batches = max(math.ceil(n / batch_size), 1)
    passes, pairs = math.ceil(MIN_STEPS / n_batches), max(1, min(4, batch_size // n))
    students = Students(n, own, lambda zeros: CorrelatedNormals(zeros, pairs) if uncertain else Points(zeros, prior))

    earlier = problem.earlier_students()
    visits = 0 if earlier is None else MIN_STEPS  # that the students' curvature is worth
    if earlier is not None:
        students.begin_at(start, *earlier)

    def step(rows: Tensor, pace: float) -> Tensor:
        with torch.enable_grad():
            shared = space.values(z)
            leaves = {name: value.detach().requires_grad_() for name, value in shared.items()}
            fit = students.step(
                likelihood, rows, leaves, (0.5 if uncertain else 0.8) * pace**0.5, adam.steps // n_batches + visits
            )
            belief = log_prior(priors, shared) * (len(rows) / n) if prior else 0 * z.sum()
            seen = [(shared[name] * leaf.grad).sum() for name, leaf in leaves.items() if leaf.grad is not None]
            (gradient,) = torch.autograd.grad(torch.stack(seen).sum() + belief, z)
        adam.ascend(gradient, settings.learning_rate * pace)
        return (fit + belief).double()

    def batches(count: int) -> tuple[Tensor, ...]:
        return torch.randperm(n, device=HOST).tensor_split(count)

    history: list[float] = []
    slowdowns, resumed = (0, []) if earlier is None else (RESUMED[0], RESUMED[1:])
    trail: deque[Tensor] = deque(maxlen=3)
    with progress_bar(label) as bar:
        while slowdowns <= SLOWDOWNS and len(history) < max_rounds:
            bar.stage(1 / (2 * (SLOWDOWNS + 1 - slowdowns) + max(0, 3 - len(history))))
            objectives = []
            for rows in (rows for _ in range(passes) for rows in batches(n_batches)):
                objectives.append(step(rows, SLOWDOWN**slowdowns))
                bar.reach(len(objectives) / (passes * n_batches))
            history.append(float(torch.stack(objectives).sum()) / passes)
            if not math.isfinite(history[-1]):
                raise FloatingPointError(f"{label} met a value that is not finite. Lower its learning_rate.")
            trail.append(z.detach().clone())
            if resumed:
                slowdowns = resumed[len(history) - 1]
            else:
                slowdowns += _levelled(history, tolerance) and not (uncertain and _drifting(trail, space.sizes))
        shared = space.values(z.detach())
    if n <= RESCORED_STUDENTS and n * sum(one.shape().numel() for one in own.values()) <= RESCORED_CELLS:
        means, spread = score_students(problem, shared, uncertain, prior, None if earlier is None else students)
    else:
        students.tables = {name: table.settled() for name, table in students.tables.items()}
        visits_left = [(rows, rate) for rate in SETTLING_RATES * uncertain for rows in batches(-(-n_batches // 2))]
        for rows, rate in tracked(visits_left, "Scoring"):
            students.step(likelihood, rows, shared, rate, 0)
        means, spread = students.result(shared)
    draws = {name: value[None].clone() for name, value in shared.items()} | means
    info = {"passes": passes * len(history)}
    return Estimate(draws, slowdowns > SLOWDOWNS, label, spread, history=history, info=info, variational=uncertain)
