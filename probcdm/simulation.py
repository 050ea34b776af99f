"""Students drawn from a model or a fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from probcdm.data import Responses
from probcdm.data.labels import listed
from probcdm.errors import DataError
from probcdm.fitting import result
from probcdm.inference import Estimate
from probcdm.models import Model, Transition
from probcdm.models.base import BoundModel
from probcdm.program.priors import Dependent, draw
from probcdm.program.sites import Values
from probcdm.result.base import Fit
from probcdm.runtime import isolated, usable
from probcdm.scenario import Scenario
from probcdm.settings import at_least


@dataclass(frozen=True)
class Simulation:
    """Simulated answers, and the truth behind them.

    Attributes
    ----------
    responses : Responses
    mastery : pandas.DataFrame or None
        The true states: 0 or 1 under an LCDM, and degrees under HierCDF.
    parameters : dict of numpy.ndarray
        The true value of each site of the program.
    truth : Fit
        A fit that holds the true parameters, for tables such as ``item_probabilities()``.
    history : pandas.DataFrame or None
        Under a Transition, the true states by occasion and student. ``mastery`` is its last occasion.
    """

    responses: Responses
    mastery: pd.DataFrame | None
    parameters: dict[str, np.ndarray]
    truth: Any
    history: pd.DataFrame | None = None


def _blank(model: Model, source: Fit | None, students: int | Responses | None, occasions: int | None) -> Responses:
    """The students, each with a mark on the items that they will answer."""
    if isinstance(students, Responses):
        if occasions is not None:
            raise DataError("Responses lend their own occasions. Leave out occasions=.")
        data = model.qmatrix.read(students)
        return model.counted(data) if model.temporal else data
    fitted = 0 if source is None else len(source.data)
    n = (fitted or 2000) if students is None else students
    if not isinstance(n, int | np.integer) or n < 1:
        raise DataError(f"students must be a positive whole number or Responses, not {students!r}.")
    labels = None
    if occasions is not None:
        if source is not None or not isinstance(model, Transition):
            raise DataError("Only a Transition that is not yet fitted takes occasions=. Leave it out.")
        at_least(2).require("occasions", occasions)
        labels = pd.Index(np.arange(1, occasions + 1)).astype(str)
    return model.blank(n, labels) if source is None else source.blank(n)


def _true_values(problem: BoundModel, source: Fit | None, parameters: Mapping[str, Any] | str | None) -> Values:
    """One draw of every site."""
    if source is not None:
        values = source.values_for(problem)
    elif problem.extension.factors:
        raise DataError("A model's factors cannot be drawn from. Simulate from its fit, or from model.unextended.")
    else:
        values = problem.sample_prior(1) if parameters == "prior" else problem.typical()
    chosen, priors = parameters if isinstance(parameters, Mapping) else {}, problem.priors | problem.extension.priors
    for name, given in chosen.items():
        if name not in values:
            raise DataError(f"The model has no parameter {name!r}; it has {listed(values, 20)}.")
        value = torch.as_tensor(np.array(given), dtype=values[name].dtype, device=problem.device)
        value = value.expand_as(values[name][0]) if value.shape == values[name].shape[2:] != () else value  # by group
        if value.shape != values[name].shape[1:] or not priors[name].support.check(value).all():
            raise DataError(f"{name!r} must have the shape {tuple(values[name].shape[1:])}, and lie in its support.")
        values[name] = value[None]
    moved, own = set(chosen), problem.student_sites
    for name, prior in priors.items():  # a site whose prior reads a changed one follows it
        if name not in moved and isinstance(prior, Dependent) and moved & prior.parents.keys():
            moved.add(name)
            values[name] = (problem.sample_students(values) if name in own else draw({name: prior}, (1,), values))[name]
    return values


def simulate(
    model_or_fit: Model | Fit,
    students: int | Responses | None = None,
    seed: int | None = 0,
    *,
    parameters: Mapping[str, Any] | str | None = None,
    occasions: int | None = None,
    prevalence: Any = None,
    correlation: float | None = None,
    guess: Any = None,
    slip: Any = None,
    device: str | torch.device = "cpu",
) -> Simulation:
    """Draw new students and their answers.

    Parameters
    ----------
    model_or_fit : Model or Fit
        A fit supplies one of its draws. An LCDM alone gets typical items, with guess and slip from 0.05 to
        0.3, and attributes that go together (a network's come from its prior). Any other model is drawn from
        its prior.
    students : int or Responses, optional
        How many, each answering every item or, under Tracing, practising: by default 2,000, or as many as the fit
        has. Responses lend their students, groups, weights and pattern of missing answers.
    seed : int or None
    parameters : mapping or "prior", optional
        True values for some sites of the program, as in ``Simulation.parameters``; or "prior", to draw an
        LCDM's from its prior.
    occasions : int, optional
        For a Transition: how many, by default two. Its students gain about a third of what they lack in each
        interval, and lose an eighth of what they hold.
    prevalence, guess, slip : float, sequence or mapping, optional
        For an LCDM, in place of ``parameters``: for all attributes or items, or for each. Once any of these four is
        given, the others are 0.5, 0.2 and 0.1. An item's attributes count alike, under its rule.
    correlation : float, optional
        The tetrachoric correlation of every two attributes, before a hierarchy rules patterns out; likewise 0.5.
    device : str or torch.device

    Returns
    -------
    Simulation
    """
    source = model_or_fit if isinstance(model_or_fit, Fit) else None
    model = model_or_fit if source is None else source.model
    if not isinstance(model, Model):
        raise DataError(f"simulate takes a model or a fit, not {type(model).__name__}.")
    if isinstance(parameters, str) and (parameters != "prior" or source):
        raise DataError("parameters must be a mapping or, with a model, 'prior'.")
    words = {"prevalence": prevalence, "correlation": correlation, "guess": guess, "slip": slip}
    if words := {name: given for name, given in words.items() if given is not None}:
        if source is not None or parameters is not None:
            raise DataError(f"A fit, or parameters=, already says what {listed(words)} would. Pass a model alone.")
        model, parameters = Scenario(**words).truth(model)
    where, blank = usable(device), _blank(model, source, students, occasions)
    if source is None and blank.coding is not None:
        model = model.suited(blank)
    with isolated(seed, where), torch.no_grad():
        problem = model.unfolded(blank, where)
        values = _true_values(problem, source, parameters)
        right, states = problem.simulate(values)
    given, coding = model.qmatrix.folded(right, model.triples(blank)[1])
    blank = replace(blank, coding=coding, notes=())
    if model.temporal:
        responses = blank.with_log(replace(blank.log(), right=given > 0, mark=None if coding is None else given))
    else:
        marks = sparse.csr_array((given, blank.marks.indices.copy(), blank.marks.indptr.copy()), blank.shape)
        responses = replace(blank, marks=marks, attempts=None)
    index, columns = responses.students.rename("student"), model.qmatrix.attributes
    history = None
    if states is not None and states.ndim == 3:
        sittings = pd.MultiIndex.from_product([responses.occasions, index], names=["occasion", "student"])
        history, states = pd.DataFrame(np.concatenate(states.swapaxes(0, 1)), sittings, columns), states[:, -1]
    data = model.qmatrix.encoded(responses, model.temporal)
    return Simulation(
        responses,
        None if states is None else pd.DataFrame(states, index, columns),
        {name: value[0].cpu().numpy().copy() for name, value in values.items()},
        result(model, data, Estimate(values, method="true values"), True, seed, where),
        history,
    )
