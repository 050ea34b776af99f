"""Writes what fit, score and demo have in common."""

from __future__ import annotations

import json
import math
from argparse import Namespace
from pathlib import Path
from typing import Any

import pandas as pd

import probcdm as pc
from probcdm._version import __version__
from probcdm.data import Responses
from probcdm.models import LCDM, Model, Transition
from probcdm.progress import tracked
from probcdm.reporting.csv_files import write_csv, write_mastery
from probcdm.reporting.diagnosis import Diagnosis
from probcdm.reporting.page import Report, class_files
from probcdm.reporting.people import People, nameless

OF_OCCASIONS, OF_LOGS = ["occasions.csv", "growth.csv", "transitions.csv", "groups.csv"], ["practice.csv", "rates.csv"]
FURTHER_SCORED = [OF_OCCASIONS[0], OF_LOGS[0], "levels.csv"]
FURTHER = [*OF_OCCASIONS, *OF_LOGS, "levels.csv", "options.csv"]
MOST_ANSWERS = 50_000  # for intervals of rates, which take several times as long as the fit


def further(model: Model, fitted: Responses | None) -> list[str]:
    """The further files of a model, when it is fitted to these answers or else when it scores others."""
    levels = ["levels.csv"] * (model.qmatrix.levels is not None)
    if not model.temporal:
        keyed = fitted is not None and fitted.coding is not None and not fitted.coding.key.empty
        return levels + ["options.csv"] * (keyed and isinstance(model, LCDM) and model.listable)
    names = OF_OCCASIONS if isinstance(model, Transition) else OF_LOGS
    return levels + names[: 1 if fitted is None else 3 if fitted.groups is None or fitted.groups.nunique() < 2 else 4]


def _people(args: Namespace, data: Responses) -> People:
    return People(data, args.show or (), args.classes)


def per_class(args: Namespace, data: Responses) -> list[str]:
    """The files of --per-class. It also checks the columns for the report, before any long work."""
    people = _people(args, data)
    return list(class_files(people).values()) if args.per_class else []


def shareable(args: Namespace, texts: list[str], *samples: Responses) -> list[str]:
    """Without any student, and with each file by its name alone."""
    for path in (own for own in vars(args).values() if isinstance(own, Path) and own.name):
        texts = [text.replace(str(path), path.name) for text in texts]
    return nameless(texts, *samples)


def _write_practice(fit: Any, data: Responses, drafts: dict[str, Path]) -> None:
    write_csv(fit.practice_needed(data).round(1), drafts["practice.csv"])
    if "rates.csv" in drafts:
        intervals = fit.prior and fit.model.n_answers(data) <= MOST_ANSWERS
        write_csv(fit.rates(level=0.95 if intervals else None), drafts["rates.csv"])


def _write_occasions(fit: Any, data: Responses, drafts: dict[str, Path]) -> None:
    mastery = pd.concat({label: fit.mastery(data, occasion=label) for label in fit.occasions}, names=["occasion"])
    write_csv(mastery.round(4), drafts["occasions.csv"])
    for name, table in zip(OF_OCCASIONS[1:], (fit.growth, fit.transitions, fit.group_differences), strict=True):
        if name in drafts:
            write_csv(table(), drafts[name])


def write(args: Namespace, fit: Any, new: Responses | None, drafts: dict[str, Path]) -> dict[str, Any]:
    """Write those of the results that have a draft, except the summary, which is returned."""
    diagnosis = Diagnosis(fit, new, args.cutoff)
    report = Report(diagnosis, _people(args, diagnosis.data), args.title, args.date)
    write_mastery(diagnosis.mastery, drafts["mastery.csv"], diagnosis.data.carried)
    write_csv(diagnosis.students(), drafts["students.csv"])
    if "fit.nc" in drafts:
        write_csv(fit.item_parameters(), drafts["items.csv"])
        fit.save(drafts["fit.nc"])
    if "model.nc" in drafts:
        fit.save(drafts["model.nc"], students=False)
    if "occasions.csv" in drafts:
        _write_occasions(fit, diagnosis.data, drafts)
    if "levels.csv" in drafts:
        levels = fit.level_probabilities(diagnosis.data).round(4)
        write_csv(levels.set_axis([f"{name} = {n}" for name, n in levels.columns], axis=1), drafts["levels.csv"])
    if "options.csv" in drafts:
        write_csv(pc.evaluation.distractors(fit), drafts["options.csv"])
    if "practice.csv" in drafts:
        _write_practice(fit, diagnosis.data, drafts)
    pages = {None: "report.html"} | (class_files(report.people) if args.per_class else {})
    for only, name in tracked(pages.items(), "Reports"):
        if name in drafts:
            drafts[name].write_text(report.render(only), encoding="utf-8")
    facts = {name: None if isinstance(x, float) and not math.isfinite(x) else x for name, x in fit.facts().items()}
    return {
        "command": args.command,
        "version": __version__,
        **facts,
        "students": len(diagnosis.data),
        "answers": fit.model.n_answers(diagnosis.data),
        "items": len(diagnosis.q.items),
        "attributes": len(diagnosis.q.declared_attributes),
        "fitted_students": facts["students"],
        "seed": fit.seed,
        "mean_mastery": {str(name): round(mean, 4) for name, mean in diagnosis.means.items()},
        "trust": report.review.trust,
        "doubts": [
            f"{own.question} {own.answer}" for own in report.review.checks if own.level in ("problem", "caution")
        ],
        "notes": shareable(args, diagnosis.notes(), diagnosis.data, fit.data),
        "warnings": shareable(args, args.warnings, diagnosis.data, fit.data),
        "files": list(drafts),
    }


def write_summary(summary: dict[str, Any], drafts: dict[str, Path]) -> None:
    drafts["summary.json"].write_text(json.dumps(summary, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def closing(summary: dict[str, Any], out: Path) -> str:
    """The verdict, and where the results are."""
    verdict = {"yes": "Yes.", "care": "With some care.", "no": "No."}[summary["trust"]]
    first = "report.html" if "report.html" in summary["files"] else "mastery.csv"
    lines = [f"Can it be trusted? {verdict}", *(f"  {doubt}" for doubt in summary["doubts"]), ""]
    return "\n".join([*lines, f"Wrote {', '.join(summary['files'])} to {out}.", f"Start with {out / first}"])
