"""An LCDM on a network too large to enumerate, bound to answers: variable elimination is its E-step."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property, partial

import networkx as nx
import numpy as np
import torch
from pyro.distributions import TorchDistribution
from scipy import sparse
from torch import Tensor

from probcdm.marginal.elimination.passes import Batch, Pass, Tables, budget
from probcdm.models.lcdm.network_answers import NetworkAnswers
from probcdm.models.lcdm.problem import LCDMProblem
from probcdm.models.lcdm.structures.base import Network
from probcdm.models.lcdm.structures.network import NetworkPart, bit_table
from probcdm.models.parts import Part, Values

CELLS_TO_LAY_OUT = 2**13  # at least, for each student of a batch whose size is not yet known
LABORIOUS = 3e7  # cells of an E-step beyond which thousands of them are out of reach
SINGLE_PRECISION = 2**21  # cells of an E-step beyond which it is worth having


class NetworkProblem(LCDMProblem):
    """Whatever lists patterns is inherited, and works as long as the model can list them."""

    structure: NetworkPart

    def _bind_structure(self) -> Part:
        model = self.model
        assert isinstance(model.structure, Network) and model.plan is not None and model.families is not None
        self.plan, self.families = model.plan, model.families
        return NetworkPart(model.structure, self.families, self.device)

    @cached_property
    def _listed(self) -> Part:
        return super()._bind_structure()

    def _shares(self, values: Values) -> Tensor:
        return self._listed.probabilities(values)

    @property
    def laborious(self) -> bool:
        return self.cost > LABORIOUS

    @cached_property
    def member(self) -> list[np.ndarray]:
        """For each item, the group of every pattern of its attributes, laid out as in the plan."""
        model, plan, members = self.model, self.plan, []
        for j, start in enumerate(self.starts):
            scope = plan.scopes[plan.n_families + plan.leaf_of[j]]
            members.append(start + model.groups_on(j, bit_table(len(scope))[:, np.argsort(scope)]))
        return members

    @cached_property
    def item_sets(self) -> list[tuple[Tensor, Tensor]]:
        """For each set of attributes that items need: those items (I,), and their groups (I, cells)."""
        order = np.argsort(self.plan.leaf_of, kind="stable")
        sets = np.split(order, np.cumsum(np.bincount(self.plan.leaf_of))[:-1])
        as_tensor = partial(torch.as_tensor, device=self.device)
        return [(as_tensor(items), as_tensor(np.stack([self.member[j] for j in items]))) for items in sets]

    def batches(self, marks: sparse.csr_array, nodes: int, most: int | None = None) -> Iterator[tuple[slice, Batch]]:
        """Runs of these rows, none longer than ``most``, each of which fits the memory budget."""
        allowed, start = budget(self.device), 0
        each = max(CELLS_TO_LAY_OUT, 2 * self.plan.n_leaves, 8 * marks.nnz // marks.shape[0])
        size = max(1, min(most or allowed, allowed // each))
        while start < marks.shape[0]:
            left = marks.shape[0] - start
            run = slice(start, start + math.ceil(left / math.ceil(left / size)))
            batch = Batch(self.plan, self.member, marks[run], sum(self.sizes), self.device)
            if batch.cells(nodes) > allowed and run.stop > start + 1:
                size = max(1, int(0.9 * (run.stop - start) * allowed / batch.cells(nodes)))
            else:
                yield run, batch
                start = run.stop

    def laid_out(self, marks: sparse.csr_array, cohort: np.ndarray) -> list[tuple[int, Tensor, Batch]]:
        """Batches of rows, each with its cohort and its rows' places."""
        found = []
        for k in range(len(self.cohorts)):
            rows = np.flatnonzero(cohort == k)
            for run, batch in self.batches(marks[rows], len(self.structure.ability)):
                found.append((k, torch.as_tensor(rows[run], device=self.device), batch))
        return found

    @cached_property
    def students(self) -> list[tuple[int, Tensor, Batch]]:
        """The problem's own answers, laid out."""
        return self.laid_out(self.data.marks, self.cohort)

    @cached_property
    def cost(self) -> int:  # type: ignore[override]
        overhead = 10_000 * len(self.plan.steps)  # a step costs this many cells' time, however few its columns
        return sum(2 * batch.cells(len(self.structure.ability)) + overhead for *_, batch in self.students)

    def tables(self, values: Values) -> tuple[Tensor, Tensor]:
        """Each group's chance of success (..., G), and the network's log-tables (..., cohorts, T, 2R)."""
        logs = self.structure.log_tables(values)
        logs = logs if len(self.cohorts) > 1 else logs.unsqueeze(-3)
        return self.success(values, logs.shape[:-3]), logs

    def eliminate(
        self,
        students: list[tuple[int, Tensor, Batch]],
        success: Tensor,
        logs: Tensor,
        weight: Tensor | None,
        rough: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each student's log-likelihood (P, n); and given their weights (P, n), counts like the tables."""
        each = success.new_empty(len(success), sum(len(rows) for _, rows, _ in students))
        answers, cells = success.new_zeros(len(success), 2 * success.shape[1]), torch.zeros_like(logs)
        for cohort, rows, batch in students:
            size = batch.cells(logs.shape[2])
            at_once = max(1, budget(self.device) // 8 // size)
            for some in (slice(start, start + at_once) for start in range(0, len(success), at_once)):
                tables = Tables(success[some], logs[some, cohort], self.structure.log_mass)
                done = Pass(batch, tables, torch.float32 if rough and size > SINGLE_PRECISION else torch.float64)
                if done.dtype == torch.float32 and done.underflowed:
                    done = Pass(batch, tables)
                each[some, rows] = done.log_likelihoods
                if weight is not None:
                    own = done.counts(weight[some][:, rows])
                    answers[some] += own[0]
                    cells[some, cohort] += own[1]
        return each, answers.unflatten(1, (2, -1)), cells

    @torch.no_grad()
    def expect(self, values: Values, rough: bool = False) -> tuple[Tensor, list[Tensor]]:
        success, logs = self.tables(values)
        weights = success.new_tensor(self.weights)
        each, answers, cells = self.eliminate(self.students, success, logs, weights.expand(len(success), -1), rough)
        return each @ weights, self._by_part(answers, cells)

    @torch.no_grad()
    def reweighted_counts(self, values: Values, factors: Tensor) -> list[Tensor]:
        """Each part's expected counts, roughly, when each student counts this many times (P, students)."""
        weights = factors * factors.new_tensor(self.weights).sqrt()
        return self._by_part(*self.eliminate(self.students, *self.tables(values), weights, True)[1:])

    def _even_counts(self, n: int) -> Tensor:
        """None at all, so that the network starts at its prior's mode."""
        shape = n, len(self.cohorts), len(self.structure.ability), 2 * self.families.n_rows
        return self.structure.ability.new_zeros(shape)

    def _typical_counts(self) -> Tensor:
        return self._even_counts(1)

    def _answers(self, values: Values) -> TorchDistribution:
        return NetworkAnswers(self, *self.tables(values), self._scores)

    @cached_property
    def _parents_first(self) -> list[int]:
        return list(nx.topological_sort(nx.DiGraph(dict(enumerate(self.families.parents)))))[::-1]

    def groups_of(self, patterns: Tensor) -> Tensor:
        """(..., J) the group on each item of patterns (..., K)."""
        plan, cells = self.plan, []
        for scope in plan.scopes[plan.n_families : plan.n_leaves]:
            cells.append(_number(patterns, list(scope)))
        starts = np.cumsum([0] + [len(own) for own in self.member[:-1]])
        member, leaf_of, first = (
            torch.as_tensor(array, device=self.device) for array in (np.concatenate(self.member), plan.leaf_of, starts)
        )
        return member[torch.stack(cells, -1)[..., leaf_of] + first]

    def draw_patterns(self, logs: Tensor, which: Tensor) -> Tensor:
        """(n, K) each drawn, parents first, from the tables (B, T, 2R) that ``which`` (n,) names."""
        families, chances = self.families, logs.chunk(2, -1)[1].exp()
        node = self.structure.log_mass.exp().multinomial(len(which), replacement=True)
        patterns, starts = which.new_zeros(len(families), len(which), dtype=torch.bool).T, families.starts
        for k in self._parents_first:
            patterns[:, k] = chances[which, node, _number(patterns, families.parents[k]) + starts[k]].bernoulli()
        return patterns

    def simulate(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        (success,), (logs,) = self.tables(values)
        patterns, marks = self.draw_patterns(logs, torch.as_tensor(self.cohort, device=self.device)), self.data.marks
        right, at_once = [], max(1, 2**21 // marks.shape[1])
        for start in range(0, self.n_students, at_once):
            answers = success[self.groups_of(patterns[start : start + at_once])].bernoulli()
            right.append(answers.bool().cpu().numpy()[marks[start : start + at_once].toarray() != 0])
        return np.concatenate(right), patterns.cpu().numpy().astype(np.int64)


def _number(patterns: Tensor, attributes: list[int]) -> Tensor:
    """These attributes' states as the digits of a binary number."""
    number = patterns.new_zeros(patterns.shape[:-1], dtype=torch.long)
    for k in attributes:
        number = 2 * number + patterns[..., k]
    return number
