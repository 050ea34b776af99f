"""probcdm score."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

import probcdm as pc
from probcdm.cli import inputs, results, shown
from probcdm.cli.folder import Folder
from probcdm.data.labels import counted
from probcdm.data.new_answers import read_like

FILES = ["mastery.csv", "students.csv", "report.html", "summary.json"]


def run(args: Namespace) -> tuple[dict[str, Any], str]:
    folder = Folder(args, FILES)
    saved = args.fit / ("model.nc" if (args.fit / "model.nc").exists() > (args.fit / "fit.nc").exists() else "fit.nc")
    fit = pc.load(saved if args.fit.is_dir() else args.fit, args.device)
    answers = read_like(fit.data, fit.model.qmatrix, args.responses, **inputs.reading_options(args))
    data = fit.responses(answers)
    folder.add(results.further(fit.model, None) + results.per_class(args, data), results.FURTHER_SCORED)
    order, told = shown.profile_order(fit)
    with folder.drafts() as drafts:
        summary = results.write(args, fit, data, drafts) | order | {"read": shown.readings(responses=answers)}
        results.write_summary(summary, drafts)
    lines = [
        *shown.responses(data, fit.model, brief=True),
        f"Scored {counted(len(data), 'student')} with {fit.model!r}.",
        *(f"Note: {note}" for note in summary["notes"]),
    ]
    return summary, "\n".join([*lines, "", *told, results.closing(summary, args.out)])
