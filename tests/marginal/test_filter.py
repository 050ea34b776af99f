"""The filter against the forward algorithm, brute force and finite differences."""

import hashlib
import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT, small_q

import probcdm as pc
from probcdm.inference.density import Density
from probcdm.numerics.lanczos import inverse_root
from probcdm.numerics.lbfgs import value_and_gradient

EDGES = [("a", "b"), ("a", "c"), ("b", "c")]


def random_log(items, lengths, seed=0):
    random, student = np.random.default_rng(seed), np.arange(len(lengths)).repeat(lengths)
    n = len(student)
    times = pd.Timestamp("2026-01-05") + pd.to_timedelta(random.lognormal(5, 3, n).cumsum().round(), unit="s")
    log = {"student": student, "item": random.choice(items, n), "score": random.integers(2, size=n)}
    return pd.DataFrame(log | {"timestamp": times})


def forward(scores, start, learn, guess, slip, forget=0):
    """The forecasts of a two-state chain, and its last belief."""
    belief, forecasts = np.array([1 - start, start]), []
    for score in scores:
        forecasts.append(belief @ [guess, 1 - slip])
        belief = belief * ([guess, 1 - slip] if score else [1 - guess, slip])
        belief = belief / belief.sum() @ [[1 - learn, learn], [forget, 1 - forget]]
    return forecasts, belief[1]


@pytest.mark.parametrize("forgetting", [False, True])
def test_classic_tracing_is_the_forward_algorithm(forgetting):
    """One log is several blocks long, and one turns after a run that rounds its mastery to 1."""
    q = small_q().iloc[[0, 1, 2, 6, 7, 8]]
    log = random_log(q.index, [1, 5, 700, 256, 257])
    log = pd.concat([log, pd.DataFrame({"student": 9, "item": "i0", "score": [1] * 60 + [0] * 90})], ignore_index=True)
    log = log.drop(columns="timestamp")
    fit = pc.simulate(pc.Tracing.classic(q, forgetting), 2).truth
    rates, forecast, mastery = fit.rates(level=None)["estimate"], fit.forecast(log), fit.mastery(log)
    for (student, attribute), own in log.groupby(["student", log["item"].map(q.idxmax(axis=1))]):
        expected, last = forward(own["score"], **rates[attribute])
        np.testing.assert_allclose(forecast[own.index], expected, atol=1e-9)
        assert mastery.loc[student, attribute] == pytest.approx(last, abs=1e-9)


@pytest.mark.parametrize("hierarchy", [None, EDGES], ids=["flat", "hierarchy"])
def test_forecasts_agree_with_drawing_students(hierarchy):
    """The filter is an approximation here. The 32 outcomes of five answers get nearly their simulated shares."""
    items, n = ["i2", "i3", "i0", "i2", "i1"], 100_000

    def logs(scores):
        student = np.arange(len(scores)).repeat(5)
        return pd.DataFrame({"student": student, "item": items * len(scores), "score": np.ravel(scores)})

    drawn = pc.simulate(pc.Tracing(small_q(1), hierarchy), pc.read_responses(logs(np.ones((n, 5), dtype=int))))
    outcome = drawn.responses.log().right.reshape(n, 5) @ 2 ** np.arange(5)[::-1]
    every = logs(list(itertools.product([0, 1], repeat=5)))
    chances = (drawn.truth.forecast(every) + every["score"] - 1).abs().groupby(every["student"]).prod()
    assert chances.sum() == pytest.approx(1, abs=1e-12)
    np.testing.assert_allclose(chances, np.bincount(outcome) / n, atol=0.005)
    error = drawn.truth.mastery(every) - drawn.mastery.groupby(outcome).mean().to_numpy()
    assert (chances @ error.abs()).max() < 0.03


@pytest.mark.parametrize("threads", [1, 3])
def test_the_gradient_is_that_of_finite_differences(threads, monkeypatch):
    monkeypatch.setattr("probcdm.marginal.chains.filtering.RUN", 10)
    monkeypatch.setattr("probcdm.marginal.chains.filtering.KEPT", 1)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    q = small_q().assign(d=np.arange(12) == 5).astype(int)
    data = pc.read_responses(random_log(q.index, [3, 600, 40, 300]), weights=[1, 2, 0.5, 1]).aligned(q.index)
    density = Density(pc.Tracing(q, [*EDGES[:2], ("b", "d"), ("c", "d")]).bind(data))
    z = 0.5 * torch.randn(1, density.space.size, dtype=torch.float64, generator=torch.Generator().manual_seed(0))

    def likelihood(z):
        return density.log_joint(density.space.values(z), prior=False)

    nudges, gradient = 1e-5 * torch.eye(z.shape[1], dtype=torch.float64), value_and_gradient(likelihood, z)[1][0]
    torch.testing.assert_close(gradient, (likelihood(z + nudges) - likelihood(z - nudges)) / 2e-5, atol=1e-6, rtol=1e-6)
    assert (gradient != 0).all()


def test_lanczos_gives_the_inverse_root():
    random = np.random.default_rng(0)
    axes, sizes = np.linalg.qr(random.normal(size=(200, 200)))[0], np.geomspace(0.1, 10, 200)
    matrix, noise = torch.tensor(axes * sizes @ axes.T), random.normal(size=200)
    found = inverse_root(matrix.mv, torch.tensor(noise), 40, 1e-3)
    np.testing.assert_allclose(found, axes / sizes**0.5 @ axes.T @ noise, atol=5e-3)


@pytest.mark.parametrize("name", ["recording", "replay", "draws"])
def test_a_change_to_the_filter_renews_numbas_cache(name):
    folder = ROOT / "probcdm/marginal/chains"
    sources = [folder / "beliefs.py", folder / "tape.py", ROOT / "probcdm/numerics/lanes.py"]
    digest = hashlib.sha256("".join(path.read_text("utf-8") for path in sources).encode()).hexdigest()[:8]
    assert f"digest of the others: {digest}" in (folder / f"{name}.py").read_text("utf-8")
