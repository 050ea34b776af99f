"""Writing files so that they appear whole or not at all."""

from __future__ import annotations

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from probcdm.errors import DataError


def expanded(path: str | os.PathLike[str]) -> Path:
    """``~`` is the home folder. Unlike ``Path.expanduser``, this accepts a name such as ``~draft.nc``."""
    return Path(os.path.expanduser(path))


@contextmanager
def _draft(final: Path) -> Iterator[Path]:
    """A path in a private folder beside ``final``. An error about it names ``final``."""
    if final.exists() and not final.is_file():
        raise DataError(f"{final} is a folder or a device, where a file would go. Choose another name.")
    final.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=final.parent) as folder:
        draft = Path(folder) / final.name
        try:
            yield draft
        except OSError as error:
            if error.errno and error.filename in (None, str(draft)):
                raise OSError(error.errno, error.strerror, str(final)) from error
            raise


def _inherit(draft: Path, final: Path) -> None:
    """Whoever could not read the old file cannot read the new one."""
    if not final.exists():
        return
    old = final.stat()
    shutil.copystat(final, draft)  # the mode and any access list, but the times too
    os.utime(draft)
    if draft.stat().st_gid != old.st_gid:
        try:
            os.chown(draft, -1, old.st_gid)
        except OSError:  # not one of our groups, and ours does not get its rights
            draft.chmod(old.st_mode & ~0o070 | (old.st_mode & 0o007) << 3)


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to. It takes the place of ``path`` only if the block succeeds."""
    final = expanded(path).resolve()
    with _draft(final) as draft:
        yield draft
        _inherit(draft, final)
        draft.replace(final)


@contextmanager
def together(paths: Sequence[Path], stale: Sequence[Path] = ()) -> Iterator[list[Path]]:
    """A draft for each path. All take their places, and the ``stale`` files go, or nothing changes.

    Every old file steps aside before a new one arrives, so even a killed process leaves no mixture. The last
    path leaves first and arrives last: where it is, the set is whole.
    """
    finals, mark = [path.resolve() for path in paths], secrets.token_hex(4)
    with ExitStack() as stack:
        drafts = [stack.enter_context(_draft(final)) for final in finals]
        yield drafts
        for draft, final in zip(drafts, finals, strict=True):
            _inherit(draft, final)
        aside = {old: old.with_name(f"{old.name}.old-{mark}") for old in [*reversed(finals), *stale] if old.is_file()}
        moves = [*aside.items(), *zip(drafts, finals, strict=True)]
        try:
            for source, target in moves:
                source.replace(target)
        except BaseException:
            for source, target in reversed(moves):
                if target.exists() and not source.exists():  # a count of moves could be one behind
                    target.replace(source)
            raise
        for old in aside.values():
            old.unlink()
