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


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize(("key", "cell"), [("B", "absent"), ("T", "TRUE"), ("A,C", "C,A")])
def test_a_stray_choice_beside_an_open_item(key, cell, log):
    table = pd.DataFrame({"student": ["S1", "S2"], "Q1": [key, cell], "Q2": ["42", "17"]})
    table = table.melt("student", var_name="item", value_name="answer") if log else table
    with pytest.raises(pc.DataError, match=f"the choice '{cell}', which"):
        pc.read_responses(table, key={"Q1": key, "Q2": 42})
    assert ("S2", "Q1") not in content(pc.read_responses(table, key={"Q1": key, "Q2": 42}, missing=[cell]))


@pytest.mark.filterwarnings("ignore:.*repeated answers")
@pytest.mark.parametrize("header", ["class", "Test", "Step Name"])
def test_numbers_that_start_afresh_are_not_repeats(saved, header):
    path = saved(f"student,item,score,{header}\n1,1,1,a\n1,2,0,a\n1,1,0,b\n")
    assert followed("responses", path, [0]) == {("1", "1"): 1, ("1", "2"): 0}
    assert len(pc.read_responses(saved(f"student,item,score,{header}\n1,1,1,a\n1,1,0,a\n1,2,0,b\n2,1,0,b\n"))) == 2


def test_ids_that_a_spreadsheet_rounded(saved):
    with pytest.raises(pc.DataError, match="row 2, column 'student': a spreadsheet has rounded"):
        pc.read_responses(saved("student,item,score\n1.23E+11,Q1,1\n1.23E+11,Q2,0\n"))


def test_one_key_for_two_versions(saved):
    path = saved("student,Version,Q1,Q2\nKey,A,B,C\nAnn,A,B,C\nBo,B,C,C\n")
    assert followed("responses", path, [0]) == {("Ann", "Q1"): 1, ("Ann", "Q2"): 1, ("Bo", "Q1"): 0, ("Bo", "Q2"): 1}


def test_groups_from_a_table_that_was_then_sorted():
    table, groups = pd.DataFrame({"student": [*"abc"], "Q1": [1, 0, 1]}).sort_values("Q1"), pd.Series([*"ABC"])
    with pytest.raises(pc.DataError, match=r"groups.loc\[table.index\].tolist"):
        pc.read_responses(table, groups=groups)
    data = pc.read_responses(table, groups=groups.loc[table.index].tolist())
    assert list(data.groups) == list(data.students.str.upper())


@pytest.mark.parametrize("mark", [" ", " and ", "\N{IDEOGRAPHIC COMMA}", "\N{FULLWIDTH COMMA}"])
def test_two_attributes_in_a_cell_do_not_become_a_third(saved, mark):
    found = followed("qmatrix", saved(f"item,skill\nQ1,add{mark}carry\nQ2,add\nQ3,carry\n"), [0])
    assert {pair for pair, one in found.items() if not one} == {("Q2", "carry"), ("Q3", "add")}


@pytest.mark.parametrize("names", [["Ratio and rate", "Ratio", "rate of pay"], ["10", "11"]])
def test_plain_attribute_names_raise_no_question(names):
    assert pc.read_qmatrix(pd.DataFrame({"item": [*"abc"][: len(names)], "skill": names})).attributes.tolist() == names


def test_none_is_no_second_skill(saved):
    q = pc.read_qmatrix(saved("item,skill,skill 2\nQ1,add,none\nQ2,carry,add\nQ3,carry,None\n"))
    assert q.attributes.tolist() == ["add", "carry"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("item,A,B\nQ1,\N{CHECK MARK},x\nQ2,x,\N{CHECK MARK}\n", "yes or no"),
        ('item,skills\nQ1,"[1,0,1]"\nQ2,"[0,1,0]"\n', "a 0 or 1 for each attribute"),
        ("item,attributes\nQ1,101\nQ2,010\n", "a 0 or 1 for each attribute"),
    ],
)
def test_flags_that_would_be_misread(saved, text, cause):
    with pytest.raises(pc.DataError, match=cause):
        pc.read_qmatrix(saved(text))


