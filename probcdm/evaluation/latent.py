"""What the statistics of an LCDM read from a fit."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from probcdm.data.steps import Steps
from probcdm.errors import DataError
from probcdm.marginal.enumeration.marginaliser import Enumeration
from probcdm.marginal.enumeration.mixture import Mixture
from probcdm.marginal.enumeration.rows import Rows
from probcdm.progress import progress_bar
from probcdm.result import Fit, LCDMFit, categories

NEAR_END = 1e-4  # probabilities keep this far from 0 and 1


def listed_fit(fit: Any, statistic: str) -> LCDMFit:
    """The fit with its patterns enumerated, if it is of an LCDM whose patterns can be listed."""
    if not isinstance(fit, Fit):
        raise DataError(f"{statistic} takes the result of fit(), not {type(fit).__name__}.")
    if isinstance(fit, LCDMFit):
        fit.require_answers(statistic)
        return fit.listed
    if fit.model.temporal:
        raise DataError(
            f"{statistic} takes mastery to be constant, so it needs an LCDM. Fit one to a single occasion; or judge "
            "this fit by prediction_scores or predictive_check."
        )
    raise DataError(
        f"{statistic} needs an LCDM whose mastery patterns can be listed, not {fit.model!r}. Judge this fit by "
        "prediction_scores, diagnosis_scores or predictive_check."
    )


def _enumeration(fit: LCDMFit) -> Enumeration:
    return cast(Enumeration, fit.listed.problem.marginaliser)


def distinct(fit: LCDMFit) -> Rows:
    """The distinct rows of its answers."""
    return _enumeration(fit).rows


def class_of(fit: LCDMFit) -> Tensor:
    """(patterns,)."""
    return _enumeration(fit).classes.of_pattern


def member(fit: LCDMFit) -> Tensor:
    """(classes, items) the group that each class falls in."""
    return _enumeration(fit).classes.member


def success_table(fit: LCDMFit) -> Tensor:
    """(classes, rows) the chance of a right answer. A row is an item or, with partial credit or options, a step."""
    return fit.success.mean(0)[member(fit)]


def first_rows(fit: LCDMFit) -> np.ndarray:
    """(items,) the first row of each of the user's items, which every answer to it takes."""
    return np.flatnonzero(np.diff(fit.model.qmatrix.owner, prepend=-1))


def item_rows(fit: LCDMFit) -> list[np.ndarray]:
    """The rows of each of the user's items."""
    return np.split(np.arange(len(fit.model.qmatrix.owner)), first_rows(fit)[1:])


def row_credit(fit: LCDMFit) -> Tensor:
    """(rows,) the share of its item's full marks that a right answer to each adds."""
    q = fit.model.qmatrix
    return fit.success.new_tensor(q.gains if isinstance(q, Steps) else np.ones(len(q.items)))


def category_table(fit: LCDMFit, success: Tensor) -> tuple[Tensor, Tensor]:
    """From chances (classes, rows): those of categories (classes, items, categories), and their credit as above."""
    q = fit.model.qmatrix
    if not isinstance(q, Steps):
        return torch.stack([1 - success, success], 2), success.new_tensor([0, 1])
    lowest = q.scores[:, :1] * q.onward[:, None]
    return categories.of_rows(q, success), success.new_tensor((q.scores - lowest) / q.full_marks[:, None])


def expected_credit(fit: LCDMFit, success: Tensor) -> Tensor:
    """(classes, items)."""
    chances, credit = category_table(fit, success)
    return (chances * credit).sum(2)


def class_shares(fit: LCDMFit) -> Tensor:
    """(cohorts, classes)."""
    return _enumeration(fit).merged(fit.mean_tables).population[0].exp()


def overall_shares(fit: LCDMFit) -> Tensor:
    """(classes,) over all cohorts."""
    return fit.problem.overall(class_shares(fit))


def pattern_shares(fit: LCDMFit) -> Tensor:
    """(patterns,) over all cohorts."""
    return fit.problem.overall(fit.mean_tables.population[0].exp())


def class_parts(fit: LCDMFit) -> Tensor:
    """(patterns,) each pattern's part of its class."""
    shares, classes = pattern_shares(fit), class_of(fit)
    return shares / classes.bincount(shares)[classes].clamp(min=1e-300)


def squared_weights(fit: LCDMFit) -> Tensor:
    """(rows,) the sum of squared weights of the students that each distinct row stands for."""
    return torch.as_tensor(np.bincount(distinct(fit).row_of, fit.problem.weights**2), device=fit.device)


def answered_rows(fit: LCDMFit) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """For runs of distinct rows: the run, what is right and what answered (n, items), and P(class) (n, classes)."""
    rows = distinct(fit)
    with progress_bar("Students", len(rows)) as bar:
        for run, _, (posterior,) in Mixture(_enumeration(fit).classes, fit.mean_tables).posteriors(rows):
            right, wrong = rows.outcomes(run)
            yield run, right, right | wrong, posterior
            bar.update(len(posterior))


class LeftOut(NamedTuple):
    """Some answers to one row, and what the same students' other items say of them."""

    row: int
    students: Tensor  # (n,) positions among the distinct rows
    right: Tensor
    posterior: Tensor  # (n, classes) given the other items, and this one's earlier steps
    rest: Tensor  # the share of the other items' credit that was earned
    later: Tensor  # the credit that this item's later steps earned


def left_out(fit: LCDMFit, only: Iterable[int] | None = None) -> Iterator[LeftOut]:
    """For each run of students, every row or only some."""
    success, owner, first, credit = success_table(fit), fit.model.qmatrix.owner, first_rows(fit), row_credit(fit)
    chances = torch.stack([torch.ones_like(success.T), 1 - success.T, success.T], 1).clamp(min=1e-15)
    ends = np.append(first[1:], len(owner))
    for run, right, seen, posterior in answered_rows(fit):
        earned, others = right * credit, (seen[:, first].sum(1) - 1).clamp(min=1)
        total = earned.sum(1)
        for j in range(len(owner)) if only is None else only:
            start, end = first[owner[j]], ends[owner[j]]
            (rows,) = seen[:, j].nonzero(as_tuple=True)
            given = posterior[rows]
            # Dividing by this step's likelihood, and that of any after it, leaves the posterior given the rest.
            for step in range(j, end):
                given /= chances[step, seen[rows, step].long() + right[rows, step]]
            rest = (total[rows] - earned[rows, start:end].sum(1)) / others[rows]
            given /= given.sum(1, keepdim=True)
            yield LeftOut(j, rows + run.start, right[rows, j].double(), given, rest, earned[rows, j + 1 : end].sum(1))


def class_counts(fit: LCDMFit) -> tuple[Tensor, Tensor]:
    """(classes, items) the expected numbers of right answers, and of answers."""
    right, seen = (torch.zeros_like(success_table(fit)) for _ in range(2))
    for run, own_right, own_seen, posterior in answered_rows(fit):
        students = posterior.T * distinct(fit).weight[run]
        right.addmm_(students, own_right.double())
        seen.addmm_(students, own_seen.double())
    return right, seen
