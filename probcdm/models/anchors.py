"""Rows of an earlier fit's item table, which hold those items' values in a new fit."""

from __future__ import annotations

import numpy as np
import pandas as pd

from probcdm.data import QMatrix
from probcdm.data.labels import as_text, listed, positions
from probcdm.data.scales import MOST
from probcdm.data.steps import KEY, OPTION, compiled, step_label, with_steps
from probcdm.errors import DataError

SCALES = ["logit", "identity", "probability", "ratio"]


def anchored(q: QMatrix, anchors: pd.DataFrame | None, limit: int = MOST) -> tuple[QMatrix, pd.DataFrame | None]:
    """The Q-matrix in steps, with any that the anchors name; and those by row. Distractors are never anchored."""
    if isinstance(anchors, pd.DataFrame) and {"item", "step"} <= set(anchors):
        step = anchors["step"].map(as_text).replace(KEY, "")
        anchors = anchors.assign(step=step)[~step.str.startswith(OPTION)]
        if not anchors["step"].str.fullmatch(r"(\d+(\.\d+)?)?").all():
            raise DataError("An anchor's step must be a score, or empty, as item_parameters() gives.")
        q, rows = with_steps(q, anchors[["item", "step"]]), map(step_label, anchors["item"], anchors["step"])
        anchors = anchors.assign(item=list(rows))
    return compiled(q, limit), None if anchors is None else _anchor_table(anchors)


def _anchor_table(anchors: pd.DataFrame) -> pd.DataFrame:
    """The columns item, term, estimate and any scale, checked."""
    if not isinstance(anchors, pd.DataFrame) or not {"item", "term", "estimate"} <= set(anchors):
        raise DataError("anchors must be a table with columns item, term and estimate, as item_parameters() gives.")
    names = [name for name in ("item", "term", "scale") if name in anchors]
    table = anchors[names].astype(str)
    if "scale" in table and not table["scale"].isin(SCALES).all():
        raise DataError(f"An anchor's scale must be one of {listed(SCALES)}, as item_parameters() gives.")
    table["estimate"] = pd.to_numeric(anchors["estimate"], errors="coerce")
    faulty = table.duplicated(["item", "term"]) | ~np.isfinite(table["estimate"])
    if faulty.any():
        item, term = table[faulty].iloc[0][["item", "term"]]
        raise DataError(f"The anchor {term!r} of item {item!r} is repeated or not a number. Give it one value.")
    return table.reset_index(drop=True)


def anchor_rows(items: pd.Index, q: QMatrix) -> np.ndarray:
    """Where these anchors stand in the Q-matrix."""
    if ((rows := positions(items, q.items)) < 0).any():
        raise DataError(f"The anchor item {items[rows.argmin()]!r} is not in the Q-matrix. Remove it from the anchors.")
    return rows


def anchor_values(
    anchors: pd.DataFrame, q: QMatrix, terms: list[str], within: tuple[float, float] = (-np.inf, np.inf)
) -> np.ndarray:
    """(rows, terms), and NaN for a row that is no anchor."""
    table = anchors.pivot(index="item", columns="term", values="estimate").reindex(columns=terms)
    if (faulty := ~((table > within[0]) & (table < within[1])).all(axis=1)).any():
        raise DataError(
            f"Anchor item {faulty.idxmax()!r} needs {listed(terms)} between {within[0]:g} and {within[1]:g}, as this "
            "model's item_parameters() gives."
        )
    found = np.full((len(q.items), len(terms)), np.nan)
    found[anchor_rows(table.index, q)] = table
    return found
