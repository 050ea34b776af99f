"""The complete outer-product information of an LCDM, and the parameters that the data can identify."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from probcdm.marginal.protocols import Marginaliser, Roster
from probcdm.models.lcdm.problem import BoundDesign
from probcdm.program.sites import Values, log_joint
from probcdm.program.unconstrained import Unconstrained, base_support
from probcdm.progress import progress_bar, tracked
from probcdm.runtime import isolated

MAX_PARAMETERS = 3000  # the information takes their square in memory, and their cube in time
FLAT = 1e-13  # an eigenvalue below this share of the largest counts as zero


@torch.enable_grad()
def _derivative(function: Callable[[Tensor], Tensor], x: Tensor, direction: Tensor) -> Tensor:
    """As ``torch.autograd.functional.jvp``, whose first call spends 0.4 s importing SymPy."""
    x = x.detach().requires_grad_()
    y = function(x)
    dual = torch.zeros_like(y, requires_grad=True)
    (pulled,) = torch.autograd.grad((y * dual).sum(), x, create_graph=True)
    return torch.autograd.grad((pulled * direction).sum(), dual)[0]


class Tangents:
    """One direction for each free parameter, on the declared scale, at one point."""

    def __init__(self, problem: BoundDesign, values: Values) -> None:
        self.problem, self.shapes = problem, {name: value.shape[1:] for name, value in values.items()}
        self.values, self.priors, blocks = values, problem.priors | problem.extension.priors, []
        for name, value in values.items():
            if base_support(self.priors[name]) is constraints.simplex:  # each takes from the largest
                for row in value.reshape(-1, value.shape[-1]):
                    each = torch.ones_like(row).diag()
                    blocks.append((each - each[row.argmax()])[each[row.argmax()] == 0])
            else:
                blocks.append(value.new_ones(value.numel()).diag())
        self.directions = torch.block_diag(*blocks)
        self.points = torch.cat([value.flatten() for value in values.values()]).repeat(len(self.directions), 1)

    def _values(self, x: Tensor) -> Values:
        pieces = x.split([shape.numel() for shape in self.shapes.values()], 1)
        return {name: p.reshape(-1, *shape) for (name, shape), p in zip(self.shapes.items(), pieces, strict=True)}

    def _moves(self, function: Callable[[Values], Tensor]) -> Iterator[Tensor]:
        at_once = max(1, 2**18 // self.problem.tables(self.values).population.numel())
        runs = list(zip(self.points.split(at_once), self.directions.split(at_once), strict=True))
        for run in tracked(runs, "Derivatives"):
            yield _derivative(lambda x: function(self._values(x)) + 0 * x[:, :1], *run)

    def jacobian(self, function: Callable[[Values], Tensor]) -> Tensor:
        """(M, d): how the quantities (P, M) that a function gives move along each direction."""
        return torch.cat(list(self._moves(function))).T

    def _scores(self, marginaliser: Marginaliser) -> Iterator[tuple[slice | np.ndarray, Tensor]]:
        """Some students, and their scores (d, n)."""
        moves = self._moves(lambda values: marginaliser.merged(self.problem.tables(values)).flat())
        along = torch.cat([some.to_sparse() for some in moves]).coalesce()
        along = along if len(along.values()) < 0.02 * along.numel() else along.to_dense()
        with progress_bar("Information", len(marginaliser.roster)) as bar:
            for students, counts in marginaliser.scores(self.problem.tables(self.values)):
                yield students, along @ counts.flat().T
                bar.update(len(counts.answers))

    def outer_products(self, marginaliser: Marginaliser, weights: list[np.ndarray]) -> list[Tensor]:
        """For each set of weights, the weighted sum over students of the outer product of their score."""
        totals = [self.points.new_zeros(len(self.points), len(self.points)) for _ in weights]
        for students, scores in self._scores(marginaliser):
            for total, weight in zip(totals, weights, strict=True):
                total.addmm_(scores * scores.new_tensor(weight[students]), scores.T)
        return totals

    def between(self, clusters: np.ndarray) -> Tensor:
        """(d, d) the variance of the total score, from how the clusters' totals differ."""
        cluster = torch.as_tensor(clusters, device=self.problem.device)
        totals = self.points.new_zeros(len(self.points), n := int(cluster.max()) + 1)
        for students, scores in self._scores(self.problem.marginaliser):
            totals.index_add_(1, cluster[students], scores * scores.new_tensor(self.problem.weights[students]))
        return n * totals.cov().view(len(totals), -1)

    def prior_curvature(self, prior: bool) -> Tensor:
        """(d, d) of the program as far as the answers. Its factors count without the prior too."""

        def slope(x: Tensor) -> Tensor:
            total = log_joint(self.problem.parameters, self._values(x), prior)
            total = (total + self.problem.tilt(self._values(x)) * prior).sum() + 0 * x.sum()
            return torch.autograd.grad(total, x, create_graph=True)[0] + 0 * x

        with isolated(0, self.problem.device):
            return -_derivative(slope, self.points, self.directions) @ self.directions.T


