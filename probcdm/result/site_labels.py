"""Names for the dimensions of an LCDM's sites."""

from __future__ import annotations

from typing import Any

import numpy as np

from probcdm.marginal.patterns import pattern_names
from probcdm.models.lcdm.items.linear import effects
from probcdm.models.lcdm.items.rules import effect_name
from probcdm.models.lcdm.model import LCDMProblem
from probcdm.models.lcdm.structures import expert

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


def lcdm_labels(problem: LCDMProblem) -> Labels:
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
    cohorts = {"group": problem.cohorts} if len(problem.cohorts) > 1 else {}
    if model.families is not None:
        edges = {"edge": [f"{q.attributes[parent]} -> {q.attributes[child]}" for parent, child in model.edges]}
        for name in problem.structure.priors:
            labels[name] = cohorts | (edges if name == "edge_strength" else {"attribute": q.attributes})
        labels[expert.SITE] = {}  # its tables' columns, end to end
    if model.plan is not None:
        return labels
    patterns = np.array(pattern_names(model.patterns))
    first, sizes = np.unique(model.classes, return_index=True, return_counts=True)[1:]
    known = {"pattern": patterns, "attribute": q.attributes}
    if len(first) < len(patterns):
        known["class"] = np.char.add(patterns[first], np.where(sizes > 1, " and others", ""))
    for name, prior in problem.structure.priors.items():
        own = {key: known[key] for key in sorted(known, key=lambda key: key not in name)}  # its name decides a tie
        labels.setdefault(name, cohorts | _matched(prior.shape()[len(cohorts) :], own))
    return labels | {"pattern_probability": cohorts | {"pattern": patterns}}
