"""Default fits of awkward shapes, each with its mastery, and the largest plain one.

python benchmarks/shapes.py [TEXT ...]    # the shapes whose names hold any of these
"""

import sys
from functools import partial
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
from measure import fresh_seed, measure, silences, simulated

import probcdm as pc


def ladder(attributes, repeats, seed, students=1000):
    """Each student holds the first so many attributes; each attribute has its own items."""
    random = np.random.default_rng(seed)
    q = pd.DataFrame(np.tile(np.eye(attributes, dtype=int), (repeats, 1))).add_prefix("a")
    held = np.tile(random.integers(attributes + 1, size=(students, 1)) > np.arange(attributes), repeats)
    return pc.read_responses(pd.DataFrame(1 * (random.random(held.shape) < 0.2 + 0.6 * held))), pc.read_qmatrix(q)


def shapes(seed):
    data, q = ladder(500, 1, seed)
    chain = list(pairwise(q.attributes))
    yield "a chain of 500, LCDM", partial(pc.LCDM, q, hierarchy=chain), data, {}
    yield "a chain of 500, network", partial(pc.LCDM, q, "lcdm", "network", chain), data, {}
    yield "a chain of 500, HierCDF", partial(pc.HierCDF, q, chain), data, {}
    data, q = ladder(100, 2, seed)
    yield "a complete graph of 100, HierCDF", partial(pc.HierCDF, q, list(combinations(q.attributes, 2))), data, {}
    data, q = simulated(2000, 56, 14, seed)
    yield "14 attributes, 2,000 students", partial(pc.LCDM, q), data, {}
    data, q = simulated(10_000, 30, 5, seed)
    yield "500 groups of 20", partial(pc.LCDM, q), data, {"groups": np.arange(10_000) % 500}
    data, q = simulated(1_000_000, 40, 6, seed)
    yield "1,000,000 x 40 x 6", partial(pc.LCDM, q), data, {}


def diagnose(declare, data, design):
    fit = pc.fit(declare(), data, **design)
    fit.mastery()
    return fit.estimate.method, fit.converged


if __name__ == "__main__":
    for name, *case in shapes(fresh_seed()):
        if any(text in name for text in sys.argv[1:] or [""]):
            with silences() as gaps:
                seconds, megabytes, (method, converged) = measure(partial(diagnose, *case))
            print(f"{name}: {seconds:.1f} s, {megabytes:.0f} MB, silence {max(gaps):.1f} s; {method}, {converged=}")
