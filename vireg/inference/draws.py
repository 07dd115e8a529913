"""Working with weighted draws: their worth, fewer of them, and their quantiles."""

from dataclasses import replace
from typing import Any

import numpy as np

from vireg.methods.resampling import systematic
from vireg.methods.result import Draws
from vireg.model.arrays import Array

TAILS = np.array([0.025, 0.975])  # of the central 95% interval
PIECE = 2**20  # numbers made dense at once


def effective_size(draws: Draws) -> float:
    return float(1 / (draws.weights @ draws.weights))


def dense(states: Any) -> Array:
    return states if isinstance(states, np.ndarray) else states.toarray()


def numbers_each(draws: Draws) -> float:
    """The numbers that it takes to keep a draw: a sparse one needs a place for each value."""
    count, p = draws.states.shape
    return p if isinstance(draws.states, np.ndarray) else 1 + 2 * draws.states.nnz / count


def resampled(draws: Draws, count: int, rng: np.random.Generator) -> Draws:
    """Equally weighted draws in random order, with as few repeats as their number allows."""
    order = rng.permutation(len(draws.weights))
    rows = rng.permutation(order[systematic(draws.weights[order], count, rng)])
    return _rows(draws, rows, np.full(count, 1 / count))


def thinned(draws: Draws, count: int, rng: np.random.Generator) -> Draws:
    """At most `count` weighted draws that stand for the same law."""
    if len(draws.weights) <= count:
        return draws
    order = rng.permutation(len(draws.weights))  # or a stride could fall in step with the chains
    rows, repeats = np.unique(order[systematic(draws.weights[order], count, rng)], return_counts=True)
    return _rows(draws, rows, repeats / count)


def _rows(draws: Draws, rows: Array, weights: Array) -> Draws:
    unknowns = {name: values[rows] for name, values in draws.unknowns.items()}
    return Draws(draws.states[rows], weights, draws.batches[rows], unknowns)


def compact(draws: Draws) -> Draws:
    """In whichever of the two forms is the smaller."""
    from scipy.sparse import csr_array

    states = draws.states
    filled = np.count_nonzero(states) if isinstance(states, np.ndarray) else states.nnz
    return replace(draws, states=csr_array(states) if 2 * filled < np.prod(states.shape) else dense(states))


def intervals(draws: Draws) -> Array:
    """Two rows: the ends of each coefficient's central 95% interval."""
    count, p = draws.states.shape
    ends = np.zeros((2, p))
    not_zero = np.flatnonzero(draws.weights @ (draws.states != 0) >= TAILS[0])
    for columns in np.array_split(not_zero, 1 + len(not_zero) * count // PIECE):
        ends[:, columns] = quantiles(dense(draws.states[:, columns]).T, draws.weights)
    return ends


def quantiles(values: Array, weights: Array) -> Array:
    """The `TAILS` of each row's weighted values."""
    values = np.ascontiguousarray(values)
    if not np.ptp(weights):
        return np.sort(values)[:, (TAILS * len(weights)).astype(int)].T
    order = np.argsort(values)
    places = (np.cumsum(weights[order], axis=1) < TAILS[:, None, None]).sum(axis=2)
    rows = np.arange(len(values))
    return values[rows, order[rows, places]]
