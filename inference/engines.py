"""Every engine on ECPE, side by side, with distances from NUTS.

python inference/engines.py
"""

import argparse
import time

import arviz as az
import numpy as np
import pandas as pd

import probcdm as pc


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=2922)
    parser.add_argument("--draws", type=int, help="of each NUTS chain, for a quick run")
    given, ecpe = parser.parse_args(arguments), pc.datasets.load("ecpe")
    nuts = pc.inference.NUTS(2, given.draws, given.draws, given.draws) if given.draws else "nuts"
    model, data, rows = pc.LCDM(ecpe.qmatrix), ecpe.responses.take(np.arange(given.students)), {}
    for engine in (nuts, "gibbs", "svi", "map", "pso-em", "em"):
        began = time.perf_counter()
        fit = pc.fit(model, data, engine)
        row = rows[fit.estimate.method] = {"seconds": time.perf_counter() - began, "converged": fit.converged}
        table = fit.item_parameters("probability")
        if engine is nuts:
            exact = table
        ratio = table["se"] / exact["se"]
        row |= {"largest gap": (table["estimate"] - exact["estimate"]).abs().max()}
        row |= {"least sd ratio": ratio.min(), "most sd ratio": ratio.max()}
        if fit.estimate.chains > 1:
            summary = az.summary(fit.to_arviz(), kind="diagnostics", round_to=4)
            row |= {"r_hat": summary["r_hat"].max(), "ess_bulk": summary["ess_bulk"].min()}
    return pd.DataFrame(list(rows.values()), list(rows))


if __name__ == "__main__":
    print(main().round(4).to_string())
