"""Plots of whether a fit can be trusted."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from probcdm import evaluation
from probcdm.errors import DataError
from probcdm.reporting.holdout import holdout
from probcdm.reporting.style import BLUE, GREY, LINES, axes, label


def draw_calibration(ax: Any, table: pd.DataFrame) -> Any:
    """Each bin's share of right answers, with its 95% Wilson interval."""
    p, n = table["observed"].to_numpy(), table["count"].to_numpy()
    centre, half = (n * p + 1.92) / (n + 3.84), 1.96 * np.sqrt(n * p * (1 - p) + 0.96) / (n + 3.84)
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="Perfect agreement")
    ax.vlines(table["predicted"], centre - half, centre + half, BLUE, linewidth=1, alpha=0.6)
    ax.plot(table["predicted"], p, "o", color=BLUE, label="Observed, with 95% range", clip_on=False)
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="Predicted chance of a right answer", ylabel="Share that were right")
    ax.legend(loc="upper left", frameon=False, fontsize=9)
    return ax


def plot_calibration(fit: Any, test: Any = None, *, bins: int = 10, ax: Any = None) -> Any:
    """Predicted chances of a right answer against the share that were right.

    Parameters
    ----------
    fit : Fit
    test : Responses, or anything that ``read_responses`` takes, optional
        Held-out answers of the fitted students. Without them, the model is fitted afresh without a fifth of a
        sample's answers, or a log's last fifth. Tracing takes whole logs, and forecasts each answer from those before.
    bins : int
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    if test is not None:
        pairs = fit.held_out(test)
        return draw_calibration(axes(ax, 4.6, 4.4), evaluation.calibration(pairs["score"], pairs["probability"], bins))
    fit.require_answers("a check of calibration")
    if (found := holdout(fit)) is None:
        raise DataError("There are too few answers to hide some of them. Pass held-out answers as test=.")
    return draw_calibration(axes(ax, 4.6, 4.4), found.calibration(bins))


def _least_mixed(fit: Any) -> tuple[str, np.ndarray]:
    """The parameter whose half-chains disagree most, and its draws (chains, draws)."""
    chains, found = fit.estimate.chains, []
    for site, value in fit.estimate.draws.items():
        if value.numel() and value.is_floating_point():
            draws = value.reshape(chains, fit.n_draws // chains, -1).cpu().numpy()
            halves = draws[:, : draws.shape[1] // 2 * 2].reshape(2 * chains, -1, draws.shape[2])
            ratio = halves.mean(1).var(0) / (halves.var(1).mean(0) + 1e-12)
            found.append((ratio.max(), f"{site}[{ratio.argmax()}]", draws[..., ratio.argmax()]))
    return max(found, key=lambda entry: entry[0])[1:]


def plot_convergence(fit: Any, *, ax: Any = None) -> Any:
    """An optimiser's objective as it went or, for a sampler, the chains of the parameter that mixed worst.

    Parameters
    ----------
    fit : Fit
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    from matplotlib.ticker import MaxNLocator

    estimate = fit.estimate
    if fit.n_draws >= 4 * estimate.chains and (estimate.chains > 1 or not estimate.history):
        ax, (name, chains) = axes(ax, 6.5, 3.8), _least_mixed(fit)
        for number, chain in enumerate(chains[: len(LINES)]):
            ax.plot(chain, color=LINES[number], linewidth=0.6, alpha=0.8)
        ax.set(xlabel=f"Draw ({min(len(chains), len(LINES))} of {len(chains)} chains)", ylabel=label(name, 36))
    elif estimate.history:
        ax, history = axes(ax, 6.5, 3.8), estimate.history
        ax.plot(range(1, len(history) + 1), history, ".-" if len(history) < 60 else "-", color=BLUE)
        ax.set(xlabel="Step", ylabel="Objective (higher is better)")
        ax.ticklabel_format(axis="y", useOffset=False, style="plain")
    else:
        raise DataError(f"The engine ({estimate.method}) kept no history, so there is nothing to draw.")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_title(f"{label(estimate.method, 40)}: {'converged' if fit.converged else 'NOT converged'}", fontsize=11)
    return ax
