"""Listed patterns, and the classes into which the items put them."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from probcdm.marginal.protocols import Tables
from probcdm.numerics.devices import room

CACHE_CELLS, CARD_CELLS = 2**19, 2**28  # of a table of particles by classes by rows


class Classes:
    """Patterns that fall in the same group on every item form one class.

    Parameters
    ----------
    patterns : numpy.ndarray
        (patterns, K) booleans.
    of_pattern : numpy.ndarray
        (patterns,) the class of each.
    member : numpy.ndarray
        (C, J) the group that each class falls in on each item.
    n_groups : int
    edges : numpy.ndarray
        (E, 2) each prerequisite and what it leads to.
    device : torch.device
    """

    def __init__(
        self,
        patterns: np.ndarray,
        of_pattern: np.ndarray,
        member: np.ndarray,
        n_groups: int,
        edges: np.ndarray,
        device: torch.device,
    ) -> None:
        self.n_groups, self.edges, self.device = n_groups, edges, device
        self.patterns, self.of_pattern, self.member = (
            torch.as_tensor(array, device=device) for array in (patterns, of_pattern, member)
        )
        self.any_merged, self.room = len(member) < len(patterns), room(device, CACHE_CELLS, CARD_CELLS)
        self._factors: dict[int, Tensor] = {}

    def __len__(self) -> int:
        return len(self.member)

    def factors(self, n_cohorts: int) -> Tensor:
        """(C F,): the cell of the flat tables that each feature of a row brings into each class."""
        if n_cohorts not in self._factors:
            shares = 2 * self.n_groups + torch.arange(n_cohorts * len(self), device=self.device).view(n_cohorts, -1).T
            self._factors[n_cohorts] = torch.cat([self.member, self.member + self.n_groups, shares], 1).view(-1)
        return self._factors[n_cohorts]

    def merged(self, tables: Tables) -> Tables:
        """From a population by pattern to one by class."""
        if not self.any_merged:
            return tables
        shares = tables.population.exp()
        total = shares.new_zeros(*shares.shape[:-1], len(self)).index_add(-1, self.of_pattern, shares)
        return Tables(tables.answers, total.clamp(min=1e-300).log())

    def within(self, by_pattern: Tables, by_class: Tables) -> Tensor:
        """(P, cohorts, patterns): each pattern's part of its class."""
        return (by_pattern.population - by_class.population[..., self.of_pattern]).exp()

    @cached_property
    def events(self) -> Tensor:
        """(patterns, 2K): the attributes that each has, then those that it lacks although it has their parents."""
        ready = ~self.patterns
        for parent, child in self.edges.tolist():
            ready[:, child] &= self.patterns[:, parent]
        return torch.cat([self.patterns, ready], 1).double()
