"""Fit statistics and reliability against brute force, known truth and planted faults."""

import itertools

import fairness
import numpy as np
import pandas as pd
import pytest
from conftest import shared, small_q
from scipy import linalg, stats

import probcdm as pc
from probcdm import evaluation as ev
from probcdm.evaluation.significance import holm
from probcdm.progress import shown

Q = small_q(3)


@pytest.fixture(scope="module")
def truth():
    return pc.simulate(pc.LCDM(Q), 2000, seed=3)


@pytest.fixture(scope="module")
def fit(truth):
    return pc.fit(pc.LCDM(Q), truth.responses, "em")


def brute_m2(fit, answers, weights):
    """The p-value for one attribute, with every answer pattern listed and slopes by finite differences."""
    n_items = answers.shape[1]
    every = np.array(list(itertools.product([0, 1], repeat=n_items)))
    sets = [list(s) for size in (1, 2) for s in itertools.combinations(range(n_items), size)]
    theta = np.r_[fit.item_probabilities().to_numpy().T.ravel(), fit.class_probabilities()["1"]]

    def joint(theta):
        p = theta[:-1].reshape(2, 1, -1)
        return np.where(every, p, 1 - p).prod(axis=2).T * [1 - theta[-1], theta[-1]]

    centre = joint(theta).sum(axis=1) @ every
    moments, own = (np.stack([(x - centre)[:, s].prod(axis=1) for s in sets], 1) for x in (every, answers))
    seen, mean = ~np.isnan(own) * weights[:, None], joint(theta).sum(axis=1) @ moments
    heavy = weights**2 @ fit.pattern_probabilities().to_numpy() / (weights**2).sum()
    chance = joint(np.r_[theta[:-1], heavy[1]] if np.ptp(weights) else theta).sum(axis=1)
    covariance = ((moments - mean).T * chance) @ (moments - mean) * (seen.T @ seen)
    steps = 1e-6 * np.eye(len(theta))
    slopes = np.stack([(joint(theta + h) - joint(theta - h)).sum(axis=1) @ moments for h in steps], 1)
    free = linalg.null_space((seen.sum(axis=0)[:, None] * slopes).T, rcond=1e-7)
    residual = np.nansum(seen * (own - mean), axis=0) @ free
    return stats.chi2.sf(residual @ np.linalg.solve(free.T @ covariance @ free, residual), len(residual))


@pytest.mark.parametrize(("missing", "weighted"), [(0, False), (0.3, False), (0.3, True)])
def test_m2_equals_brute_force(missing, weighted):
    random, model = np.random.default_rng(0), pc.LCDM(pd.DataFrame({"a": 1}, list("uvwxyz")))
    answers = pc.simulate(model, 500).responses.to_frame().mask(random.random((500, 6)) < missing)
    weights = random.uniform(0.2, 3, 500) if weighted else None
    fit = pc.fit(model, answers, "em", prior=False, weights=weights)
    found = ev.model_fit(fit)
    assert found.p_value == pytest.approx(brute_m2(fit, answers.to_numpy(), weights if weighted else np.ones(500)))
    assert (found.df, found.p_value) == (21 - 13, pytest.approx(stats.chi2.sf(found.m2, 8)))


def test_m2_allows_for_groups_that_differ_and_saw_different_items(truth):
    strong = truth.mastery.sum(axis=1).to_numpy() + np.random.default_rng(0).normal(size=2000) > 1.5
    answers = truth.responses.to_frame()
    answers.iloc[strong, :4], answers.iloc[~strong, -4:] = np.nan, np.nan
    assert ev.model_fit(pc.fit(pc.LCDM(Q), answers, "em", groups=strong)).p_value > 0.01


def test_m2_without_degrees_of_freedom_is_refused():
    model = pc.LCDM(small_q(1))
    fit = pc.fit(model, pc.simulate(model, 300).responses, "em")
    with pytest.raises(pc.DataError, match=r"no degrees of freedom.*only 21"):
        ev.model_fit(fit)
    assert ev.srmsr(fit) < 0.05


def test_m2_past_its_size_limit_is_refused():
    model = pc.LCDM(small_q(25), "dina")
    with pytest.raises(pc.DataError, match="limited to 10,000"):
        ev.model_fit(pc.simulate(model, 100).truth)


@pytest.mark.parametrize(
    ("statistic", "label"), [(ev.model_fit, "M2"), (ev.item_fit, "Students"), (ev.validate_qmatrix, "Validating")]
)
def test_long_statistics_show_a_bar(fit, statistic, label, capsys, monkeypatch):
    monkeypatch.setattr("probcdm.progress.DELAY", 0)
    for show in (True, False):
        with shown(show):
            statistic(fit)
        assert (label in capsys.readouterr().err) == show


