"""The simulation study of the PSO-EM paper, for EM, the published swarm and probcdm's swarm.

python inference/pso_paper.py --runs 500 --out inference/results/pso-paper
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import probcdm as pc

# The attributes of each item in the paper's Table 2.
NEEDS = "a c b a ad b a cd c c c a ad ad ad ad a bd ab bd bd bd a ab ab c a ab"
Q = pd.DataFrame([[int(k in needs) for k in "abcd"] for needs in NEEDS.split()], range(1, 29), list("abcd"))
RANGES = {"intercept": (-0.1, 1.0), "main": (0.5, 5.0), "interaction": (-0.5, 0.5)}
ENGINES = {
    "EM": {"engine": "em", "prior": False},
    "published swarm": {"engine": pc.inference.PSOEM.published(), "prior": False},
    "our swarm": {"engine": "pso-em", "prior": False},
    "our default": {},
}
# Bias and RMSE in the paper's Table 3, and the RMSE of an oracle that knows every class and the ranges above.
PUBLISHED = {
    "paper's EM": [(-0.010, 0.151), (0.005, 0.212), (0.057, 0.178)],
    "paper's swarm": [(0.008, 0.084), (-0.007, 0.155), (0.010, 0.129)],
    "oracle": [(np.nan, 0.075), (np.nan, 0.247), (np.nan, 0.267)],
}


def kind(term):
    return "intercept" if term == "intercept" else "interaction" if ":" in term else "main"


def true_terms(random):
    rows = [
        (item, term, random.uniform(*RANGES[kind(term)]))
        for item, needs in zip(Q.index, NEEDS.split(), strict=True)
        for term in ["intercept", *needs, *([":".join(needs)] if len(needs) > 1 else [])]
    ]
    return pd.DataFrame(rows, columns=["item", "term", "estimate"])


def replicate(name, students, seed):
    truth, even = true_terms(np.random.default_rng(seed)), np.full(16, 1 / 16)
    data = pc.simulate(pc.LCDM(Q, anchors=truth), students, seed, parameters={"class_probabilities": even}).responses
    fit = pc.fit(pc.LCDM(Q), data, seed=seed, **ENGINES[name])
    both = fit.item_parameters().merge(truth, on=["item", "term"], suffixes=("", "_true"))
    errors = dict(list((both["estimate"] - both["estimate_true"]).groupby(both["term"].map(kind))))
    errors["class"] = fit.class_probabilities() - even
    row = {"boundary": both["boundary"].mean(), "loglik": fit.log_likelihood}
    for group, error in errors.items():
        row[f"{group}/bias"], row[f"{group}/square"] = error.mean(), (error**2).mean()
    return row


def table(runs):
    mean, rows = runs.mean(), {}
    for name in ENGINES:
        cells = [(mean[f"{name}/{k}/bias"], mean[f"{name}/{k}/square"] ** 0.5) for k in [*RANGES, "class"]]
        rows[name] = np.ravel(cells)
    rows |= {name: [*np.ravel(cells), np.nan, np.nan] for name, cells in PUBLISHED.items()}
    columns = pd.MultiIndex.from_product([[*RANGES, "class"], ["bias", "rmse"]])
    return pd.DataFrame(list(rows.values()), list(rows), columns)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--students", type=int, default=2000)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--out", type=Path, default=Path("inference/results/pso-paper"))
    given = parser.parse_args(arguments)
    studies = []
    for name in ENGINES:
        run, folder = partial(replicate, name, given.students), given.out / f"{name}, {given.students} students"
        studies.append(pc.study(run, given.runs, jobs=given.jobs, resume=folder).add_prefix(f"{name}/"))
    runs = pd.concat(studies, axis=1)
    table(runs).to_csv(given.out / "table3.csv")
    print(table(runs).round(3).to_string())
    print("\nShare of terms on a boundary\n", runs.filter(like="boundary").mean().round(3))
    gains = pd.DataFrame({name: runs[f"{name}/loglik"] - runs["EM/loglik"] for name in list(ENGINES)[1:3]})
    print("\nLog-likelihood less EM's (Figure 2)\n", gains.describe().round(3), "\nabove 0.05\n", (gains > 0.05).mean())
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    gains.plot(ax=figure.subplots(), style=".", xlabel="replication", ylabel="log-likelihood less EM's")
    figure.savefig(given.out / "figure2.png")
    return table(runs)


if __name__ == "__main__":
    main()
