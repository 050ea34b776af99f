"""From arguments to data and a model."""

from __future__ import annotations

import warnings
from argparse import Namespace
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

import probcdm as pc
from probcdm.data import Hierarchy, QMatrix, Responses
from probcdm.data.labels import listed, matches, suggestion
from probcdm.data.readers.sources import open_table

FILE_OPTIONS = ("sheet", "header", "encoding", "extra")


def _given(args: Namespace, *names: str, prefix: str = "") -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, prefix + name, None)) is not None}


def reading_options(args: Namespace) -> dict[str, Any]:
    roles: tuple[str, ...] = ("student", "item", "score", "order", "occasion", "weights", "groups", "counts")
    roles += ("covariates", "clusters", "replicates")
    options = _given(args, *roles, "missing", "blank", "key", "max_score", "summary_rows", "repeats", *FILE_OPTIONS)
    named = [*_given(args, "by", "classes").values(), *(getattr(args, "show", None) or [])]
    return options | ({"extra": [*options.get("extra", []), *named]} if named else {})


def responses(args: Namespace, q: QMatrix | None) -> Responses:
    """With any marks and keys that the Q-matrix gives, unless options say otherwise."""
    return pc.read_responses(args.responses, **({} if q is None else q.reading_options()) | reading_options(args))


def _qmatrix(args: Namespace, answers: Responses | None) -> QMatrix:
    options = _given(args, "attribute", "separator", "levels")
    options |= _given(args, "item", "rows", *FILE_OPTIONS, prefix="qmatrix_")
    return pc.read_qmatrix(args.qmatrix, responses=answers, **options)


def first_look(args: Namespace) -> QMatrix | None:
    """The Q-matrix, if it can be read without the answers, which may show what its rows are."""
    with suppress(pc.DataError), warnings.catch_warnings(action="ignore"):
        return _qmatrix(args, None)
    return None


def design(args: Namespace, answers: Responses | None) -> tuple[QMatrix, Hierarchy]:
    q = _qmatrix(args, answers)
    options = _given(args, "parent", "child") | _given(args, *FILE_OPTIONS, prefix="hierarchy_")
    hierarchy = pc.read_hierarchy(args.hierarchy, **options)
    hierarchy.indices(q.attributes)
    return q, hierarchy


def rules(args: Namespace, q: QMatrix) -> str | list[str]:
    """One rule, or one for each item."""
    rule = args.rule or "lcdm"
    if not args.item_rule:
        return rule
    each = [rule] * len(q.items)
    for item, own in args.item_rule:
        (j,) = matches([item], q.items)
        if j < 0:
            raise pc.DataError(
                f"--item-rule names {listed([item])}, which the Q-matrix lacks.{suggestion(item, q.items)}"
            )
        each[j] = own
    return each


def _anchors(args: Namespace, q: QMatrix) -> pd.DataFrame | None:
    from probcdm.reporting.csv_files import as_spreadsheet_text

    if args.anchors is None:
        return None
    table = open_table(args.anchors, "anchors")
    item, term, estimate = (table.column(name) for name in ("item", "term", "estimate"))
    numbers = pd.to_numeric(estimate.cells().str.replace(",", "."), errors="coerce")
    if numbers.hasnans:
        raise pc.DataError(f"{table.place(estimate, numbers.isna().argmax())}: not a number. Copy it from items.csv.")
    written = {as_spreadsheet_text(str(name)): name for name in q.items}
    frame = pd.DataFrame({"item": [written.get(name, name) for name in item.cells()], "estimate": numbers})
    guarded = tuple(as_spreadsheet_text(str(name)) for name in q.attributes if str(name)[0] in "=+-@")
    frame["term"] = [name[1:] if name[:1] == "'" and name.startswith(guarded) else name for name in term.cells()]
    return frame.assign(**{name: own.cells() for name in ("scale", "step") if (own := table.find([name]))})


def model(args: Namespace, q: QMatrix, hierarchy: Hierarchy, data: Responses | None) -> Any:
    from probcdm.choosing import several_occasions, static_model

    data = data or Responses.from_marks(pd.Index([0]), q.items, np.ones((1, len(q.items))))
    static = _given(args, "repeats", "engine", "structure", "covariates", "by") or getattr(args, "no_prior", False)
    if not _given(args, "model", "rule", "item_rule", "structure", "no_monotone", "anchors"):
        return (static_model if static else pc.default_model)(q, data, hierarchy)
    if args.classic and hierarchy.edges:
        raise pc.DataError("Classic tracing has no prerequisites. Leave out --classic or --hierarchy.")
    if args.model == "tracing":
        return pc.Tracing.classic(q) if args.classic else pc.Tracing(q, hierarchy)
    if args.model == "hiercdf":
        return pc.HierCDF(q, hierarchy, pooling=not args.no_pooling, **_given(args, "interaction", "penalty"))
    options: dict[str, Any] = _given(args, "structure") | {
        "monotone": not args.no_monotone,
        "anchors": _anchors(args, q),
    }
    changing = args.model == "transition" or (args.model is None and not static and several_occasions(data))
    kind = pc.Transition if changing else pc.LCDM
    return kind(q, rules(args, q), hierarchy=None if args.hierarchy is None else hierarchy, **options)
