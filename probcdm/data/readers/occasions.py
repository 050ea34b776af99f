"""The sittings of a test, and which came first."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.advice import option
from probcdm.data.attempts import ONLY_CHANGE
from probcdm.data.labels import listed, natural, stem
from probcdm.data.readers.cells import DATE
from probcdm.data.readers.clocks import LIKELY_HEADERS, TIME_HEADERS, is_moment, readings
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
YEAR = r"(?<!\d)((?:19|20)\d\d)(?:[-/](?:20)?[1-9]\d(?= |$)(?<!/1[0-2])(?<!-1[0-2]))?(?!\d)"  # or 2023-24
MONTH_FIRST = r"^(0?[1-9]|1[0-2])[.,]?(20[0-4]\d)$|^(0?[1-9]|1[0-2])[.,](20[1-4])$"  # 09.2023; 10.2020 may lose its 0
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


def _by_number(text: pd.Index, numbers: pd.Index) -> tuple[Any, bool]:
    """A point may mark decimals, or part a year or a unit from what is counted within it."""
    if text.str.match(MONTH_FIRST).all():
        dates = [filter(None, re.findall(MONTH_FIRST, label)[0]) for label in text]
        return [(int(year.ljust(4, "0")), int(month)) for month, year in dates], True
    if not text.str.fullmatch(r"\d+([.,]\d\d?)?").all():
        return numbers, True
    tails = text.str.replace(r"^\d+[.,]?", "", regex=True)
    parts = [(int(number), int(tail or 0)) for number, tail in zip(numbers, tails, strict=True)]
    if tails.str.fullmatch("[1-9]0").any() and (tails.str.len() == 1).any():  # no decimals are written 1.9 and 1.10
        return parts, True
    return numbers, np.array_equal(_sorting(parts), _sorting(numbers)) or not tails.isin(["11", "12"]).any()


def _by_name(text: pd.Index) -> tuple[Any, bool]:
    if words := _by_words(text, STAGES) or _by_words(text, ORDINALS):
        if len({word for word, number in words if number}) > 1:  # pre1, post1, pre2, unless both pres came first
            rounds = [key[::-1] for key in words]
            return rounds, np.array_equal(_sorting(rounds), _sorting(words))
        return words, len(set(words)) == len(words)
    if text.map(stem).str.casefold().nunique() == 1:
        return [natural(label.casefold()) for label in text], len(natural(text[0])) <= 3
    return None, len(text) == 1


def _by_year(text: pd.Index) -> tuple[Any, bool] | None:
    """By year, and then by the rest of the label."""
    if not all(len(re.findall(YEAR, label)) == 1 for label in text):
        return None
    years = np.array([int(re.findall(YEAR, label)[0]) for label in text])
    rests, within, sure = pd.Index([re.sub(YEAR, "", label) for label in text]), np.zeros(len(text)), True
    for year in set(years):
        keys, plain = _by_name(rests[years == year])
        within[years == year] = 0 if keys is None else np.argsort(_sorting(keys))
        sure &= plain or bool(np.count_nonzero(years == year) == 1)
    return list(zip(years, within, strict=True)), sure


def _sorting(keys: Any) -> np.ndarray:
    return np.array(sorted(range(len(keys)), key=lambda n: keys[n]))


def _keys(table: Table, column: Column) -> tuple[Any, bool | None]:
    """What sorts the distinct labels, or None; and whether that is sure, or None if dates cannot gainsay it."""
    text, first = column.values.astype(str), column.first_rows()
    if getattr(column.raw, "ordered", False):
        return column.raw.codes[first], None
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    if not numbers.hasnans:
        keys, sure = _by_number(text, numbers)
        return keys, None if sure else False
    if text.str.match(DATE).all() or text.str.match(MONTH).all():
        found = readings(column, first)
        if len({tuple(np.argsort(own)) for own in found}) != 1 or np.isnan(found).any():
            raise DataError(
                f"{table.source}, column {str(column.name)!r}: the dates {listed(text)} could have the day or the "
                "month first, so the occasions cannot be put in order. Write them as 2024-01-31."
            )
        return found[0], None
    if seasons := _by_season(text):
        return seasons, False
    return _by_year(text) or _by_name(text)


def _dated(table: Table, column: Column) -> tuple[str, np.ndarray] | None:
    """A column that tells the occasions apart by their dates, and the order that it gives them."""
    first = column.first_rows()
    rows = np.union1d(first, np.arange(0, len(table), 1 + len(table) // 500))
    for other in table.headed_by(TIME_HEADERS + LIKELY_HEADERS):
        found = readings(other, rows) if other is not column and is_moment(other) else []
        middles = [pd.Series(times).groupby(column.codes[rows]).median() for times in found]
        orders = {tuple(np.argsort(own.to_numpy())) for own in middles}
        if len(orders) == 1 and middles[0].nunique() == len(first):
            return f"the dates in {str(other.name)!r} run", np.array(orders.pop())
    return None


def read_occasions(table: Table, column: Column) -> tuple[np.ndarray, pd.Index, tuple[str, ...]]:
    """Each row's occasion; their labels, earliest first; and a note if that order is a guess, or is contradicted."""
    table.require_filled(column, "occasion")
    keys, sure = _keys(table, column)
    labels = column.values
    order = np.arange(len(labels)) if keys is None else _sorting(keys)
    by_rows = np.arange(len(labels)) if sure is False else order
    dated = None if sure is None else _dated(table, column)
    source, other = dated or ("the rows run", by_rows)
    took, notes = f"{table.source}: took the occasions in the order {listed(labels[order], 8)}", []
    if not np.array_equal(order, other):
        notes = [f"{took}, but {source} {listed(labels[other], 8)}. Number them 1, 2 and so on. {ONLY_CHANGE}"]
    elif sure is False:
        notes = [f"{took}{', as they first appear' * (keys is None)}. If that is wrong, number them."]
    return np.argsort(order).astype(np.int32)[column.codes], labels[order], tuple(notes)


def occasion_advice(table: Table, students: Column) -> str:
    """A sentence that offers a column with few values, which tells all of each student's rows apart."""
    for column in dict.fromkeys(table.headed_by([*OCCASION_HEADERS, "time"]) + table.columns[:10]):
        few = column.name != "" and len(column.values) <= max(2, len(table) // 2)
        named = bare(column.name) in (*OCCASION_HEADERS, "time") or not column.holds_marks()
        if few and named and not pd.MultiIndex.from_arrays([students.codes, column.codes]).has_duplicates:
            return f"If students sat the test more than once, pass {option('occasion', str(column.name))}. Otherwise: "
    return ""
