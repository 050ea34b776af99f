"""A fitted tracing model."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse, special
from torch import Tensor

from probcdm.data import Responses
from probcdm.data.steps import Steps
from probcdm.errors import DataError
from probcdm.inference.density import Density
from probcdm.marginal.chains.beliefs import MASTERED, PRACTICE, READY_TO_LEARN
from probcdm.models.base import BoundModel
from probcdm.models.temporal.tracing.equations import DAY, OTHERS
from probcdm.models.temporal.tracing.model import Tracing, TracingProblem
from probcdm.models.temporal.tracing.problem import Pass, one
from probcdm.models.temporal.tracing.timeline import Played, Timeline
from probcdm.program.sites import Values, n_draws
from probcdm.progress import tracked
from probcdm.result.base import Fit
from probcdm.result.laplace import Laplace
from probcdm.result.live.traced import Traced
from probcdm.result.pairs import expected, judged
from probcdm.runtime import cached, isolated
from probcdm.settings import COUNT, PROBABILITY

MAX_CELLS = 2**28  # of a trajectory
WEEK = 7 * DAY
NUDGE = 1e-4  # of a finite difference, in standard deviations


class TracingFit(Fit):
    """A fitted :class:`~probcdm.Tracing`. New answers are whole logs: none continues a fitted student's."""

    model: Tracing
    problem: TracingProblem

    @property
    def timed(self) -> bool:
        """Whether attributes fade by the clock, and not by the number of answers between."""
        return self.problem.timeline.timed

    def _timeline(self, data: Responses) -> Timeline:
        own = self.problem.timeline
        return own if data is self.data else Timeline(data, own.q, own.timed)

    def _results(self, played: Played) -> np.ndarray:
        return Pass(self.problem.equations, self.model.graph, played).mean(self.estimate.draws)

    def _read(self, played: Played) -> np.ndarray:
        """(questions, K)."""
        width = self.model.qmatrix.shape[1]
        return np.lib.stride_tricks.sliding_window_view(self._results(played), width)[played.asked]

    def _now(self, data: Responses, what: int, after: Any = None) -> np.ndarray:
        return self._read(self._timeline(data).at_end(what, self._seconds(after)))

    def _seconds(self, after: Any) -> float:
        if after is None:
            return 0.0
        if not self.timed:
            raise DataError("The fitted log has no timestamps, so the fit knows nothing of time. Leave out after=.")
        seconds = np.nan
        if isinstance(after, str | timedelta | np.timedelta64) and re.search("[a-z:]", str(after).lower()):  # a unit
            seconds = pd.to_timedelta(after, errors="coerce").total_seconds()
        if not seconds >= 0:
            raise DataError(f"after must be a length of time, such as '30D' or a Timedelta, not {after!r}.")
        return seconds

    def _beliefs(self) -> Traced:
        return Traced(self.problem.equations, self.model.graph, self.model.qmatrix, self.estimate.draws)

    def _kept_of_sample(self) -> dict[str, Any]:
        return {"timed": self.timed}

    def _mastery(self, data: Responses) -> np.ndarray:
        return self._now(data, MASTERED).clip(0, 1)

    def _part_way(self, data: Responses, share: float) -> np.ndarray:
        """Mastery after this share of each student's answers."""
        line = self._timeline(data)
        first = np.searchsorted(line.firsts, line.starts)
        before = np.append(line.firsts, len(line))[first[:-1] + (share * np.diff(first)).astype(int)]
        return self._read(line.reading(np.arange(len(data)), before, MASTERED)).clip(0, 1)

    def _ready(self, data: Responses) -> np.ndarray:
        return self._now(data, READY_TO_LEARN).clip(0, 1)

    def mastery(self, new: Any = None, *, extra: Sequence[Any] = (), after: Any = None) -> pd.DataFrame:
        """Each student's probability of having each attribute now: after their own last answer.

        Parameters
        ----------
        new : Responses, or anything that ``read_responses`` takes, optional
            The logs of other students, who are scored without a refit.
        extra : sequence, optional
            0/1 columns of ``new`` that are not items.
        after : str or Timedelta, optional
            A further time without practice, such as "30D". The fitted log must have had timestamps.

        Returns
        -------
        pandas.DataFrame
            Students by attributes.
        """
        if after is None:
            return super().mastery(new, extra=extra)
        data = self._returning(new, extra)
        return self._by_attribute(self._now(data, MASTERED, after).clip(0, 1), data)

    def practice_needed(self, new: Any = None) -> pd.DataFrame:
        """Students by attributes: how many more answers to expect until it is learnt, once its prerequisites are."""
        data = self.responses(new)
        return self._by_attribute(self._now(data, PRACTICE), data)

    def trajectory(self, new: Any = None) -> pd.DataFrame:
        """Mastery after each answer, from that answer and the ones before it.

        Parameters
        ----------
        new : Responses, or anything that ``read_responses`` takes, optional

        Returns
        -------
        pandas.DataFrame
            A column for each attribute. The rows are by student, and by the number of their answer from 1.
        """
        data, names = self.responses(new), self.model.qmatrix.attributes
        line = self._timeline(data)
        if len(line.firsts) * len(names) > MAX_CELLS:
            raise DataError(
                f"{len(line.firsts):,} answers by {len(names):,} attributes are over the limit of {MAX_CELLS:,} cells. "
                "Pass some of the students, as in trajectory(fit.data.take(range(100)))."
            )
        student, ends = line.student[line.firsts], np.append(line.firsts, len(line))[1:]
        table = self._read(line.reading(student, ends, MASTERED))
        number = np.arange(1, len(student) + 1) - np.searchsorted(student, student)
        index = pd.MultiIndex.from_arrays([data.students[student], number], names=["student", "answer"])
        return pd.DataFrame(table.clip(0, 1, out=table), index, names, copy=False)

    def forecast(self, log: Any = None) -> pd.Series:
        """The probability that each answer of a log is right, from that student's earlier answers in it alone.

        With partial credit it is the expected score.

        Parameters
        ----------
        log : Responses, or anything that ``read_responses`` takes, optional
            By default the fitted log, from which the rates were learnt too.

        Returns
        -------
        pandas.Series
            In the order of the log's rows, with a DataFrame's index. A table's row without a score gives NaN.
        """
        data = self.responses(log)
        attempts = data.as_declared().log()
        found = expected(self.model.qmatrix, self._forecasts(data), attempts.item).set_axis(attempts.position)
        if log is not None and not isinstance(log, Responses) and found.index.is_unique:
            found = found.reindex(range(len(attempts.source)))
        return found.set_axis(attempts.source[found.index])

    def _answered(self, played: Played, item: np.ndarray) -> np.ndarray:
        """(n,) for the questions about these items; with partial credit (n, categories)."""
        chances, q = self._results(played)[played.asked], self.model.qmatrix
        if not isinstance(q, Steps):
            return chances
        return q.categories(
            chances[(q.sizes[item].cumsum() - q.sizes[item] - q.first[item])[:, None] + q.rows[item]], item
        )

    def _forecasts(self, data: Responses) -> np.ndarray:
        """As :meth:`_answered`, for each answer of the log in turn."""
        line, q = self._timeline(data), self.model.qmatrix
        if not isinstance(q, Steps):
            return line.in_log_order(self._results(line.played()))
        return self._answered(line.foreseen(), q.owner[line.item[line.firsts]])[np.argsort(line.order[line.firsts])]

    def _chances(self, data: Responses, frame: pd.DataFrame, student: np.ndarray, item: np.ndarray) -> np.ndarray:
        order = np.argsort(student, kind="stable")
        played = self._timeline(data).next_items(student[order].astype(np.int64), item[order])
        return self._answered(played, item[order])[np.argsort(order)]

    def held_out(self, test: Any, new: Any = None) -> pd.DataFrame:
        """The answers of the log ``test``, with the columns student, item, score and the forecast ``probability``."""
        if new is not None:
            raise DataError(
                "Tracing forecasts an answer from the earlier ones of its log. Pass whole logs, and no new=."
            )
        data = self.responses(test)
        return judged(self.model, data, self._forecasts(data))

    def learning_curves(self, new: Any = None, *, longest: int = 20) -> pd.DataFrame:
        """By attribute and by the number of a student's answer on it: answers, the share right, and its forecast."""
        COUNT.require("longest", longest)
        data, q = self.responses(new), self.model.qmatrix
        log, most = data.as_declared().log(), q.full_marks
        shares = {"right": self.model.triples(data)[2], "forecast": self.forecast(data).to_numpy()}
        order = np.argsort(log.rank, kind="stable")
        answer, attribute = sparse.csr_array(q.by_item.matrix)[log.item[order]].nonzero()
        table = pd.DataFrame({name: (own / most[log.item])[order[answer]] for name, own in shares.items()})
        number = table.groupby([log.student[order[answer]], attribute]).cumcount() + 1
        by = table.assign(attribute=attribute, practice=number)[number <= longest].groupby(["attribute", "practice"])
        found = by.agg(answers=("right", "size"), right=("right", "mean"), forecast=("forecast", "mean"))
        return found.rename(q.attributes.__getitem__, level="attribute")

    @cached
    def laplace(self) -> Laplace | None:
        if self.n_draws > 1 or not self.prior or self.data.origin is not None:
            return None
        with isolated(0, self.device), torch.no_grad():
            density = Density(self.problem)
            return Laplace(density.space, density.sketch(self.problem, density.space.point(self.estimate.draws)))

    @property
    def approximation(self) -> str:
        return "Laplace" if self.n_draws == 1 and self.prior else super().approximation

    def _item_terms(self, values: Values) -> Values:
        """(J,) each, for the population on first meeting an item."""
        equations = self.problem.equations
        items = torch.as_tensor(equations.kind, device=self.device)
        master, other = (equations.answers(values, items, torch.zeros_like(items)).mean(2) @ equations.shares).T
        return {"guess": other, "slip": 1 - master}

    def _attribute_terms(self, values: Values) -> Values:
        """(K,) each, for the population, and with all prerequisites. Items count by their answers."""
        equations, rates = self.problem.equations, self.problem.answers.rates(values)
        by_lane = {"start": 1 - rates.start[:, 0], "learn": 1 - rates.stuck[:, 0]}
        if rates.forget is not None:
            by_lane["forget"] = rates.forget
        if rates.lost is not None:
            by_lane["fade"] = equations.lost(values, equations.zero[None] + (WEEK if self.timed else OTHERS + 1))[:, 0]
        found = {name: rate @ equations.shares for name, rate in by_lane.items()}
        item, attribute, share = self._item_shares
        for name, by_item in self._item_terms(values).items():
            found[name] = torch.zeros_like(found["start"]).index_add(0, attribute, share * by_item[item])
        return found

    @cached
    def _item_shares(self) -> list[Tensor]:
        """For each pair of an item and an attribute that it needs: the two, and its share of that one's answers."""
        line, (item, attribute) = self.problem.timeline, np.nonzero(self.model.qmatrix.matrix)
        answers = np.bincount(line.item, minlength=line.n_items)[item] + 1e-6
        shares = answers / np.bincount(attribute, answers)[attribute]
        return [torch.as_tensor(own, device=self.device) for own in (item, attribute, shares)]

    @staticmethod
    @torch.no_grad()
    def _over(draws: Values, terms: Callable[[Values], Values]) -> Values:
        each = [terms(one(draws, d)) for d in range(n_draws(draws))]
        return {name: torch.stack([own[name] for own in each]) for name in each[0]}

    def _table(self, draws: Values, terms: Callable[[Values], Values]) -> tuple[list[str], np.ndarray]:
        """The terms' names, and (draws, each attribute's or item's terms in turn)."""
        found = self._over(draws, terms)
        return list(found), torch.stack([*found.values()], 2).flatten(1).cpu().numpy()

    def rates(self, *, level: float | None = 0.95) -> pd.DataFrame:
        """Each attribute's rates, averaged over the population.

        Parameters
        ----------
        level : float or None
            Of the intervals. None leaves them out, which is much faster.

        Returns
        -------
        pandas.DataFrame
            Rows by attribute and rate; the columns estimate, se, low, high and note. "start" is the chance of having
            the attribute when it is first met; "learn" and "forget" are chances at each answer; "fade" is the chance of
            losing it in a week without practice, or without timestamps in 100 other answers; "guess" and "slip" are
            means over its items. "start" and "learn" are for a student who has the prerequisites. A rate that one of
            the model's bounds holds has no interval, and its note says so.
        """
        self.require_answers("rates, in which items count by their answers")
        names, drawn = self._table(self.estimate.draws, self._attribute_terms)
        index = pd.MultiIndex.from_product([self.model.qmatrix.attributes, names], names=["attribute", "rate"])
        mean = {name: own.mean(0) for name, own in self.estimate.draws.items()}
        pressed = {name: own.cpu().numpy() for name, own in self.problem.equations.pressed(mean).items()}
        held = pd.DataFrame(pressed, range(len(index) // len(names))).reindex(columns=names, fill_value=False)
        table = pd.DataFrame({"estimate": drawn.mean(axis=0)}, index)
        if level is not None:
            spread = pd.DataFrame(self._intervals(drawn, level), index)
            table = table.join(spread.mask(pd.Series(held.to_numpy().ravel(), index), axis=0))
        return table.assign(note=np.where(held.to_numpy().ravel(), "held by a bound; bounded=False lifts it", ""))

    def _intervals(self, drawn: np.ndarray, level: float) -> dict[str, np.ndarray]:
        PROBABILITY.require("level", level)
        if self.n_draws > 1:
            low, high = np.quantile(drawn, [(1 - level) / 2, (1 + level) / 2], axis=0)
            return {"se": drawn.std(axis=0), "low": low, "high": high}
        if self.laplace is None:
            raise DataError("Without the prior, rates have no intervals. Fit with prior=True, or pass level=None.")
        # The delta method, on log-odds. A root of low rank is a sample of that size, so it takes Student's t.
        rate, mean, root = drawn[0].clip(1e-12, 1 - 1e-12), self.laplace.normal.mean, self.laplace.normal.root
        nudged = self._table(self.laplace.space.values(mean + NUDGE * root.T), self._attribute_terms)[1]
        se = np.linalg.norm(nudged - drawn, axis=0) / NUDGE
        freedom = root.shape[1] if root.shape[1] < root.shape[0] else np.inf
        centre, reach = special.logit(rate), special.stdtrit(freedom, (1 + level) / 2) * se / (rate * (1 - rate))
        return {"se": se, "low": special.expit(centre - reach), "high": special.expit(centre + reach)}

    def item_parameters(self) -> pd.DataFrame:
        """Each item's guess and slip: columns item, term, estimate and se. Only a sampled fit has an se."""
        names, drawn = self._table(self.estimate.draws, self._item_terms)
        table = pd.MultiIndex.from_product([self.model.qmatrix.items, names], names=["item", "term"]).to_frame(False)
        table = table.assign(estimate=drawn.mean(axis=0), se=drawn.std(axis=0) if len(drawn) > 1 else np.nan)
        return self.model.qmatrix.steps_apart(table)

    @property
    def weights(self) -> np.ndarray:
        return self.problem.weights

    @torch.no_grad()
    def log_likelihoods(self, draws: Values) -> np.ndarray:
        answers, student = self.problem.answers, self.problem.timeline.student
        each = tracked(range(n_draws(draws)), "Draws")
        forecasts = (answers.filter.results(answers.rates(one(draws, d))) for d in each)
        return np.stack(
            [np.bincount(student, np.log(answers.filter.likelihoods(p)), len(self.data)) for p in forecasts]
        )

    @cached
    def log_likelihood(self) -> float:
        """The sum of the logs of the fitted answers' forecasts, at the mean of any draws."""
        self._require_whole("a likelihood")
        mean = {name: value.mean(0, keepdim=True) for name, value in self.estimate.draws.items()}
        return float(self.log_likelihoods(mean)[0] @ self.weights)

    def _site_labels(self) -> dict[str, dict[str, Any]]:
        q, names = self.model.qmatrix, self.problem.equations.pooled
        return {k: {"item": q.items} if k.startswith("item_") else {"attribute": q.attributes} for k in names}

    def labelled(self, draws: Values) -> tuple[Values, dict[str, dict[str, Any]]]:
        derived = {f"{k}_rate": x for k, x in self._over(draws, self._attribute_terms).items()}
        return derived, self._site_labels() | {k: {"attribute": self.model.qmatrix.attributes} for k in derived}

    def blank(self, students: int) -> Responses:
        """The fitted students' items and times, over and over."""
        data = self.data.as_declared().take(np.arange(students) % len(self.data))
        log = data.log()
        log = replace(log, source=pd.RangeIndex(len(log)), position=np.arange(len(log)))
        return Responses(pd.Index(np.arange(1, students + 1)), data.items, data.marks, attempts=log, coding=data.coding)

    def values_for(self, problem: BoundModel) -> Values:
        if isinstance(problem, TracingProblem) and problem.timeline.timed != self.timed:
            raise DataError("Give the students' log timestamps if the fitted one had them, and else none.")
        return super().values_for(problem)

    def facts(self) -> dict[str, Any]:
        gaps = "by the clock" if self.timed else "by the number of answers"
        return super().facts() | ({"log_likelihood": self.log_likelihood} if len(self.data) else {}) | {"gaps": gaps}

    def _details(self) -> list[str]:
        if not len(self.data):
            return []
        rates = self.rates(level=None)["estimate"].unstack(sort=False)
        table = rates.assign(mastery=self.mean_mastery()).rename_axis(index=None, columns=None)
        return [f"Rates, and mean mastery now\n{table.to_string(float_format='{:.3f}'.format, max_rows=20)}"]
