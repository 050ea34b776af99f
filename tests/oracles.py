"""Slow and plain statements of the truth, which share no code with the package."""

import itertools

import numpy as np
from scipy.special import logsumexp


def joint(answers, items, shares):
    """(students, patterns) log P(answers, pattern), from a table of 1/0/NaN and the fit's two public tables."""
    y, p = answers[items.index].to_numpy()[:, :, None], items[shares.index].to_numpy()[None]
    with np.errstate(divide="ignore"):
        return np.log(np.where(np.isnan(y), 1, np.where(y == 1, p, 1 - p))).sum(axis=1) + np.log(shares.to_numpy())


def log_likelihood(fit):
    table = joint(fit.data.to_frame(), fit.item_probabilities(), fit.class_probabilities())
    return logsumexp(table, axis=1).sum()


def bits(patterns):
    return np.array([[int(digit) for digit in pattern] for pattern in patterns])


def worst_violation(fit):
    """The most that a chance of success falls when attributes are added."""
    table = fit.item_probabilities()
    patterns, p = bits(table.columns), table.to_numpy()
    lower, higher = np.nonzero((patterns[:, None] <= patterns[None]).all(axis=2))
    return (p[:, lower] - p[:, higher]).max()


def hiercdf_mastery(order, parents, root, plus, minus):
    """Eq. 6-10 of the HierCDF paper for one student: a sum over every state of each attribute's parents."""
    mastery = {}
    for k in order:
        if not parents[k]:
            mastery[k] = root[k]
            continue
        mastery[k] = 0.0
        for states in itertools.product([0, 1], repeat=len(parents[k])):
            pairs = list(zip(parents[k], states, strict=True))
            given = np.prod([(plus if on else minus)[j, k] for j, on in pairs]) ** (1 / len(pairs))
            mastery[k] += given * np.prod([mastery[j] if on else 1 - mastery[j] for j, on in pairs])
    return mastery
