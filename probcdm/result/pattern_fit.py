"""What the fits of an LCDM and of a Transition share."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from probcdm.data import Responses
from probcdm.data.labels import listed, positions
from probcdm.errors import DataError
from probcdm.marginal.protocols import Tables
from probcdm.models.lcdm.design import Design
from probcdm.models.lcdm.problem import BoundDesign
from probcdm.result import posteriors
from probcdm.result.base import Fit
from probcdm.runtime import cached


class PatternFit(Fit):
    """A fit in which each student has a pattern of attributes, which is summed out of tables."""

    classifies = True
    model: Design
    problem: BoundDesign

    @cached
    def mean_tables(self) -> Tables:
        """As one draw: the probabilities of answers and of the population that the fit reports."""
        raise NotImplementedError

    @cached
    def log_likelihood(self) -> float:
        """At the reported probabilities of the items and the population. It never includes the prior."""
        self._require_whole("a likelihood")
        if not len(self.data):
            return 0.0
        return float(self.problem.marginaliser.expect(self.mean_tables)[0]) / self.problem.worth

    @property
    def weights(self) -> np.ndarray:
        return self.problem.weights / self.problem.worth

    @property
    def _scoring_work(self) -> float:
        """The cells that scoring the fitted students takes for one draw."""
        raise NotImplementedError

    @property
    def _every(self) -> int:
        """Students are scored by every so-manyth draw."""
        origin = self.data.origin
        return posteriors.every(self.n_draws, self._scoring_work) if origin is None else origin.every

    def _kept_of_sample(self) -> dict[str, Any]:
        shares = dict(zip(self.problem.cohorts, self.problem.cohort_shares.tolist(), strict=True))
        return {"groups": shares, "every": self._every}

    def _cohort_weights(self, group: Any) -> np.ndarray:
        """(cohorts,) one group alone, or all by their sizes."""
        if group is None:
            return self.problem.cohort_shares
        (cohort,) = positions([group], self.problem.cohorts)
        if cohort < 0:
            known = "none" if self.data.groups is None else listed(self.problem.cohorts)
            raise DataError(f"The fit has no group {group!r}; it has {known}.")
        return np.eye(1, self.problem.n_cohorts, cohort)[0]

    @cached
    def _patterns(self) -> pd.Index:
        return pd.Index(self.model.names(self.model.patterns), name="pattern")

    def _profiles(self, patterns: np.ndarray, data: Responses) -> pd.Series:
        profiles = pd.Series(self.model.names(patterns), data.students.rename("student"), name="pattern")
        profiles.attrs["attributes"] = self.model.qmatrix.declared_attributes.tolist()
        return profiles
