"""Adaptive tests, their simulation, and fixed forms."""

from __future__ import annotations

import copy
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.labels import as_labels, listed, positions
from probcdm.errors import DataError
from probcdm.evaluation.printing import Printed, one_row
from probcdm.progress import progress_bar, tracked
from probcdm.result import Fit, State
from probcdm.result.live.history import answers_of
from probcdm.result.live.limits import Limits
from probcdm.settings import COUNT, FLAG, PROBABILITY
from probcdm.simulation import simulate

JUDGES = 200  # simulated students for whom a form is assembled
EACH = 3  # items that a form gives an attribute, if it is long enough
_COUNTING = threading.Lock()


@dataclass(frozen=True, repr=False)
class Trial(Printed):
    """How an adaptive test went.

    Attributes
    ----------
    accuracy : float
        The share of students for whom every attribute was called rightly, at a mastery of one half.
    attributes : pandas.Series
        The same for each attribute.
    length : pandas.Series
        By student.
    exposure : pandas.Series
        By item, the share of students who were given it.
    mastery : pandas.DataFrame
        Students by attributes, when each stopped.
    """

    accuracy: float
    attributes: pd.Series
    length: pd.Series
    exposure: pd.Series
    mastery: pd.DataFrame

    def tables(self) -> dict[str, pd.DataFrame]:
        row = {"accuracy": self.accuracy, "mean length": self.length.mean(), "shortest": self.length.min()}
        row |= {"longest": self.length.max()}
        row |= {"highest exposure": self.exposure.max(), "items used": (self.exposure > 0).sum()}
        return {
            f"Whole patterns of {len(self.length):,} students": one_row(row),
            "Attributes": self.attributes.to_frame(),
        }


