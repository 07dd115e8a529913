"""TensorFlow Probability's annealed importance sampling, on JAX, with HMC on a probit transform (uniform prior)."""

from typing import Any

import jax
import numpy as np
import tensorflow_probability
from job import answer, read
from path import Path, compiled, log_normal
from tensorflow_probability.substrates import jax as tfp

job = read()
path = Path(job)
log_start, coefficients = path.probit()


class FreshHMC(tfp.mcmc.HamiltonianMonteCarlo):
    """The stock kernel keeps the density of the previous temperature, which biases AIS."""

    def one_step(self, current_state: Any, previous_kernel_results: Any, seed: Any = None) -> Any:
        return super().one_step(current_state, self.bootstrap_results(current_state), seed=seed)


def run(key: Any) -> Any:
    key, subkey = jax.random.split(key)
    _, log_weights, _ = tfp.mcmc.sample_annealed_importance_chain(
        job.steps,
        log_normal,
        lambda z: log_normal(z) + path.log_ratio(coefficients(z)),
        jax.random.normal(subkey, (job.chains, len(job.h))),
        lambda target: FreshHMC(target, job.step_size, job.leapfrogs),
        seed=key,
    )
    return jax.nn.logsumexp(log_weights) - np.log(job.chains)


answer(job, tensorflow_probability.__version__, compiled(run, log_start))
