"""Responses, Q-matrix and hierarchy, and how they are read."""

from probcdm.data.attempts import Attempts
from probcdm.data.hierarchy import Hierarchy, read_hierarchy
from probcdm.data.qmatrix import QMatrix, read_qmatrix
from probcdm.data.readers.answer_files import read_responses
from probcdm.data.responses import Responses

__all__ = ["Attempts", "Hierarchy", "QMatrix", "Responses", "read_hierarchy", "read_qmatrix", "read_responses"]
