"""report.html: one file, with nothing to fetch, for a teacher to read or print."""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from probcdm import evaluation
from probcdm._version import __version__
from probcdm.data.drawing import MAX_BOXES, svg
from probcdm.errors import DataError
from probcdm.files import atomic, expanded
from probcdm.reporting.diagnosis import Diagnosis
from probcdm.reporting.fit_plots import draw_calibration, plot_convergence
from probcdm.reporting.graph_plots import attribute_graph
from probcdm.reporting.packing import listed_students, pack
from probcdm.reporting.review import Review
from probcdm.reporting.style import tint

PROBABILITY_WORDS = {"high": "Mastered", "middle": "Unsure", "low": "Not yet", "none": "No answers"}
DEGREE_WORDS = {"high": "Strong", "middle": "Partial", "low": "Weak", "none": "No answers"}


def _attributes(d: Diagnosis, review: Review) -> list[dict[str, Any]]:
    """Counts among the students who answered on each attribute; the one that most need help with is first."""
    asked = d.evidence[0] > 0
    assessed, high, low = (x.sum(axis=0) for x in (asked, asked & (d.percent >= d.high), asked & (d.percent <= d.low)))
    middle = assessed - high - low
    return [
        {
            "index": int(k),
            "name": str(d.q.attributes[k]),
            "assessed": int(assessed[k]),
            "counts": {"low": int(low[k]), "middle": int(middle[k]), "high": int(high[k])},
            "weighted": None if d.data.weights is None else d.means.iloc[k],
            "accuracy": None if review.accuracy is None else review.accuracy.iloc[k],
        }
        for k in np.lexsort((-middle, -low))
    ]


def _hierarchy(d: Diagnosis) -> str | None:
    if not len(d.edges):
        return None
    means = d.means.to_dict() if d.answers.any() else {}
    fills = {name: tint(mean, 0.6 if len(means) <= MAX_BOXES else 1) for name, mean in means.items()}
    return svg(attribute_graph(d.fit.model), fills, {name: f"average {mean:.0%}" for name, mean in means.items()})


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


def render(diagnosis: Diagnosis, title: str | None = None) -> str:
    """The page's text."""
    import jinja2

    d, fit, review = diagnosis, diagnosis.fit, Review(diagnosis.fit)
    attributes, checks, hidden = _attributes(d, review), review.checks(), review.hidden
    words = DEGREE_WORDS if d.degrees else PROBABILITY_WORDS
    loader = jinja2.PackageLoader("probcdm.reporting")
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    templates.filters |= {"number": "{:,}".format, "percent": "{:.0%}".format}
    order = [attribute["index"] for attribute in attributes if attribute["assessed"]]
    calibration = hidden and _picture(lambda ax: draw_calibration(ax, evaluation.calibration(*hidden)))
    return templates.get_template("report.html").render(
        title=title or "Class report",
        d=d,
        words=words,
        students=len(d.data),
        listed=listed_students(d),
        silent=int(np.count_nonzero(d.answers == 0)),
        fitted=None if d.data is fit.data else len(fit.data),
        attributes=attributes,
        hierarchy=_hierarchy(d),
        growth=review.growth,
        items=review.items(),
        checks=checks,
        levels=[check.level for check in checks],
        notes=d.notes(),
        facts=fit.facts() | {"seed": fit.seed},
        calibration=calibration,
        convergence=_picture(lambda ax: plot_convergence(fit, ax=ax)),
        payload=pack(d) | {"words": words, "order": order, "degrees": d.degrees},
        version=__version__,
    )


def report(
    fit: Any,
    path: str | os.PathLike[str] = "report.html",
    new: Any = None,
    *,
    title: str | None = None,
    cutoff: float = 0.7,
    overwrite: bool = False,
) -> Path:
    """Write the report for teachers: one HTML file that needs no network.

    Parameters
    ----------
    fit : Fit
    path : path
    new : Responses, or anything that ``read_responses`` takes, optional
        Other students than those fitted. Items and trust are still judged on the fitted answers.
    title : str, optional
    cutoff : float
        An attribute counts as mastered from here up, and as not yet mastered from ``1 - cutoff`` down.
    overwrite : bool
        Replace a file that is already there.

    Returns
    -------
    pathlib.Path

    Examples
    --------
    >>> report(fit, "7A.html", fit.data.take(fit.data.carried["class"] == "7A"))  # doctest: +SKIP
    """
    path = expanded(path)
    if path.exists() and not overwrite:
        raise DataError(f"{path} already exists. Choose another name, or pass overwrite=True.")
    if not fit.data.n_answers:  # nothing was estimated, so it is as much a fit to these students
        fit, new = type(fit)(fit.model, fit.responses(new), fit.estimate, fit.prior, fit.seed, fit.device), None
    fit.require_answers("a report")
    page = render(Diagnosis(fit, new, cutoff), title)
    with atomic(path) as draft:
        draft.write_text(page, encoding="utf-8")
    return path
