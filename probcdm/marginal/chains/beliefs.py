"""What is believed of one student, and what an answer does to it.

It is an assumed-density filter. At each level of ability, form and the attributes are kept as independent. An attribute
with prerequisites has a belief for a student who has them and another for one who does not. All beliefs are of lacking
an attribute, since that chance can come far closer to zero than rounding lets its complement come to one.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numba
import numpy as np

from probcdm.marginal.chains.tape import HALF, ONE, ZERO, bayes, compiled, mean, mix

# Beliefs are (K + 1, 6) numbers of rows. Each attribute has three, then the entry at which it was last practised, and
# room for the chances of the present answer with it and without it.
READY, UNREADY, EITHER, LAST, HAS, LACKS = range(6)
ABILITY, FORM = range(2)  # the student has these, on the last line, and likewise LAST
MASTERED, READY_TO_LEARN, PRACTICE = -1, -2, -3  # stand in for an item, in an entry that reads every attribute
REACH = 6  # ancestors that an answer tells about, unless there are more parents
BINS = 2  # to each doubling of a gap


class Rows(NamedTuple):
    """The number of the row that holds each cell of the tables."""

    abilities: np.ndarray  # (1,) the population's share in each lane
    ability_kept: np.ndarray  # (gaps,) else it is drawn afresh
    form_kept: np.ndarray  # (gaps,)
    answers: np.ndarray  # (cases, 2, 2) P(right) if mastered or not, in poor or good form
    conjunctive: np.ndarray  # (1,) an item needs all its attributes, and else one of them at random
    start: np.ndarray  # (K, 2) lacking it when first met, if ready or not
    stuck: np.ndarray  # (K, 2) still lacking it after an answer
    forget: np.ndarray  # (K,) losing it at an answer
    lost: np.ndarray  # (K, gaps) losing it in a gap
    practice: np.ndarray  # (K,) the answers that learning it takes


class Lists(NamedTuple):
    """Lists of attributes, end to end."""

    starts: np.ndarray
    members: np.ndarray


class Graph(NamedTuple):
    needs: Lists  # of each item
    parents: Lists
    children: Lists
    ancestors: Lists  # parents before children; one list more has every attribute
    near: Lists  # the ancestors that an answer tells about, nearest first
    through: Lists  # for each of those, its child on the way


@numba.njit(inline="always")
def listed(lists: Lists, n: int) -> np.ndarray:
    return lists.members[lists.starts[n] : lists.starts[n + 1]]


@compiled
def gap(clock: np.ndarray, last: int, now: int) -> int:
    """The bin of the time between two entries."""
    return 0 if last < 0 else int(BINS * math.log2(1 + max(clock[now] - clock[last], 0)))


@compiled
def _any_lacking(tape: np.ndarray, beliefs: np.ndarray, attributes: np.ndarray, but: int) -> int:
    found = ZERO
    for k in attributes:
        found = mix(tape, found, ONE, beliefs[k, EITHER]) if k != but else found
    return found


@compiled
def _combine(tape: np.ndarray, beliefs: np.ndarray, parents: Lists, k: int) -> None:
    unready = _any_lacking(tape, beliefs, listed(parents, k), k)
    beliefs[k, EITHER] = mix(tape, beliefs[k, READY], beliefs[k, UNREADY], unready)


@compiled
def _unequal(tape: np.ndarray, beliefs: np.ndarray, needs: np.ndarray, conjunctive: int) -> int:
    """The chance that the student is unequal to an item."""
    average = beliefs[needs[0], EITHER]
    for n in range(1, len(needs)):
        average = mix(tape, average, beliefs[needs[n], EITHER], n + 1)
    return mix(tape, average, _any_lacking(tape, beliefs, needs, np.int64(-1)), conjunctive)


@compiled
def _observe(tape: np.ndarray, beliefs: np.ndarray, graph: Graph, k: int, right: bool) -> None:
    """Take in an answer, and pass what it says of being ready up to the near ancestors."""
    near, through = listed(graph.near, k), listed(graph.through, k)
    for n in range(len(near)):
        child, parent = beliefs[through[n]], beliefs[near[n]]
        ready = mix(tape, child[HAS], child[LACKS], child[READY])
        parent[LACKS] = mix(tape, child[HAS], child[LACKS], child[UNREADY])
        others = _any_lacking(tape, beliefs, listed(graph.parents, through[n]), near[n])
        parent[HAS] = mix(tape, ready, parent[LACKS], others)
    for n in range(len(near), -1, -1):
        told = near[n - 1] if n else k
        for branch in range(1 + (len(listed(graph.parents, told)) > 0)):
            beliefs[told, branch] = bayes(tape, beliefs[told, branch], beliefs[told, HAS], beliefs[told, LACKS], right)
        if n:
            _combine(tape, beliefs, graph.parents, told)


@compiled
def _move(tape: np.ndarray, beliefs: np.ndarray, graph: Graph, k: int, forget: int, stuck: tuple[int, int]) -> None:
    """Forget or learn. A student whom that makes ready for a child, or unready, brings along what they had of it."""
    own, parents = beliefs[k], listed(graph.parents, k)
    unready = _any_lacking(tape, beliefs, parents, k)
    for child in listed(graph.children, k):
        if beliefs[child, LAST] >= 0:
            own[EITHER] = mix(tape, own[READY], own[UNREADY], unready)
            with_, without = beliefs[child, READY], beliefs[child, UNREADY]
            if stuck[READY] != ONE:
                learnt = bayes(tape, own[EITHER], forget, mix(tape, stuck[READY], stuck[UNREADY], unready), np.False_)
                beliefs[child, READY] = mix(tape, with_, without, learnt)
            if forget != ZERO:
                before = _any_lacking(tape, beliefs, listed(graph.parents, child), child)
                beliefs[child, UNREADY] = mix(tape, with_, without, bayes(tape, before, forget, ONE, np.True_))
    for branch in range(1 + (len(parents) > 0)):
        own[branch] = mix(tape, forget, stuck[branch], own[branch])
    own[EITHER] = mix(tape, own[READY], own[UNREADY], unready)


@compiled
def answer(
    tape: np.ndarray,
    beliefs: np.ndarray,
    rows: Rows,
    graph: Graph,
    clock: np.ndarray,
    now: int,
    item: int,
    case: int,
    right: bool,
    moves: bool,
    place: int,
) -> None:
    """Let time pass, forecast the answer, take it in, and let the student learn or forget."""
    student, needs, chances, parents = beliefs[-1], listed(graph.needs, item), rows.answers[case], graph.parents
    since = gap(clock, student[LAST], now)
    ability = mix(tape, rows.abilities[0], student[ABILITY], rows.ability_kept[since])
    form = mix(tape, HALF, student[FORM], rows.form_kept[since])
    for k in needs:
        above = listed(graph.ancestors, k)
        for n in range(0 if beliefs[k, LAST] < 0 else max(len(above) - REACH, 0), len(above)):
            _combine(tape, beliefs, parents, above[n])
        _move(tape, beliefs, graph, k, rows.lost[k, gap(clock, beliefs[k, LAST], now)], (ONE, ONE))

    unequal = _unequal(tape, beliefs, needs, rows.conjunctive[0])
    high, low = mix(tape, chances[0, 0], chances[0, 1], form), mix(tape, chances[1, 0], chances[1, 1], form)
    poor = good = chance = mix(tape, high, low, unequal)
    if chances[0, 0] != chances[0, 1]:
        poor, good = mix(tape, chances[0, 0], chances[1, 0], unequal), mix(tape, chances[0, 1], chances[1, 1], unequal)
    student[ABILITY], student[LAST] = mean(tape, ability, chance, right, place), now
    student[FORM] = bayes(tape, form, poor, good, right)

    for k in needs:
        lacking, beliefs[k, EITHER] = beliefs[k, EITHER], ZERO
        beliefs[k, HAS] = mix(tape, high, low, _unequal(tape, beliefs, needs, rows.conjunctive[0]))
        beliefs[k, EITHER] = ONE
        beliefs[k, LACKS] = mix(tape, high, low, _unequal(tape, beliefs, needs, rows.conjunctive[0]))
        beliefs[k, EITHER] = lacking
        _observe(tape, beliefs, graph, k, right)
    for k in needs:
        forget, stuck = (
            (rows.forget[k], (rows.stuck[k, READY], rows.stuck[k, UNREADY])) if moves else (ZERO, (ONE, ONE))
        )
        _move(tape, beliefs, graph, k, forget, stuck)
        beliefs[k, LAST] = now


@compiled
def read(
    tape: np.ndarray, beliefs: np.ndarray, rows: Rows, graph: Graph, clock: np.ndarray, now: int, what: int, place: int
) -> None:
    """Let time pass, and put a number for each attribute among the results."""
    for k in listed(graph.ancestors, len(beliefs) - 1):
        _move(tape, beliefs, graph, k, rows.lost[k, gap(clock, beliefs[k, LAST], now)], (ONE, ONE))
        if what == MASTERED:
            found = mix(tape, ONE, ZERO, beliefs[k, EITHER])
        elif what == READY_TO_LEARN:
            found = mix(tape, beliefs[k, READY], ZERO, _any_lacking(tape, beliefs, listed(graph.parents, k), k))
        else:
            found = mix(tape, ZERO, rows.practice[k], beliefs[k, EITHER])
        mean(tape, beliefs[-1, ABILITY], found, np.True_, place + k)
