"""The default prior: log-linear effects on where students start, and on how they move."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pyro.distributions as dist
import torch
from torch import Tensor

from probcdm.models.temporal.transition.rows import Effects


class Belief(NamedTuple):
    """Of some log-odds. Each pair is the standard deviation that they share, and the one that each has alone."""

    mean: float
    common: tuple[float, float]  # to all groups and intervals
    own: tuple[float, float]  # to one of them


START = Belief(0.0, (0.5, 0.8), (0.4, 0.5))
GAIN = Belief(-1.0, (1.5, 0.7), (0.8, 0.6))
LOSS = Belief(-2.0, (1.5, 0.7), (0.6, 0.5))
TOGETHER = Belief(0.0, (0.0, 1.3), (0.0, 0.7))
SHAPE = 4.0  # of the gamma factor by which each cell of the moves departs from the effects
USUAL = 0.35, 0.12  # the chances of gaining and of losing an attribute, from which a fit starts


def _effects(names: list[str], *kinds: tuple[Tensor, Belief]) -> Effects:
    """From each kind's features (R, C, d)."""
    ones = [(features.new_ones(features.shape[2]), belief) for features, belief in kinds]
    mean = torch.cat([belief.mean * one for one, belief in ones])
    common = torch.block_diag(*(b.common[0] ** 2 + b.common[1] ** 2 * one.diag() for one, b in ones))
    own = torch.block_diag(*(b.own[0] ** 2 + b.own[1] ** 2 * one.diag() for one, b in ones))
    features = torch.cat([features for features, _ in kinds], 2)
    return Effects(names, features, dist.MultivariateNormal(mean, common), dist.MultivariateNormal(0 * mean, own))


def _changes(patterns: Tensor) -> tuple[Tensor, Tensor]:
    """(C, C, K) twice: the attributes that are gained, and those lost, from each pattern to each."""
    change = patterns - patterns[:, None]
    return change.relu(), (-change).relu()


def usual_moves(patterns: Tensor) -> Tensor:
    """(C, C) with attributes that move one by one."""
    gain, loss = patterns.new_tensor(USUAL).logit()
    gained, lost = _changes(patterns)
    return (gain * gained + loss * lost).sum(2).softmax(1)


def start_effects(patterns: Tensor, attributes: Sequence[str]) -> Effects:
    """An effect for each attribute, so that its prevalence is open in each cohort."""
    return _effects(list(attributes), (patterns[None], START))


def move_effects(patterns: Tensor, attributes: Sequence[str]) -> Effects:
    """Each attribute's gain and loss. Either may go with how many others are held, or how many change with it."""
    (gained, lost), others = _changes(patterns), max(1, len(attributes) - 1)
    level = (patterns.sum(1, keepdim=True) - patterns - (len(attributes) - 1) / 2)[:, None] / others
    together = [(change * level).sum(2) for change in (gained, lost)]
    together += [n * (n - 1) / others for n in (gained.sum(2), lost.sum(2))]
    names = [f"{change} {name}" for change in ("gain", "loss") for name in attributes]
    names += ["gain by level", "loss by level", "gains together", "losses together"]
    return _effects(names, (gained, GAIN), (lost, LOSS), (torch.stack(together, 2), TOGETHER))
