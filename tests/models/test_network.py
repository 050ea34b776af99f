"""The network is exact: elimination against brute force, against enumeration and against pgmpy."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

import probcdm as pc
from probcdm.inference.em.step import EMStep
from probcdm.marginal.elimination import passes as elimination
from probcdm.models import Network
from probcdm.models.lcdm import design
from probcdm.program.parts import numerical_m_step

KINDS = [{}, {"hard": True}, {"ability": False}, {"hard": True, "ability": False}]


def random_problem(seed, n_attributes=7, n_items=12):
    """A Q-matrix with up to three attributes an item, and a graph with shared ancestors, in shuffled order."""
    random = np.random.default_rng(seed)
    names = [f"a{k}" for k in random.permutation(n_attributes)]
    edges = [(names[0], names[1]), (names[0], names[2]), (names[1], names[3]), (names[2], names[3])]
    for k in range(4, n_attributes):
        edges += [(names[j], names[k]) for j in random.choice(k, random.integers(4), replace=False)]
    q = pd.DataFrame(0, [f"i{j}" for j in range(n_items)], sorted(names))
    for j in range(n_items):
        q.iloc[j, random.choice(n_attributes, 1 + j % 3, replace=False)] = 1
    return q, [edges[e] for e in random.permutation(len(edges))]


def simulated(q, edges, seed, students=40, rule="lcdm", **settings):
    """A simulation with a third of the answers missing, and a student with none."""
    seen = np.random.default_rng(seed).random((students, len(q))) < 2 / 3
    seen[0] = False
    options = pc.Responses.from_marks(pd.RangeIndex(students), q.index, seen.astype(np.int8))
    return pc.simulate(pc.LCDM(q, rule, Network(**settings), edges), options, seed)


def brute_force(simulation, q, edges):
    """All patterns (C, K), each item's chances (C, J), and P(ability, pattern, answers) (students, T, C)."""
    network, true = simulation.truth.model.structure, simulation.parameters
    patterns = pd.DataFrame(itertools.product([0, 1], repeat=q.shape[1]), columns=q.columns)
    ability = (
        np.linspace(-network.reach, network.reach, network.nodes)[:, None] if network.ability else np.zeros((1, 1))
    )
    prior = np.exp(-(ability**2) / 2) / np.exp(-(ability**2) / 2).sum()
    for k, name in enumerate(q.columns):
        logit = true["attribute_intercept"][k] + (true["attribute_slope"][k] if network.ability else 0) * ability
        for e, (parent, child) in enumerate(edges):
            if child == name:
                logit = logit - np.where(patterns[parent], 0, np.inf if network.hard else true["edge_strength"][e])
        prior = prior * np.where(patterns[name], expit(logit), expit(-logit))
    table = simulation.truth.item_parameters("probability").set_index(["item", "term"])["estimate"].to_dict()
    chances = np.array(
        [[table.get((j, "".join(map(str, row[q.loc[j] > 0]))), 0.5) for j in q.index] for row in patterns.to_numpy()]
    )
    answers = simulation.responses.to_frame().to_numpy()[:, None]
    likelihood = np.where(answers == 1, chances, np.where(answers == 0, 1 - chances, 1)).prod(axis=2)
    return patterns, chances, prior * likelihood[:, None]


