"""Many independent runs, through joblib."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import joblib
import pandas as pd
import torch

from probcdm.files import atomic
from probcdm.runtime import progress_bar

T = TypeVar("T")
WORKER_START = 8.0  # seconds of work below which starting processes costs more than it saves


def _on_one_thread(function: Callable[[Any], T], argument: Any) -> T:
    """Sums then round alike wherever a run takes place."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return function(argument)
    finally:
        torch.set_num_threads(threads)


def each(function: Callable[[Any], T], arguments: Iterable[Any], jobs: int | None, label: str) -> Iterator[T]:
    """``function`` of each argument, in order.

    ``jobs`` is the number of processes. By default a ``joblib.parallel_config`` decides, or else all cores
    are used if the first run shows that the work is long enough to repay starting them.
    """
    left = list(arguments)
    with progress_bar(label, len(left)) as bar:
        backend, configured = joblib.parallel.get_active_backend()
        if jobs is None and configured is None and isinstance(backend, joblib.parallel.LokyBackend) and left:
            began = time.perf_counter()
            first = _on_one_thread(function, left.pop(0))
            jobs = -1 if (time.perf_counter() - began) * len(left) > WORKER_START and len(left) > 1 else 1
            bar.update()
            yield first
        runs = (joblib.delayed(_on_one_thread)(function, argument) for argument in left)
        for result in joblib.Parallel(jobs or configured or -1, return_as="generator")(runs):
            bar.update()
            yield result


def study(
    run: Callable[[int], Mapping[str, Any]],
    seeds: int | Iterable[int],
    *,
    jobs: int | None = None,
    resume: str | os.PathLike[str] | None = None,
) -> pd.DataFrame:
    """Repeat a seeded experiment on local cores, or on a cluster under ``joblib.parallel_config``.

    Parameters
    ----------
    run : callable
        From a seed to a mapping of numbers, text or arrays.
    seeds : int or iterable of int
        A number n stands for 0 to n - 1.
    jobs : int, optional
        Processes to use. By default all cores, when the work is long enough to gain by it.
    resume : path, optional
        A folder for this study alone. Each run is kept there, and a seed found there is not run again.

    Returns
    -------
    pandas.DataFrame
        A row for each seed.
    """
    wanted = list(range(seeds)) if isinstance(seeds, int) else [int(seed) for seed in seeds]
    files = {} if resume is None else {seed: Path(resume) / f"seed-{seed}.json" for seed in wanted}
    done = {seed: file.read_text() for seed, file in files.items() if file.exists()}
    left = [seed for seed in wanted if seed not in done]
    for seed, result in zip(left, each(run, left, jobs, "Study"), strict=True):
        done[seed] = json.dumps(dict(result), default=lambda value: value.tolist())
        if files:
            with atomic(files[seed]) as draft:
                draft.write_text(done[seed])
    return pd.DataFrame([json.loads(done[seed]) for seed in wanted], pd.Index(wanted, name="seed"))
