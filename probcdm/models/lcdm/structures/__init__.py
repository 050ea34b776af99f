"""How attribute patterns are distributed in the population."""

from probcdm.models.lcdm.structures.base import BuiltInStructure, Structure
from probcdm.models.lcdm.structures.conjugate import Independent, Saturated
from probcdm.models.lcdm.structures.expert import ExpertNetwork
from probcdm.models.lcdm.structures.network import Network
from probcdm.models.lcdm.structures.scored import HigherOrder, LogLinear

STRUCTURES: dict[str, type[BuiltInStructure]] = {
    structure.short: structure for structure in (Saturated, Independent, LogLinear, HigherOrder, Network)
}

__all__ = [
    "STRUCTURES",
    "ExpertNetwork",
    "HigherOrder",
    "Independent",
    "LogLinear",
    "Network",
    "Saturated",
    "Structure",
]
