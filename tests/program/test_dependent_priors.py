"""Priors that read other sites, in parts that the package has never seen."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from conftest import small_q
from pyro import poutine
from scipy import stats

import probcdm as pc
from probcdm.inference import NUTS, SVI

pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")


class Pooled(pc.models.Rule):
    def __init__(self, spread=0.3):
        self.spread = spread

    def priors(self, groups):
        ones = groups.tensor([1.0] * groups.n_items)
        return {
            "mean": dist.Normal(groups.tensor(0.0), 3.0),
            "base": lambda v: dist.Normal(v["mean"] * ones, self.spread),
            "rise": dist.LogNormal(ones * 1.3, 0.2),
        }

    def probability(self, values, groups):
        return (values["base"][groups.item] + values["rise"][groups.item] * groups.share).sigmoid()


class Alike(pc.models.Structure):
    def priors(self, patterns):
        zeros = patterns.new_zeros(patterns.shape[1])
        return {"level": dist.Normal(zeros[0], 2.0), "ease": lambda v: dist.Normal(zeros + v["level"], 0.5)}

    def log_weights(self, values, patterns):
        return patterns @ values["ease"]


@pytest.fixture(scope="module")
def simulation():
    return pc.simulate(pc.LCDM(small_q(), Pooled()), 800, parameters={"mean": -2.0})


def test_a_site_follows_a_parent_that_is_given(simulation):
    assert simulation.parameters["base"].mean() == pytest.approx(-2, abs=0.3)


@pytest.mark.parametrize(
    "engine", ["em", "map", "svi", NUTS(chains=4, draws=50, max_draws=50, warmup=50, max_depth=4)], ids=str
)
def test_a_rule_with_a_hyperprior_is_recovered(simulation, engine):
    draws = pc.fit(simulation.truth.model, simulation.responses, engine).estimate.draws
    base, mean = draws["base"].mean(0).numpy(), draws["mean"]
    assert np.abs(base - simulation.parameters["base"]).mean() < 0.2
    precision = 12 / 0.3**2 + 1 / 3**2  # of the mean, given the bases
    assert float(mean.mean()) == pytest.approx(base.sum() / 0.3**2 / precision, abs=0.03)
    assert len(mean) == 1 or precision**-0.5 * 0.8 < float(mean.std()) < precision**-0.5 * 2


def test_the_density_is_that_of_the_declaration(small):
    rules = {f"i{j}": rule for rule, js in ((Pooled(0.3), range(5)), (Pooled(0.7), range(5, 12))) for j in js}
    data = small.responses.with_design(groups=list("xy") * 300)
    simulation = pc.simulate(pc.LCDM(small_q(), rules, Alike()), data, parameters="prior")
    true, problem = simulation.parameters, simulation.truth.problem
    expected = {
        "base": stats.norm.logpdf(true["base"], true["mean"], 0.3).sum(),
        "Pooled2_base": stats.norm.logpdf(true["Pooled2_base"], true["Pooled2_mean"], 0.7).sum(),
        "ease": stats.norm.logpdf(true["ease"], true["level"][:, None], 0.5).sum(),
    }
    others = problem.sample_prior(2)
    values = {
        name: torch.cat([value, others[name]])[:, None] for name, value in simulation.truth.estimate.draws.items()
    }
    trace = poutine.trace(poutine.condition(problem.program, values)).get_trace()
    trace.compute_log_prob()
    for name, density in expected.items():
        assert trace.nodes[name]["log_prob"].shape == (3, 1)
        assert float(trace.nodes[name]["log_prob"][0]) == pytest.approx(density)


def test_instances_of_a_rule_without_settings_are_one_rule(small):
    class Plain(Pooled):
        spread = 0.3

        def __init__(self):
            pass

    each, one = (pc.LCDM(small_q(), rule) for rule in ([Plain() for _ in range(12)], Plain()))
    assert pc.fit(each, small.responses, "em").mastery().equals(pc.fit(one, small.responses, "em").mastery())


def test_hiercdf_learns_a_hyperprior():
    priors = {"level": dist.Normal(0.0, 3.0), "root_mean": lambda v: dist.Normal(v["level"], 0.1)}
    model = pc.HierCDF(small_q(), priors=priors)
    fit = pc.fit(model, pc.simulate(model, 200, parameters={"level": 1.5}).responses)
    draws = fit.estimate.draws
    assert float(draws["level"]) == pytest.approx(float(draws["root_mean"].mean()), abs=0.03)
    assert float(draws["level"]) > 0.2


def test_students_own_priors_may_read_shared_sites():
    fixed = {"loading": dist.LogNormal(0.0, 0.01), "root_mean": dist.Normal(0.0, 0.01)}
    fixed |= {"item_intercept": dist.Normal(0.0, 0.01)}
    priors = fixed | {"shift": dist.Normal(0.0, 2.0), "ability": lambda v: dist.Normal(v["shift"], 1.0)}
    model = pc.HierCDF(small_q(), priors=priors)
    simulation = pc.simulate(model, 300, parameters={"shift": -1.5})
    fit = pc.fit(model, simulation.responses, SVI(max_rounds=15))
    assert simulation.parameters["ability"].mean() == pytest.approx(-1.5, abs=0.2)
    assert float(fit.estimate.draws["ability"].mean()) == pytest.approx(float(fit.estimate.draws["shift"]), abs=0.15)
    assert float(fit.estimate.draws["shift"]) < -0.7


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"slope": lambda v: dist.LogNormal(v["later"], 1.0)}, "reads 'later'"),
        ({"sloep": dist.LogNormal(0.0, 1.0)}, "no prior 'sloep'.*'slope'"),
        ({"slope": lambda v: dist.Uniform(0.0, v["deviation_scale"])}, "range of 'slope'"),
        ({"slope": lambda v: 3.0}, "must be a Pyro distribution"),
    ],
)
def test_a_faulty_prior_is_refused(priors, message):
    with pytest.raises(pc.DataError, match=message):
        pc.HierCDF(small_q(), priors=priors)
