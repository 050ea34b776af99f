"""A network fit does what other fits do, whether or not its patterns can be listed."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from conftest import small_q
from pyro import poutine

import probcdm as pc
from probcdm import fitting
from probcdm.inference import EM, MAP, PSOEM, SVI, Gibbs, QuasiNewton
from probcdm.models import Network, Rule

TRIANGLE = [("a", "b"), ("a", "c"), ("b", "c")]


def curriculum(n_attributes, items_each=3):
    """A ladder of attributes. The last of each attribute's items also needs the attribute before it."""
    names = [f"a{k}" for k in range(n_attributes)]
    edges = [(names[k - back], names[k]) for k in range(n_attributes) for back in (1, 2)[: 1 + k % 2] if k >= back]
    own = np.eye(n_attributes, dtype=int)
    rows = np.concatenate([own] * (items_each - 1) + [own | np.eye(n_attributes, k=-1, dtype=int)])
    return pd.DataFrame(rows, [f"i{j}" for j in range(len(rows))], names), edges


Q, EDGES = curriculum(20)


@pytest.fixture(scope="module")
def simulation():
    return pc.simulate(pc.LCDM(Q, structure="network", hierarchy=EDGES), 1500, seed=0)


@pytest.fixture(scope="module")
def fit(simulation):
    return pc.fit(simulation.truth.model, simulation.responses)


@pytest.fixture(scope="module")
def few(simulation):
    return simulation.responses.take(np.arange(120))


def test_recovers_the_truth_and_is_calibrated(simulation, fit):
    assert fit.converged and fit.estimate.method == "quasi-Newton"
    assert fit.log_likelihood > simulation.truth.log_likelihood
    edges, true = fit.edge_strengths(), simulation.parameters["edge_strength"]
    assert list(zip(edges["parent"], edges["child"], strict=True)) == EDGES
    assert np.corrcoef(edges["estimate"], true)[0, 1] > 0.8
    assert 0.5 < np.sqrt((((edges["estimate"] - true) / edges["se"]) ** 2).mean()) < 1.5
    states, mastery = simulation.mastery.to_numpy().ravel(), fit.mastery().to_numpy().ravel()
    assert pc.evaluation.calibration_error(states, mastery) < 0.02


def test_the_default_engine_reaches_the_mode_that_em_holds(few):
    model = pc.LCDM(Q, structure="network", hierarchy=EDGES)
    found = pc.fit(model, few, QuasiNewton(tolerance=1e-6))
    onward = pc.fit(model, few, EM(start=found.estimate.draws))
    cold = EM(max_steps=4, start=found.problem.cold_start())
    assert pc.fit(model, few, cold).estimate.history[-1] < found.estimate.history[-1] - 1
    assert onward.estimate.history[-1] - found.estimate.history[-1] == pytest.approx(0, abs=0.1)


def test_pattern_tables_are_refused_clearly(fit):
    tables = [fit.class_probabilities, fit.item_probabilities, fit.pattern_probabilities, fit.indistinguishable]
    for ask in [*tables, lambda: fit.model.patterns, lambda: pc.evaluation.model_fit(fit)]:
        with pytest.raises(pc.DataError, match="too many to list"):
            ask()


def test_summary_storage_and_new_students(fit, tmp_path):
    assert "Edge strengths" in fit.summary()
    assert fit.n_parameters == 41 * 2 + 19 * 4 + 2 * 20 + len(EDGES)
    assert fit.item_parameters()["se"].notna().mean() > 0.9
    fit.save(tmp_path / "fit.nc")
    loaded, new = pc.load(tmp_path / "fit.nc"), fit.data.to_frame().iloc[:7, ::-1]
    assert loaded.log_likelihood == fit.log_likelihood
    pd.testing.assert_frame_equal(loaded.mastery(new), fit.mastery().iloc[:7], atol=1e-12)
    digits = np.array([list(map(int, pattern)) for pattern in loaded.profiles(new)])
    assert (digits == loaded.mastery(new).round()).mean(axis=None) > 0.9
    again = pc.simulate(fit, 4000, seed=1)
    np.testing.assert_allclose(again.mastery.mean(), fit.mastery().mean(), atol=0.03)
    np.testing.assert_allclose(again.responses.to_frame().mean(), fit.data.to_frame().mean(), atol=0.04)


def test_to_arviz_says_what_it_holds(monkeypatch):
    model = pc.LCDM(small_q(), structure=Network(eliminate=True), hierarchy=TRIANGLE)
    fit = pc.fit(model, pc.simulate(model, 200, seed=0).responses)
    laplace = fit.to_arviz(draws=40, predictive=True)
    assert laplace.posterior.attrs["approximation"] == "Laplace"
    assert laplace.posterior["edge"].values.tolist() == ["a -> b", "a -> c", "b -> c"]
    monkeypatch.setattr("probcdm.result.lcdm_parameters.MAX_LAPLACE_WORK", 0)
    point = fit.to_arviz()
    assert point.posterior.attrs["approximation"] == "point estimate"
    assert float(point.log_likelihood["answers"].sum()) == pytest.approx(fit.log_likelihood)


