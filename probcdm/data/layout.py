"""Where to draw the nodes of a prerequisite graph."""

from __future__ import annotations

import math
from typing import Any

import networkx as nx

SWEEPS = 4


def layered(graph: nx.DiGraph) -> dict[Any, tuple[int, float]]:
    """A column and a row for each node, both from 0. Every edge leads to a later column.

    Nodes without edges fill rows of their own at the bottom.
    """
    linked = graph.copy()
    linked.remove_nodes_from(alone := list(nx.isolates(graph)))
    column = {node: x for x, nodes in enumerate(nx.topological_generations(linked)) for node in nodes}
    for node in linked:
        if not linked.in_degree(node):  # a root stands just before what needs it
            column[node] = min(column[child] for child in linked.successors(node)) - 1
    layers: list[list[Any]] = [[] for _ in range(max(column.values(), default=-1) + 1)]
    for node in linked:
        layers[column[node]].append(node)
    height = max(map(len, layers), default=0)
    row = {node: y + (height - len(layer)) / 2 for layer in layers for y, node in enumerate(layer)}
    for sweep in range(SWEEPS + 1):
        neighbours = linked.successors if sweep % 2 else linked.predecessors
        for layer in layers[:: -1 if sweep % 2 else 1]:
            near = {node: [row[other] for other in neighbours(node)] or [row[node]] for node in layer}
            row |= _spaced({node: sum(rows) / len(rows) for node, rows in near.items()}, height)
    places = {node: (column[node], row[node]) for node in linked}
    across = max(len(layers), min(len(alone), 4), math.isqrt(len(alone)))
    return places | {node: (i % across, float(height + i // across)) for i, node in enumerate(alone)}


def _spaced(wanted: dict[Any, float], height: int) -> dict[Any, float]:
    """Rows at least one apart, as near as they can be to those wanted: crowds merge about their mean."""
    order = sorted(wanted, key=wanted.__getitem__)
    crowds: list[tuple[float, int]] = []
    for rank, node in enumerate(order):
        total, size = wanted[node] - rank, 1
        while crowds and crowds[-1][0] / crowds[-1][1] > total / size:
            before = crowds.pop()
            total, size = total + before[0], size + before[1]
        crowds.append((total, size))
    shifts = [min(max(total / size, 0), height - len(order)) for total, size in crowds for _ in range(size)]
    return {node: rank + shift for rank, (node, shift) in enumerate(zip(order, shifts, strict=True))}
