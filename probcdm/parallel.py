"""Many independent runs, through joblib."""

from __future__ import annotations

import json
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import joblib
import pandas as pd
import torch

from probcdm._version import __version__
from probcdm.errors import DataError
from probcdm.files import atomic, expanded
from probcdm.fingerprint import fingerprint
from probcdm.numerics.devices import HOST, is_host
from probcdm.progress import progress_bar

T = TypeVar("T")
WORKER_START = 8.0  # seconds of work below which starting processes costs more than it saves
REPEATED = 5  # kept runs, all with different results, that a function must repeat to claim a folder
_RUNS: list[int] = []  # for each run under way in any thread, torch's number of threads before the first
_RUNS_LOCK = threading.Lock()


def _on_one_thread(function: Callable[[Any], T], argument: Any) -> T:
    """Sums then round alike wherever a run takes place."""
    with _RUNS_LOCK:
        _RUNS.append(_RUNS[0] if _RUNS else torch.get_num_threads())
        torch.set_num_threads(1)
    try:
        return function(argument)
    finally:
        with _RUNS_LOCK:
            threads = _RUNS.pop()
            if not _RUNS:
                torch.set_num_threads(threads)


def each(
    function: Callable[[Any], T], arguments: Iterable[Any], jobs: int | None, label: str, device: torch.device = HOST
) -> Iterator[T]:
    """``function`` of each argument, in order.

    ``jobs`` is the number of processes. By default a ``joblib.parallel_config`` decides, or else all cores
    are used if the first run shows that the work is long enough to repay starting them. Work on a GPU stays in this
    process, since each other would open a context on the card.
    """
    left = list(arguments)
    with progress_bar(label, len(left)) as bar:
        backend, configured = joblib.parallel.get_active_backend()
        if jobs is None and configured is None and not is_host(device):
            jobs = 1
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


def _rows(run: Callable[[int], Mapping[str, Any]], seeds: list[int], jobs: int | None) -> Iterator[tuple[int, str]]:
    for seed, result in zip(seeds, each(run, seeds, jobs, "Study"), strict=True):
        yield seed, json.dumps(dict(result), default=lambda value: value.tolist())


def _stored(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError) as error:
        raise DataError(f"{file} is damaged. Delete that file, and the study makes it again.") from error


def _store(file: Path, text: str) -> None:
    with atomic(file) as draft:
        draft.write_text(text)


def _differing(one: dict[str, Any], other: dict[str, Any]) -> list[str]:
    return [name for name in one | other if one.get(name) != other.get(name)]


def _repeat(run: Callable[[int], Mapping[str, Any]], kept: dict[int, str], folder: Path, jobs: int | None) -> None:
    """Refuse a function that does not give the kept results again."""

    def rounded(row: str) -> dict[str, Any]:
        return json.loads(row, parse_float=lambda number: f"{float(number):.8g}", parse_constant=str)

    distinct = list({row: seed for seed, row in kept.items()}.values())
    # Coarse results, such as a test's verdict, agree by chance: then only all of them are evidence.
    for seed, row in _rows(run, distinct[-REPEATED:] if len(distinct) >= REPEATED else list(kept), jobs):
        if names := _differing(rounded(row), rounded(kept[seed])):
            raise DataError(
                f"{folder} holds runs that this function does not repeat: seed {seed} now gives another "
                f"{names[0]!r}. Pass another folder as resume=. This one is unchanged."
            )


@contextmanager
def _claimed(folder: Path, run: Callable[[int], Mapping[str, Any]], jobs: int | None) -> Iterator[dict[int, str]]:
    """The runs that a folder holds, once they are known to be those of ``run``."""
    if folder.is_file():
        raise DataError(f"{folder} is a file. Pass a folder as resume=.")
    files = {file.stem.removeprefix("seed-"): file for file in sorted(folder.glob("seed-*.json"))}
    kept = {int(seed): json.dumps(_stored(file)) for seed, file in files.items() if seed.lstrip("-").isdecimal()}
    file, versions = folder / "study.json", f"probcdm {__version__}, {sys.implementation.cache_tag}"
    record = _stored(file) if kept and file.exists() else {}
    known, now = record["functions"] if record.get("versions") == versions else [], fingerprint(run)
    if known and now not in known:
        raise DataError(
            f"{folder} holds the runs of another function, which differs in {', '.join(_differing(known[0], now))}. "
            f"Pass another folder as resume=. If the change cannot alter a result, delete {file}: some runs are "
            "then repeated as a check."
        )
    if kept and not known:
        _repeat(run, kept, folder, jobs)

    def note(state: dict[str, str]) -> None:
        if state not in known:
            known.append(state)
            _store(file, json.dumps({"versions": versions, "functions": known}, indent=2))

    note(now)
    try:
        yield kept
    finally:
        note(fingerprint(run))  # what its own runs changed, such as a counter, does not make it another function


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

    Raises
    ------
    DataError
        If ``resume`` holds the runs of a function with other code or other settings.
    """
    wanted = list(range(seeds)) if isinstance(seeds, int) else [int(seed) for seed in seeds]
    folder = None if resume is None else expanded(resume)
    with ExitStack() as stack:
        done = {} if folder is None else stack.enter_context(_claimed(folder, run, jobs))
        for seed, row in _rows(run, [seed for seed in wanted if seed not in done], jobs):
            done[seed] = row
            if folder is not None:
                _store(folder / f"seed-{seed}.json", row)
    return pd.DataFrame([json.loads(done[seed]) for seed in wanted], pd.Index(wanted, name="seed"))
