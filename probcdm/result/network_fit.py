"""A fitted LCDM whose structure is a network."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probcdm.data import Responses
from probcdm.inference import Engine
from probcdm.inference.gradient.quasi_newton import QuasiNewton
from probcdm.inference.protocols import Values
from probcdm.marginal.patterns import pattern_names
from probcdm.result import network_errors
from probcdm.result.base import Fit
from probcdm.result.information import Covariance
from probcdm.result.io.pgmpy import to_pgmpy
from probcdm.result.lcdm_fit import LCDMFit
from probcdm.result.network_posterior import NetworkPosterior


class NetworkFit(LCDMFit):
    """A fitted LCDM with ``structure="network"``."""

    @cached_property
    def _network_covariance(self) -> Covariance | None:
        return network_errors.covariance(self.problem, self.point, self.prior)

    def _table(self, sites: dict[str, dict[str, Any]], errors: bool) -> pd.DataFrame:
        """The rows of these sites, each with its labelling columns, for every group."""
        part, cohorts = self.problem.structure, self.problem.cohorts
        draws = part.joined(self.estimate.draws).view(self.n_draws, len(cohorts), -1)
        se = draws.std(0) if self.n_draws > 1 else torch.full_like(draws[0], torch.nan)
        if errors and self.n_draws == 1 and (found := self._network_covariance) is not None:
            rows = slice(len(found.root) - se.numel(), None)
            own, loose = found.errors(torch.ones_like(se).flatten().diag(), rows)
            se = own.masked_fill(loose, torch.nan).view_as(se)
        pieces = []
        for group, *numbers in zip(cohorts, draws.mean(0), se, strict=True):
            for site in [site for site in sites if site in part.priors]:
                estimate, error = (part.named(own)[site].cpu().numpy() for own in numbers)
                pieces.append(pd.DataFrame({"group": group, **sites[site], "estimate": estimate, "se": error}))
        table = pd.concat(pieces, ignore_index=True)
        return table if len(cohorts) > 1 else table.drop(columns="group")

    def edge_strengths(self, *, errors: bool = True) -> pd.DataFrame:
        """How much each prerequisite matters.

        Parameters
        ----------
        errors : bool
            False skips the standard errors of a point estimate. It has none beyond 3,000 parameters.

        Returns
        -------
        pandas.DataFrame
            Columns parent, child, estimate and se, after the group if there are groups. The estimate is how far
            the log-odds of mastering the child fall without the parent, at equal ability. A hard edge's is infinite.
        """
        parent, child = (self.model.qmatrix.attributes[end] for end in self.model.edges.T)
        ends = {"parent": parent, "child": child}
        if "edge_strength" not in self.problem.priors:
            return pd.DataFrame(ends).assign(estimate=np.inf, se=np.nan)
        return self._table({"edge_strength": ends}, errors)

    def attribute_parameters(self, *, errors: bool = True) -> pd.DataFrame:
        """Each attribute's log-odds of mastery once its prerequisites are met: an intercept, and a slope on ability.

        Parameters
        ----------
        errors : bool
            As in :meth:`edge_strengths`.

        Returns
        -------
        pandas.DataFrame
            Columns attribute, term, estimate and se, after the group if there are groups.
        """
        names = self.model.qmatrix.attributes
        return self._table({f"attribute_{t}": {"attribute": names, "term": t} for t in ("intercept", "slope")}, errors)

    def to_pgmpy(self) -> Any:
        """The fitted network as a ``pgmpy.models.DiscreteBayesianNetwork``, for pgmpy's own queries.

        Attributes and items are nodes under their own names, with the states 0 and 1. If an item has an
        attribute's name, every item's name starts with "item ". The node "ability" has the states 0, 1, ...
        from lowest to highest, and a fit with groups has the node "group". A fit with many draws gives the
        mean of its tables.
        """
        tables = self.problem.structure.log_tables(self.estimate.draws).exp().mean(0)
        by_cohort = tables.view(-1, *tables.shape[-2:])
        return to_pgmpy(self.problem, self.success.mean(0).cpu().numpy(), by_cohort.cpu().numpy())

    def _edge_details(self) -> list[str]:
        if "edge_strength" not in self.problem.priors:
            return []
        edges = self.edge_strengths(errors=False).drop(columns="se").sort_values("estimate", ascending=False)
        text = edges.to_string(index=False, float_format="{:.2f}".format, max_rows=10)
        return [f"Edge strengths (log-odds lost without the parent)\n{text}"]

    def _details(self) -> list[str]:
        return [*super()._details(), *self._edge_details()]


class LargeNetworkFit(NetworkFit):
    """A fitted network whose attributes are summed out one at a time.

    Tables indexed by pattern raise :class:`~probcdm.DataError` if the patterns are too many to list.
    """

    @cached_property
    def tables(self) -> tuple[Tensor, Tensor]:
        """For each draw, every item group's chance of success (P, G) and the log-tables (P, cohorts, T, 2R)."""
        return self.problem.tables(self.estimate.draws)

    @cached_property
    def success(self) -> Tensor:
        return self.tables[0]

    @cached_property
    def network(self) -> NetworkPosterior:
        return NetworkPosterior(self.problem, *self.tables)

    @cached_property
    def _mean_network(self) -> NetworkPosterior:
        success, logs = self.tables
        return NetworkPosterior(self.problem, success.mean(0)[None], (logs.logsumexp(0) - np.log(len(logs)))[None])

    @cached_property
    def log_likelihood(self) -> float:
        """At the reported item and network tables. It never includes the prior."""
        return float(self._mean_network.log_likelihoods(self.data)[0] @ self.problem.weights)

    @cached_property
    def n_parameters(self) -> int:
        """All free parameters, although an attribute with under three items may not identify its own."""
        return self.problem.size

    @cached_property
    def covariance(self) -> Covariance | None:
        return self._network_covariance

    def _onward(self, tolerance: float) -> Engine:
        return QuasiNewton(start=self.point)

    @cached_property
    def _own_attributes(self) -> np.ndarray:
        return self.network.attributes(self.data)

    def _attributes(self, data: Responses) -> np.ndarray:
        return self._own_attributes if data is self.data else self.network.attributes(data)

    def _mastery(self, data: Responses) -> np.ndarray:
        return self._attributes(data)[0]

    def _ready(self, data: Responses) -> np.ndarray:
        return self._attributes(data)[1].copy()

    def _item_means(self, data: Responses, by_group: Tensor) -> np.ndarray:
        return self.network.item_means(data, by_group)

    def _success_rates(self, data: Responses) -> np.ndarray:
        return self.network.item_means(data)[0]

    def profiles(self, new: Any = None) -> pd.Series:
        """Each student's most probable pattern.

        Where patterns are too many to list, it finds the most probable pattern at each level of ability, and gives
        the one of those that is most probable over all levels. Without a general ability that is exact.
        """
        if self.model.listable:
            return super().profiles(new)
        data = self.responses(new)
        best = pattern_names(self._mean_network.best_patterns(data))
        return pd.Series(best, data.students.rename("student"), name="pattern")

    def log_likelihoods(self, draws: Values) -> np.ndarray:
        return NetworkPosterior(self.problem, *self.problem.tables(draws), thin=False).log_likelihoods(self.data)

    def _pattern_notes(self) -> list[str]:
        return []

    def _details(self) -> list[str]:
        return [*Fit._details(self), *self._edge_details()]
