"""Standard errors of a network's parameters, from the same outer-product information as any LCDM's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probcdm.inference.protocols import Values
from probcdm.marginal.enumeration.mixture import FLOOR
from probcdm.marginal.enumeration.rows import Evidence
from probcdm.models.lcdm.network_problem import NetworkProblem
from probcdm.result import information
from probcdm.result.network_posterior import NetworkPosterior


def covariance(problem: Any, values: Values, prior: bool) -> information.Covariance | None:
    """Its first rows are the success probabilities, and its last the network's parameters, cohort by cohort."""
    return information.covariance(_Tracked(problem), values, prior)


class _Tracked:
    """A problem in which the network's parameters follow the class shares, or take their place."""

    def __init__(self, problem: Any) -> None:
        self.problem = problem
        if isinstance(problem, NetworkProblem):
            self.classes = np.arange(sum(problem.structure.sizes))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.problem, name)

    def probabilities(self, values: Values) -> tuple[Values]:
        return (values,)

    def mixture(self, values: Values) -> _Listed | _Eliminated:
        return (_Eliminated if isinstance(self.problem, NetworkProblem) else _Listed)(self.problem, values)


@dataclass
class _Listed:
    problem: Any
    values: Values

    def __post_init__(self) -> None:
        self.mixture = self.problem.mixture(*self.problem.probabilities(self.values))
        self.success, self.parameters = self.mixture.success, self.problem.structure.joined(self.values).flatten(1)
        self.shares = torch.cat([self.mixture.shares.flatten(1), self.parameters], 1)

    def scores(self, evidence: Evidence) -> Iterator[tuple[slice, Tensor]]:
        """The parameters act through the shares alone."""
        for run, scores in self.mixture.scores(evidence):
            yield run, torch.nn.functional.pad(scores, (0, self.parameters.shape[1]))


@dataclass
class _Eliminated:
    problem: NetworkProblem
    values: Values

    @cached_property
    def shares(self) -> Tensor:
        return self.problem.structure.joined(self.values).view(-1, len(self.problem.cohorts), self._size)

    @property
    def _size(self) -> int:
        return sum(self.problem.structure.sizes)

    @property
    def success(self) -> Tensor:
        return self.problem.success(self.values, self.shares.shape[:1])

    def scores(self, evidence: Evidence) -> Iterator[tuple[np.ndarray, Tensor]]:
        """For some of the distinct rows, the gradient of each log-likelihood in success and the parameters."""
        problem, part = self.problem, self.problem.structure
        first = np.unique(evidence.row_of, return_index=True)[1]
        data, success = problem.data.take(first), self.success[0].clamp(FLOOR, 1 - FLOOR)
        by_start = np.argsort(problem.starts)
        item = np.repeat(by_start, np.diff(problem.starts[by_start], append=len(success)))
        for rows, groups, cells in NetworkPosterior(problem, *problem.tables(self.values)).counts(data):
            marks = torch.as_tensor(data.marks[rows].toarray()[:, item], device=problem.device)
            cohort = problem.cohort[first[rows[0]]]
            own = cells.new_zeros(len(rows), *self.shares.shape[1:])
            own[:, cohort] = part.scores(part.named(self.shares[0, cohort]), cells)
            yield rows, torch.cat([groups * ((marks > 0) / success - (marks < 0) / (1 - success)), own.flatten(1)], 1)
