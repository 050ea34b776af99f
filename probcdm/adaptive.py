"""Adaptive tests, their simulation, and fixed forms."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.labels import as_labels, listed, positions
from probcdm.errors import DataError
from probcdm.evaluation.printing import Printed, one_row
from probcdm.result import Fit, State
from probcdm.result.live.history import answers_of
from probcdm.runtime import progress_bar
from probcdm.settings import COUNT, FLAG, PROBABILITY
from probcdm.simulation import simulate

JUDGES = 200  # simulated students for whom a form is assembled
EACH = 3  # items that a form gives an attribute, if it is long enough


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
        row = {"accuracy": self.accuracy, "mean length": self.length.mean(), "longest": self.length.max()}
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
        The most items for a student.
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
        self.length = int(self._allowed.sum()) if length is None else length
        self._check(length)
        self._areas, self._fewest, self._most = self._limited(content, limits or {})
        self._lock, self._started, self._given = threading.Lock(), 0, np.zeros(len(self._allowed), dtype=np.int64)

    def _check(self, length: int | None) -> None:
        if length is None and self.certainty is None:
            raise DataError("Say when the test stops: give length=, certainty=, or both.")
        COUNT.require("length", self.length)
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

    def _limited(self, content: Any, limits: Mapping[Any, Any]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(areas, J) the items of each area that has limits, and its fewest and most."""
        q, names = self.fit.model.qmatrix.by_item, pd.Index(list(limits))
        if content is not None and not limits:
            raise DataError("content= does nothing without limits=.")
        if content is None:
            known, members = q.attributes, q.matrix.T
        else:
            content = pd.Series(content)
            (codes, known), members = (
                pd.factorize(as_labels(content)),
                np.zeros((content.nunique(dropna=False), q.shape[0]), bool),
            )
            members[codes, self.scorer._among(content.index, q.items, "item")] = True
        areas = members[self.scorer._among(names, known, "area") if limits else []]
        if any(np.shape(pair) != (2,) for pair in limits.values()):
            raise DataError(
                "limits gives each area a pair: the fewest and the most items, such as (2, 5) or (2, None)."
            )
        pairs = [(low or 0, self.length if high is None else high) for low, high in limits.values()]
        fewest, most = np.array(pairs).reshape(-1, 2).T
        short = fewest > np.minimum(most, (self.cap or 1) * (areas & self._allowed).sum(axis=1))
        if short.any() or fewest.sum() > self.length * areas.sum(axis=0).max(initial=1):
            unmet = names[short] if short.any() else names
            raise DataError(f"The test is too short, or has too few items, for the limits of {listed(unmet)}.")
        return areas, fewest, most

    def start(self, history: Any = None, *, group: Any = None) -> State:
        """A student's state as this test begins. Any ``history`` informs it, but does not count toward its length.

        To go on with a stored state, use ``test.scorer.start(text)``.
        """
        state = self.scorer.start(history, group=group)._begin()
        with self._lock:
            self._started += 1
        return state

    def next_item(self, state: State) -> Any:
        """The item to set, or None when the test is over, or no item within the limits is left."""
        given, sure = state._in_test, self._is_sure(state)
        if len(given) >= self.length or (sure and (self._areas[:, given].sum(axis=1) >= self._fewest).all()):
            return None
        merit = state._merit(self._allowed, self._about, self.repeat, None)
        with self._lock:
            best, room = None, np.inf if self.cap is None else round(self.cap * self._started, 6)
            for most in (np.floor(room), np.ceil(room)):  # the first few students need the part of an item that is left
                if best is None:
                    best = self._best(np.where(self._given < most, merit, -np.inf), given, sure)
            if best is None:
                return None
            self._given[best] += 1
        return self.scorer._labels[best]

    def _best(self, merit: np.ndarray, given: list[int], sure: bool) -> int | None:
        """Within the areas' limits. What they are still owed comes first once nothing else has room or is needed."""
        merit[given] = -np.inf
        if len(self._areas):
            counts = self._areas[:, given].sum(axis=1)
            owed = (self._fewest - counts).clip(0)
            merit[self._areas[counts >= self._most].any(axis=0)] = -np.inf
            if (behind := owed.sum() - (self.length - len(given))) >= 0 or sure:
                served = np.where(merit > -np.inf, self._areas[owed > 0].sum(axis=0), 0)
                merit[served < min(served.max(), 1 + max(behind, 0))] = -np.inf
        return best if merit[best := int(merit.argmax())] > -np.inf else None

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
        test = object.__new__(AdaptiveTest)
        vars(test).update(vars(self), _lock=threading.Lock(), _started=0, _given=np.zeros_like(self._given))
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
    rows, columns = (
        positions(data.students, as_labels(truth.index)),
        positions(fit.model.qmatrix.attributes, truth.columns),
    )
    if rows.min() < 0 or columns.min() < 0:
        raise DataError("truth needs a row for each student, indexed by their ids, and a column for each attribute.")
    each = (
        answers_of(data.as_declared().take(np.array([n])), fit.data, fit.model.qmatrix, False) for n in range(len(data))
    )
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
        test._areas, test._most = fit.model.qmatrix.by_item.matrix.T[about], np.full(len(about), length)
        test._fewest = (test._areas & test._allowed).sum(axis=1).clip(max=min(EACH, max(1, length // len(about))))
    scores = _sample(fit, JUDGES, None, seed)[0]
    states, chosen = [test.scorer.start() for _ in scores], list[int]()
    with progress_bar("Assembling", length) as bar:
        while len(chosen) < length:
            merit = np.sum([state._merit(test._allowed, test._about, False, False) for state in states], axis=0)
            if (best := test._best(merit, chosen, False)) is None:
                raise DataError(f"The limits leave no item to follow the first {len(chosen)}. Loosen them.")
            chosen.append(best)
            item = test.scorer._labels[best]
            states = [state.answer(item, own[item]) for state, own in zip(states, scores, strict=True)]
            bar.update()
    return test.scorer.items[chosen].rename("item")
