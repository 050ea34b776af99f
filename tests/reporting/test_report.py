"""What the report and the table of students say."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from conftest import small_q
from verdicts import sound

import probcdm as pc
from probcdm.reporting.people import People
from probcdm.reporting.review import Review


def levels(fit):
    return {check.question: check.level for check in Review(fit).checks}


@pytest.fixture(scope="module")
def fit(small):
    return pc.fit(pc.LCDM(small_q()), small.responses, engine="em")


def test_a_true_model_raises_no_alarm(fit):
    assert Review(fit).of_items.items() == []
    assert set(levels(fit).values()) == {"good"}


@pytest.mark.parametrize("model", [pc.LCDM, pc.HierCDF])
def test_a_wrong_key_is_found(small, model):
    answers = small.responses.to_frame()
    first = Review(pc.fit(model(small_q()), answers.assign(i4=1 - answers["i4"]))).of_items.items()[0]
    assert first["item"] == "i4" and "answer key" in first["reasons"][0]
    assert first["right"] == pytest.approx(1 - answers["i4"].mean())


def test_a_wrong_model_is_doubted(small):
    lumped = pc.fit(pc.LCDM(small_q().assign(all=1)[["all"]]), small.responses, engine="em")
    assert levels(lumped)["Does the model describe these answers?"] in ("caution", "problem")


def test_no_convergence_heads_the_report(fit, tmp_path):
    stopped = type(fit)(fit.model, fit.data, replace(fit.estimate, converged=False), True, 0, fit.device)
    assert "Not as it stands" not in pc.reporting.report(fit, tmp_path / "sound.html").read_text(encoding="utf-8")
    assert "Not as it stands" in pc.reporting.report(stopped, tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_large_fit_is_tested_on_a_sample(monkeypatch):
    monkeypatch.setattr("probcdm.reporting.item_review.MAX_WORK", 1000 * 16 * 12)
    truth = pc.simulate(pc.LCDM(small_q()), 1500, seed=1).truth
    sizes, model_fit = [], pc.evaluation.model_fit
    monkeypatch.setattr(pc.evaluation, "model_fit", lambda fit: sizes.append(len(fit.data)) or model_fit(fit))
    assert any("on a sample of 1,000 students" in check.answer for check in Review(truth).checks)
    assert sizes == [1000]


def test_the_table_of_students(small):
    fit = pc.fit(pc.LCDM(small_q(), hierarchy=[("a", "b"), ("b", "c")]), small.responses, engine="em")
    table, percent = pc.reporting.student_table(fit, cutoff=0.8), (100 * fit.mastery()).round()
    assert table["right"].tolist() == small.responses.to_frame().sum(axis=1).tolist()
    assert table["mastered"].tolist() == (percent >= 80).sum(axis=1).tolist()
    assert table["not_yet"].tolist() == (percent <= 20).sum(axis=1).tolist()
    expected = (percent < 80).idxmax(axis=1).where(table["mastered"] < 3, "")  # the first that is lacking in the chain
    assert table["learn_next"].tolist() == expected.tolist()


def test_a_report_is_repeatable_and_not_overwritten_unasked(fit, tmp_path):
    first = pc.reporting.report(fit, tmp_path / "r.html").read_bytes()
    with pytest.raises(pc.DataError, match="overwrite=True"):
        pc.reporting.report(fit, tmp_path / "r.html")
    assert pc.reporting.report(fit, tmp_path / "r.html", overwrite=True).read_bytes() == first


def test_mastery_is_written_as_pandas_would(tmp_path, monkeypatch):
    monkeypatch.setattr("probcdm.reporting.csv_files.CELLS", 50)
    mastery = pd.DataFrame(np.random.default_rng(0).random((101, 4))).rename_axis("student")
    mastery.iloc[0] = [0, 1, 0.99996, 1e-9]
    carried = pd.DataFrame({"student": ["Zoë", "two\nlines", ""] * 33 + ["007", "a,b"]})
    pc.reporting.write_mastery(mastery, tmp_path / "m.csv", carried)
    expected = mastery.join(carried.add_suffix(" (2)")).to_csv(float_format="%.4f", lineterminator="\n")
    assert (tmp_path / "m.csv").read_bytes() == expected.encode("utf-8-sig")


def test_mean_mastery_is_weighted_everywhere(small, tmp_path):
    weights = np.where(small.mastery.iloc[:, 0] == 1, 9, 1)
    fit = pc.fit(pc.LCDM(small.truth.model.qmatrix), small.responses, "em", weights=weights)
    mean = fit.mean_mastery().iloc[0]
    assert mean == pytest.approx(np.average(small.mastery.iloc[:, 0], weights=weights), abs=0.06)
    assert mean > fit.mastery().iloc[:, 0].mean() + 0.15 and f"{mean:.3f}" in fit.summary()
    assert f"{mean:.0%} of the population" in pc.reporting.report(fit, tmp_path / "r.html").read_text("utf-8")


@pytest.mark.parametrize(("students", "chance"), [(40, 0.5), (3000, 0.25)])
def test_noise_is_not_trusted(students, chance):
    answers = 1 * (np.random.default_rng(students).random((students, 12)) < chance)
    assert Review(pc.fit(pc.LCDM(small_q().to_numpy()), answers, pc.inference.EM(tolerance=0.01))).trust == "no"


def test_predictions_are_judged_on_answers_that_the_items_never_saw():
    """With 500 items and 8 students, an item's own few answers predict themselves."""
    q = np.tile(np.eye(2, dtype=int), (250, 1))
    answers = 1 * (np.random.default_rng(0).random((8, 500)) < 0.5)
    held = Review(pc.fit(pc.LCDM(q), answers, "em", prior=False)).holdout
    assert abs(held.table["model"].corr(held.table["outcome"])) < 0.1 < held.miscalibration()


