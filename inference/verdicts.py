"""The report's verdict on noise, on sound data, and with a wrong answer key. The simulator is not the package's."""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd

import probcdm as pc
from probcdm.reporting.review import Review


def sound(random, students, attributes=4, each=3, wrong_key=False):
    """Correlated attributes, with guess and slip up to 0.15. The wrongly keyed item discriminates by 0.3."""
    q = np.tile(np.eye(attributes, dtype=int), (each, 1))
    has = 0.6 * random.normal(size=(students, 1)) + 0.8 * random.normal(size=(students, attributes))
    has = has > random.uniform(-0.5, 0.5, attributes)
    guess, slip = random.uniform(0.05, 0.15, (2, len(q)))
    if wrong_key:
        guess[0], slip[0] = 0.65, 0.65
    return q, 1 * (random.random((students, len(q))) < np.where(has @ q.T, 1 - slip, guess))


def noise(random, students, chance):
    q = np.tile(np.eye(4, dtype=int), (6, 1))
    return q, 1 * (random.random((students, len(q))) < chance)


CASES = {
    "coin flips, 40": partial(noise, students=40, chance=0.5),
    "guessing, 3,000": partial(noise, students=3000, chance=0.25),
    "sound, 1,000": partial(sound, students=1000),
    "sound, 40": partial(sound, students=40),
    "wrong key of 36, 300": partial(sound, students=300, attributes=6, each=6, wrong_key=True),
    "wrong key of 12, 1,000": partial(sound, students=1000, wrong_key=True),
}


def verdict(case, seed):
    q, answers = CASES[case](np.random.default_rng(seed))
    with warnings.catch_warnings(action="ignore"):
        return Review(pc.fit(pc.LCDM(q), answers, progress=False)).trust


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    runs = range(parser.parse_args().runs)
    counts = {case: pd.Series([verdict(case, seed) for seed in runs]).value_counts() for case in CASES}
    print(pd.DataFrame(counts).reindex(["yes", "care", "no"]).fillna(0).astype(int).T)


if __name__ == "__main__":
    main()
