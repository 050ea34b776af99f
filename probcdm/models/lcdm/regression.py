"""The population table of a latent regression: a row for each student, from a design matrix.

A row reweights the fitted class proportions by exp(x' B f), where x holds the student's terms and f a pattern's
features: its attributes, and how they go together. It serves every structure, and keeps what a hierarchy rules out.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

# Standard deviations of the weak normal prior on B: of a shift of all attributes by so many log-odds, of one alone,
# and of the features that say how they go together.
LEVEL, OWN, TOGETHER = 2.5, 1.5, 0.5


@dataclass(frozen=True)
class Predictors:
    """Students' terms (n, D) and weights (n,). Each of G blocks of students has coefficients of its own."""

    x: Tensor
    block: Tensor
    n_blocks: int
    weight: Tensor

    def sums(self, left: Tensor, right: Tensor, run: slice = slice(None)) -> Tensor:
        """(..., G, a, b): over each block's students in a run, the weighted sum of (n, a) times (..., n, b)."""
        left = left * self.weight[run, None]
        if self.n_blocks == 1:
            return (left.T @ right).unsqueeze(-3)
        each = left[:, :, None] * right.unsqueeze(-2)
        return each.new_zeros(*each.shape[:-3], self.n_blocks, *each.shape[-2:]).index_add_(-3, self.block[run], each)

    def times(self, coefficients: Tensor, run: slice = slice(None)) -> Tensor:
        """(n, F) from (G, D, F)."""
        if self.n_blocks == 1:
            return self.x[run] @ coefficients[0]
        return (self.x[run, None] @ coefficients[self.block[run]])[:, 0]

    def by_block(self, values: Tensor) -> Tensor:
        return self.block.bincount(values, self.n_blocks)

    def effective(self) -> Predictors:
        """With each block's weights adding up to Kish's effective size."""
        worth = self.by_block(self.weight) / self.by_block(self.weight.square()).clamp(min=1e-300)
        return replace(self, weight=self.weight * worth[self.block])


@dataclass(frozen=True)
class Features:
    """Of each pattern (C, F). The first are the 0/1 outcomes: K attributes, and any pairs of them."""

    table: Tensor
    n_attributes: int
    n_outcomes: int
    level: Tensor  # (F,) the coefficients that raise every attribute's log-odds by about one

    @classmethod
    def of(cls, patterns: Tensor, shares: Tensor, spread: bool = False, pairs: bool = False) -> Features:
        """``spread`` lets the number of attributes held vary more or less; ``pairs`` frees each pair's association."""
        centred, n = patterns - shares @ patterns, patterns.shape[1]
        variance = (shares @ centred.sum(1).square()).clamp(min=1e-3)
        columns = [patterns]
        if pairs:
            columns.append(patterns[:, torch.combinations(torch.arange(n, device=patterns.device))].prod(-1))
        n_outcomes = sum(own.shape[1] for own in columns)
        if spread and n > 1:
            columns.append(centred.sum(1, keepdim=True).square() / variance.clamp(min=0.25))
        table = torch.cat(columns, 1)
        level = torch.zeros_like(table[0])
        level[:n] = ((shares @ centred.square()).sum() / variance).clamp(1 / n, 1)
        return cls(table, n, n_outcomes, level)

    def covariance(self, level: float = LEVEL, own: float = OWN, together: float = TOGETHER) -> Tensor:
        """(F, F) of the prior on one term's coefficients."""
        alone = torch.full_like(self.level, together)
        alone[: self.n_outcomes] = own
        return level**2 * self.level.outer(self.level) + alone.square().diag()

    def log_table(self, base: Tensor, shifts: Tensor) -> Tensor:
        """(..., n, C), from the log-proportions to reweight (..., n or 1, C) and each student's x' B (n, F)."""
        return (base + shifts @ self.table.T).log_softmax(-1)
