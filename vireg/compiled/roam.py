"""A chain on supports and on the slab's variance g, with σ² integrated out. It also tallies its flows between sizes."""

import math
from typing import NamedTuple

from vireg.compiled import kernel, routine
from vireg.compiled.supports import Array, Columns, uniform
from vireg.compiled.walk import (
    EMPTY,
    FIT,
    LARGEST_EXCHANGE,
    LEFT,
    SIZE,
    Noise,
    Tableau,
    exchange,
    is_interrupted,
    log_weight,
    propose,
    rebuild,
    step,
    toggle_proposed,
)

# The columns of `Records.flows`. Those around STAY count exchanges by their change of size, and STAY counts all steps.
# UP and DOWN add up single steps' chances of changing the size, and the column after each counts those steps.
STAY = LARGEST_EXCHANGE
UP, DOWN, TALLIES = 2 * STAY + 1, 2 * STAY + 3, 2 * STAY + 5
SINGLE = 0.5  # the share of the steps that add, drop or swap one column
LONGEST_STRIDE = 4.0  # in log g


class Grid(NamedTuple):
    """Evenly spaced values of log g."""

    ridges: Array  # 1/g
    by_size: Array  # for each, the log prior of one support of each size


class Records(NamedTuple):
    members: Array  # a row a draw
    means: Array
    variances: Array  # over σ²
    nodes: Array
    fits: Array
    flows: Array  # a row for each size


@routine
def _rescale(columns: Columns, state: Tableau, noise: Noise, grid: Grid, moves: Array, node: int, stream: Array) -> int:
    """A Metropolis step in g. Half of them make an exchange too, since another mode may need quite another g."""
    size, count, choices = state.numbers[SIZE], 0, 1.0
    if uniform(stream) * (size + 4) > 2:  # a step in g costs as much as so many others
        return node
    shortest = min(3 / math.sqrt(size + 1), LONGEST_STRIDE)
    stride = shortest * (LONGEST_STRIDE / shortest) ** (uniform(stream) ** 3)
    if len(moves) and uniform(stream) < 0.5:
        count, choices = propose(state, moves, int(uniform(stream) * len(moves)), stream)
        stride = LONGEST_STRIDE
        if not count:
            return node
    reach = 1 + int(uniform(stream) * stride / math.log(grid.ridges[0] / grid.ridges[1]))
    other = node + reach if uniform(stream) < 0.5 else node - reach
    if not 0 <= other < len(grid.ridges):
        return node
    least = log_weight(state, noise, grid.by_size[node]) + math.log(uniform(stream) / (choices * (size + 4)))
    for place in other, node:  # the second pass undoes the first
        toggle_proposed(columns, state, count)
        rebuild(columns, state, int(state.numbers[SIZE]), grid.ridges[place])
        if log_weight(state, noise, grid.by_size[place]) - math.log(state.numbers[SIZE] + 4) > least:
            return place
    return node


@kernel
def roam(
    columns: Columns,
    state: Tableau,
    noise: Noise,
    grid: Grid,
    moves: Array,
    stream: Array,
    node: int,
    done: int,
    spacing: int,
    records: Records,
) -> tuple[int, int]:
    """As `wander` does. Returns the steps taken in all, and the node of g."""
    rebuild(columns, state, int(state.numbers[SIZE]), grid.ridges[node])
    flows = records.flows
    while done < spacing * len(records.nodes):
        size, row = int(state.numbers[SIZE]), done // spacing
        if done % spacing == 0:
            records.nodes[row], records.fits[row] = node, state.numbers[FIT]
            for m in range(size):
                j = state.members[m]
                records.members[row, m], records.means[row, m], records.variances[row, m] = j, state.r[j], -state.s[j]
        done, waiting = done + 1, -1
        flows[size, STAY] += 1
        if uniform(stream) < SINGLE:
            waiting = step(columns, state, noise, grid.by_size[node], stream)
            kind, empty = DOWN if state.numbers[LEFT] < size else UP, state.numbers[EMPTY]
            flows[size, kind] += empty if kind == DOWN else 1 - empty
            flows[size, kind + 1] += 1
        else:
            if uniform(stream) < 0.5:
                exchange(columns, state, noise, grid.by_size[node], moves, stream)
            else:
                node = _rescale(columns, state, noise, grid, moves, node, stream)
            if state.numbers[SIZE] != size:
                flows[size, STAY + int(state.numbers[SIZE]) - size] += 1
        if is_interrupted(state, waiting):
            break
    return done, node
