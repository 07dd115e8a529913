"""Metropolis moves that change several coefficients at once, for chains that anneal from the prior.

They leave exp(t (hᵀβ − βᵀJβ/2)) dπ(β) invariant, with π's rare parts boosted as in the sweep.
"""

from typing import Any, NamedTuple

from vireg.compiled import inlined, routine
from vireg.compiled.chains import Chains, random, uniforms
from vireg.compiled.lanes import WIDTH, Values, double, like, load, some, store, where
from vireg.compiled.sites import shift, site
from vireg.compiled.special import exp, log

Table = Any
# The rows of lanes in a jump's scratch space, for each member of its block.
FIELD, OLD, NEW, PULLED = 0, 1, 2, 4  # the last two have a row for each side
SCRATCH_ROWS = 6


class Swaps(NamedTuple):
    """Each column's partners, as sparse rows."""

    precision: Table  # J
    starts: Table
    partners: Table


class Jumps(NamedTuple):
    """Blocks of columns, one after another, each with a leaving and an entering side."""

    starts: Table
    members: Table
    entering: Table  # for each member, 0 or 1
    rows: Table  # and its row of J
    h: Table
    joint: Table  # the columns whose terms are raised together, ascending
    among: Table  # J among those
    normals: Table  # the mean and variance of the prior's spike, and then of its slab
    tables: Table  # scratch: 2 × size × (size + 2), for the largest block's size
    lanes: Table  # and size × SCRATCH_ROWS × WIDTH


@inlined
def lift(t: float) -> float:
    """The share of the boosts that is left. It fades late, so that a mode is not pruned before the data favour it."""
    return 1 - t**3


@routine
def swap(prior: Any, swaps: Swaps, path: Table, t: float, chains: Chains, step: int, beta: Table) -> None:
    """Moves (β_i, β_j) → ±(β_j, β_i), which carry an effect between correlated columns in one step.

    They are taken by Barker's rule. By Metropolis's, equal columns would always swap, and then always swap back.
    """
    (p, width), precision = beta.shape, swaps.precision
    for i in range(swaps.starts.size - 1):
        count = swaps.starts[i + 1] - swaps.starts[i]
        if count:
            for s in range(0, width, WIDTH):
                j = swaps.partners[swaps.starts[i] + int(count * random(~chains.key, step + i, chains.first + s))]
                sign = 1.0 if precision[i, j] > 0 else -1.0
                own, other = load(beta, i * width + s), load(beta, j * width + s)
                move = sign * other - own
                if some(abs(move) > 0):
                    field = like(own, path[i, 3] - sign * path[j, 3])
                    for k in range(p):
                        field -= (precision[i, k] - sign * precision[j, k]) * load(beta, k * width + s)
                    bend = precision[i, i] + precision[j, j] - 2 * abs(precision[i, j])
                    gain = double(t * move * (field - bend / 2 * move))
                    odds = like(gain, shift(prior, i, lift(t)) - shift(prior, j, lift(t)))
                    gain += where(abs(double(other)) > 0, odds, 0) - where(abs(double(own)) > 0, odds, 0)
                    u = uniforms(chains, step + i, s)
                    accepted = log(u / (1 - u)) < gain
                    store(beta, i * width + s, where(accepted, sign * other, own))
                    store(beta, j * width + s, where(accepted, sign * own, other))


@routine
def jump(prior: Any, jumps: Jumps, t: float, chains: Chains, step: int, beta: Table) -> None:
    """Redraw each block given the rest, from two proposals, one for each side.

    A proposal draws the members in turn from the true prior, tilted by the likelihood with the later members
    integrated out: those of its own side under the slab, and the others under the spike. So the first member of a
    group sees what the whole group would explain. A chain takes a side by the proposals' densities at its state, and
    is offered that side's draw and then the other's. Each state weighs the target over the sum of those densities.
    """
    width = beta.shape[1]
    for block in range(jumps.starts.size - 1):
        first, size = jumps.starts[block], jumps.starts[block + 1] - jumps.starts[block]
        at = step + jump_steps(first, block)
        _eliminate(jumps, first, size, t)
        for s in range(0, width, WIDTH):
            _load_block(jumps, first, size, t, beta, s)
            weight, odds = _weigh(prior, jumps, first, size, OLD, t, chains, at, s)
            leaving = _weigh(prior, jumps, first, size, NEW, t, chains, at, s)[0]
            entering = _weigh(prior, jumps, first, size, NEW + 1, t, chains, at + size, s)[0]
            u = uniforms(chains, at + 2 * size, s)
            side, row = where(log(u / (1 - u)) < odds, like(u, 1), 0), like(u, -1)  # −1 stands for the old state
            for turn in range(1, 3):
                offered = where(side > 0, entering, leaving)
                accepted = log(uniforms(chains, at + 2 * size + turn, s)) < offered - weight
                row, weight, side = where(accepted, side, row), where(accepted, offered, weight), 1 - side
            for a in range(size):
                new = where(row > 0, _get(jumps, a, NEW + 1), _get(jumps, a, NEW))
                store(beta, jumps.members[first + a] * width + s, where(row < 0, _get(jumps, a, OLD), new))


