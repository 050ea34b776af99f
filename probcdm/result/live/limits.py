"""The fewest and the most items that a test takes from each area."""

from __future__ import annotations

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp


class Limits:
    """For ``areas`` (areas, J), which may overlap. Items in the same areas are of one kind."""

    def __init__(self, areas: np.ndarray, fewest: np.ndarray, most: np.ndarray, length: int) -> None:
        self.areas, self.fewest, self.most, self.length = areas, fewest, most, length
        self.kinds, self.kind = np.unique(areas, axis=1, return_inverse=True)
        self._alone = self.kinds & (self.kinds.sum(axis=0) == 1)

    def are_met(self, given: list[int]) -> bool:
        return bool((self.areas[:, given].sum(axis=1) >= self.fewest).all())

    def can_be_met(self, given: list[int], free: np.ndarray) -> bool:
        """With some of the free items (J,) after those given."""
        counts, room = self.areas[:, given].sum(axis=1), self.length - len(given)
        if not (owed := (self.fewest - counts).clip(0)).any():
            return True
        stock = np.bincount(self.kind[free], minlength=self.kinds.shape[1])
        if owed.sum() <= room and (self._alone @ stock >= owed).all():
            return True
        ones, within = np.ones(len(stock)), LinearConstraint(1.0 * self.kinds, owed, self.most - counts)
        found = milp(ones, integrality=ones, bounds=Bounds(0, stock), constraints=within)
        return bool(found.success and round(found.fun) <= room)

    def best(self, merit: np.ndarray, tiers: list[np.ndarray], given: list[int], only_owed: bool) -> int | None:
        """The item of most merit that leaves the limits within reach, from the first of the tiers (J,) to have one."""
        free = merit > -np.inf
        free[given] = False
        served = np.zeros(len(free), dtype=int)
        if len(self.areas):
            counts = self.areas[:, given].sum(axis=1)
            free &= ~self.areas[counts >= self.most].any(axis=0)
            served = self.areas[counts < self.fewest].sum(axis=0) * free
        possible = self.can_be_met(given, free)
        # Limits that are out of reach are met as far as they can be.
        left = free & (served >= (served.max() if not possible else only_owed))
        for tier in tiers:
            while (own := np.where(left & tier, merit, -np.inf))[best := int(own.argmax())] > -np.inf:
                others = free & (np.arange(len(free)) != best)
                if not (possible and served.any()) or self.can_be_met([*given, best], others):
                    return best
                left &= self.kind != self.kind[best]
        return None
