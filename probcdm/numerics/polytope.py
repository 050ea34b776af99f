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
    """A matrix with few entries in a row: their columns and values, padded with zeros to (..., width)."""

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
        return cls(torch.as_tensor(np.ascontiguousarray(index), device=device), torch.as_tensor(value, device=device))

    def __call__(self, x: Tensor) -> Tensor:
        terms = x.index_select(-1, self.index.view(-1)).view(x.shape[:-1] + self.index.shape) * self.value
        return terms.squeeze(-1) if self.index.shape[-1] == 1 else terms.sum(-1)


@dataclass(frozen=True)
class _Level:
    """Coordinates whose bounds depend on earlier levels alone.

    ``offset + others(x)`` is (2, most, n): each one's lower bounds, and minus its upper ones, padded by repetition.
    """

    coordinates: Tensor  # (n,)
    others: SparseRows
    offset: Tensor
    bounded: Tensor  # (2, n) below and above
    enclosed: bool  # all of them, on both sides

    def bounds(self, x: Tensor) -> tuple[Tensor, Tensor]:
        limits = self.offset + self.others(x)
        low, depth = (limits.amax(-2) if limits.shape[-2] > 1 else limits.squeeze(-2)).unbind(-2)
        return low, -depth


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
        # One idle row comes last, for a side without any bound. Each other row is solved for its last coordinate.
        lead = np.abs(value[:, :1])
        others = [np.pad(own, ((0, 1), (0, 0))) for own in (index[:, 1:], -value[:, 1:] / lead)]
        offset, levels = np.append(bound.cpu().numpy() / lead[:, 0], 0), []
        for level in range(depth.max() + 1):
            coordinates, own = np.flatnonzero(depth == level), np.flatnonzero(depth[last] == level)
            slot = (value[own, 0] < 0) * len(coordinates) + np.searchsorted(coordinates, last[own])
            count = np.bincount(slot, minlength=2 * len(coordinates))
            nth = np.minimum(np.arange(max(count.max(), 1)), np.maximum(count[:, None] - 1, 0))
            table = np.append(own[np.argsort(slot, kind="stable")], -1)[(np.cumsum(count) - count)[:, None] + nth]
            table = table.reshape(2, len(coordinates), -1).swapaxes(1, 2)
            arrays = coordinates, others[0][table], others[1][table], offset[table], count.reshape(2, -1) > 0
            at, columns, factors, *rest = (torch.as_tensor(a.copy(), device=self.device) for a in arrays)
            levels.append(_Level(at, SparseRows(columns, factors), rest[0], rest[1], bool(count.all())))
        return levels

    @cached_property
    def bounded(self) -> tuple[Tensor, Tensor]:
        """(D,) twice: which coordinates have a bound below, and which above."""
        order = torch.cat([level.coordinates for level in self.levels]).argsort()
        below, above = torch.cat([level.bounded for level in self.levels], 1)[:, order]
        return below, above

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
        up, down = logsigmoid(z), logsigmoid(-z)
        x, share, spans, (below, above) = torch.zeros_like(z), up.exp(), [], self.polytope.bounded
        for level in self.polytope.levels:
            at, (low, high) = level.coordinates, level.bounds(x)
            if level.enclosed:
                spans.append(high - low)
                placed = low.addcmul(spans[-1], share.index_select(-1, at))
            else:
                floor, ceiling = level.bounded
                spans.append(torch.where(floor & ceiling, high - low, 1))
                raised = low + torch.where(ceiling, spans[-1] * share[..., at], -down[..., at])
                placed = torch.where(floor, raised, torch.where(ceiling, high + up[..., at], z[..., at]))
            x = x.index_copy(-1, at, placed)
        return x, torch.cat(spans, -1).clamp(min=TINY).log().sum(-1) + (below * up).addcmul(above, down).sum(-1)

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
