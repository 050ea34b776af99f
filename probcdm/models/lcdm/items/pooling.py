"""How alike the items are: a Beta for each group's chance of success, whose mean and size the items share."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from probcdm.numerics import lbfgs

# Logits of the chance with none and with all of an item's attributes, a bend between, and three log-sizes.
CENTRE = [-1.4, 1.4, 0.0, *[math.log(12)] * 3]
SCALE = [0.7, 0.7, 1.0, 0.7, 0.7, 0.7]
LARGEST = 60.0  # size, in students: any item may be an exception


def pseudo_counts(pooled: Tensor, share: Tensor) -> Tensor:
    """(..., 2, G) the two parameters of each group's Beta, given the share (G,) of its attributes that it has."""
    low, high, bend, *log_sizes = pooled[..., None].unbind(-2)
    ends = (share == 0) | (share == 1)
    way = torch.where(ends, share, (share.where(~ends, 0.5).logit() + bend).sigmoid())
    mean = low.sigmoid().lerp(high.sigmoid(), way)
    size = torch.where(share == 0, log_sizes[0], torch.where(share == 1, log_sizes[1], log_sizes[2])).exp()
    return torch.stack([mean, 1 - mean], -2) / (1 / size + 1 / LARGEST).unsqueeze(-2)


def learn(counts: Tensor, share: Tensor, start: Tensor | None) -> Tensor:
    """The mode given right and wrong answers (P, 2, G), with each group's own chance integrated out."""
    centre, scale = counts.new_tensor(CENTRE), counts.new_tensor(SCALE)

    def log_beta(shapes: Tensor) -> Tensor:
        return (shapes.lgamma().sum(-2) - shapes.sum(-2).lgamma()).sum(-1).mean()

    def objective(z: Tensor) -> Tensor:
        prior = pseudo_counts(centre + scale * z, share)
        return log_beta(prior + counts) - log_beta(prior) - z.square().sum(1) / 2

    z = torch.zeros_like(centre) if start is None else (start - centre) / scale
    return centre + scale * lbfgs.maximise(objective, z[None], 8, 1e-2)[0][0]
