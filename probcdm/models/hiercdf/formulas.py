"""What a model with continuous parameters for each student declares: its priors and its formulas."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from probcdm.data import QMatrix
from probcdm.data.labels import listed, suggestion
from probcdm.errors import DataError
from probcdm.program.priors import Dependent, Priors, declared, is_function
from probcdm.program.sites import Values

BY_ITEM = ("item_intercept", "item_slope", "item_feature", "discrimination", "difficulty")


def needed_attributes(q: QMatrix, device: torch.device) -> tuple[Tensor, Tensor]:
    """(J, k) each item's attributes, padded to one length, and ones where they are not padding."""
    item, attribute = np.nonzero(q.matrix)
    slot = np.arange(len(item)) - np.searchsorted(item, item)
    index = np.zeros((len(q.items), slot.max() + 1), dtype=np.int64)
    mask = np.zeros(index.shape, dtype=np.float32)
    index[item, slot], mask[item, slot] = attribute, 1
    return torch.as_tensor(index, device=device), torch.as_tensor(mask, device=device)


def answers(logits: Tensor) -> dist.Bernoulli:
    """The distribution of answers with these logits."""
    return dist.Bernoulli(logits=logits, validate_args=False)


class Formulas:
    """A model's priors and formulas on one device. Tables of mastery have students in columns."""

    priors: Priors  # shared by all students
    student_priors: Priors  # of one student
    place: np.ndarray | None = None  # each attribute's row of the state, if the state is mastery
    n_edges = 0
    pooled = True  # students are drawn from a population, rather than free

    def replace_priors(self, replaced: Mapping[str, Any], zero: Tensor) -> None:
        """Functions come last, in the order given, and read shared sites. A new name must be read by one."""
        known = self.priors | self.student_priors

        def fitted(name: str) -> Any:
            def expanded(prior: Any) -> Any:
                try:
                    return prior.expand(known[name].shape())
                except (AttributeError, RuntimeError, ValueError) as error:
                    shape = tuple(known[name].shape())
                    raise DataError(
                        f"The prior {name!r} must be a Pyro distribution that expands to {shape}."
                    ) from error

            return (lambda v: expanded(replaced[name](v))) if name in functions else expanded(replaced[name])

        functions = [name for name, prior in replaced.items() if is_function(prior)]
        given = {name: fitted(name) if name in known else prior for name, prior in replaced.items()}
        shared = {name: prior for name, prior in (self.priors | given).items() if name not in self.student_priors}
        self.priors = declared(
            {name: prior for name, prior in shared.items() if name not in functions}
            | {name: shared[name] for name in functions if name in shared},
            zero,
        )
        for name in self.student_priors.keys() & given.keys():
            self.student_priors |= declared({name: given[name]}, zero, self.priors)
        priors = (self.priors | self.student_priors).values()
        read = {name for prior in priors if isinstance(prior, Dependent) for name in prior.parents}
        for name in replaced:
            if name not in known and name not in read:
                raise DataError(
                    f"The model has no prior {name!r}; it has {listed(known, 30)}.{suggestion(name, known)}"
                )

    def start(self, ease: Tensor) -> Values:
        """Starting values that differ from the priors' centres, given the logit of each item's mean score."""
        return {}

    def state(self, values: Values) -> Tensor:
        """(features, B): what the items see of each student."""
        raise NotImplementedError

    def logits(self, values: Values, state: Tensor, student: Tensor, item: Tensor) -> Tensor:
        """(A,) for answers given by these columns of ``state`` to these items."""
        raise NotImplementedError

    def for_items(self, values: Values, items: Tensor) -> tuple[Formulas, Values, Tensor]:
        """Formulas and values that do no work on other items, and the places of these among theirs."""
        return self, values, items

    def penalty(self, values: Values) -> Tensor | None:
        """(B,) to take from each student's log-density."""
        return None

    def labels(self, q: QMatrix) -> dict[str, dict[str, Any]]:
        """For each site whose first dimension has names: that dimension and its labels."""
        return {name: {"item": q.items} for name in BY_ITEM} | {"mastery_logit": {"attribute": q.attributes}}

    def item_terms(self, draws: Values, q: QMatrix) -> Iterator[tuple[np.ndarray, Any, Tensor]]:
        """For each site that describes items: their positions, the terms' names, and draws (P, terms)."""
        every = np.arange(len(q.items))
        for name in ("item_intercept", "item_slope", "discrimination"):
            if name in draws:
                yield every, name.removeprefix("item_"), draws[name]
        for d, feature in enumerate(draws["item_feature"].unbind(-1) if "item_feature" in draws else (), 1):
            yield every, f"feature:{d}", feature
        if "difficulty" in draws:
            item, attribute = np.nonzero(q.matrix)
            used = needed_attributes(q, draws["difficulty"].device)[1] > 0
            yield item, "difficulty:" + q.attributes[attribute].astype(str), draws["difficulty"][:, used]
