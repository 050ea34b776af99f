"""The layout of a Bayesian network's conditional tables."""

from __future__ import annotations

from functools import cached_property

import networkx as nx
import numpy as np


def direct(edges: np.ndarray, ancestors: np.ndarray) -> np.ndarray:
    """The edges that the hard prerequisites ``ancestors`` (K, K) do not imply by a longer path."""
    if not ancestors.any():
        return edges
    return edges[[not ancestors[edges[edges[:, 1] == child, 0], parent].any() for parent, child in edges]]


class Families:
    """Each attribute with its parents, and the layout of their tables.

    A row is an attribute with one pattern of its parents. Attributes with fewest parents come first, and
    ``starts`` gives each one's first row. Of the 2R cells, the first R lack the attribute and the rest have it.
    """

    def __init__(self, n_attributes: int, edges: np.ndarray, n_hard: int = 0) -> None:
        self.n_edges, self.n_hard = len(edges), n_hard  # the first so many edges are hard in any network
        self.incoming: list[list[int]] = [[] for _ in range(n_attributes)]
        for number, child in enumerate(edges[:, 1]):
            self.incoming[child].append(number)
        self.parents: list[list[int]] = [edges[own, 0].tolist() for own in self.incoming]
        self.degrees = np.array([len(own) for own in self.parents])

    def __len__(self) -> int:
        return len(self.parents)

    @cached_property
    def n_rows(self) -> int:
        return int((2**self.degrees).sum())

    @cached_property
    def starts(self) -> np.ndarray:
        order = np.argsort(self.degrees, kind="stable")
        sizes = 2 ** self.degrees[order]
        return (np.cumsum(sizes) - sizes)[np.argsort(order)]

    @cached_property
    def parents_first(self) -> list[int]:
        return list(nx.topological_sort(nx.DiGraph(dict(enumerate(self.parents)))))[::-1]

    def cells(self, patterns: np.ndarray) -> np.ndarray:
        """(..., K): the cell of each attribute's table that patterns (..., K) fall in."""
        cells = self.starts + self.n_rows * patterns.astype(np.int64)
        for k, parents in enumerate(self.parents):
            cells[..., k] += patterns[..., parents] @ 2 ** np.arange(len(parents))[::-1]
        return cells
