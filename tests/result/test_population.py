"""Prevalences, differences, correlations, effects and plausible values, and the designs behind their errors."""

import intervals
import numpy as np
import pandas as pd
import pytest
from conftest import shared
from scipy import optimize, stats
from scipy.special import expit, logit

import probcdm as pc
from probcdm.cli import main
from probcdm.models import Network
from probcdm.result.population.tetrachoric import tetrachoric

Q = intervals.Q
ONE = pd.DataFrame({"a": 1}, [f"i{j}" for j in range(3)])


def drawn(students, seed=0, **design):
    return intervals.sample(intervals.Design(students, **design), np.random.default_rng(seed))[:2]


def anchored(guess):
    terms = [(item, term, p) for item in ONE.index for term, p in (("0", guess), ("1", 1 - guess))]
    return pc.LCDM(ONE, anchors=pd.DataFrame(terms, columns=["item", "term", "estimate"]))


def seen_exactly(mastery, **design):
    """Items that never err, so that the textbook's formulas hold."""
    return pc.fit(anchored(1e-6), pd.DataFrame(dict.fromkeys(ONE.index, 1 * mastery)), "em", False, **design)


@pytest.fixture(scope="module")
def large():
    answers, about = drawn(12_000)
    return pc.fit(pc.LCDM(Q), answers, "em", covariates=about[["sex", "number"]])


def test_every_table_recovers_the_truth_where_mean_mastery_shrinks_it(large):
    true = intervals.truth()
    tables = {"prevalence": large.prevalence(), "by sex": large.prevalence("sex"), "correlation": large.correlations()}
    tables |= {"difference": large.group_differences("sex"), "effect": large.effects().drop("intercept")}
    for name, table in tables.items():
        assert (abs(table["estimate"] - true[name]) < 3.3 * table["se"]).all() and table["se"].max() < 0.08, name
    naive = large.mastery().groupby(large.data.survey.covariates["sex"].to_numpy()).mean().diff().iloc[1]
    assert naive["a"] < tables["difference"]["low"].iloc[0]


def test_plausible_values_keep_the_difference_and_vary(large):
    values, sex = large.plausible_values(4), large.data.survey.covariates["sex"].to_numpy()
    gap = values.groupby(np.tile(sex, 4)).mean().diff().iloc[1]
    np.testing.assert_allclose(gap, large.group_differences("sex")["estimate"], atol=0.012)
    assert 0.02 < (values.loc[1] != values.loc[2]).to_numpy().mean() < 0.3
    assert values.equals(large.plausible_values(4))


def test_a_students_mastery_ignores_their_background_unless_asked(large):
    answers = large.data.to_frame()
    assert large.mastery().equals(pc.fit(pc.LCDM(Q), answers, "em").mastery())
    twins = answers.iloc[[0, 0, 0]].set_axis(["boy", "girl", "unknown"]).assign(sex=[0, 1, None], number=0.5)
    plain, asked = (large.mastery(twins, extra=["sex", "number"], background=own)["a"] for own in (False, True))
    assert np.ptp(plain) == 0 and asked["boy"] < asked["unknown"] < asked["girl"]


def test_an_effect_is_the_maximum_of_the_latent_likelihood():
    random = np.random.default_rng(1)
    x = random.normal(50, 10, 3000)
    y = random.random((3000, 3)) < np.where(random.random(3000) < expit(-4 + 0.08 * x), 0.75, 0.25)[:, None]
    master, other = (np.where(y, p, 1 - p).prod(axis=1) for p in (0.75, 0.25))

    def loss(b):
        return -np.log(other + (master - other) * expit(b[0] + b[1] * x)).sum()

    best = optimize.minimize(loss, [-4, 0.08], method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-9}).x
    step = np.diag([1e-3, 1e-5])
    curvature = [
        [loss(best + a + b) - loss(best + a - b) - loss(best - a + b) + loss(best - a - b) for a in step] for b in step
    ]
    errors = np.sqrt(np.diag(np.linalg.inv(curvature / (4 * np.outer(step.sum(0), step.sum(0))))))
    found = pc.fit(anchored(0.25), pd.DataFrame(1 * y, columns=ONE.index), "em", covariates={"age": x}).effects()
    np.testing.assert_allclose(found["estimate"], best, rtol=0.005)
    np.testing.assert_allclose(found["se"], errors, rtol=0.03)


