"""The filter, taken up again where one student's earlier answers left it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from probcdm.marginal.chains.beliefs import LAST, Graph
from probcdm.marginal.chains.filtering import Rates, constants_for, first_beliefs, gaps_up_to, recorded, rows_of
from probcdm.marginal.chains.recording import Entries
from probcdm.marginal.chains.replay import replay
from probcdm.marginal.chains.tape import MOST

LONGEST = 2.0**33  # seconds or answers; a longer gap counts as this


def longest_gaps() -> np.ndarray:
    """Those for which the rates must be given."""
    return gaps_up_to(LONGEST)


class Carried(NamedTuple):
    """Beliefs as numbers, with a line for each attribute and a last for the student."""

    values: np.ndarray  # (draws, K + 1, 3, lanes)
    last: np.ndarray  # (K + 1,) the clock when each was last touched, or NaN


class Resumed:
    """For some draws of the rates, with every case of an answer."""

    def __init__(self, graph: Graph, draws: list[Rates]) -> None:
        self.graph, constants = graph, constants_for(graph)
        self.answers = np.stack([rates.answers.cpu().numpy() for rates in draws])
        others = [rates._replace(answers=rates.answers[:1]) for rates in draws]  # the cases at hand are added each time
        self.rows = rows_of(others[0], len(graph.parents.starts) - 1, len(longest_gaps()), len(constants))
        flat = np.stack([rates.flat().cpu().numpy() for rates in others])
        self.table = np.concatenate(
            [np.broadcast_to(constants[:, None], (len(flat), len(constants), flat.shape[2])), flat], 1
        )

    def start(self) -> Carried:
        beliefs = first_beliefs(self.rows)[0]
        return Carried(self.table[:, beliefs[:, :LAST]], np.full(len(beliefs), np.nan))

    def run(self, carried: Carried, entries: Sequence[tuple[int, int, bool, int, float]]) -> tuple[Carried, np.ndarray]:
        """The beliefs after these entries, and their results averaged over the draws.

        Each has an item, a case, a score, flags and a clock, as in ``Entries``.
        """
        n_draws, n, _, lanes = carried.values.shape
        item, case, score, flags, clock = map(np.array, zip(*entries, strict=True))
        # The first n entries are never played: they only hold the clocks that the beliefs point to.
        idle, sizes = np.zeros(n, dtype=np.int64), np.where(item < 0, n - 1, 1)
        clock = np.append(np.maximum(carried.last, clock[-1] - LONGEST), clock)
        log = Entries(
            starts=np.array([n, len(clock)]),
            item=np.append(idle, item),
            case=np.append(idle, np.arange(len(item))),
            score=np.append(idle, score).astype(np.int8),
            flags=np.append(idle, flags).astype(np.int8),
            clock=clock,
            place=np.concatenate([idle, [0], sizes.cumsum()]),
        )
        cases = np.broadcast_to(self.answers[:, case], (n_draws, len(case), 2, self.answers.shape[3], lanes))
        pieces = [self.table, carried.values.reshape(n_draws, -1, lanes), cases.reshape(n_draws, -1, lanes)]
        _, first, second, base = np.cumsum([0, *(own.shape[1] for own in pieces)]).tolist()
        by_case = np.broadcast_to(np.arange(second, base).reshape(len(case), 2, -1), (len(case), 2, 2))
        rows, beliefs = self.rows._replace(answers=by_case.astype(np.int64, order="C")), first_beliefs(self.rows)
        beliefs[0, :, :LAST] = np.arange(first, second).reshape(n, -1)
        beliefs[0, :, LAST] = np.where(np.isnan(carried.last), -1, np.arange(n))
        tape = recorded(log, rows, self.graph, beliefs, base)
        values, results = np.empty((n_draws, max(base, tape.lines[0, MOST]), lanes)), np.empty((n_draws, sizes.sum()))
        np.concatenate(pieces, 1, out=values[:, :base])
        for own, found in zip(values, results, strict=True):
            replay(*tape, own, found, np.empty(0), own, (True,) * lanes)
        last = np.where(beliefs[1, :, LAST] < 0, np.nan, clock[beliefs[1, :, LAST]])
        return Carried(values[:, beliefs[1, :, :LAST]], last), results.mean(axis=0)
