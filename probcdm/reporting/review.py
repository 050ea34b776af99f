"""Whether a fit can be trusted, in plain words."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from probcdm.data import Responses
from probcdm.data.labels import counted, listed
from probcdm.reporting.holdout import Holdout, holdout
from probcdm.reporting.item_review import ENOUGH, ItemReview, statistic
from probcdm.result.consistency import consistency
from probcdm.result.transition_fit import CONFOUNDED, UNMEASURED, TransitionFit

MAX_M2_ITEMS = 60
MAX_TEST_ITEMS = 100  # in a larger bank, some item always says little
CONSISTENT = 3.5  # standard errors, which noise passes about once in a thousand
NEARLY_ALL = 0.8  # of the marks: a class that gets so many may be alike because all are masters
CLOSE, FAR = 0.05, 0.15  # gaps between predicted and observed


@dataclass(frozen=True)
class Check:
    """One question about the fit. ``level`` is "good", "caution", "problem", or "info" where nothing was judged."""

    question: str
    level: str
    answer: str


class Review:
    """Of the fitted answers, whoever the report is about. A fit that holds none is judged on the new ones."""

    def __init__(self, fit: Any, new: Responses | None = None) -> None:
        self.fit, self.q, self.origin = fit, fit.model.qmatrix.by_item, fit.data.origin
        self.new = None if fit.data.n_answers else new
        self.of_items = ItemReview(fit, self.new)
        self.students = self.of_items.students if self.origin is None else self.origin.students

    @cached_property
    def accuracy(self) -> pd.Series | None:
        """For each attribute, the expected share of right calls, never rounded up to a certainty."""
        found = statistic("reliability", self.of_items.sample)
        return None if found is None else found.attributes["accuracy"].clip(upper=0.99)

    @cached_property
    def holdout(self) -> Holdout | None:
        return holdout(self.fit, self.new)

    @cached_property
    def checks(self) -> list[Check]:
        """The gravest first."""
        found = [self._differences(), self._keys(), self._converged(), self._size(), self._coverage(), self._calls()]
        found += [self._misfit(), self._prediction(), self._calibration(), self._linked()]
        return sorted(filter(None, found), key=lambda check: {"problem": 0, "caution": 1}.get(check.level, 2))

    @property
    def trust(self) -> str:
        """One of "yes", "care" and "no"."""
        return {"problem": "no", "caution": "care"}.get(self.checks[0].level, "yes")

    @cached_property
    def _consistent(self) -> bool | None:
        """None where nothing about the items was learnt from answers."""
        fit = self.fit
        if not fit.estimate.draws or len(getattr(fit.model, "fixed", ())) == len(fit.model.qmatrix.items):
            return None
        return (consistency(fit.model, fit.data) if self.origin is None else self.origin.consistency) > CONSISTENT

    def _differences(self) -> Check | None:
        question = "Do the answers show real differences between students?"
        if self._consistent is None:
            return None
        if self._consistent:
            return Check(question, "good", "Yes. A student's answers go together far more than chance would make them.")
        answer = "No. A student's answers go together no more than chance would make them, so "
        if self.of_items.right.sum() >= NEARLY_ALL * self.of_items.answers.sum():
            return Check(question, "caution", answer + "do not rank students by them. Most of the answers were right.")
        advice = "Check the marking, and that the test was not too hard; with few students, add more."
        return Check(question, "problem", answer + f"who is called a master may be luck. {advice}")

    def _keys(self) -> Check:
        question, items = "Are the items marked rightly?", self.of_items
        doubted = items.backwards if items.backwards.any() else items.useless & (len(self.q.items) <= MAX_TEST_ITEMS)
        if doubted.any():
            how = "worse" if items.backwards.any() else "no better"
            answer = f"Perhaps not: on {listed(self.q.items[doubted])}, the stronger students did {how}. "
            return Check(
                question, "caution", answer + "Check the answer key. If it is wrong, re-mark and run this again."
            )
        return Check(question, "good", "Nothing points to a wrong answer key.")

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
        question, items = "Is each attribute tested enough?", self.q.matrix[self.of_items.answers > 0].sum(axis=0)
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
        if self.accuracy is None or self._consistent is False:
            return None
        least, most, worst = self.accuracy.min(), self.accuracy.max(), listed([self.accuracy.idxmin()])
        answer = f"By the model's own reckoning, {least:.0%} of the time"
        answer += "." if f"{least:.2f}" == f"{most:.2f}" else f" for {worst}, and up to {most:.0%} for the others."
        return Check(question, "good" if least >= 0.8 else "caution", answer)

    def _misfit(self) -> Check | None:
        question = "Does the model describe these answers?"
        if self.fit.graded or self.fit.model.temporal:
            return None
        if self.of_items.students < ENOUGH:
            return Check(question, "info", f"Not tested: that takes about {ENOUGH} students.")
        whole = statistic("model_fit", self.of_items.sample) if self.q.shape[0] <= MAX_M2_ITEMS else None
        if whole is None:
            return Check(question, "info", "Not tested: the report's test does not suit this model and these answers.")
        figures = f"RMSEA {whole.rmsea:.3f}, SRMSR {whole.srmsr:.3f}"
        if self.of_items.sample is not self.of_items.fit:
            figures += f", on a sample of {len(self.of_items.sample.data):,} students"
        if whole.p_value >= 0.05 or (whole.rmsea < 0.05 and whole.srmsr < 0.05):
            return Check(question, "good", f"Yes. Items go together much as it expects ({figures}).")
        level = "problem" if whole.rmsea >= 0.08 else "caution"
        answer = f"Some items go together in ways that it does not expect ({figures}). Check what each item needs."
        return Check(question, level, ("No. " if level == "problem" else "Only roughly. ") + answer)

    @cached_property
    def growth(self) -> pd.DataFrame | None:
        """From the first occasion to the last, by attribute."""
        if not isinstance(self.fit, TransitionFit) or self.new is not None:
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
        question = "Does it predict better than simpler ways?"
        if self.holdout is None:
            return Check(question, "info", "Not tested: there are too few answers to hold some back.")
        (over_means, z_means), (over_score, z_score) = map(self.holdout.gain, ("means", "score"))

        def than(gain: float, z: float, rival: str) -> str:
            if abs(z) < 2:
                return f"about as well as {rival}"
            return (
                f"{'better' if z > 0 else 'worse'} than {rival} ({abs(gain):.0%} {'less' if z > 0 else 'more'} error)"
            )

        which = "each student's last answers" if self.holdout.later else "answers"
        answer = (
            f"On {len(self.holdout.table):,} of the {which} that the model had never seen, it did "
            f"{than(over_means, z_means, 'the average of each item')}, and "
            f"{than(over_score, z_score, 'a single score for each student')}."
        )
        if z_means < -2 and over_means < -0.05:
            return Check(question, "problem", answer)
        if z_score < -2 and over_score < -0.02:
            return Check(question, "caution", answer + " The separate attributes may add little to a total score.")
        return Check(question, "good" if z_means >= 2 else "caution", answer)

    def _calibration(self) -> Check | None:
        question = "Do its predictions come true?"
        if self.holdout is None:
            return None
        if (gap := self.holdout.miscalibration()) < CLOSE:
            return Check(question, "good", "Yes. On those unseen answers, the chances that it gave were about right.")
        answer = f"On those unseen answers, the chances that it gave were off by {counted(round(100 * gap), 'point')}."
        return Check(question, "problem" if gap >= FAR else "caution", answer)
