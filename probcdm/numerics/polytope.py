"""The support of parameters under linear constraints, and its bijection from the real line."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.distributions import biject_to, constraints, transform_to, transforms
from torch.nn.functional import logsigmoid

TINY = 1e-12


@dataclass(frozen=True)
class SparseRows:
    """A matrix with few entries in a row: their columns and values, padded with zeros to (rows, width)."""

    index: Tensor
    value: Tensor

    @classmethod
    def block_diagonal(cls, blocks: Sequence[np.ndarray], device: torch.device, ends_first: bool = False) -> SparseRows:
        """Each row lists its last entry first. With ``ends_first``, a block's last column counts as its second."""
        distinct = {id(block): block for block in blocks}
        width = max(1, *(int((block != 0).sum(axis=1).max(initial=0)) for block in distinct.values()))
        entries = {}
        for key, block in distinct.items():
            padded = np.concatenate([block, np.zeros((len(block), width))], axis=1)
            rank = np.arange(1.0, padded.shape[1] + 1)
            if ends_first:
                rank[block.shape[1] - 1] = 1.5
            columns = np.argsort(-rank * (padded != 0), kind="stable")[:, :width]
            entries[key] = columns, np.take_along_axis(padded, columns, axis=1)
        index, value = (np.concatenate([entries[id(block)][i] for block in blocks]) for i in (0, 1))
        rows, widths = np.array([block.shape for block in blocks]).T
        index = index * (value != 0) + np.repeat(np.cumsum(widths) - widths, rows)[:, None]
        return cls(torch.as_tensor(index, device=device), torch.as_tensor(value, device=device))

    def __call__(self, x: Tensor) -> Tensor:
        return (x[..., self.index] * self.value).sum(-1)


@dataclass(frozen=True)
class _Level:
    """Coordinates whose bounds depend on earlier levels alone. A bound is ``offset - others(x)``."""

    coordinates: Tensor  # (n,)
    others: SparseRows
    offset: Tensor
    rows: Tensor  # (2, n, most) the bounds below and above each coordinate, padded by repetition
    bounded: Tensor  # (2, n)

    @cached_property
    def enclosed(self) -> bool:
        return bool(self.bounded.all())

    def bounds(self, x: Tensor) -> tuple[Tensor, Tensor]:
        limits = (self.offset - self.others(x))[..., self.rows]
        return limits[..., 0, :, :].amax(-1), limits[..., 1, :, :].amin(-1)


