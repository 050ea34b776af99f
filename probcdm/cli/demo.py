"""probcdm demo."""

from __future__ import annotations

import hashlib
import json
from argparse import Namespace
from pathlib import Path
from typing import Any

import probcdm as pc
from probcdm.cli import results
from probcdm.cli.example import example
from probcdm.cli.fit import FILES
from probcdm.cli.folder import Folder
from probcdm.reporting.csv_files import write_csv

INPUTS = ["responses.csv", "qmatrix.csv", "hierarchy.csv"]


def _digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def _untouched(folder: Path) -> frozenset[str]:
    """The files that an earlier demo wrote and that nobody has changed since."""
    try:
        digests = json.loads((folder / "summary.json").read_bytes())["sha256"]
    except (OSError, ValueError, KeyError, TypeError):
        return frozenset()
    same = [name for name in INPUTS + FILES if name in digests and digests[name] == _digest(folder / name)]
    return frozenset([*same, "summary.json"])


def run(args: Namespace) -> tuple[dict[str, Any], str]:
    folder = Folder(args, INPUTS + FILES, _untouched(args.out))
    folder.add(["report-7A.html", "report-7B.html"] * args.per_class, [])
    args.title = args.title or "Fractions test, a simulated class"
    with folder.drafts() as drafts:
        for name, table in example().items():
            write_csv(table, drafts[name])
        model = pc.LCDM(drafts["qmatrix.csv"], hierarchy=drafts["hierarchy.csv"])
        fit = pc.fit(model, drafts["responses.csv"])
        summary = results.write(args, fit, None, drafts)
        summary["sha256"] = {name: _digest(path) for name, path in drafts.items() if path.exists()}
        results.write_summary(summary, drafts)
    return summary, f"{fit.summary()}\n\n{results.closing(summary, args.out)}"
