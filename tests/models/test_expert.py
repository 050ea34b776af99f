"""A pgmpy network as a structure, against pgmpy's own inference and against counting."""

import itertools
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import small_q
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from scipy import stats

import probcdm as pc
from probcdm.inference import EM, MAP, Gibbs
from probcdm.models import ExpertNetwork, Network
from probcdm.program.parts import numerical_m_step

Q = small_q(1)
STATES = {"ability": ["low", "mid", "top"], "home": [1, 0], "a": ["yes", "no"], "b": [False, True], "c": [1, 0]}
PARENTS = {"ability": [], "home": [], "c": ["b", "ability", "a"], "a": ["home", "ability"], "b": ["a"]}
ITEMS = {item: list(Q.columns[row > 0])[::-1] for item, row in Q.iterrows()}
MASTERED = {"a": "yes", "b": True, "c": 1}
BOTH_WAYS = pytest.mark.parametrize("eliminate", [False, True])


def network_of(parents, states=STATES, tables=None):
    """With random tables, but for those given."""
    random, network = np.random.default_rng(0), DiscreteBayesianNetwork()
    network.add_nodes_from(parents)
    for node, own in parents.items():
        network.add_edges_from([(parent, node) for parent in own])
        names = {name: states.get(name, [0, 1]) for name in [node, *own]}
        size, *sizes = map(len, names.values())
        table = (tables or {}).get(node, random.dirichlet(np.full(size, 2), int(np.prod(sizes))).T)
        network.add_cpds(TabularCPD(node, size, table, own or None, sizes or None, names))
    return network


def fixed(network, q=Q, **settings):
    return pc.LCDM(q, structure=ExpertNetwork(network, fixed=True, **settings))


def by_pgmpy(network, answers, mastered=MASTERED):
    query = VariableElimination(network).query
    rows = [row.dropna().astype(int).to_dict() for _, row in answers.iterrows()]
    return [[query([k], row, show_progress=False).get_value(**{k: s}) for k, s in mastered.items()] for row in rows]


@pytest.fixture(scope="module")
def whole():
    return network_of(PARENTS | ITEMS)


@pytest.fixture(scope="module")
def answers():
    return pd.DataFrame(np.random.default_rng(1).choice([0, 1, np.nan], (12, len(Q))), columns=Q.index)


@BOTH_WAYS
def test_a_fixed_network_scores_as_pgmpy_does_with_or_without_data(whole, answers, eliminate):
    model, truth = fixed(whole, eliminate=eliminate), by_pgmpy(whole, answers)
    fit = pc.fit(model, answers)
    assert fit.problem.listed != eliminate and fit.n_parameters == 0 and fit.n_draws == 1
    assert model.hierarchy == pc.Hierarchy([("a", "b"), ("a", "c"), ("b", "c")])
    np.testing.assert_allclose(fit.mastery(), truth, atol=1e-12)
    np.testing.assert_allclose(pc.fit(model).mastery(answers), truth, atol=1e-12)
    np.testing.assert_allclose(by_pgmpy(pc.fit(model).to_pgmpy(), answers, dict.fromkeys("abc", 1)), truth, atol=1e-12)
    evidence = answers.iloc[0].dropna().astype(int).to_dict()
    ready = VariableElimination(whole).query(["a", "b", "c"], evidence, show_progress=False)
    assert fit.ready().iloc[0]["c"] == pytest.approx(ready.get_value(a="yes", b=True, c=0), abs=1e-12)


@pytest.mark.parametrize("engine", [None, *pc.inference.ENGINES])
@pytest.mark.parametrize("rows", [[[1] * 6], [[0] * 6], [[1, None, 1, 1, 1, 1], [None, 1, 1, 1, 1, 1]]])
def test_any_answers_are_scored(whole, rows, engine):
    answers = pd.DataFrame(rows, columns=Q.index, dtype=float)
    fit = pc.fit(fixed(whole), answers, engine)
    np.testing.assert_allclose(fit.mastery(), by_pgmpy(whole, answers), atol=1e-12)
    assert "Nothing was estimated" in fit.summary()


