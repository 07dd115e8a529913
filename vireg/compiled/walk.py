"""A Markov chain on supports: an exact Gibbs step that adds, drops or swaps a column, and exchanges of whole groups.

The chain holds the rows of P that belong to its members, swept on those members (Goodnight, 1979). The gains of all
columns then cost O(p), with or without any one member, and a change of support costs O(p) for each member.
"""

import math
from typing import NamedTuple

from vireg.compiled import kernel, routine
from vireg.compiled.lanes import WIDTH, double, like, load, single, store, total
from vireg.compiled.special import exp, log
from vireg.compiled.supports import NEVER, Columns, log_shrinkage, uniform
from vireg.model.arrays import Array

SIZE, VOLUME, FIT, RIDGE = range(4)  # the places in `Tableau.numbers`
SIDE, COUNT, FIRST = range(3)  # the places in a row of a move: see `exchange`
LARGEST_EXCHANGE = 16  # columns; a tableau has this much room to spare
LEAST_TURNS = 8  # steps between tries of one move, on average
REFRESH = 256  # steps between rebuilds, which stop rounding from building up


class Tableau(NamedTuple):
    """One thread's workspace. At a member, s is minus its coefficient's variance and r is its mean."""

    table: Array  # a row a member: its slopes on the other columns, and minus its covariances with the members
    members: Array
    s: Array
    r: Array
    log_odds: Array  # NEVER at the members
    pivot: Array
    chances: Array
    numbers: Array  # the size, log w less its term in the fit, the fit h_Sᵀ P_SS⁻¹ h_S, and the ridge


class Noise(NamedTuple):
    """An unknown σ², integrated out, turns exp(fit/2) into (squares − fit)^−power. Power 0 stands for σ² = 1."""

    power: float
    squares: float


class Paths(NamedTuple):
    """Recorded supports, a row each, in an order in which the beam could have built them."""

    members: Array
    log_w: Array  # of the first 1, 2, … members
    log_parents: Array  # log Σ w(parent)/w, for the same
    sizes: Array


@routine
def log_weight(state: Tableau, noise: Noise, by_size: Array) -> float:
    fit = state.numbers[FIT]
    term = -noise.power * math.log(max(1 - fit / noise.squares, 1e-300)) if noise.power else fit / 2
    return by_size[int(state.numbers[SIZE])] + state.numbers[VOLUME] + term


@routine
def toggle(columns: Columns, state: Tableau, j: int) -> None:
    """Add column j, or drop it if it is a member."""
    table, members, v, numbers = state.table, state.members, state.pivot, state.numbers
    size, width, ridge = int(numbers[SIZE]), len(v), numbers[RIDGE]
    entering = state.log_odds[j] > NEVER
    if entering:
        d, place, row = max(state.s[j], ridge), size, columns.slots[j]
        for column in range(len(columns.slots)):
            v[column] = columns.rows[row, column]
        for first in range(0, width, WIDTH):
            entries = load(v, first)
            for m in range(size):
                entries -= columns.rows[row, members[m]] * load(table, m * width + first)
            store(v, first, entries)
        for m in range(size):
            v[members[m]] = table[m, j]
        members[size], state.log_odds[j] = j, NEVER
        numbers[SIZE] += 1
        numbers[VOLUME] += columns.log_odds[j] + 0.5 * math.log(ridge / d)
    else:
        d, place, size = state.s[j], 0, size - 1
        while members[place] != j:
            place += 1
        for first in range(0, width, WIDTH):
            store(v, first, load(table, place * width + first))
            store(table, place * width + first, load(table, size * width + first))
        members[place], state.log_odds[j], place = members[size], columns.log_odds[j], size
        numbers[SIZE] -= 1
        numbers[VOLUME] -= columns.log_odds[j] + 0.5 * math.log(-ridge * d)
    r, v[j] = state.r[j], 0.0
    for m in range(size):
        factor = v[members[m]] / d
        for first in range(0, width, WIDTH):
            store(table, m * width + first, load(table, m * width + first) - factor * load(v, first))
        table[m, j] = v[members[m]] / abs(d)
    for first in range(0, width, WIDTH):
        entries = load(v, first)
        store(state.s, first, load(state.s, first) - entries * entries * (1 / d))
        store(state.r, first, load(state.r, first) - entries * (r / d))
        store(table, place * width + first, entries * (1 / abs(d)))
    table[place, j], state.s[j], state.r[j] = -1 / d, -1 / d, r / abs(d)
    numbers[FIT] += r * r / d


@routine
def rebuild(columns: Columns, state: Tableau, size: int, ridge: float) -> None:
    """Make the tableau afresh, for the first `size` of its members."""
    for j in range(len(state.s)):
        state.s[j], state.r[j], state.log_odds[j] = columns.diagonal[j] + ridge, columns.field[j], columns.log_odds[j]
    state.numbers[SIZE], state.numbers[VOLUME], state.numbers[FIT], state.numbers[RIDGE] = 0.0, 0.0, 0.0, ridge
    for m in range(size):
        toggle(columns, state, state.members[m])


@routine
def _rests(size: int) -> float:
    """How often a step sets no member aside, for each time that it sets aside a given one."""
    return 1 + size / 2


