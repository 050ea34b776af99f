"""The default is honest: its mastery against true states, from a simulator that is not the package's own."""

import runpy
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT, dataset, small_q

import probcdm as pc
from probcdm.inference import EM, MAP, SVI, Gibbs
from probcdm.models import LogLinearRule, Network, Saturated

honesty = SimpleNamespace(**runpy.run_path(str(ROOT / "inference" / "honesty.py")))
Shape = honesty.Shape
pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")


@pytest.mark.slow
def test_a_slice_of_the_study():
    shapes = [Shape(8, 30), Shape(10, 100), Shape(6, 100, "two"), Shape(5, 100, items="uneven")]
    table = honesty.study(shapes, students=200, jobs=1)
    assert (table["log_loss"] - table["true_parameters"]).mean() < 0.04
    assert table["sure_and_wrong"].max() < 0.02
    assert (table["stated_accuracy"] - table["accuracy"]).abs().max() < 0.05
    assert table["converged"].eq(1).all()


@pytest.mark.parametrize("students", [25, 79])
def test_one_more_student_changes_little(students):
    q, answers, *_ = honesty.draw(Shape(8, students + 1), 0)
    before, after = (pc.fit(pc.LCDM(q), answers[:n]).mastery().to_numpy()[:students] for n in (students, students + 1))
    assert np.abs(after - before).mean() < 0.02


def test_the_mode_takes_over_without_a_jump():
    q, answers, *_ = honesty.draw(Shape(4, 700), 0)
    last = (200 * (2 ** q.sum(axis=1)).sum() - 1) // len(q)
    sampled, mode = (pc.fit(pc.LCDM(q), answers[:n]) for n in (last, last + 1))
    assert sampled.n_draws > mode.n_draws == 1
    assert (sampled.mastery() - mode.mastery()).abs().mean(axis=None) < 0.01


@pytest.mark.slow
def test_seeds_agree_on_fraction():
    fraction = dataset("fraction")
    first, second = (pc.fit(pc.LCDM(fraction.qmatrix), fraction.responses, seed=seed) for seed in (0, 1))
    assert first.converged and second.converged
    assert ((first.mastery() - second.mastery()).abs() > 0.4).sum(axis=None) <= 4


@pytest.mark.parametrize(
    "structure", ["saturated", "independent", "loglinear", "higher-order", Network(eliminate=True)], ids=str
)
@pytest.mark.slow
def test_groups_cost_nothing_if_alike_and_gain_if_not(structure):
    ratios = []
    for gap in (0, 1):
        q, answers, group, states, _ = honesty.draw(Shape(4, 2000, groups=100, gap=gap), 0)
        fits = [pc.fit(pc.LCDM(q, structure=structure), answers, "em", groups=own) for own in (group, None)]
        ratios.append(np.divide(*(honesty.log_loss(states, fit.mastery().to_numpy()) for fit in fits)))
    assert ratios[0] < 1.04
    assert ratios[1] < 0.997


@pytest.mark.parametrize("structure", ["saturated", "higher-order", "network"])
@pytest.mark.parametrize("groups", [1, 3])
def test_em_and_map_hold_the_same_prior(structure, groups):
    q, answers, group, *_ = honesty.draw(Shape(3, 150, groups=groups, gap=0.5), 0)
    model = pc.LCDM(q, structure=structure)
    em, by_gradients = (pc.fit(model, answers, engine, groups=group) for engine in (EM(tolerance=1e-7), MAP()))
    assert em.estimate.history[-1] == pytest.approx(by_gradients.estimate.history[-1], abs=0.01)
    np.testing.assert_allclose(em.mastery(), by_gradients.mastery(), atol=0.005)


@pytest.mark.parametrize("engine", [Gibbs(max_sweeps=1000), SVI(), EM()], ids=lambda engine: type(engine).__name__)
def test_prevalence_is_known_no_better_than_the_sample_shows(engine):
    q, answers, *_ = honesty.draw(Shape(4, 100), 0)
    fit = pc.fit(pc.LCDM(q), answers, engine)
    prevalence = fit.to_arviz().posterior["class_probabilities"].to_numpy().reshape(-1, 16) @ fit.model.patterns
    mean = prevalence.mean(axis=0)
    ratio = prevalence.std(axis=0) / np.sqrt(mean * (1 - mean) / 100)  # over that if every state were seen
    assert fit.estimate.learnt["class_concentration"].sum() > 100
    assert ((ratio > 1) & (ratio < 1.8)).all()


def test_items_shrink_toward_each_other_as_far_as_they_are_alike():
    variances = []
    for items in ("mixed", "uneven"):
        q, answers, *_ = honesty.draw(Shape(8, 400, noise=(0.3, 0.33), items=items), 0)
        answers[:, 0] = np.nan
        fit = pc.fit(pc.LCDM(q), answers, "em")
        right, wrong = fit.estimate.learnt["lcdm_success_prior"][:, fit.model.starts]  # of guessing
        variances.append(
            float(torch.distributions.Beta(right, wrong).variance.mean() + (right / (right + wrong)).var())
        )
        if items == "mixed":  # an item that nobody answered is a typical one
            np.testing.assert_allclose(fit.item_probabilities().iloc[0, [0, -1]], [0.315, 0.685], atol=0.04)
    assert variances[1] > 1.5 * variances[0]


