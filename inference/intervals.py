"""How often the population's 95% intervals hold the truth. The simulator is not the package's own.

python inference/intervals.py [--runs 200] [DESIGN ...]

Attributes are normal traits cut at thresholds. Sex and a number move them unequally, so no logistic model is exact.
"""

import argparse
import warnings
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, ndtr, ndtri
from scipy.stats import multivariate_normal

import probcdm as pc

CUTS, BY_SEX, BY_NUMBER = np.array([[-0.9, -0.3, 0.1, 0.6], [0.5, 0.0, -0.3, 0.3], [0.4, 0.4, 0.0, 0.2]])
ROWS = np.vstack([np.eye(4)] * 3 + [np.eye(4) + np.roll(np.eye(4), shift, 1) for shift in (1, 2)])
Q = pd.DataFrame(ROWS.astype(int), [f"i{j}" for j in range(len(ROWS))], list("abcd"))
CORRELATION, BETWEEN = 0.6, 0.25  # of the traits; and the share of their variance that lies between schools


class Design(NamedTuple):
    students: int
    weighted: bool = False
    schools: int = 0
    jackknife: bool = False
    pooled: bool = False


DESIGNS = {
    "100": Design(100),
    "100-weights": Design(100, True),
    "100-clusters": Design(100, False, 10),
    "100-both": Design(100, True, 20),
    "3000": Design(3000),
    "3000-both": Design(3000, True, 60),
    "3000-jackknife": Design(3000, True, 60, True),
    "600-pooled": Design(600, False, 30, pooled=True),
}


def traits(random, n):
    return CORRELATION**0.5 * random.normal(size=(n, 1)) + (1 - CORRELATION) ** 0.5 * random.normal(size=(n, 4))


def chances(sex, number, school=0.0, sd=1.0):
    return ndtr((np.outer(sex - 0.5, BY_SEX) + np.outer(number, BY_NUMBER) + school - CUTS) / sd)


@cache
def population():
    """Students by quadrature: sex, the number, and their share."""
    nodes, mass = np.polynomial.hermite_e.hermegauss(40)
    return np.repeat([0, 1], 40), np.tile(nodes, 2), np.tile(mass, 2) / mass.sum() / 2


@cache
def truth():
    sex, number, share = population()
    p, x = chances(sex, number), np.c_[np.ones(80), sex, number]
    effects = np.zeros((3, 4))
    for k in np.repeat(range(4), 25):
        fitted = expit(x @ effects[:, k])
        effects[:, k] += np.linalg.solve((x.T * share * fitted * (1 - fitted)) @ x, x.T @ (share * (p[:, k] - fitted)))

    def both(a, b, r):
        return multivariate_normal.cdf(ndtri(np.c_[a, b].clip(1e-12, 1 - 1e-12)), cov=[[1, r], [r, 1]])

    def tetrachoric(a, b):
        return brentq(lambda r: both([share @ a], [share @ b], r) - share @ both(a, b, CORRELATION), 0, 0.99)

    by_sex = 2 * np.stack([(share * (sex == own)) @ p for own in (0, 1)])
    return {
        "prevalence": share @ p,
        "by sex": by_sex.ravel(),
        "difference": by_sex[1] - by_sex[0],
        "effect": effects[1:].ravel(),
        "correlation": np.array([tetrachoric(p[:, a], p[:, b]) for a, b in zip(*np.triu_indices(4, 1), strict=True)]),
    }


def sample(design, random):
    """Under weights, students low on the number and on the first trait are oversampled. Also each school's traits."""
    n, between = design.students, BETWEEN * bool(design.schools)
    school, effect = np.arange(n) % max(design.schools, 1), between**0.5 * traits(random, max(design.schools, 1))
    own, number = (1 - between) ** 0.5 * traits(random, 50 * n), random.normal(size=50 * n)
    chance = np.where(number + own[:, 0] < 0, 1, 0.25 if design.weighted else 1) * random.choice([0.5, 1], 50 * n)
    chosen, sex = np.flatnonzero(random.random(50 * n) < chance)[:n], random.integers(2, size=n)
    mastery = ndtr(-own[chosen] - effect[school]) < chances(sex, number[chosen])
    (guess, slip), held = random.uniform(0.08, 0.25, (2, len(Q))), mastery @ ROWS.T / ROWS.sum(axis=1)
    answers = pd.DataFrame(random.random(held.shape) < guess + (1 - slip - guess) * held**2, columns=Q.index)
    columns = {"sex": sex, "number": number[chosen], "weight": 1 / chance[chosen], "school": school}
    return answers.astype(int), pd.DataFrame(columns), effect


def run(design, seed):
    warnings.simplefilter("ignore")
    answers, about, effect = sample(design, np.random.default_rng(seed))
    options = {"weights": about["weight"]} if design.weighted else {}
    if design.jackknife:
        options["replicates"] = (about["school"] // 2, about["school"] % 2)
    elif design.schools:
        options["clusters"] = about["school"]
    options["groups"] = about["school"] if design.pooled else None
    fit, true = pc.fit(pc.LCDM(Q), answers, covariates=about[["sex", "number"]], **options), dict(truth())
    tables = {
        "prevalence": fit.prevalence(),
        "by sex": fit.prevalence("sex"),
        "difference": fit.group_differences("sex"),
        "effect": fit.effects().drop("intercept"),
        "correlation": fit.correlations(),
    }
    if design.pooled:
        sex, number, share = population()
        tables["school"] = fit.prevalence("school")
        true["school"] = np.concatenate([share @ chances(sex, number, own, (1 - BETWEEN) ** 0.5) for own in effect])
    return {name: ((own["low"] <= true[name]) & (true[name] <= own["high"])).mean() for name, own in tables.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("designs", nargs="*", metavar="DESIGN", help=", ".join(DESIGNS))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    for name in args.designs or DESIGNS:
        covered = pc.study(partial(run, DESIGNS[name]), args.runs, jobs=args.jobs).mean()
        print(name, (100 * covered).round(1).to_dict(), flush=True)
