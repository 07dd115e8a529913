"""BlackJAX's adaptive tempered SMC. Moves are HMC on a probit transform (uniform prior) or Gibbs sweeps (atoms)."""

from typing import Any, NamedTuple

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from job import answer, read
from path import Path, compiled, log_normal
from scipy import special
from tempering import hamiltonian, tempered

BLOCK = 20  # coordinates whose fields come from one matrix product; it must divide p

job = read()
path, p = Path(job), len(job.h)


class GibbsState(NamedTuple):
    position: Any


def uniform_model() -> tuple:
    log_start, coefficients = path.probit()

    def kernel(_: Any, step_size: Any) -> tuple:
        return log_normal, lambda z: path.log_ratio(coefficients(z)), *hamiltonian(job, p, step_size)

    return log_start, lambda key: jax.random.normal(key, (job.particles, p)), kernel


def atoms_model() -> tuple:
    atoms = np.array(job.prior["values"], dtype=np.float32)
    logits = np.log(job.prior["weights"]) + np.outer(path.h, atoms) - np.outer(path.d, atoms**2) / 2
    log_start = special.logsumexp(logits, axis=1).sum()
    logits = jnp.asarray(special.log_softmax(logits, axis=1), dtype=jnp.float32)

    def kernel(temperature: Any, _: Any) -> tuple:
        def update_site(field: Any, site: tuple) -> tuple:
            i, row, old, g, logit, uniform = site
            linear = g - field[i] + row[i] * old
            weights = [jnp.exp(logit[k] + temperature * a * (linear - a * row[i] / 2)) for k, a in enumerate(atoms)]
            new, rest = atoms[0], uniform * sum(weights)
            for k in range(1, len(atoms)):
                rest -= weights[k - 1]
                new = jnp.where(rest > 0, atoms[k], new)
            return field + (new - old) * row, new

        def update_block(b: Any, block: tuple) -> tuple:
            first, rows, *sites = block
            inner = jax.lax.dynamic_slice_in_dim(rows, first, BLOCK, axis=1)
            old = jax.lax.dynamic_slice_in_dim(b, first, BLOCK)
            _, new = jax.lax.scan(update_site, rows @ b, (jnp.arange(BLOCK), inner, old, *sites))
            return jax.lax.dynamic_update_slice_in_dim(b, new, first, 0), None

        def move(key: Any, state: GibbsState, _: Any) -> tuple:
            sites = path.Q, path.g, logits, jax.random.uniform(key, (p,))
            blocks = [array.reshape(-1, BLOCK, *array.shape[1:]) for array in sites]
            return GibbsState(jax.lax.scan(update_block, state.position, (jnp.arange(0, p, BLOCK), *blocks))[0]), 1.0

        return lambda b: 0.0, path.log_ratio, move, lambda b, _: GibbsState(b)  # Gibbs moves never call the log prior

    return (
        log_start,
        lambda key: jnp.asarray(atoms)[jax.random.categorical(key, logits, shape=(job.particles, p))],
        kernel,
    )


log_start, draw, kernel = uniform_model() if job.prior["kind"] == "uniform" else atoms_model()
answer(job, blackjax.__version__, compiled(tempered(job, draw, kernel, 1.3 * p**-0.25), log_start))
