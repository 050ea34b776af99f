"""What a report may say of who a student is, and text that names nobody."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data import Responses
from probcdm.data.by_student import VARIED
from probcdm.data.labels import as_labels, loosely
from probcdm.data.readers.headers import bare
from probcdm.data.survey import categories
from probcdm.errors import DataError

NAME = re.compile(
    r"(student|pupil|learner|child)?s?(full|first|given|fore|last|family|sur|preferred|display)?name"
    r"|nom|prénom|nomcomplet|vorname|nachname|nombre|apellidos?|nome|cognome|naam|imię|nazwisko|姓名|名前|氏名"
)
CLASSES = ["class", "classname", "classid", "classcode", "classroom", "homeroom", "tutorgroup", "section", "form"]
CLASSES += ["room", "klasse", "classe", "clase", "klas", "klasa", "turma", "班级", "クラス"]
NO_CLASS = "No class"
QUOTED = re.compile(r"""(?<!\w)(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)")(?!\w)""")


class People:
    """Of the carried columns, only names and the class are shown unless others are asked for.

    Attributes
    ----------
    names, shown : list
        The columns that make up a name; and all that are shown, the class aside.
    classes : pandas.Categorical or None
    """

    def __init__(self, data: Responses, show: Sequence[Any] | str = (), classes: Any = None) -> None:
        carried, headers = data.carried, [bare(name) for name in data.carried]
        self.names = [name for name, header in zip(carried, headers, strict=True) if NAME.fullmatch(header)]
        self._data, self._varied = data, [name for name in carried.attrs.get(VARIED, {}) if bare(name) in CLASSES]
        if classes is None:
            classes = next((carried.columns[headers.index(usual)] for usual in CLASSES if usual in headers), None)
        self.classes, self.column = None, classes if isinstance(classes, str) else None
        if classes is not None:
            cells = data.column(classes, "classes")
            own, self.column = categories(cells).rename_categories(str), cells.name
            usual: dict[str, str] = {}  # 7A, 7a and 7 A are one class, under its commonest spelling
            spelt = {
                name: usual.setdefault(loosely(name).replace(" ", ""), name)
                for name in pd.Series(own).value_counts().index
            }
            order = dict.fromkeys([*(spelt[name] for name in own.categories), NO_CLASS])
            named = pd.Series(own).map(spelt).astype(object).fillna(NO_CLASS)
            self.classes = pd.Categorical(named, list(order)).remove_unused_categories()
        asked = [data.column(name, "show").name for name in ([show] if isinstance(show, str) else show)]
        self.shown = [name for name in dict.fromkeys([*self.names, *asked]) if name != self.column]

    def members(self) -> dict[str, np.ndarray]:
        """Each class's students."""
        if self.classes is None:
            for name in self._varied:
                self._data.column(name, "classes")  # it says which student is in two
            raise DataError("No column says which class a student is in. Name one with classes= (--classes).")
        return dict(pd.Series(self.classes).groupby(self.classes, observed=True).indices)


def nameless(texts: Sequence[str], *samples: Responses) -> list[str]:
    """Notes and warnings, with a count in place of every list of students, and without any of their own cells."""
    known = [as_labels(own.students).astype(str) for own in samples]
    known += [as_labels(pd.Index(cells)).astype(str).unique() for own in samples for _, cells in own.carried.items()]

    def is_private(quoted: re.Match[str]) -> bool:
        text = re.sub(r"\\(.)", r"\1", quoted[1] or quoted[2] or "")
        return any(text in own for own in known)

    def counted(run: re.Match[str]) -> str:
        each = list(QUOTED.finditer(run[0]))
        more = re.search(r" and (\d+) more$", run[0])
        return f"[{len(each) + int(more[1] if more else 0):,} not named]" if any(map(is_private, each)) else run[0]

    runs = re.compile(rf"{QUOTED.pattern}(?:, {QUOTED.pattern})*(?: and \d+ more)?")
    return [runs.sub(counted, text) if re.search(r"(?i)student|\brows?\b", text) else text for text in texts]
