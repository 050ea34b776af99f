"""The belief about a student's continuous parameters: the batch's own updates, taken up from the last answer."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from probcdm.data import QMatrix
from probcdm.inference.per_student.students import (
    SCORING_RATES,
    Normals,
    Points,
    Students,
    common_noise,
    mirrored,
    scoring_pairs,
)
from probcdm.models.hiercdf import formulas as hiercdf
from probcdm.models.hiercdf.equations import PaperFormulas
from probcdm.models.hiercdf.formulas import Formulas
from probcdm.numerics.devices import HOST
from probcdm.program.sites import Values
from probcdm.result.live.protocols import Approximate, Beliefs, Taken
from probcdm.result.live.steps import by_item
from probcdm.runtime import cached

# Of the steps after one more answer. With many attributes, or many answers, one answer moves less.
RATES, EARLY_RATES, PAIRS = [0.4, 0.3], [0.6, 0.6, 0.4, 0.3], 12
FEW_ATTRIBUTES, FEW_ANSWERS = 40, 8
LEVELS = 9  # of mastery, at which each item's curve is tabulated to choose items by


class Graded(Beliefs):
    """With the parameters that students share. ``uncertain`` says whether a student's are normals, or points."""

    @torch.no_grad()
    def __init__(self, formulas: Formulas, shared: Values, q: QMatrix, uncertain: bool, prior: bool) -> None:
        self.formulas, self.shared, self.q, self.uncertain, self.prior = formulas, shared, q, uncertain, prior
        like = next(iter(shared.values()))
        self.device, (n_items, n_attributes) = like.device, q.shape
        level, item = (torch.arange(size, device=self.device) for size in (LEVELS, n_items))
        state = (level / (LEVELS - 1)).expand(n_attributes, -1).contiguous()
        curves = formulas.logits(shared, state, level.repeat(n_items), item.repeat_interleave(LEVELS))
        self.curves, self.firsts = curves.cpu().numpy(), np.arange(n_items) * LEVELS
        self.noise = mirrored({name: prior.shape() for name, prior in formulas.student_priors.items()}, 32, like)
        self.digest = hashlib.sha256(b"".join(shared[k].cpu().numpy().tobytes() for k in sorted(shared))).hexdigest()

    def students(self, pairs: int) -> tuple[Students, torch.Generator]:
        generator = torch.Generator(self.device).manual_seed(0)

        def table(zeros: Tensor) -> Points:
            return Normals(zeros, pairs, common_noise(generator)) if self.uncertain else Points(zeros, self.prior)

        return Students(1, self.formulas.student_priors, table), generator

    def start(self, cohort: int) -> GradedBelief:
        return GradedBelief(self, (), (), self.students(1)[0].held())


@dataclass(frozen=True, eq=False)
class GradedBelief(Approximate):
    tables: Graded
    rows: tuple[int, ...]
    right: tuple[bool, ...]
    held: dict[str, list[Tensor]]

    def _with(self, answers: Sequence[Taken]) -> tuple[tuple[int, ...], tuple[bool, ...]]:
        rows, right = [row for own in answers for row in own.rows], [one for own in answers for one in own.right]
        return (*self.rows, *rows), (*self.right, *right)

    def after(self, answers: Sequence[Taken]) -> GradedBelief:
        """One answer takes a few steps onward. Several start afresh, as do points, which never settle."""
        tables, (rows, right) = self.tables, self._with(answers)
        if rows == self.rows:
            return self
        onward = tables.uncertain and len(answers) == 1
        students, generator = tables.students(PAIRS if onward else scoring_pairs(tables.formulas.student_priors))
        if onward:
            students.take_up(self.held)
            generator.manual_seed(len(rows))
        formulas, shared, item = tables.formulas.for_items(tables.shared, torch.tensor(rows, device=tables.device))
        copy = torch.arange(students.copies, device=tables.device).repeat_interleave(len(rows))
        item, scores = item.repeat(students.copies), torch.tensor(right * students.copies, device=tables.device)

        def likelihood(values: Values, _: Tensor) -> Tensor:
            logits, penalty = formulas.logits(values, formulas.state(values), copy, item), formulas.penalty(values)
            fit = hiercdf.answers(logits).log_prob(scores.to(logits.dtype)).sum()
            return fit if penalty is None else fit - penalty.sum()

        early = tables.q.shape[1] <= FEW_ATTRIBUTES or len(rows) <= FEW_ANSWERS
        for visit, rate in enumerate(SCORING_RATES if not onward else EARLY_RATES if early else RATES):
            students.step(likelihood, torch.zeros(1, dtype=torch.long, device=HOST), shared, rate, visit)
        return GradedBelief(tables, rows, right, students.held())

    def numbers(self) -> Any:
        return {"fit": self.tables.digest} | {name: [own.tolist() for own in held] for name, held in self.held.items()}

    def restored(self, answers: Sequence[Taken], numbers: Any) -> GradedBelief:
        if numbers.get("fit") != self.tables.digest:
            return self.after(answers)
        held = {k: [a.new_tensor(b) for a, b in zip(own, numbers[k], strict=True)] for k, own in self.held.items()}
        return GradedBelief(self.tables, *self._with(answers), held)

    @cached
    def _values(self) -> Values:
        tables, students = self.tables, self.tables.students(1)[0]
        students.take_up(self.held)
        means, spread = students.result(tables.shared)
        own = {name: mean[0] for name, mean in means.items()}
        return tables.shared | own | {k: own[k] + tables.noise[k][:, 0] * sd for k, sd in spread.items()}

    @cached
    def _mastery(self) -> np.ndarray:
        """(K, draws)."""
        return self.tables.formulas.state(self._values).cpu().numpy()[self.tables.formulas.place]

    def mastery(self) -> np.ndarray:
        return self._mastery.mean(axis=1, dtype=float)

    def ready(self) -> np.ndarray:
        formulas = self.tables.formulas
        if not isinstance(formulas, PaperFormulas):
            return 1 - self.mastery()
        return formulas.ready(self._values).mean(1).cpu().numpy()[formulas.place]

    def gains(self, about: np.ndarray | None) -> np.ndarray:
        """As if mastery were normal, and each item's curve straight. A point is taken to be as unsure as can be."""
        tables, mean = self.tables, self._mastery.mean(axis=1)
        variance = self._mastery.var(axis=1) if tables.uncertain else mean * (1 - mean) / 4
        part, below = np.modf((tables.q.shares @ mean).clip(0, 1 - 1e-6) * (LEVELS - 1))
        low, high = (tables.curves[tables.firsts + below.astype(int) + n] for n in (0, 1))
        chance, slope = expit(low + part * (high - low)), (high - low) * (LEVELS - 1)
        gains = np.log1p(chance * (1 - chance) * slope**2 * (tables.q.shares @ variance)) / (2 * math.log(2))
        return by_item(tables.q, gains, chance)
