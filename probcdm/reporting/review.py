"""Whether a fit can be trusted, in plain words."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from probcdm.data import Responses
from probcdm.data.labels import counted, listed
from probcdm.progress import tracked
from probcdm.reporting.holdout import Holdout, holdout
from probcdm.reporting.item_review import ENOUGH, ItemReview, statistic
from probcdm.result.consistency import consistency, grouping
from probcdm.result.transition_fit import CONFOUNDED, UNMEASURED, TransitionFit

MAX_M2_ITEMS = 60
MAX_TEST_ITEMS = 100  # in a larger bank, some item always says little
UNSOLVED = 20  # answers, all wrong, that cast doubt on a key
CONSISTENT = 3.5  # standard errors, which noise passes about once in a thousand
NEARLY_ALL = 0.8  # of the marks: a class that gets so many may be alike because all are masters
GROUPED = 1.1  # times as much as any two answers, those on one attribute must go together
ODD = 0.08  # the share of students with unlikely answers, where 0.05 is expected
CLOSE, FAR = 0.05, 0.15  # gaps between predicted and observed


@dataclass(frozen=True)
class Check:
    """One question about the fit. ``level`` is "good", "caution", "problem", or "info" where nothing was judged."""

    question: str
    level: str
    answer: str

    @property
    def rank(self) -> int:
        return {"problem": 0, "caution": 1}.get(self.level, 2)


def _gravest_first(checks: Iterable[Check]) -> list[Check]:
    return sorted(checks, key=lambda check: check.rank)


class Review:
    """Of a fit and its own answers, or of it on ``new`` ones alone."""

    def __init__(self, fit: Any, new: Responses | None = None) -> None:
        self.fit, self.new, self.q, self.origin = fit, new, fit.model.qmatrix.by_item, fit.data.origin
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
        questions = [self._differences, self._keys, self._converged, self._size, self._coverage, self._calls]
        questions += [self._misfit, self._odd, self._prediction, self._calibration, self._linked]
        return _gravest_first(filter(None, (ask() for ask in tracked(questions, "Checking the fit"))))

    def on(self, data: Responses) -> Review:
        """With the doubts that these students' answers raise: a sound model cannot vouch for a class that guessed."""
        if data is self.of_items.data or not data.n_answers:
            return self
        checks = {check.question: check for check in self.checks}  # first, so that the copy shares their refits
        own, both = Review(self.fit, data), copy.copy(self)
        both.of_items = self.of_items.doubting(own.of_items.backwards)
        for check in filter(None, (own._keys(), own._calibration())):
            if check.rank < checks.get(check.question, replace(check, level="good")).rank:
                checks[check.question] = replace(check, answer=f"{check.answer} This concerns the students here.")
        vars(both)["checks"] = _gravest_first(checks.values())
        return both

    @property
    def trust(self) -> str:
        """One of "yes", "care" and "no"."""
        return {"problem": "no", "caution": "care"}.get(self.checks[0].level, "yes")

    @cached_property
    def _latest(self) -> Responses:
        """The answers on which the reported mastery rests most."""
        data = self.of_items.data
        if not isinstance(self.fit, TransitionFit) or self.new is not None:
            return data
        log = data.as_declared().log()
        return data.as_declared().with_log(log.take(log.occasion == self.fit.occasions.get_loc(self.fit.last_occasion)))

    @cached_property
    def _consistent(self) -> bool | None:
        """None where nothing about the items was learnt from answers."""
        fit = self.fit
        if not fit.estimate.draws or len(getattr(fit.model, "fixed", ())) == len(fit.model.qmatrix.items):
            return None
        return (consistency(fit.model, self._latest) if self.origin is None else self.origin.consistency) > CONSISTENT

    def _differences(self) -> Check | None:
        question = "Do the answers show real differences between students?"
        if self._consistent is None:
            return None
        if self._consistent:
            return Check(question, "good", "Yes. A student's answers go together far more than chance would make them.")
        answer = "No. A student's answers go together no more than chance would make them, so "
        answers, right = (own.sum() for own in self.fit.model.tallies(self._latest))
        if right >= NEARLY_ALL * answers:
            return Check(question, "caution", answer + "do not rank students by them. Most of the answers were right.")
        advice = "Check the marking, and that the test was not too hard; with few students, add more."
        return Check(question, "problem", answer + f"who is called a master may be luck. {advice}")

    def _keys(self) -> Check:
        question, items = "Are the items marked rightly?", self.of_items
        test = len(self.q.items) <= MAX_TEST_ITEMS
        unsolved = (items.answers >= UNSOLVED) & (items.right == 0) & (self.fit.model.qmatrix.full_marks == 1)
        for doubted, sign in (
            (items.backwards, "the stronger students did worse"),
            (unsolved & test, "nobody was right"),
            (items.useless & test, "the stronger students did no better"),
        ):
            if doubted.any():
                advice = "Check the answer key. If it is wrong, re-mark and run this again."
                return Check(question, "caution", f"Perhaps not: on {listed(self.q.items[doubted])}, {sign}. {advice}")
        return Check(question, "good", "Nothing points to a wrong answer key.")

    def _converged(self) -> Check:
        question = "Did the calculation finish?"
        if self.fit.converged:
            return Check(question, "good", "Yes. It ran until its estimates had settled.")
        advice = self.fit.estimate.info.get("advice", "")
        return Check(question, "problem", f"No. It stopped before its estimates had settled. {advice}")

    def _size(self) -> Check:
        question, who = "Are there enough students?", counted(int(self.students), "student")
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
        if self.of_items.students < ENOUGH:
            return Check(question, "info", f"Not tested: that takes about {ENOUGH} students.")
        whole = statistic("model_fit", self.of_items.sample) if self.q.shape[0] <= MAX_M2_ITEMS else None
        if whole is None:
            return self._grouped()
        figures = f"RMSEA {whole.rmsea:.3f}, SRMSR {whole.srmsr:.3f}"
        if self.of_items.sample is not self.of_items.fit:
            figures += f", on a sample of {len(self.of_items.sample.data):,} students"
        if whole.p_value >= 0.05 or (whole.rmsea < 0.05 and whole.srmsr < 0.05):
            return Check(question, "good", f"Yes. Items go together much as it expects ({figures}).")
        level = "problem" if whole.rmsea >= 0.08 else "caution"
        answer = f"Some items go together in ways that it does not expect ({figures}). Check what each item needs."
        return Check(question, level, ("No. " if level == "problem" else "Only roughly. ") + answer)

    def _grouped(self) -> Check:
        """A rougher test, for any model."""
        question = "Do the items need the attributes that are listed?"
        if (ratio := grouping(self.fit.model, self._latest)) is None:
            return Check(question, "info", "Not tested: too few items share an attribute, or too few differ.")
        if ratio >= GROUPED:
            return Check(question, "good", "It seems so. Items that share an attribute go together more than others.")
        answer = "Items that share an attribute go together hardly more than others. Check what each item needs."
        return Check(question, "caution", f"{answer} The separate attributes may say little beyond a total score.")

    def _odd(self) -> Check | None:
        if (people := statistic("person_fit", self.of_items.sample)) is None:
            return None
        odd = (people["p_value"].dropna() < 0.05).to_numpy()
        if odd.sum() <= max(ODD * len(odd), 0.05 * len(odd) + 3 * (0.05 * len(odd)) ** 0.5):
            return None
        answer = (
            f"Perhaps not: {odd.mean():.0%} answered in a way that fits no pattern of mastery, where chance gives 5%."
        )
        return Check("Did the students answer in earnest?", "caution", f"{answer} Some may have guessed or given up.")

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
            return f"better than {rival} ({gain:.0%} less error)" if z > 0 else f"worse than {rival}"

        which = "of the students' last answers, which" if self.holdout.later else "answers that"
        answer = (
            f"On {len(self.holdout.table):,} {which} the model had never seen, it did "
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
