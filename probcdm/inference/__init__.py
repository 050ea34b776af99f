"""Engines. Each sees a problem through the protocols here, and never a concrete model."""

from collections.abc import Callable

from probcdm.inference.em.engine import EM
from probcdm.inference.em.gibbs import Gibbs
from probcdm.inference.em.pso import PSOEM
from probcdm.inference.em.published import PublishedPSOEM
from probcdm.inference.gradient.map import MAP
from probcdm.inference.gradient.nuts import NUTS
from probcdm.inference.gradient.quasi_newton import QuasiNewton
from probcdm.inference.gradient.svi import SVI
from probcdm.inference.protocols import (
    CheckedEngine,
    Engine,
    Estimate,
    FilteredProblem,
    LatentClassProblem,
    Problem,
    StudentProblem,
    Unsuited,
)

ENGINES: dict[str, Callable[[], CheckedEngine]] = {
    "em": EM,
    "pso-em": PSOEM,
    "map": MAP,
    "svi": SVI,
    "nuts": NUTS,
    "gibbs": Gibbs,
    "quasi-newton": QuasiNewton,
}

__all__ = [
    "EM", "ENGINES", "MAP", "NUTS", "PSOEM", "SVI", "Engine", "Estimate", "FilteredProblem", "Gibbs",
    "LatentClassProblem", "Problem", "PublishedPSOEM", "QuasiNewton", "StudentProblem", "Unsuited",
]  # fmt: skip
