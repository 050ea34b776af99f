"""A fitted transition model."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, pairwise, product
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probcdm.data import Responses
from probcdm.data.attempts import ONLY_CHANGE
from probcdm.data.labels import listed, positions
from probcdm.data.steps import Steps
from probcdm.errors import DataError
from probcdm.marginal.chains.occasions import start_and_moves
from probcdm.marginal.protocols import Posterior, Tables, log_chances
from probcdm.models import Transition
from probcdm.models.base import BoundModel
from probcdm.models.lcdm.structures.base import log_of
from probcdm.models.temporal.transition import sittings
from probcdm.models.temporal.transition.model import TransitionProblem
from probcdm.program.sites import Values, n_draws
from probcdm.result import categories, information, posteriors, resampling
from probcdm.result.growth import Held, intervals, pattern_shares, widened
from probcdm.result.item_table import check_scale, free_terms, item_table
from probcdm.result.live.patterns import Listed
from probcdm.result.pattern_fit import PatternFit
from probcdm.result.population.tables import groups_of
from probcdm.result.site_labels import transition_labels
from probcdm.runtime import cached, isolated

CELLS = 2**22  # of the population's tables that are laid out at once
CONFOUNDED, UNMEASURED = "confounded with item difficulty", "not measured"


class TransitionFit(PatternFit):
    """A fitted :class:`~probcdm.Transition`.

    An occasion is named by its label, as text or number. By default it is the last that each student sat, and for
    the population :attr:`last_occasion`.

    Tables of the population have the columns estimate, se, low, high and note. The 95% interval allows for uncertain
    parameters and for the sampling of students: it comes from the posterior, or for a point estimate from a bootstrap.
    Where the answers cannot support a row, it has no interval, and the note says why.
    """

    model: Transition
    problem: TransitionProblem

    @property
    def occasions(self) -> pd.Index:
        """Their labels, earliest first."""
        return self.problem.occasions.rename("occasion")

    def _places(self, labels: Any) -> np.ndarray:
        found = positions(labels, self.occasions)
        if (found < 0).any():
            unknown = [label for label, t in zip(labels, found, strict=True) if t < 0]
            raise DataError(f"The fit has no occasion {listed(unknown)}. Name one of {listed(self.occasions, 8)}.")
        return found

    def _ready(self, data: Responses) -> np.ndarray:
        return self.ready(data).to_numpy()

    def _each_place(self, occasion: Any, data: Responses) -> np.ndarray:
        """(students,) by default the last that each sat; for one who sat none, the median of those."""
        if occasion is not None:
            return self._places([occasion]).repeat(len(data))
        last = np.full(len(data), -1)
        np.maximum.at(last, data.log().student, sittings.occasions_of(data)[0].astype(last.dtype))
        sat = np.sort(last[last >= 0])
        return np.where(last < 0, sat[len(sat) // 2] if len(sat) else len(self.occasions) - 1, last)

    @cached
    def last_occasion(self) -> Any:
        """The last occasion that at least half of the students reached, but never the first."""
        if not len(self.data):
            return self.occasions[-1]
        places = np.sort(self._each_place(None, self.data))
        return self.occasions[max(1, places[len(places) // 2])]

    def _place(self, occasion: Any) -> int:
        return int(self._places([self.last_occasion if occasion is None else occasion])[0])

    def responses(self, new: Any = None, extra: Sequence[Any] = ()) -> Responses:
        """The fitted answers, or new ones aligned with the Q-matrix and with the fit's occasions."""
        if isinstance(new, Responses) and (doubts := [note for note in new.notes if note.endswith(ONLY_CHANGE)]):
            new = replace(new, notes=tuple(note for note in new.notes if note not in doubts))  # the fit has the order
        data = super().responses(new, extra)
        occasion, labels = sittings.occasions_of(data)
        if labels.equals(self.occasions):
            return data
        log = replace(data.log(), occasion=self._places(labels)[occasion], occasions=self.problem.occasions)
        return replace(data, attempts=log)

    # Students

    def _tables(self, draws: Values) -> Iterator[Tables]:
        """In runs that are small enough to hold."""
        step = max(1, CELLS // math.prod(self.problem.free[1].shape))
        for first in range(0, n_draws(draws), step):
            yield self.problem.tables({name: value[first : first + step] for name, value in draws.items()})

    @cached
    def mean_tables(self) -> Tables:
        total = torch.stack([tables.population.exp().sum(0) for tables in self._tables(self.estimate.draws)]).sum(0)
        success = self.problem.success(self.estimate.draws).mean(0, keepdim=True)
        return Tables(log_chances(success), log_of(total / self.n_draws)[None])

    @cached
    def _thinned(self) -> Tables:
        return self.problem.tables({name: value[:: self._every] for name, value in self.estimate.draws.items()})

    @property
    def _scoring_work(self) -> float:
        return 16 * self.problem.cost

    def _beliefs(self) -> Listed:
        problem = self.problem
        success = problem.success(self.estimate.draws)
        return Listed(self.model, problem.marginaliser.classes, self._thinned, success, problem.cohort_shares)

    def _ask(self, data: Responses, ask: Callable[[Posterior], Tensor]) -> np.ndarray:
        """(students, T, ...)."""
        return posteriors.by_student(self.problem, self._thinned, sittings.side_by_side(data), ask)

    @cached
    def _own_attributes(self) -> np.ndarray:
        return self._ask(self.data, lambda posterior: posterior.attributes())

    def _attribute_table(self, data: Responses, occasion: Any, event: int) -> pd.DataFrame:
        t = self._each_place(occasion, data)
        found = self._own_attributes if data is self.data else self._ask(data, lambda own: own.attributes())
        return self._by_attribute(found[np.arange(len(data)), t, event].clip(0, 1), data)

    def mastery(self, new: Any = None, *, occasion: Any = None, extra: Sequence[Any] = ()) -> pd.DataFrame:
        """Each student's probability of holding each attribute at an occasion, given all their answers, later ones too.

        Parameters
        ----------
        new : Responses, optional
            Other students, read with ``occasion=``, who are scored without a refit. They may have sat any of the
            fit's occasions.
        occasion : str or number, optional
            By default the last that each student sat.
        extra : sequence, optional
            0/1 columns of ``new`` that are not items.

        Returns
        -------
        pandas.DataFrame
            Students by attributes.
        """
        return self._attribute_table(self._returning(new, extra), occasion, 0)

    def ready(self, new: Any = None, *, occasion: Any = None) -> pd.DataFrame:
        """The probability that an attribute is lacking at an occasion, while all its direct prerequisites are held."""
        return self._attribute_table(self.responses(new), occasion, 1)

    def profiles(self, new: Any = None, *, occasion: Any = None) -> pd.Series:
        """Each student's most probable pattern at an occasion: a digit for each attribute, in the Q-matrix's order."""
        t = self._each_place(occasion, data := self.responses(new))
        best = self._ask(data, lambda posterior: posterior.best_patterns())
        return self._profiles(best[np.arange(len(data)), t], data)

    def _chances(self, data: Responses, frame: pd.DataFrame, student: np.ndarray, item: np.ndarray) -> np.ndarray:
        """At the occasion in the frame's column "occasion", if it has one."""
        t = self._each_place(None, data)[student]
        if "occasion" in frame:
            codes, labels = pd.factorize(frame["occasion"], use_na_sentinel=False)
            t = self._places(labels)[codes]
        q, success = self.model.qmatrix, self._thinned.answers[:, :1].exp()
        by_pattern = categories.by_pattern(self.model, q, success[:, 0]) if isinstance(q, Steps) else None

        def ask(posterior: Posterior) -> Tensor:
            if by_pattern is None:
                return posterior.item_means(success)[:, :, 0]
            return torch.tensordot(posterior.patterns(), by_pattern, 1)

        width = len(self.occasions) * 2 * len(data.items)
        return categories.for_pairs(student, width, lambda students: self._ask(data.take(students), ask), t, item)

    # The population

    @property
    def approximation(self) -> str:
        resampled = self.n_draws == 1 and not self.model.extensions and self.data.origin is None
        return "bootstrap" if resampled else super().approximation

    @cached
    def _uncertain(self) -> Values:
        """The posterior's draws, or replicates of a point estimate."""
        if self.approximation != "bootstrap":
            return self.estimate.draws
        with isolated(0, self.device):
            return resampling.bootstrap(self.problem, self.estimate.draws, self.prior, None)

    @cached
    def _by_design(self) -> tuple[Values, float, int]:
        """The mode, then its replicates under the survey design; the factor of their variance, and its freedom."""
        survey, start = self.data.survey, {name: value[-1:] for name, value in self.estimate.draws.items()}
        with isolated(0, self.device):
            table = survey.replicates if survey.replicates is not None else survey.jackknife()
            found = resampling.replicated(self.problem, start, self.prior, table)
        return found, replace(survey, replicates=table).variance_factor, table.shape[1] - (survey.replicates is None)

    @cached
    def _held_by_design(self) -> Held:
        return self._held(self._by_design[0])

    def _pool(self, n: int) -> Values:
        return self._uncertain

    def _held(self, draws: Values) -> Held:
        runs = [Held.of(tables.population.exp(), self.problem.patterns) for tables in self._tables(draws)]
        return Held(*map(np.concatenate, zip(*runs, strict=True)))

    @cached
    def _uncertain_held(self) -> Held:
        return self._held(self._uncertain)

    @cached
    def _scales(self) -> np.ndarray:
        self.require_answers("results on the population")
        return sittings.scales(self.data, self.model.qmatrix.matrix, list(self.model.fixed))

    @cached
    def _blurred(self) -> np.ndarray:
        """(K,) the attributes that differ between patterns which no item tells apart."""
        return (pd.DataFrame(self.model.patterns).groupby(self.model.classes).nunique() > 1).any().to_numpy()

    def _doubts(self, spans: Sequence[tuple[int, int]], weights: np.ndarray) -> np.ndarray:
        """(spans, K) why these cohorts' attributes cannot be compared between two occasions, or nothing."""
        log, (first, last) = self.data.log(), np.transpose(spans)
        sat = np.zeros((self.problem.n_cohorts, len(self.occasions), len(self.data.items)), dtype=bool)
        sat[self.problem.cohort[log.student], log.occasion, log.item] = True
        measured = sat[weights != 0] @ self.model.qmatrix.matrix
        measured = measured.all(axis=0) if weights.min() < 0 else measured.any(axis=0)
        # A bootstrap would stay where the fit began, while a posterior spreads out.
        unidentified = self._blurred & (self.approximation == "bootstrap")
        reasons = ~(measured[first] & measured[last]), self._scales[first] != self._scales[last], unidentified
        return np.select(reasons, [UNMEASURED, CONFOUNDED, "not identified"], "")

    def _table(
        self, quantity: Callable[[Held], np.ndarray], weights: np.ndarray, doubts: np.ndarray, least: float = 0.0
    ) -> pd.DataFrame:
        """Of a quantity whose leading dimensions, after the draws, are those of ``doubts``."""
        point = quantity(self._held(self.estimate.draws).mixed(weights)) if self.n_draws == 1 else None
        table = intervals(quantity(self._uncertain_held.mixed(weights)), point, least)
        if self.data.survey.complex:
            table = widened(table, quantity(self._held_by_design.mixed(weights)), *self._by_design[1:], least)
        table["note"] = doubts.ravel().repeat(len(table) // doubts.size)
        if self.approximation == "point estimate":
            table["note"] = table["note"].replace("", "a mode of an extended model: fit by SVI or NUTS")
        table.loc[table["note"] != "", ["se", "low", "high"]] = np.nan
        return table

    def _by_span(self, table: pd.DataFrame, spans: Sequence[tuple[int, int]], **more: Any) -> pd.DataFrame:
        rows = product(spans, self.model.qmatrix.attributes, *more.values())
        index = [(*self.occasions[list(span)], *rest) for span, *rest in rows]
        return table.set_axis(pd.MultiIndex.from_tuples(index, names=["start", "end", "attribute", *more]))

    def _spans(self, start: Any, end: Any) -> list[tuple[int, int]]:
        last = len(self.occasions) - 1
        if start is None and end is None:
            return [*pairwise(range(last + 1)), *[(0, last)] * (last > 1)]
        first, last = (usual if own is None else self._place(own) for own, usual in ((start, 0), (end, last)))
        if first >= last:
            raise DataError(f"start must come before end. The occasions are, in order, {listed(self.occasions, 8)}.")
        return [(first, last)]

    def _growth(self, spans: list[tuple[int, int]], weights: np.ndarray) -> pd.DataFrame:
        first, last = np.transpose(spans)
        table = self._table(
            lambda held: held.at[:, last] - held.at[:, first], weights, self._doubts(spans, weights), -1
        )
        return self._by_span(table, spans)

    def prevalence(self, by: Any = None, *, group: Any = None) -> pd.DataFrame:
        """The share of the population, or of one group, that holds each attribute: by occasion and attribute.

        ``by`` names the column of the groups that were fitted, and gives them all.
        """
        if by is not None:
            if group is not None or not groups_of(self.data, by)[2]:
                raise DataError(
                    "A Transition's by= takes the groups that were fitted, and no group=. Fit with groups=."
                )
            return pd.concat({name: self.prevalence(group=name) for name in self.problem.cohorts}, names=["group"])
        weights, each = self._cohort_weights(group), [(t, t) for t in range(len(self.occasions))]
        index = pd.MultiIndex.from_product([self.occasions, self.model.qmatrix.attributes.rename("attribute")])
        return self._table(lambda held: held.at, weights, self._doubts(each, weights)).set_axis(index)

    def growth(self, start: Any = None, end: Any = None, *, group: Any = None) -> pd.DataFrame:
        """How far the share that holds each attribute rose.

        Parameters
        ----------
        start, end : str or number, optional
            Two occasions. By default each interval, and then the first occasion to the last.
        group : optional
            One of the fit's groups; by default all together.

        Returns
        -------
        pandas.DataFrame
            By start, end and attribute.
        """
        return self._growth(self._spans(start, end), self._cohort_weights(group))

    def group_differences(self, start: Any = None, end: Any = None, *, reference: Any = None) -> pd.DataFrame:
        """How far one group's growth exceeds another's.

        Parameters
        ----------
        start, end : str or number, optional
            As for :meth:`growth`.
        reference : optional
            The group to set each of the others against. By default every pair is compared.

        Returns
        -------
        pandas.DataFrame
            By group, reference, start, end and attribute.
        """
        names, spans = self.problem.cohorts, self._spans(start, end)
        if len(names) < 2:
            raise DataError("There are no groups to compare. Fit with groups= (--groups), of two or more.")
        pairs = list(combinations(names, 2))
        if reference is not None:
            reference = names[self._cohort_weights(reference).argmax()]
            pairs = [(reference, name) for name in names if name != reference]
        tables = {(b, a): self._growth(spans, self._cohort_weights(b) - self._cohort_weights(a)) for a, b in pairs}
        return pd.concat(tables, names=["group", "reference"])

    def transitions(self, *, group: Any = None) -> pd.DataFrame:
        """Each attribute's table of transitions over each interval, for the population or for one group.

        Returns
        -------
        pandas.DataFrame
            By start, end, attribute, before and after: the chance of ending the interval without the attribute (0)
            or with it (1), for those who began it without or with.
        """
        weights, spans = self._cohort_weights(group), list(pairwise(range(len(self.occasions))))
        table = self._table(Held.transitions, weights, self._doubts(spans, weights))
        return self._by_span(table, spans, before=(0, 1), after=(0, 1))

    def _pattern_shares(self, group: Any) -> Tensor:
        """(cohorts, T, C) of all the students, or of one group's."""
        shares = pattern_shares(self.mean_tables.population[0].exp())
        return shares * shares.new_tensor(self._cohort_weights(group))[:, None, None]

    def class_probabilities(self, group: Any = None, *, occasion: Any = None) -> pd.Series:
        """Each pattern's share of the population, or of one group, at an occasion."""
        shares = self._pattern_shares(group)[:, self._place(occasion)].sum(0).cpu().numpy()
        return pd.Series(shares, self._patterns, name="probability")

    def pattern_transitions(self, group: Any = None, *, occasion: Any = None) -> pd.DataFrame:
        """The chance of each pattern at an occasion (across), given the pattern at the one before it (down)."""
        if not (t := self._place(occasion)):
            raise DataError(f"No interval ends at the first occasion. Name one of {listed(self.occasions[1:], 8)}.")
        moves = start_and_moves(self.mean_tables.population[0].exp())[1][:, t - 1]
        joint = (self._pattern_shares(group)[:, t - 1, :, None] * moves).sum(0)
        table = (joint / joint.sum(1, keepdim=True)).cpu().numpy()
        return pd.DataFrame(table, self._patterns.rename("before"), self._patterns.rename("after"))

    # The items, and the fit as a whole

    def item_parameters(self, scale: str | None = None) -> pd.DataFrame:
        """As :meth:`LCDMFit.item_parameters`. The standard errors of a point estimate come from a bootstrap."""
        check_scale(scale)
        errors = self.problem.success(self._uncertain) if self.approximation == "bootstrap" else None
        return item_table(self.problem, self.problem.success(self.estimate.draws), scale, errors)

    @cached
    def n_parameters(self) -> int:
        """Those that these items can identify when every table is free; beyond 3,000, all of them."""
        self._require_whole("a likelihood")
        return information.identified(self.model.unextended.bind(self.data, self.device))

    def log_likelihoods(self, draws: Values) -> np.ndarray:
        return torch.cat([self.problem.marginaliser.log_likelihoods(own) for own in self._tables(draws)]).cpu().numpy()

    def values_for(self, problem: BoundModel) -> Values:
        """As the sites of a problem that has learnt no prior."""
        assert isinstance(problem, TransitionProblem)
        if not (problem.cohorts.equals(self.problem.cohorts) and problem.occasions.equals(self.occasions)):
            groups = "" if self.data.groups is None else f", and its groups, {listed(self.problem.cohorts)}"
            raise DataError(f"The students must cover the fit's occasions, {listed(self.occasions, 8)}{groups}.")
        values = super().values_for(self.problem)
        values |= self.problem.probabilities(values)
        return {name: values[name].to(problem.device) for name in problem.priors | problem.extension.priors}

    def _site_labels(self) -> dict[str, dict[str, Any]]:
        return transition_labels(self.problem)

    def labelled(self, draws: Values) -> tuple[Values, dict[str, dict[str, Any]]]:
        names, terms = free_terms(self.model, self.problem.success(draws))
        at = torch.as_tensor(self._held(draws).at, device=self.device).squeeze(1)
        derived = {"item_parameter": torch.cat(terms, 1)} if terms else {}
        derived |= {"prevalence": at, "growth": at.diff(dim=-2)}
        return derived, transition_labels(self.problem) | {"item_parameter": {"term": names}}

    def facts(self) -> dict[str, Any]:
        if self.data.origin is not None:
            return super().facts()
        facts = super().facts() | {"occasions": len(self.occasions), "log_likelihood": self.log_likelihood}
        if self.prior or self.model.extensions:
            return facts
        deviance, size = -2 * self.log_likelihood, self.n_parameters
        bic = deviance + math.log(max(self.problem.n_counted, 1)) * size
        return facts | {"parameters": size, "AIC": deviance + 2 * size, "BIC": bic}

    def notes(self) -> list[str]:
        notes, attributes = super().notes(), self.model.qmatrix.attributes
        if self._blurred.any():
            notes.append(
                f"No item tells apart some patterns that differ in {listed(attributes[self._blurred], 8)}, so the "
                "answers do not settle how many hold those attributes. `probcdm check` says what the Q-matrix lacks."
            )
        if self.data.origin is not None:
            return notes
        spans = self._spans(None, None)
        for (start, end), doubts in zip(spans, self._doubts(spans, self._cohort_weights(None)), strict=True):
            if (doubts == CONFOUNDED).any():
                notes.append(
                    f"Growth in {listed(attributes[doubts == CONFOUNDED], 8)} from occasion "
                    f"{listed(self.occasions[[start]])} to {listed(self.occasions[[end]])} is {CONFOUNDED}: no item "
                    "links the two, so an easier test would pass for learning. Repeat some items, or give anchors."
                )
        for label, scales in zip(self.occasions, self._scales, strict=True):
            if (scales < 0).any():
                notes.append(
                    f"No item at occasion {listed([label])} needs {listed(attributes[scales < 0], 8)}, so mastery then "
                    "comes from the prior and the other answers, and growth is not measured."
                )
        sittings_of = np.unique(sittings.cells(self.data) // len(self.data.items)) // len(self.occasions)
        if len(absent := self.data.students[np.bincount(sittings_of, minlength=len(self.data)) < len(self.occasions)]):
            notes.append(
                f"{len(absent):,} of the students missed an occasion ({listed(absent, 3)}). They are taken to have "
                "changed as others with like answers did."
            )
        return notes

    def _details(self) -> list[str]:
        if self.data.origin is not None:
            return []
        growth = self.growth(self.occasions[0], self.last_occasion).droplevel(["start", "end"]).rename_axis(None)
        growth["estimate"] = growth["estimate"].mask(growth["note"].isin([CONFOUNDED, UNMEASURED]))
        prevalence = self.prevalence()["estimate"].mask(lambda _: self._scales.ravel() < 0).unstack(0, sort=False)
        first, last = listed(self.occasions[:1]), listed([self.last_occasion])
        tables = {"Share mastered": prevalence.rename_axis(None), f"Growth from {first} to {last}": growth}
        return [f"{title}\n{own.to_string(float_format='{:.3f}'.format, na_rep='.')}" for title, own in tables.items()]
