"""HierCDF's tables for a report or a plot, without going through the draws more than they need."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from probcdm.data import Responses


def has_degrees(fit: Any) -> bool:
    """Whether mastery is a degree, rather than the probability of a yes or a no."""
    return hasattr(fit, "c_plus")


def mean_and_sd(fit: Any, data: Responses) -> tuple[np.ndarray, np.ndarray]:
    """``mastery()`` and ``mastery_sd()`` from one pass: each (students, attributes)."""
    import torch

    shape = len(data), fit.model.qmatrix.shape[1]
    mean, sd = np.empty(shape), np.empty(shape, dtype=np.float32)
    with torch.no_grad():
        for run, sets in fit.passes(data):
            states = [fit.formulas.state(values) for values in sets]
            drawn = (states[0] if len(states) == 1 else torch.cat(states, 1)).unflatten(1, (-1, run.stop - run.start))
            centre = drawn.mean(1, keepdim=True)
            spread = (drawn - centre).square_().mean(1).sqrt_()
            mean[run], sd[run] = (t.T.cpu().numpy()[:, fit.formulas.place] for t in (centre[:, 0], spread))
    return mean, sd


def conditionals(fit: Any, data: Responses, students: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame]:
    """These students' rows of ``c_plus()`` and ``c_minus()``."""
    import torch

    pieces = []
    with torch.no_grad():
        for run, sets in fit.passes(data, students=students):
            logits = torch.cat([torch.stack(fit.formulas.conditional_logits(values)[1:]) for values in sets], 2)
            pieces.append(logits.sigmoid().unflatten(2, (-1, run.stop - run.start)).mean(2).double().cpu().numpy())
    names, ends = fit.model.qmatrix.attributes, fit.model.edges[fit.formulas.graph.edge_order]
    edges = pd.MultiIndex.from_arrays([names[end] for end in ends.T], names=["parent", "child"])
    plus, minus = (pd.DataFrame(table.T, data.students[students], edges) for table in np.concatenate(pieces, 2))
    return plus, minus
