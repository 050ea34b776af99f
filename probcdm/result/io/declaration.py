"""A model as plain data, and back."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data import Hierarchy, QMatrix
from probcdm.data.labels import listed
from probcdm.data.qmatrix import Part
from probcdm.data.scales import Scale
from probcdm.data.steps import Steps, in_steps
from probcdm.errors import DataError
from probcdm.models import LCDM, Baseline, HierCDF, Model, Tracing, Transition
from probcdm.models.hiercdf.interactions import INTERACTIONS
from probcdm.models.lcdm.items.rules import RULES
from probcdm.models.lcdm.structures import STRUCTURES, ExpertNetwork

MODELS: dict[str, Any] = {kind.__name__: kind for kind in (LCDM, HierCDF, Baseline, Tracing, Transition)}
BUILT_IN: dict[str, Mapping[str, Any]] = {
    "rule": RULES,
    "structure": STRUCTURES | {ExpertNetwork.short: ExpertNetwork},
    "interaction": INTERACTIONS,
}


def _part(role: str, part: Any) -> dict[str, Any]:
    if BUILT_IN[role].get(part.name) is type(part):
        return {"name": part.name, "settings": asdict(part)}
    return {"custom": type(part).__name__}


def _parts(model: Model) -> dict[str, list[dict[str, Any]]]:
    given = {role: part for role, part in model.arguments().items() if role in BUILT_IN}
    return {role: [_part(role, one) for one in (p if isinstance(p, list) else [p])] for role, p in given.items()}


def describe(model: Model) -> dict[str, Any]:
    kind = type(model).__name__
    if MODELS.get(kind) is not type(model):
        raise DataError(f"Only {listed(MODELS)} can be saved, not {kind}. Declare it through parts of your own.")
    q, arguments = model.qmatrix.by_item, model.arguments()
    anchors, priors = arguments.pop("anchors", None), arguments.pop("priors", None)
    hierarchy = arguments.pop("hierarchy", None)
    return {
        "kind": kind,
        "items": q.items,
        "attributes": q.attributes,
        "needs": np.argwhere(q.matrix),
        "marks": q.most,
        "rows": list(q.parts.items()),
        "levels": None if q.levels is None else [q.levels.index, q.levels],
        "scales": model.qmatrix.scales if isinstance(model.qmatrix, Steps) else None,
        "edges": None if hierarchy is None else hierarchy.edges,
        "anchors": None if anchors is None else anchors.to_dict("list"),
        "priors": sorted(priors or ()),
        "extended": [getattr(fn, "__name__", type(fn).__name__) for fn in model.extensions],
        "reason": model.reason,
        "parts": _parts(model),
        "options": {name: value for name, value in arguments.items() if name not in BUILT_IN},
    }


def _qmatrix(declared: dict[str, Any]) -> QMatrix:
    items, attributes = pd.Index(declared["items"]), pd.Index(declared["attributes"])
    matrix = np.zeros((len(items), len(attributes)), dtype=bool)
    matrix[tuple(np.array(declared["needs"]).T)] = True
    most, levels, scales = (declared.get(name) for name in ("marks", "levels", "scales"))
    parts = {j: Part(tuple(own[0]), np.array(own[1]), own[2]) for j, own in declared.get("rows", [])}
    most, levels = most and np.array(most), levels and pd.Series(levels[1], levels[0])
    q = QMatrix(items, attributes, matrix, None, most, parts, levels)
    return in_steps(q, [Scale(tuple(a), tuple(b), c, tuple(d)) for a, b, c, d in scales]) if scales else q


def rebuild(declared: dict[str, Any], given: dict[str, Any]) -> Model:
    """The declared model, with the user's own parts taken from ``given``."""
    arguments = dict(declared["options"])
    if declared["edges"] is not None:
        arguments["hierarchy"] = Hierarchy(declared["edges"])
    if declared["anchors"] is not None:
        arguments["anchors"] = pd.DataFrame(declared["anchors"])
    own = {role: declared[role] for role in ("priors", "extended") if declared[role]}
    for role, parts in declared["parts"].items():
        if custom := sorted({part["custom"] for part in parts if "custom" in part}):
            own[role] = custom
        else:
            made = [BUILT_IN[role][part["name"]](**part["settings"]) for part in parts]
            arguments[role] = made if role == "rule" else made[0]
    wanted = " and ".join(f"{role}= ({listed(names)})" for role, names in own.items())
    mismatch = DataError(
        f"This fit was made with parts of your own. Pass load the same {wanted} as the model had."
        if own
        else f"This fit has no parts of your own. Leave out {listed(given)}."
    )
    if set(given) != set(own):
        raise mismatch
    arguments |= given
    extended = arguments.pop("extended", [])
    model = MODELS[declared["kind"]](_qmatrix(declared), **arguments)
    model.reason = declared["reason"]
    for fn in extended if isinstance(extended, list | tuple) else [extended]:
        model = model.extended(fn)
    if len(model.extensions) != len(declared["extended"]):
        raise mismatch
    found = _parts(model)
    for role in own.keys() & BUILT_IN.keys():
        if [part.get("custom") for part in found[role]] != [part.get("custom") for part in declared["parts"][role]]:
            raise mismatch
    return model
