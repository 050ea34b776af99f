"""Draws for a fit that holds only a point estimate of the parameters that students share."""

from __future__ import annotations

import torch
from torch import Tensor

from probcdm.inference.density import Gaussian
from probcdm.numerics import lbfgs
from probcdm.program.priors import sample
from probcdm.program.sites import Values, log_joint
from probcdm.program.unconstrained import Unconstrained
from probcdm.result.integration import Integral

NUDGE = 0.01  # of a finite difference, in single precision
CORRECTIONS = 2


class Laplace:
    """The normal at the posterior's peak, in unconstrained coordinates."""

    def __init__(self, space: Unconstrained, normal: Gaussian) -> None:
        self.space, self.normal = space, normal

    def sample(self, n: int) -> Values:
        return self.space.values(self.normal.sample(n))

    def shrunk(self, n: int, share: float) -> Values:
        """Draws at this share of their distance from the peak."""
        return self.space.values(self.normal.mean.lerp(self.normal.sample(n), share))


class MarginalLaplace(Laplace):
    """Of the shared sites, with students' own integrated out.

    Its precision is the prior's curvature plus the outer product of the students' scores. Where answers fix only a
    product of parameters, the posterior is a curved ridge, which a normal's draws would leave. So Gauss-Newton steps
    move each draw until students' log-likelihoods are those of the linearised model.
    """

    def __init__(self, integral: Integral, start: Values) -> None:
        self.integral, self.problem = integral, integral.problem
        self.space = Unconstrained(self.problem.formulas.priors | self.problem.extension.priors)

        def objective(z: Tensor) -> Tensor:
            return (self._log_likelihoods(z[0]).sum() + self._log_prior(z[0])).float()[None]

        z = lbfgs.maximise(objective, self.space.point(start).float(), 100, 1e-2)[0][0]
        self.at_peak = self._log_likelihoods(z)
        nudged = torch.stack([self._log_likelihoods(z + nudge) for nudge in torch.full_like(z, NUDGE).diag()])
        self.scores = (nudged - self.at_peak) / NUDGE  # (D, students)
        precision = self.scores @ self.scores.T - torch.autograd.functional.hessian(self._log_prior, z)
        eigenvalues, axes = torch.linalg.eigh(precision)
        self.normal = Gaussian(z, (axes * eigenvalues.abs().clamp(min=0.1).rsqrt()).float())

    def _log_likelihoods(self, z: Tensor) -> Tensor:
        return self.integral(self.space.values(z))

    def _log_prior(self, z: Tensor) -> Tensor:
        """With the Jacobian, and any extension's factors."""
        problem, (values, volume) = self.problem, self.space.with_jacobian(z[None])
        density = log_joint(lambda: problem.extension(sample(problem.formulas.priors, {})), values, vectorised=False)
        return (density + volume)[0]

    def _on_ridge(self, z: Tensor) -> Tensor:
        linear, root = self.at_peak + (z - self.normal.mean).double() @ self.scores, self.normal.root
        for _ in range(CORRECTIONS):
            residual = self._log_likelihoods(z) - linear  # (students,); its mean is the likelihood's own curvature
            z = z - root @ (root.T @ (self.scores @ (residual - residual.mean())).float())
        return z

    def sample(self, n: int) -> Values:
        return self.space.values(torch.stack([self._on_ridge(z) for z in self.normal.sample(n)]))
