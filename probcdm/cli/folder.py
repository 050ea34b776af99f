"""The folder of results: nothing in it is replaced unasked, and no file appears until all are written."""

from __future__ import annotations

import json
import os
import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from probcdm.errors import DataError
from probcdm.files import together


class Folder:
    """The files that a command will write. Making one checks that they can be, before any long work."""

    def __init__(self, args: Namespace, names: list[str], replaceable: frozenset[str] = frozenset()) -> None:
        self.path: Path = args.out
        self.names, self._stale = list(names), list[Path]()
        if args.no_report:
            self.leave_out("report.html")
        self._inputs = [value for name, value in vars(args).items() if isinstance(value, Path) and name != "out"]
        self._guarded = [] if args.overwrite else [name for name in names if name not in replaceable]
        self._check()

    def leave_out(self, name: str) -> None:
        """An earlier file of that name goes, since it is of the earlier results."""
        self.names.remove(name)
        self._stale.append(self.path / name)

    def add(self, names: list[str], possible: list[str]) -> None:
        """Further files, before the summary. The other ``possible`` ones go, if they are among the earlier results."""
        self.names[-1:-1] = names
        self._guarded += names if self._guarded else []
        with suppress(OSError, ValueError, KeyError, TypeError):
            earlier = json.loads((self.path / "summary.json").read_bytes())["files"]
            possible = possible + [name for name in earlier if re.fullmatch(r"report-[\w-]+\.html", name)]
            stale = (self.path / name for name in possible if name in earlier and name not in names)
            self._stale += [path for path in stale if path.exists() and not any(map(path.samefile, self._inputs))]
        self._check()

    def _check(self) -> None:
        nearest = next(path for path in (self.path.absolute(), *self.path.absolute().parents) if path.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise DataError(f"{nearest} is not a folder that can be written to. Choose another --out.")
        for target in (self.path / name for name in self.names):
            if target.is_dir():
                raise DataError(f"{target} is a folder, where a result would go. Choose another --out.")
            if target.exists() and any(given.exists() and given.samefile(target) for given in self._inputs):
                raise DataError(f"{target} is an input, and a result would replace it. Choose another --out.")
        if taken := [name for name in self._guarded if (self.path / name).exists()]:
            raise DataError(f"{self.path} already holds {', '.join(taken)}. Choose another --out, or pass --overwrite.")

    @contextmanager
    def drafts(self) -> Iterator[dict[str, Path]]:
        """A path for each name. The files take their places only if the block succeeds."""
        with together([self.path / name for name in self.names], self._stale) as drafts:
            yield dict(zip(self.names, drafts, strict=True))
            self._check()  # another run may have finished meanwhile
