"""LCDM fits of public data against R's GDINA 2.11.0 and CDM 8.3-14, and Templin's Mplus estimates."""

import json

import numpy as np
import oracles
import pandas as pd
import pytest
from conftest import SHARED, dataset, shared
from scipy.special import expit, logsumexp

import probcdm as pc

TABLE = SHARED / "reference" / "loglik.csv"
ROWS = list(pd.read_csv(TABLE).itertuples()) if TABLE.exists() else []


def marked(row):
    many_maxima = row.data in ("fraction", "timss03", "timss07_topic") and row.model != "dino"
    return pytest.param(row, id=f"{row.data}-{row.model}", marks=[pytest.mark.slow] * many_maxima)


@pytest.fixture(scope="module")
def reference():
    return json.loads(shared("reference/ecpe.json").read_text())


@pytest.mark.parametrize(
    ("monotone", "chain", "expected", "parameters"),
    [(True, False, -42739.71, 81), (False, False, -42738.56, 81), (True, True, -42751.31, 68)],
)
def test_ecpe_maximum(ecpe, monotone, chain, expected, parameters):
    model = pc.LCDM(ecpe.qmatrix, hierarchy=ecpe.hierarchy if chain else None, monotone=monotone)
    fit = pc.fit(model, ecpe.responses, prior=False)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(expected, abs=0.05)
    assert fit.n_parameters == parameters
    assert fit.aic == pytest.approx(2 * parameters - 2 * expected, abs=0.1)


def test_criteria_of_a_default_fit_use_the_maximum(ecpe):
    fit = pc.fit(pc.LCDM(ecpe.qmatrix), ecpe.responses)
    assert fit.log_likelihood < -42740
    assert fit.bic == pytest.approx(81 * np.log(2922) + 2 * 42739.71, abs=0.1)


def test_missing_answers_are_not_wrong_answers():
    timss = dataset("timss07")
    fit = pc.fit(pc.LCDM(timss.qmatrix), timss.responses, prior=False)
    assert fit.log_likelihood == pytest.approx(-6477.10, abs=0.05)


def test_success_probabilities_agree_with_mplus(ecpe, reference):
    ours = pc.fit(pc.LCDM(ecpe.qmatrix), ecpe.responses, prior=False).item_probabilities()
    has = pd.DataFrame(oracles.bits(ours.columns), ours.columns, ecpe.qmatrix.attributes)
    logits = 0 * ours
    for term in reference["mplus"]["lambda"]:
        needed = [] if term["term"] == "intercept" else term["term"].split(":")
        logits.loc[term["item"]] += term["estimate"] * has[needed].all(axis=1)
    assert (expit(logits) - ours).abs().max().max() < 0.005


@pytest.mark.parametrize(
    ("scale", "source", "key"),
    [("probability", ("gdina", "item_probabilities"), "pattern"), ("logit", ("lcdm_logit", "lambda"), "term")],
)
def test_standard_errors_agree_with_gdina(ecpe, reference, scale, source, key):
    ours = pc.fit(pc.LCDM(ecpe.qmatrix, monotone=False), ecpe.responses, prior=False).item_parameters(scale)
    theirs = pd.DataFrame(reference[source[0]][source[1]]).rename(columns={key: "term"})
    both = ours[~ours["boundary"]].merge(theirs, on=["item", "term"])
    assert len(both) >= 72
    np.testing.assert_allclose(both["se"], both["se_opg_complete"], rtol=0.01)


def test_an_effect_held_at_zero_is_flagged(ecpe):
    table = pc.fit(pc.LCDM(ecpe.qmatrix), ecpe.responses, prior=False).item_parameters().set_index(["item", "term"])
    held = table.loc["E1", "morphosyntactic"]
    assert held["boundary"]
    assert np.isnan(held["se"])
    assert table.loc[~table["boundary"], "se"].gt(0).all()


