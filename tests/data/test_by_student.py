"""Weights and groups reach the student whom they name."""

import io

import numpy as np
import pandas as pd
import pytest

import probcdm as pc


def answers(ids):
    return pd.DataFrame({"student": ids, "Q1": np.arange(len(ids)) % 2, "Q2": 1})


def roster(ids):
    return pd.DataFrame({"student": ids, "value": np.asarray(ids) + 0.5})


LABELLED = {
    "set_index": lambda ids: roster(ids).set_index("student")["value"],
    "index_col": lambda ids: pd.read_csv(io.StringIO(roster(ids).to_csv(index=False)), index_col=0)["value"],
    "reversed": lambda ids: roster(ids).set_index("student")["value"].iloc[::-1],
    "more students": lambda ids: roster(range(ids[0], ids[-1] + 9)).set_index("student")["value"],
    "text": lambda ids: roster(ids).astype({"student": str}).set_index("student")["value"],
    "mapping": lambda ids: dict(roster(ids).itertuples(index=False)),
}


@pytest.mark.parametrize("option", ["weights", "groups"])
@pytest.mark.parametrize("ids", [range(8), range(1, 9), range(100, 116, 2)], ids=str)
@pytest.mark.parametrize("form", LABELLED)
def test_labels_are_followed(option, ids, form):
    shuffled = np.random.default_rng(0).permutation(ids)
    for table in (answers(shuffled), answers(shuffled.astype(str)), answers(shuffled).set_index("student")):
        data = pc.read_responses(table, **{option: LABELLED[form](ids)})
        np.testing.assert_array_equal(np.asarray(getattr(data, option), dtype=float), shuffled + 0.5)


def test_an_unnamed_range_that_is_not_row_numbers_holds_labels():
    data = pc.read_responses(answers([3, 1, 2]), weights=pd.Series([10, 20, 30], range(1, 4)))
    assert data.weights.tolist() == [30, 10, 20]


@pytest.mark.parametrize("ids", [["c", "a", "b"], [3, 1, 2], [0, 1, 2]])
def test_a_column_of_the_same_table_goes_by_position(ids):
    table = answers(ids).assign(w=[1.5, 2.5, 3.5])
    assert pc.read_responses(table, weights=table["w"]).weights.tolist() == [1.5, 2.5, 3.5]


@pytest.mark.parametrize("ids", [[2, 0, 1], [1, 2]])
def test_row_numbers_that_could_be_ids_are_refused(ids):
    given = pd.Series([10, 20, 30])
    with pytest.raises(pc.DataError, match=r"row numbers or the students' ids.*rename_axis"):
        pc.read_responses(answers(ids), weights=given)
    data = pc.read_responses(answers(ids), weights=given.rename_axis("student"))
    assert data.weights.tolist() == given[ids].tolist()


@pytest.mark.parametrize("index", [pd.RangeIndex(3, name="student"), pd.RangeIndex(2, 5)])
def test_ids_that_lack_a_student_are_not_taken_for_row_numbers(index):
    with pytest.raises(pc.DataError, match="lacks student"):
        pc.read_responses(answers([3, 1, 2]), groups=pd.Series(list("abc"), index))


@pytest.mark.parametrize("option", ["weights", "groups", "extra"])
def test_consecutive_ids_in_an_unnamed_index_outrank_a_column_with_another_role(option):
    table = pd.DataFrame({"w": [7, 5, 6], "Q1": [1, 0, 1]}, range(101, 104))
    assert pc.read_responses(table, **{option: "w"}).students.tolist() == [101, 102, 103]
