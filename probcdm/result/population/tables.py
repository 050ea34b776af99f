"""Tables of the population, each with the columns estimate, se, low, high and note."""

from __future__ import annotations

from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit, stdtr

from probcdm.data import Responses
from probcdm.data.labels import listed, positions
from probcdm.data.survey import categories, column_names
from probcdm.errors import DataError
from probcdm.result.population.estimates import Estimates, half_width
from probcdm.result.population.tetrachoric import phi, tetrachoric

BLANK = "(blank)"
MAX_GROUPS, MAX_COMPARED = 5000, 50
KINDS = {"tetrachoric": tetrachoric, "phi": phi}


def to_compare(data: Responses, by: Any) -> Any:
    """By default, the groups that were fitted."""
    if by is not None:
        return by
    if data.groups is None:
        raise DataError("There are no groups to compare. Pass by=, a column's name or a label for each student.")
    return data.groups.tolist()


def groups_of(data: Responses, by: Any) -> tuple[np.ndarray, pd.Index, bool]:
    """Each student's group, the groups, and whether they are those that were fitted."""
    survey, cells = data.survey, None
    if isinstance(by, pd.DataFrame) or 1 < len(column_names(by)) < len(data):
        each = [groups_of(data, own) for own in (dict(by.items()).values() if isinstance(by, pd.DataFrame) else by)]
        by = [", ".join(own) for own in zip(*(names.astype(str)[codes] for codes, names, _ in each), strict=True)]
    by = by[0] if len(column_names(by)) == 1 and not isinstance(by, str) else by
    if isinstance(by, str):  # what the fit was given comes before a carried column of the same name
        given = {} if survey.covariates is None else dict(survey.covariates.items())
        roles = {"group": data.groups, "cluster": survey.clusters}
        given |= {own.name or role: own for role, own in roles.items() if own is not None}
        cells = given.get(by)
    cells = data.column(by, "by") if cells is None else cells
    labels = categories(cells)
    codes, names = np.asarray(labels.codes, dtype=np.int64), labels.categories
    if (codes < 0).any():
        codes, names = codes % (len(names) + 1), names.append(pd.Index([BLANK]))
    if len(names) > MAX_GROUPS or (len(names) > 10 and 2 * len(names) > len(data)):
        raise DataError(
            f"by= makes {len(names):,} groups of {len(data):,} students. Cut a number into bands, or fit it with "
            f"covariates=. The limit is {MAX_GROUPS:,} groups, of two students on average."
        )
    fitted = data.groups is not None and np.array_equal(pd.factorize(data.groups)[0], pd.factorize(codes)[0])
    return codes, names.rename("group"), fitted


def _frame(index: pd.Index, note: Any, **columns: np.ndarray) -> pd.DataFrame:
    """From arrays (rows, attributes). A row with a note has no interval."""
    table = pd.DataFrame({name: own.ravel() for name, own in columns.items()}, index)
    table["note"] = np.broadcast_to(note, columns["estimate"].shape).ravel()
    lacking = table["low"].isna() & (table["note"] == "")
    table.loc[lacking, "note"] = np.where(table["se"][lacking].isna(), "too many parameters", "too few clusters")
    table.loc[table["note"] != "", table.columns[1:-1]] = np.nan
    return table


def _index(outer: pd.Index | None, attributes: pd.Index) -> pd.Index:
    attributes = attributes.rename("attribute")
    if outer is None:
        return attributes
    columns = [outer.get_level_values(n).repeat(len(attributes)) for n in range(outer.nlevels)]
    return _in_order(*columns, attributes[np.tile(np.arange(len(attributes)), len(outer))])


def _in_order(*columns: pd.Index) -> pd.MultiIndex:
    """Its levels keep their order, so that pandas takes it as sorted."""
    codes, levels = zip(*(own.factorize() for own in columns), strict=True)
    return pd.MultiIndex(levels, codes, names=[own.name for own in columns])


