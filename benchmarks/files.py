"""Times the readers, the plots, the report and the commands, on freshly seeded inputs.

python benchmarks/files.py [--seed N] [--scale 0.1] [--only readers plots commands]
"""

import argparse
import io
import os
import secrets
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
from pyarrow import csv

import probcdm as pc


def cpu():
    return sum(os.times()[:4])


def timed(name, work, *arguments, target=None, **options):
    """Print how long the work took, and return its result and its seconds."""
    wall, used = time.perf_counter(), cpu()
    result = work(*arguments, **options)
    wall, used = time.perf_counter() - wall, cpu() - used
    verdict = "" if target is None else f"  target {target:.1f} s: {'met' if wall <= target else 'MISSED'}"
    print(f"{name:<62}{wall:8.2f}{used:8.2f}{verdict}", flush=True)
    return result, wall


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
        timed(f"read_responses, log of {rows:,} rows{name}", pc.read_responses, folder / "log.csv", target=10)
    csv.write_csv(pa.table(log), folder / "log.txt", csv.WriteOptions(delimiter=" "))
    timed(f"read_responses, log of {rows:,} rows with spaces", pc.read_responses, folder / "log.txt", target=10)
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


def cases(random, scale):
    """Names, models and simulated answers: a class, a school, a district, and a platform's sparse log."""
    for students, items, attributes in ((25, 20, 4), (3000, 28, 3), (int(100_000 * scale), 40, 6)):
        model = pc.LCDM(qmatrix(random, items, attributes), hierarchy=[("a0", "a1")])
        data = pc.simulate(model, students, int(random.integers(2**31))).responses
        yield f"LCDM {students:,} x {items} x {attributes}", model, data
    students, model = int(10_000 * scale), pc.HierCDF(qmatrix(random, 734, 734), hierarchy(random, 734))
    asked = {"student": np.arange(students).repeat(32), "item": random.choice(model.qmatrix.items, 32 * students)}
    asked = pc.read_responses(pd.DataFrame(asked).assign(score=1))
    yield f"HierCDF {students:,} x 734 x 734", model, pc.simulate(model, asked, int(random.integers(2**31))).responses


def draw(name, fit):
    from matplotlib import pyplot

    ax = getattr(pc.reporting, f"plot_{name}")(fit, *([fit.data.students[0]] if name == "student" else []))
    ax.figure.savefig(io.BytesIO())
    pyplot.close(ax.figure)


def plots(random, folder, scale):
    for name, model, data in cases(random, scale):
        fit, seconds = timed(f"fit, {name}", pc.fit, model, data)
        path = folder / "report.html"
        timed("  report", pc.reporting.report, fit, path, overwrite=True, target=max(5, seconds))
        print(f"  report.html is {path.stat().st_size / 1e6:.2f} MB")
        timed("  write_mastery", pc.reporting.write_mastery, fit.mastery(), folder / "mastery.csv")
        for plot in ("mastery", "classes", "items", "hierarchy", "student", "convergence", "calibration"):
            timed(f"  plot_{plot}", draw, plot, fit)


def commands(random, folder, scale):
    def run(name, line, target=None):
        line = [sys.executable, "-m", "probcdm", *line.split()]
        timed(f"probcdm {name}", subprocess.run, line, cwd=folder, check=True, capture_output=True, target=target)

    run("--help", "--help", 0.3)
    run("demo", "demo")
    for name, model, data in cases(random, scale):
        data.to_long().to_csv(folder / "r.csv", index=False)
        data.take(np.arange(25)).to_long().to_csv(folder / "new.csv", index=False)
        model.qmatrix.to_frame().to_csv(folder / "q.csv")
        pd.DataFrame(model.hierarchy.edges, columns=["parent", "child"]).to_csv(folder / "h.csv", index=False)
        inputs = f"r.csv --qmatrix q.csv --hierarchy h.csv --model {name.split()[0]}"
        run(f"check, {name}", f"check {inputs}")
        run(f"fit, {name}", f"fit {inputs} --out fitted --overwrite")
        run("score, 25 students with that fit", "score fitted/fit.nc new.csv --out scored --overwrite")


def main():
    parts = {part.__name__: part for part in (readers, plots, commands)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the full sizes, from 0.01")
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    args = parser.parse_args()
    matplotlib.use("Agg")
    warnings.simplefilter("ignore", pc.DataWarning)
    print(f"{f'seed {args.seed}':<62}{'wall s':>8}{'CPU s':>8}")
    for name in args.only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](np.random.default_rng(args.seed), Path(folder), args.scale)


if __name__ == "__main__":
    main()