@inlined
def jump_steps(members: int, blocks: int) -> int:
    """The uniform numbers that each chain takes."""
    return 2 * members + 3 * blocks


@routine
def raise_jointly(jumps: Jumps, path: Table, rise: float, beta: Table, log_w: Table) -> None:
    """Raise the terms among the joint columns in one step. Those of a group are huge, and cancel only together."""
    width = beta.shape[1]
    for s in range(0, width, WIDTH):
        for a, i in enumerate(jumps.joint):
            own, below = double(load(beta, i * width + s)), joint_sum(jumps, a, 0, a, beta, s)
            store(log_w, s, load(log_w, s) + rise * own * (path[i, 3] - jumps.among[a, a] / 2 * own - below))


@inlined
def joint_sum(jumps: Jumps, a: int, first: int, last: int, beta: Table, s: int) -> Values:
    """Σ J_ab β_b over a range of the joint columns."""
    total = like(double(load(beta, s)), 0)
    for b in range(first, last):
        total += jumps.among[a, b] * double(load(beta, jumps.joint[b] * beta.shape[1] + s))
    return total


@inlined
def _get(jumps: Jumps, member: int, row: int) -> Values:
    return load(jumps.lanes, (member * SCRATCH_ROWS + row) * WIDTH)


@inlined
def _put(jumps: Jumps, member: int, row: int, values: Values) -> None:
    store(jumps.lanes, (member * SCRATCH_ROWS + row) * WIDTH, values)


@routine
def _eliminate(jumps: Jumps, first: int, size: int, t: float) -> None:
    """Integrate out the members from the last to the first, under each side's normal laws.

    Row a of a side's table keeps its couplings to earlier members, then its own precision. Its last two entries give
    its mean as a function of its field.
    """
    table = jumps.tables
    for side in range(2):
        for a in range(size):
            for b in range(a + 1):
                table[side, a, b] = t * jumps.rows[first + a, jumps.members[first + b]]
        for last in range(size - 1, -1, -1):
            part = int(jumps.entering[first + last] == side)
            centre, variance = jumps.normals[part, 0], jumps.normals[part, 1]
            table[side, last, last] = max(table[side, last, last], 0.0)
            shrink = 1 / (1 + variance * table[side, last, last])
            table[side, last, -2], table[side, last, -1] = centre * shrink, variance * shrink
            for a in range(last):
                for b in range(a + 1):
                    table[side, a, b] -= variance * shrink * table[side, last, a] * table[side, last, b]


@routine
def _load_block(jumps: Jumps, first: int, size: int, t: float, beta: Table, s: int) -> None:
    """The members' values, their fields from outside the block, and those fields with later members integrated out."""
    p, width = beta.shape
    for a in range(size):
        _put(jumps, a, OLD, double(load(beta, jumps.members[first + a] * width + s)))
    for a in range(size):
        field = like(_get(jumps, a, OLD), jumps.h[first + a])
        for k in range(p):
            field -= jumps.rows[first + a, k] * double(load(beta, k * width + s))
        for b in range(size):
            field += jumps.rows[first + a, jumps.members[first + b]] * _get(jumps, b, OLD)
        for row in FIELD, PULLED, PULLED + 1:
            _put(jumps, a, row, t * field)
    for side in range(2):
        for last in range(size - 1, 0, -1):
            mean = jumps.tables[side, last, -2] + jumps.tables[side, last, -1] * _get(jumps, last, PULLED + side)
            for a in range(last):
                _put(jumps, a, PULLED + side, _get(jumps, a, PULLED + side) - jumps.tables[side, last, a] * mean)


@routine
def _weigh(
    prior: Any, jumps: Jumps, first: int, size: int, row: int, t: float, chains: Chains, step: int, s: int
) -> tuple[Values, Values]:
    """The log weight of the state in `row`, and the log odds of the entering side. A new state is drawn first."""
    own, zero = max(row - NEW, 0), like(_get(jumps, 0, FIELD), 0)
    earlier = later = zero  # the proposals' log densities, against the prior
    for turn in range(2):
        side, draw, earlier, later = own ^ turn, row != OLD and turn == 0, later, zero
        for a in range(size):
            theta, d = _get(jumps, a, PULLED + side), jumps.tables[side, a, a]
            for b in range(a):
                theta -= jumps.tables[side, a, b] * _get(jumps, b, row)
            u = uniforms(chains, step + a, s)
            c, value = site(prior, jumps.members[first + a], lift(t), theta, d, u, draw, False)
            if draw:
                _put(jumps, a, row, value)
            later += _get(jumps, a, row) * (theta - d / 2 * _get(jumps, a, row)) - c
    weight = -max(earlier, later) - log(1 + exp(-abs(earlier - later)))
    for a in range(size):
        field = _get(jumps, a, FIELD)
        for b in range(size):
            field -= t / 2 * jumps.rows[first + a, jumps.members[first + b]] * _get(jumps, b, row)
        weight += field * _get(jumps, a, row)
    return weight, (earlier - later) * (2 * own - 1)
