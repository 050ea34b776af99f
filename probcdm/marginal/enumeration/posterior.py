"""Averages over each student's posterior on listed patterns, and over draws."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from probcdm.marginal.enumeration.classes import Classes
from probcdm.marginal.enumeration.mixture import Mixture
from probcdm.marginal.enumeration.rows import Rows
from probcdm.marginal.protocols import Tables
from probcdm.progress import progress_bar


@dataclass(frozen=True)
class ListedPosterior:
    """See :class:`~probcdm.marginal.protocols.Posterior`."""

    classes: Classes
    rows: Rows
    tables: Tables

    def _mean(self, width: int, summed: Callable[[slice, Mixture], Callable[[Tensor], Tensor]]) -> Tensor:
        """(n, width). For some draws, ``summed`` gives what turns their posteriors (p, rows, C) into a sum."""
        total = self.tables.answers.new_zeros(len(self.rows), width)
        with progress_bar("Scoring", len(self.tables.answers) * len(self.rows)) as bar:
            for draws, mixture in Mixture.batches(self.classes, self.tables):
                add = summed(draws, mixture)
                for run, own, posterior in mixture.posteriors(self.rows):
                    total[run] += add(posterior)
                    bar.update(own.numel())
        return total.div_(len(self.tables.answers))[torch.as_tensor(self.rows.row_of, device=total.device)]

    def attributes(self) -> Tensor:
        events, classes = self.classes.events, self.classes

        def summed(_: slice, mixture: Mixture) -> Callable[[Tensor], Tensor]:
            if not classes.any_merged:
                return lambda posterior: posterior.sum(0) @ events
            zeros = events.new_zeros(len(mixture.within), len(classes), events.shape[1])
            return _expectation(zeros.index_add_(1, classes.of_pattern, mixture.within.mT * events))

        return self._mean(events.shape[1], summed).unflatten(1, (2, -1))

    def item_means(self, by_group: Tensor) -> Tensor:
        member, shape = self.classes.member, (by_group.shape[1], self.classes.member.shape[1])
        flat = self._mean(
            shape[0] * shape[1], lambda draws, _: _expectation(by_group[draws][..., member].transpose(1, 2).flatten(2))
        )
        return flat.unflatten(1, shape)

    def patterns(self) -> Tensor:
        """(n, patterns)."""
        of_pattern = self.classes.of_pattern
        return self._mean(
            len(of_pattern), lambda _, m: lambda posterior: (posterior[..., of_pattern] * m.within).sum(0)
        )

    def drawn_patterns(self) -> Tensor:
        return self.classes.patterns[self.patterns().multinomial(1)[:, 0]]

    def best_patterns(self) -> Tensor:
        return self.classes.patterns[self.patterns().argmax(1)]


def _expectation(by_class: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda posterior: torch.einsum("pnc,pcm->nm", posterior, by_class)
