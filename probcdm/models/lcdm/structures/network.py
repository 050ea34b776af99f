"""A Bayesian network of binary attributes: its conditional tables, their priors and their M-step."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from probcdm.models.parts import TRACE, Part, Values, whole
from probcdm.numerics.newton import newton_step

if TYPE_CHECKING:
    from probcdm.models.lcdm.structures.base import Network

NEVER = -1e4  # the logit of what a hard edge rules out; its probability is exactly 0
SMALLEST = 1e-4  # of a slope or a strength


def bit_table(n: int) -> np.ndarray:
    """(2^n, n): every pattern of n attributes, counting in binary with the first attribute highest."""
    return (np.arange(2**n)[:, None] >> np.arange(n)[::-1] & 1).astype(bool)


def direct(edges: np.ndarray, above: np.ndarray) -> np.ndarray:
    """The edges that the hard prerequisites ``above`` (K, K) do not imply by a longer path."""
    if not above.any():
        return edges
    return edges[[not above[edges[edges[:, 1] == child, 0], parent].any() for parent, child in edges]]


class Families:
    """Each attribute with its parents, and the layout of their tables.

    A row is an attribute with one pattern of its parents. Attributes with fewest parents come first, and
    ``starts`` gives each one's first row. Of the 2R cells, the first R lack the attribute and the rest have it.
    """

    def __init__(self, n_attributes: int, edges: np.ndarray) -> None:
        self.n_edges = len(edges)
        self.incoming: list[list[int]] = [[] for _ in range(n_attributes)]
        for number, child in enumerate(edges[:, 1]):
            self.incoming[child].append(number)
        self.parents: list[list[int]] = [edges[own, 0].tolist() for own in self.incoming]
        self.degrees = np.array([len(own) for own in self.parents])

    def __len__(self) -> int:
        return len(self.parents)

    @cached_property
    def n_rows(self) -> int:
        return int((2**self.degrees).sum())

    @cached_property
    def starts(self) -> np.ndarray:
        order = np.argsort(self.degrees, kind="stable")
        sizes = 2 ** self.degrees[order]
        return (np.cumsum(sizes) - sizes)[np.argsort(order)]

    def cells(self, patterns: np.ndarray) -> np.ndarray:
        """(..., K): the cell of each attribute's table that patterns (..., K) fall in."""
        cells = self.starts + self.n_rows * patterns.astype(np.int64)
        for k, parents in enumerate(self.parents):
            cells[..., k] += patterns[..., parents] @ 2 ** np.arange(len(parents))[::-1]
        return cells


@dataclass(frozen=True)
class _Bucket:
    """The F attributes with one number of parents. Each has D parameters, and T x rows logits."""

    parameters: Tensor  # (F, D) places among all parameters end to end
    design: Tensor  # (T rows, D)
    offset: Tensor  # (T rows,)

    def logits(self, x: Tensor) -> Tensor:
        """(..., F, T rows): an intercept, a slope times ability, less the strength of each unmet edge."""
        return x @ self.design.T + self.offset


def _log_states(logits: Tensor, dim: int) -> Tensor:
    return logsigmoid(torch.cat([-logits, logits], dim))


