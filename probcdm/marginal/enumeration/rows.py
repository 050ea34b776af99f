"""Answers encoded so that a matrix product with log-probabilities gives each row's log-likelihood."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probcdm.marginal.protocols import BLOCK, Roster

SPARSE_BELOW = 0.03  # share of cells answered
FEW_COHORTS = 32  # that are features; a product with more would cost more than looking each row's up


class Chunk(NamedTuple):
    """A run of rows. Cut into lanes, its features are (lanes, F, n) and its weights (lanes, 1, 1, n)."""

    features: Tensor  # (F, n)
    weight: Tensor  # (n,) in the features' precision
    exact_weight: Tensor
    cohort: Tensor | None  # (n,) unless it is among the features


class Rows:
    """A roster as boolean features: each item right, each item wrong, and the cohort.

    Where everything is answered, wrong is one less right, and half of the products can be saved: those features are
    folded into the others. ``row_of`` (students,) is the row that stands for each student.
    """

    def __init__(self, roster: Roster, row_of: np.ndarray, device: torch.device) -> None:
        self.marks, self.n_cohorts, self.row_of = roster.marks, roster.n_cohorts, row_of
        self.cohort, self.weight = (torch.as_tensor(x, device=device) for x in (roster.cohort, roster.weight))
        n_rows, n_items = self.marks.shape
        self.is_sparse = n_rows * n_items > BLOCK and self.marks.nnz < SPARSE_BELOW * n_rows * n_items
        self.is_complete = self.marks.nnz == n_rows * n_items
        self.is_folded = self.is_complete and n_rows > 8 * n_items
        self._chunks: dict[torch.dtype, tuple[int, list[Chunk]]] = {}

    def __len__(self) -> int:
        return self.marks.shape[0]

    def fold(self, coefficients: Tensor) -> Tensor:
        """Coefficients of all features, as coefficients of the features held."""
        if not self.is_folded:
            return coefficients
        right, wrong, cohorts = coefficients.split_with_sizes([self.marks.shape[1]] * 2 + [self.n_cohorts], -1)
        return torch.cat([right - wrong, cohorts + wrong.sum(-1, keepdim=True)], -1)

    def unfold(self, totals: Tensor) -> Tensor:
        """Totals of the features held, as totals of all features."""
        if not self.is_folded:
            return totals
        right, cohorts = totals.split_with_sizes([self.marks.shape[1], self.n_cohorts], -1)
        return torch.cat(
            [right, (cohorts if self.n_cohorts == 1 else cohorts.sum(-1, keepdim=True)) - right, cohorts], -1
        )

    def _dense(self, run: slice | np.ndarray) -> Tensor:
        marks = self.marks
        if self.is_complete and marks.has_sorted_indices:
            return torch.tensor(marks.data.reshape(marks.shape)[run], device=self.cohort.device)
        everyone = isinstance(run, slice) and run.start == 0 and run.stop >= len(self)
        return torch.as_tensor((marks if everyone else marks[run]).toarray(), device=self.cohort.device)

    def outcomes(self, run: slice | np.ndarray) -> tuple[Tensor, Tensor]:
        """For some rows, which items (n, J) are right, and which wrong."""
        dense = self._dense(run)
        return dense > 0, dense < 0

    def features(self, run: slice, dtype: torch.dtype, cohorts: bool = True) -> Tensor:
        """(n, F) the features held, for a run of rows; perhaps without the cohorts'."""
        dense = self._dense(run)
        member = self.cohort[run, None] == torch.arange(self.n_cohorts * cohorts, device=dense.device)
        return torch.cat([dense > 0, member] if self.is_folded else [dense > 0, dense < 0, member], 1).to(dtype)

    def chunks(self, rows: int, dtype: torch.dtype) -> list[Chunk]:
        """Even runs of at most about so many rows.

        Where there are several, each is cut into a lane for each thread, which then keeps its rows in its own cache.
        """
        if self._chunks.get(dtype, (0,))[0] != rows:
            size, few = min(rows, max(1, BLOCK // self.marks.shape[1])), self.n_cohorts <= FEW_COHORTS
            threaded = size < len(self) and self.weight.is_cpu and few and not self.is_sparse
            lanes = max(1, min(torch.get_num_threads(), size // 128)) if threaded else 1
            size = lanes * math.ceil(len(self) / math.ceil(len(self) / size) / lanes)
            chunks = []
            for start in range(0, len(self), size):
                run = slice(start, start + size)
                features, weight = self.features(run, dtype, few), self.weight[run]
                if lanes > 1 and len(weight) % lanes == 0:
                    features, weight = features.unflatten(0, (lanes, -1)), weight.view(lanes, 1, 1, -1)
                features = features.mT.to_sparse() if self.is_sparse else features.mT.contiguous()
                chunks.append(Chunk(features, weight.to(dtype), weight, None if few else self.cohort[run]))
            self._chunks[dtype] = rows, chunks
        return self._chunks[dtype][1]
