"""A Bayesian network whose tables are given: fixed, or as the centre of a conjugate prior."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from torch import Tensor

from probcdm.data import Hierarchy, QMatrix
from probcdm.data.labels import as_text, listed, matches, suggestion
from probcdm.data.levels import MOST
from probcdm.errors import DataError
from probcdm.marginal.families import Families
from probcdm.marginal.patterns import bit_table
from probcdm.models.lcdm.structures.base import log_of
from probcdm.models.lcdm.structures.cpds import CPD, by_level, mastered_state, read_cpds, rising_states
from probcdm.models.lcdm.structures.graphical import Graphical, TablesPart, item_nodes
from probcdm.models.lcdm.structures.logistic import NEVER
from probcdm.program.parts import TRACE
from probcdm.program.sites import Values, n_draws
from probcdm.settings import FLAG, POSITIVE, changed, check

SITE = "conditional_probability"
GROUP = "group"  # the root that students' groups observe
MAX_ABILITIES = 2**10  # joint states of the hidden roots


@dataclass(frozen=True)
class ExpertNetwork(Graphical):
    """A pgmpy network as the structure. It supplies the graph, and its tables are fixed or the centre of the prior.

    Nodes are matched to attributes and items by name. An item's node fixes its chances, as an anchor does. Any other
    node must be a root, which is hidden and summed out. A probability of exactly 0 or 1 is never estimated.

    Parameters
    ----------
    network : pgmpy.models.DiscreteBayesianNetwork
        It is copied as plain data.
    strength : float
        How many students each column of an attribute's table is worth, beyond a flat density. The column is the
        mode of a Beta prior.
    fixed : bool
        Take the tables as known.
    mastered : mapping, optional
        For a node whose states do not say so themselves, the state that means mastered, or right; of an attribute
        with more than two, the highest.
    eliminate : bool, optional
        As for :class:`Network`.
    """

    network: Any = field(repr=False)
    strength: float = field(default=20.0, kw_only=True)
    fixed: bool = field(default=False, kw_only=True)
    mastered: Mapping[Any, Any] | None = field(default=None, kw_only=True)
    short = "expert"

    def __post_init__(self) -> None:
        check(self, strength=POSITIVE, fixed=FLAG, eliminate=FLAG)
        if self.fixed and changed(self, "strength"):
            raise DataError("Fixed tables have no prior, and so no use for strength. Leave it out.")
        if self.hard:
            raise DataError("An ExpertNetwork has no use for hard. Write a 0 in its tables for what cannot happen.")
        if not isinstance(self.mastered, Mapping | None):
            raise DataError(f"mastered must map nodes to states, such as {{'add': 'B'}}, not {self.mastered!r}.")
        object.__setattr__(self, "mastered", {as_text(k): as_text(v) for k, v in (self.mastered or {}).items()})
        plain = isinstance(self.network, dict) and all(isinstance(cpd, dict) for cpd in self.network.values())
        if not plain:
            object.__setattr__(self, "network", read_cpds(self.network))

    def by_level(self, q: QMatrix) -> tuple[QMatrix, ExpertNetwork]:
        """With each attribute whose node has more than two states made a chain of levels, here and in the Q-matrix."""
        cpds, chosen, names = self.network, self.mastered or {}, q.declared_attributes
        nodes = {name: k for name, k in zip(cpds, matches(cpds, names), strict=True) if k >= 0}
        if not (many := [name for name in nodes if len(cpds[name]["states"]) > 2]):
            return q, self
        top = np.ones(len(names), dtype=int) if q.levels is None else q.levels.to_numpy().copy()
        for name in many:
            if top[nodes[name]] >= (size := len(cpds[name]["states"])) or size > MOST + 1:
                raise DataError(f"The node {name!r} has {size} states, too few for the Q-matrix or over {MOST + 1}.")
            top[nodes[name]] = size - 1
        q = q.by_item.with_levels(top)
        orders = {name: rising_states(name, cpds[name]["states"], chosen.get(name)) for name in many}
        cpds, matrix = by_level(cpds, orders), q.matrix.copy()
        for name, j in zip(cpds, matches(cpds, pd.Index(item_nodes(q))), strict=True):
            levels = matches([parent for parent in cpds[name]["parents"] if parent not in self.network], q.attributes)
            if j >= 0 and len(levels):  # its table tells them all apart
                matrix[j, levels] = True
        mastered = {name: state for name, state in chosen.items() if name not in many}
        return replace(q, matrix=matrix), replace(self, network=cpds, mastered=mastered)

    def matched(self, q: QMatrix, hierarchy: Hierarchy) -> tuple[Graphical, Hierarchy]:
        cpds, chosen = self.network, self.mastered or {}
        attributes, items = _roles(cpds, q)
        observed = [*attributes, *items]
        if idle := [name for name in chosen if name not in observed]:
            raise DataError(f"mastered names {listed(idle)}, which is no attribute's or item's node. Correct the name.")
        ones = {name: mastered_state(name, cpds[name]["states"], chosen.get(name)) for name in observed}
        edges = [(attributes[p], k) for name, k in attributes.items() for p in cpds[name]["parents"] if p in attributes]
        stated = {(parent, child) for parent, child in hierarchy.on(q).indices(q.attributes).tolist()}
        if hierarchy.edges and (odd := sorted(stated ^ set(edges))):
            raise DataError(
                "The hierarchy and the network disagree on the edge "
                f"{listed(f'{q.attributes[j]} -> {q.attributes[k]}' for j, k in odd)}. Leave out hierarchy=."
            )
        found = _Matched(self, list(attributes), items, ones, q, eliminate=self.eliminate)
        return found, Hierarchy((q.attributes[j], q.attributes[k]) for j, k in edges)


def _roles(cpds: dict[str, CPD], q: QMatrix) -> tuple[dict[str, int], dict[str, int]]:
    """The nodes that are attributes, in the Q-matrix's order, and those that are items; each with its position."""
    labels, n = pd.Index([*map(str, q.attributes), *map(str, item_nodes(q))]), len(q.attributes)
    places = sorted(zip(matches(cpds, labels).tolist(), cpds, strict=True))
    attributes, items = {name: k for k, name in places if 0 <= k < n}, {name: j - n for j, name in places if j >= n}
    others = [name for k, name in places if k < 0]
    if len(missing := q.attributes.delete(list(attributes.values()))):
        raise DataError(
            f"The network has no node for attribute {listed(missing)}.{suggestion(missing[0], others)} Add or "
            "rename one."
        )
    if inner := [name for name in others if cpds[name]["parents"]]:
        raise DataError(
            f"The network's node {listed(inner)} is no attribute or item of the Q-matrix, and only a root can be "
            f"hidden.{suggestion(inner[0], labels)} Rename it, remove it, or add it to the Q-matrix."
        )
    for name in [*attributes, *items]:
        for parent in cpds[name]["parents"]:
            if parent in items:
                raise DataError(f"The item {parent!r} is a parent of {name!r}, but nothing can depend on an answer.")
            if name in items and not (parent in attributes and q.matrix[items[name], attributes[parent]]):
                raise DataError(
                    f"In the network item {name!r} depends on {parent!r}, which the Q-matrix does not say it needs. "
                    "Make them agree."
                )
    return attributes, items


