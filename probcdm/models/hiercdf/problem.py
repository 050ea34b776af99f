"""The shared shape of programs in which each student has continuous parameters of their own."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from probcdm.data import QMatrix, Responses
from probcdm.data.labels import listed, suggestion
from probcdm.errors import DataError
from probcdm.models.parts import Priors, Values, whole


def needed_attributes(q: QMatrix, device: torch.device) -> tuple[Tensor, Tensor]:
    """(J, k) each item's attributes, padded to one length, and ones where they are not padding."""
    item, attribute = np.nonzero(q.matrix)
    slot = np.arange(len(item)) - np.searchsorted(item, item)
    index = np.zeros((len(q.items), slot.max() + 1), dtype=np.int64)
    mask = np.zeros(index.shape, dtype=np.float32)
    index[item, slot], mask[item, slot] = attribute, 1
    return torch.as_tensor(index, device=device), torch.as_tensor(mask, device=device)


class Formulas:
    """A model's priors and formulas on one device. Tables of mastery have students in columns."""

    priors: Priors  # shared by all students
    student_priors: Priors  # of one student
    place: np.ndarray  # each attribute's row of the state; absent if the state is not mastery

    def replace_prior(self, name: str, prior: Any) -> None:
        table = self.student_priors if name in self.student_priors else self.priors
        if name not in table:
            known = [*self.priors, *self.student_priors]
            raise DataError(f"The model has no prior {name!r}; it has {listed(known, 30)}.{suggestion(name, known)}")
        try:
            table |= whole({name: prior.expand(table[name].shape())})
        except (AttributeError, RuntimeError, ValueError) as error:
            shape = tuple(table[name].shape())
            raise DataError(f"The prior {name!r} must be a Pyro distribution that expands to {shape}.") from error

    def start(self, ease: Tensor) -> Values:
        """Starting values that differ from the priors' centres, given the logit of each item's mean score."""
        return {}

    def state(self, values: Values) -> Tensor:
        """(features, B): what the items see of each student."""
        raise NotImplementedError

    def logits(self, values: Values, state: Tensor, student: Tensor, item: Tensor) -> Tensor:
        """(A,) for answers given by these columns of ``state`` to these items."""
        raise NotImplementedError

    def penalty(self, values: Values) -> Tensor | None:
        """(B,) to take from each student's log-density."""
        return None

    def labels(self, q: QMatrix) -> dict[str, dict[str, Any]]:
        """For each site whose first dimension has names: that dimension and its labels."""
        by_item = ("item_intercept", "item_slope", "item_feature", "discrimination", "difficulty")
        return {name: {"item": q.items} for name in by_item} | {"mastery_logit": {"attribute": q.attributes}}

    def item_terms(self, draws: Values, q: QMatrix) -> Iterator[tuple[np.ndarray, Any, Tensor]]:
        """For each site that describes items: their positions, the terms' names, and draws (P, terms)."""
        every = np.arange(len(q.items))
        for name in ("item_intercept", "item_slope", "discrimination"):
            if name in draws:
                yield every, name.removeprefix("item_"), draws[name]
        for d, feature in enumerate(draws["item_feature"].unbind(-1) if "item_feature" in draws else (), 1):
            yield every, f"feature:{d}", feature
        if "difficulty" in draws:
            item, attribute = np.nonzero(q.matrix)
            used = needed_attributes(q, draws["difficulty"].device)[1] > 0
            yield item, "difficulty:" + q.attributes[attribute].astype(str), draws["difficulty"][:, used]


