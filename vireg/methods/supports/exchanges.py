"""The search's exchanges of columns, as moves for the chains.

An exchange leads from the best support to one other. But the two may differ in several unrelated ways, and a chain may
hold a column's stand-in for the column itself. So each related part of an exchange is a move too, and a move takes
any of a column's stand-ins.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from vireg.compiled.walk import FIRST, LARGEST_EXCHANGE
from vireg.methods.supports.space import Space
from vireg.model.arrays import Array

RELATED = 0.25  # the correlation that keeps two columns in one part
STAND_INS, LEAST_RATIO = 12, 0.1  # the most for a column, and the weight of each over the column's own
MOST_MOVES = 64


def moves(space: Space, ridge: float, best: Array, exchanges: Iterable[tuple[Array, Array]]) -> Array:
    """In the form that `walk.exchange` takes."""
    distinct: dict[frozenset[int], Array] = {}
    for leaving, entering in exchanges:
        for part in _parts(space, ridge, np.append(leaving, entering).astype(int)):
            is_swap = len(part) == 2 and np.isin(part, best).sum() == 1  # which a single step makes
            if 2 <= len(part) <= LARGEST_EXCHANGE and not is_swap and len(distinct) < MOST_MOVES:
                distinct.setdefault(frozenset(part.tolist()), part)
    table = np.full((len(distinct), LARGEST_EXCHANGE + 1, FIRST + STAND_INS), -1)
    for move, part in zip(table, distinct.values(), strict=True):
        enters = ~np.isin(part, best)
        sides = (best, part[~enters]), (np.setxor1d(best, part), part[enters])
        taken, row = {*best.tolist(), *part.tolist()}, 0
        for side, (support, own) in enumerate(sides):
            for column, others in zip(own, _stand_ins(space, ridge, support, own), strict=True):
                choices = [column, *(other for other in others if other not in taken)]
                move[row, : FIRST + len(choices)] = side, len(choices), *choices
                taken, row = taken.union(choices), row + 1
    return table


def _parts(space: Space, ridge: float, columns: Array) -> Iterator[Array]:
    """The sets of related columns, and then the whole."""
    if len(columns) > 2:
        scale = (space.columns.diagonal[columns] + ridge) ** -0.5
        linked = np.abs(space.coupling.square(columns) * scale * scale[:, None]) > RELATED
        np.fill_diagonal(linked, True)
        for _ in range(len(columns).bit_length()):
            linked = linked @ linked
        yield from (columns[linked[first]] for first in np.unique(linked.argmax(1)))
    yield columns


def _stand_ins(space: Space, ridge: float, support: Array, members: Array) -> Iterator[list[int]]:
    """For each of these members, the columns that could take its place in the support."""
    if not len(members):
        return
    space.form(support)
    diagonal, field, log_odds = (values[: space.p] for values in space.columns[2:])
    rows = space.columns.rows[space.columns.slots[support]]
    rows[np.arange(len(support)), support] = diagonal[support] + ridge
    covariance = np.linalg.inv(rows[:, support])
    slopes, mean = covariance @ rows, covariance @ field[support]
    s, r = diagonal + ridge - np.einsum("kj,kj->j", slopes, rows), field - mean @ rows
    for member in members:
        (place,) = np.flatnonzero(support == member)
        inverse = 1 / covariance[place, place]
        free, pull = np.maximum(s + slopes[place] ** 2 * inverse, ridge), r + slopes[place] * mean[place] * inverse
        gains = log_odds + (pull**2 / free - np.log(free)) / 2
        alike = slopes[place] ** 2 * inverse > free / 2  # and not merely as weak
        others = np.setdiff1d(np.flatnonzero(alike & (gains > gains[member] + np.log(LEAST_RATIO))), support)
        yield others[np.argsort(-gains[others], kind="stable")[: STAND_INS - 1]].tolist()
