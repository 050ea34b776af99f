"""The transition model against published maxima, exact posteriors and known truth."""

import json
import runpy

import arviz as az
import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from conftest import ROOT, shared, small_q
from matplotlib.figure import Figure
from scipy.special import expit

import probcdm as pc
from probcdm.cli import main
from probcdm.inference import EM, MAP, SVI, Gibbs
from probcdm.program.priors import log_prior
from probcdm.runtime import isolated

pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")
Q = pd.DataFrame([[1, 0], [0, 1]] * 4 + [[1, 1]], [f"i{j}" for j in range(9)], ["a", "b"]).rename_axis("item")
SHORT = Gibbs(draws=100, warmup=30, sweeps=100, max_sweeps=100)
GAIN, LOSS, START = np.array([[0.2, 0.5], [0.6, 0.1]]), 0.1, 0.3  # by interval and attribute


def sittings(students=300, lesson=0.0, drift=0.0, seed=0):
    """A log of three occasions, and true states. Room "y" gains more by ``lesson``; "i0" eases by ``drift``."""
    random, group = np.random.default_rng(seed), np.arange(students) % 2
    states = [random.random((students, 2)) < START]
    for gain in GAIN:
        states.append(random.random((students, 2)) < np.where(states[-1], 1 - LOSS, gain + lesson * group[:, None]))
    logits = 3.6 * (np.stack(states) @ Q.T.to_numpy() == Q.sum(axis=1).to_numpy()) - 1.8
    logits[2, :, 0] += drift
    index = pd.MultiIndex.from_product([[10, 20, 30], range(students), Q.index], names=["time", "student", "item"])
    log = pd.DataFrame(
        {"score": (random.random(logits.shape) < expit(logits)).ravel().astype(int)}, index
    ).reset_index()
    return log.assign(room=np.array(["x", "y"])[log["student"] % 2]), np.stack(states)


def read(log, **options):
    return pc.read_responses(log, occasion="time", **options)


@pytest.fixture(scope="module")
def fit():
    return pc.fit(pc.Transition(Q), read(sittings()[0]), SHORT, groups="room")


@pytest.mark.parametrize(
    ("name", "rule", "peer", "parameters"),
    [("sim_occasions", "lcdm", -21369.718, 311), ("probability", "dina", -2611.255, 279)],
)
def test_it_reaches_the_maximum_of_tdcm(name, rule, peer, parameters):
    """TDCM 0.3.0's default fits. Its model is an LCDM of all pairs of patterns, which gives ours again here."""
    frame, q = (pd.read_csv(shared(f"data/{name}/{file}.csv"), index_col=0) for file in ("responses", "qmatrix"))
    frame = frame[frame.index.duplicated(keep=False)]
    fit = pc.fit(pc.Transition(q, rule, monotone=False), read(frame.reset_index()), prior=False)
    assert fit.converged and fit.log_likelihood > peer and fit.n_parameters == parameters
    table, patterns = fit.item_parameters("probability").set_index(["item", "term"])["estimate"], fit.model.patterns
    held = patterns[:, None] & (q > 0).to_numpy()
    held = held & (held.sum(2) == q.sum(axis=1).to_numpy())[..., None] if rule == "dina" else held
    p = np.array(
        [[table[j, "".join(map(str, 1 * x[q.loc[j] > 0]))] for j, x in zip(q.index, own, strict=True)] for own in held]
    )
    x = [frame.query(f"time == {t}").sort_index()[q.index].to_numpy()[:, None] for t in (1, 2)]
    first, second = (np.where(own, p, 1 - p).prod(2) for own in x)
    pairs = fit.class_probabilities(occasion=1).to_numpy()[:, None] * fit.pattern_transitions().to_numpy()
    assert np.log((first @ pairs * second).sum(1)).sum() == pytest.approx(fit.log_likelihood)


