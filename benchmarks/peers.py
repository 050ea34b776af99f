"""LCDM fits beside R's GDINA and CDM, in one run, by maximum likelihood.

python benchmarks/peers.py [--sets ecpe dtmr ...] [--rules] [--threads 1]

Each package is timed from data in memory to its default fit. "EM" is our whole fit with engine="em", and its gain
is over the faster peer's log-likelihood. "Reach" is a fit that is stopped at the step where it draws level with
that peer; it is empty if EM never does. "Default" has the prior on. Without Rscript, the peers' columns are empty.
"""

import argparse
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from measure import fresh_seed, measure, simulated

import probcdm as pc

SETS = ["ecpe", "dtmr", "fraction", "2000x28x4", "100000x40x6", "10000x60x10"]
LEVEL = 0.01  # log-likelihoods this close are equal


def load(name, seed):
    if name in pc.datasets.names():
        found = pc.datasets.load(name, quiet=True)
        return found.responses.aligned(found.qmatrix.items), found.qmatrix
    return simulated(*map(int, name.split("x")), seed)


def peers(folder, rule, monotone):
    """Each installed peer's seconds and log-likelihood. One that is clearly the slower is stopped."""
    found = {}
    for package in ["GDINA", "CDM"] if shutil.which("Rscript") else []:
        script = Path(__file__).with_suffix(".R")
        command = ["Rscript", script, package, folder / "y.csv", folder / "q.csv", rule, str(monotone).upper(), "5"]
        patience = min((7 + 1.1 * seconds for seconds, _ in found.values()), default=None)
        try:
            printed = subprocess.run(command, capture_output=True, text=True, timeout=patience, check=True).stdout
        except subprocess.SubprocessError:
            continue
        found[package] = tuple(map(float, printed.split()[-2:]))
    return found


def race(data, q, rule, monotone, folder):
    def ours(engine):
        return measure(lambda: pc.fit(pc.LCDM(q, rule, monotone=monotone), data, engine, prior=False), 9)

    found = peers(folder, rule, monotone)
    learnt = measure(lambda: pc.fit(pc.LCDM(q, rule), data), 5).seconds if monotone else np.nan
    peer = min(found, key=found.get, default="")
    seconds, goal = found.get(peer, (np.nan, np.nan))
    em, default = ours("em"), ours(None)
    level = np.flatnonzero(np.array(em.result.estimate.history) >= goal - LEVEL)  # one entry for each three steps
    with warnings.catch_warnings(action="ignore", category=pc.ConvergenceWarning):
        stopped = ours(pc.inference.EM(max_steps=1 + 3 * level[0])) if len(level) else None
    reach = stopped.seconds if stopped and stopped.result.log_likelihood >= goal - LEVEL else np.nan
    return {
        **{f"{package} s": own[0] for package, own in found.items()},
        "EM s": em.seconds,
        "speed-up": seconds / em.seconds,
        "EM gain": em.result.log_likelihood - goal,
        "reach s": reach,
        "sooner": seconds / reach,
        "PSO-EM s": default.seconds,
        "PSO-EM gain": default.result.log_likelihood - goal,
        "default s": learnt,
        "default speed-up": seconds / learnt,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--rules", action="store_true", help="also the five reduced rules, unconstrained")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seed", type=int)
    given, rows = parser.parse_args(), {}
    torch.set_num_threads(given.threads)
    seed = fresh_seed(given.seed)
    cases = [("lcdm", True), ("lcdm", False)]
    cases += [(rule, False) for rule in ("dina", "dino", "acdm", "crum", "rrum") if given.rules]
    for name in given.sets:
        data, q = load(name, seed)
        with tempfile.TemporaryDirectory() as folder:
            data.to_frame().astype("Int8").to_csv(Path(folder, "y.csv"), na_rep="NA")
            q.to_frame().to_csv(Path(folder, "q.csv"))
            for rule, monotone in cases:
                rows[name, rule + " monotone" * monotone] = race(data, q, rule, monotone, Path(folder))
    table = pd.DataFrame(rows).T
    print(table.round(3).to_string())
    means = np.exp(np.log(table[["speed-up", "sooner", "default speed-up"]]).groupby(level=1).mean())
    print(f"Geometric means\n{means.round(1).to_string()}")


if __name__ == "__main__":
    main()
