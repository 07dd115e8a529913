"""A chain on supports at fixed hyperparameters, which records paths by which the beam could reach its draws."""

import math
from typing import NamedTuple

from vireg.compiled import kernel, routine
from vireg.compiled.supports import NEVER, Array, Columns, uniform
from vireg.compiled.walk import FIT, RIDGE, SIZE, VOLUME, Noise, Tableau, exchange, is_interrupted, rebuild, step

REFRESH = 256  # steps between rebuilds, which stop rounding from building up


class Paths(NamedTuple):
    """Recorded supports, a row each, in an order in which the beam could have built them."""

    members: Array
    log_w: Array  # of the first 1, 2, … members
    log_parents: Array  # log Σ w(parent)/w, for the same
    sizes: Array


@routine
def _trace(columns: Columns, state: Tableau, paths: Paths, row: int, scratch: Array, stream: Array) -> None:
    """Drop the members one at a time, each parent with a chance in proportion to its weight."""
    size, ridge = int(state.numbers[SIZE]), state.numbers[RIDGE]
    mean, loss = size, size + 1  # rows of `scratch`, under the covariance
    log_w, paths.sizes[row] = state.numbers[VOLUME] + state.numbers[FIT] / 2, size
    for a in range(size):
        paths.members[row, a], scratch[mean, a] = state.members[a], state.r[state.members[a]]
        for b in range(size):
            scratch[a, b] = -state.table[a, state.members[b]]
    for last in range(size - 1, -1, -1):
        top, whole, out = NEVER, 0.0, 0
        for a in range(last + 1):
            term = 0.5 * (math.log(ridge * scratch[a, a]) + scratch[mean, a] ** 2 / scratch[a, a])
            scratch[loss, a] = -columns.log_odds[paths.members[row, a]] - term
            top = max(top, scratch[loss, a])
        for a in range(last + 1):
            chance = math.exp(scratch[loss, a] - top)
            whole += chance
            if uniform(stream) * whole < chance:
                out = a
        paths.log_w[row, last], paths.log_parents[row, last] = log_w, top + math.log(whole)
        log_w += scratch[loss, out]
        paths.members[row, out], paths.members[row, last] = paths.members[row, last], paths.members[row, out]
        for a in range(size + 1):
            scratch[a, out], scratch[a, last] = scratch[a, last], scratch[a, out]
        for b in range(last + 1):
            scratch[out, b], scratch[last, b] = scratch[last, b], scratch[out, b]
        for b in range(last):
            slope = scratch[last, b] / scratch[last, last]
            scratch[mean, b] -= slope * scratch[mean, last]
            for a in range(last):
                scratch[b, a] -= slope * scratch[last, a]


@kernel
def wander(
    columns: Columns,
    state: Tableau,
    ridge: float,
    by_size: Array,
    moves: Array,
    stream: Array,
    done: int,
    spacing: int,
    paths: Paths,
    scratch: Array,
) -> int:
    """Continue a chain that has taken `done` steps, and fill a row of `paths` at every `spacing`-th.

    Returns the steps taken in all. It stops early when the members need a row that is not formed, or more room.
    """
    noise, begun = Noise(0.0, 1.0), done
    while done < spacing * len(paths.sizes):
        if (done - begun) % REFRESH == 0:
            rebuild(columns, state, int(state.numbers[SIZE]), ridge)
        if done % spacing == 0:
            _trace(columns, state, paths, done // spacing, scratch, stream)
        exchange(columns, state, noise, by_size, moves, stream)
        waiting = step(columns, state, noise, by_size, stream)
        done += 1
        if is_interrupted(state, waiting):
            break
    return done
