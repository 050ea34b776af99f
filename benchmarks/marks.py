"""Partial credit, options and levels: EM's maxima and times beside those of the R package GDINA.

python benchmarks/marks.py [--data FOLDER]

Each is timed from answers in memory to the unconstrained maximum. Without Rscript and GDINA, its columns are empty.
"sooner" is for a run that is stopped at GDINA's log-likelihood.
"""

import argparse
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from measure import measure

import probcdm as pc

KINDS = {"sim_steps": "steps", "pisa00": "steps", "timss07_rus": "steps", "sim_options": "options"}
KINDS |= {"sim_levels": "levels"}


def read(folder, kind):
    q = pc.read_qmatrix(folder / "qmatrix.csv", levels="observed" if kind == "levels" else None)
    return q, q.read(folder / "responses.csv", **{"max_score": "observed"} if kind == "steps" else {})


def maximum(q, data, engine):
    return pc.fit(pc.LCDM(q, monotone=False), data, engine, prior=False)


def gdina(folder, kind):
    """Its seconds and log-likelihood, if it is installed."""
    q = pd.read_csv(folder / "qmatrix.csv")
    answers = pd.read_csv(folder / "responses.csv")[q["item"].unique()]
    if kind == "steps" and "step" not in q:
        q = q.loc[q.index.repeat(answers.max().astype(int))]
        q.insert(1, "step", q.groupby("item").cumcount() + 1)
    q = q.drop(columns="item") if kind == "levels" else q.assign(item=pd.factorize(q["item"])[0] + 1)
    with tempfile.TemporaryDirectory() as place:
        files = Path(place, "y.csv"), Path(place, "q.csv")
        answers.to_csv(files[0], index=False), q.to_csv(files[1], index=False)
        command = ["Rscript", Path(__file__).with_suffix(".R"), *files, kind]
        try:
            return map(float, subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()[-2:])
        except (OSError, subprocess.SubprocessError):
            return np.nan, np.nan


def row(folder, kind):
    q, data = read(folder, kind)
    em, default = measure(partial(maximum, q, data, "em"), 9), measure(partial(pc.fit, pc.LCDM(q), data))
    seconds, peer = gdina(folder, kind)
    found = {"log_likelihood": em.result.log_likelihood, "GDINA's": peer, "parameters": em.result.n_parameters}
    found |= {"seconds": em.seconds, "GDINA's seconds": seconds, "faster": seconds / em.seconds}
    cycles = np.argmax(np.append(em.result.estimate.history, np.inf) >= peer - 0.01)
    with warnings.catch_warnings(action="ignore", category=pc.ConvergenceWarning):
        level = measure(partial(maximum, q, data, pc.inference.EM(max_steps=3 * int(cycles) + 1)), 9)
    return found | {"sooner": seconds / level.seconds, "default fit": default.seconds}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    data = parser.parse_args().data
    torch.set_num_threads(1)
    rows = {name: row(data / name, kind) for name, kind in KINDS.items()}
    print(pd.DataFrame.from_dict(rows, orient="index").round(3).to_string())
