"""Every example in the README, the manual and the docstrings runs."""

import doctest
import importlib
import pkgutil
import re
import shlex
import shutil

import matplotlib
import pytest
from conftest import ROOT, dataset

import probcdm
from probcdm.cli import main

matplotlib.use("Agg")
EXAMPLE = re.compile(r"^```(python|bash)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if EXAMPLE.search(page.read_text("utf-8"))
]
pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    assert main(["demo", "--out", str(folder)]) == 0
    return folder


def test_the_examples_are_found():
    assert {"README.md", "results.md", "command-line.md"} <= {page.name for page in PAGES}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs(page, demo, tmp_path, monkeypatch):
    text, names = page.read_text("utf-8"), {}
    for name in re.findall(r'datasets\.load\("(\w+)"', text):
        dataset(name)
    for name in ("responses.csv", "qmatrix.csv", "hierarchy.csv"):
        shutil.copy(demo / name, tmp_path)
    monkeypatch.chdir(tmp_path)
    for language, code in EXAMPLE.findall(text):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("probcdm "):
                assert main(shlex.split(line, comments=True)[1:]) == 0, line


def test_docstring_examples_run():
    names = [module.name for module in pkgutil.walk_packages(probcdm.__path__, "probcdm.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names if not name.endswith("__main__")]
    assert sum(result.attempted for result in results) > 5
    assert not any(result.failed for result in results)
