"""Raw choices with a key, blanks that are wrong, and tables of patterns with counts."""

import numpy as np
import pandas as pd
import pytest
from advice import CASES, content, offers

import probcdm as pc

CLEAN = content(pc.read_responses(CASES / "clean.csv"))
LETTERS = pd.read_csv(CASES / "wide-letters.csv", index_col=0)
KEY = {"Q3": "d", "Q1": "B", "Q2": "A"}


def as_log(table):
    return table.reset_index().melt("student", var_name="item", value_name="answer")


@pytest.mark.parametrize("layout", [lambda table: table, as_log])
@pytest.mark.parametrize("key", [KEY, pd.Series(KEY), pd.DataFrame([KEY]), CASES / "key.csv"])
def test_a_key_in_any_form(layout, key):
    assert content(pc.read_responses(layout(LETTERS), key=key)) == CLEAN


def test_numbered_choices_without_ids(tmp_path):
    LETTERS.replace({"A": "1", "B": "2", "C": "3", "D": "4"}).to_csv(tmp_path / "r.csv", index=False)
    with pytest.raises(pc.DataError, match="key="):
        pc.read_responses(tmp_path / "r.csv").aligned(LETTERS.columns)
    data = pc.read_responses(tmp_path / "r.csv", key={"Q1": 2.0, "Q2": 1, "Q3": "4"})
    assert content(data) == {(who[1], item): x for (who, item), x in CLEAN.items()}


@pytest.mark.parametrize("layout", [lambda table: table, as_log])
def test_a_doubtful_key_or_choice(layout):
    with pytest.raises(pc.DataError, match="key has no item 'Q3'"):
        pc.read_responses(layout(LETTERS), key={"Q1": "B", "Q2": "A"}).aligned(LETTERS.columns)
    with pytest.raises(pc.DataError, match="no answer equals its key"):
        pc.read_responses(layout(LETTERS), key={"Q1": 2, "Q2": 1, "Q3": 4})
    with pytest.warns(pc.DataWarning, match="nobody chose the key of 'Q1'"):
        pc.read_responses(layout(LETTERS), key=KEY | {"Q1": "E"})
    absent = layout(pd.concat([LETTERS, pd.DataFrame("absent", pd.Index(["S5"], name="student"), LETTERS.columns)]))
    with pytest.raises(pc.DataError, match="'absent'") as refusal:
        pc.read_responses(absent, key=KEY)
    assert content(pc.read_responses(absent, key=KEY, missing=offers(refusal.value)[0][1])) == CLEAN | {
        ("S5", None): None
    }


def test_only_an_empty_cell_becomes_wrong():
    table = pd.DataFrame({"Q1": ["1", "", ""], "Q2": ["NA", "9", ""]}, ["a", "b", "c"])
    with pytest.warns(pc.DataWarning, match="'c' left every item blank"):
        data = pc.read_responses(table, blank="wrong", missing=[9])
    np.testing.assert_array_equal(data.to_frame(), [[1, np.nan], [0, np.nan], [0, 0]])


def test_counts_give_the_fit_of_the_expanded_table():
    patterns, model = pd.read_csv(CASES / "patterns.csv", index_col=0), pc.LCDM(CASES / "patterns-q.csv")
    whole = patterns.loc[patterns.index.repeat(patterns["count"])].drop(columns="count").reset_index(drop=True)
    expected = pc.fit(model, whole, engine="em")
    fit = pc.fit(model, CASES / "patterns.csv", engine="em", counts="count")
    pd.testing.assert_frame_equal(fit.item_parameters(), expected.item_parameters())
    np.testing.assert_array_equal(fit.mastery(), expected.mastery())
    assert fit.data.students[:2].tolist() == ["r0#1", "r0#2"] and fit.data.students.is_unique
    with pytest.raises(pc.DataError, match="no column 'count'"):  # they cannot be applied twice
        pc.read_responses(fit.data, counts="count")
    for options in ({}, {"weights": "count"}):
        with pytest.raises(pc.DataError, match="counts='count'"):
            pc.read_responses(CASES / "patterns.csv", **options)


def test_counts_go_with_groups_and_weights():
    table = pd.DataFrame({"Q1": [1, 0, 1], "g": list("xyz")}, list("abc"))
    data = pc.read_responses(table, counts={"c": 1, "b": 0, "a": 2}, groups="g", weights=[1.5, 2, 3])
    assert (data.groups.tolist(), data.weights.tolist()) == (["x", "x", "z"], [1.5, 1.5, 3])
    assert data.carried["g"].to_dict() == {"a#1": "x", "a#2": "x", "c#1": "z"}
    for counts in ([1, 0.5, 1], [1, -1, 1], [1, None, 1]):
        with pytest.raises(pc.DataError, match=r"Student 'b' has the count.*whole numbers"):
            pc.read_responses(table, counts=counts)
