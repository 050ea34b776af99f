"""What a fit says of some students, worked out once for the tables and the report."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from probcdm.data.labels import listed
from probcdm.data.steps import Steps
from probcdm.errors import DataError
from probcdm.progress import tracked
from probcdm.result.base import weighted_mean
from probcdm.result.tracing_fit import TracingFit
from probcdm.result.transition_fit import TransitionFit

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
        """(2, students, STEPS) as ``Curriculum.next_steps``, judged on whole percentages."""
        ready, steps = self._ready(), np.full((2, len(self.data), STEPS), -1, dtype=np.int32)
        curriculum, usual = self.fit._curriculum, self.fit._usual_mastery
        for run in tracked(self._runs(), "Next steps"):
            mastery, met = self.percent[run] / 100, self.evidence[0][run] > 0
            found = np.stack(curriculum.next_steps(mastery, ready[run], met, usual, self.high / 100, STEPS))
            steps[:, run, : found.shape[2]] = found
        return steps

    @cached_property
    def marks(self) -> tuple[np.ndarray, np.ndarray] | None:
        """With partial credit, each student's marks and how many they were out of."""
        if not (isinstance(q := self.fit.model.qmatrix, Steps) and q.marked):
            return None
        student, item, score = self.fit.model.triples(self.data)
        won, most = (np.bincount(student, own, len(self.data)).round(6) for own in (score, q.full_marks[item]))
        return won, most

    @cached_property
    def earlier(self) -> dict[str, np.ndarray]:
        """Under a model of change: whole percentages (students, attributes) at each occasion, or earlier in a log."""
        fit, data = self.fit, self.data
        if isinstance(fit, TransitionFit):
            tables = {
                str(label): fit.mastery(data, occasion=label).to_numpy()
                for label in tracked(fit.occasions, "Occasions")
            }
        elif isinstance(fit, TracingFit) and self.mastery.size <= CELLS:
            tables = {
                "At the start": fit._part_way(data, 0),
                "Halfway": fit._part_way(data, 0.5),
                "Now": self.mastery.to_numpy(),
            }
        else:
            return {}
        return {name: np.rint(100 * own).astype(np.uint8) for name, own in tables.items()}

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
        table: dict[str, Any] = {"answers": self.answers, "right": self.right}
        table |= dict(zip(["marks", "out_of"], self.marks or (), strict=False))
        table |= {"mastered": mastered}
        table |= {"unsure": asked.sum(1) - mastered - not_yet, "not_yet": not_yet, "not_assessed": (~asked).sum(1)}
        if self.fit.classifies:
            table["profile"] = np.where(self.answers == 0, "", self.fit.model.names(self.mastery.to_numpy() > 0.5))
        table["learn_next"] = names[self.next_steps[0, :, 0]]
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
        attributes are ``mastered``, ``unsure``, ``not_yet`` and ``not_assessed``; an LCDM's ``profile``, with
        a 1 where mastery is over a half;
        ``learn_next``; a ``note`` that marks a student with no answers; then any carried columns.
    """
    return Diagnosis(fit, new, cutoff).students()
