"""Transition: its maxima beside those of the R package TDCM, and its cost as occasions and attributes grow.

python benchmarks/occasions.py [--data FOLDER]

The folder holds sim_occasions and probability, each with responses.csv and qmatrix.csv. Ours is timed from a table in
memory to the default fit by unconstrained maximum likelihood. TDCM 0.3.0's figures are of its default fits.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from measure import measure

import probcdm as pc

TDCM = {"sim_occasions": ("lcdm", -21369.718), "probability": ("dina", -2611.255)}


def maximum(frame, q, rule):
    return pc.fit(pc.Transition(q, rule, monotone=False), pc.read_responses(frame, occasion="time"), prior=False)


def maxima(folder):
    rows = {}
    for name, (rule, peer) in TDCM.items():
        frame, q = pd.read_csv(folder / name / "responses.csv"), pd.read_csv(folder / name / "qmatrix.csv", index_col=0)
        found = measure(partial(maximum, frame[frame["student"].duplicated(keep=False)], q, rule), 9)
        rows[name] = {"log_likelihood": found.result.log_likelihood, "TDCM": peer, "seconds": found.seconds}
    return pd.DataFrame.from_dict(rows, orient="index")


def cost(attributes, occasions, students):
    model = pc.Transition(np.tile(np.eye(attributes, dtype=int), (5, 1)))
    data = pc.simulate(model, students, occasions=occasions).responses
    default, likelihood = (measure(partial(pc.fit, model, data, prior=prior), 3) for prior in (True, False))
    step = measure(partial(likelihood.result.problem.expect, likelihood.result.estimate.draws), 50)
    row = {"attributes": attributes, "occasions": occasions, "students": students, "E-step, ms": 1000 * step.seconds}
    return row | {"prior=False": likelihood.seconds, "default": default.seconds, "by": default.result.estimate.method}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    folder = parser.parse_args().data
    torch.set_num_threads(1)
    print(maxima(folder).round(3).to_string() if folder.is_dir() else f"No folder {folder}: pass --data.", flush=True)
    shapes = [(4, occasions, 1000) for occasions in (2, 4, 8, 16, 32)] + [(6, 2, 100), (8, 2, 100), (8, 2, 2000)]
    print(pd.DataFrame([cost(*shape) for shape in shapes]).round(2).to_string(index=False))
