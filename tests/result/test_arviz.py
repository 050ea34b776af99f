"""Fits in ArviZ: what their groups hold, and that leaving a student out means one thing for every model."""

from types import SimpleNamespace

import arviz as az
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import oracles
import pyro
import pyro.distributions as dist
import pytest
import torch
from conftest import small_q
from scipy.special import expit, logsumexp
from scipy.stats import kstest

import probcdm as pc
from probcdm.inference import NUTS, SVI, Gibbs
from probcdm.program.sites import ANSWERS, sample_sites
from probcdm.runtime import isolated

matplotlib.use("Agg")
CHAIN = [("a", "b"), ("b", "c")]
CPU = torch.device("cpu")
OLD = az.__version__.startswith("0.")
pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning", "ignore:Estimated shape parameter")


def loo(tree, **options):
    found = az.loo(tree, pointwise=True, **options)
    elpd, penalty = (found.elpd_loo, found.p_loo) if OLD else (found.elpd, found.p)
    return SimpleNamespace(elpd=elpd, penalty=penalty, se=found.se, k=np.asarray(found.pareto_k))


def loo_pit(tree):
    if OLD:
        return np.asarray(az.loo_pit(tree, y="jittered_total"))
    tree["log_likelihood"] = tree["log_likelihood"].to_dataset().rename(answers="jittered_total")
    return az.loo_pit(tree, var_names="jittered_total")["jittered_total"].to_numpy()


@pytest.fixture(scope="module")
def sampled(small):
    engine = Gibbs(draws=250, r_hat=1.05, ess=100)
    weak = pc.LCDM(small_q(), pc.models.LogLinearRule(strength=2), pc.models.Saturated(2))  # every parameter counts
    models = {"lcdm": weak, "dina": pc.LCDM(small_q(), "dina")}
    return {name: pc.fit(model, small.responses, engine) for name, model in models.items()}


def test_arviz_takes_a_posterior(sampled):
    trees = {name: fit.to_arviz() for name, fit in sampled.items()}
    summary = az.summary(trees["lcdm"], var_names="item_parameter", round_to=6)
    np.testing.assert_allclose(summary["mean"], sampled["lcdm"].item_parameters()["estimate"], atol=1e-5)
    assert "item_parameter[i3 a:b]" in summary.index
    each = trees["lcdm"].log_likelihood["answers"].to_numpy().reshape(-1, 600)
    left_out = np.log(len(each)) - logsumexp(-each, axis=0)  # plain importance sampling
    found = loo(trees["lcdm"])
    assert found.elpd == pytest.approx(left_out.sum(), abs=0.5)
    assert found.se == pytest.approx(left_out.std() * 600**0.5, rel=0.01)
    assert found.penalty == pytest.approx(sampled["lcdm"].n_parameters, rel=0.2)
    lp, total = trees["lcdm"].sample_stats["lp"], trees["lcdm"].log_likelihood["answers"].sum("student")
    assert np.corrcoef(lp.to_numpy().ravel(), total.to_numpy().ravel())[0, 1] > 0.95
    assert az.compare(trees).index[0] == "lcdm"
    plt.close("all")
    az.plot_trace(trees["dina"], var_names="class_probabilities")
    drawn = [line.get_ydata() for axes in plt.gcf().axes for line in axes.lines]
    for chain in trees["dina"].posterior["class_probabilities"].sel(pattern="111").to_numpy():
        assert any(np.array_equal(line, chain) for line in drawn)
    plt.close("all")
    table = pc.evaluation.compare(sampled)
    assert table["elpd_loo"].idxmax() == table["aic"].idxmin() == "lcdm"
    assert list(table.loc["lcdm", ["elpd_loo", "se"]]) == pytest.approx([found.elpd, found.se])


def test_each_student_has_a_log_likelihood(small, sampled):
    tree = sampled["dina"].to_arviz(draws=8, predictive=True)
    posterior = tree.posterior.isel(chain=1, draw=0)
    truth = {name: posterior[name].to_numpy() for name in ("dina_success", "class_probabilities")}
    one = pc.simulate(sampled["dina"].model, 1, parameters=truth).truth
    y, p = small.responses.to_frame().to_numpy()[:, :, None], one.item_probabilities().to_numpy()
    expected = logsumexp(np.log(np.where(y == 1, p, 1 - p)).sum(axis=1), axis=1, b=one.class_probabilities())
    np.testing.assert_allclose(tree.log_likelihood["answers"].isel(chain=1, draw=0), expected)
    assert list(tree.log_likelihood["student"]) == list(small.responses.students)
    assert tree.posterior_predictive["answers"].shape[2:] == tree.observed_data["answers"].shape == (600, 12)
    assert tree.prior_predictive["answers"].shape == (1, 8, 600, 12)


def test_a_point_estimate_gives_a_marked_laplace_approximation(ecpe):
    fit = pc.fit(pc.LCDM(ecpe.qmatrix, "dina"), ecpe.responses)
    posterior = fit.to_arviz().posterior
    assert posterior.attrs["approximation"] == "Laplace"
    np.testing.assert_allclose(
        posterior["item_parameter"].std(("chain", "draw")), fit.item_parameters()["se"], rtol=0.2
    )


