"""Partial credit, chosen options and levels: against published maxima, brute force and true states."""

import itertools

import honesty_marks as study
import numpy as np
import pandas as pd
import pytest
from conftest import shared
from honesty_marks import Shape
from oracles import bits, log_likelihood
from pgmpy.factors.discrete import TabularCPD
from pgmpy.inference import VariableElimination
from pgmpy.models import DiscreteBayesianNetwork
from scipy.special import expit, logsumexp, softmax

import probcdm as pc
from probcdm import evaluation as ev
from probcdm.cli import main
from probcdm.models import ExpertNetwork, Network

pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")
Q, SCORES, STATES, CUT = study.draw(Shape("marks", 400), 0)


def step_table(fit, q):
    """(steps, patterns) from the table of item parameters, and a Q-matrix. DINA lists only its two ends."""
    patterns, rows = bits(fit.class_probabilities().index), {}
    for (item, step), own in fit.item_parameters(scale="probability").groupby(["item", "step"], sort=False):
        needs = q[(q.index == item) & (q["step"] == int(step or 1) if "step" in q else True)].iloc[0]
        terms = ["".join(map(str, row)) for row in patterns[:, needs.drop(["step", "marks"], errors="ignore") == 1]]
        rows[item, step] = (
            own.set_index("term")["estimate"].reindex(terms, fill_value=own["estimate"].iloc[0]).to_numpy()
        )
    return pd.DataFrame(rows).T


def by_steps(fit, answers, q):
    """(students, patterns) log P(scores): each step up to a score was passed, and the next one failed."""
    total = 0
    for item, steps in step_table(fit, q).groupby(level=0):
        p, y = steps.to_numpy(), answers[item].to_numpy()
        chances = np.array([p[:x].prod(0) * (1 - p[x] if x < len(p) else 1) for x in range(len(p) + 1)])
        total += np.where(np.isnan(y)[:, None], 0, np.log(chances)[np.nan_to_num(y).astype(int)])
    return total


def by_options(fit, answers, q):
    """Each group of MC-DINA has its own shares of the options, which are taken from the fit's posterior."""
    patterns, posterior, total = bits(fit.class_probabilities().index), fit.pattern_probabilities().to_numpy(), 0
    for item, rows in q.groupby("item"):
        needs = rows.drop(columns="option").to_numpy()
        size = (patterns[:, None] >= needs).all(axis=2) * needs.sum(axis=1)
        group = np.where(size.any(axis=1), size.argmax(axis=1), -1)
        chose = pd.get_dummies(answers[item]).to_numpy(dtype=float)
        counts = chose.T @ posterior @ (group[:, None] == group)
        total += np.log(chose @ (counts / counts.sum(axis=0)))
    return total


@pytest.mark.parametrize(
    ("name", "best", "parameters"),
    [
        ("sim_steps", -24887.852, 121),
        ("pisa00", -16263.30, 197),
        ("timss07_rus", -76923.075, 487),
        ("sim_options", -35373.923, 88),
        ("sim_levels", -54043.95, 382),
    ],
)
def test_published_maxima(name, best, parameters):
    folder = shared(f"data/{name}")
    q = pc.read_qmatrix(folder / "qmatrix.csv", levels="observed" if name == "sim_levels" else None)
    options = {} if name in ("sim_options", "sim_levels") else {"max_score": "observed"}
    data = q.read(folder / "responses.csv", **options)
    fit = pc.fit(pc.LCDM(q, monotone=False), data, None if name == "pisa00" else "em", prior=False)
    assert fit.log_likelihood > best - 0.05 and fit.n_parameters == parameters
    answers, table = pd.read_csv(folder / "responses.csv"), pd.read_csv(folder / "qmatrix.csv", index_col=0)
    if name != "sim_levels":
        logs = (by_options if name == "sim_options" else by_steps)(fit, answers, table)
        found = logsumexp(logs + np.log(fit.class_probabilities().to_numpy()), 1).sum()
        assert found == pytest.approx(fit.log_likelihood, abs=0.02)
    else:  # an item sees only whether each level that it needs is reached
        assert log_likelihood(fit) == pytest.approx(fit.log_likelihood, abs=0.02)
        reached = bits(fit.class_probabilities().index)[:, None] >= table.to_numpy()
        for j, (_, p) in enumerate(fit.item_probabilities().iterrows()):
            assert (p.groupby([*reached[:, j].T]).nunique() == 1).all()


