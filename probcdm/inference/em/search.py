"""Named parameters as flat vectors on their own scale, in which EM extrapolates and a swarm flies."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.distributions import biject_to, constraints

from probcdm.numerics.devices import is_host
from probcdm.numerics.polytope import Polytope
from probcdm.program.sites import Values
from probcdm.program.unconstrained import base_support, free_shape

EDGE = 1e-9
NEAR = 1e-4  # to a boundary


def holds_probabilities(prior: Any) -> bool:
    support = base_support(prior)
    return isinstance(support, Polytope) and support.probabilities


class _Coordinate:
    """One site as a search moves it. Proportions move as square roots, which no move can make negative."""

    def __init__(self, prior: Any) -> None:
        self.prior, self.support, self.shape = prior, base_support(prior), prior.shape()
        self.simplex = self.support is constraints.simplex
        self.probabilities = holds_probabilities(prior)
        self.interval = isinstance(self.support, constraints.interval | constraints.half_open_interval)
        self.direct = self.interval or isinstance(self.support, Polytope)

    @cached_property
    def bijection(self) -> Any:
        return biject_to(self.support)

    def flat_shape(self) -> torch.Size:
        return self.shape if self.simplex or self.direct else free_shape(self.prior)

    def leave(self, value: Tensor) -> Tensor:
        if self.simplex:
            return value.sqrt()
        return value if self.direct else self.bijection.inv(value)

    def enter(self, x: Tensor, moved: bool) -> Tensor:
        if self.simplex:
            if not moved:
                return x * x
            mass = x * x + 1e-12
            return mass / mass.sum(-1, keepdim=True)
        if not self.direct:
            return self.bijection(x)
        if not moved:
            return x
        if self.probabilities:  # reflected at the ends; an M-step restores any other constraint
            return (1 - (1 - x.abs()).abs()).clamp(EDGE, 1 - EDGE)
        return self.settle(x)

    def settle(self, value: Tensor) -> Tensor:
        if self.interval:
            return value.clamp(min=self.support.lower_bound + EDGE).clamp(max=self.support.upper_bound - EDGE)
        if not self.direct or (is_host(value.device) and self.support.check(value).all()):
            return value
        return self.support.project(value)


class Search:
    """The sites of some priors, end to end."""

    def __init__(self, priors: Mapping[str, Any]) -> None:
        self.sites = {name: _Coordinate(prior) for name, prior in priors.items()}
        self.shapes = [site.flat_shape() for site in self.sites.values()]
        self.sizes = [shape.numel() for shape in self.shapes]

    def point(self, values: Values) -> Tensor:
        """(P, D)."""
        pieces = [site.leave(values[name]) for name, site in self.sites.items()]
        return torch.cat([piece if piece.ndim == 2 else piece.reshape(len(piece), -1) for piece in pieces], 1)

    def values(self, x: Tensor, moved: bool = False) -> Values:
        """The values at points; ``moved`` says that they may have left the supports."""
        pieces = zip(self.sites.items(), self.shapes, x.split_with_sizes(self.sizes, 1), strict=True)
        return {
            name: site.enter(piece if len(shape) == 1 else piece.reshape(-1, *shape), moved)
            for (name, site), shape, piece in pieces
        }

    def on_boundary(self, x: Tensor) -> float:
        """The share of the coordinates that are probabilities at 0 or 1."""
        chances = (
            v for name, v in self.values(x).items() if self.sites[name].simplex or self.sites[name].probabilities
        )
        return sum(int((p.minimum(1 - p) < NEAR).sum()) for p in chances) / x.numel()

    def result(self, x: Tensor) -> Values:
        """Values that lie within their supports exactly."""
        return {name: self.sites[name].settle(value).clone() for name, value in self.values(x).items()}
