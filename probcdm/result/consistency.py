"""Whether students differ at all, judged with no model: a fit of noise finds masters too."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from probcdm.data import Responses
from probcdm.models import Model

MOST_ANSWERS = 500_000  # far more than it takes
FEWEST_PAIRS = 2000


def residuals(model: Model, data: Responses) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The student and item of each answer, and its share of full marks less the item's mean."""
    student, item, score = model.triples(data)
    share, n_items = score / model.qmatrix.full_marks[item], len(model.qmatrix.by_item.items)
    mean = (np.bincount(item, share, n_items) + share.mean()) / (np.bincount(item, minlength=n_items) + 1)
    return student, item, share - mean[item]


def _pairs(model: Model, data: Responses, repeats: bool = True) -> Iterator[tuple[np.ndarray, float, float]]:
    """Of pairs of a student's answers, on one attribute and then on any: each student's sum of products; its variance
    over all students, were they independent; and the number of pairs."""
    data = data.take(np.arange(0, len(data), 1 + model.n_answers(data) // MOST_ANSWERS))
    student, item, gap = residuals(model, data)
    if not repeats:
        first = np.unique(student.astype(np.int64) * len(model.qmatrix.items) + item, return_index=True)[1]
        student, item, gap = student[first], item[first], gap[first]
    needs = sparse.csr_array(model.qmatrix.by_item.shares, dtype=float)
    for sets in (needs, sparse.csr_array(np.ones((needs.shape[0], 1)))):
        total, squares, fourths, count, own = (
            sparse.csr_array((values**power, (student, item)), (len(data), needs.shape[0])) @ sets**power
            for values, power in ((gap, 1), (gap, 2), (gap, 4), (np.ones(len(gap)), 1), (np.ones(len(gap)), 2))
        )
        yield (total**2 - squares).sum(axis=1), 2 * (squares**2 - fourths).sum(), (count**2 - own).sum()


def consistency(model: Model, data: Responses) -> float:
    """In standard errors, how far a student's answers go together: within attributes or over all, whichever is more."""
    return max(
        float(each.sum() / np.sqrt(max(variance, 0.5 * len(each) * each.var()) + 1e-12))
        for each, variance, _ in _pairs(model, data)
    )


def grouping(model: Model, data: Responses) -> float | None:
    """How many times as much answers go together within an attribute as over all. None if that cannot be told."""
    (within, _, some), (overall, _, every) = _pairs(model, data, repeats=False)
    if min(some, every - some) < FEWEST_PAIRS:
        return None
    return float(within.sum() / some / max(overall.sum() / every, 1e-12))
