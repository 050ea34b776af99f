"""Plots of a practice log."""

from __future__ import annotations

from typing import Any

import numpy as np

from probcdm.errors import DataError
from probcdm.reporting.choosing import chosen
from probcdm.reporting.style import LINES, axes, label
from probcdm.result import TracingFit

FEWEST = 5  # answers behind a point of a curve


def _shown(fit: Any, plot: str, attributes: Any, answers: Any) -> np.ndarray:
    """The named attributes, or those with the most answers."""
    if not isinstance(fit, TracingFit):
        raise DataError(f"{plot} follows a log, so it takes a fit of pc.Tracing.")
    if attributes is not None:
        return chosen(attributes, fit.model.qmatrix.attributes, "attribute")
    counts = fit.answer_counts(answers).sum().to_numpy()
    return np.sort(np.argsort(-counts, kind="stable")[: min(len(LINES), max(np.count_nonzero(counts), 1))])


def _finished(ax: Any, x: str, y: str) -> Any:
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    ax.set(ylim=(0, 1.02), xlabel=x, ylabel=y)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_formatter(PercentFormatter(1, 0))
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=9)
    return ax


def plot_learning(fit: Any, new: Any = None, *, attributes: Any = None, longest: int = 20, ax: Any = None) -> Any:
    """Learning curves: the share right at each answer on an attribute as dots, and its forecast as a line.

    Students who stop once they succeed leave a curve, which can then fall although everyone learns.

    Parameters
    ----------
    fit : TracingFit
    new : Responses, or anything that ``read_responses`` takes, optional
    attributes : sequence, optional
        By default the six with the most answers.
    longest : int
        Answers on an attribute.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    shown = _shown(fit, "plot_learning", attributes, new)
    curves, ax = fit.learning_curves(new, longest=longest).reset_index(), axes(ax, 6.5, 4)
    for n, name in enumerate(fit.model.qmatrix.attributes[shown]):
        own, colour = curves[curves["attribute"] == name], LINES[n % len(LINES)]
        own = own[own["answers"] >= min(FEWEST, own["answers"].max())]
        ax.plot(own["practice"], own["forecast"], color=colour, label=label(name))
        ax.plot(own["practice"], own["right"], "o", color=colour, markersize=3.5)
    return _finished(ax, "Answer on the attribute", "Right: observed (dots) and forecast")


def plot_trajectory(fit: Any, student: Any, new: Any = None, *, attributes: Any = None, ax: Any = None) -> Any:
    """One student's mastery after each answer. A dot marks a right answer on the attribute, and a cross a wrong one.

    Parameters
    ----------
    fit : TracingFit
    student : label
    new : Responses, or anything that ``read_responses`` takes, optional
    attributes : sequence, optional
        By default the six that the student practised most.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    data, q = fit.responses(new).as_declared(), fit.model.qmatrix.by_item
    data = data.take(chosen([student], data.students, "student"))
    shown, log = _shown(fit, "plot_trajectory", attributes, data), data.log()
    mastery, order, ax = fit.trajectory(data).to_numpy(), np.argsort(log.rank), axes(ax, 6.5, 4)
    number, right = np.arange(1, len(log) + 1), (2 * log.marks_given >= fit.model.qmatrix.full_marks[log.item])[order]
    for n, k in enumerate(shown):
        colour, needed = LINES[n % len(LINES)], q.matrix[log.item[order], k]
        ax.step(number, mastery[:, k], where="post", color=colour, linewidth=1.2, label=label(q.attributes[k]))
        for marker, own in (("o", needed & right), ("x", needed & ~right)):
            ax.plot(number[own], mastery[own, k], marker, color=colour, markersize=4)
    ax.set_title(label(student, 40), fontsize=11)
    return _finished(ax, "Answer", "Chance of mastery")
