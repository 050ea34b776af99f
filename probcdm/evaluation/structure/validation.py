"""Whether the answers agree with the Q-matrix, and a better one if not."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from probcdm.errors import DataError
from probcdm.evaluation.hypotheses.conditional import given_others
from probcdm.evaluation.hypotheses.sparest import regular, sparest
from probcdm.evaluation.latent import (
    NEAR_END,
    answered_rows,
    class_counts,
    class_of,
    class_parts,
    distinct,
    listed_fit,
    squared_weights,
)
from probcdm.evaluation.printing import Printed
from probcdm.evaluation.significance import check_share, chi_square, complement, wald
from probcdm.evaluation.structure.revision import Revision
from probcdm.marginal.patterns import pattern_names
from probcdm.progress import tracked
from probcdm.result import Fit, LCDMFit

MAX_ATTRIBUTES = 15  # the work for an item is 3 to this power
MAX_CELLS = 2**26  # of the table of distinct rows by classes
MAX_NEEDED = 8  # attributes that the stepwise search gives one item


@dataclass(frozen=True, repr=False)
class QValidation(Printed):
    """A suggested Q-matrix. It is a proposal for whoever knows the items to judge.

    Attributes
    ----------
    suggested : pandas.DataFrame
        The 0/1 table, which ``LCDM`` takes. With partial credit it has a row for each step, as the others do.
    changes : pandas.DataFrame
        For each item that changed: the attributes to add and to remove, and the PVAF before and after.
    pvaf : pandas.DataFrame
        Items by candidate rows such as "101": the proportion of variance accounted for.
    undecided : pandas.Series
        Under an incomplete Q-matrix or in a small sample, for each item that has any: the attributes that are kept
        because the answers can neither confirm them nor rule them out.
    """

    suggested: pd.DataFrame
    changes: pd.DataFrame
    pvaf: pd.DataFrame
    undecided: pd.Series

    def tables(self) -> dict[str, pd.DataFrame]:
        title = f"{len(self.changes)} of {len(self.suggested)} rows of the Q-matrix would change"
        return {title: self.changes, "Kept, but not confirmed": self.undecided.to_frame()}


def _pvaf(counts: Tensor, codes: Tensor, n_attributes: int) -> np.ndarray:
    """(items, 2^K), from right answers and answers (2, items, patterns). Sets of attributes are binary numbers."""
    pieces = []
    for some in tracked(counts.split(max(1, 2**20 // 3**n_attributes), 1), "PVAF"):
        right, seen = some
        centred = torch.stack([right - seen * right.sum(1, True) / seen.sum(1, True).clamp(min=1e-300), seen])
        cube = some.new_zeros(2, len(right), 2**n_attributes).index_add_(2, codes, centred)
        for k in range(n_attributes):  # each attribute gains a third state, "either"
            cube = cube.view(2 * len(right), 3**k, 2, -1)
            cube = torch.cat([cube.sum(2, keepdim=True), cube], 2)
        gap, size = cube.view(2, len(right), -1)
        between = gap.square_() / size.clamp(min=1e-300)
        for k in range(n_attributes):  # an attribute is ignored, or else its two states add up
            either, lacks, has = between.view(len(right), 2**k, 3, -1).unbind(2)
            between = torch.stack([either, lacks + has], 2)
        between = between.view(len(right), -1)
        pieces.append(between / between[:, -1:].where(between[:, -1:] > 1e-9, torch.nan))
    return torch.cat(pieces).cpu().numpy()


class _Stepwise:
    """Forward selection with removal (Ma and de la Torre, 2020), with the posteriors held as they are."""

    def __init__(self, fit: LCDMFit, counts: Tensor, codes: Tensor, alpha: float) -> None:
        self.rows, self.class_of = distinct(fit), class_of(fit)
        self.posterior = torch.cat([own for *_, own in answered_rows(fit)])
        self.marks, self.parts, self.squares = self.rows.marks.tocsc(), class_parts(fit), squared_weights(fit)
        self.counts, self.codes, self.alpha = counts, codes, alpha
        self.bits = [1 << k for k in range(fit.model.qmatrix.shape[1])]

    def _estimate(self, item: int, needs: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The groups that these attributes make, their success rates, and a root of the rates' covariance."""
        names, group = (self.codes & needs).unique(return_inverse=True)
        right, seen = (group.bincount(own) for own in self.counts[:, item])
        inside = right.new_zeros(self.posterior.shape[1], len(names))
        inside.index_put_((self.class_of, group), self.parts, accumulate=True)
        held, own = seen >= 1, slice(*self.marks.indptr[item : item + 2])
        p = (right / seen)[held].clamp(NEAR_END, 1 - NEAR_END)
        rows, marks = (torch.as_tensor(x[own], device=p.device) for x in (self.marks.indices, self.marks.data))
        scores = (self.posterior @ inside[:, held])[rows] * torch.where(marks[:, None] > 0, 1 / p, 1 / (p - 1))
        ridge = 1e-6 * torch.ones_like(p).diag()
        information = (scores.T * self.rows.weight[rows]) @ scores + ridge
        eigenvalues, axes = torch.linalg.eigh((scores.T * self.squares[rows]) @ scores + ridge)
        root = torch.linalg.solve(information, axes * eigenvalues.clamp(min=0).sqrt())
        return names[held].cpu().numpy(), p.cpu().numpy(), root.cpu().numpy()

    def search(self, item: int, pvaf: np.ndarray, enough: float) -> int:
        estimate = cache(lambda needs: self._estimate(item, needs))

        def matters(bit: int, needs: int) -> bool:
            names, p, root = estimate(needs)
            if len(names) < 2:
                return False
            contrasts = complement(((names & ~bit)[:, None] == np.unique(names & ~bit)).astype(float))
            return bool(chi_square(*wald(contrasts @ p, contrasts @ root)) < self.alpha)

        needs, visited = max(self.bits, key=lambda bit: pvaf[bit]), set()
        while pvaf[needs] < enough and needs not in visited and needs.bit_count() < MAX_NEEDED:
            visited.add(needs)
            ranked = sorted((-pvaf[needs | bit], bit) for bit in self.bits if not needs & bit)
            added = next((bit for _, bit in ranked if matters(bit, needs | bit)), 0)
            if not added:
                break
            needs = added + sum(bit for bit in self.bits if needs & bit and matters(bit, needs | added))
        return needs


