"""Runs a command, and turns how it ended into messages and an exit code."""

from __future__ import annotations

import argparse
import json
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from probcdm.cli.parser import parse
from probcdm.errors import ConvergenceWarning, DataError, DataWarning

DONE, UNUSABLE, WARNED, INTERRUPTED = 0, 1, 3, 130


@contextmanager
def _ending_cleanly() -> Iterator[None]:
    """A request to terminate unwinds as Ctrl-C does, so that drafts are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _plain_warnings(seen: list[str]) -> Iterator[None]:
    """Print probcdm's own warnings once each, without a source line, and list them in ``seen``."""
    own, usual = (DataWarning, ConvergenceWarning), warnings.showwarning

    def show(message: Any, category: type[Warning], *where: Any, **more: Any) -> None:
        if not issubclass(category, own):
            usual(message, category, *where, **more)
        elif str(message) not in seen:
            seen.append(str(message))
            print(f"probcdm: warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        for category in own:
            warnings.simplefilter("always", category)
        warnings.showwarning = show
        yield


def _print(text: str) -> None:
    """A label that the console cannot show is no reason to fail."""
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding))


def _fail(args: argparse.Namespace, message: str, code: int) -> int:
    print(f"probcdm: error: {message}", file=sys.stderr)
    if args.json:
        print(json.dumps({"command": args.command, "error": message}))
    return code


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line on ``argv``, by default the process's arguments, and return its exit code."""
    args = parse(argv)
    args.warnings = []
    from probcdm.progress import shown  # not for --help, which is to be instant

    try:
        with _ending_cleanly(), _plain_warnings(args.warnings), shown(False if args.quiet else None):
            summary, text = import_module(f"probcdm.cli.{args.command}").run(args)
    except DataError as error:
        return _fail(args, str(error), UNUSABLE)
    except OSError as error:
        return _fail(args, f"{error.filename}: {error.strerror}." if error.filename else str(error), UNUSABLE)
    except KeyboardInterrupt:
        return _fail(args, "interrupted.", INTERRUPTED)
    if args.json:
        print(json.dumps(summary, indent=2))
    elif not args.quiet:
        _print(text)
    return WARNED if args.strict and args.warnings else DONE
