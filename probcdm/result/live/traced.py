"""A tracing model's belief about one student: the filter's own, carried from one answer to the next."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from probcdm.data import QMatrix
from probcdm.marginal.chains.beliefs import ABILITY, FORM, MASTERED, READY_TO_LEARN, Graph
from probcdm.marginal.chains.carried import Carried, Resumed, longest_gaps
from probcdm.marginal.chains.recording import ASKED, STAYS
from probcdm.models.temporal.tracing.equations import Equations
from probcdm.models.temporal.tracing.problem import some_draws
from probcdm.models.temporal.tracing.timeline import stays_with
from probcdm.program.sites import Values
from probcdm.result.live.protocols import Beliefs, Taken
from probcdm.result.live.steps import by_item
from probcdm.runtime import cached


class Traced(Beliefs):
    """A case is twice the row, plus 1 if the student has met it before."""

    repeats = True

    @torch.no_grad()
    def __init__(self, equations: Equations, graph: Graph, q: QMatrix, draws: Values) -> None:
        self.q, self.timed, self.stays = q, equations.timed, stays_with(q)
        kind = torch.as_tensor(equations.kind.repeat(2), device=equations.zero.device)
        met, gaps = torch.arange(len(kind), device=kind.device) % 2, equations.zero.new_tensor(longest_gaps())
        self.filter = Resumed(graph, [equations.rates(own, kind, met, gaps) for own in some_draws(draws)])
        # (met, forms and lanes, master or not, rows), to choose items by.
        by_case = self.filter.answers.mean(axis=0).reshape(len(q.items), 2, 2, -1)
        self.chances = np.ascontiguousarray(by_case.transpose(1, 3, 2, 0), dtype=np.float32)

    def start(self, cohort: int) -> TracedBelief:
        return TracedBelief(self, self.filter.start(), frozenset(), 0.0, math.nan)


@dataclass(frozen=True, eq=False)
class TracedBelief:
    tables: Traced
    carried: Carried
    met: frozenset[int]  # rows, by the first of their item
    clock: float  # now
    time: float  # in seconds, of the last answer

    def after(self, answers: Sequence[Taken]) -> TracedBelief:
        tables, met, clock, time, entries = self.tables, set(self.met), self.clock, self.time, []
        for rows, right, when in answers:
            if tables.timed:
                clock, time = clock + (round(when - time) if when > time else 0), np.fmax(when, time)
            for n, row in enumerate(rows):
                flags = STAYS * (tables.stays[row] and n + 1 < len(rows))
                entries.append((row, 2 * row + (rows[0] in met), right[n], flags, clock))
            met.update(rows[:1])
            clock += not tables.timed
        carried = tables.filter.run(self.carried, entries)[0] if entries else self.carried
        return replace(self, carried=carried, met=frozenset(met), clock=clock, time=time)

    def _read(self, what: int) -> np.ndarray:
        return self.tables.filter.run(self.carried, [(what, 0, True, ASKED, self.clock)])[1]

    @cached
    def _mastery(self) -> np.ndarray:
        return self._read(MASTERED)

    def mastery(self) -> np.ndarray:
        return self._mastery

    def ready(self) -> np.ndarray:
        return self._read(READY_TO_LEARN)

    def gains(self, about: np.ndarray | None) -> np.ndarray:
        """To second order, the information on whether the student is equal to the item, at their ability and form."""
        tables, (ability, form) = self.tables, self.carried.values[:, -1, [ABILITY, FORM]].mean(axis=0)
        width = tables.chances.shape[1]
        weights = np.concatenate([ability * (1 - form), ability * form]) if width > len(ability) else ability
        weights, met = weights.astype(np.float32), list(self.met)
        both = (weights @ tables.chances[0].reshape(width, -1)).reshape(2, -1)
        both[:, met] = np.tensordot(weights, tables.chances[1][..., met], 1)
        (master, other), equal = both, (tables.q.shares @ self._mastery.astype(np.float32)).clip(0, 1)
        chance = (other + equal * (master - other)).clip(1e-6, 1 - 1e-6)
        gains = equal * (1 - equal) * (master - other) ** 2 / (chance * (1 - chance) * (2 * math.log(2)))
        return by_item(tables.q, gains, chance)
