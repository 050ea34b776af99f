"""The scripts in models/ and inference/, and the notebooks, at a small size."""

import runpy

import nbclient
import nbformat
import pytest
from conftest import ROOT, dataset, shared
from scipy import stats

pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")


def main(script):
    return runpy.run_path(str(ROOT / script))["main"]


@pytest.mark.parametrize(
    ("script", "best"), [("custom_hierarchy", "declared"), ("custom_rule", "power"), ("custom_structure", "together")]
)
def test_a_custom_declaration_wins(script, best):
    assert main(f"models/{script}.py")(600)["bic"].idxmin() == best


def test_an_adaptive_session():
    assert main("models/adaptive_session.py")(600).round().tolist() == [1, 1, 0]


def test_a_custom_interaction_predicts():
    auc = main("models/custom_interaction.py")(600)["auc"]
    assert auc["model"] > auc["2PL"]


def test_a_custom_engine_fits_both_models():
    assert (main("inference/custom_engine.py")(300, 120)["log_loss"] < 0.56).all()


@pytest.mark.slow
def test_the_pso_study(tmp_path):
    table = main("inference/pso_paper.py")(["--runs=1", "--jobs=1", f"--out={tmp_path}"])
    assert table.loc["our swarm", ("class", "rmse")] < 0.03
    assert (tmp_path / "figure2.png").exists()


@pytest.mark.slow
def test_the_hiercdf_study(tmp_path):
    dataset("junyi")
    tables = main("inference/hiercdf_paper.py")(["--attributes=10", "--students=600", f"--out={tmp_path}"])
    auc = tables["table3"]["auc"]
    assert auc.between(max(0.6, auc["item means"] - 0.02), 1).all() and auc.nunique() > 10
    assert {path.name for path in tmp_path.glob("*.png")} == {"figure4.png", "figure5.png", "figure7.png"}


@pytest.mark.slow
def test_the_recovery_study():
    table = main("inference/hiercdf_recovery.py")(["--runs=1", "--students=200"])
    assert (table["HierCDF"] > table["subscores"]).all()


@pytest.mark.slow
def test_the_calibration_studies():
    run = main("inference/calibration.py")
    assert run(["intervals", "--runs=3", "--offline", "--jobs=1"])["coverage"].between(0.88, 1).all()
    counts = run(["ranks", "--runs=2", "--jobs=1"]).drop(columns="p_uniform")
    assert counts.sum(axis=1).eq(2).all()
    assert stats.chisquare(counts.sum()).pvalue > 0.001  # the ranks of all parameters together are uniform
    truth = f"--truth={shared('data/dtmr')}"
    assert 0.8 < run(["dtmr", truth])["coverage"]["item_parameter"] < 0.98
    losses = run(["classes", "--runs=1", truth])["log loss"]
    assert losses[25, "default"] < losses[25, "likelihood"]


@pytest.mark.slow
def test_the_local_maxima_study():
    dataset("fraction")
    table = main("inference/local_maxima.py")(["--runs=1", "--effort=0.01"])
    assert (table["swarm"] >= table["EM"] - 0.05).all()
    assert (table["swarm"] - table["EM"]).max() > 1


@pytest.mark.slow
def test_the_engines_side_by_side():
    dataset("ecpe")
    table = main("inference/engines.py")(["--students=300", "--draws=25"])
    assert len(table) == 6
    assert (table["largest gap"][["Gibbs", "SVI"]] < 0.15).all()
    modes = table["largest gap"][["MAP", "PSO-EM", "EM"]]
    assert modes.max() < 0.25 and modes.max() - modes.min() < 0.01


NOTEBOOKS = ["hierarchies", "engines", "posterior", "occasions", "practice", "survey"]


@pytest.mark.parametrize("name", NOTEBOOKS)
@pytest.mark.slow
def test_a_notebook_runs_and_is_stored_with_plots(name, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert any("image/png" in output.get("data", {}) for cell in code for output in cell.outputs)
    given = f"FOLDER = Path({str(shared('data/timss11_aut'))!r})" if name == "survey" else "STUDENTS, DRAWS = 400, 40"
    next(cell for cell in code if "parameters" in cell.metadata.get("tags", [])).source += f"\n{given}"
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