@pytest.mark.parametrize("prior", [True, False])
def test_rates_growth_and_a_lesson_are_recovered(prior):
    log, states = sittings(3000, lesson=0.2)
    log = log[(log["time"] != 20) | (log["student"] % 5 > 0)]  # a fifth miss the middle
    fit = pc.fit(pc.Transition(Q, "dina"), read(log), EM(), prior, groups="room")
    moves = fit.transitions(group="x").xs(1, level="after")["estimate"].to_numpy().reshape(2, 2, 2)
    np.testing.assert_allclose(moves, np.stack([GAIN, np.full((2, 2), 1 - LOSS)], 2), atol=0.05)
    growth, change = fit.growth(10, "30"), 1.0 * states[2] - states[0]
    np.testing.assert_allclose(growth["estimate"], change.mean(axis=0), atol=0.015)
    assert (growth["se"] / (change.std(axis=0) / 3000**0.5)).between(0.9, 1.5).all()  # sampling, and a little noise
    np.testing.assert_allclose(fit.group_differences(10, 20).loc["y", "x"]["estimate"], 0.2 * (1 - START), atol=0.04)
    np.testing.assert_allclose(fit.group_differences(reference="y")["estimate"], -fit.group_differences()["estimate"])
    assert ((fit.mastery(occasion=20) > 0.5) == states[1]).to_numpy().mean() > 0.9


def test_the_moves_are_drawn_from_their_posterior_and_climb_to_its_mode(fit):
    """Against importance sampling from the prior, and against the gradient."""
    part, counts = fit.problem.parts[-1], torch.zeros(4, 4, 4).double()
    counts[0, 0, 3], counts[0, 0, 0], counts[1, 3, 3], counts[2, 1, 0] = 3, 1, 4, 1
    with isolated(0, fit.device):
        prior = {name: own.sample((150_000,)) for name, own in part.priors.items()}
        weight = part.expected_log_likelihood(prior, counts).softmax(0)
        many = counts.expand(2000, -1, -1, -1)
        values = part.fitted_to(many)
        for _ in range(60):  # the chains take about 50 to forget their start
            values = part.draw(values, many)
        expected = torch.tensordot(weight, part.log_table(prior).exp(), 1)
        torch.testing.assert_close(part.log_table(values).exp().mean(0), expected, atol=0.025, rtol=0)
    values = part.fitted_to(counts[None])
    for _ in range(200):
        values = part.maximise(values, counts[None], True)
    free = {name: (x.log() if name == part.base else x).requires_grad_() for name, x in values.items()}
    values = free | {part.base: free[part.base].softmax(-1)}
    with pyro.validation_enabled(False):
        total = part.expected_log_likelihood(values, counts) + log_prior(part.priors, values) + part.tilt(values)
    assert max(slope.abs().max() for slope in torch.autograd.grad(total.sum(), list(free.values()))) < 1e-4


def test_engines_that_read_the_program_agree_with_those_that_count(fit):
    mode = pc.fit(fit.model, fit.data, EM(tolerance=1e-5))
    np.testing.assert_allclose(pc.fit(fit.model, fit.data, MAP()).mastery(), mode.mastery(), atol=0.02)
    for other in (mode, pc.fit(fit.model, fit.data, SVI(draws=200))):
        np.testing.assert_allclose(other.growth()["estimate"], fit.growth()["estimate"], atol=0.02)
        assert (other.growth()["se"] / fit.growth()["se"]).between(0.7, 1.4).all()


def test_an_extension_reads_the_moves(fit):
    def nobody_changes(values):
        pyro.factor("stay", 300 * values["transition_probabilities"].diagonal(0, -2, -1).log().sum())

    pulled = pc.fit(pc.Transition(Q).extended(nobody_changes), fit.data.take(np.arange(40)), MAP(max_steps=40))
    assert pulled.growth()["estimate"].abs().max() < 0.05
    assert pulled.growth()["se"].isna().all() and "extended" in pulled.summary()


def test_occasions_are_named_by_label_and_new_students_may_have_sat_only_some(fit):
    log = sittings()[0]
    assert fit.mastery().equals(fit.mastery(occasion="30")) and fit.mastery(occasion=20).equals(
        fit.mastery(occasion="20")
    )
    np.testing.assert_allclose(fit.mastery(read(log[log["student"] < 9]), occasion=10), fit.mastery(occasion=10)[:9])
    middle, blanked = read(log[log["time"] == 20]), read(log.assign(score=log["score"].where(log["time"] == 20)))
    np.testing.assert_allclose(fit.mastery(middle), fit.mastery(blanked, occasion=20))
    assert fit.mastery(middle, occasion=30)["a"].between(0.4, 0.95).all()  # a forecast
    assert (fit.answer_counts() == 15).all(axis=None) and fit.facts()["answers"] == len(log)
    pairs = log.rename(columns={"time": "occasion"})
    np.testing.assert_allclose(
        fit.predict(pairs).groupby(log["time"]).mean(), log.groupby("time")["score"].mean(), atol=0.02
    )


