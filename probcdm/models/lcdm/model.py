"""The log-linear cognitive diagnosis model: its declaration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from probcdm.data import QMatrix, Responses, read_hierarchy, read_qmatrix
from probcdm.data.labels import counted, listed, positions
from probcdm.errors import DataError
from probcdm.marginal.elimination.plan import Plan, TooDense
from probcdm.marginal.patterns import MAX_PATTERNS, admissible, ancestry
from probcdm.models.base import Model, resolve
from probcdm.models.lcdm.items.anchors import anchor_table, anchored_success
from probcdm.models.lcdm.items.groups import MAX_GROUPS, Lattice
from probcdm.models.lcdm.items.rules import RULES, Rule
from probcdm.models.lcdm.network_problem import NetworkProblem
from probcdm.models.lcdm.problem import LCDMProblem
from probcdm.models.lcdm.structures.base import STRUCTURES, Network, Structure
from probcdm.models.lcdm.structures.network import Families, direct

MAX_CELLS = 2**25  # patterns times items
FEW_PATTERNS = 2**9  # a network with no more is always enumerated


class LCDM(Model):
    """A diagnostic classification model: each student has mastered each attribute or has not.

    Parameters
    ----------
    q : QMatrix, or anything that ``read_qmatrix`` takes
    rule : str, Rule, or a mapping or sequence of them
        "lcdm", "dina", "dino", "acdm", "crum" or "rrum". A mapping gives rules by item, with "lcdm" for
        the items that it leaves out; a sequence gives one for each row of the Q-matrix.
    structure : str or Structure
        "saturated", "independent", "loglinear", "higher-order" or "network". A network takes hundreds
        of attributes; see :class:`~probcdm.models.Network`.
    hierarchy : Hierarchy, optional
        Nobody masters an attribute without its prerequisites (the HDCM). With a network, its graph, whose
        edges are soft.
    monotone : bool
        Mastering one more attribute never lowers the chance of a right answer.
    anchors : DataFrame, optional
        Rows of an earlier fit's ``item_parameters()``. Those items keep those values.

    Raises
    ------
    DataError
        If the hierarchy admits more than 65,536 patterns; or for a network, if its graph is wider than 14.

    Examples
    --------
    >>> q = pd.DataFrame({"add": [1, 0, 1], "carry": [0, 1, 1]}, index=["a", "b", "c"])
    >>> LCDM(q, rule={"c": "dina"}, hierarchy=[("add", "carry")])
    LCDM(3 items, 2 attributes, rule=lcdm+dina, structure=saturated, 1 edge, monotone)
    """

    def __init__(
        self,
        q: Any,
        rule: Any = "lcdm",
        structure: str | Structure = "saturated",
        hierarchy: Any = None,
        monotone: bool = True,
        *,
        anchors: pd.DataFrame | None = None,
    ) -> None:
        self.qmatrix = read_qmatrix(q)
        self.hierarchy = read_hierarchy(hierarchy)
        self.monotone = bool(monotone)
        self.rules = item_rules(rule, self.qmatrix)
        self.structure = resolve(structure, Structure, STRUCTURES, "structure")
        self.anchors = None if anchors is None else anchor_table(anchors)
        n_items, n_attributes = self.qmatrix.shape
        known = self.qmatrix.attributes
        self.edges = self.hierarchy.indices(known) if self.hierarchy.edges else np.zeros((0, 2), dtype=np.int64)
        network = self.structure if isinstance(self.structure, Network) else None
        # `above` holds the prerequisites that rule patterns out, which soft edges do not.
        self.above = ancestry(n_attributes, self.edges if network is None or network.hard else self.edges[:0])
        self._limit = min(MAX_PATTERNS, MAX_CELLS // n_items)
        self._patterns = admissible(self.above, self._limit)
        self.families: Families | None = None
        self.plan: Plan | None = None
        if network is not None:
            self.families = Families(n_attributes, direct(self.edges, self.above))
            self.plan = self._plan(network, self.families)
        if self.plan is None and not self.listable:
            raise DataError(
                f"{self._too_many}, too many to hold. Use structure='network' (--structure network), which is exact "
                "and lists no patterns; its edges are soft, or hard with probcdm.models.Network(hard=True). Or use "
                "HierCDF (--model hiercdf), or a hierarchy that rules more patterns out."
            )
        self.lattices = self._lattices()
        self.fixed = self._fixed()

    def _plan(self, network: Network, families: Families) -> Plan | None:
        """None where it is better to list the patterns."""
        listing = np.inf if self._patterns is None or network.eliminate else len(self._patterns)
        if network.eliminate is False and not self.listable:
            raise DataError(f"{self._too_many}, too many to list. Leave out eliminate=False.")
        if network.eliminate is False or listing <= FEW_PATTERNS:
            return None
        try:
            plan = Plan(families, self.qmatrix.matrix)
        except TooDense as dense:
            if listing < np.inf:
                return None
            raise DataError(dense.explained(self.qmatrix, families)) from None
        return plan if plan.cells * (network.nodes if network.ability else 1) < 2 * listing else None

    @property
    def _too_many(self) -> str:
        return f"{self.qmatrix.shape[1]} attributes give more than {self._limit:,} mastery patterns"

    @property
    def listable(self) -> bool:
        """Whether the patterns are few enough to list. Only a network's may not be."""
        return self._patterns is not None

    @property
    def patterns(self) -> np.ndarray:
        """Booleans (patterns, attributes): the patterns that the model admits."""
        if self._patterns is None:
            raise DataError(
                f"{self._too_many}, too many to list. Use what a fit gives by student, attribute or item, such as "
                "mastery(), profiles() and item_parameters(), or query to_pgmpy()."
            )
        return self._patterns

    def _lattices(self) -> list[Lattice]:
        known: dict[tuple[int, bytes], Lattice | None] = {}
        lattices = []
        for item, needs, rule in zip(self.qmatrix.items, self.qmatrix.matrix, self.rules, strict=True):
            above = self.above[needs][:, needs]
            key = id(rule), above.tobytes()
            lattice = known[key] = known.get(key) or Lattice.of(above, rule.reduce)
            if lattice is None:
                raise DataError(
                    f"Item {str(item)!r} needs {needs.sum()} attributes, which makes more than {MAX_GROUPS} groups "
                    "of students to tell apart. Give it the rule 'dina' or 'dino', or fewer attributes."
                )
            lattices.append(lattice)
        return lattices

    def _fixed(self) -> dict[int, np.ndarray]:
        fixed = {}
        for item, rows in [] if self.anchors is None else self.anchors.groupby("item", sort=False):
            (j,) = positions([item], self.qmatrix.items)
            if j < 0:
                raise DataError(f"The anchor item {item!r} is not in the Q-matrix. Remove it from the anchors.")
            fixed[j] = anchored_success(item, rows, self.rules[j], self.lattices[j], self.needed(j))
        return dict(sorted(fixed.items()))

    def needed(self, item: int) -> list[str]:
        """The names of the attributes that the item at this position needs."""
        return [str(name) for name in self.qmatrix.attributes[self.qmatrix.matrix[item]]]

    def groups_on(self, item: int, patterns: np.ndarray) -> np.ndarray:
        """The item's group for patterns (C, k) of its attributes. One that lacks a prerequisite does not count."""
        needs = np.flatnonzero(self.qmatrix.matrix[item])
        return self.lattices[item].locate(patterns & ~(~patterns @ self.above[np.ix_(needs, needs)].T))

    @cached_property
    def local_groups(self) -> np.ndarray:
        """(patterns, items): which of the item's groups each pattern falls in."""
        known: dict[tuple[Lattice, bytes], np.ndarray] = {}
        columns = []
        for lattice, needs in zip(self.lattices, self.qmatrix.matrix, strict=True):
            key = lattice, needs.tobytes()
            if key not in known:
                known[key] = lattice.locate(self.patterns[:, needs]).astype(np.uint8)
            columns.append(known[key])
        return np.stack(columns, axis=1)

    @property
    def default_engine(self) -> str:
        return "pso-em" if self.plan is None else "quasi-newton"

    def arguments(self) -> dict[str, Any]:
        names = ("structure", "hierarchy", "monotone", "anchors")
        return {"rule": list(self.rules)} | {name: getattr(self, name) for name in names}

    def bind(self, data: Responses, device: str | torch.device = "cpu") -> LCDMProblem:
        return (LCDMProblem if self.plan is None else NetworkProblem)(self, data, torch.device(device))

    def __repr__(self) -> str:
        rules = "+".join(dict.fromkeys(rule.name for rule in self.rules))
        kind = "hard " if isinstance(self.structure, Network) and self.structure.hard else ""
        edges = ", " + counted(len(self.edges), f"{kind}edge") if self.hierarchy.edges else ""
        return (
            f"LCDM({self.qmatrix.in_words()}, rule={rules}, "
            f"structure={self.structure.name}{edges}, {'monotone' if self.monotone else 'unconstrained'})"
        )


def item_rules(given: Any, q: QMatrix) -> list[Rule]:
    """One rule for each item; equal rules are one object."""
    if isinstance(given, Mapping | pd.Series):
        named = dict(given)
        found = positions(named, q.items)
        if (found < 0).any():
            unknown = [item for item, j in zip(named, found, strict=True) if j < 0]
            raise DataError(f"rule names item {listed(unknown)}, which the Q-matrix lacks. Correct the name.")
        by_position = dict(zip(found, named.values(), strict=True))
        given = [by_position.get(j, "lcdm") for j in range(len(q.items))]
    elif isinstance(given, str) or not isinstance(given, Sequence):
        return [resolve(given, Rule, RULES, "rule")] * len(q.items)
    if len(given) != len(q.items):
        raise DataError(f"rule lists {len(given)} rules for {len(q.items)} items. Give one for each item.")
    distinct: list[Rule] = []
    rules = [resolve(rule, Rule, RULES, "rule") for rule in given]
    for rule in rules:
        if rule not in distinct:
            distinct.append(rule)
    return [distinct[distinct.index(rule)] for rule in rules]
