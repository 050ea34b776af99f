"""Which students, items or attributes to show."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.labels import listed, positions, suggestion
from probcdm.errors import DataError


def chosen(names: Any, among: pd.Index, what: str) -> np.ndarray:
    """The positions of one name or several; of all, given None."""
    if names is None:
        return np.arange(len(among))
    names = [names] if np.isscalar(names) else list(names)
    if not names:
        raise DataError(f"Name at least one {what}.")
    found = positions(names, among)
    if (found < 0).any():
        unknown = [name for name, at in zip(names, found, strict=True) if at < 0]
        raise DataError(f"There is no {what} {listed(unknown)}.{suggestion(unknown[0], among[:10_000])}")
    return found


def spread_over(n: int, most: int) -> np.ndarray:
    """All positions below n, or always the same random sample of them, in order."""
    return np.arange(n) if n <= most else np.sort(np.random.default_rng(0).choice(n, most, replace=False))
