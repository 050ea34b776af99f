"""The tracing model's equations bound to a log on a device, and the prior that is learnt from it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probcdm.data import Responses
from probcdm.marginal.chains.beliefs import MASTERED, Graph
from probcdm.marginal.chains.filtering import Filter, Rates
from probcdm.models.base import BoundModel
from probcdm.models.temporal.tracing.equations import SPREAD, Equations
from probcdm.models.temporal.tracing.timeline import Played, Timeline
from probcdm.numerics import lbfgs
from probcdm.program.extension import Extension
from probcdm.program.priors import draw, log_prior
from probcdm.program.sites import Values, n_draws
from probcdm.program.unconstrained import Unconstrained
from probcdm.progress import progress_bar

ROUNDS, STEPS, PROBES = 2, 12, 6  # of the pilot fit
RESUMED_PROBES = 4
OUTGROWN = 1.2  # times the answers that an earlier prior was learnt from: beyond, the fit is cold
PILOT_ANSWERS, PILOT_STUDENTS = 80, 50  # the least for each parameter, and in all
SPREAD_WORTH = 2  # attributes or items that SPREAD counts for
MOST_DRAWS = 64  # that a mean is taken over


class Pass:
    """The filter on some entries, with the tables that they need."""

    def __init__(self, equations: Equations, graph: Graph, played: Played) -> None:
        (item, met), entries = np.divmod(played.cases, 2), played.entries
        case, distinct = pd.factorize(2 * equations.kind[item] + met * equations.on.item_effects)
        self.equations, self.asked = equations, played.asked
        self.filter = Filter(graph, entries._replace(case=case[entries.case]))
        self.kind, self.met = (torch.as_tensor(x, device=equations.zero.device) for x in np.divmod(distinct, 2))
        self.gaps = equations.zero.new_tensor(self.filter.gaps)

    def rates(self, values: Values) -> Rates:
        return self.equations.rates(values, self.kind, self.met, self.gaps)

    @torch.no_grad()
    def mean(self, draws: Values) -> np.ndarray:
        """The filter's results, averaged over draws."""
        first, *others = some_draws(draws)
        total = self.filter.results(self.rates(first))
        for values in others:
            total += self.filter.results(self.rates(values))
        return np.divide(total, 1 + len(others), out=total)


def one(draws: Values, d: int) -> Values:
    return {name: value[d].double() for name, value in draws.items()}


