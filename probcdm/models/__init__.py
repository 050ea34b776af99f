"""Models as Pyro programs, and the parts that they are declared from."""

from probcdm.models.base import Model
from probcdm.models.baselines import Baseline
from probcdm.models.groups import Groups
from probcdm.models.hiercdf import HierCDF
from probcdm.models.interactions import IRT, MF, MIRT, NCD, Interaction
from probcdm.models.lcdm import LCDM
from probcdm.models.rules import ACDM, CRUM, DINA, DINO, RRUM, LogLinearRule, Rule
from probcdm.models.structures import HigherOrder, Independent, LogLinear, Network, Saturated, Structure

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
]
