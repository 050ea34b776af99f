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

# Beliefs are (K + 1, 4) numbers of rows. Each attribute has these, and the entry at which it was last practised:
READY, UNREADY, EITHER, LAST = range(4)
ABILITY, FORM = range(2)  # the student has these, on the last line, and likewise LAST
MASTERED, READY_TO_LEARN, PRACTICE = -1, -2, -3  # stand in for an item, in an entry that reads every attribute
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
    ancestors: Lists  # parents before children; one list more has every attribute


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
def _fade(tape: np.ndarray, beliefs: np.ndarray, lost: int, parents: Lists, k: int) -> None:
    for branch in range(1 + (len(listed(parents, k)) > 0)):
        beliefs[k, branch] = mix(tape, beliefs[k, branch], ONE, lost)
    _combine(tape, beliefs, parents, k)


@compiled
def _unequal(tape: np.ndarray, beliefs: np.ndarray, needs: np.ndarray, conjunctive: int) -> int:
    """The chance that the student is unequal to an item."""
    average = beliefs[needs[0], EITHER]
    for n in range(1, len(needs)):
        average = mix(tape, average, beliefs[needs[n], EITHER], n + 1)
    return mix(tape, average, _any_lacking(tape, beliefs, needs, np.int64(-1)), conjunctive)


@compiled
def _observe(tape: np.ndarray, beliefs: np.ndarray, parents: Lists, k: int, has: int, lacks: int, right: bool) -> None:
    """Take in an answer with these chances of success, and pass what it says of being ready to each parent."""
    own = listed(parents, k)
    if len(own):
        ready, unready = mix(tape, has, lacks, beliefs[k, READY]), mix(tape, has, lacks, beliefs[k, UNREADY])
        for parent in own:
            with_it = mix(tape, ready, unready, _any_lacking(tape, beliefs, own, parent))
            for branch in range(EITHER + 1):
                beliefs[parent, branch] = bayes(tape, beliefs[parent, branch], with_it, unready, right)
    for branch in range(1 + (len(own) > 0)):
        beliefs[k, branch] = bayes(tape, beliefs[k, branch], has, lacks, right)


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
    place: int,
) -> None:
    """Let time pass, forecast the answer, take it in, and let the student learn or forget."""
    student, needs, chances, parents = beliefs[-1], listed(graph.needs, item), rows.answers[case], graph.parents
    since = gap(clock, student[LAST], now)
    ability = mix(tape, rows.abilities[0], student[ABILITY], rows.ability_kept[since])
    form = mix(tape, HALF, student[FORM], rows.form_kept[since])
    for k in needs:
        if beliefs[k, LAST] < 0:
            for ancestor in listed(graph.ancestors, k):
                _combine(tape, beliefs, parents, ancestor)
        _fade(tape, beliefs, rows.lost[k, gap(clock, beliefs[k, LAST], now)], parents, k)

    unequal = _unequal(tape, beliefs, needs, rows.conjunctive[0])
    high, low = mix(tape, chances[0, 0], chances[0, 1], form), mix(tape, chances[1, 0], chances[1, 1], form)
    poor = good = chance = mix(tape, high, low, unequal)
    if chances[0, 0] != chances[0, 1]:
        poor, good = mix(tape, chances[0, 0], chances[1, 0], unequal), mix(tape, chances[0, 1], chances[1, 1], unequal)
    student[ABILITY], student[LAST] = mean(tape, ability, chance, right, place), now
    student[FORM] = bayes(tape, form, poor, good, right)

    for k in needs:
        lacking, beliefs[k, EITHER] = beliefs[k, EITHER], ZERO
        has = mix(tape, high, low, _unequal(tape, beliefs, needs, rows.conjunctive[0]))
        beliefs[k, EITHER] = ONE
        lacks = mix(tape, high, low, _unequal(tape, beliefs, needs, rows.conjunctive[0]))
        beliefs[k, EITHER] = lacking
        _observe(tape, beliefs, parents, k, has, lacks, right)
    for k in needs:
        for branch in range(1 + (len(listed(parents, k)) > 0)):
            beliefs[k, branch] = mix(tape, rows.forget[k], rows.stuck[k, branch], beliefs[k, branch])
        _combine(tape, beliefs, parents, k)
        beliefs[k, LAST] = now


@compiled
def read(
    tape: np.ndarray, beliefs: np.ndarray, rows: Rows, graph: Graph, clock: np.ndarray, now: int, what: int, place: int
) -> None:
    """Let time pass, and put a number for each attribute among the results."""
    for k in listed(graph.ancestors, len(beliefs) - 1):
        _fade(tape, beliefs, rows.lost[k, gap(clock, beliefs[k, LAST], now)], graph.parents, k)
        if what == MASTERED:
            found = mix(tape, ONE, ZERO, beliefs[k, EITHER])
        elif what == READY_TO_LEARN:
            found = mix(tape, beliefs[k, READY], ZERO, _any_lacking(tape, beliefs, listed(graph.parents, k), k))
        else:
            found = mix(tape, ZERO, rows.practice[k], beliefs[k, EITHER])
        mean(tape, beliefs[-1, ABILITY], found, what < 0, place + k)
