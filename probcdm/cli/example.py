"""The demo's data: a simulated test on fractions, sat by two small classes."""

from __future__ import annotations

import numpy as np
import pandas as pd

import probcdm as pc

ATTRIBUTES = ["Equivalent fractions", "Common denominators", "Adding fractions", "Mixed numbers", "Word problems"]
EDGES = [(0, 1), (1, 2), (0, 3), (2, 4)]
NEEDS = [[0]] * 4 + [[1]] * 3 + [[2]] * 3 + [[3]] * 4 + [[4]] * 3 + [[1, 3], [2, 3], [3, 4]]
LEARNT = [0.88, 0.8, 0.72, 0.55, 0.55]  # the chance of mastering an attribute, given its prerequisites
STUDENTS = 40
MISKEYED = "Q13"  # marked against the wrong key, for the report to find


def example(seed: int = 3) -> dict[str, pd.DataFrame]:
    """The three input tables, by file name."""
    random, names = np.random.default_rng(seed), np.array(ATTRIBUTES)
    items = pd.Index([f"Q{j + 1}" for j in range(len(NEEDS))], name="item")
    q = pd.DataFrame([[int(k in needs) for k in range(len(names))] for needs in NEEDS], items, ATTRIBUTES)
    hierarchy = pd.DataFrame(names[np.array(EDGES)], columns=["parent", "child"])
    model = pc.LCDM(q, hierarchy=hierarchy)
    # A pattern's share: each attribute that is within reach has been learnt, or not.
    reachable = np.ones_like(model.patterns)
    for parent, child in EDGES:
        reachable[:, child] &= model.patterns[:, parent]
    shares = np.where(model.patterns, LEARNT, 1 - reachable * np.array(LEARNT)).prod(axis=1)
    scores = pc.simulate(model, STUDENTS, seed, parameters={"class_probabilities": shares}).responses.to_frame()
    scores[MISKEYED] = 1 - scores[MISKEYED]
    scores = scores.mask(random.random(scores.shape) < 0.02)  # skipped
    scores.iloc[random.choice(STUDENTS, 2, replace=False), -3:] = np.nan  # out of time
    scores.iloc[random.integers(STUDENTS)] = np.nan  # absent
    who = {"student": [f"S{i + 1:02}" for i in range(STUDENTS)], "class": np.repeat(["7A", "7B"], STUDENTS // 2)}
    responses = pd.concat([pd.DataFrame(who), scores.astype("Int8").reset_index(drop=True)], axis=1)
    return {"responses.csv": responses, "qmatrix.csv": q.reset_index(), "hierarchy.csv": hierarchy}
