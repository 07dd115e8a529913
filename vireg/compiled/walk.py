"""A Markov chain on supports: an exact Gibbs step that adds, drops or swaps a column, and exchanges of whole groups.

The chain holds the rows of P that belong to its members, swept on those members (Goodnight, 1979). The gains of all
columns then cost O(p), with or without any one member, and a change of support costs O(p) for each member.
"""

import math
from typing import NamedTuple

from vireg.compiled import routine
from vireg.compiled.lanes import WIDTH, double, like, load, single, store, total
from vireg.compiled.special import exp, log
from vireg.compiled.supports import NEVER, Array, Columns, log_shrinkage, uniform

SIZE, VOLUME, FIT, RIDGE, LEFT, EMPTY, PASSES = range(7)  # the places in `Tableau.numbers`
SIDE, COUNT, FIRST = range(3)  # the places in a row of a move: see `propose`
LARGEST_EXCHANGE = 16  # columns; a tableau has this much room to spare
LEAST_TURNS = 8  # steps between tries of one move, on average


class Tableau(NamedTuple):
    """One thread's workspace. At a member, s is minus its coefficient's variance and r is its mean."""

    table: Array  # a row a member: its slopes on the other columns, and minus its covariances with the members
    members: Array
    s: Array
    r: Array
    log_odds: Array  # NEVER at the members
    pivot: Array
    chances: Array
    # The size; log w less its term in the fit; the fit h_Sᵀ P_SS⁻¹ h_S; the ridge. And of the last step: the size that
    # was left when it had set a member aside, and its chance of adding none to that. Then the passes over rows.
    numbers: Array


class Noise(NamedTuple):
    """An unknown σ², integrated out, turns exp(fit/2) into (squares − fit)^−power. Power 0 stands for σ² = 1."""

    power: float
    squares: float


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
    numbers[PASSES] += size + 4


@routine
def rebuild(columns: Columns, state: Tableau, size: int, ridge: float) -> None:
    """Make the tableau afresh, for the first `size` of its members."""
    for j in range(len(state.s)):
        state.s[j], state.r[j], state.log_odds[j] = columns.diagonal[j] + ridge, columns.field[j], columns.log_odds[j]
    state.numbers[SIZE], state.numbers[VOLUME], state.numbers[FIT], state.numbers[RIDGE] = 0.0, 0.0, 0.0, ridge
    for m in range(size):
        toggle(columns, state, state.members[m])


@routine
def rests(size: int) -> float:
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
    state.numbers[EMPTY] = none / (none + same + whole)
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
    aside, leaving, log_same = int(uniform(stream) * (size + rests(size))), -1, NEVER
    if aside < size:
        leaving, size = state.members[aside], size - 1
        variance = -state.s[leaving]
        fit = state.r[leaving] ** 2 / variance
        term = noise.power * math.log1p(fit / (noise.squares - state.numbers[FIT])) if noise.power else fit / 2
        log_same = columns.log_odds[leaving] + 0.5 * math.log(ridge * variance) + term
    else:
        aside = -1
    state.numbers[LEFT], state.numbers[EMPTY] = size, 1.0
    if size == p:
        return -1
    odds_of_none = rests(size) * (size + 1 + rests(size + 1)) / (size + rests(size))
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
def is_interrupted(state: Tableau, waiting: int) -> bool:
    """Whether the caller must form a row or make room. A column that `step` left waiting joins the members."""
    if waiting >= 0:
        state.members[int(state.numbers[SIZE])] = waiting
        state.numbers[SIZE] += 1
    return waiting >= 0 or state.numbers[SIZE] >= len(state.members) // 2


@routine
def propose(state: Tableau, moves: Array, move: int, stream: Array) -> tuple[int, float]:
    """Columns to toggle, in `state.chances`, that drop one side of a move and add the other.

    A move has a row for each of its places: its side (0 or 1; −1 ends the move), and the columns that can fill it.
    Returns their count, which is 0 if the support holds neither side, and Hastings's ratio.
    """
    toggled, count, agreeing, choices = state.chances, 0, 0, 1.0
    while moves[move, count, SIDE] >= 0:
        options, held = moves[move, count, COUNT], 0
        toggled[count] = moves[move, count, FIRST + int(uniform(stream) * options)]
        for place in range(FIRST, FIRST + options):
            if state.log_odds[moves[move, count, place]] == NEVER:
                toggled[count], held = moves[move, count, place], held + 1
        if held > 1:
            return 0, 1.0
        choices *= 1 / options if held else options
        agreeing, count = agreeing + (held == moves[move, count, SIDE]), count + 1
    return (0, 1.0) if 0 < agreeing < count else (count, choices)


@routine
def toggle_proposed(columns: Columns, state: Tableau, count: int) -> None:
    for m in range(count):
        toggle(columns, state, int(state.chances[m]))


@routine
def exchange(columns: Columns, state: Tableau, noise: Noise, by_size: Array, moves: Array, stream: Array) -> None:
    """A Metropolis step by one of the moves."""
    move = int(uniform(stream) * max(len(moves), LEAST_TURNS))
    if move >= len(moves):
        return
    count, choices = propose(state, moves, move, stream)
    least = log_weight(state, noise, by_size) + math.log(uniform(stream) / choices)
    for _ in range(2):  # the second pass undoes the first
        toggle_proposed(columns, state, count)
        if log_weight(state, noise, by_size) > least:
            return
