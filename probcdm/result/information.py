"""The complete outer-product information of an LCDM, and the parameters that the data can identify."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import constraints

from probcdm.inference.em.step import EMStep
from probcdm.inference.protocols import Values
from probcdm.inference.space import Unconstrained, base_support, log_prior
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

    def __init__(self, problem: Any, values: Values) -> None:
        self.problem, self.shapes = problem, {name: value.shape[1:] for name, value in values.items()}
        blocks = []
        for name, value in values.items():
            if base_support(problem.priors[name]) is constraints.simplex:  # each takes from the largest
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

    def jacobian(self) -> Tensor:
        """(G + cohorts * classes, d): how success probabilities and class shares move along each direction."""

        def probabilities(x: Tensor) -> Tensor:
            mixture = self.problem.mixture(*self.problem.probabilities(self._values(x)))
            return torch.cat([mixture.success, mixture.shares.flatten(1)], 1)

        at_once = max(1, 2**18 // len(self.problem.classes))
        runs = zip(self.points.split(at_once), self.directions.split(at_once), strict=True)
        return torch.cat([_derivative(probabilities, *run) for run in runs]).T

    def prior_curvature(self) -> Tensor:
        """(d, d)."""

        def total(x: Tensor) -> Tensor:
            return torch.as_tensor(log_prior(self.problem.priors, self._values(x)), device=x.device).sum() + 0 * x.sum()

        def slope(x: Tensor) -> Tensor:
            return torch.autograd.grad(total(x), x, create_graph=True)[0] + 0 * x

        return -_derivative(slope, self.points, self.directions) @ self.directions.T


def outer_products(problem: Any, values: Values, jacobian: Tensor, weights: list[Tensor]) -> list[Tensor]:
    """The sum over distinct rows of each weight times the outer product of the row's score."""
    totals = [jacobian.new_zeros(jacobian.shape[1], jacobian.shape[1]) for _ in weights]
    along = jacobian.T.to_sparse() if (jacobian != 0).float().mean() < 0.02 else jacobian.T
    for run, scores in problem.mixture(*problem.probabilities(values)).scores(problem.evidence):
        own = along @ scores.T
        for total, weight in zip(totals, weights, strict=True):
            total.addmm_(own * weight[run], own.T)
    return totals


def _standardised(information: Tensor) -> tuple[Tensor, Tensor]:
    scale = information.diagonal().clamp(min=1e-12).rsqrt()
    return information * scale * scale[:, None], scale


@dataclass(frozen=True)
class Covariance:
    """Of the success probabilities and then the class shares: it is ``root @ root.T``.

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


def covariance(problem: Any, values: Values, prior: bool, known_shares: bool = False) -> Covariance | None:
    """With the prior's curvature if it is on, and as a sandwich under weights. None if too large.

    ``known_shares`` leaves the class shares out of the information, which makes the errors too small.
    """
    if Unconstrained(problem.priors).size > MAX_PARAMETERS:
        return None
    tangents, weights = Tangents(problem, values), [problem.evidence.weight]
    if problem.data.weights is not None:
        squares = np.bincount(problem.evidence.row_of, problem.weights**2)
        weights.append(torch.as_tensor(squares, device=problem.device))
    jacobian = tangents.jacobian()
    belief = tangents.prior_curvature() if prior else 0
    information, *meat = (total + belief for total in outer_products(problem, values, jacobian, weights))
    if known_shares:
        own = (jacobian[: sum(problem.sizes)] != 0).any(0)
        jacobian, information, meat = jacobian[:, own], information[own][:, own], [m[own][:, own] for m in meat]
    information, scale = _standardised(information)
    heights, axes = torch.linalg.eigh(information)
    known, axes = heights > FLAT * heights[-1], scale[:, None] * axes
    root = axes[:, known] * heights[known].rsqrt()
    if meat:
        inflation, turn = torch.linalg.eigh(root.T @ meat[0] @ root)
        root = root @ turn * inflation.clamp(min=0).sqrt()
    return Covariance(jacobian @ root, torch.nn.functional.normalize(jacobian @ axes[:, ~known], dim=0))


def identified(problem: Any) -> int:
    """The rank of the information at a generic point, for random answers to the items that students saw."""
    space, data = Unconstrained(problem.priors), problem.data
    if space.size > MAX_PARAMETERS:
        return space.size
    random = np.random.default_rng(0)
    rows = _every_form(problem, random, 3 * space.size + 200)
    made_up = replace(data, weights=None).take(rows)
    rate = np.repeat(random.uniform(0.15, 0.85, len(rows)), np.diff(made_up.marks.indptr))
    made_up.marks.data = np.where(random.random(len(rate)) < rate, 1, -1).astype(np.int8)
    with isolated(0, problem.device), torch.no_grad():
        generic, step = problem.model.bind(made_up, problem.device), EMStep(problem, True)
        z = space.point(step.space.result(step.starts(1))).clamp(-3, 3)
        values = space.values(z + 0.5 * torch.randn_like(z))
        jacobian = Tangents(generic, values).jacobian()
        (information,) = outer_products(generic, values, jacobian, [generic.evidence.weight])
    heights = torch.linalg.eigvalsh(_standardised(information)[0])
    return int((heights > FLAT * heights[-1]).sum())


def _every_form(problem: Any, random: np.random.Generator, n: int) -> np.ndarray:
    """About ``n`` students, who between them cover each cohort, each item and the sets of items seen."""
    marks = problem.data.marks
    salt = random.integers(1, 2**40, marks.shape[1] + 1)
    forms = np.unique(abs(marks) @ salt[1:] + problem.cohort * salt[0], return_index=True)[1]
    if len(forms) <= n // 4:
        return np.resize(forms, max(n, 40 * len(forms)))
    by_item = marks[forms].tocsc()
    one_each = forms[by_item.indices[by_item.indptr[:-1][np.diff(by_item.indptr) > 0]]]
    cohorts = np.unique(problem.cohort, return_index=True)[1]
    return np.concatenate([np.resize(random.permutation(forms), n), np.repeat(np.union1d(one_each, cohorts), 8)])
