"""Attributes that are logistic in a general ability and in their parents, and the priors of such coefficients."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from probcdm.marginal.families import Families
from probcdm.marginal.patterns import bit_table
from probcdm.program.sites import Values

NEVER = -1e4  # the logit of what a hard edge rules out; its probability is exactly 0


class Coefficients:
    """Sites whose elements have independent priors, end to end as x (..., D)."""

    def __init__(self, **priors: Any) -> None:
        self.elementwise = {name: prior for name, prior in priors.items() if prior.batch_shape.numel()}
        self.priors = {name: prior.to_event(1) for name, prior in self.elementwise.items()}
        self.sizes = [prior.batch_shape.numel() for prior in self.elementwise.values()]

    def joined(self, values: Values) -> Tensor:
        return torch.cat([values[name].double() for name in self.priors], -1)

    def named(self, x: Tensor) -> Values:
        return dict(zip(self.priors, x.split_with_sizes(self.sizes, -1), strict=True))

    def log_prior(self, x: Tensor) -> Tensor:
        """(..., D) of each element."""
        return torch.cat([self.elementwise[name].log_prob(own) for name, own in self.named(x).items()], -1)

    @torch.enable_grad()
    def derivatives(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """(..., D) twice: the slope of each element's log-prior, and its curvature, which is positive at a peak."""
        x = x.detach().requires_grad_()
        (slope,) = torch.autograd.grad(self.log_prior(x).sum(), x, create_graph=True)
        return slope.detach(), -torch.autograd.grad(slope.sum(), x)[0]


@dataclass(frozen=True)
class Bucket:
    """The F attributes with one number of parents. Each has D coefficients, and T x rows logits."""

    places: Tensor  # (F, D) among all coefficients end to end
    design: Tensor  # (T rows, D)
    offset: Tensor  # (F, T rows)

    def logits(self, x: Tensor) -> Tensor:
        """(..., F, T rows): an intercept, a slope times ability, less the strength of each unmet edge."""
        return x @ self.design.T + self.offset


def log_states(logits: Tensor) -> Tensor:
    """Of lacking each attribute, and then of having it."""
    return logsigmoid(torch.cat([-logits, logits], -1))


class LogisticTables:
    """The families' conditional tables, from intercepts, any slopes and any strengths end to end.

    The ability takes ``nodes`` evenly spaced values from ``-reach`` to ``reach``, with normal weights ``log_mass``.
    With one node it plays no part.
    """

    def __init__(self, families: Families, nodes: int, reach: float, hard: bool, device: torch.device) -> None:
        n, tensor = len(families), partial(torch.as_tensor, device=device)
        ability = np.linspace(-reach, reach, nodes)
        self.ability, self.log_mass = tensor(ability), tensor(-(ability**2) / 2).log_softmax(0)
        self.buckets = []
        for degree in np.unique(families.degrees):
            members, unmet = np.flatnonzero(families.degrees == degree), np.tile(~bit_table(degree), (nodes, 1))
            places, design = [members], [np.ones(len(unmet))]
            edges = np.array([families.incoming[k] for k in members], dtype=np.int64)
            if nodes > 1:
                places, design = [*places, n + members], [*design, np.repeat(ability, 2**degree)]
            if degree and not hard:
                places += list(n * len(places) + edges.T)
                design += list(-1.0 * unmet.T)
            offset = NEVER * (((edges < families.n_hard) | hard) @ unmet.T)
            self.buckets.append(Bucket(tensor(np.stack(places, 1)), tensor(np.stack(design, 1)), tensor(offset)))

    def __call__(self, x: Tensor) -> Tensor:
        """(..., T, 2R): the log-probability of each attribute's state, given its parents' and the ability."""
        logits = [one.logits(x[..., one.places]).unflatten(-1, (len(self.ability), -1)) for one in self.buckets]
        return log_states(torch.cat([own.transpose(-2, -3).flatten(-2) for own in logits], -1))

    def by_bucket(self, counts: Tensor) -> list[Tensor]:
        """From (..., T, 2R), for each bucket (..., F, 2 T rows): those without the attribute, then those with it."""
        sizes = [len(bucket.places) * len(bucket.design) // len(self.ability) for bucket in self.buckets]
        pieces = zip(self.buckets, counts.unflatten(-1, (2, -1)).split_with_sizes(sizes, -1), strict=True)
        # From (..., T, state, F, rows) to (..., F, state, T, rows).
        return [own.unflatten(-1, (len(b.places), -1)).transpose(-4, -2).flatten(-3) for b, own in pieces]
