"""Answers encoded so that a matrix product with log-probabilities gives each row's log-likelihood."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

BLOCK = 2**22  # cells encoded at a time
SPARSE_BELOW = 0.03  # share of cells answered


Chunk: TypeAlias = tuple[Tensor, Tensor, Tensor]


def encode(marks: Tensor, cohort: Tensor, n_cohorts: int, wrong: bool = True) -> Tensor:
    """(..., F) boolean features of +1/-1/0 marks (..., J): each item right, each wrong, and the cohort."""
    member = cohort.unsqueeze(-1) == torch.arange(n_cohorts, device=marks.device)
    member = member.expand(*marks.shape[:-1], n_cohorts)
    return torch.cat([marks > 0, marks < 0, member] if wrong else [marks > 0, member], -1)


@dataclass
class Evidence:
    """The distinct rows of a table of answers.

    A cohort is a group of students with class proportions of its own. ``weight`` (rows,) is how many
    students each row stands for, and ``row_of`` (students,) is each student's row.
    """

    marks: sparse.csr_array
    cohort: Tensor
    weight: Tensor
    row_of: np.ndarray
    n_cohorts: int

    @classmethod
    def collapse(
        cls, marks: sparse.csr_array, cohort: np.ndarray, n_cohorts: int, weight: np.ndarray, device: torch.device
    ) -> Evidence:
        # Rows are told apart by a 64-bit hash, which a million rows share by chance once in 40 million fits.
        salt = np.random.default_rng(0).integers(-(2**63), 2**63, marks.shape[1] + 1)
        step = max(1, BLOCK * marks.shape[0] // max(marks.nnz, 1))
        blocks = [marks] if step >= marks.shape[0] else [marks[i : i + step] for i in range(0, marks.shape[0], step)]
        row_of, keys = pd.factorize(np.concatenate([block @ salt[1:] for block in blocks]) + cohort * salt[0])
        first = np.empty(len(keys), dtype=np.int64)
        first[row_of] = np.arange(len(row_of))
        total = torch.as_tensor(np.bincount(row_of, weight), device=device)
        distinct = marks if len(first) == len(row_of) else marks[first]
        return cls(distinct, torch.as_tensor(cohort[first], device=device), total, row_of, n_cohorts)

    def __post_init__(self) -> None:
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
        """Coefficients of the features of :func:`encode`, as coefficients of the features held."""
        return coefficients if self._folding is None else coefficients @ self._folding

    def unfold(self, totals: Tensor) -> Tensor:
        """Totals of the features held, as totals of the features of :func:`encode`."""
        return totals if self._folding is None else totals @ self._folding.t()

    def features(self, run: slice, dtype: torch.dtype) -> Tensor:
        """(n, F) for a run of rows."""
        marks = self.marks if run.start == 0 and run.stop >= len(self) else self.marks[run]
        dense = torch.as_tensor(marks.toarray(), device=self.cohort.device)
        return encode(dense, self.cohort[run], self.n_cohorts, self._folding is None).to(dtype)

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
