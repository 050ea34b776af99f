"""What was read, laid out so that a person sees a misreading at a glance."""

from __future__ import annotations

from typing import Any

import numpy as np

from probcdm.data import Hierarchy, QMatrix, Responses
from probcdm.data.labels import counted, listed

FIRST = 3  # students, items and edges that are shown


def _block(title: str, size: str, read: Any, details: list[str], brief: bool) -> list[str]:
    source, *roles = read.reading.lines()
    lines = [source, "; ".join(roles), *details[:1]] if brief else [source, *roles, *details]
    return [f"{title:<12}{size}", *(f"{'':<12}{line}" for line in lines)]


def responses(data: Responses, model: Any, brief: bool = False) -> list[str]:
    data = data.as_declared()
    answers, right = (int(own.data.sum(dtype=np.int64)) for own in model.tallies(data))
    size = f"{counted(len(data), 'student')}, {counted(answers, 'answer')}, {right / max(answers, 1):.0%} right"
    size += "" if data.occasions is None else f"; occasions {listed(data.occasions, 8)}"
    first = data.take(np.arange(len(data))[:FIRST])
    items = np.unique(first.marks.indices)[:8]
    scores = first.to_frame().iloc[:, items].rename_axis(None).to_string(na_rep=".", float_format="{:g}".format)
    students = f"students: {listed(data.students[:FIRST])} ... {listed(data.students[-1:])}"
    return _block("Responses", size, data, [students, *(scores.splitlines() if len(items) else [])], brief)


def qmatrix(q: QMatrix, brief: bool = False) -> list[str]:
    needs = [f"{str(item)!r} needs {listed(q.attributes[q.matrix[j]])}" for j, item in enumerate(q.items[:FIRST])]
    return _block("Q-matrix", f"{q.in_words()}: {listed(q.declared_attributes, 8)}", q, needs, brief)


def hierarchy(graph: Hierarchy, brief: bool = False) -> list[str]:
    edges = [f"{str(parent)!r} comes before {str(child)!r}" for parent, child in graph.edges[:FIRST]]
    return _block("Hierarchy", counted(len(graph.edges), "edge"), graph, edges, brief) if graph.reading else []


def readings(**inputs: Any) -> dict[str, Any]:
    """The same for summary.json."""
    found = {name: own.reading for name, own in inputs.items() if own is not None and own.reading}
    return {
        name: {"form": own.form, "roles": own.roles, "not_data": [rows.partition(" (")[0] for rows in own.skipped]}
        for name, own in found.items()
    }


def profile_order(fit: Any) -> tuple[dict[str, Any], list[str]]:
    """The attribute that each digit of a profile stands for: for summary.json, and to print."""
    if not fit.classifies:
        return {}, []
    attributes = [str(name) for name in fit.model.qmatrix.declared_attributes]
    return {"profile_order": attributes}, [f"The digits of a profile are, in order: {listed(attributes, 16)}."]
