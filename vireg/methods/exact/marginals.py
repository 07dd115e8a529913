"""Posterior summaries from each coefficient's exact marginal law, which the exact methods build up piece by piece."""

from collections import defaultdict

import numpy as np

from vireg.methods.result import Note
from vireg.methods.summaries import Summary, integrands, statistic_cuts, summarise, weighted_sums
from vireg.model.arrays import Array
from vireg.model.problem import Problem

LEFT_OUT = Note("statistics_left_out", "at this size `exact` leaves out your `statistics`; `ais` gives them")


class Marginals:
    """Running sums over weighted points. The weights may be signed, and need not add up to 1."""

    def __init__(self, problem: Problem, centre: Array) -> None:
        """Moments are taken about `centre`, which should be near the mean if the variance is to keep its digits."""
        self.problem, self.centre, self.positions = problem, centre, problem.setting.positions
        self.truth = np.full(problem.p, np.nan) if problem.truth is None else problem.truth
        self.cuts = np.nan_to_num(self.truth)  # where the integrands may jump
        self.moments = np.zeros((4, problem.p))  # of order 0, 1 and 2, then the mass at 0
        self.sums: dict[str, Array] = defaultdict(lambda: np.zeros(problem.p))
        self.incomplete: set[str] = set()  # statistics that turned out to need an unknown truth
        self.statistics = problem.setting.statistics
        self.notes: list[Note] = []
        self.more = np.empty((problem.p, 0))  # where else the rules are cut

    def fit_rules(self, theta: Array, d: Array, rules: int, most_points: float) -> None:
        """Prepare for so many rules in all, whose tilts span these rows, or leave out statistics that cost too much."""
        prior, rng = self.problem.prior, np.random.default_rng(0)
        more = statistic_cuts(prior, self.statistics, theta, d, self.cuts, self.positions, len(theta), rules, rng)
        if rules * prior.rule(0.0, 0.0, 0.0, more[0])[0].size <= most_points:
            self.more = more
        elif self.statistics:
            self.statistics, self.notes = {}, [LEFT_OUT]

    def rule(self, rows: slice, theta: Array, d: Array) -> tuple[Array, Array]:
        return self.problem.prior.rule(theta, d, self.cuts[rows], self.more[rows], self.problem.setting.shifts_of(rows))

    def add(self, rows: slice, points: Array, weights: Array) -> None:
        """A row of points and of weights for each of these coefficients."""
        offsets = points - self.centre[rows, None]
        self.moments[:, rows] += [
            np.vecdot(weights, f) for f in (np.ones_like(points), offsets, offsets**2, points == 0)
        ]
        values = integrands(points, self.truth[rows, None], self.positions[rows, None], self.statistics)
        self.incomplete |= self.statistics.keys() - values.keys()
        for name, value in values.items():
            self.sums[name][rows] += weighted_sums(weights, value)

    def summary(self) -> Summary:
        mass = self.moments[0]
        shift, square, zero = self.moments[1:] / mass
        averages = {name: total / mass for name, total in self.sums.items() if name not in self.incomplete}
        return summarise(self.centre + shift, square - shift**2, zero.clip(0, 1), self.problem.truth, averages)
