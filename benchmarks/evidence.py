"""Times each statistic of pc.evaluation on ECPE beside GDINA's, the hierarchy's bootstrap, and M2 on 100 items.

python benchmarks/evidence.py [--repeats 5] [--jobs 1]

Statistics are timed on one thread, each on a fit with nothing cached. Without Rscript and GDINA,
the peer's column is empty.
"""

import argparse
import pickle
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from measure import measure

import probcdm as pc
from probcdm import evaluation as ev

STATISTICS = {
    "model_fit": ev.model_fit,
    "item_pairs": ev.item_pairs,
    "item_fit": ev.item_fit,
    "person_fit": ev.person_fit,
    "reliability": ev.reliability,
    "discrimination": ev.discrimination,
    "rule_tests": ev.rule_tests,
    "pvaf": lambda fit: ev.validate_qmatrix(fit, "pvaf"),
    "stepwise_wald": ev.validate_qmatrix,
    "dif": lambda fit: ev.dif(fit, np.arange(len(fit.data)) % 2),
}


def seconds(statistic, fit):
    fresh = pickle.loads(pickle.dumps(fit))
    fresh.problem = fit.problem  # as pc.fit leaves it
    return measure(partial(statistic, fresh)).seconds


def peer(ecpe, repeats):
    if not shutil.which("Rscript"):
        return {}
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("responses.csv", "qmatrix.csv")]
        ecpe.responses.to_frame().to_csv(files[0])
        ecpe.qmatrix.to_frame().to_csv(files[1])
        script = Path(__file__).with_suffix(".R")
        done = subprocess.run(["Rscript", script, *files, str(repeats)], capture_output=True, text=True)
    if done.returncode:
        print(f"GDINA did not run: {done.stderr.strip()}", file=sys.stderr)
    return {name: float(value) for name, value in map(str.split, done.stdout.splitlines())}


def large_m2(missing):
    """Run in a process of its own, whose peak memory includes the imports and the fit."""
    torch.set_num_threads(1)
    random = np.random.default_rng(0)
    rows = np.vstack([np.eye(6), np.eye(6), [random.permutation(6) < random.integers(2, 4) for _ in range(88)]])
    model = pc.LCDM(pd.DataFrame(rows.astype(int), [f"i{j}" for j in range(100)], list("abcdef")))
    answers = pc.simulate(model, 5000).responses.to_frame().mask(random.random((5000, 100)) < missing)
    fit = pc.fit(model, answers, "em", prior=False)
    took, megabytes, found = measure(partial(ev.model_fit, fit))
    return f"{found.m2:.0f} on {found.df} df, {took:.1f} s, peak {megabytes:.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--jobs", type=int, default=1, help="processes for the bootstrap")
    args = parser.parse_args()
    torch.set_num_threads(1)
    ecpe = pc.datasets.load("ecpe", quiet=True)
    fit = pc.fit(pc.LCDM(ecpe.qmatrix, monotone=False), ecpe.responses, prior=False)
    ours = {name: np.median([seconds(one, fit) for _ in range(args.repeats)]) for name, one in STATISTICS.items()}
    table = pd.DataFrame({"probcdm": ours, "GDINA": peer(ecpe, args.repeats)}, list(ours), dtype=float)
    print(f"Milliseconds on ECPE\n{(1000 * table).round(1).to_string(na_rep='')}", flush=True)
    for monotone in (False, True):
        model = pc.LCDM(ecpe.qmatrix, hierarchy=ecpe.hierarchy, monotone=monotone)
        took, _, found = measure(
            partial(ev.hierarchy_test, pc.fit(model, ecpe.responses), bootstrap=500, jobs=args.jobs)
        )
        print(f"Hierarchy test, {monotone=}: ratio {found.statistic:.2f}, p {found.p_value:.3f}, {took:.1f} s")
    for missing in (0, 0.2):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            print(f"M2 on 100 items, 5,000 students, {missing:.0%} missing: {pool.submit(large_m2, missing).result()}")


if __name__ == "__main__":
    main()
