"""Held-out data."""

from __future__ import annotations

from typing import Any

import numpy as np

from probcdm.data import Responses, read_responses
from probcdm.errors import DataError


def answer_places(data: Responses, seed: int) -> np.ndarray:
    """For each answer a random place in [0, 1). Each student's places are evenly spread."""
    random, student, counts = np.random.default_rng(seed), data.triples()[0], np.diff(data.marks.indptr)
    turn = np.empty(len(student))
    turn[np.argsort(student + random.random(len(student)))] = np.arange(len(student)) - data.marks.indptr[student]
    return (turn + random.random(len(data))[student]) / counts[student]


def _checked(test: float) -> float:
    if not 0 < test < 1:
        raise DataError(f"test is the share to hold out, between 0 and 1, not {test!r}.")
    return test


def split_answers(responses: Any, test: float = 0.2, seed: int = 0) -> tuple[Responses, Responses]:
    """Hold out a share of each student's answers. Returns (train, test), both with every student."""
    data = read_responses(responses)
    held = answer_places(data, seed) < _checked(test)
    return data.keep_answers(~held), data.keep_answers(held)


def split_students(responses: Any, test: float = 0.2, seed: int = 0) -> tuple[Responses, Responses]:
    """Hold out a share of the students, with all their answers. Returns (train, test)."""
    data = read_responses(responses)
    held = np.random.default_rng(seed).permutation(len(data)) < max(1, round(_checked(test) * len(data)))
    return data.take(~held), data.take(held)
