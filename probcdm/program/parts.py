"""A part of a model once it is bound to items or patterns: some sites, and one table of log-probabilities."""

from __future__ import annotations

import torch
from torch import Tensor

from probcdm.numerics import lbfgs
from probcdm.program.priors import Priors, log_prior, spreads
from probcdm.program.sites import Values
from probcdm.program.unconstrained import Unconstrained

TRACE = 1e-6  # maximum likelihood keeps this share of the prior, which settles 0/0 and infinite estimates
FLAT_FROM = 6.0  # an unconstrained coordinate beyond which a sigmoid is nearly flat


class BoundPart:
    """Values have a leading dimension of particles. ``counts`` are numbers of students, shaped like the table."""

    priors: Priors
    structural = False  # of the population, rather than of items
    exact = False  # one call of `maximise` reaches the maximum
    conjugate = False  # it has `draw`

    def log_table(self, values: Values) -> Tensor:
        raise NotImplementedError

    def hold(self, learnt: Values) -> None:
        """Take the prior that was learnt for it, if any."""

    def tilt(self, values: Values) -> Tensor | float:
        """(P,) what the search for a mode adds to the log-prior.

        A learnt Beta or Dirichlet may have no peak inside its range. Its mode is taken in log-ratios instead.
        """
        return 0.0

    def watched(self, draws: Values) -> Values:
        """What shows whether chains (chains, n, ...) have mixed."""
        return {name: draws[name] for name in self.priors}

    def expected_log_likelihood(self, values: Values, counts: Tensor) -> Tensor:
        """(P,)."""
        return (counts * self.log_table(values)).flatten(1).sum(1)

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        """The M-step: values that raise the expected log-likelihood. A part may have a short cut."""
        return numerical_m_step(self, values, counts, prior)

    def draw(self, values: Values, counts: Tensor) -> Values:
        """New values, by a move that keeps their posterior given these counts."""
        raise NotImplementedError

    def fitted_to(self, counts: Tensor) -> Values:
        """Values that explain these counts, from no earlier values."""
        if self.exact:
            halves = {name: counts.new_full((len(counts), *p.shape()), 0.5) for name, p in self.priors.items()}
            return self.maximise(halves, counts, True)
        space = Unconstrained(self.priors)
        values = space.values(counts.new_zeros(len(counts), space.size))
        for _ in range(4):
            values = self.maximise(values, counts, True)
        return values


def numerical_m_step(part: BoundPart, values: Values, counts: Tensor, prior: bool, steps: int = 15) -> Values:
    """Raise a part's expected log-likelihood by gradients alone. A spread stays as it is, or it would collapse."""
    held = {name: values[name] for name in spreads(part.priors)}
    space = Unconstrained({name: prior for name, prior in part.priors.items() if name not in held})

    def objective(z: Tensor) -> Tensor:
        own = space.values(z) | {name: torch.cat([value] * (len(z) // len(value))) for name, value in held.items()}
        return part.expected_log_likelihood(own, counts) + (
            log_prior(part.priors, own) + part.tilt(own) if prior else 0
        )

    z = space.point(values)
    if z.abs().max() < FLAT_FROM:
        return space.values(lbfgs.maximise(objective, z, steps, 1e-9)[0]) | held
    # Near a bound no gradient is left to lead back, so start from further in as well.
    counts = torch.cat([counts, counts])
    ends, history, _ = lbfgs.maximise(objective, torch.cat([z, z.clamp(-FLAT_FROM / 2, FLAT_FROM / 2)]), steps, 1e-9)
    (stayed, returned), (kept, tried) = ends.chunk(2), history[-1].chunk(2)
    return space.values(returned.where((tried > kept)[:, None], stayed)) | held