def test_a_shipped_model_reports_on_the_answers_that_it_scores(fit, small, tmp_path):
    fit.save(tmp_path / "model.nc", students=False)
    review = Review(shipped := pc.load(tmp_path / "model.nc"), shipped.responses(small.responses))
    assert (review.trust, review.of_items.items()) == ("yes", [])


def test_a_wrong_option_that_many_chose_is_listed(small, tmp_path):
    chosen = small.responses.to_frame().replace({1: "A", 0: "C"})
    fit = pc.fit(pc.LCDM(small_q()), pc.read_responses(chosen, key=dict.fromkeys(chosen, "A")), "em")
    first, shares = Review(fit).of_items.distractors(fit.data)[0], (chosen == "C").mean()
    assert (first["item"], first["option"], first["share"]) == (shares.idxmax(), "C", pytest.approx(shares.max()))
    assert "Wrong answers that many chose" in pc.reporting.report(fit, tmp_path / "r.html").read_text("utf-8")


def test_a_sound_model_does_not_vouch_for_other_students_answers(fit, small):
    good = small.responses.to_frame().iloc[:100].rename("new {}".format)
    noise = good * 0 + np.random.default_rng(0).integers(0, 2, good.shape)
    reviews = [Review(fit).on(fit.responses(own)) for own in (good, noise, good.assign(i4=1 - good["i4"]))]
    assert [review.trust for review in reviews[:2]] == ["yes", "no"]
    assert reviews[2].trust != "yes" and reviews[2].of_items.items()[0]["item"] == "i4"


def test_a_shuffled_qmatrix_is_doubted_without_m2_and_so_is_an_item_that_nobody_solved():
    q, answers = sound(np.random.default_rng(0), 400, each=16)
    shuffled, unsolved = np.random.default_rng(1).permutation(q), answers * (np.arange(64) > 0)
    cases = (q, answers), (shuffled, answers), (q, unsolved)
    assert [Review(pc.fit(pc.LCDM(own), x, "em")).trust == "yes" for own, x in cases] == [True, False, False]


def test_a_class_is_one_however_it_is_typed_and_a_group_is_not_a_class(small):
    table = small.responses.to_frame().iloc[:4].assign(group="support")
    assert People(pc.read_responses(table)).classes is None
    assert list(People(pc.read_responses(table.assign(room=["7A", "7a", "7A", "7 A"]))).members()) == ["7A"]


def test_a_fifth_who_flip_coins_are_noticed():
    random = np.random.default_rng(0)
    q, answers = sound(random, 600, each=5)
    answers[:120] = random.random((120, 20)) < 0.5
    assert levels(pc.fit(pc.LCDM(q), answers, "em"))["Did the students answer in earnest?"] == "caution"


def test_a_student_in_two_classes_is_named_as_the_cause(small):
    log = small.responses.to_long().assign(room="7A")
    log.loc[0, "room"] = "7B"
    with pytest.raises(pc.DataError, match="7B"):
        People(pc.read_responses(log)).members()
