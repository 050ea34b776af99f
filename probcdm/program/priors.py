"""Priors by site, of which any may be a function of the values before it."""

from __future__ import annotations

import copy
import weakref
from collections import UserDict
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np
import pyro
import torch
from pyro.distributions import TorchDistribution
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor
from torch.distributions import biject_to

from probcdm.data.labels import listed
from probcdm.errors import DataError
from probcdm.program.sites import Values
from probcdm.runtime import isolated

Priors: TypeAlias = dict[str, TorchDistribution]
Shapes: TypeAlias = Mapping[str, torch.Size]

_OWN = "own value"


def event_shapes(priors: Priors) -> dict[str, torch.Size]:
    return {name: prior.event_shape for name, prior in priors.items()}


def batch_shape(values: Values, shapes: Shapes) -> torch.Size:
    """The dimensions that the named values have, together, to the left of their own shapes."""
    leading = (values[name].shape[: values[name].ndim - len(shape)] for name, shape in shapes.items())
    return torch.Size(np.broadcast_shapes(*leading))


def flattened(values: Values, shapes: Shapes) -> tuple[torch.Size, Values]:
    """Their batch shape, and the named values with one leading dimension in its place."""
    batch = batch_shape(values, shapes)
    return batch, {name: values[name].expand(batch + own).reshape(batch.numel(), *own) for name, own in shapes.items()}


def mapped(function: Callable[[Values], Tensor], values: Values, shapes: Shapes, vmap: bool = True) -> Tensor:
    """A function of one set of values, applied over their batch: by ``torch.vmap``, or else by a loop."""
    batch, flat = flattened(values, shapes)
    if vmap and batch.numel() > 1:
        with pyro.validation_enabled(False):  # its checks branch on values
            found = torch.vmap(function)(flat)
    else:
        found = torch.stack([function({name: x[p] for name, x in flat.items()}) for p in range(batch.numel())])
    return found.view(batch + found.shape[1:])


class Dependent(TorchDistribution):
    """A prior that is a function of other sites, its parents. :func:`given` sets their values.

    ``make`` takes one set of values, and is mapped over any batch. ``example`` is a distribution that it gave.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {}
    spreads: tuple[str, ...] = ()  # the parents that narrow it to a point as they near zero

    def __init__(
        self, make: Callable[[Values], TorchDistribution], parents: Shapes, example: TorchDistribution, vmap: bool
    ) -> None:
        self.make, self.parents, self.example, self.vmap = make, parents, example, vmap
        self.values: Values = {}
        self.plates = self.copies = torch.Size()
        super().__init__(torch.Size(), example.event_shape, validate_args=False)

    @property
    def support(self) -> Any:
        return torch.distributions.constraints.independent(self.example.support, len(self.copies))

    def __repr__(self) -> str:
        return f"Dependent({self.example!r})"

    def _with(self, **changes: Any) -> Dependent:
        new = copy.copy(self)
        new.__dict__.update(changes)
        parents = batch_shape(new.values, new.parents) if new.values else new.copies
        new._batch_shape = torch.Size(np.broadcast_shapes(new.plates, parents[: len(parents) - len(new.copies)]))
        new._event_shape = new.copies + new.example.event_shape
        return new

    def expand(self, batch_shape: tuple[int, ...], _instance: Any = None) -> Dependent:
        return self._with(plates=torch.Size(batch_shape))

    def single(self) -> TorchDistribution | None:
        """The distribution itself, if the parents have one set of values."""
        if batch_shape(self.values, self.parents).numel() > 1:
            return None
        return self.make({name: self.values[name].reshape(shape) for name, shape in self.parents.items()})

    def log_prob(self, value: Tensor) -> Tensor:
        def one(values: Values) -> Tensor:
            return self.make({name: values[name] for name in self.parents}).log_prob(values[_OWN])

        if (single := self.single()) is not None:
            found = single.log_prob(value)
        else:
            found = mapped(
                one, self.values | {_OWN: value}, {**self.parents, _OWN: self.example.event_shape}, self.vmap
            )
        found = found.sum(-1) if self.copies else found
        return found.expand(np.broadcast_shapes(found.shape, self.batch_shape))

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        shape = torch.Size(sample_shape) + self.batch_shape + self.copies
        if (single := self.single()) is not None:
            return single.sample(shape)
        values = {name: self.values[name].expand(shape + own) for name, own in self.parents.items()}
        return mapped(lambda one: self.make(one).sample(), values, self.parents, vmap=False)


def given(prior: TorchDistribution, values: Values) -> TorchDistribution:
    """The prior at these values of the sites before it."""
    if isinstance(prior, Dependent):
        return prior._with(values={name: values[name] for name in prior.parents})
    return prior


def copied(priors: Priors, n: int) -> Priors:
    """Independent copies of a set of sites, along a new first dimension."""
    return {
        name: prior._with(copies=torch.Size([n])) if isinstance(prior, Dependent) else prior.expand([n]).to_event(1)
        for name, prior in priors.items()
    }


def renamed(priors: Priors, prefix: str) -> Priors:
    """The same sites, under names that start with ``prefix``."""

    def one(prior: Dependent) -> Dependent:
        return prior._with(
            make=lambda values: prior.make({name: values[prefix + name] for name in prior.parents}),
            parents={prefix + name: shape for name, shape in prior.parents.items()},
            spreads=tuple(prefix + name for name in prior.spreads),
        )

    return {prefix + name: one(prior) if isinstance(prior, Dependent) else prior for name, prior in priors.items()}


def log_prior(priors: Priors, values: Values) -> Tensor | float:
    """(P,) the log-density on the declared scale, with no Jacobian."""
    return sum(given(prior, values).log_prob(values[name]) for name, prior in priors.items())


def sample(priors: Priors, values: Values, shared: bool = True) -> Values:
    """A program's ``pyro.sample`` statements for these sites, which join ``values``."""
    values = dict(values)
    for name, prior in priors.items():
        value = pyro.sample(name, given(prior, values))
        # Pyro's parallel Predictive gives draws of a vector without the dimension that stands for the students.
        values[name] = value.unsqueeze(1) if shared and value.ndim == prior.event_dim + 1 else value
    return values


