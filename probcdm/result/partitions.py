"""Scoring a log that comes in many parts."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import Any

import pandas as pd

from probcdm.data import read_responses
from probcdm.data.labels import listed
from probcdm.errors import DataError
from probcdm.parallel import each
from probcdm.result.base import Fit


def _score(fit: Fit, options: dict[str, Any], part: Any) -> pd.DataFrame:
    return fit.mastery(read_responses(part, **options))


def score_parts(fit: Fit, parts: Iterable[Any], *, jobs: int | None = None, **options: Any) -> pd.DataFrame:
    """Mastery of the students in many files, each read and scored by one worker.

    Parameters
    ----------
    fit : Fit
    parts : iterable of anything that ``read_responses`` takes
        All of a student's answers must be in one part.
    jobs : int, optional
        Processes to use; see :func:`probcdm.study`.
    **options
        For ``read_responses``.

    Returns
    -------
    pandas.DataFrame
        Students by attributes, in the order of the parts.
    """
    listing = [] if isinstance(parts, str | pd.DataFrame) else list(parts)
    if not listing:
        raise DataError("parts must be a list of one or more files or tables.")
    table = pd.concat(each(partial(_score, fit, options), listing, jobs, "Scoring", fit.device))
    repeated = table.index[table.index.astype(str).duplicated()].unique()
    if len(repeated):
        raise DataError(
            f"Student {listed(repeated)} is in more than one part. Split the log by student, so that each is judged "
            "on all their answers."
        )
    return table
