"""The order of answers that no time tells apart: by a column that numbers them, or by the way the rows run."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from probcdm.data.advice import option
from probcdm.data.readers.clocks import ATTEMPT_HEADERS, LIKELY_HEADERS, Clocks, is_moment, readings
from probcdm.data.readers.headers import bare
from probcdm.data.readers.table import Column

ID_HEADERS = ["logid", "rowid", "eventid", "recordid", "answerid", "responseid", "attemptid", "submissionid"]
ID_HEADERS += ["interactionid", "transactionid", "id"]
TURN_HEADERS = ["sequence", "seq", "sequencenumber", "seqno", "trial", "trialnumber", "trialno", "trialindex"]
PLACE_HEADERS = ["step", "position"]  # these may describe the item
REPEAT_HEADERS = [*ATTEMPT_HEADERS, "opportunity"]  # these rise at each attempt at an item
NUMBER_HEADERS = [*TURN_HEADERS, *PLACE_HEADERS, *ID_HEADERS, "opportunity"]
HEAD = slice(5000)
STRAY = 0.1  # the share of steps that may go against an order that is plain
SORT = "Add a column of exact times, or sort the rows by time"


class Ties(NamedTuple):
    """Ties go by the ``serial`` column and then by the rows. ``doubt`` is the error if that is no more than a guess."""

    serial: Column | None = None
    backwards: bool = False
    doubt: str | None = None


def hint_columns(others: list[Column], timed: list[Column], named: bool, items: Column) -> list[Column]:
    """The columns that may say more about the order than the usual ones do."""
    exact = named or any(bare(c.name) not in (*ATTEMPT_HEADERS, "date", "time", *LIKELY_HEADERS) for c in timed)

    def hints(column: Column) -> bool:
        header = bare(column.name)
        if header in NUMBER_HEADERS:
            found = len(column.sample) > 1 and not pd.to_numeric(column.sample, errors="coerce").hasnans
        else:
            found = not exact and is_moment(column) and (header in LIKELY_HEADERS or column.sample[0][:9].isdigit())
        if not found or header in (*TURN_HEADERS, *ID_HEADERS, "opportunity"):
            return found
        pairs = pd.DataFrame({"item": items.codes[HEAD], "own": column.take(HEAD).codes})
        return len(pairs.drop_duplicates()) > pairs["item"].nunique() or pairs["item"].is_unique

    return [column for column in others if not (named and column in timed) and hints(column)]


def _steps(keys: list[np.ndarray], ordered: np.ndarray, student: np.ndarray) -> np.ndarray:
    """From each of a student's answers to their next: 1 if the keys rise, -1 if they fall, or 0."""
    steps = np.zeros(max(len(ordered) - 1, 0))
    for key in keys:
        steps = np.where(steps == 0, np.sign(np.diff(key[ordered])), steps)
    return steps[np.diff(student[ordered]) == 0]


def _way(steps: np.ndarray) -> int:
    """1 or -1 if nearly all steps go that way, and else 0."""
    up, down = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    return int(np.sign(up - down)) * int(min(up, down) <= STRAY * (up + down))


def _out_of_turn(number: np.ndarray, ordered: np.ndarray, groups: list[np.ndarray]) -> float:
    """How often a count that starts afresh reaches a number before the one below it, within the worst grouping."""
    shares = []
    for group in groups:
        met = pd.Series(np.arange(len(ordered))).groupby([group[ordered], number[ordered]]).min()
        own, value = (met.index.get_level_values(level) for level in (0, 1))
        early = np.diff(met)[(np.diff(own) == 0) & (np.diff(value) == 1)] < 0
        shares.append(early.mean() if len(early) else 0.0)
    return max(shares)


def settle_ties(clocks: Clocks, numbers: list[Column], named: bool, student: np.ndarray, item: np.ndarray) -> Ties:
    """From the rows of ``clocks``, which are all the answers of some students. ``numbers`` may count those answers."""
    keys, rows = list(clocks.keys.values()), np.arange(len(student))
    either_way = [np.lexsort((way * rows, *keys[::-1], student)) for way in (1, -1)]
    by_rows, tied = np.argsort(student, kind="stable"), _steps(keys, either_way[0], student) == 0
    if not tied.any():
        return Ties()
    steps, least = _steps(keys, by_rows, student), min(20, len(np.unique(student)) / 2)
    if tied.all():  # only the times of different students can show how the file runs
        steps, least = _steps(keys, rows, 0 * rows), 5
    backwards = _way(steps) < 0 and bool(np.count_nonzero(steps < 0) >= least)

    counts: dict[Column, np.ndarray] = {}
    doubt = None
    for column in numbers:
        header, (number, *_) = bare(column.name), readings(column, clocks.rows)
        known = ~np.isnan(number)
        if pd.MultiIndex.from_arrays([student[known], number[known]]).duplicated().mean() > STRAY / 10:
            counts |= {} if header in ID_HEADERS else {column: number}
            continue
        along = _steps([number], by_rows, student)
        if not tied.all():
            if _way(_steps(keys, np.lexsort((number, student)), student)) > 0:
                return Ties(column, backwards)
        elif header not in ID_HEADERS or _way(along) < 0:
            return Ties(column, backwards)
        elif not _way(along) and not named:
            fix = f"Pass {option('order', str(column.name))} if it does,"
            doubt = str(clocks.error(column, 0, "may number the answers in another order than the rows", fix))
    if tied.mean() <= 0.5:
        return Ties(None, backwards)

    cell = student.astype(np.int64) * (int(item.max()) + 1) + item
    for column, number in counts.items():
        groups = [student, cell] if bare(column.name) in REPEAT_HEADERS else [student]
        ours, other = (_out_of_turn(number, either_way[way], groups) for way in (backwards, not backwards))
        if ours > STRAY and other <= STRAY / 5:
            return Ties(None, not backwards)
        if ours > STRAY and not (named and keys):
            why = "is part of a count that starts afresh, and the rows do not follow it"
            doubt = doubt or str(clocks.error(column, 0, why, f"{SORT} and pass"))
    disordered = not tied.all() and not _way(steps) and np.count_nonzero(steps < 0) >= 20
    if disordered and not named and not doubt:
        column = clocks.leading[0]
        why = "is one of many times that several answers share, in rows that are in no order of time"
        fix = f"{SORT}. Or pass {option('order', str(column.name))} to take such answers as they stand, or"
        doubt = str(clocks.error(column, 0, why, fix))
    return Ties(None, backwards, doubt)
