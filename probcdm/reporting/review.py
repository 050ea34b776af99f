"""Which items deserve a second look, and whether the fit can be trusted, in plain words."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from probcdm import evaluation
from probcdm.data.labels import listed
from probcdm.errors import DataError
from probcdm.reporting.choosing import spread_over
from probcdm.reporting.fit_plots import hidden_answers
from probcdm.result.tracing_fit import TracingFit
from probcdm.result.transition_fit import CONFOUNDED, UNMEASURED, TransitionFit

ENOUGH = 200  # students, for tests of misfit
MAX_WORK = 4e7  # students times patterns times items of those tests; beyond it they use a sample
MAX_M2_ITEMS = 60
MAX_ANSWERS = 2_000_000  # of the sample that gives each item's agreement with the rest
WEAK = 0.2  # a gap between masters and others below this says little


@dataclass(frozen=True)
class Check:
    """One question about the fit. ``level`` is "good", "caution", "problem", or "info" where nothing was judged."""

    question: str
    level: str
    answer: str


def rest_correlation(answers: tuple[np.ndarray, ...], n_items: int) -> tuple[np.ndarray, np.ndarray]:
    """For each item, the correlation of its score with how the student did on the others; and how many students.

    Each score is first centred on its item's mean, so that choosing easy items is not taken for ability.
    """
    student, item, score = answers
    others = np.bincount(student)[student] - 1
    gap = score - (np.bincount(item, score, n_items) / np.bincount(item, minlength=n_items).clip(1))[item]
    rest = (np.bincount(student, gap)[student] - gap) / others.clip(1)
    item, x, y = item[others > 0], gap[others > 0], rest[others > 0]
    n = np.bincount(item, minlength=n_items)
    mx, my, xy, xx, yy = (np.bincount(item, v, n_items) / n.clip(1) for v in (x, y, x * y, x * x, y * y))
    return (xy - mx * my) / np.sqrt(((xx - mx**2) * (yy - my**2)).clip(1e-12)), n


class Review:
    """Of the fitted answers, whoever the report is about."""

    def __init__(self, fit: Any) -> None:
        self.fit, self.data, self.q = fit, fit.data, fit.model.qmatrix.by_item
        self.answers, self.right = (own.sum(axis=0, dtype=np.int64) for own in fit.model.tallies(self.data))
        self.students = np.count_nonzero(np.diff(self.data.marks.indptr))

    @cached_property
    def sample(self) -> Any:
        """The fit on as many students as the tests can afford, or None."""
        fit, data = self.fit, self.data
        if fit.model.temporal or not (fit.classifies and fit.model.listable):
            return None
        patterns = len(fit.model.patterns)
        most = int(MAX_WORK / (max(patterns, 16) * self.q.shape[0]))
        if len(data) <= most:
            return fit
        some = data.take(spread_over(len(data), most))
        if most < 1000 or (data.groups is not None and some.groups.nunique() < data.groups.nunique()):
            return None
        return type(fit)(fit.model, some, fit.estimate, True, fit.seed, fit.device)  # its maximum is found anew

    @staticmethod
    def _statistic(name: str, fit: Any) -> Any:
        """None where it does not apply."""
        try:
            return None if fit is None else getattr(evaluation, name)(fit)
        except DataError:
            return None

    @cached_property
    def accuracy(self) -> pd.Series | None:
        """For each attribute, the expected share of right calls, never rounded up to a certainty."""
        found = self._statistic("reliability", self.sample)
        return None if found is None else found.attributes["accuracy"].clip(upper=0.99)

    @cached_property
    def hidden(self) -> tuple[np.ndarray, np.ndarray] | None:
        try:
            return hidden_answers(self.fit)
        except DataError:
            return None

    def items(self) -> list[dict[str, Any]]:
        """The items to review, gravest first, each with its reasons."""
        data, n = self.data, self.answers
        right, some = self.right / n.clip(1), data.take(spread_over(len(data), MAX_ANSWERS * len(data) // n.sum()))
        (student, item, score), most = self.fit.model.triples(some), self.fit.model.qmatrix.full_marks
        r, pairs = rest_correlation((student, item, score / most[item]), len(n))
        reasons: dict[int, list[str]] = {}

        def add(flags: Any, reason: Any) -> None:
            for j in np.flatnonzero(flags).tolist():
                reasons.setdefault(j, []).append(reason if isinstance(reason, str) else reason(j))

        backwards = (pairs >= 10) & (r * np.sqrt(pairs) < -2)
        add(backwards, "Students who did well on the other items did worse on this one. Check its answer key.")
        misfit = self._statistic("item_fit", self.sample) if self.students >= ENOUGH else None
        if misfit is not None:
            add(misfit["flagged"], "Its answers depart from the model. It may need other attributes than those listed.")
        if (drift := self._statistic("item_drift", self.fit)) is not None:
            add(drift["flagged"], "It was easier at one occasion than at another, which can pass for growth.")
        alike = (n >= 5) & np.isin(right, (0, 1))
        add(alike & (right == 0) & (most == 1), "Nobody got it right. Check its answer key and its wording.")
        add(alike & (right == 0) & (most != 1), "Nobody got full marks. Check its marking and its wording.")
        if (options := self._statistic("distractors", self.sample)) is not None:
            for name, option in options.index[options["attracts_masters"] & (options["mastery"] > 0.5)]:
                add(
                    self.q.items == name,
                    f"Option {option} draws students who have its attributes. It may be right too.",
                )
        gaps = self._statistic("discrimination", self.fit)
        if gaps is not None:
            low, high = gaps["none"].to_numpy(), gaps["all"].to_numpy()
            words = np.where(most == 1, "get it right", "of its marks are won")
            add(
                (high - low < WEAK) & (n > 0) & ~alike & ~backwards,
                lambda j: f"It says little: {high[j]:.0%} {words[j]} with its attributes, {low[j]:.0%} without.",
            )
        else:
            add((pairs >= 100) & (r < 0.05) & ~alike & ~backwards, "It hardly tells strong students from weak ones.")
        add(alike & (right == 1), "Everyone got it right, so it tells nobody apart.")
        add(n == 0, "Nobody answered it.")
        return [
            {
                "item": str(self.q.items[j]),
                "needs": ", ".join(map(str, self.q.attributes[self.q.matrix[j]])),
                "answers": int(n[j]),
                "right": right[j],
                "reasons": own,
            }
            for j, own in reasons.items()
        ]

    def checks(self) -> list[Check]:
        found = [self._converged(), self._size(), self._coverage(), self._calls(), self._misfit(), self._prediction()]
        return [check for check in (*found, self._linked()) if check]

    def _converged(self) -> Check:
        question = "Did the calculation finish?"
        if self.fit.converged:
            return Check(question, "good", "Yes. It ran until its estimates had settled.")
        advice = self.fit.estimate.info.get("advice", "")
        return Check(question, "problem", f"No. It stopped before its estimates had settled. {advice}")

    def _size(self) -> Check:
        question, who = "Are there enough students?", f"{self.students:,} students"
        if not self.fit.estimate.draws:
            return Check(question, "info", "Nothing was learnt from them: the results rest on the given tables.")
        if self.students >= ENOUGH:
            return Check(question, "good", f"Yes. The items were judged from the answers of {who}.")
        if self.fit.n_draws > 1:
            answer = "The percentages allow for that, so more of them are unsure than with a large group."
        else:
            answer = "This fit takes its estimates of the items as exact, so the results look surer than they are."
        return Check(question, "caution", f"With {who}, how each item behaves is known only roughly. {answer}")

    def _coverage(self) -> Check:
        question, items = "Is each attribute tested enough?", self.q.matrix[self.answers > 0].sum(axis=0)
        if (items >= 3).all():
            return Check(question, "good", "Yes. Each is needed by at least three items.")
        answer = []
        for names, sentence in (
            (self.q.attributes[items == 0], "No answer bears on {}."),
            (self.q.attributes[(items > 0) & (items < 3)], "Only one or two items test {}."),
        ):
            answer += [sentence.format(listed(names, 3))] * bool(len(names))
        return Check(question, "caution", " ".join([*answer, "Those results lean on the student's other answers."]))

    def _calls(self) -> Check | None:
        question = "How often is a call of mastered or not right?"
        if self.fit.graded:
            pooled = "" if self.fit.model.pooling else " Without pooling, each rests on very few answers."
            answer = "They are degrees of mastery, best used to compare students. They are not pass marks."
            return Check("What do the percentages mean?", "caution" if pooled else "info", answer + pooled)
        if self.accuracy is None:
            return None
        least, most, worst = self.accuracy.min(), self.accuracy.max(), listed([self.accuracy.idxmin()])
        answer = f"By the model's own reckoning, {least:.0%} of the time"
        answer += "." if f"{least:.2f}" == f"{most:.2f}" else f" for {worst}, and up to {most:.0%} for the others."
        return Check(question, "good" if least >= 0.8 else "caution", answer)

    def _misfit(self) -> Check | None:
        question = "Does the model describe these answers?"
        if self.fit.graded or self.fit.model.temporal:
            return None
        if self.students < ENOUGH:
            return Check(question, "info", f"Not tested: that takes about {ENOUGH} students.")
        whole = self._statistic("model_fit", self.sample) if self.q.shape[0] <= MAX_M2_ITEMS else None
        if whole is None:
            return Check(question, "info", "Not tested: the report's test does not suit a model of this size.")
        figures = f"RMSEA {whole.rmsea:.3f}, SRMSR {whole.srmsr:.3f}"
        figures += "" if self.sample is self.fit else f", on a sample of {len(self.sample.data):,} students"
        if whole.p_value >= 0.05 or (whole.rmsea < 0.05 and whole.srmsr < 0.05):
            return Check(question, "good", f"Yes. Items go together much as it expects ({figures}).")
        level = "problem" if whole.rmsea >= 0.08 else "caution"
        answer = f"Some items go together in ways that it does not expect ({figures}). Check what each item needs."
        return Check(question, level, ("No. " if level == "problem" else "Only roughly. ") + answer)

    @cached_property
    def growth(self) -> pd.DataFrame | None:
        """From the first occasion to the last, by attribute."""
        if not isinstance(self.fit, TransitionFit):
            return None
        return self.fit.growth(self.fit.occasions[0], self.fit.last_occasion).droplevel(["start", "end"])

    def _linked(self) -> Check | None:
        question = "Can the first and the last occasion be compared?"
        if self.growth is None:
            return None
        if not len(unlinked := self.growth.index[self.growth["note"].isin([CONFOUNDED, UNMEASURED])]):
            return Check(question, "good", "Yes. For each attribute, common items link them.")
        answer = f"Not on {listed(unlinked, 8)}. No common item links them, so an easier test would pass for learning."
        return Check(question, "caution", answer)

    def _prediction(self) -> Check | None:
        if self.hidden is None:
            return None
        outcomes, chances = self.hidden
        table = evaluation.calibration(outcomes, chances)
        p, n = table["predicted"], table["count"]
        # The squared gap of each bin, less what chance alone would give.
        excess = np.average((table["observed"] - p) ** 2 - 2 * p * (1 - p) / n, weights=n)
        how = "forecast from earlier ones" if isinstance(self.fit, TracingFit) else "hidden and predicted from the rest"
        what = "answers" if (self.fit.model.qmatrix.full_marks == 1).all() else "marks"
        answer = (
            f"{len(outcomes):,} {what} were {how}: "
            f"{evaluation.accuracy(outcomes, chances):.0%} were called rightly, against "
            f"{max(outcomes.mean(), 1 - outcomes.mean()):.0%} for always making the same guess. "
        )
        if excess < 0.05**2:
            return Check("Do its predictions come true?", "good", answer + "The chances it gave were about right.")
        return Check("Do its predictions come true?", "caution", answer + "The chances it gave were noticeably off.")
