"""What differs between the CPU and an accelerator: the room to work in, and the cost of looking at a result."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache

import numpy as np
import torch
from torch import Tensor

HOST = torch.device("cpu")
CARD = 2**36  # bytes of the card that budgets are stated for


def is_host(device: torch.device) -> bool:
    """Whether Python reads its tensors for free. Elsewhere it must wait for all the work that is queued."""
    return device.type == "cpu"


def room(device: torch.device, on_cpu: int, on_card: int) -> int:
    """How many numbers to work on at once. A card with under 64 GB to spare gets its share of ``on_card``."""
    if device.type != "cuda":
        return on_cpu
    spare = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    # A power of two, so that sums round alike from run to run.
    return max(1, on_card * min(CARD, 1 << (spare.bit_length() - 1)) // CARD)


@cache
def keep_freed_memory() -> None:
    """Once glibc has seen a large block freed, it reuses such blocks rather than fault each step's tensors in anew.

    See M_MMAP_THRESHOLD in mallopt(3). The block is never touched, and other allocators lose nothing by it.
    """
    np.empty(31 * 2**20, dtype=np.uint8)


def sent(array: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """From the host to a device, without waiting for it."""
    return torch.as_tensor(array, device=HOST).to(device, non_blocking=True)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Without TF32 or autocast, whose products err by whole points of log-likelihood. The user's settings return."""
    backends = [getattr(backend, "matmul", None) for backend in (torch.backends.cuda, torch.backends.mkldnn)]
    each = [(own, own.fp32_precision) for own in backends if own and hasattr(own, "fp32_precision")]  # from torch 2.9
    overall = "highest"
    with suppress(RuntimeError):  # torch refuses to say, once a backend has a setting of its own
        overall = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with (
            torch.autocast(device.type, enabled=False)
            if torch.amp.is_autocast_available(device.type)
            else nullcontext()
        ):
            yield
    finally:
        torch.set_float32_matmul_precision(overall)
        for own, setting in each:
            own.fp32_precision = setting
