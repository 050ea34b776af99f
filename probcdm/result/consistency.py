"""Whether students differ at all, judged with no model: a fit of noise finds masters too."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from probcdm.data import Responses
from probcdm.models import Model

MOST_ANSWERS = 500_000  # far more than it takes


def residuals(model: Model, data: Responses) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The student and item of each answer, and its share of full marks less the item's mean."""
    student, item, score = model.triples(data)
    share, n_items = score / model.qmatrix.full_marks[item], len(model.qmatrix.by_item.items)
    mean = (np.bincount(item, share, n_items) + share.mean()) / (np.bincount(item, minlength=n_items) + 1)
    return student, item, share - mean[item]


def consistency(model: Model, data: Responses) -> float:
    """In standard errors, how far a student's answers go together: within attributes or over all, whichever is more."""
    data = data.take(np.arange(0, len(data), 1 + model.n_answers(data) // MOST_ANSWERS))
    (student, item, gap), found = residuals(model, data), []
    needs = sparse.csr_array(model.qmatrix.by_item.shares, dtype=float)
    for sets in (needs, sparse.csr_array(np.ones((needs.shape[0], 1)))):
        total, squares, fourths = (
            sparse.csr_array((gap**power, (student, item)), (len(data), needs.shape[0])) @ sets**power
            for power in (1, 2, 4)
        )
        products = (total**2 - squares).sum(axis=1)  # of each student's pairs of answers
        variance = max(2 * (squares**2 - fourths).sum(), 0.5 * np.square(products - products.mean()).sum())
        found.append(products.sum() / np.sqrt(variance + 1e-12))
    return float(max(found))
