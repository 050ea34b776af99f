"""Saved fits open whole, and a file that cannot is refused."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import arviz as az
import h5netcdf
import h5py
import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from conftest import ROOT, small_q
from matplotlib import pyplot

import probcdm as pc
from probcdm.inference import NUTS, SVI, Gibbs

matplotlib.use("Agg")
CHAIN = [("a", "b"), ("b", "c")]
FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("*.nc"))
SHORT = NUTS(chains=2, draws=8, max_draws=8, warmup=8, max_depth=2)
ANCHORS = pd.DataFrame({"item": "i0", "term": ["intercept", "a"], "estimate": [-1.0, 2.5]})
pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")


@pytest.fixture(scope="module")
def frame(small):
    frame = small.responses.to_frame().iloc[:60].rename(index="{:03}/é".format)
    return frame.assign(name="=1+1", school=["north", "south"] * 30, weight=np.linspace(0.5, 2, 60), age=9)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (pc.LCDM(small_q(), monotone=False), {"prior": False}),
        (pc.LCDM(small_q(), {"i3": "dina", "i5": pc.models.RRUM(strength=4)}, "loglinear"), {"engine": "em"}),
        (pc.LCDM(small_q(), anchors=ANCHORS), {"engine": "map", "weights": "weight", "groups": "school"}),
        (pc.LCDM(small_q(), "acdm", "higher-order", CHAIN), {"engine": SVI(20)}),
        (pc.LCDM(small_q(), structure="independent"), {"engine": Gibbs(sweeps=20, max_sweeps=20)}),
        (pc.LCDM(small_q()), {"engine": SHORT, "seed": None}),
        (pc.HierCDF(small_q(), CHAIN, pc.models.NCD(4, (3,))), {"engine": SVI(max_rounds=2)}),
        (pc.HierCDF(small_q(), CHAIN, "mf", pooling=False, penalty=0.1), {}),
        (pc.HierCDF(small_q()), {"engine": SHORT}),
        (pc.Baseline(small_q(), "ncd"), {"engine": SVI(max_rounds=2)}),
    ],
)
def test_a_loaded_fit_is_identical(frame, model, options, tmp_path):
    fit = pc.fit(model, frame, **options)
    fit.save(tmp_path / "fit.nc")
    loaded = pc.load(tmp_path / "fit.nc")
    for result in (
        lambda f: f.mastery(),
        lambda f: f.mastery(frame.iloc[:3]),
        lambda f: f.predict(f.data).to_frame(),
        lambda f: f.item_parameters(),
        lambda f: f.data.carried,
    ):
        pd.testing.assert_frame_equal(result(loaded), result(fit), check_exact=True)
    assert loaded.summary() == fit.summary()
    assert loaded.estimate.info == fit.estimate.info
    for group in ("draws", "stats", "spread"):
        torch.testing.assert_close(getattr(loaded.estimate, group), getattr(fit.estimate, group), rtol=0, atol=0)
    for name in ("weights", "groups"):
        np.testing.assert_array_equal(getattr(loaded.data, name), getattr(fit.data, name))
    assert (loaded.prior, loaded.seed, loaded.estimate.chains) == (fit.prior, fit.seed, fit.estimate.chains)
    assert list(loaded.estimate.history) == list(fit.estimate.history)
    assert set(az.from_netcdf(tmp_path / "fit.nc").posterior.data_vars) == set(fit.estimate.draws)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_a_fit_saved_by_an_earlier_release_opens(path):
    """The files are never remade: each stands for what users have on their disks."""
    fit, expected = pc.load(path), pd.read_csv(path.with_suffix(".csv"))
    np.testing.assert_allclose(fit.predict(expected), expected.iloc[:, -1], atol=1e-5)
    with h5py.File(path) as file:
        assert fit.converged is json.loads(file.attrs["declaration"])["engine"]["converged"]
    assert "converged" in fit.summary()


def test_every_earlier_release_has_its_files():
    assert [sum(path.stem.startswith(f"format{n}-") for path in FIXTURES) for n in (1, 2)] == [6, 9]


def test_arviz_plots_the_trace_of_a_saved_file(frame, tmp_path):
    fit = pc.fit(pc.LCDM(small_q(), "dina"), frame, SHORT)
    fit.estimate.stats["diverging"] = torch.arange(16) == 13
    fit.save(tmp_path / "fit.nc")
    opened = az.from_netcdf(tmp_path / "fit.nc")
    name = next(iter(fit.estimate.draws))
    trace = az.plot_trace(opened, var_names=[name])[0, 1]
    np.testing.assert_array_equal(trace.lines[0].get_ydata(), fit.estimate.draws[name][:8].flatten(1)[:, 0])
    assert [list(line.get_xdata()) for line in trace.lines if line.get_marker() == "|"] == [[5]]
    pyplot.close("all")
    with xr.open_dataset(tmp_path / "fit.nc", group="posterior") as posterior:
        assert {name: list(index) for name, index in posterior.indexes.items()} == {
            "chain": [0, 1],
            "draw": [*range(8)],
        }


@pytest.fixture
def saved(small, tmp_path):
    fit = pc.fit(pc.LCDM(small_q()), small.responses, "em")
    fit.save(tmp_path / "fit.nc")
    return fit, tmp_path / "fit.nc"


@pytest.mark.parametrize("damage", ["empty", "text", "cut", "altered", "foreign"])
def test_a_damaged_file_is_refused(saved, damage):
    fit, path = saved
    whole, value = path.read_bytes(), fit.estimate.draws["lcdm_success"].numpy().tobytes()[:8]
    contents = {"text": b"a,b\n1,2\n", "cut": whole[: len(whole) // 2], "altered": whole.replace(value, bytes(8))}
    path.write_bytes(contents.get(damage, b""))
    if damage == "foreign":
        h5netcdf.File(path, "w").close()
    with pytest.raises(pc.DataError, match="damaged, or is not a fit"):
        pc.load(path)


def test_a_newer_file_asks_for_an_upgrade(saved):
    with h5py.File(saved[1], "r+") as file:
        file.attrs["probcdm_format"] = 99
    with pytest.raises(pc.DataError, match="Upgrade probcdm"):
        pc.load(saved[1])


@pytest.mark.parametrize("step", [(h5netcdf.Group, "create_variable"), (os, "replace")], ids=["early", "late"])
def test_an_interrupted_save_keeps_the_old_file(saved, monkeypatch, step):
    fit, path = saved
    before = path.read_bytes()

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(*step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def apart(code, *arguments):
    """What the code prints in a process of its own, where a crash or a hang fails one test."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=120, cwd=ROOT).stdout.split()


