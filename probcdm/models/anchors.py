"""Items whose parameters are fixed at known values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probcdm.data.labels import listed
from probcdm.errors import DataError
from probcdm.models.groups import Groups, Lattice
from probcdm.models.parts import Part, Values
from probcdm.models.patterns import pattern_names


class FixedPart(Part):
    """Success probabilities with no parameters behind them."""

    exact = conjugate = True

    def __init__(self, groups: Groups, success: np.ndarray) -> None:
        self.priors, self.success = {}, groups.tensor(success)

    def probabilities(self, values: Values) -> Tensor:
        return self.success

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        return {}

    def draw(self, values: Values, counts: Tensor) -> Values:
        return {}


def anchor_table(anchors: pd.DataFrame) -> pd.DataFrame:
    """The columns item, term and estimate, checked."""
    if not isinstance(anchors, pd.DataFrame) or not {"item", "term", "estimate"} <= set(anchors):
        raise DataError("anchors must be a table with columns item, term and estimate, as item_parameters() gives.")
    if "scale" in anchors and not anchors["scale"].isin(["logit", "probability"]).all():
        raise DataError('anchors must be logits or probabilities: take them from item_parameters(scale="logit").')
    table = anchors.astype({"item": str, "term": str})[["item", "term"]]
    table["estimate"] = pd.to_numeric(anchors["estimate"], errors="coerce")
    faulty = table.duplicated(["item", "term"]) | ~np.isfinite(table["estimate"])
    if faulty.any():
        item, term, _ = table[faulty].iloc[0]
        raise DataError(f"The anchor {term!r} of item {item!r} is repeated or not a number. Give it one value.")
    return table.reset_index(drop=True)


def anchored_success(item: str, terms: dict[str, float], lattice: Lattice, attributes: Sequence[str]) -> np.ndarray:
    """Each group's chance of success, from logit effects, guess and slip, or the probabilities themselves."""
    groups = pattern_names(lattice.bits)
    if "intercept" in terms:
        has = dict(zip(attributes, lattice.bits.T, strict=True))
        logit = np.zeros(len(lattice))
        for term, value in terms.items():
            either = term not in has and "|" in term
            names = [] if term == "intercept" else [term] if term in has else term.split("|" if either else ":")
            if not set(names) <= set(has):
                raise DataError(f"Anchor item {item!r} has the term {term!r}, but needs only {listed(attributes)}.")
            logit += value * (np.any if either else np.all)([has[name] for name in names], axis=0)
        return torch.as_tensor(logit, device="cpu").sigmoid().numpy()
    if set(terms) == {"guess", "slip"} and len(lattice) == 2:
        success = np.array([terms["guess"], 1 - terms["slip"]])
    elif set(terms) == set(groups):
        success = np.array([terms[group] for group in groups])
    else:
        raise DataError(
            f"Anchor item {item!r} has the terms {listed(terms)}. Give an intercept with logit effects, a "
            f"probability for each of {listed(groups)}, or guess and slip under the rule 'dina' or 'dino'."
        )
    if not ((success >= 0) & (success <= 1)).all():
        raise DataError(f"Anchor item {item!r} has a probability outside 0 to 1. Correct it.")
    return success
