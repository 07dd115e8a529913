"""Runs the compiled sweep for the samplers: in chunks, on threads, within a budget, at the precision that suffices.

The chunks and their random numbers depend on the seed alone, so the thread count never changes a result.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls, so that its threads can be limited)
from threadpoolctl import ThreadpoolController

from vireg import progress
from vireg.compiled.chains import Chains
from vireg.compiled.lanes import WIDTH
from vireg.compiled.sweep import anneal
from vireg.methods.approximate.diagnostics import certified
from vireg.methods.approximate.nmf import mean_field
from vireg.methods.sampling.job import Job, sweep_time
from vireg.methods.sampling.paths import Path
from vireg.methods.sampling.tilted import aligned_zeros, workspace
from vireg.methods.sampling.weights import Reservoir
from vireg.methods.search import modes
from vireg.model.arrays import Array
from vireg.model.problem import Problem

SINGLE, DOUBLE = 6e-8, 2e-14  # relative errors of one value of c
LARGEST_BOOST = 25.0  # of a log weight
ONE_SWEEP = np.array([0.0, 1.0])
ROUGHLY = 0.01  # nats of rounding that a pilot can bear


@dataclass(frozen=True)
class Batch:
    log_w: Array  # groups × chains
    variances: Array  # of each sweep's gain in log weight
    states: Array  # groups × kept × p: final states, resampled to equal weights within each group

    def joined(self, more: "Batch") -> "Batch":
        states = np.concatenate([self.states, more.states]) if more.states.size else self.states
        return Batch(np.vstack([self.log_w, more.log_w]), self.variances, states)


def _farthest_tilts(problem: Problem) -> Array:
    """Rows of θ that the prior's quadrature must serve. Under heavy tails, a lesser mode may lie far out."""
    tilts = [mean_field(problem).theta]
    if problem.prior.tails and not certified(problem):
        found = modes(problem)
        tilts += [problem.d * found.state(index) for index in range(len(found.states))]
    return 1.2 * np.array(tilts)


