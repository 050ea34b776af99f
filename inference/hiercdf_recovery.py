"""Whether the default HierCDF finds true states better than simple scores do, from one answer an attribute.

python inference/hiercdf_recovery.py --runs 3
"""

import argparse

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import expit

import probcdm as pc

ATTRIBUTES = 30
GRAPHS = {
    "tree": nx.DiGraph((k // 2 - 1 + k % 2, k) for k in range(1, ATTRIBUTES)),
    "chains": nx.DiGraph((k - 1, k) for k in range(ATTRIBUTES) if k % 6),
    "lattice": nx.DiGraph((k - back, k) for k in range(5, ATTRIBUTES) for back in (5, 4) if back == 5 or k % 5 < 4),
}


def students(graph, n, binary, random):
    """True states from a process that is not HierCDF's: ability, the weakest parent, and a strength of one's own."""
    ability, states = random.normal(size=n), np.zeros((n, ATTRIBUTES))
    for k in nx.topological_sort(graph):
        parents = list(graph.predecessors(k))
        footing = states[:, parents].min(axis=1) if parents else 0.8
        chance = expit(4 * footing - 2.2 + 0.5 * ability + random.normal(size=n))
        states[:, k] = random.random(n) < chance if binary else chance
    q = np.tile(np.eye(ATTRIBUTES, dtype=int), (3, 1))
    guess, slip = random.uniform(0.1, 0.3, (2, len(q)))
    answers = (random.random((n, len(q))) < guess + (1 - slip - guess) * (states @ q.T)).astype(float)
    return q, np.where(random.random(answers.shape) < 1 / 3, answers, np.nan), states


def recovery(graph, n, binary, seed):
    """The mean over attributes of the correlation with the truth. The best blend is chosen with the truth in hand."""
    q, answers, states = students(graph, n, binary, np.random.default_rng(seed))

    def score(table):
        return pd.DataFrame(states).corrwith(pd.DataFrame(np.asarray(table) + 0 * states)).mean()

    total = np.nanmean(answers, axis=1, keepdims=True)
    subscores = (np.nan_to_num(answers) @ q + 0.5) / (~np.isnan(answers) @ q + 1)
    return {
        "HierCDF": score(pc.fit(pc.HierCDF(q, graph), answers).mastery()),
        "no edges": score(pc.fit(pc.HierCDF(q), answers).mastery()),
        "best blend": max(score(w * total + (1 - w) * subscores) for w in np.linspace(0, 1, 21)),
        "subscores": score(subscores),
        "total": score(total),
    }


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--students", type=int, default=2000)
    given = parser.parse_args(arguments)
    rows = {
        (name, kind): pd.DataFrame(
            recovery(graph, given.students, kind == "binary", s) for s in range(given.runs)
        ).mean()
        for name, graph in GRAPHS.items()
        for kind in ("binary", "graded")
    }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    print(main().round(3).to_string())
