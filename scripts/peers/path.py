"""The tempering path that the two JAX peers follow, in float32.

It starts at the prior or, with `diagonal`, at the product law that drops J's off-diagonal entries, which helps them by
up to several hundred times.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special


class Path:
    """The start is the prior tilted by exp(hb − db²/2); the path adds gᵀb − bᵀQb/2 to its log density."""

    def __init__(self, job: SimpleNamespace) -> None:
        self.diagonal = job.diagonal
        self.d, self.h = job.diagonal * np.diag(job.J), job.diagonal * job.h
        self.Q, self.g = jnp.asarray(job.J - np.diag(self.d)), jnp.asarray(job.h - self.h)

    def log_ratio(self, b: Any) -> Any:
        """With one matrix product for the value and the gradient together."""
        product = jax.lax.stop_gradient(b) @ self.Q
        return jnp.sum(b * (self.g - product) + jax.lax.stop_gradient(b * product) / 2, axis=-1)

    def probit(self) -> tuple[float, Callable[[Any], Any]]:
        """For the uniform prior: the start's log constant, and the map from z ~ N(0, I) to a draw from the start."""
        if not self.diagonal:
            return 0.0, lambda z: jax.lax.erf(z / 2**0.5)
        mean, scale = self.h / self.d, np.sqrt(2 / self.d)
        low, high = special.erf((-1 - mean) / scale), special.erf((1 - mean) / scale)

        def coefficients(z: Any) -> Any:
            u = low + (high - low) * (1 + jax.lax.erf(z / 2**0.5)) / 2
            return mean + scale * jax.lax.erf_inv(jnp.clip(u, 1e-7 - 1, 1 - 1e-7))

        return np.sum(self.h * mean / 2 + np.log(scale * (high - low) * np.sqrt(np.pi) / 4)), coefficients


def log_normal(z: Any) -> Any:
    return -jnp.sum(z**2, axis=-1) / 2


def compiled(run: Callable[[Any], Any], log_start: float) -> Callable[[int], float]:
    """Compile now, so that it is not timed."""
    program = jax.jit(run).lower(jax.random.key(0)).compile()
    return lambda seed: log_start + float(program(jax.random.key(seed)))
