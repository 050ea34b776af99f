"""Batched Newton steps under linear constraints, for the parts' M-step short cuts."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from probcdm.numerics import devices

STIFFNESS = 1e6  # of an active constraint, against a curvature of trace one
MAX_SWAPS = 15


def solve_quadratic(curvature: Tensor, pull: Tensor, a: Tensor, b: Tensor, active: Tensor) -> Tensor:
    """Minimise ``x'Hx / 2 - pull'x`` subject to ``a x >= b``, for a batch of small problems.

    Active constraints act as stiff springs; one stays active while it is stretched. On the CPU, problems leave
    the batch as their active sets settle. On a device all take every swap, since asking which are left would wait.

    Shapes: curvature (B, D, D) of trace about one; pull (B, D); a (B, E, D); b and active (B, E).
    """
    pull, b, active = pull.unsqueeze(-1), b.unsqueeze(-1), active.unsqueeze(-1)
    result, open_ = torch.empty_like(pull), torch.arange(len(pull), device=pull.device)
    for _ in range(MAX_SWAPS):
        springs = (a * (active * STIFFNESS)).mT
        x = torch.linalg.solve_ex(curvature.baddbmm(springs, a), pull.baddbmm(springs, b))[0]
        result.index_copy_(0, open_, x)
        # A margin each way keeps rounding from switching a constraint on and off for ever.
        stretch = b.baddbmm(a, x, alpha=-1)
        before, active = active, (stretch > 1e-8) | (active & (stretch > -1e-14))
        if devices.is_host(x.device):
            if torch.equal(active, before):
                break
            changed = (active != before).any(1).nonzero()[:, 0]
            open_, curvature, pull, a, b, active = (
                own.index_select(0, changed) for own in (open_, curvature, pull, a, b, active)
            )
    return result.squeeze(-1)


@cache
def _lengths(dtype: torch.dtype, device: torch.device) -> Tensor:
    """The shares of a step that are tried."""
    return torch.tensor([1.0, 0.5, 0.15, 0.02, 0.0], dtype=dtype, device=device)


def newton_step(
    objective: Callable[[Tensor], Tensor],
    x: Tensor,
    gradient: Tensor,
    information: Tensor,
    limits: tuple[Tensor, Tensor] | None = None,
) -> Tensor:
    """One step uphill from feasible points ``x`` (..., D) that keeps ``a x >= b`` for ``limits = (a, b)``."""
    size = x.shape[-1]
    scale = information.diagonal(dim1=-2, dim2=-1).sum(-1, keepdim=True).clamp(min=1e-30)
    curvature = information / scale.unsqueeze(-1) + 1e-8 * torch.eye(size, dtype=x.dtype, device=x.device)
    if limits is None:
        move = torch.linalg.solve_ex(curvature, gradient / scale)[0]
    else:
        a = limits[0].expand(*x.shape[:-1], -1, -1)
        slack = (limits[1] - (a @ x.unsqueeze(-1)).squeeze(-1)).flatten(0, -2)
        move = solve_quadratic(
            curvature.flatten(0, -3), (gradient / scale).flatten(0, -2), a.flatten(0, -3), slack, slack > -1e-7
        ).view_as(x)
    lengths = _lengths(x.dtype, x.device).view(-1, *[1] * x.ndim)
    tried = x + lengths * move.nan_to_num(0, 0, 0)
    score = objective(tried).nan_to_num(-torch.inf)
    if limits is not None:
        outside = ((limits[0] @ tried[:-1].unsqueeze(-1)).squeeze(-1) < limits[1] - 1e-6).any(-1)
        score[:-1].masked_fill_(outside, -torch.inf)
    return tried.take_along_dim(score.max(0, keepdim=True).indices.unsqueeze(-1), 0)[0]
