"""The fit with the simplest rules that will do, from which items are tested where the maximum would mislead.

Without an item for each attribute alone, or with few students, the full LCDM's maximum gives spare classes to chance
patterns in the answers, and tests that are made there find what is not true.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch

from probcdm.evaluation.hypotheses.conditional import given_others
from probcdm.evaluation.latent import first_rows
from probcdm.evaluation.refits import redeclared, start_from
from probcdm.evaluation.significance import chi_square
from probcdm.inference import EM
from probcdm.marginal.patterns import distinct_rows
from probcdm.models import LCDM
from probcdm.models.lcdm.items.groups import Lattice
from probcdm.models.lcdm.items.linear import effects
from probcdm.models.lcdm.items.rules import RULES, LogLinearRule
from probcdm.progress import tracked
from probcdm.result import LCDMFit
from probcdm.runtime import isolated

SIMPLER = ("dina", "dino", "acdm", "crum", "rrum")
KINDS = ("dina", "dino", "crum", "crum", "crum")  # of each: the additive rules differ little
STUDENTS_A_PARAMETER = 10  # from which the maximum is tested directly
PENALTY = 3.0  # of an item parameter, in deviance
ROUNDS, TOLERANCE = 2, 0.03


def full_lcdm(fit: LCDMFit, **changes: Any) -> LCDM:
    """Its model with the rule "lcdm" for every item but the anchors."""
    model = fit.model
    return redeclared(
        model, rule=[model.rules[j] if j in model.fixed else LogLinearRule() for j in first_rows(fit)], **changes
    )


def regular(fit: LCDMFit) -> bool:
    """Whether each attribute has an item to itself and its prerequisites, and there are ample unclustered students."""
    model = fit.model
    needs = model.qmatrix.matrix[np.bincount(fit.data.marks.indices, minlength=len(model.rules)) > 0]
    alone = all((own & ((needs & ~model.ancestors[k]).sum(axis=1) == 1)).any() for k, own in enumerate(needs.T))
    size = sum(len(lattice.local) for lattice in model.lattices) + len(model.patterns)
    return alone and fit.problem.n_counted >= STUDENTS_A_PARAMETER * size and not fit.data.survey.complex


def rule_space(lattice: Lattice, name: str) -> tuple[str, np.ndarray]:
    """A link, and columns (G, D) that span the linked success probabilities which the rule allows."""
    rule = RULES[name]()
    if rule.order is not None:
        return rule.link, effects(lattice, rule.order)[1]
    group = distinct_rows(rule.reduce(lattice.bits))[1]
    return "identity", np.eye(group.max() + 1)[group]


def testable(model: LCDM) -> list[int]:
    """The rows of a full LCDM that a rule could simplify."""
    return [j for j, own in enumerate(model.lattices) if len(own) > 2 and j not in model.fixed and not own.flat]


class Sparest:
    """It starts from the best of three fits with one rule for all, and lets each item change its rule.

    Attributes
    ----------
    fit : LCDMFit
    kind : str
        The one rule that suits all items best.
    statistics : numpy.ndarray
        (items, rules, 2) each simpler rule's statistic and degrees of freedom, summed over an item's steps.
    """

    def __init__(self, given: LCDMFit) -> None:
        self.given, self.full, self._space = given, full_lcdm(given, monotone=True), cache(rule_space)
        with isolated(0, given.device):
            self._learnt = self.full.bind(given.data, given.device).learn()
        items = sorted(set(self.full.qmatrix.owner[testable(self.full)].tolist()))
        starts = {name: self._under(dict.fromkeys(items, name)) for name in tracked(dict.fromkeys(KINDS), "Rules")}
        heard = {name: self._statistics(own) for name, own in tracked(starts.items(), "Score tests")}
        self.kind = kind = min(starts, key=lambda name: _criterion(starts[name]))
        rules, self.fit, found = dict.fromkeys(items, kind), starts[kind], heard[kind]
        for _ in tracked(range(ROUNDS), "Choosing rules"):
            saved = np.pad(found[..., 1] * PENALTY - found[..., 0], ((0, 0), (0, 1)))
            chosen = {j: (*SIMPLER, "lcdm")[saved[j].argmax()] if found[j, :, 1].any() else rules[j] for j in items}
            if chosen == rules or _criterion(again := self._under(chosen, self.fit)) >= _criterion(self.fit):
                break
            rules, self.fit, found = chosen, again, self._statistics(again)
        # A fit bends toward its own rules, so each rule also gets a hearing where all items are of its kind.
        at_home = np.stack([heard[name][:, r] for r, name in enumerate(KINDS)], 1)
        self.statistics = np.where((chi_square(*at_home.T) > chi_square(*found.T)).T[..., None], at_home, found)

    def _under(self, rules: dict[int, str], start: LCDMFit | None = None) -> LCDMFit:
        """The mode, with the population's prior as the full LCDM learnt it, and a weak one on the items."""
        given, full = self.given, self.full
        model = redeclared(full, rule=[rules.get(j, rule) for j, rule in enumerate(full.item_rules)])
        learnt = {name: own for name, own in self._learnt.items() if name in ("student_worth", "borrowed")}
        if (own := self._learnt.get("class_concentration")) is not None:
            wide, merged = (torch.as_tensor(each.classes, device=given.device) for each in (full, model))
            learnt["class_concentration"] = torch.stack([merged.bincount((row / wide.bincount())[wide]) for row in own])
        with isolated(0, given.device):
            problem = model.bind(given.data, given.device)
            problem.hold(learnt)
            engine = EM(tolerance=TOLERANCE, start=None if start is None else start_from(start, problem))
            estimate = replace(engine.run(problem, True), learnt=learnt)
        found = LCDMFit(model, given.data, estimate, True, given.seed, given.device)
        found.problem = problem
        return found

    def _statistics(self, fit: LCDMFit) -> np.ndarray:
        full, found = self.full, np.zeros((len(self.full.item_rules), len(SIMPLER), 2))
        for j, given in given_others(fit, {j: full.local_groups[:, j].astype(np.int64) for j in testable(full)}):
            found[full.qmatrix.owner[j]] += [given.test(*self._space(full.lattices[j], name)) for name in SIMPLER]
        return found


def sparest(fit: LCDMFit) -> Sparest:
    """Made once for each fit."""
    return vars(fit).get("_sparest") or vars(fit).setdefault("_sparest", Sparest(fit))


def _criterion(fit: LCDMFit) -> float:
    sizes = (prior.shape().numel() for part in fit.problem.item_parts for prior in part.priors.values())
    return PENALTY * sum(sizes) - 2 * fit.log_likelihood * fit.problem.worth
