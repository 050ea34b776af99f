"""Tests of a declared hierarchy, as a whole and edge by edge."""

from __future__ import annotations

from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from probcdm.data import Hierarchy, read_hierarchy
from probcdm.errors import DataError
from probcdm.evaluation.hypotheses.likelihood_ratio import (
    REPLICATES,
    LikelihoodRatio,
    bootstrap_p,
    bootstrap_ratios,
    bootstrap_test,
    check_replicates,
    ratio,
)
from probcdm.evaluation.latent import (
    listed_fit,
    pattern_shares,
)
from probcdm.evaluation.refits import redeclared, refit
from probcdm.evaluation.significance import check_share, holm
from probcdm.progress import tracked
from probcdm.result import Fit, LCDMFit

MAX_ATTRIBUTES = 12  # of a model without a hierarchy that is fitted many times


def under(fit: LCDMFit, graph: nx.DiGraph, tolerance: float = 1e-5) -> LCDMFit:
    """The maximum with these hard prerequisites, on attributes' positions, and a free share for every pattern left."""
    names = fit.model.qmatrix.attributes
    hierarchy = Hierarchy((names[parent], names[child]) for parent, child in graph.edges)
    return refit(fit, redeclared(fit.model, hierarchy=hierarchy, structure="saturated", anchors=None), None, tolerance)


def one_without_other(fit: LCDMFit) -> np.ndarray:
    """(K, K): entry [a, b] is the share of the population that has mastered b but not a."""
    patterns = fit.model.patterns
    return (~patterns.T * pattern_shares(fit).cpu().numpy()) @ patterns


def _declared(fit: LCDMFit, hierarchy: Any) -> nx.DiGraph:
    hierarchy = fit.model.hierarchy if hierarchy is None else read_hierarchy(hierarchy)
    q = fit.model.qmatrix
    graph = nx.DiGraph(hierarchy.on(q).indices(q.attributes).tolist())
    if len(graph.edges) == len(q.ladders):
        raise DataError("There is no hierarchy to test. Pass hierarchy=, or a fit of a model that has one.")
    return graph


def hierarchy_test(
    fit: Fit, hierarchy: Any = None, bootstrap: int = REPLICATES, *, seed: int | None = 0, jobs: int | None = None
) -> LikelihoodRatio:
    """Test that nobody masters an attribute without its prerequisites, by parametric bootstrap.

    The fit's item rules are fitted with and without the hierarchy, both with the saturated structure. The
    hierarchy puts shares at zero, the edge of their range, so the ratio does not follow a chi-square.

    Parameters
    ----------
    fit : LCDMFit
    hierarchy : Hierarchy, or anything that ``read_hierarchy`` takes, optional
        By default the model's own.
    bootstrap : int
        Data sets to simulate under the hierarchy. Both models are fitted to each.
    seed, jobs : int, optional
        The bootstrap's seed and number of processes.

    Returns
    -------
    LikelihoodRatio
        A small p-value says that some students break the hierarchy.
    """
    check_replicates(bootstrap)
    fit = listed_fit(fit, "hierarchy_test")
    graph, n_attributes = _declared(fit, hierarchy), fit.model.qmatrix.shape[1]
    if n_attributes > MAX_ATTRIBUTES:
        raise DataError(
            f"The test fits all {2**n_attributes:,} patterns many times, and is limited to {MAX_ATTRIBUTES} "
            "attributes. Use edge_evidence, which frees one edge at a time."
        )
    null = under(fit, graph)
    return bootstrap_test(null, under(null, nx.DiGraph()), bootstrap, seed, jobs)


def edge_evidence(
    fit: Fit,
    hierarchy: Any = None,
    bootstrap: int | None = None,
    alpha: float = 0.05,
    *,
    seed: int | None = 0,
    jobs: int | None = None,
) -> pd.DataFrame:
    """Test each edge by lifting it alone, with every other direct and indirect prerequisite in force.

    Parameters
    ----------
    fit : LCDMFit
    hierarchy : Hierarchy, or anything that ``read_hierarchy`` takes, optional
        By default the model's own. An edge that others imply cannot be lifted alone, and is left out.
    bootstrap : int, optional
        Data sets to simulate under the hierarchy: by default 200, or 40 for each edge if that is more.
    alpha : float
        The chance of flagging any edge of a true hierarchy.
    seed, jobs : int, optional
        The bootstrap's seed and number of processes.

    Returns
    -------
    pandas.DataFrame
        By parent and child. With the edge lifted, ``child_only`` is the share of students who have the child
        without the parent, and so break the edge; ``parent_only`` is the share with the reverse, who show its
        direction. Then the likelihood ratio as statistic, p_value, p_holm, and flagged for a rejected edge.
    """
    check_share(alpha)
    fit = listed_fit(fit, "edge_evidence")
    graph = _declared(fit, hierarchy)
    direct, closure = nx.transitive_reduction(graph), nx.transitive_closure_dag(graph)
    edges = [
        edge for edge in graph.edges if direct.has_edge(*edge) and list(edge) not in fit.model.qmatrix.ladders.tolist()
    ]
    bootstrap = max(200, 40 * len(edges)) if bootstrap is None else bootstrap
    check_replicates(bootstrap)
    null = under(fit, graph)
    lifted = [under(null, nx.restricted_view(closure, [], [edge])) for edge in tracked(edges, "Edges")]
    statistic = np.array([ratio(null, own) for own in lifted])
    p = bootstrap_p(statistic, bootstrap_ratios(null, lifted, bootstrap, seed, jobs))
    shares = [one_without_other(own)[edge, edge[::-1]] for own, edge in zip(lifted, edges, strict=True)]
    names = fit.model.qmatrix.attributes
    index = pd.MultiIndex.from_tuples([(names[a], names[b]) for a, b in edges], names=["parent", "child"])
    table = pd.DataFrame(shares, index, ["child_only", "parent_only"])
    return table.assign(statistic=statistic, p_value=p, p_holm=holm(p), flagged=holm(p) < alpha)
