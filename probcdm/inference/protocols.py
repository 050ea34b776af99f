"""What an engine may ask of a model, and what it gives back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from probcdm.errors import DataError
from probcdm.program.parts import BoundPart
from probcdm.program.priors import Priors, spreads
from probcdm.program.sites import Values


class Problem(Protocol):
    """A model bound to data on a device."""

    device: torch.device
    n_students: int

    def program(self) -> Any:
        """The Pyro program, with no arguments."""


@runtime_checkable
class SizedProblem(Problem, Protocol):
    @property
    def size(self) -> int:
        """How many free numbers the program samples."""


@runtime_checkable
class LatentClassProblem(SizedProblem, Protocol):
    """A problem with an E-step. Values have one leading dimension, of particles."""

    priors: Priors  # of the parts
    n_answers: int
    listed: bool  # its patterns are enumerated
    resumed: bool  # its first start is where an earlier fit ended
    free_moves: bool  # without the prior, it has a free table of moves from pattern to pattern
    monotone: bool
    weighted: bool
    weights: np.ndarray  # of the students

    @property
    def parts(self) -> Sequence[BoundPart]: ...

    @property
    def cost(self) -> int:
        """The cells that one E-step of one particle works through."""

    @property
    def laborious(self) -> bool:
        """Whether thousands of E-steps are out of reach."""

    def expect(
        self, values: Values, float32: bool = False, weight: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """The log-likelihood and each part's expected counts. ``weight`` (P, students) replaces the students' own."""

    def impute(self, values: Values) -> tuple[Tensor, list[Tensor]]:
        """As :meth:`expect`, but every student's pattern is drawn from its posterior."""

    def mastery(self, values: Values, most: int) -> Tensor:
        """(students, K) averaged over the particles, for up to ``most`` students spread evenly."""

    def tilt(self, values: Values) -> Tensor | float:
        """(P,) what the search for a mode adds to the log-prior."""

    def starts(self, n: int) -> Values:
        """Values of the parts from which to start ``n`` particles. Only the first is not random."""


@runtime_checkable
class StudentProblem(SizedProblem, Protocol):
    """A problem with parameters for each student, declared in a plate called "students"."""

    pooled: bool  # they are drawn from a population, rather than free
    width: int  # the most numbers that one table of the program holds for a student
    separable: bool  # nothing ties students together but the shared sites, so `batch` works

    def batch(self, students: Tensor) -> Any:
        """The program for these students alone, unscaled. One may appear twice. A list on the CPU saves a wait."""

    def start(self) -> Values:
        """Starting values of some of the parameters that all students share."""

    def earlier_students(self) -> tuple[Values, Values] | None:
        """If it starts where an earlier fit ended: the means and standard deviations of the students' own."""


@runtime_checkable
class FilteredProblem(SizedProblem, Protocol):
    """A problem whose likelihood is a product of forecasts. It has a gradient, but no E-step."""

    n_answers: int
    resumed: bool  # it starts where an earlier fit ended

    def start(self) -> Values:
        """One value of each of the model's own sites."""

    def information(self, at: Values | None = None) -> Values:
        """Roughly the diagonal of the posterior's precision, in unconstrained coordinates: here, or at the start."""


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
    variational : bool
        The draws are independent, from an approximation to the posterior.
    learnt : dict of Tensor
        The prior that was learnt before the engine ran. :func:`probcdm.fit` fills it in.
    """

    draws: Values
    converged: bool = True
    method: str = ""
    spread: Values = field(default_factory=dict)
    chains: int = 1
    stats: Values = field(default_factory=dict)
    history: list[float] = field(default_factory=list)
    info: dict[str, Any] = field(default_factory=dict)
    variational: bool = False
    learnt: Values = field(default_factory=dict)

    @classmethod
    def of_nothing(cls) -> Estimate:
        """For a model without parameters."""
        return cls({}, method="nothing to estimate")


@runtime_checkable
class Engine(Protocol):
    """Anything with this method can be passed as ``engine=``. Torch's generator is seeded for the call."""

    def run(self, problem: Problem, prior: bool) -> Estimate:
        """Estimate the problem's latent sites; with ``prior=False``, by maximum likelihood."""


class Unsuited(DataError):
    """An engine cannot work on this problem. The message is a reason, such as "it needs an E-step"."""


class CheckedEngine(Engine, Protocol):
    def check(self, problem: Problem, prior: bool) -> object:
        """Raise :class:`Unsuited` if ``run`` would."""


def suits(engine: CheckedEngine, problem: Problem, prior: bool) -> bool:
    try:
        engine.check(problem, prior)
    except Unsuited:
        return False
    return True


def require_peak(problem: LatentClassProblem, prior: bool) -> None:
    if prior and (found := spreads(problem.priors)):
        raise Unsuited(f"it searches every parameter, and the spread {found[0]!r} would collapse to zero")


def require_prior(prior: bool) -> None:
    if not prior:
        raise Unsuited("a posterior needs the prior")


def require_affordable(problem: Problem) -> None:
    """For engines that take thousands of E-steps."""
    if isinstance(problem, LatentClassProblem) and problem.laborious:
        raise Unsuited(f"it takes thousands of E-steps, and each works through {problem.cost:,} cells")


def checked_start(start: Values, priors: Priors, device: torch.device, whole: bool = False) -> Values:
    """An engine's ``start``, in float64 on this device. With ``whole``, it must have all of these sites."""
    for name in priors.keys() | start.keys() if whole else start:
        if name not in priors or name not in start or start[name].shape[1:] != priors[name].shape():
            shapes = {site: ("draws", *prior.shape()) for site, prior in priors.items()}
            raise DataError(f"start does not suit this model at {name!r}. Give draws of the shapes {shapes}.")
    return {name: value.to(device, torch.float64) for name, value in start.items()}
