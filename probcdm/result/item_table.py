"""An LCDM's item parameters as a tidy table."""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probcdm.errors import DataError
from probcdm.marginal.patterns import pattern_names
from probcdm.models.lcdm.design import Design
from probcdm.models.lcdm.problem import BoundDesign
from probcdm.progress import tracked
from probcdm.result.information import Covariance

NEAR_END = 1e-4  # a probability this close to 0 or 1 is on a boundary
TIED = 1e-5  # as are two this close under a monotone constraint


def check_scale(scale: str | None) -> None:
    if scale not in (None, "logit", "probability"):
        raise DataError(f"scale must be 'logit', 'probability' or None, not {scale!r}.")


def _terms(model: Design, item: int, p: Tensor, scale: str | None) -> tuple[str, list[str], Tensor]:
    lattice = model.lattices[item]
    if scale == "probability":
        return scale, pattern_names(lattice.bits), p
    scale, terms = model.rules[item].terms(p, lattice, model.needed(item), scale)
    return scale, list(terms), torch.stack(list(terms.values()), -1)


def free_terms(model: Design, success: Tensor) -> tuple[list[str], list[Tensor]]:
    """The names of the terms of items that are not anchors, and each item's draws (P, T)."""
    names, tables = [], []
    for j in range(len(model.rules)):
        if j not in model.fixed:
            _, own, values = _terms(model, j, success[:, model.groups_of(j)], None)
            names += [f"{model.qmatrix.items[j]} {name}" for name in own]
            tables.append(values)
    return names, tables


def _gradient(model: Design, item: int, p: Tensor, scale: str | None, n_terms: int) -> Tensor:
    """(T, G) of each term in the item's success probabilities."""
    with torch.enable_grad():
        copies = p.clamp(1e-9, 1 - 1e-9).repeat(n_terms, 1).requires_grad_()
        return torch.autograd.grad(_terms(model, item, copies, scale)[2].diagonal().sum(), copies)[0]


def _on_boundary(model: Design, item: int, p: np.ndarray, uses: np.ndarray) -> np.ndarray:
    """Terms that use a probability of 0 or 1, or whose highest group is held level with one below it."""
    at_end = (uses & (np.minimum(p, 1 - p) < NEAR_END)).any(axis=1)
    if not model.monotone:
        return at_end
    below, above = model.lattices[item].steps.T
    highest = len(p) - 1 - uses[:, ::-1].argmax(axis=1)
    return at_end | np.isin(highest, above[np.abs(p[above] - p[below]) < TIED])


def item_table(
    problem: BoundDesign, success: Tensor, scale: str | None, errors: Covariance | Tensor | None
) -> pd.DataFrame:
    """From draws of every group's success probability (P, G).

    With many draws, their mean and standard deviation. With one, ``errors`` is its covariance, or
    bootstrap replicates (B, G), or None where there are too many parameters for either.
    """
    model, pieces, whole = problem.model, [], problem.data.origin is None
    answers = np.bincount(problem.data.marks.indices, minlength=len(model.rules))
    if isinstance(errors, Covariance) and scale != "probability":  # the answers say nothing of an infinite logit
        errors = errors.holding((torch.minimum(success[0], 1 - success[0]) < NEAR_END).nonzero()[:, 0])
    for j in tracked(range(len(model.rules)), "Items"):
        own = model.groups_of(j)
        unit, names, values = _terms(model, j, success[:, own], scale)
        se, note = torch.full_like(values[0], torch.nan), np.full(len(names), "", dtype=object)
        if j in model.fixed:
            note[:] = "fixed"
        elif len(success) > 1:
            se = values.std(0)
        else:
            gradient = _gradient(model, j, success[0, own], scale, len(names))
            if errors is None:
                note[:] = "too many parameters: use the bootstrap" if whole else "saved without students"
            elif isinstance(errors, Covariance):
                se, loose = errors.errors(gradient, own)
                note[loose.cpu().numpy()] = "not identified"
            else:
                se = _terms(model, j, errors[:, own], scale)[2].std(0)
            p, uses = success[0, own].cpu().numpy(), (gradient != 0).cpu().numpy()
            note[_on_boundary(model, j, p, uses)] = "on a boundary"
        shown = np.where(note == "", se.cpu().numpy(), np.nan)
        if whole and not answers[j]:
            note[note == ""] = "no answers: from the prior"
        pieces.append(([j] * len(names), names, values.mean(0).cpu().numpy(), shown, [unit] * len(names), note))
    item, *columns = (np.concatenate(column) for column in zip(*pieces, strict=True))
    table = pd.DataFrame(dict(zip(["term", "estimate", "se", "scale", "note"], columns, strict=True)))
    table.insert(0, "item", model.qmatrix.items[item])
    table.insert(5, "boundary", table["note"] == "on a boundary")
    return model.qmatrix.steps_apart(table)
