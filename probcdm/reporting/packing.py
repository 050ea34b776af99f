"""The students' results as compact data for the report's script."""

from __future__ import annotations

import base64
import zlib
from typing import Any

import numpy as np

from probcdm.data.labels import as_labels
from probcdm.reporting.diagnosis import Diagnosis

MAX_STUDENTS = 100_000
MAX_CELLS = 8_000_000  # students times attributes
SD_STEP = 2  # percentage points


def _packed(table: np.ndarray, differences: bool = False) -> dict[str, Any]:
    """Little-endian integers, deflated. Bytes of similar rows shrink further as differences from the row above."""
    table = np.diff(table, axis=0, prepend=np.uint8(0)) if differences else table
    size = np.min_scalar_type(int(table.max(initial=0))).itemsize
    deflate = zlib.compressobj(strategy=zlib.Z_RLE)
    raw = deflate.compress(table.astype(f"<u{size}").tobytes()) + deflate.flush()
    return {"size": size, "differences": differences, "data": base64.b64encode(raw).decode()}


def listed_students(diagnosis: Diagnosis) -> int:
    """How many students, from the first, the report can name."""
    return min(len(diagnosis.data), MAX_STUDENTS, max(1, MAX_CELLS // diagnosis.q.shape[1]))


def pack(diagnosis: Diagnosis) -> dict[str, Any]:
    """Rows run from the lowest mean mastery to the highest; ``place`` is each one's place in the file."""
    d, n = diagnosis, listed_students(diagnosis)
    order = np.argsort(d.mastery.to_numpy()[:n].mean(axis=1), kind="stable")
    tables = {
        "place": _packed(order),
        "answers": _packed(d.answers[order]),
        "score": _packed(d.right[order]),
        "mastery": _packed(d.percent[order], True),
        "asked": _packed(d.evidence[0][order]),
        "right": _packed(d.evidence[1][order]),
        "next": _packed(d.next_steps[order] + 1),
    }
    if d.sd is not None:
        tables["sd"] = _packed(np.rint(d.sd[order] * (100 / SD_STEP)).astype(np.uint8), True)
    carried = []
    for name, cells in d.data.carried.items():
        codes, values = as_labels(cells.iloc[order]).factorize()
        carried.append({"name": str(name), "values": [str(value) for value in values], "codes": _packed(codes)})
    return {
        "students": [str(student) for student in d.data.students[order]],
        "attributes": [str(name) for name in d.q.attributes],
        "edges": d.edges.tolist(),
        "carried": carried,
        "tables": tables,
        "high": d.high,
        "low": d.low,
        "sdStep": SD_STEP,
    }
