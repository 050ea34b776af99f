"""Proposes a hierarchy from the answers."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import torch

from probcdm import fitting
from probcdm.data import Hierarchy, read_qmatrix
from probcdm.errors import DataError
from probcdm.evaluation.hypotheses.likelihood_ratio import check_replicates, ratio, seeds
from probcdm.evaluation.refits import refit
from probcdm.evaluation.significance import check_share, chi_square
from probcdm.evaluation.structure.prerequisites import MAX_ATTRIBUTES, one_without_other, under
from probcdm.inference import EM
from probcdm.models import LCDM
from probcdm.parallel import each
from probcdm.progress import Bar, progress_bar, shown
from probcdm.result import LCDMFit

MAX_BROKEN = 0.3  # no edge is tried if more of the child's masters lack the parent
TOLERANCE = 1e-2  # of the fits; their ratios are compared with thresholds above 10


class LearnedHierarchy(Hierarchy):
    """A :class:`Hierarchy` that :func:`learn_hierarchy` proposed, and that can say how stable it is."""

    def __init__(self, free: LCDMFit, alpha: float) -> None:
        self._free, self._alpha = free, alpha
        with progress_bar("Trying edges") as bar:
            self._closure = _search(refit(free, free.model, tolerance=TOLERANCE), alpha, bar)
        names = free.model.qmatrix.attributes
        super().__init__((names[a], names[b]) for a, b in sorted(nx.transitive_reduction(self._closure).edges))

    def stability(self, resamples: int = 50, *, seed: int | None = 0, jobs: int | None = None) -> pd.DataFrame:
        """Repeat the search on resamples of the students.

        Parameters
        ----------
        resamples : int
        seed, jobs : int, optional
            The resampling's seed and number of processes.

        Returns
        -------
        pandas.DataFrame
            By parent and child, for each edge of this hierarchy or of a resample's: whether it was
            ``proposed`` here; ``stability``, the share of resamples in which the parent came before the child,
            directly or not; and the shares in which it was a ``direct`` edge, and ``reversed``.
        """
        check_replicates(resamples, "resamples")
        search = partial(_resampled, self._free, self._alpha)
        graphs = list(each(search, seeds(seed, resamples), jobs, "Stability", self._free.device))
        before = Counter(edge for graph in graphs for edge in graph.edges)
        direct = Counter(edge for graph in graphs for edge in nx.transitive_reduction(graph).edges)
        own, names = set(nx.transitive_reduction(self._closure).edges), self._free.model.qmatrix.attributes
        rows = [
            (names[a], names[b], (a, b) in own, *(n / resamples for n in (before[a, b], direct[a, b], before[b, a])))
            for a, b in sorted(own | set(direct), key=lambda edge: (edge not in own, -direct[edge], edge))
        ]
        columns = ["parent", "child", "proposed", "stability", "direct", "reversed"]
        return pd.DataFrame(rows, columns=columns).set_index(["parent", "child"])


def _with(graph: nx.DiGraph, parent: int, child: int) -> nx.DiGraph:
    return nx.transitive_closure_dag(nx.DiGraph([*graph.edges, (parent, child)]))


def _rejected(restricted: LCDMFit, full: LCDMFit, alpha: float, inflation: float) -> bool:
    """By the chi-square on all parameters lost, which errs toward keeping an edge."""
    df = full.problem.size - restricted.problem.size
    return bool(chi_square(ratio(restricted, full) / inflation, df) < alpha)


def _search(fit: LCDMFit, alpha: float, bar: Bar | None = None) -> nx.DiGraph:
    """The transitive closure, on attributes' positions."""
    graph, inflation = nx.DiGraph(), np.average(fit.weights, weights=fit.weights)  # Kish's design effect
    settled = np.eye(fit.model.qmatrix.shape[1], dtype=bool)
    undecided = np.zeros_like(settled)  # neither direction was rejected: try again once another edge is in
    while True:
        masters = fit.class_probabilities().to_numpy() @ fit.model.patterns
        broken = np.where(settled | undecided, np.inf, one_without_other(fit) / masters.clip(1e-12))
        parent, child = map(int, np.unravel_index(broken.argmin(), broken.shape))
        if broken[parent, child] > MAX_BROKEN:
            return graph
        if bar is not None:
            done = np.count_nonzero(settled | undecided) - len(settled)
            bar.reach(done / (done + np.count_nonzero(broken <= MAX_BROKEN)))
        wider = _with(graph, parent, child)
        tried = under(fit, wider, TOLERANCE)
        if _rejected(tried, fit, alpha, inflation):
            settled[parent, child] = True
        elif settled[child, parent] or _rejected(
            under(fit, _with(graph, child, parent), TOLERANCE), fit, alpha, inflation
        ):
            fit, graph = tried, wider
            settled |= fit.model.ancestors | fit.model.ancestors.T
            undecided[:] = False
        else:
            undecided[parent, child] = undecided[child, parent] = True


def _resampled(free: LCDMFit, alpha: float, seed: int) -> nx.DiGraph:
    rows = np.random.default_rng(seed).integers(len(free.data), size=len(free.data))
    data = replace(free.data.take(rows), students=free.data.students)
    with shown(False):  # other processes would write over the bar that counts resamples
        return _search(refit(free, free.model, data, TOLERANCE), alpha)


def learn_hierarchy(
    data: Any,
    q: Any,
    seed: int | None = 0,
    *,
    rule: Any = "lcdm",
    alpha: float = 0.001,
    device: str | torch.device = "cpu",
    **design: Any,
) -> LearnedHierarchy:
    """Propose the prerequisites that the answers support.

    The search starts from a monotone LCDM with no hierarchy, and tries the edges that fewest students break
    first. It keeps an edge if the likelihood ratio does not reject it, but does reject its reverse. So
    answers that say little give few edges.

    Parameters
    ----------
    data : Responses, or anything that ``read_responses`` takes
    q : QMatrix, or anything that ``read_qmatrix`` takes
        Of at most 12 attributes.
    seed : int or None
    rule : str, Rule, or a mapping or sequence of them
    alpha : float
        The level of each of the many tests.
    device : str or torch.device
    **design
        ``extra``, ``weights`` and ``groups``, as for ``fit``.

    Returns
    -------
    LearnedHierarchy
        A transitively reduced ``Hierarchy``. Its ``stability()`` says how far each edge can be trusted.
    """
    check_share(alpha)
    q = read_qmatrix(q)
    if q.levels is not None:
        raise DataError("learn_hierarchy takes no levels. Declare a hierarchy, and judge it with edge_evidence.")
    if q.shape[1] > MAX_ATTRIBUTES:
        raise DataError(
            f"learn_hierarchy fits every mastery pattern, and is limited to {MAX_ATTRIBUTES} attributes; this "
            f"Q-matrix has {q.shape[1]}. Learn it for sets of attributes separately."
        )
    free = fitting.fit(LCDM(q, rule), data, EM(starts=4, tolerance=TOLERANCE), seed=seed, device=device, **design)
    return LearnedHierarchy(free, alpha)
