"""Are the defaults honest? Mastery is set against true states, on many shapes of data.

The simulator is plain NumPy and shares nothing with the package. A new model or feature joins with a `Shape` of its
own, or as another `declare`.

    python inference/honesty.py [table | grid]
"""

import sys
import time
import warnings
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri, softmax

import probcdm as pc

LISTED = 12  # attributes up to which the true parameters' own log loss is worked out


@dataclass(frozen=True)
class Shape:
    attributes: int
    students: int
    population: str = "one"  # "one" general ability, "two" unrelated clusters, "none", or a "ladder" of stages
    noise: tuple = (0.08, 0.25)  # the range of guess and slip
    items: str = "mixed"  # "mixed", "dina", "wide" DINA, "uneven" in difficulty, or "graded": they break the model
    ease: float = 0.0  # added to the log-odds of every right answer
    prevalence: tuple | None = None  # its range, if not the population's usual one
    groups: int = 1
    gap: float = 0.0  # the standard deviation of the groups' mean abilities
    answered: float = 1.0
    each: int = 3  # items for each attribute

    def __str__(self):
        changed = [f"{k}={v}" for k, v in vars(self).items() if v != getattr(Shape, k, v)]
        return ", ".join([f"K={self.attributes}", f"N={self.students}", *changed])


def traits(shape, random, shift, prevalence):
    """(students, attributes) how far each student lies above the bar of each attribute."""
    n, k = len(shift), shape.attributes
    if shape.population == "ladder":
        return (
            (random.normal(size=n) + shift)[:, None]
            + ndtri(np.linspace(0.85, 0.2, k))
            + 0.15 * random.normal(size=(n, k))
        )
    correlation = {"one": 0.6, "two": 0.8, "none": 0.0}[shape.population]
    cluster = np.arange(k) % 2 * (shape.population == "two")
    common = random.normal(size=(n, 2))[:, cluster] + shift[:, None]
    return correlation**0.5 * common + (1 - correlation) ** 0.5 * random.normal(size=(n, k)) + ndtri(prevalence)


def draw(shape, seed):
    """A Q-matrix, answers, groups, true states, and mastery under the true parameters if that can be had."""
    random, k = np.random.default_rng([seed, shape.attributes]), shape.attributes
    q = np.tile(np.eye(k), (shape.each, 1))
    for j in k + np.flatnonzero(random.random(len(q) - k) < 0.5):  # a third of the items need a second attribute
        q[j, (j + random.integers(1, min(k, 8))) % k] = 1
    if shape.items == "wide":  # two thirds need four
        q[k:] = sum(np.roll(np.tile(np.eye(k), (shape.each - 1, 1)), by, 1) for by in range(4))
    guess, slip = random.uniform(*shape.noise, (2, len(q)))
    ease = shape.ease + (random.normal(0, 1.2, len(q)) if shape.items == "uneven" else 0)
    guess, slip = expit(logit(guess) + ease), expit(logit(slip) - ease)
    partly = random.uniform(0, 0.6, len(q)) * (shape.items not in ("dina", "wide"))  # of the way up, short of all
    prevalence = random.uniform(*(shape.prevalence or ((0.55, 0.9) if shape.population == "one" else (0.3, 0.7))), k)

    def chances(states):
        share = states @ q.T / q.sum(axis=1)
        top = 0.75 if shape.items == "wide" else 0.5
        way = np.interp(share, [0, top, 1], [0, 0, 1]) + partly * np.interp(share, [0, top, 1], [0, 1, 0])
        return guess + (1 - slip - guess) * way

    group = np.arange(shape.students) % shape.groups
    shifts = shape.gap * random.normal(size=shape.groups)
    level = traits(shape, random, shifts[group], prevalence)
    p = chances(expit(4 * level) if shape.items == "graded" else level > 0)
    answers = np.where(random.random(p.shape) < shape.answered, random.random(p.shape) < p, np.nan)
    best = None
    if k <= LISTED and shape.items != "graded":
        many = traits(shape, random, random.choice(shifts, 200_000), prevalence) > 0
        shares = np.bincount(many @ 2 ** np.arange(k), minlength=2**k) + 1e-3
        patterns = np.arange(2**k)[:, None] >> np.arange(k) & 1
        p = chances(patterns)
        best = softmax((answers == 1) @ np.log(p).T + (answers == 0) @ np.log1p(-p).T + np.log(shares), 1) @ patterns
    return q.astype(int), answers, group, level > 0, best


