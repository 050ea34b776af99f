"""Exact beliefs about a student's pattern, from the tables of an LCDM or a Transition."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import entr
from torch import Tensor

from probcdm.data.steps import Steps
from probcdm.marginal.chains.occasions import start_and_moves
from probcdm.marginal.elimination.alone import Alone
from probcdm.marginal.elimination.layout import Layout
from probcdm.marginal.enumeration.classes import Classes
from probcdm.marginal.patterns import distinct_rows
from probcdm.marginal.protocols import LEAST_SHARE, Tables
from probcdm.models.lcdm.design import Design
from probcdm.result import categories
from probcdm.result.live.protocols import Beliefs, Taken, entropy
from probcdm.result.live.steps import by_item
from probcdm.runtime import cached


def _logs(p: np.ndarray) -> np.ndarray:
    return np.log(p.clip(LEAST_SHARE))


class Listed(Beliefs):
    """From the draws that score students, every draw's chances of success (P, G), and the cohorts' shares."""

    def __init__(self, model: Design, classes: Classes, tables: Tables, success: Tensor, shares: np.ndarray) -> None:
        self.patterns, self.events, self.shares = model.patterns, np.hsplit(classes.events.cpu().numpy(), 2), shares
        self.answers, self.groups = tables.answers.cpu().numpy(), (model.local_groups + model.starts).T.copy()
        first, moves = start_and_moves(tables.population.exp()) if model.temporal else (tables.population.exp(), None)
        self.first, self.moves = first.cpu().numpy(), None if moves is None else moves.cpu().numpy()
        if isinstance(q := model.qmatrix, Steps):
            chances = categories.by_pattern(model, q, success).cpu().numpy().transpose(0, 2, 1).clip(0)
        else:
            right = success.mean(0).cpu().numpy()[self.groups.T]
            chances = np.stack([1 - right, right], 1)
        # (patterns, categories + 1, J): each category's chance, and then their entropy.
        self.table = np.concatenate([chances, entr(chances).sum(axis=1, keepdims=True)], 1)

    def start(self, cohort: int) -> ListedBelief:
        mix = self.shares if cohort < 0 else np.eye(1, len(self.shares), cohort)[0]
        if self.moves is None:
            return ListedBelief(self, _logs(mix @ self.first)[:, None], [cohort], 0)
        cohorts = np.flatnonzero(mix).tolist()  # each has its own moves
        return ListedBelief(self, _logs(mix[cohorts, None] * self.first[:, cohorts]), cohorts, 0)


@dataclass(frozen=True, eq=False)
class ListedBelief:
    tables: Listed
    log_joint: np.ndarray  # (P, cohorts, patterns)
    cohorts: list[int]
    occasion: int

    def after(self, answers: Sequence[Taken]) -> ListedBelief:
        tables, joint, occasion = self.tables, self.log_joint, self.occasion
        for rows, right, when in answers:
            while tables.moves is not None and occasion < when:
                moved = _normalised(joint)[:, :, None] @ tables.moves[:, self.cohorts, occasion]
                joint, occasion = _logs(moved[:, :, 0]), occasion + 1
            for row, own in zip(rows, right, strict=True):
                joint = joint + tables.answers[:, 1 - own].take(tables.groups[row], 1)[:, None]
        return ListedBelief(tables, joint, self.cohorts, occasion)

    @cached
    def posterior(self) -> np.ndarray:
        return _normalised(self.log_joint).sum(axis=(0, 1)) / len(self.log_joint)

    def mastery(self) -> np.ndarray:
        return self.posterior @ self.tables.events[0]

    def ready(self) -> np.ndarray:
        return self.posterior @ self.tables.events[1]

    def gains(self, about: np.ndarray | None) -> np.ndarray:
        """The mutual information of answer and pattern."""
        table = self.tables.table
        flat = table.reshape(len(table), -1)
        mean = (self.posterior @ flat).reshape(table.shape[1:])
        noise = mean[-1]
        if about is not None:
            kind = distinct_rows(self.tables.patterns[:, about])[1]
            joint = (sparse.csr_array((self.posterior, (kind, np.arange(len(kind))))) @ flat).reshape(-1, *mean.shape)
            noise = entr(joint[:, :-1]).sum(axis=(0, 1)) - entr(np.bincount(kind, self.posterior)).sum()
        return (entr(mean[:-1]).sum(axis=0) - noise) / math.log(2)


def _normalised(log_joint: np.ndarray) -> np.ndarray:
    joint = np.exp(log_joint - log_joint.max(axis=(1, 2), keepdims=True))
    return joint / joint.sum(axis=(1, 2), keepdims=True)


class Eliminated(Beliefs):
    """As :class:`Listed`, for a network whose patterns are not listed. Cells are those of the plan's leaves."""

    def __init__(self, model: Design, layout: Layout, tables: Tables, success: Tensor, shares: np.ndarray) -> None:
        plan, self.shares, self.q = layout.plan, shares, model.qmatrix
        self.alone, self.member, self.log_mass = Alone(plan), layout.member, layout.log_mass.cpu().numpy()
        self.answers = tables.answers.cpu().numpy()
        self.families = tables.population.exp().cpu().numpy()[..., plan.table_order].transpose(0, 3, 1, 2)
        self.n_cells = n_cells = self.families.shape[1]
        self.leaves = self.alone.starts[plan.n_families : plan.n_leaves + 1] - n_cells  # of items, by their own cells
        self.first = self.leaves[plan.leaf_of]
        owner = sparse.csr_array((np.ones(n_cells), np.arange(n_cells), self.alone.starts[: plan.n_families + 1]))
        self.events = [sparse.csr_array(owner * own) for own in layout.events]
        widths, right = np.array([*map(len, self.member)]), success.mean(0).cpu().numpy()[np.concatenate(self.member)]
        ends = np.append(0, widths.cumsum())
        cells = np.repeat(self.first - ends[:-1], widths) + np.arange(ends[-1])
        self.chance, self.noise = (sparse.csr_array((own, cells, ends)) for own in (right, entropy(right)))

    def start(self, cohort: int) -> NetworkBelief:
        cohorts = slice(None) if cohort < 0 else slice(cohort, cohort + 1)
        return NetworkBelief(self, np.zeros((len(self.answers), self.leaves[-1])), cohorts)


