"""The program is the model: what is added to it moves every engine that can see it, and stops those that cannot."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from conftest import mostly_slow, small_q

import probcdm as pc
from probcdm.inference import MAP, NUTS, SVI
from probcdm.models import Independent, Network

CHAIN = [("a", "b"), ("b", "c")]
SHORT_NUTS = NUTS(chains=2, draws=40, max_draws=40, warmup=50, max_depth=4)
ENGINES = {"map": MAP(), "svi": SVI(max_rounds=8), "nuts": SHORT_NUTS}
pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")


def pull(site, goal, scale=0.02):
    """Written for one set of values: over a batch of particles, its sum and its index would be wrong."""
    return lambda values: pyro.factor("pull", -((values[site][0] - goal) / scale).square().sum() / 2)


@pytest.fixture(scope="module")
def few(small):
    return small.responses.take(np.arange(60))


@pytest.mark.parametrize("engine", mostly_slow(ENGINES, "map", "svi"))
@pytest.mark.parametrize(
    ("model", "site"),
    [
        (pc.LCDM(small_q(), "dina", "higher-order"), "attribute_intercept"),
        (pc.LCDM(small_q(), "dina", Network(eliminate=True), CHAIN), "attribute_intercept"),
        (pc.HierCDF(small_q(), CHAIN), "root_mean"),
        (pc.Baseline(small_q()), "item_feature"),
    ],
    ids=["listed", "eliminated", "hiercdf", "baseline"],
)
def test_a_factor_moves_the_fit(few, model, site, engine):
    fit = pc.fit(model.extended(pull(site, 2.5, 0.1)), few, ENGINES[engine])
    assert float(fit.estimate.draws[site].flatten(1)[:, 0].mean()) == pytest.approx(2.5, abs=0.35)


@pytest.mark.parametrize("engine", ["map", "quasi-newton"])
@pytest.mark.parametrize("groups", [None, list("xy") * 30])
def test_a_factor_acts_as_the_prior_that_it_equals(few, engine, groups):
    def firmer(values):
        pyro.factor("firmer", dist.Beta(5.0, 5.0).log_prob(values["attribute_probability"]))

    engine = pc.inference.QuasiNewton(1e-9) if engine == "quasi-newton" else engine
    ours = pc.fit(
        pc.LCDM(small_q(), pc.models.DINA(strength=2), Independent(2)).extended(firmer), few, engine, groups=groups
    )
    exact = pc.fit(
        pc.LCDM(small_q(), pc.models.DINA(strength=2), Independent(10)),
        few,
        pc.inference.EM(tolerance=1e-8),
        groups=groups,
    )
    np.testing.assert_allclose(ours.mastery(), exact.mastery(), atol=2e-3)
    np.testing.assert_allclose(ours.item_parameters()["se"], exact.item_parameters()["se"], rtol=0.01)
    assert ours.aic == pytest.approx(exact.aic, abs=0.5)


def test_a_shared_factor_counts_once_however_students_are_batched(small):
    model = pc.Baseline(small_q()).extended(pull("item_feature", 3.0, 0.15))
    found = [pc.fit(model, small.responses, SVI(batch_size=n)).estimate.draws["item_feature"][0, 0] for n in (50, 600)]
    assert float(found[0]) == pytest.approx(float(found[1]), abs=0.1)
    assert 1 < float(found[0]) < 2.8  # the answers pull back


@pytest.mark.parametrize(
    "engine",
    [SVI(4000), pytest.param(NUTS(chains=6, draws=100, max_draws=100, warmup=60), marks=pytest.mark.slow)],
    ids=["svi", "nuts"],
)
def test_an_added_site_has_its_known_posterior(few, engine):
    def side(values):
        mean = pyro.sample("mean", dist.Normal(0.0, 1.0))
        with pyro.plate("readings", 3):
            pyro.sample("reading", dist.Normal(mean, 1.0), obs=torch.tensor([1.0, 2.0, 3.0]))

    mean = pc.fit(pc.LCDM(small_q(1), "dina").extended(side), few.to_frame().iloc[:, :6], engine).estimate.draws["mean"]
    assert (float(mean.mean()), float(mean.std())) == pytest.approx((1.5, 0.5), abs=0.08)


def test_a_factor_on_students_own_sites_holds_for_them_alone(few):
    fit = pc.fit(pc.HierCDF(small_q(), CHAIN).extended(pull("ability", 3.0, 0.05)), few, MAP(max_steps=150))
    assert float(fit.estimate.draws["ability"][0, 0]) == pytest.approx(3, abs=0.1)
    assert float(fit.estimate.draws["ability"][0, 1:].abs().mean()) < 1
    with pytest.raises(pc.DataError, match="holds for no others"):
        fit.mastery(few.to_frame())


@pytest.mark.parametrize("engine", ["em", "pso-em", "gibbs", pc.inference.PSOEM.published()], ids=str)
@pytest.mark.parametrize("fn", [pull("dina_success", 0.3), lambda v: pyro.sample("pull", dist.Normal(0.0, 1.0))])
def test_engines_on_counts_refuse_what_they_cannot_see(few, engine, fn):
    with pytest.raises(pc.DataError, match=r"cannot see the program's 'pull'. Use 'map', 'svi', 'nuts', 'quasi"):
        pc.fit(pc.LCDM(small_q(), "dina").extended(fn), few, engine)


def test_the_default_fits_it_and_the_file_asks_for_it(small, tmp_path):
    plain, fn = pc.LCDM(small_q(), "dina"), pull("dina_success", 0.45, 0.002)
    fit = pc.fit(plain.extended(fn), small.responses)
    assert fit.item_parameters()["estimate"][0] == pytest.approx(0.45, abs=0.01)
    assert not plain.extensions
    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(pc.load(tmp_path / "fit.nc", extended=fn).item_parameters(), fit.item_parameters())
    with pytest.raises(pc.DataError, match="extended="):
        pc.load(tmp_path / "fit.nc")
    with pytest.raises(pc.DataError, match="factors cannot be drawn from"):
        pc.simulate(fit.model)


@pytest.mark.parametrize(
    ("fn", "message"),
    [
        (lambda v: pyro.factor("f", v["dina_sucess"].sum()), "reads 'dina_sucess'"),
        (lambda v: -v["dina_success"].sum(), "adds no site"),
        (lambda v: pyro.param("free", torch.ones(1)), "pyro.param"),
        (lambda v: pyro.sample("coin", dist.Bernoulli(0.5)), "continuous"),
        (lambda v: pyro.sample("dina_success", dist.Normal(0.0, 1.0)), "already has"),
        (lambda v: pyro.sample("u", dist.Uniform(0.0, v["dina_success"][0])), "range of 'u'"),
        (lambda v: [pyro.factor(f"f{g}", p) for g, p in enumerate(v["dina_success"]) if p > 0.5], "change with"),
    ],
)
def test_what_could_not_be_fitted_is_refused(few, fn, message):
    with pytest.raises(pc.DataError, match=message):
        pc.fit(pc.LCDM(small_q(), "dina").extended(fn), few, "map")


@pytest.mark.parametrize("engine", [None, "map", "svi", "nuts", "quasi-newton"])
def test_a_factor_that_is_not_finite_is_refused(few, engine):
    model = pc.LCDM(small_q(), "dina").extended(lambda v: pyro.factor("f", (v["dina_success"][0] - 2).log()))
    with pytest.raises(pc.DataError, match="not finite"):
        pc.fit(model, few, engine)


class Spread(pc.models.Rule):
    def priors(self, groups):
        ones = groups.tensor([1.0] * groups.n_items)
        return {"spread": dist.HalfNormal(ones[0]), "base": lambda v: dist.Normal(-1.5 * ones, v["spread"])}

    def probability(self, values, groups):
        return (values["base"][groups.item] + 3 * (groups.share == 1)).sigmoid()


@pytest.mark.parametrize("engine", [None, "em", "map", "quasi-newton"])
def test_a_learnt_spread_does_not_collapse(engine):
    random, q = np.random.default_rng(0), np.tile(np.eye(2, dtype=int), (12, 1))
    base = random.normal(-1.5, 0.4, 24)
    answers = random.logistic(size=(300, 24)) < base + 3 * random.integers(0, 2, (300, 2)) @ q.T
    spread = pc.fit(pc.LCDM(q, Spread()), answers.astype(int), engine).estimate.draws["spread"]
    assert spread.mean() == pytest.approx(np.sqrt(np.mean((base + 1.5) ** 2)), abs=0.1)


@pytest.mark.parametrize("engine", ["pso-em", pc.inference.PSOEM.published()], ids=str)
def test_a_swarm_refuses_a_spread(few, engine):
    with pytest.raises(pc.DataError, match="would collapse to zero"):
        pc.fit(pc.LCDM(small_q(), Spread()), few, engine)
