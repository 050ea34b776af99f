"""Shared data for the tests: public sets read in place or downloaded, and a small simulated test."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import probcdm as pc

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"

torch.set_num_threads(1)  # the tests run in parallel processes
if (SHARED / "data" / "upstream").is_dir():
    os.environ.setdefault("PROBCDM_DATA", str(SHARED / "data" / "upstream"))


def mostly_slow(cases, *quick):
    """These cases as parameters, all but the quick ones marked slow."""
    return [pytest.param(case, marks=[pytest.mark.slow] * (case not in quick)) for case in cases]


def shared(path):
    """A file of the shared folder, or a skip."""
    if not (SHARED / path).exists():
        pytest.skip(f"needs {path} in a folder called shared beside the checkout")
    return SHARED / path


def dataset(name):
    """A public data set, or a skip."""
    try:
        return pc.datasets.load(name, quiet=True)
    except pc.DataError:
        pytest.skip(f"{name} is not cached and could not be downloaded")


def small_q(repeats=2):
    """Three attributes a, b and c, and six kinds of item."""
    rows = np.tile([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 1, 1]], (repeats, 1))
    return pd.DataFrame(rows, [f"i{j}" for j in range(len(rows))], ["a", "b", "c"])


@pytest.fixture(scope="session")
def ecpe():
    return dataset("ecpe")


@pytest.fixture(scope="session")
def small():
    """A simulation of 600 students on ``small_q()``."""
    return pc.simulate(pc.LCDM(small_q()), 600, seed=1)
