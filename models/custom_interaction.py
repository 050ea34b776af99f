"""A HierCDF interaction of your own: a student is as strong as their weakest feature."""

import numpy as np
import pyro.distributions as dist

import probcdm as pc


class WeakestLink(pc.models.Interaction):
    dimension = 4

    def priors(self, zero):
        return {"sharpness": dist.LogNormal(zero + 1, 0.5)}

    def logit(self, values, u, v, discrimination):
        sharpness = values["sharpness"]
        return -discrimination * (sharpness * (v - u)).logsumexp(-1) / sharpness  # a soft minimum of u - v


def main(students=2000):
    q, hierarchy = np.tile(np.eye(4, dtype=int), (6, 1)), [(0, 1), (1, 2), (1, 3)]
    train, test = pc.evaluation.split_answers(pc.simulate(pc.LCDM(q, hierarchy=hierarchy), students).responses)
    return pc.evaluation.prediction_scores(pc.fit(pc.HierCDF(q, hierarchy, WeakestLink()), train), test)


if __name__ == "__main__":
    print(main())
