"""A setting acts or is refused, and advice can be followed."""

import dataclasses
import re

import numpy as np
import pyro.distributions as dist
import pytest
from conftest import small_q

import probcdm as pc
from probcdm import inference, models
from probcdm.inference import EM, MAP, NUTS, SVI, Gibbs, QuasiNewton

CHAIN = [("a", "b"), ("b", "c")]
KINDS = [getattr(module, name) for module in (models, inference) for name in module.__all__]
NUMBERS = [
    (kind, field.name)
    for kind in KINDS
    if dataclasses.is_dataclass(kind) and kind is not inference.Estimate
    for field in dataclasses.fields(kind)
    if re.match(r"int|float|bool", field.type)
    and all(f.default is not dataclasses.MISSING for f in dataclasses.fields(kind))
]
pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")


@pytest.mark.parametrize(("kind", "name"), NUMBERS, ids=lambda x: getattr(x, "__name__", x))
def test_every_impossible_number_is_refused(kind, name):
    for value in (-8, float("nan"), "3"):
        with pytest.raises(pc.DataError, match=name):
            kind(**{name: value})


@pytest.mark.parametrize(
    ("declare", "name"),
    [
        (lambda data: pc.HierCDF(small_q(), CHAIN, penalty=5), "penalty"),
        (lambda data: pc.HierCDF(small_q(), pooling="no"), "pooling"),
        (lambda data: pc.LCDM(small_q(), monotone="no"), "monotone"),
        (lambda data: models.Network(ability=False, nodes=21), "nodes"),
        (lambda data: EM(starts=4, start={}), "starts"),
        (lambda data: pc.fit(pc.LCDM(small_q()), data, prior="no"), "prior"),
        (lambda data: pc.fit(pc.HierCDF(small_q()), data, SVI(draws=50)), "draws"),
        (lambda data: pc.fit(pc.LCDM(small_q()), data, SVI(batch_size=50)), "batch_size"),
        (lambda data: pc.fit(pc.LCDM(small_q()), data, MAP(learning_rate=0.5)), "learning_rate"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(small, declare, name):
    with pytest.raises(pc.DataError, match=name):
        declare(small.responses)


@pytest.mark.parametrize("engine", [EM, MAP, SVI, NUTS, Gibbs, QuasiNewton])
def test_a_start_from_another_model_is_refused(small, engine):
    other = pc.simulate(pc.LCDM(small_q(1))).truth.estimate.draws
    with pytest.raises(pc.DataError, match=r"start does not suit.*lcdm_success"):
        pc.fit(pc.LCDM(small_q()), small.responses, engine(start=other))


@pytest.mark.parametrize("engine", [lambda **s: SVI(max_rounds=1, **s), lambda **s: MAP(max_steps=1, **s)])
def test_a_start_acts_on_a_model_in_batches(small, engine):
    model = pc.HierCDF(small_q(), CHAIN)
    start = pc.simulate(model, 5, parameters={"item_intercept": np.full(12, 9.0)}).truth.estimate.draws
    assert pc.fit(model, small.responses, engine(start=start)).estimate.draws["item_intercept"].min() > 5


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        (pc.LCDM(small_q()), EM(max_steps=4)),
        (pc.LCDM(small_q()), MAP(max_steps=2)),
        (pc.LCDM(small_q()), QuasiNewton(max_steps=2)),
        (pc.LCDM(small_q()), SVI(max_rounds=1)),
        (pc.LCDM(small_q()), Gibbs(sweeps=8, max_sweeps=8, warmup=0)),
        (pc.LCDM(small_q()), NUTS(chains=2, draws=8, max_draws=8, warmup=4, max_depth=2)),
        (pc.HierCDF(small_q()), SVI(max_rounds=1)),
        (pc.HierCDF(small_q(), pooling=False), MAP(max_steps=1)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_advice_names_the_engines_own_settings(small, model, engine):
    advice = pc.fit(model, small.responses.take(np.arange(50)), engine).estimate.info["advice"]
    named = set(re.findall(r"\b(\w+)=", advice)) - {"engine"}
    assert f"inference.{type(engine).__name__}(" in advice
    assert named and named <= {field.name for field in dataclasses.fields(engine)}


def test_a_refusal_names_only_engines_that_work(small):
    model = pc.HierCDF(small_q(), priors={"ability": dist.StudentT(4.0)})
    for engine in (None, "svi", "map"):
        with pytest.raises(pc.DataError, match=r"needs a normal prior.*Use 'nuts'\.$"):
            pc.fit(model, small.responses, engine)
