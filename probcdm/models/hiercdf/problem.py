"""Formulas bound to answers on a device."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from probcdm.data import Responses
from probcdm.models.base import BoundModel
from probcdm.models.hiercdf.formulas import Formulas
from probcdm.numerics.devices import sent
from probcdm.program.extension import Extension
from probcdm.program.priors import batch_shape, centres, draw, event_shapes, mapped
from probcdm.program.sites import Values
from probcdm.program.unconstrained import Unconstrained


class BoundFormulas(BoundModel):
    """The answers lie end to end, student by student."""

    def __init__(
        self, formulas: Formulas, extensions: Sequence[Callable[[Any], Any]], data: Responses, device: torch.device
    ) -> None:
        super().__init__(data, device)
        self.formulas, self.pooled, self.priors = formulas, formulas.pooled, formulas.priors | formulas.student_priors
        self.items = torch.as_tensor(data.marks.indices.astype(np.int64), device=device)
        self.scores = torch.as_tensor(data.marks.data > 0, device=device).float()
        self.student_sites, self._shapes = formulas.student_priors.keys(), event_shapes(formulas.priors)
        everyone = {name: prior.expand([len(data)]) for name, prior in formulas.student_priors.items()}
        self.extension = Extension(extensions, formulas.priors | everyone, self.scores)
        self.width = max(formulas.n_edges, *(prior.shape().numel() for prior in formulas.student_priors.values()))
        self.separable = not self.extension.reads & everyone.keys()

    @cached_property
    def size(self) -> int:
        return super().size + (self.n_students - 1) * Unconstrained(self.formulas.student_priors).size

    def cold_start(self) -> Values:
        values = centres(self.priors, self.start())
        rows = dict.fromkeys(self.student_sites, (1, self.n_students))
        return {name: values[name].expand(*rows.get(name, (1,)), *prior.shape()) for name, prior in self.priors.items()}

    def cold_spread(self) -> Values:
        """NaN stands for the prior's."""
        own = self.formulas.student_priors.items()
        return {name: self.scores.new_full((self.n_students, *prior.shape()), torch.nan) for name, prior in own}

    def resume(self, values: Values, spread: Values, learnt: Values) -> None:
        self.resumed, self._earlier = True, ({name: own[0] for name, own in values.items()}, spread)

    def earlier_students(self) -> tuple[Values, Values] | None:
        return self._earlier if self.resumed else None

    def start(self) -> Values:
        if self.resumed:
            return {name: self._earlier[0][name] for name in self.formulas.priors}
        n_items = len(self.data.items)
        right = self.items.bincount(self.scores, n_items).float()
        mean = (right.sum() + 1) / (self.n_answers + 2)
        return self.formulas.start(((right + 2 * mean) / (self.items.bincount(None, n_items) + 2)).logit())

    def answers_of(self, students: Tensor) -> tuple[Tensor, Tensor]:
        """For each answer of these students: which of them gave it, and its place in the data."""
        offsets, rows = self.data.marks.indptr, students.cpu().numpy()
        counts = offsets[rows + 1] - offsets[rows]
        student = np.repeat(np.arange(len(rows)), counts)
        at = np.arange(len(student)) + (offsets[rows] - counts.cumsum() + counts)[student]
        return sent(student, self.device), sent(at, self.device)

    def students_as_events(self, values: Values) -> Values:
        """With any particles, students' sites (P, n, ...) become (P, 1, n, ...), beside the shared (P, 1, ...)."""
        own = event_shapes(self.formulas.student_priors).items()
        batched = {name: shape for name, shape in own if values[name].ndim > len(shape) + 1}
        return values | {name: values[name].unsqueeze(-2 - len(shape)) for name, shape in batched.items()}

    def logits(self, values: Values, student: Tensor, item: Tensor) -> Tensor:
        """(..., A) of these answers, one particle at a time."""

        def one(values: Values) -> Tensor:
            return self.formulas.logits(values, self.formulas.state(values), student, item)

        own = event_shapes(self.formulas.student_priors).items()
        shapes = self._shapes | {name: values[name].shape[-1 - len(shape) :] for name, shape in own}
        return mapped(one, values, shapes, vmap=False) if batch_shape(values, shapes) else one(values)

    def runs(self, values: Values) -> Iterator[tuple[Tensor, Values]]:
        """Runs of students, with the values of their batch, from one draw (1, ...)."""
        at_once = max(128, 2**16 // len(self.data.items)) if self.separable else self.n_students
        for rows in torch.arange(self.n_students, device=self.device).split(at_once):
            yield rows, {k: v[0, rows] if k in self.formulas.student_priors else v[0] for k, v in values.items()}

    def sample_students(self, shared: Values) -> Values:
        beside = {name: shared[name].unsqueeze(1) for name in self.formulas.priors}
        found = draw(self.formulas.student_priors, (len(next(iter(shared.values()))), self.n_students), beside)
        return {name: found[name] for name in self.formulas.student_priors}

    def sample_prior(self, n: int) -> Values:
        shared = draw(self.formulas.priors, (n,), {})
        return draw(self.extension.priors, (n,), shared | self.sample_students(shared))
