"""The monotone M-step of free success probabilities: a weighted isotonic regression on each item's groups."""

from __future__ import annotations

from collections import defaultdict

import numpy as np
import torch
from torch import Tensor

from probcdm.models.lcdm.items.groups import Groups, Lattice
from probcdm.models.lcdm.items.padding import padded, ranges, spare
from probcdm.numerics import isotonic
from probcdm.numerics.newton import solve_quadratic

STEADY = 1e-6  # a slight pull toward the previous value keeps empty groups determined, and moves no maximum


def _corners(lattice: Lattice) -> np.ndarray | None:
    """(G,) each group as a subset of a few things, in the same order; None if it takes more."""
    if len(lattice) <= 2:
        return np.arange(len(lattice))
    if lattice.flat or lattice.bits.shape[1] > isotonic.MOST:
        return None
    return lattice.bits @ 2 ** np.arange(lattice.bits.shape[1])


class _Narrow:
    """Items whose groups lie on the corners of a square or a cube."""

    def __init__(self, groups: Groups, items: list[int], corners: dict[Lattice, np.ndarray], n: int) -> None:
        sizes, corner = groups.sizes[items], np.concatenate([corners[groups.lattices[j]] for j in items])
        corner += np.repeat(np.arange(len(items)) << n, sizes)
        own = np.arange(len(corner)) + np.repeat(groups.starts[items] - sizes.cumsum() + sizes, sizes)
        at = np.full(len(items) << n, len(groups))
        at[corner] = own
        self.at, self.solve = torch.as_tensor(at, device=groups.device), isotonic.Isotonic(n, groups.device)
        self.shape = 2, -1, len(items), 2**n

    def __call__(self, tallies: Tensor, previous: Tensor) -> Tensor:
        return self.solve(tallies.index_select(2, self.at).view(self.shape))


class _Wide:
    """Any other items, padded to one shape, as quadratic programs."""

    def __init__(self, groups: Groups, items: list[int]) -> None:
        lattices = [groups.lattices[j] for j in items]
        rises = {own: np.diff(np.eye(len(own))[own.steps], axis=1)[:, 0] for own in set(lattices)}
        self.rises = padded([rises[own] for own in lattices], 0, groups.device)  # (I, E, G)
        self.at = ranges(groups.starts[items], groups.sizes[items], len(groups), groups.device).flatten()

    def __call__(self, tallies: Tensor, previous: Tensor) -> Tensor:
        rises, size = self.rises.repeat(len(previous), 1, 1), self.rises.shape[2]
        right, seen, before = torch.cat([tallies, spare(previous)[None]]).index_select(2, self.at).view(3, -1, size)
        total = seen.sum(1, keepdim=True)
        curvature, pull = (seen / total + STEADY).diag_embed(), (right / total).add_(before, alpha=STEADY)
        slack = rises.bmm(before.unsqueeze(2)).squeeze(2)
        return solve_quadratic(curvature, pull, rises, torch.zeros_like(slack), slack <= 1e-12)


class Monotone:
    """Success probabilities that never fall from a group to one above it."""

    def __init__(self, groups: Groups) -> None:
        corners = {own: found for own in set(groups.lattices) if (found := _corners(own)) is not None}
        things = {own: max(2, int(found.max()).bit_length()) for own, found in corners.items()}
        by_size = defaultdict(list)
        for j, own in enumerate(groups.lattices):
            by_size[things.get(own) or max(4, (len(own) - 1).bit_length())].append(j)
        self.kinds = [
            _Narrow(groups, items, corners, n) if n <= isotonic.MOST else _Wide(groups, items)
            for n, items in by_size.items()
        ]
        # Padding is numbered after every group, so it sorts last.
        self.places = torch.cat([kind.at for kind in self.kinds]).argsort()[: len(groups)]

    def __call__(self, right: Tensor, seen: Tensor, previous: Tensor) -> Tensor:
        """(P, G) from the right answers and all answers of each group, and the previous probabilities."""
        tallies = spare(torch.stack([right, seen]))
        found = [kind(tallies, previous).view(len(previous), -1) for kind in self.kinds]
        return torch.cat(found, 1).index_select(1, self.places)
