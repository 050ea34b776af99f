"""Tracing as users meet it, on logs from a simulator that is not the package's."""

import json

import honesty_logs as study
import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from conftest import shared
from honesty_logs import Shape

import probcdm as pc
from probcdm import evaluation as ev
from probcdm.cli import main
from probcdm.inference import NUTS, SVI, density

CHAIN = [("a0", "a1"), ("a1", "a2")]
Q, LOG, _, _ = study.draw(Shape(3, 150, 10, half_life=20, wide=0.2, chain=True), 0)


@pytest.fixture(scope="module")
def fit():
    return pc.fit(pc.Tracing(Q, CHAIN), LOG)


def test_a_forecast_never_depends_on_its_own_answer_or_a_later_one(fit):
    random, turn = np.random.default_rng(0), LOG.groupby("student").cumcount()
    cut, before = LOG["student"].map(lambda student: student % 30), fit.forecast(LOG)
    changed = LOG.assign(score=LOG["score"] ^ (turn >= cut))
    changed.loc[turn > cut, "item"] = random.integers(len(Q), size=(turn > cut).sum())
    changed.loc[turn > cut, "timestamp"] += pd.Timedelta("400D")
    after = fit.forecast(changed)
    assert (after == before)[turn <= cut].all() and (after != before)[turn == cut + 1].all()
    assert (fit.forecast(LOG[turn <= cut]) == before[turn <= cut]).all()


def test_forecasts_follow_the_rows_in_any_order(fit):
    mixed = LOG.sample(frac=1, random_state=0).astype({"score": float})
    pd.testing.assert_series_equal(fit.forecast(mixed), fit.forecast()[mixed.index])
    mixed.iloc[3, 2] = np.nan
    assert fit.forecast(mixed).isna().tolist() == mixed["score"].isna().tolist()


@pytest.mark.parametrize("timed", [True, False])
def test_results_agree_with_each_other(fit, timed):
    log = LOG if timed else LOG.drop(columns="timestamp")
    fit = fit if timed else pc.fit(fit.model, log)
    path, last = fit.trajectory(), log.groupby("student").tail(1)
    np.testing.assert_allclose(path.xs(30, level="answer"), fit.mastery())
    np.testing.assert_allclose(path.xs(7, level="answer"), fit.mastery(log.groupby("student").head(7)))
    following = last.assign(item=np.arange(150) % len(Q), score=1 - last["score"]).iloc[::-1]
    expected = fit.forecast(pd.concat([log, following], ignore_index=True)).iloc[len(log) :]
    np.testing.assert_allclose(fit.predict(following[["student", "item"]]), expected)
    assert fit.timed == timed and fit.log_likelihood == pytest.approx(
        -len(log) * ev.log_loss(log["score"], fit.forecast())
    )
    np.testing.assert_allclose(fit.ready()["a0"], 1 - fit.mastery()["a0"])
    assert (fit.ready()["a2"] <= np.minimum(1 - fit.mastery()["a2"], fit.mastery()["a1"] + 0.05) + 1e-9).all()
    curve = fit.learning_curves(longest=1000)
    assert curve.loc["a1", "answers"].sum() == Q["a1"][log["item"]].sum() == fit.answer_counts()["a1"].sum()


def test_mastery_follows_the_latest_answers(fit):
    scores = {"fell": [1] * 20 + [0] * 20, "rose": [0] * 20 + [1] * 20}
    log = pd.DataFrame(scores).melt(var_name="student", value_name="score").assign(item=np.arange(80) % 6)
    mastery = fit.mastery(log.assign(timestamp=pd.date_range("2026-03-02", periods=80, freq="min")))["a0"]
    assert mastery["fell"] < 0.3 and mastery["rose"] > 0.95


def test_forgetting_follows_the_clock(fit):
    now, week, year = (fit.mastery(after=span).mean().mean() for span in (None, "7D", pd.Timedelta(days=365)))
    assert now > week + 0.03 > year + 0.1
    assert fit.rates(level=None).loc[("a0", "fade"), "estimate"] == pytest.approx(1 - 0.5 ** (7 / 20), abs=0.07)
    days = (LOG["timestamp"] - LOG["timestamp"].min()) / pd.Timedelta("1D")
    for name, numbers in {"timestamp": days * 86400, "day": days}.items():
        data = pc.read_responses(LOG.drop(columns="timestamp").assign(**{name: numbers}), order=name)
        np.testing.assert_allclose(fit.mastery(data), fit.mastery(), atol=1e-6)
    for span in (30, "30", "-1D", "soon"):
        with pytest.raises(pc.DataError, match="length of time"):
            fit.mastery(after=span)
    with pytest.raises(pc.DataError, match="no timestamps"):
        fit.mastery(LOG.drop(columns="timestamp"))


