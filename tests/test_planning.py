"""Simulation from plain words, and the accuracy that it promises."""

import numpy as np
import pandas as pd
import pytest
from conftest import small_q
from scipy import stats

import probcdm as pc


@pytest.mark.parametrize("rule", ["dina", "dino", "acdm"])
def test_the_words_come_true(rule):
    q, words = small_q(1).iloc[[0, 3, 4, 5]], {"correlation": 0.7, "guess": 0.25, "slip": [0.1, 0.05, 0.1, 0.1]}
    drawn = pc.simulate(pc.LCDM(q, rule), 40_000, prevalence={"c": 0.2, "a": 0.5, "b": 0.5}, **words)
    np.testing.assert_allclose(drawn.mastery.mean(), [0.5, 0.5, 0.2], atol=0.01)
    assert (drawn.mastery["a"] * drawn.mastery["b"]).mean() == pytest.approx(
        0.25 + np.arcsin(0.7) / 2 / np.pi, abs=0.01
    )
    rates = drawn.responses.to_frame()["i3"].groupby(drawn.mastery["a"] + drawn.mastery["b"]).mean()
    np.testing.assert_allclose(rates, [0.25, {"dina": 0.25, "dino": 0.95, "acdm": 0.6}[rule], 0.95], atol=0.015)


def test_a_hierarchy_keeps_the_prevalences_or_refuses_them():
    model = pc.LCDM(small_q(), hierarchy=[("a", "b")])
    shares = pc.simulate(model, 5, prevalence=[0.7, 0.6, 0.1]).truth.class_probabilities()
    np.testing.assert_allclose(shares @ model.patterns, [0.7, 0.6, 0.1], atol=1e-4)
    with pytest.raises(pc.DataError, match="'b' needs 'a'"):
        pc.simulate(model, 5, prevalence=0.5)


def test_a_plan_has_the_accuracy_of_a_majority_vote():
    table = pc.plan(1, 2000, [3, 5], guess=0.2, slip=0.2, runs=2, jobs=1)
    expected = pd.Series([stats.binom.sf(1, 3, 0.8), stats.binom.sf(2, 5, 0.8)], table.index)
    np.testing.assert_allclose(table[["accuracy", "at_best"]].T, [expected, expected], atol=0.013)
