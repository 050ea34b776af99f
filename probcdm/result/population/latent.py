"""Fits a latent regression with the items held, as the second of two steps (Bakk and Kuha, 2018).

Averaging students' mastery by group would shrink every difference toward zero. Here the groups' shares are estimated
from the likelihood of their answers.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from probcdm.marginal.enumeration.marginaliser import Enumeration
from probcdm.marginal.protocols import Tables
from probcdm.models.lcdm.regression import Features, Predictors

KEPT = 2**24  # cells of students by patterns that are kept between passes
TOLERANCE, MAX_STEPS = 1e-5, 60
LONGEST = 3.0  # of a step, in any pattern's log-odds
SPREADS = (0.6, 0.25)  # the medians of log-normal priors on how far groups differ: in level, and in one attribute
ALIKE = 0.1  # how far they differ in how attributes go together


class Sums(NamedTuple):
    """Over each block's students, at some coefficients. B is flat here, (G, D F)."""

    objective: Tensor  # (G,) the log-likelihood
    score: Tensor
    complete: Tensor  # (G, D F, D F) the information if patterns were seen
    information: Tensor  # and as they are not
    shares: Tensor  # (G, C) summed weights
    expected: Tensor  # (n, F) each student's features, before their answers
    surprise: Tensor  # (n, F) and what the answers add


