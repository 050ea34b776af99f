"""An LCDM's students as a sample: the regressions that its tables of the population are read from."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probcdm.data import Responses
from probcdm.data.terms import Terms
from probcdm.errors import DataError
from probcdm.marginal.enumeration.marginaliser import Enumeration
from probcdm.marginal.protocols import Tables
from probcdm.models.lcdm.regression import Features, Predictors
from probcdm.models.lcdm.structures.base import log_of
from probcdm.result.lcdm_parameters import ParameterFit
from probcdm.result.population.estimates import Estimates, Units, linearised
from probcdm.result.population.latent import LatentRegression
from probcdm.runtime import cached, progress_bar


class Sample:
    """Of a fit whose patterns are listed."""

    def __init__(self, fit: ParameterFit) -> None:
        self.fit, self.problem, self.data = fit, fit.problem, fit.problem.data
        self.tensor, self.marginaliser = fit.mean_tables.answers.new_tensor, cast(Enumeration, fit.problem.marginaliser)
        self.patterns, self.weight = self.tensor(self.problem.model.patterns), self.problem.weights * self.data.counted

    def together(self, tables: Tables) -> Tables:
        """With one row for all the fit's groups."""
        return Tables(tables.answers, log_of(self.problem.overall(tables.population.exp()))[:, None])

    def features(self, **which: bool) -> Features:
        return Features.of(self.patterns, self.together(self.fit.mean_tables).population[0, 0].exp(), **which)

    def in_blocks(self, block: np.ndarray | None = None) -> Predictors:
        """An intercept for each block, or for everyone."""
        at = self.tensor(np.zeros(len(self.data)) if block is None else block).long()
        return Predictors(self.patterns.new_ones(len(at), 1), at, int(at.max()) + 1, self.tensor(self.weight))

    @cached
    def terms(self) -> Terms:
        if self.data.survey.covariates is None:
            raise DataError("This fit has no covariates. Fit with covariates= (--covariates).")
        return Terms.of(self.data.survey.covariates, self.data.counted)

    def on_covariates(self, others: Responses | None = None) -> Predictors:
        """Of the fitted students or of others. One who lacks a covariate has no weight, and the mean of each term."""
        terms, data = self.terms, self.data if others is None else others
        x = self.tensor(terms.matrix(terms.covariates_of(data)))
        weight = ~x.isnan().any(1) * self.tensor(self.weight if data is self.data else 1)
        return Predictors(x.nan_to_num(0), torch.zeros_like(weight).long(), 1, weight)

    def regression(self, features: Features, predictors: Predictors, tables: Tables | None = None) -> LatentRegression:
        tables = self.together(self.fit.mean_tables) if tables is None else tables
        return LatentRegression(self.marginaliser, tables, features, predictors)

    def estimates(self, found: LatentRegression, pooled: bool = False) -> Estimates:
        """By any replicate weights, unless one of them drops a whole block."""
        survey, p = self.data.survey, found.predictors
        if survey.replicates is not None and self.fit.point and not pooled:
            weights = p.weight * self.tensor(np.vstack([np.ones(len(self.data)), survey.replicates.T]))
            if all(((p.by_block(own) > 0) == (p.by_block(p.weight) > 0)).all() for own in weights):
                return self._replicated(found, weights)
        draws, clusters = self.fit._spread, None if survey.clusters is None else pd.factorize(survey.clusters)[0]
        draws = draws and draws._replace(tables=self.together(draws.tables))
        return linearised(found, draws, None if pooled else Units.of(p, clusters))

    def _replicated(self, found: LatentRegression, weights: Tensor) -> Estimates:
        tables, each = self.together(self.problem.tables(self.fit._refits)), []
        with progress_bar("Replicates", len(weights)) as bar:
            for r, own in enumerate(weights):
                predictors = replace(found.predictors, weight=own)
                again = self.regression(found.features, predictors, tables.draws(slice(r, r + 1)))
                again.coefficients = found.coefficients
                each.append(again.solve().log_odds()[0])
                bar.update()
        value, refits = found.log_odds()[0].cpu().numpy(), torch.stack(each).cpu().numpy()
        return Estimates(value, [], freedom=len(each) - 1, refits=refits, factor=self.data.survey.variance_factor)
