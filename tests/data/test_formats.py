"""R's files, nested Parquet and JSON, workbooks and encodings; and what is named rather than read."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
import rdata
from advice import CASES, content, followed

import probcdm as pc

WIDE = pd.read_csv(CASES / "clean.csv", index_col=0)
LOG = WIDE.reset_index().melt("student", var_name="item", value_name="score")
CLEAN = content(pc.read_responses(CASES / "clean.csv"))
Q = pc.read_qmatrix(CASES / "q-clean.csv")


def test_r_files(tmp_path):
    table = WIDE.reset_index().astype({"student": object})
    rdata.write_rds(tmp_path / "r.rds", table)
    assert content(pc.read_responses(tmp_path / "r.rds")) == CLEAN
    rdata.write_rda(tmp_path / "r.RData", {"test": {"data": table, "q": Q.matrix.astype(float)}, "n": np.arange(3.0)})
    assert followed("responses", tmp_path / "r.RData", [0]) == CLEAN
    bare = pc.read_qmatrix(tmp_path / "r.RData", sheet="test$q")
    assert (bare.matrix == Q.matrix).all() and bare.items.tolist() == [1, 2, 3]


def test_list_columns(tmp_path):
    sequences = LOG.groupby("student").agg(items=("item", list), scores=("score", list)).reset_index()
    records = [
        {"student": who, "logs": own[["item", "score"]].to_dict("records")} for who, own in LOG.groupby("student")
    ]
    by_item = [{"subject_id": who, "responses": own} for who, own in WIDE.to_dict("index").items()]
    for table in (sequences, pd.DataFrame(records), pd.DataFrame(by_item), LOG.assign(skills=[["a", "b"]] * 12)):
        table.to_parquet(tmp_path / "r.parquet")
        (tmp_path / "r.json").write_text(json.dumps(table.to_dict("records"), indent=1))
        for name in ("r.parquet", "r.json"):
            data = pc.read_responses(tmp_path / name)
            assert content(data) == CLEAN and not data.notes
    with pytest.raises(pc.DataError, match="differ in length"):
        pc.read_responses(sequences.assign(scores=[[1]] * 4))
    skills = [["add, take"], ["add, take", "carry"], ["borrow"]]
    pd.DataFrame({"item": Q.items, "skills": skills}).to_parquet(tmp_path / "q.parquet")
    q = pc.read_qmatrix(tmp_path / "q.parquet")
    assert (q.matrix == Q.matrix).all() and q.attributes[0] == "add, take"


def test_a_parquet_folder(tmp_path):
    LOG.to_parquet(tmp_path / "split", partition_cols=["student"])
    assert content(pc.read_responses(tmp_path / "split")) == CLEAN
    (tmp_path / "parts").mkdir()
    with pytest.raises(pc.DataError, match="no Parquet files"):
        pc.read_responses(tmp_path / "parts")
    LOG.to_parquet(tmp_path / "parts/part-2.parquet")
    LOG.assign(score=1 - LOG["score"]).to_parquet(tmp_path / "parts/part-10.parquet")  # later attempts
    assert content(pc.read_responses(tmp_path / "parts")) == CLEAN
    WIDE.to_parquet(tmp_path / "parts/part-11.parquet")
    with pytest.raises(pc.DataError, match=r"part-11\.parquet has other columns"):
        pc.read_responses(tmp_path / "parts")


@pytest.mark.parametrize(
    "text", ["101\n001\n110\n010\n", " 1 0  1 \n 0 0  1\n 1 1  0\n 0 1  0", "1,0,1,\n0,0,1,\n1,1,0,\n0,1,0,\n"]
)
def test_bare_matrices(tmp_path, text):
    (tmp_path / "r.dat").write_text(text)
    np.testing.assert_array_equal(pc.read_responses(tmp_path / "r.dat").to_frame(), WIDE)


@pytest.mark.parametrize("text", ['"Q1" "Q2"\n"a" 1 0\n"b" 0 1\n', "Test, March\nwho,Q1,Q2\na,1,0\nb,0,1\n"])
def test_a_short_first_row_is_rs_header_or_a_title(tmp_path, text):
    (tmp_path / "r.txt").write_text(text)
    assert pc.read_responses(tmp_path / "r.txt").to_frame().to_dict() == {
        "Q1": {"a": 1, "b": 0},
        "Q2": {"a": 0, "b": 1},
    }


def test_numbers_that_are_off_by_one_are_not_called_extra(tmp_path):
    pd.DataFrame(WIDE.to_numpy()).to_csv(tmp_path / "r.csv", index=False)
    with pytest.raises(pc.DataError, match="give both the same labels"):
        pc.read_responses(tmp_path / "r.csv").aligned(pc.read_qmatrix(CASES / "bare-q.txt").items)


def test_line_breaks_in_a_title_and_a_header(tmp_path):
    (tmp_path / "r.csv").write_text('"Test\none"\n\nstudent,"Q\n1",Q2\na,1,0\nb,0,1\nc,1,1\n')
    assert pc.read_responses(tmp_path / "r.csv").to_frame().to_numpy().tolist() == [[1, 0], [0, 1], [1, 1]]


def test_ids_without_a_header(tmp_path):
    WIDE.to_csv(tmp_path / "r.csv", header=False)
    assert followed("responses", tmp_path / "r.csv", [0]) == {(s, i[1]): x for (s, i), x in CLEAN.items()}


def test_a_merged_title_and_header(tmp_path):
    sheet = (book := openpyxl.Workbook()).active
    for row in (["Fractions"], ["student", "Part A"], [None, *WIDE], *WIDE.reset_index().to_numpy().tolist()):
        sheet.append(row)
    for cells in ("A1:D1", "A2:A3", "B2:D2"):
        sheet.merge_cells(cells)
    book.save(tmp_path / "r.xlsx")
    assert content(pc.read_responses(tmp_path / "r.xlsx")) == CLEAN


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1250", "Łukasz Małgorzata"),
        ("cp1253", "Γιώργος Ελένη"),
        ("cp1256", "محمد فاطمة"),
        ("cp932", "田中太郎 鈴木花子 さとう 高橋"),
        ("big5", "陳大文 林美玲"),
    ],
)
def test_other_encodings_are_asked_for(tmp_path, encoding, names):
    (tmp_path / "r.csv").write_text("student,Q1\n" + "".join(f"{name},1\n" for name in names.split()), encoding)
    with pytest.raises(pc.DataError, match="encoding="):
        pc.read_responses(tmp_path / "r.csv")
    assert pc.read_responses(tmp_path / "r.csv", encoding=encoding).students.tolist() == names.split()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("r.csv.gz", "", "an archive"),
        ("r.dta", "", "Stata"),
        ("r.rda", "no", "write.csv"),
        ("r.csv", "<!DOCTYPE html>\n<html>", "HTML"),
        ("r.txt", '{"student": "S1"}', "JSON"),
        ("r.txt", "student item score handed in\nS1 Q1 1 2026-03-02 09:00\n", "spaces divide both"),
        ("r.csv", 'student,item,score,note\nS1,Q1,right,"late\nS2,Q1,wrong,fine\n', "a quote opens"),
        ("r.json", '{"S1": [1, 0]}', "not a list of records"),
        ("r.csv", "version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("r.csv", "2\n7,8\n1,0\n3\n7,8,9\n1,1,0\n", "three lines for each student"),
    ],
)
def test_anything_else_is_named(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(pc.DataError, match=cause):
        pc.read_responses(tmp_path / name)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    pc.reporting.write_csv(WIDE, "~/r.csv")
    assert (tmp_path / "r.csv").exists() and content(pc.read_responses("~/r.csv")) == CLEAN
