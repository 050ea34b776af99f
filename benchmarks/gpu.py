"""Checks that every engine and result on a GPU agrees with the CPU, then times large swarms on both.

python benchmarks/gpu.py [--device cuda] [--students 100000] [--particles 100 1000]
"""

import argparse
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from measure import measure, simulated

import probcdm as pc
from probcdm.inference import NUTS, PSOEM

CHAIN = [("a0", "a1"), ("a1", "a2"), ("a1", "a3")]


def agreement(device, path):
    """Whether all agree. Devices draw different random numbers, so fits agree only as two seeds would."""
    data, q = simulated(2000, 28, 4, 0)
    wide, wide_q = simulated(1000, 80, 40, 0)
    engines = ["em", "pso-em", PSOEM.published(iterations=5), "map", "svi", "gibbs"]
    cases = [(pc.LCDM(q), data, engine) for engine in [*engines, NUTS(4, 100, max_draws=100, warmup=60)]]
    cases += [(pc.LCDM(q, "crum", "higher-order"), data, "em"), (pc.LCDM(q, "rrum", "loglinear"), data, "em")]
    cases += [(pc.HierCDF(q, CHAIN, pooling=pooling), data, None) for pooling in (True, False)]
    cases += [(pc.LCDM(wide_q, structure="network", hierarchy=CHAIN), wide, None)]
    passed = True
    for model, answers, engine in cases:
        here, there = (pc.fit(model, answers, engine, device=where) for where in ("cpu", device))
        fitted = (here.mastery() - there.mastery()).abs().mean().mean()
        here.save(path)
        new = answers.take(np.arange(200))
        scored = (here.mastery(new) - pc.load(path, device).mastery(new)).abs().mean().mean()
        good = fitted < 0.03 and scored < (0.03 if here.estimate.spread else 1e-4)
        print(f"{'ok  ' if good else 'FAIL'} {there!r}: mastery differs by {fitted:.1e} fitted, {scored:.1e} scored")
        passed &= good
    return passed


def swarm(model, data, particles, device):
    """Its log-likelihood, which also waits for the device to finish."""
    return pc.fit(model, data, PSOEM(particles), prior=False, device=device).log_likelihood


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--students", type=int, default=100_000)
    parser.add_argument("--particles", type=int, nargs="+", default=[100, 1000])
    given = parser.parse_args()
    if given.device.startswith("cuda"):
        if not torch.cuda.is_available():
            sys.exit("This machine has no CUDA device, or this torch was built without CUDA.")
        print(torch.cuda.get_device_name(given.device))
    warnings.simplefilter("ignore", pc.ConvergenceWarning)  # several runs have a fixed length
    with tempfile.TemporaryDirectory() as folder:
        passed = agreement(given.device, Path(folder, "fit.nc"))
    data, q = simulated(given.students, 40, 6, 0)
    for particles in given.particles:
        run = partial(swarm, pc.LCDM(q), data, particles)
        cpu, other = (measure(partial(run, where), 2, 20).seconds for where in ("cpu", given.device))
        print(f"{particles} particles: CPU {cpu:.2f} s, {given.device} {other:.2f} s, {cpu / other:.1f}x")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
