"""A program's log-density over all of real space, its peak, and the normal that fits there."""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from probcdm.errors import DataError
from probcdm.inference.em.pso import PSOEM
from probcdm.inference.em.step import EMStep
from probcdm.inference.protocols import FilteredProblem, LatentClassProblem, Problem, StudentProblem, checked_start
from probcdm.numerics import lanczos, lbfgs
from probcdm.program.priors import centres, spreads
from probcdm.program.sites import Values, log_joint, outline, sample_sites
from probcdm.program.unconstrained import Unconstrained
from probcdm.progress import progress_bar, tracked

MAX_DENSE = 1500  # beyond this many parameters, correlations are not kept
INSIDE = 4.0  # a start on a boundary is pulled in to this coordinate
SKETCH, LANCZOS = 24, 30  # draws that stand for a large normal, and the gradients that each takes
LONG = 100_000  # answers, beyond which half as many draws must do
PROBES = 8  # half of them from an earlier fit
FLOOR_STUDENTS, FLOOR_MOST = 500, 20  # for each unit that is added to the probes' estimate, and the most units
FLATTEST = 1e-3  # of a direction's curvature, against that of its coordinates


@dataclass
class Gaussian:
    """A mean (D,) and a root of the covariance: a matrix (D, rank), or standard deviations (D,)."""

    mean: Tensor
    root: Tensor

    def place(self, standard: Tensor) -> Tensor:
        """Standard normal points (P, rank), carried to this normal."""
        return self.mean + (standard @ self.root.T if self.root.ndim == 2 else standard * self.root)

    def pull_back(self, gradient: Tensor) -> Tensor:
        """A gradient (P, D) at placed points, as a gradient at the standard ones."""
        return gradient @ self.root if self.root.ndim == 2 else gradient * self.root

    def sample(self, n: int) -> Tensor:
        return self.place(self.mean.new_empty(n, self.root.shape[-1]).normal_())


