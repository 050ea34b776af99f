"""What can be learnt of a Pyro program by tracing it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, TypeAlias

import torch
from pyro import poutine
from pyro.distributions import TorchDistribution
from pyro.poutine.util import site_is_subsample
from torch import Tensor

Values: TypeAlias = dict[str, Tensor]
Site: TypeAlias = Mapping[str, Any]
Program: TypeAlias = Callable[..., Any]

STUDENTS = "students"  # the plate
ANSWERS = "answers"  # the observed site


def n_draws(values: Values) -> int:
    """Their leading dimension. A model without parameters has one draw, of nothing."""
    return next((len(value) for value in values.values()), 1)


class Collapsed(TorchDistribution):
    """A distribution that scores all of its students together much faster than one by one."""

    def total_log_prob(self, value: Tensor, float32: bool) -> Tensor:
        """``log_prob(value).sum(-1, keepdim=True)``, with the same gradient."""
        raise NotImplementedError


def sample_sites(program: Program, values: Values, *args: Any) -> dict[str, Site]:
    """The sample sites of one run in which the named sites take these values."""
    trace = poutine.trace(poutine.condition(program, values)).get_trace(*args)
    return {
        name: site for name, site in trace.nodes.items() if site["type"] == "sample" and not site_is_subsample(site)
    }


class _Placeholders(poutine.messenger.Messenger):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def _pyro_sample(self, site: Any) -> None:
        if site["value"] is None and not site_is_subsample(site):
            site["value"] = torch.full(site["fn"].shape(), 0.5, dtype=torch.float64, device=self.device)


@torch.no_grad()
def outline(program: Program, device: torch.device) -> dict[str, Site]:
    """The sample sites of a program in float64, without the cost of a draw: their values mean nothing."""
    return sample_sites(_Placeholders(device)(program), {})


def site_log_prob(site: Site, float32: bool = False) -> Tensor:
    """The site's terms of the log-density, scaled and masked."""
    fn, value, mask, scale = site["fn"], site["value"], site["mask"], site["scale"]
    if mask is None and not torch.is_tensor(scale) and scale == 1:
        return fn.total_log_prob(value, float32) if isinstance(fn, Collapsed) else fn.log_prob(value)
    return fn.log_prob(value) * scale * (1 if mask is None else mask)


def is_per_student(site: Site) -> bool:
    return any(frame.name == STUDENTS for frame in site["cond_indep_stack"])


def log_joint(
    program: Program, values: Values, prior: bool = True, float32: bool = False, vectorised: bool = True
) -> Tensor:
    """(P,) the program's log-density at values (P, ...), on their declared scale. Factors count without the prior too.

    A ``vectorised`` program runs once, with particles in the dimension left of the students', as Pyro places them.
    """

    def terms(own: Values) -> list[Tensor]:
        sites = sample_sites(program, own)
        return [site_log_prob(site, float32).double() for name, site in sites.items() if prior or name not in own]

    if vectorised:
        return reduce(
            torch.add, (term.sum(-1) for term in terms({name: value.unsqueeze(1) for name, value in values.items()}))
        )
    particles = (dict(zip(values, own, strict=True)) for own in zip(*values.values(), strict=True))
    return torch.stack([reduce(torch.add, (term.sum() for term in terms(own))) for own in particles])
