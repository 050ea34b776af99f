"""A user's rule or structure: priors, and a formula for one set of values."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from probcdm.errors import DataError
from probcdm.program.priors import declared, draw, event_shapes, mapped, renamed
from probcdm.program.sites import Values
from probcdm.runtime import isolated

TRIES = 8


class Formula:
    """It gives a probability for each element of ``like``, which are of this ``unit``, over any batch of values.

    The sites' names in the program start with ``prefix``.
    """

    def __init__(
        self,
        name: str,
        priors: Mapping[str, Any],
        formula: Callable[[Values], Tensor],
        like: Tensor,
        unit: str,
        prefix: str = "",
    ) -> None:
        own = declared(priors, like)
        self.formula, self.shapes, self.prefix = formula, event_shapes(own), prefix
        self.priors = renamed(own, prefix)
        if not own:
            raise DataError(f"{name}.priors gives no parameter. Give at least one.")
        with isolated(0, like.device), torch.no_grad():
            draws = {site: value.double() for site, value in draw(own, (TRIES,), {}).items()}
        try:
            found = torch.vmap(formula)(draws)
        except (IndexError, KeyError, RuntimeError, ValueError) as error:
            shapes = {site: tuple(shape) for site, shape in self.shapes.items()}
            raise DataError(
                f"The formula of {name} fails on parameters of the shapes {shapes}: {error}. Give each prior the "
                "shape that the formula indexes, and use tensor operations alone."
            ) from error
        if found.shape[1:] != like.shape:
            raise DataError(
                f"{name} gives the shape {tuple(found.shape[1:])}. Give one value for each {unit}: {len(like)}."
            )
        if not ((found >= 0) & (found <= 1)).all():
            raise DataError(
                f"{name} gives values that are not probabilities. Keep them from 0 to 1, as sigmoid() does."
            )

    def __call__(self, values: Values) -> Tensor:
        own = {name: values[self.prefix + name].double() for name in self.shapes}
        return mapped(self.formula, own, self.shapes).clamp(0, 1)
