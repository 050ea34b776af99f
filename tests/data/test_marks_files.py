"""Files with marks, options, steps and levels."""

import io

import numpy as np
import pandas as pd
import pytest
from conftest import shared

import probcdm as pc

MARKS = "student,Q1,Q2,Q3\nA,0,2,1\nB,1.5,0,0\nC,3,,1\n"
CLEAN = [[0, 2, 1], [1.5, 0, 0], [3, np.nan, 1]]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        MARKS,
        MARKS.replace(",", ";").replace(".", ","),
        MARKS.replace("student,", "").replace("A,", "").replace("B,", "").replace("C,", ""),
        pd.read_csv(io.StringIO(MARKS)).melt("student", var_name="item", value_name="score").to_csv(index=False),
    ],
)
@pytest.mark.parametrize("max_score", ["observed", 3, {"Q1": 3, "Q2": 2, "Q3": 1}])
def test_declared_marks_are_kept(text, max_score, saved):
    np.testing.assert_array_equal(pc.read_responses(saved(text), max_score=max_score).to_frame(), CLEAN)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (MARKS.replace("1.5", "1").replace("3,,", "1,,"), {}, "max_score="),
        (MARKS, {"max_score": 2}, "'3' is not a score"),
        (MARKS.replace("3,,", "99,,"), {"max_score": "observed"}, "may be a code"),
        (MARKS.replace("1.5", "-1"), {"max_score": 3}, "missing="),
        (MARKS.replace("1.5", "3/4").replace("3,,", "6/8,,"), {"max_score": "observed"}, "out of 4"),
        ("student,item,score,out of\nA,Q1,3,4\nB,Q1,6,8\n", {"max_score": "observed"}, "out of 4"),
        (MARKS.replace("1.5", "1"), {"key": {"Q1": 1, "Q2": 1, "Q3": 1}}, "leave them out of the key"),
    ],
)
def test_a_score_in_doubt_asks(text, options, cause, saved):
    with pytest.raises(pc.DataError, match=cause):
        pc.fit(pc.LCDM(pd.DataFrame({"a": 1}, ["Q1", "Q2", "Q3"])), pc.read_responses(saved(text), **options), "em")


@pytest.mark.parametrize(
    "text",
    [
        "item,marks,a,b\nQ1,3,1,0\nQ2,2,0,1\nQ3,1,1,1\n",
        "item,skill,Max score\nQ1,a,3\nQ2,b,2\nQ3,a,1\nQ3,b,1\n",
        "item,step,a,b\nQ1,1.5,1,0\nQ1,3,1,0\nQ2,1,0,1\nQ2,2,0,1\nQ3,1,1,1\n",
    ],
)
def test_a_qmatrix_declares_the_marks(text, saved):
    q = pc.read_qmatrix(saved(text, "q.csv"))
    assert q.matrix.tolist() == [[1, 0], [0, 1], [1, 1]]
    np.testing.assert_array_equal(q.read(saved(MARKS)).to_frame(), CLEAN)
    pd.testing.assert_frame_equal(pc.read_qmatrix(q.to_frame()).to_frame(), q.to_frame())


def test_marks_that_nobody_earns_ask():
    q = pd.DataFrame({"points": 2, "a": 1}, [f"Q{j}" for j in range(5)])
    with pytest.raises(pc.DataError, match="marks"):
        pc.fit(pc.LCDM(q), pd.DataFrame(np.eye(5, dtype=int), columns=q.index))


def test_levels_are_declared_and_read_alike_in_either_layout(saved):
    wide, long = "item,a,b\nQ1,2,0\nQ2,1,1\nQ3,0,1\n", "item,skill,level\nQ1,a,2\nQ2,a,1\nQ2,b,1\nQ3,b,1\n"
    for text in (wide, long):
        with pytest.raises(pc.DataError, match="levels='observed'"):
            pc.read_qmatrix(saved(text))
        q = pc.read_qmatrix(saved(text), levels="observed")
        assert list(q.attributes) == ["a level 1", "a level 2", "b"]
        assert q.to_frame().to_numpy().tolist() == [[2, 0], [1, 1], [0, 1]]


def test_a_table_of_options_keeps_its_row_labels():
    table = pd.DataFrame({"Q1": [*"ABA"], "Q2": [*"CCD"]}, [7, 3, 5])
    assert pc.read_responses(table, key={"Q1": "A", "Q2": "C"}).students.tolist() == [7, 3, 5]


def test_raw_options_give_the_scored_file():
    folder = shared("data/timss07_rus")
    with pytest.raises(pc.DataError, match=r"(?s)omitted.*not_reached|not_reached.*omitted"):
        pc.read_responses(folder / "options.csv", key=folder / "key.csv")
    found = pc.read_responses(folder / "options.csv", key=folder / "key.csv", missing=[]).to_frame()
    assert found.shape[1] == 116
    np.testing.assert_array_equal(found, pd.read_csv(folder / "responses.csv")[found.columns])


def test_a_first_column_of_marks_or_levels_does_not_name_the_items(saved):
    assert pc.read_qmatrix(pd.DataFrame({"marks": [1, 2, 3], "a": 1})).most.tolist() == [1, 2, 3]
    q = pc.read_qmatrix(saved("a,b\n2,0\n0,1\n2,1\n"), levels="observed")
    assert q.items.tolist() == [1, 2, 3] and q.to_frame().to_numpy().tolist() == [[2, 0], [0, 1], [2, 1]]


def test_steps_that_are_counted_and_stop_short_of_full_marks_ask():
    q = pd.DataFrame({"item": "Q1", "step": [1, 2], "a": [1, 0], "b": [0, 1]})
    with pytest.raises(pc.DataError, match="by the score that passes it"):
        pc.fit(pc.LCDM(q), pc.read_responses(pd.DataFrame({"Q1": [1, 2, 3, 3]}).rename_axis("student"), max_score=3))


def test_a_row_of_totals_is_not_taken_for_levels(saved):
    with pytest.raises(pc.DataError, match="'Total' is a summary"):
        pc.read_qmatrix(saved("item,a,b\nQ1,2,0\nQ2,1,1\nTotal,3,1\n"), levels="observed")


@pytest.mark.parametrize("level", ["", "3"])
def test_a_row_that_is_not_needed_gives_no_level(saved, level):
    path = saved(f"item,skill,needed,level\nQ1,a,1,2\nQ1,b,0,{level}\nQ2,a,0,{level}\nQ2,b,1,1\n")
    q = pc.read_qmatrix(path, levels="observed")
    assert q.to_frame().to_numpy().tolist() == [[2, 0], [0, 1]]
    assert list(q.attributes) == ["a level 1", "a level 2", "b"]
