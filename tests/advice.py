"""Follows the advice in a refusal, as a user would: in Python and on the command line."""

import ast
import re
import shlex
from pathlib import Path

import pandas as pd

import probcdm as pc
from probcdm.cli import inputs
from probcdm.cli.parser import parse

CASES = Path(__file__).parent / "data" / "cases"
OFFER = re.compile(r"(\w+)=(\[.*?\]|'.*?'|\".*?\"|True|False) \((--(?:'[^']*'|\"'\"|[^)'])*)\)")
READERS = {"responses": pc.read_responses, "qmatrix": pc.read_qmatrix, "hierarchy": pc.read_hierarchy}


def offers(error):
    """Each option in the message: its name, its value and its words for a shell."""
    return [(name, ast.literal_eval(value), shlex.split(words)) for name, value, words in OFFER.findall(str(error))]


def content(read):
    """What was read, as plain values that can be compared."""
    if isinstance(read, pc.Hierarchy):
        return {(str(parent), str(child)) for parent, child in read.edges}
    table = read.to_frame()
    table = table.drop(columns="marks", errors="ignore") if isinstance(read, pc.QMatrix) else table
    cells = table.stack().dropna()
    silent = {(str(row), None): None for row in table.index[table.isna().all(axis=1)]}  # students with no answer
    return {(str(row), str(column)): int(value) for (row, column), value in cells.items()} | silent


def on_the_command_line(kind, path, words):
    if kind == "responses":
        return inputs.responses(parse(["check", str(path), "--qmatrix", "unread", *words]), None)
    if kind == "qmatrix":
        return inputs.design(parse(["check", "--qmatrix", str(path), *words]), None)[0]
    args = parse(["check", "--qmatrix", "unread", "--hierarchy", str(path), *words])
    args.qmatrix = pd.DataFrame(1, ["Q1"], ["add", "carry", "borrow", "1", "2", "3"])
    return inputs.design(args, None)[1]


def followed(kind, path, picks):
    """The file as read after one refusal for each pick, which says which of the offered options to take."""
    options, words = {}, []
    for pick in picks:
        try:
            READERS[kind](path, **options)
        except pc.DataError as error:
            offered = offers(error)
        else:
            raise AssertionError(f"nothing was asked where {pick} is the answer")
        for at in pick if isinstance(pick, tuple) else [pick]:
            name, value, shell = offered[at]
            options[name], words = value, words + shell
    found = content(READERS[kind](path, **options))
    assert content(on_the_command_line(kind, path, words)) == found
    return found
