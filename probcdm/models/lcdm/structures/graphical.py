"""Structures that are Bayesian networks, whose attributes can be summed out one at a time or listed."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probcdm.data import Hierarchy, QMatrix
from probcdm.marginal.families import Families
from probcdm.marginal.protocols import LEAST_SHARE
from probcdm.models.lcdm.structures.base import BuiltInStructure, PatternSpace, PopulationPart
from probcdm.program.sites import Values


class TablesPart(PopulationPart):
    """Its table (..., T, 2R) is of each attribute's state, given its parents' and each of T abilities."""

    log_mass: Tensor  # (T,)


@dataclass(frozen=True, kw_only=True)
class Graphical(BuiltInStructure):
    hard: bool = False  # its edges rule patterns out
    eliminate: bool | None = None  # None takes the cheaper way

    @property
    def abilities(self) -> int:
        raise NotImplementedError

    def tables(self, families: Families, device: torch.device) -> TablesPart:
        raise NotImplementedError

    def matched(self, q: QMatrix, hierarchy: Hierarchy) -> tuple[Graphical, Hierarchy]:
        """The network on this Q-matrix, and its graph."""
        return self, hierarchy

    def item_chances(self) -> dict[int, np.ndarray]:
        """For any items that it fixes, the chance of success (2^k,) at each pattern of their k attributes."""
        return {}

    def bind(self, space: PatternSpace) -> PopulationPart:
        assert space.families is not None
        return _ListedPart(self.tables(space.families, space.device), space.families, space)


def item_nodes(q: QMatrix) -> list[Any]:
    """The items' names in a network that also holds the attributes."""
    items, taken = q.items.tolist(), set(map(str, q.attributes))
    while taken & set(map(str, items)):
        items = [f"item {item}" for item in items]
    return items


def with_ability(log_tables: Tensor, log_mass: Tensor, within: Tensor) -> Tensor:
    """(..., T, C) of each ability and pattern. ``within`` (C, 2R) marks the cells that each pattern falls in."""
    return _times(within, log_tables) + log_mass[:, None]


def _times(matrix: Tensor, x: Tensor) -> Tensor:
    """A matrix, which may be sparse, applied to the last dimension."""
    if not matrix.is_sparse:
        return x @ matrix.T
    return matrix.mm(x.reshape(-1, x.shape[-1]).T).T.reshape(*x.shape[:-1], -1)


class _ListedPart(PopulationPart):
    """A network over patterns that are few enough to list."""

    def __init__(self, tables: TablesPart, families: Families, space: PatternSpace) -> None:
        self.tables, self.priors, self.conjugate = tables, tables.priors, tables.conjugate
        self.borrows = tables.borrows
        self.exact = tables.exact and (len(tables.log_mass) == 1 or not tables.priors)
        cells, device = families.cells(space.patterns), space.device
        places = torch.as_tensor(np.stack([np.arange(cells.size) // cells.shape[1], cells.ravel()]), device=device)
        shape, ones = (len(cells), 2 * families.n_rows), space.tensor(np.ones(cells.size))
        within = torch.sparse_coo_tensor(places, ones, shape, device=device, check_invariants=False).coalesce()
        self.within = within.to_dense() if shape[0] * shape[1] <= 2**20 else within

    def divide(self, cohorts: pd.Index) -> None:
        self.tables.divide(cohorts)
        self.priors = self.tables.priors

    def _joint(self, values: Values) -> Tensor:
        return with_ability(self.tables.log_table(values), self.tables.log_mass, self.within)

    def log_table(self, values: Values) -> Tensor:
        return self._joint(values).logsumexp(-2).clamp(min=math.log(LEAST_SHARE))

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        """Students are shared out over abilities, which is one more E-step, and then over cells."""
        students = self._joint(values).softmax(-2) * counts.unsqueeze(-2)
        return self.tables.maximise(values, _times(self.within.t(), students), prior)

    def draw(self, values: Values, counts: Tensor) -> Values:
        """Each student is dealt an ability first."""
        given = self._joint(values).softmax(-2).mT
        cell = torch.repeat_interleave(counts.flatten().round().long())
        node = given.flatten(0, -2)[cell].multinomial(1)[:, 0]
        students = (cell * given.shape[-1] + node).bincount(minlength=given.numel()).view(given.shape)
        return self.tables.draw(values, _times(self.within.t(), students.mT.double()))
