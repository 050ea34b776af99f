"""Item rules: how the attributes that an item needs combine into a chance of success."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from probcdm.errors import DataError
from probcdm.models.lcdm.declared import Formula
from probcdm.models.lcdm.items.groups import Groups, Lattice
from probcdm.models.lcdm.items.linear import LINKS, LinearPart, effects
from probcdm.models.lcdm.items.part import DeclaredItems, ItemPart
from probcdm.models.lcdm.items.saturated import SaturatedPart
from probcdm.program.sites import Values
from probcdm.settings import COUNT, NOT_NEGATIVE, PROBABILITY, changed, check

STRENGTH, LOW, HIGH = 2.0, 0.2, 0.8  # of a prior that is not learnt


class Rule:
    """Base of item rules. Subclass it with :meth:`priors` and :meth:`probability`.

    A rule of your own is monotone if its formula and priors make it so.

    Examples
    --------
    DINA, rebuilt:

    >>> import pyro.distributions as dist
    >>> class MyDINA(Rule):
    ...     def priors(self, groups):
    ...         two = groups.tensor([2.0] * groups.n_items)
    ...         return {"guess": dist.Beta(two, 2 * two), "gain": dist.Beta(2 * two, two)}
    ...
    ...     def probability(self, values, groups):
    ...         guess, gain = values["guess"][groups.item], values["gain"][groups.item]
    ...         return guess + (1 - guess) * gain * (groups.share == 1)
    """

    link: ClassVar[str] = "logit"  # the scale of its effects

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def order(self) -> int | None:
        """The most attributes in one effect; None where every group may have a probability of its own."""
        return None

    def priors(self, groups: Groups) -> Mapping[str, Any]:
        """For each parameter, by name: a Pyro distribution, or a function of the values before it that gives one."""
        raise NotImplementedError(f"{type(self).__name__} must define priors(self, groups).")

    def probability(self, values: Values, groups: Groups) -> Tensor:
        """(G,) each group's chance of a right answer, given one value of each parameter."""
        raise NotImplementedError(f"{type(self).__name__} must define probability(self, values, groups).")

    def reduce(self, patterns: np.ndarray) -> np.ndarray:
        """For patterns (L, k) of an item's attributes, the pattern that each is treated as."""
        return patterns

    def terms(self, p: Tensor, lattice: Lattice, attributes: Sequence[str], scale: str | None) -> tuple[str, Values]:
        """The scale and the named terms that describe one item's success probabilities ``p`` (..., G).

        ``scale`` is "logit", or None for the rule's own terms.
        """
        return "logit", linear_terms(p, lattice, attributes, "logit", None)

    def bind(self, groups: Groups, monotone: bool, site: str) -> ItemPart:
        """The rule's part of the program. ``site`` is a name that is free for it to use."""
        prefix = "" if site == self.name else f"{site}_"
        formula = Formula(
            self.name, self.priors(groups), lambda v: self.probability(v, groups), groups.share, "group", prefix
        )
        return DeclaredItems(formula)


def effect_name(subset: Sequence[int], attributes: Sequence[str]) -> str:
    return ":".join(attributes[k] for k in subset) or "intercept"


def linear_terms(p: Tensor, lattice: Lattice, attributes: Sequence[str], link: str, order: int | None) -> Values:
    """The intercept, main effects and interactions under a link."""
    subsets, design = effects(lattice, order)
    first = design.argmax(axis=0)  # each effect is read off the lowest group that has it
    values = LINKS[link].forward(p[..., first]) @ p.new_tensor(np.linalg.inv(design[first]).round()).T
    names = [effect_name(subset, attributes) for subset in subsets]
    return {names[i]: values[..., i] for i in sorted(range(len(names)), key=lambda i: (len(subsets[i]), subsets[i]))}


