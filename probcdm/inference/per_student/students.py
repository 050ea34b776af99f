"""Each student's own parameters, updated a batch of students at a time.

All tables are in units of the prior, which is then standard normal, and have a row for each student.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Independent, Normal

from probcdm.inference.protocols import StudentProblem, Unsuited
from probcdm.numerics.devices import HOST, sent
from probcdm.program.priors import Dependent, Priors, given
from probcdm.program.sites import Values, is_per_student, sample_sites, site_log_prob
from probcdm.progress import tracked
from probcdm.runtime import isolated

LANGEVIN_STEP = 0.2


class Points:
    """One value of each parameter. It follows the gradient, more slowly where that is steep."""

    copies = 1  # of each student in one run of the program

    def __init__(self, zeros: Tensor, prior: bool) -> None:
        self.mean, self.prior = zeros, float(prior)

    def propose(self, rows: Tensor) -> Tensor:
        """(copies * rows, ...) where to evaluate the likelihood."""
        self.held = self.mean.index_select(0, rows)
        return self.held

    def update(self, rows: Tensor, gradient: Tensor, rate: float, visit: int) -> None:
        """Move, given the gradient there of the log-likelihood averaged over copies."""
        steepness = gradient.abs().add_(1)
        self.mean.index_copy_(
            0, rows, self.held.addcdiv(gradient.sub_(self.held, alpha=self.prior), steepness, value=rate)
        )

    def cost(self) -> Tensor:
        """What the prior charges for the means last proposed from."""
        flat = self.held.view(-1)
        return flat.dot(flat) * (self.prior / 2)

    def spread(self) -> Tensor | None:
        return None

    def tensors(self) -> list[Tensor]:
        """All that it holds of the students."""
        return [self.mean]

    def settled(self) -> Points:
        """The table to finish with, once the shared parameters are fixed."""
        return self


class Normals(Points):
    """Independent normals that follow natural gradients of the ELBO, from draws mirrored about the mean.

    The sum of a pair's gradients moves the mean by a damped Newton step. Their difference gives the
    curvature, by Stein's identity. A parameter that no answer touches stays exactly at its prior.
    """

    def __init__(self, zeros: Tensor, pairs: int, noise: Callable[..., Tensor] = torch.randn) -> None:
        super().__init__(zeros, True)
        self.pairs, self.copies, self.noise = pairs, 2 * pairs, noise
        self.precision = torch.ones_like(zeros)

    def propose(self, rows: Tensor) -> Tensor:
        mean, self.held_precision = super().propose(rows), self.precision.index_select(0, rows)
        normal = self.noise(self.pairs, *mean.shape, dtype=mean.dtype, device=mean.device)
        self.kick = self._kick(rows, normal)
        both = mean.new_empty(2, *self.kick.shape)
        torch.add(mean, self.kick, out=both[0])
        torch.sub(mean, self.kick, out=both[1])
        return both.flatten(0, 2)

    def _kick(self, rows: Tensor, normal: Tensor) -> Tensor:
        unit = normal / normal.square().mean(0).add_(1e-12).sqrt_()  # a variance of exactly one steadies the curvature
        return unit * self.held_precision.rsqrt()

    def _curve(self, rows: Tensor, push: Tensor, rate: float, visit: int) -> None:
        """Update the precision, given the likelihood's curvature times the kick."""
        precision = self.held_precision
        precision.lerp_(push.mul_(self.kick).mean(0).mul_(precision).add_(1), rate).clamp_min_(0.7)

    def update(self, rows: Tensor, gradient: Tensor, rate: float, visit: int) -> None:
        up, down = gradient.view(2, *self.kick.shape)
        self._curve(rows, (down - up).mul_(self.pairs), rate, visit)
        move = up.add_(down).sum(0).sub_(self.held).div_(self.held_precision).mul_(rate).clamp_(-1, 1)
        self.mean.index_copy_(0, rows, move.add_(self.held))
        self.precision.index_copy_(0, rows, self.held_precision)

    def spread(self) -> Tensor:
        return self.precision.rsqrt_()

    def tensors(self) -> list[Tensor]:
        return [self.mean, self.precision]


