"""The distribution that a network's Pyro program observes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

import torch
from pyro.distributions import TorchDistribution, constraints
from scipy import sparse
from torch import Tensor
from torch.autograd.function import once_differentiable

from probcdm.marginal.enumeration.mixture import FLOOR

if TYPE_CHECKING:
    from probcdm.models.lcdm.network_problem import NetworkProblem


class _LogLikelihood(torch.autograd.Function):
    """Its gradient in the logarithms of the tables is the expected counts, so no graph of the pass is kept."""

    @staticmethod
    def forward(ctx: Any, problem: NetworkProblem, students: Any, success: Tensor, logs: Tensor) -> Tensor:
        ctx.problem, ctx.students = problem, students
        ctx.save_for_backward(success, logs)
        return problem.eliminate(students, success, logs, None, False)[0]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, Tensor, Tensor]:
        success, logs = ctx.saved_tensors
        _, answers, cells = ctx.problem.eliminate(ctx.students, success, logs, gradient, False)
        return (
            None,
            None,
            answers[:, 0] / success.clamp_min(FLOOR) - answers[:, 1] / (1 - success).clamp_min(FLOOR),
            cells,
        )


class NetworkAnswers(TorchDistribution):
    """Answers with ability and attributes summed out: for each student a vector of 1, 0, and NaN if not answered.

    The tables' batch dimensions, if any, must end in a 1 that stands for the students.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real_vector

    def __init__(self, problem: NetworkProblem, success: Tensor, logs: Tensor, observed: Tensor) -> None:
        self.problem, self.observed = problem, observed  # the problem has laid these answers out already
        self.draws = torch.broadcast_shapes(success.shape[:-1], logs.shape[:-3], (1,))
        self.success = success.expand(*self.draws, -1).flatten(0, -2)
        self.logs = logs.expand(*self.draws, -1, -1, -1).flatten(0, -4)
        shape = torch.Size([*self.draws[:-1], problem.n_students])
        super().__init__(shape, torch.Size([len(problem.starts)]), validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        problem = self.problem
        if value is self.observed:
            return _LogLikelihood.apply(problem, problem.students, self.success, self.logs).view(self.batch_shape)
        shape = torch.broadcast_shapes(value.shape[:-1], self.batch_shape)
        marks = (
            (2 * value - 1).nan_to_num(0).to(torch.int8).expand(*shape, -1).reshape(-1, *shape[-1:], value.shape[-1])
        )
        found = []
        for own, draw in zip(marks.cpu().numpy(), self._draw_of(shape)[..., 0].flatten(), strict=True):
            students = problem.laid_out(sparse.csr_array(own), problem.cohort)
            found.append(_LogLikelihood.apply(problem, students, self.success[draw, None], self.logs[draw, None]))
        return torch.cat(found).view(shape)

    def _draw_of(self, shape: torch.Size) -> Tensor:
        return torch.arange(len(self.success), device=self.problem.device).view(self.draws).expand(shape)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        problem, shape = self.problem, torch.Size(sample_shape) + self.batch_shape
        draw = self._draw_of(shape)
        which = draw * len(problem.cohorts) + torch.as_tensor(problem.cohort, device=problem.device)
        patterns = problem.draw_patterns(self.logs.detach().flatten(0, 1), which.flatten())
        return self.success.detach()[draw[..., None], problem.groups_of(patterns).view(*shape, -1)].bernoulli()
