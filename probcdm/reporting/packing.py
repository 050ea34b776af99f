"""The students' results as compact data for the report's script."""

from __future__ import annotations

import base64
import zlib
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.labels import as_labels
from probcdm.reporting.diagnosis import Diagnosis
from probcdm.reporting.people import People

MAX_STUDENTS = 100_000
MAX_CELLS = 8_000_000  # students times attributes
MAX_CHOICES = 2_000_000
SD_STEP = 2  # percentage points


def _packed(table: np.ndarray, differences: bool = False) -> dict[str, Any]:
    """Little-endian integers, deflated. Bytes of similar rows shrink further as differences from the row above."""
    table = np.diff(table, axis=0, prepend=np.uint8(0)) if differences else table
    size = np.min_scalar_type(int(table.max(initial=0))).itemsize
    deflate = zlib.compressobj(strategy=zlib.Z_RLE)
    raw = deflate.compress(table.astype(f"<u{size}").tobytes()) + deflate.flush()
    return {"size": size, "differences": differences, "data": base64.b64encode(raw).decode()}


def most_listed(diagnosis: Diagnosis) -> int:
    """How many students, from the first, a report can name."""
    return min(MAX_STUDENTS, max(1, MAX_CELLS // diagnosis.q.shape[1]))


def packed_text(text: str) -> dict[str, Any]:
    return {"size": 1, "differences": False, "data": base64.b64encode(zlib.compress(text.encode())).decode()}


def _column(name: Any, cells: Any) -> dict[str, Any]:
    codes, values = as_labels(pd.Index(cells)).factorize()
    return {"name": str(name), "values": [str(value) for value in values], "codes": _packed(codes)}


def _choices(d: Diagnosis, rows: np.ndarray) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The wrong options that these students chose, end to end."""
    data = d.data.as_declared()
    marks = data.marks[rows]
    if data.coding is None or not 0 < np.count_nonzero(wrong := marks.data < -1) <= MAX_CHOICES:
        return {}, {}
    names = {
        "items": list(map(str, data.items)),
        "options": list(data.coding.options),
        "keys": list(data.coding.keys(data.items)),
    }
    firsts = np.append(0, wrong.cumsum())[marks.indptr]
    return names, {
        "firstChoice": firsts,
        "choiceItem": marks.indices[wrong],
        "choiceOption": -2 - marks.data[wrong].astype(int),
    }


def pack(d: Diagnosis, people: People, students: np.ndarray, changed: np.ndarray) -> dict[str, Any]:
    """Of these students alone. Rows run from the lowest mean mastery up; ``place`` is each one's place in the file."""
    place = np.argsort(d.mastery.to_numpy()[students].mean(axis=1), kind="stable")
    rows = students[place]
    choices, plain = _choices(d, rows)
    plain |= {"place": place, "answers": d.answers[rows], "score": d.right[rows], "changed": changed[rows]}
    plain |= {"asked": d.evidence[0][rows], "right": d.evidence[1][rows]}
    plain |= {"next": d.next_steps[0, rows] + 1, "neededFor": d.next_steps[1, rows] + 1}
    alike = {"mastery": d.percent[rows]} | {f"earlier{t}": own[rows] for t, own in enumerate(d.earlier.values())}
    if d.sd is not None:
        alike["sd"] = np.rint(d.sd[rows] * (100 / SD_STEP)).astype(np.uint8)
    tables = {name: _packed(own) for name, own in plain.items()}
    tables |= {name: _packed(own, differences=True) for name, own in alike.items()}
    levels, marks = d.q.levels, None
    if d.marks is not None:
        marks = [f"{won:g} of {most:g}" for won, most in zip(*(own[rows] for own in d.marks), strict=True)]
    return choices | {
        "students": [str(student) for student in d.data.students[rows]],
        "attributes": [str(name) for name in d.q.attributes],
        "edges": d.edges.tolist(),
        "columns": [
            _column(name, d.data.carried[name].iloc[rows]) | {"isName": name in people.names} for name in people.shown
        ],
        "classes": None if people.classes is None else _column("Class", people.classes[rows]),
        "marks": marks,
        "levels": None if levels is None else [[str(name), int(top)] for name, top in levels.items()],
        "earlier": list(d.earlier),
        "tables": tables,
        "high": d.high,
        "low": d.low,
        "sdStep": SD_STEP,
    }
