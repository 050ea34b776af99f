"""How often learn_hierarchy returns exactly the hierarchy that the answers were simulated under.

python inference/hierarchy_recovery.py --runs 20
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd

import probcdm as pc

ATTRIBUTES = list("abcde")
SHAPES = {
    "linear": ["ab", "bc", "cd", "de"],
    "convergent": ["ab", "ac", "bd", "cd", "de"],
    "divergent": ["ab", "ac", "cd", "ce"],
    "empty": [],
}


def qmatrix(random):
    """30 items: two for each attribute alone, and twenty that need two or three at random."""
    mixed = [random.permutation(5) < random.integers(2, 4) for _ in range(20)]
    rows = np.vstack([np.eye(5), np.eye(5), mixed]).astype(int)
    return pd.DataFrame(rows, [f"i{j}" for j in range(30)], ATTRIBUTES)


def run(shape, rule, students, seed):
    q, truth = qmatrix(np.random.default_rng(seed)), pc.Hierarchy(tuple(edge) for edge in SHAPES[shape])
    data = pc.simulate(pc.LCDM(q, rule, hierarchy=truth), students, seed).responses
    found, wanted = set(pc.evaluation.learn_hierarchy(data, q, seed).edges), set(truth.edges)
    return {"exact": found == wanted, "edges missed": len(wanted - found), "edges added": len(found - wanted)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--students", type=int, default=2000)
    parser.add_argument("--rule", default="lcdm", help="that the answers follow; the search always fits the LCDM")
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    runs = {shape: partial(run, shape, args.rule, args.students) for shape in SHAPES}
    totals = pd.DataFrame({shape: pc.study(one, args.runs, jobs=args.jobs).sum() for shape, one in runs.items()})
    print(f"Totals over {args.runs} runs\n{totals.T.to_string()}")


if __name__ == "__main__":
    main()
