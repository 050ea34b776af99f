"""The tracing model's priors, and how its sites make the tables of probabilities that the filter reads."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from torch import Tensor

from probcdm.marginal.chains.filtering import Rates
from probcdm.program.priors import Priors
from probcdm.program.sites import Values

LANES, WIDEST = 8, 2.45  # levels of ability, and the last in standard deviations
EDGE = 1e-9  # no probability comes closer to 0 or 1
ANCHOR_STEPS = 5
SPREAD = 0.6  # of attributes or items about their mean, until it is learnt
DAY, MINUTE, OTHERS = 86_400, 60, 100  # units of gaps: for fading, for pauses, and for fading without timestamps

# On real logs the likelihood hardly says where "mastered" begins. These bounds hold it where a teacher would.
GAP = 1.0, 5.0  # log-odds between a master and another
MOST_LEARN = 0.7
MOST_CONJUNCTIVE = 0.3
MOST_FADE = 0.6  # time alone makes mastery unsure, and only answers show that it is gone
MOST_DRIFT = 0.02
MOST_LOADING = MOST_FORM = 1.5
PRESSED = 1.4  # the log-odds of a rate's way to its bound, from which the bound decides it
EASE_SPREAD = 0.25  # an attribute's difficulty belongs in its mastery
# A master feels this much less of a disadvantage, and more of an advantage. On a hard log, others feel the reverse.
CUSHION = 0.5
USUAL, STEEP = 0.6, 15  # a log's hardness is this slope times how far its share of right answers lies below that


@dataclass(frozen=True)
class Features:
    """Which parts of the model are on; :class:`~probcdm.Tracing` describes them."""

    ability: bool
    item_effects: bool
    forgetting: bool
    fading: bool
    bounded: bool


class Equations:
    """Every site is normal. A rate is its ``_mean`` site plus an attribute's deviation, and likewise an item's.

    ``timed`` says that gaps are in seconds, and not in answers. ``fixed`` (J, 2) is the chance that a master, and
    another, gets an anchor right on first meeting it; NaN for any other item.
    """

    def __init__(
        self, needs: np.ndarray, ordered: bool, on: Features, timed: bool, fixed: np.ndarray, device: torch.device
    ) -> None:
        self.on, self.timed, self.ordered, (n_items, n_attributes) = on, timed, ordered, needs.shape
        self.zero = torch.zeros((), dtype=torch.float64, device=device)
        # Items of one kind have the same chances: without their own effects, all that need the same attributes.
        rows = np.array([*map(bytes, np.packbits(needs, 1))], object)
        kind, is_free = np.arange(n_items) if on.item_effects else pd.factorize(rows)[0], np.isnan(fixed[:, 0])
        self.kind = pd.factorize(np.where(is_free, kind, -1 - np.arange(n_items)))[0]
        self.anchors = torch.as_tensor(self.kind[~is_free], device=device)
        self.fixed = self.zero.new_tensor(fixed[~is_free])
        needs = needs[np.unique(self.kind, return_index=True)[1]]
        self.needs = [torch.as_tensor(own, device=device) for own in np.nonzero(needs)]
        self.width, self.wide = self.zero.new_tensor(needs.sum(axis=1)), bool(needs.sum() > len(needs))
        self.ability = self.zero.new_tensor(np.linspace(-WIDEST, WIDEST, LANES) if on.ability else [0])
        self.shares = (-(self.ability**2) / 2).softmax(0)

        by_attribute = {"start": (0, 1.5), "learn": (-1.5, 1), "ease": (0.3, 0.7)}
        by_attribute |= {"gap": (0.3, 1) if on.bounded else (3, 1.5)}
        by_attribute |= {"forget": (-4.5, 1.5)} if on.forgetting else {}
        by_attribute |= {"fade": (-2.5, 2.5)} if on.fading else {}
        by_item = ["item_ease", "item_gap", *["item_loading"] * on.ability] * on.item_effects
        self.pooled = dict.fromkeys(by_attribute, int(n_attributes)) | dict.fromkeys(by_item, int(n_items))
        self.single = {f"{name}_mean": prior for name, prior in by_attribute.items()}
        for used, priors in (
            (on.ability, {"ability_on_start": (0.3, 0.7), "ability_on_learn": (0.3, 0.5), "loading_mean": (-1, 1)}),
            (on.ability, {"drift": (-2.2, 1.5), "form": (-1.5, 1), "form_change": (-2.5, 1)}),
            (on.ability and timed, {"drift_power": (0, 1), "form_power": (0, 1)}),
            (on.fading, {"fade_power": (0, 1), "fade_limit": (1, 1.5)}),
            (on.fading and on.ability, {"ability_on_fade": (0, 1)}),
            (on.item_effects, {"met_before": (0, 1)}),
            (self.wide and on.bounded, {"conjunctive": (0, 1)}),
            (ordered, {"unready_start": (-1, 1.5), "unready_learn": (-1, 1.5)}),
        ):
            self.single |= priors if used else {}
        self.learnable = [name for name in self.pooled if not (name == "ease" and on.bounded)]  # their spreads

    def priors(self, learnt: Values) -> Priors:
        """Given any spreads, and any share of right answers, that were learnt."""
        zero, single = self.zero, dict(self.single)
        if self.on.bounded:  # held, since the likelihood would move it as it would the bounds
            single["hardness"] = STEEP * (USUAL - float(learnt.get("share_right", USUAL))), 0.05
        found = {name: dist.Normal(zero + mean, zero + sd) for name, (mean, sd) in single.items()}
        for name, size in self.pooled.items():
            spread = learnt.get(f"{name}_spread", zero + (SPREAD if name in self.learnable else EASE_SPREAD))
            found[name] = dist.Normal(zero.expand(size), spread).to_event(1)
        return found

    def _cap(self, most: float) -> float:
        return most if self.on.bounded else 1.0

    def _of_items(self, v: Values, name: str) -> Tensor:
        """(kinds,) the mean of its attributes' values, plus its own deviation."""
        total = torch.zeros_like(self.width).index_add(0, self.needs[0], v[name][self.needs[1]])
        return v[f"{name}_mean"] + total / self.width + v.get(f"item_{name}", 0)

    def _by_lane(self, v: Values, name: str, slope: Tensor | float = 0.0) -> Tensor:
        """(K, lanes) an attribute's rate at each level of ability."""
        return ((v[f"{name}_mean"] + v[name])[:, None] + slope * self.ability).sigmoid()

    def _by_branch(self, v: Values, name: str, rate: Tensor) -> Tensor:
        """(K, 2, lanes) with all prerequisites, and without. Without a hierarchy there is one."""
        return torch.stack([rate, *([rate * v[f"unready_{name}"].sigmoid()] if self.ordered else [])], 1)

    def answers(self, v: Values, kind: Tensor, met: Tensor) -> Tensor:
        """(cases, 2, forms, lanes) the chance of a right answer for a master and for another."""
        odds = self._log_odds(v, kind, met)
        if len(self.anchors):
            shifts = odds.new_zeros(len(self.width), 2).index_copy(0, self.anchors, self._shifts(v))
            odds = odds + shifts[kind, :, None, None]
        return odds.sigmoid().clamp(EDGE, 1 - EDGE)

    def _shifts(self, v: Values) -> Tensor:
        """(anchors, 2) what brings the population's chances to the fixed ones. Ability and practice act as ever."""
        odds, shift = self._log_odds(v, self.anchors, 0 * self.anchors), torch.zeros_like(self.fixed)
        for _ in range(ANCHOR_STEPS):
            p = (odds + shift[..., None, None]).sigmoid()
            mean, slope = (own.mean(2) @ self.shares for own in (p, p * (1 - p)))
            shift = shift + (self.fixed.logit() - mean.logit()) * mean * (1 - mean) / slope  # Newton's, in log-odds
        return shift

    def _log_odds(self, v: Values, kind: Tensor, met: Tensor) -> Tensor:
        gap = self._of_items(v, "gap")[kind, None, None]
        odds = (self._of_items(v, "ease")[kind] + v.get("met_before", 0) * met)[:, None, None]
        if self.on.ability:
            loading = (v["loading_mean"] + v.get("item_loading", self.zero)).expand_as(self.width).sigmoid()
            form = self.zero.new_tensor([[-1], [1]]) * v["form"].sigmoid()
            odds = odds + (MOST_LOADING * loading[kind, None, None] * self.ability + MOST_FORM * form)
        if self.on.bounded:
            gap = GAP[0] + (GAP[1] - GAP[0]) * gap.sigmoid()
            size = odds.hypot(self.zero + 0.5) - 0.5  # a rounded absolute value
            master, odds = odds.add(size, alpha=CUSHION), odds - size * (CUSHION * v["hardness"].sigmoid())
        else:
            gap, master = torch.nn.functional.softplus(gap), odds
        return torch.stack([master + gap / 2, odds - gap / 2], 1)

    def lost(self, v: Values, gaps: Tensor) -> Tensor:
        """(K, gaps, lanes) the chance of losing an attribute while it is not practised: a Weibull curve to a limit."""
        span = gaps / DAY if self.timed else (gaps - 1) / OTHERS
        hazard = (v["fade_mean"] + v["fade"]).exp()[:, None] * span.clamp(min=EDGE) ** v["fade_power"].sigmoid()
        limit = (v["fade_limit"] + v.get("ability_on_fade", 0) * self.ability).sigmoid()
        lost = (-(-hazard).expm1() * (span > 0))[..., None] * (self._cap(MOST_FADE) * limit)
        return lost.clamp(min=EDGE)

    def pressed(self, v: Values) -> Values:
        """(K,) for each rate that has a bound: whether that holds it, and not the answers."""
        if not self.on.bounded:
            return {}
        answers = (v["gap_mean"] + v["gap"]).abs() > PRESSED
        if "conjunctive" in v and v["conjunctive"] > PRESSED:
            answers[self.needs[1][self.width[self.needs[0]] > 1]] = True
        found = {"guess": answers, "slip": answers, "learn": v["learn_mean"] + v["learn"] > PRESSED}
        return found | ({"fade": (v["fade_limit"] > 2 * PRESSED).expand_as(answers)} if self.on.fading else {})

    def _kept(self, rate: Tensor, power: Tensor | None, gaps: Tensor) -> Tensor:
        """(gaps, 1) the chance that ability, or form, lasts through a pause."""
        span = torch.ones_like(gaps) if power is None else (1 + gaps / MINUTE) ** power.sigmoid()
        return (-rate * span).exp()[:, None]

    def rates(self, v: Values, kind: Tensor, met: Tensor, gaps: Tensor) -> Rates:
        """From one value of each site, for these cases of an item that was met before or not, and these gaps."""
        on = self.on
        start = self._by_lane(v, "start", v.get("ability_on_start", self.zero).exp()).clamp(EDGE, 1 - EDGE)
        learn = (self._cap(MOST_LEARN) * self._by_lane(v, "learn", v.get("ability_on_learn", 0))).clamp(EDGE, 1 - EDGE)
        drift = self._cap(MOST_DRIFT) * v.get("drift", self.zero).sigmoid()
        return Rates(
            abilities=self.shares[None],
            ability_kept=self._kept(drift, v.get("drift_power"), gaps) if on.ability else None,
            form_kept=self._kept(v["form_change"].exp(), v.get("form_power"), gaps) if on.ability else None,
            answers=self.answers(v, kind, met),
            conjunctive=MOST_CONJUNCTIVE * v["conjunctive"].sigmoid().view(1, 1) if "conjunctive" in v else None,
            start=1 - self._by_branch(v, "start", start),
            stuck=1 - self._by_branch(v, "learn", learn),
            forget=self._by_lane(v, "forget").clamp(EDGE, 1 - EDGE) if on.forgetting else None,
            lost=self.lost(v, gaps) if on.fading else None,
            practice=1 / learn.detach(),
        )
