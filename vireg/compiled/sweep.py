"""The samplers' one kernel: sweeps that raise a coupling tM from t to t′, one coordinate at a time.

The state is δ = β − u, a p × chains array. For i = 1…p, with β_i integrated out:

    below = Σ_{j<i} M_ij δ_j     above = Σ_{j>i} M_ij δ_j     f = −t (below + above)     f′ = f − (t′ − t) below
    log w += c(θ_i(t′) + f′, d_i(t′)) − c(θ_i(t) + f, d_i(t)) − u_i (f′ − f) − r_i below²
    β_i ~ π tilted by (θ_i(t′) + f′, d_i(t′))

where θ and d are linear in t, and a boost to the log weights of π's rare parts fades as t rises. At t = 0 the second c
is a constant, which is left out, and no earlier state is read. For each block of coordinates, two matrix products give
the sums over all other blocks.

Chains come in groups. Within a group the uniform numbers of a step are a shifted lattice, folded at ½; each chain on
its own still sees independent uniforms, so weights stay unbiased, and groups are independent of each other.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from vireg.compiled import BLOCK, inlined, kernel, routine
from vireg.compiled.lanes import WIDTH, Values, double, floor, like, load, some, store, total, where
from vireg.compiled.sites import site
from vireg.compiled.special import exp, log

LANE = np.arange(float(WIDTH))
Table = Any


class Chains(NamedTuple):
    """Which chains a call runs, and how."""

    key: Any  # uint64: names the random stream
    first: int  # the index of the first chain in that stream
    group: int  # chains a group: a power of two, 32 or more
    steps: Table  # the lattice's increments, a power of two of them, taken in turn
    rough: bool  # whether c may be computed in single precision
    resample_every: int  # coordinates between chances to resample, or 0 for none
    stop: Table  # set its one element to end the call early


class Swaps(NamedTuple):
    """Partners for exchanging two coefficients, as sparse rows. They need u = 0 and θ(t), d(t) in proportion to t."""

    precision: Table  # J
    starts: Table
    partners: Table


@inlined
def _random(key: Any, step: int, index: int) -> float:
    """A uniform number for each step and index, by SplitMix64's mixing function."""
    z = key + np.uint64(step) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(index) * np.uint64(0xD1B54A32D192ED03)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@inlined
def _uniforms(chains: Chains, step: int, s: int) -> Values:
    place = (chains.first + s) & (chains.group - 1)
    shift = _random(chains.key, step, chains.first + s - place)
    x = (load(LANE, 0) + place) * chains.steps[step & (chains.steps.size - 1)] + shift
    return abs(2 * (x - floor(x)) - 1)


@routine
def _update(
    prior: Any, path: Table, i: int, t0: float, t1: float, chains: Chains, step: int, sums: Table, log_w: Table
) -> None:
    """Weigh and redraw coordinate i. `sums` comes with the rows below and above, and leaves with δ_i in the first."""
    centre, theta, d, rise, stiffening, r = path[i, 0], path[i, 1], path[i, 2], path[i, 3], path[i, 4], path[i, 5]
    lift0, lift1 = 1 - t0**3, 1 - t1**3  # late, so that a boosted mode is not pruned before the data can favour it
    for s in range(0, log_w.size, WIDTH):
        below, u = load(sums, s), _uniforms(chains, step, s)
        field = -t0 * (below + load(sums, log_w.size + s))
        raised = field - (t1 - t0) * below
        c, b = site(prior, lift1, theta + t1 * rise + raised, d + t1 * stiffening, u, True, chains.rough)
        if t0 != 0:
            c -= site(prior, lift0, theta + t0 * rise + field, d + t0 * stiffening, u, False, chains.rough)[0]
        store(log_w, s, load(log_w, s) + (c + below * (centre * (t1 - t0) - r * below)))
        store(sums, s, b - centre)


@inlined
def _gather(values: Table, columns: Table, first: int, last: int, delta: Table, s: int, start: Values) -> Values:
    """start + Σ values_k δ[columns_k], in two interleaved sums so that neither waits for the other."""
    other, width = like(start, 0), delta.shape[1]
    for k in range(first, last - 1, 2):
        start += values[k] * load(delta, columns[k] * width + s)
        other += values[k + 1] * load(delta, columns[k + 1] * width + s)
    if (last - first) & 1:
        start += values[last - 1] * load(delta, columns[last - 1] * width + s)
    return start + other


@routine
def _choose(log_w: Table, chains: Chains, step: int, weights: Table, parents: Table) -> bool:
    """Systematic resampling in each group whose effective size is under half. Returns whether any was resampled."""
    size, changed = min(chains.group, log_w.size), False
    for first in range(0, log_w.size, size):
        top, mass, square = log_w[first], 0.0, 0.0
        for s in range(first, first + size):
            top, parents[s] = max(top, log_w[s]), s
        for s in range(first, first + size, WIDTH):
            w = exp(load(log_w, s) - top)
            store(weights, s, w)
            mass, square = mass + total(w), square + total(w * w)
        if mass * mass < size / 2 * square:
            changed, parent, level = True, first, top + math.log(mass / size)
            ahead = weights[first] - _random(~chains.key, step, chains.first + first) * mass / size
            for s in range(first, first + size):
                while ahead <= 0 and parent < first + size - 1:
                    parent += 1
                    ahead += weights[parent]
                parents[s], log_w[s], ahead = parent, level, ahead - mass / size
    return changed


@routine
def _inherit(state: Table, rows: int, parents: Table, spare: Table) -> None:
    for i in range(rows):
        for s in range(parents.size):
            spare[s] = state[i, parents[s]]
        for s in range(parents.size):
            state[i, s] = spare[s]


