"""Answers encoded so that a matrix product with log-probabilities gives each row's log-likelihood."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from probcdm.marginal.protocols import BLOCK, Roster

SPARSE_BELOW = 0.03  # share of cells answered

Chunk: TypeAlias = tuple[Tensor, Tensor, Tensor]


class Rows:
    """A roster as boolean features: each item right, each item wrong, and the cohort.

    ``row_of`` (students,) is the row that stands for each student.
    """

    def __init__(self, roster: Roster, row_of: np.ndarray, device: torch.device) -> None:
        self.marks, self.n_cohorts, self.row_of = roster.marks, roster.n_cohorts, row_of
        self.cohort, self.weight = (torch.as_tensor(x, device=device) for x in (roster.cohort, roster.weight))
        n_rows, n_items = self.marks.shape
        self.is_sparse = n_rows * n_items > BLOCK and self.marks.nnz < SPARSE_BELOW * n_rows * n_items
        self._chunks: dict[torch.dtype, tuple[int, list[Chunk]]] = {}
        self._folding = None
        # Where everything is answered, wrong is one less right, and half of the products can be saved.
        if self.marks.nnz == n_rows * n_items and n_rows > 8 * n_items:
            same, each = np.eye(n_items), np.ones((n_items, self.n_cohorts))
            folding = np.block([[same, 0 * each], [-same, each], [0 * each.T, np.eye(self.n_cohorts)]])
            self._folding = torch.as_tensor(folding, device=self.cohort.device)

    def __len__(self) -> int:
        return self.marks.shape[0]

    def fold(self, coefficients: Tensor) -> Tensor:
        """Coefficients of all features, as coefficients of the features held."""
        return coefficients if self._folding is None else coefficients @ self._folding

    def unfold(self, totals: Tensor) -> Tensor:
        """Totals of the features held, as totals of all features."""
        return totals if self._folding is None else totals @ self._folding.t()

    def outcomes(self, run: slice | np.ndarray) -> tuple[Tensor, Tensor]:
        """For some rows, which items (n, J) are right, and which wrong."""
        everyone = isinstance(run, slice) and run.start == 0 and run.stop >= len(self)
        dense = torch.as_tensor((self.marks if everyone else self.marks[run]).toarray(), device=self.cohort.device)
        return dense > 0, dense < 0

    def features(self, run: slice, dtype: torch.dtype) -> Tensor:
        """(n, F) the features held, for a run of rows."""
        right, wrong = self.outcomes(run)
        member = self.cohort[run, None] == torch.arange(self.n_cohorts, device=right.device)
        return torch.cat([right, wrong, member] if self._folding is None else [right, member], 1).to(dtype)

    def chunks(self, rows: int, dtype: torch.dtype) -> list[Chunk]:
        """Features (F, n), and weights (n,) in ``dtype`` and float64, in even runs of at most about ``rows``.

        Where there are several runs, each is cut into a lane for each thread, as features (lanes, F, n) and
        weights (lanes, 1, 1, n): a thread then keeps its own rows in its own cache.
        """
        if self._chunks.get(dtype, (0,))[0] != rows:
            size = min(rows, max(1, BLOCK // self.marks.shape[1]))
            threaded = size < len(self) and self.weight.is_cpu and not self.is_sparse
            lanes = max(1, min(torch.get_num_threads(), size // 128)) if threaded else 1
            size = lanes * math.ceil(len(self) / math.ceil(len(self) / size) / lanes)
            chunks = []
            for start in range(0, len(self), size):
                run = slice(start, start + size)
                features, weight = self.features(run, dtype), self.weight[run]
                if lanes > 1 and len(weight) % lanes == 0:
                    features, weight = features.unflatten(0, (lanes, -1)), weight.view(lanes, 1, 1, -1)
                features = features.mT.to_sparse() if self.is_sparse else features.mT.contiguous()
                chunks.append((features, weight.to(dtype), weight))
            self._chunks[dtype] = rows, chunks
        return self._chunks[dtype][1]
