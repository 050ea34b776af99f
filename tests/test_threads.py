"""Work in several threads gives what it gives alone, and leaves the process as it was."""

import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pyro
import pytest
import torch
from conftest import small_q
from pyro.poutine.runtime import _PYRO_STACK

import probcdm as pc
from probcdm.inference import SVI

CHAIN = [("a", "b"), ("b", "c")]
pytestmark = pytest.mark.filterwarnings("ignore::probcdm.ConvergenceWarning")


def state():
    flags = pyro.poutine.is_validation_enabled(), torch.distributions.Distribution._validate_args
    return (
        torch.get_rng_state().tolist(),
        list(pyro.get_param_store()),
        list(_PYRO_STACK),
        flags,
        torch.get_num_threads(),
    )


def run(seed):
    model, engine = (
        (pc.LCDM(small_q()), pc.inference.EM(4)) if seed % 2 else (pc.HierCDF(small_q(), CHAIN), SVI(max_rounds=2))
    )
    fit = pc.fit(model, pc.simulate(model, 80, seed).responses, engine, seed=seed)
    return {"total": fit.mastery().sum(axis=None) + (fit.aic if seed % 2 else 0)}


def test_threads_change_no_result(small):
    fit = pc.fit(pc.HierCDF(small_q(), CHAIN), small.responses.take(np.arange(50)), SVI(max_rounds=2))
    others = [small.responses.take(np.arange(50 + 10 * n, 60 + 10 * n)) for n in range(6)]

    def task(n):
        return run(n), fit.mastery(others[n]).to_numpy().tolist(), fit.mastery_sd(others[n]).to_numpy().tolist()

    before, interval = state(), sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(3) as pool:
            together = list(pool.map(task, range(6), timeout=120))
    finally:
        sys.setswitchinterval(interval)
    assert state() == before
    assert together == [task(n) for n in range(6)]


def test_a_dask_worker_with_two_threads():
    distributed = pytest.importorskip("distributed")
    before = state()
    options = {"processes": False, "n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with distributed.Client(**options), joblib.parallel_config(backend="dask"):
        together = pc.study(run, 6)
    assert state() == before
    assert together.equals(pc.study(run, 6, jobs=1))
