"""Minimum effective draws a second on ECPE, beside NumPyro's NUTS on the same marginalised model.

pip install numpyro; python benchmarks/samplers.py

Times run from data in memory to the draws, so they include warm-up and NumPyro's compilation.
"""

import importlib.util
import os

import numpy as np
import pandas as pd
import torch
from measure import measure

import probcdm as pc
from probcdm.inference.diagnostics import Mixing

CHAINS = 4


def numpyro_draws(ecpe, dense_mass):
    """ECPE's items need one or two attributes; a one-attribute item uses the first and last of four groups."""
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    q, (y, weight) = ecpe.qmatrix.matrix, np.unique(ecpe.responses.to_frame().to_numpy(), axis=0, return_counts=True)
    patterns, two = (np.arange(8)[:, None] >> np.array([2, 1, 0])) & 1, q.sum(axis=1) == 2
    member = np.stack([patterns[:, needs] @ ([1, 2] if needs.sum() == 2 else [3]) for needs in q])
    used = np.stack([two | True, two, two, two | True], axis=1)
    rate = np.array([0.2, 0.5, 0.5, 0.8])

    def model():
        low = numpyro.sample("low", dist.Uniform().expand([len(q)]).to_event(1))
        high = numpyro.sample("high", dist.Uniform(low, 1).to_event(1))
        middle = numpyro.sample("middle", dist.Uniform(low[two, None], high[two, None]).expand([two.sum(), 2]))
        p = jnp.stack([low, low, low, high], axis=1).at[two, 1:3].set(middle)
        # The factor undoes the uniforms' own densities, which leaves the truncated Betas.
        betas = (2 * rate * jnp.log(p) + 2 * (1 - rate) * jnp.log1p(-p))[used].sum()
        numpyro.factor("prior", betas + jnp.log1p(-low).sum() + 2 * jnp.log(high - low)[two].sum())
        shares = numpyro.sample("class_probabilities", dist.Dirichlet(jnp.full(8, 1.25)))
        numpyro.deterministic("lcdm_success", p[used])
        table = jnp.take_along_axis(p, member, axis=1)
        joint = y @ (jnp.log(table) - jnp.log1p(-table)) + jnp.log1p(-table).sum(axis=0) + jnp.log(shares)
        numpyro.factor("answers", weight @ jax.nn.logsumexp(joint, axis=1))

    kernel = numpyro.infer.NUTS(model, dense_mass=dense_mass, init_strategy=numpyro.infer.init_to_median)
    mcmc = numpyro.infer.MCMC(kernel, num_warmup=500, num_samples=1000, num_chains=CHAINS, progress_bar=False)
    mcmc.run(jax.random.key(0))
    draws = mcmc.get_samples(group_by_chain=True)
    return {name: torch.as_tensor(np.array(draws[name])) for name in ("lcdm_success", "class_probabilities")}


def our_draws(ecpe, engine):
    model = pc.LCDM(ecpe.qmatrix, pc.models.LogLinearRule(strength=2), pc.models.Saturated(2))  # NumPyro's priors
    estimate = pc.fit(model, ecpe.responses, engine).estimate
    return {name: value.unflatten(0, (estimate.chains, -1)) for name, value in estimate.draws.items()}


def main():
    ecpe, rows = pc.datasets.load("ecpe"), {}
    runs = {"Gibbs": lambda: our_draws(ecpe, "gibbs"), "NUTS": lambda: our_draws(ecpe, "nuts")}
    if importlib.util.find_spec("numpyro"):
        os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={CHAINS}"  # chains in parallel
        os.environ["JAX_ENABLE_X64"] = "1"
        runs |= {"NumPyro": lambda: numpyro_draws(ecpe, False), "NumPyro, dense": lambda: numpyro_draws(ecpe, True)}
    pc.fit(pc.LCDM(ecpe.qmatrix), ecpe.responses, "em")  # so that no row pays for imports
    first = None
    for name, run in runs.items():
        seconds, _, draws = measure(run)
        mixing, x = Mixing.of(draws), torch.cat([draws["lcdm_success"], draws["class_probabilities"]], 2)
        sizes = torch.tensor([Mixing.of({"": column}).ess for column in x.unbind(2)])
        mean, noise = x.mean((0, 1)), x.var((0, 1)) / sizes
        first = first or (mean, noise)
        apart = float(((mean - first[0]).abs() / (noise + first[1]).sqrt()).max())
        rows[name] = seconds, mixing.r_hat, mixing.ess, mixing.ess / seconds, apart
    columns = ["seconds", "R-hat", "least ESS", "ESS a second", "most Monte Carlo errors from Gibbs"]
    print(pd.DataFrame(rows, columns).T.round(3).to_string())


if __name__ == "__main__":
    main()
