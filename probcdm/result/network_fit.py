"""A fitted LCDM whose structure is a network."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import torch

from probcdm.errors import DataError
from probcdm.result.io.pgmpy import to_pgmpy
from probcdm.result.lcdm_fit import LCDMFit


class NetworkFit(LCDMFit):
    """A fitted LCDM with ``structure="network"``, or with a pgmpy network."""

    def _require_logistic(self) -> None:
        if "attribute_intercept" not in self.problem.priors:
            raise DataError("This network has tables, and no coefficients. Read them from to_pgmpy().get_cpds().")

    def _errors(self, site: str) -> torch.Tensor:
        """Of a point estimate, flat; NaN where there is none."""
        sizes = {name: value.numel() for name, value in self.point.items()}
        if self.covariance is None:
            return self.success.new_full((sizes[site],), torch.nan)
        first = self.model.n_groups + sum(list(sizes.values())[: list(sizes).index(site)])
        se, loose = self.covariance.errors(self.success.new_ones(sizes[site]).diag(), slice(first, first + sizes[site]))
        return se.masked_fill(loose, torch.nan)

    def _table(self, sites: dict[str, dict[str, Any]], errors: bool) -> pd.DataFrame:
        """The rows of these sites, each with its labelling columns, for every group."""
        cohorts, pieces = self.problem.cohorts, []
        for site in [site for site in sites if site in self.problem.priors]:
            draws = self.estimate.draws[site].flatten(1)
            se = draws.std(0) if self.n_draws > 1 else self._errors(site) if errors else draws[0] * torch.nan
            numbers = (own.view(len(cohorts), -1).cpu().numpy() for own in (draws.mean(0), se))
            for group, estimate, error in zip(cohorts, *numbers, strict=True):
                pieces.append(pd.DataFrame({"group": group, **sites[site], "estimate": estimate, "se": error}))
        table = pd.concat(pieces).sort_values("group", kind="stable", ignore_index=True)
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
        self._require_logistic()
        parent, child = (self.model.qmatrix.attributes[end] for end in self.model.edges.T)
        ends = {"parent": parent, "child": child}
        if "edge_strength" not in self.problem.priors:
            table = pd.DataFrame(ends).assign(estimate=np.inf, se=np.nan)
        else:
            table = self._table({"edge_strength": ends}, errors)
        between_levels = np.arange(len(table)) % max(len(parent), 1) < len(self.model.qmatrix.ladders)
        return table[~between_levels].reset_index(drop=True)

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
        self._require_logistic()
        names = self.model.qmatrix.attributes
        return self._table({f"attribute_{t}": {"attribute": names, "term": t} for t in ("intercept", "slope")}, errors)

    def to_pgmpy(self) -> Any:
        """The fitted network as a ``pgmpy.models.DiscreteBayesianNetwork``, for pgmpy's own queries.

        Attributes and items are nodes under their own names, with the states 0 and 1. If an item has an
        attribute's name, every item's name starts with "item ". The node "ability" has the states 0, 1, ...
        from lowest to highest, and a fit with groups has the node "group". A fit with many draws gives the
        mean of its tables.
        """
        return to_pgmpy(self.problem, self.estimate.draws)

    def _details(self) -> list[str]:
        if "edge_strength" not in self.problem.priors or not self.model.n_edges:
            return super()._details()
        edges = self.edge_strengths(errors=False).drop(columns="se").sort_values("estimate", ascending=False)
        text = edges.to_string(index=False, float_format="{:.2f}".format, max_rows=10)
        return [*super()._details(), f"Edge strengths (log-odds lost without the parent)\n{text}"]