def some_draws(draws: Values) -> list[Values]:
    """Those that a mean is taken over."""
    return [one(draws, d) for d in range(0, n_draws(draws), -(-n_draws(draws) // MOST_DRAWS))]


class BoundEquations(BoundModel):
    """The answers lie in the timeline's order."""

    def __init__(
        self,
        equations: Equations,
        graph: Graph,
        extensions: Sequence[Callable[[Any], Any]],
        data: Responses,
        timeline: Timeline,
    ) -> None:
        super().__init__(data, equations.zero.device)
        self.equations, self.graph, self.timeline, self.n_answers = equations, graph, timeline, len(timeline)
        self.weights = np.ones(len(data)) if data.weights is None else data.weights
        counted = self.weights[(np.diff(timeline.starts) > 0) & (self.weights > 0)]
        self.weights = self.weights / (counted.mean() if len(counted) else 1)
        self.weight = self.weights[timeline.student]
        self.answers = Pass(equations, graph, timeline.played())
        self.scores = equations.zero.new_tensor(timeline.right)
        self.hold({})
        self.extension = Extension(extensions, self.priors, equations.zero)
        self._start = self._centres()

    def _centres(self) -> Values:
        return {name: prior.mean for name, prior in self.priors.items()}

    def hold(self, learnt: Values) -> None:
        self.priors = self.equations.priors(learnt)

    def start(self) -> Values:
        return dict(self._start)

    def cold_start(self) -> Values:
        return {name: value[None] for name, value in self._centres().items()}

    def resume(self, values: Values, spread: Values, learnt: Values) -> None:
        if self.n_answers <= OUTGROWN * learnt.get("answers", 0):
            self.resumed, self._start = True, one(values, 0)
            self._earlier = learnt

    def information(self, at: Values | None = None) -> Values:
        own = self._information if at is None else self._probed(at, 0)
        return {name: own[name] + 1 / prior.variance for name, prior in self.priors.items()}

    @cached_property
    def _information(self) -> Values:
        return self._probed(self._start, 0)

    def _probed(self, at: Values, seed: int) -> Values:
        """The diagonal of the Fisher information: the mean square of gradients under random signs."""
        space, log, random = Unconstrained(self.priors), self.answers.filter, np.random.default_rng(seed)
        z = space.point({name: value[None] for name, value in at.items()})[0]
        chance = log.likelihoods(log.results(self.answers.rates(at)))
        size = np.sqrt(self.weight * chance / (1 - chance))

        def signed(z: Tensor) -> Tensor:
            return log.log_likelihood(self.answers.rates(space.values(z)), size * random.choice([-1, 1], len(size)))

        probes = range(RESUMED_PROBES if self.resumed else PROBES)
        return space.values(torch.stack([lbfgs.value_and_gradient(signed, z)[1] ** 2 for _ in probes]).mean(0))

    def learn(self) -> Values:
        if self.resumed:
            self.hold(learnt := self._earlier | self._share_right())
            return learnt
        return self._pilot() | {"answers": self.scores.new_tensor(self.n_answers)}

    def _pilot(self) -> Values:
        """From some of the students, if they have answers enough for every parameter."""
        counted = np.flatnonzero(self.weights * np.diff(self.timeline.starts))
        every = min(self.n_answers // (PILOT_ANSWERS * self.size), len(counted) // PILOT_STUDENTS)
        if every < 2:
            return self._learn()
        some = self.data.take(counted[::every])
        timeline = Timeline(some, self.timeline.q, self.timeline.timed)
        pilot = BoundEquations(self.equations, self.graph, (), some, timeline)
        self.hold(learnt := pilot._learn())
        self._start, self._information = pilot._start, {name: every * own for name, own in pilot._information.items()}
        return learnt

    def _share_right(self) -> Values:
        return {"share_right": self.scores @ self.scores.new_tensor(self.weight / self.weight.sum())}

    @torch.no_grad()
    def _spreads(self) -> Values:
        """By MacKay's rule: the squared deviations, over the number of them that the answers determine."""
        found, information = {}, self.information()
        for name in self.equations.learnable:
            determined = (self._information[name] / information[name]).sum()
            squares = self._start[name].square().sum() + SPREAD_WORTH * SPREAD**2
            found[f"{name}_spread"] = (squares / (determined + SPREAD_WORTH)).sqrt()
        return found

    @torch.no_grad()
    def _learn(self) -> Values:
        space, learnt = Unconstrained(self.priors), self._share_right()
        self.hold(learnt)
        self._start = self._centres()

        def flat(values: Values) -> Tensor:
            return space.point({name: value[None] for name, value in values.items()})

        with progress_bar("Learning the prior", ROUNDS * (STEPS + 1)) as bar:

            def objective(z: Tensor) -> Tensor:
                values = space.values(z[0])
                bar.update()
                found = self.answers.filter.log_likelihood(self.answers.rates(values), self.weight)
                return (found + log_prior(self.priors, values))[None]

            for turn in range(ROUNDS):
                z = lbfgs.maximise_scaled(objective, flat(self._start), flat(self.information()), STEPS, 0)[0]
                self._start = space.values(z[0])
                new = self._probed(self._start, 1 + turn)
                self._information = {name: own.lerp(self._information[name], 0.4) for name, own in new.items()}
                self.hold(learnt := learnt | self._spreads())
        return learnt

    def sample_prior(self, n: int) -> Values:
        return draw(self.priors | self.extension.priors, (n,), {})

    def typical(self) -> Values:
        """The priors' centres, with attributes and items that differ a little."""
        drawn = self.sample_prior(1)
        return drawn | {
            name: drawn[name] * 0.7 if name in self.equations.pooled else prior.mean[None]
            for name, prior in self.priors.items()
        }

    @cached_property
    def _to_the_end(self) -> Pass:
        return Pass(self.equations, self.graph, self.timeline.at_end(MASTERED))

    def simulate(self, values: Values) -> tuple[np.ndarray, np.ndarray]:
        log = self._to_the_end.filter
        right, mastered = log.draw(self._to_the_end.rates(one(values, 0)))
        return self.timeline.in_log_order(right[log.entries.item >= 0]), mastered.astype(np.int64)
