"""Each item's categories, from what the Q-matrix declares and what the answers hold."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from probcdm.data.advice import option
from probcdm.data.coding import Coding
from probcdm.data.labels import listed
from probcdm.data.qmatrix import Part, QMatrix
from probcdm.data.readers.cells import value
from probcdm.data.responses import Responses
from probcdm.errors import DataError

FEWEST, MOST = 4, 13  # categories that are kept of a long scale, with few students and with many
MOST_OPTIONS = 8  # wrong ones that are told apart
OTHER = "other"  # a wrong option that nobody named


class Scale(NamedTuple):
    """Categories in the order in which an item's steps sort them out: by rising score, or the key and then the rest."""

    cuts: tuple[float, ...] = (1.0,)  # the least score of each category but the first
    scores: tuple[float, ...] = (0.0, 1.0)  # that stand for them
    most: float = 1.0
    options: tuple[str, ...] = ()


BINARY = Scale()


def _banded(counts: pd.Series, limit: int) -> np.ndarray:
    """The cuts that are left of these scores once the rarest neighbours have been joined."""
    cuts, sizes = list(counts.index), list(counts)
    while len(cuts) > limit:
        n = int(np.argmin(np.add(sizes[:-1], sizes[1:])))
        sizes[n : n + 2], cuts[n : n + 2] = [sizes[n] + sizes[n + 1]], [cuts[n]]
    return np.array(cuts[1:])


def _of_marks(counts: pd.Series, most: float, part: Part | None, limit: int) -> Scale:
    """From how often each score was given. With no answers, every whole mark is one."""
    counts = counts if len(counts) else pd.Series(0, np.arange(most))
    counts = counts.add(pd.Series(0, [0.0, most]), fill_value=0)
    limit = min(limit, max(FEWEST, int(np.sqrt(counts.sum()) / 3)) if counts.any() else limit)
    cuts = _banded(counts + 1e-6, limit) if part is None else np.array(part.labels, dtype=float)
    band, least = np.searchsorted(cuts, counts.index, "right"), np.append(0, cuts)
    above = np.bincount(band, counts * (counts.index - least[band]), len(least))
    scores = least + above / np.bincount(band, counts, len(least)).clip(1)
    return Scale(tuple(cuts.tolist()), tuple(scores.tolist()), float(most))


def _of_options(item: str, counts: pd.Series, key: str, part: Part, coding: Coding | None) -> Scale:
    """From how often each mark was given. Coded distractors come first, and then the commonest."""
    if coding is None:
        return _with_options([*part.labels, OTHER])
    if key and value(key) != value(part.labels[0]):
        raise DataError(
            f"Item {item!r} has the key {key!r}, but in the Q-matrix its option {part.labels[0]!r} needs the most. "
            "Make them agree: a distractor needs only some of the key's attributes."
        )
    chosen = coding.options[
        -2 - counts[counts.index < -1].sort_values(ascending=False, kind="stable").index.astype(int)
    ]
    coded = {value(label) for label in part.labels}
    options = [*part.labels, *[label for label in chosen if value(label) not in coded][:MOST_OPTIONS]]
    return _with_options(options) if key and len(options) > 1 else BINARY


def _with_options(options: list[str]) -> Scale:
    return Scale((1.0,), (1.0, *[0.0] * (len(options) - 1)), 1.0, tuple(options))


def require_within(data: Responses, most: np.ndarray) -> None:
    """Refuse a score above its item's full marks."""
    log = data.log()
    if (over := log.marks_given > most[log.item]).any():
        n = over.argmax()
        raise DataError(
            f"Student {str(data.students[log.student[n]])!r} has the score {log.marks_given[n]:g} on item "
            f"{str(data.items[log.item[n]])!r}, which is worth {most[log.item[n]]:g}. Correct the score or the item's "
            'marks; or, if it means "not answered", list it in missing= (--missing).'
        )


def scales_of(q: QMatrix, data: Responses | None, limit: int = MOST) -> list[Scale]:
    """For answers that are aligned with the Q-matrix, or with none. ``limit`` caps the categories of a long scale."""
    coding = None if data is None else data.coding or Coding()
    most, keys = np.ones(len(q.items)), [""] * len(q.items)
    given: dict[int, pd.Series] = {}
    if data is not None and coding is not None:
        most, keys, log = coding.full_marks(q.items), list(coding.keys(q.items)), data.log()
        counts = pd.Series(log.marks_given).groupby(log.item).value_counts()
        given = {j: own.droplevel(0) for j, own in counts.groupby(level=0)}
    for j, own in q.parts.items():
        most[j] = most[j] if own.options else max(float(own.labels[-1]), most[j])
    most = most if q.most is None else np.where(np.isnan(q.most), most, q.most)
    if data is not None:
        require_within(data, most)
        _require_marks(q, given, most)
    scales = []
    for j, item in enumerate(q.items):
        part, counts = q.parts.get(j), given.get(j, pd.Series(dtype=float))
        if part is not None and part.options:
            scales.append(_of_options(str(item), counts, keys[j], part, coding))
        elif part is None and most[j] == 1 and ((counts.index < 0) | (counts.index == 1)).all():
            scales.append(BINARY)
        else:
            counts = counts.groupby(counts.index.to_numpy(dtype=float).clip(0)).sum()
            scales.append(_of_marks(counts, most[j], part, limit))
    return scales


def _require_marks(q: QMatrix, given: dict[int, pd.Series], most: np.ndarray) -> None:
    """Asks if the items that are worth several marks were all scored right or wrong."""
    several = [j for j in given if most[j] > 1]
    if sum(given[j].sum() for j in several) >= 20 and max(given[j].index.max() for j in several) == 1:
        raise DataError(
            f"Item {listed(q.items[several])} is worth over one mark, but no score is above 1. If 1 means right, leave "
            f"out max_score=, and any column of marks with {option('extra', ['marks'], 'Q-matrix')}. Otherwise give "
            "the marks that students got."
        )
