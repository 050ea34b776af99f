"""Weighted isotonic regression on the subsets of a few things, in closed form (Barlow et al., 1972, chapter 1)."""

from __future__ import annotations

from functools import cache

import numpy as np
import torch
from torch import Tensor

MOST = 3  # things, whose subsets have 19 upper sets; four have 167


@cache
def _sets(n: int) -> tuple[np.ndarray, np.ndarray]:
    """The upper sets (2^n, U); and (2^n, U U) what is left of the second without the first, or all of it if nothing."""
    subsets = np.arange(2**n)
    above = subsets[:, None] & subsets == subsets
    families = (np.arange(1, 2**2**n) >> subsets[:, None] & 1).astype(bool)
    upper = families[:, (above @ families == families).all(axis=0)]
    left = upper[:, None] & ~upper[:, :, None]
    return upper, np.where(left.any(axis=0), left, upper[:, None]).reshape(2**n, -1)


class Isotonic:
    """Rates that never fall from a subset of ``n`` things to a larger one. Subsets are numbered in binary.

    A subset's rate is the largest, over the upper sets that hold it, of the least pooled rate of any bottom part of
    that set. It takes no iteration, so nothing waits for a device.
    """

    def __init__(self, n: int, device: torch.device) -> None:
        self.upper, self.parts = (torch.as_tensor(own, dtype=torch.float64, device=device) for own in _sets(n))

    def __call__(self, tallies: Tensor) -> Tensor:
        """(..., 2^n) from successes and trials (2, ..., 2^n). A subset without trials has no say."""
        successes, trials = tallies @ self.parts
        rates = successes.div_(trials).nan_to_num_(1).unflatten(-1, (-1, self.upper.shape[1]))
        return (rates.amin(-2, keepdim=True) * self.upper).amax(-1)
