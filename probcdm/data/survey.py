"""What describes the sample: students' covariates, their clusters, and replicate weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.by_student import as_groups, as_numbers, decimal_points
from probcdm.data.labels import as_labels, listed, natural
from probcdm.data.readers.cells import MISSING_MARKS, value
from probcdm.data.readers.headers import STUDENT_HEADERS, bare
from probcdm.errors import DataError

Lookup = Callable[[Any, str], pd.Series]  # from a column's name or its values, and the argument's name
MOST_DROPPED = 80  # replicates that are made from clusters
ASTRAY = 0.3  # of its weight, by which a typical student's mean replicate weight may differ from it


@dataclass(frozen=True, eq=False)
class Survey:
    """Each has a row for each student, or is None.

    Attributes
    ----------
    covariates : pandas.DataFrame
        Columns of floats or of categories, the first of which is the reference. A missing value is NaN.
    clusters : pandas.Series
    replicates : numpy.ndarray
        (students, R) what each replicate multiplies the weights by.
    """

    covariates: pd.DataFrame | None = None
    clusters: pd.Series | None = None
    replicates: np.ndarray | None = None

    @property
    def complex(self) -> bool:
        """Whether students were not sampled one by one."""
        return self.clusters is not None or self.replicates is not None

    @cached_property
    def units(self) -> np.ndarray | None:
        """(students,) what was sampled as one: a cluster, or the students whom every replicate treats alike."""
        if self.replicates is not None and self.clusters is None:
            return np.unique(self.replicates.round(2), axis=0, return_inverse=True)[1]
        return None if self.clusters is None else pd.factorize(self.clusters, sort=True)[0]

    @property
    def variance_factor(self) -> float:
        """What the replicates' sum of squared differences is multiplied by.

        Every scheme (jackknife, BRR, Fay's, bootstrap) must give a student's own term a weight of one, which fixes it.
        """
        assert self.replicates is not None
        moved = np.square(self.replicates - 1).sum(axis=1)
        return float(1 / np.median(moved[moved > 1e-6]))

    def jackknife(self) -> np.ndarray:
        """Replicates that each drop a cluster or, where those are many, a random set of them."""
        assert self.units is not None
        n_units = self.units.max() + 1
        n = min(n_units, MOST_DROPPED)
        dropped_in = np.random.default_rng(0).permutation(n_units)[self.units] % n
        return (dropped_in[:, None] != np.arange(n)) * n / (n - 1)

    def take(self, rows: np.ndarray) -> Survey:
        own = {each.name: x for each in fields(self) if (x := getattr(self, each.name)) is not None}
        return Survey(**{name: x[rows] if name == "replicates" else x.iloc[rows] for name, x in own.items()})

    def given(
        self,
        find: Lookup,
        weights: np.ndarray | None,
        covariates: Any = None,
        clusters: Any = None,
        replicates: Any = None,
    ) -> Survey:
        """With those of covariates, clusters and replicates that are not None."""
        found = self if covariates is None else replace(self, covariates=as_covariates(covariates, find))
        if clusters is not None:
            found = replace(found, clusters=as_groups(_labels(find(clusters, "clusters")), "cluster"))
            if found.clusters is not None and found.clusters.nunique() < 2:
                raise DataError("Every student is in one cluster, which shows nothing of others. Leave out clusters=.")
        return found if replicates is None else replace(found, replicates=_replicates(replicates, find, weights))


def column_names(given: Any) -> list[str]:
    """Those that an argument names."""
    if isinstance(given, str):
        return [given]
    return list(given) if isinstance(given, list | tuple | pd.Index) and all(isinstance(x, str) for x in given) else []


def _columns(given: Any, find: Lookup, what: str) -> list[pd.Series]:
    if names := column_names(given):
        return [find(name, what) for name in names]
    if isinstance(given, pd.DataFrame) and (ids := [name for name in given if bare(name) in STUDENT_HEADERS]):
        given = given.set_index(ids[0])
    if isinstance(given, Mapping | pd.DataFrame):
        return [find(own, what).rename(name) for name, own in given.items()]
    if isinstance(given, list | tuple) and all(isinstance(own, str | pd.Series | np.ndarray) for own in given):
        return [find(own, what) for own in given]
    return [find(own, what) for own in (np.transpose(given) if np.ndim(given) == 2 else [given])]


def _labels(cells: pd.Series) -> pd.Series:
    """With R's NA, and other programs' marks of a missing value, as empty cells."""
    labels = as_labels(pd.Index(cells))
    blanks = [own for own in labels.unique() if isinstance(own, str) and own.lower() in MISSING_MARKS - {"none"}]
    return pd.Series(labels.where(~labels.isin(blanks), "") if blanks else labels, cells.index, name=cells.name)


def categories(cells: pd.Series) -> pd.Categorical:
    """In their own order if they have one, and else sorted. An empty cell is missing."""
    labels = pd.Index(_labels(cells))
    if isinstance(cells.dtype, pd.CategoricalDtype):
        order = as_labels(cells.cat.remove_unused_categories().cat.categories).astype(labels.dtype).unique().tolist()
    else:
        order = sorted(labels.unique(), key=natural)
    order = pd.Index([label for label in order if label != "" and label in labels])
    return pd.Categorical.from_codes(order.get_indexer(labels), order)


def as_covariate(cells: pd.Series, name: str) -> np.ndarray | pd.Categorical:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return categories(cells)
    if pd.api.types.is_numeric_dtype(cells):
        numbers = cells.to_numpy(dtype=float, na_value=np.nan)
        if np.isinf(numbers).any():
            raise DataError(f"The covariate {name!r} is infinite for student {listed(cells.index[np.isinf(numbers)])}.")
        return numbers
    text = pd.Series(as_labels(pd.Index(cells)).astype(str), cells.index)
    text = text.replace({"True": "1", "TRUE": "1", "true": "1", "False": "0", "FALSE": "0", "false": "0"})
    read = {own: value(own) for own in text.unique()}
    words = [own for own, found in read.items() if isinstance(found, str) and found not in MISSING_MARKS]
    if not words:
        return pd.to_numeric(decimal_points(text, name), errors="coerce").to_numpy(dtype=float)
    if (n_numbers := sum(isinstance(found, float) for found in read.values())) > max(10, len(words)):
        raise DataError(
            f"The covariate {name!r} has {n_numbers:,} different numbers, and also {listed(words)}. Empty those cells, "
            "or pass the column as a pandas category."
        )
    return categories(cells)


def as_covariates(given: Any, find: Lookup) -> pd.DataFrame | None:
    columns = _columns(given, find, "covariates")
    names = [f"x{n + 1}" if own.name is None else str(own.name) for n, own in enumerate(columns)]
    if len({*names, "intercept"}) <= len(names):
        raise DataError(f"Each covariate needs a name of its own, other than 'intercept'; they are {listed(names, 9)}.")
    table = pd.DataFrame({name: as_covariate(own, name) for name, own in zip(names, columns, strict=True)})
    return table if names else None


def _jackknife(zone: pd.Series, half: pd.Series) -> np.ndarray:
    """TIMSS's: one zone at a time has one half doubled and the other dropped."""
    doubled = as_numbers(half, "replicate code")
    if not np.isin(doubled, [0, 1]).all():
        raise DataError(
            f"replicates=(zone, code) needs a code of 0 or 1, but {str(half.name)!r} has "
            f"{listed(np.unique(doubled[doubled > 1]))}. Put the zone first, or pass a table of replicate weights."
        )
    codes, zones = pd.factorize(as_groups(_labels(zone), "zone"), sort=True)
    if len(zones) < 2:
        raise DataError(f"The jackknife needs two or more zones, but {str(zone.name)!r} has one.")
    return np.where(codes[:, None] == np.arange(len(zones)), 2 * doubled[:, None], 1)


def _replicates(given: Any, find: Lookup, weights: np.ndarray | None) -> np.ndarray:
    columns = _columns(given, find, "replicates")
    if len(columns) == 2 and isinstance(given, list | tuple):
        return _jackknife(*columns)
    if len(columns) < 3:
        raise DataError('replicates takes a table of three or more replicate weights, or ("jk_zone", "jk_rep").')
    table = np.stack([as_numbers(own, "replicate weight") for own in columns], 1)
    full = np.ones(len(table)) if weights is None else weights
    times = np.divide(table, full[:, None], out=np.ones_like(table), where=full[:, None] > 0)
    if np.quantile(abs(times[full > 0].mean(axis=1) - 1), 0.75) > max(ASTRAY, 2 / len(columns) ** 0.5):
        raise DataError(
            "A student's replicate weights should average to their weight, and these do not. Pass weights= too, on "
            "the same scale; and multiply replicate factors by the weights."
        )
    if np.allclose(times, 1):
        raise DataError("Every replicate weight equals the full weight, so every standard error would be zero.")
    return times
