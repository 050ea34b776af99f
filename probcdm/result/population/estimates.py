"""Estimates with their errors, which come from sampling students and from not knowing the items."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.special import stdtrit
from torch import Tensor

from probcdm.marginal.protocols import Tables
from probcdm.models.lcdm.regression import Predictors
from probcdm.result.population.latent import LatentRegression

ALIKE = 0.2  # a usual correlation within clusters; only the degrees of freedom depend on it


class Draws(NamedTuple):
    """Tables around the fit's. A quantity's variance is ``factor`` times its sum of squares over them."""

    tables: Tables
    factor: float
    centred: bool  # about their own mean, and not the fit's value

    def deviations(self, values: np.ndarray, at_fit: np.ndarray) -> np.ndarray:
        return (values - (values.mean(axis=0) if self.centred else at_fit)) * self.factor**0.5


@dataclass(frozen=True)
class Units:
    """The clusters, or students, that were sampled independently. Tables have a column for each block and term."""

    of_student: np.ndarray
    leverage: np.ndarray  # (n,) of each student's unit, in their block
    influence: Any  # (n, G D) of each student on a linear regression

    @classmethod
    def of(cls, predictors: Predictors, clusters: np.ndarray | None) -> Units:
        """In a block that lies within one cluster, the students are the sample."""
        p, n = predictors, len(predictors.x)
        block, weight, unit = p.block.cpu().numpy(), p.weight.cpu().numpy(), np.arange(n)
        if clusters is not None:
            cells = np.unique((block + p.n_blocks * clusters)[weight > 0])
            several = np.bincount(cells % p.n_blocks, minlength=p.n_blocks) > 1
            unit = np.where(several[block], clusters, clusters.max() + 1 + unit)
        cell = torch.as_tensor(np.unique(unit * p.n_blocks + block, return_inverse=True)[1], device=p.x.device)
        mean = torch.zeros_like(p.x).index_add_(0, cell, p.x * p.weight[:, None])
        size = cell.bincount(p.weight, n)[cell, None].clamp(min=1e-300)
        inverse = torch.linalg.pinv(p.sums(p.x, p.x))
        leverage = (replace(p, x=mean[cell]).times(inverse) * mean[cell] / size).sum(1)
        return cls(unit, leverage.cpu().numpy().clip(0, 1), _in_blocks(p.times(inverse) * p.weight[:, None], p))

    def summed(self, by_student: Any) -> Any:
        n = len(self.of_student)
        return sparse.csr_array((np.ones(n), (self.of_student, np.arange(n)))) @ by_student

    def freedom(self, contrasts: Any) -> np.ndarray:
        """(Q,) Satterthwaite's degrees of freedom, from how evenly the units bear on each contrast."""
        own = sparse.csr_array(self.influence @ contrasts)
        shares = ALIKE * self.summed(own) ** 2 + (1 - ALIKE) * self.summed(own**2)
        left = ((1 - self.leverage) @ own**2) / (own**2).sum(axis=0).clip(1e-300)
        return shares.sum(axis=0) ** 2 / (shares**2).sum(axis=0).clip(1e-300) * left


