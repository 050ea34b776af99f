"""HierCDF against the paper's equations, pgmpy, and students whose states are known."""

import numpy as np
import oracles
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from conftest import dataset, small_q
from pyro import poutine
from scipy.special import expit

import probcdm as pc
from probcdm.models.hiercdf.propagation import Graph

# c and d share both parents, and e has three whose ancestors overlap.
EDGES = [("a", "c"), ("b", "c"), ("b", "d"), ("a", "d"), ("d", "e"), ("c", "e"), ("a", "e")]
NEEDS = {"i": "a", "j": "ec", "k": "bde", "l": "d"}
Q = pd.DataFrame([[int(k in own) for k in "edcba"] for own in NEEDS.values()], list(NEEDS), list("edcba"))
CHAIN = [("a", "b"), ("b", "c")]
INTERACTIONS = ["irt", "mirt", "mf", "ncd"]


def by_label(sim):
    return {name: site.isel(chain=0, draw=0) for name, site in sim.truth.to_arviz().posterior.items()}


@pytest.mark.parametrize("interaction", ["irt", "mirt", "mf"])
def test_the_papers_equations_term_by_term(interaction):
    model = pc.HierCDF(Q, EDGES, interaction, pooling=False)
    sim = pc.simulate(model, 3)
    site, values = by_label(sim), {name: torch.tensor(value) for name, value in sim.parameters.items()}
    trace = poutine.trace(poutine.condition(model.program, values)).get_trace(sim.responses)
    parents, chances = {k: [p for p, c in EDGES if c == k] for k in "abcde"}, []
    for n, student in enumerate(sim.responses.students):
        root = {k: expit(float(site["root_logit"].sel(student=student, root=k))) for k in "ab"}
        plus, minus = (
            {(p, c): expit(float(site[name].sel(student=student, edge=f"{p} -> {c}"))) for p, c in EDGES}
            for name in ("positive_logit", "negative_logit")
        )
        m = oracles.hiercdf_mastery("abcde", parents, root, plus, minus)
        assert sim.truth.mastery().loc[student].to_dict() == pytest.approx(m, abs=1e-6)
        assert sim.truth.c_plus().loc[student].to_dict() == pytest.approx(plus, abs=1e-6)
        dependence = {edge: np.log((1 - c) / c) for edge, c in minus.items()}
        assert sim.truth.dependence().loc[student].to_dict() == pytest.approx(dependence, abs=1e-4)
        odds = [minus[e] * (1 - plus[e]) / (plus[e] * (1 - minus[e])) for e in EDGES]
        penalty = 0.001 * sum(max(np.log(x), 0) for x in odds)  # Eq. 5
        assert float(trace.nodes["penalty"]["fn"].log_factor[n]) == pytest.approx(-penalty, abs=1e-7)
        for item in Q.index:
            needed = Q.columns[Q.loc[item] == 1]
            w_s, w_q = (site[name].sel(attribute=needed).to_numpy() for name in ("student_weight", "item_weight"))
            u = np.tanh(np.array([m[k] for k in needed]) @ w_s * 4 / len(w_s.T) + site["student_bias"].to_numpy())
            v = expit(site["difficulty"].sel(item=item).to_numpy()[: len(needed)] @ w_q + site["item_bias"].to_numpy())
            a = float(site["discrimination"].sel(item=item))
            chances.append(expit({"irt": 1.7 * a * (u - v)[0], "mirt": u @ v + a, "mf": u @ v}[interaction]))
    np.testing.assert_allclose(trace.nodes["answers"]["fn"].base_dist.probs, chances, atol=1e-5)
    np.testing.assert_allclose(sim.truth.predict(sim.responses), chances, atol=1e-5)


def test_a_tree_equals_pgmpy():
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork

    edges = [("a", "b"), ("b", "c"), ("b", "d"), ("d", "e")]
    fit = pc.simulate(pc.HierCDF(Q, edges, pooling=False), 1).truth
    mastery, network = fit.mastery().iloc[0], DiscreteBayesianNetwork(edges)
    network.add_cpds(TabularCPD("a", 2, [[1 - mastery["a"]], [mastery["a"]]]))
    for parent, child in edges:
        c = np.array([table[parent, child].iloc[0] for table in (fit.c_minus(), fit.c_plus())])
        network.add_cpds(TabularCPD(child, 2, [1 - c, c], [parent], [2]))
    for k in "bcde":
        assert mastery[k] == pytest.approx(VariableElimination(network).query([k]).values[1], abs=1e-6)


