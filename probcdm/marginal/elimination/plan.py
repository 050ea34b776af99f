"""The order in which a network's attributes are summed out, planned once from its graph."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probcdm.marginal.families import Families
from probcdm.marginal.patterns import bit_table, distinct_rows

MAX_WIDTH = 14  # the widest table has 2^15 cells for each student and ability
MEASURED_WIDTH = 200  # a graph is not followed beyond this
RESCALE_AFTER = 4  # factors multiplied together

Scope = tuple[int, ...]


@dataclass
class TooDense(Exception):
    """The graph's width, and the attributes that could not be summed out within the limit."""

    width: int
    core: set[int]


def elimination_order(n_attributes: int, scopes: Sequence[Sequence[int]]) -> list[int]:
    """Greedy min-fill. Of attributes that tie it takes the one with least behind it, and so ends at the centre."""
    near: list[set[int]] = [set() for _ in range(n_attributes)]
    for scope in scopes:
        for k in scope:
            near[k].update(scope)
    for k, own in enumerate(near):
        own.discard(k)
    load = [1.0] * n_attributes

    def key(k: int) -> tuple[float, float, int]:
        own = near[k]
        fill = len(own) + 1e6 if len(own) > MAX_WIDTH else sum(len(own - near[j]) - 1 for j in own)
        return fill, load[k], k

    keys = {k: key(k) for k in range(n_attributes)}
    heap, order, width = sorted(keys.values()), [], 0
    core: set[int] = set()
    while keys:
        found = heapq.heappop(heap)
        if keys.get(k := found[2]) != found:
            continue
        own, width = near[k], max(width, len(near[k]))
        if width > MAX_WIDTH:
            core = core or set(keys)
            if width > MEASURED_WIDTH or width >= len(keys) - 1:
                raise TooDense(width, core)
        del keys[k]
        order.append(k)
        changed = set(own)
        for j in own:
            before = len(near[j])
            near[j] |= own
            near[j] -= {j, k}
            load[j] += load[k] / len(own)
            if len(near[j]) >= before and not core:  # it gained a link, which its neighbours need not fill
                changed |= near[j]
        for j in changed:
            keys[j] = key(j)
            heapq.heappush(heap, keys[j])
    return order


@dataclass(frozen=True)
class Step:
    """The product of one or two factors over ``scope``. If it ``sums``, the first attribute is summed out.

    ``shapes`` has, for each input, a 2 for each attribute of the scope that it holds and a 1 for the others.
    """

    inputs: tuple[int, ...]
    shapes: tuple[tuple[int, ...], ...]
    scope: Scope
    sums: bool
    rescales: bool


class Plan:
    """A binary tree of products whose leaves are the attributes' tables and the items' answers.

    Factors are numbered: the K families, then the S distinct sets of attributes that items need (smallest
    first), then the results of the steps. Each factor's attributes are listed in the order of elimination.

    Attributes
    ----------
    scopes : list of tuple
        The attributes of every factor.
    leaf_of : numpy.ndarray
        (J,) which of the S sets each item needs.
    table_order : numpy.ndarray
        (2R,) the cells of :class:`Families`, family by family in the layout of the scopes.
    width, cells : int
        One less than the most attributes in a product; and the cells of all products together.

    Raises
    ------
    TooDense
    """

    def __init__(self, families: Families, q: np.ndarray) -> None:
        self.n_families = len(families)
        first, same = distinct_rows(q)
        by_size = np.argsort(q[first].sum(axis=1), kind="stable")
        self.leaf_of = np.argsort(by_size)[same]
        given = [[k, *parents] for k, parents in enumerate(families.parents)]
        given += [np.flatnonzero(q[j]).tolist() for j in first[by_size]]
        order = elimination_order(len(families), given)
        self._rank = np.argsort(order).tolist()
        self.scopes: list[Scope] = [tuple(sorted(scope, key=self._rank.__getitem__)) for scope in given]
        self.n_leaves = len(given)
        self.steps: list[Step] = []
        self._items = [0] * len(families) + np.bincount(self.leaf_of).tolist()  # behind each factor
        self._unscaled = [1] * len(given)
        self._build(order)
        self.width = max(len(step.scope) for step in self.steps) - 1
        self.cells = sum(2 ** len(step.scope) for step in self.steps)
        n_rows, tables = families.n_rows, []
        for start, own, scope in zip(families.starts, given, self.scopes, strict=False):
            place = dict(zip(own, [n_rows, *2 ** np.arange(len(own) - 1)[::-1]], strict=True))
            tables.append(start + bit_table(len(scope)) @ np.array([place[k] for k in scope]))
        self.table_order = np.concatenate(tables)

    def _build(self, order: list[int]) -> None:
        """Bucket elimination. Factors with few items behind them differ least between students, and go first."""
        buckets: dict[int | None, list[int]] = {k: [] for k in [*order, None]}
        for factor, scope in enumerate(self.scopes):
            buckets[scope[0]].append(factor)
        for k, factors in buckets.items():
            heap = sorted((self._items[factor], factor) for factor in factors)
            while len(heap) > 2:
                product = self._add((heapq.heappop(heap)[1], heapq.heappop(heap)[1]), False)
                heapq.heappush(heap, (self._items[product], product))
            if k is not None or len(heap) > 1:
                result = self._add(tuple(factor for _, factor in sorted(heap)), k is not None)
                if k is not None:
                    buckets[next(iter(self.scopes[result]), None)].append(result)

    def _add(self, inputs: tuple[int, ...], sums: bool) -> int:
        scope = tuple(sorted({k for factor in inputs for k in self.scopes[factor]}, key=self._rank.__getitem__))
        shapes = tuple(tuple(1 + (k in self.scopes[factor]) for k in scope) for factor in inputs)
        unscaled = sum(self._unscaled[factor] for factor in inputs)
        self.steps.append(Step(inputs, shapes, scope, sums, unscaled >= RESCALE_AFTER))
        self.scopes.append(scope[sums:])
        self._items.append(sum(self._items[factor] for factor in inputs))
        self._unscaled.append(1 if unscaled >= RESCALE_AFTER else unscaled)
        return len(self.scopes) - 1
