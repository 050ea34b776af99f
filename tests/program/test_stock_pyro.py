"""Pyro's own inference works on every program."""

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from conftest import small_q
from pyro import poutine
from pyro.infer import Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoDelta, AutoNormal

import probcdm as pc
from probcdm.inference.density import Density
from probcdm.models import Network

CHAIN = [("a", "b"), ("b", "c")]


def tied(site):
    def fn(values):
        centre = pyro.sample("centre", dist.Normal(values[site].mean(), 1.0))
        pyro.factor("tie", -(values[site].flatten()[0] - centre).square())

    return fn


MODELS = {
    "lcdm": pc.LCDM(small_q(), hierarchy=CHAIN),
    "mixed": pc.LCDM(small_q(), ["dina", "crum"] * 6, "higher-order"),
    "listed": pc.LCDM(small_q(), "dina", "network", CHAIN),
    "eliminated": pc.LCDM(small_q(), "dina", Network(eliminate=True), CHAIN),
    "extended": pc.LCDM(small_q(), "dina").extended(tied("dina_success")),
    "pooled": pc.HierCDF(small_q(), CHAIN),
    "paper": pc.HierCDF(small_q(), CHAIN, pooling=False),
    "students extended": pc.HierCDF(small_q(), CHAIN).extended(tied("ability")),
    "baseline": pc.Baseline(small_q(), "ncd"),
}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


@pytest.fixture(autouse=True)
def own_state():
    with torch.random.fork_rng(), pyro.get_param_store().scope():
        torch.manual_seed(0)
        yield


@pytest.fixture(scope="module")
def data(small):
    some = small.responses.take(np.arange(200))
    return some.keep_answers(np.arange(some.n_answers) % 7 > 0)


@each_model
def test_vectorised_particles_have_the_density_and_gradient_that_engines_use(model, data):
    if isinstance(model, pc.LCDM):
        data = data.with_design(np.linspace(1, 3, 200), list("xy") * 100)
    problem = model.bind(data)
    values = {name: value.requires_grad_() for name, value in problem.sample_prior(3).items()}
    problem.learn()
    placed = {name: value if name in problem.student_sites else value[:, None] for name, value in values.items()}
    with pyro.plate("particles", 3, dim=-2):
        trace = poutine.trace(poutine.condition(model.program, placed)).get_trace(data)
    trace.compute_log_prob()
    stock = sum(trace.nodes[name]["log_prob"].sum(-1) for name in trace.observation_nodes).double()
    ours = Density(problem).log_joint(values)
    single = poutine.condition(model.program, {name: value[1] for name, value in values.items()})
    torch.testing.assert_close(stock, ours, rtol=1e-5, atol=0)
    assert poutine.trace(single).get_trace(data).log_prob_sum().item() == pytest.approx(ours[1].item(), rel=1e-5)
    gradients = (torch.autograd.grad(total.sum(), list(values.values())) for total in (stock, ours))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("guide", "particles"), [(AutoDelta, 1), (AutoNormal, 2)])
@each_model
def test_stock_svi_learns_from_the_answers(model, data, guide, particles):
    guide, elbo = guide(model.program), Trace_ELBO(particles, 1, vectorize_particles=True)
    svi = pyro.infer.SVI(model.program, guide, pyro.optim.Adam({"lr": 0.15}), elbo)

    def log_likelihood():
        trace = poutine.trace(poutine.condition(model.program, guide.median())).get_trace(data)
        return trace.log_prob_sum(lambda name, _: name == "answers").item()

    svi.step(data)
    before = log_likelihood()
    for _ in range(20):
        svi.step(data)
    assert log_likelihood() > max(before + 10, data.n_answers * np.log(0.5))


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("name", ["lcdm", "eliminated", "pooled"])
def test_predictive_answers_are_drawn(name, data, parallel):
    model = MODELS[name]
    program, truth = poutine.uncondition(model.program), pc.simulate(model, data).truth
    draws = {site: value.expand(40, *value.shape[1:]) for site, value in truth.estimate.draws.items()}
    posterior = Predictive(program, draws, parallel=parallel)(data)["answers"].squeeze()
    prior = Predictive(program, num_samples=4, parallel=parallel)(data)["answers"].squeeze()
    item, score = truth.data.triples()[1:]
    # HierCDF draws the answers that were given, end to end, and an LCDM the whole table.
    rates = np.bincount(item, posterior.mean(0)) / np.bincount(item) if name == "pooled" else posterior.mean((0, 1))
    np.testing.assert_allclose(rates, np.bincount(item, score) / np.bincount(item), atol=0.11)
    assert prior.shape == (4, *posterior.shape[1:])
    assert not prior[0].equal(prior[1])