def test_stock_pyro_samples_scores_and_fits(fit, few):
    with pyro.get_param_store().scope(), torch.random.fork_rng():
        torch.manual_seed(0)
        values = {name: value[0] for name, value in fit.estimate.draws.items()}
        site = poutine.trace(poutine.condition(fit.model.program, values)).get_trace(few).nodes["answers"]
        drawn = site["fn"].sample((20,))
        np.testing.assert_allclose(drawn.mean((0, 1)), fit.data.to_frame().mean(), atol=0.05)
        expected = site["fn"].log_prob(site["value"])
        torch.testing.assert_close(site["fn"].log_prob(site["value"].expand(2, -1, -1)), expected.expand(2, -1))
        guide = pyro.infer.autoguide.AutoNormal(fit.model.program, init_scale=0.01)
        svi = pyro.infer.SVI(fit.model.program, guide, pyro.optim.Adam({"lr": 0.1}), pyro.infer.Trace_ELBO())
        losses = [svi.step(few) for _ in range(15)]
    assert losses[-1] < losses[0] - 50


class Ramp(Rule):
    def priors(self, groups):
        two = groups.tensor([2.0] * groups.n_items)
        return {"floor": dist.Beta(two, 2 * two), "rise": dist.Beta(2 * two, two)}

    def probability(self, values, groups):
        floor = values["floor"][groups.item]
        return floor + (1 - floor) * values["rise"][groups.item] * groups.share


@pytest.mark.parametrize(
    "rule", ["dino", "acdm", "rrum", Ramp(), {"i59": "dina"}], ids=lambda rule: getattr(rule, "name", None)
)
def test_any_rule(rule):
    model = pc.LCDM(Q, rule, "network", EDGES)
    simulation = pc.simulate(model, 200, seed=1)
    fit = pc.fit(model, simulation.responses)
    assert fit.converged and fit.log_likelihood > simulation.truth.log_likelihood
    assert (fit.mastery() - simulation.truth.mastery()).abs().mean(axis=None) < 0.1


def test_anchors_stay_and_a_zero_weight_leaves_a_student_out(fit, few):
    anchors = fit.item_parameters().query("item in ['i0', 'i45']")
    model = pc.LCDM(Q, structure="network", hierarchy=EDGES, anchors=anchors)
    weights = np.tile([2, 0], 60)
    copies = few.take(weights > 0)
    engine = QuasiNewton(tolerance=1e-6)
    weighted, copied = pc.fit(model, few, engine, weights=weights), pc.fit(model, copies, engine)
    np.testing.assert_allclose(weighted.mastery(), copied.mastery(few), atol=0.02)
    kept = weighted.item_parameters().query("item in ['i0', 'i45']")
    np.testing.assert_allclose(kept["estimate"], anchors["estimate"])


def test_priors_keep_thinly_measured_attributes_sensible(simulation, few):
    q = Q.assign(single=0, unasked=0, alone=0)
    q.loc["only"] = (q.columns == "single").astype(int)
    q.loc["unanswered"] = (q.columns == "unasked").astype(int)
    only = np.random.default_rng(0).binomial(1, 0.2 + 0.6 * simulation.mastery["a3"].iloc[: len(few)])
    answers = few.to_frame().assign(only=only)
    fit = pc.fit(pc.LCDM(q, structure="network", hierarchy=[*EDGES, ("a3", "single"), ("a3", "unasked")]), answers)
    mastery = fit.mastery()
    assert mastery[["single", "unasked", "alone"]].stack().between(0.001, 0.999).all()
    assert mastery["unasked"].corr(mastery["a3"]) > 0.8
    assert mastery["single"].groupby(answers["only"]).mean().diff().iloc[-1] > 0.3
    assert mastery["alone"].mean() == pytest.approx(0.5, abs=0.02)
    assert fit.edge_strengths(errors=False)["estimate"].iloc[-1] == pytest.approx(Network.strength, abs=0.02)


def test_hard_edges_are_never_broken():
    q, edges = curriculum(6)
    q = pd.concat([q, *(q.add_suffix(n).rename(index=lambda j, n=n: j + n) for n in "wxyz")]).fillna(0)
    edges = [(parent + n, child + n) for parent, child in [*edges, ("a0", "a5")] for n in ("", *"wxyz")]
    model = pc.LCDM(q, structure=Network(hard=True), hierarchy=edges)
    simulation = pc.simulate(model, 200, seed=0)
    fit = pc.fit(model, simulation.responses)
    assert model.plan is not None and fit.log_likelihood > simulation.truth.log_likelihood
    for table in (simulation.mastery, fit.mastery()):
        assert all((table[child] <= table[parent] + 1e-12).all() for parent, child in edges)
    assert np.isinf(fit.edge_strengths()["estimate"]).all()


