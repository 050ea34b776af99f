"""Options as a message offers them: ready to paste into Python and into a shell."""

from __future__ import annotations

import re
import shlex
from typing import Any

# The flags that every file has. The Q-matrix's and the hierarchy's begin with its name.
SHARED = {"item", "sheet", "encoding", "header", "extra", "rows"}
PREFIXES = {"Q-matrix": "qmatrix-", "hierarchy": "hierarchy-"}


def option(name: str, value: str | list[str], what: str = "responses") -> str:
    """Such as ``missing=['9'] (--missing 9)``, for the reader of ``what``."""
    flag, words = _flag(name, what), value if isinstance(value, list) else [value]
    if any(re.match(r"-(?!\d*\.?\d+$)", word) for word in words):  # it would be taken for a flag
        shell = [f"{flag}={shlex.quote(word)}" for word in words]
    elif name in ("attribute", "parent"):  # these flags take one value each time
        shell = [f"{flag} {shlex.quote(word)}" for word in words]
    else:
        shell = [flag, *map(shlex.quote, words)]
    return f"{name}={value!r} ({' '.join(shell)})"


def switch(name: str, value: bool, what: str) -> str:
    """Such as ``header=False (--no-header)``."""
    flag = _flag(name, what)
    return f"{name}={value} ({flag if value else flag.replace('--', '--no-')})"


def either(name: str, values: list[Any], what: str = "responses") -> str:
    """The option with each of its likely values."""
    return " or ".join(option(name, value, what) for value in values)


def _flag(name: str, what: str) -> str:
    return f"--{PREFIXES.get(what, '') if name in SHARED else ''}{name.replace('_', '-')}"
