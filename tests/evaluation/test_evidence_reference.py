"""ECPE against the R package GDINA 2.11.0: unconstrained maximum likelihood."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from conftest import dataset, shared

import probcdm as pc
from probcdm import evaluation as ev

RULES = {"DINA": "dina", "DINO": "dino", "ACDM": "acdm", "LLM": "crum", "RRUM": "rrum", "GDINA": "lcdm"}


@cache
def fitted(rule="lcdm", hierarchy=False):
    ecpe = dataset("ecpe")
    model = pc.LCDM(ecpe.qmatrix, rule, hierarchy=ecpe.hierarchy if hierarchy else None, monotone=False)
    return pc.fit(model, ecpe.responses, prior=False)


@pytest.fixture(scope="module")
def reference():
    return json.loads(shared("reference/ecpe.json").read_text())


@pytest.mark.parametrize(
    ("rule", "hierarchy", "m2", "df", "srmsr", "close"),
    [
        ("lcdm", False, 508.95, 325, 0.031593, 1e-4),
        ("dina", False, 559.39, 343, 0.033419, 1e-4),
        ("lcdm", True, 556.66, 338, 0.031531, 1e-2),
    ],
)
def test_m2(rule, hierarchy, m2, df, srmsr, close):
    found = ev.model_fit(fitted(rule, hierarchy))
    assert (found.m2, found.df) == (pytest.approx(m2, rel=close), df)
    assert found.srmsr == pytest.approx(srmsr, abs=1e-5)


def test_rmsea_and_its_interval():
    found = ev.model_fit(fitted())
    assert (found.rmsea, *found.rmsea_interval) == pytest.approx((0.013918, 0.011549, 0.016199), abs=1e-5)
    assert found.p_value == pytest.approx(2.752e-10, rel=0.01)


def test_the_worst_item_pair():
    pairs = ev.item_pairs(fitted())
    assert pairs["z"].abs().idxmax() == ("E9", "E27")
    assert pairs["log_odds_residual"].abs().max() == pytest.approx(0.5225, abs=0.02)  # GDINA's is simulated


def test_reliability():
    found = ev.reliability(fitted())
    assert (found.accuracy, found.consistency) == pytest.approx((0.75545, 0.66536), abs=1e-4)
    expected = [[0.89848, 0.85954], [0.85667, 0.80250], [0.91661, 0.88455]]
    np.testing.assert_allclose(found.attributes, expected, atol=1e-4)
    assert found.patterns["011"] == pytest.approx(0.63244, abs=1e-3)
    by_mastery = ev.reliability(fitted(), by="mastery").attributes["accuracy"]
    np.testing.assert_allclose(by_mastery, [0.90121, 0.86007, 0.91951], atol=1e-4)
    assert ev.reliability(fitted(hierarchy=True)).accuracy == pytest.approx(0.77611, abs=1e-4)


def test_discrimination():
    assert ev.discrimination(fitted()).loc["E1", "discrimination"] == pytest.approx(0.94103 - 0.69822, abs=1e-4)


@pytest.mark.parametrize(("method", "key"), [("pvaf", "pvaf_method"), ("wald", "stepwise_wald_method")])
def test_qmatrix_validation(reference, method, key):
    found, expected = ev.validate_qmatrix(fitted(), method), reference["q_validation"]
    assert list(found.changes.index) == expected[key]["changed_items"]
    assert found.suggested.astype(str).agg("".join, axis=1).to_dict() == expected[key]["suggested_q"]
    np.testing.assert_allclose(found.pvaf, pd.DataFrame(expected["pvaf"]).T[found.pvaf.columns], atol=1e-3)


@pytest.mark.parametrize(("information", "key"), [("complete", "opg_complete"), ("items", "opg_item_params")])
def test_wald_tests_of_rules(reference, information, key):
    found, expected = ev.rule_tests(fitted(), information=information), reference["wald_item_model_comparison"][key]
    table = pd.DataFrame(expected["tests"])
    ours = found.tests.loc[list(zip(table["item"], table["model"].map(RULES), strict=True))]
    assert len(found.tests) == len(table)
    np.testing.assert_allclose(ours[["statistic", "df"]], table[["wald", "df"]], rtol=0.01, atol=0.005)
    assert found.suggested.to_dict() == {item: RULES[rule] for item, rule in expected["selected_largest_p"].items()}


@pytest.mark.parametrize(("rule", "key"), [("lcdm", "gdina_opg_item_params"), ("dina", "dina_opg_item_params")])
def test_dif(reference, rule, key):
    found = ev.dif(fitted(rule), np.arange(2922) % 2, information="items")
    expected = pd.DataFrame(reference["dif_wald"][key])[["wald", "df", "p_holm"]]
    np.testing.assert_allclose(found[["statistic", "df", "p_holm"]], expected, rtol=0.01, atol=0.005)


def test_the_likelihood_ratio_of_the_hierarchy():
    own = ev.hierarchy_test(fitted(hierarchy=True), bootstrap=3)
    assert (own.statistic, own.df) == (pytest.approx(25.509, abs=0.02), 13)
    naive = ev.likelihood_ratio_test(fitted(hierarchy=True), fitted(), bootstrap=0)
    assert naive.p_value == pytest.approx(0.01977, abs=1e-4)


def test_the_published_hierarchy_is_learned(ecpe):
    assert ev.learn_hierarchy(ecpe.responses, ecpe.qmatrix) == ecpe.hierarchy
