"""The surroundings of a run: its device, its seed, and the global state of torch and Pyro."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cached_property
from typing import Any, TypeVar

import pyro
import torch

from probcdm.errors import DataError
from probcdm.numerics.devices import full_precision, keep_freed_memory
from probcdm.progress import shown

T = TypeVar("T")

# Pyro's handlers and parameters, and torch's generator, belong to the whole process: threads take turns.
_TURN = threading.RLock()
_SCRATCH = ContextVar[dict[Any, Any] | None]("scratch", default=None)


def usable(device: str | torch.device) -> torch.device:
    """The device, if this machine has it."""
    try:
        probe = torch.zeros(1, device=device)
        probe.item()
    except (RuntimeError, AssertionError, TypeError, ImportError) as error:
        raise DataError(f"The device {device!r} is not available here. Use 'cpu'.") from error
    try:
        return probe.double().device
    except (RuntimeError, TypeError) as error:
        raise DataError(f"The device {device!r} has no double precision, which a fit needs. Use 'cpu'.") from error


@contextmanager
def isolated(seed: int | None, device: torch.device, progress: bool | None = None) -> Iterator[None]:
    """Run alone, in full precision, with a seeded generator, an empty parameter store and no validation.

    All are restored after. Whatever draws random numbers or runs a Pyro program does so in here.
    """
    cards = [torch.empty(0, device=device).device.index] if device.type == "cuda" else []
    keep_freed_memory()
    with _TURN, shown(progress), full_precision(device):
        checked, kept = torch.distributions.Distribution._validate_args, _SCRATCH.set({})
        try:
            with torch.random.fork_rng(cards), pyro.get_param_store().scope(), pyro.validation_enabled(False):
                for generator in (torch.default_generator, *(torch.cuda.default_generators[n] for n in cards)):
                    generator.seed() if seed is None else generator.manual_seed(seed)
                yield
        finally:
            _SCRATCH.reset(kept)
            torch.distributions.Distribution.set_default_validate_args(checked)


def scratch(owner: Hashable) -> dict[Any, Any]:
    """A place for tensors to write over, until the run ends or another owner asks. Fresh memory is slow to touch."""
    store = _SCRATCH.get()
    if store is None:
        return {}
    if owner not in store:
        store.clear()
    return store.setdefault(owner, {})


class cached(cached_property[T]):
    """A cached property that may wait its turn in :func:`isolated`. With Python 3.11's lock it could deadlock."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()
