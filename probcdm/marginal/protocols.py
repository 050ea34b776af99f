"""What a marginaliser takes and gives.

P counts draws or particles, n students, K attributes, J items, and G the groups of all items end to end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

FLOOR = 1e-15  # of an answer's probability
LEAST_SHARE = 1e-300  # of a pattern: enough answers would outweigh any higher floor
BLOCK = 2**22  # answers handled at a time


def log_chances(p: Tensor) -> Tensor:
    """(..., 2, G): the log-probabilities of a right and of a wrong answer, from chances of success (..., G)."""
    return torch.stack([p, 1 - p], -2).clamp(min=FLOOR).log()


class Tables(NamedTuple):
    """Log-probabilities, or counts of students in the same cells."""

    answers: Tensor  # (P, 2, G) right and wrong, in each group
    population: Tensor  # (P, cohorts, ...) the marginaliser says what its cells are

    def draws(self, which: slice) -> Tables:
        return Tables(self.answers[which], self.population[which])

    def flat(self) -> Tensor:
        return torch.cat([self.answers.flatten(1), self.population.flatten(1)], 1)


@dataclass(frozen=True, eq=False)
class Roster:
    """Students' answers (n, J) as +1 and -1, with the cohort and the weight of each.

    A cohort is a set of students with a row of the population table to themselves.
    """

    marks: sparse.csr_array
    cohort: np.ndarray
    weight: np.ndarray
    n_cohorts: int

    @classmethod
    def alike(cls, marks: sparse.csr_array) -> Roster:
        return cls(marks, np.zeros(marks.shape[0], dtype=np.int64), np.ones(marks.shape[0]), 1)

    def __len__(self) -> int:
        return self.marks.shape[0]

    def runs(self) -> Iterator[tuple[int, sparse.csr_array]]:
        """The answers of runs of students, each with its first student."""
        step = max(1, BLOCK * len(self) // max(self.marks.nnz, 1))
        for start in range(0, len(self), step):
            yield start, self.marks if step >= len(self) else self.marks[start : start + step]

    def distinct(self) -> tuple[Roster, np.ndarray]:
        """One of each set of like students, with the weight of all; and (n,) which stands for each."""
        # Rows are told apart by a 64-bit hash, which a million rows share by chance once in 40 million fits.
        salt = np.random.default_rng(0).integers(-(2**63), 2**63, self.marks.shape[1] + 1)
        hashes = np.concatenate([marks @ salt[1:] for _, marks in self.runs()]) + self.cohort * salt[0]
        row_of, keys = pd.factorize(hashes)
        first = np.empty(len(keys), dtype=np.int64)
        first[row_of] = np.arange(len(row_of))
        marks = self.marks if len(first) == len(self) else self.marks[first]
        return Roster(marks, self.cohort[first], np.bincount(row_of, self.weight), self.n_cohorts), row_of


def answered(marks: sparse.csr_array, device: torch.device) -> tuple[Tensor, Tensor]:
    """The student and the item of each answer."""
    student = np.repeat(np.arange(marks.shape[0]), np.diff(marks.indptr))
    return torch.as_tensor(student, device=device), torch.as_tensor(marks.indices, device=device).long()


class Posterior(Protocol):
    """Students' latent states given their answers, averaged over draws of the tables."""

    def attributes(self) -> Tensor:
        """(n, 2, K) the chance of having each attribute, and of lacking it while having all its prerequisites."""

    def item_means(self, by_group: Tensor) -> Tensor:
        """(n, M, J) the expectation, over every item's groups, of each draw's quantities (P, M, G)."""

    def best_patterns(self) -> Tensor:
        """(n, K) booleans."""

    def patterns(self) -> Tensor:
        """(n, patterns), if they are listed."""


class StaticPosterior(Posterior, Protocol):
    def drawn_patterns(self) -> Tensor:
        """(n, K) booleans, at random, given one draw of the tables."""


class Marginaliser(Protocol):
    """Sums the latent states of a roster's students out of tables of log-probabilities."""

    roster: Roster

    @property
    def cells(self) -> int:
        """The work for one student and one draw."""

    @property
    def cost(self) -> int:
        """The work of one E-step of one draw, in cells."""

    @property
    def laborious(self) -> bool:
        """Whether thousands of E-steps are out of reach."""

    def on(self, roster: Roster) -> Marginaliser:
        """The same, for other students."""

    def merged(self, tables: Tables) -> Tables:
        """The tables with any cells that no answer could tell apart made one."""

    def log_likelihoods(self, tables: Tables) -> Tensor:
        """(P, n) without the weights."""

    def expect(self, tables: Tables, float32: bool = False, weight: Tensor | None = None) -> tuple[Tensor, Tables]:
        """The E-step: the weighted log-likelihood (P,), and expected counts, which are its gradient in the tables.

        ``float32`` allows products in single precision. ``weight`` (P, n) replaces the roster's, and has any sign.
        """

    def impute(self, tables: Tables) -> tuple[Tensor, Tables]:
        """As :meth:`expect`, but each student counts once, in a state drawn from their posterior."""

    def scores(self, tables: Tables) -> Iterator[tuple[slice | np.ndarray, Tables]]:
        """For one draw: some students, and each one's own expected counts in the merged tables."""

    def sample(self, tables: Tables) -> tuple[Tensor, Callable[[Tensor, Tensor], Tensor]]:
        """From one draw's population: a pattern for each student (n, K), and the group of any student on any item."""

    def posterior(self, tables: Tables, shares: Tensor) -> Posterior:
        """For a roster of one cohort, which is a mixture of the tables' cohorts in these shares."""
