"""Limited-memory BFGS on a batch of independent problems."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor

from probcdm.progress import Bar

MEMORY = 20
PATIENCE = 5  # steps in a row that gain less than the tolerance
LONGEST = 8.0  # step of any coordinate, in standard errors


def value_and_gradient(objective: Callable[[Tensor], Tensor], z: Tensor) -> tuple[Tensor, Tensor]:
    """Of an objective that gives one number for each row of ``z``."""
    with torch.enable_grad():
        z = z.detach().requires_grad_()
        value = objective(z)
        return value.detach(), torch.autograd.grad(value.sum(), z)[0]


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)


def maximise(
    objective: Callable[[Tensor], Tensor],
    z: Tensor,
    max_steps: int,
    tolerance: float,
    patience: int = PATIENCE,
    bar: Bar | None = None,
) -> tuple[Tensor, list[Tensor], bool]:
    """Climb from points (P, D). Returns the points, the objective at each step, and whether all stopped rising."""
    value, gradient = value_and_gradient(objective, z)
    pairs: deque[tuple[Tensor, Tensor, Tensor]] = deque(maxlen=MEMORY)
    scale = 1 / gradient.norm(dim=1, keepdim=True).clamp(min=1)
    length = torch.ones_like(scale)
    history, quiet = [value], torch.zeros_like(value)
    for _ in range(max_steps):
        direction, shares = gradient, []
        for s, y, rho in reversed(pairs):
            shares.append(rho * _dot(s, direction))
            direction = direction - shares[-1] * y
        direction = scale * direction
        for (s, y, rho), share in zip(pairs, reversed(shares), strict=True):
            direction = direction + s * (share - rho * _dot(y, direction))
        # No coordinate leaps so far that a sigmoid behind it would go flat.
        s = length * direction / direction.abs().amax(1, keepdim=True).clamp(min=1)
        tried, slope = value_and_gradient(objective, z + s)
        promised = _dot(gradient, s)[:, 0]
        rose = (tried >= value + 1e-4 * promised) & slope.isfinite().all(1)
        quiet = torch.where(torch.where(rose, tried - value, promised) < tolerance, quiet + 1, 0)
        y = (gradient - slope).nan_to_num(0, 0, 0)
        curved = rose[:, None] & (_dot(s, y) > 1e-12 * _dot(y, y)) & (_dot(y, y) > 0)
        if curved.any():
            pairs.append((s, y, torch.where(curved, 1 / _dot(s, y), 0)))
        scale = torch.where(curved, _dot(s, y) / _dot(y, y), scale * (1 + rose[:, None]))
        length = torch.where(rose[:, None], 1, length / 4)
        z, gradient = torch.where(rose[:, None], z + s, z), torch.where(rose[:, None], slope, gradient)
        value = torch.where(rose, tried, value)
        history.append(value)
        if bar is not None:
            bar.reach(len(history) / max_steps)
            bar.near(float((value - history[-patience - 1 :][0]).max()), patience * tolerance / 2)
        if (quiet >= patience).all():
            return z, history, True
    return z, history, False


def maximise_scaled(
    objective: Callable[[Tensor], Tensor],
    z: Tensor,
    information: Tensor,
    max_steps: int,
    tolerance: float,
    patience: int = PATIENCE,
    bar: Bar | None = None,
) -> tuple[Tensor, list[Tensor], bool]:
    """As :func:`maximise`, with each coordinate measured in its own standard errors."""
    unit = LONGEST * information.rsqrt()
    u, history, converged = maximise(
        lambda u: objective(z + unit * u), torch.zeros_like(z), max_steps, tolerance, patience, bar
    )
    return z + unit * u, history, converged
