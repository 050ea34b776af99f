"""Fits a model to answers, or opens a saved fit."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from probcdm.data import Responses
from probcdm.data.labels import listed, suggestion
from probcdm.data.terms import Terms
from probcdm.errors import ConvergenceWarning, DataError
from probcdm.inference import ENGINES, Engine, Estimate, Unsuited
from probcdm.inference.default import Default, with_spreads
from probcdm.inference.protocols import suits
from probcdm.models import LCDM, HierCDF, Model, Tracing, Transition
from probcdm.progress import shown
from probcdm.result import warm
from probcdm.result.base import Fit
from probcdm.result.io import storage
from probcdm.result.lcdm_fit import LCDMFit
from probcdm.result.network_fit import NetworkFit
from probcdm.result.student_fit import HierCDFFit, StudentFit
from probcdm.result.tracing_fit import TracingFit
from probcdm.result.transition_fit import TransitionFit
from probcdm.runtime import isolated, usable
from probcdm.settings import FLAG


def result(
    model: Model, data: Responses, estimate: Estimate, prior: bool, seed: int | None, device: torch.device
) -> Fit:
    """The kind of fit that this model has."""
    kind: type[Fit] = HierCDFFit if isinstance(model, HierCDF) else StudentFit
    if isinstance(model, LCDM):
        kind = LCDMFit if model.network is None else NetworkFit
    if model.temporal:
        kind = TracingFit if isinstance(model, Tracing) else TransitionFit
    return kind(model, data, estimate, prior, seed, device)


def _engine(given: Any) -> Engine:
    if given is None:
        return Default()
    name = given.lower().replace("_", "-") if isinstance(given, str) else None
    engine = ENGINES[name]() if name in ENGINES else given() if isinstance(given, type) else given
    if not isinstance(engine, Engine):
        raise DataError(
            f"engine must be one of {listed(ENGINES, 9)} or an object with run(problem, prior), not {given!r}."
            + suggestion(given, ENGINES)
        )
    return engine


def _nobody(model: Model) -> Responses:
    if sites := model.priors():
        raise DataError(
            f"fit needs answers to estimate {listed(sites)}. To score students without any, fix the tables with "
            "ExpertNetwork(network, fixed=True), and give every item a node or an anchor."
        )
    items = model.qmatrix.by_item.items
    return Responses.from_marks(pd.Index([], dtype=str), items, np.zeros((0, len(items)), dtype=np.int8))


def fit(
    model: Model,
    data: Any = None,
    engine: str | Engine | None = None,
    prior: bool = True,
    seed: int | None = 0,
    device: str | torch.device = "cpu",
    *,
    extra: Sequence[Any] = (),
    weights: Any = None,
    groups: Any = None,
    counts: Any = None,
    covariates: Any = None,
    clusters: Any = None,
    replicates: Any = None,
    start: Fit | None = None,
    progress: bool | None = None,
) -> Any:
    """Fit a model to students' answers.

    Parameters
    ----------
    model : LCDM, Tracing, Transition, HierCDF or Baseline
    data : Responses, or anything that ``read_responses`` takes
        A model without parameters needs none: its fit scores students by ``mastery(new)``.
    engine : str or Engine, optional
        "em", "pso-em", "map", "svi", "nuts", "gibbs", "quasi-newton", or an object. By default an LCDM uses
        PSO-EM, or samples the posterior if the sample is small; Tracing and a network that is not enumerated
        use quasi-Newton; a pooled HierCDF uses SVI, and the paper's MAP. An extended LCDM uses MAP in
        place of PSO-EM. A Transition is fitted as an LCDM is, but without the prior by EM from up to eight starts.
    prior : bool
        An LCDM's is learnt from the answers. False gives maximum likelihood, as the R packages do.
    seed : int or None
        The same seed gives the same fit. No global generator is changed.
    device : str or torch.device
    extra : sequence, optional
        0/1 columns that are not items; they are carried along.
    weights, groups : str, Series or sequence, optional
        For an LCDM or a Transition: sampling weights, and groups that get their own class proportions and moves.
    counts : str, Series or sequence, optional
        How many students each row stands for, in a table of answer patterns.
    covariates : str, list of str, DataFrame or mapping, optional
        For an LCDM: columns to regress mastery on; see ``effects()``. Text and pandas categories are categorical.
    clusters : str, Series or sequence, optional
        For an LCDM or a Transition: the schools or classes that were sampled. Intervals allow for them.
    replicates : DataFrame, list of str or tuple, optional
        Likewise: replicate weights; or the pair ``("jk_zone", "jk_rep")`` of TIMSS's jackknife.
    start : Fit, optional
        An earlier fit of the same kind of model, to go on from. Students, items and attributes are matched by label,
        and may be new. ``data`` holds all the answers, the earlier ones too.
    progress : bool, optional
        Whether long work shows a bar. By default it does in a terminal or a notebook.

    Returns
    -------
    LCDMFit, NetworkFit, TracingFit, TransitionFit, HierCDFFit or StudentFit

    Raises
    ------
    DataError
        If the answers do not match the Q-matrix, or the engine cannot fit this model.
    """
    if not isinstance(model, Model):
        raise DataError(f"The first argument of fit is a model, such as LCDM(q), not {type(model).__name__}.")
    FLAG.require("prior", prior)
    where, seed, chosen = usable(device), None if seed is None else int(seed), _engine(engine)
    data = _nobody(model) if data is None else data
    design = {"weights": weights, "groups": groups, "counts": counts}
    survey = {"covariates": covariates, "clusters": clusters, "replicates": replicates}
    with shown(progress):
        answers = model.qmatrix.read(data, extra=extra, **design, **survey)
    _require_use(model, answers)
    model = model.suited(answers)
    answers = model.admit(answers)
    with isolated(seed, where, progress):
        problem = model.bind(answers, where)
        if not problem.size:
            return result(model, answers, Estimate.of_nothing(), bool(prior), seed, where)
        answers.require_scored()
        if start is not None and warm.is_near(start, model, problem):
            unfitted = Estimate(problem.cold_start(), spread=problem.cold_spread())
            cold = result(model, answers, unfitted, prior, seed, where)
            cold.problem = problem
            problem.resume(*warm.carried(start, cold), {k: v.to(where) for k, v in start.estimate.learnt.items()})
        learnt = problem.learn() if prior else {}
        try:
            estimate = replace(with_spreads(chosen, problem, prior).run(problem, prior), learnt=learnt)
        except Unsuited as reason:
            working = [name for name, kind in ENGINES.items() if suits(kind(), problem, prior)]
            who = "The default engine" if engine is None else f"The engine {engine!r}"
            remedy = f" Use {listed(working, 9)}." if working else ""
            raise DataError(f"{who} cannot fit {model!r}: {reason}.{remedy}") from None
    estimate = _checked(estimate, type(chosen).__name__)
    fitted = result(model, answers, estimate, bool(prior), seed, where)
    fitted.problem = problem
    if not estimate.converged:
        message = f"{estimate.method} did not converge. {estimate.info.get('advice', '')}"
        warnings.warn(message.strip(), ConvergenceWarning, stacklevel=2)
    return fitted


def _require_use(model: Model, data: Responses) -> None:
    """Refuse, before the fit, what describes the sample but would have no effect."""
    survey = data.survey
    if survey.covariates is not None:
        if not (isinstance(model, LCDM) and model.listable):
            raise DataError(
                f"covariates= needs an LCDM whose patterns can be listed, not {model!r}. A Transition compares groups=."
            )
        Terms.of(survey.covariates, data.counted)
    if survey.complex and (not isinstance(model, LCDM | Transition) or model.extensions):
        raise DataError(f"clusters= and replicates= need an LCDM or a Transition that is not extended, not {model!r}.")


def _checked(estimate: Estimate, name: str) -> Estimate:
    draws = {site: value.detach().contiguous() for site, value in estimate.draws.items()}
    for site, value in draws.items():
        if not np.isfinite(float(value.sum())):
            raise FloatingPointError(f"{estimate.method or name} left {site!r} without a finite value.")
    return replace(estimate, draws=draws, converged=bool(estimate.converged), method=estimate.method or name)


def load(path: str | os.PathLike[str], device: str | torch.device = "cpu", **parts: Any) -> Any:
    """Open a saved fit.

    Parameters
    ----------
    path : path
    device : str or torch.device
    **parts
        Any ``rule``, ``structure``, ``interaction`` or ``priors`` of your own, as the model was given them;
        and as ``extended``, the function or the list of functions that extended it. A file holds their names, and
        never code.

    Returns
    -------
    Fit

    Raises
    ------
    DataError
        If the file is damaged, is from a newer release, or needs a part that was not passed.
    """
    where = usable(device)
    return result(*storage.read(path, where, parts), where)