def _standardised(information: Tensor) -> tuple[Tensor, Tensor]:
    scale = information.diagonal().clamp(min=1e-12).rsqrt()
    return information * scale * scale[:, None], scale


@dataclass(frozen=True)
class Covariance:
    """Of the success probabilities and then the sites' values, end to end: it is ``root @ root.T``.

    The columns of ``unknown`` are directions in which the data say nothing.
    """

    root: Tensor
    unknown: Tensor

    def holding(self, rows: Tensor) -> Covariance:
        """With the quantities in these rows held fixed."""
        if not len(rows):
            return self
        own = torch.nn.functional.normalize(self.root[rows], dim=1)
        return replace(self, root=self.root - self.root @ torch.linalg.pinv(own, atol=1e-8) @ own)

    def errors(self, gradient: Tensor, rows: slice) -> tuple[Tensor, Tensor]:
        """Standard errors of quantities with this gradient (T, n) in these rows, and which are unidentified."""
        loose = (gradient @ self.unknown[rows]).norm(dim=1) > 1e-4 * gradient.norm(dim=1)
        return (gradient @ self.root[rows]).norm(dim=1), loose


def covariance(problem: BoundDesign, values: Values, prior: bool, known_shares: bool = False) -> Covariance | None:
    """With the prior's curvature if it is on, and as a sandwich under weights or clusters. None if too large.

    ``known_shares`` leaves the class shares out of the information, which makes the errors too small.
    """
    if problem.size > MAX_PARAMETERS:
        return None
    if not values:
        return Covariance(*[problem.success(values).T[:, :0]] * 2)
    tangents, (distinct, row_of) = Tangents(problem, values), problem.marginaliser.roster.distinct()
    weights = [distinct.weight, np.bincount(row_of, problem.weights**2)][: 1 + problem.weighted]
    belief = tangents.prior_curvature(prior) if prior or problem.extension.factors else 0
    information, *meat = (t + belief for t in tangents.outer_products(problem.marginaliser.on(distinct), weights))
    if (clusters := problem.data.survey.units) is not None:
        meat = [tangents.between(clusters) + belief]
    jacobian = torch.cat([by_success := tangents.jacobian(problem.success), tangents.directions.T])
    if known_shares:
        own = (by_success != 0).any(0)
        jacobian, information, meat = jacobian[:, own], information[own][:, own], [m[own][:, own] for m in meat]
    information, scale = _standardised(information)
    eigenvalues, axes = torch.linalg.eigh(information)
    known, axes = eigenvalues > FLAT * eigenvalues[-1], scale[:, None] * axes
    root = axes[:, known] * eigenvalues[known].rsqrt()
    if meat:
        inflation, turn = torch.linalg.eigh(root.T @ meat[0] @ root)
        root = root @ turn * inflation.clamp(min=0).sqrt()
    return Covariance(jacobian @ root, torch.nn.functional.normalize(jacobian @ axes[:, ~known], dim=0))


def identified(problem: BoundDesign) -> int:
    """The rank of the information at a generic point, for random answers to the items that students saw."""
    space, roster = Unconstrained(problem.priors), problem.marginaliser.roster
    if not 0 < space.size <= MAX_PARAMETERS:
        return space.size
    random = np.random.default_rng(0)
    rows = _every_form(problem, random, 3 * space.size + 200)
    made_up = Roster(roster.marks[rows], roster.cohort[rows], np.ones(len(rows)), roster.n_cohorts)
    rate = np.repeat(random.uniform(0.15, 0.85, len(rows)), np.diff(made_up.marks.indptr))
    made_up.marks.data = np.where(random.random(len(rate)) < rate, 1, -1).astype(np.int8)
    with isolated(0, problem.device), torch.no_grad():
        z = space.point(problem.starts(1)).clamp(-3, 3)
        generic, distinct = Tangents(problem, space.values(z + 0.5 * torch.randn_like(z))), made_up.distinct()[0]
        (information,) = generic.outer_products(problem.marginaliser.on(distinct), [distinct.weight])
    eigenvalues = torch.linalg.eigvalsh(_standardised(information)[0])
    return int((eigenvalues > FLAT * eigenvalues[-1]).sum())


def _every_form(problem: BoundDesign, random: np.random.Generator, n: int) -> np.ndarray:
    """About ``n`` students, who between them cover each cohort, each item and the sets of items seen."""
    marks = problem.marginaliser.roster.marks
    salt = random.integers(1, 2**40, marks.shape[1] + 1)
    forms = np.unique(abs(marks) @ salt[1:] + problem.cohort * salt[0], return_index=True)[1]
    if len(forms) <= n // 4:
        return np.resize(forms, max(n, 40 * len(forms)))
    by_item = marks[forms].tocsc()
    one_each = forms[by_item.indices[by_item.indptr[:-1][np.diff(by_item.indptr) > 0]]]
    cohorts = np.unique(problem.cohort, return_index=True)[1]
    return np.concatenate([np.resize(random.permutation(forms), n), np.repeat(np.union1d(one_each, cohorts), 8)])
