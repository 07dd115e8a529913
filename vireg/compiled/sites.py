"""One coordinate across 32 chains: c(θ, d), and a draw from the tilted prior. The tables are those of `tilts`.

Within a part, a draw is an increasing function of its uniform number, which lets a lattice beat independent draws.
"""

import math
from typing import Any

from vireg.compiled import inlined, routine
from vireg.compiled.lanes import WIDTH, Values, double, like, load, single, some, sqrt, store, where
from vireg.compiled.special import exp, log, quantile, tail
from vireg.compiled.tilts import tilted_normals

Table = Any
ROOT_TWO_PI = math.sqrt(2 * math.pi)
FAR = 4.0  # standard deviations between the mode and the interval, past which `quantile` would cancel


@routine
def _far_draw(near: Values, log_tail: Values) -> Values:
    """The z with log P(Z > near + z) + near²/2 = log_tail, for large `near`, by Newton's method."""
    z = like(near, 0)
    for _ in range(3):
        scaled = tail(near + z)
        excess, hazard = log(scaled) - z * (near + z / 2) - log_tail, (1 / ROOT_TWO_PI) / scaled
        z += 2 * excess / (hazard + sqrt(max(hazard * hazard + 2 * excess, 0)))
    return z


@inlined
def _standard_normal(u: Values) -> Values:
    z = quantile(log(min(u, 1 - u)))
    return where(u < 0.5, -z, z)


@inlined
def _share(rest: Values, mass: Values, whole: Values, grain: float) -> Values:
    """A new uniform number, from where the old one fell within one part's mass."""
    margin = min(grain * whole / mass, 0.5)
    return min(max(rest / mass, margin), 1 - margin)


@routine
def _mixture(normals: Table, first: int, count: int, theta: Values, d: float, work: Table) -> tuple[Values, Values]:
    """A sum of normals' tilted mass, as exp(first value) × second value. It leaves in `work` what a draw needs.

    Row j of `work` starts with the mass up to the jth normal. The other halves of each 32 rows' first three hold the
    values of `tilted_normals`.
    """
    pull = theta * (theta * (0.5 / (d + normals[0, first])))
    for j in range(first, first + count, WIDTH):
        log_mass, ratio, shortfall = tilted_normals(normals, first, j, d)
        store(work, (2 * j + 1) * WIDTH, max(log_mass, -1e30))
        store(work, (2 * j + 3) * WIDTH, shortfall)
        store(work, (2 * j + 5) * WIDTH, sqrt(ratio))
    top, mass = like(theta, -3e38), like(theta, 0)
    for j in range(first, first + count):
        top = max(top, _kept(work, j, 0) + _kept(work, j, 1) * pull)
    for j in range(first, first + count):
        mass += exp(_kept(work, j, 0) + _kept(work, j, 1) * pull - top)
        store(work, 2 * j * WIDTH, mass)
    return pull + top, mass


@inlined
def _kept(work: Table, j: int, which: int) -> float:
    return work[(j & -WIDTH) + which, WIDTH + (j & (WIDTH - 1))]


@routine
def _mixture_draw(
    normals: Table, first: int, count: int, theta: Values, d: float, u: Values, work: Table, grain: float
) -> Values:
    """Just after `_mixture`, with the same arguments."""
    whole = load(work, 2 * (first + count - 1) * WIDTH)
    u = min(u, 1 - 4 * grain) * whole
    before, up_to, sd = like(u, 0), load(work, 2 * first * WIDTH), like(u, 1)
    for j in range(first + 1, first + count):
        past = up_to <= u
        if not some(past):
            break
        before, up_to = where(past, up_to, before), where(past, load(work, 2 * j * WIDTH), up_to)
        sd = where(past, _kept(work, j, 2), sd)
    sd *= 1 / math.sqrt(d + normals[0, first])
    return sd * (sd * theta + _standard_normal(_share(u - before, up_to - before, whole, grain)))


