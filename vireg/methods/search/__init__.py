"""A search for the modes that single-coordinate moves cannot enter. It uses the data alone, and no seed.

Take two columns of correlation 0.99 with opposite effects, under a sparse prior. Neither is worth adding alone, so
neither coordinate ascent nor Gibbs sampling enters the mode, and annealing only hides it. The search climbs among the
supports of a `surrogate`, by whole `groups` and by rival explanations of each member. What it hands on are starts
for the fitted methods, and exchanges of columns, which the samplers offer their chains as moves.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vireg.methods.search import groups
from vireg.methods.search.combinations import combinations, has_far_parts
from vireg.methods.search.neighbours import CLOSE, NEAR, neighbours, working_set
from vireg.methods.search.surrogate import Support, Surrogate, TwoScales
from vireg.methods.shared import shared
from vireg.model.arrays import Array
from vireg.model.problem import Problem

ROUNDS = 6  # of trying every change to the best support
MOST_WORK = 3e8  # numbers updated in climbing, about a second; only supports in the hundreds reach it
LARGEST_EXCHANGE = 16  # columns: a chain is unlikely to accept a larger move
MOST_EXCHANGED = 256  # columns over all exchanges, which then cost a chain less than a sweep does
DEAR_EXCHANGED = 2  # times p, under heavy tails, where a column in an exchange costs as much as 20 in a sweep
MOST_SUPPORTS, STARTS = 64, 4
LARGEST_CANCELLING = 4  # columns
FAR_MOVE = 4.0  # standard deviations of a coefficient, given all the others
MOST_ALIKE = 32  # columns, among which a pair is sought that could take a member's place
RESTARTS = 16
REMOTE_SIZE, REMOTE_DEPTH = 5, 8.0  # columns in which a remote optimum differs, and nats by which it may be lighter


class Exchange(NamedTuple):
    """From the best support to another local optimum."""

    leaving: Array
    entering: Array


@dataclass(frozen=True)
class Modes:
    supports: list[Array]  # local optima, the heaviest first
    states: list[tuple[Array, Array]]  # for each, and then for any `combinations`: columns, and β there
    background: Array  # β elsewhere
    exchanges: list[Exchange]
    scales: TwoScales
    columns: int  # that were searched together
    rugged: bool  # whether unlike supports fit about equally well, in which case the search will have missed some

    def state(self, index: int) -> Array:
        state, (columns, values) = self.background.copy(), self.states[index]
        state[columns] = values
        return state

    @property
    def starts(self) -> list[Array]:
        """For an ascent under the true prior."""
        chosen = *range(min(len(self.supports), STARTS)), *range(len(self.supports), len(self.states))
        return [self.state(index) for index in chosen]

    @property
    def account(self) -> str:
        p = len(self.background)
        scope = f"all {p:,} columns" if self.columns == p else f"the likeliest {self.columns:,} of {p:,} columns"
        return f"hidden modes were sought in {scope}: as pairs, as groups, from the top down and as rivals"


@shared
def modes(problem: Problem) -> Modes:
    scales = TwoScales.of(problem.prior, float(problem.d.mean()) or 1.0)
    columns, background = working_set(problem, scales)
    precision = problem.coupling.square(columns)
    np.fill_diagonal(precision, problem.d[columns] + 1 / scales.wide)
    field = problem.h - problem.coupling @ background - problem.d * background
    model = Surrogate(precision, field[columns], scales, problem.shifts[columns])
    climber = _Climber(model, *neighbours(problem).within(columns))
    best, others = climber.explore()
    combined = []
    if has_far_parts(problem.prior):
        others += _cancelling(best, climber)
        start = np.bincount(best.members, best.mean, len(columns)).astype(float)
        combined = combinations(model, problem.prior, climber.blocks, start)
    heavy = [best, *(other for other in others if other.log_weight > best.log_weight - groups.NEGLIGIBLE)]
    heavy = heavy[:MOST_SUPPORTS]
    room = min(MOST_EXCHANGED, DEAR_EXCHANGED * problem.p) if problem.prior.tails else MOST_EXCHANGED
    exchanges = _exchanges(best, others, precision, room)
    return Modes(
        [np.sort(columns[optimum.members]) for optimum in heavy],
        [(columns[optimum.members], scales.centre + optimum.mean) for optimum in heavy]
        + [(columns, scales.centre + state) for state in combined],
        background,
        [Exchange(columns[leaving], columns[entering]) for leaving, entering in exchanges],
        scales,
        len(columns),
        # With few rows to spare, unrelated supports fit by chance.
        2 * len(best.members) >= problem.n or any(_is_remote(best, other, precision) for other in others),
    )


class _Optimum(NamedTuple):
    members: Array
    mean: Array
    log_weight: float
    together: bool = False  # whether the columns in which it differs from the best all enter at once


class _Climber:
    def __init__(self, model: Surrogate, blocks: Array, closeness: Array) -> None:
        """`blocks` are neighbourhoods, and `closeness` is each column's largest correlation."""
        self.model, self.blocks, self.closeness, self.work = model, blocks, closeness, 0.0

    def explore(self) -> tuple[_Optimum, list[_Optimum]]:
        """The best support, and the local optima that lie one change away from it, heaviest first."""
        starts = [self.climb(self.model.support(members)) for members in (groups.from_the_top(self.model), ())]
        best = max(starts, key=lambda support: support.log_weight)
        starts += self.restarts(best)
        best = max(starts, key=lambda support: support.log_weight)
        known = [group for start in starts[:2] for group in groups.tied(start)]
        for _ in range(ROUNDS):
            best = first = self.model.support(best.members)  # anew, to shed the updates' rounding
            others = {start.key: _kept(start) for start in starts}
            for group in [*known, *groups.pairs(best), *groups.neighbourhoods(best, self.blocks)]:
                if not best.key.issuperset(group.tolist()) and self.work < MOST_WORK:
                    best = _better(best, self.with_group(best, group), others)
            for rival in self.rivals(best):
                best = _better(best, rival, others)
            if best is first:
                break
        for group in groups.tied(best):  # even if it has no rival, chains need a move along its ridge
            rest = self.model.support(best.key - set(group.tolist())) if len(group) <= LARGEST_EXCHANGE else best
            others.setdefault(rest.key, _kept(rest)._replace(log_weight=-np.inf))
        others.pop(best.key, None)
        return _kept(best), sorted(others.values(), key=lambda optimum: -optimum.log_weight)

    def restarts(self, best: Support) -> list[Support]:
        """Climbs from random supports, if they end above the best or remote from it."""
        rng, p, size, found = np.random.default_rng(0), len(best.s), len(best.members), []
        for _ in range(RESTARTS if 2 <= size <= LARGEST_EXCHANGE else 0):
            end = self.climb(self.model.support(rng.choice(p, min(size + 2, p), replace=False)))
            if end.log_weight > best.log_weight or _is_remote(_kept(best), _kept(end), self.model.precision):
                found.append(end)
        return found

    def climb(self, support: Support, banned: int | None = None) -> Support:
        """Drop or add single columns while that gains."""
        for _ in range(2 * len(support.s) + 10):
            self.work += support.slopes.size + 10_000
            inside, outside = support.inside_gains(), support.outside_gains()
            if banned is not None:
                outside[banned] = -np.inf
            if self.work > 2 * MOST_WORK:
                break
            if inside.min(initial=0) < -1e-6:
                support = support.dropping(int(inside.argmin()))
            elif outside.max() > 1e-6:
                support = support.adding(int(outside.argmax()))
            else:
                break
        return support

    def with_group(self, support: Support, group: Array) -> Support:
        for column in set(group.tolist()) - support.key:
            support = support.adding(column)
        return self.climb(support)

    def rivals(self, support: Support) -> Iterator[Support]:
        """The best explanation without each member that is correlated with anything, such as a total's parts."""
        tied = {column for group in groups.tied(support) for column in group.tolist()}
        tied |= set(support.members[support.stand_ins() >= CLOSE**2].tolist())
        gains = support.inside_gains()
        for place in np.argsort(-gains, kind="stable"):
            member = int(support.members[place])
            if (member in tied or self.closeness[member] >= NEAR) and self.work < MOST_WORK:
                yield self.climb(rest := support.dropping(place), member)
                likeness = np.abs(support.slopes[place]) / np.sqrt(np.maximum(rest.s, 1e-300))
                among = np.setdiff1d(np.argsort(-likeness, kind="stable")[:MOST_ALIKE], support.members)
                for one, other in groups.pairs_in_place_of(rest, among, gains[place] - REMOTE_DEPTH):
                    yield self.climb(rest.adding(one).adding(other), member)


