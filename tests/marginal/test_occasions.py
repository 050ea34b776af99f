"""Forward-backward against a sum over every path."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import small_q

import probcdm as pc
from probcdm.marginal.chains import occasions
from probcdm.marginal.protocols import Roster, Tables
from probcdm.runtime import isolated

N, T, P = 14, 3, 3


@pytest.fixture(scope="module")
def case():
    """Two groups, a hierarchy, weights, missing answers, items that some occasions lack, and a missed sitting."""
    random, q = np.random.default_rng(0), small_q(1)
    scores = np.where(random.random((N, T, len(q))) < 0.8, random.integers(0, 2, (N, T, len(q))), np.nan)
    scores[:, 0, 4:] = scores[:, 2, :1] = scores[3, 1] = np.nan
    index = pd.MultiIndex.from_product([range(N), range(T)], names=["student", "time"])
    frame = pd.DataFrame(scores.reshape(N * T, -1), index, q.index).reset_index()
    data = pc.read_responses(frame, occasion="time", groups=np.arange(N) % 2, weights=1 + np.arange(N) % 3)
    model = pc.Transition(q, hierarchy=[("a", "b")])
    problem = model.bind(data)
    with isolated(0, problem.device):
        return problem, scores, problem.tables(problem.sample_prior(P))


def joint(problem, scores, tables):
    """(draws, cohorts, students, paths) log-probabilities of the answers and each path; and the paths."""
    model, size = problem.model, len(problem.model.patterns)
    paths, groups = torch.tensor(list(itertools.product(range(size), repeat=T))), model.local_groups + model.starts
    found = tables.population[:, :, None, 0, paths[:, 0]]
    for t in range(T):
        if t:
            found = found + tables.population[:, :, None, 1 + (t - 1) * size + paths[:, t - 1], paths[:, t]]
        for outcome, score in enumerate((1, 0)):
            given = torch.tensor(scores[:, t] == score).double()
            found = found + (given @ tables.answers[:, outcome, groups[paths[:, t]]].mT)[:, None]
    return found, paths


@pytest.mark.parametrize("cells", [24, 2**16])
def test_likelihoods_and_counts(case, cells, monkeypatch):
    monkeypatch.setattr(occasions, "CACHE_CELLS", cells)
    problem, scores, tables = case
    chain, leaves = problem.marginaliser.on(problem.marginaliser.roster), [t.clone().requires_grad_() for t in tables]
    expected = joint(problem, scores, Tables(*leaves))[0].logsumexp(-1)[:, problem.cohort, np.arange(N)]
    torch.testing.assert_close(chain.log_likelihoods(tables), expected)
    for weight in (None, torch.linspace(-1, 2, P * N).double().view(P, N)):
        total = (expected * (torch.tensor(problem.weights) if weight is None else weight)).sum(1)
        found, counts = chain.expect(tables, weight=weight)
        torch.testing.assert_close(found, total)
        torch.testing.assert_close(tuple(counts), torch.autograd.grad(total.sum(), leaves, retain_graph=True))


def test_the_posterior_of_students_whose_group_is_unknown(case):
    problem, scores, tables = case
    logs, paths = joint(problem, scores, tables)
    shares, patterns = torch.tensor([0.3, 0.7]).double(), torch.tensor(problem.model.patterns).double()
    chances = (logs + shares.log()[:, None, None]).logsumexp(1).softmax(-1)
    posterior = problem.marginaliser.on(Roster.alike(problem.wide.marks)).posterior(tables, shares)
    torch.testing.assert_close(posterior.attributes()[:, :, 0], torch.tensordot(chances.mean(0), patterns[paths], 1))
    success = tables.answers[:, 0].exp()
    rates = success[:, problem.model.local_groups + problem.model.starts][:, paths]
    expected = torch.einsum("pnw,pwtj->ntj", chances, rates) / P
    torch.testing.assert_close(posterior.item_means(success[:, None])[:, :, 0], expected)


def test_drawn_counts_average_to_the_expected_ones(case):
    problem, _, tables = case
    one = tables.draws(slice(1))
    with isolated(0, problem.device):
        drawn = problem.marginaliser.impute(Tables(*(t.expand(8000, *t.shape[1:]) for t in one)))[1]
    torch.testing.assert_close(drawn.flat().mean(0), problem.marginaliser.expect(one)[1].flat()[0], atol=0.08, rtol=0)


def test_a_long_chain_does_not_underflow():
    q = pd.DataFrame(1, range(2000), ["a"])
    sim = pc.simulate(pc.Transition(q), 3, occasions=40)
    assert -np.inf < sim.truth.log_likelihood < -1e4
    np.testing.assert_allclose(sim.truth.mastery(occasion=30), sim.history.loc["30"], atol=1e-6)
