"""Engines. Each sees a problem through the protocols here, and never a concrete model."""

from typing import Any

from probcdm.inference.em import EM
from probcdm.inference.gibbs import Gibbs
from probcdm.inference.map import MAP
from probcdm.inference.nuts import NUTS
from probcdm.inference.protocols import Engine, Estimate, LatentClassProblem, Problem, StudentProblem, Unsuited
from probcdm.inference.pso import PSOEM
from probcdm.inference.published import PublishedPSOEM
from probcdm.inference.quasi_newton import QuasiNewton
from probcdm.inference.svi import SVI

ENGINES: dict[str, Any] = {
    "em": EM,
    "pso-em": PSOEM,
    "map": MAP,
    "svi": SVI,
    "nuts": NUTS,
    "gibbs": Gibbs,
    "quasi-newton": QuasiNewton,
}

__all__ = [
    "EM", "ENGINES", "MAP", "NUTS", "PSOEM", "SVI", "Engine", "Estimate", "Gibbs", "LatentClassProblem", "Problem",
    "PublishedPSOEM", "QuasiNewton", "StudentProblem", "Unsuited",
]  # fmt: skip
