"""Answer by answer, and from a model that holds no student."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pytest
from test_conformance import CODED, EDGES, FITS, HALVES, Q, answers_to, fitted, sittings

import probcdm as pc

pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")
EXACT = ["groups and weights", "merged classes", "many draws", "eliminated network", "network of 17", "no parameters"]
EXACT += ["marks", "marks in an eliminated network", "options", "levels", "tracing", "marks traced"]
GRADED = ["pooled HierCDF", "HierCDF", "NeuralCD"]


@cache
def fit_of(case):
    return FITS[case]()


def live(scorer, answers, **options):
    state = scorer.start(**options)
    for item, score in answers:
        state = state.answer(item, score)
    return state


@pytest.mark.parametrize("case", EXACT + GRADED)
def test_answer_by_answer_is_the_batch_and_so_is_the_shipped_model(case, tmp_path):
    fit = fit_of(case)
    table = answers_to(fit.model.qmatrix).iloc[:6].set_axis(list("uvwxyz"))
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.3)
    fit.save(tmp_path / "model.nc", students=False)
    shipped, batch = pc.load(tmp_path / "model.nc"), fit.mastery(table)
    pd.testing.assert_frame_equal(shipped.mastery(table), batch, check_exact=True)
    scorer = shipped.scorer()
    states = [live(scorer, row.dropna().items()) for _, row in table.iterrows()]
    gaps = abs(np.array([state.mastery() for state in states]) - batch.to_numpy())
    assert gaps.mean() < 0.02 if case in GRADED else gaps.max() < 1e-9
    again = fit.scorer().start(states[0].to_json())
    np.testing.assert_allclose(again.mastery(), states[0].mastery(), atol=1e-12)
    assert again.next_item() == states[0].next_item() not in table.iloc[0].dropna().index
    if case not in GRADED and not fit.model.temporal and "eliminated" not in case.removeprefix("eliminated"):
        assert [state.next_item() or "" for state in states] == fit.next_item(table)["item"].tolist()
    if case != "NeuralCD":
        pd.testing.assert_frame_equal(shipped.recommend(table), fit.recommend(table))


def timed_log(students=40, length=300):
    random, n = np.random.default_rng(1), students * length
    pauses = random.choice([20, 3600, 20 * 86400], n, p=[0.9, 0.07, 0.03]).reshape(students, -1).cumsum(axis=1)
    time = pd.Timestamp("2020-01-01") + pd.to_timedelta(pauses.ravel(), "s")
    columns = {"item": random.choice(Q.index, n), "score": 1 * (random.random(n) < 0.7), "timestamp": time}
    return pd.DataFrame({"student": np.arange(n) // length} | columns)


def test_a_timed_log_with_repeats():
    log = timed_log()
    fit, own = pc.fit(pc.Tracing(Q, EDGES), log, pc.inference.QuasiNewton(max_steps=3)), log.query("student == 3")
    state = (scorer := fit.scorer()).start(own.iloc[:280].sample(frac=1, random_state=0))
    for _, _, item, score, time in own.iloc[280:].itertuples():
        state = scorer.start(state.to_json()).answer(item, score, time=time)
    np.testing.assert_allclose(state.mastery(), fit.mastery().loc[3], atol=1e-9)
    np.testing.assert_allclose(
        state.at(time + pd.Timedelta("90D")).mastery(), fit.mastery(after="90D").loc[3], atol=1e-9
    )
    with pytest.raises(pc.DataError, match="no times"):
        scorer.start([("i0", 1)])


def test_occasions(tmp_path):
    fit, new = fit_of("transition"), sittings(Q).take(np.arange(1))
    fit.save(tmp_path / "model.nc", students=False)
    scorer = pc.load(tmp_path / "model.nc").scorer()
    np.testing.assert_allclose(scorer.start(new).mastery(), fit.mastery(new).iloc[0], atol=1e-9)
    np.testing.assert_allclose(scorer.start(new, group=HALVES[0]).mastery(), fit.mastery().iloc[0], atol=1e-9)
    with pytest.raises(pc.DataError, match="occasion"):
        scorer.start().answer("i0", 1, occasion=2).answer("i1", 1, occasion=1)


def test_what_cannot_count_is_set_aside_and_counts_once_it_can():
    scorer = fit_of("groups and weights").scorer()
    before = scorer.start().answer("i0", 1)
    with pytest.warns(pc.DataWarning, match="'fresh'"):
        state = before.answer("fresh", 0).answer("i0", 0)
    assert state.mastery().equals(before.mastery()) and [item for item, _ in state.set_aside] == ["fresh", "i0"]
    assert len(before.history) == 1 and json.loads(state.to_json())["answers"][1][:2] == ["fresh", 0]
    wider = fitted(pc.LCDM(Q.rename(index={"i3": "fresh"}))).scorer()
    assert wider.start(state.to_json()).mastery().equals(live(wider, [("i0", 1), ("fresh", 0)]).mastery())
    for score in (2, 0.5, "B"):
        with pytest.raises(pc.DataError, match="must be 0 or 1"):
            before.answer("i1", score)


def test_a_chosen_option_is_marked_by_the_key():
    scorer = fit_of("options").scorer()
    right, wrong, scored = (scorer.start().answer(CODED.index[0], choice).mastery()["s0"] for choice in ("a", "C", 1))
    assert wrong < 0.4 < 0.6 < right == scored


def test_part_of_a_fitted_students_history_is_warned_of():
    fit = fit_of("groups and weights")
    with pytest.warns(pc.DataWarning, match="'7' has fewer answers"):
        fit.mastery(fit.data.to_frame().loc[[7], ["i0", "i1"]])


@pytest.mark.parametrize("case", ["network of 17", "tracing", "pooled HierCDF"])
def test_threads_share_a_scorer(case):
    scorer = fit_of(case).scorer()
    rows = [list(row.items())[:8] for _, row in answers_to(fit_of(case).model.qmatrix).iloc[:8].iterrows()]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda row: live(scorer, row).mastery(), rows))
    np.testing.assert_array_equal(together, [live(scorer, row).mastery() for row in rows])


@pytest.mark.parametrize("model", [pc.LCDM(Q), pc.HierCDF(Q), pc.Tracing(Q)], ids=lambda own: type(own).__name__)
def test_a_shipped_model_holds_nothing_of_a_student(model, tmp_path):
    table = answers_to(Q).set_axis([f"pupil{n}" for n in range(240)]).rename_axis("student").assign(note="secret")
    table.iloc[5, :-1] = np.nan
    engine = pc.inference.SVI(max_rounds=1) if isinstance(model, pc.HierCDF) else pc.inference.QuasiNewton(max_steps=2)
    pc.fit(model, table, engine).save(tmp_path / "model.nc", students=False)
    content, shipped = (tmp_path / "model.nc").read_bytes(), pc.load(tmp_path / "model.nc")
    assert b"pupil" not in content and b"secret" not in content and not shipped.data.n_answers
    assert not any(240 in own.shape for own in (shipped.estimate.draws | shipped.estimate.spread).values())
    assert "240" in shipped.summary()
    with pytest.raises(pc.DataError, match="no students"):
        shipped.mastery()


def test_answers_take_their_place_in_time_however_they_arrive():
    log = timed_log()
    scorer, own = pc.fit(pc.Tracing(Q), log).scorer(), log.iloc[:40]
    rows = list(zip(own["item"], own["score"], own["timestamp"], strict=True))
    expected, later = scorer.start(own), rows[-1][2] + pd.Timedelta(days=90)
    late = scorer.start(rows[:5] + rows[6:]).at(later).answer(*rows[5][:2], time=rows[5][2])
    for state in (scorer.start(rows[::-1]), late, scorer.start(late.to_json()), expected.at(later).at(rows[-1][2])):
        np.testing.assert_allclose(state.mastery(), expected.mastery(), atol=1e-9)
    with pytest.raises(pc.DataError, match="not a duration"):
        expected.at(86400)
    earlier = pc.fit(pc.Tracing(Q.drop(rows[0][0])), log[log["item"] != rows[0][0]].drop(columns="timestamp"))
    with pytest.warns(pc.DataWarning, match="no such item"):
        stored = earlier.scorer().start(own).to_json()  # by a fit that knows neither that item nor the clock
    np.testing.assert_allclose(scorer.start(stored).mastery(), expected.mastery(), atol=1e-9)


def test_a_skipped_item_is_not_set_again_and_still_names_its_occasion():
    fit = pc.fit(pc.Transition(Q), sittings(Q), "em")
    scorer, (first, *_, last) = fit.scorer(), fit.occasions
    start = scorer.start([(item, 1, first) for item in Q.index])
    assert start.next_item() is None
    assert scorer.start(start.at(last).to_json()).next_item() is not None
    skipped = start.answer(item := start.at(last).next_item(), None, occasion=last)
    assert skipped.next_item() != item
    expected = start.answer(Q.index[0], 0, occasion=last).mastery()
    np.testing.assert_allclose(skipped.answer(Q.index[0], 0).mastery(), expected)


def test_a_rows_group_is_read_and_a_tiny_group_is_not_shipped(tmp_path):
    table = answers_to(Q).rename_axis("student").reset_index()
    table["room"] = np.where(table[Q.index].mean(axis=1) > 0.5, "high", "low")
    fit, row = pc.fit(pc.LCDM(Q), table, "em", groups="room"), table.iloc[:1].assign(student="new")
    state = fit.scorer().start(row)
    np.testing.assert_allclose(state.mastery(), fit.mastery(row).iloc[0])
    assert fit.scorer().start(json.loads(state.to_json()), group="low").group == "low"
    table.loc[0, "room"] = "alone"
    with pytest.raises(pc.DataError, match=r"'alone'.*give them away"):
        pc.fit(pc.LCDM(Q), table, "em", groups="room").save(tmp_path / "model.nc", students=False)


def test_typed_answers_are_not_shipped_and_a_key_of_numbers_takes_true(tmp_path):
    typed = answers_to(Q).replace({1: "3", 0: "4"})
    typed.iloc[0, 0] = "my secret"
    fit = pc.fit(pc.LCDM(Q), pc.read_responses(typed, key=dict.fromkeys(Q.index, "3"), missing=[]), "em")
    fit.save(tmp_path / "model.nc", students=False)
    assert b"secret" not in (tmp_path / "model.nc").read_bytes()
    shipped = pc.load(tmp_path / "model.nc")
    chosen, marked = (shipped.scorer().start(dict.fromkeys(Q.index, own)).mastery() for own in (3, True))
    np.testing.assert_allclose(marked, chosen)
    np.testing.assert_allclose(shipped.item_parameters()["estimate"], fit.item_parameters()["estimate"])
    for name in ("log_likelihood", "aic", "n_parameters"):
        with pytest.raises(pc.DataError, match="without students"):
            getattr(shipped, name)