@routine
def _choose(state: Tableau, noise: Noise, aside: int, log_none: float, log_same: float, u: float) -> int:
    """Draw a column by its gain, without the member at place `aside` if there is one. −1 is none, and −2 the same."""
    width, ridge, chances = len(state.s), state.numbers[RIDGE], state.pivot
    inverse, mean = 0.0, 0.0
    if aside >= 0:
        inverse, mean = -1 / state.s[state.members[aside]], state.r[state.members[aside]]
    unexplained = noise.squares - state.numbers[FIT] + mean * mean * inverse
    highest = like(load(chances, 0), max(log_none, log_same))
    for first in range(0, width, WIDTH):
        s, r = load(state.s, first), load(state.r, first)
        if aside >= 0:
            slope = load(state.table, aside * width + first)
            s, r = s + slope * slope * inverse, r + slope * (mean * inverse)
        s = max(s, ridge)
        fit = r * r / s
        term = log(max(1 - fit * (1 / unexplained), 1e-300)) * -noise.power if noise.power else fit * 0.5
        gain = load(state.log_odds, first) + log_shrinkage(s, ridge) + term
        highest = max(highest, gain)
        store(chances, first, gain)
    store(state.chances, 0, highest)
    top = state.chances[0]
    for lane in range(WIDTH):
        top = max(top, state.chances[lane])
    none, same, whole = math.exp(log_none - top), math.exp(log_same - top), 0.0
    for first in range(0, width, WIDTH):
        relative = double(exp(single(max(load(chances, first) - top, -100.0))))
        store(chances, first, relative)
        state.chances[first // WIDTH] = total(relative)
        whole += state.chances[first // WIDTH]
    left, chosen = u * (none + same + whole) - none - same, -1
    if left >= 0:
        for first in range(0, width, WIDTH):
            if left < state.chances[first // WIDTH]:
                for j in range(first, first + WIDTH):
                    if left >= 0 and chances[j] > 0:
                        left, chosen = left - chances[j], j
                break
            left -= state.chances[first // WIDTH]
    elif left >= -same:
        chosen = -2
    for j in range(len(chances) - WIDTH, len(chances)):
        chances[j] = 0.0  # `toggle` needs the padding clear
    return chosen


@routine
def step(columns: Columns, state: Tableau, noise: Noise, by_size: Array, stream: Array) -> int:
    """Set one member aside, or none, and fill its place from all columns, or leave it empty.

    This is Gibbs sampling on the pair of a support and what is left of it. Returns a column that was drawn but not
    added, because its row or the room for it is lacking, and otherwise −1.
    """
    size, p, ridge = int(state.numbers[SIZE]), len(columns.slots), state.numbers[RIDGE]
    aside, leaving, log_same = int(uniform(stream) * (size + _rests(size))), -1, NEVER
    if aside < size:
        leaving, size = state.members[aside], size - 1
        variance = -state.s[leaving]
        fit = state.r[leaving] ** 2 / variance
        term = noise.power * math.log1p(fit / (noise.squares - state.numbers[FIT])) if noise.power else fit / 2
        log_same = columns.log_odds[leaving] + 0.5 * math.log(ridge * variance) + term
    elif size == p:
        return -1
    else:
        aside = -1
    odds_of_none = _rests(size) * (size + 1 + _rests(size + 1)) / (size + _rests(size))
    log_none = math.log(odds_of_none) + by_size[size] - by_size[size + 1]
    entering = _choose(state, noise, aside, log_none, log_same, uniform(stream))
    if entering != -2 and leaving >= 0:
        toggle(columns, state, leaving)
    if entering >= 0:
        if columns.slots[entering] < 0 or size + 1 >= len(state.members) // 2:
            return entering
        toggle(columns, state, entering)
    return -1


@routine
def exchange(columns: Columns, state: Tableau, noise: Noise, by_size: Array, moves: Array, stream: Array) -> None:
    """A Metropolis step that drops one side of a move and adds the other.

    A move has a row for each of its places: its side (0 or 1; −1 ends the move), and the columns that can fill it.
    """
    move = int(uniform(stream) * max(len(moves), LEAST_TURNS))
    if move >= len(moves):
        return
    toggled, count, agreeing, choices = state.chances, 0, 0, 1.0
    while moves[move, count, SIDE] >= 0:
        options, held = moves[move, count, COUNT], 0
        toggled[count] = moves[move, count, FIRST + int(uniform(stream) * options)]
        for place in range(FIRST, FIRST + options):
            if state.log_odds[moves[move, count, place]] == NEVER:
                toggled[count], held = moves[move, count, place], held + 1
        if held > 1:
            return
        choices *= 1 / options if held else options
        agreeing, count = agreeing + (held == moves[move, count, SIDE]), count + 1
    if 0 < agreeing < count:
        return
    least = log_weight(state, noise, by_size) + math.log(uniform(stream) / choices)
    for _ in range(2):  # the second pass undoes the first
        for m in range(count):
            toggle(columns, state, int(toggled[m]))
        if log_weight(state, noise, by_size) > least:
            return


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
        if waiting >= 0:
            state.members[int(state.numbers[SIZE])] = waiting
            state.numbers[SIZE] += 1
        if waiting >= 0 or state.numbers[SIZE] >= len(state.members) // 2:
            break
    return done
