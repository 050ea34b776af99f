"""Partial credit and chosen options as items that are right or wrong, and back.

An item with m + 1 categories is m steps, of which an answer takes those up to the first that stops it. With marks, step
s is right if the score reaches cut s, and a wrong one stops. With options, the first step is right for the
key, each further one for one distractor, and a right one stops.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probcdm.data.attempts import Attempts, Order, Timing
from probcdm.data.coding import Coding, marks_of
from probcdm.data.labels import listed, matches
from probcdm.data.qmatrix import Part, QMatrix
from probcdm.data.readers.cells import value
from probcdm.data.responses import Responses
from probcdm.data.scales import BINARY, MOST, Scale, require_within, scales_of
from probcdm.errors import DataError

KEY, OPTION = "key", "option "  # the names of an option item's steps


def step_label(item: Any, step: str) -> str:
    if step in ("", KEY):
        return str(item)
    return f"{item} {step}" if step.startswith(OPTION) else f"{item} step {step}"


def _step_names(scale: Scale) -> list[str]:
    if scale.options:
        return [KEY, *(OPTION + name for name in scale.options[1:-1])]
    return [""] if scale == BINARY else [f"{cut:g}" for cut in scale.cuts]


def _padded(rows: list[Any], fill: float) -> np.ndarray:
    width = max(map(len, rows))
    return np.array([[*row, *[fill] * (width - len(row))] for row in rows])


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Steps(QMatrix):
    """The Q-matrix that a model works on, with a row for each step. Make one with :func:`in_steps`."""

    declared: QMatrix
    scales: list[Scale]

    @property
    def by_item(self) -> QMatrix:
        return self.declared

    @cached_property
    def sizes(self) -> np.ndarray:
        """(J,) each item's number of steps."""
        return np.array([len(scale.scores) - 1 for scale in self.scales])

    @cached_property
    def owner(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.scales)), self.sizes)

    @cached_property
    def first(self) -> np.ndarray:
        """(J,) each item's first row."""
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def onward(self) -> np.ndarray:
        """(J,) whether it is a right step that leads on."""
        return np.array([not scale.options for scale in self.scales])

    @cached_property
    def distractors(self) -> np.ndarray:
        """(rows,) whether each is about a wrong option."""
        return ~self.onward[self.owner] & (np.arange(len(self.items)) > self.first[self.owner])

    @cached_property
    def scores(self) -> np.ndarray:
        """(J, categories) the score that stands for each, and 0 beyond an item's last."""
        return _padded([scale.scores for scale in self.scales], 0)

    @cached_property
    def cuts(self) -> np.ndarray:
        """(J, cuts), and infinity beyond an item's last."""
        return _padded([scale.cuts for scale in self.scales], np.inf)

    @cached_property
    def thresholds(self) -> np.ndarray:
        """As ``cuts``; but a score between two that stand alone, and that no step names, goes to the nearer."""
        least = np.pad(self.cuts[:, :-1], ((0, 0), (1, 0)))
        alone = (self.scores[:, : least.shape[1]] == least) & (self.scores[:, 1 : least.shape[1] + 1] == self.cuts)
        alone[list(self.declared.parts)] = False
        return np.where(alone, (least + self.cuts) / 2 + 1e-9, self.cuts)

    @cached_property
    def gains(self) -> np.ndarray:
        """(rows,) the share of its item's full marks that a right answer to each adds."""
        gains = np.where(self.onward[:, None], np.diff(self.scores), np.eye(1, self.scores.shape[1] - 1))
        return (gains / self.full_marks[:, None])[self.owner, np.arange(len(self.items)) - self.first[self.owner]]

    @cached_property
    def bars(self) -> np.ndarray:
        """(rows,) the share of full marks that each asks for; NaN unless its item has several that need the same."""
        step = np.arange(len(self.items)) - self.first[self.owner]
        unlike = np.bincount(self.owner, (self.matrix != self.matrix[self.first[self.owner]]).any(axis=1))
        between = (self.scores[self.owner, step] + self.scores[self.owner, step + 1]) / 2
        graded = self.onward & (unlike == 0) & (self.sizes > 1)
        return np.where(graded[self.owner], between / self.full_marks[self.owner], np.nan)

    @property
    def full_marks(self) -> np.ndarray:
        return np.array([scale.most for scale in self.scales])

    @property
    def marked(self) -> bool:
        """Whether any item has a score other than 0 and 1."""
        return any(len(scale.cuts) > 1 or scale.most != 1 for scale in self.scales)

    @cached_property
    def row_index(self) -> pd.Index:
        steps = [name for scale in self.scales for name in _step_names(scale)]
        return pd.MultiIndex.from_arrays([self.declared.items[self.owner], steps], names=["item", "step"])

    @cached_property
    def rows(self) -> np.ndarray:
        """(J, steps) the row of each step; beyond an item's last, its last again."""
        return self.first[:, None] + np.minimum(np.arange(self.sizes.max()), self.sizes[:, None] - 1)

    def in_words(self) -> str:
        return self.declared.in_words()

    def to_frame(self) -> pd.DataFrame:
        return self.declared.to_frame()

    def reading_options(self) -> dict[str, Any]:
        scales, found = dict(zip(self.declared.items, self.scales, strict=True)), self.declared.reading_options()
        most = {item: scale.most for item, scale in scales.items() if scale != BINARY and not scale.options}
        return found | {"max_score": found.get("max_score", {}) | most} if most else found

    def steps_apart(self, table: pd.DataFrame) -> pd.DataFrame:
        named = self.row_index[self.items.get_indexer(table["item"])].to_frame(index=False).set_axis(table.index)
        return named.join(table.drop(columns="item"))

    def coded(self, row: int) -> np.ndarray | None:
        """(options, K) the attributes that lead to each coded option of this row's item, the key first."""
        part = self.declared.parts.get(self.owner[row])
        return None if part is None or self.onward[self.owner[row]] else part.needs

    def categories(self, chances: Any, item: np.ndarray) -> Any:
        """(..., n, categories) from each step's chance of being right (..., n, steps), as an array or a tensor."""
        onward, real = self.onward[item, None], np.arange(self.rows.shape[1]) < self.sizes[item, None]
        width, like = real.shape[1], getattr(chances, "new_tensor", np.asarray)
        goes = chances * like(real * (2.0 * onward - 1)) + like(1.0 * (real & ~onward))
        # The chance of getting past each step is added to the next category, and taken from the one before.
        moves = np.eye(width, width + 1, 1) - np.eye(width, width + 1)
        return goes.cumprod(-1) @ like(moves) + like(np.eye(1, width + 1)[0])

    def category_of(self, marks: np.ndarray, item: np.ndarray, coding: Coding) -> tuple[np.ndarray, np.ndarray]:
        """Each answer's category, and the steps that it takes. One whose wrong option is unknown takes the first."""
        category = np.zeros(len(item), dtype=np.int64)
        for cut in self.thresholds.T:
            category += marks >= cut[item]
        taken = np.minimum(category + 1, self.sizes[item])
        if (chosen := ~self.onward[item]).any():
            names = [value(name) for name in coding.options]
            known = [{value(name): n for n, name in enumerate(own.options)} for own in self.scales]
            places = np.array([[0, *(own.get(name, 0) for name in names)] for own in known])
            place = places[item[chosen], (-1 - marks[chosen].astype(int)).clip(0)]
            category[chosen] = np.where(marks[chosen] > 0, 0, place.clip(1))
            taken[chosen] = np.minimum(place + 1, self.sizes[item[chosen]])
        return category, taken

    def taken(self, marks: np.ndarray, item: np.ndarray, coding: Coding, whole: bool = False) -> tuple[np.ndarray, ...]:
        """For each step that these answers took or, if ``whole``, could take: its answer, row and rightness."""
        category, taken = self.category_of(marks, item, coding)
        taken = self.sizes[item] if whole else taken
        answer = np.repeat(np.arange(len(item)), taken)
        step, item = np.arange(len(answer)) - (taken.cumsum() - taken)[answer], item[answer]
        return answer, (self.first[item] + step).astype(np.int32), (step < category[answer]) == self.onward[item]

    def _spread(self, data: Responses, temporal: bool, whole: bool) -> Responses:
        """With an answer to each step that :meth:`taken` gives."""
        log = data.log() if temporal else replace(data, attempts=None).log()
        shape = len(data), len(self.items)
        answer, row, right = self.taken(log.marks_given, log.item, data.coding or Coding(), whole)
        core = replace(data, items=self.items, attempts=None, coding=None, faults={}, source=data)
        if not temporal:
            starts = np.searchsorted(answer, data.marks.indptr).astype(data.marks.indptr.dtype)
            return replace(core, marks=sparse.csr_array((marks_of(right), row, starts), shape))
        each, step = log.take(answer), row - self.first[self.owner[row]]
        order = Order(each.rank.astype(np.int64) * self.sizes.max() + step, each.seconds, each.explicit, each.doubt)
        steps: Attempts = replace(each, item=row, right=right, mark=None, timing=Timing(order))
        return replace(core, marks=steps.marks(shape, "best"), attempts=steps)

    def encoded(self, data: Responses, temporal: bool) -> Responses:
        require_within(data, self.full_marks)
        return self._spread(data, temporal, False)

    def unfolded(self, data: Responses, temporal: bool) -> Responses:
        return self._spread(data.as_declared(), temporal, True)

    def folded(self, right: np.ndarray, item: np.ndarray) -> tuple[np.ndarray, Coding | None]:
        sizes = self.sizes[item]
        names = pd.Index([name for scale in self.scales for name in scale.options[1:]]).unique()
        starts, category, going = sizes.cumsum() - sizes, np.zeros(len(item), dtype=np.int64), sizes > 0
        for step in range(self.sizes.max()):
            going &= (step < sizes) & (right[np.minimum(starts + step, len(right) - 1)] == self.onward[item])
            category += going
        marks = [
            [1, *(-2 - names.get_indexer(own.options[1:]))] if own.options else [-1, *own.cuts] for own in self.scales
        ]
        options = self.reading_options()
        most = pd.Series(options.get("max_score"), dtype=float)
        key = pd.Series(options.get("key"), dtype=object)
        return _padded(marks, 0).astype(float)[item, category], Coding(most, key=key, options=names)


