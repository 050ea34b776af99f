"""Students' answers, held sparsely, and their alignment with a Q-matrix."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probcdm.data.advice import either, option
from probcdm.data.attempts import ONLY_CHANGE, Attempts, Order, Timing
from probcdm.data.by_student import as_counts, as_groups, as_weights, by_student
from probcdm.data.coding import Coding, scores_of
from probcdm.data.labels import as_text, listed, loosely, matches, suggestion
from probcdm.data.origin import Origin
from probcdm.data.reading import Reading
from probcdm.data.survey import Survey
from probcdm.errors import DataError, DataWarning

TRANSPOSE = option("rows", "attributes", "Q-matrix")
MOST_REPEATS = 0.05  # of all answers, that a static model leaves out unasked
REPEATS = {"first": "the first attempt", "last": "the last attempt", "best": "the best attempt", "error": ""}
LOG = "a row for each answer"
OF_STUDENTS = "students", "carried", "weights", "groups", "survey", "rows", "notes"
WHICH = either("repeats", ["first", "last", "best"])


@dataclass(frozen=True, eq=False)
class Responses:
    """Who answered which item, and whether rightly. Make one with :func:`read_responses`.

    Attributes
    ----------
    students, items : pandas.Index
    marks : scipy.sparse.csr_array
        Students by items: +1 for right, -1 for wrong, nothing where not answered. Of repeated answers it holds
        the one that ``repeats`` names, or else the first. Partial credit is held as the score, and a wrong option as
        a number below -1.
    carried : pandas.DataFrame
        Columns that describe the student, such as a name or a class.
    weights, groups : numpy.ndarray or None
        Each student's sampling weight, and the label of their group.
    survey : Survey
        Any ``covariates``, ``clusters`` and ``replicates``.
    notes : tuple of str
        Decisions taken in reading.
    reading : Reading or None
        The role that each column of the source got. Print it.
    attempts : Attempts or None
        Every answer, with its order, time and occasion. A wide table without occasions has none; see :meth:`log`.
    repeats : str or None
        Which attempt counts in a static model, if that has been said.
    coding : Coding or None
        Any items' full marks, keys and options.
    source : Responses or None
        In a fit's ``data``, whose items may be the steps of the user's: the answers as they were given.
    """

    students: pd.Index
    items: pd.Index
    marks: sparse.csr_array
    carried: pd.DataFrame = field(default_factory=pd.DataFrame)
    weights: np.ndarray | None = None
    groups: pd.Series | None = None
    notes: tuple[str, ...] = ()
    # For a carried column, the error to raise should the Q-matrix call it an item.
    faults: dict[str, str] = field(default_factory=dict)
    reading: Reading | None = None
    attempts: Attempts | None = None
    repeats: str | None = None
    kept: str = ""  # the note on which attempt ``marks`` holds, which concerns only static models
    coding: Coding | None = None
    source: Responses | None = None
    sparse_settled: bool = False  # whether the user has said that an absent answer is not a wrong one
    survey: Survey = field(default_factory=Survey)
    rows: pd.Index | None = None  # the students' labels in a DataFrame that was sorted or filtered
    origin: Origin | None = None  # of a fit whose students were left out

    @classmethod
    def from_marks(cls, students: pd.Index, items: pd.Index, marks: np.ndarray, **rest: Any) -> Responses:
        """From a dense array of +1, -1 and 0, with no temporary much larger than it."""
        answered, kept = marks != 0, marks.dtype if rest.get("coding") else np.int8
        kind = np.int32 if marks.size < 2**31 else np.int64
        starts = np.concatenate([[0], answered.sum(axis=1).cumsum()]).astype(kind)
        columns = np.broadcast_to(np.arange(marks.shape[1], dtype=kind), marks.shape)[answered]
        table = sparse.csr_array((marks[answered].astype(kept), columns, starts), shape=marks.shape)
        return cls(students, items, table, **rest)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.students), len(self.items)

    @property
    def n_answers(self) -> int:
        return int(self.marks.nnz)

    @property
    def counted(self) -> np.ndarray:
        """(students,) who has an answer, and a weight above zero."""
        answered = np.diff(self.marks.indptr) > 0
        return answered if self.weights is None else answered & (self.weights > 0)

    @property
    def n_repeats(self) -> int:
        """How many attempts are at an item that the student has another attempt at, beyond the first."""
        return 0 if self.attempts is None else len(self.attempts) - self.n_answers

    @property
    def many_repeats(self) -> bool:
        """Whether over 5% of the attempts are repeats."""
        return self.n_repeats > MOST_REPEATS * (self.n_answers + self.n_repeats)

    @property
    def occasions(self) -> pd.Index | None:
        """The labels of the occasions, earliest first, if a column of them was named."""
        return None if self.attempts is None else self.attempts.occasions

    def __len__(self) -> int:
        return len(self.students)

    def __repr__(self) -> str:
        if self.source is not None:
            return repr(self.source)
        more = f" and {self.n_repeats} repeats" * bool(self.n_repeats)
        more += "" if self.occasions is None else f", {len(self.occasions)} occasions"
        return f"Responses({len(self)} students, {len(self.items)} items, {self.n_answers} answers{more})"

    def log(self) -> Attempts:
        """Every attempt. A wide table's are in the order of its columns."""
        if self.attempts is not None:
            return self.attempts
        student, item, score = self.triples()
        student, timing = student.astype(np.int32), Timing(Order(np.arange(len(item))))
        mark = None if self.coding is None else self.marks.data
        return Attempts(student, item, score > 0, self.students, student, timing, mark=mark)

    def as_declared(self) -> Responses:
        """With the user's items and scores, where a model has made steps of them."""
        if self.source is None:
            return self
        return replace(self.source, **{name: getattr(self, name) for name in OF_STUDENTS})

    def passed(self) -> sparse.csr_array:
        """Students by items: +1 for at least half of full marks, and -1 for less."""
        if self.coding is None:
            return self.marks
        half = self.coding.full_marks(self.items)[self.marks.indices] / 2
        return self._with_marks(np.where(self.marks.data >= half, 1, -1))

    def _with_marks(self, signs: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((signs.astype(np.int8), self.marks.indices, self.marks.indptr), self.shape)

    def right_or_wrong(self) -> Responses:
        """Without the options that were chosen."""
        if self.coding is None:
            return self
        if (partial := (self.marks.data > 0) & (self.marks.data != 1)).any():
            raise DataError(
                f"Item {listed(self.items[np.unique(self.marks.indices[partial])])} has partial credit here, but was "
                "right or wrong in the fitted answers. Score it as it was then, or fit all the answers together."
            )
        marks = self._with_marks(np.sign(self.marks.data))
        attempts = None if self.attempts is None else replace(self.attempts, mark=None)
        return replace(self, marks=marks, attempts=attempts, coding=None, source=self)

    def with_log(self, attempts: Attempts) -> Responses:
        """The same students and items, with these answers."""
        marks = attempts.marks(self.shape, self.repeats or "first")
        return replace(self, marks=marks, attempts=attempts)

    def keeping(self, repeats: str) -> Responses:
        """With the first, the last or the best attempt at each item as the one that counts in a static model."""
        if repeats == self.repeats or not self.n_repeats:
            return replace(self, repeats=repeats)
        if repeats == "error":
            raise DataError(f"The responses have {self.n_repeats} repeated answers. Remove them, or pass {WHICH}.")
        note = f"The responses have {self.n_repeats} repeated answers; kept {REPEATS[repeats]}."
        data = replace(self, repeats=repeats, kept=note, notes=(*(n for n in self.notes if n != self.kept), note))
        return data if repeats == (self.repeats or "first") else data.with_log(self.log())

    def at_one_time(self) -> Responses:
        """As a static model takes them: one answer to each item. It refuses to leave many out unasked."""
        if self.repeats is not None or self.attempts is None:
            return self
        if self.many_repeats:
            remedy = "Fit pc.Transition (--model transition), which follows students from one occasion to the next"
            if self.occasions is None:
                remedy = (
                    "Fit pc.Tracing (--model tracing), which follows students as they learn; for a test that was sat "
                    "several times, name its column with occasion= (--occasion) and fit pc.Transition"
                )
            raise DataError(
                f"{self.n_repeats:,} of the {len(self.attempts):,} answers are a student's further attempts at an "
                f"item, and a static model would leave them out. {remedy}. Or, to keep one attempt at each item, read "
                f"the responses with {WHICH}."
            )
        notes = [self.kept] * bool(self.n_repeats and self.kept)
        if self.occasions is not None and len(self.occasions) > 1:
            notes.append("A static model takes all occasions as one, as if nobody learnt. pc.Transition does not.")
        for note in notes:
            warnings.warn(note, DataWarning, stacklevel=4)
        return replace(self, repeats="first", notes=(*self.notes, *notes))

    def over_time(self) -> Responses:
        """As a temporal model takes them: with no note that attempts were left out, and no doubt about occasions."""
        if doubts := [note for note in self.notes if note.endswith(ONLY_CHANGE)]:
            raise DataError(doubts[0])
        notes = tuple(note for note in self.notes if note != self.kept)
        return self if notes == self.notes else replace(self, notes=notes)

    def triples(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Student position, item position and score of each answer, ordered by student."""
        student = np.repeat(np.arange(len(self)), np.diff(self.marks.indptr))
        return student, self.marks.indices, scores_of(self.marks.data)

    def to_frame(self) -> pd.DataFrame:
        """The wide table of scores, and NaN where there is none."""
        data = self.as_declared()
        marks = data.marks.toarray()
        scores = np.where(marks == 0, np.nan, scores_of(marks)).astype(float, copy=False)
        return pd.DataFrame(scores, data.students.rename("student"), data.items)

    def to_long(self) -> pd.DataFrame:
        """The log, with columns student, item and score."""
        data = self.as_declared()
        student, item, score = data.triples()
        return pd.DataFrame({"student": data.students[student], "item": data.items[item], "score": score})

    def take(self, rows: np.ndarray) -> Responses:
        """The students at these positions, or where this mask is true."""
        return replace(
            self,
            students=self.students[rows],
            marks=self.marks[rows],
            carried=self.carried.iloc[rows] if len(self.carried.columns) else self.carried,
            weights=None if self.weights is None else self.weights[rows],
            groups=None if self.groups is None else self.groups.iloc[rows],
            survey=self.survey.take(rows),
            rows=None if self.rows is None else self.rows[rows],
            attempts=None if self.attempts is None else self.attempts.of_students(np.arange(len(self))[rows]),
            source=None if self.source is None else self.source.take(rows),
        )

    def without_students(self, origin: Origin) -> Responses:
        """Only the items, their coding, the occasions and the names of columns."""
        none = self.take(np.zeros(0, dtype=np.int64))
        if (log := none.attempts) is not None:
            log = replace(log, source=pd.RangeIndex(0), timing=Timing(Order(np.zeros(0, dtype=np.int64))))
        return Responses(
            pd.Index([], dtype=str),
            self.items,
            none.marks,
            none.carried,
            groups=none.groups,
            attempts=log,
            coding=self.coding and replace(self.coding, options=self.coding.options[:0]),  # students typed those
            origin=origin,
        )

    def keep_answers(self, kept: np.ndarray) -> Responses:
        """The same students with only the answers, in the order of :meth:`triples`, that are kept.

        All of a student's attempts at an item stay or go together.
        """
        marks = self.marks.copy()
        marks.data[~kept] = 0
        marks.eliminate_zeros()
        if self.attempts is None:
            return replace(self, marks=marks)
        (student, item, _), cells = self.triples(), self.attempts.cells(len(self.items))
        stay = pd.Index(cells).isin((student * len(self.items) + item)[kept])
        return replace(self, marks=marks, attempts=self.attempts.take(stay))

    def column(self, given: Any, what: str) -> pd.Series:
        """A value for each student, from a column's name, a Series by student, or a sequence."""
        return by_student(given, what, self.students, self.carried, self.rows)

    def with_design(self, weights: Any = None, groups: Any = None, counts: Any = None, **survey: Any) -> Responses:
        """With sampling weights, groups, counts, covariates, clusters or replicates, as ``read_responses`` takes."""
        data = self
        if weights is not None:
            data = replace(data, weights=as_weights(self.column(weights, "weights")))
        if groups is not None:
            data = replace(data, groups=as_groups(self.column(groups, "groups")))
        if any(given is not None for given in survey.values()):
            data = replace(data, survey=self.survey.given(self.column, data.weights, **survey))
        if counts is not None:
            cells = self.column(counts, "counts")
            data = data._expanded(as_counts(cells), [cells.name] if isinstance(counts, str) else [])
        return data

    def _expanded(self, counts: np.ndarray, spent: list[Any]) -> Responses:
        """Each row as that many students. The column of counts goes, so that it cannot be applied twice."""
        data = self.take(np.repeat(np.arange(len(self)), counts))
        copies = np.arange(len(data)) - np.repeat(counts.cumsum() - counts, counts) + 1
        students = data.students.astype(str) + "#" + pd.Index(copies).astype(str)
        carried = data.carried.drop(columns=spent)
        return replace(
            data,
            students=students,
            carried=carried.set_axis(students) if len(carried.columns) else pd.DataFrame(),
            faults={name: fault for name, fault in data.faults.items() if name not in spent},
        )

    def carrying(self, names: Iterable[Any]) -> Responses:
        """With the named 0/1 columns taken from the items and carried along instead."""
        names = list(names)
        carried_already = {loosely(name) for name in self.carried}
        wanted = [name for name in dict.fromkeys(names) if loosely(as_text(name)) not in carried_already]
        settled = {loosely(name) for name in names}
        faults = {name: fault for name, fault in self.faults.items() if loosely(name) not in settled}
        if not wanted:
            return self if len(faults) == len(self.faults) else replace(self, faults=faults)
        found = matches(wanted, self.items)
        if (found < 0).any():
            name = wanted[(found < 0).argmax()]
            raise DataError(f"The responses have no column {str(name)!r}.{suggestion(name, self.items)}")
        marks = self.marks[:, found].toarray()
        text = np.where(marks == 0, "", np.char.mod("%g", scores_of(marks)))
        moved = pd.DataFrame(text, self.students, self.items[found].astype(str))
        kept = np.setdiff1d(np.arange(len(self.items)), found)
        carried = pd.concat([self.carried, moved], axis=1) if len(self.carried.columns) else moved
        data = replace(self, items=self.items[kept], marks=self.marks[:, kept], carried=carried, faults=faults)
        return data._renumbered(pd.Index(kept).get_indexer(np.arange(len(self.items))))

    def _renumbered(self, places: np.ndarray) -> Responses:
        return self if self.attempts is None else replace(self, attempts=self.attempts.of_items(places))

    def require_scored(self) -> None:
        """Refuse answers that nothing can be fitted to."""
        if not self.n_answers:
            raise DataError("The responses hold no answer to any item of the Q-matrix. Check that they are 0 or 1.")
        right_only = self.marks.data.min() > 0 and (self.attempts is None or self.attempts.right.all())
        right_only = right_only and not self.sparse_settled
        if right_only and self.n_answers < np.diff(self.marks.indptr).astype(bool).sum() * len(set(self.marks.indices)):
            if self.reading and self.reading.layout == LOG and len(self.log()) == len(self.log().source):
                raise DataError(
                    "The log holds only right answers. If the wrong ones were left out, add them with the score 0. If "
                    f"there were none, read it with {option('blank', 'missing')}."
                )
            raise DataError(
                'The responses hold only right answers and empty cells, and an empty cell means "not answered". If '
                f"empty means wrong, read them with {option('blank', 'wrong')}."
            )

    def aligned(self, items: pd.Index, extra: Sequence[Any] = ()) -> Responses:
        """With exactly these items, in this order, matched by name: exactly or else whatever the case.

        Raises
        ------
        DataError
            If an answered item is not among ``items`` and not named in ``extra``.
        """
        data = self.as_declared().carrying(extra)
        if data.reading and data.reading.numbered:
            named = _by_position(data.items, items)
            coding = data.coding and data.coding.renamed(data.items, named)
            return replace(data, items=named, reading=replace(data.reading, numbered=False), coding=coding)
        if data.items.equals(items) and not data.faults:
            return data
        found = matches([*data.items, *data.faults], items)
        found, faulty = found[: len(data.items)], found[len(data.items) :] >= 0
        if faulty.any():
            raise DataError(list(data.faults.values())[faulty.argmax()])
        absent = items.delete(found[found >= 0])
        for name, fault in data.faults.items() if len(absent) else ():
            scored = name not in data.carried or data.carried[name].isin(["0", "1", 0, 1]).any()
            if scored and (near := suggestion(name, absent)):
                raise DataError(f"{fault}{near} If the column is not an item, pass {option('extra', [name])}.")
        if data.items.equals(items):
            return data
        unknown = (found < 0) & (np.bincount(data.marks.indices, minlength=len(found)) > 0)
        if data.coding and data.coding.guessed:  # such as an age
            numbers = data.items[unknown & (data.coding.full_marks(data.items) > 1)]
            if len(numbers) and (found >= 0).any() and not any(suggestion(name, absent) for name in numbers):
                return data.aligned(items, list(numbers))
        if unknown.any():
            raise DataError(_unknown_items(data.items[unknown], items, found))
        columns = found.astype(data.marks.indices.dtype)[data.marks.indices]
        marks = sparse.csr_array((data.marks.data.copy(), columns, data.marks.indptr), (len(data), len(items)))
        marks.sort_indices()
        return replace(data, items=items, marks=marks)._renumbered(found)


def _by_position(numbered: pd.Index, items: pd.Index) -> pd.Index:
    """Columns without a header pair off with items that are numbered too."""
    if not any(list(items.astype(str)) == [str(n + start) for n in range(len(items))] for start in (0, 1)):
        raise DataError(
            f"The responses have no header, but the Q-matrix names its items ({listed(items, 3)}), so their order "
            "cannot be checked. Add a first row to the responses that names the items."
        )
    if len(numbered) != len(items):
        raise DataError(
            f"The responses have {len(numbered)} columns of scores and no header, but the Q-matrix has {len(items)} "
            f"items. Give it a row for each column or, if its rows are attributes, pass {TRANSPOSE}."
        )
    return items


def _unknown_items(unknown: pd.Index, items: pd.Index, found: np.ndarray) -> str:
    if (found < 0).all():
        return (
            f"No item in the responses ({listed(unknown, 3)}) is in the Q-matrix ({listed(items, 3)}). Items "
            "are matched by name: use the same names in both, with items across the responses and down the Q-matrix. "
            f"If the Q-matrix has a row for each attribute, read it with {TRANSPOSE}. If the responses have a row for "
            "each answer, name their columns with student=, item= and score= (--student, --item, --score)."
        )
    if len(found) >= len(items) and str(unknown[0]) in ("0", str(len(items))) and str(items[0]).isdigit():
        return (
            f"The responses have {len(found)} numbered items, and the Q-matrix {len(items)} ({listed(items, 3)}), "
            f"but not {listed(unknown, 3)}. Items are matched by name, and an array's are numbered from 0: give both "
            "the same labels, with items across the responses and down the Q-matrix."
        )
    unmatched = [*items.delete(found[found >= 0]), *(item for item in items if loosely(item) == loosely(unknown[0]))]
    return (
        f"The responses have item {listed(unknown)}, which the Q-matrix lacks."
        f"{suggestion(unknown[0], unmatched)} Add a row for it to the Q-matrix or, if it is not an item, "
        f"pass {option('extra', [str(unknown[0])])}."
    )