@dataclass(frozen=True, eq=False)
class _Matched(Graphical):
    """The network on a Q-matrix. The joint states of its hidden roots are the T abilities."""

    expert: ExpertNetwork
    attributes: list[str]
    items: dict[str, int]
    ones: dict[str, int]  # each attribute's and item's state that stands for 1
    q: QMatrix

    @property
    def hidden(self) -> dict[str, CPD]:
        parents = {parent for name in self.attributes for parent in self.expert.network[name]["parents"]}
        return {name: cpd for name, cpd in self.expert.network.items() if name in parents and name not in self.ones}

    def hidden_states(self) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Each hidden root's state (T, 1) at each ability, and the abilities' probabilities (T,), all above 0."""
        possible = {name: np.flatnonzero(cpd["table"]) for name, cpd in self.hidden.items()}
        if (size := math.prod(map(len, possible.values()))) > MAX_ABILITIES:
            raise DataError(
                f"The hidden nodes {listed(possible)} have {size:,} states together, and the limit is "
                f"{MAX_ABILITIES:,}. Give them fewer, or add those with two states to the Q-matrix."
            )
        states = {name: own.reshape(-1, 1) for name, own in zip(possible, np.meshgrid(*possible.values()), strict=True)}
        masses = (np.take(cpd["table"], states[name][:, 0]) for name, cpd in self.hidden.items())
        return states, math.prod(masses, start=np.ones(size))

    @property
    def abilities(self) -> int:
        return len(self.hidden_states()[1])

    def chances(self, name: str) -> np.ndarray:
        """Of mastery, or of a right answer, in each column of the node's table."""
        return np.ravel(self.expert.network[name]["table"][self.ones[name]])

    def columns(self, name: str, among: Any, hidden: Mapping[str, np.ndarray]) -> np.ndarray:
        """(..., 2^k) the node's column at each pattern of these k attributes, and these hidden states (..., 1)."""
        bits, cpds = bit_table(len(among)), self.expert.network
        states = {self.attributes[k]: bits[:, i] == self.ones[self.attributes[k]] for i, k in enumerate(among)}
        column = np.zeros(len(bits), dtype=np.int64)
        for parent in cpds[name]["parents"]:
            column = column * len(cpds[parent]["states"]) + (states[parent] if parent in states else hidden[parent])
        return column

    def item_chances(self) -> dict[int, np.ndarray]:
        needs = {name: np.flatnonzero(self.q.matrix[j]) for name, j in self.items.items()}
        return {j: self.chances(name)[self.columns(name, needs[name], {})] for name, j in self.items.items()}

    def tables(self, families: Families, device: torch.device) -> TablesPart:
        return _ExpertPart(self, families, device)


