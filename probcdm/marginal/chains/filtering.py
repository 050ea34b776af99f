"""Forecasts from tables of probabilities, which may be on any device. The filter itself runs on the processor."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

import networkx as nx
import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from probcdm.marginal.chains.beliefs import ABILITY, BINS, FORM, LACKS, LAST, REACH, Graph, Lists, Rows
from probcdm.marginal.chains.draws import draw
from probcdm.marginal.chains.recording import BLOCK, Entries, record
from probcdm.marginal.chains.replay import replay
from probcdm.marginal.chains.tape import HALF, LINES, MOST, ONE, ZERO

RUN = 2**13  # results, of a run of students
STEPS = 16  # a first guess, for each result
KEPT = 2**30  # bytes of tape, beyond which it is written afresh each time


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


def _padded(table: np.ndarray, rows: int) -> np.ndarray:
    """With zeros up to so many rows, and starting on a line of the processor's cache."""
    room = np.zeros(rows * table.shape[1] + 8)
    found = room[-room.ctypes.data % 64 // 8 :][: len(room) - 8].reshape(rows, -1)
    found[: len(table)] = table
    return found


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


class Tape(NamedTuple):
    """Of a run of students."""

    lines: np.ndarray
    blocks: np.ndarray
    students: np.ndarray


def gaps_up_to(longest: float) -> np.ndarray:
    """The least gap in each bin."""
    return 2 ** (np.arange(int(BINS * np.log2(1 + longest)) + 2) / BINS) - 1


def constants_for(graph: Graph) -> np.ndarray:
    """The first rows of a table."""
    return 1 / np.array([np.inf, *range(1, max(np.diff(graph.needs.starts).max(), HALF) + 1)])


def rows_of(rates: Rates, k: int, gaps: int, first: int) -> Rows:
    """Where each of the flat rates lies, for ``k`` attributes, if they begin at the row ``first``."""
    shapes = (1,), (gaps,), (gaps,), (len(rates.answers), 2, 2), (1,), (k, 2), (k, 2), (k,), (k, gaps), (k,)
    found = []
    for name, table, shape in zip(rates._fields, rates, shapes, strict=True):
        numbers = np.array(ZERO if name in ("forget", "lost") else ONE)
        if table is not None:
            numbers = first + np.arange(table.shape[:-1].numel()).reshape(table.shape[:-1])
            first += numbers.size
        found.append(np.broadcast_to(numbers, shape).astype(np.int64, order="C"))
    return Rows(*found)


def first_beliefs(rows: Rows) -> np.ndarray:
    """As ``record`` takes them."""
    beliefs = np.full((3, len(rows.start) + 1, LACKS + 1), ZERO)
    beliefs[0, :-1, :LAST], beliefs[0, :, LAST] = rows.start[:, [0, 1, 0]], -1
    beliefs[0, -1, [ABILITY, FORM]] = rows.abilities[0], HALF
    return beliefs


def recorded(entries: Entries, rows: Rows, graph: Graph, beliefs: np.ndarray, base: int) -> Tape:
    students = np.append(0, (-(-np.diff(entries.starts) // BLOCK)).cumsum())
    blocks, room = np.empty(students[-1] + 1, dtype=np.int64), 1 + STEPS * np.ptp(entries.place[entries.starts])
    while True:
        tape = np.empty((room, 5), dtype=np.int32)
        tape[0] = 1
        record(entries, rows, graph, beliefs, base, tape, blocks)
        if (room := tape[0, LINES]) <= len(tape):
            return Tape(tape[:room], blocks, students)


class Filter:
    """Sums each student's states out of a log, one answer after another."""

    def __init__(self, graph: Graph, entries: Entries) -> None:
        self.graph, self.entries, self.n_attributes = graph, entries, len(graph.parents.starts) - 1
        first, end = entries.starts[:-1], entries.starts[1:]
        longest = (entries.clock[end[end > first] - 1] - entries.clock[first[end > first]]).max(initial=0)
        self.gaps, self._constants = gaps_up_to(longest), constants_for(graph)
        self._tapes: dict[int, Tape] = {}
        self._cuts = np.unique(np.searchsorted(entries.place[entries.starts], np.arange(0, entries.place[-1], RUN)))

    def _rows(self, rates: Rates) -> Rows:
        """Where each table lies in :meth:`_table`."""
        return rows_of(rates, self.n_attributes, len(self.gaps), len(self._constants))

    def _table(self, flat: Tensor) -> np.ndarray:
        """(rows, lanes) constants, and then the rates."""
        return np.vstack([self._constants[:, None].repeat(flat.shape[1], 1), flat.detach().cpu().numpy()])

    def scored(self, score: np.ndarray) -> Filter:
        """The same log with these answers."""
        same = np.array_equal(score, self.entries.score)
        return self if same else Filter(self.graph, self.entries._replace(score=score))

    def _recorded(self, run: int, rows: Rows, base: int) -> Tape:
        starts = self.entries.starts[self._cuts[run] : self._cuts[run + 1] + 1 if run + 1 < len(self._cuts) else None]
        return recorded(self.entries._replace(starts=starts), rows, self.graph, first_beliefs(rows), base)

    def _run(self, table: np.ndarray, rates: Rates, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The results, and with any seeds the slopes. Each thread takes some runs of students."""
        results, threads = np.empty(self.entries.place[-1]), max(1, min(len(self._cuts), torch.get_num_threads()))
        rows, lanes = cache(partial(self._rows, rates)), (True,) * table.shape[1]

        def some(thread: int) -> np.ndarray:
            values, slopes = table, np.zeros(table.shape)
            for run in range(thread, len(self._cuts), threads):
                tape = self._tapes.get(run) or self._recorded(run, rows(), len(table))
                if len(seeds) and run * tape.lines.nbytes < KEPT:  # gradients come by the hundred
                    self._tapes[run] = tape
                if (most := int(tape.lines[0, MOST])) > len(values):
                    values, slopes = (_padded(own[: len(table)], 2 * most - len(table)) for own in (values, slopes))
                replay(*tape, values, results, seeds, slopes, lanes)
            return slopes[len(self._constants) : len(table)]

        with ThreadPoolExecutor(threads) as pool:
            others = pool.map(some, range(1, threads))
            return results, sum(others, some(0))

    def results(self, rates: Rates) -> np.ndarray:
        """End to end: for an item the chance of a right answer, and else a number for each attribute."""
        return self._run(self._table(rates.flat()), rates, np.empty(0))[0]

    def likelihoods(self, forecasts: np.ndarray) -> np.ndarray:
        """Of each answer, in a log that has nothing else."""
        return np.abs(forecasts + (self.entries.score - 1))

    def log_likelihood(self, rates: Rates, weight: np.ndarray) -> Tensor:
        """The weighted sum over answers, with its gradient."""
        flat = rates.flat()
        seeds = weight if flat.requires_grad else np.empty(0)
        forecasts, slopes = self._run(self._table(flat), rates, seeds)
        linear = (flat * torch.as_tensor(slopes, device=flat.device)).sum()  # it has the same gradient
        return float((weight * np.log(self.likelihoods(forecasts))).sum()) + (linear - linear.detach())

    def draw(self, rates: Rates) -> tuple[np.ndarray, np.ndarray]:
        """New scores, and what students have mastered where that is read, by torch's generator."""
        random = np.random.default_rng(int(torch.randint(2**62, (), device=rates.start.device)))
        return draw(self.entries, self._rows(rates), self.graph, self._table(rates.flat()), random)
