"""One Metropolis sweep under a tempered logistic likelihood, for chains in blocks of 32.

Row i contributes t·ℓ_i(η) + (1 − t)(b_i η − w_i η²/2). Coordinate j is proposed from its prior, tilted by the parabola
that has that sum's slope at the present state and a given curvature. A block in which no chain proposes a change, as
is usual under a spike, costs one product. Each sweep starts with a stretch of the whole state, since that is the
direction in which a likelihood near separation is flat.
"""

from typing import Any, NamedTuple

from vireg.compiled import inlined, kernel, routine
from vireg.compiled.lanes import WIDTH, Values, double, like, load, single, some, store, where
from vireg.compiled.sites import site
from vireg.compiled.special import exp, log

Table = Any
ETA, VALUE, SLOPE, PROPOSED = 0, 1, 2, 3  # the planes of the scratch space; a proposal has the same three


class Rows(NamedTuple):
    """In single precision."""

    y: Table
    b: Table
    w: Table
    offset: Table  # η where all the coordinates are 0
    columns: Table  # a row for each coordinate, of length 1


class Coordinates(NamedTuple):
    p: int  # those after the first p have a flat prior
    lengths: Table  # of the columns
    curvatures: Table
    stretches: Table  # for each chain, a factor by which to multiply all its coordinates
    hurdles: Table  # and the gain from which that is accepted


@kernel
def sweep(
    prior: Any, rows: Rows, coordinates: Coordinates, t: float, noise: Table, states: Table, eta: Table, terms: Table,
    work: Table,
) -> None:  # fmt: skip
    """Put Σ (ℓ − site) in `terms`, and move `states` (blocks × coordinates × 32) and `eta` (blocks × n × 32).

    `noise` has a plane for the proposals, uniform or for a flat coordinate normal, and one of log uniforms.
    """
    count, n = states.shape[1], eta.shape[1]
    for block in range(len(states)):
        store(terms, block * WIDTH, _enter(rows, t, eta[block], work))
        factor, hurdle = load(coordinates.stretches, block * WIDTH), load(coordinates.hurdles, block * WIDTH)
        _stretch(rows, t, factor, hurdle, states[block], work)
        for j in range(count):
            at = (block * count + j) * WIDTH
            old, d, length = load(states, at), coordinates.curvatures[j], coordinates.lengths[j]
            theta = length * _slope(rows.columns[j], work) + d * old
            if j < coordinates.p:
                c, new = _site(prior, j, theta, d, load(noise, at), True)
            else:
                c, new = theta * theta / (2 * d), theta / d + load(noise, at) * d**-0.5
            if not some(abs(new - old) > 0.0):
                continue
            gain, slope = _propose(rows, t, rows.columns[j], single((new - old) * length), work)
            back = length * slope + d * new
            reverse = _site(prior, j, back, d, back, False)[0] if j < coordinates.p else back * back / (2 * d)
            gain += (old * (back - d * old / 2) - reverse) - (new * (theta - d * new / 2) - c)
            accepted = load(noise, states.size + at) < gain
            store(states, at, where(accepted, new, old))
            _accept(accepted, n, work)
        for k in range(0, n * WIDTH, WIDTH):
            store(eta, block * n * WIDTH + k, load(work, k))


@routine
def _site(prior: Any, j: int, theta: Values, d: float, u: Values, draw: bool) -> Any:
    return site(prior, j, 0.0, theta, d, u, draw, d < 0)


@inlined
def _accept(accepted: Values, n: int, work: Table) -> None:
    for k in range(0, PROPOSED * n * WIDTH, WIDTH):
        store(work, k, where(accepted, load(work, PROPOSED * n * WIDTH + k), load(work, k)))


@inlined
def _stretch(rows: Rows, t: float, factor: Values, hurdle: Values, states: Table, work: Table) -> None:
    n, gain = len(rows.y), like(single(factor), 0.0)
    for i in range(n):
        eta = rows.offset[i] + single(factor) * (load(work, i * WIDTH) - rows.offset[i])
        gain += _row(rows, t, i, eta, work, PROPOSED)[0] - load(work, (VALUE * n + i) * WIDTH)
    accepted = double(gain) > hurdle
    _accept(accepted, n, work)
    for k in range(0, states.size, WIDTH):
        store(states, k, load(states, k) * where(accepted, factor, 1.0))


@inlined
def _row(rows: Rows, t: float, i: int, eta: Values, work: Table, plane: int) -> Any:
    """Puts η and the row's tempered value and slope in the scratch space. Returns the last two, and ℓ less the site."""
    small = exp(-abs(eta))
    chance = where(eta > 0.0, 1.0, small) / (1.0 + small)
    parabola, parabola_slope = eta * (rows.b[i] - eta * (rows.w[i] * 0.5)), rows.b[i] - eta * rows.w[i]
    term = eta * rows.y[i] - max(eta, 0.0) - log(1.0 + small) - parabola
    value, slope = parabola + t * term, parabola_slope + t * (rows.y[i] - chance - parabola_slope)
    n = len(rows.y)
    store(work, ((plane + ETA) * n + i) * WIDTH, eta)
    store(work, ((plane + VALUE) * n + i) * WIDTH, value)
    store(work, ((plane + SLOPE) * n + i) * WIDTH, slope)
    return value, slope, term


@inlined
def _enter(rows: Rows, t: float, eta: Table, work: Table) -> Values:
    term = like(double(load(eta, 0)), 0.0)
    for i in range(len(rows.y)):
        term += double(_row(rows, t, i, load(eta, i * WIDTH), work, 0)[2])
    return term


@inlined
def _slope(column: Table, work: Table) -> Values:
    slope = like(load(work, 0), 0.0)
    for i in range(len(column)):
        slope += load(work, (SLOPE * len(column) + i) * WIDTH) * column[i]
    return double(slope)


@inlined
def _propose(rows: Rows, t: float, column: Table, step: Values, work: Table) -> Any:
    """The gain from a step along a column, and the slope there."""
    gain = slope = like(step, 0.0)
    for i in range(len(column)):
        value, own, _ = _row(rows, t, i, load(work, i * WIDTH) + step * column[i], work, PROPOSED)
        gain += value - load(work, (VALUE * len(column) + i) * WIDTH)
        slope += own * column[i]
    return double(gain), double(slope)