def draw(priors: Priors, shape: tuple[int, ...], values: Values) -> Values:
    """Draws of this shape, outside any program. They join ``values``, which broadcast against it."""
    values = dict(values)
    for name, prior in priors.items():
        own = given(prior, values)
        values[name] = own.expand(shape).sample() if own.batch_shape else own.sample(shape)
    return values


def centres(priors: Priors, known: Values) -> Values:
    """The known values, and for each other site a central one.

    That has a little of a draw in it, so that no two hidden units start alike.
    """
    values = dict(known)
    for name, prior in priors.items():
        if name not in values:
            bijection, size = biject_to(prior.support), max(4, min(64, 2**18 // prior.shape().numel()))
            values[name] = bijection(bijection.inv(given(prior, values).sample((size,))).mean(0))
    return values


def anywhere(prior: TorchDistribution, like: Tensor, shape: tuple[int, ...] = ()) -> Tensor:
    """Random values in a prior's support, with the type and device of ``like``."""
    bijection = biject_to(prior.support)
    return bijection(like.new_empty(shape + bijection.inverse_shape(prior.shape())).normal_())


class Watched(UserDict[str, Tensor]):
    """Values that note which of them are read."""

    def __init__(self, values: Values, read: set[str]) -> None:
        super().__init__(values)
        self.read = read

    def __getitem__(self, name: str) -> Tensor:
        self.read.add(name)
        return super().__getitem__(name)


def whole(name: str, prior: Any, device: torch.device) -> TorchDistribution:
    """A continuous Pyro distribution on this device, with all its dimensions declared as one event."""
    if not isinstance(prior, TorchDistributionMixin) or prior.support.is_discrete:
        raise DataError(f"The prior {name!r} must be a continuous distribution from pyro.distributions, not {prior!r}.")
    return placed(prior, device).to_event(len(prior.batch_shape))


def placed(thing: Any, device: torch.device) -> Any:
    """A copy of a distribution, with every tensor in it on this device."""
    if isinstance(thing, Tensor):
        return thing.to(device)
    if isinstance(thing, weakref.ref):  # a transform's note of its inverse
        return None
    if isinstance(thing, list):
        return [placed(own, device) for own in thing]
    if not isinstance(thing, torch.distributions.Distribution | torch.distributions.Transform):
        return thing
    new = object.__new__(type(thing))
    vars(new).update({name: placed(own, device) for name, own in vars(thing).items()})
    return new


def dependent(name: str, function: Callable[[Any], Any], before: list[Values], like: Tensor, vmap: bool) -> Dependent:
    """The prior that a function gives, after trying it on several sets of the values before it."""
    read: set[str] = set()
    try:
        examples = [whole(name, function(Watched(values, read)), like.device) for values in before]
    except KeyError as error:
        known = listed(before[0], 30) if before[0] else "nothing"
        raise DataError(
            f"The prior {name!r} reads {error}, but comes after {known}. Put what it reads first."
        ) from None
    bijections = [biject_to(example.support) for example in examples]
    middles = [one(like.new_zeros(one.inverse_shape(examples[0].shape()))) for one in bijections]
    if not all(torch.equal(middle, middles[0]) for middle in middles):
        raise DataError(f"The range of {name!r} depends on another site. Give it a fixed range, and rescale it in use.")
    parents = {site: value.shape for site, value in before[0].items() if site in read}
    prior = Dependent(lambda values: whole(name, function(values), like.device), parents, examples[0], vmap)

    def width(site: str, factor: float) -> Tensor:
        with isolated(0, like.device):
            return prior.make(before[0] | {site: factor * before[0][site]}).sample((16,)).std(0)

    positive = [site for site in parents if all((values[site] > 0).all() for values in before)]
    prior.spreads = tuple(site for site in positive if (width(site, 1e-3) < 0.1 * width(site, 1)).any())
    return prior


def is_function(prior: Any) -> bool:
    return callable(prior) and not isinstance(prior, torch.distributions.Distribution)


def declared(priors: Mapping[str, Any], like: Tensor, before: Priors | None = None) -> Priors:
    """Priors from distributions, and from functions of the values before them, which include those of ``before``."""
    found: Priors = {}
    for name, prior in priors.items():
        if not is_function(prior):
            found[name] = whole(name, prior, like.device)
            continue
        with isolated(0, like.device):
            tries = [{site: anywhere(p, like) for site, p in ((before or {}) | found).items()} for _ in range(2)]
            found[name] = dependent(name, prior, tries, like, vmap=True)
    return found


def spreads(priors: Priors) -> list[str]:
    """The sites that are the spread of another's prior. The joint density has no peak: it grows as they shrink."""
    return [name for prior in priors.values() if isinstance(prior, Dependent) for name in prior.spreads]
