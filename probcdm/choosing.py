"""The model that suits a data set's shape."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from probcdm import fitting
from probcdm.data import Hierarchy, QMatrix, Responses, read_hierarchy, read_qmatrix
from probcdm.data.labels import listed
from probcdm.marginal.elimination.plan import Plan, TooDense
from probcdm.marginal.families import Families
from probcdm.marginal.patterns import admissible, ancestry
from probcdm.models import LCDM, HierCDF, Model, Network, Tracing, Transition
from probcdm.models.lcdm.design import MAX_CELLS
from probcdm.models.lcdm.items.groups import MAX_GROUPS
from probcdm.models.lcdm.problem import MAX_SHARES

MOST_PATTERNS = 2**12  # beyond it, the learnt prior leaves little but a general ability, which a network has too
MOST_WORK = 2**32  # a network's cells for all students, at all abilities
TRIAL, TRIAL_STUDENTS = 20_000, 20  # the answers that their order is tried on, from at least so many students
LEAST_GAIN = 0.004  # in log-likelihood, for each answer


def default_model(q: Any, data: Any, hierarchy: Any = None) -> Model:
    """The model that ``probcdm fit`` takes when it is given no model options. Its fit's summary says why.

    Parameters
    ----------
    q : QMatrix, or anything that ``read_qmatrix`` takes
    data : Responses, or anything that ``read_responses`` takes
    hierarchy : Hierarchy, or anything that ``read_hierarchy`` takes, optional

    Returns
    -------
    LCDM, Tracing, Transition or HierCDF
        Transition, if the answers are from two or more named occasions. Tracing, if over 5% of them are repeats, or
        if a column gives their order and that order helps to predict them. Otherwise, or if they were read with
        ``repeats=``: a saturated LCDM with hard prerequisites for up to 4,096 patterns; else a network, whose
        prerequisites are soft; else, if that is too tangled, HierCDF.
    """
    q, hierarchy = read_qmatrix(q), read_hierarchy(hierarchy)
    data, hierarchy = q.read(data), hierarchy.on(q)
    if several_occasions(data):
        why = "the answers are from several occasions, and students may change"
        return _because(Transition(q, hierarchy=hierarchy), why)
    if data.repeats is None and data.many_repeats:
        why = f"{data.n_repeats:,} of the answers are further attempts at an item, and students may learn between them"
        return _because(Tracing(q, hierarchy), why)
    if data.repeats is None and _order_matters(q, data):
        return _because(Tracing(q, hierarchy), "the answers are predicted better in their order, so students changed")
    return static_model(q, data, hierarchy)


def _because(model: Model, why: str) -> Model:
    model.reason = f"This model was chosen because {why}."
    return model


def _order_matters(q: QMatrix, data: Responses) -> bool:
    """Whether a column gives an order in which answers are traced clearly better than in a random one."""
    log, random = data.attempts, np.random.default_rng(0)
    if log is None or data.groups is not None or q.levels is not None or q.parts or not log.explicit or log.doubt:
        return False
    n_tried = max(TRIAL_STUDENTS, TRIAL * len(data) // max(len(log), 1))
    some = data.take(np.sort(random.permutation(len(data))[:n_tried]))
    log = some.log()
    if log.right.all() or not log.right.any():
        return False
    partner = np.empty(len(log), dtype=np.int64)  # another answer of the same student
    partner[np.lexsort((log.rank, log.student))] = np.lexsort((random.random(len(log)), log.student))
    moved = log.take(partner)
    shuffled = some.with_log(replace(log, item=moved.item, right=moved.right, mark=moved.mark))
    fits = [fitting.fit(Tracing(q), own) for own in (some, shuffled)]
    gains = np.subtract(*(fit.log_likelihoods(fit.estimate.draws)[0] for fit in fits))
    return gains.sum() > max(3 * gains.std() * len(gains) ** 0.5, LEAST_GAIN * len(log), 10)


def several_occasions(data: Responses) -> bool:
    """Whether occasions were named, and nothing says to take them as one."""
    return data.occasions is not None and len(data.occasions) > 1 and data.repeats is None


def static_model(q: QMatrix, data: Responses, hierarchy: Hierarchy) -> Model:
    """The default among the models in which nobody changes."""
    n_items, n_attributes = q.shape
    edges, n_groups = hierarchy.on(q).indices(q.attributes), 1 if data.groups is None else data.groups.nunique()
    ancestors, model = ancestry(n_attributes, edges), None
    patterns = admissible(ancestors, min(MOST_PATTERNS, MAX_CELLS // n_items, MAX_SHARES // n_groups))
    if patterns is None:
        ancestors = np.zeros_like(ancestors)
    broad = (j for j in np.flatnonzero(2.0 ** q.matrix.sum(axis=1) > MAX_GROUPS))
    wide = [q.items[j] for j in broad if admissible(ancestors[np.ix_(q.matrix[j], q.matrix[j])], MAX_GROUPS) is None]
    rule = dict.fromkeys(wide, "dina")
    if patterns is not None:
        model = LCDM(q, rule, hierarchy=hierarchy)
        why = f"its {len(patterns):,} mastery patterns are few enough to list"
    elif _network_work(Families(n_attributes, edges), q.matrix) * len(data) <= MOST_WORK:
        model = LCDM(q, rule, Network(eliminate=n_groups > 1 or None), hierarchy)
        why = "there are too many mastery patterns to list, and a network needs none"
        why += ". Its prerequisites make mastery likelier, but rule nothing out" * bool(len(edges))
    else:
        why = "the attributes are too many and too tangled to classify exactly. Its mastery is a degree, not a chance"
    if model is not None and wide:
        why += f". Item {listed(wide)} needs so many attributes that it has the rule 'dina'"
    return _because(model or HierCDF(q, hierarchy), why)


def _network_work(families: Families, q: np.ndarray) -> float:
    try:
        return Plan(families, q).cells * Network.nodes
    except TooDense:
        return np.inf
