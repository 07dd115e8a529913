"""The tilted prior at many values of θ at once, in vector registers. The prior must have no curves."""

from typing import Any

import numpy as np

from vireg.compiled.lanes import WIDTH
from vireg.compiled.sweep import tilted
from vireg.model.arrays import Array
from vireg.model.priors import Prior


def draw_tilted(prior: Prior, theta: Array, d: Array, rng: np.random.Generator, shifts: Array | float = 0.0) -> Array:
    """A draw for each θ, which has a column a coordinate."""
    return _tilted(prior, theta, d, shifts, rng.random(theta.size + WIDTH))


def log_partition(prior: Prior, theta: Array, d: Array, shifts: Array | float = 0.0) -> Array:
    """c for each θ, which has a column a coordinate. As in the sweep, a shifted prior is not normalised."""
    return _tilted(prior, theta, d, shifts, np.empty(0))


def _tilted(prior: Prior, theta: Array, d: Array, shifts: Array | float, uniforms: Array) -> Array:
    out = np.empty(theta.size + WIDTH)
    d = np.ascontiguousarray(d if np.ptp(d) or np.ptp(shifts) else d[:1])  # so that lanes are full even with few rows
    tilted(workspace(prior, np.zeros(theta.shape[-1]) + shifts), np.append(theta.T, np.zeros(WIDTH)), d, uniforms, out)
    return out[: theta.size].reshape(theta.T.shape).T


def workspace(
    prior: Prior, shifts: Array, boosts: Array | float = 0.0, own_boosts: Array | float = 0.0
) -> tuple[Array, ...]:
    """The prior's tables and each coordinate's shift, with scratch space for one thread."""
    parts = len(prior.values) + len(prior.pieces)
    scratch = (aligned_zeros(parts + prior.tables[2].shape[1], 2 * WIDTH, dtype) for dtype in (np.float32, np.float64))
    return *prior.tables, np.zeros(parts) + boosts, np.column_stack(np.broadcast_arrays(shifts, own_boosts)), *scratch


def aligned_zeros(rows: int, columns: int, dtype: Any) -> Array:
    """Starting on a cache line, without which every vector load would touch two."""
    spare = np.zeros(rows * columns + 64, dtype)
    return spare[-spare.ctypes.data % 64 // spare.itemsize :][: rows * columns].reshape(rows, columns)