@pytest.mark.slow
def test_a_slice_of_the_study_of_honesty():
    shapes = [Shape("marks", 400, 12, lumpy=True), Shape("marks", 400, 2, 0.5), Shape("options", 400)]
    table = study.study([*shapes, Shape("levels", 400)], 400)
    assert (table["log_loss"] < table["cut"]).iloc[:3].all() and table["sure_and_wrong"].max() < 0.02
    assert (table["stated_accuracy"] - table["accuracy"]).abs().max() < 0.03


@pytest.mark.parametrize(
    ("rule", "structure", "engine"),
    [("lcdm", "saturated", "em"), ("dina", "higher-order", "map"), ("crum", "independent", "pso-em")],
)
def test_mastery_and_predictions_follow_from_the_item_table(rule, structure, engine):
    answers = SCORES.mask(np.random.default_rng(0).random(SCORES.shape) < 0.2)
    fit = pc.fit(pc.LCDM(Q, rule, structure, [("a0", "a1")]), answers, engine)
    shares = fit.class_probabilities()
    posterior = softmax(by_steps(fit, answers, Q) + np.log(shares.to_numpy()), 1)
    np.testing.assert_allclose(fit.mastery(), posterior @ bits(shares.index), atol=1e-5)
    pairs, reach = pd.DataFrame({"student": range(400), "item": "i9"}), step_table(fit, Q).loc["i9"].cumprod()
    np.testing.assert_allclose(fit.predict(pairs), posterior @ reach.sum(), atol=1e-5)
    np.testing.assert_allclose(fit.category_probabilities(pairs)[3], posterior @ reach.iloc[2], atol=1e-5)


def test_only_the_order_of_scores_matters():
    plain = pc.fit(pc.LCDM(Q), SCORES, "em", prior=False).mastery()
    for scores in ([0, 0.5, 1, 1.5], [0, 1 / 3, 2 / 3, 1], [0, 4, 5, 12]):
        data = pc.read_responses(SCORES.replace(dict(enumerate(scores))), max_score=scores[-1])
        found = pc.fit(pc.LCDM(Q.drop(columns="marks")), data, "em", prior=False).mastery()
        np.testing.assert_allclose(found, plain, atol=1e-6)


def test_a_network_that_is_eliminated_agrees_with_one_that_is_listed():
    fits = [pc.fit(pc.LCDM(Q, "lcdm", Network(eliminate=way), [("a0", "a1")]), SCORES, "em") for way in (True, False)]
    np.testing.assert_allclose(fits[0].mastery(), fits[1].mastery(), atol=0.02)


@pytest.mark.parametrize("model", [pc.HierCDF, pc.Tracing])
def test_other_models_gain_from_marks_too(model):
    marked, cut = (pc.fit(model(q), y).mastery().to_numpy() for q, y in ((Q, SCORES), CUT))
    assert ev.auc(STATES.ravel(), marked.ravel()) > ev.auc(STATES.ravel(), cut.ravel()) > 0.8


def test_growth_is_found_from_marks():
    order = np.argsort(STATES.sum(axis=1))
    halves = [SCORES.iloc[own].assign(student=range(200), time=t) for t, own in enumerate(np.split(order, 2))]
    fit = pc.fit(pc.Transition(Q), pc.read_responses(pd.concat(halves), occasion="time", max_score=3))
    np.testing.assert_allclose(
        fit.growth()["estimate"], STATES[order[200:]].mean(0) - STATES[order[:200]].mean(0), 0, 0.06
    )


