"""An LCDM bound to answers on a device: its Pyro program, and the same parts as EM asks for them."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyro
import torch
from pyro.distributions import TorchDistribution
from torch import Tensor

from probcdm.data import Responses
from probcdm.errors import DataError
from probcdm.marginal.enumeration.mixture import AnswerDistribution, Mixture, factor_table
from probcdm.marginal.enumeration.rows import Evidence
from probcdm.marginal.patterns import distinct_rows
from probcdm.models.lcdm.items.anchors import FixedPart
from probcdm.models.lcdm.items.groups import Groups
from probcdm.models.lcdm.structures.base import PatternSpace
from probcdm.models.parts import Part, Priors, Values

if TYPE_CHECKING:
    from probcdm.models.lcdm.model import LCDM


class LCDMProblem:
    """See ``probcdm.inference.LatentClassProblem`` for what engines may ask of this."""

    def __init__(self, model: LCDM, data: Responses, device: torch.device) -> None:
        self.model, self.data, self.device = model, data, device
        self.n_students = len(data)
        self.cohort, self.cohorts = np.zeros(len(data), dtype=np.int64), pd.Index([""])
        if data.groups is not None:
            self.cohort, self.cohorts = pd.factorize(data.groups, sort=True)
        self.weights = np.ones(len(data)) if data.weights is None else data.weights
        counted = self.weights[(np.diff(data.marks.indptr) > 0) & (self.weights > 0)]
        self.n_counted = len(counted)  # the sample size: students with an answer and a weight
        self.weights = self.weights / (counted.mean() if len(counted) else 1)
        self.weighted = data.weights is not None
        self._bind_rules()
        self.structure = self._bind_structure()
        if len(self.cohorts) > 1:
            copies = self.structure.priors.items()
            self.structure.priors = {name: one.expand([len(self.cohorts)]).to_event(1) for name, one in copies}
        self.parts = [*self.rule_parts, self.structure]
        self.priors: Priors = {name: prior for part in self.parts for name, prior in part.priors.items()}
        if len(self.priors) < sum(len(part.priors) for part in self.parts):
            raise DataError("Two parts of the model use the same parameter name. Rename one in its priors().")

    def _bind_rules(self) -> None:
        """One part for the items of each rule, and one for the anchors; their groups lie end to end."""
        model = self.model
        members: dict[int | None, list[int]] = {}
        for j, rule in enumerate(model.rules):
            members.setdefault(None if j in model.fixed else id(rule), []).append(j)
        self.rule_parts: list[Part] = []
        self.groups: list[Groups] = []
        self.part_items = list(members.values())
        self.starts = np.zeros(len(model.rules), dtype=np.int64)
        names: list[str] = []
        for key, items in members.items():
            groups = Groups(model.qmatrix.matrix[items], [model.lattices[j] for j in items], self.device)
            rule = model.rules[items[0]]
            if key is None:
                self.rule_parts.append(FixedPart(groups, np.concatenate(list(model.fixed.values()))))
            else:
                site = f"{rule.name}{names.count(rule.name) + 1}" if rule.name in names else rule.name
                self.rule_parts.append(rule.bind(groups, model.monotone, site))
                names.append(rule.name)
            self.starts[items] = groups.starts + sum(map(len, self.groups))
            self.groups.append(groups)
        self.sizes = [len(groups) for groups in self.groups]

    def _bind_structure(self) -> Part:
        model = self.model
        return model.structure.bind(
            PatternSpace(model.patterns, self.classes, model.above, self.device, model.families)
        )

    @cached_property
    def _classes(self) -> tuple[np.ndarray, np.ndarray]:
        """Patterns that fall in the same group on every item form one class: one of each, and each one's class."""
        first, classes = distinct_rows(self.model.local_groups)
        return (first, classes) if len(first) < len(classes) else (np.arange(len(first)),) * 2

    @cached_property
    def classes(self) -> np.ndarray:
        return self._classes[1]

    @cached_property
    def merged(self) -> bool:
        return len(self._classes[0]) < len(self.classes)

    @cached_property
    def class_of(self) -> Tensor:
        return torch.as_tensor(self.classes, device=self.device)

    @cached_property
    def factors(self) -> Tensor:
        member = self.model.local_groups[self._classes[0]] + self.starts
        return torch.as_tensor(factor_table(member, sum(self.sizes), len(self.cohorts)), device=self.device)

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence.collapse(self.data.marks, self.cohort, len(self.cohorts), self.weights, self.device)

    @property
    def cost(self) -> int:
        classes, features = self.factors.shape
        return classes * max(len(self.evidence), 8 * features)  # with few rows, laying out each class is the work

    def probabilities(self, values: Values) -> tuple[Tensor, Tensor]:
        """Each group's chance of success (..., G), and pattern proportions (..., cohorts, patterns)."""
        shares = self._shares(values)
        shares = shares if len(self.cohorts) > 1 else shares.unsqueeze(-2)
        return self.success(values, shares.shape[:-2]), shares

    def _shares(self, values: Values) -> Tensor:
        return self.structure.probabilities(values)

    def success(self, values: Values, batch: torch.Size) -> Tensor:
        """(..., G) each group's chance of success, for values with these leading dimensions."""
        parts = [part.probabilities(values) for part in self.rule_parts]
        if self.model.fixed:
            parts = [part.expand(*batch, -1) for part in parts]
        return torch.cat(parts, -1) if len(parts) > 1 else parts[0]

    def mixture(self, success: Tensor, shares: Tensor) -> Mixture:
        if self.merged:
            shares = shares.new_zeros(*shares.shape[:-1], len(self.factors)).index_add(-1, self.class_of, shares)
        return Mixture(success, shares, self.factors)

    def within_class(self, shares: Tensor, mixture: Mixture) -> Tensor:
        """(..., cohorts, patterns): each pattern's part of its class."""
        return shares / mixture.shares[..., self.class_of].clamp(min=1e-300)

    @property
    def cohort_shares(self) -> np.ndarray:
        return np.bincount(self.cohort, self.weights) / self.weights.sum()

    def overall(self, shares: Tensor) -> Tensor:
        """(..., patterns): the cohorts' shares, averaged by their sizes."""
        return shares.new_tensor(self.cohort_shares) @ shares

    @property
    def size(self) -> int:
        """How many numbers the program samples."""
        return sum(prior.shape().numel() for prior in self.priors.values())

    def sample_prior(self, n: int) -> Values:
        return {name: prior.sample((n,)) for name, prior in self.priors.items()}

    def simulate(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        """Whether each answer in the data is right, drawn afresh from one draw, and the true patterns."""
        success, shares = self.probabilities(values)
        mixture, marks = self.mixture(success, shares), self.data.marks
        pattern = torch.empty(self.n_students, dtype=torch.long, device=self.device)
        for k, own in enumerate(shares[0]):
            members = torch.as_tensor(np.flatnonzero(self.cohort == k), device=self.device)
            pattern[members] = own.multinomial(len(members), replacement=True)
        right, at_once = [], max(1, 2**21 // marks.shape[1])
        for start in range(0, self.n_students, at_once):
            answers = mixture.answer(success[0], self.class_of[pattern[start : start + at_once]])
            right.append(answers.bool().cpu().numpy()[marks[start : start + at_once].toarray() != 0])
        return np.concatenate(right), self.model.patterns[pattern.cpu().numpy()].astype(np.int64)

    @cached_property
    def _scores(self) -> Tensor:
        return torch.as_tensor(self.data.to_frame().to_numpy(copy=True), device=self.device)

    def _answers(self, values: Values) -> TorchDistribution:
        mixture = self.mixture(*self.probabilities(values))
        return AnswerDistribution(mixture, torch.as_tensor(self.cohort, device=self.device))

    def program(self) -> Tensor:
        """Sample the parameters, then observe each student's answers with the pattern summed out."""
        values = {name: pyro.sample(name, prior) for name, prior in self.priors.items()}
        answers = self._answers(values)
        weights = torch.as_tensor(self.weights, device=self.device).clamp(min=1e-300)
        with pyro.plate("students", self.n_students, device=self.device), pyro.poutine.scale(scale=weights):
            return pyro.sample("answers", answers, obs=self._scores)

    def expect(self, values: Values, rough: bool = False) -> tuple[Tensor, list[Tensor]]:
        return self._count(values, self.evidence, torch.float32 if rough else torch.float64, False)

    @cached_property
    def _each_student(self) -> Evidence:
        cohort, weights = (torch.as_tensor(x, device=self.device) for x in (self.cohort, self.weights))
        return Evidence(self.data.marks, cohort, weights, np.arange(self.n_students), len(self.cohorts))

    def impute(self, values: Values) -> tuple[Tensor, list[Tensor]]:
        """As :meth:`expect`, but every student's pattern is drawn from its posterior."""
        return self._count(values, self._each_student, torch.float32, True)

    def _count(self, values: Values, evidence: Evidence, dtype: torch.dtype, draw: bool) -> tuple[Tensor, list[Tensor]]:
        success, shares = self.probabilities(values)
        mixture = self.mixture(success, shares)
        log_likelihood, answers, students = mixture.expect(evidence, dtype, draw)
        if self.merged:
            within = self.within_class(shares, mixture)
            students = self._share_out(students, within) if draw else students[..., self.class_of] * within
        return log_likelihood, self._by_part(answers, students)

    def _share_out(self, students: Tensor, within: Tensor) -> Tensor:
        """Whole students of each class (..., classes), dealt at random to its patterns."""
        order = self.class_of.argsort(stable=True)
        last = self.class_of.bincount().cumsum(0) - 1
        cell = torch.repeat_interleave(students.flatten().round().long())
        table, klass = cell // len(last), cell % len(last)
        # Every class's parts sum to one, so its patterns cover one unit of the running total.
        running = within[..., order].flatten().cumsum(0)
        place = torch.searchsorted(running, cell + torch.rand_like(cell, dtype=running.dtype)) - table * len(order)
        pattern = order[place.clamp(torch.cat([last[:1] * 0, last + 1])[klass], last[klass])]
        return (table * len(order) + pattern).bincount(minlength=within.numel()).view_as(within).to(within.dtype)

    def _by_part(self, answers: Tensor, students: Tensor) -> list[Tensor]:
        by_rule = answers.split_with_sizes(self.sizes, -1) if len(self.sizes) > 1 else [answers]
        return [*by_rule, students if len(self.cohorts) > 1 else students[:, 0]]

    def plausible_counts(self, n: int) -> list[Tensor]:
        share = torch.cat([groups.share for groups in self.groups])
        rate = (0.2 + 0.6 * share).repeat(n, 1)
        if n > 1:  # each item gets a guess and a slip, and each group a place between them
            item = torch.cat([groups.item for groups in self.groups])
            guess, slip = (
                0.05 + 0.3 * torch.rand(2, n - 1, len(share), dtype=share.dtype, device=self.device)[..., item]
            )
            bend = 2 * torch.randn_like(guess)
            rate[1:] = guess + (1 - slip - guess) * (share.logit() + bend).sigmoid()
        return self._by_part(100 * torch.stack([rate, 1 - rate], 1), self._even_counts(n))

    def _even_counts(self, n: int) -> Tensor:
        shape = n, len(self.cohorts), len(self.classes)
        return torch.full(shape, 100 / len(self.classes), dtype=torch.float64, device=self.device)

    def typical_counts(self) -> list[Tensor]:
        """Counts for each part, as one random draw of a decent test taken by a varied population."""
        share = torch.cat([groups.share for groups in self.groups])
        item = torch.cat([groups.item for groups in self.groups])
        guess, slip = (0.05 + 0.25 * torch.rand_like(share.expand(2, -1)))[:, item]
        rate = guess + (1 - slip - guess) * (share.logit() + 0.4 * torch.randn_like(share)).sigmoid()
        return self._by_part(1e4 * torch.stack([rate, 1 - rate])[None], self._typical_counts())

    def _typical_counts(self) -> Tensor:
        mastered = self.model.patterns.sum(axis=1)  # every number of attributes is about equally common
        even = torch.as_tensor(1 / np.bincount(mastered)[mastered], device=self.device).expand(1, len(self.cohorts), -1)
        students = even * (0.3 * torch.randn_like(even)).exp()
        return 1e4 * students / students.sum()
