"""Studies give the same results in one process, in several, and on a cluster that loses a worker."""

import os

import joblib
import pandas as pd
import pytest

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


def test_a_partitioned_log_scores_as_a_whole(small, tmp_path):
    log = small.responses.to_long().astype({"student": str})
    for number, part in log.groupby(log.index // 2400):
        part.to_csv(tmp_path / f"{number}.csv", index=False)
    parts = sorted(tmp_path.iterdir())
    pd.testing.assert_frame_equal(pc.score_parts(small.truth, parts, jobs=2), small.truth.mastery(log))
    with pytest.raises(pc.DataError, match="more than one part"):
        pc.score_parts(small.truth, [log[:6], log[6:12]])
