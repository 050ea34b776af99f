"""Named parameters as flat vectors of real numbers, for gradients."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.distributions import biject_to, constraints

from probcdm.numerics.polytope import PolytopeTransform
from probcdm.program.sites import Values


def base_support(prior: Any) -> Any:
    support = prior.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support


def free_shape(prior: Any) -> torch.Size:
    """Of its unconstrained coordinates. Asking an elementwise bijection would spend half a second importing SymPy."""
    if base_support(prior).event_dim == 0:
        return prior.shape()
    return torch.Size(biject_to(prior.support).inverse_shape(prior.shape()))


class Unconstrained:
    """All of real space, mapped onto the priors' supports."""

    def __init__(self, priors: Mapping[str, Any]) -> None:
        self.maps = {name: biject_to(prior.support) for name, prior in priors.items()}
        self.shapes = {name: free_shape(prior) for name, prior in priors.items()}
        self.sizes = [shape.numel() for shape in self.shapes.values()]
        self.size = sum(self.sizes)

    def _split(self, z: Tensor) -> Values:
        pieces = zip(self.shapes.items(), z.split_with_sizes(self.sizes, -1), strict=True)
        return {name: piece.reshape(z.shape[:-1] + shape) for (name, shape), piece in pieces}

    def values(self, z: Tensor) -> Values:
        return {name: self.maps[name](piece) for name, piece in self._split(z).items()}

    def with_jacobian(self, z: Tensor) -> tuple[Values, Tensor]:
        """The values at points (P, D), and the log-determinant (P,)."""
        values, total = {}, z.new_zeros(len(z))
        for name, piece in self._split(z).items():
            bijection = self.maps[name]
            if isinstance(bijection, PolytopeTransform):
                values[name], volume = bijection.with_jacobian(piece)
            else:
                values[name] = bijection(piece)
                volume = bijection.log_abs_det_jacobian(piece, values[name])
            total = total + volume.reshape(len(z), -1).sum(1)
        return values, total

    def point(self, values: Values) -> Tensor:
        """(P, D) from values with one leading dimension."""
        pieces = [bijection.inv(values[name]) for name, bijection in self.maps.items()]
        return torch.cat([piece.reshape(len(piece), -1) for piece in pieces], 1).nan_to_num(0, 30, -30)
