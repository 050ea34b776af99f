"""The command line, called in this process."""

import csv
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
from argparse import Namespace

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, shared, small_q
from matplotlib.figure import Figure

import probcdm as pc
from probcdm.cli import main
from probcdm.cli.folder import Folder

FIT = "fit responses.csv --qmatrix qmatrix.csv --out out"
QUICK = FIT + " --engine em --no-report"


def run(line):
    return main(line.split())


def table(path):
    return pd.read_csv(path, index_col=0, dtype={"student": str, "profile": str}, keep_default_na=False)


@pytest.fixture
def here(tmp_path, monkeypatch, small):
    """A current folder with the three input files."""
    monkeypatch.chdir(tmp_path)
    answers = small.responses.to_frame().astype(int).rename("{:03}".format)
    answers.assign(room=["north", "south"] * 300).to_csv("responses.csv")
    small_q().rename_axis("item").to_csv("qmatrix.csv")
    (tmp_path / "hierarchy.csv").write_text("parent,child\na,b\n")
    return tmp_path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_help_imports_nothing_costly():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "probcdm", "--help"], capture_output=True, cwd=ROOT
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.decode().splitlines()}
    assert done.returncode == 0 and b"score" in done.stdout and "argparse" in imported
    assert not imported & {"numpy", "pandas", "torch"}


@pytest.mark.parametrize("command", ["fit", "score", "check", "demo"])
def test_each_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        run(f"{command} --help")
    assert f"usage: probcdm {command}" in capsys.readouterr().out


def test_fit_writes_what_the_api_gives(here, capsys):
    assert run(FIT + " --hierarchy hierarchy.csv --engine em --json") == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary == json.loads((here / "out/summary.json").read_text())
    assert sorted(summary["files"]) == sorted(os.listdir("out"))
    fit = pc.fit(pc.LCDM("qmatrix.csv", hierarchy="hierarchy.csv"), "responses.csv", engine="em")
    expected = fit.mastery().join(fit.data.carried).to_csv(float_format="%.4f", lineterminator="\n")
    assert (here / "out/mastery.csv").read_bytes() == expected.encode("utf-8-sig")
    assert expected.startswith("student,a,b,c,room\n001,")
    calls = (fit.mastery() > 0.5).astype(int).astype(str).agg("".join, axis=1)
    assert table("out/students.csv")["profile"].tolist() == calls.tolist()
    np.testing.assert_allclose(table("out/items.csv")["estimate"], fit.item_parameters()["estimate"])
    assert summary["log_likelihood"] == pytest.approx(pc.load("out/fit.nc").log_likelihood)


def test_options_reach_the_model(here):
    options = " --rule dina --item-rule i5=crum --structure independent --no-monotone --no-prior --seed 4 --groups room"
    assert run(QUICK + options) == 0
    fit = pc.load("out/fit.nc")
    assert [rule.name for rule in fit.model.rules[4:6]] == ["dina", "crum"]
    assert (fit.model.structure.name, fit.model.monotone, fit.prior, fit.seed) == ("independent", False, False, 4)
    assert set(fit.data.groups) == {"north", "south"}
    assert run(FIT + " --overwrite --model hiercdf --hierarchy hierarchy.csv --no-pooling --interaction mf") == 0
    assert "interaction=mf, not pooled" in repr(pc.load("out/fit.nc").model)


def test_weights_cutoff_and_title_reach_the_results(here):
    weights = 1 + np.arange(600) % 3
    pd.read_csv("responses.csv", dtype=str).assign(w=weights).to_csv("responses.csv", index=False)
    assert run(FIT + " --engine em --weights w --cutoff 0.95 --title Term-2") == 0
    fit = pc.load("out/fit.nc")
    assert fit.data.weights is not None and np.allclose(fit.data.weights / fit.data.weights[0], weights)
    assert table("out/students.csv")["mastered"].tolist() == ((100 * fit.mastery()).round() >= 95).sum(axis=1).tolist()
    assert "<title>Term-2</title>" in (here / "out/report.html").read_text(encoding="utf-8")


def test_a_network_with_too_many_patterns_to_list(here):
    names = [f"k{k}" for k in range(30)]
    q = pd.DataFrame(np.tile(np.eye(30, dtype=int), (2, 1)), [f"i{j}" for j in range(60)], names)
    edges = pd.DataFrame({"parent": names[:-1], "child": names[1:]})
    pc.simulate(pc.LCDM(q, structure="network", hierarchy=edges), 150).responses.to_frame().to_csv("responses.csv")
    q.to_csv("qmatrix.csv")
    edges.to_csv("hierarchy.csv", index=False)
    assert run(FIT + " --hierarchy hierarchy.csv --structure network --engine map") == 0
    assert table("out/mastery.csv").shape == (150, 30) and (here / "out/report.html").exists()
    assert sum(
        bar.get_height() for bar in pc.reporting.plot_classes(pc.load("out/fit.nc"), ax=Figure().gca()).patches
    ) == pytest.approx(1)


