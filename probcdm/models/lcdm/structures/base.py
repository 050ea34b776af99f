"""Structures: how attribute patterns are distributed in the population."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from probcdm.errors import DataError
from probcdm.marginal.patterns import distinct_rows
from probcdm.models.lcdm.structures.network import Families, ListedNetworkPart
from probcdm.models.parts import TRACE, DeclaredPart, Part, Values, whole
from probcdm.numerics.newton import newton_step


@dataclass(frozen=True, eq=False)
class PatternSpace:
    """Admissible patterns (C, K), the class that the items put each in (C,), and the ancestry (K, K).

    A network also has its families.
    """

    patterns: np.ndarray
    classes: np.ndarray
    above: np.ndarray
    device: torch.device
    families: Families | None = None

    def tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float64, device=self.device)

    @cached_property
    def outcomes(self) -> Tensor:
        """(C, 2K): attributes mastered, then those not mastered although their prerequisites are."""
        ready = (~self.patterns).astype(np.float32) @ self.above.T == 0
        return self.tensor(np.concatenate([self.patterns, ready & ~self.patterns], axis=1))


class Structure:
    """Base of structures. Subclass it with :meth:`priors` and :meth:`log_weights`.

    Examples
    --------
    Independent attributes, rebuilt:

    >>> class MyIndependent(Structure):
    ...     def priors(self, patterns):
    ...         return {"ease": dist.Normal(patterns.new_zeros(patterns.shape[1]), 2.0)}
    ...
    ...     def log_weights(self, values, patterns):
    ...         return patterns @ values["ease"]
    """

    @property
    def name(self) -> str:
        return type(self).__name__

    def priors(self, patterns: Tensor) -> Mapping[str, Any]:
        """A Pyro distribution for each parameter, by name. ``patterns`` (C, K) holds zeros and ones."""
        raise NotImplementedError(f"{type(self).__name__} must define priors(self, patterns).")

    def log_weights(self, values: Values, patterns: Tensor) -> Tensor:
        """(C,) the log-probability of each pattern, up to a constant."""
        raise NotImplementedError(f"{type(self).__name__} must define log_weights(self, values, patterns).")

    def bind(self, space: PatternSpace) -> Part:
        """The structure's part of the program."""
        patterns = space.tensor(space.patterns)
        return DeclaredPart(
            self.name, self.priors(patterns), lambda v: self.log_weights(v, patterns).softmax(-1), len(patterns), True
        )


class BuiltInStructure(Structure):
    short: ClassVar[str]

    @property
    def name(self) -> str:
        return self.short


@dataclass(frozen=True)
class Saturated(BuiltInStructure):
    """``"saturated"``: a free proportion for each class. Patterns that no item separates share one evenly.

    Parameters
    ----------
    strength : float
        How many students the Dirichlet prior is worth in all, beyond a flat density.
    """

    strength: float = 2.0
    short = "saturated"

    def bind(self, space: PatternSpace) -> Part:
        return _SaturatedPart(space, self.strength)


class _SaturatedPart(Part):
    structural = exact = conjugate = True

    def __init__(self, space: PatternSpace, strength: float) -> None:
        sizes = np.bincount(space.classes)
        self.merged = len(sizes) < len(space.classes)
        self.classes = torch.as_tensor(space.classes, device=space.device)
        self.sizes = space.tensor(sizes[space.classes])
        self.imagined = strength / len(sizes)
        self.priors = {"class_probabilities": dist.Dirichlet(space.tensor(np.full(len(sizes), 1 + self.imagined)))}

    def probabilities(self, values: Values) -> Tensor:
        shares = values["class_probabilities"]
        return shares[..., self.classes] / self.sizes if self.merged else shares

    def pooled(self, values: Values, counts: Tensor) -> Tensor:
        if not self.merged:
            return counts
        return torch.zeros_like(values["class_probabilities"]).index_add_(-1, self.classes, counts)

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        counts = self.pooled(values, counts) + (prior * self.imagined + TRACE)
        return {"class_probabilities": counts / counts.sum(-1, keepdim=True)}

    def draw(self, values: Values, counts: Tensor) -> Values:
        return {"class_probabilities": dist.Dirichlet(self.pooled(values, counts) + (1 + self.imagined)).sample()}


