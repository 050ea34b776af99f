"""An LCDM's fitted parameters: their tables, and how uncertain they are."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from probcdm.data import Responses
from probcdm.data.survey import Survey
from probcdm.inference import EM, Engine, Estimate, QuasiNewton
from probcdm.inference.density import MAX_DENSE, Density
from probcdm.marginal.protocols import Posterior, Tables, log_chances
from probcdm.models import LCDM
from probcdm.models.lcdm.model import LCDMProblem
from probcdm.models.lcdm.problem import MAX_SHARES
from probcdm.program.sites import Values
from probcdm.progress import progress_bar
from probcdm.result import information, posteriors, resampling
from probcdm.result.laplace import Laplace
from probcdm.result.pattern_fit import PatternFit
from probcdm.result.population.estimates import Draws
from probcdm.runtime import cached, isolated

MAX_LAPLACE_WORK = 1e10  # cells of E-step: the curvature takes one E-step for each parameter
DRAWS, DRAWS_WORK = (40, 400), 2e8  # for the items' part of an interval: fewest and most, and the cells to spend
NUDGE = 1e-3  # of a standard error: results are linear within it


class ParameterFit(PatternFit):
    """The part of :class:`LCDMFit` that knows no student."""

    model: LCDM
    problem: LCDMProblem

    def _like(self, model: LCDM, estimate: Estimate, prior: bool) -> Self:
        return type(self)(model, self.data, estimate, prior, self.seed, self.device)

    @property
    def _listable(self) -> bool:
        """Whether the patterns of all its groups are few enough to list."""
        return self.model.listable and self.problem.n_cohorts * len(self.model.patterns) <= MAX_SHARES

    @cached
    def listed(self) -> Self:
        """The same fit, with its patterns enumerated."""
        if self.problem.listed:
            return self
        model, learnt = self.model.enumerated(), self.estimate.learnt
        if "borrowed" in learnt:  # counted by family, and needed by pattern
            learnt = {name: value for name, value in learnt.items() if name != "borrowed"}
            learnt |= {"borrowed": model.bind(self.data, self.device).learn()["borrowed"]} if len(self.data) else {}
        return self._like(model, replace(self.estimate, learnt=learnt), self.prior)

    @cached
    def success(self) -> Tensor:
        """(P, G) for each draw, every item group's chance of success."""
        return self.problem.success(self.estimate.draws)

    @cached
    def tables(self) -> Tables:
        """For each draw, the log-probabilities of answers and of the population."""
        return self.problem.tables(self.estimate.draws)

    @cached
    def mean_tables(self) -> Tables:
        population = self.tables.population.logsumexp(0, keepdim=True) - math.log(self.n_draws)
        return Tables(log_chances(self.success.mean(0, keepdim=True)), population)

    @cached
    def point(self) -> Values:
        """The parameters as one draw: the estimate, or the mean of the draws."""
        return {name: value.mean(0, keepdim=True) for name, value in self.estimate.draws.items()}

    @cached
    def covariance(self) -> information.Covariance | None:
        if self.data.origin is not None:
            return None
        found = information.covariance(self.problem, self.point, self.prior)
        if found is None or self.data.survey.replicates is None or not (self.estimate.draws and self._listable):
            return found
        each = torch.cat(
            [self.problem.success(self._refits), *(self._refits[name].flatten(1) for name in self.point)], 1
        )
        return replace(found, root=(each[1:] - each[0]).T * self.data.survey.variance_factor**0.5)

    @cached
    def _refits(self) -> Values:
        """The mode under the full weights, and then under each replicate's."""
        assert self.data.survey.replicates is not None
        with isolated(0, self.device):
            if self.estimate.learnt:
                return self._relearnt(self.data.survey.replicates)
            return resampling.replicated(self.problem, self.point, self.prior, self.data.survey.replicates)

    def _relearnt(self, replicates: np.ndarray) -> Values:
        """Each under the prior that its own weights give: a held prior would hide part of the error."""
        weights, each = np.ones(len(self.data)) if self.data.weights is None else self.data.weights, []
        with progress_bar("Refits", 1 + replicates.shape[1]) as bar:
            for times in (1, *replicates.T):
                problem = self.model.bind(replace(self.data, weights=weights * times, survey=Survey()), self.device)
                problem.learn()
                each.append(EM(tolerance=resampling.FINE, start=self.point).run(problem, True).draws)
                bar.update()
        return {name: torch.cat([own[name] for own in each]) for name in self.point}

    @cached
    def _spread(self) -> Draws | None:
        """How the tables may differ from the reported ones. None if that is unknown, or they were given."""
        problem, point = self.problem, self.point
        n = int(np.clip(DRAWS_WORK / self._scoring_work, *DRAWS))
        if self.n_draws > 1:
            some = self.tables.draws(slice(None, None, -(-self.n_draws // n)))
            return Draws(some, 1 / (len(some.answers) - 1), True)
        if not point or (problem.size > information.MAX_PARAMETERS and not problem.listed):
            return None
        # The prior's curvature bounds what the answers leave open, under maximum likelihood too.
        usual = self.prior and self.data.survey.replicates is None
        found = self.covariance if usual else information.covariance(problem, point, True)
        with isolated(0, self.device):
            if found is None:
                refits = resampling.bootstrap(problem, point, self.prior, self.data.survey.units, DRAWS[0])
                return Draws(problem.tables(refits), 1 / (DRAWS[0] - 1), True)
            moves = found.root[self.model.n_groups :].T
            if len(moves) > n:
                moves = torch.randn_like(moves[:, 0].expand(n, -1)).sign() @ moves / n**0.5
        pieces = zip(point.items(), moves.split([value.numel() for value in point.values()], 1), strict=True)
        values = {name: value + NUDGE * own.reshape(-1, *value.shape[1:]) for (name, value), own in pieces}
        return Draws(problem.tables(values), NUDGE**-2, False)

    def _onward(self, problem: LCDMProblem, tolerance: float) -> Engine:
        """The engine that goes from this fit to a maximum of the problem near it."""
        start = {name: self.point[name] for name in problem.priors | problem.extension.priors}
        if problem.listed and not problem.model.extensions:
            return EM(tolerance=tolerance, start=start)
        return QuasiNewton(start=start)

    @cached
    def maximum(self) -> Self:
        """The maximum-likelihood fit, without any extension: this one, or the one reached from it."""
        self._require_whole("a likelihood")
        if not self.estimate.draws or (not self.prior and not self.model.extensions):
            return self
        model = self.model.unextended if self.model.extensions else self.model
        same = model is self.model and self.problem.worth == 1
        problem = self.problem if same else model.bind(self.data, self.device)
        with isolated(self.seed, self.device):
            found = self._like(model, self._onward(problem, 1e-4).run(problem, False), False)
        found.problem = problem
        return found

    @property
    def approximation(self) -> str:
        size = self.problem.size * (self.data.origin is None)
        if self.n_draws == 1 and 0 < size <= MAX_DENSE and size * self.problem.cost <= MAX_LAPLACE_WORK:
            return "Laplace"
        return super().approximation

    @cached
    def laplace(self) -> Laplace | None:
        if self.approximation != "Laplace":
            return None
        with isolated(0, self.device), torch.no_grad():
            density = Density(self.problem)
            return Laplace(density.space, density.laplace(self.estimate.draws))

    @cached
    def _thinned(self) -> Tables:
        return self.tables.draws(slice(None, None, self._every))

    @property
    def _scoring_work(self) -> float:
        return self.problem.n_students * self.problem.marginaliser.cells

    def _ask(self, data: Responses, ask: Callable[[Posterior], Tensor], width: int = 0) -> np.ndarray:
        return posteriors.by_student(self.problem, self._thinned, data, ask, width)
