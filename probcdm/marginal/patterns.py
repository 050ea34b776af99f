"""Attribute patterns that a hierarchy admits, generated without visiting the others."""

from __future__ import annotations

import networkx as nx
import numpy as np

MAX_PATTERNS = 2**16


def ancestry(n_attributes: int, edges: np.ndarray) -> np.ndarray:
    """Booleans (K, K): entry [k, j] says that j is a direct or indirect prerequisite of k."""
    ancestors = np.zeros((n_attributes, n_attributes), dtype=bool)
    if len(edges):
        graph = nx.DiGraph(edges.tolist())
        for child in nx.topological_sort(graph):
            parents = list(graph.predecessors(child))
            ancestors[child] = ancestors[parents].any(axis=0)
            ancestors[child, parents] = True
    return ancestors


def admissible(ancestors: np.ndarray, limit: int = MAX_PATTERNS) -> np.ndarray | None:
    """Patterns (C, K) that master no attribute without its prerequisites; None if over ``limit``."""
    patterns = np.zeros((1, len(ancestors)), dtype=bool)
    for k in np.argsort(ancestors.sum(axis=1), kind="stable"):  # prerequisites come first
        ready = patterns[:, ancestors[k]].all(axis=1)
        if len(patterns) + ready.sum() > limit:
            return None
        grown = patterns[ready]
        grown[:, k] = True
        patterns = np.concatenate([patterns, grown])
    return patterns[np.lexsort(patterns.T[::-1])]


def bit_table(n: int) -> np.ndarray:
    """(2^n, n): every pattern of n attributes, counting in binary with the first attribute highest."""
    return (np.arange(2**n)[:, None] >> np.arange(n)[::-1] & 1).astype(bool)


def pattern_names(patterns: np.ndarray) -> list[str]:
    """Strings such as "101"."""
    digits = np.ascontiguousarray(patterns + np.uint8(ord("0")), dtype=np.uint8)
    return digits.view(f"S{patterns.shape[1]}").ravel().astype(str).tolist()


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The position of one copy of each distinct row, and for each row the number of its copy."""
    rows = np.ascontiguousarray(rows)
    keys = rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first, inverse


def equal_columns(matrix: np.ndarray) -> list[np.ndarray]:
    """The sets of columns that are equal."""
    copy = distinct_rows(matrix.T)[1] if len(matrix) else np.zeros(matrix.shape[1], dtype=int)
    return [np.flatnonzero(copy == k) for k in np.flatnonzero(np.bincount(copy) > 1)]
