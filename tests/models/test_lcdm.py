"""The LCDM family against brute force, Pyro's own enumeration, and known parameters."""

import itertools

import numpy as np
import oracles
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from conftest import small_q
from pyro import poutine
from scipy.special import softmax

import probcdm as pc
from probcdm.inference.em.step import EMStep
from probcdm.models import LogLinearRule
from probcdm.program.parts import numerical_m_step
from probcdm.program.priors import log_prior
from probcdm.program.unconstrained import Unconstrained

RULES = ["lcdm", "dina", "dino", "acdm", "crum", "rrum", LogLinearRule(max_order=2)]
STRUCTURES = ["saturated", "independent", "loglinear", "higher-order"]
CHAIN = [("a", "b"), ("b", "c")]


def with_gaps(data, share=0.2):
    return data.keep_answers(np.random.default_rng(0).random(data.n_answers) > share)


@pytest.mark.parametrize("hierarchy", [None, [("a", "b")]])
@pytest.mark.parametrize(("rule", "structure"), list(zip(RULES, itertools.cycle(STRUCTURES))), ids=str)
def test_results_equal_brute_force(small, rule, structure, hierarchy):
    data = with_gaps(small.responses)
    fit = pc.fit(pc.LCDM(small_q(), rule, structure, hierarchy), data, "em")
    items, shares = fit.item_probabilities(), fit.class_probabilities()
    posterior = softmax(oracles.joint(data.to_frame(), items, shares), axis=1)
    pairs = small.responses.to_long()
    assert fit.converged
    assert shares.sum() == pytest.approx(1)
    assert oracles.worst_violation(fit) < 1e-8
    assert fit.log_likelihood == pytest.approx(oracles.log_likelihood(fit))
    np.testing.assert_allclose(fit.mastery(), posterior @ oracles.bits(shares.index), atol=1e-10)
    np.testing.assert_allclose(fit.pattern_probabilities(), posterior, atol=1e-10)
    np.testing.assert_allclose(fit.predict(pairs), (posterior @ items.to_numpy().T).ravel(), atol=1e-10)
    assert list(fit.profiles()) == list(shares.index[posterior.argmax(axis=1)])


@pytest.mark.parametrize(("rule", "structure"), list(zip(RULES, itertools.cycle(STRUCTURES))), ids=str)
def test_known_parameters_are_recovered(rule, structure):
    model = pc.LCDM(small_q(3), rule, structure)
    sim = pc.simulate(model, 20_000, seed=2)
    fit = pc.fit(model, sim.responses, "em")
    assert (fit.item_probabilities() - sim.truth.item_probabilities()).abs().mean().mean() < 0.012
    assert (fit.class_probabilities() - sim.truth.class_probabilities()).abs().max() < 0.02


@pytest.mark.parametrize(
    ("rule", "link"), [("acdm", lambda p: p), ("crum", lambda p: np.log(p / (1 - p))), ("rrum", np.log)]
)
def test_additive_rules_add_on_their_own_scale(small, rule, link):
    row = link(pc.fit(pc.LCDM(small_q(), rule), small.responses, "em").item_probabilities().loc["i5"])
    assert row["111"] == pytest.approx(row["100"] + row["010"] + row["001"] - 2 * row["000"])


def test_each_item_can_have_its_own_rule(small):
    fit = pc.fit(pc.LCDM(small_q(), {"i3": "dina", "i4": "dino", "i5": "rrum"}), small.responses, "em")
    p, terms = fit.item_probabilities(), fit.item_parameters().groupby("item")["term"].agg(list)
    assert p.loc["i3", "000"] == p.loc["i3", "100"] < p.loc["i3", "110"]
    assert p.loc["i4", "000"] < p.loc["i4", "010"] == p.loc["i4", "011"]
    assert terms["i3"] == ["guess", "slip"]
    assert terms["i5"] == ["pi_star", "r:a", "r:b", "r:c"]
    assert terms["i9"] == ["intercept", "a", "b", "a:b"]


