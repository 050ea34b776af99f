"""What a scorer asks of a model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np


class Taken(NamedTuple):
    """One answer, as the rows of the model's Q-matrix that it takes."""

    rows: Sequence[int]
    right: Sequence[bool]
    when: float  # seconds, or the place of an occasion; NaN if the model has no use for it


class Belief(Protocol):
    """What is believed of one student. It never changes."""

    def after(self, answers: Sequence[Taken]) -> Belief: ...

    def mastery(self) -> np.ndarray: ...

    def ready(self) -> np.ndarray:
        """(K,) the chance of lacking an attribute while having its prerequisites."""

    def gains(self, about: np.ndarray | None) -> np.ndarray:
        """(J,) about how many bits the answer to each of the user's items would tell: of these attributes, or all."""


class Beliefs:
    """A fit's tables."""

    repeats = False  # every attempt at an item counts
    timed = False  # and so does its time

    def start(self, cohort: int) -> Belief:
        """Before any answer, for a student of this cohort, or with -1 of any."""
        raise NotImplementedError


class Approximate:
    """A belief that depends on the way it was reached, and so is stored along with the answers."""

    def numbers(self) -> Any:
        """Fit for JSON."""
        raise NotImplementedError

    def restored(self, answers: Sequence[Taken], numbers: Any) -> Belief:
        """After these answers: as stored, if the numbers are from the same fit."""
        raise NotImplementedError


def entropy(p: np.ndarray) -> np.ndarray:
    """In bits, of an answer that is right with this probability."""
    p = p.clip(1e-12, 1 - 1e-12)
    return -(p * np.log2(p) + (1 - p) * np.log2(1 - p))