class Sampler:
    def __init__(self, job: Job, path: Path) -> None:
        self.job, self.problem, self.shifts = job, job.problem, job.problem.shifts[path.order]
        self.path = replace(path, constant=path.constant - _log_masses(self.problem.prior.spike, self.shifts))
        self.sweep_time = sweep_time(self.problem, path.coupling)
        self.allowed = self.budget = job.sweeps(self.sweep_time)  # sweeps × chains: at first, and what is left
        self.prior = self.problem.prior.resolved(self.problem.d, _farthest_tilts(self.problem))
        columns = path.centre, *path.start, *(path.end - path.start), path.square
        self._table = np.column_stack(np.broadcast_arrays(*columns))
        log_weights = np.array([*self.prior.log_weights, *(piece.log_mass for piece in self.prior.pieces)])
        least = min(path.least_weight, 1 / len(log_weights))
        self.boosts = np.clip(np.log(least) - log_weights, 0, LARGEST_BOOST) if least else 0 * log_weights
        # A coordinate with a shift is boosted to the same least weight as the others, and no further.
        lack = min(np.log(least / max(1 - self.prior.spike, 1e-300)), LARGEST_BOOST) if least else -np.inf
        first = np.maximum(self.shifts, lack) - max(lack, 0.0)
        self._workspace = partial(workspace, self.prior, self.shifts, self.boosts, first - self.shifts)
        # c at t = 0, summed over the coordinates, which forward sweeps leave out
        lifted = np.logaddexp.reduce(log_weights + self.boosts) if self.boosts.any() else 0.0
        spike = np.exp(log_weights + self.boosts - lifted)[np.flatnonzero(self.prior.atoms[0] == 0)].sum()
        start = self.prior.tilt(*path.start, self.problem.setting.shifts_of(path.order))
        self.first_c = float(start.c.sum() + self.problem.p * lifted + _log_masses(spike, first))
        self._matrices = cache(lambda dtype: (path.coupling.blocks(dtype), path.moves.swaps(dtype)))

    def run(
        self,
        times: Array,
        groups: int,
        size: int = WIDTH,
        tolerance: float = ROUGHLY,
        caps: Array | None = None,
        keep: int = 0,
        start: Array | None = None,
    ) -> Batch:
        """`groups` groups of `size` chains, with rounding under `tolerance` nats if that can be.

        `caps` are those of `Chains`. `start` has a state for each chain, if times[0] is not 0. Up to `keep` final
        states of each group are kept.
        """
        dtype = self.precision(tolerance, len(times) - 1)[0]
        kept, key = Reservoir(groups, keep, self.problem.p, dtype), int(self.job.rng.integers(2**63))

        def collect(first: int, log_w: Array, delta: Array) -> None:
            if keep:
                rng = np.random.default_rng([key, first])
                kept.offer(first // size, log_w.reshape(-1, min(size, len(log_w))), delta, rng)

        log_w, variances = self._sweep(times, groups * size, size, tolerance, caps, start, collect)
        return Batch(log_w.reshape(groups, size), variances, self._states(kept.states))

    def advance(self, times: Array, states: Array) -> Array:
        """Where Markov chains from these states end, a row a chain. Their number is a multiple of WIDTH."""
        ends = np.empty(states.shape, self.precision(ROUGHLY, 1)[0])

        def collect(first: int, log_w: Array, delta: Array) -> None:
            ends[first : first + len(log_w)] = delta.T

        self._sweep(times, len(states), WIDTH, ROUGHLY, None, states, collect)
        return self._states(ends)

    def _states(self, delta: Array) -> Array:
        delta += self.path.centre.astype(delta.dtype)
        return delta if self.path.order is ... else delta.take(np.argsort(self.path.order), axis=-1)

    def _sweep(
        self,
        times: Array,
        total: int,
        size: int,
        tolerance: float,
        caps: Array | None,
        start: Array | None,
        collect: Callable[[int, Array, Array], None],
    ) -> tuple[Array, Array]:
        p, path, rng = self.problem.p, self.path, self.job.rng
        dtype, rough, _ = self.precision(tolerance, len(times) - 1)
        blocks, swaps = self._matrices(dtype)
        caps = np.full(p, np.nan) if caps is None else caps
        width = _chunk_width(p, total)
        # Distinct frequencies make any two coordinates' uniforms nearly orthogonal across a group.
        count = size // 4 if path.antithetic else size // 2
        steps = (2 * rng.permutation(count) + 1) / (4 * count)
        key, stop = rng.integers(2**64, dtype=np.uint64), np.zeros(1, bool)
        log_w = np.full(total, path.constant)

        def chunk(first: int) -> Array:
            own = log_w[first : first + width]
            delta = aligned_zeros(p, len(own), dtype)
            if start is not None:
                delta[:] = (start[first : first + width, path.order] - path.centre).T
            chains, prior = (
                Chains(key, first, size, steps, rough, caps, stop),
                self._workspace(),
            )
            variances = anneal(prior, blocks, self._table, times, swaps, path.moves.jumps(), chains, delta, own)
            collect(first, own, delta)
            return variances

        with _blas().limit(limits=1), ThreadPoolExecutor(self.job.threads, initializer=progress.handed_on()) as pool:
            try:
                variances = np.mean(list(pool.map(chunk, range(0, total, width))), axis=0)
            finally:
                stop[0] = True  # so that Ctrl-C need not wait for a chunk
        self.budget -= total * (len(times) - 1)
        return log_w, variances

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


def _log_masses(spike: float, shifts: Array) -> float:
    """Summed over the coordinates' priors, once the kernel has shifted a spike of this weight."""
    return float(np.log1p(spike * np.expm1(-shifts)).sum())


def _chunk_width(p: int, total: int) -> int:
    """Chains a chunk: enough to pay for a call and a matrix product, few enough for memory and for two threads."""
    return max(2 ** int(np.log2(min(np.clip(2**14 / p, 256, 2048), 2**22 / p, total / 2))), WIDTH)


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()
