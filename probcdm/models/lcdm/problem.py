"""An LCDM's parts bound to answers on a device: their tables, their counts, and values to start from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probcdm.data import Responses
from probcdm.errors import DataError
from probcdm.marginal.protocols import Roster, Tables, log_chances
from probcdm.models.base import BoundModel
from probcdm.models.lcdm.design import Design
from probcdm.models.lcdm.structures.borrowing import Borrowing
from probcdm.program.extension import Extension
from probcdm.program.parts import BoundPart
from probcdm.program.priors import draw
from probcdm.program.sites import Values, n_draws

MAX_SHARES = 2**20  # cohorts times patterns


class BoundDesign(BoundModel):
    """Values have one leading dimension, of particles. The user's groups of students are cohorts here."""

    free_moves = False

    def __init__(self, model: Design, data: Responses, device: torch.device) -> None:
        super().__init__(data, device)
        self.model, self.monotone, self.listed = model, model.monotone, model.plan is None
        self.cohort, self.cohorts = np.zeros(len(data), dtype=np.int64), pd.Index([""])
        if data.groups is not None:
            self.cohort, self.cohorts = pd.factorize(data.groups, sort=True)
        if data.origin is not None:
            self.cohorts = pd.Index(list(data.origin.groups))
        self.n_cohorts = len(self.cohorts)
        self.weighted, weights = data.weights is not None, np.ones(len(data)) if data.weights is None else data.weights
        counted, self.worth = weights[data.counted], 1.0
        self.n_counted = len(counted)  # the sample size: students with an answer and a weight
        self.weights = weights / (counted.mean() if len(counted) else 1)
        if self.listed and self.n_cohorts * len(model.patterns) > MAX_SHARES:
            raise DataError(
                f"{self.n_cohorts:,} groups by {len(model.patterns):,} patterns are over the limit of "
                f"{MAX_SHARES:,} proportions. Merge groups or leave groups= out"
                + (", or use structure='network'." if model.network is None else ".")
            )
        self.groups, self.item_parts = zip(*model.bind_items(device), strict=True)
        self.sizes = [len(groups) for groups in self.groups]
        self._bind_population()
        self._earlier: Values = {}
        self.hold({})
        if len(self.priors) < sum(len(part.priors) for part in self.parts):
            raise DataError("Two parts of the model use the same parameter name. Rename one in its priors().")
        if model.extensions and not self.priors:
            raise DataError("This model has no parameter for an extension to act on. Use model.unextended.")
        self.extension = Extension(model.extensions, self.priors, self.groups[0].tensor(0))

    def _bind_population(self) -> None:
        roster = Roster(self.data.marks, self.cohort, self.weights, self.n_cohorts)
        self.structure, self.marginaliser = self.model.bind_population(roster, self.device)
        if self.data.groups is not None:
            self.structure.divide(self.cohorts)

    def _population_parts(self, learnt: Values) -> Sequence[BoundPart]:
        borrowed = learnt.get("borrowed")
        return [self.structure if borrowed is None else Borrowing(self.structure, borrowed)]

    def _by_population_part(self, population: Tensor) -> list[Tensor]:
        return [population if self.n_cohorts > 1 else population[:, 0]]

    def hold_effective_size(self) -> Values:
        """Unequal weights tell less than as many students do. Beside a prior they add up to Kish's effective size."""
        if not self.weighted or not np.ptp(counted := self.weights[self.data.counted]):
            return {}
        worth = self.worth * counted.sum() / np.square(counted).sum()
        self.hold(learnt := {"student_worth": self.groups[0].tensor([worth])})
        return learnt

    def hold(self, learnt: Values) -> None:
        if (worth := float(learnt.get("student_worth", self.worth))) != self.worth:
            self.weights, self.worth = self.weights * (worth / self.worth), worth
            self.marginaliser = self.marginaliser.on(replace(self.marginaliser.roster, weight=self.weights))
        self.parts: list[BoundPart] = [*self.item_parts, *self._population_parts(learnt)]
        for part in self.parts:
            part.hold(learnt)
        self.priors = {name: prior for part in self.parts for name, prior in part.priors.items()}

    def parameters(self) -> Values:
        """The program as far as the answers."""
        raise NotImplementedError

    def tilt(self, values: Values) -> Tensor | float:
        return sum(part.tilt(values) for part in self.parts)

    @property
    def cost(self) -> int:
        return self.marginaliser.cost

    @property
    def laborious(self) -> bool:
        return self.marginaliser.laborious

    @property
    def cohort_shares(self) -> np.ndarray:
        if self.data.origin is not None:
            return np.array(list(self.data.origin.groups.values()))
        return np.bincount(self.cohort, self.weights) / self.weights.sum() if self.n_students else np.ones(1)

    def overall(self, shares: Tensor) -> Tensor:
        """(..., patterns): the cohorts' shares, averaged by their sizes."""
        return shares.new_tensor(self.cohort_shares) @ shares

    def success(self, values: Values) -> Tensor:
        """(P, G) each group's chance of a right answer."""
        pieces = [part.probabilities(values) for part in self.item_parts]
        if self.model.fixed:
            pieces = [piece.expand(n_draws(values), -1) for piece in pieces]
        return torch.cat(pieces, 1) if len(pieces) > 1 else pieces[0]

    def log_answers(self, values: Values) -> Tensor:
        return log_chances(self.success(values))

    def tables(self, values: Values) -> Tables:
        population = self.structure.log_table(values)
        return Tables(self.log_answers(values), population if self.n_cohorts > 1 else population[:, None])

    def by_part(self, counts: Tables) -> list[Tensor]:
        by_rule = counts.answers.split_with_sizes(self.sizes, -1) if len(self.sizes) > 1 else [counts.answers]
        return [*by_rule, *self._by_population_part(counts.population)]

    @torch.no_grad()
    def expect(
        self, values: Values, float32: bool = False, weight: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        log_likelihood, counts = self.marginaliser.expect(self.tables(values), float32, weight)
        return log_likelihood, self.by_part(counts)

    def impute(self, values: Values) -> tuple[Tensor, list[Tensor]]:
        log_likelihood, counts = self.marginaliser.impute(self.tables(values))
        return log_likelihood, self.by_part(counts)

    def mastery(self, values: Values, most: int) -> Tensor:
        """For judging chains alone, so all students are taken to be from all cohorts together."""
        some = self.marginaliser.on(Roster.alike(self.data.marks[:: -(-self.n_students // most)]))
        tables = self.tables(values)
        return some.posterior(tables, tables.answers.new_tensor(self.cohort_shares)).attributes()[:, 0]

    def sample_prior(self, n: int) -> Values:
        return draw(self.priors | self.extension.priors, (n,), {})

    def fitted_to(self, counts: Tables) -> Values:
        """Values that explain these counts."""
        found = (part.fitted_to(own) for part, own in zip(self.parts, self.by_part(counts), strict=True))
        return {name: value for values in found for name, value in values.items()}

    def _items(self) -> tuple[Tensor, Tensor]:
        """(G,) twice: each group's item, and the share of that item's attributes that it has."""
        firsts = np.cumsum([0] + [groups.n_items for groups in self.groups[:-1]])
        item = torch.cat([groups.item + first for groups, first in zip(self.groups, firsts, strict=True)])
        return item, torch.cat([groups.share for groups in self.groups])

    def _population(self, n: int, by_pattern: Tensor | None) -> Tensor:
        """These counts in every cohort; or none at all, so that a network that is not listed takes its prior's mode."""
        if by_pattern is not None:
            return by_pattern.expand(n, self.n_cohorts, -1)
        assert self.model.network is not None and self.model.families is not None
        shape = n, self.n_cohorts, self.model.network.abilities, 2 * self.model.families.n_rows
        return torch.zeros(shape, dtype=torch.float64, device=self.device)

    def cold_start(self) -> Values:
        return self._fresh_starts(1)

    def resume(self, values: Values, spread: Values, learnt: Values) -> None:
        self.resumed = True
        self.start_at(values)

    def start_at(self, values: Values) -> None:
        """Make these the first start."""
        self._earlier = values

    def starts(self, n: int) -> Values:
        if n == 1 and self._earlier.keys() == self.priors.keys():
            return dict(self._earlier)
        fresh = self._fresh_starts(n)
        return fresh | {k: torch.cat([own, fresh[k][1:]]) for k, own in self._earlier.items() if k in fresh}

    def _fresh_starts(self, n: int) -> Values:
        item, share = self._items()
        rate = (0.2 + 0.6 * share).repeat(n, 1)
        if n > 1:  # each item gets a guess and a slip, and each group a place between them
            guess, slip = 0.05 + 0.3 * torch.rand_like(share.expand(2, n - 1, -1))[..., item]
            rate[1:] = guess + (1 - slip - guess) * (share.logit() + 2 * torch.randn_like(guess)).sigmoid()
        even = share.new_full(self.model.classes.shape, 100 / len(self.model.classes)) if self.listed else None
        return self.fitted_to(Tables(100 * torch.stack([rate, 1 - rate], 1), self._population(n, even)))

    def typical(self) -> Values:
        """A decent test, taken by a varied population. A network's parameters come from their prior."""
        (item, share), even = self._items(), None
        guess, slip = (0.05 + 0.25 * torch.rand_like(share.expand(2, -1)))[:, item]
        rate = guess + (1 - slip - guess) * (share.logit() + 0.4 * torch.randn_like(share)).sigmoid()
        if self.listed:
            mastered = self.model.patterns.sum(axis=1)  # every number of attributes is about equally common
            even = share.new_tensor(1 / np.bincount(mastered)[mastered])
        students = self._population(1, even)
        if self.listed:
            students = students * (0.3 * torch.randn_like(students)).exp()
            students = 1e4 * students / students.sum()
        values = self.fitted_to(Tables(1e4 * torch.stack([rate, 1 - rate])[None], students))
        drawn = self.structure.priors if self.model.network is not None else {}
        return draw(drawn | self.extension.priors, (1,), values)
