"""A fitted network as a pgmpy model."""

from __future__ import annotations

from typing import Any

import numpy as np

from probcdm.marginal.patterns import bit_table
from probcdm.models.lcdm.model import LCDMProblem
from probcdm.models.lcdm.structures.graphical import item_nodes
from probcdm.program.sites import Values


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    return name


def to_pgmpy(problem: LCDMProblem, draws: Values) -> Any:
    """With the mean of the draws' tables."""
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    model, families = problem.model, problem.model.families
    assert model.network is not None and families is not None
    part, success = model.network.tables(families, problem.device), problem.success(draws).mean(0).cpu().numpy()
    if problem.data.groups is not None:
        part.divide(problem.cohorts)
    tables = part.log_table(draws).exp().mean(0).reshape(len(problem.cohorts), len(part.log_mass), -1).cpu().numpy()
    attributes, items = model.qmatrix.attributes.tolist(), item_nodes(model.qmatrix)
    taken = set(map(str, [*attributes, *items]))
    states: dict[Any, list[Any]] = {name: [0, 1] for name in [*attributes, *items]}
    nodes: list[tuple[Any, list[Any], np.ndarray]] = []  # the name, the parents, and P(state | parents)
    for name, labels, shares in (
        ("group", list(problem.cohorts), problem.cohort_shares),
        ("ability", list(range(tables.shape[1])), part.log_mass.exp().cpu().numpy()),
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
        right = success[model.starts[j] + model.groups_on(j, bit_table(len(needs)))]
        nodes.append((name, [attributes[k] for k in needs], np.stack([1 - right, right])))
    network = DiscreteBayesianNetwork()
    network.add_nodes_from(list(states))
    for name, parents, table in nodes:
        network.add_edges_from([(parent, name) for parent in parents])
        size, sizes = len(states[name]), [len(states[parent]) for parent in parents]
        named = {node: states[node] for node in [name, *parents]}
        network.add_cpds(TabularCPD(name, size, table.reshape(size, -1), parents or None, sizes or None, named))
    return network