class CorrelatedNormals(Normals):
    """A normal with full covariance, which is never stored.

    Independent normals would charge the model for every correlation between a student's parameters, and
    so shrink the population's spread until only general ability is left. Here each student keeps their
    kick, and it takes one Langevin step (Leimkuhler and Matthews's, exact for a normal) at each visit, so
    that its covariance is the inverse of the whole curvature.
    """

    def __init__(self, zeros: Tensor, pairs: int) -> None:
        super().__init__(zeros, pairs)
        self.drift = zeros.new_zeros(pairs, *zeros.shape)

    def _kick(self, rows: Tensor, normal: Tensor) -> Tensor:
        self.fresh = normal.mul_(self.held_precision.mul(2 / LANGEVIN_STEP).rsqrt_())
        return self.drift.index_select(1, rows).add_(self.fresh)

    def _curve(self, rows: Tensor, push: Tensor, rate: float, visit: int) -> None:
        force = push + self.kick
        curvature = push.mul_(force).mean(0).add_(1)
        pull = force.div_(self.held_precision).mul_(LANGEVIN_STEP).clamp_(-1, 1)
        self.drift.index_copy_(1, rows, self.fresh.add_(self.kick).sub_(pull))
        self.held_precision.lerp_(curvature, max(0.03, 1 / (visit + 2))).clamp_min_(1)

    def settled(self) -> Normals:
        """Independent normals, which can be stored and which new students get too."""
        table = Normals(self.mean[:0], self.pairs)
        table.mean, table.precision = self.mean, self.precision
        return table


def _normal(name: str, prior: Any) -> tuple[Tensor, Tensor]:
    """One student's mean and standard deviation."""
    shape, prior = prior.event_shape, prior.example if isinstance(prior, Dependent) else prior
    while isinstance(prior, Independent):
        prior = prior.base_dist
    if not isinstance(prior, Normal):
        raise Unsuited(f"it needs a normal prior on each student's {name!r}")
    return prior.loc.reshape(shape), prior.scale.reshape(shape)


def program_priors(problem: StudentProblem) -> tuple[Priors, Priors]:
    """The priors of shared sites, and of the sites of a batch of one student."""
    first = torch.zeros(1, dtype=torch.long, device=HOST)
    sites = sample_sites(problem.batch, {}, first)
    priors = {name: site["fn"] for name, site in sites.items() if not site["is_observed"]}
    own = {name: priors.pop(name) for name in list(priors) if is_per_student(sites[name])}
    return priors, own


def require_normal(problem: StudentProblem) -> None:
    with isolated(0, problem.device):
        for name, prior in program_priors(problem)[1].items():
            _normal(name, prior)


Likelihood = Callable[[Values, Tensor], Tensor]  # the total, for these values and these students


def likelihood_of(problem: StudentProblem) -> Likelihood:
    def likelihood(values: Values, students: Tensor) -> Tensor:
        sites = sample_sites(problem.batch, values, students)
        return torch.stack([site_log_prob(site).sum() for name, site in sites.items() if name not in values]).sum()

    return likelihood


