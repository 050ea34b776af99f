"""Studies give the same results in one process, in several, and on a cluster that loses a worker."""

import json
import os
import subprocess
import sys
from functools import cache, partial, update_wrapper
from types import ModuleType

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT, small_q

import probcdm as pc


def experiment(marker=None):
    def run(seed):
        if marker and seed == 2 and not marker.exists():
            marker.touch()
            os._exit(1)  # the worker dies in the middle of this run
        model = pc.LCDM([[1, 0], [0, 1], [1, 1]] * 3)
        fit = pc.fit(model, pc.simulate(model, 300, seed).responses, "pso-em", seed=seed)
        return {"log_likelihood": fit.log_likelihood, "shares": fit.class_probabilities().to_numpy()}

    return run


@pytest.fixture(scope="module")
def serial():
    return pc.study(experiment(), 5, jobs=1)


def test_processes_give_the_same_results(serial):
    assert serial["log_likelihood"].is_unique
    pd.testing.assert_frame_equal(pc.study(experiment(), 5, jobs=2), serial, check_exact=True)
    assert os.getpid() not in set(pc.study(lambda seed: {"process": os.getpid()}, 2, jobs=2)["process"])


@pytest.mark.slow
def test_a_cluster_survives_the_loss_of_a_worker(serial, tmp_path):
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None, memory_limit=0)
    with cluster, distributed.Client(cluster), joblib.parallel_config(backend="dask"):
        found = pc.study(experiment(tmp_path / "died"), 5)
    assert (tmp_path / "died").exists()
    pd.testing.assert_frame_equal(found, serial, check_exact=True)


def test_a_study_resumes(tmp_path):
    ran = []

    def run(seed):
        ran.append(seed)
        if ran == [0, 1, 2]:
            raise KeyboardInterrupt
        return {"square": seed**2}

    with pytest.raises(KeyboardInterrupt):
        pc.study(run, 4, jobs=1, resume=tmp_path)
    assert list(pc.study(run, 4, jobs=1, resume=tmp_path)["square"]) == [0, 1, 4, 9]
    assert ran == [0, 1, 2, 2, 3]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def echo(seed, setting=None):
    return {"seed": seed}  # the results cannot tell two settings apart


def enclosing(setting):
    return lambda seed: echo(seed, setting)


def written(source, **names):
    exec(source, names)
    return names["run"]


def module(**names):
    made = ModuleType("settings")
    vars(made).update(names)
    return made


class Experiment:
    def __init__(self, setting):
        self.setting = setting

    def __call__(self, seed):
        return echo(seed, self.setting)


FUNCTIONS = {
    "code": (lambda n: written(f"run = lambda seed: dict(x=seed // {n}00)"), "the code"),
    "default": (lambda n: lambda seed, setting=n: echo(seed, setting), "the defaults"),
    "keyword": (lambda n: partial(echo, setting=n), "the argument 'setting'"),
    "argument": (lambda n: partial(lambda setting, seed: echo(seed), n), "the arguments"),
    "closure": (enclosing, "the value of 'setting'"),
    "global": (lambda n: written("run = lambda seed: dict(x=[0 * N for _ in 'a'])", N=n), "the value of 'N'"),
    "helper": (lambda n: written("f = lambda: 0 * N\nrun = lambda seed: dict(x=f())", N=n), "the value of 'f'"),
    "module": (lambda n: written("run = lambda seed: dict(x=0 * my.N)", my=module(N=n)), "the value of 'my.N'"),
    "class": (lambda n: enclosing(written(f"class run:\n def f(self): return {n}", __name__="mine")), "'setting'"),
    "cached": (lambda n: cache(enclosing(n)), "the state"),
    "decorated": (lambda n: torch.no_grad()(enclosing(n)), "the value of"),
    "renamed": (lambda n: enclosing(update_wrapper(partial(echo, setting=n), echo)), "'setting'"),
    "object": (Experiment, "the state"),
    "method": (lambda n: Experiment(n).__call__, "the state"),
    "array": (lambda n: enclosing(np.arange(5000) == 2000 + n), "'setting'"),
    "tensor": (lambda n: enclosing(torch.tensor([n])), "'setting'"),
    "table": (lambda n: enclosing(small_q().rename(index={"i0": f"item {n}"})), "'setting'"),
    "model": (lambda n: enclosing(pc.LCDM(small_q(), pc.models.RRUM(strength=2 + n))), "'setting'"),
    "hierarchy": (lambda n: enclosing(pc.HierCDF(small_q(), [("a", "abc"[n])])), "'setting'"),
}


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_another_function_is_refused_and_an_equal_one_resumes(kind, tmp_path):
    make, cause = FUNCTIONS[kind]
    pc.study(make(1), 2, jobs=1, resume=tmp_path)
    (tmp_path / "seed-0.json").write_text('{"kept": 7}')
    before = contents(tmp_path)
    for seeds in (3, [8]):
        with pytest.raises(pc.DataError, match=f"another function, which differs in .*{cause}"):
            pc.study(make(2), seeds, jobs=1, resume=tmp_path)
    assert contents(tmp_path) == before
    assert pc.study(make(1), 3, jobs=1, resume=tmp_path)["kept"][0] == 7


