"""P-values, their adjustment for many tests, and the Wald statistic."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from probcdm.errors import DataError


def check_share(value: float, name: str = "alpha") -> None:
    if not 0 < value < 1:
        raise DataError(f"{name} must lie between 0 and 1, not {value!r}.")


def chi_square(statistic: Any, df: Any) -> np.ndarray:
    """The upper tail; NaN where there are no degrees of freedom."""
    return np.where(np.asarray(df) > 0, chdtrc(np.maximum(df, 1), np.maximum(statistic, 0)), np.nan)


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's adjusted p-values. NaN marks a test that was not made."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def chi_square_table(tests: Any, index: pd.Index) -> pd.DataFrame:
    """From pairs of a statistic and its degrees of freedom: those, p_value and p_holm."""
    statistic, df = np.array(tests, dtype=float).reshape(-1, 2).T
    p = chi_square(statistic, df)
    columns = {"statistic": np.where(df > 0, statistic, np.nan), "df": df.astype(int), "p_value": p, "p_holm": holm(p)}
    return pd.DataFrame(columns, index)


def complement(columns: np.ndarray, floor: float = 1e-8) -> np.ndarray:
    """Orthonormal rows that are at right angles to these columns."""
    axes, heights, _ = np.linalg.svd(columns, full_matrices=columns.shape[0] > columns.shape[1])
    return axes[:, np.count_nonzero(heights > floor) :].T


def wald(value: np.ndarray, root: np.ndarray, unknown: np.ndarray | None = None) -> tuple[float, int]:
    """The statistic and degrees of freedom for ``value == 0``, whose covariance is ``root @ root.T``.

    Only the contrasts that no column of ``unknown`` moves are tested, and only those that vary.
    """
    if unknown is not None and unknown.size:
        known = complement(unknown, 1e-4)
        value, root = known @ value, known @ root
    if not root.size:
        return 0.0, 0
    axes, spread, _ = np.linalg.svd(root, full_matrices=False)
    varies = spread > 1e-12 * spread[0]
    return float(np.square(value @ axes[:, varies] / spread[varies]).sum()), int(varies.sum())