class _ExpertPart(TablesPart):
    """The columns of all the attributes' tables lie end to end, and ``column`` ([cohorts,] T, R) gives each row's."""

    exact = conjugate = True

    def __init__(self, network: _Matched, families: Families, device: torch.device) -> None:
        self.network, self.families, self.device = network, families, device
        self.hidden, mass = network.hidden_states()
        self.log_mass = torch.as_tensor(mass, device=device).log()
        self._lay_out([self.hidden], shared=True)

    def divide(self, cohorts: pd.Index) -> None:
        """Groups differ as a root "group" says. Without one, each has tables of its own."""
        if GROUP not in self.hidden:
            return self._lay_out([self.hidden] * len(cohorts), shared=False)
        labels = self.network.hidden[GROUP]["states"]
        if unknown := [name for name in cohorts if name not in labels]:
            raise DataError(
                f"The network's node {GROUP!r} has the states {listed(labels)}, but not the group {listed(unknown)}. "
                "Use the same names, or leave out groups=."
            )
        self._lay_out([self.hidden | {GROUP: np.array(labels.index(name))} for name in cohorts], shared=True)

    def _lay_out(self, hidden_by_cohort: list[dict[str, np.ndarray]], shared: bool) -> None:
        network, families = self.network, self.families
        chances = [network.chances(name) for name in network.attributes]
        firsts = np.cumsum([0, *map(len, chances)])
        column = np.empty((len(hidden_by_cohort), len(self.log_mass), families.n_rows), dtype=np.int64)
        for cohort, hidden in enumerate(hidden_by_cohort):
            for k, name in enumerate(network.attributes):
                rows = slice(families.starts[k], families.starts[k] + 2 ** families.degrees[k])
                first = firsts[k] + (0 if shared else cohort * firsts[-1])
                column[cohort, :, rows] = first + network.columns(name, families.parents[k], hidden)
        self.column = torch.as_tensor(column, device=self.device).squeeze(0)
        self.centre = self.log_mass.new_tensor(np.tile(np.concatenate(chances), 1 if shared else len(column)))
        (self.free,) = ((self.centre > 0) & (self.centre < 1) & (not network.expert.fixed)).nonzero(as_tuple=True)
        centre = self.centre[self.free]
        self.pseudo_counts = network.expert.strength * torch.stack([centre, 1 - centre])[:, None]  # (2, 1, free)
        self.priors = {SITE: dist.Beta(*(1 + self.pseudo_counts[:, 0])).to_event(1)} if len(centre) else {}

    def log_table(self, values: Values) -> Tensor:
        p = self.centre.expand(n_draws(values), -1)
        p = (p.index_copy(1, self.free, values[SITE].double()) if self.priors else p)[:, self.column]
        table = torch.cat([1 - p, p], -1)
        return log_of(table).masked_fill(table == 0, NEVER)

    def _pooled(self, counts: Tensor) -> Tensor:
        """(2, P, free) the masters in each free column, and the others."""
        by_row = torch.stack(counts.chunk(2, -1)[::-1]).flatten(2)
        by_column = by_row.new_zeros(2, len(counts), len(self.centre)).index_add_(2, self.column.flatten(), by_row)
        return by_column[..., self.free]

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        masters, others = self._pooled(counts) + (1.0 if prior else TRACE) * self.pseudo_counts
        return dict.fromkeys(self.priors, masters / (masters + others))

    def draw(self, values: Values, counts: Tensor) -> Values:
        return {name: dist.Beta(*(1 + self._pooled(counts) + self.pseudo_counts)).sample() for name in self.priors}
