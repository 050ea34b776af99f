"""What to teach and what to ask next, worked out from students' posteriors."""

from __future__ import annotations

import math

import numpy as np
import pandas as pd
import torch
from torch import Tensor


def weakest_prerequisites(mastery: pd.DataFrame, edges: np.ndarray, threshold: float) -> pd.DataFrame:
    """For each unmastered attribute the name of its least mastered parent, if that is unmastered too."""
    table, names = mastery.to_numpy(), mastery.columns
    kind = pd.CategoricalDtype(pd.Index(["", *names], dtype=object))
    columns = []
    for k in range(len(names)):
        parents, codes = edges[edges[:, 1] == k, 0], np.zeros(len(table), dtype=np.int32)
        if len(parents):
            own = table[:, parents]
            codes = (parents[own.argmin(axis=1)] + 1) * ((own.min(axis=1) < threshold) & (table[:, k] < threshold))
        columns.append(pd.Categorical.from_codes(codes, dtype=kind))
    return pd.DataFrame(dict(enumerate(columns)), mastery.index).set_axis(names, axis=1)


def entropy(p: Tensor) -> Tensor:
    """Of an answer that is right with this probability, in bits."""
    return (torch.special.entr(p) + torch.special.entr(1 - p)) / math.log(2)


def information(chance: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The mutual information of answer and pattern, from the expected chance of success and expected entropy."""
    return np.maximum(entropy(torch.as_tensor(chance, device="cpu")).numpy() - noise, 0)
