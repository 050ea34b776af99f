"""What every marginaliser owes, against a sum over all patterns that shares no code with either."""

import itertools

import numpy as np
import pytest
import torch
from conftest import small_q

import probcdm as pc
from probcdm.marginal.protocols import Tables
from probcdm.models import Network
from probcdm.runtime import isolated

EDGES = [("a", "b"), ("a", "c"), ("b", "c")]
TWINS = small_q().assign(c=lambda q: q["b"]).query("a + b > 0")
MODELS = {
    "enumeration": pc.LCDM(small_q()),
    "merged classes": pc.LCDM(TWINS, "dina", "loglinear"),
    "elimination": pc.LCDM(small_q(), structure=Network(eliminate=True), hierarchy=EDGES),
}


@pytest.fixture(params=MODELS)
def case(request):
    """A problem with two cohorts, weights and missing answers, and two draws of its tables."""
    model, random = MODELS[request.param], np.random.default_rng(0)
    frame = pc.simulate(model, 40).responses.to_frame()
    data = pc.read_responses(frame.where(random.random(frame.shape) < 0.4), groups=list("xyy" * 14)[:40])
    problem = model.bind(data.with_design(weights=random.uniform(1, 3, 40)))
    with isolated(0, problem.device):
        return problem, Tables(*(table.requires_grad_() for table in problem.tables(problem.sample_prior(2))))


def brute_force(problem, tables):
    """(P, students) log-likelihoods."""
    model, patterns = problem.model, np.array(list(itertools.product([False, True], repeat=3)))
    population = tables.population
    if not problem.listed:
        by_ability = population[..., model.families.cells(patterns)].sum(-1)
        population = (by_ability + problem.structure.log_mass[:, None]).logsumexp(-2)
    scores, total = problem.data.to_frame().to_numpy(), population[:, problem.cohort]
    for j, needs in enumerate(model.qmatrix.matrix):
        own = tables.answers[..., model.starts[j] + model.groups_on(j, patterns[:, needs])]
        outcomes = torch.tensor(np.stack([scores[:, j] == 1, scores[:, j] == 0], 1)).double()
        total = total + outcomes @ own
    return total.logsumexp(-1)


def test_counts_are_the_gradient_of_the_log_likelihood(case):
    problem, tables = case
    exact, signed = brute_force(problem, tables), torch.linspace(-1, 2, 80).double().view(2, 40)
    for weight, given in ((torch.tensor(problem.weights), None), (signed, signed)):
        with torch.no_grad():
            torch.testing.assert_close(problem.marginaliser.log_likelihoods(tables), exact)
            total, counts = problem.marginaliser.expect(tables, weight=given)
        torch.testing.assert_close(total, (exact * weight).sum(1))
        torch.testing.assert_close([*counts], [*torch.autograd.grad((exact * weight).sum(), tables, retain_graph=True)])


@torch.no_grad()
def test_drawn_counts_average_to_the_expected(case):
    problem, tables = case
    marginaliser = problem.model.bind(pc.read_responses(problem.data.to_frame(), groups=problem.cohort)).marginaliser
    with isolated(0, problem.device):
        drawn = marginaliser.impute(Tables(*(table[[0] * 2000] for table in tables)))[1].flat()
    expected = marginaliser.expect(tables)[1].flat()[0]
    torch.testing.assert_close(drawn, drawn.round())
    assert ((drawn.mean(0) - expected).abs() <= 4.5 * (expected / 2000).sqrt() + 1e-3).all()


@torch.no_grad()
def test_each_students_scores_add_up(case):
    problem, tables = case
    marginaliser, one = problem.marginaliser, tables.draws(slice(1))
    total = sum(torch.tensor(problem.weights[who]) @ counts.flat() for who, counts in marginaliser.scores(one))
    expected = marginaliser.expect(one)[1]
    expected = Tables(
        expected.answers, marginaliser.merged(expected._replace(population=expected.population.log()))[1].exp()
    )
    torch.testing.assert_close(total, expected.flat()[0])


@pytest.mark.parametrize("items", [slice(None), slice(3)], ids=["identified", "not identified"])
def test_a_model_has_one_parameter_count(items):
    q = small_q().iloc[items]
    fits = [pc.simulate(pc.LCDM(q, "lcdm", Network(eliminate=way), EDGES), 50).truth for way in (True, False)]
    free = 3 + 3 + 3 + (2 ** q.sum(axis=1)).sum()
    assert [fit.problem.size for fit in fits] == [free] * 2
    assert [fit.n_parameters for fit in fits] == [min(free - 2, 2 ** len(q) - 1)] * 2  # 8 patterns show 7 of the 9
