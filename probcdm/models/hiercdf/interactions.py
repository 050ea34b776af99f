"""Interaction functions: how a student's and an item's features give a chance of success (Eq. 18-21)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor

from probcdm.program.sites import Values
from probcdm.settings import COUNT, check


class Interaction:
    """Base of interactions. Subclass it with :meth:`logit`, which must not fall as ``u`` rises.

    Attributes
    ----------
    dimension : int
        The length D of the student's and the item's features.

    Examples
    --------
    HierMF, rebuilt:

    >>> class MyMF(Interaction):
    ...     dimension = 16
    ...
    ...     def logit(self, values, u, v, discrimination):
    ...         return (u * v).sum(-1)
    """

    dimension: int = 1

    @property
    def name(self) -> str:
        return type(self).__name__

    def priors(self, zero: Tensor) -> Mapping[str, Any]:
        """For any parameters of its own: Pyro distributions, or functions of the values before them that give one.

        ``zero`` gives the device and type.
        """
        return {}

    def logit(self, values: Values, u: Tensor, v: Tensor, discrimination: Tensor) -> Tensor:
        """(A,) logits for A answers, from student features u (A, D), item features v (A, D) and (A,)."""
        raise NotImplementedError(f"{type(self).__name__} must define logit(self, values, u, v, discrimination).")


class BuiltInInteraction(Interaction):
    short: ClassVar[str]

    @property
    def name(self) -> str:
        return self.short


@dataclass(frozen=True)
class IRT(BuiltInInteraction):
    """``"irt"``: Eq. 18, with the factor 1.7 that the authors' code has."""

    short = "irt"

    def logit(self, values: Values, u: Tensor, v: Tensor, discrimination: Tensor) -> Tensor:
        return 1.7 * discrimination * (u - v).squeeze(-1)


@dataclass(frozen=True)
class MF(BuiltInInteraction):
    """``"mf"``: Eq. 20, the inner product of features of length ``dimension``."""

    dimension: int = 16
    short = "mf"

    def __post_init__(self) -> None:
        check(self, dimension=COUNT)

    def logit(self, values: Values, u: Tensor, v: Tensor, discrimination: Tensor) -> Tensor:
        return (u * v).sum(-1)


@dataclass(frozen=True)
class MIRT(MF):
    """``"mirt"``: Eq. 19, the inner product plus the item's own term."""

    short = "mirt"

    def logit(self, values: Values, u: Tensor, v: Tensor, discrimination: Tensor) -> Tensor:
        return super().logit(values, u, v, discrimination) + discrimination


@dataclass(frozen=True)
class NCD(BuiltInInteraction):
    """``"ncd"``: Eq. 21, a network with positive weights.

    Parameters
    ----------
    dimension : int
    hidden : tuple of int
        The widths of its hidden layers. The paper's are (512, 256).
    """

    dimension: int = 16
    hidden: tuple[int, ...] = (32, 16)
    short = "ncd"

    def __post_init__(self) -> None:
        object.__setattr__(self, "hidden", tuple(self.hidden))
        for width in (self.dimension, *self.hidden):
            COUNT.require("NCD's dimension and each hidden width", width)

    def priors(self, zero: Tensor) -> Mapping[str, Any]:
        priors = {}
        for layer, (before, after) in enumerate(pairwise([self.dimension, *self.hidden, 1])):
            priors[f"layer{layer}_weight"] = dist.LogNormal(zero.expand(before, after), 1.0)
            priors[f"layer{layer}_bias"] = dist.Normal(zero.expand(after), 1.0)
        return priors

    def logit(self, values: Values, u: Tensor, v: Tensor, discrimination: Tensor) -> Tensor:
        return self.network(values, (discrimination[:, None] * (u - v)) @ values["layer0_weight"] / self.dimension)

    def network(self, values: Values, first: Tensor) -> Tensor:
        """The layers after the first product. Each averages its inputs, so that width changes no scale."""
        x = 4 * first + values["layer0_bias"]
        for layer, width in enumerate(self.hidden, 1):
            weight = values[f"layer{layer}_weight"] * (4 / width)
            x = torch.addmm(values[f"layer{layer}_bias"] - weight.sum(0) / 2, x.sigmoid(), weight)
        return x.squeeze(-1)


INTERACTIONS: dict[str, type[BuiltInInteraction]] = {kind.short: kind for kind in (IRT, MIRT, MF, NCD)}
