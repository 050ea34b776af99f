"""Rules whose success probability is a link of a sum of effects (Eq. 2 and 3 of the PSO paper)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probcdm.marginal.protocols import log_chances
from probcdm.models.lcdm.items import pooling
from probcdm.models.lcdm.items.group_prior import GroupBeta
from probcdm.models.lcdm.items.groups import Groups, Lattice
from probcdm.models.lcdm.items.padding import padded, ranges, spare
from probcdm.models.lcdm.items.part import EDGE, ItemPart
from probcdm.numerics.newton import newton_step
from probcdm.numerics.polytope import Polytope, SparseRows
from probcdm.program.parts import TRACE
from probcdm.program.sites import Values


@dataclass(frozen=True)
class Link:
    forward: Callable[[Tensor], Tensor]
    inverse: Callable[[Tensor], Tensor]
    slope: Callable[[Any], Any]  # of the inverse, in terms of the probability
    low: float = -np.inf
    high: float = np.inf


LINKS = {
    "logit": Link(lambda p: p.logit(EDGE), torch.sigmoid, lambda p: p * (1 - p)),
    "identity": Link(lambda p: p, lambda x: x, lambda p: p**0, 1e-6, 1 - 1e-6),
    "log": Link(lambda p: p.clamp(min=EDGE).log(), torch.exp, lambda p: p, high=-1e-6),
}


def effects(lattice: Lattice, order: int | None = None) -> tuple[list[tuple[int, ...]], np.ndarray]:
    """The distinct effects of up to ``order`` attributes, and the (G, D) table of the groups they reach."""
    if order is None:
        return [tuple(np.flatnonzero(bits)) for bits in lattice.bits], lattice.contains.astype(float)
    found: dict[bytes, tuple[int, ...]] = {}
    for size in range(order + 1):
        for subset in combinations(range(lattice.bits.shape[1]), size):
            found.setdefault(lattice.bits[:, subset].all(axis=1).tobytes(), subset)
    # An effect follows every effect that reaches more groups, so that its bounds depend on those alone.
    columns = sorted(found, key=lambda column: -sum(column))
    table = np.stack([np.frombuffer(column, dtype=bool) for column in columns], axis=1)
    return [found[column] for column in columns], table.astype(float)


def limits_of(lattice: Lattice, design: np.ndarray, low: float, high: float, monotone: bool) -> tuple[np.ndarray, ...]:
    """(A, b) of ``A x >= b``: the link's range, and no fall from a group to one above it."""
    lowest, highest = (design[:1], design[-1:]) if monotone and len(design.T) < len(design) else (design, design)
    rises = design[lattice.steps[:, 1]] - design[lattice.steps[:, 0]] if monotone else design[:0]
    if len(design.T) < len(design):  # reduced rules repeat themselves, and bound each effect by the top
        rises = np.unique(rises, axis=0)
        highest = design
    a = np.concatenate([rises, lowest, -highest])
    b = np.concatenate([np.zeros(len(rises)), np.full(len(lowest), low), np.full(len(highest), -high)])
    return a[np.isfinite(b)], b[np.isfinite(b)]


@dataclass(frozen=True)
class _Bucket:
    """Items of like size, padded to one shape. Padding indexes a spare cell after the last."""

    groups: Tensor  # (I, G)
    coefficients: Tensor  # (I, D)
    design: Tensor  # (I, G, D)
    a: Tensor  # (I, E, D)
    b: Tensor  # (I, E)


