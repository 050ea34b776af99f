"""Whether stated uncertainty is honest: four studies against known truth.

python inference/calibration.py intervals --runs 200   # 95% intervals from standard errors
python inference/calibration.py ranks --runs 200 --engine nuts   # simulation-based calibration
python inference/calibration.py dtmr --truth FOLDER   # a folder with dcmdata's true values
python inference/calibration.py classes --truth FOLDER
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import probcdm as pc

SAMPLERS = {
    "gibbs": pc.inference.Gibbs(draws=250, r_hat=1.05, ess=100),
    "nuts": pc.inference.NUTS(4, 100, max_draws=100, warmup=80, r_hat=1.1, ess=50),
}


def covered(truth, scale, students, seed):
    """For each parameter, whether its interval holds the truth; NaN where it has no standard error."""
    table = pc.fit(truth.model, pc.simulate(truth, students, seed).responses, "em", False).item_parameters(scale)
    inside = (table["estimate"] - truth.item_parameters(scale)["estimate"]).abs() < 1.96 * table["se"]
    return {"covered": inside.astype(float).where(table["se"].notna()).to_numpy()}


def intervals(given):
    """Data are simulated from a random test of 28 items and 4 attributes, and from the default fit of ECPE."""
    single = np.eye(4, dtype=int)
    q = np.concatenate([single] * 4 + [single + np.roll(single, shift, axis=1) for shift in (1, 2, 3)])
    truths = {"random": pc.simulate(pc.LCDM(q), 2000).truth}
    if not given.offline:
        ecpe = pc.datasets.load("ecpe")
        truths["ecpe"] = pc.fit(pc.LCDM(ecpe.qmatrix), ecpe.responses)
    rows = {}
    for name, truth in truths.items():
        for scale in ("logit", "probability"):
            runs = pd.DataFrame(
                list(pc.study(partial(covered, truth, scale, 2000), given.runs, jobs=given.jobs)["covered"])
            )
            rows[name, scale] = {"coverage": runs.mean().mean(), "flagged": runs.isna().mean().mean()}
    return pd.DataFrame(rows).T


def rank(engine, seed):
    """Where each true value stands among 19 well-spaced posterior draws."""
    model = pc.LCDM([[1, 0], [0, 1], [1, 1]] * 2, pc.models.LogLinearRule(strength=2), pc.models.Saturated(2))
    sim = pc.simulate(model, 40, seed, parameters="prior")
    draws = pc.fit(model, sim.responses, SAMPLERS[engine], seed=seed + 10**6).estimate.draws
    spaced = {name: value.numpy()[np.linspace(0, len(value) - 1, 19).astype(int)] for name, value in draws.items()}
    return {"ranks": np.concatenate([(spaced[name] < true).sum(axis=0) for name, true in sim.parameters.items()])}


def ranks(given):
    found = np.array(list(pc.study(partial(rank, given.engine), given.runs, jobs=given.jobs)["ranks"]))
    counts = np.array([np.bincount(column // 2, minlength=10) for column in found.T])
    return pd.DataFrame(counts).assign(p_uniform=stats.chisquare(counts, axis=1).pvalue)


def dtmr(given):
    """The share of the true item parameters, and of the true class proportions, inside 90% intervals."""
    data = pc.datasets.load("dtmr")
    posterior = pc.fit(pc.LCDM(data.qmatrix), data.responses, "gibbs").to_arviz().posterior
    items = pd.read_csv(given.truth / "true_items.csv", dtype={"item": str}, index_col="item").stack().dropna()
    items.index = [f"{item} {term.replace('__', ':')}" for item, term in items.index]
    classes = pd.read_csv(given.truth / "true_structural.csv")
    classes = classes.set_index(classes[data.qmatrix.attributes].astype(str).agg("".join, axis=1))["class_probability"]
    rows = {}
    for name, true in (("item_parameter", items), ("class_probabilities", classes)):
        low, high = posterior[name].quantile([0.05, 0.95], ("chain", "draw")).to_pandas()[true.index].to_numpy()
        rows[name] = {"parameters": len(true), "coverage": true.between(low, high).mean()}
    return pd.DataFrame(rows).T


def classes(given):
    """Mastery of random classes drawn from dtmr, against the true states."""
    data, rows = pc.datasets.load("dtmr"), {}
    states = pd.read_csv(given.truth / "true_profiles.csv", dtype={"id": str}, index_col="id")
    for size in (25, 100):
        for name, options in {"default": {}, "mode": {"engine": "pso-em"}, "likelihood": {"prior": False}}.items():
            picks = (np.random.default_rng(seed).choice(990, size, replace=False) for seed in range(given.runs))
            p = pd.concat(pc.fit(pc.LCDM(data.qmatrix), data.responses.take(x), **options).mastery() for x in picks)
            p, y = p.to_numpy(), states.loc[p.index, p.columns].to_numpy()
            certain = np.maximum(p, 1 - p) > 0.99
            wrong = ((p > 0.5) != y)[certain].mean()
            rows[size, name] = {"log loss": pc.evaluation.log_loss(y, p), "certain": certain.mean(), "wrong": wrong}
    return pd.DataFrame(rows).T


def main(arguments=None):
    studies = {study.__name__: study for study in (intervals, ranks, dtmr, classes)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--engine", choices=SAMPLERS, default="gibbs")
    parser.add_argument("--truth", type=Path, default=Path("../shared/data/dtmr"))
    parser.add_argument("--offline", action="store_true", help="leave out the part that needs ECPE")
    given = parser.parse_args(arguments)
    return studies[given.study](given)


if __name__ == "__main__":
    print(main().round(3).to_string())
