"""The prerequisite graph over attributes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from probcdm.data.labels import as_labels, distinct, listed, matches, suggestion
from probcdm.data.levels import spelled
from probcdm.data.qmatrix import QMatrix
from probcdm.data.readers.edges import read_edges
from probcdm.data.readers.sources import Source, open_table
from probcdm.data.reading import Reading
from probcdm.errors import DataError


class Hierarchy:
    """A directed acyclic graph in which each edge leads from a prerequisite to what depends on it.

    Parameters
    ----------
    edges : iterable of (parent, child), networkx.DiGraph or pgmpy DAG
        A repeated edge counts once.

    Raises
    ------
    DataError
        If the edges form a cycle. The message spells it out.

    Examples
    --------
    >>> Hierarchy([("lexical", "cohesive"), ("cohesive", "morphosyntactic")]).edges
    [('lexical', 'cohesive'), ('cohesive', 'morphosyntactic')]
    """

    reading: Reading | None = None  # the role that each column of its file got

    def __init__(self, edges: Iterable[Any] = ()) -> None:
        if isinstance(edges, nx.Graph) and not edges.is_directed():
            raise DataError("A hierarchy needs a directed graph, with edges from parent to child.")
        pairs = list(edges.edges() if isinstance(edges, nx.Graph) else edges)
        for pair in pairs:
            if isinstance(pair, str) or len(pair) != 2:
                raise DataError(f"An edge is a (parent, child) pair, not {pair!r}.")
        codes, names = distinct(as_labels(end for pair in pairs for end in pair))
        ends = names[codes].tolist()
        self._edges = list(dict.fromkeys(zip(ends[::2], ends[1::2], strict=True)))
        self._graph = nx.DiGraph(self._edges)
        if isinstance(edges, nx.Graph):
            self._graph.add_nodes_from(as_labels(nx.isolates(edges)).tolist())
        if not nx.is_directed_acyclic_graph(self._graph):
            cycle = [str(parent) for parent, _ in nx.find_cycle(self._graph)]
            raise DataError(
                f"The hierarchy has a cycle: {' -> '.join([*cycle, cycle[0]])}. Nothing can be its own "
                "prerequisite: remove or reverse one of these edges."
            )

    @property
    def edges(self) -> list[tuple[Any, Any]]:
        """The distinct (parent, child) pairs, in the order given."""
        return list(self._edges)

    def to_networkx(self) -> nx.DiGraph:
        """A copy as a networkx graph."""
        return self._graph.copy()

    def to_pgmpy(self) -> Any:
        """A copy as a ``pgmpy.base.DAG``."""
        from pgmpy.base import DAG

        dag = DAG(self._edges)
        dag.add_nodes_from(list(self._graph))
        return dag

    @classmethod
    def from_pgmpy(cls, dag: Any) -> Hierarchy:
        """The hierarchy of a pgmpy DAG or Bayesian network."""
        return cls(dag)

    def indices(self, attributes: pd.Index) -> np.ndarray:
        """The edges as positions in ``attributes``: integers of shape (edges, 2)."""
        nodes = list(self._graph)
        found = dict(zip(nodes, matches(nodes, attributes), strict=True))
        found |= {node: matches([node], attributes)[0] for node in nodes if found[node] < 0}  # typed in two ways
        found |= {node: matches([spelled(node)], attributes)[0] for node in nodes if found[node] < 0}
        unknown = [node for node in nodes if found[node] < 0]
        if unknown:
            edge = next((f" (edge {p} -> {c})" for p, c in self._edges if unknown[0] in (p, c)), "")
            raise DataError(
                f"The hierarchy names {listed(unknown)}{edge}, but the Q-matrix has no such attribute; it has "
                f"{listed(attributes)}.{suggestion(unknown[0], attributes)} Correct the name, or add the "
                "attribute to the Q-matrix."
            )
        edges = list(dict.fromkeys((found[parent], found[child]) for parent, child in self._edges))
        if len(set(found.values())) < len(found):
            Hierarchy((attributes[parent], attributes[child]) for parent, child in edges)  # refuses a cycle
        return np.array(edges, dtype=np.int64).reshape(-1, 2)

    def on(self, q: QMatrix) -> Hierarchy:
        """With each of this Q-matrix's levels as a prerequisite of the next."""
        if q.levels is None:
            return self
        edges = np.concatenate([q.ladders, self.indices(q.attributes)])
        return Hierarchy((q.attributes[parent], q.attributes[child]) for parent, child in edges)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Hierarchy) and self._as_text() == other._as_text()

    def __hash__(self) -> int:
        return hash(self._as_text())

    def _as_text(self) -> frozenset[tuple[str, str]]:
        return frozenset((str(parent), str(child)) for parent, child in self._edges)

    def _repr_svg_(self) -> str | None:
        from probcdm.data.drawing import svg

        return svg(self._graph) if len(self._graph) else None

    def __repr__(self) -> str:
        shown = self._edges if len(self._edges) <= 8 else f"{len(self._edges)} edges"
        return f"Hierarchy({shown})"


NO_EDGES = Hierarchy()


def read_hierarchy(
    source: Source | Hierarchy | nx.DiGraph | None,
    *,
    parent: str | Sequence[str] | None = None,
    child: str | None = None,
    extra: Sequence[Any] | None = None,
    sheet: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
) -> Hierarchy:
    """Read a prerequisite graph.

    Parameters
    ----------
    source : path, DataFrame, array, list of pairs or graph
        A row for each edge under the header ``parent,child``, or a labelled square 0/1 table with
        parents in rows. None gives a graph without edges.
    parent, child : str, optional
        The two columns, if they have other names. ``parent`` may be several columns.
    extra : sequence, optional
        Columns to leave out. The reader asks about any other that could add or remove edges.
    sheet, header, encoding : optional
        As for :func:`read_responses`. Of two columns without a header, the first is the parent.

    Returns
    -------
    Hierarchy
    """
    if isinstance(source, Hierarchy):
        return source
    if source is None:
        return NO_EDGES
    if isinstance(source, nx.Graph | list | tuple | np.ndarray):
        return Hierarchy(source)
    edges, reading = read_edges(open_table(source, "hierarchy", sheet, header, encoding), parent, child, extra)
    hierarchy = Hierarchy(edges)
    hierarchy.reading = reading
    return hierarchy
