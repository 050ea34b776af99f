"""Layouts that people really keep give the clean result, at once or after following the reader's advice."""

import shutil

import pytest
from advice import CASES, READERS, content, followed

import probcdm as pc

CLEAN = {"responses": "clean.csv", "qmatrix": "q-clean.csv", "hierarchy": "h-clean.csv"}
WIDE, Q, H = ((CASES / name).read_text() for name in CLEAN.values())
LETTERS = (CASES / "wide-letters.csv").read_text()
ANSWERS = [(f"S{n}", f"Q{j}", x) for n, row in enumerate(["101", "001", "110", "010"], 1) for j, x in enumerate(row, 1)]


def log(header, row, more=""):
    rows = [row.format(s=s, i=i, x=x, n=n, odd=n % 2, flip=1 - int(x)) for n, (s, i, x) in enumerate(ANSWERS, 1)]
    return "\n".join([header, *rows, more])


def beside(text, *cells, first=False):
    rows = zip(text.splitlines(), cells, strict=True)
    return "".join(f"{cell},{row}\n" if first else f"{row},{cell}\n" for row, cell in rows)


# A file, and for each question that it raises the place of the true answer among the options on offer.
FILES = {
    "log-row-id.csv": [],
    "log-response-and-result.csv": [0],
    "log-space-after-comma.csv": [],
    "log.jsonl": [],
    "wide-key-row.csv": [0],
    "wide-letters.csv": [0],
    "wide-max-row.csv": [0],
    "wide-average-row.csv": [],
    "wide-timestamp-first.csv": [],
    "wide-quoted-newline.csv": [],
    "wide-aligned.txt": [],
    "wide-r-write-table.txt": [],
    "wide-out-of.csv": [],
    "q-secondary.csv": [],
    "q-marks.csv": [0],
    "q-attributes-in-rows.csv": [0],
    "h-two-prerequisite-columns.csv": [],
    "h-flag.csv": [],
    "h-prerequisite-dependent.csv": [],
    "h-merged.xlsx": [],
    "h-headerless.txt": [0],
}
TEXTS = {
    "wide ticks": (WIDE.replace(",1", ",\N{CHECK MARK}").replace(",0", ",\N{BALLOT X}"), []),
    "wide aligned with spaces in cells": (
        beside(WIDE, "my note", "ok", "was late", "ok", "ok").replace(",", "   "),
        [],
    ),
    "wide key and maximum": (WIDE.replace("S1", "Key,1,0,0\nMax,1,1,1\nS1"), [1]),
    "wide row numbers": (beside(WIDE, "No", 1, 2, 3, 4, first=True), [0]),
    "wide time and name": (
        beside(WIDE.replace("student", "Wer"), "Zeit", *(f"2026-03-0{n}" for n in "1234"), first=True),
        [0],
    ),
    "wide unknown summary": (WIDE + "Mittelwert,0.5,0.5,0.5\n", [0]),
    "wide unknown total": (WIDE + "Summe,2,2,2\n", [0]),
    "wide unknown maximum": (WIDE + "Höchstpunktzahl,1,1,1\n", [0]),
    "wide two summaries": (WIDE + "Maximum (it's 1),1,1,1\nMean,50%,50%,50%\n", [0]),
    "wide total amid": (WIDE.replace("S3", "7A total,1,0,2\nS3"), [0]),
    "wide header again": (WIDE.replace("S3", "student,Q1,Q2,Q3\nS3"), []),
    "wide topics above": (",add,carry,borrow\n" + WIDE, []),
    "wide key of letters": (LETTERS.replace("S1", "Answer key,B,A,D\nS1"), []),
    "wide key above scores": (WIDE.replace("S1", "Key,1,0,0\nS1"), [1]),
    "wide odd name": (beside(WIDE, "-it's (odd)", 0, 1, 1, 7), [2]),
    "wide trailing separator": (WIDE.replace("\n", ",\n").replace("Q3,", "Q3"), []),
    "log typed": (log("stu_id:token,exer_id:token,label:float", "{s},{i},{x}.0"), []),
    "log row id": (log("id,who,item,score", "{n},{s},{i},{x}"), [0]),
    "log two students": (log("user_id,student,item,score", "T{odd},{s},{i},{x}"), [1]),
    "log two items": (log("student,item,question,score", "{s},{n},{i},{x}"), [1]),
    "log two scores": (log("student,item,score,correct", "{s},{i},{flip},{x}"), [1]),
    "log choices and grades": (log("student,item,response,graded", "{s},{i},{odd},{x}"), [1]),
    "log unusual score": (log("student,item,seconds,ok", "{s},{i},{n}5,{x}"), [0]),
    "log unusual item": (log("student,page,score", "{s},{i},{x}"), [0]),
    "log headerless": (log("", "{s},{i},{x}").lstrip(), [0, (0, 1, 2)]),
    "log code": (log("student,item,score", "{s},{i},{x}", "S1,Q4,-9\nS1,Q5,not seen"), [0, 0]),
    "log summary": (log("student,item,score", "{s},{i},{x}", "Class average,Q1,0.5"), [0]),
    "log two clocks": (log("student,item,score,timestamp,attempt", "{s},{i},{x},9,1", "S1,Q1,0,5,2"), [1]),
    "log duration": (log("student,item,score,time", "{s},{i},{x},30", "S1,Q1,0,12"), [1]),
    "log unusual date": (
        log("student,item,score,sat", "{s},{i},{x},2026-03-01").replace("\n", "\nS1,Q1,0,2026-03-09\n", 1),
        [0],
    ),
    "log unusual date and a clock": (
        log("student,item,score,sat,start time", "{s},{i},{x},2026-03-01,14:00", "S1,Q1,0,2026-03-09,09:00"),
        [0],
    ),
    "q numbered columns": ("item,skill 1,skill 2\nQ1,add,NA\nQ2,add,carry\nQ3,borrow,NA\n", []),
    "q unusual second column": ("item,skill,also\nQ1,add,\nQ2,carry,add\nQ3,borrow,\n", [1]),
    "q strand": ("item,skill,skill area\nQ1,add,N\nQ2,add,N\nQ2,carry,N\nQ3,borrow,Take\n", [0]),
    "q slash": ("item,skill\nQ1,add\nQ2,add/carry\nQ3,borrow\n", [0]),
    "q typed": ('exer_id:token,cpt_seq:token_seq\nQ1,add\nQ2,"add,carry"\nQ3,borrow\n', []),
    "q headerless": ("Q1,add\nQ2,add\nQ2,carry\nQ3,borrow\n", [0]),
    "q unusual marks": (beside(Q, "Punkte", 1, 1, 1), [0]),
    "q larger marks": (beside(Q, "Punkte", 1, 2, 1), [0]),
    "q marks and a level": (beside(beside(Q, "Marks", 1, 1, 1), "Level", 1, 2, 3), [0, 0]),
    "q unclear flag": ("item,skill,calculator\nQ1,add,0\nQ2,add,1\nQ2,carry,1\nQ3,borrow,0\n", [0]),
    "h unusual header": (H.replace("parent,child", "basis,goal"), [(1, 2)]),
    "h list": ("skill,prerequisites\nadd,[]\ncarry,['add']\nborrow,\"['add', 'carry']\"\n", []),
    "h unclear flag": (beside(H, "checked", 1, 0, 1), [0]),
    "h unusual second column": ("skill,prerequisite,and\ncarry,add,\nborrow,add,carry\n", [1]),
    "h kind": (beside(H, "type", "hard", "soft", "hard"), [0]),
    "h names elsewhere": (beside(H, "see also", "borrow", "", "add"), [0]),
}


