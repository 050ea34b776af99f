"""The plain models that HierCDF is compared with: the same interactions on free features."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from probcdm.errors import DataError
from probcdm.models.base import resolve
from probcdm.models.hiercdf.formulas import Formulas, needed_attributes
from probcdm.models.hiercdf.interactions import INTERACTIONS, IRT, MF, MIRT, NCD, Interaction
from probcdm.models.hiercdf.model import StudentModel
from probcdm.program.priors import declared
from probcdm.program.sites import Values


class Baseline(StudentModel):
    """IRT (the 2PL), MIRT, MF or NeuralCD, with no hierarchy. Only NeuralCD has mastery by attribute.

    Parameters
    ----------
    q : QMatrix, or anything that ``read_qmatrix`` takes
    interaction : {"irt", "mirt", "mf", "ncd"}, or one of those built-in interactions
    """

    def __init__(self, q: Any, interaction: str | Interaction = "irt") -> None:
        self._declare(q, None)
        self.interaction = resolve(interaction, Interaction, INTERACTIONS, "interaction")
        if not isinstance(self.interaction, IRT | MF | NCD):
            raise DataError("A Baseline takes a built-in interaction. Use one of your own in HierCDF.")

    def arguments(self) -> dict[str, Any]:
        return {"interaction": self.interaction}

    def formulas(self, device: torch.device) -> Formulas:
        return (NeuralFormulas if isinstance(self.interaction, NCD) else FactorFormulas)(self, device)

    def _in_words(self) -> str:
        return f"{len(self.qmatrix.by_item.items)} items, interaction={self.interaction.name}"


class FactorFormulas(Formulas):
    """Standard normal abilities. MF, having no item term, holds its last feature at one."""

    def __init__(self, model: Baseline, device: torch.device) -> None:
        self.interaction, size = model.interaction, model.interaction.dimension
        items = torch.zeros(len(model.qmatrix.items), dtype=torch.float32, device=device)
        self.constant = isinstance(self.interaction, MF) and not isinstance(self.interaction, MIRT)
        if isinstance(self.interaction, IRT):
            priors = {
                "item_feature": dist.Normal(items[:, None], 2.0),
                "discrimination": dist.LogNormal(items - 0.5, 0.5),
            }
        else:  # one general factor, and weaker ones beside it
            mean, scale = items.new_zeros(len(items), size), items.new_full((size,), 0.2)
            mean[:, 0], scale[0] = 1.0, 0.5
            if self.constant:
                mean[:, -1], scale[-1] = 0.0, 2.0
            priors = {"item_feature": dist.Normal(mean, scale), "discrimination": dist.Normal(items, 2.0)}
        self.priors = declared(priors, items)
        self.student_priors = declared({"ability": dist.Normal(items.new_zeros(size - self.constant), 1.0)}, items)

    def start(self, ease: Tensor) -> Values:
        if isinstance(self.interaction, IRT):
            return {"item_feature": -ease[:, None]}
        features = self.priors["item_feature"].mean + 0.05 * torch.randn_like(self.priors["item_feature"].mean)
        if self.constant:
            features[:, -1] = ease
            return {"item_feature": features}
        return {"item_feature": features, "discrimination": ease}

    def state(self, values: Values) -> Tensor:
        return torch.nn.functional.pad(values["ability"], (0, int(self.constant)), value=1.0).T

    def logits(self, values: Values, state: Tensor, student: Tensor, item: Tensor) -> Tensor:
        v, discrimination = (values[name].index_select(0, item) for name in ("item_feature", "discrimination"))
        return self.interaction.logit(values, state.T.index_select(0, student), v, discrimination)


class NeuralFormulas(Formulas):
    """NeuralCD: the network reads mastery less difficulty on the attributes that the item needs."""

    def __init__(self, model: Baseline, device: torch.device) -> None:
        assert isinstance(model.interaction, NCD)
        n_items, n_attributes = model.qmatrix.shape
        self.interaction = replace(model.interaction, dimension=n_attributes)
        self.needed, self.needs = needed_attributes(model.qmatrix, device)
        self.place = np.arange(n_attributes)
        zero = self.needs.new_zeros(())
        own = {
            "difficulty": dist.Beta(torch.full_like(self.needs, 2), 2.0),
            "discrimination": dist.Beta(zero.expand(n_items) + 2, 2.0),
        }
        self.priors = declared(own | dict(self.interaction.priors(zero)), zero)
        self.student_priors = declared({"mastery_logit": dist.Normal(zero.expand(n_attributes), 1.0)}, zero)

    def start(self, ease: Tensor) -> Values:
        return {"difficulty": (-ease[:, None]).sigmoid().expand_as(self.needs)}

    def state(self, values: Values) -> Tensor:
        return values["mastery_logit"].sigmoid().T

    def logits(self, values: Values, state: Tensor, student: Tensor, item: Tensor) -> Tensor:
        needed = self.needed[item]
        gap = (state[needed, student[:, None]] - values["difficulty"][item]) * self.needs[item]
        weights = torch.nn.functional.embedding(needed, values["layer0_weight"])
        first = ((values["discrimination"][item, None] * gap)[..., None] * weights).sum(1)
        return self.interaction.network(values, first)
