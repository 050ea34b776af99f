"""The No-U-Turn sampler for any Pyro program, with the chains' gradients in one batch."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from itertools import count

import numpy as np
import torch
from torch import Tensor

from probcdm.inference.density import Density, Gaussian
from probcdm.inference.diagnostics import Mixing
from probcdm.inference.gradient.trajectory import chain
from probcdm.inference.protocols import (
    Estimate,
    Problem,
    SizedProblem,
    Unsuited,
    require_affordable,
    require_prior,
)
from probcdm.numerics.lbfgs import value_and_gradient
from probcdm.program.sites import Values
from probcdm.progress import Bar, progress_bar
from probcdm.settings import ABOVE_ONE, COUNT, NOT_NEGATIVE, PROBABILITY, at_least, check

WINDOWS = [0.1, 0.2, 0.45, 0.25]  # shares of the warm-up; the metric is renewed after each but the last
FLOAT32_STUDENTS = 10_000  # up to here, single precision errs by a few thousandths in the log-density
MAX_PARAMETERS = 20_000
MAX_DIVERGING = 0.002  # share of the draws


@dataclass(frozen=True)
class NUTS:
    """Exact sampling by gradients. Chains start near the mode, and share a dense metric.

    Parameters
    ----------
    chains : int, optional
        By default sixteen; or two for a program without an E-step, whose gradients cannot share a batch.
    draws : int
        Of each chain, at first.
    max_draws : int, optional
        The chains go on, up to this length, until they pass the diagnostics. By default six times ``draws``.
    warmup : int, optional
        By default 100; or 150 for a program without an E-step, whose few chains learn the metric more slowly.
    target_accept : float
        Higher values take smaller steps, which diverge less.
    max_depth : int
    r_hat, ess : float
        It has converged when every parameter has a lower R-hat and a higher bulk effective sample size,
        and at most one transition in 500 diverged.
    start : dict of Tensor, optional
        Draws whose last is the start, instead of searching for the mode.
    """

    chains: int | None = None
    draws: int = 300
    max_draws: int | None = None
    warmup: int | None = None
    target_accept: float = 0.8
    max_depth: int = 8
    r_hat: float = 1.01
    ess: float = 400
    start: Values | None = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        check(self, chains=COUNT, draws=at_least(8), warmup=at_least(0), max_depth=COUNT)
        check(self, max_draws=at_least(self.draws), target_accept=PROBABILITY, r_hat=ABOVE_ONE, ess=NOT_NEGATIVE)

    def check(self, problem: Problem, prior: bool) -> None:
        if isinstance(problem, SizedProblem) and problem.size > MAX_PARAMETERS:
            raise Unsuited(f"it takes up to {MAX_PARAMETERS:,} parameters, and this has {problem.size:,}")
        require_prior(prior)
        require_affordable(problem)

    @torch.no_grad()
    def run(self, problem: Problem, prior: bool) -> Estimate:
        self.check(problem, prior)
        density = Density(problem)
        warmup = (100 if density.batched else 150) if self.warmup is None else self.warmup
        with progress_bar("NUTS") as bar:
            sampler, lengths = _Chains(self, density, bar), [max(3, round(share * warmup)) for share in WINDOWS]
            for number, length in enumerate(lengths):
                bar.stage(length / (sum(lengths[number:]) + 1.25 * self.draws))
                seen = sampler.advance(length, self.target_accept)[0]
                if number < len(WINDOWS) - 1:
                    sampler.learn(seen.flatten(0, 1))
            runs: list[tuple[Tensor, Values]] = []
            length, most = 0, self.max_draws or 6 * self.draws
            while True:
                bar.stage(0.5 if runs else 0.8)
                runs.append(sampler.advance(min(max(self.draws // 2, 8), most - length) if runs else self.draws, None))
                points = torch.cat([seen for seen, _ in runs], 1)
                length, draws = points.shape[1], density.space.values(points)
                mixing = Mixing.of(draws)
                if mixing.passes(self.r_hat, self.ess) or length >= most:
                    break
        stats = {name: torch.cat([own[name] for _, own in runs], 1).flatten() for name in runs[0][1]}
        diverged = int(stats["diverging"].sum())
        calm = diverged <= MAX_DIVERGING * len(stats["diverging"])
        longer = f"draws={max(2000, 4 * self.draws)}, warmup={max(1000, 2 * warmup)}"
        advice = f"{mixing}. Raise draws and warmup, as in engine=probcdm.inference.NUTS({longer})."
        if not calm:
            smaller = f"target_accept={1 - (1 - self.target_accept) / 4:.4g}"
            advice = f"{diverged} transitions diverged. Use engine=probcdm.inference.NUTS({smaller})."
        return Estimate(
            {name: value.flatten(0, 1) for name, value in draws.items()},
            calm and mixing.passes(self.r_hat, self.ess),
            "NUTS",
            chains=len(points),
            stats=stats,
            info={"r_hat": mixing.r_hat, "ess": mixing.ess, "divergences": diverged, "advice": advice},
        )


class _Chains:
    """Chains that move in the standard coordinates of a normal fitted to the posterior."""

    def __init__(self, settings: NUTS, density: Density, bar: Bar) -> None:
        self.settings, self.bar = settings, bar
        self.density = partial(density, float32=density.batched and density.problem.n_students <= FLOAT32_STUDENTS)
        self.metric = density.laplace(settings.start)
        self.random = np.random.default_rng(int(torch.randint(2**62, (), device=self.metric.mean.device)))
        self.positions = 0.5 * self.random.standard_normal(
            (settings.chains or (16 if density.batched else 2), density.space.size)
        )
        self.step_size = density.space.size**-0.25 / 2

    def _tensor(self, array: np.ndarray) -> Tensor:
        return self.metric.mean.new_tensor(array)

    def advance(self, n: int, aim: float | None) -> tuple[Tensor, Values]:
        """Unconstrained points (chains, n, D), and statistics (chains, n)."""
        depth, seeds = self.settings.max_depth, self.random.spawn(len(self.positions))
        made = count(1)

        def tick() -> None:
            self.bar.reach(next(made) / (n * len(seeds)))

        starts = zip(self.positions, seeds, strict=True)
        chains = [chain(x, n, self.step_size, aim, depth, own, tick) for x, own in starts]
        asked, ended = {c: next(one) for c, one in enumerate(chains)}, {}
        with np.errstate(all="ignore"):  # a divergence overflows
            while asked:
                z = self.metric.place(self._tensor(np.stack(list(asked.values()))))
                value, gradient = value_and_gradient(self.density, z)
                answers = zip(value.tolist(), self.metric.pull_back(gradient).double().cpu().numpy(), strict=True)
                for c, answer in zip(list(asked), answers, strict=True):
                    try:
                        asked[c] = chains[c].send(answer)
                    except StopIteration as end:
                        ended[c] = end.value
                        del asked[c]
        paths, stats, steps = zip(*(ended[c] for c in range(len(chains))), strict=True)
        self.positions, self.step_size = np.stack([path[-1] for path in paths]), float(np.median(steps))
        device = self.metric.mean.device
        joined = {name: torch.as_tensor(np.stack([own[name] for own in stats]), device=device) for name in stats[0]}
        return self.metric.place(self._tensor(np.stack(paths))), joined

    def learn(self, points: Tensor) -> None:
        """Move the metric toward the covariance of these points, as far as their number warrants."""
        old, size = self.metric, points.shape[1]
        here = old.place(self._tensor(self.positions))
        spread = (old.root.square().sum(1) if old.root.ndim == 2 else old.root.square()).sqrt()
        ratio = ((len(points) * points.var(0) / spread.square() + 5) / (len(points) + 5)).sqrt()
        if old.root.ndim == 1:
            self.metric = Gaussian(old.mean, old.root * ratio)
            standard = (here - old.mean) / self.metric.root
        else:
            scaled = ratio[:, None] * old.root
            covariance = torch.lerp(scaled @ scaled.T, points.T.cov(), len(points) / (len(points) + 4 * size))
            self.metric = Gaussian(old.mean, torch.linalg.cholesky(covariance.double()).to(points.dtype))
            standard = torch.linalg.solve_triangular(self.metric.root, (here - old.mean).T, upper=False).T
        self.positions = standard.double().cpu().numpy()