def _kept(support: Support) -> _Optimum:
    return _Optimum(support.members, support.mean, support.log_weight)


def _better(best: Support, other: Support, others: dict[frozenset[int], _Optimum]) -> Support:
    """The heavier of the two. The lighter joins `others`."""
    if other.key != best.key and other.log_weight > best.log_weight + 1e-6:
        best, other = other, best
    others[other.key] = _kept(other)
    return best


def _cancelling(best: _Optimum, climber: _Climber) -> Iterator[_Optimum]:
    """Changes that redraw a member with its one, two or three closest neighbours, for the sake of `combinations`."""
    precision, blocks = climber.model.precision, climber.blocks[np.isin(climber.blocks[:, 0], best.members)]
    scale = precision.diagonal()[blocks] ** -0.5
    close = (np.abs(precision[blocks[:, :1], blocks]) * scale * scale[:, :1] >= CLOSE) & (blocks != blocks[:, :1])
    for size in range(2, min(blocks.shape[1], LARGEST_CANCELLING) + 1):
        for group in np.unique(np.sort(blocks[close[:, size - 1], :size]), axis=0):
            yield _Optimum(np.setxor1d(best.members, group), best.mean, -np.inf, together=True)


def _is_remote(best: _Optimum, other: _Optimum, precision: Array) -> bool:
    """Whether it is heavy, and differs in many columns that are correlated, so that it is no sum of small changes."""
    sides = np.setdiff1d(best.members, other.members), np.setdiff1d(other.members, best.members)
    if other.log_weight < best.log_weight - REMOTE_DEPTH or min(map(len, sides)) < 2:
        return False
    differing = np.concatenate(sides)
    scale = precision.diagonal()[differing] ** -0.5
    related = np.abs(precision[np.ix_(differing, differing)] * scale * scale[:, None]) >= NEAR
    return bool(related.sum(1).max() >= REMOTE_SIZE)


