"""Wide and long Q-matrices."""

import numpy as np
import pandas as pd
import pytest

import probcdm as pc

WIDE = "item,add,carry\n007,1,0\nb,0,1\nc,1,1\n"
LONG = "item,attribute\n007,add\nb,carry\nc,add\nc,carry\n"
CLEAN = {"007": {"add": 1, "carry": 0}, "b": {"add": 0, "carry": 1}, "c": {"add": 1, "carry": 1}}


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "q.csv").write_text(text, encoding="utf-8")
        return pc.read_qmatrix(tmp_path / "q.csv", **options).to_frame()

    return read


@pytest.mark.parametrize(
    "text",
    [
        WIDE,
        LONG,
        WIDE.replace("item", ""),
        WIDE.replace(",1", ",x").replace(",0", ","),
        WIDE.replace(",1", ",Y").replace(",0", ",N"),
        WIDE.replace(",", ";").replace(";1", ";1,0"),
        "item,text,add,carry\n007,Add two digits,1,0\nb,,0,1\nc,Both,1,1\n",
        ",item,add,carry\n0,007,1,0\n1,b,0,1\n2,c,1,1\n",
        "Course:,Maths\n" + LONG,
        LONG.replace("item,attribute", "Exer ID,SKILL"),
        LONG.replace("item,attribute", "Aufgabe,Thema"),
        LONG + "c,carry\n",
        "item,attribute\n007,add\nb,carry\nc,add; carry\n",
        "item,attribute\n007,['add']\nb,['carry']\nc,\"['add', 'carry']\"\n",
        "item,attribute,on\n007,add,1\n007,carry,0\nb,add,0\nb,carry,1\nc,add,1\nc,carry,1\n",
    ],
)
def test_a_variant_reads_as_the_clean_file(read, text):
    assert read(text).to_dict("index") == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (WIDE.replace("b,0,1", "b,0,0"), "row 3: item 'b' needs no attribute.*Put a 1"),
        (WIDE.replace("c,1,1", "c,1,2"), "row 4, column 'carry': '2' is not 0 or 1"),
        ("item,skill1,skill2\n007,1,0\nb,todo,1\nc,1,1\n", "row 3, column 'skill1': 'todo' is not 0 or 1"),
        ("item,skill,skill1,skill2\n007,sums,1,0\nb,tens,0,1\nc,both,1,1\n", "column 'skill1'.*unclear"),
        (WIDE.replace("c,1,1", "c,1,?"), r"row 4, column 'carry': '\?'"),
        (WIDE.replace("c,", "b,"), "item 'b' is also in row 3"),
        ("item,add,,carry\n007,1,1,0\nb,0,0,1\n", "has no header"),
        (WIDE + "Total,2,2\n", "'Total' is a summary"),
        (LONG.removeprefix("item,attribute\n"), "starts with data"),
        (LONG + LONG, "row 6.*header is repeated"),
        (LONG.replace("c,carry", "c,Carry"), "'carry', 'Carry'"),
        (LONG.replace("c,carry", "c,carry."), "'carry', 'carry.'"),
        (LONG + "d,add|carry\ne,add/carry\n", "'add/carry' seems to be several too"),
        (LONG + "d,add; borrow\n", "row 6.*one attribute or several.*--separator"),
        ("item,attribute,main\n007,add,1\nb,carry,1\nc,add,1\nc,carry,0\n", "column 'main'.*unclear"),
    ],
)
def test_a_fault_names_its_place_and_remedy(read, text, message):
    with pytest.raises(pc.DataError, match=message):
        read(text)


def test_a_separator_can_be_given_or_ruled_out(read):
    assert list(read(LONG + "d,add; borrow\n", separator=";")) == ["add", "carry", "borrow"]
    assert list(read(LONG + "d,add; borrow\n", separator="")) == ["add", "carry", "add; borrow"]
    assert list(read(LONG + 'd,"ratio, rate"\n')) == ["add", "carry", "ratio, rate"]


def test_names_that_look_like_something_else_are_kept(read):
    assert list(read(LONG.replace("carry", "NA"))) == ["add", "NA"]
    assert list(read(WIDE.replace("c,", "Median,")).index) == ["007", "b", "Median"]


def test_frames_and_arrays():
    table = pd.DataFrame(CLEAN).T
    for source in (table, table.astype(bool), table.reset_index()):
        assert pc.read_qmatrix(source).to_frame().to_dict("index") == CLEAN
    np.testing.assert_array_equal(pc.read_qmatrix(table.to_numpy()).matrix, table)
