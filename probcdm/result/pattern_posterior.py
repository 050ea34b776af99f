"""Averages over each student's posterior on attribute patterns, and over parameter draws."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probcdm.data import Responses
from probcdm.data.labels import as_labels, positions
from probcdm.marginal.enumeration.mixture import Mixture, factor_table
from probcdm.marginal.enumeration.rows import Evidence

MAX_WORK = 3e8  # draws times students times classes; beyond it the draws are thinned evenly
MIN_DRAWS = 50


def cohorts_of(problem: Any, data: Responses) -> np.ndarray:
    """Each student's cohort, or -1 for one whose group the fit does not know."""
    fitted = problem.data.groups
    labels = data.groups if data.groups is not None or fitted is None else data.carried.get(fitted.name)
    if fitted is None or labels is None:
        return np.full(len(data), -1)
    return positions(as_labels(labels).astype(str), problem.cohorts)


class PatternPosterior:
    """Any students' posteriors, given draws of success probabilities (P, G) and shares (P, cohorts, patterns).

    A student whose group the fit does not know gets the shares of all groups together.
    """

    def __init__(self, problem: Any, success: Tensor, shares: Tensor, *, thin: bool = True) -> None:
        self.problem = problem
        keep = max(MIN_DRAWS, int(MAX_WORK / (problem.n_students * len(problem.factors))))
        every = -(-len(success) // keep) if thin else 1
        self.success, self.shares = success[::every], shares[::every]
        member = problem.mixture(success[:1], shares[:1]).member.cpu().numpy()
        self.factors = torch.as_tensor(factor_table(member, success.shape[1], 1), device=problem.device)

    def runs(self, data: Responses) -> Iterator[tuple[np.ndarray, Evidence, Iterator[tuple[Mixture, Tensor]]]]:
        """For each cohort: its students, their distinct rows, and batches of draws.

        A batch is a mixture of classes, and each pattern's part of its class (P, patterns).
        """
        problem, cohorts = self.problem, cohorts_of(self.problem, data)
        for cohort in np.unique(cohorts):
            students = np.flatnonzero(cohorts == cohort)
            if data is problem.data and len(problem.cohorts) == 1:
                evidence = problem.evidence
            else:
                ones = np.ones(len(students))
                evidence = Evidence.collapse(data.marks[students], 0 * students, 1, ones, problem.device)
            shares = problem.overall(self.shares) if cohort < 0 else self.shares[:, cohort]
            yield students, evidence, self._batches(shares[:, None])

    def _batches(self, shares: Tensor) -> Iterator[tuple[Mixture, Tensor]]:
        at_once = max(1, 2**19 // max(self.factors.numel(), shares.shape[-1] * 16))
        for success, own in zip(self.success.split(at_once), shares.split(at_once), strict=True):
            mixture = Mixture(success, self.problem.mixture(success, own).shares, self.factors)
            yield mixture, self.problem.within_class(own, mixture)[:, 0]

    def _average(self, data: Responses, by_class: Callable[[Mixture, Tensor], Tensor]) -> np.ndarray:
        result = None
        for students, evidence, batches in self.runs(data):
            total = None
            for mixture, within in batches:
                table = by_class(mixture, within)
                total = table.new_zeros(len(evidence), table.shape[-1]) if total is None else total
                for run, _, posterior in mixture.posteriors(evidence):
                    total[run] += torch.einsum("pnc,pcm->nm", posterior, table)
            assert total is not None
            own = total.div_(len(self.success)).clamp_(0, 1).cpu().numpy()[evidence.row_of]
            if len(students) == len(data):
                return own
            result = np.empty((len(data), own.shape[1])) if result is None else result
            result[students] = own
        assert result is not None
        return result

    def probability(self, data: Responses, events: np.ndarray) -> np.ndarray:
        """(students, M) the probability of events, given as booleans (patterns, M)."""
        table = torch.as_tensor(events, dtype=torch.float64, device=self.problem.device)

        def by_class(mixture: Mixture, within: Tensor) -> Tensor:
            zeros = table.new_zeros(len(within), len(self.factors), table.shape[1])
            return zeros.index_add_(1, self.problem.class_of, within[..., None] * table)

        return self._average(data, by_class)

    def success_rates(self, data: Responses) -> np.ndarray:
        """(students, items) the probability of a right answer."""
        return self._average(data, lambda mixture, _: mixture.success[:, mixture.member])

    def item_means(self, data: Responses, by_group: Tensor) -> np.ndarray:
        """(M, students, items) the expectation of quantities (M, G), each from 0 to 1, over every item's groups."""
        flat = self._average(data, lambda m, within: by_group.T[m.member].flatten(1).expand(len(within), -1, -1))
        return flat.reshape(len(data), -1, len(by_group)).transpose(2, 0, 1)

    def patterns(self, data: Responses) -> np.ndarray:
        """(students, patterns)."""
        result = np.empty((len(data), self.shares.shape[-1]))
        for students, evidence, batches in self.runs(data):
            total = self.shares.new_zeros(len(evidence), self.shares.shape[-1])
            for mixture, within in batches:
                for run, _, posterior in mixture.posteriors(evidence):
                    total[run] += (posterior[..., self.problem.class_of] * within[:, None]).sum(0)
            result[students] = total.cpu().numpy()[evidence.row_of] / len(self.success)
        return result

    def log_likelihoods(self, data: Responses) -> np.ndarray:
        """(draws, students) of each student's answers."""
        result = np.empty((len(self.success), len(data)))
        for students, evidence, batches in self.runs(data):
            rows = [torch.cat([own for _, own, _ in mixture.posteriors(evidence)], 1) for mixture, _ in batches]
            result[:, students] = torch.cat(rows).cpu().numpy()[:, evidence.row_of]
        return result
