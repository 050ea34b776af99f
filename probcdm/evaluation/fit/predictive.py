"""Posterior predictive checks."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from probcdm.evaluation.printing import Printed
from probcdm.progress import progress_bar
from probcdm.result import Fit
from probcdm.runtime import isolated
from probcdm.settings import COUNT

MIN_STUDENTS = 20  # who answered both items of a pair


@dataclass(frozen=True, repr=False)
class PredictiveCheck(Printed):
    """Observed statistics beside their replicates: the mean, a 95% band, and the share that lie above.

    A ``p_value`` near 0 or 1 marks misfit. ``totals`` counts students by total score, and ``pairs`` has the
    log odds ratio of each pair of items that at least 20 students answered.
    """

    totals: pd.DataFrame
    pairs: pd.DataFrame

    def tables(self) -> dict[str, pd.DataFrame]:
        worst = self.pairs.iloc[np.argsort(-abs(self.pairs["p_value"].to_numpy() - 0.5), kind="stable")[:10]]
        return {"Students by total score": self.totals, "Log odds ratios of the pairs that fit worst": worst}


def _table(observed: np.ndarray, replicates: np.ndarray, index: pd.Index) -> pd.DataFrame:
    low, high = np.quantile(replicates, [0.025, 0.975], axis=0)
    p = ((replicates > observed) + (replicates == observed) / 2).mean(axis=0)
    columns = {"observed": observed, "mean": replicates.mean(axis=0), "low": low, "high": high, "p_value": p}
    return pd.DataFrame(columns, index)


def predictive_check(fit: Fit, draws: int = 200, seed: int = 0) -> PredictiveCheck:
    """Compare the answers with answers replicated from the posterior, with the same ones missing.

    An LCDM's point estimate is replicated from its Laplace approximation. Weights are not used. Under a
    temporal model, totals count every attempt, and pairs the first at each item. With partial credit, totals are
    rounded marks, and pairs take half marks or more as right.
    """
    COUNT.require("draws", draws)
    fit.require_answers("predictive_check")
    data = fit.data.as_declared()
    marks, items, full = data.marks, data.items, fit.model.qmatrix.full_marks
    dense = marks.nnz > 0.1 * np.prod(marks.shape)

    def ones(where: np.ndarray) -> np.ndarray:
        table = sparse.csr_array((where.astype(np.float32), marks.indices, marks.indptr), marks.shape)
        return table.toarray() if dense else table

    seen = ones(marks.data != 0)
    both = seen.T @ seen
    a, b = sparse.triu(both >= MIN_STUDENTS, 1, "csr").nonzero()

    def at(table: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return table[rows, columns] if len(rows) else np.zeros(0)  # SciPy would give a sparse array of nothing

    student, item, score = fit.model.triples(data)
    together, most = at(both, a, b), int(np.ceil(np.bincount(student, full[item]).max()))

    def statistics(right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        totals = np.bincount(np.bincount(student, right, len(data)).round().astype(int), minlength=most + 1)
        right = 2 * right >= full[item]
        if fit.model.temporal:
            right = data.with_log(replace(data.log(), right=right, mark=None)).marks.data > 0
        scores = ones(right)
        agree, one = at(scores.T @ scores, a, b), scores.T @ seen
        first, second = at(one, a, b) - agree, at(one, b, a) - agree
        cells = np.log(np.array([agree, together - agree - first - second, first, second], dtype=float) + 0.5)
        return totals, np.array([1, 1, -1, -1]) @ cells

    replicates = []
    with isolated(seed, fit.device), torch.no_grad(), progress_bar("Replicates", draws) as bar:
        for values in fit.posterior_draws(draws):
            replicates.append(statistics(fit.replicate(values)))
            bar.update()
    totals, odds = map(np.array, zip(*replicates, strict=True))
    observed = statistics(score)
    return PredictiveCheck(
        _table(observed[0], totals, pd.RangeIndex(most + 1, name="total")),
        _table(observed[1], odds, pd.MultiIndex.from_arrays([items[a], items[b]], names=["item", "other"])),
    )
