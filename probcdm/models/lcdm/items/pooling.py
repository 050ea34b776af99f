"""How alike the items are: a Beta for each group's chance of success, whose mean and size the items share."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from probcdm.models.lcdm.items.groups import Groups
from probcdm.numerics import lbfgs

# Logits of the chance with none and with all of an item's attributes, a bend between, three log-sizes, and the log
# of the information at which an item's other groups say half as much of a group as they seem to.
CENTRE = [-1.4, 1.4, 0.0, *[math.log(15)] * 3, 2.0]
SCALE = [0.4, 0.4, 1.0, 0.7, 0.7, 0.7, 1.5]
LOOSE = 12.0  # size, in the pilot
LARGEST = 60.0  # size, in students: any item may be an exception


def pseudo_counts(pooled: Tensor, counts: Tensor, groups: Groups) -> Tensor:
    """(2, G) the two parameters of each group's Beta, given right and wrong answers (2, G).

    Its mean moves with how easy the item's other groups found it, and never with its own answers.
    """
    (low, high, bend, *log_sizes, doubt), share, item = pooled, groups.share, groups.item
    ends = (share == 0) | (share == 1)
    way = torch.where(ends, share, (share.where(~ends, 0.5).logit() + bend).sigmoid())
    mean = low.sigmoid().lerp(high.sigmoid(), way)
    size = torch.where(share == 0, log_sizes[0], torch.where(share == 1, log_sizes[1], log_sizes[2])).exp()
    size, seen = 1 / (1 / size + 1 / LARGEST), counts.sum(0)
    own = torch.stack([counts[0] - seen * mean, seen * mean * (1 - mean)]) / (1 + seen / size)
    score, information = own.new_zeros(2, groups.n_items).index_add(1, item, own)[:, item] - own
    mean = (mean.logit() + score / (information + doubt.exp())).sigmoid()
    return torch.stack([mean, 1 - mean]) * size


def loose(pooled: Tensor) -> Tensor:
    """The same means, held weakly. Counts expected under a firm prior echo it, and would teach a firmer one."""
    return torch.cat([pooled[:3], pooled.new_tensor([*[math.log(LOOSE)] * 3, 50])])


def learn(counts: Tensor, groups: Groups, start: Tensor | None) -> Tensor:
    """What the items share: the mode given answers (2, G), with each group's own chance integrated out."""
    centre, scale = counts.new_tensor(CENTRE), counts.new_tensor(SCALE)

    def log_beta(shapes: Tensor) -> Tensor:
        return shapes.lgamma().sum() - shapes.sum(0).lgamma().sum()

    def objective(z: Tensor) -> Tensor:
        prior = pseudo_counts(centre + scale * z[0], counts, groups)
        return log_beta(prior + counts) - log_beta(prior) - z.square().sum(1) / 2

    z = torch.zeros_like(centre) if start is None else (start - centre) / scale
    return centre + scale * lbfgs.maximise(objective, z[None], 8, 1e-2)[0][0] if counts.any() else centre
