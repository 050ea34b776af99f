"""Models as Pyro programs, and the parts that they are declared from."""

from probcdm.models.base import Model
from probcdm.models.hiercdf.baselines import Baseline
from probcdm.models.hiercdf.interactions import IRT, MF, MIRT, NCD, Interaction
from probcdm.models.hiercdf.model import HierCDF
from probcdm.models.lcdm.items.groups import Groups
from probcdm.models.lcdm.items.rules import ACDM, CRUM, DINA, DINO, RRUM, LogLinearRule, Rule
from probcdm.models.lcdm.model import LCDM
from probcdm.models.lcdm.structures import (
    ExpertNetwork,
    HigherOrder,
    Independent,
    LogLinear,
    Network,
    Saturated,
    Structure,
)
from probcdm.models.temporal.tracing.model import Tracing
from probcdm.models.temporal.transition.model import Transition

__all__ = [
    "ACDM",
    "CRUM",
    "DINA",
    "DINO",
    "IRT",
    "LCDM",
    "MF",
    "MIRT",
    "NCD",
    "RRUM",
    "Baseline",
    "ExpertNetwork",
    "Groups",
    "HierCDF",
    "HigherOrder",
    "Independent",
    "Interaction",
    "LogLinear",
    "LogLinearRule",
    "Model",
    "Network",
    "Rule",
    "Saturated",
    "Structure",
    "Tracing",
    "Transition",
]