def kind_of(name):
    return {"q": "qmatrix", "h": "hierarchy"}.get(name[0], "responses")


@pytest.mark.parametrize("name", [*FILES, *TEXTS])
def test_following_the_advice_gives_the_clean_result(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(CASES / "key.csv", tmp_path)
    path, picks = CASES / name, FILES.get(name)
    if name in TEXTS:
        path, (text, picks) = tmp_path / "table.csv", TEXTS[name]
        path.write_text(text, encoding="utf-8")
    kind = kind_of(name)
    assert followed(kind, path, picks) == content(READERS[kind](CASES / CLEAN[kind]))


@pytest.mark.parametrize(
    ("name", "picks", "needs"),
    [
        ("q-topic-marks.csv", [0], "Q1:add Q2:carry Q3:borrow"),
        ("q-slash.csv", [0], "Q1:add Q2:add Q2:carry Q3:borrow Q4:carry"),
        ("q-headerless-pairs.txt", [0], "1:7 2:8 3:8 4:9"),
    ],
)
def test_other_qmatrices(name, picks, needs):
    assert {":".join(pair) for pair, one in followed("qmatrix", CASES / name, picks).items() if one} == {*needs.split()}


def test_a_blank_may_be_wrong():
    wrong, missing = (followed("responses", CASES / "wide-blank-is-wrong.csv", [pick]) for pick in (0, 1))
    assert (len(wrong), len(missing), sum(wrong.values()), sum(missing.values())) == (96, 56, 55, 55)


def test_another_encoding_is_asked_for():
    assert all(who.startswith("Ученик") for who, _ in followed("responses", CASES / "wide-cp1251.csv", [0]))


def test_the_date_outranks_the_clock():
    assert pc.read_responses(CASES / "log-date-and-time.csv").to_frame().loc["S1", "Q1"] == 0


def test_ids_that_gained_a_decimal_point(tmp_path):
    assert pc.read_hierarchy(CASES / "h-decimal-ids.csv").edges == [("1", "2"), ("2", "3")]
    (tmp_path / "h.csv").write_text("parent,child\n1.0,1.1\n2.0,2.1\n")
    assert pc.read_hierarchy(tmp_path / "h.csv").edges == [("1.0", "1.1"), ("2.0", "2.1")]


def test_an_edge_is_not_lost_by_naming_it_as_the_header():
    with pytest.raises(pc.DataError, match="header=False"):
        pc.read_hierarchy(CASES / "h-headerless.txt", parent="add", child="carry")


def test_formulas_without_values():
    with pytest.raises(pc.DataError, match="cell D2: the formulas have no saved values"):
        pc.read_responses(CASES / "wide-formulas-unsaved.xlsx")


def test_the_answers_show_which_way_a_qmatrix_runs():
    q = pc.read_qmatrix(CASES / "q-attributes-in-rows.csv", responses=pc.read_responses(CASES / "clean.csv"))
    assert q.to_frame().equals(pc.read_qmatrix(CASES / "q-clean.csv").to_frame())


def test_bare_matrices_match_by_position_only_with_each_other():
    bare, bare_q = pc.read_responses(CASES / "bare-responses.txt"), pc.read_qmatrix(CASES / "bare-q.txt")
    data, q = pc.read_responses(CASES / "clean.csv"), pc.read_qmatrix(CASES / "q-clean.csv")
    assert bare.aligned(bare_q.items).to_frame().to_numpy().tolist() == data.to_frame().to_numpy().tolist()
    assert (bare_q.matrix == q.matrix).all() and bare_q.attributes.tolist() == [1, 2, 3]
    for answers, items, message in (
        (bare, q.items, "no header, but the Q-matrix names"),
        (bare, bare_q.items.append(bare_q.items[:1] + 3), "3 columns of scores"),
        (data, bare_q.items, "matched by name"),
    ):
        with pytest.raises(pc.DataError, match=message):
            answers.aligned(items)


@pytest.mark.parametrize("cell", ["0.5", "1 / 2", "50%"])
def test_partial_credit_is_never_offered_as_missing(tmp_path, cell):
    (tmp_path / "r.csv").write_text(WIDE.replace("S3,1", f"S3,{cell}"))
    with pytest.raises(pc.DataError, match="row 4, column 'Q1'") as refusal:
        pc.read_responses(tmp_path / "r.csv")
    assert "missing" not in str(refusal.value)


def test_a_student_with_a_summarys_name_is_kept(tmp_path):
    (tmp_path / "r.csv").write_text(WIDE.replace("S1", "Max").replace("S2", "Mark").replace("S4", "Sum"))
    assert {who for who, _ in followed("responses", tmp_path / "r.csv", [1])} == {"Max", "Mark", "S3", "Sum"}


def test_numbered_attributes_keep_their_natural_order(tmp_path):
    (tmp_path / "q.csv").write_text("item,skill\na,A10\nb,A2\nc,A1\nc,A10\n")
    q = pc.read_qmatrix(tmp_path / "q.csv").to_frame()
    assert q.to_dict("list") == {"A1": [0, 0, 1], "A2": [0, 1, 0], "A10": [1, 0, 1]} and list(q) == ["A1", "A2", "A10"]