@pytest.mark.slow
def test_hiercdf_in_arviz(small):
    data = small.responses.take(np.arange(40))
    paper = pc.fit(pc.HierCDF(small_q(), CHAIN, pooling=False), data).to_arviz()
    assert paper.posterior["positive_logit"].shape == (1, 1, 40, 2)
    assert list(paper.posterior["edge"]) == ["a -> b", "b -> c"]
    variational = pc.fit(pc.HierCDF(small_q(), CHAIN), data)
    assert variational.to_arviz(draws=40).log_likelihood["answers"].shape == (4, 10, 40)
    exact = pc.fit(variational.model, data, NUTS(chains=1, draws=60, max_draws=60, warmup=40, max_depth=4))
    tree = exact.to_arviz()
    assert "diverging" in tree.sample_stats
    assert (loo(tree).k < 0.7).mean() > 0.8
    assert np.corrcoef(exact.mastery().to_numpy().ravel(), variational.mastery().to_numpy().ravel())[0, 1] > 0.9


def test_the_2pl_has_the_marginal_likelihood_of_quadrature(small):
    frame = small.responses.to_frame().iloc[:150]
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.2)
    tree = pc.fit(pc.Baseline(small_q()), frame).to_arviz(draws=8)
    b, a = (tree.posterior[name].to_numpy().reshape(8, 1, 12, 1) for name in ("item_feature", "discrimination"))
    nodes, weights = np.polynomial.hermite_e.hermegauss(101)
    y, p = frame.to_numpy()[:, :, None], expit(1.7 * a * (nodes - b))
    expected = np.log(np.where(np.isnan(y), 1, np.where(y == 1, p, 1 - p)).prod(axis=2) @ weights / weights.sum())
    np.testing.assert_allclose(tree.log_likelihood["answers"][0], expected, atol=0.01)


@pytest.mark.parametrize("dependent", [False, True])
def test_hiercdf_has_the_marginal_likelihood_of_its_program(dependent):
    own = next(iter(pc.HierCDF(small_q(), CHAIN).formulas(CPU).student_priors))
    priors = {"centre": dist.Normal(-3.0, 0.1), own: lambda v: dist.Normal(v["centre"], 4.0)} if dependent else None
    truth, n = pc.simulate(pc.HierCDF(small_q(), CHAIN, priors=priors), 5, seed=0).truth, 40_000
    with isolated(0, CPU), torch.no_grad():  # the program draws each student's own sites, many times over
        site = sample_sites(truth.problem.batch, truth.shared, torch.arange(5).repeat(n))[ANSWERS]
    each = site["fn"].base_dist.log_prob(site["value"]).view(n, 5, 12).sum(2)
    found = truth.to_arviz().log_likelihood["answers"][0, 0]
    np.testing.assert_allclose(found, each.logsumexp(0) - np.log(n), atol=0.05)


@pytest.mark.parametrize(
    ("model", "engine"), [(pc.LCDM(small_q()), "em"), (pc.HierCDF(small_q(), CHAIN), "svi")], ids=["lcdm", "hiercdf"]
)
@pytest.mark.slow
def test_loo_foretells_students_who_are_really_held_out(small, model, engine):
    data, fold, held_out = small.responses.take(np.arange(300)), np.arange(300) % 4, 0
    fit = pc.fit(model, data, engine)
    for k in range(4):
        refit = pc.fit(model, data.take(fold != k), engine)
        with isolated(0, CPU):
            each = fit.log_likelihoods(refit.laplace.sample(40))[:, fold == k]
        held_out += (logsumexp(each, axis=0) - np.log(40)).sum()
    tree = fit.to_arviz(draws=200)
    found = loo(tree, reff=1.0)
    assert "loo_caution" not in tree.attrs
    assert found.penalty > 20
    assert found.elpd == pytest.approx(held_out, abs=10)
    assert (found.k < 0.7).mean() > 0.97


def on_students(values):
    pyro.factor("tied", -sum(value.square().mean() for value in values.values()))


@pytest.mark.parametrize(
    ("model", "limit", "reason"),
    [
        (pc.HierCDF(small_q(), CHAIN, pooling=False), None, "no population"),
        (pc.Baseline(small_q()).extended(on_students), None, "own sites"),
        (pc.Baseline(small_q()), "integration.MAX_WORK", "too large"),
        (pc.Baseline(small_q()), "integration.MAX_ERROR", "accurately"),
        (pc.Baseline(small_q()), "student_fit.MAX_DENSE", "too many to draw"),
    ],
)
def test_a_likelihood_that_cannot_be_marginal_is_left_out(small, monkeypatch, model, limit, reason):
    if limit:
        monkeypatch.setattr(f"probcdm.result.{limit}", 0)
    fit = pc.fit(model, small.responses.take(np.arange(10)), SVI(max_rounds=1))
    tree, table = fit.to_arviz(draws=4), pc.evaluation.compare([fit])
    assert not hasattr(tree, "log_likelihood")
    assert reason in tree.attrs["loo_caution"]
    assert "elpd_loo" not in table
    assert reason in table["note"].iloc[0]


