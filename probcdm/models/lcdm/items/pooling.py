"""How alike the items are: a Beta for each group's chance of success, whose mean and size the items share."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from probcdm.models.lcdm.items.ease import meaningful
from probcdm.models.lcdm.items.groups import Grades, Groups
from probcdm.numerics import lbfgs

# Logits of the chance with none and with all of an item's attributes, a bend between, three log-sizes, and the log of
# the information at which an item's other groups say half as much of a group as they seem to. For marks, the logs of
# two slopes: of reaching a score on that logit, and on the score's own. Last comes the test's ease, which moves both.
CENTRE = [-1.4, 1.4, -0.3, *[math.log(8)] * 3, 0.0, 0.2, 0.3]
SCALE = [0.4, 0.4, 1.0, 0.7, 0.7, 0.7, 1.5, 0.3, 0.6]
USUAL = (-0.55, 0.85)  # the log-odds of a right answer to a one-attribute item, in a test neither hard nor easy
LOOSE = 4.0  # size, in the pilot
LARGEST = 60.0  # size, in students: any item may be an exception


def pseudo_counts(pooled: Tensor, counts: Tensor, groups: Groups) -> Tensor:
    """(2, G) the two parameters of each group's Beta, given right and wrong answers (2, G)."""
    (low, high, bend, *log_sizes, doubt, on_skill, on_score, ease), share = pooled, groups.share
    ends = (share == 0) | (share == 1)
    way = torch.where(ends, share, (share.where(~ends, 0.5).logit() + bend).sigmoid())
    mean = (low + ease).sigmoid().lerp((high + ease).sigmoid(), way)
    if groups.grades is not None:
        mean = _by_step(mean, on_skill.exp(), on_score.exp(), groups, groups.grades)
    size = torch.where(share == 0, log_sizes[0], torch.where(share == 1, log_sizes[1], log_sizes[2])).exp()
    return around(mean, size, doubt, counts, groups)


def _by_step(mean: Tensor, on_skill: Tensor, on_score: Tensor, groups: Groups, grades: Grades) -> Tensor:
    """(G,) each step's chance once it is reached. A score is judged against full marks, and not against the class."""
    row = groups.item
    reached, before = (logsigmoid(on_skill * mean.logit() - on_score * grades.bar[own]) for own in (row, row - 1))
    chance = (reached - before * (grades.first[row] != row)).exp().clamp(1e-3, 1 - 1e-3)
    return chance.where(grades.graded[row], mean)


def around(mean: Tensor, size: Tensor, doubt: Tensor, counts: Tensor, groups: Groups) -> Tensor:
    """(2, G) Betas whose means move with how easy the item's other groups found it, and never with their own."""
    item = groups.item
    size, seen = 1 / (1 / size + 1 / LARGEST), counts.sum(0)
    own = torch.stack([counts[0] - seen * mean, seen * mean * (1 - mean)]) / (1 + seen / size)
    score, information = own.new_zeros(2, groups.n_items).index_add(1, item, own)[:, item] - own
    mean = (mean.logit() + score / (information + doubt.exp())).sigmoid()
    return torch.stack([mean, 1 - mean]) * size


def loose(pooled: Tensor) -> Tensor:
    """The same means, held weakly. Counts expected under a firm prior echo it, and would teach a firmer one."""
    return torch.cat([pooled[:3], pooled.new_tensor([*[math.log(LOOSE)] * 3, 50]), pooled[-3:]])


def _belief(counts: Tensor, groups: Groups, eases: tuple[float, float]) -> tuple[Tensor, Tensor]:
    """The centre and scale of what the items share, moved by a regression of their log-odds on their widths.

    Few students cannot tell easy items from a strong class, and to credit the class would call everyone a master with
    certainty. So a test with unusual marks starts as easy or hard, within the ``eases`` that the spread of scores
    allows. Likewise wide items that are failed more than narrow ones start as needing every attribute, and those passed
    more as needing any.
    """
    right, wrong = counts.new_zeros(2, groups.n_items).index_add(1, groups.item, counts)
    if (grades := groups.grades) is not None:  # an item's share of full marks stands in its first row
        seen = (right + wrong) * (grades.first == torch.arange(len(right), device=right.device))
        right = (seen * grades.floor).index_add(0, grades.first, right * grades.gain)
        wrong = (seen - right).relu()
    width = groups.tensor(groups.rows.sum(axis=1))
    design = torch.stack([torch.ones_like(width), 1.5 * (width - 1) / (width + 1)])  # the slope is -1 under DINA
    weighted = design * (right + wrong > 0) / (0.25 + 1 / (right + 0.5) + 1 / (wrong + 0.5))
    odds = ((right + 0.5) / (wrong + 0.5)).log()
    level, slope = (weighted @ design.T + counts.new_tensor([1, 2]).diag()).inverse() @ weighted @ odds
    ease = level.sign() * (4 * (level - level.clamp(*USUAL)).abs()).minimum(1.6 * level.abs())
    ease = ease.clamp(*eases)
    centre = torch.cat([counts.new_tensor(CENTRE), ease[None]])
    centre[2] += 3.5 * slope.clamp(-1, 1)
    return centre, torch.cat([counts.new_tensor(SCALE), 0.7 * ease.abs()[None] + 1e-6])


def learn(counts: Tensor, groups: Groups, eases: tuple[float, float], start: Tensor | None) -> Tensor:
    """What the items share, given answers (2, G)."""

    def tilt(pooled: Tensor) -> Tensor:
        return meaningful(*pooled[:2] + pooled[-1])

    return mode(partial(pseudo_counts, groups=groups), counts, *_belief(counts, groups, eases), start, tilt)


def mode(
    betas: Callable[..., Tensor],
    counts: Tensor,
    centre: Tensor,
    scale: Tensor,
    start: Tensor | None,
    tilt: Callable[[Tensor], Tensor | float] = lambda pooled: 0.0,
) -> Tensor:
    """Of what ``betas`` takes, under a normal prior plus a ``tilt``, with each group's own chance integrated out.

    Without a start, the prior's centre.
    """
    if start is None or not counts.any():
        return centre

    def log_beta(shapes: Tensor) -> Tensor:
        return shapes.lgamma().sum() - shapes.sum(0).lgamma().sum()

    def objective(z: Tensor) -> Tensor:
        prior = betas(pooled := centre + scale * z[0], counts)
        return log_beta(prior + counts) - log_beta(prior) + tilt(pooled) - z.square().sum(1) / 2

    z = (start - centre) / scale
    return centre + scale * lbfgs.maximise(objective, z[None], 8, 1e-2)[0][0]
