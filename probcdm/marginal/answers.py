"""The distribution that a latent class program observes: answers, with each student's state summed out."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch
from pyro.distributions import TorchDistribution, constraints
from scipy import sparse
from torch import Tensor
from torch.autograd.function import once_differentiable

from probcdm.marginal.protocols import Marginaliser, Tables, answered
from probcdm.program.sites import Collapsed


class _LogLikelihoods(torch.autograd.Function):
    """The gradient in the tables is the expected counts (Fisher's identity), so no graph of the sum is kept."""

    @staticmethod
    def forward(ctx: Any, marginaliser: Marginaliser, *tables: Tensor) -> Tensor:
        ctx.marginaliser = marginaliser
        ctx.save_for_backward(*tables)
        return marginaliser.log_likelihoods(Tables(*tables))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.marginaliser.expect(Tables(*ctx.saved_tensors), weight=gradient)[1]


class Answers(Collapsed):
    """For each student a vector of 1, 0, and NaN if not answered. Its log-probability carries the student's weight.

    Parameters
    ----------
    marginaliser : Marginaliser
    tables : Tables
    particles : torch.Size
        How the tables' draws lie in the batch. It is empty, or ends in a 1 that stands for the students.
    observed : Tensor
        The value that stands for the answers that the marginaliser holds. It is never read.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector

    def __init__(self, marginaliser: Marginaliser, tables: Tables, particles: torch.Size, observed: Tensor) -> None:
        self.marginaliser, self.tables, self.observed = marginaliser, tables, observed
        self.particles = particles or torch.Size([1])
        super().__init__(self.particles[:-1] + observed.shape[:1], observed.shape[1:], validate_args=False)

    def expand(self, batch_shape: tuple[int, ...], _instance: Any = None) -> TorchDistribution:
        return self if tuple(batch_shape) == self.batch_shape else super().expand(batch_shape)

    def total_log_prob(self, value: Tensor, float32: bool) -> Tensor:
        if value is not self.observed:
            return self.log_prob(value).sum(-1, keepdim=True)
        with torch.no_grad():
            total, counts = self.marginaliser.expect(self.tables, float32)
        expected = (counts.flat() * self.tables.flat()).sum(1)  # it has the same gradient
        return (total + (expected - expected.detach())).view(self.particles)

    def _draws(self, shape: tuple[int, ...]) -> list[Tables]:
        """The tables behind each set of students in a batch of this shape."""
        numbers = np.broadcast_to(np.arange(self.particles.numel()).reshape(self.particles[:-1]), shape[:-1])
        return [self.tables.draws(slice(p, p + 1)) for p in numbers.flat]

    def log_prob(self, value: Tensor) -> Tensor:
        roster, shape = self.marginaliser.roster, np.broadcast_shapes(value.shape[:-1], self.batch_shape)
        if value is self.observed:
            found = [_LogLikelihoods.apply(self.marginaliser, *self.tables)]
        else:
            marks = (2 * value - 1).nan_to_num(0).to(torch.int8).expand(*shape, -1).reshape(-1, *self.observed.shape)
            found = [
                _LogLikelihoods.apply(self.marginaliser.on(replace(roster, marks=sparse.csr_array(own))), *tables)
                for own, tables in zip(marks.cpu().numpy(), self._draws(shape), strict=True)
            ]
        return torch.cat(found).view(shape) * found[0].new_tensor(roster.weight)

    @torch.no_grad()
    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        """Every student's answer to every item."""
        shape, found = torch.Size(sample_shape) + self.batch_shape, []
        students, items = (torch.arange(size, device=self.observed.device) for size in self.observed.shape)
        for tables in self._draws(shape):
            found.append(_right(tables, self.marginaliser.sample(tables)[1](students[:, None], items)))
        return torch.stack(found).view(shape + self.event_shape)

    @torch.no_grad()
    def replicate(self) -> tuple[Tensor, Tensor]:
        """From the first draw: a pattern for each student (n, K), and a new score for each answer that they gave."""
        tables, right = self.tables.draws(slice(1)), []
        patterns, group = self.marginaliser.sample(tables)
        for start, marks in self.marginaliser.roster.runs():
            student, item = answered(marks, patterns.device)
            right.append(_right(tables, group(student + start, item)).bool())
        return patterns, torch.cat(right)


def _right(tables: Tables, groups: Tensor) -> Tensor:
    return tables.answers[0, 0].exp()[groups].bernoulli()
