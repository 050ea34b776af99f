"""A plan together with its items' groups, and students in batches that fit the memory budget."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from probcdm.marginal.elimination.passes import Batch, budget
from probcdm.marginal.elimination.plan import Plan
from probcdm.marginal.families import Families

CELLS_TO_LAY_OUT = 2**13  # at least, for each student of a batch whose size is not yet known


@dataclass(frozen=True, eq=False)
class Layout:
    """``member`` lists for each item the group of every pattern of its attributes, in the order of the plan.

    ``log_mass`` (T,) is the log-probability of each ability.
    """

    plan: Plan
    families: Families
    member: list[np.ndarray]
    n_groups: int
    log_mass: Tensor

    @property
    def device(self) -> torch.device:
        return self.log_mass.device

    @cached_property
    def events(self) -> np.ndarray:
        """(2, 2R) of the families' cells, in the plan's order: which have the attribute, and which are ready for it."""
        families, cell, sizes = self.families, self.plan.table_order, 2 * 2**self.families.degrees
        last = np.repeat(families.starts + sizes // 2 - 1, sizes)  # the row with every parent
        return np.stack([cell >= families.n_rows, cell == last])

    @cached_property
    def item_sets(self) -> list[tuple[Tensor, Tensor]]:
        """For each set of attributes that items need: those items (I,), and their groups (I, cells)."""
        order = np.argsort(self.plan.leaf_of, kind="stable")
        sets = np.split(order, np.cumsum(np.bincount(self.plan.leaf_of))[:-1])
        as_tensor = partial(torch.as_tensor, device=self.device)
        return [(as_tensor(items), as_tensor(np.stack([self.member[j] for j in items]))) for items in sets]

    @cached_property
    def _members(self) -> list[Tensor]:
        starts = np.cumsum([0] + [len(own) for own in self.member[:-1]])
        return [
            torch.as_tensor(x, device=self.device) for x in (np.concatenate(self.member), starts, self.plan.leaf_of)
        ]

    def groups(self, patterns: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
        """For patterns (..., n, K), what gives the groups (..., A) of any students on any items."""
        plan, (member, first, leaf_of) = self.plan, self._members
        cells = torch.stack([number(patterns, scope) for scope in plan.scopes[plan.n_families : plan.n_leaves]], -1)
        return lambda student, item: member[cells[..., student, leaf_of[item]] + first[item]]

    def batches(self, marks: sparse.csr_array, nodes: int, most: int | None = None) -> Iterator[tuple[slice, Batch]]:
        """Runs of these rows, none longer than ``most``, each of which fits the memory budget."""
        allowed, start = budget(self.device), 0
        each = max(CELLS_TO_LAY_OUT, 2 * self.plan.n_leaves, 8 * marks.nnz // marks.shape[0])
        size = max(1, min(most or allowed, allowed // each))
        while start < marks.shape[0]:
            left = marks.shape[0] - start
            run = slice(start, start + math.ceil(left / math.ceil(left / size)))
            batch = Batch(self.plan, self.member, marks[run], self.n_groups, self.device)
            if batch.cells(nodes) > allowed and run.stop > start + 1:
                size = max(1, int(0.9 * (run.stop - start) * allowed / batch.cells(nodes)))
            else:
                yield run, batch
                start = run.stop


def number(patterns: Tensor, attributes: Sequence[int]) -> Tensor:
    """These attributes' states as the digits of a binary number."""
    found = patterns.new_zeros(patterns.shape[:-1], dtype=torch.long)
    for k in attributes:
        found = 2 * found + patterns[..., k]
    return found
