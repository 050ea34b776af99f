"""A pgmpy network's conditional tables as plain data, and the meaning of their states."""

from __future__ import annotations

import re
from typing import Any, TypedDict

import numpy as np

from probcdm.data import Hierarchy
from probcdm.data.labels import as_text, listed, loosely
from probcdm.data.levels import level_name
from probcdm.errors import DataError
from probcdm.marginal.patterns import bit_table

TOLERANCE = 0.01  # of a column's sum, as in pgmpy
OPPOSITES = {  # words for "not mastered" or "wrong", and for "mastered" or "right"
    False: "0,false,f,no,n,wrong,incorrect,fail,failed,absent,low,unmastered,nonmaster,nonmastery,notmastered",
    True: "1,true,t,yes,y,right,correct,pass,passed,present,high,mastered,master,mastery",
}
MEANINGS = {word: meaning for meaning, words in OPPOSITES.items() for word in words.split(",")}
RANKS = [  # words for levels, from the lowest
    "none,no,absent,nonmaster",
    "low,l,beginner,novice,basic,poor,weak",
    "medium,m,mid,middle,intermediate,partial,developing,some",
    "proficient,good",
    "high,h,advanced,master,mastered,full,strong",
    "expert",
]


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
        raise DataError(f"The node {name!r} has the states {listed(states)}. An item must have two.")
    meanings = [MEANINGS.get("".join(loosely(state).replace("_", "").replace("-", "").split())) for state in states]
    if chosen is not None:
        meanings = [state == chosen for state in states]
    if set(meanings) != {False, True}:
        raise DataError(
            f"Which of the states {listed(states)} of {name!r} means mastered, or right? Say so with "
            f"ExpertNetwork(network, mastered={{{name!r}: ...}})."
        )
    return meanings.index(True)


def rising_states(name: str, states: list[str], highest: str | None) -> np.ndarray:
    """The positions of an attribute's states from the lowest level up: by number, by their words, or as listed."""
    ranks = {word: n for n, words in enumerate(RANKS) for word in words.split(",")}
    numbers = [re.fullmatch(r"\D*(\d+)", state) for state in states]
    keys = [
        int(n[1]) if n and all(numbers) else ranks.get(loosely(s), -1) for n, s in zip(numbers, states, strict=True)
    ]
    if highest in (states[0], states[-1]):
        return np.arange(len(states))[:: 1 if highest == states[-1] else -1]
    if highest is not None or -1 in keys or len(set(keys)) < len(keys):
        raise DataError(
            f"In which order are the levels {listed(states, 10)} of {name!r}? List them in order, and name the highest "
            f"with ExpertNetwork(network, mastered={{{name!r}: ...}})."
        )
    return np.argsort(keys)


def by_level(cpds: dict[str, CPD], orders: dict[str, np.ndarray]) -> dict[str, CPD]:
    """With a node "at least this level" in place of each state but the lowest, for the nodes that have an order."""
    levels = {name: [level_name(name, n) for n in range(1, len(order))] for name, order in orders.items()}
    found = {}
    for name, cpd in cpds.items():
        table, parents = np.array(cpd["table"]), [own for p in cpd["parents"] for own in levels.get(p, [p])]
        for axis, parent in reversed(list(enumerate(cpd["parents"], 1))):
            if parent in orders:  # a level counts only above all the ones before it
                size = len(levels[parent])
                table = table.take(
                    orders[parent][bit_table(size).cumprod(axis=1).sum(axis=1)].reshape([2] * size), axis
                )
        if name not in orders:
            found[name] = CPD(states=cpd["states"], parents=parents, table=table.tolist())
            continue
        at_least = table[orders[name]][::-1].cumsum(axis=0)[::-1]
        for n, own in enumerate(levels[name]):
            p = (at_least[n + 1] / at_least[n].clip(1e-300)).clip(0, 1)
            p = np.stack([0 * p, p]) if n else p
            found[own] = CPD(
                states=["0", "1"], parents=levels[name][n - 1 : n] + parents, table=np.stack([1 - p, p]).tolist()
            )
    return found
