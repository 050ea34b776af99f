"""How often each test of pc.evaluation rejects a true model at the 5% level, and how often it finds a planted fault.

python inference/error_rates.py analytic --runs 200
python inference/error_rates.py real --runs 200 [--data FOLDER]
python inference/error_rates.py marks --runs 200
python inference/error_rates.py bootstrap --runs 200
python inference/error_rates.py faults --runs 50
"""

import argparse
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import probcdm as pc
from probcdm import evaluation as ev

LEVEL = 0.05
SIMPLER = ["dina", "acdm", "dino", "crum", "rrum"]
ROWS = [[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 4 + [[1, 1, 0], [1, 0, 1], [0, 1, 1]] * 3
Q = pd.DataFrame(ROWS, [f"i{j}" for j in range(len(ROWS))], ["a", "b", "c"])
CHAIN = [("a", "b"), ("b", "c")]
REAL = ["pisa00", "fraction", "timss07"]
DESIGNS = ["complete", "hierarchy", "weights", "timss07"]


def design(name, seed):
    """The Q-matrix, the hierarchy, and the students or their number."""
    if name == "timss07":  # 698 students, half of whom saw 11 of the 25 items
        timss = pc.datasets.load("timss07", quiet=True)
        return timss.qmatrix.to_frame(), None, timss.responses
    if name == "weights":
        weights = np.random.default_rng(seed).lognormal(0, 0.5, 2000)
        return Q, None, pc.simulate(pc.LCDM(Q), 2000).responses.with_design(weights=weights)
    return Q, CHAIN if name == "hierarchy" else None, 2000


def analytic(name, seed):
    """Items with two attributes follow the simpler rules in turn; the full LCDM is fitted."""
    q, hierarchy, students = design(name, seed)
    rules = {item: SIMPLER[(n + seed) % 5] for n, item in enumerate(q.index[q.sum(axis=1) > 1])}
    data = pc.simulate(pc.LCDM(q, rules, hierarchy=hierarchy), students, seed).responses
    fit = pc.fit(pc.LCDM(q, hierarchy=hierarchy), data, "em", prior=False)
    wald = ev.rule_tests(fit).tests["p_value"].reindex(list(rules.items())).dropna()
    dif = ev.dif(fit, np.random.default_rng(seed).permutation(len(data)) % 2)
    items, persons = ev.item_fit(fit), ev.person_fit(fit)
    return {
        "M2": ev.model_fit(fit).p_value < LEVEL,
        "Wald, each item": (wald < LEVEL).mean(),
        "DIF, each item": (dif["p_value"] < LEVEL).mean(),
        "DIF, any item (Holm)": dif["flagged"].any(),
        "item fit, each item": (items["p_value"] < LEVEL).mean(),
        "item fit, any item (Holm)": (items["p_holm"] < LEVEL).any(),
        "item pairs, any pair (Holm)": ev.item_pairs(fit)["flagged"].any(),
        "person fit, each student": persons["flagged"].mean(),
    }


def answers_to(q, rules, students, random):
    """Not by the package's simulator: attributes are normal traits, correlated at a half and cut."""
    traits = random.normal(size=(students, 1)) + random.normal(size=(students, q.shape[1]))
    mastery, columns = traits > random.uniform(-0.8, 0.6, q.shape[1]), {}
    for item, needs in q.iterrows():
        own, (low, high) = mastery[:, needs > 0], random.uniform([0.08, 0.75], [0.25, 0.92])
        part = {"dina": own.all(axis=1), "dino": own.any(axis=1)}.get(
            rules[item], own @ random.dirichlet([6] * needs.sum())
        )
        link, back = {"crum": (logit, expit), "rrum": (np.log, np.exp)}.get(rules[item], (np.asarray, np.asarray))
        columns[item] = random.random(students) < back(link(low) + (link(high) - link(low)) * part)
    return pd.DataFrame(columns).astype(int)


def real(folder, students, seed):
    """In even runs every item is DINA, and in odd ones the rules are mixed. One item is always DINO."""
    warnings.simplefilter("ignore")
    random, q = np.random.default_rng(seed), pd.read_csv(folder / "qmatrix.csv", index_col=0)
    rules, several = pd.Series(random.choice(SIMPLER[: 5 if seed % 2 else 1], len(q)), q.index), q.sum(axis=1) > 1
    rules[planted := random.choice(q.index[several])] = "dino"
    answers = answers_to(q, rules, students, random)
    fit = pc.fit(pc.LCDM(q), answers, "em")
    tests, checked, items = ev.rule_tests(fit).tests["p_value"], ev.validate_qmatrix(fit), ev.item_fit(fit)["p_value"]
    true = tests.reindex(list(rules[several].items()))
    found = {
        "rule, each item": (true.dropna() < LEVEL).mean(),
        "rule, declined": true.isna().mean(),
        "rule, DINO item found not DINA": tests.get((planted, "dina"), 1) < LEVEL,
        "Q rows changed": len(checked.changes) / len(q),
        "Q rows not confirmed": len(checked.undecided) / len(q),
        "item fit, each item": (items.dropna() < LEVEL).mean(),
        "item fit, declined": items.isna().mean(),
        "DIF, each item": (ev.dif(fit, random.permutation(students) % 2)["p_value"] < LEVEL).mean(),
        "item pairs, any pair (Holm)": ev.item_pairs(fit)["flagged"].any(),
        "person fit, each student": ev.person_fit(fit)["flagged"].mean(),
    }
    with suppress(pc.DataError):  # fraction's LCDM has more parameters than there are pairs
        found["M2"] = ev.model_fit(fit).p_value < LEVEL
    if seed % 8 < 2:
        item, wrong = random.choice(q.index[several]), q.copy()
        wrong.loc[item, lost := random.choice(q.columns[q.loc[item] > 0])] = 0
        if wrong[lost].any():
            restored = ev.validate_qmatrix(pc.fit(pc.LCDM(wrong), answers, "em")).suggested
            found["missing Q entry restored"] = restored.loc[item, lost] == 1
    return found


def marks(students, most, seed):
    """The items are worth 1 to ``most`` marks in turn."""
    q = Q.assign(marks=1 + np.arange(len(Q)) % most)
    fit = pc.fit(pc.LCDM(q), pc.simulate(pc.LCDM(q), students, seed).responses, "em", prior=False)
    dif = ev.dif(fit, np.random.default_rng(seed).permutation(students) % 2)
    return {
        "M2": ev.model_fit(fit).p_value < LEVEL,
        "item fit, each item": (ev.item_fit(fit)["p_value"] < LEVEL).mean(),
        "DIF, each item": (dif["p_value"] < LEVEL).mean(),
        "item pairs, any pair (Holm)": ev.item_pairs(fit)["flagged"].any(),
        "person fit, each student": ev.person_fit(fit)["flagged"].mean(),
    }


def bootstrap(replicates, seed):
    model = pc.LCDM(Q, hierarchy=CHAIN)
    fit = pc.fit(model, pc.simulate(model, 1000, seed).responses, "em")
    whole = ev.hierarchy_test(fit, bootstrap=replicates, seed=seed, jobs=1)
    edges = ev.edge_evidence(fit, bootstrap=replicates, seed=seed, jobs=1)
    return {"hierarchy": whole.p_value <= LEVEL, "each edge": (edges["p_value"] <= LEVEL).mean()}


def faults(replicates, seed):
    random = np.random.default_rng(seed)
    truth = pc.simulate(pc.LCDM(Q), 2000, seed)
    wrong = Q.copy()
    wrong.loc["i12", "b"] = 0
    fit = pc.fit(pc.LCDM(wrong), truth.responses, "em")
    found = {
        "missing Q entry: M2": ev.model_fit(fit).p_value < LEVEL,
        "missing Q entry: item fit": ev.item_fit(fit)["flagged"]["i12"],
        "missing Q entry: restored by PVAF": ev.validate_qmatrix(fit, "pvaf").suggested.loc["i12"].equals(Q.loc["i12"]),
        "missing Q entry: restored by Wald": ev.validate_qmatrix(fit).suggested.loc["i12"].equals(Q.loc["i12"]),
    }
    answers, group = truth.responses.to_frame(), np.arange(2000) % 2
    answers.loc[(group == 1) & (random.random(2000) < 0.2), "i0"] = 0  # one group loses a fifth of its right answers
    found["DIF item"] = ev.dif(pc.fit(pc.LCDM(Q), answers, "em"), group)["flagged"]["i0"]
    data = pc.simulate(pc.LCDM(Q, hierarchy=CHAIN), 1000, seed).responses
    fit = pc.fit(pc.LCDM(Q, hierarchy=[("a", "c"), ("c", "b")]), data, "em")
    edges = ev.edge_evidence(fit, bootstrap=replicates, seed=seed, jobs=1)
    found["reversed edge: hierarchy"] = ev.hierarchy_test(fit, None, replicates, seed=seed, jobs=1).p_value <= LEVEL
    found["reversed edge: that edge"] = edges["p_value"]["c", "b"] <= LEVEL
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "study", nargs="?", default="analytic", choices=["analytic", "real", "marks", "bootstrap", "faults"]
    )
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--designs", nargs="+", default=DESIGNS, choices=DESIGNS, help="of the analytic study")
    parser.add_argument("--data", type=Path, default=Path(__file__).parents[2] / "shared" / "data")
    parser.add_argument("--resume", type=Path, help="a folder that keeps finished runs")
    parser.add_argument("--replicates", type=int, default=19, help="of each bootstrap")
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    if args.study == "analytic":
        runs = {name: partial(analytic, name) for name in args.designs}
    elif args.study == "real":
        runs = {f"{name}, {n}": partial(real, args.data / name, n) for name in REAL for n in (300, 1000)}
    elif args.study == "marks":
        runs = {f"{n} students, {most} marks": partial(marks, n, most) for n, most in ((2000, 3), (500, 4))}
    else:
        runs = {"rejected": partial(bootstrap if args.study == "bootstrap" else faults, args.replicates)}
    each = {
        name: pc.study(run, args.runs, jobs=args.jobs, resume=args.resume and args.resume / name)
        for name, run in runs.items()
    }
    rates = pd.DataFrame({name: table.astype(float).mean() for name, table in each.items()})
    print(f"Per cent over {args.runs} runs\n{(100 * rates).round(1).to_string()}")


if __name__ == "__main__":
    main()
