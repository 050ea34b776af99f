"""A fitted LCDM."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probcdm.data import Responses
from probcdm.data.labels import listed, positions
from probcdm.data.steps import Steps
from probcdm.errors import DataError
from probcdm.inference import EM
from probcdm.marginal.elimination.marginaliser import Elimination
from probcdm.marginal.enumeration.marginaliser import Enumeration
from probcdm.marginal.protocols import Posterior
from probcdm.models.base import BoundModel
from probcdm.parallel import each
from probcdm.program.sites import Values
from probcdm.program.unconstrained import Unconstrained
from probcdm.result import categories, guidance, information, posteriors
from probcdm.result.curriculum import item_nearness
from probcdm.result.item_table import check_scale, free_terms, item_table
from probcdm.result.live.patterns import Eliminated, Listed
from probcdm.result.population.fit import PopulationFit
from probcdm.result.site_labels import lcdm_labels
from probcdm.runtime import cached, isolated

MAX_TABLE = 2**27  # cells of a table of students by patterns


class LCDMFit(PopulationFit):
    """A fitted LCDM. Where it holds many draws, its tables are posterior means.

    Tables indexed by pattern raise :class:`~probcdm.DataError` if the patterns are too many to list.
    """

    @cached
    def n_parameters(self) -> int:
        """The parameters that these items can identify; beyond 3,000, all free parameters."""
        self._require_whole("a likelihood")
        return information.identified(self.problem)

    def values_for(self, problem: BoundModel) -> Values:
        groups = {""} if problem.data.groups is None else set(problem.data.groups)
        if not pd.Index(sorted(groups)).equals(self.problem.cohorts):
            raise DataError(f"The students must cover the fit's groups, {listed(self.problem.cohorts)}.")
        return super().values_for(problem)

    @property
    def aic(self) -> float:
        """At the maximum of the likelihood, counting identified parameters."""
        return 2 * self.n_parameters - 2 * self.maximum.log_likelihood

    @property
    def bic(self) -> float:
        """At the maximum of the likelihood, counting identified parameters and students with an answer and a weight."""
        return math.log(max(self.problem.n_counted, 1)) * self.n_parameters - 2 * self.maximum.log_likelihood

    def _clamped(self, data: Responses, ask: Callable[[Posterior], Tensor]) -> np.ndarray:
        return self._ask(data, lambda posterior: ask(posterior).clamp_(0, 1))

    @cached
    def _own_attributes(self) -> np.ndarray:
        return self._clamped(self.data, lambda posterior: posterior.attributes())

    def _attributes(self, data: Responses) -> np.ndarray:
        return self._own_attributes if data is self.data else self._clamped(data, lambda found: found.attributes())

    def _mastery(self, data: Responses) -> np.ndarray:
        return self._attributes(data)[:, 0]

    def _ready(self, data: Responses) -> np.ndarray:
        return self._attributes(data)[:, 1].copy()

    def _item_means(self, data: Responses, by_group: Tensor) -> np.ndarray:
        """(M, students, items) of quantities (P or 1, M, G)."""
        each_draw = by_group.expand(len(self._thinned.answers), -1, -1)
        return self._clamped(data, lambda posterior: posterior.item_means(each_draw)).swapaxes(0, 1)

    def _beliefs(self) -> Listed | Eliminated:
        marginaliser, tables = self.problem.marginaliser, (self._thinned, self.success, self.problem.cohort_shares)
        if isinstance(marginaliser, Enumeration):
            return Listed(self.model, marginaliser.classes, *tables)
        return Eliminated(self.model, cast(Elimination, marginaliser).layout, *tables)

    def next_item(
        self, new: Any = None, *, items: Sequence[Any] | None = None, repeat: bool = False, near: bool | None = None
    ) -> pd.DataFrame:
        """The item whose answer is expected to tell most about each student's pattern.

        Parameters
        ----------
        new : Responses, or anything that ``read_responses`` takes, optional
            Other students, or the same ones with more answers.
        items : sequence, optional
            The items to choose from; by default all.
        repeat : bool
            Also consider items that the student has answered, as when a parallel item can be set.
        near : bool, optional
            Favour the attributes that the student has worked on, and their neighbours. By default it does if most of
            the fitted students worked on under half of the attributes.

        Returns
        -------
        pandas.DataFrame
            By student: the item, and its gain, which is the mutual information of answer and pattern in bits.
            Where no item is left, the item is ``""`` and the gain is 0.
        """
        data, names = self.responses(new), self.model.qmatrix.by_item.items
        wanted = list(names) if items is None else [items] if isinstance(items, str) else list(items)
        offered = positions(wanted, names)
        if (offered < 0).any():
            unknown = [item for item, j in zip(wanted, offered, strict=True) if j < 0]
            raise DataError(f"items names {listed(unknown)}, which the Q-matrix lacks. Correct the name.")
        best, gain = np.full(len(data), -1), np.zeros(len(data))
        for run in posteriors.runs(len(data), 2 * len(data.items)):
            some = _some(data, run)
            allowed = np.isin(np.arange(len(names)), offered) & ((some.as_declared().marks.toarray() == 0) | repeat)
            if allowed.any():
                gains = np.where(allowed, self._gains(some), -1)
                merit = gains
                if self._curriculum.is_practice if near is None else near:
                    nearness = self._curriculum.nearness(self.answer_counts(some).to_numpy() > 0)
                    merit = np.where(allowed, gains * item_nearness(self.model.qmatrix, nearness), -1)
                best[run] = np.where(allowed.any(axis=1), merit.argmax(axis=1), -1)
                gain[run] = gains[np.arange(len(run)), best[run]].clip(0)
        chosen = np.array([*names, ""], dtype=object)[best]
        return pd.DataFrame({"item": chosen, "gain": gain}, data.students.rename("student"))

    def _gains(self, data: Responses) -> np.ndarray:
        """(students, items) the mutual information of each answer and the pattern."""
        if not isinstance(self.model.qmatrix, Steps):
            success = self.success.mean(0)
            return guidance.information(
                *self._item_means(data, torch.stack([success, guidance.entropy(success)])[None])
            )
        table = self._by_pattern

        def gains(posterior: Posterior) -> Tensor:
            shares, bits = posterior.patterns(), lambda p: torch.special.entr(p.relu()).sum(-1) / math.log(2)
            return (bits(torch.tensordot(shares, table, 1)) - shares @ bits(table)).relu()

        return self.listed._ask(data, gains, len(table))

    def _predict(self, data: Responses, student: np.ndarray, item: np.ndarray) -> np.ndarray:
        def table(students: np.ndarray) -> np.ndarray:
            return self._item_means(_some(data, students), self._thinned.answers[:, :1].exp())[0]

        return categories.for_pairs(student, len(data.items) // 4, table, item)

    @cached
    def _by_pattern(self) -> Tensor:
        """(patterns, items, categories)."""
        return categories.by_pattern(self.model, cast(Steps, self.model.qmatrix), self.success)

    def _categories(self, data: Responses, q: Steps, student: np.ndarray, item: np.ndarray) -> np.ndarray:
        """Where patterns are not listed, steps with different attributes are taken to be independent."""

        def by_pattern(students: np.ndarray) -> np.ndarray:
            return self._ask(_some(data, students), lambda own: torch.tensordot(own.patterns(), self._by_pattern, 1))

        def by_group(students: np.ndarray) -> np.ndarray:
            together = categories.passed_together(self.model, q, self._thinned.answers[:, 0].exp())
            reach, right = self._item_means(_some(data, students), together)
            return q.categories((right / reach.clip(1e-300))[:, q.rows], np.arange(len(q.rows)))

        width = q.scores.size + (len(self.model.patterns) if self.problem.listed else 0)
        return categories.for_pairs(student, width, by_pattern if self.problem.listed else by_group, item)

    def item_parameters(
        self, scale: str | None = None, *, bootstrap: int = 0, seed: int = 0, jobs: int | None = None
    ) -> pd.DataFrame:
        """Each item's parameters with standard errors.

        Parameters
        ----------
        scale : {"logit", "probability"}, optional
            "logit" gives the LCDM's intercept, main effects and interactions. "probability" gives the chance
            of success for each pattern of the item's own attributes. By default each rule gives its usual
            terms, such as guess and slip.
        bootstrap : int
            Take standard errors from this many resamples of the students, instead of from the complete
            outer-product information.
        seed, jobs : int, optional
            The bootstrap's seed and number of processes.

        Returns
        -------
        pandas.DataFrame
            Columns item, term, estimate, se, scale, boundary and note. The note says why an se is missing.
            A fit with many draws gives posterior means and standard deviations.
        """
        check_scale(scale)
        errors: Any = None
        if bootstrap and self.estimate.draws:
            if self.data.survey.complex:
                raise DataError("The standard errors allow for the clusters or replicates. Leave out bootstrap=.")
            if self.n_draws > 1 or bootstrap < 2:
                raise DataError("The bootstrap needs a point estimate (engine='pso-em') and two or more resamples.")
            runs = each(
                partial(_resampled, self), [(seed, b) for b in range(bootstrap)], jobs, "Bootstrap", self.device
            )
            errors = torch.cat(list(runs))
        elif self.n_draws == 1:
            errors = self.covariance
        return item_table(self.problem, self.success, scale, errors)

    def class_probabilities(self, group: Any = None) -> pd.Series:
        """Each pattern's share of the population, or of one group.

        A pattern such as "101" has a digit for each attribute, in the Q-matrix's order. Those that a
        hierarchy rules out are not listed.
        """
        shares = self.listed.mean_tables.population[0].exp().cpu().numpy()
        return pd.Series(self._cohort_weights(group) @ shares, self._patterns, name="probability")

    def item_probabilities(self) -> pd.DataFrame:
        """The chance of a right answer, or the expected score: items by patterns."""
        q = self.model.qmatrix
        if isinstance(q, Steps):
            table = (self._by_pattern.cpu().numpy() * q.scores).sum(axis=2).T
        else:
            table = self.success.mean(0).cpu().numpy()[self.model.local_groups.T + self.model.starts[:, None]]
        return pd.DataFrame(table, q.by_item.items.rename("item"), self._patterns)

    def pattern_probabilities(self, new: Any = None) -> pd.DataFrame:
        """Each student's posterior: students by patterns."""
        data = self.responses(new)
        if len(data) * len(self._patterns) > MAX_TABLE:
            raise DataError(
                f"{len(data):,} students by {len(self._patterns):,} patterns are too many to list. Pass fewer "
                "students, or use mastery() or profiles()."
            )
        table = self.listed._clamped(data, lambda posterior: posterior.patterns())
        return pd.DataFrame(table, data.students.rename("student"), self._patterns)

    def profiles(self, new: Any = None) -> pd.Series:
        """Each student's most probable pattern. Of patterns that tie, it gives the first listed.

        A pattern has a digit for each attribute, in the order of the result's ``attrs["attributes"]``.

        Where patterns are too many to list, it finds the most probable pattern at each level of ability, and gives
        the one of those that is most probable over all levels. Without a general ability that is exact.
        """
        data = self.responses(new)
        fit, width = (self.listed, len(self._patterns)) if self._listable else (self, 0)
        return self._profiles(fit._ask(data, lambda posterior: posterior.best_patterns(), width), data)

    def indistinguishable(self) -> list[list[str]]:
        """The sets of patterns that no item tells apart."""
        classes = self.model.classes
        shared = np.bincount(classes)[classes] > 1
        return sorted(list(names) for _, names in pd.Series(self._patterns[shared]).groupby(classes[shared]))

    def maxima(self) -> pd.DataFrame:
        """The distinct maxima that PSO-EM met, best first, and how many particles ended at each.

        The objective is the log-likelihood, plus the log-prior when that is on.
        """
        met = self.estimate.info.get("maxima", [])
        return pd.DataFrame(met, columns=["objective", "particles"]).astype({"particles": int})

    def log_likelihoods(self, draws: Values) -> np.ndarray:
        self.require_answers("log-likelihoods")
        return self.problem.marginaliser.log_likelihoods(self.problem.tables(draws)).cpu().numpy()

    def _site_labels(self) -> dict[str, dict[str, Any]]:
        return lcdm_labels(self.problem, items=False)

    def labelled(self, draws: Values) -> tuple[Values, dict[str, dict[str, Any]]]:
        problem, labels = self.problem, lcdm_labels(self.problem)
        names, terms = free_terms(self.model, problem.success(draws))
        derived = {"item_parameter": torch.cat(terms, 1)} if terms else {}
        if "class_probabilities" not in draws and problem.listed:
            derived["pattern_probability"] = problem.structure.log_table(draws).exp()
        return derived, labels | {"item_parameter": {"term": names}}

    def facts(self) -> dict[str, Any]:
        if self.data.origin is not None:
            return super().facts()
        facts = super().facts() | {"log_likelihood": self.log_likelihood, "parameters": self.n_parameters}
        return facts if self.prior else facts | {"AIC": self.aic, "BIC": self.bic}

    def notes(self) -> list[str]:
        notes = super().notes()
        if self.data.origin is not None:
            return notes + self._pattern_notes()
        if len(maxima := self.maxima()) > 1:
            gap = maxima["objective"][0] - maxima["objective"][1]
            notes.append(
                f"The search met {len(maxima)} distinct maxima and kept the best; the next is {gap:.2f} lower."
            )
        idle = len(self.model.qmatrix.ladders) * self.problem.n_cohorts * ("edge_strength" in self.problem.priors)
        if (free := self.problem.size - idle - Unconstrained(self.problem.extension.priors).size) > self.n_parameters:
            notes.append(
                f"These items identify {self.n_parameters} of the model's {free} parameters; the prior settles the "
                "rest. `probcdm check` says what the Q-matrix lacks."
            )
        return notes + self._pattern_notes()

    def _pattern_notes(self) -> list[str]:
        if not self.problem.listed or not (sets := self.indistinguishable()):
            return []
        return [
            f"No item tells some patterns apart, such as {listed(sets[0], 3)} ({len(sets)} such sets: see "
            "indistinguishable()). The answers do not decide between the patterns of a set."
        ]

    def _details(self) -> list[str]:
        details = super()._details()
        if self.problem.listed:
            common = self.class_probabilities().nlargest(8).rename_axis(None).to_string(float_format="{:.3f}".format)
            details.append(f"Commonest patterns (of {listed(self.model.qmatrix.declared_attributes, 16)})\n{common}")
        more = ["prevalence()", "item_parameters()", *["correlations()"] * self._listable]
        more += ["effects()"] * (self.data.survey.covariates is not None)
        return [*details, f"With standard errors: {', '.join(more)}"] if len(self.data) else details


def _some(data: Responses, students: np.ndarray) -> Responses:
    return data if len(students) == len(data) else data.take(students)


def _resampled(fit: LCDMFit, seed: tuple[int, int]) -> Tensor:
    """Success probabilities (1, G) refitted to a resample of the students, drawn within each group."""
    random, cohort = np.random.default_rng(seed), fit.problem.cohort
    members = (np.flatnonzero(cohort == k) for k in range(len(fit.problem.cohorts)))
    problem = fit.model.bind(
        fit.data.take(np.concatenate([random.choice(own, len(own)) for own in members])), fit.device
    )
    problem.hold(fit.estimate.learnt)
    with isolated(0, fit.device, progress=False):
        return problem.success(fit._onward(problem, EM.tolerance).run(problem, fit.prior).draws)
