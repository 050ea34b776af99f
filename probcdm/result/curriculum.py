"""What to practise next: what is unmastered, within reach and near a student's work, with prerequisites first."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import networkx as nx
import numpy as np
import pandas as pd
from scipy import sparse

from probcdm.data import QMatrix
from probcdm.progress import tracked
from probcdm.settings import COUNT, SHARE

FEWEST = 5  # students who show that two attributes are worked on together
NEIGHBOUR, FAR = 0.5, 0.01  # the nearness of an attribute that follows a student's own, and of any other
UPHILL = 0.9  # of an attribute's nearness, passed to a prerequisite that blocks it
REASONS = ["a prerequisite of ", "their own work", "follows on from their work", "within reach"]
CELLS = 2**20  # worked on at once


def worked_together(met: sparse.csr_array) -> np.ndarray:
    """``Origin.together``, from who worked on what (students, K). In a test, most meet most attributes."""
    counts = np.diff(met.indptr)
    if not met.nnz or 2 * np.median(counts[counts > 0]) >= len(np.unique(met.indices)):
        return np.zeros((0, 0), dtype=np.uint8)
    met = met.astype(np.float32)
    both = (met.T @ met).toarray()
    return np.rint(100 * both * (both >= FEWEST) / both.diagonal().clip(1)[:, None]).astype(np.uint8)


def item_nearness(q: QMatrix, nearness: np.ndarray) -> np.ndarray:
    """(students, J) the mean over each item's attributes."""
    return (q.by_item.shares @ nearness.T).T


@dataclass(frozen=True, eq=False)
class Curriculum:
    """Tables with a row for each student have a column for each attribute."""

    edges: np.ndarray
    measured: np.ndarray
    together: np.ndarray

    @property
    def is_practice(self) -> bool:
        """Whether students work on a few of the attributes each."""
        return bool(self.together.size)

    @cached_property
    def _links(self) -> sparse.csr_array:
        n = len(self.measured)
        return sparse.csr_array(
            (np.ones(2 * len(self.edges)), (self.edges.ravel(), self.edges[:, ::-1].ravel())), (n, n)
        )

    @cached_property
    def _beyond_usual(self) -> np.ndarray:
        """What everyone works on is near to nobody in particular."""
        shares = self.together.astype(np.float32) / 100
        return (shares - shares.mean(axis=0)).clip(0)

    @cached_property
    def _upward(self) -> list[np.ndarray]:
        """The edges, in runs whose children are no parents of a later run's."""
        depth = np.zeros(len(self.measured), dtype=int)
        for n, layer in enumerate(nx.topological_generations(nx.DiGraph(self.edges.tolist()))):
            depth[layer] = n
        return [self.edges[depth[self.edges[:, 1]] == n] for n in range(depth.max(), 0, -1)]

    def nearness(self, met: np.ndarray) -> np.ndarray:
        """1 for a student's own attributes, and less for those that the graph or other students' work links to them."""
        near = 1.0 * ((self._links @ met.T).T > 0)
        if self.is_practice:
            shares = sparse.csr_array(met, dtype=np.float32) @ self._beyond_usual
            near = np.maximum(near, shares / (shares * ~met).max(axis=1, keepdims=True).clip(1e-9))
        return np.where(met, 1, (NEIGHBOUR * near).clip(FAR))

    def next_steps(
        self, mastery: np.ndarray, ready: np.ndarray, met: np.ndarray, usual: np.ndarray, cutoff: float, n: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """(students, n) twice: attributes, then -1; and any attribute that each is a prerequisite of, or -1.

        ``usual`` (K,) is the mean mastery. What a student and others most nearly have is most within reach.
        """
        lacking, near = ((mastery < cutoff) & self.measured).T, self.nearness(met).T.copy()
        blocked, needed_for = np.zeros_like(lacking), np.full(lacking.shape, -1, dtype=np.int32)
        below = np.zeros_like(lacking)  # some ancestor that they have worked on is lacking
        for run in self._upward[::-1]:
            np.logical_or.at(below, run[:, 1], below[run[:, 0]] | (lacking[run[:, 0]] & met.T[run[:, 0]]))
        for parent, child in (edge for run in self._upward for edge in run.tolist()):
            blocks = lacking[parent] & lacking[child]
            blocked[child] |= blocks
            needed_for[parent, blocks & (near[child] > NEIGHBOUR)] = child
            near[parent] = np.maximum(near[parent], UPHILL * near[child] * blocks)
        merit = (lacking & ~blocked & ~below).T * near.T * (ready + 1e-6) * (mastery + usual + 1e-6)
        steps = np.argsort(-merit, axis=1, kind="stable")[:, :n]
        best = np.take_along_axis(merit, steps, 1)
        steps[(best <= 0) | (best < best[:, :1] / 4) | ~met.any(axis=1, keepdims=True)] = -1
        return steps, np.where(steps < 0, -1, np.take_along_axis(needed_for.T, steps, 1))

    def table(
        self, mastery: pd.DataFrame, ready: np.ndarray, met: np.ndarray, usual: np.ndarray, cutoff: float, n: int
    ) -> pd.DataFrame:
        """See ``Fit.recommend``."""
        COUNT.require("n", n)
        SHARE.require("cutoff", cutoff)
        names, values, pieces = mastery.columns, mastery.to_numpy(), []
        for run in tracked(np.array_split(np.arange(len(met)), 1 + met.size // CELLS), "Next steps"):
            steps, needed_for = self.next_steps(values[run], ready[run], met[run], usual, cutoff, n)
            row, rank = np.nonzero(steps >= 0)
            step, child = steps[row, rank], needed_for[row, rank]
            near = self.nearness(met[run])[row, step]
            kind = np.select([child >= 0, near == 1, near > NEIGHBOUR / 4], [0, 1, 2], 3)
            reason = np.array(REASONS, dtype=object)[kind] + np.array([*map(str, names), ""], dtype=object)[child]
            index = pd.MultiIndex.from_arrays([mastery.index[run[row]], rank + 1], names=["student", "rank"])
            pieces.append(
                pd.DataFrame({"attribute": names[step], "mastery": values[run[row], step], "reason": reason}, index)
            )
        return pd.concat(pieces)
