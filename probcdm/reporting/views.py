"""The counts of one class, or of everyone."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from probcdm.reporting.diagnosis import Diagnosis
from probcdm.reporting.review import Review
from probcdm.result.base import weighted_mean


class View:
    """Of the students in these rows, who are the class of this name."""

    def __init__(self, d: Diagnosis, review: Review, rows: np.ndarray | None, name: str | None) -> None:
        self.d, self.review, self.name = d, review, name
        self.rows = np.arange(len(d.data)) if rows is None else rows
        self._at: Any = slice(None) if rows is None else rows
        self.data = d.data if rows is None else d.data.as_declared().take(rows)
        self.answers, self.silent = int(d.answers[self._at].sum()), int(np.count_nonzero(d.answers[self._at] == 0))
        self._asked = d.evidence[0][self._at] > 0

    @cached_property
    def means(self) -> list[int]:
        """Of the whole percentages, under any weights, among those with answers."""
        weights = (self.d.answers[self._at] > 0) * (1.0 if self.data.weights is None else self.data.weights)
        return np.rint(weights @ self.d.percent[self._at] / max(weights.sum(), 1e-300)).astype(int).tolist()

    @cached_property
    def attributes(self) -> list[dict[str, Any]]:
        """Counts among the students who answered on each attribute; the one that most need help with is first."""
        d, asked, percent, accuracy = self.d, self._asked, self.d.percent[self._at], self.review.accuracy
        assessed, high, low = (x.sum(axis=0) for x in (asked, asked & (percent >= d.high), asked & (percent <= d.low)))
        middle = assessed - high - low
        weighted = None if self.data.weights is None else weighted_mean(d.mastery.iloc[self._at], self.data).fillna(0)
        return [
            {
                "index": int(k),
                "name": str(d.q.attributes[k]),
                "assessed": int(assessed[k]),
                "counts": {"low": int(low[k]), "middle": int(middle[k]), "high": int(high[k])},
                "weighted": None if weighted is None else weighted.iloc[k],
                "accuracy": None if accuracy is None else accuracy.iloc[k],
            }
            for k in np.lexsort((-middle, -low))
        ]

    @property
    def order(self) -> list[int]:
        return [attribute["index"] for attribute in self.attributes if attribute["assessed"]]

    @cached_property
    def items(self) -> list[dict[str, Any]]:
        return self.review.of_items.items(self.data)

    @cached_property
    def distractors(self) -> list[dict[str, Any]]:
        return self.review.of_items.distractors(self.data)

    @cached_property
    def growth(self) -> pd.DataFrame | None:
        """By attribute: the mean percentage at each earlier time; and the rise with its range, if the fit has one."""
        d, fit, rise = self.d, self.d.fit, self.review.growth
        if not d.earlier:
            return None
        counts = self._asked.sum(axis=0)
        means = {name: (own[self._at] * self._asked).sum(axis=0) / counts.clip(1) for name, own in d.earlier.items()}
        table = pd.DataFrame(np.transpose(list(means.values())), d.q.attributes).assign(
            estimate=np.nan, low=np.nan, high=np.nan, note=""
        )
        if rise is not None:
            table["note"] = rise["note"].to_numpy()
            own = self._fitted_group()
            if d.data is fit.data and (self.name is None or own is not None):
                rise = rise if own is None else fit.growth(fit.occasions[0], fit.last_occasion, group=own)
                columns = ["estimate", "low", "high", "note"]
                table[columns] = rise[columns].set_axis(table.index)
        return table[counts > 0]

    def _fitted_group(self) -> str | None:
        """The fit's group that is this class, if one is."""
        groups = self.d.data.groups
        if self.name is None or groups is None:
            return None
        own = groups.iloc[self.rows[0]]
        return own if np.array_equal(np.flatnonzero(groups == own), self.rows) else None