def test_each_student_is_judged_at_the_last_occasion_that_they_sat():
    log = sittings(40)[0]
    fit = pc.fit(pc.Transition(Q), read(log[(log["time"] < 30) | (log["student"] == 0)]), "em")
    for table in (fit.mastery, fit.ready, fit.profiles):
        assert table().equals(pd.concat([table(occasion=30)[:1], table(occasion=20)[1:]]))
    pairs = pd.DataFrame({"student": [1, 0], "item": "i0"})
    assert fit.predict(pairs).equals(fit.predict(pairs.assign(occasion=[20, 30])))
    assert fit.class_probabilities().equals(fit.class_probabilities(occasion=20))
    assert "Growth from '10' to '20'" in fit.summary()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit, log: fit.mastery(occasion=2), "no occasion '2'. Name one of '10', '20', '30'"),
        (lambda fit, log: fit.mastery(read(log.replace({"time": {30: 40}}))), "no occasion '40'"),
        (lambda fit, log: fit.growth(30, 10), "start must come before end"),
        (lambda fit, log: fit.transitions(group="z"), "no group 'z'"),
        (lambda fit, log: pc.fit(fit.model, log), "occasion="),
        (lambda fit, log: pc.fit(fit.model, read(log[log["time"] == 10])), "two or more"),
        (lambda fit, log: pc.fit(fit.model, read(pd.concat([log, log.assign(score=0)]))), "on the same occasion"),
        (lambda fit, log: pc.Transition(np.eye(9, dtype=int)), "more than 256 mastery patterns"),
        (lambda fit, log: pc.simulate(pc.Transition(np.eye(8, dtype=int)), 5, occasions=10), "over the limit"),
        (lambda fit, log: pc.simulate(pc.LCDM(Q), occasions=2), "Only a Transition"),
    ],
)
def test_refusals(fit, call, message):
    with pytest.raises(pc.DataError, match=message):
        call(fit, sittings(20)[0])


def test_one_attempt_counts_at_each_occasion(fit):
    log = sittings(20)[0]
    again = log.assign(score=1 - log["score"])
    np.testing.assert_allclose(fit.mastery(read(pd.concat([again, log]), repeats="last")), fit.mastery(read(log)))
    with pytest.warns(pc.DataWarning, match="kept the first"):
        np.testing.assert_allclose(fit.mastery(read(pd.concat([log, again[:9]]))), fit.mastery(read(log)))


def test_growth_between_different_items_is_not_a_result():
    """The middle occasion has its own items for "b", while the last repeats the first's."""
    log, own = sittings(60)[0], Q.index[Q["b"] > 0]
    log.loc[(log["time"] == 20) & log["item"].isin(own), "item"] += "x"
    q = pd.concat([Q, Q.loc[own].rename(index="{}x".format)])
    fit = pc.fit(pc.Transition(q), read(log), SHORT)
    doubted = [(10, 20, "b"), (20, 30, "b")]
    for table in (fit.growth(), fit.transitions().xs((0, 1), level=["before", "after"])):
        assert list(table.index[table["low"].isna()]) == list(table.index[table["note"] != ""]) == doubted
    assert "Growth in 'b' from occasion '10' to '20' is confounded with item difficulty" in fit.summary()
    ax = Figure().add_subplot()
    assert len(pc.reporting.plot_growth(fit, ax=ax).lines) == 2 + 2  # the points of both, and the lines of "a"
    anchors = fit.item_parameters().query("item in ['i1', 'i1x']")
    assert (pc.fit(pc.Transition(q, anchors=anchors), fit.data, SHORT).growth()["note"] == "").all()


def test_attributes_that_no_item_separates_get_no_bootstrap_interval():
    """Every item that needs "b" needs "a" too."""
    fit = pc.fit(pc.Transition(Q.assign(a=1), "dina"), read(sittings(60)[0]), prior=False)
    assert list(fit.growth(10)["note"]) == ["", "not identified"] and "patterns that differ in 'b'" in fit.summary()


def test_an_item_that_changed_is_found():
    table = pc.evaluation.item_drift(pc.fit(pc.Transition(Q), read(sittings(1000, drift=1.2)[0]), EM()))
    assert list(table.index[table["flagged"]]) == ["i0"] and table.loc["i0", "easiest"] == "30"
    assert (table["df"] == 4).all()