class LatentRegression:
    """Its coefficients are (G, D, F).

    Parameters
    ----------
    marginaliser : Enumeration
    tables : Tables
        One draw. Its population is reweighted: one row for all, or one for each of the marginaliser's cohorts.
    features : Features
    predictors : Predictors
    """

    def __init__(self, marginaliser: Enumeration, tables: Tables, features: Features, predictors: Predictors) -> None:
        self.marginaliser, self.tables, self.features = marginaliser, tables, features
        self.predictors, n_terms = predictors.effective(), predictors.x.shape[1]
        self.cohort = torch.as_tensor(marginaliser.roster.cohort, device=marginaliser.device)
        self.coefficients = features.table.new_zeros(predictors.n_blocks, n_terms, len(features.level))
        self.centre = torch.zeros_like(self.coefficients[0].flatten())
        self.doubts = self.coefficients.flatten(1)[None]  # (R, G, D F) a root of any variance that pooling adds
        self.precision = torch.block_diag(*[features.covariance().inverse()] * n_terms)

    @cached_property
    def _kept(self) -> list[tuple[slice, slice, Tensor]]:
        return list(self.marginaliser.likelihoods(self.tables.answers))

    def passes(self, tables: Tables, coefficients: Tensor) -> Iterator[tuple[slice, slice, Tensor, Tensor, Tensor]]:
        """Draws, students, their chance of each pattern before and after their answers (p, n, C), and the evidence."""
        small = tables is self.tables and len(tables.answers) * len(self.cohort) * len(self.features.table) <= KEPT
        for draws, run, likelihood in self._kept if small else self.marginaliser.likelihoods(tables.answers):
            base = tables.population[draws]
            base = base if base.shape[1] == 1 else base[:, self.cohort[run]]
            before = self.features.log_table(base, self.predictors.times(coefficients, run)).exp_()
            evidence = (after := before * likelihood).sum(-1, keepdim=True).clamp(min=1e-300)
            yield draws, run, before, after.div_(evidence), evidence[..., 0]

    def _variance(self, chances: Tensor, run: slice) -> Tensor:
        """(G, D F, D F): the sum of x x' times the covariance of the features."""
        p, table, (n_blocks, n_terms, _) = self.predictors, self.features.table, self.coefficients.shape
        x, size = p.x[run], self.centre.numel()
        shares = p.sums((x[:, :, None] * x[:, None]).flatten(1), chances, run).view(n_blocks, n_terms, n_terms, -1)
        second = torch.stack([(shares * column) @ table for column in table.T], 2).reshape(-1, size, size)
        means = (x[:, :, None] * (chances @ table)[:, None]).flatten(1)
        return second - p.sums(means, means, run)

    def _sums(self, coefficients: Tensor) -> Sums:
        p, table, totals, rows = self.predictors, self.features.table, [coefficients.new_zeros(())] * 4, []
        for _, run, (before,), (after,), (evidence,) in self.passes(self.tables, coefficients):
            each = torch.ones_like(evidence)[:, None]
            own = [p.sums(each, evidence.log()[:, None], run), p.sums(each, before, run)]
            own += [self._variance(before, run), self._variance(after, run)]
            totals = [total + more for total, more in zip(totals, own, strict=True)]
            rows.append(torch.stack([before @ table, (after - before) @ table]))
        (objective, shares, complete, missing), (expected, surprise) = totals, torch.cat(rows, 1)
        sizes, axes = torch.linalg.eigh(complete - missing)
        information, score = (axes * sizes.relu()[:, None]) @ axes.mT, p.sums(p.x, surprise).flatten(1)
        return Sums(objective.flatten(), score, complete, information, shares[:, 0], expected, surprise)

    def solve(self) -> LatentRegression:
        """Newton's method, in which a block whose objective fell takes half its step back."""
        x, shape = self.coefficients.flatten(1), self.coefficients.shape
        step, best = torch.zeros_like(x), torch.full_like(x[:, 0], -torch.inf)
        for _ in range(MAX_STEPS):
            self.coefficients = (x + step).view(shape)
            self.sums, away = self._sums(self.coefficients), x + step - self.centre
            objective = self.sums.objective - (away @ self.precision * away).sum(1) / 2
            gradient, rose = self.sums.score - away @ self.precision, objective >= best - 1e-9
            onward = torch.linalg.solve(self.sums.information + self.precision, gradient)
            if (gradient * onward).sum(1).max() < TOLERANCE:
                break
            moves = onward.view(shape) @ self.features.table.T
            onward /= ((moves.amax(2) - moves.amin(2)).norm(dim=1, keepdim=True) / LONGEST).clamp(min=1)
            x, step = (x + step).where(rose[:, None], x), onward.where(rose[:, None], step / 2)
            best = objective.maximum(best)
        return self

    def pool(self) -> LatentRegression:
        """Learn how far the blocks differ, from a normal approximation of each one's likelihood, and shrink them."""
        grid = list(product([math.exp(z / 3) for z in range(-7, 8)], repeat=2))
        spreads = self.centre.new_tensor(grid) * self.centre.new_tensor(SPREADS)
        belief = -self.centre.new_tensor(grid).log().square().sum(1) / 2
        self._shrink(*SPREADS)
        for _ in range(3):
            each = [self._pooled(*own) for own in spreads.tolist()]
            evidence, _, _, means = map(torch.stack, zip(*each, strict=True))
            chances = (evidence + belief).softmax(0)
            learnt = (chances @ spreads.square()).sqrt().tolist()
            _, self.centre, of_centre, _ = self._pooled(*learnt)
            self._shrink(*learnt)
        # What is not known of the spreads and the centre adds to each block's error (Kass and Steffey, 1989).
        by_centre = torch.linalg.cholesky(of_centre.inverse()).T @ self.precision @ self.inverse
        by_spreads = (means - torch.tensordot(chances, means, 1)) * chances.sqrt()[:, None, None]
        self.doubts = torch.cat([by_centre.transpose(0, 1), by_spreads])
        return self

    def _shrink(self, level: float, own: float) -> None:
        self.precision = self.features.covariance(level, own, ALIKE).inverse()
        self.solve()

    def _pooled(self, level: float, own: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """At these spreads: their marginal log-likelihood, the centre, its information, and the blocks' means."""
        precision, information = self.features.covariance(level, own, ALIKE).inverse(), self.sums.information
        pull = self.sums.score + (information @ self.coefficients.mT)[..., 0]
        inverse = (information + precision).inverse()
        mean = (inverse @ pull[..., None])[..., 0]
        of_centre = (precision - precision @ inverse @ precision).sum(0) + self.features.covariance().inverse()
        centre = torch.linalg.solve(of_centre, toward := precision @ mean.sum(0))
        volume = (inverse.logdet() + precision.logdet()).sum() - of_centre.logdet()
        evidence = ((pull * mean).sum() + toward @ centre + volume) / 2
        return evidence, centre, of_centre, mean + inverse @ (precision @ centre)

    @cached_property
    def inverse(self) -> Tensor:
        """(G, D F, D F) the covariance of the coefficients, if the items were known and the model true."""
        return (self.sums.information + self.precision).inverse()

    def _expected(self, tables: Tables) -> Tensor:
        """(2, P, G, D F) the sums of x times the expected features, before and after the answers."""
        p, table = self.predictors, self.features.table
        found = table.new_zeros(2, len(tables.answers), *self.coefficients.shape)
        for draws, run, before, after, _ in self.passes(tables, self.coefficients):
            found[:, draws] += p.sums(p.x[run], torch.stack([before @ table, after @ table]), run)
        return found.flatten(3)

    def moments(self, tables: Tables) -> Tensor:
        """(P, G, D F) those sums under other tables, after one step toward the coefficients that suit them."""
        before, after = self._expected(tables)
        return before + torch.einsum("gab,pgb->pga", self.sums.complete @ self.inverse, after - before)

    def drawn(self, tables: Tables) -> Tensor:
        """Coefficients from their posterior, given one other draw of the tables."""
        (before,), (after,) = self._expected(tables)
        step = self.inverse @ (after - before - self.sums.score)[..., None]
        noise = torch.linalg.cholesky(self.inverse) @ torch.randn_like(step)
        return self.coefficients + (step + noise).view_as(self.coefficients)

    def log_odds(self) -> tuple[Tensor, Tensor]:
        """Each outcome's own logistic regression on the terms (G, D, O), and its information (G, O, D, D)."""
        p, chances = self.predictors, self.sums.expected[:, : self.features.n_outcomes].clamp(1e-9, 1 - 1e-9)
        n_terms, squares = p.x.shape[1], (p.x[:, :, None] * p.x[:, None]).flatten(1)
        logits, found = chances.logit(), torch.zeros_like(self.coefficients[..., : chances.shape[1]])
        for _ in range(25):  # iteratively reweighted least squares
            fitted = logits.sigmoid().clamp(1e-9, 1 - 1e-9)
            information = p.sums(squares, fitted * (1 - fitted)).mT.unflatten(2, (n_terms, n_terms))
            information = information + 1e-14 * torch.eye(n_terms, device=logits.device)
            working = p.sums(p.x, fitted * (1 - fitted) * logits + chances - fitted).mT
            found, earlier = torch.linalg.solve(information, working[..., None])[..., 0].mT, found
            logits = p.times(found)
            if (found - earlier).abs().max() < 1e-8:
                break
        return found, information
