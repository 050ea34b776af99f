"""Knowledge tracing: its Pyro program, and its declaration."""

from __future__ import annotations

from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from torch import Tensor

from probcdm.data import Responses, read_qmatrix
from probcdm.data.attempts import Attempts, Order, Timing
from probcdm.data.labels import counted
from probcdm.data.scales import FEWEST
from probcdm.errors import DataError
from probcdm.marginal.chains.beliefs import Graph
from probcdm.marginal.chains.filtering import graph_of
from probcdm.marginal.chains.forecasts import Forecasts
from probcdm.models.anchors import anchor_values, anchored
from probcdm.models.base import Model
from probcdm.models.temporal.tracing.equations import Equations, Features
from probcdm.models.temporal.tracing.problem import BoundEquations, one
from probcdm.models.temporal.tracing.timeline import Timeline
from probcdm.program.priors import event_shapes, flattened, sample
from probcdm.program.sites import ANSWERS
from probcdm.settings import FLAG

PRACTICE = 10  # answers for each attribute, in a simulated log


class TracingProblem(BoundEquations):
    """See ``probcdm.inference.FilteredProblem`` for what engines may ask of this."""

    def program(self, table: bool = False) -> Tensor:
        """Sample the rates, then observe each answer given the student's earlier ones, with their states summed out."""
        particles, values = flattened(self.extension(sample(self.priors, {}, shared=False)), event_shapes(self.priors))
        rates = [self.answers.rates(one(values, p)) for p in range(particles.numel())]
        return pyro.sample(ANSWERS, Forecasts(self.answers.filter, rates, particles, self.weight), obs=self.scores)


class Tracing(Model):
    """Mastery that changes with practice: at each answer a student may learn an attribute, or forget it.

    Parameters
    ----------
    q : QMatrix, or anything that ``read_qmatrix`` takes
    hierarchy : Hierarchy, optional
        A student who lacks a prerequisite is less likely to start with an attribute, and learns it more slowly. The
        answers decide by how much.
    ability : bool
        Students differ in a slowly drifting ability, which moves their rates and their answers, and in a brief form.
    item_effects : bool
        Items differ from others of their attributes, and meeting one again has an effect.
    forgetting : bool
        An attribute may be lost at an answer.
    fading : bool
        An attribute may be lost while it is not practised: by the clock if the log has timestamps, and else by the
        number of answers between.
    bounded : bool
        Keep the parameters where "mastered" means that a student gets the attribute's items right.
    anchors : DataFrame, optional
        Rows of an earlier fit's ``item_parameters()``. Those items keep that guess and slip.

    Examples
    --------
    >>> q = pd.DataFrame({"add": [1, 0, 1], "carry": [0, 1, 1]}, index=["a", "b", "c"])
    >>> Tracing(q, [("add", "carry")], fading=False)
    Tracing(3 items, 2 attributes, 1 edge, without fading)
    """

    temporal = True
    most_categories = FEWEST  # each step is taken to tell as much as an item

    def __init__(
        self,
        q: Any,
        hierarchy: Any = None,
        *,
        ability: bool = True,
        item_effects: bool = True,
        forgetting: bool = True,
        fading: bool = True,
        bounded: bool = True,
        anchors: pd.DataFrame | None = None,
    ) -> None:
        q, self.anchors = anchored(read_qmatrix(q), anchors, self.most_categories)
        self._declare(q, hierarchy)
        self._fixed = np.full((len(q.items), 2), np.nan)
        if self.anchors is not None:
            self._fixed = abs([1, 0] - anchor_values(self.anchors, self.qmatrix, ["slip", "guess"], (0, 1)))
        self.features = Features(ability, item_effects, forgetting, fading, bounded)
        for name, value in asdict(self.features).items():
            FLAG.require(name, value)

    @classmethod
    def classic(cls, q: Any, forgetting: bool = False) -> Tracing:
        """Bayesian knowledge tracing: each attribute has a start, a learning rate, a guess and a slip."""
        return cls(q, ability=False, item_effects=False, forgetting=forgetting, fading=False, bounded=False)

    def arguments(self) -> dict[str, Any]:
        features = {name: bool(on) for name, on in asdict(self.features).items()}
        return {"hierarchy": self.hierarchy, "anchors": self.anchors} | features

    @cached_property
    def graph(self) -> Graph:
        return graph_of(self.qmatrix.matrix, self.edges)

    def bind(self, data: Responses, device: str | torch.device = "cpu") -> TracingProblem:
        if data.groups is not None:
            raise DataError("Tracing takes no groups. Leave them out, and compare groups in its mastery().")
        timeline = Timeline(data, self.qmatrix, None if data.origin is None else data.origin.timed)
        equations = Equations(
            self.qmatrix.matrix, bool(len(self.edges)), self.features, timeline.timed, self._fixed, torch.device(device)
        )
        return TracingProblem(equations, self.graph, self.extensions, data, timeline)

    def blank(self, students: int, occasions: pd.Index | None = None) -> Responses:
        """Each student gives ten answers for each attribute, to items at random."""
        (n_items, n_attributes), items = self.qmatrix.by_item.shape, self.qmatrix.by_item.items
        student = np.arange(students, dtype=np.int32).repeat(PRACTICE * n_attributes)
        item = np.random.default_rng(0).integers(n_items, size=len(student), dtype=np.int32)
        rows = np.arange(len(student))
        log = Attempts(student, item, student >= 0, pd.RangeIndex(len(rows)), rows, Timing(Order(rows, explicit=True)))
        return Responses(
            pd.Index(np.arange(1, students + 1)), items, log.marks((students, n_items), "first"), attempts=log
        )

    def _in_words(self) -> str:
        words = [self.qmatrix.in_words(), *[counted(len(self.edges), "edge")] * bool(len(self.edges))]
        off = [
            name.replace("_", " ").replace("bounded", "bounds") for name, on in asdict(self.features).items() if not on
        ]
        if len(off) + self.features.forgetting == len(asdict(self.features)):
            return ", ".join([*words, "classic" + " with forgetting" * self.features.forgetting])
        return ", ".join([*words, *[f"without {' or '.join(off)}"] * bool(off)])
