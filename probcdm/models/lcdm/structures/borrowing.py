"""Cohorts of any structure shrink toward each other: each one's prior holds students borrowed from the rest."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor

from probcdm.models.lcdm.structures.base import PopulationPart
from probcdm.program.priors import Dependent, Priors, event_shapes, flattened
from probcdm.program.sites import Values


class _Reweighted(Dependent):
    """The last of some priors, times a likelihood of all their sites. Its draws leave that likelihood out."""

    def __init__(self, priors: Priors, log_likelihood: Callable[[Values], Tensor]) -> None:
        *before, self.site = priors
        self.shapes, self.log_likelihood = event_shapes(priors), log_likelihood
        super().__init__(
            lambda _: priors[self.site], {name: self.shapes[name] for name in before}, priors[self.site], False
        )

    def log_prob(self, value: Tensor) -> Tensor:
        batch, values = flattened(self.values | {self.site: value}, self.shapes)
        return self.example.log_prob(value) + self.log_likelihood(values).view(batch)


class Borrowing(PopulationPart):
    """A part whose prior also holds these pseudo-counts (cohorts, ...), which are shaped like its table."""

    def __init__(self, part: PopulationPart, pseudo_counts: Tensor) -> None:
        self.part, self.pseudo_counts, self.exact, self.conjugate = part, pseudo_counts, part.exact, part.conjugate
        last = _Reweighted(part.priors, lambda values: part.expected_log_likelihood(values, pseudo_counts))
        self.priors = part.priors | {last.site: last}

    def log_table(self, values: Values) -> Tensor:
        return self.part.log_table(values)

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        return self.part.maximise(values, counts + prior * self.pseudo_counts, prior)

    def draw(self, values: Values, counts: Tensor) -> Values:
        return self.part.draw(values, counts + self.pseudo_counts)
