"""A scorer, and the state that it keeps of one student."""

from __future__ import annotations

import json
import math
import time as clock
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, Protocol

import numpy as np
import pandas as pd

from probcdm.data import Responses
from probcdm.data.coding import Coding
from probcdm.data.labels import as_text, listed, loosely, positions, suggestion
from probcdm.errors import DataError, DataWarning
from probcdm.models import Model
from probcdm.result.curriculum import Curriculum, item_nearness
from probcdm.result.live.history import Answer, answers_of, seconds
from probcdm.result.live.protocols import Approximate, Belief, Beliefs, Taken
from probcdm.result.live.steps import taken
from probcdm.runtime import cached

FORMAT = 1
UNKNOWN, REPEAT = "the model has no such item", "only the first attempt at an item counts"


class Fitted(Protocol):
    model: Model
    data: Responses

    @property
    def _curriculum(self) -> Curriculum: ...

    @property
    def _usual_mastery(self) -> np.ndarray: ...


class Scorer:
    """Scores students one at a time. Make one with ``fit.scorer()``. It never changes, so threads may share it.

    Attributes
    ----------
    items, attributes : pandas.Index
    """

    def __init__(self, fit: Fitted, beliefs: Beliefs, groups: pd.Index) -> None:
        self._fit, self._beliefs, self._groups, self._q = fit, beliefs, groups, fit.model.qmatrix
        self.items, self.attributes = self._q.by_item.items, self._q.attributes
        self._labels, self._curriculum = self.items.tolist(), fit._curriculum
        self._places = {as_text(item): j for j, item in enumerate(self._labels)}
        self._keys = (fit.data.as_declared().coding or Coding()).keys(self.items).tolist()
        self._timed, self._repeats = beliefs.timed, beliefs.repeats
        self._occasions = fit.data.occasions if fit.model.temporal and not beliefs.repeats else None

    def __repr__(self) -> str:
        return f"Scorer({self._fit.model!r})"

    def start(self, history: Any = None, *, group: Any = None) -> State:
        """The state of a student who has given no answers, or these.

        Parameters
        ----------
        history : optional
            Pairs of item and score, in order, each with any time or occasion third; a mapping or Series from item to
            score; or one student's log, row or Responses. Or the text that ``State.to_json`` gave.
        group : optional
            One of the fit's groups. By default the student may be from any.
        """
        if isinstance(history, Mapping) and "probcdm_state" in history:  # as a database's JSON column gives it
            history = json.dumps(history)
        if group is not None and positions([group], self._groups)[0] < 0:
            raise DataError(f"The fit has no group {group!r}; it has {listed(self._groups) or 'none'}.")
        if isinstance(history, str | bytes):
            return self._restored(history, group)
        state = self._empty(self._group_of(history) if group is None else group)
        return state._after(answers_of(history, self._fit.data, self._q, self._repeats), False)

    def _group_of(self, history: Any) -> Any:
        name, labels = getattr(self._fit.data.groups, "name", None), None
        if isinstance(history, Responses):
            labels = history.carried.get(name) if history.groups is None else history.groups
        elif isinstance(history, pd.DataFrame):
            labels = history.get(name)
        return None if labels is None or not len(self._groups) else next(iter(labels.dropna()), None)

    def _empty(self, group: Any) -> State:
        """A group that the fit lacks is remembered, for one that has it."""
        cohort = -1 if group is None else int(positions([group], self._groups)[0])
        return State(self, self._beliefs.start(cohort), None if group is None else as_text(group))

    def from_json(self, text: str | bytes) -> State:
        """A state that was stored, under this fit or an earlier one. Answers that were set aside are tried again."""
        return self._restored(text, None)

    def _restored(self, text: str | bytes, group: Any) -> State:
        try:
            stored = json.loads(text)
            answers, version = [Answer(*row) for row in stored["answers"]], stored["probcdm_state"]
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(
                "The text is not a state that to_json gave. For a file of answers, read it first."
            ) from error
        if version != FORMAT:
            raise DataError("The state was stored by a newer version. Upgrade probcdm.")
        state = replace(self._empty(stored.get("group") if group is None else group), _before=stored.get("before", 0))
        return state._after(answers, False, stored.get("belief"), warn=False)

    def _place(self, item: Any) -> int:
        text = as_text(item)
        return self._places[text] if text in self._places else self._loose_places.get(loosely(text), -1)

    @cached
    def _loose_places(self) -> dict[str, int]:
        """By names that differ from no other only in case or spacing."""
        names = pd.Series(self._places).rename(loosely)
        return names[~names.index.duplicated(False)].to_dict()

    def _among(self, names: Any, known: pd.Index, what: str) -> np.ndarray:
        names = [names] if np.isscalar(names) else list(names)
        if not names:
            raise DataError(f"Name at least one {what}, or leave the list out.")
        if ((found := positions(names, known)) < 0).any():
            unknown = [name for name, at in zip(names, found, strict=True) if at < 0]
            raise DataError(f"The model has no {what} {listed(unknown)}.{suggestion(unknown[0], known[:10_000])}")
        return found

    def _pool(self, items: Any, attributes: Any) -> tuple[np.ndarray | None, np.ndarray | None]:
        """(J,) which items may be set, and the attributes that they are to measure; None for all."""
        about = None if attributes is None else self._among(attributes, self.attributes, "attribute")
        allowed = None if about is None else self._q.by_item.matrix[:, about].sum(axis=1) > 0
        if items is not None:
            listed_ = np.bincount(self._among(items, self.items, "item"), minlength=len(self.items)) > 0
            allowed = listed_ if allowed is None else allowed & listed_
        return allowed, about


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """What is known of one student. It never changes: :meth:`answer` gives a new one.

    Attributes
    ----------
    history : tuple
        Every answer that it was given: the item, the score, and any time in seconds or occasion.
    set_aside : tuple
        For those that do not count: the item, and why.
    """

    _scorer: Scorer
    _belief: Belief
    group: str | None = None
    history: tuple[Answer, ...] = ()
    set_aside: tuple[tuple[Any, str], ...] = ()
    _answered: tuple[int, ...] = ()  # the items that count
    _since: int = 0  # of those, how many are from earlier occasions
    _occasion: int = -1
    _before: int = 0  # of the history, how many came before an adaptive test began
    _skipped: tuple[int, ...] = ()  # at this occasion
    _now: float = -math.inf  # the latest time that the belief has reached

    def __repr__(self) -> str:
        aside = f", {len(self.set_aside)} set aside" * bool(self.set_aside)
        return f"State({len(self._answered)} answers{aside})"

    def __len__(self) -> int:
        """The answers that count."""
        return len(self._answered)

    def __bool__(self) -> bool:
        return True

    def answer(self, item: Any, score: Any, *, time: Any = None, occasion: Any = None) -> State:
        """The state after one more answer.

        An answer to an unknown item, or a static model's second attempt at one, is set aside with a DataWarning.

        Parameters
        ----------
        item
        score : number or str
            0 or 1; the marks, with partial credit; or the chosen option, if the fit has a key. None skips it.
        time : datetime, str or float, optional
            For a tracing fit that forgets by the clock; by default now. A number is in seconds since 1970. An
            answer that arrives late takes its place in time.
        occasion : optional
            For a Transition. It holds until another is named.
        """
        if occasion is not None and self._scorer._occasions is None:
            raise DataError("Only a Transition has occasions. Leave out occasion=.")
        return self._after([Answer(item, score, time if self._scorer._occasions is None else occasion)], True)

    def at(self, time: Any) -> State:
        """The state later on, without practice: at a time, for tracing by the clock, or a Transition's occasion."""
        if self._scorer._occasions is not None:
            return self._after([Answer(None, None, time)], True)
        if not self._scorer._timed:
            raise DataError("This fit knows nothing of time. Fit pc.Tracing to a log with timestamps.")
        if (when := seconds(time)) < min((own.when for own in self.history), default=when):
            raise DataError("That time is before the student's first answer. Give a date, and not a duration.")
        state = self._in_order(()) if when < self._now else self
        return replace(state, _belief=state._belief.after([Taken((), (), when)]), _now=max(when, state._now))

    def _in_order(self, more: Sequence[Answer]) -> State:
        """Worked out anew, with the answers by their times. The history stays as it came."""
        history = (*self.history, *more)
        state = self._scorer._empty(self.group)._after(sorted(history, key=lambda own: own.when), False, warn=False)
        return replace(state, history=history, _before=self._before)

    def _begin(self) -> State:
        return replace(self, _before=len(self.history))

    @property
    def _in_test(self) -> list[int]:
        """The items that it has answered since."""
        return [j for answer in self.history[self._before :] if (j := self._scorer._place(answer.item)) >= 0]

    def _when(self, given: Any, live: bool, occasion: int) -> tuple[Any, float]:
        """As it is stored, and as a belief takes it."""
        scorer = self._scorer
        if scorer._timed:
            if given is None and not live:
                raise DataError("This fit forgets by the clock, and these answers have no times. Give each its time.")
            return (when := clock.time() if given is None else seconds(given)), when
        if scorer._occasions is None:  # kept for a later fit
            return (seconds(given) if isinstance(given, date | np.datetime64) else given), math.nan
        place = occasion if given is None else int(positions([given], scorer._occasions)[0])
        if place < max(occasion, 0):
            raise DataError(f"Name the answer's occasion, from {listed(scorer._occasions[max(occasion, 0) :], 8)}.")
        return as_text(scorer._occasions[place]), place

    def _after(self, answers: Iterable[Answer], live: bool, numbers: Any = None, warn: bool = True) -> State:
        scorer, since, occasion, now, late = self._scorer, self._since, self._occasion, self._now, False
        history, aside, answered, skipped, steps = [], [], list(self._answered), list(self._skipped), []
        for item, score, given in answers:
            j, score = scorer._place(item), score.item() if isinstance(score, np.ndarray) else score
            rows = None if j < 0 else taken(scorer._q, j, score, scorer._keys[j])
            stored, when = self._when(given, live or rows is None, occasion)
            if scorer._occasions is not None and when > occasion:
                since, occasion, skipped = len(answered), int(when), []
                steps.append(Taken((), (), when))
            elif scorer._timed and rows is not None:
                now, late = max(now, when), late or when < now
            history.append(Answer(item if j < 0 else scorer._labels[j], None if j >= 0 and not rows else score, stored))
            if rows is None:
                skipped += [j] * (j >= 0)
                aside += [(item, UNKNOWN)] * (j < 0 and item is not None)
            elif not scorer._repeats and j in answered[since:]:
                aside.append((item, REPEAT))
            else:
                answered.append(j)
                steps.append(Taken(*rows, when))
        if aside and warn:
            message = "; ".join(dict.fromkeys(why for _, why in aside))
            warnings.warn(f"Set aside the answer to {listed(own for own, _ in aside)}: {message}.", DataWarning, 3)
        if late:
            return self._in_order(history)
        belief = self._belief
        belief = belief.restored(steps, numbers) if numbers and isinstance(belief, Approximate) else belief.after(steps)
        more = self.history + tuple(history), self.set_aside + tuple(aside), tuple(answered)
        return State(scorer, belief, self.group, *more, since, occasion, self._before, tuple(skipped), now)

    def mastery(self) -> pd.Series:
        """By attribute, as ``fit.mastery`` gives for the same answers."""
        return pd.Series(self._belief.mastery().clip(0, 1), self._scorer.attributes, name="mastery", copy=False)

    def _met(self) -> np.ndarray:
        """(1, K) the attributes that the answers bear on."""
        return self._scorer._q.by_item.matrix[list(set(self._answered))].sum(axis=0, keepdims=True) > 0

    def recommend(self, *, n: int = 3, cutoff: float = 0.7) -> pd.DataFrame:
        """What to practise next, by rank; see ``fit.recommend``."""
        scorer, mastery, ready = self._scorer, self.mastery().to_frame().T, self._belief.ready()[None].clip(0, 1)
        return scorer._curriculum.table(mastery, ready, self._met(), scorer._fit._usual_mastery, cutoff, n).droplevel(0)

    def _merit(
        self, allowed: np.ndarray | None, about: np.ndarray | None, repeat: bool, near: bool | None
    ) -> np.ndarray:
        """(J,) and minus infinity for an item that may not be set."""
        scorer, merit = self._scorer, self._belief.gains(about)
        if about is None and scorer._curriculum.is_practice if near is None else near:
            merit = merit * item_nearness(scorer._q, scorer._curriculum.nearness(self._met()))[0]
        if not repeat:
            merit[list(self._answered[self._since :] + self._skipped)] = -np.inf
        return merit if allowed is None else np.where(allowed, merit, -np.inf)

    def next_item(
        self,
        *,
        attributes: Sequence[Any] | None = None,
        items: Sequence[Any] | None = None,
        repeat: bool = False,
        near: bool | None = None,
    ) -> Any:
        """The label of the item whose answer is expected to tell most, or None if none is left.

        Parameters
        ----------
        attributes, items : str or sequence, optional
            The attributes to measure, and the items to choose from; by default all.
        repeat : bool
            Also consider items that the student has answered.
        near : bool, optional
            Favour the attributes that the student has worked on, and their neighbours. By default it does if most of
            the fitted students worked on under half of the attributes.
        """
        merit = self._merit(*self._scorer._pool(items, attributes), repeat, near)
        return self._scorer._labels[best] if merit[best := merit.argmax()] > -np.inf else None

    def to_json(self) -> str:
        """Text that ``scorer.start`` takes up again. It holds the answers, so it outlives a refit."""
        stored: dict[str, Any] = {"probcdm_state": FORMAT, "group": self.group, "answers": self.history}
        stored["before"] = self._before
        if isinstance(self._belief, Approximate):
            stored["belief"] = self._belief.numbers()
        return json.dumps(stored, default=lambda own: own.item() if isinstance(own, np.generic) else as_text(own))
