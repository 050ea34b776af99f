"""The log-linear cognitive diagnosis model: its Pyro program, and its declaration."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import pyro
import torch
from torch import Tensor

from probcdm.data import Responses, read_hierarchy, read_qmatrix
from probcdm.data.labels import counted
from probcdm.marginal.answers import Answers
from probcdm.models.anchors import anchored
from probcdm.models.base import resolve
from probcdm.models.lcdm import learning
from probcdm.models.lcdm.design import Design, item_rules
from probcdm.models.lcdm.problem import BoundDesign
from probcdm.models.lcdm.structures import STRUCTURES, ExpertNetwork, Structure
from probcdm.models.lcdm.structures.graphical import Graphical
from probcdm.program.priors import event_shapes, flattened, sample
from probcdm.program.sites import ANSWERS, STUDENTS, Values, sample_sites
from probcdm.progress import progress_bar
from probcdm.settings import FLAG


class LCDMProblem(BoundDesign):
    """See ``probcdm.inference.LatentClassProblem`` for what engines may ask of this."""

    def parameters(self) -> Values:
        """The program as far as the answers."""
        return self.extension(sample(self.priors, {}))

    def program(self, table: bool = False) -> Tensor:
        """Sample the parameters, then observe each student's answers with their pattern summed out."""
        particles, values = flattened(self.parameters(), event_shapes(self.priors))
        observed = self._table if table else self._stand_in
        answers = Answers(self.marginaliser, self.tables(values), particles, observed)
        with pyro.plate(STUDENTS, self.n_students, device=self.device):
            return pyro.sample(ANSWERS, answers, obs=observed)

    @torch.no_grad()
    def learn(self) -> Values:
        with progress_bar("Learning the prior") as bar:
            self.hold(learnt := self.hold_effective_size() | learning.learn(self, bar))
        return learnt

    def simulate(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        patterns, right = sample_sites(self.program, values)[ANSWERS]["fn"].replicate()
        return right.cpu().numpy(), patterns.cpu().numpy().astype(np.int64)

    @cached_property
    def _table(self) -> Tensor:
        return torch.as_tensor(replace(self.data, source=None).to_frame().to_numpy(copy=True), device=self.device)

    @cached_property
    def _stand_in(self) -> Tensor:
        """It takes no memory, which a sparse log's table would."""
        return torch.tensor(torch.nan, device=self.device).expand(self.data.shape)


class LCDM(Design):
    """A diagnostic classification model: each student has mastered each attribute or has not.

    Parameters
    ----------
    q : QMatrix, or anything that ``read_qmatrix`` takes
    rule : str, Rule, or a mapping or sequence of them
        "lcdm", "dina", "dino", "acdm", "crum" or "rrum". A mapping gives rules by item, with "lcdm" for
        the items that it leaves out; a sequence gives one for each row of the Q-matrix.
    structure : str, Structure or pgmpy DiscreteBayesianNetwork
        "saturated", "independent", "loglinear", "higher-order" or "network". A network takes hundreds
        of attributes; see :class:`~probcdm.models.Network`. A pgmpy network's tables are the centre of the prior;
        see :class:`~probcdm.models.ExpertNetwork`.
    hierarchy : Hierarchy, optional
        Nobody masters an attribute without its prerequisites (the HDCM). With a network, its graph, whose
        edges are soft.
    monotone : bool
        Mastering one more attribute never lowers the chance of a right answer.
    anchors : DataFrame, optional
        Rows of an earlier fit's ``item_parameters()``. Those items keep those values.

    Raises
    ------
    DataError
        If the hierarchy admits more than 65,536 patterns; or for a network, if its graph is wider than 14.

    Examples
    --------
    >>> q = pd.DataFrame({"add": [1, 0, 1], "carry": [0, 1, 1]}, index=["a", "b", "c"])
    >>> LCDM(q, rule={"c": "dina"}, hierarchy=[("add", "carry")])
    LCDM(3 items, 2 attributes, rule=lcdm+dina, structure=saturated, 1 edge, monotone)
    """

    def __init__(
        self,
        q: Any,
        rule: Any = "lcdm",
        structure: str | Structure | nx.DiGraph = "saturated",
        hierarchy: Any = None,
        monotone: bool = True,
        *,
        anchors: pd.DataFrame | None = None,
    ) -> None:
        FLAG.require("monotone", monotone)
        if isinstance(structure, nx.DiGraph):  # as pgmpy's networks are
            structure = ExpertNetwork(structure)
        q, structure = read_qmatrix(q), resolve(structure, Structure, STRUCTURES, "structure")
        if isinstance(structure, ExpertNetwork):
            q, structure = structure.by_level(q)
        q, anchors = anchored(q, anchors)
        super().__init__(q, item_rules(rule, q), structure, read_hierarchy(hierarchy), bool(monotone), anchors)

    def arguments(self) -> dict[str, Any]:
        names = ("structure", "hierarchy", "monotone", "anchors")
        return {"rule": self.item_rules} | {name: getattr(self, name) for name in names}

    def enumerated(self) -> LCDM:
        """The same model with its patterns listed. It raises :class:`~probcdm.DataError` if they are too many."""
        if self.plan is None or not isinstance(self.structure, Graphical) or not len(self.patterns):
            return self
        structure = replace(self.structure, eliminate=False)
        model = LCDM(self.qmatrix, self.item_rules, structure, self.hierarchy, self.monotone, anchors=self.anchors)
        model.extensions = self.extensions
        return model

    def bind(self, data: Responses, device: str | torch.device = "cpu") -> LCDMProblem:
        return LCDMProblem(self, data, torch.device(device))

    def _in_words(self) -> str:
        rules = "+".join(dict.fromkeys(rule.name for rule in self.item_rules))
        kind = "hard " if self.network is not None and self.network.hard else ""
        edges = ", " + counted(self.n_edges, f"{kind}edge") if self.n_edges else ""
        shape = "monotone" if self.monotone else "unconstrained"
        return f"{self.qmatrix.in_words()}, rule={rules}, structure={self.structure.name}{edges}, {shape}"