@dataclass(frozen=True)
class Independent(BuiltInStructure):
    """``"independent"``: each attribute has its own chance of being mastered once its prerequisites are.

    Parameters
    ----------
    strength : float
        How many students, half of them masters, each attribute's Beta prior is worth.
    """

    strength: float = 2.0
    short = "independent"

    def bind(self, space: PatternSpace) -> Part:
        return _IndependentPart(space, self.strength / 2)


class _IndependentPart(Part):
    structural = exact = conjugate = True

    def __init__(self, space: PatternSpace, imagined: float) -> None:
        self.outcomes, self.imagined = space.outcomes, imagined
        shape = space.tensor(np.full(len(space.above), 1 + imagined))
        self.priors = whole({"attribute_probability": dist.Beta(shape, shape)})

    def probabilities(self, values: Values) -> Tensor:
        p = values["attribute_probability"]
        return (torch.cat([p, 1 - p], -1).clamp(min=1e-300).log() @ self.outcomes.T).exp()

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        masters, others = (counts @ self.outcomes + (prior * self.imagined + TRACE)).chunk(2, -1)
        return {"attribute_probability": masters / (masters + others)}

    def draw(self, values: Values, counts: Tensor) -> Values:
        return {
            "attribute_probability": dist.Beta(*(counts @ self.outcomes + (1 + self.imagined)).chunk(2, -1)).sample()
        }


class _ScoredPart(Part):
    """A structure with few parameters under normal or uniform priors; the M-step is Fisher scoring."""

    structural = True
    precision: Tensor
    limits: tuple[Tensor, Tensor] | None = None

    def log_shares(self, x: Tensor) -> Tensor:
        """(..., C) from all parameters end to end, (..., D)."""
        raise NotImplementedError

    def scores(self, x: Tensor, shares: Tensor) -> Tensor:
        """(..., C, D): the gradient of each log-share."""
        raise NotImplementedError

    def probabilities(self, values: Values) -> Tensor:
        return self.log_shares(torch.cat([values[name] for name in self.priors], -1)).exp()

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        precision = self.precision * (1.0 if prior else TRACE)
        x = torch.cat([values[name] for name in self.priors], -1)
        shares = self.log_shares(x).exp()
        scores = self.scores(x, shares)
        gradient = (counts.unsqueeze(-2) @ scores).squeeze(-2) - precision * x
        expected = (shares * counts.sum(-1, keepdim=True)).unsqueeze(-1)
        information = scores.mT @ (expected * scores) + precision.diag()

        def objective(x: Tensor) -> Tensor:
            return (counts * self.log_shares(x)).sum(-1) - (precision * x * x).sum(-1) / 2

        x = newton_step(objective, x, gradient, information, self.limits)
        return dict(zip(self.priors, x.chunk(len(self.priors), -1), strict=True))


@dataclass(frozen=True)
class LogLinear(BuiltInStructure):
    """``"loglinear"``: log-proportions are sums of main effects and interactions of attributes.

    Parameters
    ----------
    order : int
        The most attributes in one interaction.
    scale : float
        The standard deviation of each effect's normal prior.
    """

    order: int = 2
    scale: float = 3.0
    short = "loglinear"

    def bind(self, space: PatternSpace) -> Part:
        return _LogLinearPart(space, self.order, self.scale)


class _LogLinearPart(_ScoredPart):
    def __init__(self, space: PatternSpace, order: int, scale: float) -> None:
        attributes = range(len(space.above))
        subsets = [subset for size in range(1, order + 1) for subset in combinations(attributes, size)]
        columns = np.stack([space.patterns[:, subset].all(axis=1) for subset in subsets])
        self.design = space.tensor(columns[np.sort(distinct_rows(columns)[0])].T)
        self.precision = torch.full_like(self.design[0], scale**-2)
        self.priors = whole({"attribute_effects": dist.Normal(torch.zeros_like(self.precision), scale)})

    def log_shares(self, x: Tensor) -> Tensor:
        return (x @ self.design.T).log_softmax(-1)

    def scores(self, x: Tensor, shares: Tensor) -> Tensor:
        return self.design - (shares @ self.design).unsqueeze(-2)


