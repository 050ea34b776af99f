"""probcdm fit."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import probcdm as pc
from probcdm.cli import inputs, results
from probcdm.cli.folder import Folder

FILES = ["mastery.csv", "students.csv", "items.csv", "fit.nc", "report.html", "summary.json"]


def run(args: Namespace) -> tuple[dict[str, Any], str]:
    folder = Folder(args, FILES)
    q, hierarchy = inputs.design(args)
    data = inputs.responses(args).aligned(q.items)
    model = inputs.model(args, q, hierarchy)
    progress = False if args.quiet else None
    fit = pc.fit(model, data, args.engine, not args.no_prior, args.seed, args.device, progress=progress)
    with folder.drafts() as drafts:
        summary = results.write(args, fit, None, drafts)
        results.write_summary(summary, drafts)
    return summary, f"{fit.summary()}\n\n{results.closing(summary)}"
