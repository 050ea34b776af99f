"""A structure of your own: each attribute has an ease, and one number says how much they all go together."""

import pyro.distributions as dist

import probcdm as pc


class Together(pc.models.Structure):
    def priors(self, patterns):
        zeros = patterns.new_zeros(patterns.shape[1])
        return {"attribute_ease": dist.Normal(zeros, 2.0), "togetherness": dist.Normal(zeros[0], 1.0)}

    def log_weights(self, values, patterns):
        return patterns @ values["attribute_ease"] + values["togetherness"] * (patterns - 0.5).sum(1) ** 2


def main(students=2000):
    q = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1]] * 3
    data = pc.simulate(pc.LCDM(q), students).responses
    structures = {"together": Together(), "independent": "independent"}
    return pc.evaluation.compare({name: pc.fit(pc.LCDM(q, structure=s), data) for name, s in structures.items()})


if __name__ == "__main__":
    print(main())
