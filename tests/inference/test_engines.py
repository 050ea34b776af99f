"""What every engine owes, on built-in parts and on parts that the package has never seen."""

import random

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from conftest import small_q
from torch.overrides import TorchFunctionMode

import probcdm as pc
from probcdm.inference import EM, MAP, NUTS, PSOEM, SVI, Gibbs

CHAIN = [("a", "b"), ("b", "c")]
SHORT_NUTS = NUTS(chains=2, draws=30, max_draws=30, warmup=30, max_depth=4)
LCDM_ENGINES = {
    "em": EM(),
    "pso-em": PSOEM(particles=4, effort=0.002),
    "published": PSOEM.published(particles=6, iterations=5),
    "map": MAP(),
    "svi": SVI(draws=100),
    "nuts": SHORT_NUTS,
    "gibbs": Gibbs(sweeps=100, max_sweeps=100, warmup=50),
}
pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")


class Ramp(pc.models.Rule):
    def priors(self, groups):
        ones = groups.tensor([1.0] * groups.n_items)
        return {"base": dist.Normal(-ones, 1.5), "rise": dist.LogNormal(ones, 0.7)}

    def probability(self, values, groups):
        return (values["base"][groups.item] + values["rise"][groups.item] * groups.share).sigmoid()


class ByCount(pc.models.Structure):
    def priors(self, patterns):
        return {"by_count": dist.Dirichlet(patterns.new_full((patterns.shape[1] + 1,), 2.0))}

    def log_weights(self, values, patterns):
        return values["by_count"].log()[patterns.sum(1).long()]


@pytest.mark.parametrize("name", LCDM_ENGINES)
def test_an_engine_is_right_repeatable_and_leaves_no_trace(small, name):
    store = pyro.get_param_store()
    with store.scope():
        store["mine"] = torch.ones(1)
        before = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
        first, again = (pc.fit(pc.LCDM(small_q()), small.responses, LCDM_ENGINES[name], seed=3) for _ in range(2))
        assert list(store.keys()) == ["mine"]
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()
    assert before[2] == random.getstate()
    assert torch.get_default_dtype() == torch.float32
    assert pyro.poutine.is_validation_enabled()
    assert first.mastery().equals(again.mastery())
    assert (first.mastery() - small.truth.mastery()).abs().mean().mean() < 0.07
    assert first.log_likelihood > small.truth.log_likelihood  # the starting values are far below
    assert all(first.problem.priors[site].support.check(v).all() for site, v in first.estimate.draws.items())


@pytest.mark.parametrize("name", ["em", "pso-em", "map", "svi", "nuts"])
def test_outside_parts_run_and_round_trip(name, tmp_path):
    model = pc.LCDM(small_q(), Ramp(), ByCount())
    sim = pc.simulate(model, 1500)
    fit = pc.fit(model, sim.responses, LCDM_ENGINES[name])
    assert (fit.item_probabilities() - sim.truth.item_probabilities()).abs().mean().mean() < 0.025
    fit.save(tmp_path / "fit.nc")
    assert pc.load(tmp_path / "fit.nc", rule=Ramp(), structure=ByCount()).mastery().equals(fit.mastery())
    with pytest.raises(pc.DataError, match=r"rule= \('Ramp'\) and structure= \('ByCount'\)"):
        pc.load(tmp_path / "fit.nc")


@pytest.mark.parametrize("prior", [True, False])
def test_em_and_map_reach_the_same_mode(ecpe, prior):
    model = pc.LCDM(ecpe.qmatrix)
    em, by_gradients = (pc.fit(model, ecpe.responses, engine, prior) for engine in (EM(tolerance=1e-7), "map"))
    assert by_gradients.converged
    assert em.estimate.history[-1] == pytest.approx(by_gradients.estimate.history[-1], abs=0.01)
    np.testing.assert_allclose(em.item_probabilities(), by_gradients.item_probabilities(), atol=0.005)


MODELS = {
    "lcdm": lambda: pc.LCDM(small_q(), hierarchy=CHAIN),
    "pooled": lambda: pc.HierCDF(small_q(), CHAIN),
    "paper": lambda: pc.HierCDF(small_q(), CHAIN, pooling=False),
}


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        ("lcdm", EM(max_steps=4)),
        ("lcdm", MAP(max_steps=3)),
        ("lcdm", SVI(max_rounds=1)),
        ("lcdm", SHORT_NUTS),
        ("lcdm", LCDM_ENGINES["gibbs"]),
        ("lcdm", LCDM_ENGINES["published"]),
        ("pooled", SVI(max_rounds=2)),
        ("paper", MAP(max_steps=2)),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_a_run_cut_short_says_so(small, model, engine):
    with pytest.warns(pc.ConvergenceWarning, match="did not converge. [A-Z0-9]"):
        fit = pc.fit(MODELS[model](), small.responses, engine)
    assert not fit.converged
    assert "did not converge" in fit.summary()


