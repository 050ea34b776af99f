"""Items of several sizes, laid out as tensors of one shape."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor


def padded(arrays: list[np.ndarray], fill: float, device: torch.device) -> Tensor:
    """Stacked. Arrays of items that share a lattice are one object, and are laid out once."""
    distinct = {id(array): array for array in arrays}
    shape = np.max([array.shape for array in distinct.values()], axis=0)
    table = np.full((len(distinct), *shape), fill, dtype=arrays[0].dtype)
    for row, array in zip(table, distinct.values(), strict=True):
        row[tuple(map(slice, array.shape))] = array
    number = {key: n for n, key in enumerate(distinct)}
    return torch.as_tensor(table[[number[id(array)] for array in arrays]], device=device)


def ranges(starts: np.ndarray, sizes: np.ndarray, fill: int, device: torch.device) -> Tensor:
    """A row of consecutive places from each start."""
    places = np.arange(sizes.max())
    return torch.as_tensor(np.where(places < sizes[:, None], starts[:, None] + places, fill), device=device)


def spare(x: Tensor, fill: float = 0.0) -> Tensor:
    """With one more cell, which padding indexes."""
    return torch.constant_pad_nd(x, (0, 1), fill)
