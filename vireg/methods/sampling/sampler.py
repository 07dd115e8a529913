"""Runs the compiled sweep for `ais` and `sis`: in chunks, on threads, within a budget, at the precision that suffices.

The chunks and their random numbers depend on the seed alone, so the thread count never changes a result.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls, so that its threads can be limited)
from threadpoolctl import ThreadpoolController

from vireg.compiled.lanes import WIDTH
from vireg.compiled.sweep import Chains, Swaps, anneal, tilted_draws
from vireg.methods.approximate.nmf import mean_field
from vireg.methods.sampling.weights import Reservoir
from vireg.model.arrays import Array
from vireg.model.couplings import Blocks, Coupling
from vireg.model.priors import Prior
from vireg.model.problem import Problem

SINGLE, DOUBLE = 6e-8, 2e-14  # relative errors of one value of c
LARGEST_BOOST = 25.0  # of a log weight
ONE_SWEEP = np.array([0.0, 1.0])


@dataclass(frozen=True)
class Path:
    """What the kernel sweeps along, with the coordinates taken in `order`."""

    coupling: Coupling
    centre: Array
    start: Array  # two rows: θ and d at t = 0
    end: Array  # and at t = 1
    constant: float  # the log weight before the first sweep, on the log_z scale
    square: Array | float = 0.0  # r, of the term −r·below²
    order: Any = ...  # an index array, if not the natural order
    antithetic: bool = False  # pairs of mirrored chains, which pay where log w is nearly odd in δ
    least_weight: float = 0.0  # to which the prior's rare parts are raised at t = 0; needs θ(0) = d(0) = 0
    partners: tuple[Array, Array] | None = None  # sparse rows of the columns that may swap coefficients


@dataclass(frozen=True)
class Draws:
    log_w: Array  # groups × chains
    variances: Array  # of each sweep's gain in log weight
    states: Array  # groups × kept × p: final states, resampled to equal weights within each group

    def joined(self, more: "Draws") -> "Draws":
        states = np.concatenate([self.states, more.states]) if more.states.size else self.states
        return Draws(np.vstack([self.log_w, more.log_w]), self.variances, states)


class Sampler:
    def __init__(self, problem: Problem, path: Path, rng: np.random.Generator, threads: int, budget: float) -> None:
        self.problem, self.path, self.rng, self.threads, self.budget = problem, path, rng, threads, budget
        self.prior = problem.prior.resolved(problem.d, 1.2 * mean_field(problem).theta)
        columns = path.centre, *path.start, *(path.end - path.start), path.square
        self._table = np.column_stack(np.broadcast_arrays(*columns))
        log_weights = np.array([*self.prior.log_weights, *(piece.log_mass for piece in self.prior.pieces)])
        least = min(path.least_weight, 1 / len(log_weights))
        self.boosts = np.clip(np.log(least) - log_weights, 0, LARGEST_BOOST) if least else 0 * log_weights
        # c at t = 0, summed over the coordinates, which forward sweeps leave out
        lifted = np.logaddexp.reduce(log_weights + self.boosts) if self.boosts.any() else 0.0
        self.first_c = float(self.prior.tilt(*path.start).c.sum() + problem.p * lifted)
        self._matrices: dict[Any, tuple[Blocks, Swaps]] = {}

    def run(
        self,
        times: Array,
        groups: int,
        size: int = WIDTH,
        tolerance: float = 0.01,
        resample_every: int = 0,
        keep: int = 0,
        start: Array | None = None,
    ) -> Draws:
        """`groups` groups of `size` chains, with rounding under `tolerance` nats if that can be.

        `start` has a state for each chain, if times[0] is not 0. Up to `keep` final states of each group are kept.
        """
        p, total = self.problem.p, groups * size
        dtype, rough, _ = self.precision(tolerance, len(times) - 1)
        blocks, swaps = self._matrices.get(dtype) or self._matrices.setdefault(dtype, self._pack(dtype))
        # Chains a chunk: enough to pay for a call and a matrix product, few enough for memory and for two threads.
        width = max(2 ** int(np.log2(min(np.clip(2**14 / p, 256, 2048), 2**22 / p, total / 2))), WIDTH)
        # Distinct frequencies make any two coordinates' uniforms nearly orthogonal across a group.
        count = size // 4 if self.path.antithetic else size // 2
        steps = (2 * self.rng.permutation(count) + 1) / (4 * count)
        key, stop = self.rng.integers(2**64, dtype=np.uint64), np.zeros(1, bool)
        log_w = np.full(total, self.path.constant)
        kept = Reservoir(groups, keep, p, dtype)

        def chunk(first: int) -> Array:
            own = log_w[first : first + width]
            delta = _aligned_zeros(p, len(own), dtype)
            if start is not None:
                delta[:] = (start[first : first + width, self.path.order] - self.path.centre).T
            chains = Chains(key, first, size, steps, rough, resample_every, stop)
            prior = workspace(self.prior, self.boosts)
            variances = anneal(prior, blocks, self._table, times, swaps, chains, delta, own)
            if keep:
                rng = np.random.default_rng([int(key), first])
                kept.offer(first // size, own.reshape(-1, min(size, width)), delta, rng)
            return variances

        with _blas().limit(limits=1), ThreadPoolExecutor(self.threads) as pool:
            try:
                variances = np.mean(list(pool.map(chunk, range(0, total, width))), axis=0)
            finally:
                stop[0] = True  # so that Ctrl-C need not wait for a chunk
        self.budget -= total * (len(times) - 1)
        kept.states += self.path.centre.astype(dtype)
        states = kept.states if self.path.order is ... else kept.states.take(np.argsort(self.path.order), axis=-1)
        return Draws(log_w.reshape(groups, size), variances, states)

    def precision(self, tolerance: float, sweeps: int) -> tuple[Any, bool, float]:
        """The cheapest choice of (the products' type, c in single precision) within `tolerance`, and its bias."""
        products, sizes, flat = self._magnitudes

        def bias(dtype: Any, rough: bool) -> float:
            unit = SINGLE if rough else DOUBLE
            noise = sweeps * float(np.sum((unit * sizes) ** 2))  # independent errors in log w raise the mean of w
            return products * float(np.finfo(dtype).eps) / 2 + unit * float(sizes.sum()) + DOUBLE * flat + noise

        choices = (np.float32, True), (np.float32, False), (np.float64, False)
        dtype, rough = next((choice for choice in choices if bias(*choice) <= tolerance), choices[-1])
        return dtype, rough, bias(dtype, rough)

    @cached_property
    def _magnitudes(self) -> tuple[float, Array, float]:
        """What rounding acts on, at a typical posterior state: the coupling's energy, each c, and cancellation."""
        path, optimum = self.path, mean_field(self.problem)
        mean, variance = optimum.mean[path.order], optimum.variance[path.order]
        offset = np.abs(mean - path.centre)
        square = offset**2 + variance
        energy = 4 * np.sqrt(square @ path.coupling.powers(2, square)) + abs(offset @ (path.coupling @ offset))
        size = np.abs(mean) + np.sqrt(variance)
        stiffness = path.end[1] + max((piece.curvature for piece in self.prior.pieces), default=0.0)
        # A piece's mass cancels where its tilt is nearly flat, which the kernel meets in double precision alone.
        flat = sum(np.maximum((path.end[1] + x.curvature) * x.scale**2, 1e-10) ** -0.5 for x in self.prior.pieces)
        return float(energy), 2 + size * (np.abs(path.end[0]) + stiffness * size), float(np.sum(flat))

    def _pack(self, dtype: Any) -> tuple[Blocks, Swaps]:
        if self.path.partners is None:
            swaps = Swaps(np.empty((0, 0), dtype), np.zeros(1, np.int64), np.empty(0, np.int64))
        else:
            swaps = Swaps(self.problem.precision().astype(dtype), *self.path.partners)
        return self.path.coupling.blocks(dtype), swaps


def default_budget(problem: Problem, coupling: Coupling) -> int:
    """Sweeps × chains that take about a minute on two cores, from the problem's size alone."""
    prior = problem.prior.resolved(problem.d)
    nanoseconds = problem.p * (5 + 0.5 * len(prior.values) + 8 * len(prior.pieces)) + 0.02 * coupling.cost
    return int(min(1e11 / nanoseconds, 2e8))


def draw_tilted(prior: Prior, theta: Array, d: Array, rng: np.random.Generator) -> Array:
    """A draw for each θ. It has a column a coordinate, and `prior` has no curves."""
    draws = np.empty(theta.size + WIDTH)
    d = d if np.ptp(d) else d[:1]  # so that lanes are full even with few rows
    tilted_draws(workspace(prior), np.append(theta.T, np.zeros(WIDTH)), d, rng.random(draws.size), draws)
    return draws[: theta.size].reshape(theta.T.shape).T


def workspace(prior: Prior, boosts: Array | float = 0.0) -> tuple[Array, ...]:
    """The prior's tables, with scratch space for one thread."""
    parts = len(prior.values) + len(prior.pieces)
    scratch = (_aligned_zeros(parts + prior.tables[2].shape[1], 2 * WIDTH, dtype) for dtype in (np.float32, np.float64))
    return *prior.tables, np.zeros(parts) + boosts, *scratch


def _aligned_zeros(rows: int, columns: int, dtype: Any) -> Array:
    """Starting on a cache line, without which every vector load would touch two."""
    spare = np.zeros(rows * columns + 64, dtype)
    return spare[-spare.ctypes.data % 64 // spare.itemsize :][: rows * columns].reshape(rows, columns)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()
