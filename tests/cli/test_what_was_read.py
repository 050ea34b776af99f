"""The commands show what they read, and write files that a spreadsheet opens intact."""

import csv
import json
import shutil

import pandas as pd
import pytest
from advice import CASES

import probcdm as pc
from probcdm.cli import main


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    shutil.copytree(CASES, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def test_check_shows_each_role_and_the_first_rows(capsys):
    assert (
        main(["check", "log-row-id.csv", "-q", "q-marks.csv", "--qmatrix-extra", "Marks", "--hierarchy", "h-flag.csv"])
        == 0
    )
    lines = {" ".join(line.split()) for line in capsys.readouterr().out.splitlines()}
    assert lines >= {"student: 'username'", "item: 'question'", "score: 'correct'", "left out: 'id'", "edge: 'edge'"}
    assert lines >= {"left out: 'Marks'", "'Q2' needs 'add', 'carry'", "'add' comes before 'carry'"}
    assert lines >= {"Responses 4 students, 12 answers, 50% right", "Q1 Q2 Q3", "S1 1 0 1"}


def test_fit_says_in_brief_what_it_read_and_the_order_of_a_profile(tmp_path, capsys):
    line = "fit wide-cp1251.csv --encoding cp1251 -q q-attributes-in-rows.csv --engine em --no-report --out out"
    assert main(line.split()) == 0
    printed, summary = capsys.readouterr().out, json.loads((tmp_path / "out/summary.json").read_bytes())
    assert "commas, cp1251" in printed and "a row for each attribute" in printed
    assert "in order: 'add', 'carry', 'borrow'" in printed and summary["profile_order"] == ["add", "carry", "borrow"]
    assert summary["read"]["responses"]["roles"] == {"student": ["student"], "items": ["Q1", "Q2", "Q3"]}
    for name in ("mastery", "students"):
        text = (tmp_path / f"out/{name}.csv").read_bytes().decode()
        assert text.startswith("\ufeffstudent,") and "Ученик" in text


def test_counts_and_bare_matrices_reach_the_model(capsys):
    for line, students in (
        ("patterns.csv -q patterns-q.csv --counts count", pd.read_csv("patterns.csv")["count"].sum()),
        ("bare-responses.txt -q bare-q.txt", 4),
    ):
        assert main(["check", *line.split(), "--json"]) == 0
        assert json.loads(capsys.readouterr().out)["students"] == students


def test_a_fit_of_bare_matrices_scores_bare_answers(tmp_path):
    for line in ("fit bare-responses.txt -q bare-q.txt --engine em -o a", "score a bare-responses.txt -o b"):
        assert main([*line.split(), "--no-report"]) == 0
    assert (tmp_path / "a/mastery.csv").read_bytes() == (tmp_path / "b/mastery.csv").read_bytes()


def test_a_network_is_not_advised_to_be_a_network(capsys):
    pd.DataFrame({"item": range(51), "skill": [f"k{k % 17}" for k in range(51)]}).to_csv("q.csv", index=False)
    assert main(["check", "-q", "q.csv", "--structure", "network", "--json"]) == 0
    checks = [finding["check"] for finding in json.loads(capsys.readouterr().out)["findings"]]
    assert (
        "coverage" in checks and "size" not in checks and "size" in set(pc.evaluation.check_qmatrix("q.csv")["check"])
    )


@pytest.mark.parametrize("name", ["Lee; Ann", "a\tb", "a\rb"])
def test_text_at_which_a_spreadsheet_would_split_is_quoted(tmp_path, name):
    pc.reporting.write_mastery(pd.DataFrame({"add": [0.25]}, [name]), "m.csv")
    with open("m.csv", encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [["student", "add"], [name, "0.2500"]]
    assert f'"{name}"'.encode() in (tmp_path / "m.csv").read_bytes()
