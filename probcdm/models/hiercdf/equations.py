"""HierCDF's priors and formulas (Li et al., 2022). Equation numbers are the paper's."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from torch import Tensor

from probcdm.data import QMatrix
from probcdm.errors import DataError
from probcdm.models.anchors import anchor_values
from probcdm.models.hiercdf.formulas import BY_ITEM, Formulas, needed_attributes
from probcdm.models.hiercdf.interactions import Interaction
from probcdm.models.hiercdf.propagation import Graph
from probcdm.program.priors import declared
from probcdm.program.sites import Values


class PaperFormulas(Formulas):
    """Sites indexed by attribute or edge follow the order of :class:`Graph`."""

    place: np.ndarray
    pooled = False

    def __init__(
        self, q: QMatrix, edges: np.ndarray, interaction: Interaction, penalty: float, device: torch.device
    ) -> None:
        self.edges, self.interaction, self.penalty_weight = edges, interaction, penalty
        (self.n_items, self.n_attributes), size = q.shape, interaction.dimension
        self.graph = Graph(self.n_attributes, edges, device)
        self.place, self.n_edges = self.graph.place, len(edges)
        columns, self.needs = needed_attributes(q, device)
        self.needed = torch.as_tensor(self.graph.place, device=device)[columns]
        self.zero, self.held = self.needs.new_zeros(()), dict[str, Tensor]()
        # Unbounded, W_S would grow until each student's free parameters had memorised their answers.
        # So its site holds it as a share of a limit.
        shape, self.weight_limit = (4, 2.0) if self.pooled else (2, 4 / size)
        shapes = self.zero.expand(self.n_attributes, size) + shape
        shared = {
            "student_weight": dist.Beta(shapes, shapes),
            "student_bias": self.normal(0, 1, size),
            "item_weight": self.normal(0, 3, self.n_attributes, size),
            "item_bias": self.normal(0, 2, size),
            "difficulty": dist.Beta(self.zero.expand(self.needs.shape) + 2, 2.0),
            "discrimination": dist.Beta(self.zero.expand(self.n_items) + 2, 2.0),
        }
        population, own = self.state_priors()
        self.priors = declared(shared | population | dict(self.interaction.priors(self.zero)), self.zero)
        self.student_priors = declared({name: p for name, p in own.items() if p.batch_shape.numel()}, self.zero)

    def anchor(self, anchors: pd.DataFrame | None, q: QMatrix) -> None:
        """Hold the sites behind these rows of the item table."""
        self.held = {} if anchors is None else self._anchored(anchors, q)

    def _anchored(self, anchors: pd.DataFrame, q: QMatrix) -> Values:
        """Each site's values, and NaN where it is free."""
        discrimination = anchor_values(anchors, q, ["discrimination"], (0, 1))[:, 0]
        item, attribute = np.nonzero(q.matrix & ~np.isnan(discrimination)[:, None])
        given = anchors.set_index(["item", "term"])["estimate"]
        wanted = zip(q.items[item].astype(str), "difficulty:" + q.attributes[attribute].astype(str), strict=True)
        if (difficulty := given.reindex(list(wanted))).hasnans:
            raise DataError(
                f"The anchors lack {difficulty.index[difficulty.isna()][0]}, which item_parameters() gives."
            )
        table = torch.full_like(self.needs, torch.nan)
        table[item, np.arange(len(item)) - np.searchsorted(item, item)] = table.new_tensor(difficulty.to_numpy())
        return {"discrimination": table.new_tensor(discrimination), "difficulty": table}

    def with_anchors(self, values: Values) -> Values:
        return values | {name: values[name].where(own.isnan(), own) for name, own in self.held.items()}

    def item_terms(self, draws: Values, q: QMatrix) -> Iterator[tuple[np.ndarray, Any, Tensor]]:
        return super().item_terms(self.with_anchors(draws), q)

    def normal(self, mean: float, scale: float, *shape: int) -> Any:
        return dist.Normal(self.zero.expand(shape) + mean, scale)

    def log_normal(self, median: float, scale: float, *shape: int) -> Any:
        return dist.LogNormal(self.zero.expand(shape) + math.log(median), scale)

    def state_priors(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Priors of what students share, and of what each has."""
        return {}, {
            "root_logit": self.normal(0, 1, self.graph.n_roots),
            "positive_logit": self.normal(1, 1, self.graph.n_edges),
            "negative_logit": self.normal(-1, 1, self.graph.n_edges),
        }

    def conditional_logits(self, values: Values) -> tuple[Tensor, Tensor, Tensor]:
        """The logits of t (roots, B), c+ (edges, B) and c- (edges, B)."""
        root = values["root_logit"].T.contiguous()
        if not self.graph.n_edges:
            return root, root[:0], root[:0]
        return root, values["positive_logit"].T.contiguous(), values["negative_logit"].T.contiguous()

    def penalty(self, values: Values) -> Tensor | None:
        """Eq. 5, whose logarithm is the difference of the two logits."""
        if not self.graph.n_edges:
            return None
        return self.penalty_weight * (values["negative_logit"] - values["positive_logit"]).relu().sum(-1)

    def labels(self, q: QMatrix) -> dict[str, dict[str, Any]]:
        names, graph = q.attributes, self.graph
        edges = [f"{names[parent]} -> {names[child]}" for parent, child in self.edges[graph.edge_order]]
        kinds = [
            ("attribute", names[graph.order], ("student_weight", "item_weight", "loading", "deviation")),
            ("root", names[graph.order[: graph.n_roots]], ("root_logit", "root_mean")),
            ("edge", edges, ("positive_logit", "negative_logit", "negative_mean", "gap")),
        ]
        return super().labels(q) | {site: {kind: labels} for kind, labels, sites in kinds for site in sites}

    def state(self, values: Values) -> Tensor:
        return self.graph.mastery(*self.conditional_logits(values))

    def for_items(self, values: Values, items: Tensor) -> tuple[Formulas, Values, Tensor]:
        some = copy.copy(self)
        some.needed, some.needs, some.n_items = self.needed[items], self.needs[items], len(items)
        some.held, values = {}, self.with_anchors(values)
        own = {name: values[name][items] for name in BY_ITEM if name in values}
        return some, values | own, torch.arange(len(items), device=items.device)

    def ready(self, values: Values) -> Tensor:
        """(K, B): the term of Eq. 10 in which every parent is mastered, for a child that is not."""
        graph, (root, positive, negative) = self.graph, self.conditional_logits(values)
        mastery = graph.mastery(root, positive, negative)
        met = torch.zeros_like(mastery).index_add_(0, graph.child, mastery.log()[graph.parent]).exp_()
        logs = torch.nn.functional.logsigmoid(positive).mul_(graph.power)
        given = torch.zeros_like(mastery).index_add_(0, graph.child, logs).exp_()
        given[: graph.n_roots] = mastery[: graph.n_roots]
        return met * (1 - given)

    def logits(self, values: Values, state: Tensor, student: Tensor, item: Tensor) -> Tensor:
        """Eq. 11-13. Only the attributes that an item needs are gathered, the rest being zeroed by q."""
        values = self.with_anchors(values)
        cells = self.needed.index_select(0, item) * state.shape[1] + student[:, None]
        mastery = state.reshape(-1).index_select(0, cells.view(-1)).view(*cells.shape, 1)
        weight = (values["student_weight"][self.needed] * self.needs[..., None]).index_select(0, item)
        u = ((mastery * weight).sum(1) * self.weight_limit + values["student_bias"]).tanh()
        difficulty = (values["difficulty"] * self.needs)[..., None]
        v = ((difficulty * values["item_weight"][self.needed]).sum(1) + values["item_bias"]).sigmoid()
        discrimination = values["discrimination"].index_select(0, item)
        logits = self.interaction.logit(values, u, v.index_select(0, item), discrimination)
        if logits.shape != item.shape:
            raise DataError(
                f"{self.interaction.name}.logit gives the shape {tuple(logits.shape)} for {len(item)} answers. "
                "Give one logit for each, as by .sum(-1) over the features."
            )
        return logits


class PooledFormulas(PaperFormulas):
    """Each logit is a population mean, a loading times general ability, and a shrunk deviation.

    An attribute's loading and deviation shift c+ and c- alike, so c+ > c- holds exactly.
    """

    pooled = True

    def state_priors(self) -> tuple[dict[str, Any], dict[str, Any]]:
        roots, edges, attributes = self.graph.n_roots, self.graph.n_edges, self.n_attributes
        # The loadings' prior sets the scale of mastery: larger ones would push it to 0 and 1 down a long chain.
        population = {
            "root_mean": self.normal(0.5, 1, roots),
            "loading": self.log_normal(0.7, 0.3, attributes),
            "deviation_scale": self.log_normal(1, 0.3),
            # These set the meaning of mastery: on a typical item none gives 17% right, half 67% and full 95%. Left
            # free, slopes and intercepts would absorb what students know, and every mastery would be near a half.
            "slope": self.log_normal(4.5, 0.002),
            "item_slope": self.log_normal(1, 0.3, self.n_items),
            "item_intercept": self.normal(0.7, 0.8, self.n_items),
        }
        if edges:
            population |= {"negative_mean": self.normal(-2.5, 1, edges), "gap": self.log_normal(5, 0.3, edges)}
        return population, {"ability": self.normal(0, 1), "deviation": self.normal(0, 1, attributes)}

    def item_terms(self, draws: Values, q: QMatrix) -> Iterator[tuple[np.ndarray, Any, Tensor]]:
        """The rescaling undoes the sites discrimination and difficulty, so the table gives what takes their place."""
        draws = self.with_anchors(draws)
        rise = draws["slope"][:, None] * draws["item_slope"]
        halfway = (0.5 - draws["item_intercept"] / rise)[..., None].expand_as(draws["difficulty"])
        return super().item_terms(draws | {"discrimination": rise, "difficulty": halfway}, q)

    def _anchored(self, anchors: pd.DataFrame, q: QMatrix) -> Values:
        intercept, slope = anchor_values(anchors, q, ["intercept"]), anchor_values(anchors, q, ["slope"], (0, np.inf))
        return {
            "item_intercept": self.zero.new_tensor(intercept[:, 0]),
            "item_slope": self.zero.new_tensor(slope[:, 0]),
        }

    def start(self, ease: Tensor) -> Values:
        return {"item_intercept": ease}

    def conditional_logits(self, values: Values) -> tuple[Tensor, Tensor, Tensor]:
        own = values["deviation"].T.contiguous() * values["deviation_scale"]
        shift = own.addr_(values["loading"], values["ability"])
        root = shift[: self.graph.n_roots] + values["root_mean"][:, None]
        if not self.graph.n_edges:
            return root, root[:0], root[:0]
        negative = shift.index_select(0, self.graph.child) + values["negative_mean"][:, None]
        return root, negative + values["gap"][:, None], negative

    def penalty(self, values: Values) -> None:
        return None

    def logits(self, values: Values, state: Tensor, student: Tensor, item: Tensor) -> Tensor:
        """The interaction, rescaled: its rise from no mastery to full is the slope, its midpoint the intercept."""
        values, levels = self.with_anchors(values), torch.arange(3, device=item.device)
        marks = torch.cat([(levels / 2).expand(self.n_attributes, -1), state], 1)
        everything = torch.arange(self.n_items, device=item.device)
        plain = super().logits(
            values,
            marks,
            torch.cat([levels.repeat_interleave(self.n_items), student + 3]),
            torch.cat([everything.repeat(3), item]),
        )
        none, half, full, own = plain.split([self.n_items] * 3 + [len(item)])
        slope = values["slope"] * values["item_slope"] / (full - none + 1e-3)
        return (values["item_intercept"] - slope * half).index_select(0, item) + slope.index_select(0, item) * own
