"""Score tests of one item at a time, given what each student's other answers say."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probcdm.evaluation.latent import NEAR_END, class_of, class_parts, distinct, left_out, squared_weights
from probcdm.evaluation.significance import complement, wald
from probcdm.models.lcdm.items.linear import LINKS
from probcdm.progress import tracked
from probcdm.result import LCDMFit

FEWEST = 1.0  # students' worth of information, without which a contrast is not tested
STEPS = 8  # the test allows for those that are left


class Given(NamedTuple):
    """The answers to one row, with each student's chance of being in each of some groups, by their other answers."""

    inside: np.ndarray  # (n, G)
    right: np.ndarray
    weight: np.ndarray
    squares: np.ndarray  # of the weights

    def fitted(self, link: str, space: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The groups' success probabilities near their best, and the directions in which they may move from there.

        Their links lie in the span of ``space`` (G, D). Each step of EM is one of weighted least squares.
        """
        weighted, functions, half = self.inside.T * self.weight, LINKS[link], 0.5 / len(space)
        right, wrong = weighted @ self.right + half, weighted @ (1 - self.right) + half
        p = (right / (right + wrong)).clip(0.05, 0.95)
        for _ in range(STEPS):
            slope, linked = functions.slope(p), functions.forward(torch.as_tensor(p, device="cpu")).numpy()
            root = slope * np.sqrt((right + wrong) / (p * (1 - p)).clip(0.02))
            working = linked + (right / (right + wrong) - p) / slope
            linked = space @ np.linalg.lstsq(space * root[:, None], working * root, rcond=None)[0]
            p = functions.inverse(torch.as_tensor(linked, device="cpu")).numpy().clip(0.005, 0.995)
            chance = self.inside @ p
            right = p * (weighted @ (self.right / chance)) + half
            wrong = (1 - p) * (weighted @ ((1 - self.right) / (1 - chance))) + half
        return p, space * functions.slope(p)[:, None]

    def scores(self, p: np.ndarray, own: np.ndarray, toward: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The score, a root of its variance, and the information, in those directions that enough students bear on.

        The directions (G, m) count only as far as they leave those of the fit at ``p``, which are ``own``.
        """
        chance = (self.inside @ p).clip(NEAR_END, 1 - NEAR_END)
        spread, x, held = chance * (1 - chance), self.inside @ toward, self.inside @ own
        scaled = held.T * (self.weight / spread)
        x = x - held @ np.linalg.pinv(scaled @ held, 1e-10) @ (scaled @ x)
        students, axes = np.linalg.eigh((x.T * self.weight) @ x)
        x = x @ axes[:, students > FEWEST]
        sizes, axes = np.linalg.eigh((x.T * (self.squares / spread)) @ x)
        scaled = x.T * (self.weight / spread)
        return scaled @ (self.right - chance), axes * np.sqrt(sizes.clip(0)), scaled @ x

    def test(self, link: str, space: np.ndarray) -> tuple[float, int]:
        """Of all that lies outside the space: the statistic and its degrees of freedom."""
        p, own = self.fitted(link, space)
        return wald(*self.scores(p, own, complement(own).T)[:2])


def given_others(fit: LCDMFit, groups: dict[int, np.ndarray]) -> Iterator[tuple[int, Given]]:
    """For some rows, each with a group for every pattern."""
    classes, within, rows = class_of(fit), class_parts(fit), distinct(fit)
    weight, squares = rows.weight / fit.problem.worth, squared_weights(fit) / fit.problem.worth**2
    pieces: dict[int, list[list[Tensor]]] = {}
    for answers in left_out(fit, groups):
        own, at = classes.new_tensor(groups[answers.row]), answers.students
        by_pattern = answers.posterior[:, classes] * within
        inside = within.new_zeros(len(at), int(own.max()) + 1).index_add_(1, own, by_pattern)
        pieces.setdefault(answers.row, []).append([inside, answers.right, weight[at], squares[at]])
    for j, runs in tracked(pieces.items(), "Items"):
        yield j, Given(*(torch.cat(column).cpu().numpy() for column in zip(*runs, strict=True)))
