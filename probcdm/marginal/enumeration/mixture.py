"""The E-step over listed classes, as matrix products."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property

import torch
from torch import Tensor

from probcdm.marginal.enumeration.classes import Classes
from probcdm.marginal.enumeration.rows import Chunk, Rows
from probcdm.marginal.protocols import LEAST_SHARE, Tables

LN2 = math.log(2)


class Mixture:
    """Eq. 1 of the PSO paper, for P draws of tables whose population is by pattern. Its counts are by class."""

    def __init__(self, classes: Classes, tables: Tables) -> None:
        self.classes, self.by_pattern, self.by_class = classes, tables, classes.merged(tables)
        self.factors = classes.factors(tables.population.shape[1])

    @classmethod
    def batches(cls, classes: Classes, tables: Tables) -> Iterator[tuple[slice, Mixture]]:
        """Runs of draws that are small enough to hold."""
        at_once = max(1, classes.room // max(2 * classes.member.numel(), 16 * tables.population[0].numel()))
        for start in range(0, len(tables.answers), at_once):
            draws = slice(start, start + at_once)
            yield draws, cls(classes, tables.draws(draws))

    @cached_property
    def within(self) -> Tensor:
        return self.classes.within(self.by_pattern, self.by_class)

    def _coefficients(self) -> Tensor:
        """(P C, F): their product with a row's features is log2 P(row, class). Base 2 is the faster."""
        logs, n = self.by_class.flat().clamp_min_(math.log(LEAST_SHARE)).div_(LN2), self.by_class.answers.shape[0]
        return logs.gather(1, self.factors.expand(n, -1)).view(n * len(self.classes), -1)

    def _counts(self, totals: Tensor, signed: bool = False) -> Tables:
        """From the total of each feature in each class (P C, F)."""
        answers, population = self.by_class
        n, sizes = len(answers), [2 * answers.shape[2], population.shape[1:].numel()]
        counts = totals.new_zeros(n, sum(sizes))
        counts.scatter_add_(1, self.factors.expand(n, -1), totals.reshape(n, -1))
        by_group, by_class = (counts if signed else counts.relu_()).split_with_sizes(sizes, 1)
        return Tables(by_group.view(answers.shape), by_class.view(population.shape))

    def expect(self, rows: Rows, dtype: torch.dtype, draw: bool = False) -> tuple[Tensor, Tables]:
        """The log-likelihood (P,) and expected counts, with products in ``dtype`` and sums in float64.

        With ``draw``, each row counts in one class drawn from its posterior.
        """
        n, _, n_classes = self.by_class.population.shape
        exact = rows.fold(self._coefficients())
        rounded = exact.to(dtype)
        cells = self.classes.room
        size = min(len(rows), max(256, 2 * cells // max(n_classes, 128)))
        chunks, at_once = rows.chunks(size, dtype), max(1, cells // (size * n_classes))
        if at_once >= n:
            bits, totals = _sum_rows(rounded, n_classes, chunks, draw)
        else:
            sums = [_sum_rows(some, n_classes, chunks, draw) for some in rounded.split(at_once * n_classes)]
            bits, totals = map(torch.cat, zip(*sums, strict=True))
        if dtype != exact.dtype:  # rounding a coefficient errs alike on every row: take that back
            bits += exact.sub_(rounded).mul_(totals).view(n, -1).sum(1)
        return bits.mul_(LN2), self._counts(rows.unfold(totals))

    def posteriors(self, rows: Rows) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """For each run of rows: the run, its log-likelihoods (P, n) and P(class | row) (P, n, C)."""
        coefficients = rows.fold(self._coefficients()).unflatten(0, (-1, len(self.classes)))
        size = max(16, 2 * self.classes.room // max(coefficients.shape[:2].numel(), coefficients.shape[2]))
        for start in range(0, len(rows), size):
            run = slice(start, start + size)
            joint = rows.features(run, coefficients.dtype) @ coefficients.mT
            top = joint.amax(-1, keepdim=True)
            mass = joint.sub_(top).exp2_().sum(-1, keepdim=True)
            yield run, (mass.log2() + top).squeeze(-1) * LN2, joint.div_(mass)

    def reweighted(self, rows: Rows, weight: Tensor) -> tuple[Tensor, Tables]:
        """As :meth:`expect`, with other weights (P, rows) for each draw."""
        log_likelihood, totals = weight.new_zeros(len(weight)), weight.new_zeros(())
        for run, own, posterior in self.posteriors(rows):
            log_likelihood += (own * weight[:, run]).sum(1)
            totals = totals + (posterior * weight[:, run, None]).mT @ rows.features(run, weight.dtype)
        return log_likelihood, self._counts(rows.unfold(totals.flatten(0, 1)), signed=True)


def _joint(coefficients: Tensor, chunk: Chunk) -> Tensor:
    """(P C, n), or (lanes, P C, n): log2 P(row, class)."""
    features = chunk.features
    if features.ndim == 3:
        return coefficients.expand(features.shape[0], -1, -1).bmm(features)
    if chunk.cohort is None:
        return coefficients.mm(features).contiguous()
    answers, cohorts = coefficients.tensor_split([features.shape[0]], 1)
    return cohorts.index_select(1, chunk.cohort).add_(answers.mm(features))


def _totals(posterior: Tensor, chunk: Chunk, width: int) -> Tensor:
    """(F, P C) of each feature, from students shaped like the joint."""
    features = chunk.features
    if features.ndim == 3:
        return features.bmm(posterior.mT).sum(0)
    totals = features.mm(posterior.t())
    if chunk.cohort is None:
        return totals
    cohorts = posterior.new_zeros(posterior.shape[0], width - totals.shape[0]).index_add_(1, chunk.cohort, posterior)
    return torch.cat([totals, cohorts.t()])


def _draw(chances: Tensor) -> Tensor:
    """Turn chances (..., C, n) into a one for a class drawn from each column. Returns their sums (..., 1, n)."""
    running = chances.cumsum(-2)
    mass = running[..., -1:, :].clone()
    reached = running.ge_(torch.rand_like(mass).mul_(mass))  # the drawn class, and those after it
    chances[..., 0, :] = reached[..., 0, :]
    torch.sub(reached[..., 1:, :], reached[..., :-1, :], out=chances[..., 1:, :])
    return mass


def _sum_rows(coefficients: Tensor, n_classes: int, chunks: list[Chunk], draw: bool) -> tuple[Tensor, Tensor]:
    """The log-likelihood in bits (P,), and the expected total of each feature in each class (P C, F)."""

    def one(chunk: Chunk) -> tuple[Tensor, Tensor]:
        table = _joint(coefficients, chunk)
        joint = table.view(*table.shape[:-2], -1, n_classes, table.shape[-1])
        top = joint.amax(-2, keepdim=True)
        joint.sub_(top).clamp_min_(-60).exp2_()  # the floor keeps slow subnormal numbers out
        if draw:
            mass = _draw(joint)
        else:
            mass = joint.sum(-2, keepdim=True)
            joint.mul_(chunk.weight / mass)
        bits = mass.log2_().add_(top).squeeze(-2).double()
        total = bits.mv(chunk.exact_weight) if bits.ndim == 2 else (bits * chunk.exact_weight[:, 0]).sum((0, 2))
        return total, _totals(table, chunk, coefficients.shape[1])

    bits, totals = one(chunks[0])
    totals = totals.double()
    for chunk in chunks[1:]:
        own, counted = one(chunk)
        bits += own
        totals += counted
    return bits, totals.t()
