"""Tests of whether a simpler rule would do for an item."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import torch

from probcdm.errors import DataError
from probcdm.evaluation.hypotheses.sparest import SIMPLER, full_lcdm, regular, rule_space, sparest, testable
from probcdm.evaluation.latent import (
    first_rows,
    listed_fit,
)
from probcdm.evaluation.printing import Printed
from probcdm.evaluation.refits import refit
from probcdm.evaluation.significance import check_share, chi_square, complement, wald
from probcdm.models import LCDM
from probcdm.models.lcdm.items.linear import LINKS
from probcdm.models.lcdm.items.part import EDGE
from probcdm.models.lcdm.model import LCDMProblem
from probcdm.progress import tracked
from probcdm.result import Fit, LCDMFit
from probcdm.result.information import MAX_PARAMETERS, covariance, identified

UNIDENTIFIED = "not identified: the other items do not tell apart the students on whom the rules differ"
TOLERANCE = 1e-5  # of refits: Wald statistics are sensitive to where on a flat ridge EM stops


@dataclass(frozen=True, repr=False)
class RuleTests(Printed):
    """Tests of simpler rules.

    Attributes
    ----------
    tests : pandas.DataFrame
        By item and rule: statistic, df and p_value. Rules that would not simplify an item are left out.
    suggested : pandas.Series
        For each item, the rule with the largest p-value, or "lcdm" if all are rejected. Under score tests, the
        rule that suits all items best comes first. ``LCDM`` takes it as its ``rule``.
    declined : pandas.Series
        By item and rule: why the answers cannot test it.
    method : str
        "Wald" or "score".
    """

    tests: pd.DataFrame
    suggested: pd.Series
    declined: pd.Series
    method: str

    def tables(self) -> dict[str, pd.DataFrame]:
        p = self.tests["p_value"].unstack(sort=False).rename_axis(columns=None)
        p = p.join(self.suggested.rename("suggested"))
        return {f"P-values of {self.method} tests of simpler rules": p, "Not tested": self.declined.to_frame()}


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


def _saturated(fit: LCDMFit) -> LCDMFit:
    model = full_lcdm(fit, monotone=False)
    if not fit.model.monotone and model.item_rules == fit.model.item_rules:
        check_size(fit.problem, "The sample")
        return fit.maximum
    check_size(model.bind(fit.data, fit.device), "The sample")
    return refit(fit, model, tolerance=TOLERANCE)


def _wald_statistics(best: LCDMFit, information: str) -> np.ndarray:
    """As ``Sparest.statistics``, at the full LCDM's maximum."""
    model, success = best.model, best.success[0].clamp(EDGE, 1 - EDGE)
    (root, unknown), space = uncertainty(best, information), cache(rule_space)
    linked = {
        name: torch.stack([link.forward(success), 1 / link.slope(success)]).cpu().numpy()
        for name, link in LINKS.items()
    }
    found, rows = np.zeros((len(model.item_rules), len(SIMPLER), 2)), np.array(testable(model), dtype=int)
    tests = list(product(np.unique(model.qmatrix.owner[rows]), enumerate(SIMPLER)))
    for item, (r, name) in tracked(tests, "Wald tests"):
        pieces = []
        for j in rows[model.qmatrix.owner[rows] == item]:
            own, (link, allowed) = model.groups_of(j), space(model.lattices[j], name)
            (value, slope), contrasts = linked[link][:, own], complement(allowed)
            scale = np.linalg.norm(contrasts * slope, axis=1, keepdims=True)
            gradient = contrasts * slope / scale
            pieces.append([contrasts @ value / scale[:, 0], gradient @ root[own], gradient @ unknown[own]])
        found[item, r] = wald(*map(np.concatenate, zip(*pieces, strict=True)))
    return found


def _simplifying(model: LCDM, rows: list[int]) -> list[tuple[int, int]]:
    """The items and rules, by position, such that the rule restricts one of these rows."""
    restricts = cache(lambda lattice, name: len(complement(rule_space(lattice, name)[1])) > 0)
    pairs = product(rows, enumerate(SIMPLER))
    return sorted({(model.qmatrix.owner[j], r) for j, (r, name) in pairs if restricts(model.lattices[j], name)})


def rule_tests(fit: Fit, alpha: float = 0.05, *, information: str = "complete") -> RuleTests:
    """Test DINA, DINO, A-CDM, C-RUM and R-RUM against the full LCDM, item by item.

    With an item for each attribute alone and ten students for each parameter, they are Wald tests at the full LCDM's
    unconstrained maximum. Otherwise they are score tests, from a fit with the simplest rules that will do. An item's
    steps are tested together, and one with coded distractors is not tested.

    Parameters
    ----------
    fit : LCDMFit
    alpha : float
        A rule whose p-value is lower is not suggested.
    information : {"complete", "items"}
        "items" gives Wald tests whatever the design, with the class shares taken as known, as the R package GDINA does.

    Returns
    -------
    RuleTests
    """
    check_share(alpha)
    check_information(information)
    fit = listed_fit(fit, "rule_tests")
    model, direct = full_lcdm(fit), information == "items" or regular(fit)
    items, first, rows, declined = model.qmatrix.by_item.items.rename("item"), first_rows(fit), [], []
    if free := testable(model):
        found = _wald_statistics(_saturated(fit), information) if direct else sparest(fit).statistics
        for item, r in _simplifying(model, free):
            (statistic, df), row = found[item, r], (items[item], SIMPLER[r])
            if df:
                rows.append((*row, statistic, int(df), float(chi_square(statistic, df))))
            else:
                declined.append((*row, UNIDENTIFIED))
    tests = pd.DataFrame(rows, columns=["item", "rule", "statistic", "df", "p_value"])
    chosen = {item: name for item, name, *_, p in sorted(rows, key=lambda row: row[-1]) if p >= alpha}
    if free and not direct:  # where rules are hard to tell apart, a higher p-value is mostly chance
        chosen |= {item: name for item, name, *_, p in rows if name == sparest(fit).kind and p >= alpha}
    suggested = [
        model.rules[j].name if j in model.fixed else chosen.get(item, "lcdm")
        for j, item in zip(first, items, strict=True)
    ]
    reasons = pd.DataFrame(declined, columns=["item", "rule", "reason"]).set_index(["item", "rule"])["reason"]
    return RuleTests(
        tests.set_index(["item", "rule"]),
        pd.Series(suggested, items, name="rule"),
        reasons,
        "Wald" if direct else "score",
    )
