"""BlackJAX's adaptive tempered SMC with HMC moves, in single precision, for a logistic model with a N(0, I) prior."""

from typing import Any

import blackjax
import jax
import jax.numpy as jnp
from job import answer, read
from path import compiled, log_normal
from tempering import hamiltonian, tempered

job = read()
signed = jnp.asarray(job.x * (2 * job.y - 1)[:, None], jnp.float32)
p = signed.shape[1]


def kernel(_: Any, step_size: Any) -> tuple:
    return log_normal, lambda b: jax.nn.log_sigmoid(signed @ b).sum(), *hamiltonian(job, p, step_size)


run = tempered(job, lambda key: jax.random.normal(key, (job.particles, p)), kernel, p**-0.25)
answer(job, blackjax.__version__, compiled(run, 0.0))
