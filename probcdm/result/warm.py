"""An earlier fit's parameters, matched by label to a problem that may have other students, items and attributes."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probcdm.data.labels import as_labels, positions
from probcdm.errors import DataError
from probcdm.marginal.protocols import Tables
from probcdm.models import Model
from probcdm.models.base import BoundModel
from probcdm.models.lcdm.design import Design
from probcdm.models.lcdm.problem import BoundDesign
from probcdm.program.sites import Values
from probcdm.result.base import Fit

KNOWN = 0.5  # the share of the answers that the earlier fit must account for, to be worth starting from
FIRM = 1e4  # students, in the counts that a start is fitted to


def is_near(earlier: Any, model: Model, problem: BoundModel) -> bool:
    """Whether the fit that is to come can differ little from the earlier one."""
    if not isinstance(earlier, Fit):
        raise DataError(f"start takes an earlier fit, as fit() or load() gives it, not {type(earlier).__name__}.")
    if type(earlier.model) is not type(model):
        raise DataError(f"{model!r} cannot start from a fit of {earlier.model!r}. Leave out start=.")
    shared = positions(model.qmatrix.by_item.items, earlier.model.qmatrix.by_item.items) >= 0
    if not shared.any():
        raise DataError("The earlier fit has none of these items. They are matched by name; or leave out start=.")
    answers, origin = model.tallies(problem.data)[0].sum(axis=0, dtype=np.int64), earlier.data.origin
    before = earlier.model.n_answers(earlier.data) if origin is None else origin.answers
    return bool(min(before, answers @ shared) >= KNOWN * answers.sum())


def carried(earlier: Fit, later: Fit) -> tuple[Values, Values]:
    """One draw of the later fit's sites, and any students' standard deviations. It holds those of a cold start."""
    problem, old, new = later.problem, earlier._site_labels(), later._site_labels()
    mean = {name: value.mean(0).to(later.device) for name, value in earlier.estimate.draws.items()}

    def moved(name: str, value: Tensor | None, default: Tensor) -> Tensor:
        return default if value is None else _by_label(value, old.get(name, {}), default, new.get(name, {}))

    values = {name: moved(name, mean.get(name), own[0])[None] for name, own in later.estimate.draws.items()}
    spread = {name: moved(name, earlier.estimate.spread.get(name), own) for name, own in later.estimate.spread.items()}
    if isinstance(problem, BoundDesign) and isinstance(earlier.problem, BoundDesign):
        values |= _by_counts(earlier.problem, earlier.estimate.draws, problem, later.estimate.draws)
    return values, spread


def _by_label(value: Tensor, old: dict[str, Any], default: Tensor, new: dict[str, Any]) -> Tensor:
    """``default``, with the earlier value wherever all labels of the leading dimensions match."""
    if list(old) != list(new) or value.shape[len(old) :] != default.shape[len(new) :]:
        return default
    found = [positions(new[name], as_labels(old[name])) for name in new]
    here, there = np.ix_(*(np.flatnonzero(at >= 0) for at in found)), np.ix_(*(at[at >= 0] for at in found))
    result = default.clone()
    result[here] = value.to(default)[there]
    return result


def _salt(names: pd.Index) -> np.ndarray:
    """A whole number for each name. Sums of different ones all but never agree."""
    return (pd.util.hash_array(names.astype(str).to_numpy(dtype=object), categorize=False) % 2**52).astype(np.int64)


def _group_keys(model: Design) -> pd.Index:
    """(G,) the same for groups of the same item that need and hold the same attributes."""
    q, keys = model.qmatrix, np.empty(model.n_groups, dtype=np.int64)
    by_item, by_attribute, rows_of = _salt(q.items), _salt(q.attributes), defaultdict(list)
    for row, lattice in enumerate(model.lattices):
        rows_of[lattice].append(row)
    for lattice, rows in rows_of.items():
        needed = by_attribute[q.matrix[rows].nonzero()[1]].reshape(len(rows), -1)
        keys[model.starts[rows, None] + np.arange(len(lattice))] = by_item[rows, None] + needed @ (1 + lattice.bits.T)
    return pd.Index(keys)


def _by_counts(earlier: BoundDesign, draws: Values, problem: BoundDesign, default: Values) -> Values:
    """Values that give the earlier probabilities: of the items, and of patterns whose sites have no labels to go by."""
    success = problem.success(default)[0]
    old = pd.Series(earlier.success(draws).mean(0).cpu().numpy(), _group_keys(earlier.model))
    known = success.new_tensor(old[~old.index.duplicated(False)].reindex(_group_keys(problem.model)).to_numpy())
    success, population = known.where(~known.isnan(), success), problem.tables(default).population.exp()
    by_pattern = problem.model.network is None and not problem.model.temporal
    if by_pattern and earlier.listed:
        shared = problem.model.qmatrix.attributes.intersection(earlier.model.qmatrix.attributes)
        keys = [
            own.patterns[:, own.qmatrix.attributes.get_indexer(shared)] @ _salt(shared)
            for own in (earlier.model, problem.model)
        ]
        shares = earlier.tables(draws).population.exp().mean(0)
        shares = torch.cat([shares, earlier.overall(shares)[None]])[positions(problem.cohorts, earlier.cohorts)]
        each = pd.DataFrame(shares.T.cpu().numpy()).groupby(keys[0]).sum()
        each = each.div(pd.Series(keys[1]).value_counts(), axis=0)
        population = population.lerp(success.new_tensor(each.reindex(keys[1]).fillna(0).to_numpy().T), 0.99)
    counts = problem.by_part(Tables(FIRM * torch.stack([success, 1 - success])[None], FIRM * population))
    parts = zip(problem.parts, counts, strict=True)
    found = [part.fitted_to(own) for part, own in parts if by_pattern or not part.structural]
    return {name: value for own in found for name, value in own.items()}