def _tested(found: Estimates, weights: Any, index: pd.Index, note: Any) -> pd.DataFrame:
    value, se, freedom = found.contrasts(weights)
    reach, p = half_width(se, freedom), 2 * stdtr(freedom.clip(max=1e9), -abs(value) / se.clip(1e-300))
    return _frame(index, note, estimate=value, se=se, low=value - reach, high=value + reach, p_value=p)


def _as_shares(found: Estimates) -> Estimates:
    p = expit(found.value)
    return found.mapped(expit, p * (1 - p) * np.eye(p.shape[2]))


def prevalence(found: Estimates, groups: pd.Index | None, attributes: pd.Index, note: Any) -> pd.DataFrame:
    """The interval is symmetric in log-odds."""
    (logit, spread, freedom), (p, se, _) = found.contrasts(), _as_shares(found).contrasts()
    low, high = (expit(logit + sign * half_width(spread, freedom)) for sign in (-1, 1))
    return _frame(_index(groups, attributes), note, estimate=p, se=se, low=low, high=high)


def differences(found: Estimates, groups: pd.Index, reference: Any, attributes: pd.Index, note: Any) -> pd.DataFrame:
    """``note`` is by group and attribute."""
    if len(groups) < 2:
        raise DataError(f"There are no groups to compare: every student is in {listed(groups)}.")
    if reference is None and len(groups) > MAX_COMPARED:
        raise DataError(f"{len(groups):,} groups make too many pairs; the limit is {MAX_COMPARED}. Name a reference=.")
    if reference is None:
        first, second = np.array(list(combinations(range(len(groups)), 2))).T
    elif (at := positions([reference], groups)[0]) < 0:
        raise DataError(f"There is no group {reference!r}; there are {listed(groups)}.")
    else:
        first, second = np.full(len(groups) - 1, at), np.delete(np.arange(len(groups)), at)
    shares, each = _as_shares(found), sparse.eye_array(len(groups), format="csc")
    pairs = pd.MultiIndex.from_arrays([groups[second], groups[first]], names=["group", "reference"])
    note = np.where(note[first] != "", note[first], note[second])
    table = _tested(shares, each[:, second] - each[:, first], _index(pairs, attributes), note)
    return table.assign(low=table["low"].clip(-1), high=table["high"].clip(upper=1))


def effects(found: Estimates, back: np.ndarray, terms: pd.Index, attributes: pd.Index, note: Any) -> pd.DataFrame:
    table = _tested(found, back.T, _index(terms, attributes), note)
    table.insert(5, "odds_ratio", np.exp(table["estimate"].clip(upper=700)))
    return table


def correlations(found: Estimates, kind: str, attributes: pd.Index, note: np.ndarray) -> pd.DataFrame:
    """From the log-odds of each attribute and then of each pair; the interval is Fisher's. ``note`` is by pair."""
    logits, (first, second) = found.value.ravel(), np.triu_indices(len(attributes), 1)
    used = np.stack([first, second, len(attributes) + np.arange(len(first))])

    def z(logits: np.ndarray, nudge: Any = 0) -> np.ndarray:
        shares = np.moveaxis(expit(logits[..., used] + nudge), -2, 0)
        return np.arctanh(KINDS[kind](shares).clip(-1 + 1e-9, 1 - 1e-9))

    jacobian = np.zeros((len(logits), len(first)))
    for rows, nudge in zip(used, 1e-6 * np.eye(3)[..., None], strict=True):
        jacobian[rows, np.arange(len(first))] = (z(logits, nudge) - z(logits, -nudge)) / 2e-6
    value, se, freedom = found.mapped(z, jacobian[None]).contrasts()
    r, (low, high) = np.tanh(value), (np.tanh(value + sign * half_width(se, freedom)) for sign in (-1, 1))
    index = _in_order(attributes[first].rename("attribute"), attributes[second].rename("other"))
    return _frame(index, note, estimate=r, se=se * (1 - r**2), low=low, high=high)
