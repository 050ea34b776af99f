"""The fitted result: one kind of fit for each model."""

from probcdm.result.base import Fit
from probcdm.result.lcdm_fit import LCDMFit
from probcdm.result.live.scorer import Scorer, State
from probcdm.result.network_fit import NetworkFit
from probcdm.result.student_fit import HierCDFFit, StudentFit
from probcdm.result.tracing_fit import TracingFit
from probcdm.result.transition_fit import TransitionFit

__all__ = ["Fit", "HierCDFFit", "LCDMFit", "NetworkFit", "Scorer", "State", "StudentFit", "TracingFit", "TransitionFit"]
