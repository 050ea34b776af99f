"""Timing, peak memory and simulated inputs for the benchmarks."""

import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import probcdm as pc

STATUS = Path("/proc/self/status")


class Measured(NamedTuple):
    seconds: float
    megabytes: float  # the whole process at its peak; measured on Linux only
    result: Any


def measure(work, repeats=1, budget=2.0):
    """The median wall time of up to ``repeats`` runs, stopping once they have taken ``budget`` seconds."""
    if STATUS.exists():
        STATUS.with_name("clear_refs").write_text("5")  # forget the earlier peak
    times = []
    while len(times) < repeats and sum(times) < budget:
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    peak = int(STATUS.read_text().split("VmHWM:")[1].split()[0]) / 1024 if STATUS.exists() else np.nan
    return Measured(statistics.median(times), peak, result)


def fresh_seed(given=None):
    seed = int(np.random.default_rng().integers(10**6)) if given is None else given
    print(f"seed {seed}")
    return seed


def simulated(students, items, attributes, seed):
    """Responses and a Q-matrix, from a process written apart from the package's own.

    Attributes are normals correlated at 0.5, cut at thresholds from -0.5 to 0.5. Two items measure each
    attribute alone, and the rest two or three. Guess and slip lie in 0.1 to 0.3, and the rise between them is
    split at random over the item's effects.
    """
    random = np.random.default_rng(seed)
    normals = (random.normal(size=(students, 1)) + random.normal(size=(students, attributes))) / 2**0.5
    states = normals > np.linspace(-0.5, 0.5, attributes)
    q, marks = np.zeros((items, attributes), dtype=int), np.empty((students, items), dtype=np.int8)
    for j in range(items):
        size = random.integers(2, 4)
        needs = [j % attributes] if j < 2 * attributes else random.choice(attributes, size, replace=False)
        q[j, needs] = 1
        groups, (guess, slip) = np.arange(2 ** len(needs)), random.uniform(0.1, 0.3, 2)
        rise = (groups[:, None] & groups[1:] == groups[1:]) @ random.dirichlet(np.ones(len(groups) - 1))
        chance = (guess + (1 - slip - guess) * rise)[states[:, needs] @ 2 ** np.arange(len(needs))]
        marks[:, j] = np.where(random.random(students) < chance, 1, -1)
    table = pd.DataFrame(q, [f"i{j}" for j in range(items)], [f"a{k}" for k in range(attributes)])
    return pc.Responses.from_marks(pd.Index(np.arange(students)), table.index, marks), pc.read_qmatrix(table)