def test_errors_agree_with_the_survey_formulas():
    random, school = np.random.default_rng(2), np.arange(1200) % 30
    mastery, weight = random.random(1200) < random.beta(3, 3, 30)[school], random.lognormal(0, 0.6, 1200)
    p = np.average(mastery, weights=weight)
    residual = weight * (mastery - p) / weight.sum()
    plain = seen_exactly(mastery).prevalence().iloc[0]
    assert plain["se"] == pytest.approx(mastery.std() / 1200**0.5, rel=0.005)
    assert seen_exactly(mastery, weights=weight).prevalence()["se"].iloc[0] == pytest.approx(
        np.linalg.norm(residual), rel=0.01
    )
    found = seen_exactly(mastery, weights=weight, clusters=school).prevalence().iloc[0]
    assert found["se"] == pytest.approx(np.linalg.norm(np.bincount(school, residual)) * (30 / 29) ** 0.5, rel=0.01)
    assert logit(found["high"]) - logit(p) == pytest.approx(
        stats.t.ppf(0.975, 29) * found["se"] / p / (1 - p), rel=0.01
    )


@pytest.mark.parametrize("scheme", ["zones", "drop one", "Fay", "both halves"])
def test_each_scheme_of_replicates_gets_its_own_factor(scheme):
    random, school = np.random.default_rng(3), np.arange(640) % 32
    mastery, weight = random.random(640) < random.beta(2, 2, 32)[school], random.uniform(1, 3, 640)
    own, sign = school[:, None] // 2 == np.arange(16), 2 * (school[:, None] % 2) - 1
    times, factor = {
        "zones": (1 + own * sign, 1),
        "drop one": ((school[:, None] != np.arange(32)) * 32 / 31, 31 / 32),
        "Fay": (1 + 0.5 * sign * random.choice([-1, 1], (16, 40))[school // 2], 1 / 10),
        "both halves": (np.hstack([1 + own * sign, 1 - own * sign]), 1 / 2),
    }[scheme]
    table = weight[:, None] * times
    expected = factor * np.square(mastery @ table / table.sum(0) - np.average(mastery, weights=weight)).sum()
    given = (pd.Series(school // 2), pd.Series(school % 2)) if scheme == "zones" else pd.DataFrame(table)
    found = seen_exactly(mastery, weights=weight, replicates=given).prevalence()
    assert found["se"].iloc[0] == pytest.approx(expected**0.5, rel=0.015)


@pytest.mark.parametrize("prior", [False, True])
def test_the_jackknife_is_that_of_refits_made_by_hand(prior):
    answers, about = drawn(1500, weighted=True, schools=12)
    zone, half, model = about["school"] // 2, about["school"] % 2, pc.LCDM(Q, "dina")

    def by_hand(times):
        fit = pc.fit(model, answers, pc.inference.EM(tolerance=1e-6), prior, weights=about["weight"] * times)
        return np.r_[fit.class_probabilities() @ model.patterns, fit.item_parameters()["estimate"]]

    whole = by_hand(1)
    expected = np.linalg.norm([by_hand(np.where(zone == z, 2 * half, 1)) - whole for z in range(6)], axis=0)
    fit = pc.fit(model, answers, "em", prior, weights=about["weight"], replicates=(zone, half))
    np.testing.assert_allclose(np.r_[fit.prevalence()["se"], fit.item_parameters()["se"]], expected, rtol=0.02)


def test_fitted_groups_are_pooled_and_other_columns_are_not():
    random, school = np.random.default_rng(4), np.arange(600) % 40
    true = random.beta(12, 12, 40)
    answers = pd.DataFrame(
        1 * (random.random((600, 3)) < np.where(random.random(600) < true[school], 0.9, 0.1)[:, None])
    )
    pooled, alone = (
        pc.fit(anchored(0.1), answers.set_axis(ONE.index, axis=1), "em", groups=groups).prevalence(school)
        for groups in (school, None)
    )
    assert np.square(pooled["estimate"] - true).mean() < 0.5 * np.square(alone["estimate"] - true).mean()
    assert ((pooled["low"] < true) & (true < pooled["high"])).mean() >= 0.875


def test_unequal_weights_widen_a_posterior():
    answers, weight = drawn(150)[0], np.random.default_rng(5).lognormal(0, 1, 150)
    even, uneven = (pc.fit(pc.LCDM(Q, "dina"), answers, "svi", weights=w) for w in (np.ones(150), weight))
    assert uneven.item_parameters()["se"].mean() > 1.15 * even.item_parameters()["se"].mean()
    assert uneven.log_likelihood == pytest.approx(
        uneven.log_likelihoods(uneven.point)[0] @ weight / weight.mean(), abs=3
    )


def test_what_no_item_shows_is_spanned_and_said():
    q = pd.DataFrame([[1, 0]] * 4 + [[1, 1]] * 4, columns=["a", "b"])
    random = np.random.default_rng(6)
    mastery = random.random((3000, 2)) < [0.4, 0.9]
    answers = 1 * (random.random((3000, 8)) < np.where(mastery @ q.T.to_numpy() == q.sum(axis=1).to_numpy(), 0.9, 0.1))
    fit = pc.fit(pc.LCDM(q, "dina"), answers, "em")
    table = fit.prevalence()
    assert (
        table["note"].tolist() == ["", "not identified"] and table.loc["b", "low"] < 0.4 < 0.9 < table.loc["b", "high"]
    )
    assert fit.correlations()["low"].isna().all()


def test_a_network_that_lists_no_patterns():
    random, sex = np.random.default_rng(7), np.arange(500) % 2
    mastery = random.normal(size=(500, 1)) + random.normal(size=(500, 17)) > 0.9 - sex[:, None]
    answers = 1 * (random.random((500, 51)) < np.tile(np.where(mastery, 0.9, 0.1), 3))
    fit = pc.fit(pc.LCDM(np.tile(np.eye(17, dtype=int), (3, 1)), structure=Network(nodes=5)), answers)
    gap = stats.norm.cdf(0.1 / 2**0.5) - stats.norm.cdf(-0.9 / 2**0.5)
    table = fit.group_differences(sex)
    assert ((table["low"] < gap) & (gap < table["high"])).mean() > 0.8 and table["se"].max() < 0.06
    assert (fit.plausible_values(1).to_numpy() == mastery).mean() > 0.9


def test_tetrachoric_inverts_the_bivariate_normal():
    for a, b, r in [(0.3, -1.2, 0.6), (1.0, 1.1, 0.97), (-0.5, 0.2, -0.7)]:
        shares = [*stats.norm.cdf([a, b]), stats.multivariate_normal.cdf([a, b], cov=[[1, r], [r, 1]])]
        assert tetrachoric(np.array(shares)[:, None])[0] == pytest.approx(r, abs=1e-3)


def test_covariates_as_they_are_typed_saved_and_opened(tmp_path):
    answers, about = drawn(400, schools=8)
    about["region"] = pd.Categorical(about["school"] % 3 + 1, [3, 1, 2])
    about.loc[:4, "number"] = np.nan
    clean = pc.fit(
        pc.LCDM(Q),
        answers.join(about.drop(columns="weight")),
        "em",
        extra=["sex"],
        covariates=["number", "region"],
        clusters="school",
    )
    assert clean.effects().index.unique("term").tolist() == ["intercept", "number", "region[1]", "region[2]"]
    assert any("the 5 of the students" in note for note in clean.notes())
    typed = {
        "number": [str(x).replace(".", ",").replace("nan", "n/a") for x in about["number"]],
        "region": about["region"],
    }
    fit = pc.fit(pc.LCDM(Q), answers, "em", covariates=typed, clusters=about["school"])
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(pc.load(tmp_path / "fit.nc").effects(), clean.effects())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": {"x": np.arange(60), "y": 2 * np.arange(60)}}, "'y' follows from"),
        ({"covariates": {"x": np.ones(60)}}, "does not vary"),
        ({"covariates": {"x": [*map(str, range(59)), "old"]}}, "also 'old'"),
        ({"covariates": {"x": [f"S{n // 2}" for n in range(60)]}}, "as groups="),
        ({"clusters": np.zeros(60)}, "one cluster"),
        ({"replicates": (pd.Series(np.arange(60) % 2), pd.Series(np.arange(60) // 6))}, "zone first"),
        ({"replicates": np.full((60, 30), 17.0)}, "average to their weight"),
    ],
)
def test_a_faulty_design_is_refused_with_its_cause(options, message):
    with pytest.raises(pc.DataError, match=message):
        pc.fit(pc.LCDM(Q), drawn(60)[0], **options)


def test_clusters_widen_a_transitions_intervals():
    random, school = np.random.default_rng(8), np.arange(600) % 12
    held = [random.random(600) < random.beta(2, 2, 12)[school] for _ in range(2)]
    each = [pd.DataFrame(1 * (random.random((600, 3)) < 0.1 + 0.8 * own[:, None]), columns=ONE.index) for own in held]
    table = pd.concat(each, keys=[1, 2], names=["time", "student"]).reset_index()
    fit = pc.fit(pc.Transition(ONE), pc.read_responses(table, occasion="time"), "em", clusters=school)
    expected = stats.sem(np.bincount(school, 1.0 * held[1] - held[0]) / 50)
    assert fit.growth()["se"].iloc[0] == pytest.approx(expected, rel=0.15)


def test_the_command_line_writes_the_tables(tmp_path):
    answers, about = drawn(300, weighted=True, schools=10)
    answers.join(about).rename_axis("student").to_csv(tmp_path / "r.csv")
    Q.rename_axis("item").to_csv(tmp_path / "q.csv")
    options = "--engine em --no-report --weights weight --clusters school --covariates sex number --by sex".split()  # noqa: SIM905
    assert main(["fit", str(tmp_path / "r.csv"), "-q", str(tmp_path / "q.csv"), "-o", str(tmp_path), *options]) == 0
    fit = pc.load(tmp_path / "fit.nc")
    for name, table in {"effects": fit.effects(), "differences": fit.group_differences("sex")}.items():
        np.testing.assert_allclose(pd.read_csv(tmp_path / f"{name}.csv")["se"], table["se"])


def test_girls_effects_in_timss_are_those_of_a_joint_fit():
    folder = shared("data/timss11_aut")
    model, data = (
        pc.LCDM(folder / "qmatrix.csv"),
        pc.read_responses(folder / "responses.csv", extra=["jk_rep", "female"]),
    )
    joint = pc.fit(model, data, "em", False, groups="female")
    boys, girls = (logit(joint.class_probabilities(sex) @ model.patterns) for sex in (0, 1))
    found = pc.fit(model, data, "em", covariates="female").effects().loc["female"]
    np.testing.assert_allclose(found["estimate"], girls - boys, atol=0.02)
    np.testing.assert_allclose(found["se"], 0.07, atol=0.012)  # GDINA's ThreeStepCov


def test_no_way_of_naming_groups_loses_the_design():
    random, school = np.random.default_rng(9), np.arange(1000) % 40
    mastery, arm = random.random(1000) < random.beta(2, 2, 40)[school], np.where(school < 20, "a", "b")
    answers, replicates = pd.DataFrame(dict.fromkeys(ONE.index, 1 * mastery)), (school // 2, school % 2)
    expected = np.hypot(*(stats.sem(own) for own in np.bincount(school, mastery).reshape(2, -1) / 25))
    fitted = pc.fit(anchored(1e-6), answers, "em", groups=arm, clusters=school).group_differences()
    with_a_blank = seen_exactly(mastery, replicates=replicates).group_differences(["", *arm[1:]])
    np.testing.assert_allclose([fitted["se"].iloc[0], with_a_blank["se"].iloc[0]], expected, rtol=0.05)


def test_an_effect_is_the_same_however_its_covariates_are_centred():
    random = np.random.default_rng(10)
    sex, age = random.integers(2, size=2000), random.normal(0, 0.3, 2000)
    mastery = random.random(2000) < expit(2 * sex * age)
    each = [seen_exactly(mastery, covariates={"sex": sex, "age": own, "both": sex * own}) for own in (age, age + 15)]
    centred, raw = (own.effects().loc["both"].iloc[0] for own in each)
    assert raw["low"] < 2 < raw["high"] and raw["estimate"] == pytest.approx(centred["estimate"], rel=1e-3)


def test_columns_follow_their_students_through_sorting():
    random, sex = np.random.default_rng(11), np.arange(200) % 2
    table = pd.DataFrame(
        {"student": random.permutation(200), **dict.fromkeys(ONE.index, sex), "sex": np.where(sex, "m", "f")}
    )
    table.loc[:9, "sex"] = "NA"
    tidy = table.sort_values("student")
    for covariates in (tidy[["sex"]], table[["student", "sex"]].iloc[::-1], "sex"):
        fit = pc.fit(anchored(0.1), tidy, "em", covariates=covariates)
        assert fit.effects()["estimate"].droplevel(1).drop("intercept").gt(4).to_dict() == {"sex[m]": True}
    with pytest.raises(pc.DataError, match="another order"):
        fit.group_differences(table["sex"])
