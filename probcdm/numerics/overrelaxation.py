"""Metropolis moves to the far side of a distribution (Adler, 1981).

Parameters that are drawn given students' classes stay near their last values, and so wander slowly. A move that keeps
the same distribution, but tends to cross its centre, covers the ground in half the sweeps.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.distributions import Gamma

CORRELATION = -0.93  # of a normal score with the next
BLUR = 0.3  # the range of a quantile about its mirror image
FLOOR = 1e-300


def _gamma(shape: Tensor) -> Tensor:
    return Gamma(shape, torch.ones_like(shape), validate_args=False).sample()


def dirichlet_move(shares: Tensor, concentration: Tensor) -> Tensor:
    """The shares are taken as independent gammas, whose cube roots are nearly normal. Skewed ones are drawn afresh."""
    shape = torch.cat([concentration, concentration.sum(-1, keepdim=True)], -1)
    fresh, total = _gamma(shape).split_with_sizes([shares.shape[-1], 1], -1)
    peak = concentration - 1 / 3
    scale, root = (9 * peak).rsqrt_(), (shares * total).div_(peak).pow_(1 / 3)
    now = (root - 1).div_(scale)
    tried = torch.randn_like(now).mul_(math.sqrt(1 - CORRELATION**2)).add_(now, alpha=CORRELATION)
    scores = torch.stack([tried, now])
    roots = (scores * scale).add_(1)
    cubes = roots**3
    there, here = (cubes.log().sub_(cubes) * peak).addcmul_(scores, scores, value=0.5)  # the gamma over the normal
    accepted = torch.rand_like(now).log_() < there - here
    mass = (cubes[0] * peak).where(accepted, shares * total).where(concentration >= 1, fresh)
    return mass / mass.sum(-1, keepdim=True)


class TruncatedBetas:
    """Beta(1 + right, 1 + wrong), given counts (P, 2, G). Each may move once, between bounds.

    The proposal is a logistic curve that is fitted to the Beta and cut at the bounds, so most moves are taken.
    """

    def __init__(self, p: Tensor, counts: Tensor) -> None:
        right, wrong = counts.unbind(1)
        total = (right + wrong).add_(2)
        mean = (right + 1).div_(total)
        scale = mean.addcmul(mean, mean, value=-1).div_(total.add_(1)).mul_(0.45).sqrt_()
        blur, chance = torch.rand(2, *p.shape, dtype=p.dtype, device=p.device)
        self.known = torch.stack([p, right, wrong, mean, scale, blur.sub_(0.5).mul_(BLUR), chance.log_()])

    def moved(self, which: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """(P, g) new values of these."""
        p, right, wrong, mean, scale, blur, threshold = self.known.index_select(2, which)
        first, last, now = torch.stack([low, high, p]).sub_(mean).div_(scale).sigmoid_()
        # From the top down, with a blur that is folded back at both ends.
        place = (now - first).div_(last - first).add_(blur).abs_()
        tried = last.lerp(first, place.minimum(2 - place))
        proposal = mean.addcmul(scale, tried.logit()).clamp_(low, high)
        each = torch.stack([proposal, tried, p, now])
        after, before = torch.stack([each, 1 - each], 1).clamp_min_(FLOOR).log_().chunk(2)
        gain, loss, up, down = (after - before).flatten(0, 1)
        return proposal.where(threshold.add_(up).add_(down) < gain.mul_(right).addcmul_(loss, wrong), p)
