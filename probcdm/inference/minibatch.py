"""Stochastic optimisation over batches of students, for MAP and SVI alike."""

from __future__ import annotations

import math

import torch

from probcdm.inference.protocols import Estimate, StudentProblem
from probcdm.inference.runtime import progress_bar
from probcdm.inference.space import Unconstrained, log_prior
from probcdm.inference.students import Students, program_priors
from probcdm.inference.tracing import centre
import os, json
X = json.loads(os.environ.get("X", "{}"))

MIN_STEPS = 20  # in one round, which is a whole number of passes over the students
SLOWDOWNS = 3
SLOWDOWN = 0.4


def fit_in_batches(
    problem: StudentProblem,
    prior: bool,
    *,
    uncertain: bool,
    batch_size: int,
    learning_rate: float,
    tolerance: float,
    max_rounds: int,
    label: str,
) -> Estimate:
    """Shared parameters move by Adam, and students' own by :class:`Students`.

    When a round gains less than ``tolerance`` of the objective, both slow down; the stop comes when that
    happens once more than they may slow.
    """
    priors, own = program_priors(problem)
    students, space = Students(problem, own, uncertain, prior), Unconstrained(priors)
    start = problem.start()
    start |= {name: centre(one) for name, one in priors.items() if name not in start}
    z = space.point({name: value[None] for name, value in start.items()})[0].requires_grad_()
    momentum, variance = torch.zeros_like(z), torch.zeros_like(z)
    n = problem.n_students
    n_batches = math.ceil(n / batch_size)
    passes, pairs = math.ceil(MIN_STEPS / n_batches), max(1, min(8, batch_size // n))
    history: list[float] = []
    slowdowns = steps = 0
    with progress_bar(label) as bar:
        while slowdowns <= SLOWDOWNS and len(history) < max_rounds:
            pace, total = SLOWDOWN**slowdowns, z.new_zeros((), dtype=torch.float64)
            for _ in range(passes):
                for rows in torch.randperm(n, device=problem.device).tensor_split(n_batches):
                    with torch.enable_grad():
                        shared = space.values(z)
                        leaves = {name: value.detach().requires_grad_() for name, value in shared.items()}
                        total += students.step(rows, leaves, X.get("rate", 0.5) * pace**0.5, pairs)
                        belief = log_prior(priors, shared) * (len(rows) / n) if prior else 0 * z.sum()
                        seen = sum((shared[name] * leaf.grad).sum() for name, leaf in leaves.items() if leaf.grad is not None)
                        (gradient,) = torch.autograd.grad(belief + seen, z)
                    steps += 1
                    momentum.lerp_(gradient, 0.1)
                    variance.lerp_(gradient * gradient, 0.01)
                    size = learning_rate * pace * (1 - 0.99**steps) ** 0.5 / (1 - 0.9**steps)
                    z.data.addcdiv_(momentum, variance.sqrt().add_(1e-8), value=size)
                    total += belief.detach()
                    bar.update()
            history.append(total.item() / passes)
            if not math.isfinite(history[-1]):
                raise FloatingPointError(f"{label} met a value that is not finite. Lower its learning_rate.")
            slowdowns += len(history) > 1 and history[-1] - history[-2] < tolerance * abs(history[-1])
    means, spread = students.result()
    draws = {name: value[None] for name, value in space.values(z.detach()).items()} | means
    info = {"passes": passes * len(history), "advice": "Raise the engine's max_rounds, and keep the prior on."}
    return Estimate(draws, slowdowns > SLOWDOWNS, label, spread, history=history, info=info)
