"""A score as the rows of a model's Q-matrix, and what rows tell as what their items do."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from probcdm.data import QMatrix
from probcdm.data.coding import Coding
from probcdm.data.labels import as_text
from probcdm.data.readers.cells import BLANK, RIGHT, WRONG, mark, value
from probcdm.data.steps import Steps
from probcdm.errors import DataError


def by_item(q: QMatrix, gains: np.ndarray, chance: np.ndarray) -> np.ndarray:
    """(J,) from each row's gain and chance of being right. A step counts as often as it is reached."""
    if not isinstance(q, Steps):
        return gains
    reached = q.categories(chance[q.rows], np.arange(len(q.rows)))[:, ::-1].cumsum(axis=1)[:, :0:-1]
    return (reached * gains[q.rows] * (np.arange(q.rows.shape[1]) < q.sizes[:, None])).sum(axis=1)


def _is_marked(score: Any, key: str) -> bool:
    """Whether a score says right or wrong, although the item has a key, since it cannot be one of the options."""
    if key.isalpha() and mark(key) in (RIGHT, WRONG):
        return False
    own = value(as_text(score))
    return isinstance(score, bool | np.bool_) or own in ("correct", "incorrect") or (key.isalpha() and own in (0, 1))


def taken(q: QMatrix, item: int, score: Any, key: str) -> tuple[list[int], list[bool]] | None:
    """The rows that a score takes, and which it gets right; None for no answer. With a key, it is the chosen option."""
    if type(score) is int and score in (0, 1) and not key and not isinstance(q, Steps):
        return [item], [score == 1]
    text, coding = as_text(score), Coding()
    found, chosen = mark(text), bool(key) and value(text) == value(key)
    if found == BLANK and (score is None or not chosen):
        return None
    if chosen or (key and not _is_marked(score, key)):
        given, coding = 1.0 if chosen else -2.0, Coding(options=pd.Index([text], dtype=object))
    else:
        most, number = q.full_marks[item], value(text)
        given = number if isinstance(number, float) else {RIGHT: most, WRONG: 0.0}.get(found, np.nan)
        graded = isinstance(q, Steps) and (most != 1 or len(q.scales[item].cuts) > 1)
        if not (0 <= given <= most if graded else given in (0, 1)):
            allowed = f"a mark from 0 to {most:g}" if graded else "0 or 1"
            raise DataError(f"The score of item {str(q.by_item.items[item])!r} must be {allowed}, not {score!r}.")
        given = given or -1.0
    if not isinstance(q, Steps):
        return [item], [given > 0]
    _, rows, right = q.taken(np.array([given]), np.array([item]), coding)
    return rows.tolist(), right.tolist()
