"""Colours and conventions that the plots and the report share. matplotlib loads on first use."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

# Blue against orange stays apart under every common kind of colour blindness.
BLUE, ORANGE, PALE, GREY, INK = "#1f6aa5", "#d9771e", "#f2f0eb", "#8a94a0", "#1c2733"
LINES = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]  # Okabe and Ito's


def mastery_colours() -> Any:
    from matplotlib.colors import LinearSegmentedColormap

    return LinearSegmentedColormap.from_list("mastery", [ORANGE, PALE, BLUE])


def axes(ax: Any, width: float, height: float, **kind: Any) -> Any:
    """The given axes, or those of a new figure of this size in inches."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(width, height), layout="constrained", subplot_kw=kind)[1]
    if "top" in ax.spines:
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def label(name: Any, limit: int = 24) -> str:
    """A name, shortened, that matplotlib will not take for mathematics."""
    text = str(name)
    return (text if len(text) <= limit else text[: limit - 1] + "\N{HORIZONTAL ELLIPSIS}").replace("$", r"\$")


def labels(names: Iterable[Any]) -> list[str]:
    """Shortened, but never so far that two look the same."""
    texts = [str(name) for name in names]
    for limit in (24, 36, 60):
        if len({label(text, limit) for text in texts}) == len(set(texts)):
            return [label(text, limit) for text in texts]
    return [label(text, len(text)) for text in texts]
