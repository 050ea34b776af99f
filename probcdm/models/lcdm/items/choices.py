"""Items with coded distractors, whose groups are those of MC-DINA (de la Torre, 2009)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from probcdm.marginal.patterns import pattern_names
from probcdm.models.lcdm.items import pooling
from probcdm.models.lcdm.items.groups import Groups, Lattice
from probcdm.models.lcdm.items.part import ItemPart
from probcdm.models.lcdm.items.rules import STRENGTH, Rule
from probcdm.models.lcdm.items.saturated import SaturatedPart
from probcdm.program.sites import Values

# The log-odds by which a distractor draws its own group, a log-size, and the log-information as in `pooling`.
CENTRE, SCALE = [1.5, math.log(15), 0.0], [1.5, 0.7, 1.5]


def nearest_option(codes: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """For patterns (L, k), the first of the codes (options, k) whose attributes are all held; else no attribute."""
    codes = np.vstack([codes, np.zeros_like(codes[0])])
    return codes[(patterns[:, None] >= codes).all(axis=2).argmax(axis=1)]


@dataclass(frozen=True)
class Distractor(Rule):
    """The rule of a step that asks whether a student who has not chosen an earlier option chooses this one."""

    short = "distractor"

    @property
    def name(self) -> str:
        return self.short

    def terms(self, p: Tensor, lattice: Lattice, attributes: Sequence[str], scale: str | None) -> tuple[str, Values]:
        return "probability", dict(zip(pattern_names(lattice.bits), p.unbind(-1), strict=True))

    def bind(self, groups: Groups, monotone: bool, site: str) -> ItemPart:
        return _DistractorPart(f"{site}_chosen", groups)


class _DistractorPart(SaturatedPart):
    """A step's groups choose alike, but for the one whose own option it is, and any whose own is still to come."""

    def __init__(self, site: str, groups: Groups) -> None:
        left, lure = [], []
        for (codes, place, options), lattice in zip(groups.choices, groups.lattices, strict=True):
            later = (lattice.bits[:, None] == codes).all(axis=2) @ (np.arange(len(codes)) > place)
            is_own = (lattice.bits == codes[place]).all(axis=1) if place < len(codes) else False
            left += [options - place] * len(lattice)
            lure += list(is_own - later / (options - place - 1))
        self.even, self.lure = 1 / groups.tensor(left), groups.tensor(lure)
        super().__init__(site, groups, False, STRENGTH * torch.stack([self.even, 1 - self.even]), True)

    def _beta(self, pooled: Tensor, counts: Tensor) -> Tensor:
        draw, log_size, doubt = pooled
        mean = (self.even.logit() + draw * self.lure).sigmoid()
        return pooling.around(mean, log_size.exp().expand_as(mean), doubt, counts, self.groups)

    def learn(self, counts: Tensor, eases: tuple[float, float], last: bool) -> Values:
        centre, scale = (counts.new_tensor(own) for own in (CENTRE, SCALE))
        self._pooled = pooling.mode(self._beta, counts[0], centre, scale, self._pooled)
        loose = torch.cat([self._pooled[:1], counts.new_tensor([math.log(pooling.LOOSE), 0])])
        pooled = self._pooled if last else loose
        self.hold(found := {f"{self.site}_prior": self._beta(pooled, counts[0])})
        return found
