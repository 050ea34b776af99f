"""Plots of a whole class: its mastery, its patterns, and how the items treat it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from probcdm.errors import DataError
from probcdm.reporting.choosing import chosen, spread_over
from probcdm.reporting.style import BLUE, GREY, INK, ORANGE, axes, label, labels, mastery_colours

MAX_NAMED = 60  # rows or columns
MAX_ROWS = 400  # more students are averaged in bands


def plot_mastery(
    fit: Any,
    new: Any = None,
    *,
    students: Sequence[Any] | None = None,
    attributes: Sequence[Any] | None = None,
    ax: Any = None,
) -> Any:
    """A heat map of mastery, strongest student first.

    Parameters
    ----------
    fit : Fit or DataFrame
        A fit, or any table of students by attributes.
    new : Responses, or anything that ``read_responses`` takes, optional
        Other students than those fitted.
    students, attributes : sequence, optional
        Only these, in this order.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    table = fit if isinstance(fit, pd.DataFrame) else fit.mastery(new)
    values = table.to_numpy(dtype=float)
    rows, columns = chosen(students, table.index, "student"), chosen(attributes, table.columns, "attribute")
    if students is None:
        rows = np.argsort(-values[:, columns].mean(axis=1), kind="stable")
    if attributes is None and len(columns) > MAX_NAMED:
        columns = np.argsort(-values.mean(axis=0), kind="stable")
    bands = np.array_split(rows, min(len(rows), MAX_ROWS))
    shown = np.stack([values[band].mean(axis=0)[columns] for band in bands])
    n, k = len(rows), len(columns)
    ax = axes(ax, min(11, 3.4 + 0.55 * k), 2.2 + 0.2 * n if n <= MAX_NAMED else 6)
    image = ax.imshow(shown, mastery_colours(), vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    image.set_extent((-0.5, k - 0.5, n - 0.5, -0.5))
    ax.figure.colorbar(image, ax=ax, label="Mastery", shrink=0.7)
    if n <= MAX_NAMED:
        ax.set_yticks(range(n), labels(table.index[rows]), fontsize=8)
    else:
        ax.set_ylabel(f"{n:,} students" + (", strongest first" if students is None else ""))
    if k <= MAX_NAMED:
        ax.set_xticks(range(k), labels(table.columns[columns]), rotation=45, ha="right", rotation_mode="anchor")
        ax.tick_params("x", labelsize=9 if k <= 30 else 7)
    else:
        ax.set_xlabel(f"{k:,} attributes" + (", most mastered first" if attributes is None else ""))
    if n <= MAX_NAMED and k <= 12:
        asked = np.ones_like(values) if fit is table else fit.answer_counts(new).to_numpy()
        for (y, x), value in np.ndenumerate(shown):
            text = f"{value:.2f}" if asked[rows[y], columns[x]] else f"({value:.2f})"
            ax.text(x, y, text, ha="center", va="center", fontsize=7, color="white" if value > 0.85 else INK)
        if not asked[rows][:, columns].all():
            ax.set_xlabel("In brackets: no answer on the attribute", fontsize=8)
    return ax


def plot_classes(fit: Any, *, top: int = 15, group: Any = None, ax: Any = None) -> Any:
    """The share of the population in each pattern of mastery.

    Where there is no list of patterns, as under HierCDF, students are counted by how many attributes
    they have more than half mastered.

    Parameters
    ----------
    fit : Fit
    top : int
        How many patterns get a bar of their own.
    group : optional
        One of the fit's groups.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    names = fit.model.qmatrix.attributes
    try:
        shares = fit.class_probabilities(group) if fit.classifies else None
    except DataError:
        if group is not None:
            raise
        shares = None
    if shares is None:
        counts, ax = (fit.mastery().to_numpy() > 0.5).sum(axis=1), axes(ax, 6.5, 4)
        step = -(-(len(names) + 1) // 40)
        bins = np.arange(0, len(names) + step + 1, step) - 0.5
        ax.hist(counts, bins, weights=np.full(len(counts), 1 / len(counts)), color=BLUE, rwidth=0.9)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set(xlabel=f"Attributes more than half mastered, of {len(names):,}", ylabel="Share of students")
        ax.yaxis.set_major_formatter(PercentFormatter(1, 0))
        return ax
    common, k = shares.nlargest(top), len(names)
    ax = axes(ax, 5.5 + min(0.25 * k, 5), 2.2 + 0.3 * len(common))
    rest = [shares.sum() - common.sum()] if len(shares) > top else []
    bars = ax.barh(range(len(common) + len(rest)), [*common, *rest], 0.7, color=[BLUE] * len(common) + [GREY])
    ax.bar_label(bars, fmt="{:.1%}", padding=3, fontsize=9)
    # The patterns stand to the left of the bars, a dot for each attribute.
    longest = max([*common, *rest])
    places = (np.arange(k) - k) * longest * min(0.06, 1.2 / k)
    bits = fit.model.patterns[shares.index.get_indexer(common.index)]
    x, y = np.meshgrid(places, range(len(common)))
    ax.scatter(x, y, min(50, 1200 / k), np.where(bits, INK, "white").ravel(), edgecolors=GREY, linewidths=0.6)
    if rest:
        ax.text(places[-1], len(common), f"{len(shares) - top:,} others", ha="right", va="center", fontsize=9)
    ax.set_xticks(places, labels(names) if k <= MAX_NAMED else [""] * k, rotation=90, fontsize=8)
    ax.set(yticks=[], xlim=(places[0] + places[-1], 1.15 * longest), ylim=(len(bars) - 0.4, -0.6))
    ax.spines[:].set_visible(False)
    ax.set_title("Patterns of mastery" + ("" if group is None else f" in {label(group)}") + " (filled: mastered)")
    return ax


def _chances(fit: Any, columns: np.ndarray) -> tuple[list[np.ndarray], tuple[str, str]]:
    """For each item its chances of a right answer, weakest students first, and names for the two ends."""
    items = fit.model.qmatrix.by_item.items[columns]
    if fit.classifies and fit.model.qmatrix is fit.model.qmatrix.by_item:
        table = fit.item_parameters("probability")
        groups = {item: own.sort_values("term")["estimate"].to_numpy() for item, own in table.groupby("item")}
        return [groups[item] for item in items], ("None of its attributes", "All of its attributes")
    students = fit.data.students[spread_over(len(fit.data), 100)]
    pairs = pd.MultiIndex.from_product([items, students], names=["item", "student"]).to_frame(index=False)
    ends = np.quantile(
        fit.predict(pairs).to_numpy().reshape(len(items), -1) / fit.model.qmatrix.full_marks[columns, None],
        [0.1, 0.9],
        axis=1,
    )
    return list(ends.T), ("Weak student (10th percentile)", "Strong student (90th)")


def plot_items(fit: Any, *, items: Sequence[Any] | None = None, ax: Any = None) -> Any:
    """Each item's chance of a right answer with and without mastery. A long line marks a telling item.

    Parameters
    ----------
    fit : Fit
    items : sequence, optional
        Only these, in this order.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    columns = chosen(items, fit.model.qmatrix.by_item.items, "item")
    chances, (weak, strong) = _chances(fit, columns)
    n, named = len(columns), len(columns) <= MAX_NAMED
    low, high = (np.array([own[end] for own in chances]) for end in (0, -1))
    y = np.arange(n) if named or items is not None else np.argsort(np.argsort(-(low + high)))
    ax, size = axes(ax, 7, 1.6 + 0.21 * n if named else 6), 30 if named else 5
    ax.hlines(y, low, high, GREY, linewidth=1 if named else 0.2, zorder=1)
    ax.scatter(low, y, size, ORANGE, marker="s", label=weak)
    between = [(p, row) for row, own in zip(y, chances, strict=True) for p in own[1:-1]]
    if between and named:
        ax.scatter(*zip(*between, strict=True), size, INK, marker="|", label="Some")
    ax.scatter(high, y, size, BLUE, label=strong)
    if named:
        ax.set_yticks(y, labels(fit.model.qmatrix.by_item.items[columns]), fontsize=8)
    else:
        ax.set_ylabel(f"{n:,} items" + (", easiest first" if items is None else ""))
    scale = "Chance of a right answer" if (fit.model.qmatrix.full_marks == 1).all() else "Expected share of full marks"
    ax.set(xlim=(-0.02, 1.02), ylim=(n + 0.01 * n - 0.4, -0.6 - 0.01 * n), xlabel=scale)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, markerscale=(30 / size) ** 0.5)
    return ax
