"""An LCDM's results for the population."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from probcdm.data import Responses
from probcdm.data.labels import listed
from probcdm.errors import DataError
from probcdm.inference import QuasiNewton
from probcdm.marginal.protocols import Roster, StaticPosterior, Tables
from probcdm.models.lcdm.structures import Saturated
from probcdm.result import posteriors
from probcdm.result.lcdm_parameters import ParameterFit
from probcdm.result.population import tables
from probcdm.result.population.estimates import Estimates
from probcdm.result.population.latent import LatentRegression
from probcdm.result.population.sample import Sample
from probcdm.runtime import cached, isolated
from probcdm.settings import COUNT, FLAG

OPEN = 0.02  # a share of students whose mastery no item shows, beyond which it matters
MAX_VALUES = 2**28  # cells of plausible values


class PopulationFit(ParameterFit):
    """The part of :class:`LCDMFit` that describes the population.

    Its tables have the columns estimate, se, low, high and note. The 95% interval allows for uncertain items, uncertain
    students, and the sample's weights, clusters or replicates. Where there is none, the note says why.
    """

    @cached
    def _sample(self) -> Sample:
        self.require_answers("results on the population")
        return Sample(self.listed)

    def _open_shares(self, found: LatentRegression) -> np.ndarray:
        """(2, G, K) the shares that are counted with each attribute, and without it, though no item could tell."""
        model, shares = self.listed.model, found.sums.shares.cpu().numpy()
        blurred = pd.DataFrame(model.patterns).groupby(model.classes).transform("nunique").to_numpy() > 1
        blurred &= isinstance(model.structure, Saturated)
        shares = shares / shares.sum(axis=1, keepdims=True).clip(1e-300)
        return np.stack([shares @ (blurred & model.patterns), shares @ (blurred & ~model.patterns)])

    def _notes_on(self, block: np.ndarray, open_shares: np.ndarray | None = None) -> np.ndarray:
        """(G, K) why a block's attribute gets no interval, or nothing."""
        q, counted = self.model.qmatrix, self.data.counted.astype(np.int64)
        members = sparse.csr_array((counted, (block, np.arange(len(block)))))
        items = ((members @ abs(self.data.marks)) > 0) @ q.matrix.astype(np.int64)
        prior_alone = (items == 1) & (self.data.survey.replicates is not None) & (not self.model.fixed)
        unsettled = prior_alone | (False if open_shares is None else open_shares.sum(axis=0) > OPEN)
        return np.select([items == 0, unsettled], ["not measured", "not identified"], "").astype(object)

    def _shares(self, by: Any) -> tuple[Estimates, pd.Index | None, np.ndarray, np.ndarray]:
        """Each group's log-odds, the groups, each student's, and :meth:`_open_shares`."""
        self.require_answers("results on the population")
        block, groups, pooled = np.zeros(len(self.data), dtype=np.int64), None, False
        if by is not None:
            block, groups, pooled = tables.groups_of(self.data, by)
        if not self._listable:
            found = self._by_own_networks(block)
            return found, groups, block, np.zeros((2, *found.value[:, 0].shape))
        sample, pooled = self._sample, pooled and self.prior and self._sample.may_pool(block)
        regression = sample.regression(sample.features(spread=by is not None), sample.in_blocks(block))
        regression = regression.pool() if pooled else regression.solve()
        return sample.estimates(regression, pooled), groups, block, self._open_shares(regression)

    def _by_own_networks(self, block: np.ndarray) -> Estimates:
        """Where patterns are not listed, each block gets a network's parameters, and borrows from no other."""
        fit, overall = self, not block.any()
        if not overall:
            learnt = {name: value for name, value in self.estimate.learnt.items() if name != "borrowed"}
            problem = self.model.bind(replace(self.data, groups=pd.Series(block)), self.device)
            problem.hold(learnt)
            with isolated(self.seed, self.device):
                estimate = replace(QuasiNewton().run(problem, self.prior), learnt=learnt)
            fit = type(self)(self.model, problem.data, estimate, self.prior, self.seed, self.device)
        problem, draws = fit.problem, fit._spread
        blank = problem.marginaliser.on(Roster.alike(sparse.csr_array((1, self.data.shape[1]), dtype=np.int8)))
        mixes = fit.success.new_tensor(problem.cohort_shares[None] if overall else np.eye(problem.n_cohorts))

        def log_odds(own: Tables) -> np.ndarray:
            shares = torch.cat([blank.posterior(own, mix).attributes()[:, 0] for mix in mixes])
            return shares.logit(1e-12).flatten().cpu().numpy()

        value = log_odds(fit._thinned)
        moved = np.full((1, len(value)), np.nan)
        if draws is not None:
            each = [log_odds(draws.tables.draws(slice(d, d + 1))) for d in range(len(draws.tables.answers))]
            moved = draws.deviations(np.stack(each), value)
        units = self.data.survey.units
        freedom = np.inf if units is None else max(1, pd.Series(units).groupby(block).nunique().min() - 1)
        return Estimates(value.reshape(len(mixes), 1, -1), [moved], freedom=freedom)

    def prevalence(self, by: Any = None) -> pd.DataFrame:
        """The share of the population, or of each group, that has mastered each attribute.

        Parameters
        ----------
        by : str, Series or sequence, optional
            Any column that describes students, or a value for each. The groups that were fitted, such as schools, are
            pooled: each leans on the others as far as they prove alike. Any others, or those of many clusters, stand
            alone.

        Returns
        -------
        pandas.DataFrame
            By attribute, or by group and attribute. Where no item tells some patterns apart, the interval spans every
            way of counting their students, and there is no se.
        """
        found, groups, block, (with_it, without) = self._shares(by)
        table = tables.prevalence(found, groups, self.model.qmatrix.attributes, self._notes_on(block))
        open_rows = ((with_it + without).ravel() > OPEN) & (table["note"] == "")
        table.loc[open_rows, ["se", "note"]] = np.nan, "not identified"
        low, high = table["low"] - with_it.ravel(), table["high"] + without.ravel()
        return table.assign(low=low.clip(0), high=high.clip(upper=1))

    def group_differences(self, by: Any = None, *, reference: Any = None) -> pd.DataFrame:
        """How far one group's prevalence exceeds another's.

        Parameters
        ----------
        by : str, Series or sequence, optional
            As for :meth:`prevalence`; by default the groups that were fitted.
        reference : optional
            The group to set each of the others against. By default every pair is compared.

        Returns
        -------
        pandas.DataFrame
            By group, reference and attribute. Its p_value is not adjusted for the number of rows.
        """
        found, groups, block, open_shares = self._shares(tables.to_compare(self.data, by))
        notes = self._notes_on(block, open_shares)
        return tables.differences(found, groups, reference, self.model.qmatrix.attributes, notes)

    def _estimated(self, regression: LatentRegression) -> tuple[Estimates, np.ndarray]:
        """Of one block: with a note for each attribute."""
        notes = self._notes_on(np.zeros(len(self.data), dtype=np.int64), self._open_shares(regression.solve()))
        return self._sample.estimates(regression), notes[0]

    def correlations(self, kind: str = "tetrachoric") -> pd.DataFrame:
        """How mastering each attribute goes with mastering each other one, in the population.

        Parameters
        ----------
        kind : {"tetrachoric", "phi"}
            That of normal traits cut at the two prevalences, or that of the 0/1 attributes themselves.

        Returns
        -------
        pandas.DataFrame
            A row for each pair, by attribute and other. ``["estimate"].unstack()`` gives the matrix's upper half.
        """
        if kind not in tables.KINDS:
            raise DataError(f"kind must be one of {listed(tables.KINDS)}, not {kind!r}.")
        sample, names = self._sample, self.model.qmatrix.attributes
        if len(names) < 2:
            raise DataError("A correlation needs two attributes, and this Q-matrix has one.")
        found, notes = self._estimated(sample.regression(sample.features(pairs=True), sample.in_blocks()))
        (first, second), ancestors = np.triu_indices(len(names), 1), self.model.ancestors
        notes = np.where(notes[first] != "", notes[first], notes[second])
        bound = (ancestors | ancestors.T)[first, second] & (kind == "tetrachoric")
        table = tables.correlations(found, kind, names, np.where(bound, "one is the other's prerequisite", notes))
        return table.assign(estimate=table["estimate"].mask(bound, 1.0))

    def effects(self) -> pd.DataFrame:
        """Each attribute's logistic regression on the covariates.

        Students who lack a covariate are left out.

        Returns
        -------
        pandas.DataFrame
            By term and attribute: log-odds for one unit of a number, or against a column's first category, with the
            other covariates held. It also has the columns odds_ratio and p_value.
        """
        sample = self._sample
        found, notes = self._estimated(sample.regression(sample.features(spread=True), sample.on_covariates()))
        terms = sample.terms
        return tables.effects(found, terms.in_own_units(), terms.names, self.model.qmatrix.attributes, notes)

    @cached
    def _background(self) -> LatentRegression:
        """On the covariates, within any groups."""
        sample = self._sample
        return sample.regression(sample.features(spread=True), sample.on_covariates(), self.listed.mean_tables).solve()

    def _given_background(self, data: Responses, own: Tables, coefficients: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """For runs of students, the sum over some draws of their posteriors (n, C)."""
        sample, problem = self._sample, self.listed.problem
        cohort = posteriors.cohorts_of(problem, data) % (problem.n_cohorts + 1)  # the last is all groups together
        roster = Roster(data.marks, cohort, np.ones(len(data)), problem.n_cohorts + 1)
        own = Tables(own.answers, torch.cat([own.population, sample.together(own).population], 1))
        regression = LatentRegression(
            sample.marginaliser.on(roster), own, self._background.features, sample.on_covariates(data)
        )
        return ((run, after.sum(0)) for _, run, _, after, _ in regression.passes(own, coefficients))

    def mastery(self, new: Any = None, *, extra: Sequence[Any] = (), background: bool = False) -> pd.DataFrame:
        """Each student's probability of having mastered each attribute, averaged over the draws.

        Parameters
        ----------
        new : Responses, or anything that ``read_responses`` takes, optional
            Other students, who are scored without a refit.
        extra : sequence, optional
            0/1 columns of ``new`` that are not items.
        background : bool
            Let the covariates count too. Two students with the same answers may then get different results.

        Returns
        -------
        pandas.DataFrame
            Students by attributes.
        """
        FLAG.require("background", background)
        if not background:
            return super().mastery(new, extra=extra)
        data, patterns, own = self.responses(new, extra), self._sample.patterns, self.listed._thinned
        total = patterns.new_zeros(len(data), patterns.shape[1])
        for run, posterior in self._given_background(data, own, self._background.coefficients):
            total[run] += posterior @ patterns
        return self._by_attribute((total / len(own.answers)).clamp(0, 1).cpu().numpy(), data)

    def plausible_values(self, n: int = 5, *, seed: int | None = 0) -> pd.DataFrame:
        """Draws of every student's pattern, each under its own draw of the parameters, for analyses made elsewhere.

        Analyse each draw, and combine the results by Rubin's rules. They allow for the fit's groups and covariates, and
        understate a difference by anything else. They are no student's result.

        Returns
        -------
        pandas.DataFrame
            By draw, from 1, and student: 0 or 1 for each attribute.
        """
        COUNT.require("n", n)
        data = self.responses()
        if n * len(data) * self.model.qmatrix.shape[1] > MAX_VALUES:
            raise DataError(f"{n:,} draws for {len(data):,} students are over {MAX_VALUES:,} values. Take fewer.")
        with isolated(seed, self.device), torch.no_grad():
            fit = self.listed if self._listable else self
            draws = [fit._plausible(fit.problem.tables(values)) for values in fit.posterior_draws(n)]
        each = {d + 1: self._by_attribute(own.astype(np.int8), data) for d, own in enumerate(draws)}
        return pd.concat(each, names=["draw"])

    def _plausible(self, own: Tables) -> np.ndarray:
        if self.data.survey.covariates is None:
            width = len(self.model.patterns) if self.problem.listed else 0
            return posteriors.by_student(
                self.problem, own, self.data, lambda found: cast(StaticPosterior, found).drawn_patterns(), width
            )
        coefficients = self._background.drawn(own)
        drawn = [
            posterior.multinomial(1)[:, 0] for _, posterior in self._given_background(self.data, own, coefficients)
        ]
        return self.model.patterns[torch.cat(drawn).cpu().numpy()]

    def notes(self) -> list[str]:
        notes, survey = super().notes(), self.data.survey
        if survey.covariates is not None and (lacking := survey.covariates.isna().any(axis=1).to_numpy()).any():
            notes.append(f"effects() leaves out the {lacking.sum():,} of the students who lack a covariate.")
        if survey.replicates is not None and self._listable:
            notes.append(
                f"Variances are {survey.variance_factor:.3g} times the sum of squared differences over "
                f"{survey.replicates.shape[1]} replicates."
            )
        return notes