def test_a_given_prior_is_not_learnt(small):
    fixed = pc.LCDM(small_q(), LogLinearRule(low=0.2), Saturated(2))
    assert not pc.fit(fixed, small.responses, "em").estimate.learnt
    assert not pc.fit(pc.LCDM(small_q()), small.responses, "em", prior=False).estimate.learnt


def test_a_saved_fit_keeps_its_prior(small, tmp_path):
    fit = pc.fit(pc.LCDM(small_q()), small.responses.take(np.arange(60)), "em")
    fit.save(tmp_path / "fit.nc")
    loaded = pc.load(tmp_path / "fit.nc")
    torch.testing.assert_close(loaded.estimate.learnt, fit.estimate.learnt)
    pd.testing.assert_frame_equal(loaded.item_parameters(), fit.item_parameters())


def test_what_the_answers_cannot_tell_is_named():
    q = small_q().assign(twin=lambda q: q["a"], lone=np.arange(12) == 0).astype(int)
    summary = pc.fit(pc.LCDM(q), pc.simulate(pc.LCDM(q), 200).responses, "em").summary()
    assert "'a', 'twin' are needed by exactly the same items" in summary
    assert "One item alone bears on attribute 'lone'" in summary


def test_too_many_groups_by_patterns_are_refused_at_once():
    q, answers, *_ = honesty.draw(Shape(13, 200), 0)
    with pytest.raises(pc.DataError, match="200 groups by 8,192 patterns"):
        pc.fit(pc.LCDM(q), answers, groups=np.arange(200))


def test_hiercdf_puts_an_attributes_difficulty_in_its_mastery():
    random, levels = np.random.default_rng(0), np.repeat([-1.5, 0.7, 2.3], 30)
    logits = levels + random.normal(0, 0.5, 90) + random.normal(0, 0.7, (100, 1))
    answers = (random.random(logits.shape) < 1 / (1 + np.exp(-logits))).astype(int)
    fit = pc.fit(pc.HierCDF(np.repeat(np.eye(3, dtype=int), 30, axis=0)), answers)
    hard, middling, easy = fit.mastery().mean()
    assert hard < 0.25 < 0.35 < middling < 0.65 < 0.75 < easy
    table = fit.item_parameters()
    difficulty = table[table["term"] == "difficulty:1"]["estimate"]
    assert np.corrcoef(difficulty, answers[:, 30:60].mean(axis=0))[0, 1] < -0.9


@pytest.mark.parametrize(
    "shape",
    [
        Shape(4, 300, "two", ease=2.2),
        Shape(4, 300, "two", ease=-1.7),
        Shape(5, 300, items="wide"),
        Shape(8, 60, "none"),
    ],
    ids=str,
)
def test_unusual_tests_and_unrelated_attributes(shape):
    (row,) = honesty.study([shape], students=2 * shape.students, jobs=1).itertuples()
    assert row.log_loss < row.true_parameters + 0.15
    assert row.sure_and_wrong < 0.03


def test_wide_items_that_need_any_attribute():
    random = np.random.default_rng(0)
    q = np.vstack([np.eye(5), *[1 - np.eye(5)] * 3]).astype(int)
    states = random.normal(size=(400, 1)) + random.normal(size=(400, 5)) > 0
    answers = random.random((400, 20)) < 0.15 + 0.7 * (states @ q.T > 0)
    assert pc.fit(pc.LCDM(q), answers.astype(int)).mastery().mean(axis=None) == pytest.approx(states.mean(), abs=0.08)


def test_no_student_is_left_out_of_a_prior_that_their_group_learnt(small):
    model, few = pc.LCDM(small_q()), small.responses.take(np.arange(80))
    table = pc.evaluation.compare([pc.fit(model, few), pc.fit(model, few, groups=np.arange(80) // 8)])
    assert table["elpd_loo"].isna().tolist() == [False, True]
    assert "none can be left out" in table["note"].iloc[1]


@pytest.mark.parametrize(("right", "truth"), [(0.25, 0), (0.88, 1)])
def test_a_class_that_all_guess_or_all_know_is_told_so(right, truth):
    random = np.random.default_rng(0)
    answers = random.random((100, 30)) < right + random.uniform(-0.07, 0.07, 30)
    mastery = pc.fit(pc.LCDM(np.repeat(np.eye(3, dtype=int), 10, 0)), answers * 1).mastery().to_numpy()
    assert abs(mastery.mean() - truth) < 0.2 and (abs(mastery - truth) > 0.8).mean() < 0.02


def test_guessing_on_true_or_false_items_is_not_taken_for_mastery():
    q, off = np.repeat(np.eye(3, dtype=int), 10, 0), []
    for random in map(np.random.default_rng, range(4)):
        states = random.random((25, 3)) < 0.3
        answers = random.random((25, 30)) < np.where(states @ q.T, 0.9, 0.5)
        off.append(pc.fit(pc.LCDM(q), answers * 1, "map").mastery().to_numpy().mean() - states.mean())
    assert abs(np.mean(off)) < 0.06
