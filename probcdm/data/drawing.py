"""A prerequisite graph as SVG, for notebooks."""

from __future__ import annotations

import textwrap
from html import escape

import networkx as nx

from probcdm.data.layout import layered

MAX_BOXES, MAX_COLUMNS = 60, 9  # a larger graph is drawn as dots, named on hovering
LINE = "#8a94a0"


def svg(graph: nx.DiGraph) -> str:
    """The graph from left to right."""
    places = layered(graph)
    columns, rows = (max((place[axis] for place in places.values()), default=0) + 1 for axis in (0, 1))
    boxed = len(places) <= MAX_BOXES and columns <= MAX_COLUMNS
    lines = {node: _wrapped(str(node)) if boxed else [] for node in places}
    if boxed:
        wide = 24 + 7.8 * max([3, *(len(line) for own in lines.values() for line in own)])
        tall = 18 + 16 * max(map(len, lines.values()), default=1)
        across, down = wide + 48, tall + 18.0
    else:
        across, down = min(60, max(12, 960 / columns)), min(28, max(10, 420 / rows))
        wide = tall = int(0.8 * min(across, down))
    centre = {node: (x * across + wide / 2 + 2, y * down + tall / 2 + 16) for node, (x, y) in places.items()}
    shapes = []
    for parent, child in graph.edges:
        (x0, y0), (x1, y1) = centre[parent], centre[child]
        x0, x1 = x0 + wide / 2, x1 - wide / 2 - 7 * boxed
        # An edge that skips a column arches over whatever stands there.
        lift = 0.9 * tall if boxed and places[child][0] - places[parent][0] > 1 and abs(y1 - y0) < tall else 0
        bend = 0 if lift else (x1 - x0) / 2
        path = f"M{x0:.0f} {y0:.0f}C{x0 + bend:.0f} {y0 - lift:.0f} {x1 - bend:.0f} {y1 - lift:.0f} {x1:.0f} {y1:.0f}"
        shapes.append(f'<path d="{path}" fill="none" stroke="{LINE}" stroke-width="{1.5 if boxed else 0.4}"/>')
        if boxed:
            shapes.append(f'<path d="M{x1 - 1:.0f} {y1 - 4:.0f}l8 4l-8 4z" fill="{LINE}"/>')
    for node, (x, y) in centre.items():
        shapes.append(
            f'<g><title>{escape(str(node))}</title><rect x="{x - wide / 2:.0f}" '
            f'y="{y - tall / 2:.0f}" width="{wide:.0f}" height="{tall}" rx="8" stroke="{LINE}" '
            f'stroke-width="{1 if boxed else 0.5}" fill="#eef2f6"/>'
        )
        for number, line in enumerate(lines[node]):
            baseline = y + 16 * (number - (len(lines[node]) - 1) / 2) + 4.5
            shapes.append(f'<text x="{x:.0f}" y="{baseline:.0f}" font-weight="600">{escape(line)}</text>')
        shapes.append("</g>")
    width, height = (columns - 1) * across + wide + 4, (rows - 1) * down + tall + 20
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="Prerequisites, from left to right" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" width="{width:.0f}" style="max-width:100%" font-size="13" '
        f'font-family="system-ui,sans-serif" text-anchor="middle" fill="#1c2733">{"".join(shapes)}</svg>'
    )


def _wrapped(name: str) -> list[str]:
    return textwrap.wrap(name, 18, max_lines=3, placeholder="\N{HORIZONTAL ELLIPSIS}") or [""]
