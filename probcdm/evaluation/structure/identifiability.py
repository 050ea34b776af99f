"""What a Q-matrix can and cannot tell apart, before any answers are fitted."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from probcdm.data import QMatrix, read_hierarchy, read_qmatrix
from probcdm.data.labels import listed
from probcdm.data.steps import compiled
from probcdm.marginal.patterns import MAX_PATTERNS, admissible, ancestry, distinct_rows, equal_columns
from probcdm.models.lcdm.items.groups import MAX_GROUPS
from probcdm.models.lcdm.items.rules import DINA, DINO
from probcdm.models.lcdm.model import item_rules

LEVELS = ["problem", "caution", "ok"]
BROAD = 5  # attributes in one item
Findings = Iterator[tuple[str, str, str]]


def check_qmatrix(q: Any, hierarchy: Any = None, rule: Any = "lcdm") -> pd.DataFrame:
    """Check that the items can tell mastery patterns apart, and pin down an LCDM's parameters.

    Parameters
    ----------
    q : QMatrix, or anything that ``read_qmatrix`` takes
    hierarchy : Hierarchy, or anything that ``read_hierarchy`` takes, optional
        Hard prerequisites.
    rule : str, Rule, or a mapping or sequence of them
        As for ``LCDM``.

    Returns
    -------
    pandas.DataFrame
        A row for each finding, the gravest first: ``level`` ("problem", "caution" or "ok"), the name of the
        ``check``, and a ``message`` in plain words.
    """
    steps = compiled(read_qmatrix(q))
    # Steps of an item that need the same attributes count once.
    kept = np.sort(distinct_rows(np.column_stack([steps.owner, steps.matrix]))[0])
    q, hierarchy = QMatrix(steps.items[kept], steps.attributes, steps.matrix[kept]), read_hierarchy(hierarchy).on(steps)
    ancestors = ancestry(q.shape[1], hierarchy.indices(q.attributes) if hierarchy.edges else np.zeros((0, 2)))
    each = item_rules(rule, steps)
    rules = [each[j] for j in steps.owner[kept]]
    gate = np.array([isinstance(rule, DINA) for rule in rules])  # such items have only two groups
    either = np.array([isinstance(rule, DINO) for rule in rules])
    findings = [*_coverage(q), *_twins(q, ancestors, gate), *_completeness(q, ancestors, gate, either)]
    if (q.matrix.sum(axis=0) >= 3).all():
        findings += _gate_identifiability(q, ancestors) if gate.all() else _generic_identifiability(q)
    findings += _size(q, ancestors, gate)
    return pd.DataFrame(sorted(findings, key=lambda row: LEVELS.index(row[0])), columns=["level", "check", "message"])


def _coverage(q: QMatrix) -> Findings:
    counts = q.matrix.sum(axis=0)
    for count, level, message in (
        (0, "problem", "No item measures {}, so no answer shows who has mastered it. Add items, or remove it."),
        (1, "problem", "Only one item measures {}, so mastery cannot be told from a lucky guess. Use three or more."),
        (2, "caution", "Only two items measure {}, so the results lean on other attributes. Use three or more."),
    ):
        if (names := q.attributes[counts == count]).size:
            yield level, "coverage", message.format(("each of " if len(names) > 1 else "") + listed(names))
    if (counts >= 3).all():
        yield "ok", "coverage", "Every attribute is measured by at least three items."


def _twins(q: QMatrix, ancestors: np.ndarray, gate: np.ndarray) -> Findings:
    sets = [same for same in equal_columns(q.matrix) if q.matrix[:, same[0]].any()]
    if sets:
        ordered = all(ancestors[np.ix_(same, same)].sum() == len(same) * (len(same) - 1) // 2 for same in sets)
        more = f" The same holds for {len(sets) - 1} more sets of attributes." if len(sets) > 1 else ""
        yield (
            "caution" if ordered and not gate.all() else "problem",
            "separation",
            f"{listed(q.attributes[sets[0]])} are needed by exactly the same items, so the answers cannot show "
            f"which of them a student lacks.{more} Merge them, or add items that need one without the other.",
        )


def _completeness(q: QMatrix, ancestors: np.ndarray, gate: np.ndarray, either: np.ndarray) -> Findings:
    """An attribute shows on its own in an item whose other attributes are its prerequisites (DINO: dependants)."""
    needs = sparse.csr_array(q.matrix, dtype=np.float32)
    implied = np.where(either[:, None], needs @ ancestors, needs @ ancestors.T)
    alone = (q.matrix & (implied == q.matrix.sum(axis=1, keepdims=True) - 1)).any(axis=0)
    hidden, graded = ~alone & q.matrix.any(axis=0), q.matrix[~gate].any(axis=0)
    aside = " (apart from what the hierarchy implies)" if ancestors.any() else ""
    for level, which, effect in (
        ("problem", hidden & ~graded, "Under this rule, some students who differ in mastery will answer alike."),
        ("caution", hidden & graded, "Mastery must be worked out from mixed items, which is less certain."),
    ):
        if which.any():
            yield (
                level,
                "completeness",
                f"No item measures {listed(q.attributes[which])} alone{aside}. {effect} Add an item that needs "
                "just that attribute.",
            )
    if alone.all():
        yield (
            "ok",
            "completeness",
            f"Each attribute has an item of its own{aside}: all mastery patterns can be told apart.",
        )


def _gate_identifiability(q: QMatrix, ancestors: np.ndarray) -> Findings:
    """With one own item for each attribute set aside, the other items must differ between attributes."""
    own = q.matrix & (q.matrix.sum(axis=1, keepdims=True) == 1)
    if not own.any(axis=0).all():
        return
    if sets := equal_columns(np.delete(q.matrix, own.argmax(axis=0), axis=0)):
        yield (
            "caution" if ancestors.any() else "problem",
            "identifiability",
            f"Apart from one item each, {listed(q.attributes[sets[0]])} are needed by the same items, so different "
            "guess and slip rates explain the answers equally well. Add an item that needs one without the other.",
        )
    else:
        yield "ok", "identifiability", "With enough students, the answers settle every item's guess and slip rates."


def _generic_identifiability(q: QMatrix) -> Findings:
    """It is enough that each attribute gets two items to itself, and that the items left over cover them all."""
    cost = sparse.csr_array(q.matrix.T * q.matrix.sum(axis=1), dtype=float)  # spares the items that cover most
    if csgraph.structural_rank(cost) < q.shape[1]:
        yield (
            "problem",
            "identifiability",
            "Some attributes share fewer items than there are of them, so many different results explain the "
            "answers equally well. Add items, or merge attributes.",
        )
        return
    twice, thrice = (sparse.vstack([cost] * copies, "csr") for copies in (2, 3))
    settled = csgraph.structural_rank(thrice) == thrice.shape[0]
    if not settled and csgraph.structural_rank(twice) == twice.shape[0]:
        settled = np.delete(q.matrix, csgraph.min_weight_full_bipartite_matching(twice)[1], axis=0).any(axis=0).all()
    if settled:
        yield "ok", "identifiability", "There are enough different items to settle the model, given enough students."
    else:
        yield (
            "caution",
            "identifiability",
            "The attributes share so few items that different results may explain the answers equally well. Aim "
            "for three times as many items as attributes, spread evenly.",
        )


def _size(q: QMatrix, ancestors: np.ndarray, gate: np.ndarray) -> Findings:
    broad = np.flatnonzero((q.matrix.sum(axis=1) >= BROAD) & ~gate)
    huge = [j for j in broad if admissible(ancestors[np.ix_(q.matrix[j], q.matrix[j])], MAX_GROUPS) is None]
    for level, items, effect in (
        ("problem", huge, "too many attributes for this rule"),
        ("caution", np.setdiff1d(broad, huge).astype(int), f"{BROAD} or more attributes, which takes many students"),
    ):
        if len(items):
            yield level, "size", f"Item {listed(q.items[items])} needs {effect}. List fewer, or use the rule 'dina'."
    # Attributes with equally many prerequisites cannot depend on each other, so all their mixes occur.
    if 2 ** int(np.bincount(ancestors.sum(axis=1)).max()) > MAX_PATTERNS:
        yield (
            "caution",
            "size",
            f"{q.shape[1]} attributes make too many mastery patterns to list. Use HierCDF, or an LCDM with the "
            "structure 'network'.",
        )
