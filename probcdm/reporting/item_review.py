"""Which items deserve a second look, for everyone and for one class."""

from __future__ import annotations

import copy
import warnings
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probcdm import evaluation, fitting
from probcdm.data import Responses
from probcdm.errors import DataError
from probcdm.reporting.choosing import spread_over
from probcdm.result.consistency import residuals

ENOUGH = 200  # students, for tests of misfit
MAX_WORK = 4e7  # students times patterns times items of those tests; beyond it they use a sample
MAX_ANSWERS = 2_000_000  # of the sample that gives each item's agreement with the rest
MAX_REMARKED = 500  # items of a test that is fitted again with its keys reversed
WEAK = 0.2  # a gap between masters and others below this says little
ALIKE = 3  # the further weight of an item that needs the same attributes
FEWEST = 5  # answers, that can be called all alike
BACKWARDS = "Students who did well on the other items did worse on this one. Check its answer key."


def statistic(name: str, fit: Any) -> Any:
    """One of ``evaluation``'s, or None where it does not apply."""
    with suppress(DataError):
        return None if fit is None else getattr(evaluation, name)(fit)
    return None


def rest_correlation(model: Any, data: Responses) -> tuple[np.ndarray, np.ndarray]:
    """For each item, the correlation of its score with how the student did on the others; and how many answers.

    Each score is first centred on its item's mean, so that choosing easy items is not taken for ability.
    """
    (student, item, gap), shares = residuals(model, data), model.qmatrix.by_item.shares
    n_items, needs = shares.shape[0], sparse.csr_array(shares[item] > 0, dtype=float).tocoo()
    cell = pd.factorize(student[needs.row].astype(np.int64) * shares.shape[1] + needs.col)[0]

    def of_others(values: np.ndarray) -> np.ndarray:
        own = values[needs.row]
        alike = np.bincount(needs.row, np.bincount(cell, own)[cell] - own) / np.bincount(needs.row)
        return np.bincount(student, values)[student] - values + ALIKE * alike

    others = of_others(np.ones(len(gap)))
    item, x, y = item[others > 0], gap[others > 0], (of_others(gap) / others.clip(1e-9))[others > 0]
    n = np.bincount(item, minlength=n_items)
    mx, my, xy, xx, yy = (np.bincount(item, v, n_items) / n.clip(1) for v in (x, y, x * y, x * x, y * y))
    return (xy - mx * my) / np.sqrt(((xx - mx**2) * (yy - my**2)).clip(1e-12)), n


