"""Reads a hierarchy's edges from rows of parent and child, or from a square table."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.advice import option, switch
from probcdm.data.labels import listed
from probcdm.data.readers import links
from probcdm.data.readers.cells import WRONG, members
from probcdm.data.readers.headers import CHILD_HEADERS, PARENT_HEADERS, bare, family
from probcdm.data.readers.table import Column, Table
from probcdm.data.reading import Reading
from probcdm.errors import DataError

Edges = tuple[list[tuple[Any, Any]], Reading]
KIND_HEADERS = ("type", "kind", "relation", "relationship", "relationtype", "direction")


def read_edges(table: Table, parent: Any, child: Any, extra: Any) -> Edges:
    parents, children = table.named(parent), table.named(child)
    table = replace(table, extra=tuple(table.named(extra)))
    free = [column for column in table.columns if column not in (*parents, *children, *table.extra)]
    if not (parents or children) and _is_square(table, free):
        return _from_square(table, free)
    if not table.headed and len(free) == 2 and not (parents or children):
        parents, children = free[:1], free[1:]
    parents = parents or _usual(table, "parent", PARENT_HEADERS, free)
    children = children or _usual(table, "child", CHILD_HEADERS, free)
    if not parents or not children or set(parents) & set(children):
        raise DataError(_roles_question(table))
    if table.header_unsure and any(c.name in own.values for c in parents + children for own in parents + children):
        raise DataError(table.header_question())
    others = [column for column in free if column not in parents + children]
    links.require_headers(table, others)
    flag, holds = links.holding(table, others, False)
    _require_unrelated(table, [column for column in others if column is not flag], parents, children)
    named = links.names(children + parents[:1], parents[1:])
    edges: list[tuple[Any, Any]] = []
    roots: dict[Any, int] = {}
    for row in np.flatnonzero(holds).tolist():
        ends = [_listed_in(cells[row]) for cells in named]
        after, before = list(chain(*ends[: len(children)])), list(chain(*ends[len(children) :]))
        if not after:
            raise DataError(f"{table.place(children[0], row)}: the child is empty. Fill it in or delete the row.")
        edges += [(one, other) for one in before for other in after]
        roots |= {} if before else dict.fromkeys(after, row)
    # A child without a parent is a root, unless another row gives it one.
    torn = [roots[end] for _, end in edges if end in roots] if edges else list(roots.values())
    if torn:
        raise DataError(f"{table.place(parents[0], torn[0])}: the parent is empty. Fill it in or delete the row.")
    return edges, table.reading("rows of parent and child", {"parent": parents, "child": children, "edge": [flag]})


def _listed_in(cell: Any) -> list[Any]:
    if (found := members(str(cell))) is not None:
        return found
    return [] if cell == "" else [cell]


def _usual(table: Table, role: str, headers: list[str], free: list[Column]) -> list[Column]:
    """The columns of one usual header, such as "prerequisite" and "prerequisite 2"."""
    found = sorted((c for c in free if family(c.name) in headers), key=lambda c: headers.index(family(c.name)))
    heads = {family(column.name): column for column in found[::-1]}
    table.choose(role, list(heads.values())[::-1])
    return [column for column in found if family(column.name) == family(found[0].name)]


def _roles_question(table: Table) -> str:
    names = [str(column.name) for column in table.columns if column.name != ""]
    start = f"{table.source} starts with {listed(names)}, which does not say which column is the prerequisite."
    if len(names) < 2:
        return f"{start} Give it two columns, under the header parent,child."
    named = f"{option('parent', names[0])} with {option('child', names[1])}"
    if not table.headed:
        return f"{start} Number the two columns, as in {named}."
    return (
        f"{start} If that row is an edge, from parent to child, pass {switch('header', False, table.what)} or add the "
        f"header parent,child above it. If it is a header, name the two columns, as in {named}."
    )


def _require_unrelated(table: Table, others: list[Column], parents: list[Column], children: list[Column]) -> None:
    """Asks about a column that could add edges or take some away."""
    used = parents + children
    others = [c for c in others if c.name != "" and not any(c.cells().equals(own.cells()) for own in used)]
    doubted = links.mentioning(others, pd.Index([name for column in used for name in column.values], dtype=object))
    more = option("parent", [str(column.name) for column in parents + doubted])
    more = f" If it names further prerequisites, pass {more}." if doubted else ""
    doubted += [c for c in others if bare(c.name) in KIND_HEADERS and len(c.values) > 1]
    doubted += [c for c in others if WRONG in c.marks() and not c.unique]
    if doubted:
        raise DataError(
            f"{table.source}: {listed(dict.fromkeys(column.name for column in doubted))} may add edges, or say that "
            "some rows are none. Give each edge a row of its own and delete the other rows or, if the column says "
            f"nothing about that, pass {links.leaving_out(table, doubted)}.{more}"
        )


def _is_square(table: Table, columns: list[Column]) -> bool:
    if not table.headed:
        return len(columns) == len(table) > 1 and all(map(links.is_flags, columns))
    return len(columns) > 2 and sorted(map(str, columns[0].cells())) == sorted(str(c.name) for c in columns[1:])


def _from_square(table: Table, columns: list[Column]) -> Edges:
    labels, columns = (columns[0], columns[1:]) if table.headed else (None, columns)
    if labels and bare(labels.name) in ("child", "dependent"):
        raise DataError(f"{table.source} has children in rows. Transpose it, so that the rows are the parents.")
    rows = pd.RangeIndex(1, len(table) + 1) if labels is None else labels.cells()
    edges = [(parent, column.name) for column in columns for parent in rows[links.flags(table, column)]]
    return edges, table.reading("a square table with parents in rows", {"parent": [labels], "children": columns})
