"""Every feature through the API and the command line, at a usual size and at ten times the students.

python benchmarks/features.py [SUITE ...] [--students 2000]

"Silence" is the longest stretch in which no bar moved, at either size. A command's is not measured.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from cases import SUITES
from measure import Command, fresh_seed, measure, silences


def table(suite, students, seed):
    rows = {}
    for suffix, size in (("", students), (" at 10x", 10 * students)):
        with tempfile.TemporaryDirectory() as folder:
            for name, work in suite(size, seed, Path(folder)):
                with silences() as gaps:
                    seconds, megabytes, _ = measure(work, 5, 0.5)
                row = rows.setdefault(name, {})
                row |= {f"seconds{suffix}": seconds, f"MB{suffix}": round(megabytes)}
                row["silence"] = np.nan if isinstance(work, Command) else max(row.pop("silence", 0), *gaps)
    found = pd.DataFrame(rows).T
    return found.assign(growth=found["seconds at 10x"] / found["seconds"])


def main():
    suites = {suite.__name__: suite for suite in SUITES}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(suites)}")
    parser.add_argument("--students", type=int, default=2000)
    parser.add_argument("--seed", type=int)
    given = parser.parse_args()
    seed = fresh_seed(given.seed)
    matplotlib.use("Agg")
    warnings.simplefilter("ignore")  # the samplers run for a fixed length
    for name in given.suites or suites:
        print(f"\n{name}\n{table(suites[name], given.students, seed).round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
