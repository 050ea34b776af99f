"""What every model offers, and how a short name becomes a part."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch

from probcdm.data import Hierarchy, QMatrix, Responses, read_responses
from probcdm.data.labels import listed, suggestion
from probcdm.errors import DataError

T = TypeVar("T")
SYNONYMS = {"gdina": "lcdm", "llm": "crum", "neuralcd": "ncd", "2pl": "irt"}


def resolve(given: Any, base: type[T], known: Mapping[str, Any], argument: str) -> T:
    """The part that ``given`` is or names."""
    if isinstance(given, str):
        plain = re.sub(r"[\W_]", "", given.lower())
        for name, kind in known.items():
            if name.replace("-", "") == SYNONYMS.get(plain, plain):
                return kind()
    if isinstance(given, type) and issubclass(given, base):
        return given()
    if isinstance(given, base):
        return given
    raise DataError(
        f"{argument} must be one of {listed(known, 9)} or a probcdm.models.{base.__name__}, not {given!r}."
        + suggestion(given, known)
    )


class Model:
    """A declaration: a Q-matrix, a hierarchy and parts. It holds no data and no estimates."""

    qmatrix: QMatrix
    hierarchy: Hierarchy
    _last: tuple[Any, torch.device, Any] | None = None

    def bind(self, data: Responses, device: str | torch.device = "cpu") -> Any:
        """The problem that engines solve: this model on answers that are aligned with its Q-matrix."""
        raise NotImplementedError

    @property
    def default_engine(self) -> str:
        raise NotImplementedError

    def arguments(self) -> dict[str, Any]:
        """The arguments, besides the Q-matrix, that declare this model again."""
        raise NotImplementedError

    def priors(self) -> dict[str, Any]:
        """The Pyro distribution of each latent site of the program, by name."""
        items = self.qmatrix.items
        nobody = Responses.from_marks(pd.Index([0]), items, np.zeros((1, len(items)), dtype=np.int8))
        return dict(self.bind(nobody).priors)

    def program(self, data: Any, device: str | torch.device = "cpu") -> Any:
        """The Pyro program, for use with stock ``pyro.infer`` and ``pyro.poutine``.

        Parameters
        ----------
        data : Responses, or anything that ``read_responses`` takes
        device : str or torch.device
        """
        device = torch.device(device)
        last = self._last
        if last is None or last[0] is not data or last[1] != device:
            last = data, device, self.bind(read_responses(data).aligned(self.qmatrix.items), device)
            self._last = last if isinstance(data, Responses) else None  # a table could change in place
        return last[2].program()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_last": None}