@routine
def _swap(swaps: Swaps, path: Table, t: float, chains: Chains, step: int, beta: Table) -> None:
    """Metropolis moves (β_i, β_j) → ±(β_j, β_i), which carry an effect between correlated columns in one step."""
    (p, width), precision = beta.shape, swaps.precision
    for i in range(swaps.starts.size - 1):
        count = swaps.starts[i + 1] - swaps.starts[i]
        if count:
            for s in range(0, width, WIDTH):
                j = swaps.partners[swaps.starts[i] + int(count * _random(~chains.key, step + i, chains.first + s))]
                sign = 1.0 if precision[i, j] > 0 else -1.0
                own, other = load(beta, i * width + s), load(beta, j * width + s)
                move = sign * other - own
                if some(abs(move) > 0):
                    field = like(own, path[i, 3] - sign * path[j, 3])
                    for k in range(p):
                        field -= (precision[i, k] - sign * precision[j, k]) * load(beta, k * width + s)
                    bend = precision[i, i] + precision[j, j] - 2 * abs(precision[i, j])
                    accepted = log(_uniforms(chains, step + i, s)) < double(t * move * (field - bend / 2 * move))
                    store(beta, i * width + s, where(accepted, sign * other, own))
                    store(beta, j * width + s, where(accepted, sign * own, other))


@kernel
def anneal(
    prior: Any, blocks: Any, path: Table, times: Table, swaps: Swaps, chains: Chains, delta: Table, log_w: Table
) -> Table:
    """Sweep through `times`, in place. Returns the variance, across chains, of each sweep's gain in log weight.

    `blocks` is a coupling's `Blocks`. A row of `path` is u, θ(0), d(0), θ(1) − θ(0), d(1) − d(0) and r.
    """
    panels, left, right, starts, columns, values = blocks
    (p, width), rank = delta.shape, left.shape[1]
    below, above = np.zeros((BLOCK, width), delta.dtype), np.zeros((BLOCK, width), delta.dtype)
    before, after = np.zeros((rank, width), delta.dtype), np.zeros((rank, width), delta.dtype)
    change, sums = np.zeros((rank, width), delta.dtype), np.zeros((3, width))
    parents, variances = np.zeros(width, np.int64), np.zeros(times.size - 1)
    for sweep in range(times.size - 1):
        t0, t1, step = times[sweep], times[sweep + 1], sweep * (p + swaps.starts.size - 1)
        if rank and t0 != 0:
            np.dot(right.T, delta, after)
        _add(before, before, -1.0)
        for s in range(width):
            sums[2, s] = log_w[s]
        for a in range(0, p, BLOCK):
            if chains.stop[0]:
                return variances
            z = min(a + BLOCK, p)
            if panels.size:
                middle = a * (p - BLOCK) + (z - a) * a
                np.dot(panels[a * (p - BLOCK) : middle].reshape(z - a, a), delta[:a], below[: z - a])
                if t0 != 0:
                    np.dot(panels[middle : middle + (z - a) * (p - z)].reshape(z - a, p - z), delta[z:], above[: z - a])
            elif rank:
                np.dot(left[a:z], before, below[: z - a])
                if t0 != 0:
                    _add(after, np.dot(right[a:z].T, delta[a:z], change), -1.0)
                    np.dot(left[a:z], after, above[: z - a])
            for i in range(a, z):
                middle = starts[i]
                while middle < starts[i + 1] and columns[middle] < i:
                    middle += 1
                last = starts[i + 1] if t0 != 0 else middle
                for s in range(0, width, WIDTH):
                    at = (i - a) * width + s
                    store(sums, s, double(_gather(values, columns, starts[i], middle, delta, s, load(below, at))))
                    store(sums, width + s, double(_gather(values, columns, middle, last, delta, s, load(above, at))))
                _update(prior, path, i, t0, t1, chains, step + i, sums, log_w)
                for s in range(0, width, WIDTH):
                    store(delta, i * width + s, load(sums, s))
                if i == p - 1:
                    variances[sweep] = _variance_of_gain(log_w, sums)
                due = chains.resample_every and (i + 1) % chains.resample_every == 0
                if due and (t1 != 1 or i < p - 1) and _choose(log_w, chains, step + i, sums[0], parents):
                    _inherit(delta, i + 1, parents, sums[0])
                    _inherit(below, z - a, parents, sums[0])
            if rank:
                _add(before, np.dot(right[a:z].T, delta[a:z], change), 1.0)
        _swap(swaps, path, t1, chains, step + p, delta)
    return variances


@inlined
def _add(target: Table, source: Table, sign: float) -> None:
    for k in range(0, target.size, WIDTH):
        store(target, k, load(target, k) + sign * load(source, k))


@routine
def _variance_of_gain(log_w: Table, sums: Table) -> float:
    first, mean, square = log_w[0] - sums[2, 0], 0.0, 0.0
    for s in range(log_w.size):
        gain = log_w[s] - sums[2, s] - first
        mean, square = mean + gain / log_w.size, square + gain * gain / log_w.size
    return square - mean * mean


@kernel
def tilted_draws(prior: Any, theta: Table, d: Table, u: Table, b: Table) -> None:
    """Turn uniforms into draws `b`. The arrays are flat, with equally many numbers for each d in turn and 32 spare."""
    count = (u.size - WIDTH) // d.size
    draw, rough = count > 0, count < 0  # not literals, for which `site` would be compiled once more
    for i in range(d.size):
        for k in range(i * count, (i + 1) * count, WIDTH):  # what runs over is overwritten by the next coordinate
            store(b, k, site(prior, 0.0, load(theta, k), d[i], load(u, k), draw, rough)[1])
