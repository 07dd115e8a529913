"""BlackJAX's adaptive tempered SMC, as one compiled loop that tunes its step size towards 80% acceptance."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
from blackjax.smc import extend_params, resampling


def hamiltonian(job: SimpleNamespace, p: int, step_size: Any) -> tuple:
    """The move, and what makes its state."""
    hmc = blackjax.hmc.build_kernel()

    def move(key: Any, state: Any, log_density: Any) -> tuple:
        state, info = hmc(key, state, log_density, step_size, jnp.ones(p), job.leapfrogs)
        return state, info.acceptance_rate

    return move, blackjax.hmc.init


def tempered(job: SimpleNamespace, draw: Callable, kernel: Callable, step_size: float) -> Callable[[Any], Any]:
    """`kernel` maps a temperature and a step size to the log prior, the log likelihood, the move and its state."""

    def stage(carry: tuple) -> tuple:
        key, state, step_size, total = carry
        key, subkey = jax.random.split(key)
        parts = *kernel(state.tempering_param, step_size), extend_params({}), resampling.systematic, job.ess
        state, info = blackjax.adaptive_tempered_smc(*parts, num_mcmc_steps=1).step(subkey, state)
        step_size *= jnp.exp(0.5 * (jnp.mean(info.update_info) - 0.8))
        return key, state, step_size, total + info.log_likelihood_increment

    def run(key: Any) -> Any:
        key, subkey = jax.random.split(key)
        start = key, blackjax.adaptive_tempered_smc.init(draw(subkey)), step_size, 0.0
        return jax.lax.while_loop(lambda carry: carry[1].tempering_param < 1, stage, start)[-1]

    return run
