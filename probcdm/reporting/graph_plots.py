"""The two halves of the HierCDF paper's Figure 6: the cognitive graph, and one student's radar."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from probcdm.data import Hierarchy
from probcdm.data.drawing import MAX_BOXES
from probcdm.data.layout import layered
from probcdm.errors import DataError
from probcdm.reporting.choosing import chosen, spread_over
from probcdm.reporting.style import BLUE, GREY, INK, LINES, ORANGE, PALE, axes, label, labels, mastery_colours
from probcdm.result.base import weighted_mean

MAX_SPOKES = 12


def attribute_graph(model: Any) -> nx.DiGraph:
    """The hierarchy over all of the Q-matrix's attributes, under the Q-matrix's names."""
    names, graph = model.qmatrix.attributes, nx.DiGraph()
    graph.add_nodes_from(names.tolist())
    graph.add_edges_from(names.to_numpy(dtype=object)[model.hierarchy.indices(names)].tolist())
    return graph


def plot_hierarchy(
    fit: Any, student: Any = None, new: Any = None, *, around: Any = None, steps: int = 2, ax: Any = None
) -> Any:
    """The prerequisite graph from left to right, with nodes coloured by mastery.

    Under HierCDF an edge is darker and thicker the more its child depends on its parent.

    Parameters
    ----------
    fit : Fit or Hierarchy
    student : optional
        One student. By default nodes show the class's mean, and edges the mean of up to 1,000 students.
    new : Responses, or anything that ``read_responses`` takes, optional
        Other students than those fitted.
    around : optional
        Draw only this attribute and those within ``steps`` edges before or after it.
    steps : int
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    bare = isinstance(fit, Hierarchy)
    graph = fit.to_networkx() if bare else attribute_graph(fit.model)
    if not len(graph):
        raise DataError("This hierarchy is empty, so there is nothing to draw.")
    if around is not None:
        centre = list(graph)[chosen(around, pd.Index(list(graph)), "attribute")[0]]
        near = {node for way in (graph, graph.reverse()) for node in nx.ego_graph(way, centre, steps)}
        graph.remove_nodes_from(set(graph) - near)
    places = {node: (x, -y) for node, (x, y) in layered(graph).items()}
    (columns, rows), named = np.ptp(list(places.values()), axis=0) + 1, len(graph) <= MAX_BOXES
    ax = axes(ax, float(np.clip(2 + 1.7 * columns, 5, 13)), float(np.clip(2 + 0.7 * rows, 3, 7 + 5 * named)))
    size, mastery, strength = 500 if named else 22, None, None
    if not bare:
        data = fit.responses(new)
        who = chosen(student, data.students, "student")
        mastery = fit.mean_mastery(data) if student is None else fit.mastery(data).iloc[who].mean()
        if fit.graded and graph.number_of_edges():
            some = data.students[who[spread_over(len(who), 1000)]]
            strength = fit.dependence(data, students=some).mean().loc[list(graph.edges)].to_numpy()
        ax.set_title("Mean mastery of the class" if student is None else f"Mastery of student {label(student)}")
    _edges(ax, graph, places, strength, size, named)
    colours: dict[str, Any] = {"c": PALE}
    if mastery is not None:
        colours = {"c": mastery.loc[list(places)], "cmap": mastery_colours(), "vmin": 0, "vmax": 1}
    dots = ax.scatter(*np.array(list(places.values())).T, size, edgecolors=GREY, linewidths=0.5, zorder=3, **colours)
    if mastery is not None:
        ax.figure.colorbar(dots, ax=ax, label="Mastery", shrink=0.7, pad=0.02)
    for node, place in places.items() if named else ():
        ax.annotate(label(node), place, (0, -14), textcoords="offset points", ha="center", va="top", fontsize=8)
        if mastery is not None:
            ink = "white" if mastery[node] > 0.85 else INK
            ax.text(*place, f"{mastery[node]:.2f}", ha="center", va="center", fontsize=7, color=ink, zorder=4)
    ax.set(xlim=(-0.6, columns - 0.4), ylim=(min(y for _, y in places.values()) - 0.7, 0.6))
    ax.set_axis_off()
    return ax


