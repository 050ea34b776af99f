"""Labels of students, items and attributes: kept as typed, matched by their text."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd


def as_text(value: Any) -> str:
    """The text of one cell. A whole number reads the same whether stored as 7 or 7.0."""
    if isinstance(value, str):
        return value.strip()
    if pd.isna(value):
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def as_labels(values: Iterable[Any]) -> pd.Index:
    """An index of integers if every label is one, and otherwise of text."""
    index = values if isinstance(values, pd.Index) else pd.Index(list(values), tupleize_cols=False)
    if index.inferred_type == "integer" and not index.hasnans:
        return index.astype("int64").rename(None)
    if index.inferred_type == "string":
        return index.str.strip().fillna("").rename(None)
    return pd.Index([as_text(value) for value in index], dtype=str)


def positions(labels: Iterable[Any], among: pd.Index) -> np.ndarray:
    """Where each label stands in ``among``, or -1."""
    index = as_labels(labels)
    if index.dtype != among.dtype:
        index, among = index.astype(str), among.astype(str)
    return among.get_indexer(index)


def listed(labels: Iterable[Any], limit: int = 5) -> str:
    """A short, quoted list for a message."""
    labels = list(labels)
    more = f" and {len(labels) - limit} more" if len(labels) > limit else ""
    return ", ".join(repr(str(label)) for label in labels[:limit]) + more


def suggestion(label: Any, among: Iterable[Any]) -> str:
    """A sentence that offers the nearest name, or nothing if none is near."""
    names = {str(name).casefold(): str(name) for name in among}
    near = difflib.get_close_matches(str(label).casefold(), names, n=1)
    return f" Is {str(label)!r} meant to be {names[near[0]]!r}?" if near else ""
