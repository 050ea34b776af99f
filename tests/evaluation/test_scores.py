"""Prediction, agreement and hierarchy scores against brute force, SciPy and the paper."""

import itertools

import numpy as np
import pandas as pd
import pytest
from conftest import dataset, small_q
from scipy import stats

import probcdm as pc
from probcdm import evaluation as ev


@pytest.mark.parametrize("seed", range(3))
def test_prediction_scores(seed):
    random = np.random.default_rng(seed)
    p = random.integers(1, 20, 80) / 20
    y = (random.random(80) < p).astype(int)
    right, wrong, called = p[y == 1], p[y == 0], p >= 0.5
    precision, recall = y[called].mean(), called[y == 1].mean()
    assert ev.auc(y, p) == pytest.approx(np.mean([(a > b) + (a == b) / 2 for a in right for b in wrong]))
    assert ev.accuracy(y, p) == pytest.approx(np.mean(called == y))
    assert ev.f1(y, p) == pytest.approx(stats.hmean([precision, recall]))
    assert ev.rmse(y, p) == pytest.approx(np.linalg.norm(y - p) / np.sqrt(80))
    assert ev.log_loss(y, p) == pytest.approx(-stats.bernoulli.logpmf(y, p).mean())
    gaps = pd.Series(y - p).groupby((p * 10).astype(int)).sum()
    assert ev.calibration_error(y, p) == pytest.approx(gaps.abs().sum() / 80)


def test_scores_refuse_swapped_arguments():
    assert np.isnan(ev.auc([1, 1], [0.2, 0.3]))
    with pytest.raises(pc.DataError, match="outcomes of 0 or 1 first"):
        ev.auc([0.2, 0.7], [0, 1])


@pytest.mark.parametrize(("seed", "top"), [(0, 10), (1, 2), (2, None)])
def test_doa(seed, top):
    random, q = np.random.default_rng(seed), small_q().assign(unanswered=0)
    answers = pd.DataFrame(random.choice([0, 1, np.nan], (25, 12)), columns=q.index)
    mastery = pd.DataFrame(random.integers(0, 5, (25, 4)) / 4, columns=q.columns)
    shares = []
    for k in (answers.count() @ q).sort_values(ascending=False, kind="stable").index[:top]:
        ordered = [
            mastery[k][a] > mastery[k][b]
            for item in q.index[q[k] == 1]
            for a, b in itertools.product(answers.index[answers[item] == 1], answers.index[answers[item] == 0])
            if mastery[k][a] != mastery[k][b]
        ]
        shares += [np.mean(ordered)] if ordered else []
    assert ev.doa(mastery.iloc[::-1, ::-1], answers, q, top) == pytest.approx(np.mean(shares))


@pytest.mark.parametrize("levels", [5, 10**9])
@pytest.mark.parametrize("n_edges", [7, 20, 70])
def test_spearman_and_passing_ratio(n_edges, levels):
    random = np.random.default_rng(n_edges)
    edges = [(int(random.integers(k)), k) for k in range(1, n_edges + 1)]
    drift = np.linspace(0.5, 0, n_edges + 1)
    mastery = pd.DataFrame(np.floor((random.random((30, n_edges + 1)) + drift) * levels))
    sides = list(zip(*(mastery[list(ends)].to_numpy() for ends in zip(*edges, strict=True)), strict=True))
    p = np.array([stats.wilcoxon(a, b, alternative="greater").pvalue for a, b in sides])
    varied = [stats.spearmanr(a, b).statistic for a, b in sides if np.ptp(a) and np.ptp(b)]
    assert ev.spearman(mastery, edges) == pytest.approx(np.mean(varied))
    for alpha in (0.01, 0.05, 0.3):
        assert ev.passing_ratio(mastery, edges, alpha) == pytest.approx(np.mean(p < alpha))


def test_flat_mastery_and_empty_cells():
    edges = [(k, k + 1) for k in range(9)]
    falling = pd.DataFrame([np.linspace(1, 0, 10) ** 2] * 2)
    falling.iloc[0, 4] = np.nan
    assert ev.spearman(falling, edges) == pytest.approx(1)
    assert ev.passing_ratio(falling, edges) == 1
    assert np.isnan(ev.spearman(0 * falling, edges))
    assert ev.passing_ratio(0 * falling, edges) == 0
    with pytest.raises(pc.DataError, match="no column '9'"):
        ev.spearman(falling.iloc[:, :9], edges)


def test_the_hierarchy_check(small):
    frame = small.responses.to_frame().mask(np.random.default_rng(0).random((600, 12)) < 0.7)
    shares = (frame.fillna(0) @ small_q()) / (frame.notna().astype(float) @ small_q())
    differences = pd.concat([shares["a"] - shares["b"], shares["a"] - shares["c"]]).dropna().round(10)
    expected = stats.wilcoxon(differences, alternative="greater")
    check = ev.hierarchy_check(frame, small_q(), [("a", "b"), ("a", "c")])
    assert (check.pairs, check.statistic) == (len(differences), expected.statistic)
    assert (check.mean_difference, check.p_value) == pytest.approx((differences.mean(), expected.pvalue))


def test_junyis_prerequisites_are_easier():
    junyi = dataset("junyi")
    assert ev.hierarchy_check(junyi.responses, junyi.qmatrix, junyi.hierarchy).p_value < 1e-10  # Table 2


def test_splits_partition_the_answers(small):
    train, test = ev.split_answers(small.responses, 0.25)
    assert (train.marks + test.marks != small.responses.marks).nnz == 0
    assert set(test.to_frame().count(axis=1)) == {3}
    train, test = ev.split_students(small.responses, 0.25)
    assert len(test) == 150
    assert sorted([*train.students, *test.students]) == list(small.responses.students)


@pytest.mark.parametrize("split", [ev.split_answers, ev.split_students])
def test_the_seed_fixes_a_split(small, split):
    first, again, other = (split(small.responses, seed=seed)[1].to_frame() for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)


def test_cross_validation_cannot_predict_coin_tosses():
    """A fit that had seen the held-out answers would."""
    tosses = pd.DataFrame(np.random.default_rng(0).integers(2, size=(300, 12)), columns=small_q().index)
    table = ev.cross_validate(pc.LCDM(small_q()), tosses, 2, engine="em").groupby("predictor").mean()
    np.testing.assert_allclose(table["auc"], 0.5, atol=0.04)


def test_cross_validation_shows_the_baselines(small):
    table = ev.cross_validate(pc.LCDM(small_q()), small.responses, 2, engine="em").groupby("predictor").mean()
    assert table["log_loss"]["model"] < table["log_loss"]["item means"] - 0.05
    assert "2PL" in table.index


def test_fits_of_other_answers_are_not_compared(small):
    fits = [pc.fit(pc.LCDM(small_q()), part, "em") for part in ev.split_answers(small.responses, 0.5)]
    with pytest.raises(pc.DataError, match="other answers"):
        ev.compare(fits)


def test_students_who_were_not_fitted(small):
    old, new = ev.split_students(small.responses, 0.5)
    fit, (known, hidden) = pc.fit(pc.LCDM(small_q()), old, "em"), ev.split_answers(new)
    auc = ev.prediction_scores(fit, hidden, new=known)["auc"]
    assert min(auc["model"], auc["2PL"]) > auc["item means"] + 0.1
    with pytest.raises(pc.DataError, match="new=known"):
        ev.prediction_scores(fit, new)