@pytest.mark.parametrize("rule", ["lcdm", "acdm", "rrum"])
def test_anchors_come_from_an_earlier_items_file(here, rule):
    assert run(QUICK + f" --rule {rule}") == 0
    table("out/items.csv").loc[["i0", "i3"]].to_csv("anchors.csv")
    assert run(QUICK + f" --rule {rule} --anchors anchors.csv --no-prior --overwrite") == 0
    np.testing.assert_allclose(table("out/items.csv").loc[["i0", "i3"], "estimate"], table("anchors.csv")["estimate"])


def test_score_agrees_with_the_fit(here):
    assert run(QUICK) == 0
    pd.read_csv("responses.csv", dtype=str).iloc[4::-1, ::-1].to_csv("new.csv", sep=";", index=False)
    assert run("score out new.csv --student student --out scored") == 0
    assert table("scored/mastery.csv").equals(table("out/mastery.csv").iloc[4::-1])
    assert "fitted to 600 students" in (here / "scored/report.html").read_text(encoding="utf-8")


def test_check_reads_and_writes_nothing(here, capsys):
    assert run("check responses.csv --qmatrix qmatrix.csv --hierarchy hierarchy.csv") == 0
    assert "600 students, 7,200 answers" in capsys.readouterr().out and len(os.listdir()) == 3
    small_q().assign(untested=0).to_csv("qmatrix.csv")
    assert (run("check --qmatrix qmatrix.csv"), run("check --qmatrix qmatrix.csv --strict")) == (0, 3)
    assert "warning: No item measures 'untested'" in capsys.readouterr().err


@pytest.mark.parametrize("command", [FIT, "check responses.csv --qmatrix qmatrix.csv"])
@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("responses.csv", lambda text: text[: text.index("\n001,") + 5] + "2" + text.split("\n001,")[1][1:], "row 2"),
        ("responses.csv", lambda text: "", "responses.csv is empty"),
        ("qmatrix.csv", lambda text: text.replace("i0,1,0,0\n", ""), "'i0', which the Q-matrix lacks"),
        ("qmatrix.csv", lambda text: text.replace("i0,1", "i0,0"), "row 2: item 'i0' needs no attribute"),
        ("hierarchy.csv", lambda text: text + "b,z\n", "The hierarchy names 'z'"),
    ],
)
def test_bad_input_prints_a_message(here, capsys, command, file, change, message):
    (here / file).write_text(change((here / file).read_text()))
    assert run(command + " --hierarchy hierarchy.csv --json") == 1
    printed = capsys.readouterr()
    assert message in printed.err and "Traceback" not in printed.err and message in json.loads(printed.out)["error"]
    assert not (here / "out").exists()


@pytest.mark.parametrize("options", ["--no-pooling", "--model hiercdf --rule dina", "--cutoff 70", "--item-rule i0"])
def test_wrong_usage(here, options, capsys):
    with pytest.raises(SystemExit, match="2"):
        run(f"{FIT} {options}")
    assert options.split("--")[-1].split()[0] in capsys.readouterr().err


def test_results_and_inputs_are_not_overwritten_unasked(here, capsys):
    (here / "out").mkdir()
    (here / "out/mastery.csv").write_text("mine")
    assert run(QUICK) == 1 and "--overwrite" in capsys.readouterr().err
    assert os.listdir("out") == ["mastery.csv"] and (here / "out/mastery.csv").read_text() == "mine"
    assert run(QUICK + " --overwrite") == 0
    shutil.copy("qmatrix.csv", "out/items.csv")
    assert run(QUICK + " --overwrite --qmatrix out/items.csv") == 1 and "is an input" in capsys.readouterr().err
    assert run(QUICK + " --out qmatrix.csv/results") == 1 and "not a folder" in capsys.readouterr().err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_the_earlier_results(here, monkeypatch, number):
    assert run(QUICK) == 0
    before = {path.name: path.read_bytes() for path in (here / "out").iterdir()}
    monkeypatch.setattr("probcdm.cli.results.write_summary", lambda *_: signal.raise_signal(number))
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        assert run(QUICK + " --overwrite --rule dina") == 130
    finally:
        signal.signal(signal.SIGINT, usual)
    assert {path.name: path.read_bytes() for path in (here / "out").iterdir()} == before


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize(("trouble", "late"), [(PermissionError, False), (KeyboardInterrupt, True)])
def test_old_and_new_results_never_mix(tmp_path, monkeypatch, trouble, late):
    """Each rename in turn is blocked, or is followed at once by Ctrl-C."""
    names, rename, out = ["mastery.csv", "items.csv", "report.html", "summary.json"], os.replace, tmp_path
    before = dict.fromkeys(["mastery.csv", "report.html", "summary.json"], b"old")
    for name in before:
        (out / name).write_bytes(b"old")

    def replace(source, target):
        failing = next(count) == failure
        if late or not failing:
            rename(source, target)
        showing = {name: text for name, text in contents(out).items() if name in names}  # what a kill would leave
        assert len(set(showing.values())) <= 1 and ("summary.json" not in showing or len(showing) == 3)
        if failing:
            raise trouble

    monkeypatch.setattr(os, "replace", replace)
    for failure in range(10):  # noqa: B007
        count = itertools.count()
        try:
            with Folder(Namespace(out=out, no_report=True, overwrite=True), names).drafts() as drafts:
                for draft in drafts.values():
                    draft.write_bytes(b"new")
            break
        except trouble:
            assert contents(out) == before and len(os.listdir(out)) == 3
    assert failure >= 3 and contents(out) == dict.fromkeys(["mastery.csv", "items.csv", "summary.json"], b"new")


