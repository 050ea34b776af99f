"""Whether one fit's model is a special case of another's. A user's own rule or structure is taken on trust."""

from __future__ import annotations

import numpy as np
import pandas as pd

from probcdm.data.labels import positions
from probcdm.marginal.patterns import pattern_names
from probcdm.models import LCDM
from probcdm.models.lcdm.items.rules import DINA, BuiltInRule, LogLinearRule
from probcdm.models.lcdm.structures.base import BuiltInStructure
from probcdm.models.lcdm.structures.conjugate import Independent, Saturated
from probcdm.models.lcdm.structures.expert import ExpertNetwork
from probcdm.models.lcdm.structures.network import Network
from probcdm.models.lcdm.structures.scored import HigherOrder, LogLinear
from probcdm.result import LCDMFit


def why_not_nested(null: LCDMFit, wide: LCDMFit) -> str | None:
    """For two fits to the same answers."""
    small, large = null.model, wide.model
    q, other = small.qmatrix, large.qmatrix
    if not (q.items.equals(other.items) and q.attributes.equals(other.attributes)):
        return "their Q-matrices do not list the same items and attributes in the same order"
    if not set(pattern_names(small.patterns)) <= set(pattern_names(large.patterns)):
        return "the first allows patterns that the second rules out"
    if large.monotone and not small.monotone:
        return "only the second is monotone"
    cohorts = pd.Series(null.problem.cohort[positions(wide.data.students, null.data.students)])
    if cohorts.groupby(wide.problem.cohort).nunique().max() > 1:
        return "the first tells apart groups of students that the second joins"
    if not _structure_within(small, large):
        return f"its structure {small.structure.name!r} is not a special case of the other's {large.structure.name!r}"
    return next(filter(None, (_item_beyond(small, large, j) for j in range(len(q.items)))), None)


def _structure_within(small: LCDM, large: LCDM) -> bool:
    inner, outer = small.structure, large.structure
    if isinstance(outer, Saturated) or not all(isinstance(own, BuiltInStructure) for own in (inner, outer)):
        return True
    edges, more = ({*map(tuple, model.edges.tolist())} for model in (small, large))
    if isinstance(outer, ExpertNetwork):
        return inner == outer
    if isinstance(outer, Network):
        alike = isinstance(inner, Network) and inner.ability <= outer.ability and edges <= more
        alike = alike or (isinstance(inner, Independent) and not edges)
        return alike and len(small.patterns) == len(large.patterns)
    if len(small.patterns) < len(large.patterns):  # only free shares can rule a pattern out
        return False
    if isinstance(inner, LogLinear) and isinstance(outer, LogLinear):
        return inner.order <= outer.order
    return isinstance(inner, Independent) or (isinstance(inner, HigherOrder) and isinstance(outer, HigherOrder))


def _item_beyond(small: LCDM, large: LCDM, j: int) -> str | None:
    item, needs, more = str(small.qmatrix.items[j]), small.qmatrix.matrix[j], large.qmatrix.matrix[j]
    rule, wider, groups = small.rules[j], large.rules[j], [model.lattices[j] for model in (small, large)]
    if j in large.fixed:
        same = j in small.fixed and np.array_equal(small.fixed[j], large.fixed[j])
        return None if same else f"only the second holds item {item!r} at its anchor"
    if (needs & ~more).any():
        return f"item {item!r} needs an attribute in the first that it does not need in the second"
    if groups[1].flat and not (groups[0].flat and np.array_equal(groups[0].bits, groups[1].bits)):
        return f"item {item!r} has other coded options in the second"
    if not (isinstance(rule, BuiltInRule) and isinstance(wider, BuiltInRule)) or more.sum() == 1:
        return None
    if isinstance(wider, DINA):
        fits = rule.name == wider.name and (needs == more).all()
    else:
        full = isinstance(wider, LogLinearRule) and (wider.order or np.inf) >= needs.sum()
        lower = rule.link == wider.link and (rule.order or np.inf) <= (wider.order or np.inf)
        fits = full or needs.sum() == 1 or lower
    return None if fits else f"the rule {rule.name!r} of item {item!r} is not a special case of its {wider.name!r}"
