"""A plan worked through for one student, as one compiled loop. Tensor calls would cost far more than the arithmetic."""

from __future__ import annotations

import numba
import numpy as np

from probcdm.marginal.elimination.plan import Plan
from probcdm.marginal.patterns import bit_table


class Alone:
    """The cells of all factors lie end to end, the leaves' first, and last comes a cell that holds 1.

    Attributes
    ----------
    starts : numpy.ndarray
        Each factor's first cell.
    """

    def __init__(self, plan: Plan) -> None:
        self.starts = np.cumsum([0, *(2 ** len(scope) for scope in plan.scopes)])
        self.n_leaves, lines = self.starts[plan.n_leaves], []
        for factor, step in enumerate(plan.steps, plan.n_leaves):
            bits = bit_table(len(step.scope))
            cells = [self.starts[factor] + np.arange(len(bits)) % 2 ** len(plan.scopes[factor])]
            for i, shape in zip(step.inputs, step.shapes, strict=True):
                held = bits[:, np.array(shape, dtype=int) == 2]
                cells.append(self.starts[i] + held @ 2 ** np.arange(held.shape[1])[::-1])
            lines.append(np.stack([*cells, np.full(len(bits), self.starts[-1])][:3], 1))
        self.lines, self.ends = np.concatenate(lines), np.cumsum([0, *map(len, lines)])
        self.results = self.starts[plan.n_leaves :]

    def posterior(self, leaves: np.ndarray, log_mass: np.ndarray) -> np.ndarray:
        """The chance of each leaf's cells, from the leaves (cells, T) and the log-probability of each ability."""
        return _posterior(leaves, log_mass, self.lines, self.ends, self.results)


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _posterior(
    leaves: np.ndarray, log_mass: np.ndarray, lines: np.ndarray, ends: np.ndarray, results: np.ndarray
) -> np.ndarray:
    """Each line adds the product of two cells to a third. The way back shares each cell's chance among its products."""
    lanes = leaves.shape[1]
    values, chances = np.zeros((results[-1] + 1, lanes)), np.zeros((results[-1] + 1, lanes))
    values[: len(leaves)], values[-1] = leaves, 1
    scales, log_joint = np.ones((len(ends) - 1, lanes)), log_mass.copy()
    for step in range(len(ends) - 1):
        for n in range(ends[step], ends[step + 1]):
            for t in range(lanes):
                values[lines[n, 0], t] += values[lines[n, 1], t] * values[lines[n, 2], t]
        for t in range(lanes):
            top = 1e-300
            for cell in range(results[step], results[step + 1]):
                top = max(top, values[cell, t])
            if top < 1e-20 or top > 1e20 or step == len(ends) - 2:
                scales[step, t], log_joint[t] = top, log_joint[t] + np.log(top)
                for cell in range(results[step], results[step + 1]):
                    values[cell, t] /= top
    chances[-2] = np.exp(log_joint - log_joint.max())
    chances[-2] /= chances[-2].sum()
    for step in range(len(ends) - 2, -1, -1):
        for n in range(ends[step], ends[step + 1]):
            result, a, b = lines[n, 0], lines[n, 1], lines[n, 2]
            for t in range(lanes):
                share = values[a, t] * values[b, t] / (values[result, t] * scales[step, t] + 1e-300)
                chances[a, t] += chances[result, t] * share
                chances[b, t] += chances[result, t] * share
    return chances[: len(leaves)].sum(axis=1)
