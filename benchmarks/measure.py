"""The one timer of the benchmarks, with peak memory, and their simulated inputs."""

import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd

import probcdm as pc
from probcdm.progress import Bar

STATUS = Path("/proc/self/status")
# Runs the command line, and then prints the process's status.
PROGRAM = f"""
import atexit, pathlib, sys, probcdm.cli
status = pathlib.Path({str(STATUS)!r})
atexit.register(lambda: print(status.read_text() if status.exists() else ""))
sys.exit(probcdm.cli.main())
"""


class Measured(NamedTuple):
    seconds: float
    megabytes: float  # the whole process at its peak; measured on Linux only
    result: Any


class Command(NamedTuple):
    """The words after `probcdm`, to run in a new process."""

    line: str
    folder: Path

    def __call__(self):
        words = [sys.executable, "-c", PROGRAM, *self.line.split()]
        done = subprocess.run(words, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return done.stdout


def measure(work, repeats=1, budget=2.0, memory=True):
    """The median wall time of up to ``repeats`` runs, stopping once they have taken ``budget`` seconds."""
    memory = memory and STATUS.exists()
    if memory:
        STATUS.with_name("clear_refs").write_text("5")  # forget the earlier peak
    times = []
    while len(times) < repeats and sum(times) < budget:
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
    if not memory:
        return Measured(statistics.median(times), np.nan, result)
    status = result if isinstance(work, Command) else STATUS.read_text()
    return Measured(statistics.median(times), int(status.split("VmHWM:")[1].split()[0]) / 1024, result)


@contextmanager
def silences():
    """Gives a list, which comes to hold the seconds between the moves of any bar, from start to end."""
    gaps, moves, update = [], [time.perf_counter()], Bar.update
    with mock.patch.object(Bar, "update", lambda bar, n=1: (moves.append(time.perf_counter()), update(bar, n))[1]):
        yield gaps
    gaps += np.diff([*moves, time.perf_counter()]).tolist()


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


def practice(seed, students=3000, attributes=100, items=17_000, length=80):
    """A log in which each student works through a few neighbouring attributes of a tree; its Q-matrix and edges."""
    random, names = np.random.default_rng(seed), pd.Index([f"a{k}" for k in range(attributes)])
    parent, needs = (np.arange(attributes) - 1) // 3, np.arange(items) % attributes
    held = random.normal(size=(students, 1)) + random.normal(size=(students, attributes)) > -0.5
    for k in range(1, attributes):
        held[:, k] &= held[:, parent[k]] | (random.random(students) < 0.3)
    k = (random.integers(attributes, size=(students, 1)) + np.arange(length) // 10) % attributes
    item, student = k + attributes * random.integers(items // attributes, size=k.shape), np.indices(k.shape)[0]
    right = random.logistic(size=k.shape) < random.normal(0, 0.5, items)[item] + np.where(held[student, k], 1.8, -1.2)
    log = pd.DataFrame({"student": student.ravel(), "item": item.ravel(), "score": 1 * right.ravel()})
    q = pd.DataFrame(1 * (needs[:, None] == np.arange(attributes)), columns=names)
    return (
        log.drop_duplicates(["student", "item"]),
        pc.read_qmatrix(q),
        list(zip(names[parent[1:]], names[1:], strict=True)),
    )