def test_the_written_backward_pass():
    graph = Graph(5, pc.Hierarchy(EDGES).indices(Q.columns), torch.device("cpu"))
    seeded = torch.Generator().manual_seed(0)
    inputs = [torch.randn(n, 3, dtype=torch.float64, generator=seeded).requires_grad_() for n in (2, 7, 7)]
    assert torch.autograd.gradcheck(graph.mastery, inputs)


@pytest.mark.parametrize("pooling", [True, False])
@pytest.mark.parametrize("interaction", INTERACTIONS)
def test_more_mastery_never_lowers_a_chance(interaction, pooling):
    sim = pc.simulate(pc.HierCDF(Q, EDGES, interaction, pooling), 1)
    low, rise = torch.rand(2, 5, 50, generator=torch.Generator().manual_seed(0))
    student, item = torch.arange(50).repeat_interleave(4), torch.arange(4).repeat(50)
    before, after = (sim.truth.formulas.logits(sim.truth.shared, m, student, item) for m in (low, low.maximum(rise)))
    assert (after >= before - 1e-5).all()
    assert (after > before).any()


@pytest.fixture(scope="module")
def tree():
    """Binary states on a tree of 15 attributes, with about one answer for each."""
    random, n = np.random.default_rng(5), 1500
    edges, ability = [((k - 1) // 2, k) for k in range(1, 15)], random.normal(size=n)
    states = np.zeros((n, 15), dtype=int)
    states[:, 0] = random.random(n) < expit(1 + ability)
    for parent, child in edges:
        states[:, child] = random.random(n) < expit(np.where(states[:, parent], 1.2, -2.5) + 0.5 * ability)
    q = np.tile(np.eye(15, dtype=int), (2, 1))
    answers = (random.random((n, 30)) < np.where(states @ q.T, 0.85, 0.2)).astype(float)
    answers[random.random(answers.shape) < 0.5] = np.nan
    return q, edges, answers, states, pc.fit(pc.HierCDF(q, edges), answers)


def test_the_default_beats_scores_and_the_model_without_edges(tree):
    q, _, answers, states, fit = tree

    def recovery(table):
        return np.mean([pc.evaluation.auc(states[:, k], np.asarray(table)[:, k]) for k in range(15)])

    total = np.nanmean(answers, axis=1, keepdims=True)
    subscores = (np.nan_to_num(answers) @ q + 0.5) / (~np.isnan(answers) @ q + 1)
    blends = [recovery(w * total + (1 - w) * subscores) for w in np.linspace(0, 1, 11)]
    assert fit.converged
    assert recovery(fit.mastery()) > max(blends)
    assert recovery(fit.mastery()) > recovery(pc.fit(pc.HierCDF(q), answers).mastery())
    assert (fit.c_plus() > fit.c_minus()).all().all()


def test_new_students_are_scored_as_fitted_ones(tree):
    *_, fit = tree
    for rows in (np.arange(40), np.array([7])):
        np.testing.assert_allclose(fit.mastery(fit.data.take(rows)), fit.mastery().iloc[rows], atol=1e-4)


def test_uncertainty_is_wider_where_nothing_was_answered(tree):
    *_, fit = tree
    (low, high), mean, unseen = fit.mastery_interval(), fit.mastery(), fit.answer_counts() == 0
    assert ((low <= mean) & (mean <= high)).all().all()
    assert fit.mastery_sd()[unseen].mean().mean() > fit.mastery_sd()[~unseen].mean().mean()


def test_the_sd_and_chosen_students_agree_with_the_whole(tree):
    *_, fit = tree
    drawn = pc.simulate(fit, fit.data, seed=2)
    error, sd = fit.mastery(drawn.responses) - drawn.mastery, fit.mastery_sd(drawn.responses)
    assert (error / sd).stack().std() == pytest.approx(1, abs=0.15)
    np.testing.assert_allclose(fit.dependence(students=[7, 2]), fit.dependence().loc[[7, 2]], atol=1e-5)


def test_intervals_cover_the_true_degrees(tree):
    *_, fit = tree
    sim = pc.simulate(fit, fit.data, seed=1)
    low, high = fit.mastery_interval(sim.responses)
    assert 0.85 < ((low <= sim.mastery) & (sim.mastery <= high)).mean().mean() < 0.96


def test_an_attribute_without_items_follows_the_graph(small):
    q = small_q().assign(z=0)
    fit = pc.fit(pc.HierCDF(q, [("c", "z")]), small.responses)
    assert fit.mastery().corr().loc["c", "z"] > 0.9
    assert "No answer bears on attribute 'z'" in fit.summary()


@pytest.mark.parametrize("interaction", INTERACTIONS)
@pytest.mark.slow
def test_every_interaction_and_baseline_learns_about_students(small, interaction):
    train, test = pc.evaluation.split_answers(small.responses)
    rows = pc.evaluation.prediction_scores(pc.fit(pc.HierCDF(small_q(), CHAIN, interaction), train), test)["auc"]
    plain = pc.evaluation.prediction_scores(pc.fit(pc.Baseline(small_q(), interaction), train), test, baselines=False)
    assert rows["model"] > rows["2PL"] - 0.01
    assert plain["auc"]["model"] > rows["item means"] + 0.1


def test_the_default_matches_the_2pl_on_ecpe(ecpe):
    train, test = pc.evaluation.split_answers(ecpe.responses)
    auc = pc.evaluation.prediction_scores(pc.fit(pc.HierCDF(ecpe.qmatrix, ecpe.hierarchy), train), test)["auc"]
    assert auc["model"] > auc["2PL"] - 0.005


@pytest.mark.slow
def test_junyi():
    junyi = dataset("junyi")
    paper = pc.fit(pc.HierCDF(junyi.qmatrix, junyi.hierarchy, pooling=False), junyi.responses)
    assert pc.evaluation.prediction_scores(paper, junyi.test, baselines=False)["auc"]["model"] >= 0.78
    fit = pc.fit(pc.HierCDF(junyi.qmatrix, junyi.hierarchy), junyi.responses)
    scores = pc.evaluation.prediction_scores(fit, junyi.test)
    assert scores["auc"]["model"] >= max(0.82, scores["auc"]["2PL"] - 0.002)
    assert (pc.evaluation.diagnosis_scores(fit, junyi.test).loc["model"] >= [0.6, 0.75, 0.95]).all()


def test_a_prior_can_be_replaced(small, tmp_path):
    priors = {"slope": dist.LogNormal(0.0, 0.001)}
    fit = pc.fit(pc.HierCDF(small_q(), CHAIN, priors=priors), small.responses.take(np.arange(50)))
    assert float(fit.shared["slope"]) == pytest.approx(1, abs=0.05)
    fit.save(tmp_path / "fit.nc")
    assert pc.load(tmp_path / "fit.nc", priors=priors).mastery().equals(fit.mastery())
    with pytest.raises(pc.DataError, match="meant to be 'slope'"):
        pc.HierCDF(small_q(), CHAIN, priors={"slop": priors["slope"]})


@pytest.mark.slow
@pytest.mark.xfail(strict=True, reason="The fit stops 0.03 short: see docs/limits.md.")
def test_a_fit_goes_on_while_the_level_of_mastery_drifts():
    """Most students hold most attributes, which lies far along the ridge from where the fit starts."""
    random, q = np.random.default_rng(0), np.tile(np.eye(10, dtype=int), (3, 1))
    held = 0.6 * random.normal(size=(9000, 1)) + 0.8 * random.normal(size=(9000, 10)) > -1.3
    answers = 1 * (random.random((9000, 30)) < 0.15 + 0.72 * np.tile(held, 3))
    fit = pc.fit(pc.HierCDF(q), answers)
    longer = pc.fit(pc.HierCDF(q), answers, pc.inference.SVI(start=fit.estimate.draws))
    assert abs(fit.mean_mastery() - longer.mean_mastery()).mean() < 0.02
