"""The part in which each group has a success probability of its own: its M-step, and its draws."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from probcdm.models.lcdm.items.groups import Groups, Lattice
from probcdm.models.lcdm.items.linear import LinearPart, limits_of
from probcdm.models.lcdm.items.monotone import Monotone
from probcdm.models.lcdm.items.padding import padded, spare
from probcdm.models.lcdm.items.part import EDGE
from probcdm.numerics.overrelaxation import TruncatedBetas
from probcdm.program.sites import Values


class SaturatedPart(LinearPart):
    """A free probability for each group; the monotone M-step is a weighted isotonic regression."""

    exact = conjugate = True

    def __init__(self, site: str, groups: Groups, monotone: bool, pseudo_counts: Tensor, learns: bool) -> None:
        super().__init__(site, groups, "identity", None, monotone, pseudo_counts, learns)

    def _describe(self, lattice: Lattice, order: int | None) -> tuple[np.ndarray, ...]:
        design = np.eye(len(lattice))
        a, b = limits_of(lattice, design, 0.0, 1.0, self.monotone)
        below_top = design[-1] - design[: -1 if self.monotone else 0]  # implied, but the bijection needs it
        return design, np.concatenate([a, below_top]), np.pad(b, (0, len(below_top)))

    def _probability(self, coefficients: Tensor) -> Tensor:
        return coefficients

    @cached_property
    def _monotone(self) -> Monotone:
        return Monotone(self.groups)

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        right, wrong = self._with_prior(counts, prior).unbind(1)
        if not self.monotone:
            return {self.site: right / (right + wrong)}
        return {self.site: self._monotone(right, right + wrong, values[self.site]).clamp_(EDGE, 1 - EDGE)}

    @cached_property
    def _turns(self) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Groups at even and at odd levels, none of which bounds another, with those below and above each.

        Lists of neighbours are padded with the places of a 0 and a 1 after the last group.
        """
        groups, below, above, odd = self.groups, [], [], []
        for start, lattice in zip(groups.starts, groups.lattices, strict=True):
            steps = start + lattice.steps[: None if self.monotone else 0]
            below += [steps[steps[:, 1] == g, 0] for g in range(start, start + len(lattice))]
            above += [steps[steps[:, 0] == g, 1] for g in range(start, start + len(lattice))]
            odd += list(np.unique(lattice.share, return_inverse=True)[1] % 2)
        lower, upper = (
            padded([np.append(own, end) for own in lists], end, groups.device)
            for lists, end in ((below, len(groups)), (above, len(groups) + 1))
        )
        turns = [torch.as_tensor(np.flatnonzero(np.equal(odd, turn)), device=groups.device) for turn in (0, 1)]
        return [(own, lower[own].T.flatten(), upper[own].T.flatten()) for own in turns]

    def draw(self, values: Values, counts: Tensor) -> Values:
        betas, p = TruncatedBetas(values[self.site], counts + self.pseudo_counts), spare(spare(values[self.site]), 1.0)
        for own, *neighbours in self._turns:
            below, above = (p.index_select(1, places).view(p.shape[0], -1, own.shape[0]) for places in neighbours)
            p.index_copy_(1, own, betas.moved(own, below.amax(1), above.amin(1)))
        return {self.site: p[:, :-2]}