def test_damage_anywhere_is_refused_or_harmless(saved):
    code = """
        import pathlib, sys, numpy as np, probcdm as pc
        path, random = pathlib.Path(sys.argv[1]), np.random.default_rng(0)
        whole, mastery = path.read_bytes(), pc.load(path).mastery()
        heap = whole.index(b"GCOL")
        starts = [*range(0, 96, 8), *range(heap, heap + 64, 4), *range(heap, heap + 4096, 256)]
        starts += list(random.integers(len(whole) - 64, size=20))
        blots = [(at, blot) for at in starts for blot in (bytes(64), b"\\xff" * 4, random.bytes(1))]
        copies = [whole[:at] + blot + whole[at + len(blot) :] for at, blot in blots]
        for content in [pathlib.Path(sys.argv[2]).read_bytes(), *copies]:
            path.write_bytes(content)
            try:
                print(pc.load(path).mastery().equals(mastery))
            except pc.DataError as error:
                print("refused" if "is damaged" in str(error) else error)
    """
    outcomes = apart(code, saved[1], Path(__file__).with_name("damaged.nc"))
    assert outcomes[0] == "refused" and set(outcomes) == {"refused", "True"}


def test_a_failed_write_names_the_file_and_keeps_the_old_one(saved):
    pytest.importorskip("resource")
    code = """
        import errno, os, resource, sys, h5netcdf, probcdm as pc
        fit, size = pc.load(sys.argv[1]), os.path.getsize(sys.argv[1])
        for limit in (0, 3000, size // 2, size - 1):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, size))
            try:
                fit.save(sys.argv[1])
            except OSError as error:
                print(error.errno == errno.EFBIG and error.filename == sys.argv[1])
    """
    path, before = saved[1], saved[1].read_bytes()
    assert apart(code, path) == ["True"] * 4
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]


def test_a_locked_file_opens(saved):
    fcntl, (fit, path) = pytest.importorskip("fcntl"), saved
    with path.open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)  # as HDF5 does in a program that may write
        assert pc.load(path).mastery().equals(fit.mastery())


def test_an_unreadable_file_is_not_called_damaged(saved, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(Path, "read_bytes", refuse)  # a mode would not stop root
    with pytest.raises(pc.DataError, match=r"fit\.nc cannot be read: Permission denied"):
        pc.load(saved[1])