@pytest.mark.parametrize(
    ("model", "options", "working"),
    [
        (MODELS["pooled"](), {"engine": "em"}, "Use 'map', 'svi', 'nuts'"),
        (pc.LCDM(small_q(), "crum"), {"engine": "gibbs"}, "Use 'em', 'pso-em', 'map', 'svi', 'nuts'"),
        (pc.LCDM(small_q()), {"engine": "nuts", "prior": False}, "Use 'em', 'pso-em', 'map', 'quasi-newton'\\."),
        (pc.LCDM(small_q()), {"engine": "pso"}, "meant to be 'pso-em'"),
        (pc.LCDM(small_q()), {"device": "cuda:99"}, "not available"),
    ],
)
def test_what_cannot_work_says_what_does(small, model, options, working):
    with pytest.raises(pc.DataError, match=working):
        pc.fit(model, small.responses, **options)


def test_long_work_shows_a_bar(small, capsys, monkeypatch):
    monkeypatch.setattr("probcdm.progress.DELAY", 0)
    for show in (True, False):
        pc.fit(pc.LCDM(small_q()), small.responses, "em", progress=show)
        assert ("EM" in capsys.readouterr().err) == show


class CountCalls(TorchFunctionMode):
    calls = widest = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.calls += 1
        if function is torch.Tensor.argmax and args[0].ndim == 1:  # the choice of the best particle
            self.widest = max(self.widest, len(args[0]))
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("rule", ["lcdm", "crum"])
def test_more_particles_take_no_more_calls(rule):
    model = pc.LCDM(small_q(1), rule, monotone=False)
    data, calls = pc.simulate(model, 200).responses, []
    for particles in (4, 64):
        with CountCalls() as counter:
            pc.fit(model, data, PSOEM.published(particles=particles, iterations=5, variance=0))
            pc.fit(model, data, PSOEM(particles=particles, effort=1e-9))
        calls.append(counter.calls)
    assert calls[1] < 2 * calls[0]
    assert counter.widest >= 64


def use_everything(model, data, engine, tmp_path, **options):
    """With the default device made useless, any tensor made without the fit's device raises."""
    with torch.device("meta"):
        fit = pc.fit(model, data, engine, device="cpu", **options)
        fit.save(tmp_path / "fit.nc")
        fit = pc.load(tmp_path / "fit.nc", "cpu")
        results = [fit.mastery(), fit.mastery(data.take(np.arange(5))), fit.predict(data)]
        results += [fit.item_parameters()["estimate"], pc.simulate(fit, 20, device="cpu").mastery]
        results += [pc.evaluation.predictive_check(fit, 2).totals]
        assert "converged" in fit.summary()
    return results


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        *((pc.LCDM(small_q()), engine) for engine in LCDM_ENGINES.values()),
        (pc.LCDM(small_q(), ["dina", "acdm", "rrum"] * 4, "higher-order"), "em"),
        (pc.LCDM(small_q(), "crum", "loglinear", CHAIN), "em"),
        (pc.LCDM(small_q().iloc[[0, 3, 5] * 4].set_axis(small_q().index), "dina", "independent"), None),
        (pc.HierCDF(small_q(), CHAIN, "ncd"), SVI(max_rounds=1)),
        (pc.HierCDF(small_q(), CHAIN, "mirt", pooling=False), MAP(max_steps=1)),
        (pc.HierCDF(small_q(), CHAIN), NUTS(chains=1, draws=8, max_draws=8, warmup=4, max_depth=2)),
        (pc.Baseline(small_q(), "ncd"), SVI(max_rounds=1)),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.slow
def test_no_tensor_is_made_on_the_wrong_device(small, model, engine, tmp_path):
    results = use_everything(model, small.responses.take(np.arange(100)), engine, tmp_path)
    assert all(np.isfinite(table.to_numpy(dtype=float)).all() for table in results)


def test_the_device_test_catches_a_stray_tensor(small, tmp_path):
    class Stray(Ramp):
        def probability(self, values, groups):
            return super().probability(values, groups) * torch.ones(len(groups))

    with pytest.raises(pc.DataError, match=r"[Mm]eta"):
        use_everything(pc.LCDM(small_q(), Stray()), small.responses, "em", tmp_path)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda v, groups: v["base"][groups.item], "not probabilities"),
        (lambda v, groups: v["base"].sigmoid(), "one value for each group"),
        (lambda v, groups: v["bass"], "fails on parameters"),
    ],
)
def test_a_faulty_rule_is_refused_by_name(small, formula, message):
    faulty = type("Faulty", (Ramp,), {"probability": staticmethod(formula)})
    with pytest.raises(pc.DataError, match=f"Faulty.*{message}"):
        pc.fit(pc.LCDM(small_q(), faulty()), small.responses, "em")
