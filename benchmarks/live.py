"""Live use: one answer and the next item, adaptive tests on sim_bank, and warm refits.

python benchmarks/live.py [steps] [bank] [warm] [--data FOLDER]
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from measure import fresh_seed, measure, practice, simulated

import probcdm as pc
from probcdm import evaluation as ev


def step(state, item, score):
    (state := state.answer(item, score)).next_item()
    return state


def session(fit, students=10):
    """Median milliseconds for an answer and the next item, and the mean gap from the batch's mastery."""
    scorer, times, gaps = fit.scorer(), [], []
    for n in range(students):
        one, state = fit.data.take(np.array([n])), scorer.start()
        for _, item, score in fit.model.to_long(one).itertuples(index=False):
            seconds, _, state = measure(partial(step, state, item, score), memory=False)
            times.append(seconds)
        gaps.append(abs(state.mastery() - fit.mastery(one).iloc[0]).mean())
    return {"ms": 1000 * np.median(times), "gap": np.mean(gaps)}


def sim_bank(folder):
    answers, truth = (pd.read_csv(folder / "sim_bank" / f"{name}.csv", index_col=0) for name in ("responses", "truth"))
    return pc.fit(pc.LCDM(folder / "sim_bank" / "qmatrix.csv"), answers, "em"), answers, truth


def steps(folder, seed):
    (log, q, edges), junyi = practice(seed), pc.datasets.load("junyi", quiet=True)
    models = {
        "tracing": pc.Tracing(q, edges),
        "network": pc.LCDM(q, "lcdm", "network", edges),
        "HierCDF": pc.HierCDF(q, edges),
    }
    rows = {"sim_bank": session(sim_bank(folder)[0])} | {
        name: session(pc.fit(own, log)) for name, own in models.items()
    }
    network = pc.LCDM(junyi.qmatrix, structure="network", hierarchy=junyi.hierarchy)
    return rows | {"Junyi's network": session(pc.fit(network, junyi.responses.take(np.arange(500))))}


def bank(folder, seed):
    (fit, answers, truth), rows, random = sim_bank(folder), {}, np.random.default_rng(seed)
    others = pc.simulate(fit, 5000, seed)

    def right(form):
        return ((fit.mastery(others.responses.to_frame()[form]) > 0.5) == others.mastery).all(axis=1).mean()

    for length in (5, 10, 20):
        free, capped = (pc.AdaptiveTest(fit, length, exposure=cap).simulate(answers, truth) for cap in (None, 0.3))
        rows[length] = {"right": free.accuracy, "capped": capped.accuracy, "exposure": capped.exposure.max()}
        randoms = [right(random.choice(answers.columns, length, replace=False)) for _ in range(100)]
        rows[length] |= {"form": right(pc.assemble(fit, length)), "best random form": max(randoms)}
    return rows


def refit(declare, q, log, seed):
    """The earlier fit lacks a twentieth of the students and of the items. A tenth of all answers are held out."""
    random, q = np.random.default_rng(seed), q.to_frame()
    hidden, old = random.random(len(log)) < 0.1, q[random.random(len(q)) > 0.05]
    train, test = log[~hidden], log[hidden & log["student"].isin(log["student"][~hidden])]
    earlier = pc.fit(declare(old), train[train["item"].isin(old.index) & (train["student"] % 20 > 0)])
    model, found = declare(q), {}
    data = pc.read_responses(train).aligned(model.qmatrix.by_item.items)
    for name, start in {"cold": None, "warm": earlier}.items():
        seconds, _, fit = measure(partial(pc.fit, model, data, start=start), 3)
        found |= {name: seconds, f"{name} log loss": ev.log_loss(test["score"], fit.predict(test))}
    return found | {"faster": found["cold"] / found["warm"]}


def warm(folder, seed):
    (log, q, edges), (test, small) = practice(seed), simulated(5000, 60, 6, seed)
    cases = {
        "LCDM": (pc.LCDM, small, test.to_long()),
        "network": (partial(pc.LCDM, structure="network", hierarchy=edges), q, log),
    }
    cases |= {kind.__name__: (partial(kind, hierarchy=edges), q, log) for kind in (pc.Tracing, pc.HierCDF)}
    return {name: refit(*case, seed) for name, case in cases.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    args, seed, parts = parser.parse_args(), fresh_seed(), {"steps": steps, "bank": bank, "warm": warm}
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for name in args.parts or parts:
        print(pd.DataFrame(parts[name](args.data, seed)).T.to_string(float_format="{:.4g}".format), flush=True)
