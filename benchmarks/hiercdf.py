"""HierCDF on Junyi: the fits, scoring, the three metrics, and ten times the students.

python benchmarks/hiercdf.py
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from measure import fresh_seed, measure

import probcdm as pc
from probcdm import evaluation as ev


def main():
    junyi, rows = pc.datasets.load("junyi"), {}
    q, h, train = junyi.qmatrix, junyi.hierarchy, junyi.responses

    def timed(name, work, repeats=1):
        *rows[name], result = measure(work, repeats)
        return result

    paper = timed("fit the paper's HierIRT", lambda: pc.fit(pc.HierCDF(q, h, pooling=False), train))
    print(ev.prediction_scores(paper, junyi.test, baselines=False).round(4))
    del paper
    fit = timed("fit the default", lambda: pc.fit(pc.HierCDF(q, h), train))
    mastery = timed("mastery", fit.mastery)
    timed("score one new student", lambda: fit.mastery(fit.data.take(np.array([0]))), 9)
    timed("score 1,000 new students", lambda: fit.mastery(fit.data.take(np.arange(1000))))
    metrics = lambda: (ev.doa(mastery, junyi.test, q), ev.spearman(mastery, h), ev.passing_ratio(mastery, h))  # noqa: E731
    timed("DOA, Spearman and passing ratio", metrics)
    print(ev.prediction_scores(fit, junyi.test).round(4), ev.diagnosis_scores(fit, junyi.test).round(3), sep="\n")
    # New students from the fit, who answer the items that real ones did.
    tenfold = replace(fit.data.take(np.tile(np.arange(len(train)), 10)), students=pd.RangeIndex(10 * len(train)))
    many = pc.simulate(fit, tenfold, fresh_seed()).responses
    timed("fit the default to 100,000 students", lambda: pc.fit(pc.HierCDF(q, h), many))
    print(pd.DataFrame(rows, ["seconds", "peak MB"]).T.round(3).to_string())


if __name__ == "__main__":
    main()
