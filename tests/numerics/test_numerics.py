"""The closed-form monotone step against a general optimiser, and overrelaxed moves against exact distributions."""

import numpy as np
import pytest
import torch
from scipy import optimize, stats

import probcdm as pc
from probcdm.models.lcdm.items.monotone import Monotone
from probcdm.numerics.overrelaxation import TruncatedBetas, dirichlet_move
from probcdm.runtime import isolated

CPU = torch.device("cpu")


@pytest.mark.parametrize("edges", [[], [("A1", "A2")], [("A1", "A3"), ("A2", "A3")]])
def test_the_monotone_step_is_the_weighted_isotonic_regression(edges):
    q = np.tril(np.ones((4, 4), dtype=int))[[2, 0, 3, 1, 2]]
    q = pc.read_qmatrix(pc.read_qmatrix(q).to_frame().set_axis(["A1", "A2", "A3", "A4"], axis=1))
    model, random = pc.LCDM(q, hierarchy=edges), np.random.default_rng(0)
    ((groups, _),) = model.bind_items(CPU)
    seen, rate = random.uniform(1, 50, (4, len(groups))), random.random((4, len(groups)))
    found = Monotone(groups)(*map(torch.tensor, (seen * rate, seen, np.full_like(seen, 0.5)))).numpy()
    for item, lattice in enumerate(model.lattices):
        rises = np.diff(np.eye(len(lattice))[lattice.steps], axis=1)[:, 0]
        for w, y, ours in zip(*(own[:, model.groups_of(item)] for own in (seen, rate, found)), strict=True):
            pushes = optimize.nnls(rises.T / w[:, None] ** 0.5, -(w**0.5) * y)[0]  # the dual problem
            np.testing.assert_allclose(ours, y + pushes @ rises / w, atol=1e-4)


def chain(move, x, n=30):
    with isolated(0, CPU):
        for _ in range(n):
            before, x = x, move(x)
    return before.numpy(), x.numpy()


def test_a_dirichlet_move_keeps_its_distribution_and_crosses_it():
    a = np.array([0.3, 1.0, 2.5, 40.0, 300.0])
    start = torch.tensor(np.random.default_rng(0).dirichlet(a, 6000))
    before, after = chain(lambda x: dirichlet_move(x, torch.tensor(a).expand_as(x)), start)
    assert min(stats.kstest(x, "beta", (own, a.sum() - own)).pvalue for x, own in zip(after.T, a, strict=True)) > 0.002
    assert np.corrcoef(before[:, 3], after[:, 3])[0, 1] < -0.7


def test_a_beta_move_keeps_its_distribution_between_bounds_and_crosses_it():
    counts = np.array([[0, 3, 200, 30, -0.4], [0, 40, 100, 30, 5]])
    low, high = np.array([[0, 0, 0, 0.55, 0], [1, 0.1, 1, 0.9, 0.3]])
    exact = stats.beta(*(counts + 1))
    start = torch.tensor(exact.ppf(np.random.default_rng(0).uniform(exact.cdf(low), exact.cdf(high), (6000, 5))))
    bounds = [torch.tensor(own).expand_as(start) for own in (low, high)]
    given = torch.tensor(counts).expand(6000, 2, 5)
    before, after = chain(lambda x: TruncatedBetas(x, given).moved(torch.arange(5), *bounds), start)
    quantiles = (exact.cdf(after) - exact.cdf(low)) / (exact.cdf(high) - exact.cdf(low))
    assert min(stats.kstest(own, "uniform").pvalue for own in quantiles.T) > 0.002
    assert np.corrcoef(before[:, 2], after[:, 2])[0, 1] < -0.5
