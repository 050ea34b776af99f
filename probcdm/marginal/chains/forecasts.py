"""The distribution that a tracing program observes: a log's answers, each given the ones before it."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from probcdm.marginal.chains.filtering import Filter, Rates


class Forecasts(TorchDistribution):
    """A vector of 0 and 1, with an entry for each of a filter's answers. Its probability is that of the forecasts.

    Parameters
    ----------
    log : Filter
    rates : list of Rates
        One for each particle.
    particles : torch.Size
        How they lie in the batch.
    weight : numpy.ndarray
        Of each answer's log-probability.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.independent(constraints.boolean, 1)

    def __init__(self, log: Filter, rates: list[Rates], particles: torch.Size, weight: np.ndarray) -> None:
        self.log, self.rates, self.weight = log, rates, weight
        super().__init__(particles, torch.Size([len(weight)]), validate_args=False)

    def expand(self, batch_shape: tuple[int, ...], _instance: Any = None) -> Forecasts:
        return Forecasts(self.log, self._each(batch_shape), torch.Size(batch_shape), self.weight)

    def _each(self, shape: tuple[int, ...]) -> list[Rates]:
        return [
            self.rates[p] for p in np.broadcast_to(np.arange(len(self.rates)).reshape(self.batch_shape), shape).flat
        ]

    def log_prob(self, value: Tensor) -> Tensor:
        shape = np.broadcast_shapes(value.shape[:-1], self.batch_shape)
        scores = value.expand(*shape, -1).reshape(-1, len(self.weight)).to(torch.int8).cpu().numpy()
        pairs = zip(self._each(shape), scores, strict=True)
        totals = [self.log.scored(own).log_likelihood(rates, self.weight) for rates, own in pairs]
        return torch.stack(totals).view(shape)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        shape = torch.Size(sample_shape) + self.batch_shape
        right = np.stack([self.log.draw(rates)[0] for rates in self._each(shape)])
        return self.rates[0].start.new_tensor(right).view(shape + self.event_shape)
