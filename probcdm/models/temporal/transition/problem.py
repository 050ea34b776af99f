"""A transition model's parts bound to answers: the LCDM's items, a first occasion, and the moves."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from probcdm.data.labels import counted
from probcdm.errors import DataError
from probcdm.marginal.chains.occasions import Occasions
from probcdm.marginal.protocols import Roster, Tables
from probcdm.models.lcdm.problem import BoundDesign
from probcdm.models.temporal.transition import effects, sittings
from probcdm.models.temporal.transition.rows import FreeRows, PooledRows, Rows
from probcdm.program.priors import draw
from probcdm.program.sites import Values

MAX_MOVES = 2**19  # groups times intervals times pairs of patterns


class BoundOccasions(BoundDesign):
    """Its rows are free until it holds a learnt prior, which pools them."""

    marginaliser: Occasions
    free_moves = True

    def _bind_population(self) -> None:
        self.occasions, (n_patterns, _) = sittings.occasions_of(self.data)[1], self.model.patterns.shape
        if (intervals := len(self.occasions) - 1) < 1:
            raise DataError("These answers are all from one occasion, and Transition needs two or more. Fit pc.LCDM.")
        if self.n_cohorts * intervals * n_patterns**2 > MAX_MOVES:
            raise DataError(
                f"{counted(self.n_cohorts, 'group')} by {counted(intervals, 'interval')} by {n_patterns**2:,} pairs of "
                f"patterns are over the limit of {MAX_MOVES:,} transitions. Merge groups or occasions, give a "
                "hierarchy, or fit pc.Tracing."
            )
        self.wide = sittings.side_by_side(self.data)
        self.n_answers, roster = self.wide.n_answers, Roster(self.wide.marks, self.cohort, self.weights, self.n_cohorts)
        self.marginaliser = Occasions(self.model.bind_classes(self.device), roster)
        self.patterns, cohorts = self.marginaliser.classes.patterns.double(), (self.n_cohorts,) * (self.n_cohorts > 1)
        even, usual = self.patterns.new_full((1, n_patterns), 1 / n_patterns), effects.usual_moves(self.patterns)
        self.free = (
            FreeRows("class_probabilities", (*cohorts, n_patterns), even),
            FreeRows("transition_probabilities", (*cohorts, intervals, n_patterns, n_patterns), usual),
        )

    def _population_parts(self, learnt: Values) -> list[Rows]:
        self.rows: list[Rows] = list(self.free)
        vars(self).pop("size", None)  # the learnt prior has other sites
        if (by_class := learnt.get("class_concentration")) is not None:
            classes, names = self.marginaliser.classes.of_pattern, list(self.model.qmatrix.attributes.astype(str))
            start = (by_class / classes.bincount())[:, classes]
            moves = learnt["move_shape"].expand_as(self.free[1].usual)
            self.rows = [
                PooledRows(self.free[0], "start", start, effects.start_effects(self.patterns, names)),
                PooledRows(self.free[1], "move", moves, effects.move_effects(self.patterns, names)),
            ]
        return self.rows

    def probabilities(self, values: Values) -> Values:
        """``class_probabilities`` and ``transition_probabilities``, which under the learnt prior are not sites."""
        return {part.site: part.probabilities(values) for part in self.rows}

    def tables(self, values: Values) -> Tables:
        rows = [part.log_table(values) for part in self.rows]
        population = torch.cat([own.view(len(own), self.n_cohorts, -1, len(self.patterns)) for own in rows], 2)
        return Tables(self.log_answers(values), population)

    def _by_population_part(self, population: Tensor) -> list[Tensor]:
        return [population[:, :, :1], population[:, :, 1:].reshape(self.free[1].table_shape)]

    def mastery(self, values: Values, most: int) -> Tensor:
        some = self.marginaliser.on(Roster.alike(self.wide.marks[:: -(-self.n_students // most)]))
        posterior = some.posterior(self.tables(values), self.patterns.new_tensor(self.cohort_shares))
        return posterior.attributes()[:, :, 0].flatten(1)

    def sample_prior(self, n: int) -> Values:
        values = draw(self.priors, (n,), {})
        added = draw(self.extension.priors, (n,), values | self.probabilities(values))
        return values | {name: added[name] for name in self.extension.priors}

    def _population(self, n: int, by_pattern: Tensor | None) -> Tensor:
        assert by_pattern is not None
        moves = (by_pattern.sum() * self.free[1].usual).repeat(len(self.occasions) - 1, 1)
        return torch.cat([by_pattern[None], moves]).expand(n, self.n_cohorts, -1, -1)

    def in_log_order(self, right: np.ndarray) -> np.ndarray:
        """Scores in the order of the roster's marks, put in that of the data's log."""
        return right[sittings.cells(self.data).argsort().argsort()]
