"""Scores of predicted probabilities against 0/1 outcomes. A missing outcome is left out."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probcdm.errors import DataError


def _paired(outcomes: ArrayLike, probabilities: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    y, p = np.asarray(outcomes, dtype=float), np.asarray(probabilities, dtype=float)
    if y.shape != p.shape:
        raise DataError(f"The outcomes have the shape {y.shape} and the probabilities {p.shape}. Give one for each.")
    missing = np.isnan(y)
    y, p = (y[~missing], p[~missing]) if missing.any() else (y.ravel(), p.ravel())
    if not len(y) or not ((y == 0) | (y == 1)).all() or not ((p >= 0) & (p <= 1)).all():
        raise DataError("Give outcomes of 0 or 1 first, and probabilities from 0 to 1 second.")
    return y, p


def ordered_pairs(right: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Of pairs with one right and one wrong: in how many the right one has the higher value, the lower, and all."""
    rights, wrongs = np.sort(value.compress(right)), np.sort(value.compress(~right))
    return np.array([wrongs.searchsorted(rights).sum(), rights.searchsorted(wrongs).sum(), len(rights) * len(wrongs)])


def auc(outcomes: ArrayLike, probabilities: ArrayLike) -> float:
    """The area under the ROC curve. A tie counts half; with only one kind of outcome it is NaN."""
    y, p = _paired(outcomes, probabilities)
    wins, losses, pairs = ordered_pairs(y == 1, p)
    return float((pairs + wins - losses) / (2 * pairs)) if pairs else np.nan


def accuracy(outcomes: ArrayLike, probabilities: ArrayLike) -> float:
    """The share of outcomes called rightly, calling "right" from a probability of 0.5 up."""
    y, p = _paired(outcomes, probabilities)
    return float(np.mean((p >= 0.5) == y))


def f1(outcomes: ArrayLike, probabilities: ArrayLike) -> float:
    """The F1 score of calling "right" from a probability of 0.5 up."""
    y, p = _paired(outcomes, probabilities)
    total = y.sum() + (p >= 0.5).sum()
    return float(2 * y[p >= 0.5].sum() / total) if total else np.nan


def rmse(outcomes: ArrayLike, probabilities: ArrayLike) -> float:
    """The root mean squared error."""
    y, p = _paired(outcomes, probabilities)
    return float(np.sqrt(np.mean((y - p) ** 2)))


def log_loss(outcomes: ArrayLike, probabilities: ArrayLike) -> float:
    """The mean of minus the natural log of the probability given to what happened, floored at 1e-15."""
    y, p = _paired(outcomes, probabilities)
    return float(-np.log(np.where(y == 1, p, 1 - p).clip(1e-15)).mean())


def calibration(outcomes: ArrayLike, probabilities: ArrayLike, bins: int = 10) -> pd.DataFrame:
    """For each occupied bin of equal width: the mean predicted, the share observed, and the count."""
    return binned(*_paired(outcomes, probabilities), bins)


def binned(y: np.ndarray, p: np.ndarray, bins: int) -> pd.DataFrame:
    """As :func:`calibration`, for outcomes that may be shares of full marks."""
    place = np.minimum((p * bins).astype(int), bins - 1)
    count = np.bincount(place)
    used = np.flatnonzero(count)
    means = {name: np.bincount(place, x)[used] / count[used] for name, x in (("predicted", p), ("observed", y))}
    return pd.DataFrame(means | {"count": count[used]}, pd.Index(used, name="bin"))


def calibration_error(outcomes: ArrayLike, probabilities: ArrayLike, bins: int = 10) -> float:
    """The expected calibration error: each bin's gap between predicted and observed, weighted by its count."""
    table = calibration(outcomes, probabilities, bins)
    return float(np.average((table["predicted"] - table["observed"]).abs(), weights=table["count"]))


SCORES = {score.__name__: score for score in (auc, accuracy, f1, rmse, log_loss, calibration_error)}