def test_a_true_model_passes(fit):
    assert ev.model_fit(fit).p_value > 0.01
    assert not ev.item_fit(fit)["flagged"].any()
    assert not ev.item_pairs(fit)["flagged"].any()
    assert ev.person_fit(fit)["flagged"].mean() < 0.06
    assert ev.validate_qmatrix(fit).changes.empty


def test_a_wrong_q_entry_is_found_and_mended(truth):
    wrong = Q.copy()
    wrong.loc["i3", "b"], wrong.loc["i2", "a"] = 0, 1
    fit = pc.fit(pc.LCDM(wrong), truth.responses, "em")
    assert ev.model_fit(fit).p_value < 0.001
    assert list(ev.item_fit(fit).query("flagged").index) == ["i3"]
    for method in ("wald", "pvaf"):
        found = ev.validate_qmatrix(fit, method)
        assert found.changes[["add", "remove"]].T.to_dict("list") == {"i2": [[], ["a"]], "i3": [["b"], []]}
        assert (pc.LCDM(found.suggested).qmatrix.matrix == Q.to_numpy()).all()


def test_item_rmsea_and_pvaf_equal_their_definitions(fit):
    best = fit.maximum
    posterior, answers = best.pattern_probabilities(), best.data.to_frame()
    size, right = posterior.sum(), posterior.T @ answers
    gap = right.div(size, axis=0) - best.item_probabilities().T
    np.testing.assert_allclose(ev.item_fit(fit)["rmsea"], np.sqrt(size @ gap**2 / 2000), rtol=1e-6)

    def variance(key):
        own = size.groupby(key).sum()
        return own @ (right.groupby(key).sum().div(own, axis=0) - answers.mean()) ** 2

    expected = variance(lambda name: name[0] + name[2]) / variance(lambda name: name)
    np.testing.assert_allclose(ev.validate_qmatrix(fit).pvaf["101"], expected, rtol=1e-6)


def test_a_copied_item_is_the_worst_pair(truth):
    answers = truth.responses.to_frame()
    answers.iloc[:600, 7] = answers.iloc[:600, 0]
    answers.iloc[-500:, 0] = np.nan
    pairs = ev.item_pairs(pc.fit(pc.LCDM(Q), answers, "em"))
    worst = pairs.loc[pairs["z"].idxmax()]
    assert (worst.name, worst["flagged"], worst["students"]) == (("i0", "i7"), True, pytest.approx(1500))
    assert worst["observed"] == pytest.approx(answers["i0"].corr(answers["i7"]))


def test_person_fit_follows_the_exact_tail():
    model = pc.LCDM(pd.DataFrame({"a": 1}, [f"i{j}" for j in range(14)]))
    truth = pc.simulate(model, 300).truth
    p, answers = truth.item_probabilities().to_numpy().T[:, None], truth.data.to_frame().to_numpy()
    every, own = (np.where(x, p, 1 - p).prod(axis=2) for x in (list(itertools.product([0, 1], repeat=14)), answers))
    tails = np.stack([(every[c] <= own[c, :, None] * (1 + 1e-9)) @ every[c] for c in range(2)], 1)
    exact = (tails * truth.pattern_probabilities().to_numpy()).sum(axis=1)
    found = ev.person_fit(truth)["p_value"]
    np.testing.assert_allclose(found[exact < 0.2], exact[exact < 0.2], atol=0.02)


def test_guessers_misfit(truth):
    answers = truth.responses.to_frame()
    answers.iloc[:100] = np.random.default_rng(0).integers(2, size=(100, 18))
    answers.iloc[-1] = np.nan
    found = ev.person_fit(pc.fit(pc.LCDM(Q), answers, "em"))
    assert found["flagged"].iloc[:100].mean() > 5 * found["flagged"].iloc[100:].mean()
    assert np.isnan(found["lz"].iloc[-1])


def test_accuracy_is_the_share_classified_rightly(fit, truth):
    states = truth.mastery.astype(str).agg("".join, axis=1)
    assert ev.reliability(fit).accuracy == pytest.approx((fit.profiles() == states).mean(), abs=0.025)
    right, found = (fit.mastery() > 0.5) == truth.mastery, ev.reliability(fit, by="mastery")
    np.testing.assert_allclose(found.attributes["accuracy"], right.mean(), atol=0.02)
    assert found.accuracy == pytest.approx(right.all(axis=1).mean(), abs=0.025)


def test_whole_weights_act_as_copies(small):
    copies = np.random.default_rng(0).integers(1, 4, 600)
    answers = small.responses.to_frame()
    weighted = pc.fit(pc.LCDM(small_q()), answers, "em", prior=False, weights=copies)
    repeated = answers.iloc[np.repeat(np.arange(600), copies)].reset_index(drop=True)
    plain = pc.fit(pc.LCDM(small_q()), repeated, "em", prior=False)
    for statistic in (
        lambda fit: ev.reliability(fit).attributes,
        lambda fit: ev.item_fit(fit)["rmsea"],
        lambda fit: ev.validate_qmatrix(fit).pvaf,
        ev.discrimination,
        ev.srmsr,
    ):
        np.testing.assert_allclose(statistic(weighted), statistic(plain), atol=0.005)


