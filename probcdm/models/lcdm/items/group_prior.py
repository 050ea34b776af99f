"""The weak prior of the built-in rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from pyro.distributions import TorchDistribution
from torch import Tensor

from probcdm.marginal.protocols import log_chances
from probcdm.numerics.polytope import Polytope

SWEEPS = 40


class GroupBeta(TorchDistribution):
    """A Beta on each group's success probability, truncated to the coefficients that the rule allows.

    The density is left unnormalised: its constant depends on no parameter.

    Parameters
    ----------
    pseudo_counts : Tensor
        (2, G) the right and wrong answers that the prior is worth; the Beta's parameters less one.
    probability : callable
        From coefficients (..., D) to success probabilities (..., G).
    support : Polytope
        One block for each item.
    item : Tensor
        (G,) the item of each group.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        pseudo_counts: Tensor,
        probability: Callable[[Tensor], Tensor],
        support: Polytope,
        item: Tensor,
        batch_shape: tuple[int, ...] = (),
    ) -> None:
        self.pseudo_counts, self.probability, self.polytope, self.item = pseudo_counts, probability, support, item
        self.sizes = [a.shape[1] for a, _ in support.blocks]
        super().__init__(torch.Size(batch_shape), torch.Size([sum(self.sizes)]), validate_args=False)

    @property
    def support(self) -> Polytope:
        return self.polytope

    def __repr__(self) -> str:
        worth = self.pseudo_counts.sum(0).mean()
        return f"GroupBeta({len(self.item)} groups of {len(self.sizes)} items, worth {worth:.3g} students a group)"

    def expand(self, batch_shape: tuple[int, ...], _instance: Any = None) -> GroupBeta:
        return GroupBeta(self.pseudo_counts, self.probability, self.polytope, self.item, batch_shape)

    def _by_group(self, value: Tensor) -> Tensor:
        return (self.pseudo_counts * log_chances(self.probability(value))).sum(-2)

    def log_prob(self, value: Tensor) -> Tensor:
        total = self._by_group(value).sum(-1)
        return total.expand(np.broadcast_shapes(total.shape, self.batch_shape))

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        """By Metropolis sweeps, since the truncation leaves rejection almost nothing to accept."""
        sizes = torch.as_tensor(self.sizes, device=self.item.device)
        origin = self.pseudo_counts.new_zeros(self._extended_shape(torch.Size(sample_shape)))
        x = torch.distributions.biject_to(self.polytope)(origin)

        def by_item(value: Tensor) -> Tensor:
            return value.new_zeros(*value.shape[:-1], len(sizes)).index_add(-1, self.item, self._by_group(value))

        for turn in range(SWEEPS * max(self.sizes)):
            at = sizes.cumsum(0) - sizes + turn % sizes
            down, up = self.polytope.intervals(x, at)
            anywhere = down + (up - down) * torch.rand_like(up)
            move = torch.where((up - down).isfinite(), anywhere, 2 * torch.randn_like(up))
            move = move * ((move >= down) & (move <= up))
            gain = by_item(x.index_add(-1, at, move)) - by_item(x)
            x = x.index_add(-1, at, move * (torch.rand_like(gain).log() < gain))
        return x
