"""Structures with few parameters, whose M-step is Fisher scoring."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from probcdm.marginal.families import Families
from probcdm.marginal.patterns import distinct_rows
from probcdm.models.lcdm.structures.base import BuiltInStructure, CentrePart, PatternSpace, PopulationPart
from probcdm.models.lcdm.structures.graphical import with_ability
from probcdm.models.lcdm.structures.logistic import Coefficients, LogisticTables
from probcdm.numerics.newton import newton_step
from probcdm.program.parts import TRACE
from probcdm.program.sites import Values
from probcdm.settings import COUNT, POSITIVE, at_least, check

REACH = 6.0  # of a higher-order ability


class _ScoredPart(PopulationPart):
    """Its log-prior is quadratic, within any limits."""

    borrows = True
    limits: tuple[Tensor, Tensor] | None = None

    def __init__(self, coefficients: Coefficients, origin: Tensor) -> None:
        self.coefficients, self.priors = coefficients, coefficients.priors
        self.pull, self.precision = coefficients.derivatives(origin)

    def log_shares(self, x: Tensor) -> Tensor:
        """(..., C) from all parameters end to end, (..., D)."""
        raise NotImplementedError

    def scores(self, x: Tensor, shares: Tensor) -> Tensor:
        """(..., C, D): the gradient of each log-share."""
        raise NotImplementedError

    def log_table(self, values: Values) -> Tensor:
        return self.log_shares(self.coefficients.joined(values))

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        x, belief = self.coefficients.joined(values), 1.0 if prior else TRACE
        pull, precision = belief * self.pull, belief * self.precision
        shares = self.log_shares(x).exp()
        scores = self.scores(x, shares)
        gradient = (counts.unsqueeze(-2) @ scores).squeeze(-2) + pull - precision * x
        expected = (shares * counts.sum(-1, keepdim=True)).unsqueeze(-1)
        information = scores.mT @ (expected * scores) + precision.diag()

        def objective(x: Tensor) -> Tensor:
            return (counts * self.log_shares(x)).sum(-1) + (x * pull.addcmul(precision, x, value=-0.5)).sum(-1)

        return self.coefficients.named(newton_step(objective, x, gradient, information, self.limits))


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

    def __post_init__(self) -> None:
        check(self, order=COUNT, scale=POSITIVE)

    def bind(self, space: PatternSpace) -> PopulationPart:
        return _LogLinearPart(space, self.order, self.scale)


class _LogLinearPart(_ScoredPart):
    def __init__(self, space: PatternSpace, order: int, scale: float) -> None:
        attributes = range(len(space.ancestors))
        subsets = [subset for size in range(1, order + 1) for subset in combinations(attributes, size)]
        columns = np.stack([space.patterns[:, subset].all(axis=1) for subset in subsets])
        self.design = space.tensor(columns[np.sort(distinct_rows(columns)[0])].T)
        zeros = torch.zeros_like(self.design[0])
        super().__init__(Coefficients(attribute_effects=dist.Normal(zeros, scale)), zeros)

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

    def __post_init__(self) -> None:
        check(self, nodes=at_least(2), max_slope=POSITIVE, scale=POSITIVE)

    def bind(self, space: PatternSpace) -> PopulationPart:
        return _HigherOrderPart(space, self)


class _HigherOrderPart(_ScoredPart):
    """A network without edges, in which an attribute counts only once its prerequisites are met."""

    def __init__(self, space: PatternSpace, settings: HigherOrder) -> None:
        self.outcomes, zeros = space.outcomes, space.tensor(np.zeros(len(space.ancestors)))
        alone = Families(len(zeros), np.zeros((0, 2), dtype=np.int64))
        self.logistic = LogisticTables(alone, settings.nodes, REACH, False, space.device)
        slopes = torch.cat([zeros.diag(), (zeros + 1).diag()], 1)
        self.limits = torch.cat([slopes, -slopes]), torch.cat([zeros, zeros - settings.max_slope]) + 2e-6
        intercept, slope = dist.Normal(zeros, settings.scale), dist.Uniform(zeros, settings.max_slope, False)
        super().__init__(Coefficients(attribute_intercept=intercept, attribute_slope=slope), zeros.repeat(2))

    def log_shares(self, x: Tensor) -> Tensor:
        return with_ability(self.logistic(x), self.logistic.log_mass, self.outcomes).logsumexp(-2)

    def scores(self, x: Tensor, shares: Tensor) -> Tensor:
        tables = self.logistic(x)
        given = with_ability(tables, self.logistic.log_mass, self.outcomes).softmax(-2).mT  # (..., C, T)
        (lacking, having), (missed, mastered) = tables.exp().chunk(2, -1), self.outcomes.chunk(2, -1)
        features = (1, self.logistic.ability[:, None])
        return torch.cat([mastered * (given @ (f * lacking)) - missed * (given @ (f * having)) for f in features], -1)


class Centre(_HigherOrderPart, CentrePart):
    """A higher-order structure whose intercepts, and whose slopes, are normal about a mean that is learnt too."""

    MEANS, SPREADS, OWN = (0.0, 1.6), (0.8, 0.9), (0.7, 0.5)  # of the two means; and of each attribute about them

    def __init__(self, space: PatternSpace) -> None:
        super().__init__(space, HigherOrder(nodes=17))
        self.start = {
            name: space.tensor(np.full((1, len(space.ancestors)), mean))
            for name, mean in zip(self.priors, self.MEANS, strict=True)
        }
        self.precision = space.tensor(np.repeat(self.OWN, len(space.ancestors)) ** -2)

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        means = []
        for name, mean, spread, own in zip(self.priors, self.MEANS, self.SPREADS, self.OWN, strict=True):
            (x,), worth = values[name], (own / spread) ** 2
            means.append(((x.sum() + worth * mean) / (len(x) + worth)).expand_as(x))
        self.pull = torch.cat(means) * self.precision
        return super().maximise(values, counts, prior)
