"""From the cells of a column to right and wrong: codes for missing, blanks, and the key to raw choices."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.advice import option
from probcdm.data.coding import Coding
from probcdm.data.labels import as_labels, as_text, listed, matches
from probcdm.data.readers.cells import BLANK, MISSING_MARKS, OTHER, RIGHT, WRONG, value
from probcdm.data.readers.headers import ITEM_HEADERS
from probcdm.data.readers.marks import MARKS_ADVICE, MaxScore
from probcdm.data.readers.sources import open_table
from probcdm.data.readers.table import Column, Table
from probcdm.errors import DataError

KEY_HEADERS = ["key", "answerkey", "correctanswer", "answer", "correct", "solution"]
KEY_ADVICE = f"If these are the choices that students made, pass a file of item,key: {option('key', 'key.csv')}."
OPTIONS = {*"abcdef", *map(float, range(1, 7))}
LETTERS = r"[A-Za-z]([,; ]+[A-Za-z])*"  # a key such as B or A,C


def read_key(source: Any) -> pd.Series:
    """Each item's right answer, from a mapping, a table of item and key, or one row under the items' names."""
    if isinstance(source, Mapping | pd.Series):
        source = pd.DataFrame(list(source.items()), columns=["item", "key"])
    table = open_table(source, "key", header=True)
    answers, keys = table.find(KEY_HEADERS), table.headed_by(KEY_HEADERS)
    if len({tuple(column.cells()) for column in keys}) > 1:
        raise DataError(f"{table.source}: any of {listed(column.name for column in keys)} could be the key. Keep one.")
    if answers is None and len(table) == 1:
        return key_of_row(table.columns, 0)
    if answers is None or answers is (items := table.find(ITEM_HEADERS) or table.columns[0]):
        raise DataError(f"{table.source} does not name each key's item. Give it two columns, item,key.")
    table.require_distinct(items, "item", "Keep one key for each item.")
    return pd.Series(answers.cells().astype(str), items.values).loc[lambda key: key != ""]


def key_of_row(columns: list[Column], row: int) -> pd.Series:
    key = {str(column.name): column.text(row) for column in columns if column.name != "" and column.text(row)}
    return pd.Series(list(key.values()), as_labels(key), dtype=str)


@dataclass(frozen=True)
class Scoring:
    """The options that say what a cell means."""

    missing: Sequence[Any] = ()
    blank: str | None = None
    key: pd.Series | None = None
    codes_settled: bool = False  # whether ``missing`` was given, even as empty
    max_score: MaxScore | None = None
    choices: dict[str | float, str] = field(default_factory=dict)  # the wrong options met so far, as first typed

    def keys(self, items: Any) -> list[str | None]:
        """Each item's key, or None."""
        found = [-1] * len(items) if self.key is None else matches(items, self.key.index)
        return [None if self.key is None or at < 0 else self.key.iloc[at] for at in found]

    def marks(self, column: Column, keys: Sequence[str] = (), items: np.ndarray | int = 0) -> np.ndarray:
        """RIGHT, WRONG, BLANK or OTHER for each row. With ``keys``, ``items`` says which is each row's."""
        if keys:
            chosen = [value(str(cell)) for cell in column.values]
            skipped = self._skipped()
            codes = {choice: code for code, choice in enumerate(chosen)}
            own = np.array([codes[choice] for choice in chosen])[column.codes]
            right = own == np.array([codes.get(value(key), -1) for key in keys])[items]
            others = np.array([BLANK if choice in skipped else WRONG for choice in chosen])[column.codes]
            marks = np.where(right, RIGHT, others).astype(np.int8)
        else:
            marks = column.marks(self.missing)
        if self.blank == "wrong":
            marks[column.empty] = WRONG
        return marks

    def coded(self, table: Table, column: Column, names: Any, items: np.ndarray | int = 0) -> np.ndarray:
        """Each row's mark as :mod:`~probcdm.data.coding` describes it, 0 if not answered, and NaN if it is no score.

        ``items`` says which of the ``names`` is each row's item.
        """
        keys, items = self.keys(names), np.broadcast_to(items, len(column.raw))
        keyed, found = np.array([key is not None for key in keys])[items], np.zeros(len(items), dtype=np.int32)
        if keyed.any():
            found += self.marks(column, [key or "" for key in keys], items)
            wrong = keyed & (found == WRONG) & ~column.empty
            for cell in map(str, column.values[np.unique(column.codes[wrong])]):
                self.choices.setdefault(value(cell), cell)
            places = {choice: n for n, choice in enumerate(self.choices)}
            as_option = np.array([-2 - places.get(value(str(cell)), 0) for cell in column.values])
            found[wrong] = as_option[column.codes[wrong]]
        if keyed.all():
            return found
        marks = self.marks(column)
        if self.max_score is not None:
            return np.where(keyed, found, self.max_score.marks(table, column, marks, names, np.where(keyed, -1, items)))
        return np.where(keyed, found, np.where(marks == OTHER, np.nan, marks))

    def coding(self, items: pd.Index) -> Coding | None:
        """For the items that :meth:`coded` has read."""
        if self.key is None and self.max_score is None:
            return None
        key = pd.Series(self.keys(items), items, dtype=object).dropna()
        coding = Coding(key=key, options=pd.Index(list(self.choices.values()), dtype=object))
        if self.max_score is None:
            return coding
        return replace(coding, most=self.max_score.of(items.drop(key.index)), guessed=self.max_score.observed)

    def scored(self, item: Any) -> bool:
        """Whether an item that has no key is known to hold scores."""
        return self.key is None or (self.max_score is not None and not np.isnan(self.max_score.limits([item])[0]))

    def _skipped(self) -> set[str | float]:
        return {*MISSING_MARKS - {"none"}, *(value(as_text(code)) for code in self.missing)}  # "None" is a choice

    def has_options(self, items: Any) -> np.ndarray:
        """For each item, whether it is answered by picking options, so that any other cell is in doubt."""
        every = self.key is not None and set(self.key.map(value)) <= OPTIONS
        return np.array([key is not None and (every or bool(re.fullmatch(LETTERS, key))) for key in self.keys(items)])

    def key_notes(self, table: Table, columns: list[Column], right: pd.Series) -> tuple[str, ...]:
        """What suggests a faulty key. ``columns`` hold options, and ``right`` counts each answered item's rights."""
        if self.key is None:
            return ()
        if not right.any():
            raise DataError(
                f"{table.source}: no answer equals its key ({listed(self.key, 3)} for {listed(self.key.index, 3)}). "
                "Write the items and choices in the key as they are in the responses."
            )
        notes = []
        if not right.all():
            notes.append(f"{table.source}: nobody chose the key of {listed(right.index[right == 0])}. Check the key.")
        keys = set(self.key.map(value))
        strays = {str(cell) for c in columns for cell in c.values if value(str(cell)) not in keys | OPTIONS}
        strays = {cell for cell in strays if value(cell) not in self._skipped()}
        zero = 0.0 in map(value, strays) and not self.codes_settled
        if zero and 2.0 in {value(str(cell)) for column in columns for cell in column.values}:
            raise DataError(
                f"{table.source} has the choice '0' beside others such as 2. If those items hold marks, leave them out "
                'of the key, and pass max_score= (--max-score). If 0 means "not answered", pass '
                f"{option('missing', ['0'])}; only if it is a wrong option, {option('missing', [])}."
            )
        if strays:
            if not self.codes_settled:
                raise DataError(
                    f"{table.source} has the choice {listed(sorted(strays))}, which does not look like an option. "
                    'Retype any that is the key written another way. List those that mean "not answered", as in '
                    f"{option('missing', sorted(strays)[:5])}, or pass {option('missing', [])} if all are wrong."
                )
            notes.append(f"{table.source}: took {listed(sorted(strays))} as wrong answers.")
        return tuple(notes)

    def require_blanks_settled(self, table: Table, columns: list[Column], marks: np.ndarray) -> None:
        """Asks where hardly any answer is wrong and many cells are empty, as when only right answers are marked."""
        wrong, right = (int(np.count_nonzero(marks == own)) for own in (WRONG, RIGHT))
        if self.blank or 20 * wrong > right or len(table) < 2:
            return
        empty = sum(int(column.empty.sum()) for column in columns if not column.empty.all())
        if right and empty >= max(10, right / 10, 5 * wrong):
            raise DataError(
                f"{table.source} has {right:,} right answers, {wrong:,} wrong and {empty:,} empty cells. Is a blank "
                f"wrong? If empty means wrong, pass {option('blank', 'wrong')}; if it means not answered, "
                f"{option('blank', 'missing')}."
            )

    def bad_score(self, table: Table, column: Column, marks: np.ndarray) -> str:
        """Only what could be a code is offered as missing: partial credit or a choice would be lost that way."""
        row = (marks == OTHER).argmax()
        text = column.text(row)
        start = f"{table.place(column, row)}: the score {text!r} is not 0 or 1."
        cell, odd = value(text), column.take(marks == OTHER).sample
        advice = option("missing", [*map(as_text, self.missing), text])
        if self.max_score is not None:
            start = f"{table.place(column, row)}: {text!r} is not a score from 0 to the item's full marks."
            return f'{start} Correct it or max_score= (--max-score). Only if it means "not answered", pass {advice}.'
        if (isinstance(cell, float) and not cell.is_integer()) or re.match(r"[\d.,]+ ?[/%]", text):
            return f"{start} {MARKS_ADVICE}"
        if not (marks == WRONG).any() and (len(odd) > 1 or cell in OPTIONS) and cell != 9:
            return f"{start} {KEY_ADVICE}" + f" {MARKS_ADVICE}" * isinstance(cell, float)
        marked = MARKS_ADVICE if isinstance(cell, float) and cell > 0 else "Recode it as 1 (right) or 0 (wrong)."
        return f'{start} {marked} Only if it means "not answered", pass {advice}.'


def classes(marks: np.ndarray) -> np.ndarray:
    """RIGHT for any credit, WRONG, BLANK or OTHER, from what :meth:`Scoring.coded` gives."""
    return np.where(np.isnan(marks), OTHER, np.sign(marks)).astype(np.int8)
