"""What the statistics of an LCDM read from a fit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probcdm.errors import DataError
from probcdm.models import LCDM
from probcdm.result import Fit, LCDMFit


def listed_fit(fit: Any, statistic: str) -> LCDMFit:
    """The fit, if it is of an LCDM whose patterns can be listed."""
    if not isinstance(fit, Fit):
        raise DataError(f"{statistic} takes the result of fit(), not {type(fit).__name__}.")
    if isinstance(fit.model, LCDM) and len(fit.model.patterns) and isinstance(fit, LCDMFit):
        return fit
    raise DataError(
        f"{statistic} needs an LCDM whose mastery patterns can be listed, not {fit.model!r}. Judge this fit by "
        "prediction_scores, diagnosis_scores or predictive_check."
    )


def success_table(fit: LCDMFit) -> Tensor:
    """(classes, items) the chance of a right answer."""
    return fit.mixture.success[0, fit.mixture.member]


def item_groups(fit: LCDMFit, item: int) -> slice:
    """Where an item's groups lie among those of all items."""
    start = fit.problem.starts[item]
    return slice(start, start + len(fit.model.lattices[item]))


def squared_weights(fit: LCDMFit) -> Tensor:
    """(rows,) the sum of squared weights of the students that each distinct row stands for."""
    return torch.as_tensor(np.bincount(fit.problem.evidence.row_of, fit.problem.weights**2), device=fit.device)


def answered_rows(fit: LCDMFit) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """For runs of distinct rows: the run, its marks (n, items) of +1, -1 and 0, and its posterior (n, classes)."""
    evidence = fit.problem.evidence
    for run, _, (posterior,) in fit.mixture.posteriors(evidence):
        marks = evidence.marks if len(posterior) == len(evidence) else evidence.marks[run]
        yield run, torch.as_tensor(marks.toarray(), device=fit.device), posterior


def class_counts(fit: LCDMFit) -> tuple[Tensor, Tensor]:
    """(classes, items) the expected numbers of right answers, and of answers."""
    right, seen = (torch.zeros_like(success_table(fit)) for _ in range(2))
    for run, marks, posterior in answered_rows(fit):
        students = posterior.T * fit.problem.evidence.weight[run]
        right.addmm_(students, (marks > 0).double())
        seen.addmm_(students, (marks != 0).double())
    return right, seen
