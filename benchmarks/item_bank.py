"""Default fits on a large, sparse item bank: first attempts in ASSISTments 2009, with a random fifth held out.

    python benchmarks/item_bank.py FOLDER [network] [hiercdf]

FOLDER holds the data as Gervet et al. (2020) prepared them: q_mat.npz, and preprocessed_data_train.csv and _test.csv.
"""

import sys
from functools import partial
from pathlib import Path

import pandas as pd
from measure import measure
from scipy import sparse

import probcdm as pc
from probcdm import evaluation as ev

MODELS = {"network": lambda q: pc.LCDM(q, structure="network"), "hiercdf": pc.HierCDF}


def load(folder):
    log = pd.concat(pd.read_csv(folder / f"preprocessed_data_{part}.csv", sep="\t") for part in ("train", "test"))
    log = log.drop_duplicates(["user_id", "item_id"])[["user_id", "item_id", "correct"]]
    q = pd.DataFrame(sparse.load_npz(folder / "q_mat.npz").toarray().astype(int))
    q = pc.read_qmatrix(q.loc[:, q.any()].add_prefix("s"))
    return q, *ev.split_answers(pc.read_responses(log).aligned(q.items))


def judge(fit, test):
    """With the share of plainly failing students (ten answers, a third right at most) whose mastery is 0.3 or less."""
    pairs, asked = test.to_long(), fit.answer_counts().to_numpy()
    right = ((fit.data.marks > 0) @ sparse.csr_array(fit.model.qmatrix.matrix.astype(int))).toarray()
    chances, mastery = fit.predict(pairs), fit.mastery().to_numpy()
    return {
        "auc": ev.auc(pairs["score"], chances),
        "calibration_error": ev.calibration_error(pairs["score"], chances),
        "failing_called_weak": (mastery[(asked >= 10) & (3 * right <= asked)] <= 0.3).mean(),
        "strong_called_strong": (mastery[(asked >= 10) & (10 * right >= 9 * asked)] >= 0.7).mean(),
    }


if __name__ == "__main__":
    q, train, test = load(Path(sys.argv[1]))
    for name in sys.argv[2:] or MODELS:
        seconds, _, fit = measure(partial(pc.fit, MODELS[name](q), train))
        print(name, pd.Series(judge(fit, test) | {"seconds": seconds}).round(4).to_dict(), flush=True)
