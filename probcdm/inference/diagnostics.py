"""Whether Markov chains can be trusted: rank-normalised R-hat and bulk ESS (Vehtari et al., 2021)."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from pyro.ops.stats import effective_sample_size, gelman_rubin
from torch import Tensor

from probcdm.program.sites import Values

MAX_COLUMNS = 2048  # of one site; a larger one is judged by evenly spaced entries


def _normal_scores(x: Tensor) -> Tensor:
    flat = x.flatten(0, 1).T.contiguous()
    ranks = torch.arange(1, flat.shape[1] + 1, dtype=torch.float64, device=x.device)
    scores = torch.special.ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).expand(len(flat), -1)
    return scores.new_empty(flat.shape).scatter_(1, flat.argsort(stable=True), scores).T.reshape(x.shape)


@dataclass(frozen=True)
class Mixing:
    """The largest R-hat and the smallest bulk effective sample size over all parameters."""

    r_hat: float
    ess: float

    @classmethod
    def of(cls, draws: Values) -> Mixing:
        """From draws (chains, n, ...)."""
        tables = [value.reshape(*value.shape[:2], -1) for value in draws.values()]
        x = torch.cat([table[..., :: -(-table.shape[2] // MAX_COLUMNS)] for table in tables], 2)
        half = x.shape[1] // 2
        x = torch.cat([x[:, :half], x[:, -half:]])
        bulk, tails = _normal_scores(x), _normal_scores((x - x.flatten(0, 1).median(0).values).abs())
        r_hat = torch.maximum(gelman_rubin(bulk), gelman_rubin(tails)).max()
        sizes = effective_sample_size(bulk)
        return cls(float(r_hat), float(sizes.where(sizes > 0, x.shape[:2].numel()).min()))

    def passes(self, r_hat: float, ess: float) -> bool:
        return self.r_hat < r_hat and self.ess > ess

    def __str__(self) -> str:
        return f"R-hat is up to {self.r_hat:.3f}, and the effective sample size down to {self.ess:.0f}"
