"""What the parts of an LCDM have in common once they are bound to items or patterns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
from pyro.distributions import TorchDistribution
from torch import Tensor

from probcdm.errors import DataError

Values: TypeAlias = dict[str, Tensor]
Priors: TypeAlias = dict[str, TorchDistribution]

TRIES = 8
EDGE = 1e-10  # probabilities keep this far from 0 and 1
TRACE = 1e-6  # maximum likelihood keeps this share of the prior, which settles 0/0 and infinite estimates


class Part:
    """Parameters with priors, and the probabilities that they give.

    A rule's part gives each group's chance of a right answer; a structure's gives each pattern's share of
    the population. ``counts`` are expected numbers of students: (..., 2, G) right and wrong for a rule,
    (..., C) for a structure.
    """

    priors: Priors
    structural = False
    exact = False  # whether one call of `maximise` reaches the maximum
    conjugate = False  # whether it has `draw`

    def probabilities(self, values: Values) -> Tensor:
        raise NotImplementedError

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values | None:
        """A short cut that raises the expected log-likelihood, or None to leave that to the engine."""
        return None

    def draw(self, values: Values, counts: Tensor) -> Values:
        """New values, by a move that keeps their posterior given these counts."""
        raise NotImplementedError

    def expected_log_likelihood(self, values: Values, counts: Tensor) -> Tensor:
        """One number for each particle, the first dimension."""
        p = self.probabilities(values)
        logs = p.clamp(min=1e-300).log() if self.structural else log_chances(p)
        return (counts * logs).flatten(1).sum(1)


def log_chances(p: Tensor) -> Tensor:
    """(..., 2, G): the log-probabilities of a right and of a wrong answer."""
    return torch.stack([p, 1 - p], -2).clamp(min=EDGE).log()


def whole(priors: Mapping[str, Any]) -> Priors:
    """The priors, each with all its dimensions declared as one event."""
    return {name: prior.to_event(len(prior.batch_shape)) for name, prior in priors.items()}


class DeclaredPart(Part):
    """A user's part: its formula is written for one set of values, and mapped over any batch."""

    def __init__(
        self, name: str, priors: Mapping[str, Any], formula: Callable[[Values], Tensor], size: int, structural: bool
    ) -> None:
        self.priors, self.formula, self.structural = whole(priors), formula, structural
        self.shapes = {site: prior.event_shape for site, prior in self.priors.items()}
        self._try_out(name, size)

    def _try_out(self, name: str, size: int) -> None:
        """Refuse a formula that does not give ``size`` probabilities for draws of its own priors."""
        if not self.priors:
            raise DataError(f"{name}.priors gives no parameter. Give at least one.")
        shapes = {site: tuple(shape) for site, shape in self.shapes.items()}
        with torch.random.fork_rng([]), torch.no_grad():
            draws = {site: prior.sample((TRIES,)).double() for site, prior in self.priors.items()}
        try:
            found = torch.vmap(self.formula)(draws)
        except (IndexError, KeyError, RuntimeError, ValueError) as error:
            raise DataError(
                f"The formula of {name} fails on parameters of the shapes {shapes}: {error}. Give each prior the "
                "shape that the formula indexes, and use tensor operations alone."
            ) from error
        if found.shape[1:] != (size,):
            what = "pattern" if self.structural else "group"
            raise DataError(f"{name} gives the shape {tuple(found.shape[1:])}. Give one value for each {what}: {size}.")
        if not ((found >= 0) & (found <= 1)).all():
            raise DataError(
                f"{name} gives values that are not probabilities. Keep them from 0 to 1, as sigmoid() does."
            )

    def probabilities(self, values: Values) -> Tensor:
        name, shape = next(iter(self.shapes.items()))
        batch = values[name].shape[: values[name].ndim - len(shape)]
        flat = {name: values[name].double().reshape(-1, *shape) for name, shape in self.shapes.items()}
        if batch.numel() == 1:
            found = self.formula({name: value[0] for name, value in flat.items()})
        else:
            found = torch.vmap(self.formula)(flat)
        return found.clamp(0, 1).view(*batch, -1)