def test_simpler_rules_are_recognised():
    rules = {"i3": "dina", "i4": "dino", "i5": "dina", "i9": "dino"}
    data = pc.simulate(pc.LCDM(Q, rules), 3000, seed=1).responses
    found = ev.rule_tests(pc.fit(pc.LCDM(Q, "acdm"), data, "em"), alpha=0.01)
    assert found.suggested[list(rules)].to_dict() == rules
    assert found.tests.loc["i5", "df"].to_dict() == {"dina": 6, "dino": 6, "acdm": 4, "crum": 4, "rrum": 4}
    assert pc.LCDM(Q, found.suggested).rules[3].name == "dina"


def test_dif_is_told_from_a_gap_in_mastery(truth):
    random, answers = np.random.default_rng(0), truth.responses.to_frame()
    groups = np.where(truth.mastery.sum(axis=1) + random.normal(0, 2, 2000) > 1.5, "strong", "weak")
    assert not ev.dif(pc.fit(pc.LCDM(Q), answers, "em"), groups)["flagged"].any()
    answers.loc[(groups == "strong") & (random.random(2000) < 0.3), "i1"] = 0
    answers.loc[groups == "weak", "i17"] = np.nan
    found = ev.dif(pc.fit(pc.LCDM(Q), answers, "em", groups=groups))
    assert found.query("flagged")["favours"].to_dict() == {"i1": "weak"}
    assert found.loc["i1", "effect"] == pytest.approx(0.3 * truth.responses.to_frame()["i1"].mean(), abs=0.05)
    assert np.isnan(found.loc["i17", "p_value"])


def test_dif_has_a_sign_and_does_not_depend_on_the_engine(truth, fit):
    random, answers, half = np.random.default_rng(0), truth.responses.to_frame(), np.arange(2000) % 2
    answers.loc[(half == 1) & (random.random(2000) < 0.3), "i1"] = 0
    flipped = (half == 0) & (random.random(2000) < 0.3)
    answers.loc[flipped, "i2"] = 1.0 * (random.random(flipped.sum()) < answers["i2"].mean())
    one, other = (ev.dif(pc.fit(pc.LCDM(Q), answers, "em", prior=prior), half) for prior in (True, False))
    pd.testing.assert_frame_equal(one, other)
    assert one.query("flagged")["kind"].to_dict() == {"i1": "uniform", "i2": "crossing"}
    assert one.loc["i1", "effect"] == pytest.approx(-0.3 * truth.responses.to_frame()["i1"].mean(), abs=0.05)


def test_dif_names_the_right_one_of_over_ten_groups(truth):
    answers, school = truth.responses.to_frame(), np.arange(2000) % 12
    answers.loc[school == 2, "i1"] = 1
    answers.loc[school == 3, "i2"] = np.nan
    found = ev.dif(pc.fit(pc.LCDM(Q), answers, "em"), np.array(list("abcdefghijkl"))[school])
    assert found.query("flagged")["favours"].to_dict() == {"i1": "c"}
    assert found.loc["i2", "df"] == 10


def test_dif_keeps_its_level_between_random_halves_of_pisa():
    found = fairness.study(shared("data/pisa00"), 4, 1)
    assert found["each item"] < 0.1


def test_dif_counts_a_rules_own_parameters(truth):
    found = ev.dif(pc.fit(pc.LCDM(Q, "crum"), truth.responses, "em"), np.arange(2000) % 3, information="items")
    assert found["df"].tolist() == (2 * (1 + Q.sum(axis=1))).tolist()


def test_likelihood_ratio_of_rules(fit, truth):
    dina = pc.fit(pc.LCDM(Q, "dina"), truth.responses, "em")
    found = ev.likelihood_ratio_test(dina, fit)
    assert (found.df, found.method) == (3 * (2 + 2 + 6), "chi-square")
    assert found.statistic == pytest.approx(dina.aic - fit.aic + 2 * found.df)
    assert found.p_value == pytest.approx(stats.chi2.sf(found.statistic, found.df))
    for wrong in ((fit, dina), (dina, pc.fit(pc.LCDM(Q, "acdm"), truth.responses, "em"))):
        with pytest.raises(pc.DataError, match="not a restriction"):
            ev.likelihood_ratio_test(*wrong)


HALVES, THIRDS = np.arange(2000) % 2, np.arange(2000) % 3
ANCHOR = pd.DataFrame({"item": "i0", "term": ["0", "1"], "estimate": [0.2, 0.8]})


