"""The moments of a tilted prior, and mean field's coordinate ascent on them.

A prior arrives as three tables. `atoms` has the rows value and log weight. `pieces` has a row (low, high, log height,
slope, curvature, scale, first, count) for each density exp(log height + slope·b − curvature·b²/2) on [low, high]. A
piece with a count is instead the sum of so many centred normals, the widest first. `normals` has their precisions and
log masses as two rows, from the column `first` on, and padded to whole lanes.

Closed forms for a piece's variance cancel to nothing at d = 0 and in the tails. Gauss–Legendre nodes on the window
that holds the tilted mass do not, and 32 of them cost one exponential over lanes.
"""

import math
from typing import Any

from vireg.compiled import inlined, kernel, routine
from vireg.compiled.lanes import WIDTH, Values, largest, like, load, total
from vireg.compiled.special import exp, log
from vireg.compiled.windows import DEPTH, NODES, WEIGHTS, window

Table = Any
_window = inlined(window)


@inlined
def tilted_normals(normals: Table, first: int, j: int, d: float) -> tuple[Values, Values, Values]:
    """For 32 normals from the jth: log masses at θ = 0, and variances over the widest's, as they are and less 1."""
    precision, least = load(normals, j), normals[0, first]
    variance = 1 / (d + precision)
    log_mass = load(normals, normals.shape[1] + j) + 0.5 * log(precision * variance)
    return log_mass, (d + least) * variance, (least - precision) * variance


@routine
def _mixture(normals: Table, first: int, count: int, theta: float, d: float) -> tuple[float, float, float, float]:
    """As `_piece`. Each lane merges its own normals, and then the lanes are merged."""
    widest = 1 / (d + normals[0, first])
    pull = theta * theta * widest / 2
    zero = like(load(normals, first), 0)
    top, mass = zero - 1e300, zero
    ratios, ratio_squares, shortfalls, shortfall_squares = zero, zero, zero, zero
    for j in range(first, first + count, WIDTH):
        log_mass, ratio, shortfall = tilted_normals(normals, first, j, d)
        height = log_mass + pull * shortfall
        higher = max(top, height)
        shrink, weight = exp(top - higher), exp(height - higher)
        top, mass = higher, mass * shrink + weight
        ratios, shortfalls = ratios * shrink + weight * ratio, shortfalls * shrink + weight * shortfall
        ratio_squares = ratio_squares * shrink + weight * ratio * ratio
        shortfall_squares = shortfall_squares * shrink + weight * shortfall * shortfall
    highest = largest(top)
    shrink = exp(top - highest)
    whole = total(mass * shrink)
    mean = total(ratios * shrink) / whole
    if mean < 0.5:  # the two have one variance, and the smaller cancels less
        spread = total(ratio_squares * shrink) / whole - mean**2
    else:
        spread = total(shortfall_squares * shrink) / whole - (total(shortfalls * shrink) / whole) ** 2
    return pull + highest, whole, theta * widest * mean, widest * (mean + 2 * pull * max(spread, 0.0))


@inlined
def _piece(pieces: Table, normals: Table, k: int, theta: float, d: float) -> tuple[float, float, float, float]:
    """The tilted piece's mass as exp(first value) × second value, its mean and its variance."""
    if pieces[k, 7]:
        return _mixture(normals, int(pieces[k, 6]), int(pieces[k, 7]), theta, d)
    low, high = pieces[k, 0], pieces[k, 1]
    theta, d = theta + pieces[k, 3], max(d + pieces[k, 4], 0.0)
    if low == -math.inf and high == math.inf:
        return pieces[k, 2] + theta * theta / (2 * d), math.sqrt(2 * math.pi / d), theta / d, 1 / d
    peak, left, right = _window(low, high, theta, d, DEPTH)
    x = (right + left) / 2 + (right - left) / 2 * load(NODES, 0)
    weights = load(WEIGHTS, 0) * exp(x * (theta - d * peak - d / 2 * x))
    mass = total(weights)
    shift = total(weights * x) / mass
    variance = total(weights * (x - shift) * (x - shift)) / mass
    return pieces[k, 2] + peak * (theta - d * peak / 2), mass * (right - left) / 2, peak + shift, variance


@routine
def _moments(atoms: Table, pieces: Table, normals: Table, theta: float, d: float) -> tuple[float, float, float, float]:
    """c, mean, variance and P(b = 0), merging one component at a time."""
    top, mass, mean, spread, zero = -math.inf, 0.0, 0.0, 0.0, 0.0
    count = atoms.shape[1]
    for k in range(count + len(pieces)):
        if k < count:
            centre = atoms[0, k]
            height, weight, variance = atoms[1, k] + centre * (theta - d * centre / 2), 1.0, 0.0
        else:
            height, weight, centre, variance = _piece(pieces, normals, k - count, theta, d)
        if height > top:
            shrink = math.exp(top - height) if k else 0.0
            top, mass, spread, zero = height, mass * shrink, spread * shrink, zero * shrink
        else:
            weight *= math.exp(height - top)
        share = weight / (mass + weight)
        spread += weight * variance + mass * share * (centre - mean) ** 2
        mean = (mass * mean + weight * centre) / (mass + weight)
        mass += weight
        if k < count and centre == 0:
            zero += weight
    return top + math.log(mass), mean, spread / mass, zero / mass


@kernel
def moments(atoms: Table, pieces: Table, normals: Table, theta: Table, d: Table, out: Table) -> None:
    """Fill the four rows of `out`."""
    for i in range(theta.size):
        out[0, i], out[1, i], out[2, i], out[3, i] = _moments(atoms, pieces, normals, theta[i], d[i])


@inlined
def _dot(matrix: Table, row: int, vector: Table) -> float:
    size = vector.size
    whole, value = size - size % WIDTH, 0.0
    if whole:
        sums = load(matrix, row * size) * load(vector, 0)
        for j in range(WIDTH, whole, WIDTH):
            sums += load(matrix, row * size + j) * load(vector, j)
        value = total(sums)
    for j in range(whole, size):
        value += matrix[row, j] * vector[j]
    return value


@kernel
def coordinate_ascent(
    atoms: Table,
    pieces: Table,
    normals: Table,
    factors: Table,
    rows: Any,
    h: Table,
    d: Table,
    order: Table,
    theta: Table,
    u: Table,
    sums: Table,
) -> float:
    """One pass of θ_i = h_i − (Cu)_i, u_i = ċ(θ_i, d_i), in place. Returns Σ Δθ Δu, the distance moved in nats.

    `rows` is a coupling's `Rows`, and `sums` holds rightᵀu where it has a right factor. Each coordinate's prior
    odds of not being 0 are multiplied by its entry in `factors`.
    """
    left, right, factor, own, starts, columns, values = rows
    moved = 0.0
    for i in order:
        field = factor * _dot(left, i, sums if right.size else u) - own[i] * u[i] if left.size else 0.0
        for k in range(starts[i], starts[i + 1]):
            field += values[k] * u[columns[k]]
        _, mean, _, zero = _moments(atoms, pieces, normals, h[i] - field, d[i])
        if factors[i] != 1:
            mean *= factors[i] / (zero + (1 - zero) * factors[i])
        step = mean - u[i]
        moved += step * (h[i] - field - theta[i])
        theta[i] = h[i] - field
        u[i] += step
        for j in range(right.shape[1]):
            sums[j] += step * right[i, j]
    return moved
