"""Answers by occasion, as the core takes them."""

from __future__ import annotations

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from probcdm.data import Responses
from probcdm.data.advice import option
from probcdm.data.attempts import Attempts, Order, Timing
from probcdm.data.responses import MOST_REPEATS, REPEATS, WHICH
from probcdm.errors import DataError, DataWarning


def occasions_of(data: Responses) -> tuple[np.ndarray, pd.Index]:
    """The occasion of each answer in the log, and their labels."""
    log = data.attempts
    if log is None or log.occasion is None or log.occasions is None:
        raise DataError(
            "Transition needs to know which occasion each answer is from. Name that column when you read the "
            f"responses, as in {option('occasion', 'time')}."
        )
    return log.occasion, log.occasions


def cells(data: Responses) -> np.ndarray:
    """For each answer in the log, its place in a table (students, occasions, items)."""
    log, (occasion, labels) = data.log(), occasions_of(data)
    return (log.student.astype(np.int64) * len(labels) + occasion) * len(data.items) + log.item


def once_each(data: Responses) -> Responses:
    """With one answer to an item at each occasion, by the rule that a static model has for all of them."""
    log, cell, which = data.log(), cells(data), data.repeats or "first"
    if not (repeats := len(cell) - len(pd.unique(cell))):
        return data
    found = f"{repeats:,} answers are a student's further attempts at an item on the same occasion"
    if which == "error" or (data.repeats is None and repeats > MOST_REPEATS * len(cell)):
        raise DataError(f"{found}. To keep one at each, read the responses with {WHICH}; or fit pc.Tracing.")
    if which != "best" and log.doubt:
        raise DataError(log.doubt)
    by_order = log.rank if which == "last" else -log.rank
    ordered = np.lexsort((log.marks_given if which == "best" else by_order, cell))  # the one to keep comes last
    kept, note = ordered[np.diff(cell[ordered], append=-1) != 0], f"{found}; kept {REPEATS[which]}."
    if data.repeats is None:
        warnings.warn(note, DataWarning, stacklevel=4)
    return replace(data.with_log(log.take(np.sort(kept))), notes=(*data.notes, note))


def _table(data: Responses, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((2 * data.log().right.astype(np.int8) - 1, np.divmod(cells(data), shape[1])), shape)


def side_by_side(data: Responses) -> Responses:
    """With a column for each item at each occasion."""
    columns = pd.RangeIndex(len(occasions_of(data)[1]) * len(data.items))
    return replace(data, items=columns, marks=_table(data, (len(data), len(columns))), attempts=None, source=None)


def stacked(data: Responses) -> Responses:
    """With each sitting as a student of its own, and no groups."""
    n_occasions = len(occasions_of(data)[1])
    marks = _table(data, (len(data) * n_occasions, len(data.items)))
    (sat,) = np.diff(marks.indptr).nonzero()
    weights = None if data.weights is None else data.weights[sat // n_occasions]
    return Responses(pd.Index(sat), data.items, marks[sat], weights=weights)


def repeated(data: Responses, occasions: pd.Index) -> Responses:
    """The same answers, given at each of these occasions."""
    student, item, score = (np.tile(column, len(occasions)).astype(np.int32) for column in data.triples())
    rows = np.arange(len(student))
    occasion = np.arange(len(occasions), dtype=np.int32).repeat(data.n_answers)
    log = Attempts(student, item, score > 0, pd.RangeIndex(len(rows)), rows, Timing(Order(rows)), occasion, occasions)
    return replace(data, attempts=log)


def scales(data: Responses, needs: np.ndarray, anchors: list[int]) -> np.ndarray:
    """(T, K) a number that is equal at the occasions where an attribute is on one scale; -1 where no item needs it.

    Two occasions are linked by an item that needs the attribute and was set at both, or by anchors at each.
    """
    occasion, labels = occasions_of(data)
    used = np.zeros((len(labels) + 1, len(needs)), dtype=bool)
    used[occasion, data.log().item] = used[-1, anchors] = True
    linked = [connected_components(used[:, own] @ used[:, own].T)[1] for own in needs.T]
    return np.where(used @ needs, np.stack(linked, 1), -1)[:-1]
