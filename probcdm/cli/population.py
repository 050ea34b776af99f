"""An LCDM's tables of the population, which are written when an option asks for them or describes the sample."""

from __future__ import annotations

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from probcdm.data import Responses
from probcdm.errors import DataError
from probcdm.models import LCDM, Model
from probcdm.reporting.csv_files import write_csv
from probcdm.result.population.tables import MAX_COMPARED, groups_of

FILES = ["prevalence.csv", "correlations.csv", "effects.csv", "prevalence-by-group.csv", "differences.csv"]


def _by(args: Namespace) -> str | None:
    return args.by or args.groups


def files(args: Namespace, model: Model, data: Responses) -> list[str]:
    if not isinstance(model, LCDM):
        if args.population or args.by:
            raise DataError(f"--population and --by describe an LCDM's students, not those of {model!r}.")
        return []
    if not (args.population or args.by or args.covariates or data.survey.complex):
        return []
    n_groups = len(groups_of(data, _by(args))[1]) if _by(args) else 0
    pairs = model.listable and model.qmatrix.shape[1] > 1
    wanted = [True, pairs, args.covariates, n_groups, 1 < n_groups <= MAX_COMPARED]
    return [name for name, own in zip(FILES, wanted, strict=True) if own]


def write(args: Namespace, fit: Any, drafts: dict[str, Path]) -> None:
    if FILES[0] in drafts:
        by_group = (partial(own, _by(args)) for own in (fit.prevalence, fit.group_differences))
        for name, table in zip(FILES, (fit.prevalence, fit.correlations, fit.effects, *by_group), strict=True):
            if name in drafts:
                write_csv(table(), drafts[name])
