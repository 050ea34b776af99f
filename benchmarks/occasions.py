"""Transition: its maxima beside those of the R package TDCM, and its cost as occasions and attributes grow.

python benchmarks/occasions.py [--data FOLDER]

The folder holds sim_occasions and probability, each with responses.csv and qmatrix.csv. Ours is timed from a table in
memory to the default fit by unconstrained maximum likelihood. Without Rscript and TDCM, its columns are empty.
"""

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from measure import measure

import probcdm as pc

RULES = {"sim_occasions": "lcdm", "probability": "dina"}


def maximum(frame, q, rule):
    return pc.fit(pc.Transition(q, rule, monotone=False), pc.read_responses(frame, occasion="time"), prior=False)


def tdcm(frame, q, rule):
    """Its seconds and log-likelihood, if it is installed."""
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "y.csv"), Path(folder, "q.csv")
        sittings = [own.set_index("student")[q.index].add_suffix(f"_{t}") for t, own in frame.groupby("time")]
        pd.concat(sittings, axis=1).to_csv(files[0], index=False), q.to_csv(files[1])
        command = ["Rscript", Path(__file__).with_suffix(".R"), *files, rule.upper()]
        try:
            return map(float, subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-2:])
        except (OSError, subprocess.SubprocessError):
            return np.nan, np.nan


def maxima(folder):
    rows = {}
    for name, rule in RULES.items():
        frame, q = pd.read_csv(folder / name / "responses.csv"), pd.read_csv(folder / name / "qmatrix.csv", index_col=0)
        frame = frame[frame["student"].duplicated(keep=False)]
        found, (seconds, peer) = measure(partial(maximum, frame, q, rule), 9), tdcm(frame, q, rule)
        rows[name] = {"log_likelihood": found.result.log_likelihood, "TDCM's": peer, "seconds": found.seconds}
        rows[name] |= {"TDCM's seconds": seconds, "faster": seconds / found.seconds}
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