@dataclass(frozen=True, kw_only=True)
class BuiltInRule(Rule):
    """A rule with a Beta prior on each group's success probability. By default it is learnt from all the items.

    Giving any of these settings fixes the prior instead.

    Parameters
    ----------
    strength : float, optional
        How many students the prior is worth for each coefficient; 2 if only the others are given.
    low, high : float, optional
        The success rates of those students with none and with all of the item's attributes; 0.2 and 0.8 likewise.
    """

    strength: float | None = None
    low: float | None = None
    high: float | None = None
    short: ClassVar[str]

    def __post_init__(self) -> None:
        check(self, strength=NOT_NEGATIVE, low=PROBABILITY, high=PROBABILITY)
        if (self.low or LOW) > (self.high or HIGH):
            raise DataError(f"A rule's low, {self.low or LOW}, must not exceed its high, {self.high or HIGH}.")

    @property
    def name(self) -> str:
        return self.short

    def bind(self, groups: Groups, monotone: bool, site: str) -> ItemPart:
        low, high, learns = self.low or LOW, self.high or HIGH, not changed(self, "strength", "low", "high")
        rate = low + (high - low) * groups.share
        pseudo_counts = (STRENGTH if self.strength is None else self.strength) * torch.stack([rate, 1 - rate])
        if self.order is None:
            return SaturatedPart(f"{site}_success", groups, monotone, pseudo_counts, learns)
        return LinearPart(f"{site}_effects", groups, self.link, self.order, monotone, pseudo_counts, learns)

    def terms(self, p: Tensor, lattice: Lattice, attributes: Sequence[str], scale: str | None) -> tuple[str, Values]:
        link = scale or self.link
        return link, linear_terms(p, lattice, attributes, link, self.order if link == self.link else None)


@dataclass(frozen=True)
class LogLinearRule(BuiltInRule):
    """The LCDM's own rule, ``"lcdm"``: main effects and interactions on the logit scale.

    Parameters
    ----------
    max_order : int, optional
        The most attributes in one interaction. By default all are present, as in G-DINA.
    """

    max_order: int | None = None
    short = "lcdm"

    def __post_init__(self) -> None:
        super().__post_init__()
        check(self, max_order=COUNT)

    @property
    def order(self) -> int | None:
        return self.max_order


@dataclass(frozen=True)
class DINA(BuiltInRule):
    """``"dina"``: students with every needed attribute may slip; all others guess."""

    short = "dina"

    def reduce(self, patterns: np.ndarray) -> np.ndarray:
        return patterns & patterns.all(axis=1, keepdims=True)

    def terms(self, p: Tensor, lattice: Lattice, attributes: Sequence[str], scale: str | None) -> tuple[str, Values]:
        if scale is None:
            return "probability", {"guess": p[..., 0], "slip": 1 - p[..., 1]}
        return super().terms(p, lattice, attributes, scale)


@dataclass(frozen=True)
class DINO(DINA):
    """``"dino"``: students with any needed attribute may slip; those with none guess."""

    short = "dino"

    def reduce(self, patterns: np.ndarray) -> np.ndarray:
        return patterns | patterns.any(axis=1, keepdims=True)

    def terms(self, p: Tensor, lattice: Lattice, attributes: Sequence[str], scale: str | None) -> tuple[str, Values]:
        scale, terms = super().terms(p, lattice, attributes, scale)
        return scale, {"|".join(attributes) if name == ":".join(attributes) else name: v for name, v in terms.items()}


@dataclass(frozen=True)
class CRUM(BuiltInRule):
    """``"crum"``: attributes add on the logit scale. Also known as the linear logistic model."""

    short = "crum"

    @property
    def order(self) -> int:
        return 1


@dataclass(frozen=True)
class ACDM(CRUM):
    """``"acdm"``: attributes add on the probability scale."""

    short = "acdm"
    link = "identity"


@dataclass(frozen=True)
class RRUM(CRUM):
    """``"rrum"``: each missing attribute multiplies the full master's chance ``pi_star`` by its ``r``."""

    short = "rrum"
    link = "log"

    def terms(self, p: Tensor, lattice: Lattice, attributes: Sequence[str], scale: str | None) -> tuple[str, Values]:
        link, terms = super().terms(p, lattice, attributes, scale)
        if scale is not None:
            return link, terms
        penalties = {f"r:{name}": (-value).exp() for name, value in list(terms.items())[1:]}
        return "ratio", {"pi_star": p[..., -1], **penalties}


RULES: dict[str, type[BuiltInRule]] = {rule.short: rule for rule in (LogLinearRule, DINA, DINO, ACDM, CRUM, RRUM)}
