"""A pgmpy network's conditional tables as plain data, and the meaning of their states."""

from __future__ import annotations

from typing import Any, TypedDict

import numpy as np

from probcdm.data import Hierarchy
from probcdm.data.labels import as_text, listed, loosely
from probcdm.errors import DataError

TOLERANCE = 0.01  # of a column's sum, as in pgmpy
OPPOSITES = {  # words for "not mastered" or "wrong", and for "mastered" or "right"
    False: "0,false,f,no,n,wrong,incorrect,fail,failed,absent,low,unmastered,nonmaster,nonmastery,notmastered",
    True: "1,true,t,yes,y,right,correct,pass,passed,present,high,mastered,master,mastery",
}
MEANINGS = {word: meaning for meaning, words in OPPOSITES.items() for word in words.split(",")}


class CPD(TypedDict):
    states: list[str]
    parents: list[str]
    table: list[Any]  # (states, each parent's states), in the order in which each node's own CPD lists them


def read_cpds(network: Any) -> dict[str, CPD]:
    """By the text of each node's name."""
    from pgmpy.models import DiscreteBayesianNetwork

    if not isinstance(network, DiscreteBayesianNetwork):
        raise DataError(
            f"A structure's network must be a pgmpy DiscreteBayesianNetwork, not {type(network).__name__}. For a "
            "graph without tables, pass structure='network' and hierarchy=."
        )
    if len({as_text(node) for node in network}) < len(network):
        raise DataError("Two of the network's nodes have names that read the same. Rename one.")
    Hierarchy(network)  # refuses a cycle
    cpds = {cpd.variable: cpd for cpd in network.get_cpds()}
    if missing := [node for node in network if node not in cpds]:
        raise DataError(f"The network has no CPD for {listed(missing)}. Add one with add_cpds.")
    found = {}
    for node in network:
        cpd, name = cpds[node], as_text(node)
        parents, table = cpd.variables[1:], np.array(cpd.values.tolist())
        if set(parents) != set(network.predecessors(node)):
            raise DataError(
                f"The CPD of {name!r} is given {listed(parents) or 'nothing'}, but its edges come from "
                f"{listed(network.predecessors(node)) or 'nowhere'}. Make them agree."
            )
        for axis, parent in enumerate(parents, 1):
            here, own = list(cpd.state_names[parent]), list(cpds[parent].state_names[parent])
            if len(here) != len(own) or set(here) != set(own):
                raise DataError(
                    f"The CPD of {name!r} gives {parent!r} the states {listed(here)}, but that node has "
                    f"{listed(own)}. Give both the same state_names."
                )
            table = table.take([here.index(state) for state in own], axis)
        if not ((table >= 0).all() and (abs(table.sum(0) - 1) <= TOLERANCE).all()):
            raise DataError(f"Each column of the CPD of {name!r} must hold probabilities that sum to 1. Correct it.")
        states = [as_text(state) for state in cpd.state_names[node]]
        found[name] = CPD(states=states, parents=[as_text(p) for p in parents], table=(table / table.sum(0)).tolist())
    return found


def mastered_state(name: str, states: list[str], chosen: str | None) -> int:
    """Which of an attribute's states is "mastered", or of an item's "right"."""
    if len(states) != 2:
        raise DataError(f"The node {name!r} has the states {listed(states)}. An attribute or an item must have two.")
    meanings = [MEANINGS.get("".join(loosely(state).replace("_", "").replace("-", "").split())) for state in states]
    if chosen is not None:
        meanings = [state == chosen for state in states]
    if set(meanings) != {False, True}:
        raise DataError(
            f"Which of the states {listed(states)} of {name!r} means mastered, or right? Say so with "
            f"ExpertNetwork(network, mastered={{{name!r}: ...}})."
        )
    return meanings.index(True)
