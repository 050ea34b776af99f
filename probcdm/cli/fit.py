"""probcdm fit."""

from __future__ import annotations

import warnings
from argparse import Namespace
from typing import Any

import probcdm as pc
from probcdm.cli import inputs, population, results, shown
from probcdm.cli.folder import Folder
from probcdm.data.origin import FEWEST, telling
from probcdm.errors import DataWarning

FILES = ["mastery.csv", "students.csv", "items.csv", "fit.nc", "model.nc", "report.html", "summary.json"]


def run(args: Namespace) -> tuple[dict[str, Any], str]:
    folder = Folder(args, FILES)
    answers = inputs.responses(args, inputs.first_look(args))
    q, hierarchy = inputs.design(args, answers)
    data = answers.aligned(q.items)
    model = inputs.model(args, q, hierarchy, data)
    if len(telling(data.groups)):
        folder.leave_out("model.nc")
        warnings.warn(f"No model.nc: a group of under {FEWEST} students would be given away by it.", DataWarning, 1)
    folder.add(
        results.further(model, data) + population.files(args, model, data) + results.per_class(args, data),
        results.FURTHER + population.FILES,
    )
    fit = pc.fit(model, data, args.engine, not args.no_prior, args.seed, args.device)
    order, told = shown.profile_order(fit)
    with folder.drafts() as drafts:
        population.write(args, fit, drafts)
        summary = results.write(args, fit, None, drafts) | order
        summary["read"] = shown.readings(responses=answers, qmatrix=q, hierarchy=hierarchy)
        results.write_summary(summary, drafts)
    read = (
        shown.qmatrix(q, brief=True)
        + shown.hierarchy(hierarchy, brief=True)
        + shown.responses(data, fit.model, brief=True)
    )
    return summary, "\n".join([*read, "", str(fit.summary()), "", *told, results.closing(summary, args.out)])