@pytest.mark.parametrize("eliminate", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_equals_brute_force(seed, eliminate):
    q, edges = random_problem(seed)
    simulation = simulated(q, edges, seed, eliminate=eliminate, **KINDS[seed])
    fit, (patterns, chances, joint) = simulation.truth, brute_force(simulation, q, edges)
    assert (fit.model.plan is not None) == eliminate
    evidence = joint.sum(axis=(1, 2))
    posterior = joint.sum(axis=1) / evidence[:, None]
    ready = {k: (patterns[[p for p, c in edges if c == k]].all(axis=1) & (patterns[k] == 0)) for k in q.columns}
    pairs = pd.DataFrame(itertools.product(fit.data.students, q.index), columns=["student", "item"])
    assert fit.log_likelihood == pytest.approx(np.log(evidence).sum(), abs=1e-9)
    np.testing.assert_allclose(fit.log_likelihoods(fit.estimate.draws)[0], np.log(evidence), atol=1e-10)
    np.testing.assert_allclose(fit.mastery(), posterior @ patterns, atol=1e-10)
    np.testing.assert_allclose(fit.ready(), posterior @ pd.DataFrame(ready).astype(float), atol=1e-10)
    np.testing.assert_allclose(fit.predict(pairs), (posterior @ chances).ravel(), atol=1e-10)


@pytest.mark.parametrize("ability", [True, False])
def test_profiles_without_listing_patterns(ability, monkeypatch):
    q, edges = random_problem(5)
    monkeypatch.setattr(design, "MAX_PATTERNS", 16)
    simulation = simulated(q, edges, 5, ability=ability)
    joint = brute_force(simulation, q, edges)[2]
    candidates = joint.argmax(axis=2)
    best = np.take_along_axis(joint.sum(axis=1), candidates, 1).argmax(axis=1)
    assert not simulation.truth.model.listable
    assert simulation.truth.profiles().tolist() == [f"{c:07b}" for c in candidates[np.arange(len(best)), best]]


@pytest.mark.parametrize("seed", range(3))
def test_equals_pgmpy(seed):
    from pgmpy.inference import VariableElimination

    q, edges = random_problem(seed, 20, 20)
    fit = simulated(q, edges, seed, students=3, eliminate=True, **KINDS[seed]).truth
    network = fit.to_pgmpy()
    assert network.check_model()
    engine, mastery, each = VariableElimination(network), fit.mastery(), fit.log_likelihoods(fit.estimate.draws)[0]
    answers = fit.data.to_frame().iloc[2].dropna().astype(int).to_dict()
    for name in q.columns:
        found = engine.query([name], answers, show_progress=False).values[1]
        assert found == pytest.approx(mastery[name].iloc[2], abs=1e-10)
    joint = engine.query(list(answers), show_progress=False).get_value(**answers)
    assert np.log(joint) == pytest.approx(each[2], abs=1e-10)


def both_ways(rule="lcdm", students=150, **options):
    """One model and one set of values, as an eliminating and an enumerating fit."""
    q, edges = random_problem(1)
    data = simulated(q, edges, 1, students).responses.with_design(**options)
    listed = pc.simulate(pc.LCDM(q, rule, Network(eliminate=False), edges), data, 1)
    model = pc.LCDM(q, rule, Network(eliminate=True), edges)
    return pc.simulate(model, data, 1, parameters=listed.parameters).truth, listed.truth


def on_same_answers(**options):
    eliminated, listed = both_ways(**options)
    return type(eliminated)(eliminated.model, listed.data, listed.estimate, True, 0, listed.device), listed


@pytest.mark.parametrize("rule", ["lcdm", "dina", "crum"])
def test_one_em_step_is_the_same_either_way(rule):
    options = {"weights": np.linspace(0.5, 2, 150), "groups": ["x", "y", "y"] * 50}
    steps = [EMStep(fit.problem, True) for fit in on_same_answers(rule=rule, **options)]
    x = steps[1].starts(3)
    for eliminated, listed in zip(steps[0](x), steps[1](x), strict=True):
        torch.testing.assert_close(eliminated, listed, atol=1e-6, rtol=0)


def test_tables_are_the_same_either_way():
    eliminated, listed = on_same_answers(weights=np.linspace(0.5, 2, 150), groups=["x", "y", "y"] * 50)
    for table in ("item_parameters", "edge_strengths", "attribute_parameters", "next_item", "item_probabilities"):
        pd.testing.assert_frame_equal(getattr(eliminated, table)(), getattr(listed, table)(), atol=1e-7)
    assert eliminated.edge_strengths()["se"].notna().all()
    strangers = listed.data.to_frame().iloc[:20]  # of no known group
    pd.testing.assert_frame_equal(eliminated.mastery(strangers), listed.mastery(strangers), atol=1e-10)


def test_a_small_memory_budget_changes_nothing(monkeypatch):
    whole = on_same_answers()[0]
    expected = whole.problem.expect(whole.estimate.draws), whole.mastery()
    monkeypatch.setattr(elimination, "BUDGET", 2**15)
    parts = on_same_answers()[0]
    batches = [batch for *_, batch in parts.problem.marginaliser.batches]
    assert len(batches) > 3
    assert max(batch.cells(Network.nodes) for batch in batches) <= 2**15
    torch.testing.assert_close(parts.problem.expect(parts.estimate.draws), expected[0])
    pd.testing.assert_frame_equal(parts.mastery(), expected[1], atol=1e-12)


def test_the_newton_step_reaches_the_generic_maximum():
    fit = on_same_answers()[0]
    part, counts = fit.problem.structure, fit.problem.expect(fit.estimate.draws)[1][-1]
    values = {name: fit.estimate.draws[name] for name in part.priors}
    generic = numerical_m_step(part, values, counts, True, steps=300)
    for _ in range(12):
        values = part.maximise(values, counts, True)
    torch.testing.assert_close(values, generic, atol=2e-3, rtol=0)


def test_long_tests_and_many_children_do_not_underflow():
    names = [f"a{k}" for k in range(300)]
    q = pd.DataFrame(np.eye(300, dtype=int)[[0] * 2000 + list(range(300))], columns=names)
    simulation = pc.simulate(pc.LCDM(q, structure="network", hierarchy=[("a0", k) for k in names[1:]]), 4, seed=0)
    truth = simulation.truth
    assert np.isfinite(truth.log_likelihood)
    assert truth.mastery()["a0"].round(9).tolist() == simulation.mastery["a0"].tolist()
