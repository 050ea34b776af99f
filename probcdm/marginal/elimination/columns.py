"""Which students share a factor's value. Each factor is computed once for each distinct set of answers behind it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from probcdm.marginal.elimination.plan import Plan

WORTH_SHARING = 0.7  # a factor with more than this share of its product's columns takes them all, to save a lookup


class Columns:
    """The columns of every factor of a plan, for some students.

    Attributes
    ----------
    counts : list of int
        How many columns each factor has. One column serves every student.
    lookups : list
        For each step and input, the input's column for each of the step's; None where none is needed.
    of_student : Tensor
        (n,) each student's column of the last factor.
    answers : tuple of numpy.ndarray
        The answers that make up the columns of the item factors, which lie end to end: the column, the item,
        and whether it is wrong. They are ordered by column.
    cells : int
        About how many numbers a pass holds at once, for each ability.
    """

    def __init__(self, plan: Plan, marks: sparse.csr_array, device: torch.device) -> None:
        self.plan, self.device = plan, device
        n, n_sets = marks.shape[0], plan.n_leaves - plan.n_families
        # As in `Roster`, sets of answers are told apart by a 64-bit hash.
        salt = np.random.default_rng(0).integers(-(2**63), 2**63, len(plan.leaf_of))
        salts = sparse.csr_array((salt, plan.leaf_of, np.arange(len(salt) + 1)), (len(salt), n_sets))
        hashes = (marks @ salts).tocsc()
        leaf = np.repeat(np.arange(n_sets), np.diff(hashes.indptr))
        code, distinct = pd.factorize(hashes.data)
        example = np.empty(len(distinct), dtype=np.int64)
        example[code] = np.arange(len(code))
        sizes = np.bincount(leaf[example], minlength=n_sets) + 1  # the first column stands for no answers
        column, starts = code + leaf + 1, np.cumsum(sizes) - sizes
        student = np.repeat(np.arange(n), np.diff(marks.indptr))
        examples = pd.Index(leaf[example] * n + hashes.indices[example])
        found = examples.get_indexer(plan.leaf_of[marks.indices] * n + student)
        kept = np.flatnonzero(found >= 0)
        kept = kept[np.argsort(found[kept], kind="stable")]
        self.answers = column[example[found[kept]]], marks.indices[kept], marks.data[kept] < 0
        self.counts: list[int] = [1] * plan.n_families + sizes.tolist()

        def of_leaf(factor: int) -> np.ndarray:
            own, s = np.zeros(n, dtype=np.int64), factor - plan.n_families
            if s >= 0:
                run = slice(hashes.indptr[s], hashes.indptr[s + 1])
                own[hashes.indices[run]] = column[run] - starts[s]
            return own

        live: dict[int, np.ndarray] = {}
        maps: list[list[np.ndarray]] = []
        for factor, step in enumerate(plan.steps, plan.n_leaves):
            own = [live.pop(i) if i >= plan.n_leaves else of_leaf(i) for i in step.inputs]
            counts = [self.counts[i] for i in step.inputs]
            if len(own) == 1 or min(counts) == 1:
                live[factor] = own[counts.index(max(counts))]
                maps.append([np.arange(max(counts)) % count for count in counts])
            else:
                live[factor], pairs = pd.factorize(own[0] * counts[1] + own[1])
                maps.append(list(np.divmod(pairs, counts[1])))
            self.counts.append(len(maps[-1][0]))
        self.of_student = torch.as_tensor(live.popitem()[1], device=device)
        self.lookups = list(self._lookups(maps))[::-1]
        held = [count << len(scope) for count, scope in zip(self.counts, plan.scopes, strict=True)]
        summed = [size for size, step in zip(held[plan.n_leaves :], plan.steps, strict=True) if step.sums]
        self.cells = 2 * sum(summed) + sum(held[: plan.n_leaves]) + 6 * max(held)

    def _lookups(self, maps: list[list[np.ndarray]]) -> Iterator[list[Tensor | None]]:
        """From the last step to the first."""
        first = self.plan.n_leaves
        for step in reversed(self.plan.steps):
            lookups: list[Tensor | None] = []
            for factor, own in zip(step.inputs, maps.pop(), strict=True):
                count = self.counts[factor]
                adopts = factor >= first and count > max(1, WORTH_SHARING * len(own))
                if adopts:
                    maps[factor - first] = [earlier[own] for earlier in maps[factor - first]]
                    self.counts[factor] = len(own)
                lookups.append(None if adopts or count == 1 else torch.as_tensor(own, device=self.device))
            yield lookups
