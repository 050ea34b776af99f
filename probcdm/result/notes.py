"""What the answers leave a fit unable to say, in plain sentences."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pandas as pd

from probcdm.data import Responses
from probcdm.data.labels import listed
from probcdm.marginal.patterns import equal_columns
from probcdm.models import Model

TWINS = 3  # sets of attributes that are named


class Gaps(NamedTuple):
    """The students without an answer; and (items,) which have any, and which got only full marks or only none."""

    silent: pd.Index
    answered: np.ndarray
    alike: np.ndarray

    @classmethod
    def of(cls, model: Model, data: Responses) -> Gaps:
        answers, right = (own.sum(axis=0, dtype=np.int64) for own in model.tallies(data))
        all_wrong = (right == 0) & (model.qmatrix.full_marks == 1)
        alike = (answers > 1) & (all_wrong | (right == answers))
        return cls(data.students[np.diff(data.marks.indptr) == 0], answers > 0, alike)


def on_answers(model: Model, data: Responses, estimated: bool) -> list[str]:
    """A fit that ``estimated`` nothing needs no answers to know its items."""
    q, (silent, answered, alike), notes = model.qmatrix.by_item, Gaps.of(model, data), []
    n_items = q.matrix[answered].sum(axis=0)
    if len(silent):
        notes.append(f"Students with no answers get the population's probabilities: {listed(silent)}.")
    if estimated and not answered.all():
        notes.append(f"Items that nobody answered are predicted from the prior: {listed(q.items[~answered])}.")
    if estimated and alike.any():
        notes.append(f"Items that everyone got right, or everyone wrong, say little: {listed(q.items[alike])}.")
    if (n_items == 0).any():
        notes.append(
            f"No answer bears on attribute {listed(q.attributes[n_items == 0])}; its mastery comes from the "
            "prior and the other attributes."
        )
    if not estimated:
        return notes
    if (n_items == 1).any():
        notes.append(
            f"One item alone bears on attribute {listed(q.attributes[n_items == 1])}, so the answers cannot tell it "
            "from luck on that item; the prior does."
        )
    needs = model.qmatrix.matrix[answered[model.qmatrix.owner]]
    twins = [same for same in equal_columns(needs) if needs[:, same[0]].any()]
    return notes + [
        f"{listed(q.attributes[same])} are needed by exactly the same items, so the answers cannot show which "
        "of them a student lacks."
        for same in twins[:TWINS]
    ]