class Polytope(constraints.Constraint):
    """Vectors whose blocks each satisfy ``A @ x >= b``.

    Coordinates are so ordered that any value within the bounds set by earlier ones can be completed.
    With ``probabilities``, the coordinates are themselves probabilities, and each block's last is placed
    second: the two ends of an item are best known, and should not hang on the groups between them.
    """

    event_dim = 1

    def __init__(
        self, blocks: Sequence[tuple[np.ndarray, np.ndarray]], device: torch.device, probabilities: bool = False
    ) -> None:
        self.blocks, self.device, self.probabilities = blocks, device, probabilities
        super().__init__()

    def __repr__(self) -> str:
        return f"Polytope({len(self.blocks)} blocks)"

    @cached_property
    def _rows(self) -> tuple[SparseRows, Tensor]:
        rows = SparseRows.block_diagonal([a for a, _ in self.blocks], self.device, self.probabilities)
        return rows, torch.as_tensor(np.concatenate([b for _, b in self.blocks]), device=self.device)

    def check(self, value: Tensor) -> Tensor:
        rows, bound = self._rows
        return (rows(value) >= bound - 1e-9).all(-1)

    def intervals(self, x: Tensor, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        """How far down and up each of these coordinates, one in a block, can move with the rest fixed."""
        rows, bound = self._rows
        moving = torch.zeros(x.shape[-1], dtype=x.dtype, device=x.device).index_fill_(0, coordinates, 1)
        slope = rows(moving)
        owner = (moving[rows.index] * (rows.value != 0) * rows.index).sum(-1).long().expand(*x.shape[:-1], -1)
        reach = (bound - rows(x)) / slope
        far = torch.full_like(x, torch.inf)
        down = (-far).scatter_reduce(-1, owner, reach.where(slope > 0, -torch.inf), "amax")
        up = far.scatter_reduce(-1, owner, reach.where(slope < 0, torch.inf), "amin")
        return down[..., coordinates], up[..., coordinates]

    @cached_property
    def levels(self) -> list[_Level]:
        rows, bound = self._rows
        index, value = rows.index.cpu().numpy(), rows.value.cpu().numpy()
        size = sum(a.shape[1] for a, _ in self.blocks)
        last, depth = index[:, 0], np.zeros(size, dtype=int)
        while True:
            deeper = depth.copy()
            np.maximum.at(deeper, last, ((depth[index] + 1) * (value != 0))[:, 1:].max(axis=1, initial=0))
            if (deeper == depth).all():
                break
            depth = deeper
        levels = []
        for level in range(depth.max() + 1):
            coordinates, own = np.flatnonzero(depth == level), np.flatnonzero(depth[last] == level)
            slot = (value[own, 0] < 0) * len(coordinates) + np.searchsorted(coordinates, last[own])
            count = np.bincount(slot, minlength=2 * len(coordinates))
            nth = np.minimum(np.arange(max(count.max(), 1)), np.maximum(count[:, None] - 1, 0))
            order = np.append(np.argsort(slot, kind="stable"), 0)
            table = order[(np.cumsum(count) - count)[:, None] + nth].reshape(2, len(coordinates), -1)
            mine = torch.as_tensor(own, device=self.device)
            lead = rows.value[mine, :1]
            others = SparseRows(rows.index[mine, 1:], rows.value[mine, 1:] / lead)
            offset = bound[mine] / lead[:, 0]
            if not len(own):  # one idle row, so that there is something to index
                others = SparseRows(mine.new_zeros(1, 1), bound.new_zeros(1, 1))
                offset = bound.new_zeros(1)
            at, table, bounded = (
                torch.as_tensor(a, device=self.device) for a in (coordinates, table, count.reshape(2, -1) > 0)
            )
            levels.append(_Level(at, others, offset, table, bounded))
        return levels

    def project(self, x: Tensor) -> Tensor:
        """A point of the set near ``x``: each coordinate in turn is moved within its bounds."""
        x = x.clone()
        for level in self.levels:
            low, high = level.bounds(x)
            low, high = low.where(level.bounded[0], -torch.inf), high.where(level.bounded[1], torch.inf)
            x[..., level.coordinates] = x[..., level.coordinates].clamp(low, high)
        return x


class PolytopeTransform(transforms.Transform):
    """Each coordinate lies a sigmoid's share of the way between its bounds, or a softplus from its only one."""

    domain = constraints.real_vector
    bijective = True

    def __init__(self, polytope: Polytope) -> None:
        self.codomain = self.polytope = polytope
        super().__init__()

    def with_jacobian(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The transform and its log-determinant in one pass."""
        x, total = torch.zeros_like(z), z.new_zeros(z.shape[:-1])
        for level in self.polytope.levels:
            (below, above), own = level.bounded, z[..., level.coordinates]
            low, high = level.bounds(x)
            up, down = logsigmoid(own), logsigmoid(-own)
            if level.enclosed:
                span = (high - low).clamp(min=TINY)
                placed, volume = low.addcmul(span, up.exp()), span.log() + up + down
            else:
                span = torch.where(below & above, high - low, 1).clamp(min=TINY)
                raised = low + torch.where(above, span * up.exp(), -down)
                placed = torch.where(below, raised, torch.where(above, high + up, own))
                volume = span.log() + below * up + above * down
            x, total = x.index_copy(-1, level.coordinates, placed), total + volume.sum(-1)
        return x, total

    def _call(self, z: Tensor) -> Tensor:
        return self.with_jacobian(z)[0]

    def _inverse(self, x: Tensor) -> Tensor:
        z = torch.empty_like(x)
        for level in self.polytope.levels:
            (below, above), own = level.bounded, x[..., level.coordinates]
            low, high = level.bounds(x)
            gap = torch.where(below, own - low, high - own).clamp(min=TINY)
            beyond = (gap + (-(-gap).expm1()).log()) * (2 * below - 1)
            between = (gap / (high - low).clamp(min=TINY)).logit(TINY)
            z[..., level.coordinates] = torch.where(below & above, between, beyond.where(below | above, own))
        return z

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.with_jacobian(x)[1]


biject_to.register(Polytope, PolytopeTransform)
transform_to.register(Polytope, PolytopeTransform)