@BOTH_WAYS
@pytest.mark.parametrize("chance", [0, 1e-20])
def test_many_answers_do_not_outweigh_what_the_tables_rule_out(eliminate, chance):
    q = pd.DataFrame(np.repeat(np.eye(2, dtype=int), 12, axis=0), [f"i{j}" for j in range(24)], ["a", "b"])
    items = {item: [row.idxmax()] for item, row in q.iterrows()}
    tables = {item: [[0.98, 0.03], [0.02, 0.97]] for item in items} | {"b": [[1 - chance, 0.4], [chance, 0.6]]}
    network = network_of({"a": [], "b": ["a"]} | items, {}, tables)
    answers = pd.DataFrame([[0] * 12 + [1] * 12], columns=q.index)
    found = pc.fit(fixed(network, q, eliminate=eliminate), answers).mastery()
    np.testing.assert_allclose(found, by_pgmpy(network, answers, {"a": 1, "b": 1}), atol=1e-12)


def test_each_cpd_may_list_a_parents_states_in_its_own_order(whole, answers):
    turned, b = whole.copy(), whole.get_cpds("b")
    turned.remove_cpds("b")
    turned.add_cpds(TabularCPD("b", 2, b.values[:, ::-1], ["a"], [2], {"b": [False, True], "a": ["no", "yes"]}))
    np.testing.assert_allclose(pc.fit(fixed(turned)).mastery(answers), by_pgmpy(whole, answers), atol=1e-12)


def test_ambiguous_states_are_asked_about(answers):
    network = network_of(PARENTS | ITEMS, STATES | {"b": [1, 2]})
    with pytest.raises(pc.DataError, match="Which of the states '1', '2' of 'b'"):
        fixed(network)
    for state in (1, 2):
        found = pc.fit(fixed(network, mastered={"b": state})).mastery(answers)
        np.testing.assert_allclose(found, by_pgmpy(network, answers, MASTERED | {"b": state}), atol=1e-12)


@BOTH_WAYS
@pytest.mark.parametrize(
    ("hard", "grouped", "labelled"), [(False, False, True), (True, True, True), (True, False, False)]
)
def test_an_exported_fit_declares_itself_again(small, hard, grouped, labelled, eliminate):
    q, data = small_q(), small.responses.to_frame()
    q, data = (q, data) if labelled else (q.to_numpy(), data.to_numpy())  # numbered items clash with attributes
    edges = [("a", "b"), ("b", "c"), ("a", "c")] if labelled else [(2, 0)]
    groups = np.where(small.mastery["a"] + np.arange(600) % 2 > 0, "x", "y") if grouped else None
    model = pc.LCDM(q, ["dina", "lcdm"] * 6, Network(hard=hard), edges)
    fit = pc.fit(model, data, EM(tolerance=1), groups=groups)
    again = pc.fit(fixed(fit.to_pgmpy(), q, eliminate=eliminate), data, groups=groups)
    assert again.log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-8)
    np.testing.assert_allclose(again.mastery(), fit.mastery(), atol=1e-10)
    np.testing.assert_allclose(again.mastery(data), fit.mastery(data), atol=1e-10)  # of unknown groups
    np.testing.assert_allclose(again.ready(), fit.ready(), atol=1e-10)
    third = pc.fit(fixed(again.to_pgmpy(), q), data, groups=groups)
    np.testing.assert_allclose(third.mastery(), fit.mastery(), atol=1e-10)
    if grouped:
        with pytest.raises(pc.DataError, match="not the group 'z'"):
            pc.fit(again.model, data, groups=["z"] * 600)


@pytest.mark.parametrize("rule", ["dina", "dino", "acdm", "crum", "rrum"])
def test_item_nodes_keep_the_terms_of_a_rule_that_they_follow(small, rule):
    fit = pc.fit(pc.LCDM(small_q(), rule, "network"), small.responses, EM(tolerance=1))
    again = pc.fit(pc.LCDM(small_q(), rule, ExpertNetwork(fit.to_pgmpy(), fixed=True)))
    pd.testing.assert_frame_equal(again.item_parameters().iloc[:, :3], fit.item_parameters().iloc[:, :3])


def transparent(strength, **settings):
    """Items show a and b without error. Of 30 students 20 have a, and 5 of those have b, which needs it."""
    tables = {"a": [[0.3], [0.7]], "b": [[1, 0.4], [0, 0.6]], "x": np.eye(2), "y": np.eye(2)}
    network = network_of({"a": [], "b": ["a"], "x": ["a"], "y": ["b"]}, {}, tables)
    q = pd.DataFrame(np.eye(2, dtype=int), ["x", "y"], ["a", "b"])
    answers = pd.DataFrame([[0, 0]] * 10 + [[1, 0]] * 15 + [[1, 1]] * 5, columns=q.index)
    return pc.LCDM(q, structure=ExpertNetwork(network, strength=strength, **settings)), answers


