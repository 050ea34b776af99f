"""One chain of the No-U-Turn sampler (Hoffman and Gelman, 2014; multinomial, as in Betancourt, 2017).

A chain is a generator: it yields each point whose density it needs, and is sent the value and the gradient.
Chains can so share one batched evaluation while each builds trees of its own depth. The mass is the identity.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Asking: TypeAlias = Generator[np.ndarray, tuple[float, np.ndarray], Any]
DIVERGENT = 1000.0  # an error in the energy


class State(NamedTuple):
    position: np.ndarray
    momentum: np.ndarray
    log_density: float
    gradient: np.ndarray

    @property
    def energy(self) -> float:
        return float(self.momentum.dot(self.momentum)) / 2 - self.log_density


class _Tree(NamedTuple):
    """A stretch of a trajectory, in the direction of building, with one state drawn from it."""

    first: State
    last: State
    drawn: State
    log_weight: float
    momentum: np.ndarray  # summed


def _turned(a: _Tree, b: _Tree) -> bool:
    """Whether ``a`` followed by ``b`` has turned back, as a whole or across the seam."""
    spans = [(a.momentum + b.momentum, a.first, b.last)]
    if a.first is not a.last:  # two single states have no other span
        spans += [(a.momentum + b.first.momentum, a.first, b.first), (b.momentum + a.last.momentum, a.last, b.last)]
    return any(total.dot(one.momentum) <= 0 or total.dot(other.momentum) <= 0 for total, one, other in spans)


@dataclass
class Transition:
    """One move of a chain, and its statistics."""

    random: np.random.Generator
    step_size: float
    start_energy: float = 0.0
    accepted: float = 0.0
    steps: int = 0
    depth: int = 0
    diverging: bool = False

    def run(self, state: State, max_depth: int) -> Asking:
        state = state._replace(momentum=self.random.standard_normal(len(state.position)))
        self.start_energy = state.energy
        tree, direction = _Tree(state, state, state, 0.0, state.momentum), 1
        while self.depth < max_depth:
            if self.random.random() < 0.5:
                tree, direction = tree._replace(first=tree.last, last=tree.first), -direction
            further = yield from self._build(tree.last, direction * self.step_size, self.depth)
            if further is None:
                break
            self.depth += 1
            turned, tree = _turned(tree, further), self._join(tree, further, favour_later=True)
            if turned:
                break
        return tree.drawn

    def _join(self, a: _Tree, b: _Tree, favour_later: bool) -> _Tree:
        weight = float(np.logaddexp(a.log_weight, b.log_weight))
        later = -self.random.exponential() < b.log_weight - (a.log_weight if favour_later else weight)
        return _Tree(a.first, b.last, b.drawn if later else a.drawn, weight, a.momentum + b.momentum)

    def _build(self, state: State, step: float, depth: int) -> Asking:
        """2 ** depth leapfrog steps on from ``state``; None if they turn back or diverge."""
        if depth == 0:
            momentum = state.momentum + step / 2 * state.gradient
            position = state.position + step * momentum
            value, gradient = yield position
            state = State(position, momentum + step / 2 * gradient, value, gradient)
            gain, self.steps = self.start_energy - state.energy, self.steps + 1
            if not -DIVERGENT < gain < math.inf:
                self.diverging = True
                return None
            self.accepted += math.exp(min(gain, 0))
            return _Tree(state, state, state, gain, state.momentum)
        a = yield from self._build(state, step, depth - 1)
        b = None if a is None else (yield from self._build(a.last, step, depth - 1))
        return None if b is None or _turned(a, b) else self._join(a, b, favour_later=False)


def chain(
    position: np.ndarray,
    n: int,
    step_size: float,
    aim: float | None,
    max_depth: int,
    random: np.random.Generator,
    tick: Callable[[], None],
) -> Asking:
    """``n`` transitions, with a ``tick`` after each. Given an ``aim`` for the acceptance rate, the step size adapts.

    Returns the positions (n, D), each statistic (n,), and the step size to go on with.
    """
    value, gradient = yield position
    state, positions, rows = State(position, position, value, gradient), [], []
    centre, error, average = math.log(2 * step_size), 0.0, math.log(step_size)
    for t in range(1, n + 1):
        move = Transition(random, step_size)
        state = yield from move.run(state, max_depth)
        rate = move.accepted / move.steps
        positions.append(state.position)
        rows.append((state.log_density, state.energy, rate, step_size, move.steps, move.depth, move.diverging))
        tick()
        if aim is not None:  # dual averaging
            error += (aim - rate - error) / (t + 10)
            step_size = math.exp(centre - 10 * math.sqrt(t) * error)
            average += (math.log(step_size) - average) * t**-0.75
    names = ("lp", "energy", "acceptance_rate", "step_size", "n_steps", "tree_depth", "diverging")
    stats = {name: np.array(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}
    return np.stack(positions), stats, math.exp(average)
