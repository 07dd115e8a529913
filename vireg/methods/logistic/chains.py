"""Markov chains on the way from the sites' posterior to the logistic one, along sites^(1 − t) · likelihood^t."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from vireg import progress
from vireg.compiled.lanes import WIDTH
from vireg.compiled.logistic import PROPOSED, Coordinates, Rows, sweep
from vireg.methods.logistic.fits import Fit
from vireg.methods.logistic.states import States
from vireg.methods.sampling.tilted import aligned_zeros, workspace
from vireg.methods.search.surrogate import TwoScales
from vireg.model.arrays import Array

# What a proposal takes the likelihood's curvature for, in shares of the sites'. It is flatter than they in its tails.
CURVATURES = (1.0, 1.0, 1 / 2, 1 / 5, 1 / 30, 1 / 500)
STRETCHES = (1.5, 0.4)  # sds of the log of a stretch, times the root of the number of coordinates that it moves
CHUNK, MOST_BLOCKS = 2**20, 32  # numbers, and blocks of chains, that one call moves
LOOK, MOVE, STEP = 0.04, 0.45, 60.0  # nanoseconds for one chain: a row's slope, a row's proposal, and a coordinate


class Chains:
    def __init__(self, fit: Fit, rng: np.random.Generator, threads: int) -> None:
        self.model, self.rng, self.threads = fit.model, rng, threads
        linear, sites, flat = fit.linear, fit.model.sites, fit.model.flat
        columns = fit.model.columns()
        lengths = np.linalg.norm(columns, axis=1)
        columns /= np.where(lengths > 0, lengths, 1)[:, None]
        parts = fit.model.rows.y, sites.b, sites.w, fit.model.offset, columns
        self._rows = Rows(*(part.astype(np.float32) for part in parts))
        self._lengths, self._curvatures, self._linear = lengths, np.append(linear.d, [1] * flat), linear
        self._prior = linear.prior.resolved(np.outer([min(CURVATURES), 1], linear.d), 2 * fit.optimum.theta)
        moving = 1 - linear.tilt(fit.optimum.theta, linear.d).zero ** (2 * WIDTH)
        n = len(sites.w)
        self.sweep_time = float(len(columns) * (STEP + LOOK * n) + MOVE * n * (moving.sum() + flat + 2))

    def schedule(self, sweeps: int) -> Array:
        """Half the sweeps crowd to both ends, where one law's tails fall away from the other's. The rest are even in
        the log of the precision that the sites still add to the prior's, since at a separation nothing replaces it.
        """
        d = self._linear.d
        narrowing = max(TwoScales.of(self._linear.prior, float(d.mean()) or 1.0).wide * d.max(), 1.0)
        t = (1 - np.cos(angles := np.linspace(0, np.pi, 4096))) / 2
        covered = angles / np.pi + 1 - np.log1p((1 - t) * narrowing) / np.log1p(narrowing)
        return np.interp(np.linspace(0, 2, sweeps + 1), covered, t)

    def run(self, times: Array, states: States) -> tuple[Array, States]:
        """The log weights of annealing along these times, and the final states. Their number is a multiple of 32."""
        count, size = len(states.beta), sum(self._rows.columns.shape)
        width = WIDTH * int(np.clip(min(CHUNK / size, count / 2) // WIDTH, 1, MOST_BLOCKS))
        chunks = [states.take(slice(first, first + width)) for first in range(0, count, width)]
        with ThreadPoolExecutor(self.threads, initializer=progress.handed_on()) as pool:
            log_w, ends = zip(
                *pool.map(self._run, [times] * len(chunks), chunks, self.rng.spawn(len(chunks))), strict=True
            )
        return np.concatenate(log_w), States.joined(ends)

    def _run(self, times: Array, states: States, rng: np.random.Generator) -> tuple[Array, States]:
        model, (count, p) = self.model, states.beta.shape
        own = _in_blocks(np.hstack([states.beta, model.u(*states)]), np.float64)
        eta, prior = (
            _in_blocks(states.eta(model.rows), np.float32),
            workspace(self._prior, self._linear.shifts),
        )
        work = aligned_zeros(2 * PROPOSED * eta.shape[1], WIDTH, np.float32)
        log_w, terms, noise = np.zeros(count), np.empty(count), np.empty((2, *own.shape))
        for t, step in zip(times[1:], np.diff(times), strict=True):
            rng.random(out=noise[0])
            noise[0, :, p:] = rng.standard_normal(own[:, p:].shape)
            np.negative(rng.standard_exponential(out=noise[1]), out=noise[1])
            curvatures = self._curvatures * (1 - t + t * rng.choice(CURVATURES, own.shape[1]))
            coordinates = Coordinates(p, self._lengths, curvatures, *self._stretches(own, rng))
            sweep(prior, self._rows, coordinates, t, noise, own, eta, terms, work)
            log_w += step * (terms - model.sites.a.sum())
        beta, u = np.hsplit(own.swapaxes(1, 2).reshape(count, -1), [p])
        return log_w, States(beta, model.alpha(beta, u))

    def _stretches(self, states: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """A factor for each chain, and the gain in likelihood that would pay for it. Zeros stay as they are."""
        prior, p = self._linear.prior, self._linear.p
        blocks, columns, lanes = np.nonzero(states[:, :p])
        chains, b, count = blocks * WIDTH + lanes, states[blocks, columns, lanes], len(states) * WIDTH
        moved = np.bincount(chains, minlength=count) + self.model.flat
        logs = rng.standard_normal(count) * rng.choice(STRETCHES, count) / np.sqrt(np.maximum(moved, 1))
        with np.errstate(invalid="ignore"):  # NaN, where the prior has no density, refuses the stretch
            loss = np.bincount(chains, prior.log_density(b) - prior.log_density(b * np.exp(logs)[chains]), count)
        return np.exp(logs), loss - moved * logs - rng.standard_exponential(count)


def _in_blocks(table: Array, dtype: type) -> Array:
    return np.ascontiguousarray(table.reshape(-1, WIDTH, table.shape[1]).swapaxes(1, 2), dtype)
