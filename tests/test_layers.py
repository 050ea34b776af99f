"""Imports point one way, and costly libraries load only where they are needed."""

import ast
import subprocess
import sys

import networkx as nx
import pytest
from conftest import ROOT

LAYERS = """errors settings files fingerprint progress numerics runtime data program marginal models inference
parallel result fitting choosing scenario simulation planning evaluation adaptive reporting cli""".split()  # noqa: SIM905
UNSEEN = {"numerics": {"data"}, "marginal": {"data"}, "inference": {"data", "marginal", "models"}}
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("probcdm/**/*.py")
}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    barred = set(LAYERS[LAYERS.index(layer) + 1 :]) | UNSEEN.get(layer, set())
    files = [*ROOT.glob(f"probcdm/{layer}.py"), *ROOT.glob(f"probcdm/{layer}/**/*.py")]
    uses = {(path.name, name.split(".")[1]) for path in files for name in imported(path) if name.startswith("probcdm.")}
    assert files
    assert not {use for use in uses if use[1] in barred}


def test_every_module_has_a_layer():
    assert {name.split(".")[1] for name in MODULES if "." in name} == {*LAYERS, "_version", "__main__"}


def test_no_files_import_each_other_in_a_circle():
    """Imports in functions and for type checkers count too."""
    graph = nx.DiGraph()
    for module, path in MODULES.items():
        homes = (name if name in MODULES else name.rpartition(".")[0] for name in imported(path))
        graph.add_edges_from((module, home) for home in homes if home in MODULES and home != module)
    assert len(graph) > 100
    assert next(nx.simple_cycles(graph), None) is None


def test_no_problem_is_untyped():
    assert not [name for name, path in MODULES.items() if "problem: Any" in path.read_text("utf-8")]


def test_a_fit_loads_no_costly_library():
    code = (
        "import sys, probcdm as pc; assert 'torch' not in sys.modules;"
        "m = pc.LCDM([[1, 0], [0, 1], [1, 1]] * 3); pc.fit(m, pc.simulate(m).responses).summary();"
        "print(*{'arviz', 'pgmpy', 'matplotlib', 'sympy', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == ""