def test_draws_that_belie_their_approximation_give_no_elpd(small):
    fit = pc.fit(pc.LCDM(small_q(), "dina"), small.responses.take(np.arange(100)), "em")
    assert "elpd_loo" in pc.evaluation.compare([fit])
    fit.laplace.sample = lambda n: fit.laplace.shrunk(n, 2.0)
    with pytest.warns(pc.ConvergenceWarning, match="far from normal"):
        fit.to_arviz(draws=100)
    assert "elpd_loo" not in pc.evaluation.compare([fit])


def test_draws_of_shared_sites_keep_to_the_posteriors_ridge(small):
    fit = pc.fit(pc.Baseline(small_q(), "mirt"), small.responses.take(np.arange(300)))
    with isolated(0, CPU):
        corrected, plain = fit.laplace.sample(20), fit.laplace.shrunk(20, 1.0)
    assert fit.log_likelihoods(corrected).sum(1).mean() > fit.log_likelihoods(plain).sum(1).mean() + 3


def test_compare_withholds_an_unstable_or_slow_elpd(small, monkeypatch):
    model, few = pc.LCDM(small_q(), "dina"), small.responses.take(np.arange(40))
    heavy = pc.fit(model, few, "svi", weights=np.where(np.arange(40) < 4, 100, 1))
    monkeypatch.setattr("probcdm.evaluation.scores.comparison.MAX_LOO_STUDENTS", 39)
    for fit, reason in ((heavy, "Pareto k"), (pc.fit(model, few, "em"), "slow")):
        table = pc.evaluation.compare([fit])
        assert "elpd_loo" not in table
        assert reason in table["note"].iloc[0]


def test_weights_multiply_and_zero_leaves_a_student_out(small):
    frame, weights = small.responses.to_frame().iloc[:200], np.arange(200) % 4
    frame.iloc[1] = np.nan
    model, counted = pc.LCDM(small_q(), "dina"), (weights > 0) & (np.arange(200) != 1)
    fit = pc.fit(model, frame, "em", weights=weights)
    tree = fit.to_arviz(draws=4, predictive=True)
    for group in (tree.log_likelihood, tree.observed_data, tree.posterior_predictive):
        assert list(group["student"]) == list(frame.index[counted])
    sites = {name: tree.posterior[name].to_numpy()[0, 0] for name in fit.estimate.draws}
    one = pc.simulate(model, 1, parameters=sites).truth
    each = logsumexp(oracles.joint(frame[counted], one.item_probabilities(), one.class_probabilities()), axis=1)
    np.testing.assert_allclose(tree.log_likelihood["answers"][0, 0], each * weights[counted] / weights[counted].mean())
    without = pc.fit(model, frame[counted], "em", weights=10 * weights[counted])
    table = pc.evaluation.compare({"weighted": fit, "plain": pc.fit(model, frame, "em")})
    assert table["elpd_loo"]["weighted"] == pytest.approx(loo(without.to_arviz()).elpd, abs=2)
    assert np.isnan(table["elpd_loo"]["plain"])
    assert "weights differ" in table["note"]["plain"]


def test_compare_sets_models_of_each_kind_on_one_scale():
    q = small_q()
    data = pc.simulate(pc.LCDM(q, "dina", "independent"), 150, seed=0).responses
    fits = {"2pl": pc.fit(pc.Baseline(q), data), "dina": pc.fit(pc.LCDM(q, "dina", "independent"), data, "em")}
    table = pc.evaluation.compare(fits | {"map": pc.fit(pc.Baseline(q), data, "map")})
    assert table["elpd_loo"]["2pl"] < table["elpd_loo"]["dina"] - 5
    assert table["elpd_loo"]["dina"] == pytest.approx(-table["aic"]["dina"] / 2, abs=6)
    assert np.isnan(table["elpd_loo"]["map"])
    assert "point estimate" in table["note"]["map"]


def test_loo_pit_is_uniform_only_under_the_right_model():
    model = pc.Baseline(small_q())
    frame = pc.simulate(model, 400, seed=0).responses.to_frame()
    right = loo_pit(pc.fit(model, frame).to_arviz(predictive=True, draws=100))
    wrong = loo_pit(pc.fit(pc.LCDM(small_q(), "dina", "independent"), frame, "em").to_arviz(predictive=True, draws=100))
    assert kstest(right, "uniform").statistic < 0.05 < kstest(wrong, "uniform").statistic


def test_loo_pit_of_a_sparse_log(small):
    frame = small.responses.to_frame().iloc[:60]
    log = frame.where((np.arange(60)[:, None] + np.arange(12)) % 6 == 0)
    tree = pc.fit(pc.LCDM(small_q(), "dina"), log, "em").to_arviz(predictive=True, draws=100)
    assert list(tree.observed_data["answered_by"][::2]) == list(frame.index)
    assert list(tree.observed_data["jittered_total"].round()) == list(log.sum(axis=1))
    assert np.corrcoef(loo_pit(tree), log.sum(axis=1))[0, 1] > 0.8