@pytest.mark.slow
def test_a_small_network_takes_every_engine():
    model = pc.LCDM(small_q(), structure="network", hierarchy=TRIANGLE)
    data = pc.simulate(model, 200, seed=1).responses
    mode, sampled = pc.fit(model, data, PSOEM()), pc.fit(model, data)
    assert model.plan is None and sampled.estimate.method == "EM, then SVI"
    for engine in (EM(tolerance=1e-5), MAP()):
        assert pc.fit(model, data, engine).log_likelihood == pytest.approx(mode.log_likelihood, abs=0.05)
    gibbs = pc.fit(model, data, Gibbs(chains=8, warmup=100, max_sweeps=500, r_hat=1.3, ess=20))
    for table in ("edge_strengths", "attribute_parameters"):
        ours, theirs = getattr(gibbs, table)(), getattr(sampled, table)()
        assert ((ours["estimate"] - theirs["estimate"]).abs() < 0.5 * theirs["se"]).all()


def test_elimination_averages_over_draws():
    models = [pc.LCDM(small_q(), structure=Network(eliminate=way), hierarchy=TRIANGLE) for way in (True, False)]
    fit = pc.fit(models[0], pc.simulate(models[0], 60, seed=1).responses, SVI(draws=30))
    listed = fitting.result(models[1], fit.data, fit.estimate, True, 0, fit.device)
    pd.testing.assert_frame_equal(fit.mastery(), listed.mastery(), atol=1e-10)
    pd.testing.assert_series_equal(fit.predict(fit.data), listed.predict(fit.data), atol=1e-10)


def test_engines_that_cannot_work_name_those_that_can(fit, few, monkeypatch):
    with pytest.raises(pc.DataError, match=r"conjugate.*Use .*quasi-newton"):
        pc.fit(pc.LCDM(Q, "crum", "network", EDGES), few, "gibbs")
    monkeypatch.setattr("probcdm.marginal.elimination.marginaliser.LABORIOUS", 10)
    with pytest.raises(pc.DataError, match=r"thousands of E-steps.*Use 'em', 'map'.*'quasi-newton'"):
        pc.fit(fit.model, few, "nuts")


def test_too_large_and_too_dense_are_refused():
    with pytest.raises(pc.DataError, match=r"structure='network'.*hard=True"):
        pc.LCDM(Q)
    many = [(f"a{k}", "a19") for k in range(17)]
    with pytest.raises(pc.DataError, match=r"width is 17.*edge 'a0 -> a19'.*HierCDF"):
        pc.LCDM(Q.iloc[:20], structure="network", hierarchy=many)
    wide = Q.iloc[:20].copy()
    wide.loc["essay"] = [1] * 16 + [0] * 4
    with pytest.raises(pc.DataError, match=r"width is 15.*item 'essay'.*HierCDF"):
        pc.LCDM(wide, "dina", "network")
    with pytest.raises(pc.DataError, match="nodes must be a whole number of 2 or more"):
        Network(nodes=1)


def test_pgmpy_keeps_items_apart_from_attributes_of_the_same_name(few):
    from pgmpy.inference import VariableElimination

    q = pd.DataFrame(np.eye(3, dtype=int), [7, 8, 9], [7, 8, 9])
    design = pc.Responses.from_marks(pd.RangeIndex(4), q.index, np.ones((4, 3), dtype=np.int8))
    fit = pc.simulate(pc.LCDM(q, structure="network", hierarchy=[(7, 8)]), design.with_design(None, list("xxyy"))).truth
    answers = {f"item {item}": int(score) for item, score in fit.data.to_frame().iloc[3].items()}
    found = VariableElimination(fit.to_pgmpy()).query([8], answers | {"group": "y"}, show_progress=False)
    assert found.values[1] == pytest.approx(fit.mastery()[8].iloc[3], abs=1e-10)


@pytest.mark.parametrize("size", [4, 20])
def test_nothing_is_made_on_the_default_device(size):
    q, edges = curriculum(size)
    with torch.device("meta"):
        model = pc.LCDM(q, structure="network", hierarchy=edges)
        data = pc.simulate(model, 30, seed=0).responses
        fit = pc.fit(model, data, "em" if size == 4 else None)
        tables = [fit.mastery(), fit.ready(), fit.predict(data), fit.next_item(repeat=True)["gain"]]
        tables += [fit.edge_strengths()["se"], fit.item_parameters()["estimate"]]
        assert len(fit.profiles()[1]) == size
        assert model.program(data).device.type == "cpu"
    assert all(np.isfinite(table.to_numpy()).all() for table in tables)


def test_groups_too_many_to_list_still_have_profiles_and_prevalence(monkeypatch):
    model = pc.LCDM(np.tile(np.eye(3, dtype=int), (3, 1)), structure=pc.models.Network(nodes=3, eliminate=True))
    data = pc.simulate(model, 300).responses
    whole, limited = (pc.fit(model, data, groups=np.arange(300) % 3) for _ in range(2))
    profiles, shares = whole.profiles(), whole.prevalence()["estimate"]
    for module in ("models.lcdm.problem", "result.lcdm_parameters"):
        monkeypatch.setattr(f"probcdm.{module}.MAX_SHARES", 16)
    assert (limited.profiles() == profiles).mean() > 0.98
    np.testing.assert_allclose(limited.prevalence()["estimate"], shares, atol=0.02)
