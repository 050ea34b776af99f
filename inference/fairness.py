"""DIF on real answers: how often it rejects between random halves, and finds a planted item, beside Mantel-Haenszel.

python inference/fairness.py [--data FOLDER] [--runs 200] [NAME ...]
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import chi2

import probcdm as pc
from probcdm import evaluation as ev

NAMES = ["ecpe", "fraction", "timss07", "mcmi", "roarpa", "pisa00", "timss07_rus", "timss11_aut", "dtmr"]
LEVEL = 0.05


def mantel_haenszel(answers, item, focal):
    """The p-value, with students matched on their share of right answers, to a twentieth."""
    frame = pd.DataFrame({"y": answers[item], "g": focal, "match": (20 * answers.mean(axis=1)).round()}).dropna()
    sums = frame.assign(both=frame["y"] * frame["g"], n=1).groupby("match").sum().query("n > 1")
    y, g, n = sums["y"], sums["g"], sums["n"]
    variance = (y * (n - y) * g * (n - g) / (n**2 * (n - 1))).sum()
    return chi2.sf((abs((sums["both"] - y * g / n).sum()) - 0.5) ** 2 / variance, 1)


def run(fit, answers, seed):
    """The planted item loses so many of one half's right answers that about half the runs find it."""
    random = np.random.default_rng(seed)
    half, item = random.permutation(len(answers)) % 2, random.choice(answers.columns)
    fair, right = ev.dif(fit, half), answers[item].dropna()
    share = min(3.6 * np.sqrt((1 - right.mean()) / right.sum()), 1)
    planted = answers.copy()
    planted.loc[(half == 1) & (answers[item] == 1) & (random.random(len(half)) < share), item] = 0
    found = ev.dif(pc.fit(fit.model, planted, "em", prior=False), half)
    return {
        "each item": (fair["p_value"].dropna() < LEVEL).mean(),
        "any item": fair["flagged"].any(),
        "planted, found": found.loc[item, "p_value"] < LEVEL,
        "by Mantel-Haenszel": mantel_haenszel(planted, item, half) < LEVEL,
    }


def study(folder, runs, jobs=None):
    """Partial credit is cut at full marks."""
    q = pd.read_csv(next(folder.glob("qmatrix.csv"), None) or min(folder.glob("qmatrix*.csv")), index_col=0)
    answers = pd.read_csv(folder / "responses.csv")[q.index]
    answers = (answers == answers.max()).astype(float).where(answers.notna())
    return pc.study(partial(run, pc.fit(pc.LCDM(q), answers, "em"), answers), runs, jobs=jobs).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in args.names or NAMES:
        print(name, (100 * study(args.data / name, args.runs, args.jobs)).round(1).to_dict(), flush=True)
