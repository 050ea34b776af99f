"""Are the defaults honest with partial credit, options and levels? Marks and options are also cut to 0/1, to compare.

The simulator is plain NumPy. Marks come from a rounded normal or a beta-binomial, and never from a model of steps.

    python inference/honesty_marks.py [marks] [options] [levels]
"""

import sys
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from honesty import log_loss

import probcdm as pc
from probcdm import evaluation as ev


@dataclass(frozen=True)
class Shape:
    kind: str  # "marks", "options" or "levels"
    students: int
    most: float = 3  # marks
    unit: float = 1.0  # between two scores
    lumpy: bool = False  # marks pile up at none and at all
    untaught: int = 0  # attributes that nobody has
    lure: float = 0.6  # how often a student takes the option that their attributes lead to

    def __str__(self):
        changed = [f"{k}={v}" for k, v in vars(self).items() if v != getattr(Shape, k, v)]
        return ", ".join([self.kind, f"N={self.students}", *changed])


def traits(n, k, random):
    return 0.7 * random.normal(size=(n, 1)) + 0.7 * random.normal(size=(n, k)) + random.uniform(-0.4, 0.6, k)


def named(needs):
    return pd.DataFrame(needs).add_prefix("a").rename("i{}".format).rename_axis("item")


def marks(shape, random):
    """A Q-matrix, answers and true states; and the Q-matrix and the answers when cut at half marks."""
    states, needs = traits(shape.students, 4, random) > 0, np.tile(np.eye(4, dtype=int), (3, 1))
    needs[np.arange(8, 12), [1, 2, 3, 0]], states[:, : shape.untaught] = 1, False
    low, high = random.uniform(0.15, 0.4, 12), random.uniform(0.65, 0.9, 12)
    mean, top = low + (high - low) * (states @ needs.T / needs.sum(axis=1)) ** 2, round(shape.most / shape.unit)
    if shape.lumpy:
        scores = random.binomial(top, random.beta(1.5 * mean, 1.5 * (1 - mean)))
    else:
        scores = (top * random.normal(mean, 0.25)).round().clip(0, top)
    q = named(needs)
    answers = pd.DataFrame(scores * shape.unit, columns=q.index)
    return q.assign(marks=shape.most), answers, states, (q, 1 * (answers > shape.most / 2))


def options(shape, random):
    """Each key needs two attributes, and has a distractor for each of them alone."""
    states, rows, answers = traits(shape.students, 4, random) > 0, [], {}
    pairs = [(a, b) for a in range(4) for b in range(a)] * 2
    for j, (a, b) in enumerate(pairs):
        letters = random.permutation([*"ABCD"])
        rows += [(f"i{j}", letters[n], *np.isin(range(4), own)) for n, own in enumerate([(a, b), a, b])]
        own = np.array([[3, 2], [1, 0]])[1 * states[:, a], 1 * states[:, b]]
        sure = np.where(own == 0, 0.8, shape.lure * (own < 3)) * random.uniform(0.8, 1.1, 4)[own]
        at_random = random.choice(4, len(own), p=random.dirichlet([8] * 4))
        answers[f"i{j}"] = letters[np.where(random.random(len(own)) < sure, own, at_random)]
    q = pd.DataFrame(rows, columns=["item", "option", *(f"a{k}" for k in range(4))]).set_index("item")
    keys, answers = q.groupby("item", sort=False).head(1), pd.DataFrame(answers)
    return (
        q.replace({True: 1, False: 0}),
        answers,
        states,
        (1 * keys.iloc[:, 1:], 1 * (answers == keys["option"].to_numpy(dtype=object))),
    )


def levels(shape, random):
    """Three attributes with the levels 0, 1 and 2. One level short of an item's need is half way there."""
    level = (traits(shape.students, 3, random)[..., None] > [-0.4, 0.6]).sum(-1)
    needs = np.concatenate([n * np.eye(3, dtype=int) for n in (1, 2)] * 3)
    needs[np.arange(12, 18), [1, 2, 0] * 2] = 1
    guess, slip = random.uniform(0.08, 0.25, (2, 18))
    short = (needs - level[:, None]).clip(0).sum(-1)
    way = np.where(short == 0, 1, (short == 1) * random.uniform(0, 0.3, 18))
    q = named(needs)
    answers = pd.DataFrame(1 * (random.random(way.shape) < guess + (1 - slip - guess) * way), columns=q.index)
    return pc.read_qmatrix(q, levels=3), answers, (level[..., None] > [0, 1]).reshape(-1, 6), None


def draw(shape, seed):
    return {"marks": marks, "options": options, "levels": levels}[shape.kind](shape, np.random.default_rng([seed, 16]))


def run(shape, seed):
    q, answers, states, cut = draw(shape, seed)
    with warnings.catch_warnings(action="ignore", category=pc.DataWarning):
        mastery = pc.fit(pc.LCDM(q), answers, seed=seed).mastery().to_numpy()
        plain = cut and pc.fit(pc.LCDM(cut[0]), cut[1], seed=seed).mastery().to_numpy()
    return mastery, states, plain


def study(shapes, students=2000):
    """A row for each shape, over as many data sets as hold this many students."""
    rows = {}
    for shape in shapes:
        mastery, states, plain = zip(*map(partial(run, shape), range(-(-students // shape.students))), strict=True)
        mastery, states = np.concatenate(mastery), np.concatenate(states)
        sure, wrong = np.maximum(mastery, 1 - mastery), (mastery > 0.5) != states
        rows[str(shape)] = {
            "log_loss": log_loss(states, mastery),
            "cut": np.nan if plain[0] is None else log_loss(states, np.concatenate(plain)),
            "sure_and_wrong": wrong[sure > 0.99].mean(),
            "stated_accuracy": sure.mean(),
            "accuracy": 1 - wrong.mean(),
            "calibration_error": ev.calibration_error(states, mastery),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


GRID = [Shape(kind, n) for kind in ("marks", "options", "levels") for n in (30, 200, 2000)]
GRID += [Shape("marks", n, 12, lumpy=lumpy) for n in (30, 500) for lumpy in (False, True)]
GRID += [Shape("marks", 100, 2, 0.5), Shape("marks", 100, 100), Shape("options", 100, lure=0)]
GRID += [Shape("marks", 100, 10, untaught=n) for n in (1, 4)]

if __name__ == "__main__":
    for shape in (own for own in GRID if own.kind in sys.argv[1:] or not sys.argv[1:]):
        print(shape, study([shape]).iloc[0].round(3).to_dict(), flush=True)
