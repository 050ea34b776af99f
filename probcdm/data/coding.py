"""What a response holds beyond right and wrong: its marks, or the option that was chosen.

A mark is -1 for no credit, and else the score. The wrong option n is -2 - n.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from probcdm.data.labels import matches


@dataclass(frozen=True, eq=False)
class Coding:
    """Of items that are not scored 0 or 1.

    Attributes
    ----------
    most : pandas.Series
        By item, its full marks.
    guessed : bool
        Those were taken from the highest scores, so a column of other numbers may have passed for an item.
    key : pandas.Series
        By item, its right option.
    options : pandas.Index
        The wrong options of all items.
    """

    most: pd.Series = field(default_factory=lambda: pd.Series(dtype=float))
    guessed: bool = False
    key: pd.Series = field(default_factory=lambda: pd.Series(dtype=object))
    options: pd.Index = field(default_factory=lambda: pd.Index([], dtype=object))

    def full_marks(self, items: pd.Index) -> np.ndarray:
        return np.append(self.most.to_numpy(dtype=float), 1)[matches(items, self.most.index)]

    def keys(self, items: pd.Index) -> np.ndarray:
        """Each item's right option, or an empty text."""
        return np.append(self.key.to_numpy(dtype=object), "")[matches(items, self.key.index)]

    def renamed(self, items: pd.Index, names: pd.Index) -> Coding:
        most, key = (own.set_axis(names[matches(own.index, items)]) for own in (self.most, self.key))
        return replace(self, most=most, key=key)


def marks_of(right: np.ndarray) -> np.ndarray:
    """+1 where an answer is right, and -1 where it is wrong."""
    return 2 * right.astype(np.int8) - 1


def scores_of(marks: np.ndarray) -> np.ndarray:
    return marks.clip(0) if marks.dtype.kind == "f" else (marks > 0).astype(np.int8)
