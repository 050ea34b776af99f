"""What to learn next, what holds a student back, and what to ask next."""

import numpy as np
import pandas as pd
import pytest
from conftest import small_q
from scipy.stats import entropy

import probcdm as pc

EDGES = [("a", "c"), ("b", "c")]


def partly(responses, seed=0):
    frame = responses.to_frame()
    return frame.mask(np.random.default_rng(seed).random(frame.shape) < 0.4)


@pytest.fixture(scope="module", params=["saturated", "higher-order"])
def fit(request):
    simulation = pc.simulate(pc.LCDM(small_q(), structure=request.param, hierarchy=EDGES), 300, seed=2)
    return pc.fit(simulation.truth.model, partly(simulation.responses), engine="em")


def test_ready_sums_the_joint_posterior(fit):
    posterior, ready = fit.pattern_probabilities(), fit.ready()
    np.testing.assert_allclose(ready["c"], posterior["110"], atol=1e-12)
    np.testing.assert_allclose(ready[["a", "b"]], 1 - fit.mastery()[["a", "b"]], atol=1e-12)
    pd.testing.assert_frame_equal(fit.ready(fit.data.to_frame().iloc[:5]), ready.iloc[:5])


def test_held_back_names_the_weakest_unmet_prerequisite(fit):
    mastery, held = fit.mastery(), fit.held_back()
    parents = mastery[["a", "b"]]
    expected = parents.idxmin(axis=1).where((parents.min(axis=1) < 0.5) & (mastery["c"] < 0.5), "")
    assert held["c"].tolist() == expected.tolist()
    assert set(expected) == {"a", "b", ""}
    assert (held[["a", "b"]] == "").all(axis=None)
    with pytest.raises(pc.DataError, match="threshold"):
        fit.held_back(threshold=2)


def test_next_item_lowers_the_expected_entropy_most(fit):
    posterior, success = fit.pattern_probabilities().to_numpy(), fit.item_probabilities().to_numpy()
    gains = entropy(posterior, base=2, axis=1)[:, None]
    for chance in (success, 1 - success):
        joint = posterior[:, None] * chance
        gains = gains - joint.sum(axis=2) * entropy(joint, base=2, axis=2)
    gains = pd.DataFrame(gains, fit.data.students, fit.data.items)
    unanswered = gains.where(fit.data.to_frame().isna()).dropna(how="all")
    chosen = fit.next_item().loc[unanswered.index]
    assert chosen["item"].tolist() == unanswered.idxmax(axis=1).tolist()
    np.testing.assert_allclose(chosen["gain"], unanswered.max(axis=1), atol=1e-10)
    among = fit.next_item(items=["i0", "i4"], repeat=True)
    assert among["item"].tolist() == gains[["i0", "i4"]].idxmax(axis=1).tolist()
    with pytest.raises(pc.DataError, match="i99"):
        fit.next_item(items=["i99"])


def test_next_item_is_empty_when_all_are_answered(small):
    chosen = small.truth.next_item()
    assert (chosen["item"] == "").all()
    assert (chosen["gain"] == 0).all()


def test_hiercdf_ready_is_the_term_of_equation_10_with_every_parent_mastered():
    truth = pc.simulate(pc.HierCDF(small_q(), EDGES, pooling=False), 40, seed=0).truth
    mastery, plus, ready = truth.mastery(), truth.c_plus(), truth.ready()
    expected = mastery["a"] * mastery["b"] * (1 - np.sqrt(plus["a", "c"] * plus["b", "c"]))
    np.testing.assert_allclose(ready["c"], expected, atol=1e-5)
    np.testing.assert_allclose(ready["a"], 1 - mastery["a"], atol=1e-5)
    assert truth.held_back(threshold=1)["c"].tolist() == mastery[["a", "b"]].idxmin(axis=1).tolist()


def test_without_a_hierarchy_every_attribute_is_a_root(small):
    for truth in (small.truth, pc.simulate(pc.HierCDF(small_q()), 20, seed=0).truth):
        np.testing.assert_allclose(truth.ready(), 1 - truth.mastery(), atol=1e-5)
        assert (truth.held_back() == "").all(axis=None)


def test_a_baseline_has_nothing_to_be_ready_for():
    truth = pc.simulate(pc.Baseline(small_q()), 20, seed=0).truth
    for ask in (truth.ready, truth.held_back):
        with pytest.raises(pc.DataError, match="no mastery"):
            ask()