class AdaptiveTest:
    """Sets each student the item that tells most, within limits, until it may stop.

    Threads may share it. It counts exposure as it sets items, so ask once for each.

    Parameters
    ----------
    fit : Fit
    length : int, optional
        The most items for a student. By default all, or as many as ``exposure`` allows everyone.
    certainty : float, optional
        Stop sooner, once every attribute's mastery is at least this, or at most one less this.
    attributes, items : sequence, optional
        The attributes to measure, and the items to choose from; by default all.
    content : mapping or Series, optional
        Each item's area. By default an item is in the area of each of its attributes.
    limits : mapping, optional
        For some areas, the fewest and the most items: ``{"algebra": (2, 5)}``. Either may be None.
    exposure : float, optional
        No item is set to more than this share of the students who have started, rounded up to a whole student.
    repeat : bool
        An item that the student answered before this test may be set again. Only tracing counts such an answer.

    Examples
    --------
    >>> import probcdm as pc
    >>> fit = pc.simulate(pc.LCDM([[1, 0], [0, 1]] * 5)).truth
    >>> test = AdaptiveTest(fit, length=4)
    >>> state = test.start()
    >>> while (item := test.next_item(state)) is not None:
    ...     state = state.answer(item, 1)
    >>> len(state)
    4
    """

    def __init__(
        self,
        fit: Fit,
        length: int | None = None,
        *,
        certainty: float | None = None,
        attributes: Any = None,
        items: Any = None,
        content: Any = None,
        limits: Mapping[Any, tuple[int | None, int | None]] | None = None,
        exposure: float | None = None,
        repeat: bool = False,
    ) -> None:
        if not isinstance(fit, Fit):
            raise DataError(f"AdaptiveTest takes the result of fit() or load(), not {type(fit).__name__}.")
        self.fit, self.scorer, self.certainty, self.cap, self.repeat = fit, fit.scorer(), certainty, exposure, repeat
        allowed, self._about = self.scorer._pool(items, attributes)
        self._allowed = np.ones(len(self.scorer.items), dtype=bool) if allowed is None else allowed
        self._check(length)
        self.length = max(1, int((exposure or 1) * self._allowed.sum())) if length is None else length
        self._limits = self._limited(content, limits or {})
        self._started, self._given = 0, np.zeros(len(self._allowed), dtype=np.int64)

    def _check(self, length: int | None) -> None:
        if length is None and self.certainty is None:
            raise DataError("Say when the test stops: give length=, certainty=, or both.")
        COUNT.require("length", 1 if length is None else length)
        PROBABILITY.require("certainty", self.certainty or 0.5)
        FLAG.require("repeat", self.repeat)
        if self.certainty is not None and (self.fit.graded or not 0.5 < self.certainty < 1):
            raise DataError(
                "certainty lies between 0.5 and 1, and needs a model whose mastery is a chance, not a degree."
            )
        if self.repeat and not self.scorer._repeats:
            raise DataError(
                "This model counts only the first attempt at an item. Leave out repeat=, or fit pc.Tracing."
            )
        if self.cap is not None:
            PROBABILITY.require("exposure", self.cap)
        if length is not None and length > (room := (self.cap or 1) * self._allowed.sum()):
            raise DataError(
                f"{self._allowed.sum():,} items allow tests of at most {int(room):,}"
                f"{' at that exposure' * bool(self.cap)}, not {length:,}. Shorten the test, or add items."
            )

    def _limited(self, content: Any, limits: Mapping[Any, Any]) -> Limits:
        if not isinstance(limits, Mapping) or any(
            np.shape(pair) != (2,) or not all(n is None or isinstance(n, int | np.integer) for n in pair)
            for pair in limits.values()
        ):
            raise DataError("limits gives each area the fewest and the most items, such as {'algebra': (2, None)}.")
        q, names = self.fit.model.qmatrix.by_item, pd.Index(list(limits))
        if content is not None and not limits:
            raise DataError("content= does nothing without limits=.")
        if content is None:
            known, members = q.attributes, q.matrix.T
        else:
            content = pd.Series(content)
            if not content.map(np.isscalar).all():
                raise DataError("content gives each item one area, such as {'Q1': 'algebra'}.")
            codes, known = pd.factorize(as_labels(content))
            members = np.zeros((content.nunique(dropna=False), q.shape[0]), bool)
            members[codes, self.scorer._among(content.index, q.items, "item")] = True
        areas = members[self.scorer._among(names, known, "area") if limits else []]
        pairs = [(low or 0, self.length if high is None else high) for low, high in limits.values()]
        fewest, most = np.array(pairs).reshape(-1, 2).T
        short = fewest > np.minimum(most, (self.cap or 1) * (areas & self._allowed).sum(axis=1))
        found = Limits(areas, fewest, most, self.length)
        if short.any() or not found.can_be_met([], self._allowed):
            unmet = names[short] if short.any() else names
            raise DataError(f"The test is too short, or has too few items, for the limits of {listed(unmet)}.")
        return found

    def start(self, history: Any = None, *, group: Any = None) -> State:
        """A student's state as this test begins. Any ``history`` informs it, but does not count toward its length.

        To go on with a stored state, use ``test.scorer.start(text)``.
        """
        state = self.scorer.start(history, group=group)._begin()
        with _COUNTING:
            self._started += 1
        return state

    def next_item(self, state: State) -> Any:
        """The item to set, or None when the test is over, or no item within the limits is left."""
        given, sure = state._in_test, self._is_sure(state)
        if len(given) >= self.length or (sure and self._limits.are_met(given)):
            return None
        merit = state._merit(self._allowed, self._about, self.repeat, None)
        with _COUNTING:
            if (best := self._limits.best(merit, self._tiers(), given, sure)) is None:
                return None
            self._given[best] += 1
        return self.scorer._labels[best]

    def _tiers(self) -> list[np.ndarray]:
        """The items under the cap; those at it but for a part of a student; and, lest a test be cut short, all."""
        if self.cap is None:
            return [self._allowed]
        students = max(self._started, (self._given.sum() + 1) / self.length)  # some may have started elsewhere
        room = round(self.cap * students, 6)
        return [self._given < most for most in (np.floor(room), np.ceil(room), np.ceil(room) + 1, np.inf)]

    def _is_sure(self, state: State) -> bool:
        if self.certainty is None:
            return False
        mastery = state._belief.mastery()[slice(None) if self._about is None else self._about]
        return bool(np.maximum(mastery, 1 - mastery).min() >= self.certainty)

    @property
    def exposure(self) -> pd.Series:
        """By item: the share of the students so far who were set it."""
        return pd.Series(self._given / max(self._started, 1), self.scorer.items.rename("item"), name="exposure")

    def _afresh(self) -> AdaptiveTest:
        test = copy.copy(self)
        test._started, test._given = 0, np.zeros_like(self._given)
        return test

    def simulate(self, students: Any = 500, truth: pd.DataFrame | None = None, *, seed: int | None = 0) -> Trial:
        """Give the test to simulated students, or replay real ones. Its own count of exposure is untouched.

        Parameters
        ----------
        students : int, or anything that ``read_responses`` takes
            How many to draw from the fit, which assumes that it is true; or answers to every item that may be set.
        truth : DataFrame, optional
            Those students' true mastery. By default what the fit makes of all their answers.
        seed : int or None

        Returns
        -------
        Trial
        """
        test, (scores, truth) = self._afresh(), _sample(self.fit, students, truth, seed)
        states = []
        with progress_bar("Adaptive tests", len(scores)) as bar:
            for student, own in zip(truth.index, scores, strict=True):
                state = test.start()
                while (item := test.next_item(state)) is not None:
                    if item not in own:
                        raise DataError(
                            f"Student {str(student)!r} has no answer to {str(item)!r}. Pass items= that all answered."
                        )
                    state = state.answer(item, own[item])
                states.append(state)
                bar.update()
        mastery = pd.DataFrame([state._belief.mastery() for state in states], truth.index, truth.columns)
        right = ((mastery > 0.5) == (truth > 0.5)).iloc[:, slice(None) if self._about is None else self._about]
        length = pd.Series([len(state) for state in states], truth.index, name="length")
        return Trial(float(right.all(axis=1).mean()), right.mean().rename("accuracy"), length, test.exposure, mastery)


