"""A rule once it is bound to its items."""

from __future__ import annotations

from torch import Tensor

from probcdm.marginal.protocols import log_chances
from probcdm.models.lcdm.declared import Formula
from probcdm.program.parts import BoundPart
from probcdm.program.sites import Values

EDGE = 1e-10  # estimated probabilities keep this far from 0 and 1


class ItemPart(BoundPart):
    """Its table (P, 2, G) is of a right and a wrong answer in each group."""

    learns = False  # its prior, from the answers

    def learn(self, counts: Tensor, eases: tuple[float, float], last: bool) -> Values:
        """Hold and give a prior that suits the counts and the range of the test's ease; a weak one, unless ``last``."""
        raise NotImplementedError

    def probabilities(self, values: Values) -> Tensor:
        """(P, G) each group's chance of a right answer."""
        raise NotImplementedError

    def log_table(self, values: Values) -> Tensor:
        return log_chances(self.probabilities(values))


class DeclaredItems(ItemPart):
    def __init__(self, formula: Formula) -> None:
        self.formula, self.priors = formula, formula.priors

    def probabilities(self, values: Values) -> Tensor:
        return self.formula(values)
