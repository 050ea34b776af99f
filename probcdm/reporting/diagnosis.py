"""What a fit says of some students, worked out once for the tables and the report."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probcdm.data.labels import listed
from probcdm.data.steps import Steps
from probcdm.errors import DataError
from probcdm.result.base import weighted_mean

STEPS = 3  # suggested to each student, at most
CELLS = 2**20  # worked on at once


class Diagnosis:
    """An attribute counts as mastered from ``cutoff`` up, and as not yet mastered from ``1 - cutoff`` down.

    Both are judged on the whole percentages that the report shows.
    """

    def __init__(self, fit: Any, new: Any = None, cutoff: float = 0.7) -> None:
        if not 0.5 <= cutoff < 1:
            raise DataError(f"cutoff must be at least 0.5 and below 1, not {cutoff!r}.")
        self.fit, self.data, self.q = fit, fit.responses(new), fit.model.qmatrix.by_item
        self.high = min(round(100 * cutoff), 99)
        self.low = min(100 - self.high, self.high - 1)
        self.degrees = fit.graded
        self.mastery = fit.mastery(self.data)
        uncertain = self.degrees and (fit.n_draws > 1 or fit.estimate.spread)
        self.sd: np.ndarray | None = fit.mastery_sd(self.data).to_numpy() if uncertain else None
        self.tallies = fit.model.tallies(self.data)
        self.answers, self.right = (own.sum(axis=1, dtype=np.int32) for own in self.tallies)

    @cached_property
    def percent(self) -> np.ndarray:
        """(students, attributes) bytes."""
        values, percent = self.mastery.to_numpy(), np.empty(self.mastery.shape, dtype=np.uint8)
        for run in self._runs():
            percent[run] = np.rint(100 * values[run])
        return percent

    @cached_property
    def means(self) -> pd.Series:
        return weighted_mean(self.mastery, self.data)

    @cached_property
    def edges(self) -> np.ndarray:
        return self.fit.model.hierarchy.indices(self.q.attributes)

    def _runs(self) -> list[slice]:
        rows = max(1, CELLS // max(self.q.shape))
        return [slice(start, start + rows) for start in range(0, len(self.data), rows)]

    @cached_property
    def evidence(self) -> tuple[np.ndarray, np.ndarray]:
        """(students, attributes): how many answers need the attribute, and how many of those were right."""
        needs = sparse.csr_array(self.q.matrix, dtype=np.int32)
        most = min(self.answers.max(), int(self.tallies[0].data.max(initial=0)) * self.q.matrix.sum(axis=0).max())
        kind = np.min_scalar_type(most)
        asked, right = np.empty((2, *self.mastery.shape), dtype=kind)
        for run in self._runs():
            asked[run], right[run] = ((own[run] @ needs).toarray() for own in self.tallies)
        return asked, right

    @cached_property
    def next_steps(self) -> np.ndarray:
        """(students, STEPS): the attributes that ``fit.recommend`` gives, judged on whole percentages; then -1."""
        ready, steps = self._ready(), np.full((len(self.data), STEPS), -1, dtype=np.int32)
        curriculum, usual = self.fit._curriculum, self.fit._usual_mastery
        for run in self._runs():
            mastery, met = self.percent[run] / 100, self.evidence[0][run] > 0
            found = curriculum.next_steps(mastery, ready[run], met, usual, self.high / 100, STEPS)[0]
            steps[run, : found.shape[1]] = found
        return steps

    def _ready(self) -> np.ndarray:
        """Only the order matters, so a large table is worked out at each student's mean rather than over draws."""
        fit = self.fit
        if fit.estimate.spread and self.data is fit.data and self.mastery.size > CELLS:
            fit = type(fit)(fit.model, fit.data, replace(fit.estimate, spread={}), fit.prior, fit.seed, fit.device)
            fit.problem = self.fit.problem
        return fit.ready(self.data).to_numpy()

    def students(self) -> pd.DataFrame:
        """See :func:`student_table`."""
        asked, names = self.evidence[0] > 0, np.array([*map(str, self.q.attributes), ""], dtype=object)
        mastered, not_yet = ((self.percent >= self.high) & asked).sum(1), ((self.percent <= self.low) & asked).sum(1)
        table, q = {"answers": self.answers, "right": self.right}, self.fit.model.qmatrix
        if isinstance(q, Steps) and q.marked:
            student, item, score = self.fit.model.triples(self.data)
            sums = {"marks": score, "out_of": q.full_marks[item]}
            table |= {name: np.bincount(student, own, len(self.data)).round(6) for name, own in sums.items()}
        table |= {"mastered": mastered}
        table |= {"unsure": asked.sum(1) - mastered - not_yet, "not_yet": not_yet, "not_assessed": (~asked).sum(1)}
        if self.fit.classifies:
            with suppress(DataError):  # too many patterns to list
                table["profile"] = np.where(self.answers == 0, "", self.fit.profiles(self.data))
        table["learn_next"] = names[self.next_steps[:, 0]]
        table["note"] = np.where(self.answers == 0, "no answers", "")
        carried = [self.data.carried.set_axis(self.mastery.index)] if len(self.data.carried.columns) else []
        return pd.concat([pd.DataFrame(table, self.mastery.index), *carried], axis=1)

    def notes(self) -> list[str]:
        """The fit's notes or, for new students, those that concern them."""
        if self.data is self.fit.data:
            return self.fit.notes()
        notes = list(self.data.notes)
        if not self.fit.converged:
            notes.append("The saved fit did not converge.")
        if len(silent := self.data.students[self.answers == 0]):
            notes.append(f"Students with no answers get the population's probabilities: {listed(silent)}.")
        if len(unused := self.q.items[self.tallies[0].sum(axis=0) == 0]):
            notes.append(f"Items that none of these students answered: {listed(unused)}.")
        return notes


def student_table(fit: Any, new: Any = None, *, cutoff: float = 0.7) -> pd.DataFrame:
    """A line about each student: the table of students.csv.

    Parameters
    ----------
    fit : Fit
    new : Responses, or anything that ``read_responses`` takes, optional
        Other students than those fitted.
    cutoff : float
        An attribute counts as mastered from here up, and as not yet mastered from ``1 - cutoff`` down.

    Returns
    -------
    pandas.DataFrame
        The number of ``answers`` and of those ``right``, with full marks; any ``marks`` and ``out_of``; how many
        attributes are ``mastered``, ``unsure``, ``not_yet`` and ``not_assessed``; an LCDM's ``profile``;
        ``learn_next``; a ``note`` that marks a student with no answers; then any carried columns.
    """
    return Diagnosis(fit, new, cutoff).students()