class ItemReview:
    """Of a fit's own answers, or of new ones."""

    def __init__(self, fit: Any, new: Responses | None = None) -> None:
        self.whole = new is None or not (fit.data.n_answers or fit.data.origin)  # or it takes no tests of misfit
        if new is not None and self.whole:  # nothing was estimated, so it is as much a fit to these students
            fit = type(fit)(fit.model, new, fit.estimate, fit.prior, fit.seed, fit.device)
        self.fit, self.data, self.q = fit, fit.data if new is None else new, fit.model.qmatrix.by_item
        if not self.data.n_answers:
            raise DataError("There are no answers to report on.")
        self.answers, self.right = (own.sum(axis=0, dtype=np.int64) for own in fit.model.tallies(self.data))
        self.students = np.count_nonzero(np.diff(self.data.marks.indptr))

    @cached_property
    def sample(self) -> Any:
        """The fit on as many students as the tests can afford, or None."""
        fit, data = self.fit, self.data
        if fit.model.temporal or not (fit.classifies and fit.model.listable and self.whole):
            return None
        most = int(MAX_WORK / (max(len(fit.model.patterns), 16) * self.q.shape[0]))
        if len(data) <= most:
            return fit
        some = data.take(spread_over(len(data), most))
        if most < 1000 or (data.groups is not None and not data.groups.isin(some.groups).all()):
            return None
        return type(fit)(fit.model, some, fit.estimate, True, fit.seed, fit.device)  # its maximum is found anew

    @cached_property
    def _agreement(self) -> tuple[np.ndarray, np.ndarray]:
        data = self.data
        return rest_correlation(
            self.fit.model, data.take(spread_over(len(data), MAX_ANSWERS * len(data) // self.answers.sum()))
        )

    @cached_property
    def backwards(self) -> np.ndarray:
        """(J,) whether it looks wrongly keyed. In a large bank that takes more, or chance would flag hundreds."""
        r, n = self._agreement
        return (n >= 10) & (r * np.sqrt(n) < -np.sqrt(max(4, 2 * np.log(np.count_nonzero(n >= 10) / 5 + 1))))

    @cached_property
    def _gaps(self) -> pd.DataFrame | None:
        return statistic("discrimination", self.fit)

    @property
    def _varied(self) -> np.ndarray:
        """(J,) whether its answers are not all alike, and it does not look wrongly keyed."""
        return (self.right > 0) & (self.right < self.answers) & ~self.backwards

    @cached_property
    def useless(self) -> np.ndarray:
        """(J,) whether its answers hardly go with the others, although they are many, and not all alike."""
        r, n = self._agreement
        return (n >= ENOUGH / 2) & (r < 0.03) & self._varied

    @property
    def _reversible(self) -> np.ndarray:
        return self.backwards & (self.fit.model.qmatrix.full_marks == 1)

    def swapped(self, data: Responses) -> Responses:
        """With right and wrong swapped on the items that look wrongly keyed, and that are scored so."""
        data = data.as_declared()
        log = data.log()
        right = log.right ^ self._reversible[log.item]
        mark = None if log.mark is None else np.where(right == log.right, log.mark, 2.0 * right - 1)
        return data.with_log(replace(log, right=right, mark=mark))

    def remarked(self) -> Any:
        """The fit to its answers so swapped, if any are."""
        fit = self.fit
        if self._reversible.any() and len(self.q.items) <= MAX_REMARKED and self.whole:
            with suppress(DataError), warnings.catch_warnings(action="ignore"):
                return fitting.fit(fit.model, self.swapped(self.data), None, fit.prior, fit.seed, fit.device)
        return None

    @cached_property
    def faults(self) -> dict[int, list[str]]:
        """By item, gravest first: what concerns the item itself, and so every class."""
        found: dict[int, list[str]] = {}

        def add(flags: Any, reason: Any) -> None:
            for j in np.flatnonzero(flags).tolist():
                found.setdefault(j, []).append(reason if isinstance(reason, str) else reason(j))

        add(self.backwards, BACKWARDS)
        if self.students >= ENOUGH and (misfit := statistic("item_fit", self.sample)) is not None:
            add(misfit["flagged"], "Its answers depart from the model. It may need other attributes than those listed.")
        if (drift := statistic("item_drift", self.fit)) is not None:
            add(drift["flagged"], "It was easier at one occasion than at another, which can pass for growth.")
        if (options := statistic("distractors", self.sample)) is not None:
            for name, option in options.index[options["attracts_masters"] & (options["mastery"] > 0.5)]:
                add(
                    self.q.items == name,
                    f"Option {option} draws students who have its attributes. It may be right too.",
                )
        if self._gaps is None:
            add(self.useless, "It hardly tells strong students from weak ones.")
            return found
        low, high = self._gaps["none"].to_numpy(), self._gaps["all"].to_numpy()
        words = np.where(self.fit.model.qmatrix.full_marks == 1, "get it right", "of its marks are won")
        add(
            ((high - low < WEAK) & self._varied) | self.useless,
            lambda j: f"It says little: {high[j]:.0%} {words[j]} with its attributes, {low[j]:.0%} without.",
        )
        return found

    def doubting(self, backwards: np.ndarray) -> ItemReview:
        """With further items (J,) that look wrongly keyed for some students."""
        found, more = copy.copy(self), np.flatnonzero(backwards & ~self.backwards).tolist()
        others = {j: own for j, own in self.faults.items() if j not in more}
        vars(found)["faults"] = {j: [BACKWARDS] for j in more} | others
        return found

    def items(self, data: Responses | None = None) -> list[dict[str, Any]]:
        """Those to review for some students, by default the fitted ones, with their own counts and reasons."""
        everyone = data is None or data is self.data
        data = (self.data if data is None else data).as_declared()
        n, right = (own.sum(axis=0, dtype=np.int64) for own in self.fit.model.tallies(data))
        reasons = {j: list(own) for j, own in self.faults.items() if n[j]}
        marked = self.fit.model.qmatrix.full_marks != 1
        for flags, reason in (
            ((n >= FEWEST) & (right == 0) & ~marked, "Nobody got it right. Check its answer key and its wording."),
            ((n >= FEWEST) & (right == 0) & marked, "Nobody got full marks. Check its marking and its wording."),
            ((n >= FEWEST) & (right == n), "Everyone got it right, so it tells nobody apart."),
            ((n == 0) & everyone, "Nobody answered it."),
        ):
            for j in np.flatnonzero(flags).tolist():
                reasons.setdefault(j, []).append(reason)
        return [
            {
                "item": str(self.q.items[j]),
                "needs": ", ".join(map(str, self.q.attributes[self.q.matrix[j]])),
                "answers": int(n[j]),
                "right": right[j] / max(n[j], 1),
                "reasons": own,
            }
            for j, own in reasons.items()
        ]

    def distractors(self, data: Responses) -> list[dict[str, Any]]:
        """Each item's commonest wrong option among these students, where a quarter chose it; commonest first."""
        data = data.as_declared()
        if data.coding is None or not (wrong := data.marks.data < -1).any():
            return []
        item, n = data.marks.indices, np.bincount(data.marks.indices, minlength=len(data.items))
        counts = pd.DataFrame({"j": item[wrong], "option": -2 - data.marks.data[wrong].astype(int)}).value_counts()
        keys, top = data.coding.keys(data.items), counts.groupby("j").head(1)
        rows = [
            {
                "item": str(data.items[j]),
                "option": data.coding.options[k],
                "key": keys[j],
                "students": int(m),
                "share": m / n[j],
            }
            for (j, k), m in top.items()
            if m >= 2 and 4 * m >= n[j]
        ]
        return sorted(rows, key=lambda row: -row["share"])
