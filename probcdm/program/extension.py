"""A user's addition to a program, compiled to priors and factors that take any batch of particles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from probcdm.data.labels import listed
from probcdm.errors import DataError
from probcdm.program.priors import Dependent, Priors, Watched, anywhere, dependent, given, sample, whole
from probcdm.program.sites import ANSWERS, STUDENTS, Site, Values, site_log_prob
from probcdm.runtime import isolated

TRIES = 4


class Extension:
    """What ``model.extended`` adds. The user's functions always see one set of values, never a batch.

    Attributes
    ----------
    priors, factors : dict
        The latent sites that they add, and the observed ones.
    reads : set of str
        The model's sites that they use.
    """

    def __init__(self, functions: Sequence[Callable[[Any], Any]], priors: Priors, like: Tensor) -> None:
        self.functions, self.like = functions, like
        self.priors: Priors = {}
        self.factors: Priors = {}
        self.reads: set[str] = set()
        self._examples: Values = {}  # stand in for its own later sites
        if functions:
            with isolated(0, like.device), torch.no_grad():
                self._compile([{name: anywhere(p, like) for name, p in priors.items()} for _ in range(TRIES)])

    def _run(self, values: Any) -> dict[str, Site]:
        own = self._examples | {name: values[name] for name in self._examples if name in values}
        with poutine.block(), poutine.trace() as run, poutine.condition(data=own):
            for function in self.functions:
                function(values)
        nodes = run.trace.nodes
        if learnt := [name for name, site in nodes.items() if site["type"] == "param"]:
            raise DataError(f"No engine fits pyro.param {listed(learnt)}. Give it a prior, with pyro.sample.")
        return {
            name: site
            for name, site in nodes.items()
            if site["type"] == "sample" and not site_is_subsample(site) and not site["infer"].get("_deterministic")
        }

    def _compile(self, tries: list[Values]) -> None:
        try:
            runs = [self._run(Watched(values, self.reads)) for values in tries]
        except KeyError as error:
            raise DataError(f"The extension reads {error}, but the sites are {listed(tries[0], 30)}.") from error
        self._names = list(runs[0])
        if not self._names:
            raise DataError("The extension adds no site, and what it returns is not used. Call pyro.factor in it.")
        if taken := [name for name in self._names if name in {*tries[0], ANSWERS, STUDENTS}]:
            raise DataError(f"The model already has the site {listed(taken)}. Give the extension's another name.")
        for run in runs:
            self._check(run)
        latent = {name: site for name, site in runs[0].items() if not site["is_observed"]}
        self._examples = {
            name: anywhere(whole(name, site["fn"], self.like.device), self.like) for name, site in latent.items()
        }
        tries = [{name: value for name, value in values.items() if name in self.reads} for values in tries]
        for name, site in latent.items():
            if site["mask"] is not None or torch.is_tensor(site["scale"]) or site["scale"] != 1:
                raise DataError(f"The extension scales or masks the prior of {name!r}. Use pyro.factor for that.")
            self.priors[name] = dependent(name, partial(self._prior, name), tries, self.like, vmap=False)
            tries = [values | {name: anywhere(self.priors[name], self.like)} for values in tries]
        parents = {name: value.shape for name, value in tries[0].items()}
        for name in (name for name in self._names if name not in latent):
            self.factors[name] = Dependent(partial(self._factor, name), parents, self._factor(name, tries[0]), False)

    def _check(self, run: dict[str, Site]) -> dict[str, Site]:
        if list(run) != self._names:
            raise DataError("The extension's sites change with the values. Always add the same ones: use torch.where.")
        return run

    def _prior(self, name: str, values: Any) -> Any:
        return self._check(self._run(dict(values)))[name]["fn"]

    def _factor(self, name: str, values: Values) -> Any:
        return dist.Unit(site_log_prob(self._check(self._run(values))[name]).sum())

    def __call__(self, values: Values, share: float = 1.0) -> Values:
        """Its statements in the program; ``share`` of each factor counts. Its latent sites join ``values``."""
        values = sample(self.priors, values)
        for name, factor in self.factors.items():
            with poutine.scale(scale=share):
                pyro.sample(name, given(factor, values), obs=self.like.new_empty(0), infer={"is_auxiliary": True})
        return values
