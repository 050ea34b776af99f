"""report.html: one file, with nothing to fetch, for a teacher to read or print."""

from __future__ import annotations

import base64
import datetime
import io
import json
import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probcdm._version import __version__
from probcdm.data import Responses
from probcdm.data.labels import loosely
from probcdm.data.layout import layered
from probcdm.errors import DataError
from probcdm.files import atomic, expanded, together
from probcdm.progress import tracked
from probcdm.reporting.diagnosis import Diagnosis
from probcdm.reporting.fit_plots import draw_calibration, plot_convergence
from probcdm.reporting.graph_plots import attribute_graph
from probcdm.reporting.packing import most_listed, pack, packed_text
from probcdm.reporting.people import People, nameless
from probcdm.reporting.review import Review
from probcdm.reporting.views import View

PROBABILITY_WORDS = {"high": "Mastered", "middle": "Unsure", "low": "Not yet", "none": "No answers"}
DEGREE_WORDS = {"high": "Strong", "middle": "Partial", "low": "Weak", "none": "No answers"}
MAX_VIEWS, MAX_VIEW_CELLS = 2000, 100_000  # classes to choose from in one page, and those times attributes
MOVED = 10  # points by which mastery must change, for a changed call to be more than chance


def _picture(draw: Callable[[Any], Any]) -> str | None:
    """As the address of an SVG image. The figure never meets pyplot, so no window or backend is involved."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"svg.hashsalt": "probcdm", "svg.fonttype": "path", "font.size": 9}):
        figure, file = Figure((4.8, 3.4)), io.BytesIO()
        try:
            draw(figure.add_axes((0.2, 0.14, 0.76, 0.77))).spines[["top", "right"]].set_visible(False)
        except DataError:
            return None
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()


class Report:
    """What the pages of everyone and of each class have in common."""

    def __init__(self, diagnosis: Diagnosis, people: People, title: str | None = None, date: str | None = None) -> None:
        self.d, self.people, self.title = diagnosis, people, title or "Class report"
        self.date = str(date) if date else f"Made on {datetime.date.today():%Y-%m-%d}"
        self._fitted = Review(diagnosis.fit, None if diagnosis.fit.data.n_answers else diagnosis.data)
        self.review = self._fitted.on(diagnosis.data)
        self.words = DEGREE_WORDS if diagnosis.degrees else PROBABILITY_WORDS

    @cached_property
    def changed(self) -> np.ndarray:
        """(students,) whose calls would change, were the keys that look wrong reversed."""
        d, items = self.d, self.review.of_items
        if (again := items.remarked()) is None:
            return np.zeros(len(d.data), dtype=bool)
        other = np.rint(100 * again.mastery(None if d.data is items.data else items.swapped(d.data)).to_numpy())
        calls = [np.digitize(own, [d.low + 0.5, d.high - 0.5]) for own in (d.percent, other)]
        return ((calls[0] != calls[1]) & (abs(other - d.percent) >= MOVED) & (d.evidence[0] > 0)).any(axis=1)

    @cached_property
    def _templates(self) -> Any:
        import jinja2

        loader = jinja2.PackageLoader("probcdm.reporting")
        found = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        found.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
        found.filters |= {"number": "{:,}".format, "percent": "{:.0%}".format}
        found.globals |= {"d": self.d, "words": self.words, "date": self.date}
        return found

    @cached_property
    def _common(self) -> dict[str, Any]:
        d, fit, held = self.d, self.d.fit, self.review.holdout
        return {
            "fitted": None if d.data is fit.data else fit.facts()["students"],
            "notes": nameless(d.notes(), d.data, fit.data),
            "facts": fit.facts() | {"seed": fit.seed},
            "calibration": held and _picture(lambda ax: draw_calibration(ax, held.calibration())),
            "convergence": _picture(lambda ax: plot_convergence(fit, ax=ax)),
            "version": __version__,
        }

    @cached_property
    def _layers(self) -> list[list[int]]:
        """The graph's attributes, column by column."""
        places = layered(attribute_graph(self.d.fit.model)) if len(self.d.edges) else {}
        table = pd.DataFrame([places[name] for name in self.d.q.attributes if places], columns=["x", "y"])
        return [own.index.tolist() for _, own in table.sort_values("y").groupby("x")]

    def _parts(self, view: View) -> dict[str, Any]:
        """What choosing a class replaces."""
        macros = self._templates.get_template("views.html").module
        parts = {name: str(getattr(macros, name)(view)) for name in ("size", "overview", "review_items")}
        return parts | {"order": view.order, "means": view.means}

    @cached_property
    def _classes(self) -> dict[str, np.ndarray]:
        return {} if self.people.classes is None else self.people.members()

    def render(self, only: str | None = None) -> str:
        """The page's text: of everyone, or of one class and nobody else."""
        d, classes = self.d, self._classes
        whole = View(d, self.review, None if only is None else classes[only], only)
        if only is not None:
            whole.review = self._fitted.on(whole.data)
        choice = only is None and 1 < len(classes) <= min(MAX_VIEWS, MAX_VIEW_CELLS // d.q.shape[1])
        views = {name: View(d, self.review, rows, name) for name, rows in classes.items() if choice}
        listed = whole.rows[: most_listed(d)]
        payload = pack(d, self.people, listed, self.changed) | {"words": self.words, "degrees": d.degrees}
        payload |= {"layers": self._layers, "order": whole.order, "means": whole.means, "date": self.date}
        parts = ((name, self._parts(view)) for name, view in tracked(views.items(), "Classes"))
        payload["views"] = [[name, packed_text(json.dumps(own))] for name, own in parts]
        return self._templates.get_template("report.html").render(
            self._common,
            title=self.title if only is None else f"{self.title}: {only}",
            view=whole,
            review=whole.review,
            classes=list(views),
            listed=len(listed),
            graph=bool(self._layers),
            payload=payload,
        )


def class_files(people: People) -> dict[str, str]:
    """For each class, a file's name that is safe everywhere, and differs from the others' in more than case."""
    found, taken = dict[str, str](), set[str]()
    for name in people.members():
        stem = own = re.sub(r"[\W_]+", "-", name).strip("-")[:60] or "class"
        copy = 1
        while loosely(f"report-{own}.html") in taken:
            own = f"{stem}-{(copy := copy + 1)}"
        found[name] = f"report-{own}.html"
        taken.add(loosely(found[name]))
    return found


def _report(
    fit: Any, new: Any, title: Any, date: Any, cutoff: float, show: Sequence[Any] | str, classes: Any
) -> Report:
    data: Responses = fit.responses(new)
    people = People(data, show, classes)
    return Report(Diagnosis(fit, data, cutoff), people, title, date)


def report(
    fit: Any,
    path: str | os.PathLike[str] = "report.html",
    new: Any = None,
    *,
    title: str | None = None,
    date: Any = None,
    cutoff: float = 0.7,
    show: Sequence[Any] | str = (),
    classes: Any = None,
    overwrite: bool = False,
) -> Path:
    """Write the report for teachers: one HTML file that needs no network.

    Parameters
    ----------
    fit : Fit
    path : path
    new : Responses, or anything that ``read_responses`` takes, optional
        Other students than those fitted. Trust is judged on the fitted answers, and on theirs.
    title : str, optional
    date : str or date, optional
        Of the test. By default the page says when it was made.
    cutoff : float
        An attribute counts as mastered from here up, and as not yet mastered from ``1 - cutoff`` down.
    show : str or sequence, optional
        Carried columns to show, besides the id, the name and the class. No other enters the file.
    classes : str, Series or sequence, optional
        Each student's class, if its column has no usual header.
    overwrite : bool
        Replace a file that is already there.

    Returns
    -------
    pathlib.Path
    """
    path = expanded(path)
    if path.exists() and not overwrite:
        raise DataError(f"{path} already exists. Choose another name, or pass overwrite=True.")
    page = _report(fit, new, title, date, cutoff, show, classes).render()
    with atomic(path) as draft:
        draft.write_text(page, encoding="utf-8")
    return path


def class_reports(
    fit: Any,
    folder: str | os.PathLike[str],
    new: Any = None,
    *,
    title: str | None = None,
    date: Any = None,
    cutoff: float = 0.7,
    show: Sequence[Any] | str = (),
    classes: Any = None,
    overwrite: bool = False,
) -> dict[str, Path]:
    """Write a report for each class that holds no other student. The options are those of :func:`report`.

    Returns
    -------
    dict
        Each class's file.
    """
    found = _report(fit, new, title, date, cutoff, show, classes)
    paths = {name: expanded(folder) / file for name, file in class_files(found.people).items()}
    if not overwrite and (taken := [path for path in paths.values() if path.exists()]):
        raise DataError(f"{taken[0]} already exists. Choose another folder, or pass overwrite=True.")
    with together(list(paths.values()), []) as drafts:
        for name, draft in zip(tracked(paths, "Class reports"), drafts, strict=True):
            draft.write_text(found.render(name), encoding="utf-8")
    return paths
