"""The learnt prior of class proportions: a Dirichlet that leaves each attribute's prevalence open.

The Dirichlet's centre was fitted to the same answers. Held alone, it would count them twice, and claim to know how
many have mastered an attribute far better than the sample can show. So its draw is reweighted by exp(a . shift), where
a holds a class's attributes and each shift is standard normal. The shift is integrated out by Laplace's method.
"""

from __future__ import annotations

import copy
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor

from probcdm.models.lcdm.structures.base import log_of

STEPS = 5  # toward the likeliest shift


class ShiftedDirichlet(dist.TorchDistribution):
    """Over C classes with these attributes (C, K). Its constant is left out."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = dist.constraints.simplex

    def __init__(self, concentration: Tensor, attributes: Tensor) -> None:
        self.concentration, self.size = concentration, concentration.sum()
        self.attributes = attributes - concentration @ attributes / self.size
        self.design = torch.nn.functional.pad(self.attributes, (1, 0), value=1)
        self.precision = torch.nn.functional.pad(torch.ones_like(attributes[0]), (1, 0))  # the first is an intercept
        self.reach = ((self.attributes.T * concentration) @ self.attributes + self.precision[1:].diag()).inverse()
        self.pull = self.size * self.attributes @ self.reach
        self.at_centre = concentration @ log_of(concentration / self.size)
        super().__init__(torch.Size(), concentration.shape, validate_args=False)

    def __repr__(self) -> str:
        return f"ShiftedDirichlet({len(self.concentration)} classes, worth {self.size:.3g} students)"

    def expand(self, batch_shape: tuple[int, ...], _instance: Any = None) -> ShiftedDirichlet:
        new = copy.copy(self)
        new._batch_shape = torch.Size(batch_shape)
        return new

    def log_prob(self, value: Tensor) -> Tensor:
        return log_of(value) @ (self.concentration - 1) - self.at_centre + self.over_dirichlet(value)

    def over_dirichlet(self, value: Tensor) -> Tensor:
        """What the likeliest shift adds to the Dirichlet's log-density."""
        logs, across = log_of(value).reshape(-1, value.shape[-1]), self.attributes.T
        shift = logs.new_zeros(len(logs), len(across))
        for _ in range(STEPS):
            unshifted = logs.addmm(shift, across, alpha=-1).softmax(1)
            shift = _damped(shift, (unshifted @ self.pull).addmm(shift, self.reach, alpha=-1))
        # The attributes are centred, so the shift itself leaves the sum of the weighted logs as it is.
        gain = -self.size * logs.addmm(shift, across, alpha=-1).logsumexp(1) - shift.square().sum(1) / 2
        return gain.view(value.shape[:-1])

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        shares = dist.Dirichlet(self.concentration).sample(torch.Size(sample_shape) + self.batch_shape)
        shift = shares.new_empty(*shares.shape[:-1], self.attributes.shape[1]).normal_()
        return (log_of(shares) + shift @ self.attributes.T).softmax(-1)

    def weights(self, counts: Tensor, draw: bool) -> Tensor:
        """(P, C) what the shift multiplies each class's share by, given its students (P, C): at the mode, or drawn.

        With the shares integrated out, it is a logistic regression of those students against the concentration.
        """
        total = counts + self.concentration
        first = (counts.sum(1, keepdim=True) / self.size).clamp(min=1e-9)
        x = torch.nn.functional.pad(first.log(), (0, self.attributes.shape[1]))
        spread = total * first / (1 + first) ** 2
        across = self.design.T
        covariance = torch.linalg.inv_ex((across * spread[:, None]) @ self.design + self.precision.diag())[0]
        for _ in range(STEPS):
            residual = counts.addcmul(total, x.mm(across).sigmoid_(), value=-1)
            gradient = residual.mm(self.design).addcmul_(self.precision, x, value=-1)
            x = _damped(x, gradient.unsqueeze(1).bmm(covariance).squeeze(1))
        if draw:
            x = x + torch.linalg.cholesky_ex(covariance)[0].bmm(torch.randn_like(x).unsqueeze(2)).squeeze(2)
        return x.mm(across).sigmoid_()


def _damped(x: Tensor, step: Tensor) -> Tensor:
    """After a step that is shortened to under one."""
    return x + step * (step * step).sum(1, keepdim=True).add(1).rsqrt()