def _edges(ax: Any, graph: nx.DiGraph, places: dict, strength: np.ndarray | None, size: float, arrows: bool) -> None:
    from matplotlib.cm import ScalarMappable
    from matplotlib.collections import LineCollection
    from matplotlib.colors import LinearSegmentedColormap, Normalize
    from matplotlib.patches import FancyArrowPatch

    lines = [(places[parent], places[child]) for parent, child in graph.edges]
    colours: Any = [GREY] * len(lines)
    widths = np.full(len(lines), 1.3)
    if strength is not None:
        low, high = strength.min() - 0.1, strength.max() + 0.1
        scale = ScalarMappable(Normalize(low, high), LinearSegmentedColormap.from_list("", ["#d0d5da", INK]))
        colours, widths = scale.to_rgba(strength), 0.6 + 2.2 * (strength - low) / (high - low)
        ax.figure.colorbar(scale, ax=ax, location="bottom", label="Dependence on the prerequisite", shrink=0.4)
    if not arrows:
        ax.add_collection(LineCollection(lines, colors=colours, linewidths=widths / 3))
        return
    gap = {"shrinkA": size**0.5 / 2, "shrinkB": size**0.5 / 2 + 1, "mutation_scale": 12}
    for (start, end), colour, width in zip(lines, colours, widths, strict=True):
        bend = f"arc3,rad={-0.25 if end[0] - start[0] > 1 else 0}"
        ax.add_patch(FancyArrowPatch(start, end, arrowstyle="-|>", connectionstyle=bend, color=colour, lw=width, **gap))


def plot_student(
    fit: Any, student: Any, new: Any = None, *, attributes: Sequence[Any] | None = None, ax: Any = None
) -> Any:
    """One student's mastery as a radar, against the class's mean.

    Under HierCDF it also shows their mastery given all of an attribute's parents (c+) and given none (c-).

    Parameters
    ----------
    fit : Fit
    student
    new : Responses, or anything that ``read_responses`` takes, optional
        Other students than those fitted.
    attributes : sequence, optional
        The spokes. By default the twelve attributes on which the student gave most answers.
    ax : matplotlib.axes.Axes, optional
        Polar axes.

    Returns
    -------
    matplotlib.axes.Axes
    """
    data, names = fit.responses(new), fit.model.qmatrix.attributes
    who, spokes = chosen([student], data.students, "student"), chosen(attributes, names, "attribute")
    if attributes is None:
        asked = (fit.model.tallies(data)[0][who] @ fit.model.qmatrix.by_item.matrix.astype(int))[0]
        spokes = np.sort(np.argsort(-asked, kind="stable")[:MAX_SPOKES])
    mastery = fit.mastery(data).iloc[:, spokes]
    own = mastery.iloc[who[0]]
    curves = [("Mastery", own, BLUE, "o-"), ("Class mean", weighted_mean(mastery, data), GREY, ":")]
    if fit.graded and len(fit.model.edges):
        # With several parents, Eq. 10 takes the geometric mean. A root has its own mastery either way.
        plus, minus = (
            np.exp(np.log(table.iloc[0]).groupby("child").mean()).reindex(own.index).fillna(own)
            for table in (side(data, students=data.students[who]) for side in (fit.c_plus, fit.c_minus))
        )
        curves += [("With prerequisites (c+)", plus, LINES[2], "^--"), ("Without them (c-)", minus, ORANGE, "v--")]
    ax = axes(ax, 6.5, 5.8, projection="polar")
    if ax.name != "polar":
        raise DataError('A radar needs polar axes: make them with subplot_kw={"projection": "polar"}.')
    angles = np.linspace(0, 2 * np.pi, len(spokes) + 1)
    ax.set(theta_offset=np.pi / 2, theta_direction=-1, ylim=(0, 1), rlabel_position=180 / len(spokes))
    for name, values, colour, style in curves:
        ax.plot(angles, [*values, values.iloc[0]], style, color=colour, label=name, markersize=4, clip_on=False)
    ax.fill(angles[:-1], own, color=BLUE, alpha=0.15)
    ax.set_xticks(angles[:-1], labels(names[spokes]), fontsize=9)
    for text, side in zip(ax.get_xticklabels(), np.sin(angles[:-1]), strict=True):
        text.set_ha("center" if abs(side) < 0.1 else "left" if side > 0 else "right")
    ax.set_yticks([0.25, 0.5, 0.75], ["0.25", "0.5", "0.75"], fontsize=7, color=GREY)
    ax.grid(color="#dde1e5")
    ax.spines["polar"].set_color(GREY)
    ax.set_title(f"Student {label(student)}" + ("" if data.marks[who].nnz else " (no answers)"), pad=14)
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=2, frameon=False, fontsize=9)
    return ax
