"""The shared shape of programs in which each student has continuous parameters of their own."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from probcdm.data import QMatrix, Responses
from probcdm.models.parts import Priors, Values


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
        return ((right + 2 * (right.sum() + 1) / (self.n_answers + 2)) / (self.items.bincount(None, n_items) + 2)).logit()

    def start(self) -> Values:
        return self.formulas.start(self.ease)

    def program(self) -> Any:
        return self.batch(torch.arange(self.n_students, device=self.device))

    def batch(self, students: Tensor) -> Tensor:
        formulas = self.formulas
        first = self.offsets[students]
        counts = self.offsets[students + 1] - first
        student = torch.repeat_interleave(counts)
        at = torch.arange(len(student), device=self.device) + (first - counts.cumsum(0) + counts)[student]
        values = {name: pyro.sample(name, prior) for name, prior in formulas.priors.items()}
        with pyro.plate("students", len(students), device=self.device):
            values |= {name: pyro.sample(name, prior) for name, prior in formulas.student_priors.items()}
            if (penalty := formulas.penalty(values)) is not None:
                pyro.factor("penalty", -penalty)
        logits = formulas.logits(values, formulas.state(values), student, self.items[at])
        return pyro.sample("answers", dist.Bernoulli(logits=logits).to_event(1), obs=self.scores[at])
