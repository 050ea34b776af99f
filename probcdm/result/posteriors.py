"""Any students' posteriors under an LCDM's draws, whichever way their patterns are summed out."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from torch import Tensor

from probcdm.data import Responses
from probcdm.data.labels import as_labels, positions
from probcdm.marginal.protocols import Posterior, Roster, Tables
from probcdm.models.lcdm.problem import BoundDesign
from probcdm.progress import tracked

MAX_WORK = 3e8  # draws times students times classes; beyond it the draws are thinned evenly
MIN_DRAWS = 50
BLOCK = 2**22  # cells of a table with a row for each student


def every(n_draws: int, work: float) -> int:
    """Scoring takes every so-manyth draw, given the cells of work for each."""
    return -(-n_draws // max(MIN_DRAWS, int(MAX_WORK / max(work, 1))))


def runs(n_students: int, width: int) -> list[np.ndarray]:
    """Students in runs for which a table of this width is small."""
    return np.array_split(np.arange(n_students), min(n_students, 1 + n_students * width // BLOCK))


def cohorts_of(problem: BoundDesign, data: Responses) -> np.ndarray:
    """Each student's cohort, or -1 for one whose group the fit does not know."""
    fitted = problem.data.groups
    labels = data.groups if data.groups is not None or fitted is None else data.carried.get(fitted.name)
    if fitted is None or labels is None:
        return np.full(len(data), -1)
    return positions(as_labels(labels).astype(str), problem.cohorts)


def by_student(
    problem: BoundDesign, tables: Tables, data: Responses, ask: Callable[[Posterior], Tensor], width: int = 0
) -> np.ndarray:
    """(students, ...) what ``ask`` gives of their posterior, for which it holds ``width`` numbers for each.

    A student whose group the fit does not know is taken to be from all groups together.
    """
    cohorts, result = cohorts_of(problem, data), None
    for cohort in tracked(np.unique(cohorts), "Groups"):
        members = np.flatnonzero(cohorts == cohort)
        own = tables if cohort < 0 else Tables(tables.answers, tables.population[:, cohort : cohort + 1])
        shares = tables.answers.new_tensor(problem.cohort_shares if cohort < 0 else [1])
        for run in runs(len(members), width):
            marginaliser, everyone = problem.marginaliser, len(run) == len(data)
            if not (everyone and data is problem.data and len(problem.cohorts) == 1):
                marginaliser = marginaliser.on(Roster.alike(data.marks if everyone else data.marks[members[run]]))
            found = ask(marginaliser.posterior(own, shares)).cpu().numpy()
            if everyone:
                return found
            result = np.empty((len(data), *found.shape[1:]), found.dtype) if result is None else result
            result[members[run]] = found
    assert result is not None
    return result
