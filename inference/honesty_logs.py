"""Is tracing honest? Mastery at the end of simulated logs is set against true states, and rates against true ones.

The simulator is plain NumPy and shares nothing with the package.

    python inference/honesty_logs.py
"""

import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from honesty import log_loss
from scipy.special import expit, logit

import probcdm as pc
from probcdm import evaluation as ev

ITEMS = 6  # for each attribute


@dataclass(frozen=True)
class Shape:
    attributes: int
    students: int
    answers: int = 6  # for each attribute, on average
    learn: tuple = (0.05, 0.25)  # ranges over the attributes
    forget: tuple = (0.0, 0.0)
    noise: tuple = (0.08, 0.25)  # of guess and slip
    start: tuple = (0.2, 0.6)
    ability: float = 0.0  # its slope on the log-odds of starting with an attribute, and half that on learning it
    uneven: float = 0.0  # the standard deviation of items' log-odds
    wide: float = 0.0  # the share of items that need a second attribute too
    chain: bool = False  # each attribute is out of reach without the one before
    half_life: float = np.inf  # in days without practice
    graded: bool = False  # skill grows by degrees, which breaks the model

    def __str__(self):
        changed = [f"{k}={v}" for k, v in vars(self).items() if v != getattr(Shape, k, v)]
        return ", ".join([f"K={self.attributes}", f"N={self.students}", *changed])


def draw(shape, seed):
    """A Q-matrix, a log, the true states at its end, and each attribute's true rates."""
    random, k, n = np.random.default_rng([seed, shape.attributes]), shape.attributes, shape.students
    q = np.eye(k, dtype=int).repeat(ITEMS, 0)
    for j in np.flatnonzero(random.random(len(q)) < shape.wide):
        q[j, (j // ITEMS + random.integers(1, k)) % k] = 1
    ranges = {"start": shape.start, "learn": shape.learn, "forget": shape.forget}
    ranges |= dict.fromkeys(("guess", "slip"), shape.noise)
    rates = pd.DataFrame({name: random.uniform(*ends, k) for name, ends in ranges.items()}).clip(1e-12)
    ease = shape.uneven * random.normal(size=len(q))
    low, high = (expit(logit(p.to_numpy()).repeat(ITEMS) + ease) for p in (rates["guess"], 1 - rates["slip"]))
    ability = shape.ability * random.normal(size=(n, 1))
    learn = expit(logit(rates["learn"].to_numpy()) + ability / 2)
    skill = logit(rates["start"].to_numpy()) + ability - logit(random.random((n, k)))
    has = np.logical_and.accumulate(skill > 0, axis=1) if shape.chain else skill > 0
    day, rows = np.zeros(n), []
    for turn in range(shape.answers * k):
        pause = np.where(random.random(n) < 0.1, random.exponential(10, n), 1 / 1440) * (turn > 0)
        day, has = day + pause, has & (random.random((n, k)) < 0.5 ** (pause[:, None] / shape.half_life))
        item = random.integers(len(q), size=n)
        needs = q[item] > 0
        able = np.where(needs, expit(2 * skill) if shape.graded else has, 1).prod(axis=1)
        score = random.random(n) < low[item] + (high - low)[item] * able
        rows.append(pd.DataFrame({"student": range(n), "item": item, "score": score.astype(int), "day": day}))
        ready = np.c_[np.ones(n, dtype=bool), has[:, :-1]] | (not shape.chain)
        chance = np.where(has, 1 - rates["forget"].to_numpy(), learn * ready)
        skill = skill + 2 * learn * needs
        has = skill > 0 if shape.graded else np.where(needs, random.random((n, k)) < chance, has)
    log = pd.concat(rows, ignore_index=True)
    times = pd.Timestamp("2026-01-05") + pd.to_timedelta(log.pop("day"), unit="D")
    log = log.assign(timestamp=times) if shape.half_life < np.inf else log
    names = [f"a{a}" for a in range(k)]
    return pd.DataFrame(q, columns=names).rename_axis("item"), log, has, rates.set_axis(names)


def tracing(q, shape):
    return pc.Tracing(q, list(zip(q.columns, q.columns[1:], strict=False)) if shape.chain else None)


def run(shape, declare, seed):
    q, log, states, _ = draw(shape, seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pc.DataWarning)
        fit = pc.fit(declare(q, shape), pc.read_responses(log, repeats="first"), seed=seed)
    mastery = fit.mastery().to_numpy()
    sure, wrong = np.maximum(mastery, 1 - mastery), (mastery > 0.5) != states
    return {
        "log_loss": log_loss(states, mastery),
        "sure_calls": (sure > 0.99).mean(),
        "sure_and_wrong": (wrong & (sure > 0.99)).mean(),
        "stated_accuracy": sure.mean(),
        "accuracy": 1 - wrong.mean(),
        "mean_off_by": np.abs(mastery.mean(axis=0) - states.mean(axis=0)).mean(),
        "calibration_error": ev.calibration_error(states, mastery),
    }


def study(shapes, declare=tracing, students=2000, jobs=None):
    """A row for each shape, over as many data sets as hold this many students."""
    rows = {}
    for shape in shapes:
        row = pc.study(partial(run, shape, declare), -(-students // shape.students), jobs=jobs).mean()
        rows[str(shape)] = row.drop("sure_calls").to_dict() | {
            "sure_and_wrong": row["sure_and_wrong"] / max(row["sure_calls"], 1e-9)
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def recovery(shape, seed):
    """For each rate, its mean error over the attributes, and the share of its 95% intervals that cover the truth."""
    q, log, _, rates = draw(shape, seed)
    table = (
        pc.fit(pc.Tracing(q), log, seed=seed)
        .rates()
        .join(rates.stack().rename_axis(["attribute", "rate"]).rename("truth"), how="inner")
    )
    table = table.assign(
        error=(table["estimate"] - table["truth"]).abs(), covered=table["truth"].between(table["low"], table["high"])
    )
    return {
        f"{rate} {what}": x for (rate, what), x in table.groupby("rate")[["error", "covered"]].mean().stack().items()
    }


STILL = Shape(5, 500, learn=(0, 0), ability=1.5, answers=4)
GRID = [Shape(5, 25), Shape(5, 2000), Shape(5, 200, 20), Shape(20, 100, 4, ability=1.5, uneven=0.7)]
GRID += [Shape(5, 500, 10, forget=(0.02, 0.1)), Shape(5, 500, 10, half_life=30), Shape(5, 500, wide=0.4)]
GRID += [Shape(5, 500, noise=(0.25, 0.4)), Shape(5, 25, noise=(0.25, 0.4)), Shape(5, 500, noise=(0.02, 0.08))]
GRID += [Shape(5, 500, start=(0.02, 0.1), learn=(0.02, 0.08)), Shape(5, 500, start=(0.7, 0.9))]
GRID += [Shape(5, 500, chain=True), STILL, Shape(5, 500, graded=True, ability=1)]

if __name__ == "__main__":
    print(study(GRID).round(3).to_string())
    print("Without the hierarchy", study([Shape(5, 500, chain=True)], lambda q, _: pc.Tracing(q)).round(3).to_string())
    print("A static model", study([STILL], lambda q, _: pc.LCDM(q)).round(3).to_string())
    print(pc.study(partial(recovery, Shape(5, 200, 10, forget=(0.02, 0.1))), 40).mean().round(3).to_string())
