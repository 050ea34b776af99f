"""Variable elimination for many students at once: up the plan for likelihoods, and down it for posteriors.

Every factor is a tensor (P, T, cells, columns): parameter draws, abilities, the patterns of its attributes, and
the distinct sets of answers behind it. T is 1 where ability plays no part.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from probcdm.marginal.elimination.columns import Columns
from probcdm.marginal.elimination.plan import Plan
from probcdm.numerics.devices import room

BUDGET, CARD_BUDGET = 2**27, 2**30  # numbers that one pass may hold
FEW_COLUMNS = 32  # below which selecting is quicker than gathering
TINY = {torch.float32: 1e-36, torch.float64: 1e-300}


def budget(device: torch.device) -> int:
    return room(device, BUDGET, CARD_BUDGET)


class Factors(NamedTuple):
    """The log-probabilities that one pass multiplies."""

    log_answers: Tensor  # (P, 2G) of a right answer in each group, then of a wrong one
    log_tables: Tensor  # (P, T, 2R)
    log_mass: Tensor  # (T,) of each ability

    def split(self, size: int) -> Iterator[tuple[slice, Factors]]:
        for start in range(0, len(self.log_answers), size):
            draws = slice(start, start + size)
            yield draws, Factors(self.log_answers[draws], self.log_tables[draws], self.log_mass)


class Batch:
    """Some students' answers, laid out for a plan.

    ``member`` lists for each item the group of every pattern of its attributes, in the layout of the plan.
    """

    def __init__(
        self, plan: Plan, member: list[np.ndarray], marks: sparse.csr_array, n_groups: int, device: torch.device
    ) -> None:
        self.plan, self.columns, self.device = plan, Columns(plan, marks, device), device
        self.table_order = torch.as_tensor(plan.table_order, device=device)
        self.table_sizes = [2 ** len(scope) for scope in plan.scopes[: plan.n_families]]
        sizes = np.array([len(scope) for scope in plan.scopes[plan.n_families : plan.n_leaves]])
        counts = np.array(self.columns.counts[plan.n_families : plan.n_leaves])
        column, item, wrong = self.columns.answers
        # Item factors of one size share a tensor: their column counts, and each answer's column and chances.
        self.blocks: list[tuple[list[int], Tensor, Tensor]] = []
        for size in np.unique(sizes):
            items, start = np.flatnonzero(sizes[plan.leaf_of] == size), counts[sizes < size].sum()
            run = slice(*np.searchsorted(column, [start, counts[sizes <= size].sum()]))
            chances = np.stack([member[j] for j in items], 1)[:, np.searchsorted(items, item[run])]
            arrays = column[run] - start, np.ascontiguousarray(chances + n_groups * wrong[run])
            own, chance = (torch.as_tensor(array, device=device) for array in arrays)
            self.blocks.append((counts[sizes == size].tolist(), own, chance))

    def cells(self, nodes: int) -> int:
        """About how many numbers a pass holds for one draw."""
        return nodes * self.columns.cells + 4 * sum(chance.numel() for *_, chance in self.blocks)


def _pick(table: Tensor, lookup: Tensor | None) -> Tensor:
    if lookup is None:
        return table
    if table.ndim == 2 or lookup.shape[0] < FEW_COLUMNS:
        return table.index_select(-1, lookup)
    return table.gather(-1, lookup.expand(*table.shape[:-1], -1))


def _flat(table: Tensor) -> Tensor:
    """(P, T, cells, columns) from (P, T, ..., columns)."""
    size = table.shape
    return table if len(size) == 4 else table.reshape(size[0], size[1], -1, size[-1])


def _marginal(belief: Tensor, shape: tuple[int, ...], nodes: int) -> Tensor:
    """(P, nodes, cells, columns) from (P, T, 2, ..., 2, columns). Adding halves is faster than ``sum``."""
    axis = 2
    for size in shape:
        if size == 1:
            belief = torch.add(*belief.unbind(axis))
        else:
            axis += 1
    belief = _flat(belief)
    return belief if nodes == belief.shape[1] else belief.sum(1, keepdim=True)


class Pass:
    """One elimination. With ``best``, each attribute is maximised over instead of summed out.

    ``spent`` holds tensors of an earlier pass of the same shape, which this one writes over.

    Attributes
    ----------
    log_joint : Tensor
        (P, T, columns) the log-probability of each ability and the answers.
    """

    def __init__(
        self,
        batch: Batch,
        tables: Factors,
        dtype: torch.dtype = torch.float64,
        best: bool = False,
        spent: dict[int, Tensor] | None = None,
    ) -> None:
        self.batch, self.plan, self.columns, self.tables, self.dtype = batch, batch.plan, batch.columns, tables, dtype
        self.best, self.spent = best, {} if spent is None else spent
        factors, scales = self._leaves()
        self.nodes = [table.shape[1] for table in factors.values()]
        # (P, T, 2, cells, columns) of each attribute summed out: its states' chances given the rest, or which is best.
        self.given: dict[int, Tensor] = {}
        self._divisors: list[Tensor] = []
        steps = zip(self.plan.steps, self.columns.lookups, strict=True)
        for factor, (step, lookups) in enumerate(steps, self.plan.n_leaves):
            terms, logs = [], []
            for i, shape, lookup in zip(step.inputs, step.shapes, lookups, strict=True):
                term = _pick(factors.pop(i), lookup)
                size = term.shape
                terms.append(term.view(size[0], size[1], *shape or (1,), size[3]))
                if i in scales:
                    logs.append(_pick(scales.pop(i), lookup))
            factors[factor] = table = self._summed(factor, *terms) if step.sums else _flat(terms[0] * terms[1])
            self.nodes.append(table.shape[1])
            if step.rescales:
                top = table.amax((1, 2), keepdim=True).clamp_min_(TINY[dtype])
                table.div_(top)
                self._divisors.append(top.flatten(1).double().log_())
                logs.append(self._divisors[-1])
            if logs:
                scales[factor] = reduce(torch.add, logs)
        ((root, table),) = factors.items()
        self.log_joint = table[:, :, 0].double().log() + tables.log_mass[:, None] + scales[root][:, None]

    def _summed(self, factor: int, a: Tensor, b: Tensor | None = None) -> Tensor:
        """The product of one or two factors, without their first attribute."""
        joint = torch.mul(a, 1 if b is None else b, out=self.spent.get(factor))
        self.spent[factor] = joint
        size = joint.shape
        joint = joint.reshape(size[0], size[1], 2, -1, size[-1])
        lacking, having = joint.unbind(2)
        if self.best:
            self.given[factor] = torch.stack([lacking >= having, lacking < having], 2)
            return lacking.maximum(having)
        table = (lacking + having).clamp_min_(TINY[self.dtype])
        self.given[factor] = joint.div_(table.unsqueeze(2))
        return table

    def _leaves(self) -> tuple[dict[int, Tensor], dict[int, Tensor]]:
        """The first factors; and for those of items, the logarithm (P, columns) of what each was divided by."""
        batch, logs = self.batch, self.tables.log_answers
        tables = self.tables.log_tables[..., batch.table_order, None].exp().to(self.dtype)
        factors = list(tables.split_with_sizes(batch.table_sizes, 2))
        scales: list[Tensor] = []
        for counts, column, chance in batch.blocks:
            total = logs.new_zeros(len(logs), len(chance), sum(counts))
            total.scatter_add_(2, column.expand(len(logs), *chance.shape), logs[:, chance])
            top = total.amax(1)
            factors += total.sub_(top[:, None]).exp_().to(self.dtype)[:, None].split_with_sizes(counts, 3)
            scales += top.split_with_sizes(counts, 1)
        return dict(enumerate(factors)), dict(enumerate(scales, self.plan.n_families))

    @property
    def underflowed(self) -> bool:
        """Whether answers so contradicted the network that a product came near the smallest number."""
        return bool(self._divisors) and bool(torch.cat(self._divisors, 1).min() < np.log(TINY[self.dtype]) / 2)

    @property
    def log_likelihoods(self) -> Tensor:
        """(P, students)."""
        return self.log_joint.logsumexp(1)[:, self.columns.of_student]

    def _descend(self, top: Tensor, students: Tensor | None, wanted: range) -> Iterator[tuple[int, Tensor]]:
        """The posterior of each wanted leaf, summed within its columns, or else for each of these students."""
        plan, counts = self.plan, self.columns.counts
        pending = [(len(plan.scopes) - 1, top.to(self.dtype)[:, :, None], students)]
        while pending:
            factor, belief, columns = pending.pop()
            if factor < plan.n_leaves:
                yield factor, belief
                continue
            step, (n, nodes, _, width) = plan.steps[factor - plan.n_leaves], belief.shape
            if step.sums:
                given = _pick(self.given.pop(factor), columns)
                whole = given.shape[1] == nodes and given.shape[-1] == width
                belief = given.mul_(belief.unsqueeze(2)) if whole else given * belief.unsqueeze(2)
            belief = belief.reshape(n, nodes, *[2] * len(step.scope), width)
            inputs = zip(step.inputs, step.shapes, self.columns.lookups[factor - plan.n_leaves], strict=True)
            for i, shape, lookup in reversed(list(inputs)):  # the smaller branch is taken first, so few wait
                if i < plan.n_leaves and i not in wanted:
                    continue
                own = belief.sum(-1, keepdim=True) if students is None and counts[i] == 1 < width else belief
                own = _marginal(own, shape, self.nodes[i])
                if students is None and lookup is not None:
                    own = own.new_zeros(*own.shape[:3], counts[i]).scatter_add_(3, lookup.expand_as(own), own)
                at = None if columns is None or counts[i] == 1 else columns if lookup is None else lookup[columns]
                pending.append((i, own, at))

    def posteriors(self, wanted: range) -> Iterator[tuple[int, Tensor]]:
        """Each of these leaves, with its posterior (P, T, cells, students). A pass can be asked only once."""
        students = self.columns.of_student
        return self._descend(self.log_joint.softmax(1)[..., students], students, wanted)

    def counts(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Given weights (P, students): expected right then wrong answers (P, 2G), and students (P, T, 2R)."""
        batch, plan = self.batch, self.plan
        total = torch.zeros_like(self.log_joint[:, 0]).index_add_(1, self.columns.of_student, weight)
        found = dict(self._descend(self.log_joint.softmax(1) * total[:, None], None, range(plan.n_leaves)))
        leaves = [found[i] for i in range(plan.n_leaves)]
        students, start = torch.empty_like(self.tables.log_tables), plan.n_families
        students[..., batch.table_order] = torch.cat(leaves[:start], 2)[..., 0].double()
        answers = torch.zeros_like(self.tables.log_answers)
        for counts, column, chance in batch.blocks:
            own = torch.cat(leaves[start : start + len(counts)], 3)[:, 0].double()
            answers.scatter_add_(1, chance.view(-1).expand(len(own), -1), _pick(own, column).flatten(1))
            start += len(counts)
        return answers, students

    def drawn(self) -> tuple[Tensor, Tensor]:
        """From each student's posterior: an ability (P, 1, students), and a pattern (P, students, K)."""
        chances = self.log_joint.softmax(1)[..., self.columns.of_student]
        node = (chances[:, :-1].cumsum(1) < torch.rand_like(chances[:, :1], dtype=torch.float64)).sum(1, keepdim=True)
        return node, self.patterns(node)[:, 0]

    def patterns(self, node: Tensor) -> Tensor:
        """(P, m, students, K) given m abilities for each (P, m, students): the likeliest after ``best``, else drawn."""
        plan, students = self.plan, self.columns.of_student
        states = students.new_zeros(plan.n_families, *node.shape, dtype=torch.bool)
        draw = torch.arange(len(node), device=node.device)[:, None, None]
        pending = [(len(plan.scopes) - 1, students)]
        while pending:
            factor, columns = pending.pop()
            step, lookups = plan.steps[factor - plan.n_leaves], self.columns.lookups[factor - plan.n_leaves]
            if step.sums:
                cell, given = torch.zeros_like(columns), self.given.pop(factor)
                for k in step.scope[1:]:
                    cell = 2 * cell + states[k]
                own = given[draw, node % given.shape[1], 1, cell, columns % given.shape[-1]]
                states[step.scope[0]] = own if own.dtype == torch.bool else torch.rand_like(own) < own
            inputs = zip(step.inputs, lookups, strict=True)
            pending += [(i, columns if at is None else at[columns]) for i, at in inputs if i >= plan.n_leaves]
        return states.movedim(0, -1)
