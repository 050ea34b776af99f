"""HierCDF (Li et al., 2022): the Pyro program that it shares with its baselines, and its declaration."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from torch import Tensor

from probcdm.data import Responses, read_qmatrix
from probcdm.data.labels import counted
from probcdm.data.scales import FEWEST
from probcdm.errors import DataError
from probcdm.models.anchors import anchored
from probcdm.models.base import Model, resolve
from probcdm.models.hiercdf.equations import PaperFormulas, PooledFormulas
from probcdm.models.hiercdf.formulas import Formulas, answers
from probcdm.models.hiercdf.interactions import INTERACTIONS, Interaction
from probcdm.models.hiercdf.problem import BoundFormulas
from probcdm.numerics.devices import HOST
from probcdm.program.priors import sample
from probcdm.program.sites import ANSWERS, STUDENTS, Values, sample_sites
from probcdm.settings import FLAG, NOT_NEGATIVE

PENALTY = 0.001


class ContinuousProblem(BoundFormulas):
    """See ``probcdm.inference.StudentProblem`` for what engines may ask of this."""

    def batch(self, students: Tensor) -> Tensor:
        """Sample what students share and what each has, then observe their answers."""
        formulas, (student, at) = self.formulas, self.answers_of(students)
        values = sample(formulas.priors, {})
        with pyro.plate(STUDENTS, len(students), device=self.device):
            values = sample(formulas.student_priors, values, shared=False)
            if (penalty := formulas.penalty(values)) is not None:
                with self.device:  # Pyro moves a factor to the default device
                    pyro.factor("penalty", -penalty)
        values = self.students_as_events(values)
        self.extension(values, len(students) / self.n_students)
        logits = self.logits(values, student, self.items[at])
        return pyro.sample(ANSWERS, answers(logits).to_event(1), obs=self.scores[at])

    def program(self, table: bool = False) -> Tensor:
        return self.batch(torch.arange(self.n_students, device=HOST))

    def log_chances(self, values: Values, n: int) -> Tensor:
        """(n, 2, items) of a right and a wrong answer to every item, by ``n`` students with these values."""
        student, item = (torch.arange(size, device=self.device) for size in (n, len(self.data.items)))
        logits = self.logits(values, student.repeat_interleave(len(item)), item.repeat(n)).view(n, 1, -1)
        return answers(logits).log_prob(logits.new_tensor([[1], [0]]))

    def simulate(self, values: Values) -> tuple[np.ndarray, np.ndarray | None]:
        right, states, place = [], [], self.formulas.place
        for students, own in self.runs(values):
            right.append(sample_sites(self.batch, own, students)[ANSWERS]["fn"].sample().bool())
            states.append(self.formulas.state(own))
        mastery = None if place is None else torch.cat(states, 1).T.double().cpu().numpy()[:, place]
        return torch.cat(right).cpu().numpy(), mastery


class StudentModel(Model):
    """A model with continuous parameters for each student."""

    interaction: Interaction
    most_categories = FEWEST  # each step is taken to tell as much as an item

    def formulas(self, device: torch.device) -> Formulas:
        raise NotImplementedError

    def bind(self, data: Responses, device: str | torch.device = "cpu") -> ContinuousProblem:
        if data.weights is not None or data.groups is not None:
            raise DataError(f"{type(self).__name__} takes neither weights nor groups. Leave them out, or use an LCDM.")
        return ContinuousProblem(self.formulas(torch.device(device)), self.extensions, data, torch.device(device))


class HierCDF(StudentModel):
    """Degrees of mastery that pass down a prerequisite graph; it suits hundreds of attributes.

    Parameters
    ----------
    q : QMatrix, or anything that ``read_qmatrix`` takes
    hierarchy : Hierarchy, optional
        Without one, every attribute is a root.
    interaction : str or Interaction
        "irt", "mirt", "mf" or "ncd".
    pooling : bool
        Students share population values and depart from them as far as their answers warrant. False gives
        the paper's model, in which each student's parameters are free.
    penalty : float
        The weight, in the paper's model, of the penalty on c- exceeding c+ (Eq. 5 and 14).
    priors : mapping, optional
        Pyro distributions that replace some of those in :meth:`priors`, by name. Each is expanded to its
        site's shape. A student's own sites take normal ones. Any may be a function of the shared sites' values
        that gives a distribution, and may read new sites that the mapping adds.
    anchors : DataFrame, optional
        Rows of an earlier fit's ``item_parameters()``. Those items keep those values.
    """

    def __init__(
        self,
        q: Any,
        hierarchy: Any = None,
        interaction: str | Interaction = "irt",
        pooling: bool = True,
        *,
        penalty: float = PENALTY,
        priors: Mapping[str, Any] | None = None,
        anchors: pd.DataFrame | None = None,
    ) -> None:
        q, self.anchors = anchored(read_qmatrix(q), anchors, self.most_categories)
        self._declare(q, hierarchy)
        self.interaction = resolve(interaction, Interaction, INTERACTIONS, "interaction")
        FLAG.require("pooling", pooling)
        NOT_NEGATIVE.require("penalty", penalty)
        if pooling and penalty != PENALTY:
            raise DataError(
                "With pooling c+ always exceeds c-, so penalty does nothing. Leave it out, or pass pooling=False."
            )
        self.pooling, self.penalty = bool(pooling), float(penalty)
        self.replaced = dict(priors or {})
        if self.replaced or anchors is not None:
            self.formulas(torch.device("cpu"))  # refuses a name or a shape that does not fit

    def arguments(self) -> dict[str, Any]:
        names = ("hierarchy", "interaction", "pooling", "penalty", "anchors")
        return {name: getattr(self, name) for name in names} | {"priors": self.replaced}

    def formulas(self, device: torch.device) -> PaperFormulas:
        kind = PooledFormulas if self.pooling else PaperFormulas
        formulas = kind(self.qmatrix, self.edges, self.interaction, self.penalty, device)
        formulas.replace_priors(self.replaced, formulas.zero)
        formulas.anchor(self.anchors, self.qmatrix)
        return formulas

    def _in_words(self) -> str:
        return (
            f"{self.qmatrix.in_words()}, {counted(len(self.edges), 'edge')}, "
            f"interaction={self.interaction.name}, {'pooled' if self.pooling else 'not pooled'}"
        )
