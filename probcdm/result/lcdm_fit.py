"""A fitted LCDM."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probcdm.data import Responses
from probcdm.data.labels import listed, positions
from probcdm.errors import DataError
from probcdm.inference import EM, Engine
from probcdm.inference.protocols import Values
from probcdm.inference.space import Unconstrained
from probcdm.marginal.enumeration.mixture import Mixture
from probcdm.marginal.patterns import pattern_names
from probcdm.parallel import each
from probcdm.result import guidance, information
from probcdm.result.base import Fit
from probcdm.result.item_table import free_terms, item_table
from probcdm.result.pattern_posterior import PatternPosterior
from probcdm.result.site_labels import lcdm_labels
from probcdm.runtime import isolated

MAX_TABLE = 2**27  # cells of a table of students by patterns


class LCDMFit(Fit):
    """A fitted LCDM. Where it holds many draws, its tables are posterior means."""

    @cached_property
    def probabilities(self) -> tuple[Tensor, Tensor]:
        """For each draw, every item group's chance of success (P, G) and the shares (P, cohorts, patterns)."""
        return self.problem.probabilities(self.estimate.draws)

    @cached_property
    def success(self) -> Tensor:
        """(P, G) for each draw, every item group's chance of success."""
        return self.probabilities[0]

    @cached_property
    def point(self) -> Values:
        """The parameters as one draw: the estimate, or the mean of the draws."""
        return {name: value.mean(0, keepdim=True) for name, value in self.estimate.draws.items()}

    @cached_property
    def mixture(self) -> Mixture:
        """The distribution of answers that the fit's tables describe."""
        return self.problem.mixture(*(table.mean(0, keepdim=True) for table in self.probabilities))

    @cached_property
    def posterior(self) -> PatternPosterior:
        return PatternPosterior(self.problem, *self.probabilities)

    @cached_property
    def covariance(self) -> information.Covariance | None:
        return information.covariance(self.problem, self.point, self.prior)

    @cached_property
    def log_likelihood(self) -> float:
        """At the reported item and class probabilities. It never includes the prior."""
        return float(self.mixture.expect(self.problem.evidence, torch.float64)[0])

    @cached_property
    def n_parameters(self) -> int:
        """The parameters that these items can identify; beyond 3,000, all free parameters."""
        return information.identified(self.problem)

    def _onward(self, tolerance: float) -> Engine:
        """The engine that climbs from this fit to a maximum near it."""
        return EM(tolerance=tolerance, start=self.point)

    @cached_property
    def maximum(self) -> LCDMFit:
        """The maximum-likelihood fit: this one, or the one reached by climbing from it."""
        if not self.prior:
            return self
        with isolated(self.seed, self.device):
            estimate = self._onward(1e-4).run(self.problem, False)
        found = type(self)(self.model, self.data, estimate, False, self.seed, self.device)
        found.problem = self.problem
        return found

    @property
    def aic(self) -> float:
        """At the maximum of the likelihood, counting identified parameters."""
        return 2 * self.n_parameters - 2 * self.maximum.log_likelihood

    @property
    def bic(self) -> float:
        """At the maximum of the likelihood, counting identified parameters and students with an answer and a weight."""
        return math.log(self.problem.n_counted) * self.n_parameters - 2 * self.maximum.log_likelihood

    def _mastery(self, data: Responses) -> np.ndarray:
        return self.posterior.probability(data, self.model.patterns)

    def _ready(self, data: Responses) -> np.ndarray:
        return self.posterior.probability(data, guidance.ready_patterns(self.model.patterns, self.model.edges))

    def next_item(self, new: Any = None, *, items: Sequence[Any] | None = None, repeat: bool = False) -> pd.DataFrame:
        """The item whose answer is expected to tell most about each student's pattern.

        Parameters
        ----------
        new : Responses, or anything that ``read_responses`` takes, optional
            Other students, or the same ones with more answers.
        items : sequence, optional
            The items to choose from; by default all.
        repeat : bool
            Also consider items that the student has answered, as when a parallel item can be set.

        Returns
        -------
        pandas.DataFrame
            By student: the item, and its gain, which is the mutual information of answer and pattern in bits.
            Where no item is left, the item is ``""`` and the gain is 0.
        """
        data, names = self.responses(new), self.model.qmatrix.items
        wanted = list(names) if items is None else [items] if isinstance(items, str) else list(items)
        offered = positions(wanted, names)
        if (offered < 0).any():
            unknown = [item for item, j in zip(wanted, offered, strict=True) if j < 0]
            raise DataError(f"items names {listed(unknown)}, which the Q-matrix lacks. Correct the name.")
        best, gain = np.full(len(data), -1), np.zeros(len(data))
        success = self.success.mean(0)
        by_group = torch.stack([success, guidance.entropy(success)])
        for run in _runs(len(data), 2 * len(names)):
            some = data if len(run) == len(data) else data.take(run)
            allowed = np.isin(np.arange(len(names)), offered) & ((some.marks.toarray() == 0) | repeat)
            if allowed.any():
                gains = np.where(allowed, guidance.information(*self._item_means(some, by_group)), -1)
                best[run] = np.where(allowed.any(axis=1), gains.argmax(axis=1), -1)
                gain[run] = gains.max(axis=1, initial=0)
        chosen = np.array([*names, ""], dtype=object)[best]
        return pd.DataFrame({"item": chosen, "gain": gain}, data.students.rename("student"))

    def _predict(self, data: Responses, student: np.ndarray, item: np.ndarray) -> np.ndarray:
        (asked, row), result = np.unique(student, return_inverse=True), np.empty(len(student))
        for run in _runs(len(asked), len(data.items) // 4):
            own = (row >= run[0]) & (row <= run[-1])
            rates = self._success_rates(data if len(run) == len(data) else data.take(asked[run]))
            result[own] = rates[row[own] - run[0], item[own]]
        return result

    def _success_rates(self, data: Responses) -> np.ndarray:
        return self.posterior.success_rates(data)

    def _item_means(self, data: Responses, by_group: Tensor) -> np.ndarray:
        return self.posterior.item_means(data, by_group)

    @cached_property
    def _patterns(self) -> pd.Index:
        return pd.Index(pattern_names(self.model.patterns), name="pattern")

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
        if scale not in (None, "logit", "probability"):
            raise DataError(f"scale must be 'logit', 'probability' or None, not {scale!r}.")
        errors: Any = None
        if bootstrap:
            if self.n_draws > 1 or bootstrap < 2:
                raise DataError("The bootstrap needs a point estimate (engine='pso-em') and two or more resamples.")
            runs = each(partial(_resampled, self), [(seed, b) for b in range(bootstrap)], jobs, "Bootstrap")
            errors = torch.cat(list(runs))
        elif self.n_draws == 1:
            errors = self.covariance
        return item_table(self.problem, self.success, scale, errors)

    def class_probabilities(self, group: Any = None) -> pd.Series:
        """Each pattern's share of the population, or of one group.

        A pattern such as "101" has a digit for each attribute, in the Q-matrix's order. Those that a
        hierarchy rules out are not listed.
        """
        shares = self.probabilities[1].mean(0)
        if group is None:
            return pd.Series(self.problem.overall(shares).cpu().numpy(), self._patterns, name="probability")
        (cohort,) = positions([group], self.problem.cohorts)
        if cohort < 0:
            known = "none" if self.data.groups is None else listed(self.problem.cohorts)
            raise DataError(f"The fit has no group {group!r}; it has {known}.")
        return pd.Series(shares[cohort].cpu().numpy(), self._patterns, name="probability")

    def item_probabilities(self) -> pd.DataFrame:
        """The chance of a right answer: items by patterns."""
        table = self.mixture.success[0, self.mixture.member[self.problem.class_of]].T.cpu().numpy()
        return pd.DataFrame(table, self.model.qmatrix.items.rename("item"), self._patterns)

    def pattern_probabilities(self, new: Any = None) -> pd.DataFrame:
        """Each student's posterior: students by patterns."""
        data = self.responses(new)
        if len(data) * len(self._patterns) > MAX_TABLE:
            raise DataError(
                f"{len(data):,} students by {len(self._patterns):,} patterns are too many to list. Pass fewer "
                "students, or use mastery() or profiles()."
            )
        return pd.DataFrame(self.posterior.patterns(data), data.students.rename("student"), self._patterns)

    def profiles(self, new: Any = None) -> pd.Series:
        """Each student's most probable pattern. Of patterns that tie, it gives the first listed."""
        data = self.responses(new)
        runs = _runs(len(data), len(self._patterns))
        best = np.concatenate([self.posterior.patterns(data.take(run)).argmax(axis=1) for run in runs])
        return pd.Series(self._patterns[best], data.students.rename("student"), name="pattern")

    def indistinguishable(self) -> list[list[str]]:
        """The sets of patterns that no item tells apart."""
        classes = self.problem.classes
        shared = np.bincount(classes)[classes] > 1
        return sorted(list(names) for _, names in pd.Series(self._patterns[shared]).groupby(classes[shared]))

    def maxima(self) -> pd.DataFrame:
        """The distinct maxima that PSO-EM met, best first, and how many particles ended at each.

        The objective is the log-likelihood, plus the log-prior when that is on.
        """
        met = self.estimate.info.get("maxima", [])
        return pd.DataFrame(met, columns=["objective", "particles"]).astype({"particles": int})

    def log_likelihoods(self, draws: Values) -> np.ndarray:
        return PatternPosterior(self.problem, *self.problem.probabilities(draws), thin=False).log_likelihoods(self.data)

    def labelled(self, draws: Values) -> tuple[Values, dict[str, dict[str, Any]]]:
        problem, labels = self.problem, lcdm_labels(self.problem)
        names, terms = free_terms(problem, problem.success(draws, next(iter(draws.values())).shape[:1]))
        derived = {"item_parameter": torch.cat(terms, 1)} if terms else {}
        if "class_probabilities" not in draws and self.model.plan is None:
            derived["pattern_probability"] = problem.probabilities(draws)[1].squeeze(1)
        return derived, labels | {"item_parameter": {"term": names}}

    def facts(self) -> dict[str, Any]:
        facts = super().facts() | {"log_likelihood": self.log_likelihood, "parameters": self.n_parameters}
        return facts if self.prior else facts | {"AIC": self.aic, "BIC": self.bic}

    def notes(self) -> list[str]:
        notes = super().notes()
        if len(maxima := self.maxima()) > 1:
            gap = maxima["objective"][0] - maxima["objective"][1]
            notes.append(
                f"The search met {len(maxima)} distinct maxima and kept the best; the next is {gap:.2f} lower."
            )
        if (free := Unconstrained(self.problem.priors).size) > self.n_parameters:
            notes.append(
                f"These items identify {self.n_parameters} of the model's {free} parameters; the prior settles the "
                "rest. `probcdm check` says what the Q-matrix lacks."
            )
        return notes + self._pattern_notes()

    def _pattern_notes(self) -> list[str]:
        if not (sets := self.indistinguishable()):
            return []
        return [
            f"No item tells some patterns apart, such as {listed(sets[0], 3)} ({len(sets)} such sets: see "
            "indistinguishable()). The answers do not decide between the patterns of a set."
        ]

    def _details(self) -> list[str]:
        common = self.class_probabilities().nlargest(8).rename_axis(None).to_string(float_format="{:.3f}".format)
        return [*super()._details(), f"Commonest patterns\n{common}"]


def _runs(n_students: int, width: int) -> list[np.ndarray]:
    """Students in runs for which a table of this width is small."""
    return np.array_split(np.arange(n_students), min(n_students, 1 + n_students * width // 2**22))


def _resampled(fit: LCDMFit, seed: tuple[int, int]) -> Tensor:
    """Success probabilities (1, G) refitted to a resample of the students, drawn within each group."""
    random, cohort = np.random.default_rng(seed), fit.problem.cohort
    members = (np.flatnonzero(cohort == k) for k in range(len(fit.problem.cohorts)))
    problem = fit.model.bind(
        fit.data.take(np.concatenate([random.choice(own, len(own)) for own in members])), fit.device
    )
    with isolated(0, fit.device, progress=False):
        return problem.success(fit._onward(EM.tolerance).run(problem, fit.prior).draws, torch.Size([1]))
