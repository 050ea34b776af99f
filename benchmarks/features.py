"""Every rule, structure, engine, result and score, at a usual size and at ten times the students.

python benchmarks/features.py [--students 2000] [--only TEXT]
"""

import argparse
import dataclasses
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from measure import fresh_seed, measure, simulated

import probcdm as pc
from probcdm import evaluation as ev
from probcdm.inference import NUTS, PSOEM, Gibbs

CHAIN = [("a0", "a1"), ("a1", "a2"), ("a1", "a3")]
STATISTICS = ["model_fit", "item_fit", "item_pairs", "person_fit", "reliability", "rule_tests", "validate_qmatrix"]


def cases(students, seed, folder):
    """Named pieces of work. Each result is asked of a fit with nothing cached."""
    data, q = simulated(students, 28, 4, seed)
    fit = partial(pc.fit, data=data)
    for rule in ("lcdm", "dina", "dino", "acdm", "crum", "rrum"):
        yield f"rule {rule}", partial(fit, pc.LCDM(q, rule), engine="em")
    for structure in ("independent", "loglinear", "higher-order", "network"):
        model = pc.LCDM(q, structure=structure, hierarchy=CHAIN if structure == "network" else None)
        yield f"structure {structure}", partial(fit, model, engine="em")
    engines = {name: name for name in ("pso-em", "map", "svi")} | {
        "published, 10 moves": PSOEM.published(iterations=10, variance=0),
        "gibbs, 1,000 sweeps": Gibbs(max_sweeps=1000),
        "nuts, 4 x 100 draws": NUTS(4, 100, max_draws=100, warmup=60),
    }
    for name, engine in engines.items():
        yield f"engine {name}", partial(fit, pc.LCDM(q), engine=engine)
    for interaction in ("irt", "mirt", "mf", "ncd"):
        yield f"HierCDF {interaction}", partial(fit, pc.HierCDF(q, CHAIN, interaction))
    yield "HierCDF, not pooled", partial(fit, pc.HierCDF(q, CHAIN, pooling=False))
    yield "2PL", partial(fit, pc.Baseline(q))
    pairs, path = data.to_long(), Path(folder, "fit.nc")
    results = {
        "mastery": lambda f: f.mastery(),
        "new students": lambda f: f.mastery(dataclasses.replace(data)),
        "predict": lambda f: f.predict(pairs),
        "summary": lambda f: f.summary(),
        "item_parameters": lambda f: f.item_parameters(),
        "ready": lambda f: f.ready(),
        "save and load": lambda f: (f.save(path), pc.load(path)),
        "simulate": pc.simulate,
        "to_arviz": lambda f: f.to_arviz(draws=100),
        "predictive_check": lambda f: ev.predictive_check(f, 20),
    }
    only_lcdm = {"profiles": lambda f: f.profiles(), "next_item": lambda f: f.next_item()}
    only_lcdm |= {name: getattr(ev, name) for name in STATISTICS}
    for model, own in ((pc.LCDM(q), results | only_lcdm), (pc.HierCDF(q, CHAIN), results)):
        fitted = fit(model, engine=model.default_engine)
        kind, arguments = fitted.__reduce__()
        for name, result in own.items():
            yield f"{type(model).__name__} {name}", lambda result=result, k=kind, a=arguments: result(k(*a))
    mastery, chances = fitted.mastery(), fitted.predict(pairs)
    yield "auc", partial(ev.auc, pairs["score"], chances)
    yield "doa", partial(ev.doa, mastery, data, q)
    yield "spearman", partial(ev.spearman, mastery, CHAIN)
    yield "passing_ratio", partial(ev.passing_ratio, mastery, CHAIN)
    yield "hierarchy_check", partial(ev.hierarchy_check, data, q, CHAIN)
    yield "learn_hierarchy", partial(ev.learn_hierarchy, data, q)


def e_step_shares(seed):
    """The E-step's two products, as a share of the rate of a large square product in single precision."""
    square = torch.rand(2048, 2048)
    limit = 2 * 2048**3 / measure(lambda: square @ square, 5).seconds
    print(f"\nMatrix products: {limit / 1e9:.0f} GFLOP/s")
    for size in ((2000, 28, 4), (100_000, 40, 6), (10_000, 60, 10)):
        fit = pc.fit(pc.LCDM(simulated(*size, seed)[1]), simulated(*size, seed)[0], "em")
        seconds = measure(partial(fit.problem.expect, fit.estimate.draws, True), 50).seconds
        share = 4 * len(fit.problem.marginaliser.rows) * 2 ** size[2] * (size[1] + 1) / seconds / limit
        print(f"E-step of {size}: {1000 * seconds:.2f} ms, {share:.0%} of that rate")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--students", type=int, default=2000)
    parser.add_argument("--only", default="", help="the cases whose names hold this text")
    parser.add_argument("--seed", type=int)
    given, rows = parser.parse_args(), {}
    seed = fresh_seed(given.seed)
    warnings.simplefilter("ignore", pc.ConvergenceWarning)  # the samplers run for a fixed length
    with tempfile.TemporaryDirectory() as folder:
        for suffix, students in (("", given.students), (" at 10x", 10 * given.students)):
            for name, work in cases(students, seed, folder):
                if given.only in name:
                    seconds, megabytes, _ = measure(work, 15)
                    rows.setdefault(name, {}).update({f"seconds{suffix}": seconds, f"MB{suffix}": round(megabytes)})
    table = pd.DataFrame(rows).T
    print(table.assign(growth=table["seconds at 10x"] / table["seconds"]).round(3).to_string())
    if not given.only:
        e_step_shares(seed)
        data, q = simulated(1_000_000, 40, 6, seed)
        seconds, megabytes, mastery = measure(lambda: pc.fit(pc.LCDM(q), data).mastery())
        assert np.isfinite(mastery.to_numpy()).all()
        print(f"1,000,000 x 40 x 6, default fit and mastery: {seconds:.1f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
