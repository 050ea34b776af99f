"""Items whose parameters are fixed at known values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from scipy.special import expit
from torch import Tensor

from probcdm.data.labels import listed
from probcdm.errors import DataError
from probcdm.marginal.patterns import pattern_names
from probcdm.models.lcdm.items.groups import Groups, Lattice
from probcdm.models.lcdm.items.linear import LINKS, effects
from probcdm.models.lcdm.items.part import ItemPart
from probcdm.models.lcdm.items.rules import Rule
from probcdm.program.sites import Values


class FixedPart(ItemPart):
    """Success probabilities with no parameters behind them."""

    exact = conjugate = True

    def __init__(self, groups: Groups, success: np.ndarray) -> None:
        self.priors, self.success = {}, groups.tensor(success)[None]

    def probabilities(self, values: Values) -> Tensor:
        return self.success

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        return {}

    def draw(self, values: Values, counts: Tensor) -> Values:
        return {}


def _summed(item: str, terms: dict[str, float], lattice: Lattice, attributes: Sequence[str]) -> np.ndarray:
    """For each group, the sum of the effects that reach it."""
    has, total = dict(zip(attributes, lattice.bits.T, strict=True)), np.zeros(len(lattice))
    for term, value in terms.items():
        either = term not in has and "|" in term
        if term == "intercept":
            names = []
        elif term in has:
            names = [term]
        else:
            names = term.split("|" if either else ":")
        if not set(names) <= set(has):
            raise DataError(f"Anchor item {item!r} has the term {term!r}, but needs only {listed(attributes)}.")
        total += value * (np.any if either else np.all)([has[name] for name in names], axis=0)
    return total


def anchored_success(
    item: str, rows: pd.DataFrame, rule: Rule, lattice: Lattice, attributes: Sequence[str]
) -> np.ndarray:
    """Each group's chance of success, from any terms that ``item_parameters`` gives.

    Without a scale, an intercept and effects are on the scale of the item's own rule.
    """
    terms, groups = dict(zip(rows["term"], rows["estimate"], strict=True)), pattern_names(lattice.bits)
    scale = rows["scale"].iloc[0] if "scale" in rows else rule.link
    if "intercept" in terms:
        success = _summed(item, terms, lattice, attributes)
        success = success if scale in ("identity", "probability") else expit(success)
    elif "pi_star" in terms and all(name.startswith("r:") and r > 0 for name, r in terms.items() if name != "pi_star"):
        gains = {name[2:]: -np.log(r) for name, r in terms.items() if name != "pi_star"}
        logs = _summed(item, gains, lattice, attributes)
        success = terms["pi_star"] * np.exp(logs - logs[-1])
    elif set(terms) == {"guess", "slip"} and len(lattice) == 2:
        success = np.array([terms["guess"], 1 - terms["slip"]])
    elif set(terms) == set(groups):
        success = np.array([terms[group] for group in groups])
    else:
        raise DataError(
            f"Anchor item {item!r} has the terms {listed(terms)}. Give an intercept with effects, a probability "
            f"for each of {listed(groups)}, pi_star with penalties, or guess and slip under 'dina' or 'dino'."
        )
    if not ((success >= 0) & (success <= 1)).all():
        raise DataError(f"Anchor item {item!r} has a probability outside 0 to 1. Correct it.")
    return success


def tabled_success(item: str, chances: np.ndarray, group: np.ndarray, rule: Rule, lattice: Lattice) -> np.ndarray:
    """Each group's chance of success, from that of each pattern (2^k,) and the group that it falls in."""
    success = chances[np.unique(group, return_index=True)[1]]
    follows = np.allclose(success[group], chances, rtol=1e-9, atol=0)
    if follows and rule.order is not None:  # or its effects would misreport the table
        design = effects(lattice, rule.order)[1]
        linked = LINKS[rule.link].forward(torch.as_tensor(success, device="cpu")).numpy()
        follows = np.allclose(design @ np.linalg.lstsq(design, linked)[0], linked, atol=1e-6)
    if not follows:
        raise DataError(
            f"The network's table for item {item!r} does not follow the rule {rule.name!r}. Give it the rule 'lcdm'."
        )
    return success