def mirrored(shapes: Mapping[str, torch.Size], draws: int, like: Tensor) -> Values:
    """(draws, 1, ...) for each site: mirrored draws of variance exactly one, and always the same."""
    generator, noise = torch.Generator(like.device).manual_seed(0), {}
    for name, shape in shapes.items():
        half = like.new_empty(max(draws // 2, 1), 1, *shape).normal_(generator=generator)
        noise[name] = torch.cat([half, -half]) / half.square().mean(0).sqrt()
    return noise


class Students:
    """A table for each per-student site of a program. A step reads and writes only its batch's rows."""

    def __init__(self, n: int, priors: Priors, table: Callable[[Tensor], Points]) -> None:
        self.priors = priors
        units = {name: _normal(name, p) for name, p in priors.items()}
        self.standard = {
            name
            for name, (loc, scale) in units.items()
            if not isinstance(priors[name], Dependent) and ((loc == 0) & (scale == 1)).all()
        }
        self.tables = {name: table(loc.new_zeros(n, *loc.shape)) for name, (loc, _) in units.items()}
        first = next(iter(self.tables.values()))
        self.copies, self.device = first.copies, first.mean.device

    def _units(self, name: str, shared: Values) -> tuple[Tensor, Tensor]:
        prior = given(self.priors[name], shared)
        return _normal(name, prior.single() if isinstance(prior, Dependent) else prior)

    def held(self) -> dict[str, list[Tensor]]:
        return {name: table.tensors() for name, table in self.tables.items()}

    def begin_at(self, shared: Values, means: Values, spread: Values) -> None:
        """In declared units. A spread of NaN is the prior's."""
        for name, table in self.tables.items():
            loc, scale = self._units(name, shared)
            earlier = (means[name] - loc) / scale, (scale / spread[name]).square().nan_to_num(1).clamp(min=1)
            for own, value in zip(table.tensors(), earlier, strict=False):
                own.copy_(value)

    def take_up(self, held: dict[str, list[Tensor]]) -> None:
        """Go on from a copy of what :meth:`held` gave."""
        for name, table in self.tables.items():
            for own, earlier in zip(table.tensors(), held[name], strict=True):
                own.copy_(earlier)

    @torch.no_grad()
    def step(self, likelihood: Likelihood, students: Tensor, shared: Values, rate: float, visit: int) -> Tensor:
        """Update these students, who are listed on the host, and return their objective.

        The likelihood's gradients gather on ``shared``.
        """
        rows = sent(students, self.device)
        points = {name: table.propose(rows).detach().requires_grad_() for name, table in self.tables.items()}
        with torch.enable_grad():
            values = shared | points
            for name in points.keys() - self.standard:
                loc, scale = self._units(name, shared)
                values[name] = loc.addcmul(points[name], scale)
            objective = likelihood(values, students.repeat(self.copies)) / self.copies
            objective.backward()
        objective = objective.detach()
        for name, table in self.tables.items():
            gradient = points[name].grad
            assert gradient is not None
            objective -= table.cost()
            table.update(rows, gradient, rate, visit)
        return objective

    def result(self, shared: Values) -> tuple[Values, Values]:
        """Means as one draw, and any standard deviations, in declared units. It uses up the tables."""
        means, spread = {}, {}
        for name, table in self.tables.items():
            (loc, scale), own = self._units(name, shared), table.spread()
            means[name] = table.mean.mul_(scale).add_(loc)[None]
            if own is not None:
                spread[name] = own.mul_(scale)
        return means, spread


SCORING_RATES = [0.5] * 10 + [1 / n for n in range(3, 9)]
FEW_PARAMETERS = 40  # of a student, for whom more draws cost little


def scoring_pairs(priors: Priors) -> int:
    return 8 if sum(prior.shape().numel() for prior in priors.values()) <= FEW_PARAMETERS else 4


def common_noise(generator: torch.Generator) -> Callable[..., Tensor]:
    """The same for every student. A single number, such as general ability, is crossed with the other parameters.

    It goes with all of them, so their draws would otherwise swamp the estimate of its curvature.
    """

    def noise(pairs: int, _: int, *shape: int, **options: Any) -> Tensor:
        half = torch.randn((pairs + 1) // 2, 1, *shape, generator=generator, **options)
        return torch.cat([half, -half if shape else half])[:pairs]

    return noise


@torch.no_grad()
def score_students(
    problem: StudentProblem, shared: Values, uncertain: bool, prior: bool, near: Students | None = None
) -> tuple[Values, Values]:
    """Estimate students' parameters with the shared ones fixed.

    Every student meets the same draws, so nobody's result depends on who else is scored. From tables that are ``near``
    the result, it takes only the last steps.
    """
    generator = torch.Generator(problem.device)
    priors = program_priors(problem)[1]
    at_once = min(1024, max(128, 2**15 // sum(prior.shape().numel() for prior in priors.values())))
    at_once = min(at_once, max(8, 2**17 // problem.width))
    students = Students(
        problem.n_students,
        priors,
        lambda zeros: (
            Normals(zeros, scoring_pairs(priors), common_noise(generator)) if uncertain else Points(zeros, prior)
        ),
    )
    if near is not None:
        students.take_up(near.held())
    runs = torch.arange(problem.n_students, device=HOST).split(at_once)
    rates = SCORING_RATES if near is None else SCORING_RATES[-8:]
    for rows, (visit, rate) in tracked(list(product(runs, enumerate(rates))), "Scoring"):
        if not visit:
            generator.manual_seed(0)
        students.step(likelihood_of(problem), rows, shared, rate, visit)
    return students.result(shared)
