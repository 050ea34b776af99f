"""Bars that appear once work has taken a while, and say how far it is."""

from __future__ import annotations

import math
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")

DELAY = 2  # seconds of work before a bar appears
FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"
_SHOW = ContextVar[bool | None]("progress", default=None)
_BEGAN = ContextVar[float | None]("began", default=None)


@contextmanager
def shown(show: bool | None) -> Iterator[None]:
    """One wait, with bars on or off. None leaves them as they are: at first, on only where a person is watching."""
    setting = _SHOW.set(_SHOW.get() if show is None else show)
    clock = _BEGAN.set(_BEGAN.get() or time.monotonic())
    try:
        yield
    finally:
        _SHOW.reset(setting)
        _BEGAN.reset(clock)


class Bar(tqdm):
    """It counts toward its total; or for work of unknown length, it holds a share that never falls."""

    monitor_interval = 0  # no background thread
    _stage, _largest = (0.0, 0.99), 0.0

    def stage(self, share: float) -> None:
        """The work that comes next is this share of what is left."""
        done = self.n / self.total
        self._stage, self._largest = (done, done + share * (0.99 - done)), 0.0

    def reach(self, share: float) -> None:
        """So much of the stage is done."""
        start, end = self._stage
        self.update(max(0, (start + min(share, 1) * (end - start)) * self.total - self.n))

    def near(self, gap: float, goal: float) -> None:
        """For a gap that falls about geometrically, such as each step's gain. The work ends when it is at ``goal``."""
        share = float(0 < gap <= goal)
        if 0 < goal < gap < math.inf:
            self._largest = max(self._largest, gap)
            share = math.log(self._largest / gap) / math.log(self._largest / goal)
        self.reach(share)


def progress_bar(label: str, total: float = 1) -> Bar:
    show = _SHOW.get()
    if show is None:
        show = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    waited = time.monotonic() - (_BEGAN.get() or math.inf)  # in earlier stages
    delay = min(DELAY, max(DELAY / 4, DELAY - waited))
    return Bar(desc=label, total=total or 1, delay=delay, miniters=0, leave=False, disable=not show, bar_format=FORMAT)


def tracked(steps: Collection[T], label: str) -> Iterator[T]:
    """These steps, under a bar that counts them."""
    with progress_bar(label, len(steps)) as bar:
        for step in steps:
            yield step
            bar.update()