def test_higher_order_dina_agrees_with_gdina(ecpe):
    fit = pc.fit(pc.LCDM(ecpe.qmatrix, "dina", "higher-order"), ecpe.responses, prior=False)
    assert fit.log_likelihood == pytest.approx(-42843.852, abs=0.05)
    assert fit.n_parameters == 62


@pytest.mark.parametrize("row", [marked(row) for row in ROWS])
def test_reference_row(row):
    folder, words = SHARED / "data" / row.data.removesuffix("_topic"), row.model.split("_")
    rule = next(word for word in words if word not in ("hierarchy", "monotone"))
    model = pc.LCDM(
        folder / ("qmatrix_topic.csv" if "topic" in row.data else "qmatrix.csv"),
        {"gdina": "lcdm", "llm": "crum"}.get(rule, rule),
        hierarchy=folder / "hierarchy.csv" if "hierarchy" in words else None,
        monotone="monotone" in words,
    )
    fit = pc.fit(model, folder / "responses.csv", prior=False)
    assert fit.log_likelihood > row.best_loglik - 0.05
    assert fit.log_likelihood == pytest.approx(oracles.log_likelihood(fit), abs=1e-4)
    assert fit.n_parameters == row.n_identified or np.isnan(row.n_identified)
    assert not model.monotone or oracles.worst_violation(fit) < 1e-8


@pytest.mark.slow
def test_the_swarm_passes_local_maxima():
    fraction = dataset("fraction")
    fit = pc.fit(pc.LCDM(fraction.qmatrix, monotone=False), fraction.responses, prior=False)
    assert oracles.log_likelihood(fit) > -4140  # the peers' best of 16 runs is -4166.4
    assert len(fit.maxima()) > 1
    assert "distinct maxima" in fit.summary()


def test_the_prior_predicts_new_students_better():
    fraction = dataset("fraction")
    gains = []
    for seed in range(6):  # one split's gain has a standard deviation of about 30
        train, test = pc.evaluation.split_students(fraction.responses, seed=seed)
        fits = [pc.fit(pc.LCDM(fraction.qmatrix), train, "em", prior) for prior in (True, False)]
        tables = [oracles.joint(test.to_frame(), f.item_probabilities(), f.class_probabilities()) for f in fits]
        gains.append(np.subtract(*(logsumexp(table, axis=1).sum() for table in tables)))
    assert np.mean(gains) > 10


@pytest.mark.slow
@pytest.mark.parametrize("prior", [True, False])
@pytest.mark.parametrize(
    "name", ["aced", "dtmr", "ecpe", "fraction", "mcmi", "mdm", "pie_ft", "roarpa", "timss03", "timss07"]
)
def test_no_violation_and_no_switched_label(name, prior):
    folder = shared(f"data/{name}")
    fit = pc.fit(
        pc.LCDM(folder / "qmatrix.csv"), folder / ("log.csv" if name == "aced" else "responses.csv"), prior=prior
    )
    success, scores = fit.success.numpy(), fit.data.to_frame()
    for start, lattice in zip(fit.model.starts, fit.model.lattices, strict=True):
        lower, higher = np.nonzero((lattice.bits[:, None] <= lattice.bits[None]).all(axis=2))
        assert (success[:, start + lower] <= success[:, start + higher] + 1e-8).all()
    for attribute, needs in fit.model.qmatrix.to_frame().items():
        assert fit.mastery()[attribute].corr((scores - scores.mean()).loc[:, needs == 1].mean(axis=1)) > 0


def test_scouts_that_agree_on_a_boundary_are_not_believed():
    q = pd.read_csv(shared("data/pisa00/qmatrix.csv"), index_col=0)
    marks = pd.read_csv(shared("data/pisa00/responses.csv"), index_col=0)[q.index]
    fit = pc.fit(pc.LCDM(q), (marks == marks.max()).astype(int), prior=False, seed=1)
    assert oracles.log_likelihood(fit) > -15008.35  # every run of EM alone stops at -15009.45 or below
