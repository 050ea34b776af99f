"""Plots of how a class changed."""

from __future__ import annotations

from typing import Any

import numpy as np

from probcdm.errors import DataError
from probcdm.reporting.style import LINES, axes, label, labels
from probcdm.result.transition_fit import CONFOUNDED, UNMEASURED, TransitionFit


def plot_growth(fit: Any, *, group: Any = None, ax: Any = None) -> Any:
    """The share that holds each attribute at each occasion, with its 95% interval.

    A line joins two occasions only where common items link them.

    Parameters
    ----------
    fit : TransitionFit
    group : optional
        One of the fit's groups.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    from matplotlib.ticker import PercentFormatter

    if not isinstance(fit, TransitionFit):
        raise DataError("plot_growth compares occasions, so it takes a fit of pc.Transition.")
    prevalence, growth, attributes = fit.prevalence(group=group), fit.growth(group=group), fit.model.qmatrix.attributes
    ax, places = axes(ax, 6.5, 4), np.arange(len(fit.occasions))
    for k, name in enumerate(attributes):
        own, doubts = prevalence.xs(name, level="attribute"), growth.xs(name, level="attribute")["note"]
        x, y = places + 0.2 * ((k + 0.5) / len(attributes) - 0.5), own["estimate"].where(own["note"] != UNMEASURED)
        colour, marker = LINES[k % len(LINES)], "os^D"[k // len(LINES) % 4]
        ax.vlines(x, own["low"], own["high"], colour, linewidth=1)
        ax.plot(x, y, marker, color=colour, label=label(name))
        for t in np.flatnonzero(~doubts.iloc[: len(places) - 1].isin([CONFOUNDED, UNMEASURED])):
            ax.plot(x[t : t + 2], y.iloc[t : t + 2], color=colour)
    ax.set_xticks(places, labels(fit.occasions))
    ax.set(ylim=(0, 1), xlabel="Occasion", ylabel="Share mastered", title="" if group is None else label(group))
    ax.yaxis.set_major_formatter(PercentFormatter(1, 0))
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
    return ax
