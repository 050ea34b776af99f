"""Imports point one way, and costly libraries load only where they are needed."""

import ast
import subprocess
import sys

import pytest
from conftest import ROOT

LAYERS = [
    "errors",
    "files",
    "fingerprint",
    "runtime",
    "data",
    "numerics",
    "models",
    "inference",
    "parallel",
    "result",
    "fitting",
    "simulation",
    "evaluation",
    "reporting",
    "cli",
]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_one_way(layer):
    barred = set(LAYERS[LAYERS.index(layer) + 1 :]) | ({"models", "data"} if layer == "inference" else set())
    files = [*ROOT.glob(f"probcdm/{layer}.py"), *ROOT.glob(f"probcdm/{layer}/**/*.py")]
    uses = {(path.name, name.split(".")[1]) for path in files for name in imported(path) if name.startswith("probcdm.")}
    assert files
    assert not {use for use in uses if use[1] in barred}


def test_a_fit_loads_no_costly_library():
    code = (
        "import sys, probcdm as pc; assert 'torch' not in sys.modules;"
        "m = pc.LCDM([[1, 0], [0, 1], [1, 1]] * 3); pc.fit(m, pc.simulate(m).responses).summary();"
        "print(*{'arviz', 'pgmpy', 'matplotlib', 'sympy', 'scipy.stats'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.strip() == ""
