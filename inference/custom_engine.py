"""An engine of your own: stock Pyro's autoguide and Adam, on whatever program it is given."""

import numpy as np
import pyro
from pyro.infer import SVI, Trace_ELBO
from pyro.infer.autoguide import AutoNormal, init_to_median

import probcdm as pc


class MeanField:
    def __init__(self, steps=400):
        self.steps = steps

    def run(self, problem, prior):
        if not prior:
            raise pc.inference.Unsuited("a posterior needs the prior")
        guide = AutoNormal(problem.program, init_loc_fn=init_to_median)
        svi = SVI(problem.program, guide, pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.995}), Trace_ELBO())
        elbo = [-svi.step() for _ in range(self.steps)]
        before, after = np.array_split(elbo[self.steps // 2 :], 2)
        draws = {name: value[None] for name, value in guide.median().items()}  # one draw of each site
        return pc.inference.Estimate(draws, after.mean() - before.mean() < after.std(), "mean field", history=elbo)


def main(students=1000, steps=400):
    q, hierarchy = np.tile(np.eye(3, dtype=int), (6, 1)), [(0, 1), (1, 2)]
    train, test = pc.evaluation.split_answers(pc.simulate(pc.LCDM(q, hierarchy=hierarchy), students).responses)
    models = {"LCDM": pc.LCDM(q, hierarchy=hierarchy), "HierCDF": pc.HierCDF(q, hierarchy)}
    return pc.evaluation.compare({name: pc.fit(m, train, MeanField(steps)) for name, m in models.items()}, test)


if __name__ == "__main__":
    print(main())