def learnt(fit):
    network = fit.to_pgmpy()
    return [*network.get_cpds("a").values[1].ravel(), *network.get_cpds("b").values[1].ravel()]


@BOTH_WAYS
@pytest.mark.parametrize("engine", ["em", "map"])
def test_the_mode_adds_the_tables_as_pseudo_counts(engine, eliminate):
    model, answers = transparent(10, eliminate=eliminate)
    fit = pc.fit(model, answers, engine)
    assert learnt(fit) == pytest.approx([(20 + 7) / 40, 0, (5 + 6) / 30], abs=1e-3) and learnt(fit)[1] == 0
    assert fit.n_parameters == 2
    assert learnt(pc.fit(model, answers, engine, prior=False)) == pytest.approx([20 / 30, 0, 5 / 20], abs=1e-3)


def test_each_group_learns_its_own_tables():
    model, answers = transparent(10)
    found = learnt(pc.fit(model, answers, "em", groups=["p"] * 15 + ["q"] * 15))
    assert found == pytest.approx([(5 + 7) / 25, (15 + 7) / 25, 0, 6 / 15, 0, (5 + 6) / 25], abs=1e-6)


def test_gibbs_draws_the_beta_posterior():
    model, answers = transparent(10)
    draws = pc.fit(model, answers, Gibbs(draws=200, warmup=10, sweeps=200)).estimate.draws["conditional_probability"]
    for own, truth in zip(draws.T, [stats.beta(28, 14), stats.beta(12, 20)], strict=True):
        assert stats.kstest(own, truth.cdf).pvalue > 0.001


def test_the_closed_form_is_the_generic_m_step_with_hidden_roots(small):
    model = pc.LCDM(small_q(), structure=ExpertNetwork(network_of(PARENTS), eliminate=True))
    problem = model.bind(small.responses.with_design(groups=np.arange(600) % 2))
    values = problem.starts(1)
    counts = problem.expect(values)[1][-1]
    assert values["conditional_probability"].shape == (1, 2 * (6 + 2 + 12))
    generic = numerical_m_step(problem.structure, values, counts, True, 200)
    torch.testing.assert_close(problem.structure.maximise(values, counts, True), generic, atol=1e-4, rtol=0)


@BOTH_WAYS
def test_fixed_tables_leave_the_items_to_learn(small, eliminate):
    network = network_of(PARENTS)
    model = fixed(network, small_q(), eliminate=eliminate)
    by_em, by_gradient = (pc.fit(model, small.responses, engine) for engine in (EM(starts=2), MAP()))
    assert by_em.log_likelihood == pytest.approx(by_gradient.log_likelihood, abs=0.2)
    joint = VariableElimination(network).query(["a", "b", "c"], show_progress=False)
    shares = [joint.get_value(a=a, b=b, c=c) for a, b, c in itertools.product(["no", "yes"], [False, True], [0, 1])]
    np.testing.assert_allclose(by_em.class_probabilities(), shares, atol=1e-12)


@BOTH_WAYS
def test_simulated_students_follow_the_tables(whole, eliminate):
    drawn = pc.simulate(pc.fit(fixed(whole, eliminate=eliminate)), 20_000, seed=0)
    table = drawn.mastery.join(drawn.responses.to_frame())
    nothing = pd.DataFrame([[np.nan] * 6], columns=Q.index)
    np.testing.assert_allclose(
        table.mean(), by_pgmpy(whole, nothing, MASTERED | dict.fromkeys(Q.index, 1))[0], atol=0.012
    )


def test_a_fit_without_data_is_saved_whole_and_opens_without_pgmpy(whole, answers, tmp_path):
    fit = pc.fit(fixed(whole, mastered={"c": 1}))
    fit.save(tmp_path / "fit.nc")
    again = pc.load(tmp_path / "fit.nc")
    assert again.model.structure == fit.model.structure and "Nothing was estimated" in again.summary()
    np.testing.assert_allclose(again.mastery(answers), by_pgmpy(whole, answers), atol=1e-12)
    with pytest.raises(pc.DataError, match="no students"):
        again.mastery()
    page = pc.reporting.report(again, tmp_path / "report.html", answers).read_text("utf-8")
    assert "Nothing was learnt from them" in page
    code = "import sys, probcdm as pc; pc.simulate(pc.load(sys.argv[1])); assert 'pgmpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, tmp_path / "fit.nc"], check=True)


