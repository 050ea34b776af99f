"""Parts whose table (P, M, R, C) is M tables of R rows, each row a distribution over C patterns.

The first occasion has one row for each cohort. The moves have a table for each cohort and interval.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import pyro.distributions as dist
import torch
from torch import Tensor

from probcdm.models.lcdm.structures.base import log_of
from probcdm.numerics.newton import newton_step
from probcdm.program.parts import TRACE, BoundPart
from probcdm.program.sites import Values

STRENGTH = 2.0  # students that a free row's prior is worth, beyond a flat density


class Rows(BoundPart):
    """``site`` names its probabilities, which a user sees in this ``shape``."""

    structural = exact = conjugate = True

    def __init__(self, site: str, shape: tuple[int, ...], n_rows: int) -> None:
        self.site, self.shape, self.table_shape = site, shape, (-1, math.prod(shape[:-1]) // n_rows, n_rows, shape[-1])

    def probabilities(self, values: Values) -> Tensor:
        """(..., *shape), for any batch of values."""
        raise NotImplementedError


class FreeRows(Rows):
    """Every row is free, under a weak Dirichlet around the ``usual`` rows (R, C)."""

    def __init__(self, site: str, shape: tuple[int, ...], usual: Tensor) -> None:
        super().__init__(site, shape, len(usual))
        self.usual, self.added = usual, {False: usual.new_tensor(TRACE), True: TRACE + STRENGTH * usual}
        concentration = (1 + STRENGTH * usual.squeeze(0)).expand(shape)
        self.priors = {site: dist.Dirichlet(concentration).to_event(len(shape) - 1)}

    def probabilities(self, values: Values) -> Tensor:
        return values[self.site]

    def log_table(self, values: Values) -> Tensor:
        return log_of(values[self.site]).reshape(self.table_shape)

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        mass = counts + self.added[prior]
        return {self.site: (mass / mass.sum(-1, keepdim=True)).view(-1, *self.shape)}

    def draw(self, values: Values, counts: Tensor) -> Values:
        return {self.site: dist.Dirichlet(counts + 1 + STRENGTH * self.usual).sample().view(-1, *self.shape)}


class Effects(NamedTuple):
    """D log-linear effects, and their normal priors."""

    names: list[str]
    features: Tensor  # (R, C, D)
    common: dist.MultivariateNormal  # of what all tables share
    own: dist.MultivariateNormal  # of each table's departure from that


class PooledRows(Rows):
    """Table m is proportional to ``base * exp(features . (common + own[m]))``, and base is Dirichlet (R, C).

    The M-step and the draw take base, the tables' effects and their common part in turn. Each gets near enough in one
    call to count as exact.
    """

    def __init__(self, free: FreeRows, name: str, concentration: Tensor, effects: Effects) -> None:
        super().__init__(free.site, free.shape, len(concentration))
        self.concentration, self.effects, self.features = concentration, effects, effects.features.flatten(0, 1)
        self.base, self.common, self.own = (f"{name}_{site}" for site in ("base", "common", "own"))
        self.priors = {
            self.base: dist.Dirichlet(concentration).to_event(1),
            self.common: effects.common,
            self.own: effects.own.expand(self.table_shape[1:2]).to_event(1),
        }
        self.precision, self.belief = effects.own.precision_matrix, effects.common.precision_matrix
        self.pull = self.belief @ effects.common.mean
        self.covariance = (self.belief + self.table_shape[1] * self.precision).inverse()

    def _logs(self, base: Tensor, effects: Tensor) -> Tensor:
        """(..., M, R, C) from base (..., R, C) and effects (..., M, D)."""
        return ((effects @ self.features.T).unflatten(-1, base.shape[-2:]) + log_of(base).unsqueeze(-3)).log_softmax(-1)

    def _effects(self, values: Values) -> Tensor:
        return values[self.common].unsqueeze(-2) + values[self.own]

    def log_table(self, values: Values) -> Tensor:
        return self._logs(values[self.base], self._effects(values))

    def probabilities(self, values: Values) -> Tensor:
        table = self.log_table(values).exp()
        return table.reshape(*table.shape[:-3], *self.shape)

    def tilt(self, values: Values) -> Tensor:
        return log_of(values[self.base]).sum((1, 2))

    def watched(self, draws: Values) -> Values:
        """Base and the effects trade off slowly, which leaves the tables as they are: judge those, by features."""
        chains = ({name: draws[name][c] for name in self.priors} for c in range(len(draws[self.base])))
        means = torch.stack([self.log_table(own).exp().flatten(-2) @ self.features for own in chains])
        return {self.site: means[..., self.features.any(0)]}

    def _next_base(self, values: Values, counts: Tensor, draw: bool) -> Tensor:
        """Base as independent gammas, given a gamma for each row's normaliser (Caron and Doucet, 2012)."""

        def gamma(shape: Tensor) -> Tensor:
            return dist.Gamma(shape.clamp(min=1e-12), 1.0, validate_args=False).sample() if draw else shape

        weight = values[self.base] * gamma(self.concentration.sum(-1, keepdim=True).expand(len(counts), -1, -1))
        expected = (gamma(counts.sum(-1, keepdim=True)) * self.log_table(values).exp()).sum(1)
        mass = (gamma(self.concentration + counts.sum(1)) / (1 + expected / weight.clamp(min=1e-300))).clamp(min=1e-300)
        return mass / mass.sum(-1, keepdim=True)

    @staticmethod
    def _objective(logs: Tensor, counts: Tensor, away: Tensor, precision: Tensor) -> Tensor:
        """(P, M) each table's log-likelihood, plus a normal prior on effects that are this far from its mean."""
        return (counts * logs).sum((-2, -1)) - ((away @ precision) * away).sum(-1) / 2

    def _derivatives(self, logs: Tensor, counts: Tensor, away: Tensor, precision: Tensor) -> tuple[Tensor, Tensor]:
        """Of that objective in the effects: the gradient (P, M, D) and the information (P, M, D, D)."""
        shares, students = logs.exp(), counts.sum(-1, keepdim=True)
        expected, means = (students * shares).flatten(-2), torch.einsum("pmrc,rcd->pmrd", shares, self.effects.features)
        squares = (self.features.T * expected.unsqueeze(-2)) @ self.features
        gradient = (counts.flatten(-2) - expected) @ self.features - away @ precision
        return gradient, squares - means.mT @ (students * means) + precision

    def _climbed(self, base: Tensor, centre: Tensor, away: Tensor, counts: Tensor, precision: Tensor) -> Tensor:
        """``away`` after a Newton step, where the effects are ``centre + away``."""

        def objective(away: Tensor) -> Tensor:
            return self._objective(self._logs(base, centre + away), counts, away, precision)

        logs = self._logs(base, centre + away)
        return newton_step(objective, away, *self._derivatives(logs, counts, away, precision))

    def _named(self, base: Tensor, effects: Tensor, draw: bool) -> Values:
        """With the common part at its mean given the tables' effects, or drawn."""
        common = (self.pull + effects.sum(1) @ self.precision) @ self.covariance
        if draw:
            common = common + torch.randn_like(common) @ torch.linalg.cholesky(self.covariance).T
        return {self.base: base, self.common: common, self.own: effects - common[:, None]}

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        base, common = self._next_base(values, counts, False), values[self.common][:, None]
        effects = common + self._climbed(base, common, values[self.own], counts, self.precision)
        # Base can take over any of the common effects and leave the tables as they are. The priors alone settle how
        # much, so steps that heed the counts would take ever longer over it as students grow.
        short = self.effects.common.mean - common
        moved = self._climbed(base, -short, short, self.concentration, self.belief) - short
        return self._named(self._logs(base, moved)[:, 0].exp(), effects - moved, False)

    def draw(self, values: Values, counts: Tensor) -> Values:
        """The effects move by Metropolis, with half a Newton step as the proposal's mean."""
        base, common = self._next_base(values, counts, True), values[self.common][:, None]

        def at(own: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            """The objective plus the log-height of the proposal; its mean; and a root of its precision."""
            logs = self._logs(base, common + own)
            gradient, information = self._derivatives(logs, counts, own, self.precision)
            root = torch.linalg.cholesky(information / 0.75)  # a normal posterior would accept every move
            mean = own + torch.cholesky_solve(gradient[..., None], root)[..., 0] / 1.5
            height = root.diagonal(0, -2, -1).log().sum(-1)
            return self._objective(logs, counts, own, self.precision) + height, mean, root

        own, noise = values[self.own], torch.randn_like(values[self.own])
        here, mean, root = at(own)
        tried = mean + torch.linalg.solve_triangular(root.mT, noise[..., None], upper=True)[..., 0]
        there, mean, root = at(tried)
        back = ((own - mean).unsqueeze(-2) @ root).squeeze(-2)
        accepted = torch.rand_like(here).log() < there - here + (noise.square() - back.square()).sum(-1) / 2
        return self._named(base, common + tried.where(accepted[..., None], own), True)

    def fitted_to(self, counts: Tensor) -> Values:
        values = {name: prior.mean.expand(len(counts), *prior.shape()) for name, prior in self.priors.items()}
        for _ in range(3):
            values = self.maximise(values, counts, True)
        return values
