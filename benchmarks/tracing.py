"""Tracing on published splits: new students' next answers, beside pyBKT where its C++ build is installed.

    python benchmarks/tracing.py [FOLDER ...]

A FOLDER holds a log as Gervet et al. (2020) prepared it: q_mat.npz, and preprocessed_data_train.csv and _test.csv. With
no folder, it times simulated logs at one size and at ten times that.
"""

import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
from measure import fresh_seed, measure
from scipy import sparse

import probcdm as pc
from probcdm import evaluation as ev

MODELS = {
    "full": pc.Tracing,
    "classic": pc.Tracing.classic,
    "classic with forgetting": partial(pc.Tracing.classic, forgetting=True),
}


def streaks(fit, log):
    """After five right on an attribute, the share that are "not yet"; and after five wrong, the share "mastered"."""
    data = fit.responses(log)
    attempts, order = data.log(), np.argsort(data.log().rank, kind="stable")
    answer, attribute = sparse.csr_array(fit.model.qmatrix.matrix)[attempts.item[order]].nonzero()
    table = pd.DataFrame(
        {"student": attempts.student[order][answer], "k": attribute, "y": attempts.right[order][answer]}
    )
    last = table.groupby(["student", "k"]).tail(5).groupby(["student", "k"])["y"].agg(["sum", "size"]).reset_index()
    last = last[last["size"] == 5]
    percent = np.rint(100 * fit.mastery(data).to_numpy()[last["student"], last["k"]])
    right, wrong = percent[last["sum"] == 5], percent[last["sum"] == 0]
    return {
        "not_yet": (right <= 30).mean(),
        "of_right": len(right),
        "mastered": (wrong >= 70).mean(),
        "of_wrong": len(wrong),
    }


def pybkt(train, test, forgets, **settings):
    from pyBKT.models import Model

    def named(log):
        return log.assign(order_id=np.arange(len(log)), skill_name=log["skill_id"].astype(str))

    model, train, test = Model(seed=0, **settings), named(train), named(test)
    seconds = measure(lambda: model.fit(data=train.copy(), forgets=forgets)).seconds
    found = model.predict(data=test)
    return {"auc": ev.auc(found["correct"], found["correct_predictions"].fillna(0.5).clip(0, 1)), "seconds": seconds}


def published(folder):
    train, test = (pd.read_csv(folder / f"preprocessed_data_{part}.csv", sep="\t") for part in ("train", "test"))
    q = pd.DataFrame(sparse.load_npz(folder / "q_mat.npz").toarray().astype(int))
    q, whole, rows = pc.read_qmatrix(q.loc[:, q.any()].add_prefix("s")), pd.concat([train, test]), {}
    # pyBKT has one skill for each item, which stands for its combination of attributes.
    skills = pc.read_qmatrix(pd.get_dummies(whole.groupby("item_id")["skill_id"].first(), dtype=int).add_prefix("s"))
    data = pc.read_responses(train)
    for name, declare in MODELS.items():
        model = declare(q if name == "full" else skills)
        pc.fit(model, data.take(np.arange(5)))  # compiles the filter, once on each machine
        seconds, _, fit = measure(partial(pc.fit, model, data), 3, 6)
        scores = ev.prediction_scores(fit, test, baselines=False).loc["model", ["auc", "calibration_error"]]
        rows[name] = {**scores, "seconds": seconds, **streaks(fit, whole)}
    if find_spec("pyBKT"):
        rows |= {"pyBKT": pybkt(train, test, False), "pyBKT with forgetting": pybkt(train, test, True)}
        rows["pyBKT from one start"] = pybkt(train, test, False, num_fits=1)
    print(folder.name, pd.DataFrame(rows).T.round(4).to_string(), sep="\n")


def growth(seed):
    random, q = np.random.default_rng(seed), np.eye(20, dtype=int).repeat(10, 0)
    model = pc.Tracing(pd.DataFrame(q, [f"i{j}" for j in range(200)], [f"a{k}" for k in range(20)]))
    pc.fit(model, pc.simulate(model, 5).responses)
    for name, lengths in {
        "500 logs of 200": [200] * 500,
        "5,000 logs of 200": [200] * 5000,
        "500 logs of 2,000": [2000] * 500,
        "500 logs of 200, and 3 of 300,000": [200] * 500 + [300_000] * 3,
    }.items():
        student = np.arange(len(lengths)).repeat(lengths)
        log = pd.DataFrame({"student": student, "item": model.qmatrix.items[random.integers(200, size=len(student))]})
        data = pc.simulate(model, pc.read_responses(log.assign(score=1)), seed).responses
        seconds, megabytes, _ = measure(partial(pc.fit, model, data))
        print(f"{name}: {seconds:.1f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        published(Path(folder))
    if not sys.argv[1:]:
        growth(fresh_seed())
