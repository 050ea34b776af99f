"""Labels of students, items and attributes: kept as typed, matched by their text."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

_INVISIBLE = dict.fromkeys([0xAD, 0x200B, 0x200E, 0x200F, 0x2060, 0xFEFF])


def as_text(value: Any) -> str:
    """The text of one cell. A whole number reads the same whether stored as 7 or 7.0."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, list | np.ndarray):
        return str([as_text(member) for member in value])
    if pd.isna(value):
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def as_labels(values: Iterable[Any]) -> pd.Index:
    """An index of integers if every label is one, and otherwise of text."""
    index = values if isinstance(values, pd.Index) else pd.Index(list(values), tupleize_cols=False)
    if isinstance(index, pd.CategoricalIndex):
        index = pd.Index(np.asarray(index))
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


def as_seen(text: str) -> str:
    """The same for texts that look the same, however their accents and spaces are stored."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def loosely(label: Any) -> str:
    """The same for names that differ only in case, spacing or the width of their letters."""
    return unicodedata.normalize("NFKC", as_seen(str(label))).casefold()


def distinct(labels: pd.Index) -> tuple[np.ndarray, pd.Index]:
    """A code for each label, and the labels that look different, each as it was first typed."""
    seen = labels
    if labels.inferred_type == "string" and (odd := np.asarray(labels.str.contains("[^ -~]|  "))).any():
        text = labels.to_numpy(dtype=object, copy=True)
        text[odd] = [as_seen(label) for label in text[odd]]
        seen = pd.Index(text)
    codes = pd.factorize(seen)[0]
    return codes, labels[np.diff(np.maximum.accumulate(codes), prepend=-1) > 0]


def matches(labels: Iterable[Any], among: pd.Index) -> np.ndarray:
    """As :func:`positions`, but a name that is left over may pair with the only free one that is loosely equal."""
    index = as_labels(labels)
    found = positions(index, among)
    if (found < 0).any():
        wanted = {i: loosely(index[i]) for i in np.flatnonzero(found < 0)}
        names = [loosely(name) for name in among]
        places, taken = {name: j for j, name in enumerate(names)}, set(found)
        offered, asked = Counter(names), Counter(wanted.values())
        for i, name in wanted.items():
            if offered[name] == asked[name] == 1 and places[name] not in taken:
                found[i] = places[name]
    return found


def counted(n: int, noun: str) -> str:
    """Such as "1 item" or "2,000 items"."""
    return f"{n:,} {noun}{'' if n == 1 else 's'}"


def listed(labels: Iterable[Any], limit: int = 5) -> str:
    """A short, quoted list for a message."""
    labels = list(labels)
    more = f" and {len(labels) - limit} more" if len(labels) > limit else ""
    return ", ".join(repr(str(label)) for label in labels[:limit]) + more


def suggestion(label: Any, among: Iterable[Any]) -> str:
    """A sentence that offers the nearest name, or nothing if none is near."""
    names = {loosely(name): str(name) for name in among}
    near = difflib.get_close_matches(loosely(label), names, n=1)
    return f" Is {str(label)!r} meant to be {names[near[0]]!r}?" if near else ""


def natural(label: Any) -> list[Any]:
    """A key that sorts A2 before A10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(label)))]


def stem(label: Any) -> str:
    """The same for labels that differ only in their numbers, such as Q1 and Q12."""
    return re.sub(r"\d+", "0", str(label))
