"""Adaptive tests, fixed forms, and what is recommended."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from conftest import shared

import probcdm as pc

Q = pd.DataFrame(np.tile(np.eye(3, dtype=int), (10, 1)), [f"i{j}" for j in range(30)], list("abc"))
NOISE = np.linspace(0.05, 0.35, 30)  # the earlier an item, the better


@pytest.fixture(scope="module")
def fit():
    return pc.simulate(pc.LCDM(Q), 300, guess=NOISE, slip=NOISE, correlation=0.3).truth


def sit(test, score=1, **start):
    state = test.start(**start)
    while (item := test.next_item(state)) is not None:
        state = test.scorer.start(state.answer(item, score).to_json())
    return [answer.item for answer in state.history]


def test_selection_keeps_to_attributes_items_and_limits(fit):
    assert sorted(sit(pc.AdaptiveTest(fit, 3))) == ["i0", "i1", "i2"]
    assert sit(pc.AdaptiveTest(fit, 2, attributes="b", items=Q.index[2:])) == ["i4", "i7"]
    assert Q.loc[sit(pc.AdaptiveTest(fit, 6, limits={"a": (None, 1), "c": (4, None)}))].sum().tolist() == [1, 1, 4]
    content = pd.Series(["short"] * 27 + ["essay"] * 3, Q.index)
    given = sit(pc.AdaptiveTest(fit, certainty=0.8, content=content, limits={"essay": (2, 2)}))
    assert content[given].value_counts()["essay"] == 2 and len(given) < 6
    assert len(sit(pc.AdaptiveTest(fit, 2), history={"i0": 1, "i1": 0})) == 4


def test_certainty_is_kept_and_exposure_is_capped(fit):
    sure = pc.AdaptiveTest(fit, certainty=0.95).simulate(300)
    assert sure.attributes.min() > 0.94 and sure.length.nunique() > 3
    test = pc.AdaptiveTest(fit, 6, exposure=0.3)
    capped = test.simulate(100)
    assert capped.exposure.max() == 0.3 and (capped.length == 6).all() and not test.exposure.any()
    assert "highest exposure" in repr(capped)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "when the test stops"),
        ({"length": 12, "exposure": 0.3}, "at most 9"),
        ({"length": 4, "limits": {"a": (3, None), "b": (2, None)}}, "too short"),
        ({"length": 4, "limits": {"d": (1, 2)}}, "no area 'd'"),
    ],
)
def test_an_impossible_test_is_refused(fit, options, message):
    with pytest.raises(pc.DataError, match=message):
        pc.AdaptiveTest(fit, **options)


def test_a_form_measures_an_attribute_whose_items_are_all_weak():
    noise = np.where(Q["c"], 0.4, NOISE)
    form = pc.assemble(pc.simulate(pc.LCDM(Q), 10, guess=noise, slip=noise).truth, 9)
    assert Q.loc[form].sum().tolist() == [3, 3, 3] and {"i0", "i1", "i3", "i4"} < set(form)


def test_sim_bank_is_classified_as_well_as_by_cdcatr():
    folder = shared("data/sim_bank")
    answers, truth = (pd.read_csv(folder / f"{name}.csv", index_col=0) for name in ("responses", "truth"))
    fit = pc.fit(pc.LCDM(folder / "qmatrix.csv"), answers, "em")
    assert pc.AdaptiveTest(fit, 5).simulate(answers, truth).accuracy > 0.89 - 2 * 0.014  # cdcatR 1.0.6


def test_recommendations_stay_near_each_students_work():
    random, names = np.random.default_rng(0), [f"k{k}" for k in range(20)]
    q = pd.DataFrame(np.tile(np.eye(20, dtype=int), (5, 1)), columns=names)
    held = random.random((400, 20)) < np.linspace(0.8, 0.1, 20)
    met = (np.arange(20) - random.integers(20, size=(400, 1))) % 20 < 4
    answers = pd.DataFrame(1.0 * (random.random((400, 100)) < np.tile(np.where(held, 0.9, 0.1), 5)))
    fit = pc.fit(pc.LCDM(q, structure="network"), answers.where(np.tile(met, 5) & (random.random((400, 100)) < 0.8)))
    first = fit.recommend().xs(1, level="rank")
    k, lacks = pd.Index(names).get_indexer(first["attribute"]), (met & ~held).any(axis=1)[first.index]
    assert first["attribute"].value_counts(normalize=True).max() < 0.15 and (first["mastery"] < 0.7).all()
    assert met[first.index, k][lacks].mean() > 0.9 and (~held[first.index, k])[lacks].mean() > 0.85
    around = (met | np.roll(met, 2, 1) | np.roll(met, -2, 1))[np.arange(400), fit.next_item()["item"].astype(int) % 20]
    assert around.mean() > 0.95 and fit.next_item(near=False)["item"].nunique() < fit.next_item()["item"].nunique()


def test_a_prerequisite_comes_first():
    fit = pc.simulate(pc.LCDM(Q, hierarchy=[("a", "b"), ("b", "c")]), 50, guess=0.1, slip=0.1).truth
    state = fit.scorer().start({"i0": 1, "i3": 1, "i2": 0, "i5": 0, "i1": 0})
    assert state.recommend()[["attribute", "reason"]].to_numpy().tolist() == [["b", "a prerequisite of c"]]


@pytest.mark.parametrize("seed", range(8))
def test_overlapping_limits_are_met_exactly_when_some_form_meets_them(seed):
    random = np.random.default_rng(seed)
    q = pd.DataFrame(np.vstack([np.eye(4), random.random((6, 4)) < 0.4]).astype(int), columns=list("abcd"))
    q = q[q.any(axis=1)].rename(str)
    fit, limits = pc.simulate(pc.LCDM(q)).truth, dict.fromkeys(q, (2, 3))
    if not any(q.loc[list(form)].sum().between(2, 3).all() for n in (3, 4) for form in combinations(q.index, n)):
        with pytest.raises(pc.DataError, match="too short"):
            pc.AdaptiveTest(fit, 4, limits=limits)
    else:
        assert q.loc[sit(pc.AdaptiveTest(fit, 4, limits=limits))].sum().between(2, 3).all()


def test_nobody_is_cut_short_by_the_cap_a_skip_or_another_worker(fit):
    trial = pc.AdaptiveTest(fit, certainty=0.99, exposure=0.2).simulate(100)
    assert trial.length.min() > 0
    assert trial.exposure.max() <= 0.21
    here, there = (pc.AdaptiveTest(fit, 4, exposure=0.5) for _ in range(2))
    assert pickle.loads(pickle.dumps(there)).next_item(there.scorer.start(here.start().to_json())) is not None
    assert len(set(sit(here, None))) == 4
