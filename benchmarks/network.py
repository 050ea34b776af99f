"""The network structure: accuracy, speed, memory and growth, and how it compares with the other models.

python benchmarks/network.py                 # everything
python benchmarks/network.py junyi pgmpy     # some parts; run junyi first for its own peak memory
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from measure import measure
from scipy.special import expit

import probcdm as pc


def timed(work, *args, **options):
    """The result, and the seconds and peak memory that it took."""
    seconds, megabytes, result = measure(partial(work, *args, **options))
    return result, {"seconds": seconds, "MB": megabytes}


def show(title, table):
    print(f"\n{title}\n{table.to_string(float_format='{:.4f}'.format)}", flush=True)


def fit_network(q, hierarchy, responses):
    return pc.fit(pc.LCDM(q, hierarchy=hierarchy, structure="network"), responses)


def held_out(fit, test):
    return pc.evaluation.prediction_scores(fit, test, baselines=False).loc["model"]


def junyi():
    """All of Junyi with default settings, scored on its authors' test split."""
    data = pc.datasets.load("junyi", quiet=True)
    fit, fitting = timed(fit_network, data.qmatrix, data.hierarchy, data.responses)
    mastery, scoring = timed(fit.mastery)
    facts = {f"fit_{name}": value for name, value in fitting.items()}
    facts |= {f"mastery_{name}": value for name, value in scoring.items()}
    facts |= {"steps": len(fit.estimate.history), "converged": fit.converged, "width": fit.model.plan.width}
    facts |= held_out(fit, data.test)[["auc", "rmse", "log_loss", "calibration_error"]].to_dict()
    facts["doa_at_10"] = pc.evaluation.doa(mastery, data.test, data.qmatrix, top=10)
    show("Junyi", pd.Series(facts, dtype=float))
    return fit


def pgmpy(fit, students=3, attributes=5):
    """Scoring beside pgmpy's VariableElimination, which answers for one attribute at a time."""
    from pgmpy.inference import VariableElimination

    engine, random = VariableElimination(fit.to_pgmpy()), np.random.default_rng(0)
    new = fit.data.take(np.arange(2000))
    mastery, ours = timed(fit.mastery, new)
    alone = timed(fit.mastery, new.take(np.arange(1)))[1]
    queries, gap = [], 0.0
    for student in range(students):
        answers = new.take(np.array([student])).to_long()
        evidence = {f"item {item}": int(score) for item, score in zip(answers["item"], answers["score"], strict=True)}
        for name in random.choice(mastery.columns, attributes, replace=False).tolist():
            found, spent = timed(engine.query, [name], evidence, show_progress=False)
            gap = max(gap, abs(found.values[1] - mastery[name].iloc[student]))
            queries.append(spent["seconds"])
    rows = {
        "probcdm, all attributes, in a batch of 2,000": ours["seconds"] / len(new),
        "probcdm, all attributes, one student alone": alone["seconds"],
        "pgmpy, one attribute": np.mean(queries),
        "pgmpy, all attributes (extrapolated)": np.mean(queries) * mastery.shape[1],
    }
    show(f"Milliseconds a student; the largest difference is {gap:.1e}", 1000 * pd.Series(rows))


def curriculum(attributes, students, seed=0):
    """Q-matrix, edges, answers and true states, from code that shares nothing with the model.

    Ability is continuous. Each attribute has up to two parents among the five before it, and three items, one of
    which also needs a parent. A fifth of the answers are missing.
    """
    random = np.random.default_rng(seed)
    ability, states = random.normal(size=students), np.zeros((students, attributes), dtype=bool)
    names, edges, q = [f"a{k}" for k in range(attributes)], [], np.zeros((3 * attributes, attributes), dtype=int)
    for k in range(attributes):
        parents = random.choice(np.arange(max(0, k - 5), k), min(k, random.integers(1, 3)), replace=False)
        lacking = ~states[:, parents] @ random.uniform(1, 3.5, len(parents))
        logit = random.normal(1.2, 0.7) + random.uniform(0.4, 1.6) * ability - lacking
        states[:, k] = random.random(students) < expit(logit)
        edges += [(names[parent], names[k]) for parent in parents]
        q[3 * k : 3 * k + 3, k] = q[3 * k, parents[:1]] = 1
    guess, slip = random.uniform(0.1, 0.3, (2, len(q)))
    chance = guess + (1 - slip - guess) * (states @ q.T.astype(float) / q.sum(axis=1)) ** 2
    answers = pd.DataFrame(random.random(chance.shape) < chance, dtype=float).add_prefix("i")
    return pd.DataFrame(q, answers.columns, names), edges, answers.mask(random.random(chance.shape) < 0.2), states


