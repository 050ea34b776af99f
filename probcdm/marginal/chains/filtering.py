"""Forecasts from tables of probabilities, which may be on any device. The filter itself runs on the processor."""

from __future__ import annotations

import copy
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise
from typing import NamedTuple

import networkx as nx
import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from probcdm.marginal.chains.beliefs import ABILITY, BINS, FORM, LACKS, LAST, REACH, Graph, Lists, Rows
from probcdm.marginal.chains.draws import draw
from probcdm.marginal.chains.sweep import BLOCK, UNKNOWN, Entries, Workspace, sweep
from probcdm.marginal.chains.tape import HALF, ONE, ZERO

SHARE = 10_000  # entries that repay a thread


class Rates(NamedTuple):
    """The tables that :class:`~probcdm.marginal.chains.beliefs.Rows` describes, each with a last dimension of lanes.

    Any dimension may be 1, and is then repeated. What is None does not happen.
    """

    abilities: Tensor
    ability_kept: Tensor | None
    form_kept: Tensor | None
    answers: Tensor
    conjunctive: Tensor | None
    start: Tensor
    stuck: Tensor
    forget: Tensor | None
    lost: Tensor | None
    practice: Tensor

    def flat(self) -> Tensor:
        """(rows, lanes)."""
        lanes = self.abilities.shape[-1]
        return torch.cat([x.expand(*x.shape[:-1], lanes).reshape(-1, lanes) for x in self if x is not None])


def _lists(lists: list[list[int]]) -> Lists:
    return Lists(np.cumsum([0, *map(len, lists)]), np.array([k for own in lists for k in own], dtype=np.int64))


