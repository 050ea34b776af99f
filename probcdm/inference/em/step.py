"""One EM step for a batch of particles, and where particles start."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from probcdm.inference.protocols import LatentClassProblem, Part, Unsuited, Values
from probcdm.inference.space import Search, Unconstrained, log_prior
from probcdm.numerics import lbfgs

FLAT_FROM = 6.0  # an unconstrained coordinate beyond which a sigmoid is nearly flat


def numerical_m_step(part: Part, values: Values, counts: Tensor, prior: bool, steps: int = 15) -> Values:
    """Raise a part's expected log-likelihood by gradients alone."""
    space = Unconstrained(part.priors)

    def objective(z: Tensor) -> Tensor:
        own = space.values(z)
        return part.expected_log_likelihood(own, counts) + (log_prior(part.priors, own) if prior else 0)

    z = space.point(values)
    if z.abs().max() < FLAT_FROM:
        return space.values(lbfgs.maximise(objective, z, steps, 1e-9)[0])
    # Near a bound no gradient is left to lead back, so climb from further in as well.
    counts = torch.cat([counts, counts])
    ends, heights, _ = lbfgs.maximise(objective, torch.cat([z, z.clamp(-FLAT_FROM / 2, FLAT_FROM / 2)]), steps, 1e-9)
    (stayed, returned), (kept, tried) = ends.chunk(2), heights[-1].chunk(2)
    return space.values(returned.where((tried > kept)[:, None], stayed))


def m_step(part: Part, values: Values, counts: Tensor, prior: bool) -> Values:
    """By the part's short cut if it has one."""
    found = part.maximise(values, counts, prior)
    return numerical_m_step(part, values, counts, prior) if found is None else found


def fitted_to(problem: LatentClassProblem, counts: list[Tensor]) -> Values:
    """Values that explain each part's counts, from no earlier values."""
    values: Values = {}
    for part, table in zip(problem.parts, counts, strict=True):
        if part.exact:
            own = {name: table.new_full((len(table), *p.shape()), 0.5) for name, p in part.priors.items()}
        else:
            space = Unconstrained(part.priors)
            own = space.values(table.new_zeros(len(table), space.size))
        for _ in range(1 if part.exact else 4):
            own = m_step(part, own, table, True)
        values |= own
    return values


def needs_e_step(problem: Any, prior: bool) -> str | None:
    """The refusal of every engine that is built on EM."""
    return None if hasattr(problem, "expect") else "it needs an E-step, which this model does not have"


class EMStep:
    """The EM map of a problem, on points of its search space."""

    def __init__(self, problem: Any, prior: bool) -> None:
        if reason := needs_e_step(problem, prior):
            raise Unsuited(reason)
        self.problem: LatentClassProblem = problem
        self.prior, self.space = prior, Search(problem.priors)

    def objective(self, values: Values, log_likelihood: Tensor) -> Tensor:
        return log_likelihood + log_prior(self.problem.priors, values) if self.prior else log_likelihood

    def __call__(self, x: Tensor, moved: bool = False, rough: bool = False) -> tuple[Tensor, Tensor]:
        """The objective (P,) at ``x`` (P, D), and the next points."""
        values = self.space.values(x, moved)
        log_likelihood, counts = self.problem.expect(values, rough)
        found: Values = {}
        for part, own in zip(self.problem.parts, counts, strict=True):
            found |= m_step(part, values, own, self.prior)
        return self.objective(values, log_likelihood), self.space.point(found)

    def starts(self, n: int) -> Tensor:
        """(n, D): the first is the usual start, and the rest are random."""
        return self.space.point(fitted_to(self.problem, self.problem.plausible_counts(n)))


def expected_log_likelihood(problem: LatentClassProblem, values: Values, counts: list[Tensor]) -> Tensor:
    """(P,) over the parts that have parameters."""
    pairs = zip(problem.parts, counts, strict=True)
    return torch.stack([part.expected_log_likelihood(values, own) for part, own in pairs if part.priors]).sum(0)


def log_density(problem: LatentClassProblem, values: Values, prior: bool = True, rough: bool = False) -> Tensor:
    """(P,) the program's log-density. Its gradient is that of the expected log-likelihood (Fisher's identity)."""
    with torch.no_grad():
        log_likelihood, counts = problem.expect(values, rough)
    expected = expected_log_likelihood(problem, values, counts)
    return log_likelihood + (expected - expected.detach()) + (log_prior(problem.priors, values) if prior else 0)
