"""A program's log-density over all of real space, its peak, and the normal that fits there."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from probcdm.inference.em.pso import PSOEM
from probcdm.inference.em.step import log_density
from probcdm.inference.protocols import Values
from probcdm.inference.space import Unconstrained
from probcdm.inference.tracing import centre, latent_sites, sample_sites, site_log_prob
from probcdm.numerics import lbfgs

MAX_DENSE = 1500  # beyond this many parameters, correlations are not kept
INSIDE = 4.0  # a start on a boundary is pulled in to this coordinate


@dataclass
class Gaussian:
    """A mean (D,) and a root of the covariance: a matrix (D, D), or standard deviations (D,)."""

    mean: Tensor
    root: Tensor

    def place(self, standard: Tensor) -> Tensor:
        """Standard normal points (P, D), carried to this normal."""
        return self.mean + (standard @ self.root.T if self.root.ndim == 2 else standard * self.root)

    def pull_back(self, gradient: Tensor) -> Tensor:
        """A gradient (P, D) at placed points, as a gradient at the standard ones."""
        return gradient @ self.root if self.root.ndim == 2 else gradient * self.root

    def sample(self, n: int) -> Tensor:
        return self.place(torch.randn_like(self.mean.expand(n, -1)))


class Target:
    """Points (P, D) are evaluated as one batch where the problem has an E-step, and else by tracing."""

    def __init__(self, problem: Any) -> None:
        self.problem, self.batched = problem, hasattr(problem, "expect")
        if self.batched:
            self.priors = problem.priors
        else:
            self.priors = {name: site["fn"] for name, site in latent_sites(problem.program).items()}
        self.space = Unconstrained(self.priors)

    def log_density(self, values: Values, prior: bool = True, rough: bool = False) -> Tensor:
        """(P,) on the declared scale."""
        if self.batched:
            return log_density(self.problem, values, prior, rough)
        totals = []
        for own in zip(*values.values(), strict=True):
            sites = sample_sites(self.problem.program, dict(zip(values, own, strict=True)))
            terms = [site_log_prob(site) for name, site in sites.items() if prior or name not in values]
            totals.append(torch.stack([term.double() for term in terms]).sum())
        return torch.stack(totals)

    def __call__(self, z: Tensor, rough: bool = False) -> Tensor:
        """(P,) with the Jacobian; ``rough`` allows an E-step in single precision."""
        values, volume = self.space.with_jacobian(z)
        return (self.log_density(values, True, rough) + volume).to(z.dtype)

    def start(self, given: Values | None = None) -> Tensor:
        """(1, D): these values, or else the mode where EM can find it, or else the priors' centres."""
        if given is None and self.batched:
            given = PSOEM().run(self.problem, True).draws
        if given is None:
            known = self.problem.start() if hasattr(self.problem, "start") else {}
            given = {name: known.get(name, centre(prior))[None] for name, prior in self.priors.items()}
        return self.space.point(given).clamp(-INSIDE, INSIDE)

    def laplace(self, start: Values | None = None) -> Gaussian:
        """The normal at the peak, by differences of gradients; where those cost too much, a narrow one to start."""
        z = lbfgs.maximise(self, self.start(start), 400 if self.batched else 60, 1e-4)[0][0]
        if not self.batched or len(z) > MAX_DENSE:
            spread = torch.full_like(z, 0.1)
            return Gaussian(z, spread.diag() if len(z) <= MAX_DENSE // 10 else spread)
        nudges = torch.full_like(z, 1e-5).diag()
        slopes = [lbfgs.value_and_gradient(self, z + some)[1] for some in nudges.split(64)]
        curvature = (lbfgs.value_and_gradient(self, z[None])[1] - torch.cat(slopes)) / 1e-5
        heights, axes = torch.linalg.eigh((curvature + curvature.T) / 2)
        return Gaussian(z, axes * heights.abs().clamp(min=0.1).rsqrt())
