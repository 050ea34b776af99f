"""Maximum-likelihood fits of a related model, or to other answers, that start where a fit is."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd
import torch

from probcdm.data import Responses
from probcdm.errors import ConvergenceWarning
from probcdm.evaluation.latent import (
    class_of,
    pattern_shares,
    success_table,
)
from probcdm.inference import EM
from probcdm.marginal.patterns import pattern_names
from probcdm.marginal.protocols import Tables
from probcdm.models import LCDM
from probcdm.models.lcdm.model import LCDMProblem
from probcdm.program.sites import Values
from probcdm.result import LCDMFit
from probcdm.runtime import isolated

SPREAD = 0.03  # of the students start evenly over all patterns: EM cannot leave a share of zero


def redeclared(model: LCDM, **changes: Any) -> LCDM:
    return LCDM(model.qmatrix, **(model.arguments() | changes))


def _nearest(model: LCDM, patterns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of the model's patterns next below and next above each of these; equal if it has it."""
    known, ancestors = pd.Index(pattern_names(model.patterns)), model.ancestors.astype(np.float32)
    own = known.get_indexer(pattern_names(patterns))
    if (own >= 0).all():
        return own, own
    lower, upper = patterns & (~patterns @ ancestors.T == 0), patterns | (patterns @ ancestors > 0)
    return known.get_indexer(pattern_names(lower)), known.get_indexer(pattern_names(upper))


@torch.no_grad()
def start_from(fit: LCDMFit, problem: LCDMProblem) -> Values:
    """Parameters of a problem on the same items and attributes that come close to the fit's probabilities."""
    lower, upper = (torch.as_tensor(x, device=fit.device) for x in _nearest(fit.model, problem.model.patterns))
    success, classes = success_table(fit), class_of(fit)
    success = (success[classes[lower]] + success[classes[upper]]) / 2
    shares = pattern_shares(fit)[lower] * (lower == upper)
    students = problem.n_students * ((1 - SPREAD) * shares + SPREAD / len(shares))
    group = torch.as_tensor(problem.model.local_groups + problem.model.starts, device=fit.device).flatten()
    answers = [
        group.bincount((students[:, None] * p).flatten(), problem.model.n_groups) for p in (success, 1 - success)
    ]
    return problem.fitted_to(Tables(torch.stack(answers)[None], students.repeat(1, len(problem.cohorts), 1)))


def refit(fit: LCDMFit, model: LCDM, data: Responses | None = None, tolerance: float = 1e-3) -> LCDMFit:
    """The maximum that EM reaches from the fit's probabilities, on its own answers unless others are given."""
    data = fit.data if data is None else data
    with isolated(0, fit.device):
        problem = model.bind(data, fit.device)
        estimate = EM(tolerance=tolerance, start=start_from(fit, problem)).run(problem, False)
    if not estimate.converged:
        warnings.warn(
            f"A refit of {model!r} did not converge; the statistic is rough.", ConvergenceWarning, stacklevel=2
        )
    found = LCDMFit(model, data, estimate, False, fit.seed, fit.device)
    found.problem = problem
    return found
