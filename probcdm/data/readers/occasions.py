"""The sittings of a test, and which came first."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.advice import option
from probcdm.data.labels import listed, natural, stem
from probcdm.data.readers.attempts import readings
from probcdm.data.readers.cells import DATE
from probcdm.data.readers.headers import OCCASION_HEADERS, bare
from probcdm.data.readers.table import Column, Table
from probcdm.errors import DataError

STAGES = [
    "pre|before|baseline|start|beginning|initial|entry|boy",
    "mid|middle|midterm|during|interim|moy",
    "post|after|end|endline|final|exit|eoy",
    "followup|delayed|delayedpost|retention",
]
ORDINALS = ["first", "second", "third", "fourth", "fifth", "sixth"]
SCHOOL_YEAR = ["fall|autumn", "winter", "spring", "summer"]
MONTH = r"(?i)(\d\d? )?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[ -](\d\d?,? )?\d{4}$"


def _by_words(text: pd.Index, words: list[str], suffix: str = r"\d*") -> list[Any] | None:
    """For each label, the place of its word and then any number, if all have one of the words."""
    keys = []
    for label in map(bare, text):
        found = [n for n, word in enumerate(words) if re.fullmatch(f"({word})(test|assessment)?{suffix}", label)]
        if not found:
            return None
        keys.append((found[0], int(re.sub(r"\D", "", label) or 0)))
    return keys


def _by_season(text: pd.Index) -> list[Any] | None:
    """Seasons alone run through a school year; with their years, through the calendar."""
    years = text.str.extract(r"(\d{4})", expand=False)
    seasons = _by_words(text.str.replace(r"\d{4}([-/]\d+)?", "", regex=True), SCHOOL_YEAR, "")
    if seasons is None or years.isna().all():
        return seasons
    if years.hasnans:
        return None
    shift = 0 if text.str.contains(r"\d{4}[-/]\d").all() else 1  # 2023-24 is a school year
    return [(int(year), (season - shift) % 4) for year, (season, _) in zip(years, seasons, strict=True)]


def _keys(table: Table, column: Column) -> tuple[Any, bool]:
    """What sorts the column's distinct labels, or None; and whether that order is beyond doubt."""
    text, first = column.values.astype(str), np.unique(column.codes, return_index=True)[1]
    if getattr(column.raw, "ordered", False):
        return column.raw.codes[first], True
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    if not numbers.hasnans:
        return numbers, True
    if text.str.match(DATE).all() or text.str.match(MONTH).all():
        found = readings(column, first)
        if len({tuple(np.argsort(own)) for own in found}) != 1 or np.isnan(found).any():
            raise DataError(
                f"{table.source}, column {str(column.name)!r}: the dates {listed(text)} could have the day or the "
                "month first, so the occasions cannot be put in order. Write them as 2024-01-31."
            )
        return found[0], True
    if seasons := _by_season(text):
        return seasons, False
    if words := _by_words(text, STAGES) or _by_words(text, ORDINALS):
        return words, len(set(words)) == len(words)
    if text.map(stem).str.casefold().nunique() == 1:
        return [natural(label.casefold()) for label in text], len(natural(text[0])) <= 3
    return None, len(text) == 1


def read_occasions(table: Table, column: Column) -> tuple[np.ndarray, pd.Index, tuple[str, ...]]:
    """Each row's occasion; their labels, earliest first; and a note if that order is a guess."""
    table.require_filled(column, "occasion")
    keys, sure = _keys(table, column)
    order = np.array(sorted(range(len(column.values)), key=lambda n: n if keys is None else keys[n]))
    note = (
        f"{table.source}: took the occasions in the order {listed(column.values[order], 8)}"
        f"{', as they first appear' * (keys is None)}. If that is wrong, number them."
    )
    return np.argsort(order).astype(np.int32)[column.codes], column.values[order], () if sure else (note,)


def occasion_advice(table: Table, students: Column) -> str:
    """A sentence that offers a column with few values, which tells all of each student's rows apart."""
    for column in dict.fromkeys(table.headed_by([*OCCASION_HEADERS, "time"]) + table.columns[:10]):
        few = column.name != "" and len(column.values) <= max(2, len(table) // 2)
        named = bare(column.name) in (*OCCASION_HEADERS, "time") or not column.holds_marks()
        if few and named and not pd.MultiIndex.from_arrays([students.codes, column.codes]).has_duplicates:
            return f"If students sat the test more than once, pass {option('occasion', str(column.name))}. Otherwise: "
    return ""