@pytest.mark.parametrize(
    ("small", "large", "groups"),
    [
        ({"structure": "saturated"}, {"structure": "higher-order"}, (None, None)),
        ({"structure": "loglinear"}, {"structure": "independent"}, (None, None)),
        ({"structure": "higher-order"}, {"structure": "network"}, (None, None)),
        ({"structure": "independent", "hierarchy": [("a", "b")]}, {"structure": "independent"}, (None, None)),
        ({}, {"anchors": ANCHOR}, (None, None)),
        ({}, {}, (HALVES, THIRDS)),
    ],
)
def test_a_ratio_is_refused_though_the_second_model_is_larger(small, large, groups, truth):
    fits = [
        pc.fit(pc.LCDM(Q, rule, **own), truth.responses, pc.inference.EM(tolerance=1), groups=by, prior=False)
        for rule, own, by in zip(("dina", "lcdm"), (small, large), groups, strict=True)
    ]
    assert fits[0].n_parameters < fits[1].n_parameters
    with pytest.raises(pc.DataError, match="not a restriction"):
        ev.likelihood_ratio_test(*fits, bootstrap=0)


def test_holm():
    np.testing.assert_allclose(holm(np.array([0.04, np.nan, 0.01, 0.03])), [0.06, np.nan, 0.03, 0.06])


@pytest.mark.parametrize(
    "options",
    [
        {"rule": "dino", "structure": "independent"},
        {"rule": "rrum", "structure": "higher-order", "hierarchy": [("a", "b")]},
        {"rule": {"i3": "dina"}, "structure": "loglinear"},
        {"structure": "network", "hierarchy": [("a", "b")]},
    ],
)
def test_every_kind_of_model_passes_when_true(options):
    random, model = np.random.default_rng(0), pc.LCDM(Q, **options)
    answers = pc.simulate(model, 1000, seed=2).responses.to_frame().mask(random.random((1000, 18)) < 0.2)
    fit = pc.fit(model, answers, "em", weights=random.uniform(0.5, 2, 1000), groups=np.arange(1000) % 2)
    assert ev.model_fit(fit).p_value > 0.001
    for table in (ev.item_fit(fit), ev.item_pairs(fit), ev.dif(fit)):
        assert table["p_holm"].min() > 0.001
    assert ev.rule_tests(fit).tests["p_value"].between(0, 1).all()
    assert (ev.validate_qmatrix(fit).suggested == Q).to_numpy().mean() > 0.7
    assert ev.reliability(fit).accuracy > 0.5


def test_a_small_class_with_posterior_draws_and_useless_items():
    answers = pc.simulate(pc.LCDM(Q), 60, seed=4).responses.to_frame()
    answers["i0"], answers["i1"] = 1, np.nan
    fit = pc.fit(pc.LCDM(Q), answers)
    assert fit.n_draws > 1
    assert ev.model_fit(fit) == ev.model_fit(fit.maximum)
    assert ev.reliability(fit).accuracy < ev.reliability(fit.maximum).accuracy
    items = ev.item_fit(fit)
    assert items["rmsea"].isna().tolist() == (items.index == "i1").tolist()
    assert not items["flagged"].any()
    assert not {"i0", "i1"} & set(ev.validate_qmatrix(fit).changes.index)
    assert len(ev.item_pairs(fit)) == 16 * 15 // 2


def test_bad_input_names_the_remedy(fit, small):
    baseline = pc.simulate(pc.Baseline(small_q()), 30).truth
    for call, message in (
        (lambda: ev.model_fit(fit.model), "result of fit"),
        (lambda: ev.reliability(baseline), "needs an LCDM"),
        (lambda: ev.reliability(fit, by="mode"), "'profile' or 'mastery'"),
        (lambda: ev.item_fit(fit, alpha=5), "between 0 and 1"),
        (lambda: ev.item_pairs(pc.simulate(fit, 10).truth), "same 20 students"),
        (lambda: ev.dif(fit), "pass groups="),
        (lambda: ev.dif(fit, np.arange(2000) < 10), "fewer than 30"),
        (lambda: ev.dif(fit, np.arange(2000) < 40, information="items"), "too few to fit"),
        (lambda: ev.rule_tests(fit, information="opg"), "'complete' or 'items'"),
        (lambda: ev.validate_qmatrix(fit, "gdi"), "'wald' or 'pvaf'"),
        (lambda: ev.likelihood_ratio_test(small.truth, fit), "different answers"),
        (lambda: ev.hierarchy_test(fit), "no hierarchy"),
        (lambda: ev.hierarchy_test(fit, [("a", "b")], 0), "1 or more"),
    ):
        with pytest.raises(pc.DataError, match=message):
            call()