def test_the_marginal_equals_pyros_enumeration(small):
    data, model = with_gaps(small.responses), pc.LCDM(small_q())
    fit = pc.fit(model, data, "em")
    items, shares = (torch.tensor(t.to_numpy()) for t in (fit.item_probabilities().T, fit.class_probabilities()))
    answers = torch.tensor(data.to_frame().to_numpy())

    def enumerated():
        with pyro.plate("students", len(answers)):
            pattern = pyro.sample("pattern", dist.Categorical(shares), infer={"enumerate": "parallel"})
            chances = dist.Bernoulli(items[pattern]).mask(~answers.isnan()).to_event(1)
            pyro.sample("answers", chances, obs=answers.nan_to_num())

    expected = -pyro.infer.TraceEnum_ELBO(max_plate_nesting=1).loss(enumerated, lambda: None)
    values = {name: value[0] for name, value in fit.estimate.draws.items()}
    trace = poutine.trace(poutine.condition(model.program, values)).get_trace(data)
    assert float(trace.log_prob_sum(lambda name, _: name == "answers")) == pytest.approx(expected)


@pytest.mark.parametrize("prior", [True, False])
@pytest.mark.parametrize(("rule", "structure"), list(zip(RULES, itertools.cycle(STRUCTURES))), ids=str)
def test_a_short_cut_equals_the_generic_step(small, rule, structure, prior):
    problem = pc.LCDM(small_q(), rule, structure).bind(small.responses)
    step = EMStep(problem, prior)
    start = step.space.values(step.starts(1))
    for part, counts in zip(problem.parts, problem.expect(start)[1], strict=True):
        short = start
        for _ in range(1 if part.exact else 30):
            short = part.maximise(short, counts, prior)
        generic = numerical_m_step(part, start, counts, prior, steps=1500)
        heights = [
            float(part.expected_log_likelihood(found, counts) + prior * log_prior(part.priors, found))
            for found in (short, generic)
        ]
        assert -1e-3 < heights[0] - heights[1] < 0.05


