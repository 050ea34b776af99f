"""Scores beside their baselines, and fits beside each other."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from probcdm import fitting
from probcdm.data import QMatrix, Responses, read_hierarchy
from probcdm.data.labels import positions
from probcdm.errors import ConvergenceWarning, DataError
from probcdm.evaluation.scores.agreement import doa
from probcdm.evaluation.scores.ordering import passing_ratio, spearman
from probcdm.evaluation.scores.prediction import SCORES, log_loss
from probcdm.evaluation.scores.splits import answer_places
from probcdm.models import Baseline, Model, Tracing
from probcdm.parallel import each
from probcdm.progress import tracked
from probcdm.result import Fit, LCDMFit, TracingFit, TransitionFit
from probcdm.result.io.arviz import CAUTION
from probcdm.runtime import usable

MAX_LOO_STUDENTS = 10_000  # of a fit whose draws have yet to be made
MAX_UNSTABLE = 0.05  # the share of students whose Pareto k may exceed 0.7


def _shares_right(fit: Fit, needs: np.ndarray) -> np.ndarray:
    """Of full marks, on each attribute. One with no answers gets the overall share."""
    _, item, score = fit.model.triples(fit.data)
    score = score / fit.model.qmatrix.full_marks[item]
    right, seen = (np.bincount(item, weight, len(needs)) @ needs for weight in (score, None))
    return np.where(seen > 0, right / np.maximum(seen, 1), score.mean())


def _item_means(fit: Fit, pairs: pd.DataFrame) -> np.ndarray:
    """For each held-out answer, the share of its item's fitted ones that were right, or that reached its step."""
    (_, item, score), items = fit.model.triples(fit.data), fit.model.qmatrix.by_item.items
    at, cuts = items.get_indexer(pairs["item"]), pairs.get("step", pd.Series(1, pairs.index)).to_numpy()
    seen, found = np.bincount(item, minlength=len(items)), np.empty(len(pairs))
    for cut in np.unique(cuts):
        shares = np.where(seen > 0, np.bincount(item, score >= cut, len(items)) / seen.clip(1), np.mean(score >= cut))
        found[cuts == cut] = shares[at[cuts == cut]]
    return found


def prediction_scores(fit: Fit, test: Any, *, new: Any = None, baselines: bool = True) -> pd.DataFrame:
    """How well a fit predicts held-out answers of its students, beside two baselines.

    Parameters
    ----------
    fit : Fit
    test : Responses, or anything that ``read_responses`` takes
        For Tracing, the whole logs of other students. Each answer is forecast from the ones before it.
    new : Responses, or anything that ``read_responses`` takes, optional
        For students who were not fitted: their other answers, to judge them by.
    baselines : bool
        Add rows for each item's mean score and for a 2PL IRT model, both fitted to the same answers. The 2PL takes
        one attempt at each item, so it is a weak baseline for a Transition, and none for Tracing or for
        partial credit. With that, the scores are of whether each step is reached.

    Returns
    -------
    pandas.DataFrame
        Columns auc, accuracy, f1, rmse, log_loss and calibration_error.
    """
    held, traced = fit.responses(test), isinstance(fit, TracingFit)
    new = None if new is None else fit.responses(new)
    if new is None and not traced and (positions(held.students, fit.data.students) < 0).all():
        raise DataError(
            "None of these students was fitted, so some of their answers are needed to predict the others: "
            "known, hidden = split_answers(test), then prediction_scores(fit, hidden, new=known)."
        )
    pairs = fit.held_out(held, new)
    predictions = {"model": pairs.pop("probability")}
    if baselines:
        fit.require_answers("baselines, which baselines=False leaves out")
        predictions["item means"] = _item_means(fit, pairs)
    if baselines and not traced and "step" not in pairs:
        plain, new = (own and Responses(own.students, own.items, own.marks) for own in (fit.data, new))
        q = fit.model.qmatrix
        irt = fitting.fit(Baseline(QMatrix(q.items, q.attributes, q.matrix)), plain, device=fit.device)
        predictions["2PL"] = irt.predict(pairs, new)
    rows = {row: {name: score(pairs["score"], p) for name, score in SCORES.items()} for row, p in predictions.items()}
    return pd.DataFrame.from_dict(rows, orient="index")


def diagnosis_scores(fit: Fit, test: Any, hierarchy: Any = None, *, top: int = 10) -> pd.DataFrame:
    """DOA on held-out answers, and Spearman and the passing ratio, beside a student-blind baseline.

    The baseline gives every student the same mastery: each attribute's share of right answers. Its DOA is
    that of chance. ``hierarchy`` is by default the model's; without edges, only DOA is given.
    """
    fit.require_answers("diagnosis_scores")
    if fit.model.temporal:
        raise DataError("diagnosis_scores takes mastery to be constant. Judge this fit by prediction_scores.")
    q, mastery = fit.model.qmatrix.by_item, fit.mastery()
    hierarchy = fit.model.hierarchy if hierarchy is None else read_hierarchy(hierarchy)
    table = pd.DataFrame({"doa": [doa(mastery, fit.responses(test), q, top), 0.5]}, ["model", "student-blind"])
    if hierarchy.edges:
        blind = pd.DataFrame([_shares_right(fit, q.matrix)], columns=q.attributes)
        for score in (spearman, passing_ratio):
            table[score.__name__] = [score(mastery, hierarchy), score(blind, hierarchy)]
    return table


