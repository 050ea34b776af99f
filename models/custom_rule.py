"""An item rule of your own: success grows with the share of an item's attributes that a student has."""

import pyro.distributions as dist

import probcdm as pc


class PowerRule(pc.models.Rule):
    """From ``floor`` with no attribute to a ceiling with all. A large ``power`` is near DINA, a small one near DINO."""

    def priors(self, groups):
        ones = groups.tensor([1.0] * groups.n_items)
        return {
            "floor": dist.Beta(2 * ones, 4 * ones),
            "rise": dist.Beta(4 * ones, 2 * ones),
            "power": dist.LogNormal(0 * ones, 0.7),
        }

    def probability(self, values, groups):
        floor, rise, power = (values[name][groups.item] for name in ("floor", "rise", "power"))
        return floor + (1 - floor) * rise * groups.share**power


def main(students=2000):
    q = [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 1, 1]] * 3
    data = pc.simulate(pc.LCDM(q), students).responses
    fits = {"power": pc.fit(pc.LCDM(q, rule=PowerRule()), data), "dina": pc.fit(pc.LCDM(q, rule="dina"), data)}
    return pc.evaluation.compare(fits)


if __name__ == "__main__":
    print(main())