def log_loss(states, mastery):
    return -np.log(np.where(states, mastery, 1 - mastery).clip(1e-12)).mean()


def run(shape, declare, seed):
    q, answers, group, states, best = draw(shape, seed)
    began = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pc.DataWarning)
        fit = pc.fit(declare(q, answers), answers, groups=group if shape.groups > 1 else None, seed=seed)
    mastery = fit.mastery().to_numpy()
    sure, wrong = np.maximum(mastery, 1 - mastery), (mastery > 0.5) != states
    return {
        "log_loss": log_loss(states, mastery),
        "true_parameters": np.nan if best is None else log_loss(states, best),
        "sure_calls": (sure > 0.99).mean(),
        "sure_and_wrong": (wrong & (sure > 0.99)).mean(),
        "stated_accuracy": sure.mean(),
        "accuracy": 1 - wrong.mean(),
        "mean_off_by": np.abs(mastery.mean(axis=0) - states.mean(axis=0)).mean(),
        "converged": fit.converged,
        "seconds": time.perf_counter() - began,
    }


def saturated(q, answers):
    return pc.LCDM(q)


def study(shapes, declare=saturated, students=2000, jobs=None):
    """A row for each shape, over as many data sets as hold this many students."""
    rows = {}
    for shape in shapes:
        row = pc.study(partial(run, shape, declare), -(-students // shape.students), jobs=jobs).mean()
        rows[str(shape)] = row.drop("sure_calls").to_dict() | {
            "sure_and_wrong": row["sure_and_wrong"] / max(row["sure_calls"], 1e-9)
        }
    return pd.DataFrame.from_dict(rows, orient="index")


NOBODY, EVERYBODY = (0.0, 0.03), (0.97, 1.0)
TABLE = [Shape(8, 30), Shape(10, 100), Shape(8, 600)]
TABLE += [Shape(k, n, "two") for k, n in ((8, 30), (8, 100), (10, 100), (4, 300))]
GRID = [Shape(k, n) for k, n in ((2, 25), (2, 500), (5, 25), (5, 200), (5, 5000), (12, 200))]
GRID += [replace(shape, noise=(0.25, 0.4)) for shape in (Shape(5, 50), Shape(5, 1000), Shape(8, 200))]
GRID += [
    Shape(5, 100, "ladder"),
    Shape(5, 100, items="dina"),
    Shape(5, 100, items="uneven"),
    Shape(8, 200, answered=0.5),
]
GRID += [Shape(8, 30, "none"), Shape(5, 40, items="wide"), Shape(4, 30, prevalence=(0.9, 0.97))]
GRID += [Shape(4, n, "two", ease=ease) for n in (30, 300) for ease in (-1.7, 2.2)]
GRID += [Shape(3, n, prevalence=share, each=8) for n in (25, 100) for share in (NOBODY, EVERYBODY)]
GRID += [Shape(5, 3000, groups=150), Shape(5, 3000, groups=150, gap=0.7), Shape(5, 200, items="graded")]

LARGE = [Shape(16, 25), Shape(100, 300, answered=0.4)]  # for the model that `default_model` chooses

if __name__ == "__main__":
    found = pd.concat([study(GRID), study(LARGE, pc.default_model)]) if sys.argv[1:] == ["grid"] else study(TABLE)
    print(found.round(3).to_string())
