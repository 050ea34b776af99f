"""Reads DataFrames and arrays as Tables."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.readers.headers import SCORE_HEADERS, bare
from probcdm.data.readers.table import Column, Table
from probcdm.errors import DataError


def from_array(source: Any, name: str) -> Table:
    cells = np.array(source, dtype=object) if isinstance(source, list) else np.asarray(source)
    cells = np.where(source.mask, np.nan, cells) if isinstance(source, np.ma.MaskedArray) else cells
    if cells.ndim != 2:
        raise DataError(f"{name} must have two dimensions. Pass a path, a DataFrame or a two-dimensional array.")
    columns = [Column.of("", np.arange(len(cells))), *(Column.of(j, cells[:, j]) for j in range(cells.shape[1]))]
    return Table(name, columns, np.arange(len(cells)), labelled=True)


def from_frame(frame: pd.DataFrame, name: str, form: str = "") -> Table:
    frame = _unnested(frame, name)
    columns = [Column.of(label, cells) for label, cells in frame.items()]
    index = frame.index
    table = Table(name, columns, np.arange(len(frame)), form, index=index)
    if not columns or frame.empty:
        return table
    # An unnamed integer index may be no more than what filtering or sorting left of the row numbers.
    if index.names == [None] and index.inferred_type == "integer" and table.label_column() is not None:
        return table
    levels = [Column.of(label or "", index.get_level_values(i)) for i, label in enumerate(index.names)]
    return replace(table, columns=levels + columns, labelled=True)


def _of_scores(label: Any) -> bool:
    return bare(label).removesuffix("s") in SCORE_HEADERS


def _unnested(frame: pd.DataFrame, name: str) -> pd.DataFrame:
    """Spreads out a student's scores by item, list of records, or lists of items and scores."""
    objects = {label: cells.dropna() for label, cells in frame.items() if cells.dtype == object}
    for label, cells in objects.items():
        if len(cells) == len(frame) > 0 and isinstance(cells.iloc[0], dict) and _of_scores(label):  # by item
            return pd.concat([frame.drop(columns=label), pd.DataFrame(cells.tolist(), frame.index)], axis=1)
    lists = {k: cells for k, cells in objects.items() if len(cells) and isinstance(cells.iloc[0], list | np.ndarray)}
    for label, cells in lists.items():
        records = isinstance(next((own[0] for own in cells if len(own)), None), dict)
        if not records and not _of_scores(label):
            continue
        lengths = {other: frame[other].str.len().fillna(0) for other in lists}
        if uneven := [other for other, own in lengths.items() if not records and not own.equals(lengths[label])]:
            raise DataError(
                f"{name}: the lists in {label!r} and {uneven[0]!r} differ in length. Give each an entry for every "
                "answer, or leave out a column that is not about answers."
            )
        frame = frame[lengths[label] > 0].explode([label] if records else list(lists))
        if records:
            return pd.concat([frame.drop(columns=label), pd.DataFrame(frame[label].tolist(), frame.index)], axis=1)
        return frame.rename(columns={other: str(other).removesuffix("s") for other in lists})
    return frame
