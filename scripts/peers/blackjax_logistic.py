"""BlackJAX's adaptive tempered SMC with HMC moves, in single precision, for a logistic model with a N(0, I) prior."""

from typing import Any

import blackjax
import jax
import jax.numpy as jnp
from blackjax.smc import extend_params, resampling
from job import answer, read
from path import compiled

job = read()
signed = jnp.asarray(job.x * (2 * job.y - 1)[:, None], jnp.float32)
p, hmc = signed.shape[1], blackjax.hmc.build_kernel()


def stage(carry: tuple) -> tuple:
    key, state, step_size, total = carry
    key, subkey = jax.random.split(key)

    def move(key: Any, state: Any, log_density: Any) -> tuple:
        state, info = hmc(key, state, log_density, step_size, jnp.ones(p), job.leapfrogs)
        return state, info.acceptance_rate

    parts = lambda b: -b @ b / 2, lambda b: jax.nn.log_sigmoid(signed @ b).sum(), move, blackjax.hmc.init
    smc = blackjax.adaptive_tempered_smc(*parts, extend_params({}), resampling.systematic, job.ess, num_mcmc_steps=1)
    state, info = smc.step(subkey, state)
    step_size *= jnp.exp(0.5 * (jnp.mean(info.update_info) - 0.8))  # towards 80% acceptance
    return key, state, step_size, total + info.log_likelihood_increment


def run(key: Any) -> Any:
    key, subkey = jax.random.split(key)
    state = blackjax.adaptive_tempered_smc.init(jax.random.normal(subkey, (job.particles, p)))
    return jax.lax.while_loop(lambda carry: carry[1].tempering_param < 1, stage, (key, state, p**-0.25, 0.0))[-1]


answer(job, blackjax.__version__, compiled(run, 0.0))
