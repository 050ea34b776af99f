"""Answers that a fit never saw, with its predictions of them and two simple rivals'."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from probcdm import fitting
from probcdm.data import Responses
from probcdm.data.survey import Survey
from probcdm.errors import DataError
from probcdm.evaluation.scores.prediction import binned
from probcdm.evaluation.scores.splits import answer_places
from probcdm.models import Tracing
from probcdm.progress import tracked
from probcdm.reporting.choosing import spread_over

FOLDS, FEW = 5, 4000  # with so few answers, each fold takes its turn if refits are quick
SEED = 918_273_645  # not one that may have simulated the answers too
ANSWERS, FOR_EACH_ITEM = 40_000, 100  # that a sample of the students is to have


@dataclass(frozen=True)
class Holdout:
    """``table`` has the student and, as shares of full marks, the outcome and what model, means and score predict."""

    table: pd.DataFrame
    later: bool  # they are each student's last answers, and not a random part

    def gain(self, rival: str) -> tuple[float, float]:
        """By what share the model's squared error is below a rival's, and that in standard errors over students."""
        own, other = ((self.table[name] - self.table["outcome"]) ** 2 for name in ("model", rival))
        each = (other - own).groupby(self.table["student"]).sum()
        se = each.std() * len(each) ** 0.5
        return each.sum() / max(other.sum(), 1e-12), each.sum() / se if se > 0 else 0.0

    def calibration(self, bins: int = 10) -> pd.DataFrame:
        """As ``evaluation.calibration``."""
        return binned(self.table["outcome"].to_numpy(), self.table["model"].to_numpy(), bins)

    def miscalibration(self) -> float:
        """The root mean squared gap between predicted and observed, less twice what chance alone would give."""
        bins = self.calibration()
        p, n = bins["predicted"], bins["count"]
        return max(np.average((bins["observed"] - p) ** 2 - 2 * p * (1 - p) / n, weights=n), 0) ** 0.5


def holdout(fit: Any, new: Responses | None = None) -> Holdout | None:
    """From a fit made afresh without them; or of new students, from this fit. None if there are too few answers."""
    data = (fit.data if new is None else new).as_declared()
    wanted = max(ANSWERS, FOR_EACH_ITEM * len(data.items))
    data = data.take(spread_over(len(data), max(20, wanted * len(data) // max(fit.model.n_answers(data), 1))))
    data, log = replace(data, survey=Survey()), data.attempts
    ordered = log is not None and log.explicit and not log.doubt
    later = isinstance(fit.model, Tracing) or (ordered and not fit.model.temporal)
    refits = new is None and bool(fit.estimate.draws)
    quick = fit.classifies and not fit.model.temporal and fit.model.plan is None and len(fit.model.patterns) <= 256
    folds = FOLDS if fit.model.n_answers(data) < FEW and not later and (quick or not refits) else 1
    with suppress(DataError), warnings.catch_warnings(action="ignore"):
        splits = list(_by_order(fit, data) if later else _at_random(data, folds))
        tables = [
            _predicted(_refit(fit, shown) if refits else fit, shown, hidden, refits)
            for shown, hidden in tracked(splits, "Held-out answers")
        ]
        return Holdout(pd.concat(tables, ignore_index=True), later) if sum(map(len, tables)) >= 20 else None
    return None


def _at_random(data: Responses, folds: int) -> Iterator[tuple[Responses, Responses]]:
    fold = (answer_places(data, SEED) * FOLDS).astype(int)
    return ((data.keep_answers(fold != n), data.keep_answers(fold == n)) for n in range(folds))


def _by_order(fit: Any, data: Responses) -> Iterator[tuple[Responses, Responses]]:
    log = data.log()
    if not fit.model.temporal:
        log = log.take(pd.Series(log.rank).groupby(log.cells(len(data.items))).rank(method="first").to_numpy() == 1)
    late = pd.Series(log.rank).groupby(log.student).rank(pct=True).to_numpy() > 1 - 1 / FOLDS
    yield data.with_log(log.take(~late)), data.with_log(log.take(late))


def _refit(fit: Any, shown: Responses) -> Any:
    if fit.classifies and fit.model.plan is None:
        with suppress(DataError):
            return fitting.fit(fit.model, shown, "em", fit.prior, device=fit.device)
    return fitting.fit(fit.model, shown, None, fit.prior, device=fit.device)


def _predicted(fit: Any, shown: Responses, hidden: Responses, own: bool) -> pd.DataFrame:
    model, most = fit.model, fit.model.qmatrix.full_marks
    (student, item, score), known = model.triples(hidden), model.triples(shown)
    if isinstance(model, Tracing):  # each is forecast from all before it
        expected = fit.forecast(shown.with_log(shown.log().followed_by(hidden.log()))).to_numpy()[len(known[0]) :]
    else:
        expected = fit.predict(hidden, None if own else shown).to_numpy()
    ease, skill, doubt = _single_score(known[0], known[1], known[2] / most[known[1]], shown.shape)
    columns = {"outcome": score / most[item], "model": expected / most[item], "means": ease[0][item]}
    single = expit((ease[1][item] + skill[student]) / np.sqrt(1 + np.pi / 8 * doubt[student]))
    return pd.DataFrame({"student": student, **columns, "score": single})


def _single_score(
    student: np.ndarray, item: np.ndarray, y: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, ...]:
    """Items' means, and the Rasch model's log-odds (2, J); and each student's ability and its variance."""
    mean = np.clip(y.mean(), 0.01, 0.99) if len(y) else 0.5
    means = (np.bincount(item, y, shape[1]) + 3 * mean) / (np.bincount(item, minlength=shape[1]) + 3)
    ease, skill, spread = logit(means), np.zeros(shape[0]), 1.0
    for _ in range(12):
        p = expit(ease[item] + skill[student])
        doubt = 1 / (np.bincount(student, p * (1 - p), shape[0]) + 1 / spread)
        skill += (doubt * (np.bincount(student, y - p, shape[0]) - skill / spread)).clip(-1, 1)
        p, spread = expit(ease[item] + skill[student]), max(float(np.mean(skill**2 + doubt)), 1e-3)
        slope = np.bincount(item, y - p, shape[1]) - (ease - ease.mean())
        ease += (slope / (np.bincount(item, p * (1 - p), shape[1]) + 1)).clip(-1, 1)
    return np.stack([means, ease]), skill, doubt
