"""An LCDM's true parameters from plain words: prevalences, a correlation, guess and slip."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import log_ndtr, ndtri

from probcdm.data.labels import listed, matches
from probcdm.data.steps import Steps
from probcdm.errors import DataError
from probcdm.models import LCDM, Model
from probcdm.models.lcdm.items.linear import LINKS

ABILITIES = np.linspace(-6, 6, 241)


def _each(given: Any, names: pd.Index, what: str) -> np.ndarray:
    """From one number, a number for each name in order, or a mapping."""
    if isinstance(given, Mapping | pd.Series):
        given = pd.Series(given)
        if (found := matches(names, given.index)).min() < 0 or len(given) > len(names):
            raise DataError(f"{what} must name exactly these: {listed(names, 9)}.")
        given = given.iloc[found]
    values = pd.to_numeric(pd.Series(np.ravel(given)), errors="coerce").to_numpy(dtype=float)
    if len(values) not in (1, len(names)) or not ((values > 0) & (values < 1)).all():
        raise DataError(f"{what} takes a number between 0 and 1, or one for each of {listed(names)}; not {given!r}.")
    return np.resize(values, len(names))


@dataclass(frozen=True)
class Scenario:
    """See :func:`probcdm.simulate`."""

    prevalence: Any = None
    correlation: float = 0.5
    guess: Any = 0.2
    slip: Any = 0.1

    def truth(self, model: Model) -> tuple[LCDM, dict[str, np.ndarray]]:
        """A saturated LCDM, which holds any such population and items exactly, and its parameters."""
        if not (isinstance(model, LCDM) and model.listable) or isinstance(model.qmatrix, Steps) or model.fixed:
            raise DataError(
                "prevalence, correlation, guess and slip describe an LCDM whose patterns can be listed, and whose "
                f"items are right or wrong and not anchored; not {model!r}."
            )
        full = LCDM(model.qmatrix, hierarchy=model.hierarchy if model.network is None or model.network.hard else None)
        shares = np.bincount(full.classes, self._shares(full))
        return full, {"lcdm_success": self._success(model, full), "class_probabilities": shares / shares.sum()}

    def _success(self, model: LCDM, full: LCDM) -> np.ndarray:
        """Each attribute adds as much as any other, on the scale of the item's rule."""
        items, found = model.qmatrix.items, []
        ends = np.stack([_each(self.guess, items, "guess"), 1 - _each(self.slip, items, "slip")], 1)
        if (ends[:, 0] >= ends[:, 1]).any():
            raise DataError("guess and slip must add up to less than 1, or masters would do no better than others.")
        for rule, lattice, own in zip(model.rules, full.lattices, torch.as_tensor(ends, device="cpu"), strict=True):
            link, share = LINKS[rule.link], own.new_tensor(rule.reduce(lattice.bits).mean(axis=1))
            found.append(link.inverse(link.forward(own[0]).lerp(link.forward(own[1]), share)).numpy())
        return np.concatenate(found)

    def _shares(self, full: LCDM) -> np.ndarray:
        """Of normal traits that are cut at the prevalences. A hierarchy's patterns are raked back to those."""
        names, patterns, r = full.qmatrix.attributes, full.patterns, self.correlation
        if not isinstance(r, int | float) or not 0 <= r < 1:
            raise DataError(f"correlation must be a number from 0 up to 1, not {r!r}.")
        wanted = _each(0.5 if self.prevalence is None else self.prevalence, names, "prevalence")
        z = (ndtri(wanted) + r**0.5 * ABILITIES[:, None]) / (1 - r) ** 0.5
        shares = np.exp(patterns @ log_ndtr(z).T + ~patterns @ log_ndtr(-z).T) @ np.exp(-(ABILITIES**2) / 2) + 1e-12
        if self.prevalence is None:
            return shares
        for parent, child in full.edges[wanted[full.edges[:, 0]] <= wanted[full.edges[:, 1]]][:1]:
            raise DataError(f"{names[child]!r} needs {names[parent]!r}, so give it a lower prevalence.")
        for k in list(range(len(names))) * 100:
            has = patterns[:, k]
            shares *= np.where(has, wanted[k] / shares[has].sum(), (1 - wanted[k]) / shares[~has].sum())
        return shares
