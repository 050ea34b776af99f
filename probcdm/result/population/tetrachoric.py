"""Correlations of two attributes, from the shares (3, ...) that hold the first, the second and both."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtri

NODES, WEIGHTS = np.polynomial.legendre.leggauss(32)


def phi(shares: np.ndarray) -> np.ndarray:
    first, second, both = shares
    return (both - first * second) / np.sqrt(first * (1 - first) * second * (1 - second))


def tetrachoric(shares: np.ndarray) -> np.ndarray:
    """By bisection on Plackett's integral, which gives the covariance from the arcsine of the correlation."""
    (a, b), target = ndtri(shares[:2])[..., None], shares[2] - shares[0] * shares[1]
    angle = np.zeros_like(target)
    for halvings in range(2, 46):
        theta = angle[..., None] * (NODES + 1) / 2
        density = np.exp(-(a**2 + b**2 - 2 * a * b * np.sin(theta)) / (2 * np.cos(theta) ** 2))
        angle += np.sign(target - density @ WEIGHTS * angle / (4 * np.pi)) * np.pi / 2**halvings
    return np.sin(angle)
