"""Results that show as tables, at a prompt and in a notebook."""

from __future__ import annotations

import html
from typing import Any

import pandas as pd


def _number(x: float) -> str:
    return f"{x:.3f}"


def _shown(table: pd.DataFrame) -> pd.DataFrame:
    """With lists as text, and p-values that never round to zero."""

    def text(cell: Any) -> Any:
        return ", ".join(map(str, cell)) if isinstance(cell, list) else cell

    table = table.apply(lambda column: column.map(text) if column.dtype == object else column)
    if "p_value" in table:
        table = table.assign(p_value=table["p_value"].map(lambda p: "<0.001" if p < 0.001 else _number(p)))
    return table


def one_row(cells: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(cells, [""])


class Printed:
    """A result with several parts."""

    def tables(self) -> dict[str, pd.DataFrame]:
        """What it prints, by title, as tables that pandas can write as LaTeX, HTML, CSV or Excel."""
        raise NotImplementedError

    def _parts(self) -> list[tuple[str, pd.DataFrame | None]]:
        """Of the empty tables, only the first one's title stays."""
        parts = [(title, _shown(table) if len(table) else None) for title, table in self.tables().items()]
        return parts[:1] + [part for part in parts[1:] if part[1] is not None]

    def __repr__(self) -> str:
        return "\n\n".join(
            title if own is None else f"{title}\n{own.to_string(float_format=_number, na_rep='.', max_rows=60)}"
            for title, own in self._parts()
        )

    def _repr_html_(self) -> str:
        return "".join(
            f"<p><b>{html.escape(title)}</b></p>"
            + ("" if own is None else own.to_html(float_format=_number, na_rep=".", max_rows=60))
            for title, own in self._parts()
        )
