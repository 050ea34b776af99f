"""Revises one row of a Q-matrix only as far as the answers prove it wrong."""

from __future__ import annotations

import numpy as np
from scipy import sparse
from scipy.special import ndtr, ndtri

from probcdm.evaluation.hypotheses.conditional import Given
from probcdm.evaluation.significance import chi_square

NEGLIGIBLE = 0.15  # a rise in the chance of success
BASE = 0.15  # of a gap that is looked for in every group; the rest follows the group's success
MAX_ADDED = 3


class Revision:
    """Sets of attributes are binary numbers. ``given`` has a group for each pattern, whose sets are ``codes``."""

    def __init__(self, given: Given, codes: np.ndarray, bits: list[int], alpha: float) -> None:
        self.given, self.codes, self.bits, self.alpha = given, codes, bits, alpha

    def _split(self, needs: int, bit: int) -> tuple[Given, np.ndarray, np.ndarray]:
        """The groups that these attributes and one more make, which of them are one without it, and which have it."""
        names, group = np.unique(self.codes & (needs | bit), return_inverse=True)
        inside = self.given.inside @ sparse.csr_array((np.ones(len(group)), (np.arange(len(group)), group)))
        coarse = np.unique(names & ~bit, return_inverse=True)[1]
        return self.given._replace(inside=inside), np.eye(coarse.max() + 1)[coarse], names & bit > 0

    def gain(self, needs: int, bit: int, alone: bool = False) -> tuple[float, float]:
        """How far an attribute raises the success of those who have the others, or none of them; and its error."""
        given, space, holds = self._split(needs & ~bit, bit)
        p, own = given.fitted("identity", space)
        toward = holds * ((p.max() - p if alone else p - p.min()) + BASE) / (np.ptp(p) + BASE)
        score, root, information = given.scores(p, own, toward[:, None])
        return (0.0, np.inf) if not len(score) else (score[0] / information[0, 0], abs(root[0, 0]) / information[0, 0])

    def _matters(self, needs: int, bit: int) -> bool:
        given, space, _ = self._split(needs & ~bit, bit)
        return bool(chi_square(*given.test("identity", space)) < self.alpha)

    def needed(self, needs: int) -> int:
        """Those of these attributes that seem to make more than a negligible difference, or may well do."""
        found = 0
        for bit in (bit for bit in self.bits if needs & bit):
            gain, se = np.transpose([self.gain(needs, bit, alone) for alone in (False, True)])
            found |= bit * bool(max(gain[0], se[0], gain[1] - se[1]) > NEGLIGIBLE)
        return found

    def revise(self, needs: int) -> tuple[int, int]:
        """The revised set, and those of it that the answers neither confirm nor rule out."""
        for _ in range(min(MAX_ADDED, len(self.bits) - needs.bit_count())):
            others = [bit for bit in self.bits if not needs & bit]
            gain, se = np.transpose([self.gain(needs, bit) for bit in others])
            z = np.where(gain > NEGLIGIBLE, gain / se, 0)
            if ndtr(-z.max()) * len(others) > self.alpha / 2:
                break
            needs |= others[z.argmax()]
        reach, undecided = -ndtri(self.alpha / 2), 0
        for bit in sorted((bit for bit in self.bits if needs & bit), key=lambda bit: self.gain(needs, bit)[0]):
            gain, se = np.transpose([self.gain(needs, bit, alone) for alone in (False, True)])
            if needs == bit or (gain > reach * se).any() or self._matters(needs, bit):
                continue
            if (gain + reach * se < NEGLIGIBLE).all():
                needs &= ~bit
            else:
                undecided |= bit
        return needs, undecided
