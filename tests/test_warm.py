"""Going on from an earlier fit, and holding its items."""

import numpy as np
import pandas as pd
import pytest
from test_conformance import EDGES, answers_to, qmatrix, sittings

import probcdm as pc
from probcdm.inference import EM, SVI, QuasiNewton
from probcdm.models import Network

pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")
LATER = qmatrix(4, 4)
EARLIER = LATER.query("s3 == 0").drop(columns="s3").iloc[:0:-1, ::-1]  # in another order, without i0 and s3
ANSWERS = answers_to(LATER)
MODELS = {
    "saturated": (lambda q: pc.LCDM(q, {"i16": "crum"}), "em"),
    "network": (lambda q: pc.LCDM(q, "lcdm", Network(nodes=3, eliminate=True), EDGES), None),
    "tracing": (lambda q: pc.Tracing(q, EDGES), None),
    "HierCDF": (lambda q: pc.HierCDF(q, EDGES), None),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_warm_fit_starts_where_the_earlier_ended_and_ends_where_a_cold_one_does(name, tmp_path, monkeypatch):
    monkeypatch.setattr("probcdm.models.temporal.tracing.problem.OUTGROWN", 2)  # or so many more answers go cold
    declare, engine = MODELS[name]
    earlier = pc.fit(declare(EARLIER), ANSWERS.loc[:10:-1, EARLIER.index], engine)
    earlier.save(tmp_path / "model.nc", students=name != "network")
    cold, warm = (pc.fit(declare(LATER), ANSWERS, engine, start=own) for own in (None, pc.load(tmp_path / "model.nc")))
    assert warm.converged and abs(warm.mastery() - cold.mastery()).to_numpy().mean() < 0.03
    start = warm.problem.starts(1) if isinstance(warm.model, pc.LCDM) else warm.problem.start()
    draws = warm.estimate.draws | {
        site: own.view(1, *warm.estimate.draws[site].shape[1:]) for site, own in start.items()
    }
    begun = type(warm)(warm.model, warm.data, pc.inference.Estimate(draws), True, 0, warm.device)
    before, after = (own.item_parameters().set_index(["item", "term"])["estimate"] for own in (earlier, begun))
    same = before.index.intersection(after.index)
    assert len(same) > 20 and np.corrcoef(before[same], after[same])[0, 1] > 0.995


def test_a_transition_goes_on_with_new_items():
    data = sittings(qmatrix(3), (1, 2))
    earlier = pc.fit(pc.Transition(qmatrix(3).iloc[1:]), pc.read_responses(data, extra=["i0"]), EM(tolerance=0.01))
    cold, warm = (pc.fit(pc.Transition(qmatrix(3)), data, EM(tolerance=0.01), start=own) for own in (None, earlier))
    assert abs(warm.mastery() - cold.mastery()).to_numpy().mean() < 0.01


def test_a_start_of_another_kind_or_of_other_items_is_refused():
    earlier = pc.simulate(pc.LCDM(LATER), 50).truth
    with pytest.raises(pc.DataError, match="cannot start from"):
        pc.fit(pc.Tracing(LATER), ANSWERS, start=earlier)
    with pytest.raises(pc.DataError, match="none of these items"):
        pc.fit(pc.LCDM(LATER.add_prefix("new", axis=0)), ANSWERS.add_prefix("new"), start=earlier)


@pytest.mark.parametrize(
    ("declare", "engine"),
    [
        (pc.Tracing, QuasiNewton(max_steps=8)),
        (pc.HierCDF, SVI(max_rounds=2)),
        (lambda q, **more: pc.HierCDF(q, pooling=False, **more), pc.inference.MAP(max_steps=2)),
    ],
)
def test_anchors_keep_their_values_on_other_students(declare, engine, tmp_path):
    anchors = pc.fit(declare(LATER), ANSWERS, engine).item_parameters().query("item in ['i1', 'i2', 'i16']")
    strong = ANSWERS[ANSWERS.mean(axis=1) > 0.5]
    pc.fit(declare(LATER, anchors=anchors), strong, engine).save(tmp_path / "fit.nc")
    fits = pc.load(tmp_path / "fit.nc"), pc.fit(declare(LATER), strong, engine)
    held, free = (pd.merge(anchors, own.item_parameters(), on=["item", "term"]) for own in fits)
    np.testing.assert_allclose(held["estimate_y"], held["estimate_x"], rtol=0.003)
    assert abs(free["estimate_y"] - free["estimate_x"]).max() > 0.03


def test_tracings_prior_does_not_drift_from_refit_to_refit():
    q = pd.DataFrame(np.tile(np.eye(3, dtype=int), (5, 1)))
    log = pc.simulate(pc.Tracing(q), 200).responses
    cold = pc.fit(pc.Tracing(q), log)
    grown = pc.fit(cold.model, log, start=pc.fit(cold.model, log.take(np.arange(130))))
    for warm in (grown, pc.fit(cold.model, log, start=pc.fit(cold.model, log, start=cold))):
        assert (warm.mastery() - cold.mastery()).abs().max(axis=None) < 0.03