@dataclass(frozen=True)
class Estimates:
    """Values (G, D, O) by block, term and outcome.

    Each root has a column for each value, and the sums of squares down it are variances. Sampling adds the larger of
    what the ``design`` shows and what a ``simple`` random sample would give. ``other`` is the items' and the prior's.
    """

    value: np.ndarray
    other: list[Any]
    design: Any = None
    simple: Any = None
    units: Units | None = None
    freedom: float = np.inf  # if there are no units
    refits: np.ndarray | None = None  # (1 + R, G, D, O) under full and replicate weights, which then give all errors
    factor: float = 1.0  # of their squared differences

    def mapped(self, function: Callable[[np.ndarray], np.ndarray], jacobian: np.ndarray) -> Estimates:
        """A function (..., G, 1, O') of the values. Roots follow its derivatives (G, O, O')."""
        along = sparse.block_diag(list(jacobian), "csr")
        roots = {name: root @ along for name in ("design", "simple") if (root := getattr(self, name)) is not None}
        roots["refits"] = None if self.refits is None else function(self.refits)
        return replace(self, value=function(self.value), other=[root @ along for root in self.other], **roots)

    def contrasts(self, weights: Any = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(Q, O) thrice: estimates, standard errors and degrees of freedom of sums with these weights (G D, Q)."""
        flat = self.value.reshape(-1, self.value.shape[2])
        weights = sparse.eye_array(len(flat), format="csr") if weights is None else sparse.csr_array(weights)
        along = sparse.kron(weights, sparse.eye_array(flat.shape[1]), "csr")

        def variance(root: Any) -> np.ndarray:
            squares = np.zeros(along.shape[1]) if root is None else (sparse.csr_array(root @ along) ** 2).sum(axis=0)
            return squares.reshape(-1, flat.shape[1])

        sampling = np.maximum(variance(self.design), variance(self.simple))
        if self.refits is not None:
            sampling = self.factor * variance((self.refits[1:] - self.refits[0]).reshape(-1, flat.size))
        total, freedom = sampling + sum(map(variance, self.other)), np.full_like(sampling, self.freedom)
        if self.units is not None:
            own = self.units.freedom(weights)[:, None]
            freedom = np.where(own < 0.5, 0, own * (total / sampling.clip(1e-100)) ** 2)
        return weights.T @ flat, np.sqrt(total), freedom


def half_width(se: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """Of a 95% interval; NaN without degrees of freedom."""
    return se * stdtrit(freedom.clip(max=1e9), 0.975)


def _in_blocks(rows: Tensor, predictors: Predictors) -> Any:
    """(n, G a): each student's row (n, a) in the columns of their block."""
    values, (n, width) = rows.cpu().numpy(), rows.shape
    if predictors.n_blocks == 1:
        return values
    columns = predictors.block.cpu().numpy()[:, None] * width + np.arange(width)
    return sparse.csr_array(
        (values.ravel(), columns.ravel(), np.arange(n + 1) * width), (n, predictors.n_blocks * width)
    )


def _diagonal(blocks: Tensor) -> Any:
    return sparse.csr_array(sparse.block_diag(list(blocks.cpu().numpy())))


def _root(covariance: Tensor) -> Tensor:
    sizes, axes = torch.linalg.eigh(covariance)
    return (axes * sizes.relu().sqrt().unsqueeze(-2)).mT


def linearised(found: LatentRegression, spreads: list[Draws], units: Units | None) -> Estimates:
    """The outcomes' log-odds. Without units the blocks are pooled, and their errors are a posterior's."""
    p, sums, (value, information) = found.predictors, found.sums, found.log_odds()
    outcomes = torch.eye(len(found.features.level), dtype=value.dtype, device=value.device)[:, : value.shape[2]]
    by_moment = torch.einsum("gode,fo->gdfeo", information.inverse(), outcomes).flatten(3).flatten(1, 2)
    by_score = found.inverse @ sums.complete @ by_moment  # (G, D F, D O)
    other = [_diagonal(_root(found.precision) @ by_score)]
    for draws in spreads:
        moved = draws.deviations(*(found.moments(own).cpu().numpy() for own in (draws.tables, found.tables)))
        other.append(np.einsum("pga,gab->pgb", moved, by_moment.cpu().numpy()).reshape(len(moved), -1))
    simple = _root(sums.information) @ by_score
    if units is None:
        other.append(torch.einsum("rga,gab->rgb", found.doubts, sums.complete @ by_moment).flatten(1).cpu().numpy())
        return Estimates(value.cpu().numpy(), other, simple=_diagonal(simple))
    even = p.by_block(p.weight) / p.by_block((p.weight > 0).double()).clamp(min=1)
    scale = p.weight / p.weight.new_tensor(1 - units.leverage).clamp(min=0.05).sqrt()  # as Bell and McCaffrey's
    scores = units.summed(_in_blocks((p.x[:, :, None] * sums.surprise[:, None]).flatten(1) * scale[:, None], p))
    design = scores @ (by_score[0].cpu().numpy() if p.n_blocks == 1 else _diagonal(by_score))
    return Estimates(value.cpu().numpy(), other, design, _diagonal(simple * even.sqrt()[:, None, None]), units)
