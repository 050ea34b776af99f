"""A fit as the groups that ArviZ reads."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch

from probcdm._version import __version__
from probcdm.data import Responses
from probcdm.errors import ConvergenceWarning, DataError
from probcdm.inference import Estimate
from probcdm.models.base import BoundModel, Model
from probcdm.program.sites import Values
from probcdm.progress import tracked
from probcdm.result.laplace import Laplace
from probcdm.result.resampling import REPLICATES
from probcdm.runtime import isolated

MAX_CELLS = 2**28  # of any one group
DEFAULT_CELLS = 2**26  # the default number of draws keeps within this
PREDICTIVE_DRAWS = 200
TOTAL = "jittered_total"
CAUTION = "loo_caution"  # the attribute that says why ArviZ's loo would fail or mislead


class Fit(Protocol):
    model: Model
    data: Responses
    estimate: Estimate
    seed: int | None
    device: torch.device

    @property
    def problem(self) -> BoundModel: ...

    @property
    def n_draws(self) -> int: ...

    @property
    def approximation(self) -> str: ...

    @property
    def laplace(self) -> Laplace | None: ...

    @property
    def weights(self) -> np.ndarray: ...

    def posterior_draws(self, n: int) -> Iterator[Values]: ...

    def replicate(self, draws: Values) -> np.ndarray: ...

    def log_likelihoods(self, draws: Values) -> np.ndarray: ...

    def labelled(self, draws: Values) -> tuple[Values, dict[str, dict[str, Any]]]: ...


def _joined(draws: Iterator[Values]) -> Values:
    listed = list(draws)
    return {name: torch.cat([one[name] for one in listed]) for name in listed[0]}


def _draws(fit: Fit, wanted: int | None) -> tuple[Values, Values, int]:
    """Draws, their sampler statistics, and the number of chains that they form."""
    estimate = fit.estimate
    each = len(fit.data) + sum(value[0].numel() for value in estimate.draws.values())
    fresh = 400 if estimate.spread else 1000  # for a fit that holds no draws
    usual = fit.n_draws if fit.n_draws > 1 else fresh
    n = wanted or max(4, min(usual, DEFAULT_CELLS // each))
    n = min(n, REPLICATES) if fit.approximation == "bootstrap" else n
    if n * each > MAX_CELLS:
        raise DataError(f"{n:,} draws of this fit are too large to hold. Pass draws={max(MAX_CELLS // each, 1)}.")
    # Independent draws are laid out as chains, for ArviZ's diagnostics.
    if fit.approximation in ("Laplace", "bootstrap") or estimate.spread:
        chains = 4 if n >= 16 else 1
        return _joined(fit.posterior_draws(n // chains * chains)), {}, chains
    every = -(-fit.n_draws // n)
    draws, stats = (
        {name: value.unflatten(0, (estimate.chains, -1))[:, ::every].flatten(0, 1) for name, value in group.items()}
        for group in (estimate.draws, estimate.stats)
    )
    independent = estimate.chains == 1 and estimate.variational
    return draws, stats, 4 if independent and len(next(iter(draws.values()))) % 4 == 0 else estimate.chains


def _strays(fit: Fit, table: np.ndarray) -> bool:
    """Whether log-likelihoods (draws, students) from a Laplace approximation belie it, at a cost to elpd.

    If the posterior is normal, elpd lies below the peak's log-likelihood by the effective number of parameters, which
    is the sum of the variances of students' linearised log-likelihoods. A further quarter of that is let pass.
    """
    if fit.laplace is None or len(table) < 16:
        return False
    near = fit.log_likelihoods(fit.laplace.shrunk(32, 0.01))
    peak, effective = near.mean(0) @ fit.weights, near.var(0, ddof=1) @ fit.weights / 0.01**2
    elpd = (table.mean(0) - table.var(0) / 2) @ fit.weights  # to second order
    noise = (table @ fit.weights).std() / len(table) ** 0.5
    return not peak - elpd < 1.25 * effective + 2 + 3 * noise


def _pointwise(fit: Fit, draws: Values, counted: np.ndarray) -> tuple[np.ndarray | None, str]:
    """Any weighted marginal log-likelihoods (draws, counted students), and any reason not to use them in loo."""
    try:
        table, caution = fit.log_likelihoods(draws), ""
    except DataError as reason:
        return None, str(reason)
    if fit.approximation == "point estimate":
        caution = "A point estimate has no draws to leave students out of."
    elif _strays(fit, table):
        caution = "The posterior is far from normal, so elpd_loo from these draws is too low. Fit by Gibbs or NUTS."
        warnings.warn(caution, ConvergenceWarning, stacklevel=4)
    table *= fit.weights
    return table if counted.all() else table[:, counted], caution


def to_arviz(fit: Fit, predictive: bool, wanted: int | None) -> Any:
    import arviz
    import xarray as xr

    # The observations are the students who count in the likelihood.
    counted = fit.data.counted
    data = (fit.data if counted.all() else fit.data.take(np.flatnonzero(counted))).as_declared()
    students, kept = {"student": np.asarray(data.students)}, counted[fit.model.triples(fit.data)[0]]
    attributes = {
        "inference_library": "probcdm",
        "inference_library_version": __version__,
        "engine": fit.estimate.method,
        "approximation": fit.approximation,
    }

    def group(tables: dict[str, Any], chains: int, labels: dict[str, dict[str, Any]]) -> Any:
        variables = {}
        coordinates: dict[str, Any] = {}
        for name, table in tables.items():
            array = table.cpu().numpy() if isinstance(table, torch.Tensor) else table
            own = labels.get(name, {})
            dimensions = [*own, *(f"{name}_dim_{i}" for i in range(len(own), array.ndim - 1))]
            variables[name] = (["chain", "draw", *dimensions], array.reshape(chains, -1, *array.shape[1:]))
            coordinates |= {"chain": np.arange(chains), "draw": np.arange(len(array) // chains)}
            coordinates |= {dimension: np.asarray(values) for dimension, values in own.items()}
        return xr.Dataset(variables, coordinates, attributes)

    def parameters(draws: Values, chains: int) -> Any:
        derived, labels = fit.labelled(draws)
        return group(draws | derived, chains, labels)

    # Answers are a table where most cells are filled, once each, and a log otherwise.
    student, item, score = fit.model.triples(data)
    wide = not fit.model.temporal and 4 * data.n_answers >= np.prod(data.shape)
    layout = students | {"item": np.asarray(data.items)} if wide else {"answer": np.arange(len(score))}

    def laid_out(right: np.ndarray) -> np.ndarray:
        if not wide:
            return right.astype(score.dtype)
        table = np.full(data.shape, np.nan, dtype=np.float32)
        table[student, item] = right
        return table

    def total(right: np.ndarray) -> np.ndarray:
        """Each student's score, plus uniform noise: only a continuous quantity has a uniform PIT."""
        noise = torch.rand(len(data), device=fit.device).cpu().numpy() - 0.5
        return np.bincount(student, right, len(data)) + noise

    def replicated(draws: Values, chains: int) -> Any:
        answers, totals = [], []
        for d in tracked(range(len(next(iter(draws.values())))), "Replicates"):
            one = {name: value[d : d + 1] for name, value in draws.items()}
            right = fit.replicate(one)[kept]
            answers.append(laid_out(right))
            if afresh := fit.problem.sample_students(one):  # a student who is left out has no fitted parameters
                right = fit.replicate(one | afresh)[kept]
            totals.append(total(right))
        tables = {"answers": np.stack(answers), TOTAL: np.stack(totals)}
        return group(tables, chains, {"answers": layout, TOTAL: students})

    observed = xr.Dataset({"answers": (list(layout), laid_out(score))}, layout)
    if not wide:
        who = "answered_by" if predictive else "student"  # totals make "student" a dimension
        names = dict(fit.model.to_long(data).drop(columns="score").rename(columns={"student": who}).items())
        observed = observed.assign_coords({name: ("answer", np.asarray(x)) for name, x in names.items()})
    if predictive:
        wanted = wanted or min(PREDICTIVE_DRAWS, max(4, DEFAULT_CELLS // observed["answers"].size))
        if wanted * observed["answers"].size > MAX_CELLS:
            raise DataError(f"{wanted:,} replicates of the answers are too large to hold. Pass fewer draws.")
    with isolated(fit.seed or 0, fit.device), torch.no_grad():
        draws, stats, chains = _draws(fit, wanted)
        pointwise, caution = _pointwise(fit, draws, counted)
        attributes |= {CAUTION: caution} if caution else {}
        groups = {"posterior": parameters(draws, chains), "observed_data": observed}
        if pointwise is not None:
            groups["log_likelihood"] = group({"answers": pointwise}, chains, {"answers": students})
        if stats:
            groups["sample_stats"] = group(stats, chains, {})
        if predictive:
            groups["posterior_predictive"] = replicated(draws, chains)
            observed[TOTAL] = xr.DataArray(total(score), students)
        if predictive and not fit.problem.extension.factors:  # a factor is part of the prior, but cannot be drawn from
            prior = fit.problem.sample_prior(wanted or PREDICTIVE_DRAWS)
            groups |= {"prior": parameters(prior, 1), "prior_predictive": replicated(prior, 1)}
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(attrs=attributes, **groups)
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attributes), **groups})
