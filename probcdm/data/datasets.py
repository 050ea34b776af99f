"""Public data sets, downloaded once from pinned addresses and checked against their checksums."""

from __future__ import annotations

import sys
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from probcdm.data.hierarchy import Hierarchy, read_hierarchy
from probcdm.data.labels import listed, suggestion
from probcdm.data.qmatrix import QMatrix, read_qmatrix
from probcdm.data.readers.answer_files import read_responses
from probcdm.data.responses import Responses
from probcdm.errors import DataError, DataWarning

_DCMDATA = "Distributed in the dcmdata R package (W. J. Thompson) under the MIT licence."
_CREDITS = {
    "dtmr": ("Simulated by dcmdata after Bradshaw et al. (2014).", _DCMDATA),
    "ecpe": ("Templin and Hoffman (2013); hierarchy from Templin and Bradshaw (2014).", _DCMDATA),
    "fraction": ("K. Tatsuoka (1990); C. Tatsuoka (2002).", _DCMDATA),
    "junyi": (
        "Junyi Academy logs, Chang, Hsu and Chen (2015), as split by Li et al. (2022).",
        "For non-commercial use only.",
    ),
    "mcmi": ("Rossi, Elklit and Simonsen (2010); de la Torre, van der Ark and Rossi (2018).", _DCMDATA),
    "mdm": ("Macready and Dayton (1977).", _DCMDATA),
    "timss07": ("TIMSS 2007, as analysed by Lee, Park and Taylan (2011).", _DCMDATA),
}


@dataclass(frozen=True)
class Dataset:
    """A public data set.

    Attributes
    ----------
    responses : Responses
    qmatrix : QMatrix
    hierarchy : Hierarchy or None
    test : Responses or None
        Held-out answers of the same students, where the source has a split.
    credit, terms : str
        Whom to cite, and the conditions of use.
    """

    name: str
    responses: Responses
    qmatrix: QMatrix
    credit: str
    terms: str
    hierarchy: Hierarchy | None = None
    test: Responses | None = None


def names() -> list[str]:
    """The names that :func:`load` knows."""
    return list(_CREDITS)


def load(name: str, *, quiet: bool = False) -> Dataset:
    """Load a public data set, downloading it on first use.

    Files are kept in the folder that the environment variable ``PROBCDM_DATA`` names, or else in the
    user's cache folder.

    Parameters
    ----------
    name : {"dtmr", "ecpe", "fraction", "junyi", "mcmi", "mdm", "timss07"}
    quiet : bool
        Do not print the credit and terms.

    Returns
    -------
    Dataset
    """
    if name not in _CREDITS:
        raise DataError(f"No data set is called {name!r}; choose from {listed(names(), 9)}.{suggestion(name, names())}")
    credit, terms = _CREDITS[name]
    if not quiet:
        print(f"{name}: {credit} {terms}", file=sys.stderr)
    if name == "junyi":
        matrix = pd.read_csv(_fetch("Q_matrix.txt"), sep=" ", header=None).to_numpy()
        labels = pd.Index(np.arange(len(matrix)).astype(str))
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # the note on repeats stays with the data
            train, test = (read_responses(_fetch(f"{part}_0.8_0.2.csv"), repeats="first") for part in ("train", "test"))
        q = QMatrix(labels, labels, matrix > 0)
        return Dataset(name, train, q, credit, terms, read_hierarchy(_fetch("hier.csv")), test)
    responses = read_responses(_r_table(f"{name}_data"))
    q = read_qmatrix(_r_table("timss07_domain_qmatrix" if name == "timss07" else f"{name}_qmatrix"))
    chain = Hierarchy([("lexical", "cohesive"), ("cohesive", "morphosyntactic")])
    return Dataset(name, responses, q, credit, terms, chain if name == "ecpe" else None)


def _fetch(file: str) -> str:
    import pooch

    cache = pooch.create(pooch.os_cache("probcdm"), base_url="", env="PROBCDM_DATA")
    cache.load_registry(Path(__file__).with_name("registry.txt"))
    try:
        return cache.fetch(file)
    except (OSError, ValueError) as error:
        raise DataError(
            f"Could not download {cache.get_url(file)} ({type(error).__name__}). Put that file in "
            f"{cache.abspath}, or set PROBCDM_DATA to a folder that holds it."
        ) from error


def _r_table(name: str) -> pd.DataFrame:
    import rdata

    path = _fetch(f"{name}.rda")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # tibbles read as plain frames
        table = rdata.read_rda(path)[name]
    return table.set_index(table.iloc[:, 0].astype(str)).iloc[:, 1:]
