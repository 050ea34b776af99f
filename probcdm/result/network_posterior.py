"""Averages over each student's posterior in a network that is not enumerated, and over parameter draws."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from probcdm.data import Responses
from probcdm.marginal.elimination.passes import Batch, Pass, Tables, budget
from probcdm.models.lcdm.network_problem import NetworkProblem
from probcdm.result.pattern_posterior import MAX_WORK, MIN_DRAWS, cohorts_of

CACHE_STUDENTS = 2**11  # longer runs are slower on a CPU


class NetworkPosterior:
    """Any students' posteriors, given draws of success probabilities (P, G) and log-tables (P, cohorts, T, 2R).

    For a student whose group the fit does not know, the group is summed out along with the ability.
    """

    def __init__(self, problem: NetworkProblem, success: Tensor, logs: Tensor, *, thin: bool = True) -> None:
        self.problem, self.plan = problem, problem.plan
        work = problem.n_students * self.plan.cells * logs.shape[2]
        every = -(-len(success) // max(MIN_DRAWS, int(MAX_WORK / work))) if thin else 1
        self.success, self.logs = success[::every], logs[::every]

    def _tables(self, cohort: int) -> Tables:
        mass = self.problem.structure.log_mass
        if cohort >= 0:
            return Tables(self.success, self.logs[:, cohort], mass)
        sizes = mass.new_tensor(self.problem.cohort_shares).log()
        return Tables(self.success, self.logs.flatten(1, 2), (sizes[:, None] + mass).flatten())

    def batches(self, data: Responses, held: int = 0) -> Iterator[tuple[np.ndarray, Batch, list[Tables]]]:
        """Students, their batch, and groups of draws, such that ``held`` more numbers fit for each ability."""
        problem, cohorts = self.problem, cohorts_of(self.problem, data)
        for cohort in np.unique(cohorts):
            students, tables = np.flatnonzero(cohorts == cohort), self._tables(cohort)
            nodes, allowed = len(tables.log_mass), budget(problem.device) // 4
            each = nodes * (held + 8 * 2**self.plan.width)
            most = min(allowed // each, CACHE_STUDENTS if problem.device.type == "cpu" else allowed)
            for run, batch in problem.batches(data.marks[students], 4 * nodes, max(1, most)):
                size = batch.cells(nodes) + each * (run.stop - run.start)
                yield students[run], batch, tables.split(max(1, allowed // 4 // size))

    def _beliefs(self, data: Responses, leaves: range) -> Iterator[tuple[np.ndarray, Iterator[tuple[int, Tensor]]]]:
        """Students, with each leaf's share (cells, students) of their mean posterior, for each group of draws."""
        for students, batch, groups in self.batches(data):
            for tables in groups:
                found = Pass(batch, tables).posteriors(leaves)
                yield students, ((leaf, belief.sum((0, 1)).div_(len(self.success))) for leaf, belief in found)

    def attributes(self, data: Responses) -> np.ndarray:
        """(2, students, K): the probability of mastering each attribute, and of being ready for it."""
        plan, families = self.plan, self.problem.families
        cell = torch.as_tensor(plan.table_order, device=self.problem.device)
        sizes = 2 * 2**families.degrees
        last = cell.new_tensor(np.repeat(families.starts + sizes // 2 - 1, sizes))  # the row with every parent
        events = torch.stack([cell >= families.n_rows, cell == last]).double().split(sizes.tolist(), 1)
        result = np.zeros((2, len(data), len(families)))
        for students, beliefs in self._beliefs(data, range(len(families))):
            table = self.success.new_empty(len(families), 2, len(students))
            for k, belief in beliefs:
                torch.mm(events[k], belief, out=table[k])
            result[:, students] += table.permute(1, 2, 0).cpu().numpy()
        return result.clip(0, 1, out=result)

    def _item_beliefs(self, data: Responses) -> Iterator[tuple[np.ndarray, Tables, Iterator[tuple[int, Tensor]]]]:
        leaves = range(self.plan.n_families, self.plan.n_leaves)
        for students, batch, groups in self.batches(data, len(self.plan.leaf_of) // 2):
            for tables in groups:
                yield students, tables, Pass(batch, tables).posteriors(leaves)

    def item_means(self, data: Responses, by_group: Tensor | None = None) -> np.ndarray:
        """(M, students, items) the expectation of quantities (M, G) over every item's groups.

        By default the one quantity is each draw's own chance of success.
        """
        sets = self.problem.item_sets
        result = np.zeros((1 if by_group is None else len(by_group), len(data), len(self.plan.leaf_of)))
        for students, tables, beliefs in self._item_beliefs(data):
            quantities = tables.success[None] if by_group is None else by_group[:, None]
            table = quantities.new_empty(len(quantities), result.shape[2], len(students))
            for leaf, belief in beliefs:
                items, member = sets[leaf - self.plan.n_families]
                table[:, items] = (quantities[..., member] @ belief[:, 0]).sum(1)
            result[:, students] += table.mT.cpu().numpy() / len(self.success)
        return result.clip(0, 1, out=result)

    def log_likelihoods(self, data: Responses) -> np.ndarray:
        """(draws, students) of each student's answers."""
        result = np.empty((len(self.success), len(data)))
        for students, batch, groups in self.batches(data):
            result[:, students] = torch.cat([Pass(batch, tables).log_likelihoods for tables in groups]).cpu().numpy()
        return result

    def best_patterns(self, data: Responses) -> np.ndarray:
        """(students, K) for the first draw: of the likeliest pattern at each ability, the likeliest over all."""
        problem, families = self.problem, self.problem.families
        result = np.empty((len(data), len(families)), dtype=bool)
        for students, batch, (tables, *_) in self.batches(data, 4 * (len(families) + len(problem.starts))):
            tables, scores = tables.split(1)[0], []
            candidates = Pass(batch, tables, best=True).best_patterns()
            marks = torch.as_tensor(data.marks[students].toarray(), device=problem.device)
            for patterns in candidates:
                groups = problem.groups_of(patterns) + tables.success.shape[1] * (marks < 0)
                cells = torch.as_tensor(families.cells(patterns.cpu().numpy()), device=problem.device)
                prior = torch.nn.functional.embedding_bag(cells, tables.log_tables[0].T.contiguous(), mode="sum")
                answers = (tables.log_answers[0, groups] * marks.abs()).sum(1)
                scores.append((prior + tables.log_mass).logsumexp(1) + answers)
            best = torch.stack(scores).argmax(0)
            result[students] = candidates.take_along_dim(best[None, :, None], 0)[0].cpu().numpy()
        return result

    def counts(self, data: Responses) -> Iterator[tuple[np.ndarray, Tensor, Tensor]]:
        """For one draw: students, their posteriors over item groups (n, G) and over cells (n, T, 2R)."""
        plan, sets = self.plan, self.problem.item_sets
        for students, batch, (tables,) in self.batches(data, 8 * self.logs.shape[-1] + self.success.shape[1]):
            beliefs = dict(Pass(batch, tables).posteriors(range(plan.n_leaves)))
            cells = self.logs.new_empty(*tables.log_tables.shape[1:], len(students))
            cells[:, batch.table_order] = torch.cat([beliefs[k][0] for k in range(plan.n_families)], 1)
            groups = self.success.new_zeros(self.success.shape[1], len(students))
            for leaf, (_, member) in enumerate(sets, plan.n_families):
                groups.index_add_(0, member.flatten(), beliefs[leaf][0, 0].repeat(len(member), 1))
            yield students, groups.T, cells.permute(2, 0, 1)
