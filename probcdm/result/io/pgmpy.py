"""A fitted network as a pgmpy model."""

from __future__ import annotations

from typing import Any

import numpy as np

from probcdm.models.lcdm.structures.network import bit_table


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name


def to_pgmpy(problem: Any, success: np.ndarray, tables: np.ndarray) -> Any:
    """From each item group's chance of success (G,) and the attributes' tables (cohorts, T, 2R)."""
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    model, families = problem.model, problem.model.families
    attributes, items = model.qmatrix.attributes.tolist(), model.qmatrix.items.tolist()
    taken = set(map(str, attributes))
    while taken & set(map(str, items)):
        items = [f"item {item}" for item in items]
    taken |= set(map(str, items))
    states: dict[Any, list[Any]] = {name: [0, 1] for name in [*attributes, *items]}
    nodes: list[tuple[Any, list[Any], np.ndarray]] = []  # the name, the parents, and P(state | parents)
    for name, labels, shares in (
        ("group", list(problem.cohorts), problem.cohort_shares),
        ("ability", list(range(tables.shape[1])), problem.structure.log_mass.exp().cpu().numpy()),
    ):
        if len(labels) > 1:
            nodes.append((_unused(name, taken), [], shares))
            states[nodes[-1][0]] = labels
    behind = [name for name, *_ in nodes]
    by_state = np.stack(np.split(tables, 2, axis=-1))
    for name, start, parents in zip(attributes, families.starts, families.parents, strict=True):
        nodes.append(
            (name, behind + [attributes[k] for k in parents], by_state[..., start : start + 2 ** len(parents)])
        )
    for j, name in enumerate(items):
        needs = np.flatnonzero(model.qmatrix.matrix[j])
        right = success[problem.starts[j] + model.groups_on(j, bit_table(len(needs)))]
        nodes.append((name, [attributes[k] for k in needs], np.stack([1 - right, right])))
    network = DiscreteBayesianNetwork()
    network.add_nodes_from(list(states))
    for name, parents, table in nodes:
        network.add_edges_from([(parent, name) for parent in parents])
        size, sizes = len(states[name]), [len(states[parent]) for parent in parents]
        named = {node: states[node] for node in [name, *parents]}
        network.add_cpds(TabularCPD(name, size, table.reshape(size, -1), parents or None, sizes or None, named))
    return network