def validate_qmatrix(fit: Fit, method: str = "wald", *, threshold: float = 0.95, alpha: float = 0.05) -> QValidation:
    """Suggest, for each item, the fewest attributes that explain how its success rate varies between patterns.

    Without an item for each attribute alone, or with under ten students for each parameter, the search would follow
    chance. Whatever the method, a row then gains only attributes that score tests show it to need, and loses only those
    that they show to be negligible.

    Parameters
    ----------
    fit : LCDMFit
        Best a fit with the rule "lcdm", whose Q-matrix is mostly right.
    method : {"wald", "pvaf"}
        "pvaf" takes the smallest set of attributes whose PVAF reaches the threshold. "wald" adds attributes
        one by one until then, but only while they are significant; it adds fewer in small samples.
    threshold : float
        The proportion of variance accounted for (PVAF) that is enough.
    alpha : float
        The level of each Wald test.

    Returns
    -------
    QValidation
    """
    if method not in ("wald", "pvaf"):
        raise DataError(f"method must be 'wald' or 'pvaf', not {method!r}.")
    check_share(threshold, "threshold")
    check_share(alpha)
    fit = listed_fit(fit, "validate_qmatrix")
    q = fit.model.qmatrix
    if q.levels is not None or any(part.options for part in q.by_item.parts.values()):
        raise DataError(
            "Validation tries sets of attributes, and knows nothing of levels or coded options. Use item_fit."
        )
    if q.shape[1] > MAX_ATTRIBUTES:
        raise DataError(
            f"Validation tries every set of attributes, and is limited to {MAX_ATTRIBUTES}; this Q-matrix has "
            f"{q.shape[1]}. Use item_fit, or validate parts of the test separately."
        )
    direct = regular(fit)
    if (method == "wald" or not direct) and len(distinct(fit)) * len(fit.model.patterns) > MAX_CELLS:
        remedy = "Use method='pvaf'" if direct else "Validate a sample of the students"
        raise DataError(f"There are too many students and patterns for the search. {remedy}.")
    best, digits = fit.maximum if direct else sparest(fit).fit, 1 << np.arange(q.shape[1])[::-1]
    rows, declared = np.arange(2 ** q.shape[1])[:, None] & digits > 0, q.matrix @ digits
    codes = torch.as_tensor(best.model.patterns @ digits, device=best.device)
    counts = torch.stack(class_counts(best)).mT[..., class_of(best)] * class_parts(best)
    pvaf, chosen = _pvaf(counts, codes, q.shape[1]), declared.copy()
    stepwise = _Stepwise(best, counts, codes, alpha) if method == "wald" and direct else None
    sizes, doubted = rows.sum(axis=1), np.zeros_like(declared)

    def revision(row: int) -> Revision:
        ((_, given),) = given_others(best, {row: np.arange(len(codes))})
        return Revision(given, codes.cpu().numpy(), digits.tolist(), alpha)

    for j in tracked(np.flatnonzero(~np.isnan(pvaf[:, -1])).tolist(), "Validating"):
        own = pvaf[j] + 1e-9 * (np.arange(len(rows)) & ~declared[j] == 0)  # ties go to the declared attributes
        if not direct:
            chosen[j], doubted[j] = revision(j).revise(int(declared[j]))
        elif stepwise:
            chosen[j] = stepwise.search(j, own, threshold)
        else:
            chosen[j] = np.where(own >= threshold, own - sizes, -np.inf).argmax()
        if direct and declared[j] & ~chosen[j]:  # an attribute that few lack accounts for little variance
            chosen[j] |= revision(j).needed(int(declared[j] | chosen[j]))
    open_rows = rows[doubted] & ~(rows[chosen] @ best.model.ancestors)
    implied = rows[chosen] | rows[chosen] @ best.model.ancestors  # a prerequisite may be listed or left out
    chosen = np.where((chosen & ~declared == 0) & (implied >= q.matrix).all(axis=1), declared, chosen)
    items, (changed,) = q.row_index, np.nonzero(chosen != declared)
    changes = {
        "add": [q.attributes[rows[chosen[j] & ~declared[j]]].tolist() for j in changed],
        "remove": [q.attributes[rows[declared[j] & ~chosen[j]]].tolist() for j in changed],
        "pvaf_declared": pvaf[changed, declared[changed]],
        "pvaf_suggested": pvaf[changed, chosen[changed]],
    }
    suggested = pd.DataFrame(rows[chosen].astype(int), items, q.attributes)
    return QValidation(
        suggested.reset_index("step").replace({"step": {"": "1"}}) if items.nlevels > 1 else suggested,
        pd.DataFrame(changes, items[changed]),
        pd.DataFrame(pvaf[:, 1:], items, pattern_names(rows[1:])),
        pd.Series([list(q.attributes[own]) for own in open_rows], items, object, "attributes")[open_rows.any(axis=1)],
    )
