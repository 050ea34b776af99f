"""The logistic Bayesian network on the hierarchy: its priors, its M-step and its draws."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from probcdm.errors import DataError
from probcdm.marginal.families import Families
from probcdm.models.lcdm.structures.graphical import Graphical, TablesPart
from probcdm.models.lcdm.structures.logistic import Bucket, Coefficients, LogisticTables, log_states
from probcdm.numerics.newton import newton_step
from probcdm.program.parts import TRACE
from probcdm.program.sites import Values
from probcdm.settings import FLAG, POSITIVE, at_least, changed, check

SMALLEST = 1e-4  # of a slope or a strength


@dataclass(frozen=True, kw_only=True)
class Network(Graphical):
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
        check(self, **dict.fromkeys(["reach", "scale", "slope", "strength", "firmness"], POSITIVE))
        check(self, hard=FLAG, ability=FLAG, eliminate=FLAG, nodes=at_least(2))
        if not self.ability and (idle := changed(self, "nodes", "reach", "slope")):
            raise DataError(f"A network without an ability has no use for {idle[0]}. Leave it out.")

    @property
    def abilities(self) -> int:
        return self.nodes if self.ability else 1

    def tables(self, families: Families, device: torch.device) -> TablesPart:
        return _NetworkPart(self, families, device)


class _NetworkPart(TablesPart):
    """Each family is a logistic regression."""

    conjugate = borrows = True

    def __init__(self, settings: Network, families: Families, device: torch.device) -> None:
        self.logistic = LogisticTables(families, settings.abilities, settings.reach, settings.hard, device)
        self.log_mass = self.logistic.log_mass
        centre = self.log_mass.new_tensor(np.where(families.degrees > 0, settings.strength / 2, 0.0))

        def gamma(mode: float, size: int) -> Any:
            rate = centre.new_full((size,), settings.firmness / mode)
            return dist.Gamma(1 + settings.firmness, rate, validate_args=False)

        self.coefficients = Coefficients(
            attribute_intercept=dist.Normal(centre, settings.scale),
            attribute_slope=gamma(settings.slope, len(families) * settings.ability),
            edge_strength=gamma(settings.strength, families.n_edges * (not settings.hard)),
        )
        self.priors = self.coefficients.priors

    def log_table(self, values: Values) -> Tensor:
        return self.logistic(self.coefficients.joined(values))

    def _objective(self, bucket: Bucket, x: Tensor, counts: Tensor, belief: float) -> Tensor:
        """(..., F): each family's expected log-likelihood at x (..., F, D), plus ``belief`` times its log-prior."""
        every = x.new_ones(*x.shape[:-2], sum(self.coefficients.sizes))
        every[..., bucket.places] = x
        prior = self.coefficients.log_prior(every)[..., bucket.places].sum(-1)
        return (counts * log_states(bucket.logits(x))).sum(-1) + belief * prior

    def _newton(self, x: Tensor, counts: list[Tensor], belief: float) -> Iterator[tuple[Bucket, Tensor, Tensor]]:
        """Each bucket, with the gradient and the curvature of its objective at all coefficients x (..., D)."""
        pull, stiffness = (belief * own for own in self.coefficients.derivatives(x))
        for bucket, own in zip(self.logistic.buckets, counts, strict=True):
            p, (lacking, having) = bucket.logits(x[..., bucket.places]).sigmoid(), own.chunk(2, -1)
            weight = ((lacking + having) * p * (1 - p)).unsqueeze(-1)
            gradient = (having * (1 - p) - lacking * p) @ bucket.design + pull[..., bucket.places]
            information = bucket.design.T @ (weight * bucket.design) + stiffness[..., bucket.places].diag_embed()
            yield bucket, gradient, information

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        """A Newton step for each family."""
        x, pieces, belief = self.coefficients.joined(values), self.logistic.by_bucket(counts), 1.0 if prior else TRACE
        for (bucket, gradient, information), own in zip(self._newton(x, pieces, belief), pieces, strict=True):
            positive = x.new_ones(gradient.shape[-1]).diag()[1:]
            limits = (positive, x.new_full((len(positive),), SMALLEST)) if len(positive) else None
            objective = partial(self._objective, bucket, counts=own, belief=belief)
            x[..., bucket.places] = newton_step(objective, x[..., bucket.places], gradient, information, limits)
        return self.coefficients.named(x)

    def _proposals(self, x: Tensor, counts: list[Tensor]) -> list[Any]:
        """For each bucket, the normal that a Newton step from ``x`` suggests."""
        return [
            dist.MultivariateNormal(
                x[..., bucket.places] + torch.linalg.solve(information, gradient),
                precision_matrix=information,
                validate_args=False,
            )
            for bucket, gradient, information in self._newton(x, counts, 1.0)
        ]

    def draw(self, values: Values, counts: Tensor) -> Values:
        """A Metropolis-Hastings step for each family."""
        x, pieces, buckets = self.coefficients.joined(values), self.logistic.by_bucket(counts), self.logistic.buckets
        proposals, tried = self._proposals(x, pieces), x.clone()
        for bucket, forth in zip(buckets, proposals, strict=True):
            new = forth.sample()
            tried[..., bucket.places] = new.where((new[..., 1:] > 0).all(-1, keepdim=True), x[..., bucket.places])
        for bucket, own, forth, back in zip(buckets, pieces, proposals, self._proposals(tried, pieces), strict=True):
            old, new = x[..., bucket.places], tried[..., bucket.places]
            gain = self._objective(bucket, new, own, 1.0) - self._objective(bucket, old, own, 1.0)
            gain += back.log_prob(old) - forth.log_prob(new)
            x[..., bucket.places] = new.where((torch.rand_like(gain).log() < gain)[..., None], old)
        return self.coefficients.named(x)
