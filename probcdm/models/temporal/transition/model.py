"""The transition diagnostic classification model: its Pyro program, and its declaration."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from torch import Tensor

from probcdm.data import Responses, read_hierarchy, read_qmatrix
from probcdm.data.labels import counted
from probcdm.errors import DataError
from probcdm.marginal.answers import Answers
from probcdm.marginal.patterns import admissible, ancestry
from probcdm.models.anchors import anchored
from probcdm.models.lcdm.design import Design, item_rules
from probcdm.models.lcdm.model import LCDMProblem
from probcdm.models.lcdm.structures import Saturated
from probcdm.models.temporal.transition import effects, sittings
from probcdm.models.temporal.transition.problem import BoundOccasions
from probcdm.program.priors import event_shapes, flattened, sample
from probcdm.program.sites import ANSWERS, STUDENTS, Values, sample_sites
from probcdm.settings import FLAG

MAX_PATTERNS = 2**8


class TransitionProblem(BoundOccasions):
    """See ``probcdm.inference.LatentClassProblem`` for what engines may ask of this."""

    def parameters(self) -> Values:
        """The program as far as the answers: the items, the first occasion's shares, and each interval's moves."""
        sites = sample(self.priors, {})
        return self.extension(sites | self.probabilities(sites)) if self.model.extensions else sites

    def program(self, table: bool = False) -> Tensor:
        """Sample the parameters, then observe each student's answers with their path of patterns summed out."""
        particles, values = flattened(self.parameters(), event_shapes(self.priors))
        observed = self._table if table else self._stand_in
        answers = Answers(self.marginaliser, self.tables(values), particles, observed)
        with pyro.plate(STUDENTS, self.n_students, device=self.device):
            return pyro.sample(ANSWERS, answers, obs=observed)

    def learn(self) -> Values:
        """How alike the items are, and how attributes go together, as an LCDM learns them from all the sittings."""
        learnt = LCDMProblem(self.model.unextended, sittings.stacked(self.data), self.device).learn()
        learnt |= self.hold_effective_size() | {"move_shape": self.patterns.new_tensor([effects.SHAPE])}
        self.hold(learnt)
        return learnt

    def simulate(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        patterns, right = sample_sites(self.program, values)[ANSWERS]["fn"].replicate()
        return self.in_log_order(right.cpu().numpy()), patterns.cpu().numpy().astype(np.int64)

    @cached_property
    def _table(self) -> Tensor:
        """(students, T J) each occasion's items in turn."""
        return torch.as_tensor(self.wide.to_frame().to_numpy(copy=True), device=self.device)

    @cached_property
    def _stand_in(self) -> Tensor:
        return torch.tensor(torch.nan, device=self.device).expand(self.wide.shape)


class Transition(Design):
    """A test that is sat on two or more occasions, between which students gain and lose attributes.

    An item behaves alike at every occasion. Each interval has its own table of moves from pattern to pattern. Read the
    answers with ``read_responses(..., occasion=)``; occasions may have different items, and students may miss some.

    Parameters
    ----------
    q : QMatrix, or anything that ``read_qmatrix`` takes
        With a row for every item of every occasion.
    rule : str, Rule, or a mapping or sequence of them
        As for :class:`LCDM`.
    hierarchy : Hierarchy, optional
        At no occasion does anyone hold an attribute without its prerequisites.
    monotone : bool
        Mastering one more attribute never lowers the chance of a right answer.
    anchors : DataFrame, optional
        Rows of an earlier fit's ``item_parameters()``. Those items keep those values.

    Raises
    ------
    DataError
        If the hierarchy admits more than 256 patterns, which is eight attributes without one.

    Examples
    --------
    >>> q = pd.DataFrame({"add": [1, 0, 1], "carry": [0, 1, 1]}, index=["a", "b", "c"])
    >>> Transition(q, "dina", hierarchy=[("add", "carry")])
    Transition(3 items, 2 attributes, rule=dina, 1 edge, monotone)
    """

    temporal = True

    def __init__(
        self,
        q: Any,
        rule: Any = "lcdm",
        hierarchy: Any = None,
        monotone: bool = True,
        *,
        anchors: pd.DataFrame | None = None,
    ) -> None:
        FLAG.require("monotone", monotone)
        q, anchors = anchored(read_qmatrix(q), anchors)
        hierarchy = read_hierarchy(hierarchy).on(q)
        if admissible(ancestry(q.shape[1], hierarchy.indices(q.attributes)), MAX_PATTERNS) is None:
            raise DataError(
                f"{q.shape[1]} attributes give more than {MAX_PATTERNS} mastery patterns, the most that Transition "
                "takes. Fit pc.Tracing, which takes any number; or give a hierarchy that rules more patterns out."
            )
        super().__init__(q, item_rules(rule, q), Saturated(), hierarchy, bool(monotone), anchors)

    def arguments(self) -> dict[str, Any]:
        return {"rule": self.item_rules} | {name: getattr(self, name) for name in ("hierarchy", "monotone", "anchors")}

    def counted(self, data: Responses) -> Responses:
        return sittings.once_each(super().counted(data))

    def blank(self, students: int, occasions: pd.Index | None = None) -> Responses:
        return sittings.repeated(super().blank(students), pd.Index(["1", "2"]) if occasions is None else occasions)

    def bind(self, data: Responses, device: str | torch.device = "cpu") -> TransitionProblem:
        return TransitionProblem(self, data, torch.device(device))

    def _in_words(self) -> str:
        rules = "+".join(dict.fromkeys(rule.name for rule in self.item_rules))
        edges = ", " + counted(self.n_edges, "edge") if self.n_edges else ""
        return f"{self.qmatrix.in_words()}, rule={rules}{edges}, {'monotone' if self.monotone else 'unconstrained'}"