@dataclass(frozen=True)
class HigherOrder(BuiltInStructure):
    """``"higher-order"``: attributes are logistic in one normal ability, once their prerequisites are met.

    Parameters
    ----------
    nodes : int
        Equally spaced abilities from -6 to 6 that the integral is taken over.
    max_slope : float
        Each slope is uniform between zero and this, a bound that holds under maximum likelihood too.
    scale : float
        The standard deviation of each intercept's normal prior.
    """

    nodes: int = 25
    max_slope: float = 5.0
    scale: float = 3.0
    short = "higher-order"

    def bind(self, space: PatternSpace) -> Part:
        return _HigherOrderPart(space, self)


class _HigherOrderPart(_ScoredPart):
    def __init__(self, space: PatternSpace, settings: HigherOrder) -> None:
        self.outcomes = space.outcomes
        self.ability = space.tensor(np.linspace(-6, 6, settings.nodes))[:, None]
        self.log_mass = (-(self.ability**2) / 2).log_softmax(0)
        zeros = space.tensor(np.zeros(len(space.above)))
        self.precision = torch.cat([zeros + settings.scale**-2, zeros])
        slopes = torch.cat([zeros.diag(), (zeros + 1).diag()], 1)
        self.limits = torch.cat([slopes, -slopes]), torch.cat([zeros, zeros - settings.max_slope]) + 2e-6
        intercept, slope = dist.Normal(zeros, settings.scale), dist.Uniform(zeros, settings.max_slope)
        self.priors = whole({"attribute_intercept": intercept, "attribute_slope": slope})

    def _logits(self, x: Tensor) -> Tensor:
        intercept, slope = x.unsqueeze(-2).chunk(2, -1)
        return intercept + slope * self.ability  # (..., nodes, K)

    def _joint(self, x: Tensor) -> Tensor:
        logits = self._logits(x)
        return logsigmoid(torch.cat([logits, -logits], -1)) @ self.outcomes.T + self.log_mass  # (..., nodes, C)

    def log_shares(self, x: Tensor) -> Tensor:
        return self._joint(x).logsumexp(-2)

    def scores(self, x: Tensor, shares: Tensor) -> Tensor:
        given, p = self._joint(x).softmax(-2).mT, self._logits(x).sigmoid()
        mastered, missed = self.outcomes.chunk(2, -1)
        sides = [mastered * (given @ (f * (1 - p))) - missed * (given @ (f * p)) for f in (1, self.ability)]
        return torch.cat(sides, -1)


@dataclass(frozen=True, kw_only=True)
class Network(BuiltInStructure):
    """``"network"``: a Bayesian network on the hierarchy. It takes hundreds of attributes, and is exact.

    The log-odds of mastering an attribute are its intercept, plus its slope times a general ability, less the
    strength of the edge from each prerequisite that is not mastered.

    Parameters
    ----------
    hard : bool
        Nobody masters an attribute without its prerequisites.
    ability : bool
        Whether a general ability lies behind the attributes.
    nodes, reach : int, float
        The ability takes this many evenly spaced values from ``-reach`` to ``reach``, with normal weights.
    scale : float
        The standard deviation of each intercept's normal prior. Its mean is 0 for an attribute without
        prerequisites, and half of ``strength`` for any other.
    slope, strength : float
        The modes of the gamma priors on slopes and on edge strengths.
    firmness : float
        The shape of those priors, less one. Higher values hold estimates nearer the modes.
    eliminate : bool, optional
        True sums attributes out one at a time, and False lists all patterns. The model is the same; by
        default the cheaper way is taken.
    """

    hard: bool = False
    ability: bool = True
    nodes: int = 9
    reach: float = 3.0
    scale: float = 1.5
    slope: float = 1.0
    strength: float = 2.0
    firmness: float = 2.0
    eliminate: bool | None = None
    short = "network"

    def __post_init__(self) -> None:
        positive = (self.reach, self.scale, self.slope, self.strength, self.firmness)
        if not (isinstance(self.nodes, int) and self.nodes >= 2 and all(0 < value < np.inf for value in positive)):
            raise DataError(
                "A network needs two or more nodes, and a positive reach, scale, slope, strength and firmness."
            )

    def bind(self, space: PatternSpace) -> Part:
        assert space.families is not None
        return ListedNetworkPart(self, space.families, space.patterns, space.device)


STRUCTURES: dict[str, type[BuiltInStructure]] = {
    structure.short: structure for structure in (Saturated, Independent, LogLinear, HigherOrder, Network)
}