def test_practice_needed_is_the_mean_wait():
    q, log, _, _ = study.draw(Shape(2, 300), 0)
    fit = pc.fit(pc.Tracing.classic(q), log)
    np.testing.assert_allclose(
        fit.practice_needed(), (1 - fit.mastery()) / fit.rates(level=None)["estimate"][:, "learn"]
    )


def test_rates_are_recovered_and_a_sketch_of_their_errors_is_near_the_whole(monkeypatch):
    q, log, _, rates = study.draw(Shape(4, 1500, 10, forget=(0.02, 0.1)), 1)
    fit = pc.fit(pc.Tracing(q), log)
    table = fit.rates()
    errors = table["estimate"].unstack()[rates.columns] - rates
    assert (
        table["se"].drop("fade", level="rate").max() < 0.03 and (errors / table["se"].unstack()).abs().max().max() < 3.5
    )
    monkeypatch.setattr(density, "SKETCH", 3)
    del fit.laplace
    assert (fit.rates()["se"] / table["se"]).median() == pytest.approx(1, abs=0.3)
    assert fit.laplace.normal.root.shape[1] == 3


def test_a_slice_of_the_study_of_honesty():
    table = study.study(
        [Shape(5, 100, 8, forget=(0.02, 0.1)), Shape(5, 100, wide=0.4), Shape(5, 100, graded=True)],
        students=200,
        jobs=1,
    )
    assert (table["sure_and_wrong"] < 0.02).all() and (table["calibration_error"] < 0.07).all()
    assert (table["stated_accuracy"] - table["accuracy"]).abs().max() < 0.04


def test_a_true_hierarchy_lowers_log_loss():
    q, log, states, _ = study.draw(Shape(5, 1000, chain=True), 0)
    train, test = log[log["student"] < 500], log[log["student"] >= 500]
    flat, ordered = (pc.fit(model, train) for model in (pc.Tracing(q), study.tracing(q, Shape(5, 0, chain=True))))
    chances = [(own.forecast(test) + test["score"] - 1).abs() for own in (ordered, flat)]
    gains = np.log(chances[0] / chances[1]).groupby(test["student"]).sum()
    assert gains.mean() > 3 * gains.sem()
    assert ev.log_loss(states[500:], ordered.mastery(test)) < 0.95 * ev.log_loss(states[500:], flat.mastery(test))


def test_where_nobody_learns_it_is_about_as_good_as_the_static_model():
    """Each item is answered once, so both see the same answers."""
    q, log, states, _ = study.draw(study.STILL, 0)
    log = log.drop_duplicates(["student", "item"])
    traced, static = (ev.log_loss(states, pc.fit(model(q), log).mastery()) for model in (pc.Tracing, pc.LCDM))
    assert traced < static + 0.02


def test_on_spanish_mastery_agrees_with_the_last_five_answers():
    log, q = pd.read_csv(shared("data/spanish/log.csv")), pd.read_csv(shared("data/spanish/qmatrix.csv"))
    fit = pc.fit(pc.default_model(q, log), log)
    last = log.merge(q).sort_values("order").groupby(["student", "attribute"]).tail(5)
    last = last.groupby(["student", "attribute"])["score"].agg(["sum", "size"]).query("size == 5")
    mastery = fit.mastery().rename(columns=int).stack()[last.index]
    assert (mastery[last["sum"] == 5] < 0.305).mean() <= 0.01 and (mastery[last["sum"] == 0] >= 0.695).mean() <= 0.05
    assert ev.calibration_error(log["score"], fit.forecast(log)) < 0.02


def test_weights_count_as_copies():
    few = LOG[LOG["student"] < 40]
    copies = pd.concat([few, few[few["student"] < 10].eval("student = student + 1000")])
    weighted = pc.read_responses(few, weights=np.where(np.arange(40) < 10, 2, 1))
    values = pc.simulate(pc.Tracing(Q), weighted).parameters
    one, other = (
        pyro.poutine.trace(pyro.condition(pc.Tracing(Q).program, {k: torch.tensor(x) for k, x in values.items()}))
        .get_trace(data)
        .nodes["answers"]
        for data in (weighted, copies)
    )
    assert float(one["fn"].log_prob(one["value"])) * 50 / 40 == pytest.approx(
        float(other["fn"].log_prob(other["value"]))
    )


@pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")
@pytest.mark.parametrize(
    "engine", ["map", SVI(draws=100), NUTS(2, 40, warmup=30, max_draws=40)], ids=["map", "svi", "nuts"]
)
def test_other_engines_agree(engine):
    q, log, _, _ = study.draw(Shape(2, 100), 0)
    default, other = (pc.fit(pc.Tracing.classic(q), log, own) for own in (None, engine))
    assert (default.mastery() - other.mastery()).abs().mean().max() < 0.02
    np.testing.assert_allclose(other.rates()["se"], default.rates()["se"], rtol=0.5)


def test_an_extension_acts_and_stock_pyro_draws():
    model = pc.Tracing.classic(Q)
    slow = model.extended(lambda v: pyro.factor("slow", -1e4 * (v["learn_mean"] + v["learn"] + 5).square().sum()))
    np.testing.assert_allclose(pc.fit(slow, LOG).rates(level=None)["estimate"][:, "learn"], 1 / (1 + np.e**5), rtol=0.1)
    data = pc.read_responses(LOG)
    drawn = pyro.infer.Predictive(pyro.poutine.uncondition(model.program), num_samples=3, parallel=True)(data)[
        "answers"
    ]
    assert drawn.squeeze().shape == (3, len(LOG)) and drawn.unique().tolist() == [0, 1]
    assert np.isfinite(
        pyro.infer.Trace_ELBO(2, vectorize_particles=True, max_plate_nesting=1).loss(
            model.program, pyro.infer.autoguide.AutoNormal(model.program), data
        )
    )


def test_it_is_saved_simulated_and_exported(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    opened = pc.load(tmp_path / "fit.nc")
    pd.testing.assert_series_equal(opened.forecast(), fit.forecast(), check_exact=True)
    assert opened.summary() == fit.summary() and opened.timed
    drawn = pc.simulate(opened, 3000)
    assert ev.calibration_error(drawn.mastery, drawn.truth.mastery()) < 0.02
    assert drawn.responses.log().right.mean() == pytest.approx(LOG["score"].mean(), abs=0.02)
    tree = opened.to_arviz(predictive=True, draws=40)
    assert tree["posterior"]["learn_rate"].dims == ("chain", "draw", "attribute")
    assert tree["posterior_predictive"]["answers"].mean() == pytest.approx(LOG["score"].mean(), abs=0.03)
    assert tree["log_likelihood"]["answers"].sum("student").mean() == pytest.approx(fit.log_likelihood, abs=40)


def test_no_tensor_is_made_on_the_default_device():
    few = LOG[LOG["student"] < 10]
    with torch.device("meta"):
        fit = pc.fit(pc.Tracing(Q, CHAIN), few, device="cpu")
        fit.summary(), fit.rates(), fit.trajectory(), fit.item_parameters(), pc.simulate(fit, 3)


def test_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    LOG.to_csv("log.csv", index=False), Q.to_csv("q.csv")

    def run(line, code=0):
        assert main([*line.split(), "--json"]) == code
        return json.loads(capsys.readouterr().out)

    fitting = "fit log.csv --qmatrix q.csv --out out --overwrite "
    summary = run(fitting)
    assert summary["model"].startswith("Tracing") and summary["answers"] == len(LOG)
    fit = pc.load("out/fit.nc")
    np.testing.assert_allclose(pd.read_csv("out/mastery.csv", index_col=0), fit.mastery(), atol=1e-4)
    np.testing.assert_allclose(pd.read_csv("out/rates.csv")["low"], fit.rates()["low"])
    assert "last answers, which the model had never seen" in (tmp_path / "out/report.html").read_text("utf-8")
    assert "practice.csv" in run("score out log.csv --out scored --no-report")["files"]
    assert "classic" in run(fitting + "--model tracing --classic --no-prior --no-report")["model"]
    assert "--model tracing" in run(fitting + "--engine em", 1)["error"]
    assert run(fitting + "--repeats last --no-report")["model"].startswith("LCDM")
    assert not (tmp_path / "out/rates.csv").exists()


def test_a_rate_that_a_bound_holds_has_no_interval():
    q, log, *_ = study.draw(Shape(2, 200, noise=(0.005, 0.02)), 0)
    table = pc.fit(pc.Tracing(q), log).rates()
    held = table.index.isin(["guess", "slip"], "rate")
    assert (table["note"].str.contains("bound") == held).all() and (table["low"].isna() == held).all()