@dataclass(frozen=True, eq=False)
class NetworkBelief:
    tables: Eliminated
    evidence: np.ndarray  # (P, cells of the items' leaves) the answers' log-likelihood, whose highest in a leaf is 0
    cohorts: slice

    def after(self, answers: Sequence[Taken]) -> NetworkBelief:
        tables, evidence = self.tables, self.evidence.copy()
        for rows, right, _ in answers:
            for row, own in zip(rows, right, strict=True):
                leaf = evidence[:, tables.first[row] : tables.first[row] + len(tables.member[row])]
                leaf += tables.answers[:, 1 - own, tables.member[row]]
                leaf -= leaf.max(axis=1, keepdims=True)
        return NetworkBelief(tables, evidence, self.cohorts)

    @cached
    def posterior(self) -> np.ndarray:
        tables, total = self.tables, np.zeros(self.tables.alone.n_leaves)
        log_mass = (_logs(tables.shares[self.cohorts])[:, None] + tables.log_mass).ravel()
        for families, evidence in zip(tables.families, np.exp(self.evidence), strict=True):
            own = families[:, self.cohorts].reshape(len(families), -1)
            total += tables.alone.posterior(np.vstack([own, evidence[:, None].repeat(own.shape[1], 1)]), log_mass)
        return total / len(self.evidence)

    def mastery(self) -> np.ndarray:
        return self.tables.events[0] @ self.posterior[: self.tables.n_cells]

    def ready(self) -> np.ndarray:
        return self.tables.events[1] @ self.posterior[: self.tables.n_cells]

    def gains(self, about: np.ndarray | None) -> np.ndarray:
        tables, cells = self.tables, self.posterior[self.tables.n_cells :]
        chance = tables.chance @ cells
        return by_item(tables.q, entropy(chance) - tables.noise @ cells, chance)
