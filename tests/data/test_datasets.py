"""Public data sets, against the CSV copies in the shared folder."""

import numpy as np
import pytest
from conftest import dataset, shared

import probcdm as pc

SIZES = {"dtmr": (990, 27, 4), "ecpe": (2922, 28, 3), "fraction": (536, 20, 8), "mcmi": (1208, 44, 4)}
SIZES |= {"mdm": (142, 4, 1), "timss07": (698, 25, 3)}


@pytest.mark.parametrize("name", SIZES)
def test_a_set_equals_its_csv_copy(name):
    loaded = dataset(name)
    assert (len(loaded.responses), *loaded.qmatrix.shape) == SIZES[name]
    copy = pc.read_responses(shared(f"data/{name}/responses.csv")).aligned(loaded.qmatrix.items)
    np.testing.assert_array_equal(copy.to_frame(), loaded.responses.aligned(loaded.qmatrix.items).to_frame())
    assert pc.read_qmatrix(shared(f"data/{name}/qmatrix.csv")).to_frame().equals(loaded.qmatrix.to_frame())


def test_junyi():
    junyi = dataset("junyi")
    assert (len(junyi.responses), *junyi.qmatrix.shape, len(junyi.hierarchy.edges)) == (10_000, 734, 734, 923)
    assert junyi.hierarchy == pc.read_hierarchy(shared("data/junyi/hierarchy.csv"))
    assert junyi.test.n_answers == pc.read_responses(shared("data/junyi/test.csv")).n_answers


def test_credit_and_terms_are_shown(capsys):
    dataset("mdm")
    pc.datasets.load("mdm")
    shown = capsys.readouterr().err
    assert "Macready" in shown and "MIT" in shown


def test_an_unknown_name():
    with pytest.raises(pc.DataError, match="meant to be 'ecpe'"):
        pc.datasets.load("ecpee")


def test_a_damaged_cache_is_not_used(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError

    (tmp_path / "mdm_data.rda").write_bytes(b"damaged")
    monkeypatch.setenv("PROBCDM_DATA", str(tmp_path))
    monkeypatch.setattr("pooch.core.choose_downloader", lambda *_, **__: offline)
    with pytest.raises(pc.DataError, match=r"Could not download .*mdm_data\.rda.*PROBCDM_DATA"):
        pc.datasets.load("mdm", quiet=True)
