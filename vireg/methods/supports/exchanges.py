"""The search's exchanges of columns, as moves for the chains.

An exchange leads from the best support to one other. But the two may differ in several unrelated ways, and a chain may
hold a column's stand-in for the column itself. So each related part of an exchange is a move too, and a move takes
any of a column's stand-ins.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from vireg.compiled.walk import FIRST, LARGEST_EXCHANGE
from vireg.methods.supports.space import Space, stacked
from vireg.model.arrays import Array

RELATED = 0.25  # the correlation that keeps two columns in one part
STAND_INS, LEAST_RATIO = 12, 0.1  # the most for a column, and the weight of each over the column's own
MOST_MOVES = 64
HOPELESS = 30.0  # nats under the best support: no chain goes there, so none needs a move back


class Scale(NamedTuple):
    """The hyperparameters at which supports are weighed, where the space does not hold them."""

    ridge: float
    sigma2: float = 1.0
    log_odds: float = 0.0


def moves(space: Space, scale: Scale, best: Array, exchanges: Iterable[tuple[Array, Array]]) -> Array:
    """In the form that `walk.propose` takes."""
    distinct: dict[frozenset[int], Array] = {}
    for leaving, entering in exchanges:
        for part in _parts(space, scale.ridge, np.append(leaving, entering).astype(int)):
            is_swap = len(part) == 2 and np.isin(part, best).sum() == 1  # which a single step makes
            if 2 <= len(part) <= LARGEST_EXCHANGE and not is_swap:
                distinct.setdefault(frozenset(part.tolist()), part)
    own, *ends = log_weights(space, scale, stacked([best, *(np.setxor1d(best, part) for part in distinct.values())]))
    parts = [part for part, end in zip(distinct.values(), ends, strict=True) if end > own - HOPELESS][:MOST_MOVES]
    table = np.full((len(parts), LARGEST_EXCHANGE + 1, FIRST + STAND_INS), -1)
    for move, part in zip(table, parts, strict=True):
        enters = ~np.isin(part, best)
        sides = (best, part[~enters]), (np.setxor1d(best, part), part[enters])
        taken, row = {*best.tolist(), *part.tolist()}, 0
        for side, (support, own) in enumerate(sides):
            for column, others in zip(own, _stand_ins(space, scale, support, own), strict=True):
                choices = [column, *(other for other in others if other not in taken)]
                move[row, : FIRST + len(choices)] = side, len(choices), *choices
                taken, row = taken.union(choices), row + 1
    return table


def log_weights(space: Space, scale: Scale, members: Array) -> Array:
    """Over that of the empty support."""
    found = np.zeros(len(members))
    for places, held, square, field in space.conditionals(members, scale.ridge):
        fit = np.vecdot(np.linalg.solve(square, field[..., None])[..., 0], field) / scale.sigma2
        odds = (space.columns.log_odds[held] + scale.log_odds).sum(1)
        found[places] = odds + (fit - np.linalg.slogdet(square / scale.ridge)[1]) / 2
    return found


def differences(best: Array, others: Iterable[Array]) -> list[tuple[Array, Array]]:
    """The exchanges that lead to these supports."""
    return [(np.setdiff1d(best, other), np.setdiff1d(other, best)) for other in others]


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


def _stand_ins(space: Space, scale: Scale, support: Array, members: Array) -> Iterator[list[int]]:
    """For each of these members, the columns that could take its place in the support."""
    if not len(members):
        return
    ridge = scale.ridge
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
        gains = log_odds + (pull**2 / (free * scale.sigma2) - np.log(free)) / 2
        alike = slopes[place] ** 2 * inverse > free / 2  # and not merely as weak
        others = np.setdiff1d(np.flatnonzero(alike & (gains > gains[member] + np.log(LEAST_RATIO))), support)
        yield others[np.argsort(-gains[others], kind="stable")[: STAND_INS - 1]].tolist()
