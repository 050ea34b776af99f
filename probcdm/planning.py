"""The accuracy to expect of a test, before anyone sits it."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data import read_qmatrix
from probcdm.data.labels import listed
from probcdm.errors import ConvergenceWarning, DataError
from probcdm.fitting import fit
from probcdm.models import LCDM
from probcdm.parallel import each
from probcdm.scenario import Scenario
from probcdm.settings import COUNT, at_least
from probcdm.simulation import simulate

JUDGED = 2000  # new students on whom each fit is judged


def _run(scenario: Scenario, task: tuple[LCDM, int, int]) -> dict[str, float]:
    model, students, seed = task
    full, parameters = scenario.truth(model)
    drawn = simulate(full, students + JUDGED, seed, parameters=parameters)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = fit(model, drawn.responses.take(np.arange(students)), progress=False)
    new, states = drawn.responses.take(students + np.arange(JUDGED)), np.asarray(drawn.mastery)[students:] == 1
    right, at_best = ((own.mastery(new).to_numpy() > 0.5) == states for own in (fitted, drawn.truth))
    error = fitted.mean_mastery().to_numpy() - drawn.truth.class_probabilities().to_numpy() @ full.patterns
    return {
        "accuracy": right.mean(),
        "weakest": right.mean(axis=0).min(),
        "whole_pattern": right.all(axis=1).mean(),
        "at_best": at_best.mean(),
        "prevalence_error": np.square(error).mean(),
    }


def plan(
    q: Any,
    students: int | Sequence[int],
    items: int | Sequence[int] | None = None,
    *,
    rule: Any = "lcdm",
    hierarchy: Any = None,
    runs: int = 10,
    seed: int | None = 0,
    jobs: int | None = None,
    **words: Any,
) -> pd.DataFrame:
    """Simulate tests of some lengths with some numbers of students, fit each by default, and judge the diagnoses.

    Parameters
    ----------
    q : int, QMatrix, or anything that ``read_qmatrix`` takes
        A number of attributes, each with items to itself; or the rows to take in turn, until the test is long enough.
    students, items : int or sequence of int
        By default the test has the Q-matrix's items.
    rule, hierarchy
        As for :class:`~probcdm.LCDM`.
    runs : int
        Samples for each row of the result.
    seed, jobs : int, optional
        The seed, and the number of processes.
    **words
        ``prevalence``, ``correlation``, ``guess`` and ``slip``, as for :func:`simulate`.

    Returns
    -------
    pandas.DataFrame
        By items and students: the ``accuracy`` of calls of mastery at one half, with its Monte Carlo ``se``; that of
        the ``weakest`` attribute and of the ``whole_pattern``; the accuracy ``at_best``, with the true parameters; and
        the root mean squared ``prevalence_error``. They assume that the model and the Q-matrix are right.
    """
    if unknown := words.keys() - vars(Scenario()).keys():
        raise DataError(f"plan has no argument {listed(unknown)}. It takes {listed(vars(Scenario()))}.")
    if isinstance(q, int | np.integer):
        COUNT.require("The number of attributes", q)
        if items is None:
            raise DataError("With a number of attributes, say how many items= the test has.")
        q = pd.DataFrame(np.eye(int(q), dtype=np.int8), columns=[f"A{k + 1}" for k in range(q)])
    q, scenario = read_qmatrix(q), Scenario(**words)
    lengths, sizes = (np.ravel(own).tolist() for own in (len(q.items) if items is None else items, students))
    for name, least, given in (("items", 1, lengths), ("students", 2, sizes), ("runs", 2, [runs])):
        for own in given or [None]:
            at_least(least).require(name, own)
    whole = LCDM(q, rule, hierarchy=hierarchy)
    models = {n: whole if n == len(q.items) else _of_length(whole, n) for n in lengths}
    for model in models.values():
        scenario.truth(model)
    cells = list(product(models, dict.fromkeys(sizes), np.random.SeedSequence(seed).generate_state(runs).tolist()))
    found = each(partial(_run, scenario), [(models[n], *rest) for n, *rest in cells], jobs, "Planning")
    index = pd.MultiIndex.from_tuples(cells, names=["items", "students", None])
    grouped = pd.DataFrame(found, index).groupby(level=[0, 1])
    table = grouped.mean()
    table.insert(1, "se", grouped["accuracy"].sem())
    return table.assign(prevalence_error=np.sqrt(table["prevalence_error"]))


def _of_length(model: LCDM, n: int) -> LCDM:
    order = np.arange(n) % len(model.item_rules)
    rows = model.qmatrix.to_frame().iloc[order].reset_index(drop=True)
    if len(unmeasured := rows.columns[~rows.any()]):
        raise DataError(f"The first {n} rows of the Q-matrix leave out {listed(unmeasured)}. Plan more items.")
    return LCDM(rows, [model.item_rules[j] for j in order], hierarchy=model.hierarchy)
