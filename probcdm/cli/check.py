"""probcdm check."""

from __future__ import annotations

import warnings
from argparse import Namespace
from typing import Any

import probcdm as pc
from probcdm.cli import inputs, shown
from probcdm.data import Responses
from probcdm.data.labels import listed
from probcdm.marginal.patterns import MAX_PATTERNS
from probcdm.result.notes import Gaps


def _gaps(data: Responses, model: Any) -> list[str]:
    silent, answered, alike = Gaps.of(model, data)
    found = {
        "Students with no answers": silent,
        "Items that nobody answered": data.items[~answered],
        "Items that everyone got right, or everyone wrong": data.items[alike],
    }
    return [f"{what}: {listed(labels)}." for what, labels in found.items() if len(labels)]


def run(args: Namespace) -> tuple[dict[str, Any], str]:
    data = inputs.responses(args, inputs.first_look(args)) if args.responses else None
    q, hierarchy = inputs.design(args, data)
    summary: dict[str, Any] = {"command": "check", "items": q.shape[0], "attributes": q.shape[1]}
    summary |= {"edges": len(hierarchy.edges), "read": shown.readings(responses=data, qmatrix=q, hierarchy=hierarchy)}
    lines, notes = shown.qmatrix(q) + shown.hierarchy(hierarchy), []
    if data is not None:
        data = data.aligned(q.items)
        data.require_scored()
    model = inputs.model(args, q, hierarchy, data)
    if data is not None:
        model = model.suited(data)
        admitted = model.admit(data)
        if model.temporal:
            model.bind(admitted)  # its limits depend on the answers
        summary |= {"students": len(data), "answers": model.n_answers(admitted), "carried": list(data.carried)}
        lines += shown.responses(admitted, model)
        notes += _gaps(admitted.as_declared(), model)
    summary["model"] = repr(model)
    lines += [f"Model       {model!r}", *[f"{'':<12}{model.reason}"] * bool(model.reason)]
    if isinstance(model, pc.LCDM | pc.Transition):
        soft = model.network is not None
        findings = pc.evaluation.check_qmatrix(q, hierarchy=None if soft else hierarchy, rule=model.item_rules)
        if soft and 2 ** q.shape[1] > MAX_PATTERNS:  # the last finding on size advises a network, which this is
            findings = findings.drop(findings.index[findings["check"] == "size"][-1:])
        for level, message in zip(findings["level"], findings["message"], strict=True):
            if level == "problem":
                warnings.warn(message, pc.DataWarning, stacklevel=1)
            else:
                lines.append(f"{'OK' if level == 'ok' else 'Caution'}: {message}")
        summary["findings"] = findings.to_dict("records")
    lines += [f"Note: {note}" for note in notes]
    lines.append("The files can be fitted" + (", but see the warnings." if args.warnings else "."))
    return summary | {"notes": notes, "warnings": list(args.warnings)}, "\n".join(lines)