def _zeros(rows: int, lanes: int) -> np.ndarray:
    """A table that starts on a line of the processor's cache."""
    room = np.zeros(rows * lanes + 8)
    return room[-room.ctypes.data % 64 // 8 :][: rows * lanes].reshape(rows, lanes)


def graph_of(needs: np.ndarray, edges: np.ndarray) -> Graph:
    """From a Q-matrix and a hierarchy. An edge that others imply would count its parent twice, and is left out."""
    graph = nx.empty_graph(needs.shape[1], nx.DiGraph)
    graph.add_edges_from(edges.tolist())
    graph = nx.transitive_reduction(graph)
    place = {k: n for n, k in enumerate(nx.topological_sort(graph))}
    ancestors = [sorted(nx.ancestors(graph, k), key=place.__getitem__) for k in range(len(graph))]
    steps = [
        list(islice(nx.bfs_edges(graph, k, reverse=True), max(REACH, graph.in_degree(k)))) for k in range(len(graph))
    ]
    by_item = sparse.csr_array(needs)
    return Graph(
        needs=Lists(by_item.indptr.astype(np.int64), by_item.indices.astype(np.int64)),
        parents=_lists([sorted(graph.predecessors(k)) for k in range(len(graph))]),
        children=_lists([sorted(graph.successors(k)) for k in range(len(graph))]),
        ancestors=_lists([*ancestors, list(place)]),
        near=_lists([[parent for _, parent in own] for own in steps]),
        through=_lists([[child for child, _ in own] for own in steps]),
    )


class Filter:
    """Sums each student's states out of a log, one answer after another."""

    def __init__(self, graph: Graph, entries: Entries) -> None:
        self.graph, self.entries, self.n_attributes = graph, entries, len(graph.parents.starts) - 1
        first, end = entries.starts[:-1], entries.starts[1:]
        longest = (entries.clock[end[end > first] - 1] - entries.clock[first[end > first]]).max(initial=0)
        self.gaps = 2 ** (np.arange(int(BINS * np.log2(1 + longest)) + 2) / BINS) - 1  # the least in each bin
        self._constants = 1 / np.array([np.inf, *range(1, max(np.diff(graph.needs.starts).max(), HALF) + 1)])
        self._blocks = int((end - first).max(initial=0)) // BLOCK + 1
        self._steps = self._most_steps()

    def _most_steps(self) -> int:
        """A bound on the steps of one block."""
        graph = self.graph
        n_parents, n_needs = np.diff(graph.parents.starts), np.diff(graph.needs.starts)

        def totals(lists: Lists, cost: np.ndarray) -> np.ndarray:
            return np.diff(np.append(0, cost[lists.members].cumsum())[lists.starts])

        refresh, upward = (
            totals(graph.ancestors, n_parents + 1),
            totals(graph.through, n_parents + 3) + totals(graph.near, n_parents + 3),
        )
        move = totals(graph.children, n_parents + 6) + n_parents + 3
        by_item = 9 + totals(graph.needs, refresh[:-1] + upward + 2 * move + 8) + 4 * n_needs**2
        item, known = self.entries.item, self.entries.score != UNKNOWN
        steps = np.append(0, np.where(known, by_item[item.clip(0)], 0).cumsum())
        block = (steps[BLOCK:] - steps[:-BLOCK]).max() if len(steps) > BLOCK else steps[-1]
        return int(block + by_item.max() + (move + n_parents + 2).sum())

    def _rows(self, rates: Rates) -> Rows:
        """Where each table lies in :meth:`_table`."""
        k, gaps, first, found = self.n_attributes, len(self.gaps), len(self._constants), []
        shapes = (1,), (gaps,), (gaps,), (len(rates.answers), 2, 2), (1,), (k, 2), (k, 2), (k,), (k, gaps), (k,)
        for name, table, shape in zip(rates._fields, rates, shapes, strict=True):
            numbers = np.array(ZERO if name in ("forget", "lost") else ONE)
            if table is not None:
                numbers = first + np.arange(table.shape[:-1].numel()).reshape(table.shape[:-1])
                first += numbers.size
            found.append(np.broadcast_to(numbers, shape).astype(np.int64, order="C"))
        return Rows(*found)

    def _table(self, flat: Tensor) -> np.ndarray:
        """(rows, lanes) constants, and then the rates."""
        return np.vstack([self._constants[:, None].repeat(flat.shape[1], 1), flat.detach().cpu().numpy()])

    def _workspace(self, table: np.ndarray, rows: Rows) -> Workspace:
        tape = np.empty((self._steps + 1, 5), dtype=np.int64)
        tape[0, 1] = len(table)
        saved = np.empty((self._blocks, self.n_attributes + 1, LACKS + 1), dtype=np.int64)
        saved[0, :-1, :LAST], saved[0, -1], saved[0, :, LAST] = rows.start[:, [0, 1, 0]], ZERO, -1
        saved[0, -1, [ABILITY, FORM]] = rows.abilities[0], HALF
        kept = (self._blocks - 1) * min(LAST * (self.n_attributes + 1), 2 * self._steps)
        values, slopes = (_zeros(len(table) + len(tape) + kept, table.shape[1]) for _ in range(2))
        values[: len(table)] = table
        return Workspace(tape, values, slopes, saved, np.stack([saved[0], saved[0]]), (True,) * table.shape[1])

    def scored(self, score: np.ndarray) -> Filter:
        """The same log with other answers."""
        other = copy.copy(self)
        other.entries = self.entries._replace(score=score)
        return other

    def _run(self, table: np.ndarray, rows: Rows, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The results, and with any seeds the slopes. Each thread takes a run of students."""
        results, starts = np.empty(self.entries.place[-1]), self.entries.starts
        threads = int(np.clip(len(results) // SHARE, 1, torch.get_num_threads()))
        cuts = [0, *np.searchsorted(starts, np.linspace(0, starts[-1], threads + 1)[1:-1]), len(starts) - 1]

        def some(ends: tuple[int, int]) -> np.ndarray:
            work = self._workspace(table, rows)
            sweep(self.entries, starts[ends[0] : ends[1] + 1], rows, self.graph, work, seeds, results)
            return work.slopes[len(self._constants) : len(table)]

        with ThreadPoolExecutor(threads) as pool:
            slopes, *others = (pool.map if threads > 1 else map)(some, pairwise(cuts))
        return results, sum(others, slopes)

    def results(self, rates: Rates) -> np.ndarray:
        """End to end: for an item the chance of a right answer, and else a number for each attribute."""
        return self._run(self._table(rates.flat()), self._rows(rates), np.empty(0))[0]

    def likelihoods(self, forecasts: np.ndarray) -> np.ndarray:
        """Of each answer, in a log that has nothing else."""
        return np.abs(forecasts + (self.entries.score - 1))

    def log_likelihood(self, rates: Rates, weight: np.ndarray) -> Tensor:
        """The weighted sum over answers, with its gradient."""
        flat = rates.flat()
        seeds = weight if flat.requires_grad else np.empty(0)
        forecasts, slopes = self._run(self._table(flat), self._rows(rates), seeds)
        linear = (flat * torch.as_tensor(slopes, device=flat.device)).sum()  # it has the same gradient
        return float((weight * np.log(self.likelihoods(forecasts))).sum()) + (linear - linear.detach())

    def draw(self, rates: Rates) -> tuple[np.ndarray, np.ndarray]:
        """New scores, and what students have mastered where that is read, by torch's generator."""
        random = np.random.default_rng(int(torch.randint(2**62, (), device=rates.start.device)))
        return draw(self.entries, self._rows(rates), self.graph, self._table(rates.flat()), random)
