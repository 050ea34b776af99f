"""Reads a data frame or a matrix that R saved as a Table."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probcdm.data.readers.table import Column, Table
from probcdm.data.readers.workbooks import chosen
from probcdm.errors import DataError


def _tables(name: str, content: Any) -> Iterator[tuple[str, Any]]:
    """Each data frame and matrix, under the name that R knows it by."""
    if isinstance(content, dict):
        for key, member in content.items():
            yield from _tables(f"{name}${key}" if name else str(key), member)
    elif getattr(content, "ndim", 0) == 2:
        yield name or "table", content


def read_r(path: Path, what: str, name: str | None) -> Table:
    import rdata

    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # tibbles read as plain frames
            found = dict(_tables("", (rdata.read_rds if path.suffix.lower() == ".rds" else rdata.read_rda)(path)))
    except Exception as error:  # rdata has no error of its own
        raise DataError(f"{path} cannot be read ({error!r}). In R, save the table with write.csv().") from error
    if not found:
        raise DataError(f"{path} holds no data frame or matrix. In R, save the table with write.csv().")
    name = chosen(path, list(found), list(found), name, what)
    content = found[name]
    if isinstance(content, np.ndarray):
        content = pd.DataFrame(content)
    elif not isinstance(content, pd.DataFrame):  # a matrix with names
        content = content.to_pandas()
    headed = content.columns.inferred_type != "integer"
    columns = [Column.of(label if headed else label + 1, cells) for label, cells in content.items()]
    table = Table(str(path), columns, np.arange(len(content)) + 1, f"R object {name!r}", headed=headed)
    if content.index.inferred_type == "integer":  # R's own row numbers
        return table
    return replace(table, columns=[Column.of("", content.index), *columns], labelled=True)
