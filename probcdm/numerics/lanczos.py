"""Draws from a normal whose precision is known only through its products with vectors."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor


def inverse_root(product: Callable[[Tensor], Tensor], noise: Tensor, steps: int, floor: float) -> Tensor:
    """A symmetric matrix to the power -1/2, times ``noise`` (D,). Eigenvalues count as at least ``floor``."""
    basis, images = [noise / noise.norm()], []
    for _ in range(min(steps, len(noise))):
        images.append(rest := product(basis[-1]))
        known = torch.stack(basis)
        for _ in range(2):  # once leaves too much rounding
            rest = rest - (known @ rest) @ known
        basis.append(rest / rest.norm())
    small = known @ torch.stack(images).T
    eigenvalues, axes = torch.linalg.eigh((small + small.T) / 2)
    return noise.norm() * (axes @ (axes[0] * eigenvalues.abs().clamp(min=floor).rsqrt())) @ known
