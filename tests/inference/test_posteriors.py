"""Samplers against exact answers and each other."""

from types import SimpleNamespace

import arviz as az
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from conftest import dataset, shared, small_q

import probcdm as pc
from probcdm.inference import NUTS, SVI, Gibbs
from probcdm.inference.diagnostics import Mixing
from probcdm.runtime import isolated

pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")


@pytest.mark.parametrize(
    "engine", [NUTS(chains=2, draws=400, max_draws=400, warmup=100), SVI(4000)], ids=["nuts", "svi"]
)
def test_any_program_with_a_known_posterior(engine):
    def program():
        x = pyro.sample("x", dist.Normal(torch.zeros(2), 1).to_event(1))
        pyro.sample("total", dist.Normal(x.sum(), 0.5), obs=torch.tensor(2.0))

    with isolated(0, torch.device("cpu")):
        x = engine.run(SimpleNamespace(program=program), True).draws["x"]
    np.testing.assert_allclose(x.mean(0), [8 / 9, 8 / 9], atol=0.1)
    np.testing.assert_allclose(x.T.cov(), [[5 / 9, -4 / 9], [-4 / 9, 5 / 9]], atol=0.1)


@pytest.fixture(scope="module")
def exact():
    """Eight students, and their posterior by weighting a million draws of the prior."""
    q = pd.DataFrame([[1, 0], [0, 1], [1, 1]], list("xyz"), ["a", "b"])
    answers = pd.DataFrame([[1, 1, 1]] * 3 + [[0, 0, 0]] * 3 + [[1, 0, np.nan], [1, 0, 0]], columns=q.index)
    random, rate = np.random.default_rng(0), np.array([0.2, 0.8, 0.2, 0.8, 0.2, 0.5, 0.5, 0.8])
    p = random.beta(1 + 2 * rate, 3 - 2 * rate, (1_000_000, 8))
    p = p[(p[:, [0, 2, 4, 4, 5, 6]] < p[:, [1, 3, 5, 6, 7, 7]]).all(axis=1)]
    table = p[:, [[0, 0, 1, 1], [2, 3, 2, 3], [4, 6, 5, 7]]]  # items by the patterns 00, 01, 10, 11
    y = answers.to_numpy()[:, None, :, None]
    joint = np.where(np.isnan(y), 1, np.where(y == 1, table, 1 - table)).prod(axis=2)
    joint = joint * random.dirichlet([1.5] * 4, len(p))
    weight = joint.sum(axis=2).prod(axis=0)
    mastery = (joint / joint.sum(axis=2, keepdims=True)) @ [[0, 0], [0, 1], [1, 0], [1, 1]]
    mean = np.average(p, 0, weight)
    return q, answers, mean, np.average((p - mean) ** 2, 0, weight) ** 0.5, np.average(mastery, 1, weight)


@pytest.mark.parametrize(
    "engine",
    [Gibbs(sweeps=2000), NUTS(chains=8, draws=250, warmup=100, r_hat=1.05), SVI(4000)],
    ids=["gibbs", "nuts", "svi"],
)
def test_a_small_lcdm_has_its_exact_posterior(exact, engine):
    q, answers, mean, sd, mastery = exact
    fit = pc.fit(pc.LCDM(q, pc.models.LogLinearRule(strength=2), pc.models.Saturated(2)), answers, engine)
    table = fit.item_parameters("probability")
    np.testing.assert_allclose(table["estimate"], mean, atol=0.02)
    np.testing.assert_allclose(table["se"], sd, rtol=0.1)
    np.testing.assert_allclose(fit.mastery(), mastery, atol=0.025)


def test_gibbs_and_svi_agree_on_merged_classes_and_groups():
    q = pd.DataFrame([[1, 0, 0], [1, 1, 0], [1, 1, 1]] * 4, columns=list("abc"))
    model = pc.LCDM(q, "dina", "independent")
    data = pc.simulate(model, 600).responses
    a, b = (pc.fit(model, data, e, groups=np.arange(600) % 2) for e in (Gibbs(r_hat=1.05, ess=200), "svi"))
    for group in (0, 1):
        np.testing.assert_allclose(a.class_probabilities(group), b.class_probabilities(group), atol=0.012)


