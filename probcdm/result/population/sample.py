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
from probcdm.marginal.protocols import Roster, Tables, log_chances
from probcdm.models.lcdm.items.pooling import SCALE
from probcdm.models.lcdm.regression import Features, Predictors
from probcdm.models.lcdm.structures.base import log_of
from probcdm.progress import progress_bar
from probcdm.result.lcdm_parameters import NUDGE, ParameterFit
from probcdm.result.population.estimates import Draws, Estimates, Units, linearised
from probcdm.result.population.latent import LatentRegression
from probcdm.runtime import cached

FEW_UNITS, MANY_GROUPS = 2, 10  # as with schools of a class or two
# Standard deviations of log-odds: of a test's items together, the same as the prior has it, and of one among them.
ALL_ITEMS, ASSUMED, ONE_ITEM = 1.0, SCALE[0], 0.7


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

    def may_pool(self, block: np.ndarray) -> bool:
        """Pooling takes students to be sampled one by one within their groups, and not in many clusters."""
        if (units := self.data.survey.units) is None:
            return bool(block.any())
        each = np.median(pd.Series(units).groupby(block).nunique())
        return bool(block.any() and (each == 1 or (each <= FEW_UNITS and block.max() >= MANY_GROUPS)))

    def regression(self, features: Features, predictors: Predictors, tables: Tables | None = None) -> LatentRegression:
        tables = self.together(self.fit.mean_tables) if tables is None else tables
        return LatentRegression(self.marginaliser, tables, features, predictors)

    def estimates(self, found: LatentRegression, pooled: bool = False) -> Estimates:
        """By any replicate weights, unless one drops a whole block: then by the units that they imply."""
        survey, p = self.data.survey, found.predictors
        if survey.replicates is not None and self.fit.point and not pooled:
            weights = p.weight * self.tensor(np.vstack([np.ones(len(self.data)), survey.replicates.T]))
            if all(((p.by_block(own) > 0) == (p.by_block(p.weight) > 0)).all() for own in weights):
                return self._replicated(found, weights)
        return linearised(found, self._spreads, None if pooled else Units.of(p, survey.units))

    @cached
    def _spreads(self) -> list[Draws]:
        if (draws := self.fit._spread) is None:
            return []
        learnt = self.fit.prior and any(part.learns for part in self.problem.item_parts)
        return [draws._replace(tables=self.together(draws.tables)), *([self._all_items_alike()] if learnt else [])]

    def _all_items_alike(self) -> Draws:
        """What the learnt prior hides: that masters, or the others, may do better on every item at once.

        Its centre is held as if it were known. That matters where few items, or few masters, leave the answers unable
        to tell a rare attribute from a hard test.
        """
        found, fit = self.regression(self.features(), self.in_blocks()).solve(), self.fit
        free = [
            (own.share if part.learns else own.share * torch.nan)
            for own, part in zip(self.problem.groups, self.problem.item_parts, strict=True)
        ]
        ends, odds = torch.stack([share := torch.cat(free), 1 - share]).nan_to_num(0), fit.success.mean(0).logit(1e-12)

        def moved(shifts: Tensor) -> Tables:
            population = found.tables.population.expand(len(shifts), -1, -1)
            return Tables(log_chances((odds + NUDGE * shifts @ ends).sigmoid()), population)

        each = moved(self.tensor(np.eye(3, 2)))
        shares = found.features.log_table(each.population, found.coefficients[0])
        scores = self.marginaliser.on(Roster.alike(self.data.marks)).log_likelihoods(Tables(each.answers, shares))
        scores = torch.cat([(scores[:2] - scores[2]).T / NUDGE, found.sums.surprise], 1)
        (total,) = found.predictors.sums(scores, scores)
        beyond = total[:2, :2] - total[:2, 2:] @ torch.linalg.solve(total[2:, 2:] + found.precision, total[2:, :2])
        sizes, axes = torch.linalg.eigh(beyond)
        error = (sizes + (ALL_ITEMS / ASSUMED**2) ** 2) / (sizes + ASSUMED**-2) ** 2  # the centre's, squared
        hidden = error - 1 / (sizes + len(self.data.items) / ONE_ITEM**2)
        return Draws(moved((axes * hidden.relu().sqrt()).T), NUDGE**-2, False)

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
