"""Wald tests of whether a simpler rule would do for an item."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import torch

from probcdm.errors import DataError
from probcdm.evaluation.latent import (
    first_rows,
    listed_fit,
)
from probcdm.evaluation.refits import redeclared, refit
from probcdm.evaluation.significance import check_share, chi_square, complement, wald
from probcdm.marginal.patterns import distinct_rows
from probcdm.models.lcdm.items.groups import Lattice
from probcdm.models.lcdm.items.linear import LINKS, effects
from probcdm.models.lcdm.items.part import EDGE
from probcdm.models.lcdm.items.rules import RULES, BuiltInRule, LogLinearRule
from probcdm.models.lcdm.model import LCDMProblem
from probcdm.result import Fit, LCDMFit
from probcdm.result.information import MAX_PARAMETERS, covariance, identified

SIMPLER = ("dina", "dino", "acdm", "crum", "rrum")
TOLERANCE = 1e-5  # of refits: Wald statistics are sensitive to where on a flat ridge EM stops


@dataclass(frozen=True)
class RuleTests:
    """Wald tests of simpler rules.

    Attributes
    ----------
    tests : pandas.DataFrame
        By item and rule: statistic, df and p_value. Rules that would not simplify an item are left out.
    suggested : pandas.Series
        For each item, the rule with the largest p-value, or "lcdm" if all are rejected. ``LCDM`` takes it
        as its ``rule``.
    """

    tests: pd.DataFrame
    suggested: pd.Series


def check_information(information: str) -> None:
    if information not in ("complete", "items"):
        raise DataError(f"information must be 'complete' or 'items', not {information!r}.")


def check_size(problem: LCDMProblem, who: str) -> None:
    size, students = problem.size, problem.n_counted
    if size > MAX_PARAMETERS:
        raise DataError(
            f"Wald tests are limited to {MAX_PARAMETERS:,} parameters, and these need {size:,}. Use a simpler "
            "structure, such as 'loglinear'."
        )
    if students <= size and students <= (needed := identified(problem)):
        raise DataError(
            f"{who} has {students:,} students, too few to fit {needed:,} parameters for a Wald test. Use more "
            "students, or a simpler model."
        )


def uncertainty(best: LCDMFit, information: str) -> tuple[np.ndarray, np.ndarray]:
    """A root of the covariance of the success probabilities, and the directions that the data leave open."""
    found = best.covariance if information == "complete" else covariance(best.problem, best.point, False, True)
    assert found is not None  # check_size has passed
    return found.root.cpu().numpy(), found.unknown.cpu().numpy()


def _restrictions(lattice: Lattice, rule: BuiltInRule) -> tuple[str, np.ndarray]:
    """A link, and contrasts of the linked success probabilities that the rule makes zero."""
    if rule.order is not None:
        return rule.link, complement(effects(lattice, rule.order)[1])
    group = distinct_rows(rule.reduce(lattice.bits))[1]
    return "identity", complement(np.eye(group.max() + 1)[group])


def _saturated(fit: LCDMFit) -> LCDMFit:
    model = fit.model
    rules = [model.rules[j] if j in model.fixed else LogLinearRule() for j in first_rows(fit)]
    if not model.monotone and rules == model.item_rules:
        check_size(fit.problem, "The sample")
        return fit.maximum
    model = redeclared(model, rule=rules, monotone=False)
    check_size(model.bind(fit.data, fit.device), "The sample")
    return refit(fit, model, tolerance=TOLERANCE)


def rule_tests(fit: Fit, alpha: float = 0.05, *, information: str = "complete") -> RuleTests:
    """Test DINA, DINO, A-CDM, C-RUM and R-RUM against the full LCDM, item by item.

    The tests need the full LCDM's unconstrained maximum, which is fitted here if ``fit`` is not that. An item's steps
    are tested together, and one with coded distractors is not tested.

    Parameters
    ----------
    fit : LCDMFit
    alpha : float
        A rule whose p-value is lower is not suggested.
    information : {"complete", "items"}
        "items" takes the class shares as known, as the R package GDINA does by default.

    Returns
    -------
    RuleTests
    """
    check_share(alpha)
    check_information(information)
    best = _saturated(listed_fit(fit, "rule_tests"))
    model, success = best.model, best.success[0].clamp(EDGE, 1 - EDGE)
    root, unknown = uncertainty(best, information)
    linked = {
        name: torch.stack([link.forward(success), 1 / link.slope(success)]).cpu().numpy()
        for name, link in LINKS.items()
    }
    restrictions = cache(lambda lattice, name: _restrictions(lattice, RULES[name]()))
    rows, items, first = [], model.qmatrix.by_item.items.rename("item"), first_rows(best)
    for item, steps in zip(items, np.split(np.arange(len(model.rules)), first[1:]), strict=True):
        free = [
            j
            for j in steps.tolist()
            if len(model.lattices[j]) > 2 and j not in model.fixed and not model.lattices[j].flat
        ]
        for name in SIMPLER if free else ():
            pieces = []
            for j in free:
                own, (link, contrasts) = model.groups_of(j), restrictions(model.lattices[j], name)
                value, slope = linked[link][:, own]
                scale = np.linalg.norm(contrasts * slope, axis=1, keepdims=True)
                gradient = contrasts * slope / scale
                pieces.append([contrasts @ value / scale[:, 0], gradient @ root[own], gradient @ unknown[own]])
            statistic, df = wald(*map(np.concatenate, zip(*pieces, strict=True)))
            if df:
                rows.append((item, name, statistic, df, float(chi_square(statistic, df))))
    tests = pd.DataFrame(rows, columns=["item", "rule", "statistic", "df", "p_value"])
    chosen = {item: name for item, name, *_, p in sorted(rows, key=lambda row: row[-1]) if p >= alpha}
    suggested = [
        model.rules[j].name if j in model.fixed else chosen.get(item, "lcdm")
        for j, item in zip(first, items, strict=True)
    ]
    return RuleTests(tests.set_index(["item", "rule"]), pd.Series(suggested, items, name="rule"))
