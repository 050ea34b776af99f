"""Which options students choose, by whether they have mastered what an item needs."""

from __future__ import annotations

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtr

from probcdm.data.labels import natural
from probcdm.errors import DataError
from probcdm.evaluation.latent import answered_rows, distinct, first_rows, left_out, listed_fit, member
from probcdm.evaluation.significance import check_share, holm
from probcdm.result import Fit, LCDMFit

FEWEST = 5  # students who chose a distractor, for it to be tested


def _mastery(fit: LCDMFit) -> np.ndarray:
    """(2, students, items) the chance of holding all that an item needs: given all answers, and given the others'."""
    owner, first = fit.model.qmatrix.owner, first_rows(fit)
    top = (member(fit) == member(fit)[fit.model.classes[-1]])[:, first].double()
    given_all = torch.cat([posterior @ top for *_, posterior in answered_rows(fit)])
    given_others = given_all.clone()  # an item that was not answered leaves nothing out
    for answers in left_out(fit, first.tolist()):
        item = owner[answers.row]
        given_others[answers.students, item] = answers.posterior @ top[:, item]
    return torch.stack([given_all, given_others]).cpu().numpy()[:, distinct(fit).row_of]


def distractors(fit: Fit, alpha: float = 0.05) -> pd.DataFrame:
    """Who chooses each option, in answers that were read with ``key=``. The Q-matrix need code no distractor.

    Parameters
    ----------
    fit : LCDMFit
    alpha : float
        The level for all distractors together, by Holm's method.

    Returns
    -------
    pandas.DataFrame
        By item and option: whether it is the ``key``; how many ``students`` chose it; and the shares of ``masters``
        and of ``non_masters`` who did, a master being one who holds all that the item needs. ``mastery`` is the mean
        chance of that among those who chose it, from their other answers. ``z`` and ``p_holm`` test whether it is
        higher than among those who chose another wrong option, and then the distractor ``attracts_masters``.
    """
    check_share(alpha)
    fit = listed_fit(fit, "distractors")
    data, weight = fit.data.as_declared(), fit.problem.weights
    if data.coding is None or data.coding.key.empty:
        raise DataError("The fit holds no chosen options. Read the students' choices with key= (--key), and fit those.")
    (student, item, _), keys = data.triples(), data.coding.keys(data.items)
    posterior, others = _mastery(fit)[:, student, item]
    marks, w = data.marks.data.astype(int), weight[student]
    option = np.where(marks > 0, keys[item], np.array(["(blank)", *data.coding.options])[(-1 - marks).clip(0)])
    terms = {"students": 1, "w": w, "w2": w**2, "x": w * others, "x2": w * others**2}
    terms |= {"masters": w * posterior, "non_masters": w * (1 - posterior)}
    answers = pd.DataFrame({"item": item, "option": option, "key": marks > 0, **terms})[keys[item] != ""]
    sums = answers.groupby(["item", "option", "key"]).sum().reset_index("key")
    sums = sums.loc[sorted(sums.index, key=lambda row: (row[0], natural(row[1])))]
    every, wrong = (own.groupby("item").transform("sum") for own in (sums, sums.mul(~sums["key"], axis=0)))
    rest, mean = wrong - sums[list(terms)], sums["x"] / sums["w"]
    variance = (wrong["x2"] / wrong["w"] - (wrong["x"] / wrong["w"]) ** 2).clip(1e-12)
    variance *= sum(own["w2"] / own["w"] ** 2 for own in (sums, rest))
    tested = ~sums["key"] & (sums["students"] >= FEWEST) & (rest["students"] >= FEWEST)
    z = (mean - rest["x"] / rest["w"]) / np.sqrt(variance.where(tested))
    table = sums[["key", "students"]].join(
        sums[["masters", "non_masters"]] / every[["masters", "non_masters"]].clip(1e-300)
    )
    table = table.assign(mastery=mean, z=z, p_holm=holm(ndtr(-z.to_numpy(dtype=float))))
    return table.assign(attracts_masters=table["p_holm"] < alpha).rename(data.items.__getitem__, level="item")