@pytest.mark.parametrize("header", ["Unnamed: 0", "...1", "index", "X"])
def test_old_row_numbers_are_not_the_students(saved, header):
    path = saved(f"{header},student,Q1\n7,1,1\n3,2,0\n5,3,0\n")
    assert followed("responses", path, [0]) == {("1", "Q1"): 1, ("2", "Q1"): 0, ("3", "Q1"): 0}


def test_a_first_student_with_a_class_is_no_header(saved):
    found = followed("responses", saved("Ann,7A,1,0\nBo,7B,0,1\nCy,7C,1,1\n"), [0, 1])
    assert {who for who, _ in found} == {"Ann", "Bo", "Cy"}


@pytest.mark.filterwarnings("ignore:.*repeated answers")
def test_times_as_people_type_them(saved):
    assert followed("responses", saved("student,item,score,time\nA,Q1,1,1:00 PM\nA,Q1,0,11:00 AM\n"), []) == {
        ("A", "Q1"): 0
    }
    with pytest.raises(pc.DataError, match="'5 Jan' is not a date"):
        pc.read_responses(saved("student,item,score,date\nA,Q1,1,5 Jan\nA,Q1,0,20 Dec\n"))


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1250", "Dvořák Kateřina Němec Kučera Ondřej"),
        ("cp1254", "Ayşe Y\u0131lmaz Doğan Şahin Ayd\u0131n"),
        ("cp1257", "Jānis Kalniņa Līga Mārtiņš Bērziņš"),
        ("cp949", "김민준 이서연 박지훈 최수빈"),
        ("mac_roman", "Müller"),
        ("mac_roman", "José"),
    ],
)
def test_names_are_not_garbled(saved, encoding, names):
    path = saved("student,Q1\n" + "".join(f"{name},1\n" for name in names.split()), encoding)
    with pytest.raises(pc.DataError, match="encoding="):
        pc.read_responses(path)
    assert pc.read_responses(path, encoding=encoding).students.tolist() == names.split()


@pytest.mark.parametrize("names", [["Sæþór", "Hróðólfur", "Guðrún", "Dagný"], ["Siân"], ["Benoît"]])
def test_rarer_western_names_raise_no_question(saved, names):
    path = saved("student,Q1\n" + "".join(f"{name},1\n" for name in names), "cp1252")
    assert pc.read_responses(path).students.tolist() == names


def test_true_or_false_choices_are_not_scores(saved):
    path = saved("student,item,response,correct_answer\nA,Q1,TRUE,TRUE\nA,Q2,FALSE,FALSE\nB,Q2,TRUE,FALSE\n")
    with pytest.raises(pc.DataError, match="key="):
        pc.read_responses(path)
    found = content(pc.read_responses(path, key={"Q1": "TRUE", "Q2": "FALSE"}))
    assert found == {("A", "Q1"): 1, ("A", "Q2"): 1, ("B", "Q2"): 0}


def test_a_numbered_attribute_that_every_item_needs(saved):
    assert pc.read_qmatrix(saved("item,A1,A2,A3\nQ1,1,1,0\nQ2,1,0,1\nQ3,1,1,1\n")).matrix[:, 0].all()


@pytest.mark.parametrize(
    ("name", "encoding"), [("Carmen Yáñez", "cp1252"), ("Martín Ordóñez", "cp1252"), ("x加y王伟", "gbk")]
)
def test_spanish_is_not_taken_for_chinese(saved, name, encoding):
    assert pc.read_responses(saved(f"student,Q1,Q2\n{name},1,0\n", encoding)).students.tolist() == [name]


def test_one_mark_of_two_is_not_right():
    with pytest.raises(pc.DataError, match="1 is not full marks"):
        pc.read_responses(pd.DataFrame({"student": ["a", "b"], "Q. 1 /1.00": [1, 0], "Q. 2 /2.00": [0, 1]}))


@pytest.mark.parametrize("label", ["Weight", "Mode", "Punkte"])
def test_a_row_of_weights_is_not_a_student(label):
    with pytest.raises(pc.DataError, match="summary"):
        pc.read_responses(pd.DataFrame({"name": [label, "Ann", "Bo", "Cy"], "Q1": [1, 0, 1, 0], "Q2": [1, 1, 0, 0]}))
