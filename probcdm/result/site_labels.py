"""Names for the dimensions of the sites of an LCDM and of a transition model."""

from __future__ import annotations

from itertools import pairwise, product
from typing import Any

import numpy as np

from probcdm.marginal.patterns import pattern_names
from probcdm.models.lcdm.items.linear import effects
from probcdm.models.lcdm.items.rules import effect_name
from probcdm.models.lcdm.model import LCDMProblem
from probcdm.models.lcdm.problem import BoundDesign
from probcdm.models.lcdm.structures import expert
from probcdm.models.temporal.transition.model import TransitionProblem
from probcdm.models.temporal.transition.rows import PooledRows

Labels = dict[str, dict[str, Any]]


def _matched(shape: tuple[int, ...], known: dict[str, Any]) -> dict[str, Any]:
    """Each leading dimension takes the first unused labels of its length."""
    found: dict[str, Any] = {}
    for size in shape:
        name = next((name for name, labels in known.items() if len(labels) == size and name not in found), None)
        if name is None:
            break
        found[name] = known[name]
    return found


def _item_labels(problem: BoundDesign) -> Labels:
    model, q = problem.model, problem.model.qmatrix
    labels: Labels = {}
    for number, (part, items) in enumerate(zip(problem.item_parts, model.part_items, strict=True)):
        suffix = f"_{number + 1}" if len(problem.item_parts) > 1 else ""
        known = {
            "item" + suffix: q.items[items],
            "item_group" + suffix: [f"{q.items[j]} {n}" for j in items for n in pattern_names(model.lattices[j].bits)],
            "attribute": q.attributes,
        }
        if order := model.rules[items[0]].order:
            terms = ((j, subset) for j in items for subset in effects(model.lattices[j], order)[0])
            known = {"effect" + suffix: [f"{q.items[j]} {effect_name(s, model.needed(j))}" for j, s in terms]} | known
        labels |= {name: _matched(prior.shape(), known) for name, prior in part.priors.items()}
    return labels


def transition_labels(problem: TransitionProblem) -> Labels:
    labels, patterns, occasions = _item_labels(problem), problem.model.names(problem.model.patterns), problem.occasions
    cohorts = {"group": problem.cohorts} if problem.n_cohorts > 1 else {}
    intervals = {"interval": [f"{start} -> {end}" for start, end in pairwise(occasions)]}
    attributes, moves = {"attribute": problem.model.qmatrix.attributes}, {"before": patterns, "after": patterns}
    for part in problem.rows:
        if isinstance(part, PooledRows):
            first = part is problem.rows[0]
            named = attributes if first else {"move_effect": part.effects.names}
            tables = product(*(cohorts if first else cohorts | intervals).values())
            labels[part.base] = {"start_row": [0], "pattern": patterns} if first else moves
            labels[part.common] = named
            labels[part.own] = {f"{part.own}_table": [" ".join(map(str, own)) or "all" for own in tables]} | named
    return labels | {
        "class_probabilities": cohorts | {"pattern": patterns},
        "transition_probabilities": cohorts | intervals | moves,
        "prevalence": cohorts | {"occasion": occasions} | attributes,
        "growth": cohorts | intervals | attributes,
    }


def lcdm_labels(problem: LCDMProblem, items: bool = True) -> Labels:
    model, q, labels = problem.model, problem.model.qmatrix, _item_labels(problem) if items else {}
    cohorts = {"group": problem.cohorts} if len(problem.cohorts) > 1 else {}
    if model.families is not None:
        edges = {"edge": [f"{q.attributes[parent]} -> {q.attributes[child]}" for parent, child in model.edges]}
        for name in problem.structure.priors:
            labels[name] = cohorts | (edges if name == "edge_strength" else {"attribute": q.attributes})
        labels[expert.SITE] = {}  # its tables' columns, end to end
    if model.plan is not None:
        return labels
    patterns = np.array(model.names(model.patterns))
    first, sizes = np.unique(model.classes, return_index=True, return_counts=True)[1:]
    known = {"pattern": patterns, "attribute": q.attributes}
    if len(first) < len(patterns):
        known["class"] = np.char.add(patterns[first], np.where(sizes > 1, " and others", ""))
    for name, prior in problem.structure.priors.items():
        own = {key: known[key] for key in sorted(known, key=lambda key: key not in name)}  # its name decides a tie
        labels.setdefault(name, cohorts | _matched(prior.shape()[len(cohorts) :], own))
    return labels | {"pattern_probability": cohorts | {"pattern": patterns}}
