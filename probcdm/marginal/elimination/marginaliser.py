"""The marginaliser that lists no pattern. Its population table is a network's: (P, cohorts, T, 2R)."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probcdm.marginal.elimination.layout import Layout, number
from probcdm.marginal.elimination.passes import Batch, Factors, Pass, budget
from probcdm.marginal.elimination.posterior import NetworkPosterior
from probcdm.marginal.protocols import Roster, Tables, answered
from probcdm.numerics import devices
from probcdm.runtime import scratch

LABORIOUS = 3e7  # cells of an E-step beyond which thousands of them are out of reach
SINGLE_PRECISION = 2**21  # cells of an E-step beyond which it is worth having


class _Some(NamedTuple):
    """Students of one cohort, as positions on the host and on the device."""

    cohort: int
    students: np.ndarray
    places: Tensor
    batch: Batch


class Elimination:
    """See :class:`~probcdm.marginal.protocols.Marginaliser`."""

    def __init__(self, layout: Layout, roster: Roster) -> None:
        self.layout, self.roster, self.device, self.nodes = layout, roster, layout.device, len(layout.log_mass)
        self.weight, self._room = torch.as_tensor(roster.weight, device=self.device), budget(self.device) // 8

    def on(self, roster: Roster) -> Elimination:
        return Elimination(self.layout, roster)

    def _cohorts(self) -> Iterator[tuple[int, np.ndarray]]:
        return ((k, np.flatnonzero(self.roster.cohort == k)) for k in np.unique(self.roster.cohort).tolist())

    @cached_property
    def batches(self) -> list[_Some]:
        return [
            _Some(cohort, students[run], torch.as_tensor(students[run], device=self.device), batch)
            for cohort, students in self._cohorts()
            for run, batch in self.layout.batches(self.roster.marks[students], self.nodes)
        ]

    @property
    def cells(self) -> int:
        return self.layout.plan.cells * self.nodes

    @cached_property
    def cost(self) -> int:
        overhead = 10_000 * len(self.layout.plan.steps)  # a step costs this many cells' time, however few its columns
        return sum(3 * batch.cells(self.nodes) // 2 + overhead for *_, batch in self.batches)

    @property
    def laborious(self) -> bool:
        return self.cost > LABORIOUS

    def merged(self, tables: Tables) -> Tables:
        return tables

    def _factors(self, tables: Tables, cohort: int) -> Factors:
        return Factors(tables.answers.flatten(1), tables.population[:, cohort], self.layout.log_mass)

    def _passes(self, tables: Tables, float32: bool) -> Iterator[tuple[slice, _Some, Pass]]:
        """Draws, students and their pass. Only the CPU can look for underflow in single precision."""
        float32 = float32 and devices.is_host(self.device)
        for some in self.batches:
            size = some.batch.cells(self.nodes)
            dtype = torch.float32 if float32 and size > SINGLE_PRECISION else torch.float64
            for draws, factors in self._factors(tables, some.cohort).split(max(1, self._room // size)):
                done = Pass(some.batch, factors, dtype, spent=scratch((some.batch, len(factors.log_answers), dtype)))
                yield draws, some, Pass(some.batch, factors) if dtype == torch.float32 and done.underflowed else done

    def log_likelihoods(self, tables: Tables) -> Tensor:
        each = tables.answers.new_empty(len(tables.answers), len(self.roster))
        with torch.inference_mode():
            for draws, some, done in self._passes(tables, False):
                each[draws, some.places] = done.log_likelihoods
        return each

    def _count(
        self, tables: Tables, float32: bool, weight: Tensor | None, counts: Callable[[Pass, np.ndarray, Tensor], Tables]
    ) -> tuple[Tensor, Tables]:
        weight = self.weight.expand(len(tables.answers), -1) if weight is None else weight
        total, answers, population = weight.new_zeros(len(weight)), *map(torch.zeros_like, tables)
        with torch.inference_mode():  # a fifth less time for each of thousands of small products
            for draws, some, done in self._passes(tables, float32):
                own = weight[draws, some.places]
                total[draws] += (done.log_likelihoods * own).sum(1)
                found = counts(done, some.students, own)
                answers[draws] += found.answers.unflatten(1, (2, -1))
                population[draws, some.cohort] += found.population
        return total, Tables(answers, population)

    def expect(self, tables: Tables, float32: bool = False, weight: Tensor | None = None) -> tuple[Tensor, Tables]:
        return self._count(tables, float32, weight, lambda done, _, own: Tables(*done.counts(own)))

    def impute(self, tables: Tables) -> tuple[Tensor, Tables]:
        return self._count(tables, True, None, self._drawn)

    def _drawn(self, done: Pass, students: np.ndarray, _: Tensor) -> Tables:
        marks, (answers, cells) = self.roster.marks[students], map(torch.zeros_like, done.tables[:2])
        node, patterns = done.drawn()
        wrong = torch.as_tensor(marks.data < 0, device=self.device)
        outcome = self.layout.groups(patterns)(*answered(marks, self.device)) + self.layout.n_groups * wrong
        cell = node.new_tensor(self.layout.families.cells(patterns.cpu().numpy())) + node.mT * cells.shape[2]
        answers.scatter_(1, outcome, 1, reduce="add")
        cells.view(len(cells), -1).scatter_(1, cell.flatten(1), 1, reduce="add")
        return Tables(answers, cells)

    def scores(self, tables: Tables) -> Iterator[tuple[np.ndarray, Tables]]:
        for cohort, students in self._cohorts():
            posterior = NetworkPosterior(self.layout, self.roster.marks[students], self._factors(tables, cohort))
            for run, (answers, cells) in posterior.counts():
                population = cells.new_zeros(len(cells), *tables.population.shape[1:])
                population[:, cohort] = cells
                yield students[run], Tables(answers, population)

    def sample(self, tables: Tables) -> tuple[Tensor, Callable[[Tensor, Tensor], Tensor]]:
        families, chances = self.layout.families, tables.population[0].chunk(2, -1)[1].exp()
        cohort = torch.as_tensor(self.roster.cohort, device=self.device)
        node = self.layout.log_mass.exp().multinomial(len(cohort), replacement=True)
        patterns = cohort.new_zeros(len(families), len(cohort), dtype=torch.bool).T
        for k in families.parents_first:
            row = number(patterns, families.parents[k]) + families.starts[k]
            patterns[:, k] = chances[cohort, node, row].bernoulli()
        return patterns, self.layout.groups(patterns)

    def posterior(self, tables: Tables, shares: Tensor) -> NetworkPosterior:
        """The cohort is summed out along with the ability."""
        log_mass = (shares.log()[:, None] + self.layout.log_mass).flatten()
        factors = Factors(tables.answers.flatten(1), tables.population.flatten(1, 2), log_mass)
        return NetworkPosterior(self.layout, self.roster.marks, factors)