def test_simulated_scores_have_the_chances_that_the_fit_gives():
    fit = pc.fit(pc.LCDM(Q), SCORES, "em", prior=False)
    drawn = pc.simulate(fit, 20_000).responses.to_frame()
    for score in range(4):
        np.testing.assert_allclose((drawn == score).mean(), (score == SCORES).mean(), atol=0.02)


def test_anchored_steps_score_a_class_as_the_whole_fit_does():
    fit = pc.fit(pc.LCDM(Q), SCORES, "em")
    anchored = pc.fit(pc.LCDM(Q, anchors=fit.item_parameters()), SCORES.iloc[:50], "em")
    np.testing.assert_allclose(anchored.item_probabilities(), fit.item_probabilities(), atol=1e-6)


@pytest.mark.parametrize("kind", ["marks", "options", "levels"])
def test_the_command_line_and_a_saved_fit_agree_with_the_api(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    q, answers, *_ = study.draw(Shape(kind, 120), 0)
    (q.to_frame() if kind == "levels" else q).to_csv("q.csv"), answers.rename_axis("student").to_csv("y.csv")
    main(
        [
            "fit",
            "y.csv",
            "--qmatrix",
            "q.csv",
            "--engine",
            "em",
            "--out",
            "out",
            *["--levels", "3"] * (kind == "levels"),
        ]
    )
    fit, opened = pc.fit(pc.LCDM(q), answers, "em"), pc.load("out/fit.nc")
    np.testing.assert_allclose(pd.read_csv("out/mastery.csv", index_col=0), fit.mastery(), atol=1e-3)
    np.testing.assert_allclose(opened.mastery(answers), fit.mastery(), atol=1e-3)
    np.testing.assert_array_equal(opened.data.to_frame(), fit.data.to_frame())


def test_a_distractor_that_masters_choose_is_found():
    _, answers, states, (q, right) = study.draw(Shape("options", 1500, lure=0), 0)
    key = answers.where(right == 1).mode().iloc[0].to_dict()
    answers.loc[states[:, :2].all(axis=1) & (np.arange(1500) % 5 == 0), "i0"] = "E"
    table = ev.distractors(pc.fit(pc.LCDM(q), pc.read_responses(answers, key=key), "em"))
    assert table.index[table["attracts_masters"]].tolist() == [("i0", "E")]
    np.testing.assert_allclose(table.groupby("item")[["masters", "non_masters"]].sum(), 1)


def test_a_prerequisite_at_a_level():
    q, answers, *_ = study.draw(Shape("levels", 200), 0)
    fit = pc.fit(pc.LCDM(q, hierarchy=[("a0 at level 2", "a1")]), answers, "em")
    patterns = bits(fit.class_probabilities().index)
    assert {*map(tuple, patterns)} == {p for p in itertools.product(range(3), repeat=3) if p[0] == 2 or not p[1]}
    each = fit.pattern_probabilities().to_numpy() @ (patterns[:, [0]] == range(3))
    np.testing.assert_allclose(fit.level_probabilities()["a0"], each, atol=1e-6)


def test_a_network_with_three_states_is_scored_as_pgmpy_does():
    network, random = (
        DiscreteBayesianNetwork([("a", "b"), ("a", "i0"), ("b", "i1"), ("a", "i1")]),
        np.random.default_rng(0),
    )
    for node, size, parents in (("a", 3, {}), ("b", 2, {"a": 3}), ("i0", 2, {"a": 3}), ("i1", 2, {"a": 3, "b": 2})):
        table = random.dirichlet([3] * size, int(np.prod([*parents.values()]))).T
        network.add_cpds(TabularCPD(node, size, table, [*parents] or None, [*parents.values()] or None))
    q = pd.DataFrame({"a": [1, 1], "b": [0, 1]}, ["i0", "i1"])
    answers = pd.DataFrame([[0, 0], [0, 1], [1, 0], [1, 1]], columns=q.index)
    found = pc.fit(pc.LCDM(q, structure=ExpertNetwork(network, fixed=True)), answers).level_probabilities()["a"]
    expected = [VariableElimination(network).query(["a"], row).values for row in answers.to_dict("records")]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_fit_statistics_find_an_item_with_the_wrong_attribute():
    q, answers, *_ = study.draw(Shape("marks", 1500), 1)
    wrong = q.copy()
    wrong.loc["i0", ["a0", "a3"]] = 0, 1
    good, bad = (pc.fit(pc.LCDM(own), answers, "em") for own in (q, wrong))
    assert ev.model_fit(good).p_value > 0.01 > 1e-6 > ev.model_fit(bad).p_value
    assert ev.item_fit(bad)["p_holm"]["i0"] < 0.05 < ev.item_fit(good)["p_holm"][q.index].min()


@pytest.mark.parametrize(("students", "most", "has"), [(200, 10, [0.5, 0.5, 0]), (25, 100, 0), (25, 20, 1)])
def test_marks_are_judged_against_full_marks_and_not_the_class(students, most, has):
    random, q = np.random.default_rng(1), np.tile(np.eye(3, dtype=int), (4, 1))
    states = random.random((students, 3)) < has
    scores = random.binomial(most, expit(np.where(states @ q.T, 1.4, -1.4) + random.normal(0, 0.5, (students, 12))))
    fit = pc.fit(pc.LCDM(q), pc.read_responses(scores, max_score=most))
    np.testing.assert_allclose(fit.mastery().mean(), states.mean(axis=0), atol=0.1)


def test_a_score_that_nobody_fitted_had_goes_to_the_nearest():
    fit = pc.fit(pc.LCDM(Q.assign(marks=5)), 5 * CUT[1], "em")
    found = fit.mastery(pd.DataFrame([[score] * 12 for score in (0, 0.5, 4.5, 5)], columns=Q.index)).to_numpy()
    np.testing.assert_allclose(found[[1, 2]], found[[0, 3]])
    assert found[0].max() < 0.1 and found[3].min() > 0.9


@pytest.mark.parametrize(
    ("new", "cause"),
    [
        (lambda: CUT[1], "no score is above 1"),
        (lambda: pc.read_responses(CUT[1]), "no score is above 1"),
        (lambda: pc.read_responses(2 * CUT[1], max_score=2), "read as out of 2"),
        (lambda: CUT[1].map("{}/2".format), "out of 2, but the item is worth 3"),
    ],
)
def test_new_scores_on_another_scale_are_refused(new, cause):
    with pytest.raises(pc.DataError, match=cause):
        pc.fit(pc.LCDM(Q), SCORES, "em").mastery(new())


@pytest.mark.parametrize("words", [("true", "false"), ("A", "B")])
def test_new_students_are_marked_by_the_fitted_key(words, tmp_path):
    (q, right), key = CUT, dict(zip(Q.index, itertools.cycle(words)))
    choices = pd.DataFrame({item: np.where(right[item] == (key[item] == words[0]), *words) for item in key})
    fit = pc.fit(pc.LCDM(q.assign(marks=2)), pc.read_responses(choices, key=key), "em")
    for new in [choices, *[right] * (words[0] == "A")]:
        np.testing.assert_allclose(fit.mastery(new), fit.mastery())
    assert (pc.reporting.student_table(fit)["right"] == right.sum(axis=1)).all()
    fit.save(tmp_path / "fit.nc"), choices.rename_axis("student").to_csv(tmp_path / "new.csv")
    main(["score", *(str(tmp_path / name) for name in ("fit.nc", "new.csv")), "--out", str(tmp_path), "--no-report"])
    np.testing.assert_allclose(pd.read_csv(tmp_path / "mastery.csv", index_col=0), fit.mastery(), atol=1e-3)