@routine
def _piece(pieces: Table, k: int, theta: Values, d: float, u: Values, draw: bool) -> tuple[Values, Values, Values]:
    """A tilted piece's mass, as exp(first value) × second value, and if asked a draw."""
    low, high = max(pieces[k, 0], -1e15), min(pieces[k, 1], 1e15)
    theta, d = theta + pieces[k, 3], max(d + pieces[k, 4], 1e-10 / pieces[k, 5] ** 2)
    root = math.sqrt(d)
    sd = 1 / root
    peak = min(max(theta * (sd * sd), low), high)
    height = pieces[k, 2] + peak * (theta - d / 2 * peak)
    if low == -1e15 and high == 1e15:
        if draw:
            peak += sd * _standard_normal(u)
        return height, like(theta, ROOT_TWO_PI * sd), peak
    # In standard deviations from the mode, and mirrored if need be, the interval is [near, far] with |near| ≤ far.
    past_high, past_low = theta * sd - high * root, low * root - theta * sd
    near, far = max(past_high, past_low), -min(past_high, past_low)
    outside = near > 0
    right = like(theta, 0)  # the tails beyond each end, and the mass between, all over the density at the peak
    if low > -1e15 and high < 1e15:
        right = tail(far) * exp(-0.5 * where(outside, (high - low) * root * (far + near), far * far))
    edge = tail(abs(near))
    left = where(outside, 0, edge * exp(-0.5 * near * near))
    mass = where(outside, edge, 1 - left) - right
    if draw:
        mirrored = past_high > past_low
        above, below = right + where(mirrored, u, 1 - u) * mass, left + where(mirrored, 1 - u, u) * mass
        backwards = (near <= 0) & (below < above)
        log_tail, origin = log(where(backwards, below, above)), max(near, 0)
        z = quantile(log_tail - 0.5 * origin * origin) - origin
        if some(near > FAR):
            z = where(near > FAR, _far_draw(max(near, FAR), log_tail), z)
        z = where(backwards, -z, z)
        peak = min(max(peak + sd * where(mirrored, -z, z), low), high)
    return height, ROOT_TWO_PI * sd * mass, peak


@inlined
def shift(prior: Any, i: int, lift: float) -> float:
    """Of coordinate i's log odds of not being 0. It has a boost of its own."""
    return prior[4][i, 0] + lift * prior[4][i, 1]


@inlined
def _site(
    prior: Any, i: int, lift: float, theta: Values, d: float, u: Values, draw: bool, work: Table, grain: float
) -> Any:
    """`grain` is the spacing of numbers near 1. No draw may lie deeper in a tail than so likely an event would."""
    atoms, pieces, normals, boosts = prior[:4]
    u = min(max(u, grain), 1 - grain)
    count, parts = atoms.shape[1], atoms.shape[1] + len(pieces)
    if count == 0 and parts == 1 and not normals.size:
        height, mass, b = _piece(pieces, 0, theta, d, u, draw)
        return height + log(mass), b
    row = 2 * normals.shape[1] * WIDTH  # where the parts' rows of `work` start
    top = like(theta, -3e38)
    for k in range(parts):
        if k < count:
            log_weight = atoms[1, k] - (shift(prior, i, lift) if atoms[0, k] == 0 else 0.0)
            height, mass = atoms[0, k] * theta + (log_weight - d * atoms[0, k] ** 2 / 2), like(theta, 1)
        elif pieces[k - count, 7]:
            height, mass = _mixture(normals, int(pieces[k - count, 6]), int(pieces[k - count, 7]), theta, d, work)
        else:
            height, mass, _ = _piece(pieces, k - count, theta, d, u, False)
        height += lift * boosts[k]
        top = max(top, height)
        store(work, row + 2 * k * WIDTH, height)
        store(work, row + (2 * k + 1) * WIDTH, mass)
    total = like(theta, 0)
    for k in range(parts):  # each part's row of `work` becomes the mass before it and its own
        mass = load(work, row + (2 * k + 1) * WIDTH) * exp(load(work, row + 2 * k * WIDTH) - top)
        store(work, row + 2 * k * WIDTH, total)
        store(work, row + (2 * k + 1) * WIDTH, mass)
        total += mass
    b, u = like(theta, 0), u * total
    for k in range(parts if draw else 0):
        rest, mass = u - load(work, row + 2 * k * WIDTH), load(work, row + (2 * k + 1) * WIDTH)
        chosen = (rest >= 0) & (rest <= 1.001 * mass) & (mass > 0)
        if k < count:
            b = where(rest >= 0, atoms[0, k], b)
        elif some(chosen):
            within = where(chosen, _share(rest, mass, total, grain), 0.5)
            first, size = int(pieces[k - count, 6]), int(pieces[k - count, 7])
            if size:
                b = where(chosen, _mixture_draw(normals, first, size, theta, d, within, work, grain), b)
            else:
                b = where(chosen, _piece(pieces, k - count, theta, d, within, True)[2], b)
    return top + log(total), b


@inlined
def site(prior: Any, i: int, lift: float, theta: Values, d: float, u: Values, draw: bool, rough: bool) -> Any:
    """c and, if asked, a draw, with each part's log weight raised by `lift` times its boost.

    Coordinate i's shift is taken from the spike's log weight, and the prior is not normalised again. `rough`
    allows single precision, where a piece's mass does not cancel in it.
    """
    _, pieces, _, _, _, single_work, double_work = prior
    for k in range(len(pieces)):
        rough = rough and (pieces[k, 7] > 0 or (d + pieces[k, 4]) * pieces[k, 5] ** 2 > 0.25)
    if rough:
        c, b = _site(prior, i, lift, single(theta), d, single(u), draw, single_work, 2.0**-24)
        return double(c), double(b)
    return _site(prior, i, lift, theta, d, u, draw, double_work, 2.0**-53)