@pytest.mark.slow
def test_a_study_resumes_in_a_new_process(tmp_path):
    script = """
import sys, threading, torch, probcdm as pc
model = pc.LCDM([[1, 0], [0, 1], [1, 1]] * 3, hierarchy=[(0, 1)])
data, names, shift, lock = pc.simulate(model, 50).responses, {"x", "y", "z"}, torch.ones(2), threading.Lock()
def run(seed):
    print(seed)
    with lock:
        return {"x": pc.fit(model, data, "em").log_likelihood + len(names) + shift.sum(), "y": "a" in {"a", "b", "c"}}
if sys.argv[2] == "2":
    pc.fit(model, data, "map").summary()  # fills the caches
pc.study(run, int(sys.argv[2]), jobs=1, resume=sys.argv[1])
"""
    for seeds in (1, 2):
        command = [sys.executable, "-c", "\n" * seeds + script, tmp_path, str(seeds)]
        done = subprocess.run(command, capture_output=True, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": str(seeds)})
        assert (done.returncode, done.stdout.split()) == (0, [b"%d" % (seeds - 1)]), done.stderr.decode()


@pytest.mark.parametrize("record", [None, {"versions": "probcdm 0.0", "functions": [{}]}])
@pytest.mark.parametrize(("result", "repeats"), [(lambda seed: seed / 7, 5), (lambda seed: seed > 2, 9)])
def test_a_folder_from_another_release_is_checked_by_repeating_runs(tmp_path, record, result, repeats):
    for seed in range(9):
        (tmp_path / f"seed-{seed}.json").write_text(json.dumps({"x": result(seed), "none": np.nan}))
    if record:
        (tmp_path / "study.json").write_text(json.dumps(record))
    before, ran = contents(tmp_path), []

    def run(seed):
        ran.append(seed)
        return {"x": result(seed), "none": np.nan}

    with pytest.raises(pc.DataError, match="seed 5 now gives another 'x'"):
        pc.study(lambda seed: {"x": 9 if seed == 5 else result(seed), "none": np.nan}, 10, jobs=1, resume=tmp_path)
    assert contents(tmp_path) == before
    for seeds in (10, 11):
        assert list(pc.study(run, seeds, jobs=1, resume=tmp_path)["x"]) == [result(seed) for seed in range(seeds)]
    assert ran[repeats:] == [9, 10]


def test_a_folder_without_runs_takes_a_mended_function(tmp_path):
    with pytest.raises(ZeroDivisionError):
        pc.study(lambda seed: {"x": 1 / seed}, 2, jobs=1, resume=tmp_path)
    assert list(pc.study(lambda seed: {"x": 1 / (1 + seed)}, 2, jobs=1, resume=tmp_path)["x"]) == [1, 0.5]


def test_a_damaged_run_is_named(tmp_path):
    (tmp_path / "seed-1.json").write_text('{"x": ')
    with pytest.raises(pc.DataError, match=r"seed-1\.json is damaged"):
        pc.study(echo, 2, resume=tmp_path)
    with pytest.raises(pc.DataError, match="is a file"):
        pc.study(echo, 2, resume=tmp_path / "seed-1.json")


def test_a_partitioned_log_scores_as_a_whole(small, tmp_path):
    log = small.responses.to_long().astype({"student": str})
    for number, part in log.groupby(log.index // 2400):
        part.to_csv(tmp_path / f"{number}.csv", index=False)
    parts = sorted(tmp_path.iterdir())
    pd.testing.assert_frame_equal(pc.score_parts(small.truth, parts, jobs=2), small.truth.mastery(log))
    with pytest.raises(pc.DataError, match="more than one part"):
        pc.score_parts(small.truth, [log[:6], log[6:12]])
