"""An item's groups: the sets of students that it cannot tell apart."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from probcdm.marginal.patterns import admissible, distinct_rows

MAX_GROUPS = 2**8


@dataclass(frozen=True, eq=False)
class Lattice:
    """The groups of one item, fewest attributes first.

    ``local`` (L, k) lists the admissible patterns of the item's k attributes, ``group`` (L,) says in
    which group each falls, and ``bits`` (G, k) is the pattern that stands for each group. In a ``flat``
    one only the last group need succeed more than the others: a distractor may draw its group below the guessers.
    """

    local: np.ndarray
    group: np.ndarray
    bits: np.ndarray
    flat: bool = False

    @classmethod
    def of(
        cls, ancestors: np.ndarray, reduce: Callable[[np.ndarray], np.ndarray], flat: bool = False
    ) -> Lattice | None:
        """None if there would be too many groups."""
        local = admissible(ancestors)
        if local is None:
            return None
        reduced = reduce(local)
        first, inverse = distinct_rows(reduced)
        if len(first) > MAX_GROUPS:
            return None
        order = np.lexsort([*(~reduced[first]).T[::-1], reduced[first].sum(axis=1)])
        return cls(local, np.argsort(order)[inverse], reduced[first][order], flat)

    def __len__(self) -> int:
        return len(self.bits)

    @cached_property
    def contains(self) -> np.ndarray:
        """(G, G): entry [g, h] says that group g has mastered all that group h has."""
        return np.all(self.bits[:, None] >= self.bits[None], axis=2)

    @cached_property
    def steps(self) -> np.ndarray:
        """(E, 2): each pair of a group and a group directly above it."""
        if self.flat:
            return np.array([(g, len(self) - 1) for g in range(len(self) - 1)])
        strict = (self.contains & ~np.eye(len(self), dtype=bool)).astype(np.float32)
        return np.argwhere((strict > 0) & (strict @ strict == 0))[:, ::-1]

    @property
    def share(self) -> np.ndarray:
        """(G,) how far each group is on the way to mastering the item."""
        return np.asarray(self.bits.all(axis=1) if self.flat else self.bits.mean(axis=1), dtype=float)

    def locate(self, patterns: np.ndarray) -> np.ndarray:
        """The group of each admissible pattern (C, k) of the item's attributes."""
        keys = f"V{patterns.shape[1]}"
        known = np.ascontiguousarray(self.local).view(keys).ravel()
        return self.group[np.searchsorted(known, np.ascontiguousarray(patterns).view(keys).ravel())]


class Grades(NamedTuple):
    """By row. One that is not among several like steps stands alone, as an item that is right or wrong."""

    graded: torch.Tensor
    first: torch.Tensor  # its item's first row
    bar: torch.Tensor  # the log-odds of the share of full marks that it asks for
    floor: torch.Tensor  # the share of full marks for failing the first step
    gain: torch.Tensor  # and the share that passing this one adds


class Groups:
    """The groups of all the items that share a rule, laid end to end. A rule gives each a probability.

    Attributes
    ----------
    n_items : int
    item : Tensor
        (G,) the item of each group, from 0 to ``n_items - 1``.
    share : Tensor
        (G,) the share of its item's attributes that each group has mastered.
    needs, mastered : Tensor
        (G, K) the attributes that each group's item needs, and those of them that the group has.
    """

    def __init__(self, rows: np.ndarray, lattices: Sequence[Lattice], device: torch.device) -> None:
        self.rows, self.lattices, self.device = rows, lattices, device
        self.n_items = len(lattices)
        # Where its items are steps: how they lie on scales of marks; and for one of options, their codes, its place
        # among them, and their number.
        self.grades: Grades | None = None
        self.choices: list[Any] = []
        self.sizes = np.array([len(lattice) for lattice in lattices])
        self.starts = np.cumsum(self.sizes) - self.sizes

    def __len__(self) -> int:
        return int(self.sizes.sum())

    def tensor(self, array: np.ndarray | Sequence[float] | float) -> torch.Tensor:
        """Floats on the model's device."""
        return torch.as_tensor(array, dtype=torch.float64, device=self.device)

    @cached_property
    def item(self) -> torch.Tensor:
        return torch.as_tensor(np.repeat(np.arange(self.n_items), self.sizes), device=self.device)

    @cached_property
    def share(self) -> torch.Tensor:
        shares = {lattice: lattice.share for lattice in set(self.lattices)}
        return self.tensor(np.concatenate([shares[lattice] for lattice in self.lattices]))

    @cached_property
    def needs(self) -> torch.Tensor:
        return self.tensor(self.rows)[self.item]

    @cached_property
    def mastered(self) -> torch.Tensor:
        bits = self.tensor(np.concatenate([lattice.bits.ravel() for lattice in self.lattices]))
        return torch.zeros_like(self.needs).masked_scatter(self.needs > 0, bits)
