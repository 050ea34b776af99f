"""What a fit keeps of its sample once the students are left out."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

FEWEST = 3  # students in a group of a model that is shared


def telling(groups: pd.Series | None) -> pd.Index:
    """The groups so small that their parameters are a student's."""
    sizes = pd.Series() if groups is None else groups.value_counts()
    return sizes.index[sizes.between(1, FEWEST - 1)]


@dataclass(frozen=True, eq=False)
class Origin:
    """Totals over all students, which scoring others needs.

    Attributes
    ----------
    students, answers : int
    consistency : float
        How far students' answers went together, in standard errors.
    measured, mastered : numpy.ndarray
        (K,) whether any answer bears on each attribute, and its mean mastery.
    together : numpy.ndarray
        (K, K) of those who worked on one attribute, the per cent who worked on each other. Empty for a test.
    groups : dict
        Each group's share.
    every : int
        Scoring takes every so-manyth draw.
    timed : bool
        A log's gaps were by the clock.
    """

    students: int
    answers: int
    consistency: float
    measured: np.ndarray
    mastered: np.ndarray
    together: np.ndarray
    groups: dict[str, float] = field(default_factory=dict)
    every: int = 1
    timed: bool = False
