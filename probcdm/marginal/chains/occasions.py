"""The marginaliser for a Markov chain of listed patterns over T occasions, by forward-backward (Rabiner, 1989).

Its roster has a column for each item at each occasion, (n, T J). Its population table is (P, cohorts, rows, C): a row
for the first occasion, then for each interval a row for each of the C patterns that a student comes from.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probcdm.marginal.enumeration.classes import Classes
from probcdm.marginal.protocols import BLOCK, Roster, Tables
from probcdm.numerics.devices import room

CACHE_CELLS, CARD_CELLS = 2**16, 2**23  # of one occasion's table of particles by patterns by students
WIDTH = 32  # particles times patterns that a block leaves room for, since a narrower product is slow
LEAST = -230.0  # of any log-probability: three such factors do not underflow


def start_and_moves(population: Tensor) -> tuple[Tensor, Tensor]:
    """A population table's first occasion (..., C), and its intervals (..., T - 1, C, C)."""
    return population[..., 0, :], population[..., 1:, :].unflatten(-2, (-1, population.shape[-1]))


class _Block(NamedTuple):
    """Some students of one cohort."""

    cohort: int
    students: Tensor  # (n,)
    features: Tensor  # (T, F, n) each of an occasion's items right, then each wrong; booleans, if they are many


