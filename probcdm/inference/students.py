"""Each student's own parameters: a point or independent normals, updated a batch of students at a time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Independent, Normal

from probcdm.inference.protocols import StudentProblem, Unsuited, Values
from probcdm.inference.tracing import is_per_student, latent_sites, sample_sites, site_log_prob


@dataclass
class _Site:
    """A site in units of its prior, which is then standard normal. Tables have a row for each student."""

    loc: Tensor
    scale: Tensor
    standard: bool
    mean: Tensor
    precision: Tensor | None

    def declared(self, z: Tensor) -> Tensor:
        return z if self.standard else self.loc.addcmul(z, self.scale)


def _normal(name: str, prior: Any) -> tuple[Tensor, Tensor]:
    while isinstance(prior, Independent):
        prior = prior.base_dist
    if not isinstance(prior, Normal):
        raise Unsuited(f"it needs a normal prior on each student's {name!r}")
    return prior.loc[0], prior.scale[0]


def program_priors(problem: StudentProblem) -> tuple[dict[str, Any], dict[str, Any]]:
    """The priors of shared sites, and of the sites of a batch of one student."""
    sites = latent_sites(problem.batch, torch.zeros(1, dtype=torch.long, device=problem.device))
    own = {name: site["fn"] for name, site in sites.items() if is_per_student(site)}
    return {name: site["fn"] for name, site in sites.items() if name not in own}, own


class Students:
    """Estimates of every student's parameters. Only a batch's rows are read and written.

    With ``uncertain``, each parameter has a normal approximation that moves by natural gradients of the
    ELBO: toward a Newton step whose curvature is estimated by Stein's identity from mirrored draws. The
    prior's share of that is exact, so a parameter that no answer touches stays exactly at its prior.
    Otherwise each is a point that moves along the gradient, slowed where that is steep.
    """

    def __init__(self, problem: StudentProblem, priors: dict[str, Any], uncertain: bool, prior: bool) -> None:
        self.problem, self.uncertain, self.prior = problem, uncertain, prior
        self.sites = {}
        for name, one in priors.items():
            loc, scale = _normal(name, one)
            mean = loc.new_zeros(problem.n_students, *loc.shape)
            standard = bool((loc == 0).all() and (scale == 1).all())
            self.sites[name] = _Site(loc, scale, standard, mean, torch.ones_like(mean) if uncertain else None)

    def step(
        self, rows: Tensor, shared: Values, rate: float, pairs: int, noise: Callable[..., Tensor] = torch.randn
    ) -> Tensor:
        """Update these students; gradients of their log-likelihood gather on ``shared``. Returns their objective."""
        copies = 2 * pairs if self.uncertain else 1
        state, values = {}, dict(shared)
        for name, site in self.sites.items():
            mean = site.mean.index_select(0, rows)
            if site.precision is None:
                z, precision, kick = mean, None, None
            else:
                precision = site.precision.index_select(0, rows)
                kick = noise(pairs, *mean.shape, dtype=mean.dtype, device=mean.device) * precision.rsqrt()
                z = torch.cat([mean + kick, mean - kick]).flatten(0, 1)
            values[name] = site.declared(z).detach().requires_grad_()
            state[name] = mean, precision, kick
        with torch.enable_grad():
            sites = sample_sites(self.problem.batch, values, rows.repeat(copies))
            fit = sum(site_log_prob(site) for name, site in sites.items() if name not in values)
            assert isinstance(fit, Tensor)
            (fit / copies).backward()
        objective = fit.detach() / copies
        for name, site in self.sites.items():
            gradient = values[name].grad
            assert gradient is not None
            objective -= self._move(site, rows, gradient if site.standard else gradient.mul_(site.scale), rate, *state[name])
        return objective

    def _move(
        self, site: _Site, rows: Tensor, gradient: Tensor, rate: float, mean: Tensor, precision: Any, kick: Any
    ) -> Tensor:
        """Write the rows' new values, and return what the old ones cost against the prior."""
        flat = mean.view(-1)
        cost = flat.dot(flat) / 2 * self.prior
        if site.precision is None:
            steepness = 1 + gradient.abs()
            site.mean.index_copy_(0, rows, mean.addcdiv(gradient - mean if self.prior else gradient, steepness, value=rate))
            return cost
        cost += (precision.reciprocal().add_(precision.log()).sum() - len(flat)) / 2
        up, down = gradient.view(2, *kick.shape)
        curvature = (down - up).mul_(kick).sum(0).mul_(precision).add_(1)
        precision.lerp_(curvature, rate).clamp_min_(0.5)
        move = (up + down).sum(0).sub_(mean).div_(precision).mul_(rate).clamp_(-1, 1)
        site.mean.index_copy_(0, rows, move.add_(mean))
        site.precision.index_copy_(0, rows, precision)
        return cost

    def result(self) -> tuple[Values, Values]:
        """Means with a leading dimension of one draw, and standard deviations if there are any. Call it once."""
        spread = {n: s.precision.rsqrt_().mul_(s.scale) for n, s in self.sites.items() if s.precision is not None}
        return {name: site.mean.mul_(site.scale).add_(site.loc)[None] for name, site in self.sites.items()}, spread


SCORING_RATES = [0.6] * 8 + [1 / n for n in range(2, 10)]
SCORING_PAIRS = 2
SCORING_BATCH = 128


def score_students(problem: StudentProblem, shared: Values, uncertain: bool, prior: bool) -> tuple[Values, Values]:
    """Estimate students' parameters with the shared ones fixed.

    Every student meets the same draws, so nobody's result depends on who else is scored.
    """
    students = Students(problem, program_priors(problem)[1], uncertain, prior)
    generator = torch.Generator(problem.device)

    def common(pairs: int, _: int, *shape: int, **options: Any) -> Tensor:
        draws = torch.randn(pairs, 1, *shape, generator=generator, **options)
        return draws

    for rows in torch.arange(problem.n_students, device=problem.device).split(SCORING_BATCH):
        generator.manual_seed(0)
        for rate in SCORING_RATES:
            students.step(rows, shared, rate, SCORING_PAIRS, common)
    return students.result()
