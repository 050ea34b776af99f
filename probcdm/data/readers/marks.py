"""Cells that hold marks, once ``max_score`` has said that they do."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.advice import option
from probcdm.data.labels import as_labels, as_text, matches
from probcdm.data.readers.cells import BLANK, OTHER, RIGHT, WRONG, value
from probcdm.data.readers.table import Column, Table
from probcdm.errors import DataError

MARKS_ADVICE = f"If it is partial credit, pass {option('max_score', 'observed')}, or each item's full marks."
OUT_OF_HEADERS = ["maxscore", "maxmarks", "maxmark", "maxpoints", "maximumscore", "outof", "pointspossible"]
HIGHEST = 100  # that an observed score may be
CODES = [7, 8, 9, 77, 88, 96, 97, 98, 99]  # that surveys use for "not answered"
DIGITS = 6  # beyond these, two scores are one


def stated(text: str) -> float | None:
    """The full marks in a header such as "Q. 2 /2.00"."""
    found = re.search(r"\s/\s?(\d+(?:[.,]\d+)?)$", text)
    return float(value(found[1])) if found else None


def _fraction(text: str) -> tuple[float, float]:
    """The score in a cell such as 1.5, "1.5 / 2" or 75%, and any full marks that it gives; NaN for neither."""
    got, _, most = re.sub(r"\s*%$", "/100", text).partition("/")
    score, full = (x if isinstance(x, float) else np.nan for x in (value(got), value(most)))
    return (score, full) if not most or full > 0 else (np.nan, np.nan)


def require_one_scale(table: Table, column: Column, full: np.ndarray, items: np.ndarray, most: Any = None) -> None:
    """Refuse a row whose ``full`` marks are not its item's ``most``, or else those of its other rows."""
    if np.isnan(full).all():
        return
    most = pd.Series(full).groupby(items).transform("max").to_numpy() if most is None else most
    if (differ := abs(full - most) > 0).any():
        row = differ.argmax()
        raise DataError(
            f"{table.place(column, row)}: this score is out of {full[row]:g}, but the item is worth {most[row]:g}. Put "
            "an item's scores on one scale, or give each version of it a name of its own."
        )


class MaxScore:
    """The option ``max_score``, and the full marks of the items that have been read with it."""

    def __init__(self, given: Any, codes_settled: bool) -> None:
        self.observed, self.codes_settled = isinstance(given, str) and given == "observed", codes_settled
        self.by_item = pd.Series(dict(given), dtype=object) if isinstance(given, Mapping | pd.Series) else None
        for_all = HIGHEST if self.observed else given
        numbers = [for_all] if self.by_item is None else list(self.by_item)
        if not all(isinstance(x, int | float | np.number) and 0 < x < np.inf for x in numbers):
            raise DataError(
                f"max_score must be 'observed', a number above 0, or a mapping to such numbers, not {given!r}."
            )
        self.numbers = np.array([*numbers, np.nan], dtype=float)
        self.found: dict[str, float] = {}

    def limits(self, items: Any) -> np.ndarray:
        """Each item's highest possible score; NaN for one that is right or wrong."""
        if self.by_item is None:
            return np.full(len(items), self.numbers[0])
        return self.numbers[matches(items, as_labels(self.by_item.index))]

    def of(self, items: pd.Index) -> pd.Series:
        return pd.Series([self.found.get(as_text(item), 1.0) for item in items], items, dtype=float)

    def marks(self, table: Table, column: Column, plain: np.ndarray, names: Any, items: np.ndarray) -> np.ndarray:
        """As :meth:`Scoring.coded`, given the cells as right and wrong. A row whose item is -1 is passed over."""
        score, full = np.array([_fraction(str(cell)) for cell in column.values]).round(DIGITS)[column.codes].T
        limits = self.limits(names)
        limit = limits[items]
        given = (plain != BLANK) & ~column.empty & (items >= 0) & ~np.isnan(limit)
        require_one_scale(table, column, np.where(given, full, np.nan), items, None if self.observed else limit)
        valid = given & (score >= 0) & (score <= np.fmin(limit, full))
        if self.observed and not self.codes_settled:
            self._require_no_codes(table, column, np.where(valid & np.isnan(full), score, np.nan), items)
        highest = pd.Series(np.fmax(np.ceil(score), full)[valid]).groupby(items[valid]).max()
        for j in np.flatnonzero(~np.isnan(limits)):
            seen = stated(str(names[j])) or max(highest.get(j, 1), 1)
            self.found[as_text(names[j])] = limits[j] = seen if self.observed else limits[j]
        ticked = given & (plain == RIGHT) & np.isnan(score)  # full marks
        score, valid = np.where(ticked, limits[items], score), valid | ticked
        others = np.where((plain == OTHER) | (given & ~np.isnan(score)), np.nan, plain)
        return np.where(valid, np.where(score > 0, score, WRONG), others)

    @staticmethod
    def _require_no_codes(table: Table, column: Column, scores: np.ndarray, items: np.ndarray) -> None:
        """Asks about a 9 or a 99 that lies far above an item's other scores."""
        if not (coded := np.isin(scores, CODES)).any():
            return
        rest = pd.Series(np.where(coded, np.nan, scores)).groupby(items).transform("max").to_numpy()
        lowest = pd.Series(scores).groupby(items).transform("min").to_numpy()
        if (doubted := coded & (scores > 2 * rest) & (lowest == 0)).any():
            text = column.text(row := doubted.argmax())
            raise DataError(
                f"{table.place(column, row)}: {text!r} lies far above this item's other scores, and may be a code. "
                f'If it means "not answered", pass {option("missing", [text])}; if it is a score, '
                f"{option('missing', [])}."
            )
