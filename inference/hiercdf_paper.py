"""Tables 2 to 4 and Figures 4, 5 and 7 of the HierCDF paper on Junyi, beside the published tables.

python inference/hiercdf_paper.py --out inference/results/hiercdf-paper

With --validation, a tenth of the training answers stands in for the test file: choose any setting that way.
"""

import argparse
import dataclasses
from functools import cache
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import probcdm as pc
from probcdm import evaluation as ev

INTERACTIONS = {"irt": "IRT", "mirt": "MIRT", "mf": "MF", "ncd": "NCD"}
PENALTIES = [0, 0.001, 0.01, 0.1, 1]
SCORES = ["auc", "accuracy", "f1", "rmse"]
TABLE_2 = {"mean_difference": 0.0641, "statistic": 2.37e9}
TABLE_3 = {
    "IRT": [0.7541, 0.7288, 0.8125, 0.4234],
    "HierIRT": [0.7848, 0.7491, 0.8247, 0.4153],
    "MIRT": [0.7514, 0.7355, 0.8171, 0.4267],
    "HierMIRT": [0.7842, 0.7514, 0.8290, 0.4093],
    "MF": [0.7530, 0.7288, 0.8143, 0.4306],
    "HierMF": [0.7843, 0.7503, 0.8284, 0.4093],
    "NCD": [0.7768, 0.7460, 0.8214, 0.4135],
    "HierNCD": [0.7848, 0.7516, 0.8292, 0.4098],
}
TABLE_4 = {"AHM": [0.5567, 0.5466, 0.5373, 0.6745], "HierIRT": [0.6367, 0.5589, 0.7071, 0.4976]}


def connected_subset(train, q, hierarchy, size):
    """From the attribute with most training answers, add the neighbour with most, until there are enough."""
    counts = pd.Series(abs(train.marks).sum(axis=0) @ q.matrix, q.attributes)
    graph = hierarchy.to_networkx()
    chosen = [counts[list(graph)].idxmax()]
    while len(chosen) < size:
        chosen.append(counts[sorted(nx.node_boundary(graph.to_undirected(), chosen))].idxmax())
    table = q.to_frame()[chosen]
    return pc.read_qmatrix(table[table.any(axis=1)]), pc.Hierarchy(graph.subgraph(chosen))


def restricted(train, test, q):
    """The answers to these items, of students who have one for training."""
    train, test = (log[log["item"].isin(q.items)] for log in (train.to_long(), test.to_long()))
    return pc.read_responses(train).aligned(q.items), test[test["student"].isin(train["student"])]


def beside(ours, published):
    theirs = pd.DataFrame(published, SCORES).T.add_prefix("published ")
    return pd.DataFrame(ours).T.join(theirs)


def bars(table, path, sharey=False, **options):
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    axes = figure.subplots(1, table.shape[1], sharey=sharey)
    table.plot(ax=axes, subplots=True, legend=False, **({"kind": "barh"} | options))
    figure.savefig(path)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("inference/results/hiercdf-paper"))
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--attributes", type=int, help="keep only this many, for a quick run")
    parser.add_argument("--students", type=int, default=10_000)
    given, junyi = parser.parse_args(arguments), pc.datasets.load("junyi")
    q, h = junyi.qmatrix, junyi.hierarchy
    train = junyi.responses.aligned(q.items).take(np.arange(given.students))
    train, test = ev.split_answers(train, 0.1) if given.validation else (train, junyi.test)
    small_q, small_h = connected_subset(train, q, h, 8)
    small_train, small_test = restricted(train, test, small_q)
    if given.attributes:
        q, h = connected_subset(train, q, h, given.attributes)
    train, test = restricted(train, test, q)

    @cache
    def paper(interaction, penalty=0.001):
        return pc.fit(pc.HierCDF(q, h, interaction, pooling=False, penalty=penalty), train)

    def scores(fit, held=test):
        return ev.prediction_scores(fit, held, baselines=False).loc["model"]

    predicted, diagnosed = {}, {}
    for interaction, name in INTERACTIONS.items():
        fits = {
            name: pc.fit(pc.Baseline(q, interaction), train),
            f"Hier{name}": paper(interaction),
            f"Hier{name}, no edges": pc.fit(pc.HierCDF(q, None, interaction, pooling=False), train),
            f"Hier{name}, pooled": pc.fit(pc.HierCDF(q, h, interaction), train),
        }
        for label, fit in fits.items():
            predicted[label] = scores(fit)
            if label not in ("IRT", "MIRT", "MF"):  # these have no mastery by attribute
                diagnosed[label], blind = (row for _, row in ev.diagnosis_scores(fit, test, h).iterrows())
    predicted["item means"] = ev.prediction_scores(paper("irt"), test).loc["item means"]
    small = {
        "AHM": pc.LCDM(small_q, "dina", hierarchy=small_h),
        "HierIRT": pc.HierCDF(small_q, small_h, pooling=False),
        "HierIRT, pooled": pc.HierCDF(small_q, small_h),
        "IRT": pc.Baseline(small_q),
    }
    everything = pd.concat([train.to_long(), test])
    tables = {
        "table2": pd.DataFrame(
            {"ours": dataclasses.asdict(ev.hierarchy_check(everything, q, h)), "published": TABLE_2}
        ),
        "table3": beside(predicted, TABLE_3),
        "table4": beside({name: scores(pc.fit(m, small_train), small_test) for name, m in small.items()}, TABLE_4),
        "figures4and5": pd.DataFrame(diagnosed | {"student-blind": blind}).T,
        "figure7": pd.DataFrame({str(weight): scores(paper("irt", weight))[SCORES] for weight in PENALTIES}).T,
    }
    given.out.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.to_csv(given.out / f"{name}.csv")
        print(f"\n{name}\n{table.round(4).to_string()}")
    bars(tables["figures4and5"][["doa"]], given.out / "figure4.png")
    bars(tables["figures4and5"][["spearman", "passing_ratio"]], given.out / "figure5.png", sharey=True)
    bars(tables["figure7"], given.out / "figure7.png", kind="line", marker="o", xlabel="penalty", title=SCORES)
    return tables


if __name__ == "__main__":
    main()
