"""Plots for a paper: prevalence by group, DIF, and Q-matrix validation."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from probcdm.errors import DataError
from probcdm.evaluation import QValidation
from probcdm.reporting.choosing import chosen
from probcdm.reporting.style import BLUE, GREY, LINES, ORANGE, axes, label, labels
from probcdm.result import LCDMFit

MOST_ROWS = 60


def _rows(ax: Any, names: Any, height: float = 0.25) -> Any:
    """Axes with a row for each name, from the top."""
    ax = axes(ax, 6.5, 1.3 + height * len(names))
    ax.set_yticks(np.arange(len(names)), labels(names))
    ax.set_ylim(len(names) - 0.5, -0.5)
    return ax


def plot_prevalence(fit: Any, by: Any = None, *, attributes: Any = None, ax: Any = None) -> Any:
    """The share that has mastered each attribute, with its 95% interval.

    Up to six groups stand side by side. More, such as schools, are ranked on the first attribute that is shown.

    Parameters
    ----------
    fit : LCDMFit
    by : str, Series or sequence, optional
        As for ``fit.prevalence``.
    attributes : str or sequence, optional
        By default the first 60.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    from matplotlib.ticker import PercentFormatter

    if not isinstance(fit, LCDMFit):
        raise DataError("plot_prevalence takes a fit of an LCDM. For a Transition, use plot_growth.")
    names = fit.model.qmatrix.attributes
    names, table = names[chosen(attributes, names, "attribute")][:MOST_ROWS], fit.prevalence(by)
    groups = {"": table} if by is None else {g: table.loc[g] for g in table.index.unique("group")}
    if len(groups) > len(LINES):
        ranked = table.xs(names[0], level="attribute").sort_values("estimate", ascending=False)
        ax = _rows(ax, ranked.index) if len(ranked) <= MOST_ROWS else axes(ax, 6.5, 7)
        if len(ranked) > MOST_ROWS:
            ax.set(yticks=[], ylim=(len(ranked), -1), ylabel=f"{len(ranked):,} groups")
        ax.set_title(label(names[0]))
        groups, names = {"": ranked}, ranked.index
    else:
        ax = _rows(ax, names, 0.15 + 0.15 * len(groups))
    for g, (group, own) in enumerate(groups.items()):
        own, y = own.loc[names], np.arange(len(names)) + 0.7 * ((g + 0.5) / len(groups) - 0.5)
        ax.hlines(y, own["low"], own["high"], LINES[g], linewidth=1)
        ax.plot(
            own["estimate"],
            y,
            "os^Dv*"[g],
            color=LINES[g],
            markersize=5 if len(y) <= MOST_ROWS else 2,
            label=label(group),
        )
        for note, x, at in zip(own["note"], own["estimate"], y, strict=True):
            if note and len(y) <= MOST_ROWS:
                ax.annotate(note, (x, at), (6, 3), textcoords="offset points", color=GREY, fontsize=8)
    if len(groups) > 1:
        ax.legend(
            title=label(by) if isinstance(by, str) else None, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False
        )
    ax.set(xlim=(0, 1), xlabel="Share mastered, with 95% interval")
    ax.xaxis.set_major_formatter(PercentFormatter(1, 0))
    return ax


def plot_dif(table: pd.DataFrame, *, ax: Any = None) -> Any:
    """Each item's gap between equally skilled students of different groups. Of over 60 items, the most significant.

    Parameters
    ----------
    table : DataFrame
        What ``evaluation.dif`` gives.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(table, pd.DataFrame) or not {"effect", "flagged", "favours"} <= set(table):
        raise DataError("plot_dif takes the table of evaluation.dif(fit, groups).")
    shown = table.dropna(subset="effect").sort_values("p_value").head(MOST_ROWS).sort_values("effect", ascending=False)
    ax = _rows(ax, shown.index, 0.2)
    ax.barh(np.arange(len(shown)), shown["effect"], 0.7, color=np.where(shown["flagged"], ORANGE, GREY))
    for y in np.flatnonzero(shown["flagged"]):
        row = shown.iloc[y]
        words = "crossing" if row.get("kind") == "crossing" else f"favours {label(row['favours'], 14)}"
        ax.annotate(words, (max(row["effect"], 0), y), (4, 0), textcoords="offset points", va="center", fontsize=8)
    ax.axvline(0, color=GREY, linewidth=1)
    ax.margins(x=0.25)
    title = f"{table['flagged'].sum()} of {len(table)} items flagged"
    ax.set(
        xlabel="Gap in expected score at equal skill", title=title + f"; {len(shown)} shown" * (len(shown) < len(table))
    )
    return ax


def plot_validation(validation: QValidation, item: Any = None, *, ax: Any = None) -> Any:
    """The suggested Q-matrix with its changes; or one item's mesa plot, of the best PVAF for each number of attributes.

    Parameters
    ----------
    validation : QValidation
    item : optional
        With partial credit, a pair of item and step.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(validation, QValidation):
        raise DataError("plot_validation takes the result of evaluation.validate_qmatrix(fit).")
    rows, suggested = validation.pvaf.index, validation.suggested.iloc[:, -len(validation.pvaf.columns[0]) :]
    declared = suggested.to_numpy(dtype=bool, copy=True)
    for j, (_, change) in zip(rows.get_indexer(validation.changes.index), validation.changes.iterrows(), strict=True):
        declared[j] ^= suggested.columns.isin(change["add"] + change["remove"])
    names = pd.Index([" ".join(map(str, row)).strip() for row in rows]) if rows.nlevels > 1 else rows
    if item is not None:
        j = chosen(" ".join(map(str, item)) if isinstance(item, tuple) else item, names, "item")[0]
        return _mesa(axes(ax, 5.5, 3.8), validation.pvaf.iloc[j], declared[j], suggested.to_numpy()[j], names[j])
    now = suggested.to_numpy(dtype=bool)
    shown = np.sort(np.argsort((now == declared).all(axis=1), kind="stable")[:MOST_ROWS])
    ax = _rows(ax, names[shown], 0.2)
    kinds = [
        ("Kept", now & declared, "o", GREY),
        ("Add", now & ~declared, "P", BLUE),
        ("Remove", declared & ~now, "X", ORANGE),
    ]
    for name, cells, marker, colour in kinds:
        ax.plot(*cells[shown].nonzero()[::-1], marker, color=colour, markersize=8, label=name)
    ax.set_xticks(np.arange(now.shape[1]), labels(suggested.columns), rotation=30, ha="right")
    ax.set_xlim(-0.5, now.shape[1] - 0.5)
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax


def _mesa(ax: Any, pvaf: pd.Series, declared: np.ndarray, suggested: np.ndarray, name: Any) -> Any:
    marked = {"Declared": "".join(map(str, declared.astype(int))), "Suggested": "".join(map(str, suggested))}
    best = pvaf.fillna(0).groupby(pvaf.index.str.count("1")).idxmax()
    shown = pvaf[list(dict.fromkeys([*best, *marked.values()]))].sort_values()
    ax.plot(shown.index, shown, "o-", color=GREY)
    for (role, row), marker, colour in zip(marked.items(), "sD", (ORANGE, BLUE), strict=True):
        ax.plot([row], [shown[row]], marker, markersize=12, markerfacecolor="none", color=colour, label=role)
    ax.tick_params("x", rotation=45 * (len(declared) > 5))
    ax.set(ylim=(0, 1.06), xlabel="Row of the Q-matrix", ylabel="PVAF", title=label(name))
    ax.legend(loc="lower right", frameon=False)
    return ax
