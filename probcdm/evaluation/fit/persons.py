"""Students whose answers no mastery pattern explains."""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch

from probcdm.evaluation.latent import (
    NEAR_END,
    answered_rows,
    category_table,
    distinct,
    first_rows,
    listed_fit,
    success_table,
)
from probcdm.evaluation.significance import check_share
from probcdm.result import Fit


def person_fit(fit: Fit, alpha: float = 0.05) -> pd.DataFrame:
    """How unlikely each student's answers are, as when they guess, copy, or miss easy items but pass hard ones.

    The log-likelihood of the answers is standardised within each class (the statistic lz), and its lower
    tail is taken with a correction for skewness. Both are averaged over the student's posterior, which makes
    the test conservative.

    Parameters
    ----------
    fit : LCDMFit
    alpha : float
        The level for each student, not adjusted for their number.

    Returns
    -------
    pandas.DataFrame
        By student: the number of answers, lz (negative is misfit), p_value and flagged.
    """
    check_share(alpha)
    fit = listed_fit(fit, "person_fit")
    p, pieces = success_table(fit).clamp(NEAR_END, 1 - NEAR_END), []
    chances = category_table(fit, p)[0]
    logs = chances.clamp(min=1e-300).log()
    mean = (chances * logs).sum(2)
    variance, third = ((chances * (logs - mean[..., None]) ** power).sum(2).T for power in (2, 3))
    for _, right, answered, posterior in answered_rows(fit):
        seen = answered[:, first_rows(fit)].double()
        found = right.double() @ p.logit().T + answered.double() @ (1 - p).log().T
        sd = (seen @ variance).sqrt().clamp(min=1e-9)
        lz, skew = (found - seen @ mean.T) / sd, (-seen @ third / sd**3).clamp(min=1e-6)
        base = 1 - skew * lz / 2  # Wilson and Hilferty's cube root makes a gamma variable normal
        tail = torch.special.ndtr(6 / skew * (1 - base.sign() * base.abs() ** (1 / 3)) - skew / 6)
        pieces.append((torch.stack([lz, tail]) * posterior).sum(-1).T)
    answers = np.diff(fit.data.as_declared().marks.indptr)
    lz, p_value = np.where(answers > 0, torch.cat(pieces).cpu().numpy()[distinct(fit).row_of].T, np.nan)
    columns = {"answers": answers, "lz": lz, "p_value": p_value, "flagged": p_value < alpha}
    return pd.DataFrame(columns, fit.data.students.rename("student"))
