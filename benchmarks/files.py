"""Times the readers on large files, which are freshly seeded.

python benchmarks/files.py [--seed N] [--scale 0.1]
"""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
from measure import fresh_seed, measure
from pyarrow import csv

import probcdm as pc


def timed(name, read, source):
    seconds, megabytes, _ = measure(partial(read, source))
    print(f"{name:<62}{seconds:8.2f} s{megabytes:8.0f} MB", flush=True)


def qmatrix(random, items, attributes):
    """Two items for each attribute alone; the rest need two."""
    matrix = np.zeros((items, attributes), dtype=int)
    for j, row in enumerate(matrix):
        row[j % attributes if j < 2 * attributes else random.choice(attributes, 2, replace=False)] = 1
    return pd.DataFrame(matrix, [f"i{j}" for j in range(items)], [f"a{k}" for k in range(attributes)])


def hierarchy(random, attributes):
    edges = [(f"a{random.integers(max(0, k - 30), k)}", f"a{k}") for k in [*range(1, attributes), *range(9, 200)]]
    return pd.DataFrame(edges, columns=["parent", "child"])


def readers(random, folder, scale):
    rows, students = int(10_000_000 * scale), int(1_000_000 * scale)
    log = {"user_id": rows // 30, "exer_id": 2000, "correct": 2}
    log = {name: random.integers(0, high, rows) for name, high in log.items()}
    stamps = {"timestamp": random.integers(1_600_000_000, 1_700_000_000, rows).astype("datetime64[s]")}
    for name, columns in (("", log), (" with timestamps", log | stamps)):
        csv.write_csv(pa.table(columns), folder / "log.csv")
        timed(f"read_responses, log of {rows:,} rows{name}", pc.read_responses, folder / "log.csv")
    csv.write_csv(pa.table(log), folder / "log.txt", csv.WriteOptions(delimiter=" "))
    timed(f"read_responses, log of {rows:,} rows with spaces", pc.read_responses, folder / "log.txt")
    pd.DataFrame(log).to_parquet(folder / "log.parquet")
    timed(f"read_responses, Parquet log of {rows:,} rows", pc.read_responses, folder / "log.parquet")
    wide = pd.DataFrame(random.integers(0, 2, (students, 40), dtype=np.int8)).add_prefix("i")
    wide.insert(0, "student", [f"s{i}" for i in range(students)])
    csv.write_csv(pa.Table.from_pandas(wide), folder / "wide.csv")
    timed(f"read_responses, CSV of {students:,} x 40", pc.read_responses, folder / "wide.csv")
    timed(f"read_responses, DataFrame of {students:,} x 40", pc.read_responses, wide)
    some = wide.head(students // 100)
    some.to_excel(folder / "wide.xlsx", index=False)
    pyreadstat.write_sav(some, folder / "wide.sav")
    for kind in ("xlsx", "sav"):
        timed(f"read_responses, {kind} of {len(some):,} x 40", pc.read_responses, folder / f"wide.{kind}")
    q = qmatrix(random, 2000, 734).rename_axis(index="item", columns="attribute")
    q.to_csv(folder / "wide-q.csv")
    q.stack().loc[lambda cells: cells > 0].index.to_frame().to_csv(folder / "long-q.csv", index=False)
    for kind in ("wide", "long"):
        timed(f"read_qmatrix, {kind}, 2,000 x 734", pc.read_qmatrix, folder / f"{kind}-q.csv")
    hierarchy(random, 734).to_csv(folder / "h.csv", index=False)
    timed("read_hierarchy, 734 attributes", pc.read_hierarchy, folder / "h.csv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int)
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full sizes, from 0.01")
    args = parser.parse_args()
    warnings.simplefilter("ignore", pc.DataWarning)
    with tempfile.TemporaryDirectory() as folder:
        readers(np.random.default_rng(fresh_seed(args.seed)), Path(folder), args.scale)
