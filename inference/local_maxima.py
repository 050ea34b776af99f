"""On the fraction data: the default swarm, one run of EM, and restarted EM given the swarm's time.

python inference/local_maxima.py --runs 10
"""

import argparse
import itertools
import time

import pandas as pd

import probcdm as pc


def race(model, data, seed, effort):
    began = time.process_time()
    swarm = pc.fit(model, data, pc.inference.PSOEM(effort=effort), prior=False, seed=seed)
    spent, restarts = time.process_time() - began, []
    for turn in itertools.count():
        restarts.append(pc.fit(model, data, pc.inference.EM(starts=8), False, 1000 * seed + turn).log_likelihood)
        if time.process_time() - began > 2 * spent:
            break
    return {
        "swarm": swarm.log_likelihood,
        "restarted EM": max(restarts),
        "starts": 8 * len(restarts),
        "EM": pc.fit(model, data, "em", prior=False).log_likelihood,
        "CPU seconds": spent,
    }


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--effort", type=float, default=1.0)
    given, data = parser.parse_args(arguments), pc.datasets.load("fraction")
    rows = {
        (name, seed): race(pc.LCDM(data.qmatrix, monotone=name == "monotone"), data.responses, seed, given.effort)
        for name in ("unconstrained", "monotone")
        for seed in range(given.runs)
    }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    print(main().round(2).to_string())