class LinearPart(ItemPart):
    """Coefficients of effects under a link; the M-step is a constrained Fisher-scoring step."""

    _pooled: Tensor | None = None

    def __init__(
        self,
        site: str,
        groups: Groups,
        link: str,
        order: int | None,
        monotone: bool,
        pseudo_counts: Tensor,
        learns: bool,
    ) -> None:
        self.site, self.groups, self.link, self.monotone = site, groups, LINKS[link], monotone
        kinds = {lattice: self._describe(lattice, order) for lattice in set(groups.lattices)}
        self.designs = [kinds[lattice][0] for lattice in groups.lattices]
        self.limits = [(kinds[lattice][1], kinds[lattice][2]) for lattice in groups.lattices]
        self.widths = np.array([design.shape[1] for design in self.designs])
        # The prior is worth the same for each coefficient, however many groups share it.
        self.worth, self.learns = groups.tensor(np.repeat(self.widths / groups.sizes, groups.sizes)), learns
        self.support = Polytope(self.limits, groups.device, probabilities=self.exact)
        self.trace = TRACE * (pseudo_counts * self.worth).clamp(min=0.1)
        self._set_prior(pseudo_counts, tilted=False)

    def _set_prior(self, pseudo_counts: Tensor, tilted: bool) -> None:
        at_mode = pseudo_counts * self.worth
        self.tilted, self.pseudo_counts = tilted, at_mode - float(tilted)
        self.added = {False: self.trace, True: self.trace + at_mode}
        self.priors = {self.site: GroupBeta(self.pseudo_counts, self._probability, self.support, self.groups.item)}

    def learn(self, counts: Tensor, eases: tuple[float, float], last: bool) -> Values:
        self._pooled = pooling.learn(counts[0], self.groups, eases, self._pooled)
        pooled = self._pooled if last else pooling.loose(self._pooled)
        self.hold(found := {f"{self.site}_prior": pooling.pseudo_counts(pooled, counts[0], self.groups)})
        return found

    def hold(self, learnt: Values) -> None:
        if (pseudo_counts := learnt.get(f"{self.site}_prior")) is not None:
            self._set_prior(pseudo_counts, tilted=self.exact)

    def tilt(self, values: Values) -> Tensor | float:
        return self.log_table(values).sum((1, 2)) if self.tilted else 0.0

    def _describe(self, lattice: Lattice, order: int | None) -> tuple[np.ndarray, ...]:
        design = effects(lattice, order)[1]
        return design, *limits_of(lattice, design, self.link.low, self.link.high, self.monotone)

    @cached_property
    def _sum(self) -> SparseRows:
        return SparseRows.block_diagonal(self.designs, self.groups.device)

    def _probability(self, coefficients: Tensor) -> Tensor:
        return self.link.inverse(self._sum(coefficients))

    def probabilities(self, values: Values) -> Tensor:
        return self._probability(values[self.site])

    def _bucket(self, items: np.ndarray) -> _Bucket:
        device, sizes, widths = self.groups.device, self.groups.sizes, self.widths
        return _Bucket(
            ranges(self.groups.starts[items], sizes[items], sizes.sum(), device),
            ranges((np.cumsum(widths) - widths)[items], widths[items], widths.sum(), device),
            padded([self.designs[i] for i in items], 0, device),
            padded([self.limits[i][0] for i in items], 0, device),
            padded([self.limits[i][1] for i in items], -1, device),
        )

    @cached_property
    def buckets(self) -> list[_Bucket]:
        rank = np.ceil(np.log2(np.maximum(self.groups.sizes, 16)))
        return [self._bucket(np.flatnonzero(rank == r)) for r in np.unique(rank)]

    def _with_prior(self, counts: Tensor, prior: bool) -> Tensor:
        return counts + self.added[prior]

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        counts, result = spare(self._with_prior(counts, prior)), spare(values[self.site])
        for bucket in self.buckets:
            own = counts[..., bucket.groups].movedim(-3, -2)  # (P, I, 2, G)
            result[..., bucket.coefficients] = self._score(bucket, result[..., bucket.coefficients], own)
        return {self.site: result[..., :-1]}

    def _score(self, bucket: _Bucket, x: Tensor, counts: Tensor) -> Tensor:
        def probability(x: Tensor) -> Tensor:
            return self.link.inverse(torch.einsum("...id,igd->...ig", x, bucket.design))

        def objective(x: Tensor) -> Tensor:
            return (counts * log_chances(probability(x))).sum((-2, -1))

        p = probability(x).clamp(EDGE, 1 - EDGE)
        right, wrong = counts.unbind(-2)
        slope = self.link.slope(p)
        rate = slope / (p * (1 - p))
        gradient = torch.einsum("...ig,igd->...id", (right * (1 - p) - wrong * p) * rate, bucket.design)
        if self.link is LINKS["logit"]:
            weight = (right + wrong) * slope
        else:  # observed curvature: the expected one is infinite at a bound and would hold an estimate there
            weight = wrong * slope / (1 - p) ** 2 + (right / p**2 if self.link is LINKS["identity"] else 0)
        information = bucket.design.mT @ (weight.unsqueeze(-1) * bucket.design)
        return newton_step(objective, x, gradient, information, (bucket.a, bucket.b) if bucket.b.numel() else None)