class NetworkPart(Part):
    """The network's parameters. Its counts (..., T, 2R) are students in each cell at each of T abilities."""

    structural = True

    def __init__(self, settings: Network, families: Families, device: torch.device) -> None:
        self.families, self.device, soft = families, device, not settings.hard
        ability = np.linspace(-settings.reach, settings.reach, settings.nodes) if settings.ability else np.zeros(1)
        self.ability = self._tensor(ability)
        self.log_mass = (-(self.ability**2) / 2).log_softmax(0)
        n = len(families)
        centre = self._tensor(np.where(families.degrees > 0, settings.strength / 2, 0.0))
        priors = {"attribute_intercept": dist.Normal(centre, settings.scale)}
        modes = [np.zeros(0)]
        for name, mode, size in (
            ("attribute_slope", settings.slope, n * settings.ability),
            ("edge_strength", settings.strength, families.n_edges * soft),
        ):
            if size:
                modes.append(np.full(size, float(mode)))
                priors[name] = dist.Gamma(1 + settings.firmness, self._tensor(settings.firmness / modes[-1]))
        self.priors = whole(priors)
        self.sizes = [prior.event_shape[0] for prior in self.priors.values()]
        self.mode = torch.cat([centre, self._tensor(np.concatenate(modes))])
        self.precision, self.firmness = settings.scale**-2, settings.firmness
        self.buckets = []
        for degree in np.unique(families.degrees):
            members, unmet = np.flatnonzero(families.degrees == degree), np.tile(~bit_table(degree), (len(ability), 1))
            places, design = [members], [np.ones(len(unmet))]
            if settings.ability:
                places, design = [*places, n + members], [*design, np.repeat(ability, 2**degree)]
            if soft and degree:
                places += list(n * len(places) + np.array([families.incoming[k] for k in members]).T)
                design += list(-1.0 * unmet.T)
            offset = self._tensor(NEVER * (unmet.any(axis=1) & settings.hard))
            at = torch.as_tensor(np.stack(places, 1), device=device)
            self.buckets.append(_Bucket(at, self._tensor(np.stack(design, 1)), offset))

    def _tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float64, device=self.device)

    def joined(self, values: Values) -> Tensor:
        """(..., D) all parameters end to end."""
        return torch.cat([values[name].double() for name in self.priors], -1)

    def named(self, x: Tensor) -> Values:
        return dict(zip(self.priors, x.split_with_sizes(self.sizes, -1), strict=True))

    def log_tables(self, values: Values) -> Tensor:
        """(..., T, 2R): the log-probability of each attribute's state, given its parents' and the ability."""
        x, nodes = self.joined(values), len(self.ability)
        logits = [bucket.logits(x[..., bucket.parameters]).unflatten(-1, (nodes, -1)) for bucket in self.buckets]
        return _log_states(torch.cat([own.transpose(-2, -3).flatten(-2) for own in logits], -1), -1)

    def expected_log_likelihood(self, values: Values, counts: Tensor) -> Tensor:
        return (counts * self.log_tables(values)).flatten(1).sum(1)

    def _by_bucket(self, counts: Tensor) -> list[Tensor]:
        """For each bucket (..., F, 2 T rows): those who lack the attribute, then those who have it."""
        sizes = [len(bucket.parameters) * len(bucket.design) // len(self.ability) for bucket in self.buckets]
        pieces = zip(self.buckets, counts.unflatten(-1, (2, -1)).split_with_sizes(sizes, -1), strict=True)
        # From (..., T, state, F, rows) to (..., F, state, T, rows).
        return [own.unflatten(-1, (len(b.parameters), -1)).transpose(-4, -2).flatten(-3) for b, own in pieces]

    def _objective(self, bucket: _Bucket, x: Tensor, counts: Tensor, belief: float) -> Tensor:
        """(..., F): each family's expected log-likelihood, plus ``belief`` times its log-prior."""
        mode = self.mode[bucket.parameters]
        ratio = x[..., 1:] / mode[:, 1:]
        prior = self.firmness * (ratio.log() - ratio).sum(-1) - self.precision * (x[..., 0] - mode[:, 0]) ** 2 / 2
        return (counts * _log_states(bucket.logits(x), -1)).sum(-1) + belief * prior

    def _slopes(self, bucket: _Bucket, x: Tensor, counts: Tensor, belief: float) -> tuple[Tensor, Tensor]:
        """The gradient and the curvature of :meth:`_objective`."""
        mode, (lacking, having) = self.mode[bucket.parameters], counts.chunk(2, -1)
        p, first, rest = bucket.logits(x).sigmoid(), x[..., :1], x[..., 1:]
        pull = torch.cat([self.precision * (mode[:, :1] - first), self.firmness * (1 / rest - 1 / mode[:, 1:])], -1)
        stiffness = torch.cat([torch.full_like(first, self.precision), self.firmness / rest**2], -1)
        weight = ((lacking + having) * p * (1 - p)).unsqueeze(-1)
        information = bucket.design.T @ (weight * bucket.design) + belief * stiffness.diag_embed()
        return (having * (1 - p) - lacking * p) @ bucket.design + belief * pull, information

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        """A Newton step of each family's logistic regression."""
        found, belief = self.joined(values), 1.0 if prior else TRACE
        for bucket, own in zip(self.buckets, self._by_bucket(counts), strict=True):
            x = found[..., bucket.parameters]
            positive = x.new_ones(x.shape[-1]).diag()[1:]
            limits = (positive, x.new_full((len(positive),), SMALLEST)) if len(positive) else None
            found[..., bucket.parameters] = newton_step(
                partial(self._objective, bucket, counts=own, belief=belief),
                x,
                *self._slopes(bucket, x, own, belief),
                limits,
            )
        return self.named(found)

    def _proposal(self, bucket: _Bucket, x: Tensor, counts: Tensor) -> Any:
        """The normal that a Newton step from ``x`` suggests."""
        gradient, information = self._slopes(bucket, x, counts, 1.0)
        mean = x + torch.linalg.solve(information, gradient)
        return dist.MultivariateNormal(mean, precision_matrix=information, validate_args=False)

    def draw(self, values: Values, counts: Tensor) -> Values:
        """A Metropolis-Hastings step for each family."""
        found = self.joined(values)
        for bucket, own in zip(self.buckets, self._by_bucket(counts), strict=True):
            x = found[..., bucket.parameters]
            forth = self._proposal(bucket, x, own)
            tried = forth.sample()
            tried = tried.where((tried[..., 1:] > 0).all(-1, keepdim=True), x)
            gain = self._objective(bucket, tried, own, 1.0) - self._objective(bucket, x, own, 1.0)
            gain += self._proposal(bucket, tried, own).log_prob(x) - forth.log_prob(tried)
            found[..., bucket.parameters] = tried.where((torch.rand_like(gain).log() < gain)[..., None], x)
        return self.named(found)

    def scores(self, values: Values, counts: Tensor) -> Tensor:
        """(n, D): the gradient at one set of values of the expected log-likelihood of each of counts (n, T, 2R)."""
        x = self.joined(values).expand(len(counts), -1).clone()
        with torch.enable_grad():
            total = NetworkPart.expected_log_likelihood(self, self.named(x.requires_grad_()), counts).sum()
            return torch.autograd.grad(total, x)[0]


class ListedNetworkPart(NetworkPart):
    """The same network over patterns that are few enough to list. Its counts (..., C) are by pattern."""

    conjugate = True

    def __init__(self, settings: Network, families: Families, patterns: np.ndarray, device: torch.device) -> None:
        super().__init__(settings, families, device)
        cells = families.cells(patterns)
        places = np.stack([np.repeat(np.arange(len(cells)), cells.shape[1]), cells.ravel()])
        shape = len(cells), 2 * families.n_rows
        ones = self._tensor(np.ones(cells.size))
        within = torch.sparse_coo_tensor(
            torch.as_tensor(places, device=device), ones, shape, device=device, check_invariants=False
        ).coalesce()
        self.within = within.to_dense() if shape[0] * shape[1] <= 2**20 else within  # (C, 2R)

    def _joint(self, values: Values) -> Tensor:
        """(..., T, C) the log-probability of each ability and pattern."""
        return _times(self.within, self.log_tables(values)) + self.log_mass[:, None]

    def probabilities(self, values: Values) -> Tensor:
        return self._joint(values).logsumexp(-2).exp()

    expected_log_likelihood = Part.expected_log_likelihood

    def maximise(self, values: Values, counts: Tensor, prior: bool) -> Values:
        """Students are shared out over abilities, which is one more E-step, and then over cells."""
        students = self._joint(values).softmax(-2) * counts.unsqueeze(-2)
        return super().maximise(values, _times(self.within.t(), students), prior)

    def draw(self, values: Values, counts: Tensor) -> Values:
        """Each student is dealt an ability first."""
        given = self._joint(values).softmax(-2).mT
        cell = torch.repeat_interleave(counts.flatten().round().long())
        node = given.flatten(0, -2)[cell].multinomial(1)[:, 0]
        students = (cell * given.shape[-1] + node).bincount(minlength=given.numel()).view(given.shape)
        return super().draw(values, _times(self.within.t(), students.mT.double()))


def _times(matrix: Tensor, x: Tensor) -> Tensor:
    """A matrix, which may be sparse, applied to the last dimension."""
    return matrix.mm(x.reshape(-1, x.shape[-1]).T).T.reshape(*x.shape[:-1], -1)
