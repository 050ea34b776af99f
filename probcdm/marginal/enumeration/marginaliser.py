"""The marginaliser that lists patterns. Its population table is (P, cohorts, patterns)."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from probcdm.marginal.enumeration.classes import Classes
from probcdm.marginal.enumeration.mixture import Mixture
from probcdm.marginal.enumeration.posterior import ListedPosterior
from probcdm.marginal.enumeration.rows import Rows
from probcdm.marginal.protocols import Roster, Tables


class Enumeration:
    """See :class:`~probcdm.marginal.protocols.Marginaliser`."""

    laborious = False

    def __init__(self, classes: Classes, roster: Roster) -> None:
        self.classes, self.roster, self.device = classes, roster, classes.device

    def on(self, roster: Roster) -> Enumeration:
        return Enumeration(self.classes, roster)

    @cached_property
    def rows(self) -> Rows:
        """Like students are worked out once."""
        return Rows(*self.roster.distinct(), self.device)

    @cached_property
    def _each_student(self) -> Rows:
        return Rows(self.roster, np.arange(len(self.roster)), self.device)

    @cached_property
    def _one_cohort(self) -> Rows:
        return self.on(Roster.alike(self.roster.marks))._each_student

    @property
    def cells(self) -> int:
        return len(self.classes)

    @property
    def cost(self) -> int:
        features = 2 * self.roster.marks.shape[1] + self.roster.n_cohorts
        return self.cells * max(len(self.rows), 8 * features)  # with few rows, laying out each class is the work

    def merged(self, tables: Tables) -> Tables:
        return self.classes.merged(tables)

    def log_likelihoods(self, tables: Tables) -> Tensor:
        found = [
            torch.cat([own for _, own, _ in mixture.posteriors(self.rows)], 1)
            for _, mixture in Mixture.batches(self.classes, tables)
        ]
        return torch.cat(found)[:, torch.as_tensor(self.rows.row_of, device=self.device)]

    def likelihoods(self, answers: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
        """Some draws, some students, and their answers' likelihood at each pattern (p, n, patterns), up to a factor."""
        classes = self.classes
        even = answers.new_zeros(len(answers), 1, len(classes.patterns))
        for draws, mixture in Mixture.batches(classes, Tables(answers, even)):
            for run, _, posterior in mixture.posteriors(self._one_cohort):
                yield (
                    draws,
                    run,
                    posterior[..., classes.of_pattern] * mixture.within if classes.any_merged else posterior,
                )

    def expect(self, tables: Tables, float32: bool = False, weight: Tensor | None = None) -> tuple[Tensor, Tables]:
        mixture = Mixture(self.classes, tables)
        if weight is None:
            total, counts = mixture.expect(self.rows, torch.float32 if float32 else torch.float64)
        else:
            row_of = torch.as_tensor(self.rows.row_of, device=self.device)
            by_row = weight.new_zeros(len(weight), len(self.rows)).index_add_(1, row_of, weight)
            total, counts = mixture.reweighted(self.rows, by_row)
        if self.classes.any_merged:
            counts = Tables(counts.answers, counts.population[..., self.classes.of_pattern] * mixture.within)
        return total, counts

    def impute(self, tables: Tables) -> tuple[Tensor, Tables]:
        mixture = Mixture(self.classes, tables)
        total, counts = mixture.expect(self._each_student, torch.float32, draw=True)
        if self.classes.any_merged:
            counts = Tables(counts.answers, self._share_out(counts.population, mixture.within))
        return total, counts

    def _share_out(self, students: Tensor, within: Tensor) -> Tensor:
        """Whole students of each class (..., classes), dealt at random to its patterns."""
        order = self.classes.of_pattern.argsort(stable=True)
        last = self.classes.of_pattern.bincount().cumsum(0) - 1
        cell = torch.repeat_interleave(students.flatten().round().long())
        table, klass = cell // len(last), cell % len(last)
        # Every class's parts sum to one, so its patterns cover one unit of the running total.
        running = within[..., order].flatten().cumsum(0)
        place = torch.searchsorted(running, cell + torch.rand_like(cell, dtype=running.dtype)) - table * len(order)
        pattern = order[place.clamp(torch.cat([last[:1] * 0, last + 1])[klass], last[klass])]
        return (table * len(order) + pattern).bincount(minlength=within.numel()).view_as(within).to(within.dtype)

    def scores(self, tables: Tables) -> Iterator[tuple[slice, Tables]]:
        rows, member = self._each_student, self.classes.member
        inside = tables.answers.new_zeros(len(member), self.classes.n_groups).scatter_(1, member, 1)
        item = member.new_zeros(self.classes.n_groups)
        item[member] = torch.arange(member.shape[1], device=self.device)
        for run, _, (posterior,) in Mixture(self.classes, tables).posteriors(rows):
            outcomes = torch.stack(rows.outcomes(run), 1)[..., item]
            cohort = torch.nn.functional.one_hot(rows.cohort[run], rows.n_cohorts)
            yield run, Tables((posterior @ inside)[:, None] * outcomes, cohort[..., None] * posterior[:, None])

    def sample(self, tables: Tables) -> tuple[Tensor, Callable[[Tensor, Tensor], Tensor]]:
        classes, pattern = self.classes, torch.empty(len(self.roster), dtype=torch.long, device=self.device)
        for k, shares in enumerate(tables.population[0].exp()):
            members = torch.as_tensor(np.flatnonzero(self.roster.cohort == k), device=self.device)
            pattern[members] = shares.multinomial(len(members), replacement=True)
        klass = classes.of_pattern[pattern]
        return classes.patterns[pattern], lambda student, item: classes.member[klass[student], item]

    def posterior(self, tables: Tables, shares: Tensor) -> ListedPosterior:
        population = (tables.population + shares.log()[:, None]).logsumexp(1, keepdim=True)
        return ListedPosterior(self.classes, self.rows, Tables(tables.answers, population))
