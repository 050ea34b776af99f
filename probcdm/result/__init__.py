"""Fitting, the fitted result, its storage, and simulation."""

from probcdm.result.base import Fit
from probcdm.result.fitting import fit
from probcdm.result.lcdm_fit import LCDMFit
from probcdm.result.network_fit import NetworkFit
from probcdm.result.simulation import Simulation, simulate
from probcdm.result.storage import load
from probcdm.result.student_fit import HierCDFFit, StudentFit

__all__ = ["Fit", "HierCDFFit", "LCDMFit", "NetworkFit", "Simulation", "StudentFit", "fit", "load", "simulate"]
