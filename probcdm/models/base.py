"""What every model offers, and how a short name becomes a part."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from probcdm.data import Hierarchy, QMatrix, Responses, read_hierarchy, read_qmatrix
from probcdm.data.coding import scores_of
from probcdm.data.labels import listed, suggestion
from probcdm.data.scales import MOST, scales_of
from probcdm.data.steps import compiled, in_steps
from probcdm.errors import DataError
from probcdm.program.extension import Extension
from probcdm.program.priors import Priors
from probcdm.program.sites import Values
from probcdm.program.unconstrained import Unconstrained

T = TypeVar("T")
SYNONYMS = {"gdina": "lcdm", "llm": "crum", "neuralcd": "ncd", "2pl": "irt"}


def resolve(given: Any, base: type[T], known: Mapping[str, Any], argument: str) -> T:
    """The part that ``given`` is or names."""
    if isinstance(given, str):
        plain = re.sub(r"[\W_]", "", given.lower())
        for name, kind in known.items():
            if name.replace("-", "") == SYNONYMS.get(plain, plain):
                return kind()
    if isinstance(given, type) and issubclass(given, base):
        return given()
    if isinstance(given, base):
        return given
    raise DataError(
        f"{argument} must be one of {listed(known, 9)} or a probcdm.models.{base.__name__}, not {given!r}."
        + suggestion(given, known)
    )


class BoundModel:
    """A model bound to answers on a device. Engines see it through the protocols of ``probcdm.inference``."""

    priors: Priors  # of the model's own sites; a student's are of one student
    student_sites: Collection[str] = ()
    extension: Extension
    resumed = False  # it starts where an earlier fit ended

    def __init__(self, data: Responses, device: torch.device) -> None:
        self.data, self.device, self.n_students, self.n_answers = data, device, len(data), data.n_answers

    def program(self, table: bool = False) -> Any:
        """The Pyro program. Its observed value may be a stand-in for the answers, unless ``table`` is true."""
        raise NotImplementedError

    def learn(self) -> Values:
        """Learn any default prior from the answers, and hold it. It draws no random number."""
        return {}

    def hold(self, learnt: Values) -> None:
        """Take a prior that :meth:`learn` gave."""

    def cold_start(self) -> Values:
        """One draw of the model's own sites, to start from if nothing is known."""
        raise NotImplementedError

    def cold_spread(self) -> Values:
        """The standard deviations of any students' sites about it."""
        return {}

    def resume(self, values: Values, spread: Values, learnt: Values) -> None:
        """Start from these instead, with the prior that an earlier fit learnt. :meth:`learn` then only renews it."""
        raise NotImplementedError

    @cached_property
    def size(self) -> int:
        """How many free numbers the program samples."""
        return Unconstrained(self.priors | self.extension.priors).size

    def sample_prior(self, n: int) -> Values:
        """Draws (n, ...) of every latent site, which know nothing of any factor."""
        raise NotImplementedError

    def sample_students(self, shared: Values) -> Values:
        """Draws (P, students, ...) of any sites that each student has, given the others' (P, ...)."""
        return {}

    def typical(self) -> Values:
        """One draw to simulate from."""
        return self.sample_prior(1)

    def simulate(self, values: Values) -> tuple[np.ndarray, np.ndarray | None]:
        """At one draw (1, ...): whether each answer in the data is right, drawn afresh; and any true mastery.

        The answers are in the order of ``data.triples()``, or for a temporal model of ``data.log()``. Mastery is
        (students, K), or (students, occasions, K).
        """
        raise NotImplementedError