@pytest.mark.parametrize("hierarchy", [None, CHAIN])
@pytest.mark.parametrize("rule", RULES, ids=str)
def test_the_bijection_covers_the_monotone_set(rule, hierarchy):
    priors = pc.LCDM(small_q(1), rule, hierarchy=hierarchy).priors()
    name = next(iter(priors))
    space = Unconstrained({name: priors[name]})
    z = torch.randn(20, space.size, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    values, volume = space.with_jacobian(z)
    jacobian = torch.autograd.functional.jacobian(lambda one: space.values(one)[name], z[0])
    assert priors[name].support.check(values[name]).all()
    assert torch.allclose(space.point(values), z, atol=1e-6)
    assert float(volume[0]) == pytest.approx(float(jacobian.slogdet()[1]))


def test_prior_draws_match_rejection_sampling():
    prior = pc.LCDM([[1, 1]]).priors()["lcdm_success"]
    with torch.random.fork_rng():
        torch.manual_seed(0)
        drawn = prior.sample((3000,)).numpy()
    rate = np.array([0.2, 0.5, 0.5, 0.8])
    free = np.random.default_rng(0).beta(1 + 2 * rate, 3 - 2 * rate, (200_000, 4))
    kept = free[(free[:, :1] <= free[:, 1:3]).all(axis=1) & (free[:, 3:] >= free[:, 1:3]).all(axis=1)]
    np.testing.assert_allclose(drawn.mean(axis=0), kept.mean(axis=0), atol=0.015)
    np.testing.assert_allclose(drawn.std(axis=0), kept.std(axis=0), atol=0.015)


def test_a_long_chain_lists_only_its_own_patterns():
    model = pc.LCDM(np.tile(np.eye(40, dtype=int), (2, 1)), hierarchy=[(k, k + 1) for k in range(39)])
    fit = pc.fit(model, pc.simulate(model, 500).responses, "em")
    assert len(fit.class_probabilities()) == 41
    assert (np.diff(fit.mastery(), axis=1) <= 1e-12).all()


def test_too_many_patterns_are_refused_with_a_remedy():
    with pytest.raises(pc.DataError, match="HierCDF"):
        pc.LCDM(np.eye(40, dtype=int))


def test_whole_weights_equal_repeated_students(small):
    times = np.random.default_rng(0).integers(0, 4, 600)
    repeated = small.responses.to_frame().iloc[np.repeat(np.arange(600), times)].reset_index(drop=True)
    engine, model = pc.inference.EM(tolerance=1e-8), pc.LCDM(small_q(), "dina")
    weighted = pc.fit(model, small.responses, engine, prior=False, weights=times)
    plain = pc.fit(model, repeated, engine, prior=False)
    np.testing.assert_allclose(weighted.item_probabilities(), plain.item_probabilities(), atol=1e-4)
    assert (weighted.item_parameters()["se"] > plain.item_parameters()["se"]).all()  # copies add no information


@pytest.mark.parametrize("structure", STRUCTURES)
def test_groups_have_their_own_proportions(structure):
    sim = pc.simulate(pc.LCDM(small_q(3)), 3000)
    chance = np.where(sim.mastery["a"], 0.8, 0.2)
    groups = np.where(np.random.default_rng(0).random(3000) < chance, "strong", "weak")
    fit = pc.fit(pc.LCDM(small_q(3), structure=structure), sim.responses, "em", groups=groups)
    total = 0
    for name in ("strong", "weak"):
        shares, members = fit.class_probabilities(name), groups == name
        table = oracles.joint(sim.responses.to_frame()[members], fit.item_probabilities(), shares)
        total += np.logaddexp.reduce(table, axis=1).sum()
        np.testing.assert_allclose(fit.mastery()[members], softmax(table, axis=1) @ oracles.bits(shares.index))
        assert shares.filter(regex="^1").sum() == pytest.approx(sim.mastery["a"][members].mean(), abs=0.06)
    assert fit.log_likelihood == pytest.approx(total)
    nobody = pd.DataFrame({"i0": [np.nan, 1]}, ["blank", "other"])
    overall = fit.class_probabilities()
    np.testing.assert_allclose(fit.mastery(nobody).loc["blank"], overall @ oracles.bits(overall.index))


def test_anchors_keep_their_values(small):
    anchors = small.truth.item_parameters().query("item in ['i0', 'i5']")
    fit = pc.fit(pc.LCDM(small_q(), anchors=anchors), small.responses, "pso-em")
    table = fit.item_parameters().query("item in ['i0', 'i5']")
    np.testing.assert_allclose(table["estimate"], anchors["estimate"], atol=1e-8)
    assert set(table["note"]) == {"fixed"}
    assert fit.n_parameters == 44 + 7 - 10


@pytest.mark.parametrize("engine", ["em", pc.inference.Gibbs(ess=50, r_hat=1.1, sweeps=300)], ids=["em", "gibbs"])
def test_patterns_that_no_item_separates_stay_level(engine):
    q = pd.DataFrame([[1, 0], [1, 1]] * 4, list("stuvwxyz"), ["a", "b"])
    model = pc.LCDM(q, "dina")
    fit = pc.fit(model, pc.simulate(model, 500).responses, engine)
    posterior = fit.pattern_probabilities()
    assert fit.indistinguishable() == [["00", "01"]]
    assert fit.n_parameters == 16 + 2
    np.testing.assert_allclose(posterior["00"], posterior["01"])
    assert "No item tells some patterns apart" in fit.summary()


def test_an_unanswered_item_has_no_standard_error(small):
    fit = pc.fit(pc.LCDM(small_q()), small.responses.to_frame().drop(columns="i0"), "em", prior=False)
    assert list(fit.item_parameters().query("item == 'i0'")["note"]) == ["not identified"] * 2
    np.testing.assert_allclose(fit.item_probabilities().loc["i0", ["000", "111"]], [0.2, 0.8], atol=1e-3)


def test_the_bootstrap_agrees_with_the_information():
    model = pc.LCDM(small_q(), "dina")
    fit = pc.fit(model, pc.simulate(model, 2000).responses, "em")
    ratio = fit.item_parameters(bootstrap=80, jobs=1)["se"] / fit.item_parameters()["se"]
    assert 0.92 < ratio.mean() < 1.08
    assert ratio.between(0.7, 1.35).all()


def test_labels_match_by_name(small):
    frame = small.responses.to_frame()
    fit = pc.fit(pc.LCDM(small_q()), frame, "em")
    shuffled = pc.fit(pc.LCDM(small_q().iloc[::-1, ::-1]), frame.iloc[::-1].sample(frac=1, axis=1), "em")
    np.testing.assert_allclose(shuffled.mastery().loc[frame.index, ["a", "b", "c"]], fit.mastery(), atol=0.01)
    pd.testing.assert_frame_equal(fit.mastery(frame.iloc[:9, ::-1]), fit.mastery().iloc[:9])
    with pytest.raises(pc.DataError, match="no student 'nobody'"):
        fit.predict(pd.DataFrame({"student": ["nobody"], "item": ["i0"]}))


def test_a_sparse_log_gives_the_same_likelihood():
    q = np.tile(np.eye(2, dtype=int), (400, 1))
    data = with_gaps(pc.simulate(pc.LCDM(q), 5400).responses, 0.98)
    fit = pc.fit(pc.LCDM(q), data, "em")
    assert fit.problem.marginaliser.rows.is_sparse
    assert fit.log_likelihood == pytest.approx(oracles.log_likelihood(fit))


@pytest.mark.parametrize("scale", [None, "logit", "probability"])
@pytest.mark.parametrize("rule", RULES, ids=str)
def test_any_rules_table_anchors_it(rule, scale):
    truth = pc.simulate(pc.LCDM(small_q(), rule), 5).truth
    anchored = pc.simulate(pc.LCDM(small_q(), rule, anchors=truth.item_parameters(scale)), 5, seed=9).truth
    np.testing.assert_allclose(anchored.item_probabilities(), truth.item_probabilities(), atol=1e-9)


def test_a_zero_weight_equals_leaving_the_student_out(small):
    model, half = pc.LCDM(small_q()), np.arange(600) < 300
    weighted, dropped = (
        pc.fit(model, small.responses, "em", weights=5 * half),
        pc.fit(model, small.responses.take(half), "em"),
    )
    assert (weighted.log_likelihood, weighted.bic) == pytest.approx((dropped.log_likelihood, dropped.bic), abs=0.05)
    assert len(weighted.mastery()) == 600


def test_ticks_and_blanks_are_not_fitted_as_all_right(small):
    with pytest.raises(pc.DataError, match="If empty means wrong"):
        pc.fit(pc.LCDM(small_q()), small.responses.to_frame().replace(0, np.nan))


def test_names_from_r_and_mixed_spellings():
    model = pc.LCDM(small_q(), ["G-DINA", "LLM"] * 6, "higher_order", [("a", "b"), ("B", "c"), ("A", "b")])
    assert repr(model).endswith("rule=lcdm+crum, structure=higher-order, 2 edges, monotone)")
    with pytest.raises(pc.DataError, match="cycle"):
        pc.LCDM(small_q(), hierarchy=[("a", "b"), ("B", "A")])


def test_an_array_against_items_numbered_from_one(small):
    with pytest.raises(pc.DataError, match="numbered from 0"):
        pc.fit(pc.LCDM(small_q().set_axis(range(1, 13))), small.responses.to_frame().to_numpy())


def test_an_unidentified_model_says_so(small):
    fit = pc.fit(pc.LCDM(small_q().iloc[:3]), small.responses.to_frame().iloc[:, :3], "em")
    assert "identify 7 of the model's 13 parameters" in fit.summary()


def test_rows_in_lanes_sum_as_in_one():
    model = pc.LCDM(small_q(4))
    sim, threads = pc.simulate(model, 20_001), torch.get_num_threads()
    values = {name: value.repeat(2, 1) for name, value in sim.truth.estimate.draws.items()}
    plain = model.bind(sim.responses).expect(values)
    torch.set_num_threads(3)
    try:
        problem = model.bind(sim.responses)
        laned, drawn = problem.expect(values), problem.impute(values)
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(laned, plain)
    torch.testing.assert_close(drawn[1][1], plain[1][1], atol=150, rtol=0)
    assert float(laned[0][0]) == pytest.approx(oracles.log_likelihood(sim.truth))


def test_simulated_items_differ_across_rules():
    chances = pc.simulate(pc.LCDM(small_q(), ["dina", "dino", "lcdm"] * 4), 1).truth.item_probabilities()
    assert np.diff(np.sort(chances["000"])).min() > 1e-4
