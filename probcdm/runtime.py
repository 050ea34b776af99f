"""The surroundings of a run: its seed, Pyro's global state, and the progress bar."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cached_property
from typing import Any, TypeVar

import pyro
import torch
from tqdm import tqdm

from probcdm.errors import DataError

T = TypeVar("T")

DELAY = 2  # seconds of work before a bar appears
_SHOW = ContextVar[bool | None]("progress", default=None)
# Pyro's handlers and parameters, and torch's generator, belong to the whole process: threads take turns.
_TURN = threading.RLock()


def usable(device: str | torch.device) -> torch.device:
    """The device, if this machine has it."""
    try:
        return torch.zeros(1, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise DataError(f"The device {device!r} is not available here. Use 'cpu'.") from error


@contextmanager
def isolated(seed: int | None, device: torch.device, progress: bool | None = None) -> Iterator[None]:
    """Run alone, with a seeded generator, an empty parameter store and no validation; restore all three after.

    Whatever draws random numbers or runs a Pyro program does so in here.
    """
    devices = [device] if device.type == "cuda" else []
    with _TURN:
        token = _SHOW.set(progress)
        checked = torch.distributions.Distribution._validate_args
        try:
            with torch.random.fork_rng(devices), pyro.get_param_store().scope(), pyro.validation_enabled(False):
                cuda = [torch.cuda.default_generators[torch.cuda._utils._get_device_index(d, True)] for d in devices]
                for generator in (torch.default_generator, *cuda):
                    generator.seed() if seed is None else generator.manual_seed(seed)
                yield
        finally:
            _SHOW.reset(token)
            torch.distributions.Distribution.set_default_validate_args(checked)


class cached(cached_property[T]):
    """A cached property that may wait its turn in :func:`isolated`. With Python 3.11's lock it could deadlock."""

    def __init__(self, function: Callable[[Any], T]) -> None:
        super().__init__(function)
        self.lock = nullcontext()


class _Bar(tqdm):
    monitor_interval = 0  # no background thread


def progress_bar(label: str, total: int | None = None) -> tqdm:
    """A bar that appears once the work has taken a while; by default only where a person is watching."""
    show = _SHOW.get()
    if show is None:
        show = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return _Bar(desc=label, total=total, delay=DELAY, leave=False, disable=not show)
