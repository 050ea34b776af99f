"""Students drawn from the tables that the filter reads."""

from __future__ import annotations

import numba
import numpy as np

from probcdm.marginal.chains.beliefs import Graph, Rows, gap, listed
from probcdm.marginal.chains.recording import STAYS, Entries
from probcdm.marginal.chains.tape import HALF, compiled


# Numba renews its cache only when this file changes, so a test holds here a digest of the others: d81164c0
@numba.njit(cache=True, no_cfunc_wrapper=True)
def draw(
    entries: Entries, rows: Rows, graph: Graph, table: np.ndarray, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A new score for each answer; and (students, K) what each has mastered at an entry that reads every attribute."""
    n_attributes, clock = len(rows.start), entries.clock
    right, mastered = np.zeros(len(clock), np.bool_), np.zeros((len(entries.starts) - 1, n_attributes), np.bool_)
    for student in range(len(mastered)):
        has, last, met = mastered[student], np.full(n_attributes, -1), np.zeros(n_attributes, np.bool_)
        lane = form = 0
        for n in range(entries.starts[student], entries.starts[student + 1]):
            item, first = entries.item[n], n == entries.starts[student]
            pause = gap(clock, n - 1 + first, n)
            if first or random.random() >= table[rows.ability_kept[pause], 0]:
                lane, left = 0, random.random()
                while lane + 1 < table.shape[1] and left > table[rows.abilities[0], lane]:
                    lane, left = lane + 1, left - table[rows.abilities[0], lane]
            if first or random.random() >= table[rows.form_kept[pause], 0]:
                form = random.random() < table[HALF, 0]
            needs = listed(graph.ancestors, n_attributes) if item < 0 else listed(graph.needs, item)
            for k in needs:
                ancestors = listed(graph.ancestors, k)
                for place in range(0 if met[k] else len(ancestors) + 1):
                    new = ancestors[place] if place < len(ancestors) else k
                    if not met[new]:
                        branch = _unready(has, listed(graph.parents, new))
                        has[new], met[new] = random.random() >= table[rows.start[new, branch], lane], True
                has[k] &= random.random() >= table[rows.lost[k, gap(clock, last[k], n)], lane]
            if item < 0:
                continue
            unequal = not has[needs[int(random.random() * len(needs))]]
            if random.random() < table[rows.conjunctive[0], lane]:
                unequal = _unready(has, needs) > 0
            right[n] = random.random() < table[rows.answers[entries.case[n], int(unequal), int(form)], lane]
            for k in needs:
                lacking = rows.forget[k] if has[k] else rows.stuck[k, _unready(has, listed(graph.parents, k))]
                has[k], last[k] = has[k] if entries.flags[n] & STAYS else random.random() >= table[lacking, lane], n
    return right, mastered


@compiled
def _unready(has: np.ndarray, attributes: np.ndarray) -> int:
    """1 if any of them is lacking."""
    found = 0
    for k in attributes:
        found |= not has[k]
    return found