class StudentProblem:
    """See ``probcdm.inference.StudentProblem`` for what engines may ask of this."""

    def __init__(self, formulas: Formulas, data: Responses, device: torch.device) -> None:
        self.formulas, self.data, self.device = formulas, data, device
        self.n_students, self.n_answers = len(data), data.n_answers
        self.offsets = torch.as_tensor(data.marks.indptr.astype(np.int64), device=device)
        self.items = torch.as_tensor(data.marks.indices.astype(np.int64), device=device)
        self.scores = torch.as_tensor(data.marks.data > 0, device=device).float()

    @cached_property
    def ease(self) -> Tensor:
        n_items = len(self.data.items)
        right = self.items.bincount(self.scores, n_items).float()
        return (
            (right + 2 * (right.sum() + 1) / (self.n_answers + 2)) / (self.items.bincount(None, n_items) + 2)
        ).logit()

    def start(self) -> Values:
        return self.formulas.start(self.ease)

    def program(self) -> Any:
        return self.batch(torch.arange(self.n_students, device=self.device))

    def _answers(self, students: Tensor) -> tuple[Tensor, Tensor]:
        """For each answer of these students: which of them gave it, and its place in the data."""
        first = self.offsets[students]
        counts = self.offsets[students + 1] - first
        student = torch.repeat_interleave(counts)
        skipped = first - counts.cumsum(0) + counts
        return student, torch.arange(len(student), device=self.device) + skipped[student]

    def answer_logits(self, values: Values) -> Iterator[tuple[Tensor, Tensor]]:
        """For runs of students, their states and the logit of each of their answers, from one draw (1, ...)."""
        formulas = self.formulas
        at_once = max(128, 2**16 // len(self.data.items))
        for rows in torch.arange(self.n_students, device=self.device).split(at_once):
            own = {k: v[0, rows] if k in formulas.student_priors else v[0] for k, v in values.items()}
            (student, at), state = self._answers(rows), formulas.state(own)
            yield state, formulas.logits(own, state, student, self.items[at])

    @property
    def priors(self) -> Priors:
        """Of the shared sites, and of one student's."""
        return self.formulas.priors | self.formulas.student_priors

    @property
    def size(self) -> int:
        """How many numbers the program samples."""
        own = self.formulas.student_priors
        return sum(p.shape().numel() * (self.n_students if name in own else 1) for name, p in self.priors.items())

    def sample_students(self, n: int) -> Values:
        return {name: prior.sample((n, self.n_students)) for name, prior in self.formulas.student_priors.items()}

    def sample_prior(self, n: int) -> Values:
        return {name: prior.sample((n,)) for name, prior in self.formulas.priors.items()} | self.sample_students(n)

    def log_likelihoods(self, values: Values) -> Tensor:
        """(students,) of their answers, at one draw (1, ...)."""
        logits = torch.cat([logits for _, logits in self.answer_logits(values)])
        each = dist.Bernoulli(logits=logits).log_prob(self.scores).double()
        return each.new_zeros(self.n_students).index_add_(0, torch.repeat_interleave(self.offsets.diff()), each)

    def simulate(self, values: Values) -> tuple[np.ndarray, np.ndarray | None]:
        """Whether each answer in the data is right, drawn afresh, and the true mastery if there is one."""
        states, logits = zip(*self.answer_logits(values), strict=True)
        right = torch.cat(logits).sigmoid().bernoulli().bool().cpu().numpy()
        if not hasattr(self.formulas, "place"):
            return right, None
        return right, torch.cat(states, 1).T.double().cpu().numpy()[:, self.formulas.place]

    def batch(self, students: Tensor) -> Tensor:
        formulas, (student, at) = self.formulas, self._answers(students)
        values = {name: pyro.sample(name, prior) for name, prior in formulas.priors.items()}
        with pyro.plate("students", len(students), device=self.device):
            values |= {name: pyro.sample(name, prior) for name, prior in formulas.student_priors.items()}
            if (penalty := formulas.penalty(values)) is not None:
                with self.device:  # Pyro moves a factor to the default device
                    pyro.factor("penalty", -penalty)
        logits = formulas.logits(values, formulas.state(values), student, self.items[at])
        return pyro.sample("answers", dist.Bernoulli(logits=logits).to_event(1), obs=self.scores[at])
