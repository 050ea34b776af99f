"""Tests of a hierarchy, learning one, and the studies of the tests' error rates."""

import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, dataset, small_q

import probcdm as pc
from probcdm import evaluation as ev

Q = small_q(3)
CHAIN = [("a", "b"), ("b", "c")]


@pytest.fixture(scope="module")
def data():
    return pc.simulate(pc.LCDM(Q, hierarchy=CHAIN), 1000, seed=1).responses


@pytest.fixture(scope="module")
def free(data):
    return pc.fit(pc.LCDM(Q), data, "em")


def test_a_true_hierarchy_is_kept_and_the_chi_square_is_not_its_null(free):
    found = ev.hierarchy_test(free, CHAIN, 19, jobs=1)
    assert found.p_value > 0.05
    assert found.replicates.mean() < 0.75 * found.df


def test_the_seed_fixes_the_bootstrap(free):
    first, again, other = (ev.hierarchy_test(free, CHAIN, 2, seed=seed).replicates for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()


def test_a_reversed_edge_is_singled_out(free):
    declared = [("a", "c"), ("c", "b"), ("a", "b")]
    assert ev.hierarchy_test(free, declared, 19, jobs=1).p_value == 1 / 20
    edges = ev.edge_evidence(free, declared, 19, alpha=0.11, jobs=1)
    assert edges["flagged"].to_dict() == {("a", "c"): False, ("c", "b"): True}
    assert edges.loc[("c", "b"), "child_only"] == pytest.approx(free.class_probabilities()["110"], abs=0.03)


def test_weights_and_hierarchies_bring_the_bootstrap(data, free, monkeypatch):
    monkeypatch.setattr("probcdm.evaluation.hypotheses.likelihood_ratio.REPLICATES", 2)
    chain = pc.fit(pc.LCDM(Q, hierarchy=CHAIN), data, "em")
    assert ev.likelihood_ratio_test(chain, free).method == "bootstrap"
    weighted = [pc.fit(pc.LCDM(Q, rule), data, "em", weights=1 + np.arange(1000) % 3) for rule in ("dina", "lcdm")]
    assert ev.likelihood_ratio_test(*weighted).method == "bootstrap"


def test_the_soft_edges_of_a_network_are_tested_as_hard_ones(data, free):
    network = pc.fit(pc.LCDM(Q, structure="network", hierarchy=CHAIN), data, "em")
    found, expected = ev.hierarchy_test(network, bootstrap=1), ev.hierarchy_test(free, CHAIN, 1)
    assert (found.statistic, found.df) == pytest.approx((expected.statistic, expected.df), abs=0.05)


def test_a_learned_hierarchy_is_reduced_stable_and_usable(data, tmp_path):
    answers = data.to_frame().mask(np.random.default_rng(0).random(data.shape) < 0.2)
    learned = ev.learn_hierarchy(answers, Q, weights=1 + np.arange(1000) % 2)
    assert learned.edges == CHAIN
    table = learned.stability(5, jobs=1)
    assert list(table.query("proposed").index) == CHAIN
    assert (table.loc[CHAIN, "stability"] >= 0.8).all()
    assert (table["reversed"] == 0).all()
    pc.fit(pc.LCDM(Q, hierarchy=learned), data, "em").save(tmp_path / "fit.nc")
    assert pc.load(tmp_path / "fit.nc").model.hierarchy == pc.Hierarchy(CHAIN)


def test_a_weakly_supported_edge_is_not_stable():
    few = pc.simulate(pc.LCDM(Q, hierarchy=CHAIN), 60, seed=1).responses
    stability = ev.learn_hierarchy(few, Q).stability(10, jobs=1)["stability"]
    assert stability.between(0, 1, inclusive="neither").any()


def test_few_answers_give_no_edges():
    assert ev.learn_hierarchy(pc.simulate(pc.LCDM(Q), 30).responses, Q).edges == []


def test_too_many_attributes_are_refused(data):
    with pytest.raises(pc.DataError, match="limited to 12"):
        ev.learn_hierarchy(data, pd.DataFrame(np.eye(13, dtype=int), list("nopqrstuvwxyz"), list("abcdefghijklm")))


def study(monkeypatch, capsys, script, *arguments):
    monkeypatch.setattr(sys, "argv", [script, *arguments, "--runs", "1", "--jobs", "1"])
    runpy.run_path(str(ROOT / "inference" / script), run_name="__main__")
    return [line.split() for line in capsys.readouterr().out.splitlines()[2:]]


def test_the_recovery_study(monkeypatch, capsys):
    rows = study(monkeypatch, capsys, "hierarchy_recovery.py")
    assert rows == [[shape, "1", "0", "0"] for shape in ("linear", "convergent", "divergent", "empty")]


@pytest.mark.slow
def test_the_error_rate_studies(monkeypatch, capsys):
    dataset("timss07")
    rows = study(monkeypatch, capsys, "error_rates.py", "analytic")
    assert all(0 < float(rate) < 10 for rate in rows[-1][-4:])
    rows = study(monkeypatch, capsys, "error_rates.py", "bootstrap", "--replicates", "2")
    assert [row[-1] for row in rows] == ["0.0", "0.0"]  # two replicates cannot give a p-value below 1/3
    assert {row[-1] for row in study(monkeypatch, capsys, "error_rates.py", "faults")} == {"100.0"}
