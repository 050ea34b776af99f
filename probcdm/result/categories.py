"""The chance of each score or option, for items that are several steps."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from probcdm.data.steps import Steps
from probcdm.models.lcdm.design import Design
from probcdm.progress import tracked
from probcdm.result.posteriors import runs


def of_rows(q: Steps, chances: Tensor) -> Tensor:
    """(..., J, categories) from each row's chance of being right (..., rows)."""
    return q.categories(chances[..., torch.as_tensor(q.rows, device=chances.device)], np.arange(len(q.rows)))


def by_pattern(model: Design, q: Steps, success: Tensor) -> Tensor:
    """(patterns, J, categories), averaged over some of the draws (P, G)."""
    groups = torch.as_tensor(model.local_groups + model.starts, device=success.device)
    some = success[:: -(-len(success) * groups.numel() // 2**21)]
    return of_rows(q, some[:, groups]).mean(0)


def for_pairs(
    student: np.ndarray, width: int, table: Callable[[np.ndarray], np.ndarray], *at: np.ndarray
) -> np.ndarray:
    """(pairs, ...) from ``table(students)``, which has ``width`` cells for each; ``at`` indexes its next dimensions."""
    (asked, row), pieces = np.unique(student, return_inverse=True), {}
    for run in tracked(runs(len(asked), width), "Predicting"):
        (own,) = ((row >= run[0]) & (row <= run[-1])).nonzero()
        pieces[own[0]] = own, table(asked[run])[row[own] - run[0], *(index[own] for index in at)]
    order, found = (np.concatenate(column) for column in zip(*pieces.values(), strict=True))
    return found[np.argsort(order)]


def passed_together(model: Design, q: Steps, success: Tensor) -> Tensor:
    """(P, 2, G) the chance of reaching each step, and of reaching it and getting it right.

    It counts the steps just before it that have the same groups, so that a posterior of one step's groups is enough.
    """
    reach = torch.ones_like(success)
    for row in (np.flatnonzero(np.diff(q.owner) == 0) + 1).tolist():
        if model.lattices[row] is model.lattices[row - 1] and (q.matrix[row] == q.matrix[row - 1]).all():
            before = success[:, model.groups_of(row - 1)]
            goes = before if q.onward[q.owner[row]] else 1 - before
            reach[:, model.groups_of(row)] = reach[:, model.groups_of(row - 1)] * goes
    return torch.stack([reach, reach * success], 1)
