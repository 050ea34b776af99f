"""Mastery passed down the hierarchy, one topological generation at a time (HierCDF, Eq. 3 and 6-10)."""

from __future__ import annotations

from itertools import groupby
from typing import Any, NamedTuple

import networkx as nx
import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


class _Generation(NamedTuple):
    """Attributes with most parents first. Edges list every first parent, then every second, and so on."""

    parent: Tensor
    runs: list[tuple[int, int]]  # so many slots in a row, each with a parent of so many attributes
    child: Tensor  # of each edge, within the generation
    leaving: Tensor  # the edges from these attributes, attribute by attribute
    firsts: Tensor  # each attribute's first among those


class Graph:
    """A hierarchy laid out for propagation.

    Attributes are renumbered by generation, roots first: ``order[i]`` is the Q-matrix column at place i, and
    ``place`` is its inverse. ``edge_order[e]`` is the position in ``Hierarchy.edges`` of edge e.
    """

    def __init__(self, n_attributes: int, edges: np.ndarray, device: torch.device) -> None:
        graph = nx.DiGraph()
        graph.add_nodes_from(range(n_attributes))
        graph.add_edges_from((parent, child, {"number": e}) for e, (parent, child) in enumerate(edges.tolist()))
        layers = [sorted(layer, key=lambda k: (-graph.in_degree(k), k)) for layer in nx.topological_generations(graph)]
        self.order = np.concatenate(layers)
        self.place = np.argsort(self.order)
        self.n_roots, self.n_edges = len(layers[0]), len(edges)
        numbers: list[int] = []
        slots = []
        for layer in layers[1:]:
            incoming = [[e for *_, e in graph.in_edges(k, "number")] for k in layer]
            by_slot = [[own[slot] for own in incoming if slot < len(own)] for slot in range(len(incoming[0]))]
            numbers += [e for slot in by_slot for e in slot]
            slots.append([len(slot) for slot in by_slot])
        self.edge_order = np.array(numbers, dtype=np.int64)
        ends = self.place[edges[self.edge_order]].T
        self.parent, self.child = torch.as_tensor(ends.copy(), device=device)
        self.power = torch.as_tensor(1 / np.bincount(ends[1])[ends[1]], device=device)[:, None]  # 1/q of Eq. 8
        self.edge_counts = [0, *(sum(own) for own in slots)]
        self.sizes = [len(layer) for layer in layers]
        leaving, starts = np.argsort(ends[0], kind="stable"), np.cumsum([0, *self.sizes])
        firsts = np.searchsorted(ends[0][leaving], np.arange(n_attributes + 1))
        self.generations = []
        for n, (parent, child) in enumerate(np.split(ends, np.cumsum(self.edge_counts)[:-1], axis=1)):
            own = firsts[starts[n] : starts[n + 1] + 1]
            arrays = parent.copy(), child - starts[n], leaving[own[0] : own[-1]], own[:-1] - own[0]
            parents, *rest = (torch.as_tensor(array, device=device) for array in arrays)
            runs = [(len(list(same)), size) for size, same in groupby(slots[n - 1] if n else [])]
            self.generations.append(_Generation(parents, runs, *rest))
        self.pieces = [count * size for generation in self.generations for count, size in generation.runs]

    def mastery(self, root: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        """(K, B) mastery, from the logits of t (roots, B) and of c+ and c- (edges, B)."""
        return _Propagate.apply(self, root, positive, negative) if self.n_edges else root.sigmoid()


class _Propagate(torch.autograd.Function):
    """Eq. 10 factorises over the q parents: m_k = prod_j (c+^(1/q) m_j + c-^(1/q) (1 - m_j)).

    The backward pass is written out, because autograd would copy the whole table at every generation.
    """

    @staticmethod
    def forward(ctx: Any, graph: Graph, root: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        power = graph.power.to(root.dtype)
        plus, minus = positive.sigmoid().clamp_min_(1e-12), negative.sigmoid().clamp_min_(1e-12)
        high, low = plus.log2().mul_(power).exp2_(), minus.log2().mul_(power).exp2_()
        mastery, factors = root.new_empty(len(graph.order), root.shape[1]), torch.empty_like(low)
        own, pieces = mastery.split_with_sizes(graph.sizes), iter(factors.split_with_sizes(graph.pieces))
        torch.sigmoid(root, out=own[0])
        edges = (table.split_with_sizes(graph.edge_counts)[1:] for table in (low, high, factors))
        for generation, result, below, above, factor in zip(graph.generations[1:], own[1:], *edges, strict=True):
            torch.lerp(below, above, mastery.index_select(0, generation.parent), out=factor)
            for n, (count, size) in enumerate(generation.runs):
                product = next(pieces) if count == 1 else next(pieces).view(count, size, -1).prod(0)
                result[:size].mul_(product) if n else result.copy_(product)
        ctx.graph = graph
        ctx.save_for_backward(mastery, factors, plus, minus, high, low, power)
        return mastery

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor, Tensor, Tensor]:
        graph: Graph = ctx.graph
        mastery, factors, plus, minus, high, low, power = ctx.saved_tensors
        others = mastery.index_select(0, graph.child).div_(factors)  # the product of the other parents' factors
        slope, flow = (high - low).mul_(others), torch.empty_like(low)  # flow: the gradient that each edge passes up
        totals, edges = [], (table.split_with_sizes(graph.edge_counts) for table in (slope, flow))
        steps = zip(graph.generations, gradient.split_with_sizes(graph.sizes), *edges, strict=True)
        for generation, own, through, passed in reversed(list(steps)):
            totals.append(torch.embedding_bag(flow, generation.leaving, generation.firsts)[0].add_(own))
            torch.mul(totals[-1].index_select(0, generation.child), through, out=passed)
        total = torch.cat(totals[::-1])
        edge = others.mul_(total.index_select(0, graph.child)).mul_(power)
        mastered = mastery.index_select(0, graph.parent).mul_(edge)
        roots = mastery[: graph.n_roots]
        return (
            None,
            total[: graph.n_roots] * roots * (1 - roots),
            high.addcmul(high, plus, value=-1).mul_(mastered),
            low.addcmul(low, minus, value=-1).mul_(edge.sub_(mastered)),
        )
