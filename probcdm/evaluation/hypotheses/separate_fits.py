"""Wald tests of whether each item has the same parameters, in a maximum-likelihood fit to each group alone."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.linalg import block_diag, helmert, orth

from probcdm.evaluation.hypotheses.wald_tests import TOLERANCE, check_size, uncertainty
from probcdm.evaluation.latent import expected_credit, first_rows, item_rows, overall_shares, success_table
from probcdm.evaluation.refits import redeclared, refit, start_from
from probcdm.evaluation.significance import chi_square_table, wald
from probcdm.progress import tracked
from probcdm.result import LCDMFit
from probcdm.result.information import Tangents


def wald_tests(fit: LCDMFit, codes: np.ndarray, names: pd.Index) -> pd.DataFrame:
    """They take the class shares as known."""
    members = {name: np.flatnonzero(codes == k) for k, name in enumerate(names)}
    model = redeclared(fit.model, monotone=False)
    for name, rows in members.items():
        check_size(model.bind(fit.data.take(rows), fit.device), f"Group {name!r}")
    fits = [refit(fit, model, fit.data.take(rows), TOLERANCE) for rows in tracked(members.values(), "Groups")]
    errors = [uncertainty(own, "items") for own in tracked(fits, "Uncertainty")]
    success = np.stack([own.success[0].cpu().numpy() for own in fits])
    answered = np.stack([abs(own.data.marks).T @ own.problem.weights > 0 for own in fits])
    # A reduced rule has fewer parameters than groups: compare only in the directions that it can move in.
    problem = fits[0].problem
    moves = Tangents(problem, start_from(fit, problem)).jacobian(problem.success).cpu().numpy()
    tests = []
    for rows in tracked(item_rows(fit), "Items"):  # an item's steps are tested together
        pieces = []
        for j in rows.tolist():
            own, (which,) = fit.model.groups_of(j), answered[:, j].nonzero()
            if len(which) > 1 and j not in model.fixed:
                contrasts = np.kron(helmert(len(which)), orth(moves[own], 1e-9).T)
                spreads = (block_diag(*(each[part][own] for each in errors)) for part in (0, 1))
                kept = np.repeat(answered[:, j], own.stop - own.start)
                pieces.append([contrasts @ success[which, own].ravel(), *(contrasts @ each[kept] for each in spreads)])
        tests.append(wald(*map(np.concatenate, zip(*pieces, strict=True))) if pieces else (np.nan, 0))
    table, answered = chi_square_table(tests, model.qmatrix.by_item.items.rename("item")), answered[:, first_rows(fit)]
    shares, tested = overall_shares(fit).cpu().numpy(), table["df"] > 0
    rates = np.stack([expected_credit(own, success_table(own)).cpu().numpy() for own in fits])
    highest, lowest = (np.where(answered[:, None], rates, absent) for absent in (0, 1))
    gaps = rates[1] - rates[0] if len(names) == 2 else highest.max(axis=0) - lowest.min(axis=0)
    table["effect"] = np.where(tested, shares @ gaps, np.nan)
    table["favours"] = np.where(tested, np.array(list(members))[(shares @ highest).argmax(axis=0)], "")
    return table
