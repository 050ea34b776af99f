"""How easy a test can be, given how its students' scores spread.

Low scores may come from a hard test or a weak class. A hard test still divides masters from the rest, while a weak
class scores alike but for a few. So students' scores on the narrowest items are taken as mixtures of two binomials.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit, log_expit, softmax

from probcdm.data import QMatrix
from probcdm.data.steps import Steps
from probcdm.marginal.patterns import distinct_rows
from probcdm.marginal.protocols import Roster

EASES = np.linspace(-4, 4, 33)  # the midpoint of the log-odds of masters and of others
GAPS, GAP = np.linspace(1, 5, 6), (2.8, 0.9)  # between those two; its prior mean and standard deviation
LEVELS, LEVEL_SCALE = np.linspace(-6, 6, 9), 2.5  # the log-odds of mastery, of the class and of each attribute
STUDENTS, KINDS = 100, 12  # that it counts for at most, as it is only a rough model; and the Q rows that it reads
TAIL, TRIALS = 0.15, 3
MEANT, SLACK = (0.5, 0.2), 0.2  # the highest log-odds of those without an attribute, and the lowest of its masters


def meaningful(low: Any, high: Any) -> Any:
    """A log-prior on the typical log-odds of each: "mastery" means little if masters fail, or the others succeed."""
    return -((low - MEANT[0]).clip(min=0) ** 2 + (high - MEANT[1]).clip(max=0) ** 2) / (2 * SLACK**2)


def _trials(marks: sparse.csr_array, q: QMatrix) -> tuple[sparse.csr_array, sparse.csr_array]:
    """(students, items) successes and trials. An item with marks counts as a few trials."""
    if not isinstance(q, Steps):
        return (marks > 0) * 1.0, abs(marks) * 1.0
    gains, trials = sparse.csr_array((q.gains, (np.arange(len(q.owner)), q.owner))), abs(marks[:, q.first]) * 1.0
    earned = (marks > 0) @ gains + trials.multiply(q.onward * q.scores[:, 0] / q.full_marks)
    right, seen = (sparse.csr_array(own.multiply(np.minimum(q.sizes, TRIALS) ** q.onward)) for own in (earned, trials))
    return right, seen


def plausible(roster: Roster, q: QMatrix) -> tuple[float, float]:
    """The range of the ease."""
    needs = q.by_item.matrix
    items = np.flatnonzero(needs.sum(axis=1) == needs.sum(axis=1).min())
    successes, trials = (own[:, items] for own in _trials(roster.marks[:: max(1, len(roster) // (20 * STUDENTS))], q))
    kind, answers = distinct_rows(needs[items])[1], trials.sum(axis=0)
    share = (successes.sum(axis=0) + 0.5) / (answers + 1)
    chosen = np.argsort(-np.bincount(kind, answers), kind="stable")[:KINDS]
    member = sparse.csr_array(kind[:, None] == chosen, dtype=float)
    right, seen = ((own @ member).toarray().round() for own in (successes, trials))
    if not seen.any():
        return -np.inf, np.inf
    # Items of uneven difficulty make a score vary less than a binomial does.
    mean = (right.sum(axis=0) + 0.5) / (seen.sum(axis=0) + 1)
    sharper = mean * (1 - mean) * seen.sum(axis=0) / ((answers * share * (1 - share)) @ member).clip(1e-9)
    size = int(seen.max()) + 1
    cells, students = np.unique(((np.arange(len(chosen)) * size + seen) * size + right)[seen > 0], return_counts=True)
    k, seen, right = np.unravel_index(cells.astype(np.int64), (len(chosen), size, size))
    counts = np.stack([right, seen - right], 1) * sharper.clip(1, 2)[k, None]
    logits = EASES[:, None] + np.multiply.outer([-0.5, 0.5], GAPS)[:, None]
    logs = np.tensordot(counts, np.stack([log_expit(logits), log_expit(-logits)]), 1)  # (cells, 2, eases, gaps)
    top = logs.max(axis=1)
    mixed = np.log(np.tensordot(np.exp(logs - top[:, None]), expit([-LEVELS, LEVELS]), (1, 0))) + top[..., None]
    weights = (k == np.arange(len(chosen))[:, None]) * students
    weights = weights / (weights.sum(axis=1, keepdims=True) / STUDENTS).clip(1)
    by_kind = np.tensordot(weights, mixed, 1)  # (kinds, eases, gaps, levels)
    top = by_kind.max(axis=-1, keepdims=True)
    around = softmax(-((LEVELS[:, None] - LEVELS) ** 2) / 2, 0)
    joint = (np.log(np.exp(by_kind - top) @ around + 1e-300) + top).sum(axis=0) - (LEVELS / LEVEL_SCALE) ** 2 / 2
    joint -= ((GAPS[:, None] - GAP[0]) / GAP[1]) ** 2 / 2 + EASES[:, None, None] ** 2 / 2
    joint += meaningful(*logits)[..., None]
    below = softmax(joint).sum(axis=(1, 2)).cumsum()
    low, high = np.interp([TAIL, 1 - TAIL], below, EASES + (EASES[1] - EASES[0]) / 2)
    return float(low), float(high)
