"""Covariates as the columns of a design matrix."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from probcdm.data.labels import listed, positions
from probcdm.data.responses import Responses
from probcdm.data.survey import as_covariate, categories
from probcdm.errors import DataError, DataWarning

MAX_TERMS = 60
STUDENTS_A_TERM = 5
FAR = 3  # times the usual range from its middle, where a value no longer sets the scale


@dataclass(frozen=True)
class Terms:
    """An intercept, each number, and each category but a column's first.

    The matrix has them centred and uncorrelated, each with the spread of a 0/1 column. So a weak prior on its
    coefficients stays weak, whatever the covariates' units and however alike they are.
    """

    levels: dict[str, pd.Index | None]
    names: pd.Index
    centre: np.ndarray
    turn: np.ndarray  # (terms, terms)

    @classmethod
    def of(cls, covariates: pd.DataFrame, counted: np.ndarray) -> Terms:
        """From the students who count and lack no covariate. A DataError says which effect they cannot show."""
        table, levels = covariates[counted].dropna(), dict[str, pd.Index | None]()
        for name, column in table.items():
            if column.nunique() < 2:
                raise DataError(
                    f"The covariate {name!r} does not vary among the {len(table):,} students who have answers and "
                    "every covariate. Leave it out, or fill in the empty cells."
                )
            levels[name] = column.cat.remove_unused_categories().cat.categories if column.dtype == "category" else None
        names = ["intercept"]
        for name, own in levels.items():
            names += [name] if own is None else [f"{name}[{level}]" for level in own[1:]]
        if len(names) > min(MAX_TERMS, max(2, len(table) // STUDENTS_A_TERM)):
            raise DataError(
                f"The covariates make {len(names):,} terms ({listed(names[1:], 3)}) for {len(table):,} students. The "
                f"limit is {MAX_TERMS}, with {STUDENTS_A_TERM} students for each. Pass schools or classes as groups= "
                "or clusters=."
            )
        x = _columns(table, levels)
        if (tied := _tied(x)).any():
            raise DataError(
                f"The term {names[tied.argmax()]!r} follows from the covariates before it, so their effects cannot be "
                "told apart. Leave one out."
            )
        low, high = np.quantile(x, [0.05, 0.95], axis=0)
        usual = x[((abs(x - (low + high) / 2) <= FAR * (high - low)) | (low == high)).all(axis=1)]
        x = x if len(usual) < len(x.T) or _tied(usual).any() else usual
        centre = x.mean(axis=0) * (np.arange(len(names)) > 0)
        turn = np.linalg.inv(np.linalg.qr(x - centre, "r")) * len(x) ** 0.5 * np.where(np.arange(len(names)), 0.5, 1)
        return cls(levels, pd.Index(names, name="term"), centre, turn)

    def covariates_of(self, data: Responses) -> pd.DataFrame:
        """Those that came with these students, or else their columns of the same names."""
        known, columns = data.survey.covariates, {}
        for name, own in self.levels.items():
            cells = known[name] if known is not None and name in known else data.column(name, "covariates")
            cells = cells if own is None else cells.astype("category")
            columns[name] = cells if known is not None and name in known else as_covariate(cells, name)
            if own is None and columns[name].dtype == "category":
                raise DataError(f"The covariate {name!r} was fitted as a number, but holds text here.")
            if own is not None and len(new := [x for x in categories(cells).categories if positions([x], own)[0] < 0]):
                warnings.warn(f"The fit has no {name} {listed(new)}, so it is taken as unknown.", DataWarning, 2)
        return pd.DataFrame(columns)

    def matrix(self, covariates: pd.DataFrame) -> np.ndarray:
        """(students, terms), with NaN where a covariate is missing or its category is new."""
        return (_columns(covariates, self.levels) - self.centre) @ self.turn

    def in_own_units(self) -> np.ndarray:
        """(terms, terms) takes coefficients of the matrix to those of the covariates as they were given."""
        back = self.turn.copy()
        back[0] -= self.centre @ self.turn
        return back


def _tied(x: np.ndarray) -> np.ndarray:
    """(terms,) whether each follows from those before it."""
    centred = x - x.mean(axis=0) * (np.arange(len(x.T)) > 0)
    return abs(np.diag(np.linalg.qr(centred, "r"))) <= 1e-7 * np.linalg.norm(centred, axis=0)


def _columns(covariates: pd.DataFrame, levels: dict[str, pd.Index | None]) -> np.ndarray:
    columns = [np.ones((len(covariates), 1))]
    for name, own in levels.items():
        if own is None:
            columns.append(covariates[[name]].to_numpy(dtype=float))
        else:
            code = positions(covariates[name], own)[:, None]
            columns.append(np.where(code < 0, np.nan, code == np.arange(1, len(own))))
    return np.hstack(columns)
