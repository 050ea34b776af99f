"""Reads further students' answers as the fitted ones were read."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from probcdm.data.qmatrix import QMatrix
from probcdm.data.readers.answer_files import read_responses
from probcdm.data.readers.cells import OTHER
from probcdm.data.readers.table import Column
from probcdm.data.responses import Responses
from probcdm.data.scales import require_marks
from probcdm.errors import DataError


def read_like(fitted: Responses, q: QMatrix, source: Any, **options: Any) -> Responses:
    """With the Q-matrix's marks and the fitted answers' key, unless ``options`` say otherwise."""
    told, coding = q.reading_options(), fitted.as_declared().coding
    if isinstance(source, Responses):
        data = read_responses(source, **options)
    elif coding is None or coding.key.empty or "key" in options:
        data = read_responses(source, **told | options)
    else:
        if (Column.of("", coding.key).marks() == OTHER).all() and coding.key.str.isalpha().all() and "key" not in told:
            with suppress(DataError):  # beside letters, a table of 0 and 1 has been scored already
                (data := read_responses(source, **told | options)).aligned(q.by_item.items, list(fitted.carried))
                return data
        scored = dict.fromkeys(q.by_item.items.difference(coding.key.index), 1.0) | told.get("max_score", {})
        data = read_responses(source, **{"key": coding.key, "max_score": scored or None} | options)
    declared = data.coding is not None if isinstance(source, Responses) else "max_score" in options
    if "max_score" in told and not declared and len(data) > 2:
        require_marks(data.aligned(q.by_item.items, list(fitted.carried)), q.full_marks)
    return data