def _sample(
    fit: Fit, students: Any, truth: pd.DataFrame | None, seed: int | None
) -> tuple[list[dict[Any, Any]], pd.DataFrame]:
    """Each student's score on each item, and their true mastery."""
    if fit.model.temporal:
        raise DataError("Students who change as they answer cannot be simulated item by item. Use an LCDM or HierCDF.")
    if isinstance(students, int | np.integer):
        drawn = simulate(fit, int(students), seed, device=fit.device)
        students, truth = drawn.responses, drawn.mastery
    data = fit.responses(students)
    if truth is None:
        truth = fit.mastery(data)
    rows = positions(data.students, as_labels(truth.index))
    columns = positions(fit.model.qmatrix.attributes, truth.columns)
    if rows.min() < 0 or columns.min() < 0:
        raise DataError("truth needs a row for each student, indexed by their ids, and a column for each attribute.")
    singles = (data.as_declared().take(np.array([n])) for n in tracked(range(len(data)), "Students"))
    each = (answers_of(one, fit.data, fit.model.qmatrix, False) for one in singles)
    return [{item: score for item, score, _ in own} for own in each], truth.iloc[rows, columns]


def assemble(fit: Fit, length: int, *, seed: int | None = 0, **limits: Any) -> pd.Index:
    """A fixed form that measures every attribute well.

    It adds one item at a time: that which tells most about simulated students who have answered those before it.

    Parameters
    ----------
    fit : LCDMFit or HierCDFFit
    length : int
    seed : int or None
    **limits
        ``attributes``, ``items``, ``content`` and ``limits``, as for :class:`AdaptiveTest`. Without limits, each
        attribute gets three items if the length allows.

    Returns
    -------
    pandas.Index
        The items, in the order in which they were chosen.
    """
    if unknown := limits.keys() - {"attributes", "items", "content", "limits"}:
        raise DataError(f"A fixed form takes no {listed(unknown)}.")
    test = AdaptiveTest(fit, length, **limits)
    if not limits.get("limits"):
        about = np.arange(len(test.scorer.attributes)) if test._about is None else test._about
        areas = fit.model.qmatrix.by_item.matrix.T[about]
        fewest = (areas & test._allowed).sum(axis=1).clip(max=min(EACH, max(1, length // len(about))))
        test._limits = Limits(areas, fewest, np.full(len(about), length), length)
    scores = _sample(fit, JUDGES, None, seed)[0]
    states, chosen = [test.scorer.start() for _ in scores], list[int]()
    with progress_bar("Assembling", length) as bar:
        while len(chosen) < length:
            merit = np.sum([state._merit(test._allowed, test._about, False, False) for state in states], axis=0)
            if (best := test._limits.best(merit, [test._allowed], chosen, False)) is None:
                raise DataError(f"The limits leave no item to follow the first {len(chosen)}. Loosen them.")
            chosen.append(best)
            item = test.scorer._labels[best]
            states = [state.answer(item, own[item]) for state, own in zip(states, scores, strict=True)]
            bar.update()
    return test.scorer.items[chosen].rename("item")
