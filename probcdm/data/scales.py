"""Each item's categories, from what the Q-matrix declares and what the answers hold."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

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


def _banded(scores: np.ndarray, most: float, wanted: int, limit: int) -> np.ndarray:
    """Cuts that are evenly spread over the scale, so that a band means the same in any class.

    They are as close as leaves the ``wanted`` number of bands with some of these scores in them.
    """
    for n in range(limit, 1, -1):
        cuts = most * np.arange(1, n) / n
        cuts = np.unique(np.ceil(cuts) if (scores % 1 == 0).all() else cuts.round(2))
        used = np.unique(np.searchsorted(cuts, scores, "right"))
        if len(used) <= wanted:
            break
    below_each, above_highest = used[used > 0] - 1, used[-1:][used[-1:] < len(cuts)]
    return cuts[np.union1d(below_each, above_highest)]


def _of_marks(given: np.ndarray, counts: np.ndarray, most: float, part: Part | None, limit: int) -> Scale:
    """From the scores that were given, and how often. With no answers, every whole mark is one."""
    wanted = min(limit, max(FEWEST, int(np.sqrt(counts.sum()) / 3)))
    if not len(given):
        given, wanted = np.append(np.arange(most), most), limit
        counts = 0 * given
    if part is not None:
        cuts = np.array(part.labels, dtype=float)
    else:
        cuts = _banded(given, most, wanted, limit) if len(given) > wanted else np.union1d(given[given > 0], most)
    band, least = np.searchsorted(cuts, given, "right"), np.append(0, cuts)
    above = np.bincount(band, counts * (given - least[band]), len(least))
    scores = least + above / np.bincount(band, counts, len(least)).clip(1)
    return Scale(tuple(cuts.tolist()), tuple(scores.tolist()), float(most))


def _of_options(item: str, marks: np.ndarray, key: str, part: Part, coding: Coding | None) -> Scale:
    """From the marks that were given, the commonest first. Coded distractors come before those."""
    if coding is None:
        return _with_options([*part.labels, OTHER])
    if key and value(key) != value(part.labels[0]):
        raise DataError(
            f"Item {item!r} has the key {key!r}, but in the Q-matrix its option {part.labels[0]!r} needs the most. "
            "Make them agree: a distractor needs only some of the key's attributes."
        )
    chosen = coding.options[-2 - marks[marks < -1].astype(int)]
    coded = {value(label) for label in part.labels}
    options = [*part.labels, *[label for label in chosen if value(label) not in coded][:MOST_OPTIONS]]
    return _with_options(options) if key and len(options) > 1 else BINARY


def _with_options(options: list[str]) -> Scale:
    return Scale((1.0,), (1.0, *[0.0] * (len(options) - 1)), 1.0, tuple(options))


def require_within(data: Responses, most: np.ndarray) -> None:
    """Refuse a score above its item's full marks, or one that was read as out of fewer."""
    log, coding = data.log(), data.coding or Coding()
    if not coding.guessed and (fewer := ((read := coding.full_marks(data.items)) > 1) & (read < most)).any():
        j = fewer.argmax()
        raise DataError(
            f"Item {str(data.items[j])!r} is worth {most[j]:g}, but its scores were read as out of {read[j]:g}. Put "
            "them on the same scale, or correct max_score= (--max-score)."
        )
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
    marks, given = np.zeros(0), sparse.csr_array((len(q.items), 0))
    if data is not None and coding is not None:
        most, keys, log = coding.full_marks(q.items), list(coding.keys(q.items)), data.log()
        codes, marks = pd.factorize(log.marks_given, sort=True)
        given = sparse.csr_array((np.ones(len(log)), (log.item, codes)), (len(q.items), len(marks)))
    for j, own in q.parts.items():
        most[j] = most[j] if own.options else max(float(own.labels[-1]), most[j])
    most = most if q.most is None else np.where(np.isnan(q.most), most, q.most)
    most = np.where([bool(key) for key in keys], 1, most)
    _require_named_steps(q, most)
    if data is not None:
        require_within(data, most)
        require_marks(data, most)
    scales = []
    for j, item in enumerate(q.items):
        part, at = q.parts.get(j), slice(*given.indptr[j : j + 2])
        found, counts = marks[given.indices[at]], given.data[at]
        if part is not None and part.options:
            commonest = found[np.argsort(-counts, kind="stable")]
            scales.append(_of_options(str(item), commonest, keys[j], part, coding))
        elif part is None and most[j] == 1 and ((found < 0) | (found == 1)).all():
            scales.append(BINARY)
        else:
            scores, code = np.unique(found.clip(0).astype(float), return_inverse=True)
            scales.append(_of_marks(scores, np.bincount(code, counts), most[j], part, limit))
    return scales


def _require_named_steps(q: QMatrix, most: np.ndarray) -> None:
    """Asks if steps that are merely counted stop short of their item's full marks."""
    for j, part in q.parts.items():
        if not part.options and float(part.labels[-1]) == len(part.labels) < most[j]:
            raise DataError(
                f"Item {str(q.items[j])!r} is worth {most[j]:g}, but its last step is called {part.labels[-1]}. Name "
                "each step by the score that passes it, such as 2 and 3 for a rubric from 1 to 3; or add the rest."
            )


def require_marks(data: Responses, most: np.ndarray) -> None:
    """Asks if the items that are worth several marks were all scored right or wrong."""
    log = data.log()
    several, marks = np.unique(log.item[most[log.item] > 1]), log.marks_given[most[log.item] > 1]
    if len(marks) >= 20 and marks.max() == 1:
        raise DataError(
            f"Item {listed(data.items[several])} is worth over one mark, but no score is above 1. Give the marks that "
            "students got. Or if 1 means right, fit without max_score=, and leave out any column of marks with "
            f"{option('extra', ['marks'], 'Q-matrix')}."
        )