def _exchanges(best: _Optimum, others: list[_Optimum], precision: Array, room: int) -> Iterator[Exchange]:
    """Light optima count too, since chains may be caught in them."""
    for exchange in (each for other in others for each in _ways_to(best, other, precision)):
        if 2 <= (size := sum(map(len, exchange))) <= min(LARGEST_EXCHANGE, room):
            room -= size
            yield exchange


def _ways_to(best: _Optimum, other: _Optimum, precision: Array) -> Iterator[Exchange]:
    """One column for its close neighbour is a swap. Members that stay but must move far are redrawn with the rest."""
    leaving, entering = np.setdiff1d(best.members, other.members), np.setdiff1d(other.members, best.members)
    if other.together:
        yield Exchange(leaving[:0], np.append(leaving, entering))
        return
    i, j = np.append(leaving, entering)[[0, -1]]
    if not len(leaving) == len(entering) == 1 or precision[i, j] ** 2 < CLOSE**2 * precision[i, i] * precision[j, j]:
        yield Exchange(leaving, entering)
    staying, old, new = np.intersect1d(best.members, other.members, return_indices=True)
    moving = staying[(best.mean[old] - other.mean[new]) ** 2 * precision[staying, staying] > FAR_MOVE**2]
    if len(moving) and other.log_weight > best.log_weight - REMOTE_DEPTH:
        yield Exchange(leaving[:0], np.concatenate([moving, leaving, entering]))