class _Filter:
    """The forward pass for a block, under answers (T, P, C, F) and one cohort's population (P, rows, C).

    Attributes
    ----------
    log_likelihoods : Tensor
        (P, n).
    filtered : Tensor
        (T, P, C, n) each pattern's chance, given the answers so far.
    """

    def __init__(self, answers: Tensor, population: Tensor, block: _Block) -> None:
        self.features = block.features.to(answers.dtype)
        logs = answers.flatten(1, 2).bmm(self.features).unflatten(1, answers.shape[1:3])
        top = logs.amax(2, keepdim=True)
        self.evidence = logs.sub_(top).clamp_min_(LEAST).exp_()
        start, moves = start_and_moves(population.clamp(min=LEAST).exp_())
        self.moves, self.filtered = moves.unbind(1), torch.empty_like(logs)
        for t, (evidence, filtered) in enumerate(zip(self.evidence, self.filtered, strict=True)):
            torch.mul(self.moves[t - 1].mT.bmm(self.filtered[t - 1]) if t else start[..., None], evidence, out=filtered)
            scale = filtered.sum(1, keepdim=True).reciprocal_()
            filtered.mul_(scale), evidence.mul_(scale), top[t].sub_(scale.log_())
        self.log_likelihoods = top.sum((0, 2))

    def smoothed(self, weight: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Each student's posterior (T, P, C, n) times their weight (P or 1, n), and each interval's moves (P, C, C)."""
        states, later, moved = self.filtered, weight[:, None], []
        states[-1].mul_(later)
        for t in reversed(range(len(self.moves))):
            later = self.evidence[t + 1].mul_(later)
            moved.append(states[t].bmm(later.mT).mul_(self.moves[t]))
            later = self.moves[t].bmm(later)
            states[t].mul_(later)
        return states, moved[::-1]

    def drawn(self, weight: Tensor) -> tuple[Tensor, list[Tensor]]:
        """As :meth:`smoothed`, with each student on one path that is drawn from their posterior."""
        states, moved = self.filtered, []
        for t in reversed(range(len(states))):
            last = t == len(self.moves)
            running = (states[t] if last else states[t] * self.moves[t].bmm(states[t + 1])).cumsum(1)
            pattern = (running[:, :-1] < running[:, -1:] * torch.rand_like(running[:, -1:])).sum(1, keepdim=True)
            states[t].zero_().scatter_(1, pattern, 1)
            moved += [] if last else [(states[t] * weight[:, None]).bmm(states[t + 1].mT)]
        return states.mul_(weight[:, None]), moved[::-1]


class Occasions:
    """See :class:`~probcdm.marginal.protocols.Marginaliser`. All its work is in float64."""

    laborious = False

    def __init__(self, classes: Classes, roster: Roster) -> None:
        self.classes, self.roster, self.device = classes, roster, classes.device
        self.member = classes.member[classes.of_pattern]  # (C, J)
        self.n_patterns, self.n_items = self.member.shape
        self.n_occasions = roster.marks.shape[1] // self.n_items
        self.weight = torch.as_tensor(roster.weight, device=self.device)[None]
        self._room = room(self.device, CACHE_CELLS, CARD_CELLS)

    def on(self, roster: Roster) -> Occasions:
        return Occasions(self.classes, roster)

    @property
    def cells(self) -> int:
        return self.n_occasions * self.n_patterns * (1 + self.n_patterns // 32)

    @property
    def cost(self) -> int:
        return self.cells * len(self.roster) + 8 * self.roster.n_cohorts * self.n_occasions * self.n_patterns**2

    def merged(self, tables: Tables) -> Tables:
        return tables

    @cached_property
    def _items(self) -> np.ndarray:
        """(T, F / 2) the items that were set at each occasion, filled up with some that were not."""
        used = (
            np.bincount(self.roster.marks.indices, minlength=self.roster.marks.shape[1]).reshape(-1, self.n_items) > 0
        )
        return np.argsort(~used, axis=1, kind="stable")[:, : max(1, used.sum(axis=1).max())]

    @cached_property
    def _factors(self) -> Tensor:
        """(T, C, F) the cell of the flat table of answers that each feature brings into each pattern."""
        groups = self.member[:, torch.as_tensor(self._items, device=self.device)].transpose(0, 1)
        return torch.cat([groups, groups + self.classes.n_groups], 2)

    @cached_property
    def _blocks(self) -> list[_Block]:
        columns, blocks = self._items + self.n_items * np.arange(self.n_occasions)[:, None], []
        kind = float if len(self.roster) * columns.size < BLOCK else bool
        for cohort in np.unique(self.roster.cohort).tolist():
            members = np.flatnonzero(self.roster.cohort == cohort)
            for run in np.array_split(members, -(-len(members) * max(self.n_patterns, WIDTH) // self._room)):
                marks = self.roster.marks[run][:, columns.ravel()].toarray().T.reshape(*columns.shape, -1)
                arrays = run, np.concatenate([marks > 0, marks < 0], 1).astype(kind, order="C")
                blocks.append(_Block(cohort, *(torch.as_tensor(array, device=self.device) for array in arrays)))
        return blocks

    def filters(self, tables: Tables) -> Iterator[tuple[slice, _Block, _Filter]]:
        """The forward pass for each run of draws and each block of students."""
        widest = max(self.n_patterns, *(len(block.students) for block in self._blocks))
        at_once = max(1, self._room // (self.n_patterns * widest))
        for first in range(0, len(tables.answers), at_once):
            draws = slice(first, first + at_once)
            answers = tables.answers[draws].flatten(1)[:, self._factors].transpose(0, 1).contiguous()
            for block in self._blocks:
                yield draws, block, _Filter(answers, tables.population[draws, block.cohort], block)

    def log_likelihoods(self, tables: Tables) -> Tensor:
        found = tables.answers.new_empty(len(tables.answers), len(self.roster))
        for draws, block, forward in self.filters(tables):
            found[draws, block.students] = forward.log_likelihoods
        return found

    def _counted(
        self, tables: Tables, weight: Tensor, backward: Callable[[_Filter, Tensor], tuple[Tensor, list[Tensor]]]
    ) -> tuple[Tensor, Tables]:
        answers, population = (table.new_zeros(table.shape) for table in tables)
        total = answers.new_zeros(len(answers))
        for draws, block, forward in self.filters(tables):
            own = (weight if len(weight) == 1 else weight[draws]).index_select(1, block.students)
            total[draws].add_((forward.log_likelihoods * own).sum(1))
            states, moved = backward(forward, own)
            population[draws, block.cohort].add_(torch.cat([states[0].sum(2)[:, None], *moved], 1))
            by_feature = states.flatten(1, 2).bmm(forward.features.mT).unflatten(1, states.shape[1:3])
            answers[draws].flatten(1).index_add_(1, self._factors.flatten(), by_feature.transpose(0, 1).flatten(1))
        return total, Tables(answers, population)

    def expect(self, tables: Tables, float32: bool = False, weight: Tensor | None = None) -> tuple[Tensor, Tables]:
        return self._counted(tables, self.weight if weight is None else weight, _Filter.smoothed)

    def impute(self, tables: Tables) -> tuple[Tensor, Tables]:
        return self._counted(tables, self.weight, _Filter.drawn)

    def scores(self, tables: Tables) -> Iterator[tuple[np.ndarray, Tables]]:
        roster = self.roster
        for run in np.array_split(np.arange(len(roster)), -(-len(roster) // 32)):
            some = self.on(Roster(roster.marks[run], roster.cohort[run], roster.weight[run], roster.n_cohorts))
            copies = Tables(*(table.expand(len(run), *table.shape[1:]) for table in tables))
            yield run, some.expect(copies, weight=self.weight.new_ones(len(run)).diag())[1]

    def sample(self, tables: Tables) -> tuple[Tensor, Callable[[Tensor, Tensor], Tensor]]:
        """The patterns are (n, T, K), and an item is a column of the roster."""
        start, moves = start_and_moves(tables.population[0].exp())
        cohort = torch.as_tensor(self.roster.cohort, device=self.device)
        path = [start[cohort].multinomial(1)[:, 0]]
        for table in moves.unbind(1):
            path.append(table[cohort, path[-1]].multinomial(1)[:, 0])
        pattern, width = torch.stack(path, 1), self.n_items
        return self.classes.patterns[pattern], lambda who, item: self.member[pattern[who, item // width], item % width]

    def posterior(self, tables: Tables, shares: Tensor) -> SmoothedPosterior:
        return SmoothedPosterior(self, tables, shares)


@dataclass(frozen=True)
class SmoothedPosterior:
    """See :class:`~probcdm.marginal.protocols.Posterior`. Each result is (n, T, ...), given all occasions' answers."""

    chain: Occasions
    tables: Tables
    shares: Tensor

    def _mean(self, by_pattern: Callable[[slice], Tensor]) -> Tensor:
        """(n, T, M) the expectation of quantities that some draws give for each pattern, (p or 1, C, M)."""
        chain, (answers, population) = self.chain, self.tables
        cohorts = [Tables(answers, own[:, None]) for own in population.unbind(1)]
        chances = torch.ones_like(chain.weight)[None]
        if len(cohorts) > 1:  # of each student's being in each
            chances = torch.stack([chain.log_likelihoods(own) for own in cohorts]) + self.shares.log()[:, None, None]
            chances = chances.softmax(0)
        total = answers.new_zeros(len(chain.roster), chain.n_occasions, by_pattern(slice(1)).shape[2])
        for tables, chance in zip(cohorts, chances.expand(-1, len(answers), -1), strict=True):
            for draws, block, forward in chain.filters(tables):
                states = forward.smoothed(chance[draws, block.students])[0]
                total[block.students] += torch.einsum("tpcn,pcm->ntm", states, by_pattern(draws))
        return total.div_(len(answers))

    def attributes(self) -> Tensor:
        return self._mean(lambda _: self.chain.classes.events[None]).unflatten(2, (2, -1))

    def item_means(self, by_group: Tensor) -> Tensor:
        member = self.chain.member
        flat = self._mean(lambda draws: by_group[draws][..., member].transpose(1, 2).flatten(2))
        return flat.unflatten(2, (by_group.shape[1], -1))

    def patterns(self) -> Tensor:
        each = self.shares.new_ones(self.chain.n_patterns).diag()[None]
        return self._mean(lambda _: each)

    def best_patterns(self) -> Tensor:
        return self.chain.classes.patterns[self.patterns().argmax(2)]
