"""What engines learn of a Pyro program by tracing it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from pyro import poutine
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import biject_to

from probcdm.inference.protocols import Values


def sample_sites(program: Callable[..., Any], values: Values, *args: Any) -> dict[str, Any]:
    """The sample sites of one run in which the named sites take these values."""
    trace = poutine.trace(poutine.condition(program, values)).get_trace(*args)
    return {
        name: site for name, site in trace.nodes.items() if site["type"] == "sample" and not site_is_subsample(site)
    }


def latent_sites(program: Callable[..., Any], *args: Any) -> dict[str, Any]:
    with torch.no_grad():
        return {name: site for name, site in sample_sites(program, {}, *args).items() if not site["is_observed"]}


def site_log_prob(site: Any) -> Tensor:
    log_prob = site["fn"].log_prob(site["value"])
    if site["mask"] is not None:
        log_prob = log_prob * site["mask"]
    return (log_prob * site["scale"]).sum()


def is_per_student(site: Any) -> bool:
    return any(frame.name == "students" for frame in site["cond_indep_stack"])


def centre(prior: Any) -> Tensor:
    """A central value of a prior, with a little of a draw in it so that no two hidden units start alike."""
    bijection = biject_to(prior.support)
    draws = bijection.inv(prior.sample((max(4, min(64, 2**18 // prior.shape().numel())),)))
    return bijection(draws.mean(0))
