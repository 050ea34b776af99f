"""What follows from an LCDM's declaration alone: its patterns, its items' groups, and how it is summed out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from probcdm.data import Hierarchy, QMatrix
from probcdm.data.labels import listed, positions
from probcdm.data.steps import Steps
from probcdm.errors import DataError
from probcdm.marginal.elimination.layout import Layout
from probcdm.marginal.elimination.marginaliser import Elimination
from probcdm.marginal.elimination.plan import MAX_WIDTH, MEASURED_WIDTH, Plan, TooDense
from probcdm.marginal.enumeration.classes import Classes
from probcdm.marginal.enumeration.marginaliser import Enumeration
from probcdm.marginal.families import Families, direct
from probcdm.marginal.patterns import MAX_PATTERNS, admissible, ancestry, bit_table, distinct_rows, pattern_names
from probcdm.marginal.protocols import Marginaliser, Roster
from probcdm.models.anchors import anchor_rows
from probcdm.models.base import Model, resolve
from probcdm.models.lcdm.items.anchors import FixedPart, anchored_success, tabled_success
from probcdm.models.lcdm.items.choices import Distractor, nearest_option
from probcdm.models.lcdm.items.groups import MAX_GROUPS, Grades, Groups, Lattice
from probcdm.models.lcdm.items.part import ItemPart
from probcdm.models.lcdm.items.rules import RULES, LogLinearRule, Rule
from probcdm.models.lcdm.structures.base import PatternSpace, PopulationPart, Structure
from probcdm.models.lcdm.structures.graphical import Graphical

MAX_CELLS = 2**25  # patterns times items
DISTRACTOR = Distractor()
FEW_PATTERNS = 2**9  # a network with no more is always enumerated


class Design(Model):
    """The items of each rule form a part, as do the anchors. The groups of all parts lie end to end.

    Attributes
    ----------
    ancestors : numpy.ndarray
        (K, K) the prerequisites that rule patterns out, which soft edges do not.
    network, families, plan
        A network as matched to the Q-matrix, the layout of its tables, and its plan if it is not enumerated.
    rules, item_rules : list of Rule
        For each row of the Q-matrix, and for each of the user's items.
    part_items : list of list of int
    starts : numpy.ndarray
        (J,) each item's first group.
    """

    def __init__(
        self,
        q: QMatrix,
        rules: list[Rule],
        structure: Structure,
        hierarchy: Hierarchy,
        monotone: bool,
        anchors: pd.DataFrame | None,
    ) -> None:
        network = None
        if isinstance(structure, Graphical):
            network, hierarchy = structure.matched(q, hierarchy)
        hierarchy, wrong = hierarchy.on(q), q.distractors if isinstance(q, Steps) else np.zeros(len(rules), dtype=bool)
        self.item_rules, rules = rules, [DISTRACTOR if own else rules[j] for j, own in zip(q.owner, wrong, strict=True)]
        self.qmatrix, self.rules, self.structure, self.hierarchy = q, rules, structure, hierarchy
        self.monotone, self.anchors, (n_items, n_attributes) = monotone, anchors, q.shape
        self.edges = hierarchy.indices(q.attributes) if hierarchy.edges else np.zeros((0, 2), dtype=np.int64)
        self.network, hard = network, network is None or network.hard
        self.n_edges = len(self.edges) - len(q.ladders)  # the user's; those between levels come first
        self.ancestors = ancestry(n_attributes, self.edges if hard else q.ladders)
        self._limit = min(MAX_PATTERNS, MAX_CELLS // n_items)
        self._patterns = admissible(self.ancestors, self._limit)
        self.families: Families | None = None
        self.plan: Plan | None = None
        if network is not None:
            self.families = Families(
                n_attributes, direct(self.edges, self.ancestors) if hard else self.edges, len(q.ladders)
            )
            self.plan = self._plan(network, self.families)
        if self.plan is None and not self.listable:
            raise DataError(
                f"{self._too_many}, too many to hold. Use structure='network' (--structure network), which is exact "
                "and lists no patterns; its edges are soft, or hard with probcdm.models.Network(hard=True). Or use "
                "HierCDF (--model hiercdf), or a hierarchy that rules more patterns out."
            )
        self.lattices = self._lattices()
        self.fixed = self._fixed()
        members: dict[int | None, list[int]] = {}
        for j, rule in enumerate(rules):
            members.setdefault(None if j in self.fixed else id(rule), []).append(j)
        self.part_items = list(members.values())
        order = np.concatenate(self.part_items)
        sizes = np.array([len(self.lattices[j]) for j in order])
        self.starts, self.n_groups = (np.cumsum(sizes) - sizes)[np.argsort(order)], int(sizes.sum())

    def _plan(self, network: Graphical, families: Families) -> Plan | None:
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
            raise DataError(_too_dense(dense, self.qmatrix, families)) from None
        return plan if plan.cells * network.abilities < 2 * listing else None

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

    def _codes(self, row: int) -> np.ndarray | None:
        """(options, k) of this row's attributes, those that each coded option implies; most first."""
        q = self.qmatrix
        codes = q.coded(row) if isinstance(q, Steps) else None
        return None if codes is None else (codes | codes @ self.ancestors)[:, q.matrix[row]]

    def _groups(self, rows: list[int], device: torch.device) -> Groups:
        q, groups = self.qmatrix, Groups(self.qmatrix.matrix[rows], [self.lattices[j] for j in rows], device)
        if isinstance(q, Steps):
            item, bar = q.owner[rows], groups.tensor(q.bars[rows])
            if (graded := ~bar.isnan()).any():
                fresh = ~graded | (groups.tensor(np.diff(item, prepend=-1)) != 0)
                first = (fresh * torch.arange(len(rows), device=device)).cummax(0).values
                floor, gain = groups.tensor((q.scores[:, 0] / q.full_marks)[item]), groups.tensor(q.gains[rows])
                groups.grades = Grades(
                    graded, first, bar.nan_to_num(0.5).logit(), floor * graded, gain.where(graded, 1)
                )
            groups.choices = [(self._codes(r), r - q.first[j], q.sizes[j] + 1) for r, j in zip(rows, item, strict=True)]
        return groups

    def names(self, patterns: np.ndarray) -> list[str]:
        """Such as "101": a digit for each attribute, which is its level."""
        return pattern_names(patterns if self.qmatrix.levels is None else self.qmatrix.as_levels(patterns))

    def _lattices(self) -> list[Lattice]:
        known: dict[tuple[bytes | int, bytes], Lattice | None] = {}
        lattices = []
        for row, (item, needs) in enumerate(zip(self.qmatrix.items, self.qmatrix.matrix, strict=True)):
            ancestors, rule, codes = self.ancestors[needs][:, needs], self.rules[row], self._codes(row)
            free = rule is DISTRACTOR or (isinstance(rule, LogLinearRule) and rule.order is None)
            reduce = partial(nearest_option, codes) if codes is not None and free else rule.reduce
            key = codes.tobytes() if codes is not None and free else id(rule), ancestors.tobytes()
            lattice = known[key] = known.get(key) or Lattice.of(ancestors, reduce, flat=codes is not None and free)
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
            (j,) = anchor_rows(pd.Index([item]), self.qmatrix)
            fixed[j] = anchored_success(item, rows, self.rules[j], self.lattices[j], self.needed(j))
        for j, chances in ({} if self.network is None else self.network.item_chances()).items():
            item, group = str(self.qmatrix.items[j]), self.groups_on(j, bit_table(len(self.needed(j))))
            if j in fixed:
                raise DataError(f"Item {item!r} is both an anchor and a node of the network. Remove it from one.")
            fixed[j] = tabled_success(item, chances, group, self.rules[j], self.lattices[j])
        return dict(sorted(fixed.items()))

    def needed(self, item: int) -> list[str]:
        """The names of the attributes that the item at this position needs."""
        return [str(name) for name in self.qmatrix.attributes[self.qmatrix.matrix[item]]]

    def groups_on(self, item: int, patterns: np.ndarray) -> np.ndarray:
        """The item's group for patterns (C, k) of its attributes. One that lacks a prerequisite does not count."""
        needs = np.flatnonzero(self.qmatrix.matrix[item])
        return self.lattices[item].locate(patterns & ~(~patterns @ self.ancestors[np.ix_(needs, needs)].T))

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

    @cached_property
    def _classes(self) -> tuple[np.ndarray, np.ndarray]:
        first, classes = distinct_rows(self.local_groups)
        return (first, classes) if len(first) < len(classes) else (np.arange(len(first)),) * 2

    @property
    def classes(self) -> np.ndarray:
        """(patterns,) the class of each. Those of a class fall in the same group on every item."""
        return self._classes[1]

    def groups_of(self, item: int) -> slice:
        """Where an item's groups lie among those of all items."""
        return slice(self.starts[item], self.starts[item] + len(self.lattices[item]))

    def bind_items(self, device: torch.device) -> list[tuple[Groups, ItemPart]]:
        bound, names = [], []
        for items in self.part_items:
            groups = self._groups(items, device)
            if items[0] in self.fixed:
                part: ItemPart = FixedPart(groups, np.concatenate(list(self.fixed.values())))
            else:
                names.append(name := self.rules[items[0]].name)
                site = f"{name}{names.count(name)}" if names.count(name) > 1 else name
                part = self.rules[items[0]].bind(groups, self.monotone, site)
            bound.append((groups, part))
        return bound

    def bind_classes(self, device: torch.device) -> Classes:
        member = self.local_groups[self._classes[0]] + self.starts
        return Classes(self.patterns, self.classes, member, self.n_groups, self.edges, device)

    def bind_population(self, roster: Roster, device: torch.device) -> tuple[PopulationPart, Marginaliser]:
        """The structure's part, and the marginaliser that takes its table."""
        if self.plan is None:
            space = PatternSpace(self.patterns, self.classes, self.ancestors, device, self.families, len(roster))
            return (self.network or self.structure).bind(space), Enumeration(self.bind_classes(device), roster)
        assert self.network is not None and self.families is not None
        part = self.network.tables(self.families, device)
        return part, Elimination(Layout(self.plan, self.families, self._member, self.n_groups, part.log_mass), roster)

    @cached_property
    def _member(self) -> list[np.ndarray]:
        assert self.plan is not None
        scopes = (self.plan.scopes[self.plan.n_families + leaf] for leaf in self.plan.leaf_of)
        return [
            self.starts[j] + self.groups_on(j, bit_table(len(scope))[:, np.argsort(scope)])
            for j, scope in enumerate(scopes)
        ]