class Density:
    """The log-density of a problem's traced program, for a batch of points (P, D).

    Particles are ``batched`` where the problem has an E-step: there many cost little more than one.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.batched = problem, isinstance(problem, LatentClassProblem)
        summed = isinstance(problem, LatentClassProblem | FilteredProblem)
        sites = outline(problem.program, problem.device) if summed else sample_sites(problem.program, {})
        self.priors = {name: site["fn"] for name, site in sites.items() if not site["is_observed"]}
        self.like = sites[next(iter(self.priors))]["value"]
        self.tilt = problem.tilt if isinstance(problem, LatentClassProblem) else lambda values: 0.0
        self.space = Unconstrained(self.priors)

    def log_joint(self, values: Values, prior: bool = True, float32: bool = False) -> Tensor:
        """(P,) on the declared scale."""
        return log_joint(self.problem.program, values, prior, float32, self.batched)

    def objective(self, values: Values, prior: bool, float32: bool = False) -> Tensor:
        """(P,) what a mode maximises."""
        found = self.log_joint(values, prior, float32)
        return found + self.tilt(values) if prior else found

    def holding(self, z: Tensor, origin: Tensor) -> Values:
        """The values at ``z``, with any spreads as they are at ``origin`` (1, D): a mode would collapse them."""
        held = spreads(self.priors)
        fixed = self.space.values(origin.expand_as(z)) if held else {}
        return self.space.values(z) | {name: fixed[name] for name in held}

    def __call__(self, z: Tensor, float32: bool = False) -> Tensor:
        """(P,) with the Jacobian; ``float32`` allows an E-step in single precision."""
        values, volume = self.space.with_jacobian(z)
        return (self.log_joint(values, True, float32) + volume).to(z.dtype)

    def start(self, given: Values | None = None, inside: float = INSIDE) -> Tensor:
        """(1, D): the last of these draws, or else the mode of the parts; and for other sites their priors' centres."""
        problem, known = self.problem, {}
        if given is None and isinstance(problem, LatentClassProblem):
            step = EMStep(problem, True, as_start=True)
            given = problem.starts(1) if spreads(problem.priors) else PSOEM().search(step).draws
        if isinstance(problem, StudentProblem | FilteredProblem):
            known = problem.start()
        known |= {name: value[-1] for name, value in checked_start(given or {}, self.priors, self.like.device).items()}
        values = {name: value[None].to(self.like.dtype) for name, value in centres(self.priors, known).items()}
        z = self.space.point(values).clamp(-inside, inside)
        if not self(z, float32=True).isfinite().all():
            raise DataError(
                "The program's log-density is not finite at the start. Give each factor a finite value for all "
                "parameters, such as a steep penalty in place of a wall."
            )
        return z

    def information(self, problem: FilteredProblem, z: Tensor | None = None) -> Tensor:
        """(1, D) at this point or the start, with ones for an extension's sites."""
        known, ones = problem.information(None if z is None else self.space.values(z[0])), self.like.new_ones
        return torch.cat([known.get(name, ones(shape)).flatten() for name, shape in self.space.shapes.items()])[None]

    def probed(self, problem: LatentClassProblem, z: Tensor) -> Tensor:
        """(1, D) roughly the information's diagonal at ``z``: the mean square of gradients under random signs."""
        points = z.expand(PROBES // (1 + problem.resumed), -1)
        signs = torch.randn_like(z[0, :1].expand(len(points), problem.n_students)).sign()
        counts = problem.expect(self.space.values(points), True, signs * z.new_tensor(problem.weights).sqrt())[1]

        def expected(z: Tensor) -> Tensor:
            values, pairs = self.space.values(z), zip(problem.parts, counts, strict=True)
            return torch.stack([part.expected_log_likelihood(values, own) for part, own in pairs]).sum(0)

        # In a large sample, one low estimate from so few probes would shorten every step.
        floor = min(FLOOR_MOST, max(1, problem.n_students / FLOOR_STUDENTS))
        return lbfgs.value_and_gradient(expected, points)[1].square().mean(0, keepdim=True) + floor

    def sketch(self, problem: FilteredProblem, z: Tensor) -> Gaussian:
        """The normal at the peak ``z`` (1, D), as far as some hundreds of gradients show it. Its rank may be low."""
        unit, slope = self.information(problem, z)[0].rsqrt(), lbfgs.value_and_gradient(self, z)[1]
        rank = SKETCH // 2 if problem.n_answers > LONG else SKETCH
        whole = len(unit) <= rank * LANCZOS
        with progress_bar("Uncertainty", len(unit) if whole else rank * LANCZOS) as bar:

            def curvature(direction: Tensor) -> Tensor:
                bar.update()
                return unit * (slope - lbfgs.value_and_gradient(self, z + 1e-4 * unit * direction)[1])[0] / 1e-4

            if whole:
                root = _inverse_root(torch.stack([curvature(axis) for axis in torch.ones_like(unit).diag()]), FLATTEST)
            else:
                signs = torch.randn_like(z.expand(rank, -1)).sign()
                draws = [lanczos.inverse_root(curvature, own, LANCZOS, FLATTEST) for own in signs]
                root = torch.stack(draws, 1) / rank**0.5
        return Gaussian(z[0], unit[:, None] * root)

    def laplace(self, start: Values | None = None) -> Gaussian:
        """The normal at the peak, by differences of gradients; with no peak or at too high a cost, a narrow one."""
        z, peaked = self.start(start)[0], not spreads(self.priors)
        if peaked and isinstance(self.problem, FilteredProblem):
            z, information = self.start(start, math.inf), self.information(self.problem)
            z = lbfgs.maximise_scaled(self, z, information, 60, 1e-2)[0]
            small = self.space.size <= SKETCH // 2 * LANCZOS
            return self.sketch(self.problem, z) if small else Gaussian(z[0], information[0].rsqrt())
        if peaked:
            with progress_bar("Finding the peak") as bar:
                z = lbfgs.maximise(self, z[None], 400 if self.batched else 60, 1e-4, bar=bar)[0][0]
        if not (self.batched and peaked) or len(z) > MAX_DENSE:
            spread = torch.full_like(z, 0.1)
            return Gaussian(z, spread.diag() if len(z) <= MAX_DENSE // 10 else spread)
        nudges = torch.full_like(z, 1e-5).diag()
        slopes = [lbfgs.value_and_gradient(self, z + some)[1] for some in tracked(nudges.split(64), "Curvature")]
        curvature = (lbfgs.value_and_gradient(self, z[None])[1] - torch.cat(slopes)) / 1e-5
        return Gaussian(z, _inverse_root(curvature, 0.1))


def _inverse_root(curvature: Tensor, floor: float) -> Tensor:
    eigenvalues, axes = torch.linalg.eigh((curvature + curvature.T) / 2)
    return axes * eigenvalues.abs().clamp(min=floor).rsqrt()
