"""Attributes with ordered levels. Each is an attribute, "at least this level", that needs the one before."""

from __future__ import annotations

import re
from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.labels import as_labels, listed, matches, suggestion
from probcdm.errors import DataError

MOST = 9  # so that a level is one digit of a pattern
NAMED = re.compile(r"(?i)(.+?)[\s,_(]*(?:(?:at\s+)?level|lvl|>=|\N{GREATER-THAN OR EQUAL TO}|[:@])[\s_]*(\d)\)?")


def level_name(attribute: Any, level: int) -> str:
    return f"{attribute} level {level}"


def spelled(name: Any) -> str:
    """The level that a name such as "fractions at level 2" stands for. A bare attribute stands for its first."""
    found = NAMED.fullmatch(str(name))
    return level_name(found[1], int(found[2])) if found else level_name(name, 1)


def tops(levels: Any, attributes: pd.Index, needs: np.ndarray) -> np.ndarray:
    """(K,) each attribute's highest level, given ``levels=`` and the levels (rows, K) that items need.

    A number counts the levels from 0, unless an item needs that very level.
    """
    needed = needs.max(axis=0, initial=1)
    if isinstance(levels, str) and levels == "observed":
        counts = needed + 1
    elif isinstance(levels, Mapping | pd.Series):
        named, counts = dict(levels), np.full(len(attributes), 2, dtype=object)
        if ((at := matches(named, attributes)) < 0).any():
            unknown = list(named)[at.argmin()]
            raise DataError(f"levels names {str(unknown)!r}, which is no attribute.{suggestion(unknown, attributes)}")
        counts[at] = list(named.values())
        needed = np.where(np.isin(np.arange(len(attributes)), at) | (needed == 1), needed, needed + MOST)
    else:
        counts = np.array([levels] * len(attributes), dtype=object)
    if not all(isinstance(n, Integral) and 2 <= int(n) <= MOST + 1 for n in counts):
        raise DataError(f"levels must be 'observed', a number from 2 to {MOST + 1}, or a mapping to such numbers.")
    if (beyond := needed > counts).any():
        raise DataError(f"An item needs a higher level of {listed(attributes[beyond])} than levels= allows. Raise it.")
    return np.maximum(counts - 1, needed).astype(int)


def by_level(attributes: pd.Index, top: np.ndarray, needs: np.ndarray) -> tuple[pd.Index, np.ndarray]:
    """A name for each level, and whether each row (rows, K) of needed levels needs that one."""
    owner, level = np.repeat(np.arange(len(top)), top), np.concatenate([np.arange(1, n + 1) for n in top])
    names = as_labels(
        level_name(attributes[k], n) if top[k] > 1 else attributes[k] for k, n in zip(owner, level, strict=True)
    )
    if names.has_duplicates:
        raise DataError(
            f"The attribute {listed(names[names.duplicated()])} has the name of another's level. Rename it."
        )
    return names, needs[:, owner] == level
