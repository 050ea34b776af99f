"""One EM step for a batch of particles, and what engines that work on counts need of a program."""

from __future__ import annotations

from torch import Tensor

from probcdm.inference.em.search import Search
from probcdm.inference.protocols import LatentClassProblem, Problem, Unsuited
from probcdm.program.priors import Priors, log_prior
from probcdm.program.sites import ANSWERS, Values, outline


def latent_class(problem: Problem) -> LatentClassProblem:
    if not isinstance(problem, LatentClassProblem):
        raise Unsuited("it needs an E-step, which this model does not have")
    return problem


def traced_priors(problem: LatentClassProblem) -> Priors:
    """The priors of a program that holds nothing but the parts and the answers."""
    sites = outline(problem.program, problem.device)
    if unseen := [repr(name) for name in sites if name not in problem.priors and name != ANSWERS]:
        raise Unsuited(f"it works on counts, and cannot see the program's {', '.join(unseen)}")
    return {name: site["fn"] for name, site in sites.items() if name != ANSWERS}


class EMStep:
    """The EM map of a problem, on points of its search space.

    With ``as_start`` it takes the parts alone, whatever else the program holds: another engine goes on from there.
    """

    def __init__(self, problem: LatentClassProblem, prior: bool, as_start: bool = False) -> None:
        self.problem, self.prior = problem, prior
        self.priors = problem.priors if as_start else traced_priors(problem)
        self.space = Search(self.priors)

    def objective(self, values: Values, log_likelihood: Tensor) -> Tensor:
        if not self.prior:
            return log_likelihood
        return log_likelihood + log_prior(self.priors, values) + self.problem.tilt(values)

    def __call__(self, x: Tensor, moved: bool = False, float32: bool = False) -> tuple[Tensor, Tensor]:
        """The objective (P,) at ``x`` (P, D), and the next points."""
        values, log_likelihood, onward = self._step(x, moved, float32)
        return self.objective(values, log_likelihood), onward

    def landed(self, x: Tensor, float32: bool) -> Tensor:
        """The next points from points that may have left the supports, where the objective means nothing."""
        return self._step(x, True, float32)[2]

    def _step(
        self, x: Tensor, moved: bool, float32: bool, weight: Tensor | None = None
    ) -> tuple[Values, Tensor, Tensor]:
        """The values at ``x``, their log-likelihood under any other weights (P, students), and the next points."""
        values = self.space.values(x, moved)
        log_likelihood, counts = self.problem.expect(values, float32, weight)
        found: Values = {}
        for part, own in zip(self.problem.parts, counts, strict=True):
            found |= part.maximise(values, own, self.prior)
        return values, log_likelihood, self.space.point(found)

    def starts(self, n: int) -> Tensor:
        """(n, D): the first is the usual start, and the rest are random."""
        return self.space.point(self.problem.starts(n))
