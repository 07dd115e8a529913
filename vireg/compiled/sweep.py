"""The samplers' one kernel: sweeps that raise a coupling tM from t to t′, one coordinate at a time.

The state is δ = β − u, a p × chains array. For i = 1…p, with β_i integrated out:

    below = Σ_{j<i} M_ij δ_j     above = Σ_{j>i} M_ij δ_j     f = −t (below + above)     f′ = f − (t′ − t) below
    log w += c(θ_i(t′) + f′, d_i(t′)) − c(θ_i(t) + f, d_i(t)) − u_i (f′ − f) − r_i below²
    β_i ~ π tilted by (θ_i(t′) + f′, d_i(t′))

where θ and d are linear in t, and a boost to the log weights of π's rare parts fades as t rises. At t = 0 the second c
is a constant, which is left out, and no earlier state is read. For each block of coordinates, two matrix products give
the sums over all other blocks. When t falls, `below` and `above` change places, so that every law on the way is proper.
"""

from typing import Any

import numpy as np

from vireg.compiled import BLOCK, inlined, kernel, routine
from vireg.compiled.chains import Chains, choose, inherit, uniforms
from vireg.compiled.lanes import WIDTH, Values, double, like, load, store
from vireg.compiled.moves import Jumps, Swaps, joint_sum, jump, jump_steps, lift, raise_jointly, swap
from vireg.compiled.sites import site

Table = Any


@routine
def _update(
    prior: Any,
    path: Table,
    i: int,
    t0: float,
    own: float,
    t1: float,
    chains: Chains,
    step: int,
    sums: Table,
    log_w: Table,
) -> None:
    """Weigh and redraw coordinate i.

    `sums` comes with two rows, the sum whose couplings move from t0 to t1 and the other, and leaves with δ_i in the
    first. The coordinate's own terms stand at the time `own`, which is t0 unless they were raised jointly.
    """
    centre, theta, d, rise, stiffening, r = path[i, 0], path[i, 1], path[i, 2], path[i, 3], path[i, 4], path[i, 5]
    lift0, lift1 = lift(t0), lift(t1)
    for s in range(0, log_w.size, WIDTH):
        moving, u = load(sums, s), uniforms(chains, step, s)
        settled = min(t0, t1) * load(sums, log_w.size + s)
        after = theta + t1 * (rise - moving) - settled
        c, b = site(prior, i, lift1, after, d + t1 * stiffening, u, True, chains.rough)
        if t0 != t1:
            if t0 != 0:
                before = theta + own * rise - t0 * moving - settled
                c -= site(prior, i, lift0, before, d + own * stiffening, u, False, chains.rough)[0]
            store(log_w, s, load(log_w, s) + (c + moving * (centre * (t1 - t0) - r * moving)))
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


@kernel
def anneal(
    prior: Any,
    blocks: Any,
    path: Table,
    times: Table,
    swaps: Swaps | None,
    jumps: Jumps | None,
    chains: Chains,
    delta: Table,
    log_w: Table,
) -> Table:
    """Sweep through `times`, in place. Returns the variance, across chains, of each sweep's gain in log weight.

    `blocks` is a coupling's `Blocks`. A row of `path` is u, θ(0), d(0), θ(1) − θ(0), d(1) − d(0) and r.
    """
    panels, left, right, starts, columns, values = blocks
    (p, width), rank = delta.shape, left.shape[1]
    below, above = np.zeros((BLOCK, width), delta.dtype), np.zeros((BLOCK, width), delta.dtype)
    before, after = np.zeros((rank, width), delta.dtype), np.zeros((rank, width), delta.dtype)
    change, sums = np.zeros((rank, width), delta.dtype), np.zeros((4, width))
    parents, variances, step = np.zeros(width, np.int64), np.zeros(times.size - 1), 0
    for sweep in range(times.size - 1):
        t0, t1 = times[sweep], times[sweep + 1]
        if rank and t0 != 0:
            np.dot(right.T, delta, after)
        _add(before, before, -1.0)
        for s in range(width):
            sums[2, s] = sums[3, s] = log_w[s]  # at the start of the sweep, and of the stage
        first, second = (0, width) if t0 <= t1 else (width, 0)  # the places in `sums` of below and above
        jointly, joint = t0 != t1 and min(t0, t1) > 0, 0  # whether to raise the joint columns so, and the next of them
        if jumps is not None and jointly:
            raise_jointly(jumps, path, t1 - t0, delta, log_w)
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
                    store(
                        sums, first + s, double(_gather(values, columns, starts[i], middle, delta, s, load(below, at)))
                    )
                    store(sums, second + s, double(_gather(values, columns, middle, last, delta, s, load(above, at))))
                own = t0
                if jumps is not None and jointly and joint < jumps.joint.size and jumps.joint[joint] == i:
                    _count_as_raised(jumps, joint, t0, t1, delta, sums)
                    own, joint = t1, joint + 1
                _update(prior, path, i, t0, own, t1, chains, step + i, sums, log_w)
                for s in range(0, width, WIDTH):
                    store(delta, i * width + s, load(sums, s))
                if i == p - 1:
                    variances[sweep] = _variance_of_gain(log_w, sums)
                if chains.caps[i] == chains.caps[i]:
                    for s in range(width):
                        log_w[s] = min(log_w[s], sums[3, s] + chains.caps[i])
                    if (t1 != 1 or i < p - 1) and choose(log_w, chains, step + i, sums[0], parents):
                        inherit(delta, i + 1, parents, sums[0])
                        inherit(below, z - a, parents, sums[0])
                        inherit(before, rank, parents, sums[0])
                    for s in range(width):
                        sums[3, s] = log_w[s]
            if rank:
                _add(before, np.dot(right[a:z].T, delta[a:z], change), 1.0)
        step += p
        if swaps is not None:  # numba compiles only the moves that are given
            swap(prior, swaps, path, t1, chains, step, delta)
            step += p
        if jumps is not None:
            jump(prior, jumps, t1, chains, step, delta)
            step += jump_steps(jumps.members.size, jumps.starts.size)
    return variances


@routine
def _count_as_raised(jumps: Jumps, a: int, t0: float, t1: float, delta: Table, sums: Table) -> None:
    """Move a joint column's couplings to the others out of the sum that is still to be raised."""
    width = delta.shape[1]
    for s in range(0, width, WIDTH):
        below, above = joint_sum(jumps, a, 0, a, delta, s), joint_sum(jumps, a, a + 1, jumps.joint.size, delta, s)
        moving, settled = (below, above) if t0 < t1 else (above, below)
        store(sums, s, load(sums, s) - moving)
        store(sums, width + s, load(sums, width + s) - settled + t1 / min(t0, t1) * (below + above))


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
def tilted(prior: Any, theta: Table, d: Table, u: Table, out: Table) -> None:
    """Fill `out` with c, or with draws if there are uniforms `u`.

    The arrays are flat, with equally many numbers for each d in turn and 32 spare.
    """
    count = (theta.size - WIDTH) // d.size
    draw = u.size > 0
    for i in range(d.size):
        for k in range(i * count, (i + 1) * count, WIDTH):  # what runs over is overwritten by the next coordinate
            c, b = site(prior, i, 0.0, load(theta, k), d[i], load(u if draw else theta, k), draw, False)
            store(out, k, b if draw else c)