def calibration():
    """Mastery against the true states on 200 attributes."""
    rows = {}
    for students in (500, 2000):
        q, edges, answers, states = curriculum(200, students)
        mastery = fit_network(q, edges, answers).mastery().to_numpy()
        rows[f"{students} students"] = {
            "calibration_error": pc.evaluation.calibration_error(states.ravel(), mastery.ravel()),
            "accuracy": ((mastery > 0.5) == states).mean(),
        }
    show("Calibration on 200 attributes", pd.DataFrame(rows).T)


def growth():
    """A fit and its mastery, as attributes and students are doubled."""
    fit_network(*curriculum(20, 100)[:3])  # so that no row pays for imports
    rows = {}
    for attributes, students in [(50, 2000), (100, 2000), (200, 2000), (400, 2000), (100, 4000), (100, 8000)]:
        q, edges, answers, _ = curriculum(attributes, students)
        fit, spent = timed(fit_network, q, edges, pc.read_responses(answers))
        rows[attributes, students] = spent | {
            "steps": len(fit.estimate.history),
            "us_a_student_and_attribute": 1e6 * spent["seconds"] / (attributes * students),
            "mastery_seconds": timed(fit.mastery)[1]["seconds"],
        }
    show("Growth", pd.DataFrame(rows).T.rename_axis(["attributes", "students"]))


def choosing():
    """Held-out answers of public data sets, and true states of simulated ones, under each model that applies."""
    models = {
        name: lambda q, h, name=name: pc.LCDM(q, structure=name, hierarchy=h if name == "network" else None)
        for name in ("saturated", "higher-order", "network")
    }
    models |= {"HierCDF": pc.HierCDF, "2PL": lambda q, h: pc.Baseline(q)}
    losses, areas = {}, {}
    for name in ("ecpe", "fraction", "mcmi", "junyi"):
        data = pc.datasets.load(name, quiet=True)
        train, test = (data.responses, data.test) if name == "junyi" else pc.evaluation.split_answers(data.responses)
        for kind in list(models)[2 * (name == "junyi") :]:
            scores = held_out(pc.fit(models[kind](data.qmatrix, data.hierarchy), train), test)
            losses[name, kind], areas[name, kind] = scores["log_loss"], scores["auc"]
    show("Held-out log loss", pd.Series(losses).unstack(sort=False))
    show("Held-out AUC", pd.Series(areas).unstack(sort=False))
    rows = {}
    for attributes, students in [(8, 200), (8, 2000), (50, 2000)]:
        q, edges, answers, states = curriculum(attributes, students)
        for kind in list(models)[2 * (attributes > 16) : -1]:
            mastery = pc.fit(models[kind](q, edges), answers).mastery().to_numpy()
            rows[attributes, students, kind] = {
                "accuracy": ((mastery > 0.5) == states).mean(),
                "calibration_error": pc.evaluation.calibration_error(states.ravel(), mastery.ravel()),
            }
    show("Against true states drawn from a network", pd.DataFrame(rows).T)


def main():
    parts = ["junyi", "pgmpy", "calibration", "growth", "choosing"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}")
    wanted = parser.parse_args().parts or parts
    if unknown := set(wanted) - set(parts):
        parser.error(f"there is no part {unknown.pop()!r}")
    warnings.simplefilter("ignore", pc.DataWarning)
    if {"junyi", "pgmpy"} & set(wanted):
        fit = junyi()
        if "pgmpy" in wanted:
            pgmpy(fit)
    for part in (calibration, growth, choosing):
        if part.__name__ in wanted:
            part()


if __name__ == "__main__":
    main()
