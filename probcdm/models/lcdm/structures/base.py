"""What a structure is, and a user's own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probcdm.marginal.families import Families
from probcdm.models.lcdm.declared import Formula
from probcdm.program.parts import BoundPart
from probcdm.program.priors import copied
from probcdm.program.sites import Values


@dataclass(frozen=True, eq=False)
class PatternSpace:
    """Admissible patterns (C, K), the class that the items put each in (C,), and the ancestry (K, K).

    ``students`` is the size of the sample. A network also has its families.
    """

    patterns: np.ndarray
    classes: np.ndarray
    ancestors: np.ndarray
    device: torch.device
    families: Families | None = None
    students: int = 0

    def tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float64, device=self.device)

    @cached_property
    def outcomes(self) -> Tensor:
        """(C, 2K): attributes not mastered although their prerequisites are, then those mastered."""
        ready = (~self.patterns).astype(np.float32) @ self.ancestors.T == 0
        return self.tensor(np.concatenate([ready & ~self.patterns, self.patterns], axis=1))


class PopulationPart(BoundPart):
    """A structure once it is bound. With cohorts, its values and its table have a dimension for them."""

    structural = True
    borrows = False  # its cohorts shrink toward each other, by pseudo-counts

    def divide(self, cohorts: pd.Index) -> None:
        """Give each of the user's groups its own parameters."""
        if len(cohorts) > 1:
            self.priors = copied(self.priors, len(cohorts))

    def simpler(self) -> CentrePart | None:
        """The simpler structure toward which its prior is learnt, if it is."""
        return None


class CentrePart(PopulationPart):
    start: Values


def log_of(p: Tensor) -> Tensor:
    return p.clamp(min=1e-300).log()


class _DeclaredPart(PopulationPart):
    def __init__(self, formula: Formula) -> None:
        self.formula, self.priors = formula, formula.priors

    def log_table(self, values: Values) -> Tensor:
        return log_of(self.formula(values))


class Structure:
    """Base of structures. Subclass it with :meth:`priors` and :meth:`log_weights`.

    Examples
    --------
    Independent attributes, rebuilt:

    >>> import pyro.distributions as dist
    >>> class MyIndependent(Structure):
    ...     def priors(self, patterns):
    ...         return {"ease": dist.Normal(patterns.new_zeros(patterns.shape[1]), 2.0)}
    ...
    ...     def log_weights(self, values, patterns):
    ...         return patterns @ values["ease"]
    """

    @property
    def name(self) -> str:
        return type(self).__name__

    def priors(self, patterns: Tensor) -> Mapping[str, Any]:
        """For each parameter, by name: a Pyro distribution, or a function of the values before it that gives one.

        ``patterns`` (C, K) holds zeros and ones.
        """
        raise NotImplementedError(f"{type(self).__name__} must define priors(self, patterns).")

    def log_weights(self, values: Values, patterns: Tensor) -> Tensor:
        """(C,) the log-probability of each pattern, up to a constant."""
        raise NotImplementedError(f"{type(self).__name__} must define log_weights(self, values, patterns).")

    def bind(self, space: PatternSpace) -> PopulationPart:
        """The structure's part of the program."""
        patterns = space.tensor(space.patterns)

        def shares(values: Values) -> Tensor:
            return self.log_weights(values, patterns).softmax(-1)

        return _DeclaredPart(Formula(self.name, self.priors(patterns), shares, patterns[:, 0], "pattern"))


class BuiltInStructure(Structure):
    short: ClassVar[str]

    @property
    def name(self) -> str:
        return self.short
