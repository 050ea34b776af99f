"""The usual headers of each role, and which row of a file is its header."""

from __future__ import annotations

import re
from typing import Any

from probcdm.data.labels import loosely
from probcdm.data.readers.cells import OTHER, RIGHT, WRONG, mark
from probcdm.errors import DataError

STUDENT_HEADERS = ["studentid", "userid", "anonstudentid", "learnerid", "personid", "respondentid", "respid"]
STUDENT_HEADERS += ["stuid", "uid", "student", "user", "learner", "person", "respondent", "examinee", "pupil"]
STUDENT_HEADERS += ["username", "id"]
ITEM_HEADERS = ["item", "itemid", "exerid", "exercise", "exerciseid", "question", "questionid", "problem"]
ITEM_HEADERS += ["problemid", "itemname", "task", "taskid"]
CHOICE_HEADERS = ["response", "resp", "answer", "choice"]  # these may hold what was answered, and not its score
SCORE_HEADERS = ["score", "correct", "iscorrect", "outcome", "result", "response", "resp", "label"]
ATTRIBUTE_HEADERS = ["attribute", "attributeid", "skill", "skillid", "skillname", "concept", "conceptid"]
ATTRIBUTE_HEADERS += ["kc", "knowledgecode", "knowledgeid", "attributes", "skills", "cptseq"]
PARENT_HEADERS = ["parent", "prerequisite", "prereq", "prerequisites", "from", "source", "before", "cpthead"]
CHILD_HEADERS = ["child", "dependent", "to", "target", "after", "attribute", "skill", "concept", "cpttail"]
FLAG_HEADERS = ["value", "needed", "needs", "required", "measured", "q", "edge"]
# Students and items may be numbered afresh within each of these.
FORM_HEADERS = ["version", "keyversion", "testversion", "form", "testform", "booklet"]
SCOPE_HEADERS = [*FORM_HEADERS, "test", "testid", "quiz", "quizid", "exam", "part", "stepname", "class", "school"]
OCCASION_HEADERS = ["occasion", "wave", "sitting", "timepoint", "administration", "testoccasion", "prepost"]
COUNT_HEADERS = ["count", "counts", "freq", "frequency", "n"]
USUAL = {*STUDENT_HEADERS, *ITEM_HEADERS, *SCORE_HEADERS, *ATTRIBUTE_HEADERS, *PARENT_HEADERS, *CHILD_HEADERS}
SURE = {"student", "studentid", "userid", "item", "itemid", "question", "parent", "prerequisite"}
SAMPLE_ROWS = 200  # the header and the separator are found within these


def untyped(name: Any) -> str:
    """Without the type in a header such as ``exer_id:token``."""
    return re.sub(r":(token|float)(_seq)?$", "", str(name))


def bare(name: Any) -> str:
    """Without case, punctuation or type."""
    return re.sub(r"[\W_]", "", loosely(untyped(name)))


def family(name: Any) -> str:
    """The same for "Skill", "skill 2" and "Secondary skill"."""
    return re.sub(r"^(primary|secondary|tertiary|first|second|third|main|other)|\d+$", "", bare(name))


def _is_sure(row: list[str]) -> bool:
    return any(bare(cell) in SURE for cell in row) or sum(family(cell) in USUAL for cell in row) > 1


def first_row(rows: list[list[str]], source: Any, header: bool | None) -> tuple[int, bool]:
    """The table's first row, and whether it is a header. Any rows above it are titles."""
    filled = [[j for j, cell in enumerate(row) if cell.strip()] for row in rows]
    width = max(map(len, filled), default=0)
    if width == 0:
        raise DataError(f"{source} is empty. Add a header row, and the data below it.")
    scored = [any(mark(cell) in (RIGHT, WRONG) for cell in row) for row in rows]
    start = next(n for n, used in enumerate(filled) if len(used) >= min(width, 2) or scored[n])
    cells = [cell.strip() for cell in rows[start] if cell.strip()]
    if header is False or (header is None and len(set(cells)) < len(cells) and OTHER not in map(mark, cells)):
        return start, False
    last = max(filled, key=len)[-1]
    spans = [bool(used) and used[-1] == last and len(used) >= width - 1 for used in filled]
    for n in range(len(rows) - 1):  # R writes no header above its row names
        spans[n] |= 0 < len(filled[n]) == len(rows[n]) == last and (scored[n + 1] or _is_sure(rows[n]))
    top = next(n for n, used in enumerate(filled) if spans[n] or len(used) > max(2, width / 2))
    # A line such as "Course:,Maths" can span the table too, so a sure header just below wins.
    below = [n for n in range(top, min(top + 10, len(rows))) if n == top or (spans[n] and not scored[n])]
    return next((n for n in below if _is_sure(rows[n])), top), True


def titles(rows: list[list[str]], source: Any) -> tuple[str, ...]:
    """An account of the rows above the table."""
    found = []
    for number, row in enumerate(rows, 1):
        cells = [cell.strip() for cell in row if cell.strip()]
        if len(cells) > 2 and all(mark(cell) != OTHER for cell in cells[1:]):
            raise DataError(f"{source}, row {number}: it holds scores, but stands above the header. Move it below.")
        if cells:
            found.append(f"row {number}, a title ({' '.join(cells)[:40]!r})")
    return tuple(found)