def _fold(model: Model, data: Responses, places: np.ndarray, options: dict[str, Any], fold: int) -> pd.DataFrame:
    part = data.take if isinstance(model, Tracing) else data.keep_answers
    return prediction_scores(fitting.fit(model, part(places != fold), **options), part(places == fold))


def cross_validate(
    model: Model, responses: Any, folds: int = 5, seed: int = 0, *, jobs: int | None = None, **options: Any
) -> pd.DataFrame:
    """:func:`prediction_scores` for each fold of every student's answers, or for Tracing of the students.

    ``options`` go to ``fit``.
    """
    if folds < 2:
        raise DataError(f"folds must be at least 2, not {folds!r}.")
    design = {name: options.pop(name) for name in ("extra", "weights", "groups", "counts") if name in options}
    data = model.counted(model.qmatrix.read(responses, **design))
    by_student = np.random.default_rng(seed).permutation(len(data)) / len(data)
    places = by_student if isinstance(model, Tracing) else answer_places(data, seed)
    run = partial(_fold, model, data, (places * folds).astype(int), options | {"seed": seed})
    scores = each(run, range(folds), jobs, "Folds", usable(options.get("device", "cpu")))
    return pd.concat(dict(enumerate(scores)), names=["fold", "predictor"])


def same_answers(a: Responses, b: Responses) -> bool:
    rows, columns = positions(a.students, b.students), positions(a.items, b.items)
    if a.shape != b.shape or (rows < 0).any() or (columns < 0).any():
        return False
    return (a.marks != b.marks[rows][:, columns]).nnz == 0


def _leave_one_out(fit: Fit, first: Fit) -> dict[str, Any]:
    """ArviZ's elpd_loo and its se, where they are sound; and a note of any doubt."""
    if not np.allclose(first.weights, fit.weights[positions(first.data.students, fit.data.students)]):
        return {"note": "Its weights differ from the first fit's, so only log_loss can be compared."}
    if not fit.estimate.draws:
        return {"note": "Nothing was estimated, so its log-likelihood is its elpd_loo."}
    if (
        isinstance(fit, LCDMFit)
        and fit.problem.n_cohorts > 1
        and {"class_concentration", "borrowed"} & set(fit.estimate.learnt)
    ):
        return {"note": "Each group's prior was learnt from its students, so none can be left out. Compare aic or bic."}
    if fit.n_draws == 1 and len(fit.data) > MAX_LOO_STUDENTS:
        return {"note": "With this many students elpd_loo is slow. Ask for it with arviz.loo(fit.to_arviz())."}
    import arviz

    with warnings.catch_warnings():  # the note says it
        warnings.filterwarnings("ignore", "The posterior is far from normal", ConvergenceWarning)
        warnings.filterwarnings("ignore", "Estimated shape parameter")
        tree = fit.to_arviz()
        if CAUTION in tree.attrs:
            return {"note": tree.attrs[CAUTION]}
        loo = arviz.loo(tree, pointwise=True, reff=None if fit.approximation == "none" else 1.0)
    row: dict[str, Any] = {"elpd_loo": float(loo.elpd if hasattr(loo, "elpd") else loo.elpd_loo), "se": float(loo.se)}
    unstable = ~(np.asarray(loo.pareto_k) <= 0.7)
    note = {"note": f"Pareto k exceeds 0.7 for {unstable.sum()} of {unstable.size} students."} if unstable.any() else {}
    return note if unstable.mean() > MAX_UNSTABLE else row | note


def compare(fits: Mapping[str, Fit] | Sequence[Fit], test: Any = None) -> pd.DataFrame:
    """One table of fits to the same answers, with each criterion that applies.

    Parameters
    ----------
    fits : mapping from names to fits, or a sequence of fits
    test : Responses, or anything that ``read_responses`` takes, optional
        Held-out answers of the same students.

    Returns
    -------
    pandas.DataFrame
        For an LCDM, and a Transition without the prior: the maximum log-likelihood, parameters, aic and bic.
        For every fit, the held-out log_loss, and elpd_loo (higher is better) with its se, from leaving out one
        student at a time. Where elpd_loo is missing or in doubt, the column note says why.
    """
    named = dict(fits) if isinstance(fits, Mapping) else {f"{n}: {fit.model!r}": fit for n, fit in enumerate(fits, 1)}
    rows: dict[str, dict[str, Any]] = {}
    for name, fit in tracked(named.items(), "Comparing"):
        first = next(iter(named.values()))
        if not same_answers(fit.data, first.data) or len({own.model.n_answers(own.data) for own in (fit, first)}) > 1:
            raise DataError(f"The fit {name!r} was made on other answers than the first. Fit all to the same.")
        row = rows[name] = {"engine": fit.estimate.method}
        if isinstance(fit, LCDMFit):
            row |= {"log_likelihood": fit.maximum.log_likelihood, "parameters": fit.n_parameters}
            row |= {"aic": fit.aic, "bic": fit.bic}
        elif isinstance(fit, TransitionFit) and "AIC" in (facts := fit.facts()):
            row |= {name.lower(): facts[name] for name in ("log_likelihood", "parameters", "AIC", "BIC")}
        row |= _leave_one_out(fit, first)
        if test is not None:
            pairs = fit.held_out(test)
            row["log_loss"] = log_loss(pairs["score"], pairs["probability"])
    table = pd.DataFrame(list(rows.values()), list(rows))
    return table.assign(note=table.pop("note").fillna("")) if "note" in table else table
