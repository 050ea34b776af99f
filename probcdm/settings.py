"""Checks of the settings of parts and engines. A setting acts, or is refused."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from probcdm.errors import DataError


class Kind(NamedTuple):
    words: str
    holds: Callable[[Any], bool]

    def require(self, name: str, value: Any) -> None:
        if not self.holds(value):
            raise DataError(f"{name} must be {self.words}, not {value!r}.")


def at_least(least: int) -> Kind:
    return Kind(f"a whole number of {least} or more", lambda x: isinstance(x, Integral) and int(x) >= least)


def _number(words: str, holds: Callable[[Any], bool]) -> Kind:
    return Kind(words, lambda x: isinstance(x, Real) and holds(x))


COUNT = at_least(1)
POSITIVE = _number("a number above 0", lambda x: 0 < x < math.inf)
NOT_NEGATIVE = _number("a number of 0 or more", lambda x: 0 <= x < math.inf)
ABOVE_ONE = _number("a number above 1", lambda x: x > 1)
SHARE = _number("from 0 to 1", lambda x: 0 <= x <= 1)
PROBABILITY = _number("between 0 and 1", lambda x: 0 < x < 1)
FLAG = Kind("True or False", lambda x: isinstance(x, Integral | np.bool_) and x in (0, 1))


def changed(owner: Any, *names: str) -> list[str]:
    """Those of a dataclass's settings that differ from their defaults."""
    return [name for name in names if getattr(owner, name) != getattr(type(owner), name)]


def check(owner: Any, **kinds: Kind) -> None:
    """Refuse an impossible setting of a dataclass. One whose default is None may be None."""
    for name, kind in kinds.items():
        value = getattr(owner, name)
        if value is not None or getattr(type(owner), name) is not None:
            kind.require(f"{type(owner).__name__}'s {name}", value)
