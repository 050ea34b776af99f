"""Tables that look ordinary, and would give a wrong result if taken at face value."""

import pandas as pd
import pytest
from advice import content, followed

import probcdm as pc


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "table.csv").write_text(text, encoding)
        return tmp_path / "table.csv"

    return save


def test_a_second_header_in_another_order(saved):
    with pytest.raises(pc.DataError, match="row 4, column 'Q1': a second header has 'Q2'"):
        pc.read_responses(saved("student,Q1,Q2,Q3\nA,1,0,1\nB,0,1,1\nstudent,Q2,Q1,Q3\nC,1,0,1\n"))