def test_simulated_answers_follow_their_states_in_any_order_of_rows(fit):
    sim = pc.simulate(fit, read(sittings(1500)[0].sample(frac=0.8, random_state=0), groups="room"))
    log = sim.truth.model.to_long(sim.responses).query("item == 'i1'")
    held = sim.history["b"].loc[list(zip(log["occasion"], log["student"], strict=True))].to_numpy()
    np.testing.assert_allclose(log["score"].groupby(held).mean(), expit([-1.8, 1.8]), atol=0.06)
    np.testing.assert_allclose(sim.history.groupby("occasion").mean().stack(), fit.prevalence()["estimate"], atol=0.08)
    chain = pc.simulate(pc.Transition(small_q(), hierarchy=[("a", "b")]), 200, occasions=4).history
    assert len(chain) == 800 and (chain["a"] >= chain["b"]).all()


def test_it_saves_and_exports(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    opened = pc.load(tmp_path / "fit.nc")
    assert opened.mastery(occasion=20).equals(fit.mastery(occasion=20)) and opened.summary() == fit.summary()
    tree = opened.to_arviz(predictive=True, draws=40)
    assert tree["posterior"]["growth"].dims == ("chain", "draw", "group", "interval", "attribute")
    observed = tree["observed_data"]["answers"]
    assert observed.size == 8100 and observed.groupby("occasion").mean().size == 3
    assert tree["posterior_predictive"]["answers"].mean() == pytest.approx(float(observed.mean()), abs=0.02)
    assert tree["log_likelihood"]["answers"].sum("student").mean() == pytest.approx(fit.log_likelihood, abs=30)
    assert len(az.summary(tree, var_names=["prevalence"])) == 12


def test_no_tensor_is_made_on_the_default_device(fit):
    data = fit.data.take(np.arange(30))
    with torch.device("meta"):
        for engine, prior in ((Gibbs(warmup=2, sweeps=8, max_sweeps=8), True), (EM(tolerance=1), False)):
            own = pc.fit(fit.model, data, engine, prior, device="cpu")
            own.summary(), own.profiles(), own.predict(data), pc.simulate(own, 9), pc.evaluation.item_drift(own)


def test_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    log = sittings(40)[0]
    log.to_csv("log.csv", index=False), log[log["time"] == 10].to_csv("first.csv", index=False), Q.to_csv("q.csv")

    def run(line, code=0):
        assert main([*line.split(), "--occasion", "time", "--json"]) == code
        return json.loads(capsys.readouterr().out)

    fitting = "fit log.csv --qmatrix q.csv --out out --overwrite "
    summary = run(fitting + "--groups room")
    assert summary["model"].startswith("Transition") and summary["answers"] == len(log)
    fit = pc.load("out/fit.nc")
    np.testing.assert_allclose(
        pd.read_csv("out/occasions.csv").query("occasion == 20")[["a", "b"]], fit.mastery(occasion=20), atol=1e-4
    )
    for name, table in (("growth", fit.growth), ("transitions", fit.transitions), ("groups", fit.group_differences)):
        np.testing.assert_allclose(pd.read_csv(f"out/{name}.csv")["low"], table()["low"])
    assert pd.read_csv("out/students.csv")["right"].sum() == log["score"].sum()
    assert "Growth from occasion 10 to 30" in (tmp_path / "out/report.html").read_text("utf-8")
    assert "occasions.csv" in run("score out first.csv --out scored --no-report")["files"]
    assert "rule=dina" in run(fitting + "--model transition --rule dina --no-prior --no-report")["model"]
    assert run("check log.csv --qmatrix q.csv --rule dina")["model"].startswith("Transition")
    for option in ("--engine em", "--no-prior"):
        assert "--model transition" in run(fitting + option, 1)["error"]
    assert run(fitting + "--repeats last --engine em --no-report")["model"].startswith("LCDM")
    assert not (tmp_path / "out/growth.csv").exists()  # it described the earlier fit


@pytest.mark.slow
def test_a_slice_of_the_study_of_honesty():
    study = runpy.run_path(str(ROOT / "inference/honesty_occasions.py"))
    usual, unchanged = (
        study["study"](study["SHAPES"][name], runs, jobs=1) for name, runs in (("class", 4), ("unchanged", 2))
    )
    assert usual["growth_covered"] >= 0.75 and abs(usual["stated_accuracy"] - usual["accuracy"]) < 0.03
    assert unchanged["growth_covered"] == 1 and unchanged["gain"] < 0.08