class Model:
    """A declaration: a Q-matrix, a hierarchy and parts. It holds no data and no estimates."""

    qmatrix: QMatrix
    hierarchy: Hierarchy
    edges: np.ndarray  # (E, 2) the hierarchy, on attributes' positions
    temporal: ClassVar[bool] = False  # whether it reads every attempt, and not one for each item
    most_categories: ClassVar[int] = MOST  # that it tells apart on a long scale
    reason = ""  # why it was chosen, if not by the user
    extensions: tuple[Callable[[Any], Any], ...] = ()
    _last: tuple[Any, torch.device, BoundModel] | None = None

    def _declare(self, q: Any, hierarchy: Any) -> None:
        """For a model whose prerequisites are never hard."""
        self.qmatrix, self.hierarchy = compiled(read_qmatrix(q), self.most_categories), read_hierarchy(hierarchy)
        if self.qmatrix.levels is not None:
            raise DataError(
                f"{type(self).__name__} takes no levels, since nothing in it keeps a level below the one before. "
                "Fit an LCDM or a Transition; or make each level an attribute, with the one before as its prerequisite."
            )
        if any(part.options for part in self.qmatrix.by_item.parts.values()):
            raise DataError(
                f"{type(self).__name__} takes no coded distractors. Fit an LCDM or a Transition, or keep only each "
                "key's row in the Q-matrix, without the column of options."
            )
        self.edges = self.hierarchy.indices(self.qmatrix.attributes)

    def suited(self, data: Responses) -> Self:
        """The same model, with the steps that these aligned answers' scores and options call for."""
        q, scales = self.qmatrix.by_item, getattr(self.qmatrix, "scales", None)
        if scales is None and (data.coding is None or data.coding.most.empty):
            return self
        found = in_steps(q, scales_of(q, data, self.most_categories))
        if getattr(found, "scales", None) == scales:
            return self
        model = type(self)(found, **self.arguments())  # type: ignore[call-arg]
        model.extensions, model.reason = self.extensions, self.reason
        return model

    def bind(self, data: Responses, device: str | torch.device = "cpu") -> BoundModel:
        """The problem that engines solve: this model on answers that it has admitted."""
        raise NotImplementedError

    def counted(self, data: Responses) -> Responses:
        """Those of the aligned answers that this model reads; or a DataError that says why it cannot."""
        return data.over_time() if self.temporal else data.at_one_time()

    def admit(self, data: Responses) -> Responses:
        """Aligned answers as this model takes them, to fit or to score."""
        return self.qmatrix.encoded(self.counted(data), self.temporal)

    def n_answers(self, data: Responses) -> int:
        """How many answers it reads: every attempt, if it is temporal."""
        data = data.as_declared()
        return data.n_answers + data.n_repeats * self.temporal

    def triples(self, data: Responses) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The student, the user's item and the score of each answer that it reads."""
        data = data.as_declared()
        if not self.temporal:
            return data.triples()
        log = data.log()
        return log.student, log.item, scores_of(log.marks_given)

    def to_long(self, data: Responses) -> pd.DataFrame:
        """The same answers, with the columns student, item, score and any occasion."""
        data = data.as_declared()
        (student, item, score), log = self.triples(data), data.attempts
        frame = pd.DataFrame({"student": data.students[student], "item": data.items[item], "score": score})
        if not self.temporal or log is None or log.occasions is None:
            return frame
        return frame.assign(occasion=log.occasions[log.occasion])

    def tallies(self, data: Responses) -> tuple[sparse.csr_array, sparse.csr_array]:
        """(students, items) twice: how many answers it reads, and how many have full marks. Sum them as int64."""
        data = data.as_declared()
        if self.temporal or self.qmatrix is not self.qmatrix.by_item:
            student, item, score = self.triples(data)
            counts = np.ones(len(score), dtype=np.int32), (score >= self.qmatrix.full_marks[item]).astype(np.int32)
            asked, right = (sparse.csr_array((own, (student, item)), data.shape) for own in counts)
        else:
            marks = data.marks
            marks.sort_indices()  # they are shared, so SciPy must find no cause to sort them
            flags = marks.data != 0, marks.data > 0
            asked, right = (sparse.csr_array((own, marks.indices, marks.indptr), data.shape) for own in flags)
        return asked, right

    def blank(self, students: int, occasions: pd.Index | None = None) -> Responses:
        """So many students who answer every item, at these occasions if it has any. Their scores mean nothing."""
        items = self.qmatrix.by_item.items
        return Responses.from_marks(
            pd.Index(np.arange(1, students + 1)), items, np.ones((students, len(items)), np.int8)
        )

    def unfolded(self, data: Responses, device: str | torch.device = "cpu") -> BoundModel:
        """The problem that draws new answers in place of these."""
        return self.bind(self.qmatrix.unfolded(data, self.temporal), device)

    def extended(self, fn: Callable[[Any], Any]) -> Self:
        """The same program, which also calls ``fn(values)``.

        Parameters
        ----------
        fn : callable
            It gets one value of each site, by name, and may call ``pyro.factor`` and ``pyro.sample``. MAP, SVI and
            NUTS fit the result.
        """
        if not callable(fn):
            raise DataError(f"extended takes a function of the model's values, not {fn!r}.")
        model = copy.copy(self)
        model.extensions = (*self.extensions, fn)
        return model

    @property
    def unextended(self) -> Self:
        model = copy.copy(self)
        model.extensions = ()
        return model

    def _in_words(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._in_words()}{', extended' * bool(self.extensions)})"

    def arguments(self) -> dict[str, Any]:
        """The arguments, besides the Q-matrix, that declare this model again."""
        raise NotImplementedError

    def priors(self) -> dict[str, Any]:
        """The Pyro distribution of each latent site, by name, before any is learnt from answers."""
        problem = self.unfolded(self.blank(1))
        return problem.priors | problem.extension.priors

    def program(self, data: Any, device: str | torch.device = "cpu") -> Any:
        """The Pyro program, for use with stock ``pyro.infer`` and ``pyro.poutine``.

        Parameters
        ----------
        data : Responses, or anything that ``read_responses`` takes
        device : str or torch.device
        """
        device = torch.device(device)
        last = self._last
        if last is None or last[0] is not data or last[1] != device:
            model = self.suited(answers := self.qmatrix.read(data))
            last = data, device, model.bind(model.admit(answers), device)
            last[2].learn()
            self._last = last if isinstance(data, Responses) else None  # a table could change in place
        return last[2].program(table=True)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_last": None}