def test_private_results_at_home(here, monkeypatch, capsys):
    monkeypatch.setenv("HOME", str(here))
    assert run(QUICK + " --out=~/out") == 0
    for path in (here / "out").iterdir():
        path.chmod(0o600)
    assert run(QUICK + " --out=~/out") == 1 and "already holds" in capsys.readouterr().err
    assert run(QUICK + " --out=~/out --overwrite") == 0
    assert {path.stat().st_mode & 0o777 for path in (here / "out").iterdir()} == {0o600}
    assert run("score ~/out responses.csv --out ~/scored --no-report") == 0 and not (here / "~").exists()
    shutil.copy("qmatrix.csv", "out/items.csv")
    assert run(QUICK + " --overwrite --qmatrix ~/out/items.csv") == 1 and "is an input" in capsys.readouterr().err


def test_text_stays_text_in_every_csv(here):
    for old, new in (("001,", "=1+1,"), ("002,", '"a,""b",'), ("north", "@SUM(A1)"), ("south", "-5"), (",i0,", ",+i,")):
        edit(here / "responses.csv", old, new)
    edit(here / "responses.csv", "room", "=room")
    edit(here / "qmatrix.csv", ",a,b,c\ni0", ",-a,b,c\n+i")
    assert run(QUICK) == 0
    cells = {}
    for name in ("mastery", "students", "items"):
        cells[name] = {cell for row in csv.reader((here / f"out/{name}.csv").read_text().splitlines()) for cell in row}
        assert not cells[name] & {"=1+1", "@SUM(A1)", "+i", "-a", "=room"}
    assert cells["mastery"] & cells["students"] >= {"'=1+1", 'a,"b', "007", "'@SUM(A1)", "-5", "'=room", "'-a"}
    assert cells["items"] >= {"'+i", "'-a"}


def test_the_demo_runs_twice_but_spares_what_was_edited(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run("demo") == 0
    first = (tmp_path / "demo-output/mastery.csv").read_bytes()
    assert "Check its answer key" in (tmp_path / "demo-output/report.html").read_text(encoding="utf-8")
    assert run("demo") == 0 and (tmp_path / "demo-output/mastery.csv").read_bytes() == first
    edit(tmp_path / "demo-output/responses.csv", "S01", "mine")
    assert run("demo") == 1 and "already holds responses.csv." in capsys.readouterr().err


def test_ecpe_from_its_files(tmp_path):
    folder = shared("data/ecpe")
    line = ["fit", folder / "responses.csv", "--qmatrix", folder / "qmatrix.csv", "--no-prior", "--out", tmp_path]
    assert main(list(map(str, line))) == 0
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["log_likelihood"] == pytest.approx(-42739.71, abs=0.05)  # GDINA 2.11.0, monotone
    assert table(tmp_path / "mastery.csv").shape == (2922, 3)


def test_the_summary_has_the_verdict_and_neither_a_student_nor_a_path(tmp_path):
    assert main(["demo", "--out", str(tmp_path), "--per-class", "--quiet"]) == 0
    text = (tmp_path / "summary.json").read_text("utf-8")
    assert json.loads(text)["trust"] == "care" and "S22" not in text
    assert str(tmp_path) not in text + (tmp_path / "report.html").read_text("utf-8")
    assert "S01" in (tmp_path / "report-7A.html").read_text("utf-8") and '"S40"' not in (
        tmp_path / "report-7A.html"
    ).read_text("utf-8")
    line = [
        "fit",
        str(tmp_path / "responses.csv"),
        "-q",
        str(tmp_path / "qmatrix.csv"),
        "--engine",
        "em",
        "--no-report",
    ]
    table = pd.read_csv(tmp_path / "responses.csv")
    table.assign(**{"class": ["alone", *table["class"][1:]]}).to_csv(tmp_path / "responses.csv", index=False)
    assert main([*line, "--groups", "class", "--out", str(tmp_path), "--overwrite"]) == 0
    assert not (tmp_path / "model.nc").exists()