@pytest.mark.parametrize(
    ("rule", "structure"),
    [("dino", "independent"), ("acdm", "loglinear"), ("crum", "higher-order"), ("rrum", "saturated")],
)
@pytest.mark.slow
def test_svi_and_nuts_agree_and_stay_monotone(rule, structure):
    model = pc.LCDM(small_q(), rule, structure)
    data = pc.simulate(model, 800).responses
    fits = [pc.fit(model, data, e) for e in ("svi", NUTS(chains=8, draws=40, max_draws=40, warmup=40))]
    np.testing.assert_allclose(fits[0].item_probabilities(), fits[1].item_probabilities(), atol=0.03)
    for fit in fits:
        last = fit.success[:, -len(model.lattices[-1]) :]
        assert (last[:, :1] <= last).all()
        assert (last <= last[:, -1:]).all()


def test_diagnostics_agree_with_arviz():
    noise = np.random.default_rng(0).normal(size=(4, 1000))
    x = pd.DataFrame(noise.T).ewm(alpha=0.2).mean().to_numpy().T + np.array([[0], [0], [0], [0.1]])
    ours = Mixing.of({"x": torch.tensor(x)})
    assert ours.r_hat == pytest.approx(float(az.rhat(x)), abs=1e-3)
    assert ours.ess == pytest.approx(float(az.ess(x)), rel=0.1)


def test_a_class_of_25_is_not_overconfident():
    dtmr, truth = dataset("dtmr"), pd.read_csv(shared("data/dtmr/true_profiles.csv"), dtype={"id": str}, index_col=0)
    fits = [pc.fit(pc.LCDM(dtmr.qmatrix), dtmr.responses.take(np.arange(25) + 25 * n)) for n in range(8)]
    p = pd.concat([fit.mastery() for fit in fits])
    p, y = p.to_numpy(), truth.loc[p.index, p.columns].to_numpy()
    certain = np.maximum(p, 1 - p) > 0.99
    assert all(fit.converged and "EM, then Gibbs" in fit.summary() for fit in fits)
    assert pc.evaluation.log_loss(y, p) <= 0.33
    assert certain.mean() >= 0.15
    assert ((p > 0.5) != y)[certain].mean() <= 0.02


def test_a_small_class_with_other_parts_goes_on_by_svi(small):
    few = small.responses.take(np.arange(30))
    assert pc.fit(pc.LCDM(small_q(), "crum"), few).estimate.method == "EM, then SVI"
    assert pc.fit(pc.LCDM(small_q()), few, prior=False).n_draws == 1


def test_predictive_checks_find_dependent_items(small):
    frame = small.responses.to_frame()
    copied = frame.assign(i1=frame["i0"].where(np.arange(600) % 2 == 0, frame["i1"]))
    sound, faulty = (pc.evaluation.predictive_check(pc.fit(pc.LCDM(small_q()), x), 100) for x in (frame, copied))
    cells = pd.crosstab(frame["i0"], frame["i1"]).to_numpy() + 0.5
    assert sound.pairs.loc[("i0", "i1"), "observed"] == pytest.approx((np.log(cells) * [[1, -1], [-1, 1]]).sum())
    assert list(sound.totals["observed"]) == list(np.bincount(frame.sum(axis=1).astype(int), minlength=13))
    assert sound.pairs["p_value"].between(0.02, 0.98).mean() > 0.95
    assert faulty.pairs.loc[("i0", "i1"), "p_value"] < 0.01


def test_predictive_checks_take_a_log_in_which_no_pair_is_common():
    model = pc.LCDM(np.tile(np.eye(2, dtype=int), (100, 1)))
    data = pc.simulate(model, 60).responses
    data = data.keep_answers(np.random.default_rng(0).random(data.n_answers) < 0.03)
    found = pc.evaluation.predictive_check(pc.fit(model, data, "em"), 5)
    assert found.pairs.empty
    assert found.totals["observed"].sum() == found.totals["mean"].sum().round() == 60