def _too_dense(dense: TooDense, q: QMatrix, families: Families) -> str:
    """The refusal, which names the items and edges that tie most of the core together."""
    core, causes = np.isin(np.arange(len(families)), list(dense.core)), []
    tied = q.matrix[:, core].sum(axis=1)
    items = [j for j in np.argsort(-tied, kind="stable") if tied[j] > 1]
    if items:
        causes.append(f"item {listed(q.items[items])}")
    inside = {k: [j for j in families.parents[k] if core[j]] for k in range(len(families))}
    children = sorted((k for k, own in inside.items() if len(own) + core[k] > 1), key=lambda k: -len(inside[k]))
    if children:
        causes.append(
            "edge " + listed([f"{q.attributes[j]} -> {q.attributes[k]}" for k in children for j in inside[k]])
        )
    return (
        f"The network is too dense for exact inference: its width is {'over ' * (dense.width > MEASURED_WIDTH)}"
        f"{min(dense.width, MEASURED_WIDTH)}, and the limit is {MAX_WIDTH}. {len(dense.core)} attributes are tied "
        f"together, most of all by {' and by '.join(causes)}. Give such items fewer attributes, or drop such "
        "edges; or use HierCDF (--model hiercdf), which takes any graph."
    )


def item_rules(given: Any, q: QMatrix) -> list[Rule]:
    """One rule for each of the user's items; equal rules are one object."""
    q = q.by_item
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
    rules = []
    for rule in (resolve(rule, Rule, RULES, "rule") for rule in given):
        # Two instances of a class are one rule if they are equal, or have no settings.
        alike = (r for r in distinct if r == rule or (type(r) is type(rule) and not vars(r) and not vars(rule)))
        if (same := next(alike, None)) is None:
            distinct.append(rule)
        rules.append(same or rule)
    return rules
