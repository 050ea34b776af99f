"""The distribution of a student's answers with the attribute pattern summed out. It owns the E-step."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor

from probcdm.marginal.enumeration.rows import Chunk, Evidence, encode

CACHE_CELLS = 2**19  # of the (particles, classes, rows) table, on a CPU
DEVICE_CELLS = 2**28
LN2 = math.log(2)
FLOOR = 1e-15  # of any probability


class Mixture:
    """Eq. 1 of the PSO paper, for a batch of P parameter values.

    Parameters
    ----------
    success : Tensor
        (P, G) each item group's chance of a right answer.
    shares : Tensor
        (P, cohorts, C) class proportions.
    factors : Tensor
        (C, F) from :func:`factor_table`.
    """

    def __init__(self, success: Tensor, shares: Tensor, factors: Tensor) -> None:
        self.success, self.shares, self.factors = success, shares, factors

    @property
    def member(self) -> Tensor:
        """(C, J) the group that each class falls in on each item."""
        return self.factors[:, : (self.factors.shape[1] - self.shares.shape[-2]) // 2]

    def coefficients(self) -> Tensor:
        """(P, C, F): their product with a row's features is log2 P(row, class). Base 2 is the faster."""
        logs = torch.cat([self.success, 1 - self.success, self.shares.flatten(-2)], -1).clamp_min(FLOOR).log2()
        batch = logs.shape[:-1]
        return logs.gather(-1, self.factors.view(-1).expand(*batch, -1)).view(batch + self.factors.shape)

    def expect(self, evidence: Evidence, dtype: torch.dtype, draw: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        """The E-step, with products in ``dtype`` and sums in float64.

        Returns the log-likelihood (P,), expected right and wrong answers (P, 2, G), and expected students
        (P, cohorts, C). With ``draw``, each row counts in one class drawn from its posterior.
        """
        n, n_cohorts, n_classes = self.shares.shape
        exact = evidence.fold(self.coefficients().flatten(0, 1))
        rounded = exact.to(dtype)
        cells = CACHE_CELLS if exact.is_cpu else DEVICE_CELLS
        rows = min(len(evidence), max(256, 2 * cells // max(n_classes, 128)))
        chunks, at_once = evidence.chunks(rows, dtype), max(1, cells // (rows * n_classes))
        if at_once >= n:
            bits, totals = _sum_rows(rounded, n_classes, chunks, draw)
        else:
            sums = [_sum_rows(some, n_classes, chunks, draw) for some in rounded.split(at_once * n_classes)]
            bits, totals = map(torch.cat, zip(*sums, strict=True))
        if dtype != exact.dtype:  # rounding a coefficient errs alike on every row: take that back
            bits += exact.sub_(rounded).mul_(totals).view(n, -1).sum(1)
        sizes = [2 * self.success.shape[1], n_cohorts * n_classes]
        counts = totals.new_zeros(n, sum(sizes))
        counts.scatter_add_(1, self.factors.view(-1).expand(n, -1), evidence.unfold(totals).reshape(n, -1))
        answers, students = counts.relu_().split_with_sizes(sizes, 1)
        return bits.mul_(LN2), answers.view(n, 2, -1), students.view(n, n_cohorts, -1)

    def posteriors(self, evidence: Evidence) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """For each run of rows: the run, its log-likelihoods (P, n) and P(class | row) (P, n, C)."""
        coefficients = evidence.fold(self.coefficients())
        rows = max(16, 2**20 // max(coefficients.shape[:2].numel(), coefficients.shape[2]))
        for start in range(0, len(evidence), rows):
            run = slice(start, start + rows)
            joint = evidence.features(run, coefficients.dtype) @ coefficients.mT
            top = joint.amax(-1, keepdim=True)
            mass = joint.sub_(top).exp2_().sum(-1, keepdim=True)
            yield run, (mass.log2() + top).squeeze(-1) * LN2, joint.div_(mass)

    def scores(self, evidence: Evidence) -> Iterator[tuple[slice, Tensor]]:
        """For runs of rows, the gradient (n, G + cohorts C) of each log-likelihood in success and shares; P = 1."""
        success, shares = self.success[0].clamp(FLOOR, 1 - FLOOR), self.shares[0].clamp(min=FLOOR)
        inside = success.new_zeros(len(self.member), len(success)).scatter_(1, self.member, 1)
        item = torch.zeros_like(success, dtype=torch.long)
        item[self.member] = torch.arange(self.member.shape[1], device=item.device)
        for run, _, (posterior,) in self.posteriors(evidence):
            marks = torch.as_tensor(evidence.marks[run].toarray(), device=item.device)[:, item]
            slope = (marks > 0) / success - (marks < 0) / (1 - success)
            cohort = torch.nn.functional.one_hot(evidence.cohort[run], len(shares))[..., None]
            yield (run, torch.cat([posterior @ inside * slope, (cohort * posterior[:, None] / shares).flatten(1)], 1))

    def answer(self, success: Tensor, classes: Tensor) -> Tensor:
        """(..., J) answers drawn for students of these classes."""
        return success.expand(*classes.shape, -1).gather(-1, self.member[classes]).bernoulli()


def factor_table(member: np.ndarray, n_groups: int, n_cohorts: int) -> np.ndarray:
    """(C, F): which of the success chances, failure chances and shares each feature brings into each class."""
    shares = 2 * n_groups + np.arange(n_cohorts * len(member)).reshape(n_cohorts, -1).T
    return np.ascontiguousarray(np.concatenate([member, member + n_groups, shares], axis=1))


def _sum_rows(coefficients: Tensor, n_classes: int, chunks: list[Chunk], draw: bool) -> tuple[Tensor, Tensor]:
    """The log-likelihood in bits (P,), and the expected total of each feature in each class (P C, F)."""

    def one(features: Tensor, weight: Tensor, exact_weight: Tensor) -> tuple[Tensor, Tensor]:
        lanes = features.shape[:-2]
        table = coefficients.expand(*lanes, -1, -1).bmm(features) if lanes else coefficients.mm(features).contiguous()
        joint = table.view(*lanes, -1, n_classes, table.shape[-1])
        top = joint.amax(-2, keepdim=True)
        joint.sub_(top).clamp_min_(-60).exp2_()  # the floor keeps slow subnormal numbers out
        mass = joint.sum(-2, keepdim=True)
        if draw:
            drawn = (joint[..., :-1, :].cumsum(-2) < mass * torch.rand_like(mass)).sum(-2, keepdim=True)
            joint.zero_().scatter_(-2, drawn, weight.expand_as(mass))
        else:
            joint.mul_(weight / mass)
        bits = mass.log2_().add_(top).squeeze(-2).double()
        if lanes:
            return (bits * exact_weight[:, 0]).sum((0, 2)), features.bmm(table.mT).sum(0)
        return bits.mv(exact_weight), features.mm(table.t())

    bits, totals = one(*chunks[0])
    totals = totals.double()
    for chunk in chunks[1:]:
        own, counted = one(*chunk)
        bits += own
        totals += counted
    return bits, totals.t()


class AnswerDistribution(TorchDistribution):
    """A :class:`Mixture` as Pyro observes it: for each student a vector of 1, 0, and NaN if not answered.

    The mixture's batch dimensions, if any, must end in a 1 that stands for the students.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector

    def __init__(self, mixture: Mixture, cohort: Tensor) -> None:
        self.mixture, self.cohort = mixture, cohort
        batch = torch.Size(np.broadcast_shapes(mixture.success.shape[:-1], mixture.shares.shape[:-2], cohort.shape))
        super().__init__(batch, mixture.member.shape[1:], validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        coefficients = self.mixture.coefficients() * LN2
        marks = (2 * value - 1).nan_to_num(0)
        features = encode(marks, self.cohort, self.mixture.shares.shape[-2]).to(coefficients.dtype)
        return torch.einsum("...f,...cf->...c", features, coefficients).logsumexp(-1)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        shape = torch.Size(sample_shape) + self.batch_shape
        shares, success = self.mixture.shares, self.mixture.success
        own = shares.expand(*shape, -1, -1).take_along_dim(self.cohort.expand(shape)[..., None, None], -2)
        classes = torch.distributions.Categorical(own.squeeze(-2), validate_args=False).sample()
        return self.mixture.answer(success, classes)
