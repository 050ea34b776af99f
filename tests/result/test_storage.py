"""Saved fits open whole, and a file that cannot is refused."""

from pathlib import Path

import arviz as az
import h5netcdf
import h5py
import numpy as np
import pandas as pd
import pytest
from conftest import small_q

import probcdm as pc
from probcdm.inference import NUTS, SVI, Gibbs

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
    assert set(loaded.estimate.stats) == set(fit.estimate.stats)
    assert set(az.from_netcdf(tmp_path / "fit.nc").posterior.data_vars) == set(fit.estimate.draws)


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_a_fit_saved_by_an_earlier_release_opens(path):
    """The files are never remade: each stands for what users have on their disks."""
    fit, expected = pc.load(path), pd.read_csv(path.with_suffix(".csv"))
    np.testing.assert_allclose(fit.predict(expected), expected["probability"], atol=1e-5)
    assert "converged" in fit.summary()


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


def test_an_interrupted_save_keeps_the_old_file(saved, monkeypatch):
    fit, path = saved
    before = path.read_bytes()

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(h5netcdf.Group, "create_variable", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
