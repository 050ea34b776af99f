"""On a stand-in for a GPU: fits give the CPU's answers, and inner loops never make the host wait."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from card import CARD, card
from conftest import mostly_slow, small_q

import probcdm as pc
from probcdm import parallel
from probcdm.inference import EM, PSOEM, SVI, Gibbs
from probcdm.inference.em.engine import squarem
from probcdm.inference.em.step import EMStep
from probcdm.inference.per_student import minibatch
from probcdm.models import Network
from probcdm.numerics import devices
from probcdm.runtime import isolated

pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")
CHAIN = [("a", "b"), ("b", "c")]
WIDE = np.vstack([np.eye(4, dtype=int), np.ones((1, 4), dtype=int)])
MODELS = {
    "monotone": lambda: pc.LCDM(small_q(1)),
    "an item of four attributes": lambda: pc.LCDM(WIDE),
    "newton": lambda: pc.LCDM(small_q(1), "crum", "higher-order"),
    "network": lambda: pc.LCDM(small_q(1), structure=Network(nodes=3, eliminate=True), hierarchy=CHAIN),
    "dina and loglinear": lambda: pc.LCDM(small_q(1), "dina", "loglinear"),
    "listed network": lambda: pc.LCDM(small_q(1), structure=Network(nodes=3), hierarchy=CHAIN),
}


@pytest.mark.parametrize("name", mostly_slow(MODELS, "monotone", "an item of four attributes", "newton", "network"))
def test_a_step_of_the_swarm_never_waits_and_equals_the_cpus(name):
    model = MODELS[name]()
    data = pc.simulate(model, 60).responses
    with isolated(0, torch.device("cpu")), torch.no_grad():
        here = EMStep(model.bind(data), True)
        x = here.starts(3)
        expected = here(x)
    with card() as waits, isolated(0, CARD), torch.no_grad():
        there, x = EMStep(model.bind(data, CARD), True), x.to(CARD)
        there.landed(x, True)  # lays the data out
        waits.clear()
        there.landed(x, True)
        found = there(x, False, True)
        assert not waits
        squarem(there, x, 4, 1e-3)
        assert waits == {"squarem": 2}  # at the start, and after its one cycle
        found = [own.cpu() for own in found]
    np.testing.assert_allclose(found[0], expected[0], atol=1e-3)
    np.testing.assert_allclose(found[1], expected[1], atol=1e-4)


def test_a_batch_of_hiercdf_never_waits(small, monkeypatch):
    monkeypatch.setattr(minibatch, "MIN_STEPS", 3)
    monkeypatch.setattr(minibatch, "RESCORED_STUDENTS", 0)
    model, data, counts = pc.HierCDF(small_q(), CHAIN), small.responses.take(np.arange(20)), []

    class Rounds:
        def run(self, problem, prior):
            for rounds in (1, 2):  # of three batches each
                waits.clear()
                found = SVI(max_rounds=rounds).run(problem, prior)
                counts.append(waits.total())
            return found

    with card() as waits:
        pc.fit(model, data, Rounds(), device=CARD)
    assert counts[1] == counts[0] + 1  # the second round's objective


def test_the_stand_in_refuses_and_counts():
    with card() as waits:
        x = torch.ones(3, device=CARD)
        assert x.sum().item() == 3
        assert x[x > 0].shape == x.new_tensor([1, 2, 3]).shape
        assert waits.total() == 3
        with pytest.raises(RuntimeError, match="two devices"):
            x + torch.ones(3)
        with pytest.raises(TypeError, match="array"):
            x.numpy()


def test_a_users_priors_move_to_the_device():
    priors = {
        "slope": dist.LogNormal(1.0, 0.3),
        "centre": dist.Normal(torch.zeros(1), 1.0),
        "item_intercept": lambda v: dist.Normal(v["centre"], 1.0),
        "loading": lambda v: dist.LogNormal(torch.zeros(3), 0.2),
    }
    model = pc.HierCDF(small_q(), CHAIN, priors=priors)
    with card(), isolated(0, CARD):
        problem = model.bind(model.blank(2), CARD)
        assert {value.device for value in problem.sample_prior(1).values()} == {CARD}


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        (pc.LCDM(small_q()), EM(max_steps=4)),
        pytest.param(pc.LCDM(small_q()), Gibbs(2, 8, 0, 8, 8), marks=pytest.mark.slow),
        pytest.param(pc.LCDM(small_q()), PSOEM(particles=3, effort=1e-3), marks=pytest.mark.slow),
        pytest.param(pc.HierCDF(small_q(), CHAIN), SVI(max_rounds=1), marks=pytest.mark.slow),
        pytest.param(pc.Tracing(small_q()), None, marks=pytest.mark.slow),
    ],
)
def test_a_fit_on_the_cpu_goes_on_on_a_card(small, model, engine):
    data = small.responses.take(np.arange(100))
    earlier = pc.fit(model, data, engine)
    with card():
        mastery = pc.fit(model, data, engine, device=CARD, start=earlier).mastery()
    assert (mastery - earlier.mastery()).abs().mean().mean() < 0.05


@pytest.mark.parametrize("setting", ["high", "medium", "tf32"])
def test_products_keep_their_precision_whatever_the_user_set(small, setting):
    matmul, seen = torch.backends.cuda.matmul, []

    class Watching(EM):
        def run(self, problem, prior):
            seen.append((matmul.allow_tf32, torch.get_float32_matmul_precision()))
            return super().run(problem, prior)

    plain = pc.fit(pc.LCDM(small_q()), small.responses, "em", False)
    try:
        if setting == "tf32":
            matmul.fp32_precision = setting
        else:
            torch.set_float32_matmul_precision(setting)
        with torch.autocast("cpu"):
            fit = pc.fit(pc.LCDM(small_q()), small.responses, Watching(), False)
        assert matmul.fp32_precision == "tf32"
        assert setting == "tf32" or torch.get_float32_matmul_precision() == setting
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == [(False, "highest")]
    assert fit.log_likelihood == plain.log_likelihood


def test_a_device_without_double_precision_is_refused(small, monkeypatch):
    def double(tensor):
        raise TypeError("Cannot convert a MPS Tensor to float64 dtype")

    monkeypatch.setattr(torch.Tensor, "double", double)
    with pytest.raises(pc.DataError, match="no double precision"):
        pc.fit(pc.LCDM(small_q()), small.responses)


@pytest.mark.parametrize(("gigabytes", "share"), [(140, 1), (78, 1), (23, 1 / 4), (5, 1 / 16)])
def test_budgets_follow_the_cards_free_memory(monkeypatch, gigabytes, share):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: ((gigabytes - 1) * 2**30, 2**40))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 2**30)
    assert devices.room(torch.device("cuda"), 7, 2**28) == 2**28 * share
    assert devices.room(torch.device("cpu"), 7, 2**28) == 7


def test_refits_on_a_card_stay_in_one_process(monkeypatch):
    monkeypatch.setattr(parallel, "WORKER_START", 0)  # on the CPU, any work would now go to other processes
    seen = []
    list(parallel.each(seen.append, range(4), None, "Refits", torch.device("cuda")))
    assert seen == [0, 1, 2, 3]