@BOTH_WAYS
def test_learnt_tables_are_saved_whole(small, eliminate, tmp_path):
    model = pc.LCDM(small_q(), structure=ExpertNetwork(network_of(PARENTS), strength=5, eliminate=eliminate))
    fit = pc.fit(model, small.responses, EM(tolerance=1), groups=np.arange(600) % 2)
    fit.save(tmp_path / "fit.nc")
    again = pc.load(tmp_path / "fit.nc")
    assert again.model.structure == model.structure
    pd.testing.assert_frame_equal(again.mastery(), fit.mastery())


def test_tables_that_rule_a_pattern_out_are_tested_by_the_bootstrap(monkeypatch):
    monkeypatch.setattr("probcdm.evaluation.hypotheses.likelihood_ratio.REPLICATES", 2)
    for chance, method in (0, "bootstrap"), (0.1, "chi-square"):
        model = fixed(network_of(PARENTS | ITEMS, tables={"b": [[0.4, 1 - chance], [0.6, chance]]}))
        data = pc.simulate(model, 200).responses
        fits = (pc.fit(own, data, "em", prior=False) for own in (model, pc.LCDM(Q, monotone=False)))
        assert pc.evaluation.likelihood_ratio_test(*fits, jobs=1).method == method


def changed(change):
    network = network_of(PARENTS)
    change(network)
    return network


REFUSED = {
    "has a cycle": lambda: fixed(changed(lambda n: nx.DiGraph.add_edge(n, "c", "a"))),
    "no CPD for 'b'": lambda: fixed(changed(lambda n: n.remove_cpds("b"))),
    "Make them agree": lambda: fixed(changed(lambda n: n.add_edge("home", "b"))),
    "same state_names": lambda: fixed(changed(lambda n: n.add_cpds(TabularCPD("b", 2, np.eye(2), ["a"], [2])))),
    "sum to 1": lambda: fixed(network_of(PARENTS, tables={"b": [[0.5, 0.5], [0.5, 0.6]]})),
    "no node for attribute 'c'": lambda: fixed(network_of({"a": [], "b": []})),
    "has 11 states": lambda: fixed(network_of(PARENTS, STATES | {"b": list(range(11))})),
    "only a root can be hidden": lambda: fixed(network_of(PARENTS | {"i99": ["a"]})),
    "item 'i0' depends on 'b'": lambda: fixed(network_of(PARENTS | {"i0": ["b"]})),
    "item 'i0' depends on 'home'": lambda: fixed(network_of(PARENTS | {"i0": ["a", "home"]})),
    "nothing can depend on an answer": lambda: fixed(network_of(PARENTS | {"i0": [], "b": ["i0"]})),
    "does not follow the rule 'dina'": lambda: pc.LCDM(Q, "dina", network_of(PARENTS | ITEMS)),
    "does not follow the rule 'acdm'": lambda: pc.LCDM(Q, "acdm", network_of(PARENTS | ITEMS)),
    "disagree on the edge 'a -> c'": lambda: pc.LCDM(Q, "lcdm", network_of(PARENTS), [("a", "b"), ("b", "c")]),
    "both an anchor and a node": lambda: pc.LCDM(
        Q,
        structure=network_of(PARENTS | ITEMS),
        anchors=pd.DataFrame({"item": "i0", "term": ["0", "1"], "estimate": [0.2, 0.8]}),
    ),
    "must be a pgmpy DiscreteBayesianNetwork": lambda: pc.LCDM(Q, structure=nx.DiGraph([("a", "b")])),
    "no use for strength": lambda: fixed(network_of(PARENTS), strength=5),
    "no use for hard": lambda: fixed(network_of(PARENTS), hard=True),
    "strength must be a number above 0": lambda: ExpertNetwork(network_of(PARENTS), strength=0),
    "mastered names 'home'": lambda: fixed(network_of(PARENTS), mastered={"home": 1}),
    "fit needs answers to estimate": lambda: pc.fit(pc.LCDM(Q, structure=network_of(PARENTS | ITEMS))),
    "no parameter for an extension": lambda: pc.fit(fixed(network_of(PARENTS | ITEMS)).extended(print)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_used_is_refused_with_its_cause(cause):
    with pytest.raises(pc.DataError, match=cause):
        REFUSED[cause]()
