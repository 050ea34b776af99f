"""What a transition model says of the population's attributes, draw by draw, and as tables with intervals."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.special import stdtrit
from torch import Tensor

from probcdm.marginal.chains.occasions import start_and_moves

Z = 1.96


def pattern_shares(population: Tensor) -> Tensor:
    """(..., T, C) at each occasion, from a table of probabilities (..., rows, C)."""
    start, moves = start_and_moves(population)
    shares = [start.unsqueeze(-2)]
    for table in moves.unbind(-3):
        shares.append(shares[-1] @ table)
    return torch.cat(shares, -2)


class Held(NamedTuple):
    """The share of each cohort that holds each attribute, for each draw."""

    at: np.ndarray  # (P, cohorts, T, K) at each occasion
    throughout: np.ndarray  # (P, cohorts, T - 1, K) at both ends of each interval

    @classmethod
    def of(cls, population: Tensor, patterns: Tensor) -> Held:
        """From tables of probabilities (P, cohorts, rows, C), and the patterns (C, K)."""
        shares, onward = pattern_shares(population), start_and_moves(population)[1] @ patterns
        both = (shares[..., :-1, :, None] * patterns * onward).sum(-2)
        return cls((shares @ patterns).cpu().numpy(), both.cpu().numpy())

    def mixed(self, weights: np.ndarray) -> Held:
        """Without the dimension of cohorts, which count with these weights."""
        return Held(*(np.einsum("g,pg...->p...", weights, table) for table in self))

    def transitions(self) -> np.ndarray:
        """(..., T - 1, K, 2, 2) the chance of lacking or holding an attribute next, given which it is now."""
        before, after = self.at[..., :-1, :], self.at[..., 1:, :]
        held = np.stack([after - self.throughout, self.throughout], -1) / np.stack([1 - before, before], -1).clip(1e-12)
        return np.stack([1 - held, held], -1).clip(0, 1)


def intervals(draws: np.ndarray, estimate: np.ndarray | None, least: float) -> pd.DataFrame:
    """A row for each element of draws (P, ...) that lie from ``least`` to 1: estimate, se, low and high.

    Posterior draws give their mean and central 95%. Replicates of an ``estimate`` give a normal interval around it.
    """
    draws = draws.reshape(len(draws), -1)
    se = draws.std(axis=0)
    if estimate is None:
        estimate, (low, high) = draws.mean(axis=0), np.quantile(draws, [0.025, 0.975], axis=0)
    else:
        estimate = estimate.ravel()
        low, high = (estimate - Z * se).clip(min=least), (estimate + Z * se).clip(max=1)
    return pd.DataFrame({"estimate": estimate, "se": se, "low": low, "high": high})


def widened(table: pd.DataFrame, refits: np.ndarray, factor: float, freedom: int, least: float) -> pd.DataFrame:
    """Where a survey's design gives more: ``refits`` (1 + R, ...) are the mode's value, and then its replicates'."""
    se = np.sqrt(factor * np.square(refits[1:] - refits[0]).sum(axis=0)).ravel()
    low, high = (table["estimate"] + sign * stdtrit(freedom, 0.975) * se for sign in (-1, 1))
    ends = {"low": np.minimum(table["low"], low.clip(least)), "high": np.maximum(table["high"], high.clip(upper=1))}
    return table.assign(se=np.maximum(table["se"], se), **ends)
