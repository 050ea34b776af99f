"""Cognitive diagnosis: who has mastered what, and how sure that is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from probcdm._version import __version__
from probcdm.errors import ConvergenceWarning, DataError, DataWarning

# Names load on first use, so that reading a file or asking for --help does not import torch.
_HOMES = {
    "probcdm.data": ["Hierarchy", "QMatrix", "Responses", "read_hierarchy", "read_qmatrix", "read_responses"],
    "probcdm.models": ["LCDM", "Baseline", "HierCDF", "Tracing", "Transition"],
    "probcdm.result": ["Fit"],
    "probcdm.choosing": ["default_model"],
    "probcdm.fitting": ["fit", "load"],
    "probcdm.simulation": ["simulate"],
    "probcdm.adaptive": ["AdaptiveTest", "assemble"],
    "probcdm.planning": ["plan"],
    "probcdm.result.partitions": ["score_parts"],
    "probcdm.parallel": ["study"],
}
_MODULES = {"datasets": "probcdm.data.datasets"} | {
    name: f"probcdm.{name}" for name in ("evaluation", "inference", "models", "reporting")
}

__all__ = ["ConvergenceWarning", "DataError", "DataWarning"]
__all__ += [*_MODULES, *(name for names in _HOMES.values() for name in names)]

if TYPE_CHECKING:
    from probcdm import evaluation, inference, models, reporting
    from probcdm.adaptive import AdaptiveTest, assemble
    from probcdm.choosing import default_model
    from probcdm.data import (
        Hierarchy,
        QMatrix,
        Responses,
        datasets,
        read_hierarchy,
        read_qmatrix,
        read_responses,
    )
    from probcdm.fitting import fit, load
    from probcdm.models import LCDM, Baseline, HierCDF, Tracing, Transition
    from probcdm.parallel import study
    from probcdm.planning import plan
    from probcdm.result import Fit
    from probcdm.result.partitions import score_parts
    from probcdm.simulation import simulate


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(_MODULES[name])
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(home), name)
    raise AttributeError(f"module 'probcdm' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
