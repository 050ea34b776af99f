"""What an engine may ask of a model, and what it gives back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias, runtime_checkable

import torch
from torch import Tensor

Values: TypeAlias = dict[str, Tensor]


class Problem(Protocol):
    """A model bound to data on a device."""

    device: torch.device
    n_students: int

    def program(self) -> Any:
        """The Pyro program, with no arguments."""


class Part(Protocol):
    """Parameters whose expected log-likelihood depends on one table of counts."""

    structural: bool  # of the population, rather than of items
    exact: bool  # one call of `maximise` reaches the maximum
    conjugate: bool  # it has `draw`

    @property
    def priors(self) -> Mapping[str, Any]: ...

    def expected_log_likelihood(self, values: Values, counts: Tensor) -> Tensor: ...

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values | None: ...

    def draw(self, values: Values, counts: Tensor) -> Values:
        """New values, by a move that keeps their posterior given these counts."""


@runtime_checkable
class LatentClassProblem(Problem, Protocol):
    """A problem with an E-step. Values have one leading dimension, of particles."""

    @property
    def priors(self) -> Mapping[str, Any]: ...

    @property
    def parts(self) -> Sequence[Part]: ...

    @property
    def cost(self) -> int:
        """The cells that one E-step of one particle works through."""

    def expect(self, values: Values, rough: bool = False) -> tuple[Tensor, list[Tensor]]:
        """The log-likelihood and each part's expected counts; ``rough`` allows single precision."""

    def plausible_counts(self, n: int) -> list[Tensor]:
        """Counts for each part from which to start ``n`` particles. Only the first is not random."""


@runtime_checkable
class StudentProblem(Problem, Protocol):
    """A problem with parameters for each student, declared in a plate called "students"."""

    def batch(self, students: Tensor) -> Any:
        """The program for these students alone, unscaled. A student may appear more than once."""

    def start(self) -> Values:
        """Starting values of the parameters that all students share."""


@dataclass
class Estimate:
    """An engine's answer.

    Attributes
    ----------
    draws : dict of Tensor
        For each latent site, values with a leading dimension of draws. A point estimate is one draw.
    converged : bool
        Whether the engine met its stopping rule.
    method : str
        What ran, in a few words.
    spread : dict of Tensor
        For a site given as one draw of means, independent normal standard deviations around them.
    chains : int
        The draws are this many equally long Markov chains, one after another.
    stats : dict of Tensor
        Sampler statistics, one value for each draw.
    history : list of float
        The objective as the engine went.
    info : dict
        Further facts, fit for JSON. "advice" says what to do when not converged.
    """

    draws: Values
    converged: bool = True
    method: str = ""
    spread: Values = field(default_factory=dict)
    chains: int = 1
    stats: Values = field(default_factory=dict)
    history: list[float] = field(default_factory=list)
    info: dict[str, Any] = field(default_factory=dict)


@runtime_checkable
class Engine(Protocol):
    """Anything with this method can be passed as ``engine=``. Torch's generator is seeded for the call."""

    def run(self, problem: Any, prior: bool) -> Estimate:
        """Estimate the problem's latent sites; with ``prior=False``, by maximum likelihood."""


class Unsuited(ValueError):
    """An engine cannot work on this problem."""


def require(engine: Any, problem: Any, prior: bool) -> None:
    """Raise the engine's ``refusal`` of this problem, if it has one."""
    if reason := engine.refusal(problem, prior):
        raise Unsuited(reason)


def too_laborious(problem: Any) -> str | None:
    """The refusal of engines that take thousands of E-steps, by a problem that says it cannot afford them."""
    if getattr(problem, "laborious", False):
        return f"it takes thousands of E-steps, and each works through {problem.cost:,} cells"
    return None
