"""Is the default Transition honest? Growth and mastery are set against the truth, on many shapes of data.

The simulator is plain NumPy and shares nothing with the package. Its students have a lasting ability and a lasting pace
of learning, so they are not a Markov chain.

    python inference/honesty_occasions.py [--runs 200] [--seed 0] [NAME ...]
"""

import argparse
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

import probcdm as pc

POPULATION = 100_000  # students, from whom the true growth is taken


@dataclass(frozen=True)
class Shape:
    attributes: int = 3
    students: int = 50
    occasions: int = 2
    gain: tuple = (0.15, 0.6)  # the range of a usual student's chance of gaining an attribute
    loss: tuple = (0.02, 0.15)
    noise: tuple = (0.08, 0.25)  # the range of guess and slip
    shared: float = 1.0  # the share of the items that every occasion has
    easier: float = 0.0  # added to the log-odds of a later occasion's own items
    drift: float = 0.0  # added to the log-odds of the first item, after the first occasion
    missed: float = 0.0  # the share of sittings after the first
    lesson: float | None = None  # added to the log-odds of gaining, for the second of two groups
    rule: str = "lcdm"  # that is fitted
    prior: bool = True


def paths(shape, random, group, rates):
    """(students, occasions, attributes) true states."""
    (start, gain, loss), (ability, pace) = rates, random.normal(size=(2, len(group), 1))
    states = [0.5**0.5 * (ability + random.normal(size=(len(group), shape.attributes))) + ndtri(start) > 0]
    for t in range(shape.occasions - 1):
        gained = expit(logit(gain[t]) + 0.6 * ability + 0.8 * pace + (shape.lesson or 0) * group[:, None])
        states.append(random.random(gained.shape) < np.where(states[-1], expit(0.5 * ability - logit(loss[t])), gained))
    return np.stack(states, 1)


def draw(shape, seed):
    """A Q-matrix, a log, each student's group, their true states, and each group's true states in the population."""
    random, k, n_occasions = np.random.default_rng([seed, shape.attributes]), shape.attributes, shape.occasions
    form = np.tile(np.eye(k), (4, 1))
    for j in 2 * k + np.flatnonzero(random.random(2 * k) < 0.7):  # a third of the items need a second attribute
        form[j, (j + random.integers(1, k)) % k] = 1
    own = np.arange(4 * k) >= shape.shared * 4 * k
    item = np.arange(4 * k) + 4 * k * np.arange(n_occasions)[:, None] * own  # (occasions, places in the form)
    guess, slip = random.uniform(*shape.noise, (2, 4 * k * n_occasions))[:, item]
    partly = random.uniform(0, 0.6, 4 * k * n_occasions)[item]
    moves = (random.uniform(*ends, (n_occasions - 1, k)) for ends in (shape.gain, shape.loss))
    rates, groups = (random.uniform(0.2, 0.6, k), *moves), 1 if shape.lesson is None else 2
    group = np.arange(shape.students) % groups
    states = paths(shape, random, group, rates)
    share = states @ form.T / form.sum(axis=1)
    later = (np.arange(n_occasions) > 0)[:, None] * (shape.easier * own + shape.drift * (np.arange(4 * k) == 0))
    chance = expit(logit(guess + (1 - slip - guess) * np.where(share == 1, 1, partly * (share > 0))) + later)
    sat = random.random(states.shape[:2]) >= shape.missed * (np.arange(n_occasions) > 0)
    who, when, place = np.broadcast_to(sat[..., None], chance.shape).nonzero()
    right = (random.random(chance.shape) < chance)[who, when, place].astype(int)
    log = pd.DataFrame({"student": who, "item": item[when, place], "score": right, "occasion": when + 1})
    q = pd.DataFrame(np.tile(form, (n_occasions, 1)).astype(int)).loc[np.unique(item)]
    population = [paths(shape, random, np.full(POPULATION // groups, g), rates) for g in range(groups)]
    return q, log, group, states, population


def covered(table, truth):
    """The share of intervals that hold the truth; NaN if there are none."""
    given = table["note"] == ""
    return ((table["low"] <= np.ravel(truth)) & (np.ravel(truth) <= table["high"]))[given].mean()


def run(shape, first_seed, seed):
    q, log, group, states, population = draw(shape, first_seed + seed)
    data = pc.read_responses(log, occasion="occasion", groups=None if shape.lesson is None else pd.Series(group))
    began = time.process_time()
    fit = pc.fit(pc.Transition(q, shape.rule), data, prior=shape.prior, seed=seed)
    seconds, ends = time.process_time() - began, (1, shape.occasions)
    mastery = np.stack([fit.mastery(occasion=label) for label in fit.occasions], 1)
    sure, wrong = np.maximum(mastery, 1 - mastery), (mastery > 0.5) != states
    growth, true = fit.growth(*ends), [own[:, -1].mean(axis=0) - own[:, 0].mean(axis=0) for own in population]
    before, after = np.concatenate(population)[:, :-1], np.concatenate(population)[:, 1:]
    gains, flagged = fit.transitions().xs((0, 1), level=["before", "after"]), pc.evaluation.item_drift(fit)["flagged"]
    return {
        "growth_covered": covered(growth, np.mean(true, axis=0)),
        "growth_bias": (growth["estimate"] - np.mean(true, axis=0)).mean(),
        "growth_width": (growth["high"] - growth["low"]).mean(),
        "gain_covered": covered(gains, (after & ~before).sum(axis=0) / (~before).sum(axis=0)),
        "gain": gains["estimate"].mean(),
        "difference_covered": covered(fit.group_differences(*ends), true[1] - true[0]) if true[1:] else np.nan,
        "confounded": growth["note"].str.contains("confounded").mean(),
        "log_loss": -np.log(np.where(states, mastery, 1 - mastery).clip(1e-12)).mean(),
        "stated_accuracy": sure.mean(),
        "accuracy": 1 - wrong.mean(),
        "sure_calls": (sure > 0.99).mean(),
        "sure_and_wrong": (wrong & (sure > 0.99)).mean(),
        "drift_found": flagged.iloc[0] if shape.drift else np.nan,
        "false_drift": flagged.iloc[int(shape.drift != 0) :].any(),
        "converged": fit.converged,
        "seconds": seconds,
    }


def study(shape, runs, seed=0, jobs=None):
    """The means over the runs."""
    row = pc.study(partial(run, shape, seed), runs, jobs=jobs).astype(float).mean()
    row["sure_and_wrong"] /= max(row.pop("sure_calls"), 1e-9)
    return row


SHAPES = {
    "class": Shape(),
    "unchanged": Shape(gain=(0, 0), loss=(0, 0)),
    "noisy": Shape(4, noise=(0.2, 0.35)),
    "small": Shape(students=20),
    "absences": Shape(occasions=4, missed=0.25),
    "overlap": Shape(shared=0.5, easier=0.7),
    "different": Shape(shared=0, easier=0.7),
    "lesson": Shape(students=100, lesson=1.0),
    "additive": Shape(rule="crum"),
    "likelihood": Shape(prior=False),
    "large": Shape(students=1000),
    "drift": Shape(students=1000, drift=0.7),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SHAPES))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    for name in args.names or SHAPES:
        found = study(SHAPES[name], args.runs, args.seed, args.jobs).dropna()
        print(f"{name}:", ", ".join(f"{key} {value:.3f}" for key, value in found.items()), flush=True)