def in_steps(q: QMatrix, scales: list[Scale]) -> QMatrix:
    """A Q-matrix by item, as a model works on it: itself, if every item is right or wrong."""
    if all(scale == BINARY for scale in scales) and not q.parts:
        return q if q.most is None else replace(q, most=None)
    labels, needs = [], []
    for j, (item, scale) in enumerate(zip(q.items, scales, strict=True)):
        names, part = _step_names(scale), q.parts.get(j)
        labels += [step_label(item, name) for name in names]
        needs += list(part.needs) if part is not None and not part.options else [q.matrix[j]] * len(names)
    if (rows := pd.Index(labels)).has_duplicates:
        raise DataError(f"The item {listed(rows[rows.duplicated()])} has the name of another's step. Rename it.")
    return Steps(rows, q.attributes, np.array(needs), q.reading, levels=q.levels, declared=q, scales=scales)


def compiled(q: QMatrix, limit: int = MOST) -> QMatrix:
    """As :func:`in_steps`, with the scales that it declares itself."""
    return q if isinstance(q, Steps) or (q.most is None and not q.parts) else in_steps(q, scales_of(q, None, limit))


def with_steps(q: QMatrix, steps: pd.DataFrame) -> QMatrix:
    """With the steps in this table of item and step, for the items that declare none."""
    steps, parts = steps[steps["step"] != ""].drop_duplicates(), dict(q.parts)
    for j, own in steps.groupby(matches(steps["item"], q.items))["step"]:
        if j >= 0 and j not in parts:
            parts[j] = Part(tuple(sorted(own, key=float)), q.matrix[[j] * len(own)], False)
    return q if isinstance(q, Steps) else replace(q, parts=parts)
