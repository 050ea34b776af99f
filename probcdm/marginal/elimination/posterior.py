"""Averages over each student's posterior in a network that is not enumerated, and over draws."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from scipy import sparse
from torch import Tensor

from probcdm.marginal.elimination.layout import Layout
from probcdm.marginal.elimination.passes import Factors, Pass, budget
from probcdm.marginal.protocols import Tables, answered
from probcdm.progress import progress_bar

CACHE_STUDENTS = 2**11  # longer runs are slower on a CPU


class NetworkPosterior:
    """See :class:`~probcdm.marginal.protocols.Posterior`."""

    def __init__(self, layout: Layout, marks: sparse.csr_array, factors: Factors) -> None:
        self.layout, self.plan, self.marks, self.factors = layout, layout.plan, marks, factors

    def _passes(self, factors: Factors, held: int = 0, best: bool = False) -> Iterator[tuple[slice, slice, Pass]]:
        """Students, draws and their pass, such that ``held`` more numbers fit for each student and ability."""
        nodes, allowed = len(factors.log_mass), budget(self.layout.device) // 4
        each = nodes * (held + 8 * 2**self.plan.width)
        most = min(allowed // each, CACHE_STUDENTS if self.layout.device.type == "cpu" else allowed)
        with progress_bar("Scoring", self.marks.shape[0] * len(factors.log_answers)) as bar:
            for run, batch in self.layout.batches(self.marks, 4 * nodes, max(1, most)):
                size = batch.cells(nodes) + each * (run.stop - run.start)
                for draws, some in factors.split(max(1, allowed // 4 // size)):
                    yield run, draws, Pass(batch, some, best=best)
                    bar.update((run.stop - run.start) * len(some.log_answers))

    def _zeros(self, *shape: int) -> Tensor:
        return self.factors.log_mass.new_zeros(shape)

    def attributes(self) -> Tensor:
        families = self.layout.families
        events = self.factors.log_mass.new_tensor(self.layout.events).split((2 * 2**families.degrees).tolist(), 1)
        result = self._zeros(len(families), 2, self.marks.shape[0])
        for run, _, done in self._passes(self.factors):
            for k, belief in done.posteriors(range(len(families))):
                result[k, :, run] += events[k] @ belief.sum((0, 1))
        return result.div_(len(self.factors.log_answers)).permute(2, 1, 0)

    def item_means(self, by_group: Tensor) -> Tensor:
        plan, (n, n_items) = self.plan, self.marks.shape
        result = self._zeros(by_group.shape[1], n_items, n)
        for run, draws, done in self._passes(self.factors, n_items // 2):
            for leaf, belief in done.posteriors(range(plan.n_families, plan.n_leaves)):
                items, member = self.layout.item_sets[leaf - plan.n_families]
                result[:, items, run] += (by_group[draws][..., member] @ belief).sum(0)
        return result.div_(len(by_group)).permute(2, 0, 1)

    def drawn_patterns(self) -> Tensor:
        return torch.cat([done.drawn()[1][0] for *_, done in self._passes(self.factors)])

    def patterns(self) -> Tensor:
        raise NotImplementedError("Elimination lists no patterns.")

    def best_patterns(self) -> Tensor:
        """Under the mean tables: of the likeliest pattern at each ability, the likeliest over all."""
        layout, (log_answers, log_tables, log_mass) = self.layout, self.factors
        mean = Factors(log_answers.exp().mean(0)[None].log(), log_tables.exp().mean(0)[None].log(), log_mass)
        by_cell, found = mean.log_tables[0].T.contiguous(), []
        nodes = torch.arange(len(log_mass), device=layout.device)[None, :, None]
        for run, _, done in self._passes(mean, 4 * (len(layout.families) + self.marks.shape[1]), best=True):
            marks, log_joints = self.marks[run], []
            (student, item), wrong = answered(marks, layout.device), nodes.new_tensor(marks.data < 0)
            (candidates,) = done.patterns(nodes.expand(-1, -1, marks.shape[0]))
            for patterns in candidates:
                cells = nodes.new_tensor(layout.families.cells(patterns.cpu().numpy()))
                prior = (torch.nn.functional.embedding_bag(cells, by_cell, mode="sum") + log_mass).logsumexp(1)
                outcome = layout.groups(patterns)(student, item) + layout.n_groups * wrong
                log_joints.append(prior.index_add_(0, student, mean.log_answers[0, outcome]))
            found.append(candidates.take_along_dim(torch.stack(log_joints).argmax(0)[None, :, None], 0)[0])
        return torch.cat(found)

    def counts(self) -> Iterator[tuple[slice, Tables]]:
        """For one draw: some students, and each one's expected answers (n, 2, G) and cells (n, T, 2R)."""
        plan, layout, (_, nodes, n_cells) = self.plan, self.layout, self.factors.log_tables.shape
        for run, _, done in self._passes(self.factors, 8 * n_cells + 2 * layout.n_groups):
            beliefs, n = dict(done.posteriors(range(plan.n_leaves))), run.stop - run.start
            cells, answers = self._zeros(nodes, n_cells, n), self._zeros(2, layout.n_groups, n)
            cells[:, done.batch.table_order] = torch.cat([beliefs[k][0] for k in range(plan.n_families)], 1)
            marks = torch.as_tensor(self.marks[run].toarray().T, device=layout.device)
            outcomes = torch.stack([marks > 0, marks < 0])
            for leaf, (items, member) in enumerate(layout.item_sets, plan.n_families):
                answers.index_add_(1, member.flatten(), (outcomes[:, items, None] * beliefs[leaf][0]).flatten(1, 2))
            yield run, Tables(answers.permute(2, 0, 1), cells.permute(2, 0, 1))
