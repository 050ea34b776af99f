"""Structures whose M-step and posterior are closed forms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from probcdm.marginal.protocols import LEAST_SHARE
from probcdm.models.lcdm.structures.base import BuiltInStructure, CentrePart, PatternSpace, PopulationPart, log_of
from probcdm.models.lcdm.structures.scored import Centre
from probcdm.models.lcdm.structures.shifted import ShiftedDirichlet
from probcdm.numerics.overrelaxation import dirichlet_move
from probcdm.program.parts import TRACE
from probcdm.program.sites import Values
from probcdm.settings import NOT_NEGATIVE, check

RARE = 0.02  # share of the population
OUTWEIGHS = 10  # times the prior's worth in students, beyond which its shift changes little of the posterior


@dataclass(frozen=True)
class Saturated(BuiltInStructure):
    """``"saturated"``: a free proportion for each class. Patterns that no item separates share one evenly.

    Parameters
    ----------
    strength : float, optional
        By default the Dirichlet prior is learnt, around a higher-order structure. This fixes it instead: it is
        worth so many students in all, beyond a flat density.
    """

    strength: float | None = None
    short = "saturated"

    def __post_init__(self) -> None:
        check(self, strength=NOT_NEGATIVE)

    def bind(self, space: PatternSpace) -> PopulationPart:
        return _SaturatedPart(space, self.strength)


class _SaturatedPart(PopulationPart):
    exact = conjugate = True
    shifted: ShiftedDirichlet | None = None

    def __init__(self, space: PatternSpace, strength: float | None) -> None:
        sizes = np.bincount(space.classes)
        self.space, self.merged, self.learns = space, len(sizes) < len(space.classes), strength is None
        self.classes = torch.as_tensor(space.classes, device=space.device)
        self.sizes = space.tensor(sizes[space.classes])
        self.concentration = space.tensor(np.full(len(sizes), 1 + (2.0 if strength is None else strength) / len(sizes)))
        self.tilted, self.pseudo_counts = False, self.concentration - 1
        self.priors = {"class_probabilities": dist.Dirichlet(self.concentration)}

    def simpler(self) -> CentrePart | None:
        return Centre(self.space) if self.learns else None

    def hold(self, learnt: Values) -> None:
        if (concentration := learnt.get("class_concentration")) is None:
            return
        self.tilted = True
        self.pseudo_counts = self.concentration = concentration.squeeze(0)
        if len(concentration) == 1:
            parts = self.space.tensor(self.space.patterns) / self.sizes[:, None]
            attributes = parts.new_zeros(len(self.concentration), parts.shape[1]).index_add_(0, self.classes, parts)
            self.shifted = ShiftedDirichlet(self.concentration, attributes)
            self.outweighed = self.space.students > OUTWEIGHS * float(self.shifted.size)
        self.priors = {"class_probabilities": self.shifted or dist.Dirichlet(concentration).to_event(1)}

    def tilt(self, values: Values) -> Tensor | float:
        return log_of(values["class_probabilities"]).flatten(1).sum(1) if self.tilted else 0.0

    def watched(self, draws: Values) -> Values:
        """A rare class mixes slowly and matters little, so those count as one."""
        shares = draws["class_probabilities"].flatten(2)
        common = shares.mean((0, 1)) > RARE
        common[shares.mean((0, 1)).argmax()] = True
        return {"common": shares[..., common]} | ({} if common.all() else {"rare": shares[..., ~common].sum(-1)})

    def log_table(self, values: Values) -> Tensor:
        shares = values["class_probabilities"]
        return log_of(shares[..., self.classes] / self.sizes if self.merged else shares)

    def pooled(self, values: Values, counts: Tensor) -> Tensor:
        if not self.merged:
            return counts
        return torch.zeros_like(values["class_probabilities"]).index_add_(-1, self.classes, counts)

    def _shares(self, mass: Tensor, counts: Tensor, draw: bool) -> Values:
        if self.shifted is not None:
            mass = (mass * self.shifted.weights(counts, draw)).clamp_min_(LEAST_SHARE)
        return _normalised(mass)

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        counts = self.pooled(values, counts)
        if not prior:
            return _normalised(counts + TRACE)
        return self._shares(counts + (self.pseudo_counts if self.tilted else self.pseudo_counts + TRACE), counts, False)

    def draw(self, values: Values, counts: Tensor) -> Values:
        counts, shares = self.pooled(values, counts), values["class_probabilities"]
        if self.shifted is not None and not self.outweighed:
            return self._shares(dist.Dirichlet(counts + self.concentration).sample(), counts, True)
        moved = dirichlet_move(shares, counts + self.concentration)
        if self.shifted is not None:
            there, here = self.shifted.over_dirichlet(torch.stack([moved, shares]))[..., None]
            moved = moved.where(torch.rand_like(here).log_() < there - here, shares)
        return {"class_probabilities": moved}


def _normalised(mass: Tensor) -> Values:
    return {"class_probabilities": mass / mass.sum(-1, keepdim=True)}


@dataclass(frozen=True)
class Independent(BuiltInStructure):
    """``"independent"``: each attribute has its own chance of being mastered once its prerequisites are.

    Parameters
    ----------
    strength : float, optional
        How many students, half of them masters, each attribute's Beta prior is worth. By default two, and any groups
        shrink toward each other.
    """

    strength: float | None = None
    short = "independent"

    def __post_init__(self) -> None:
        check(self, strength=NOT_NEGATIVE)

    def bind(self, space: PatternSpace) -> PopulationPart:
        return _IndependentPart(space, self.strength)


class _IndependentPart(PopulationPart):
    exact = conjugate = True

    def __init__(self, space: PatternSpace, strength: float | None) -> None:
        self.outcomes, self.borrows = space.outcomes, strength is None
        self.pseudo_counts = 1.0 if strength is None else strength / 2
        shape = space.tensor(np.full(len(space.ancestors), 1 + self.pseudo_counts))
        self.priors = {"attribute_probability": dist.Beta(shape, shape).to_event(1)}

    def log_table(self, values: Values) -> Tensor:
        p = values["attribute_probability"]
        return log_of(torch.cat([1 - p, p], -1)) @ self.outcomes.T

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        others, masters = (counts @ self.outcomes + (prior * self.pseudo_counts + TRACE)).chunk(2, -1)
        return {"attribute_probability": masters / (masters + others)}

    def draw(self, values: Values, counts: Tensor) -> Values:
        others, masters = (counts @ self.outcomes + (1 + self.pseudo_counts)).chunk(2, -1)
        return {"attribute_probability": dist.Beta(masters, others).sample()}
