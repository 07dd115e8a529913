"""Posterior statistics, averaged over coordinates (Mukherjee & Sen, Corollary 22 and Remark 23).

    distance   E (β − β₀)²          mse        (E β − β₀)²
    zeros      P(β = 0)             coverage   whether the central 95% interval holds β₀

and E ζ(β, β₀, x) for each of the user's `statistics`. A coefficient is selected if its inclusion is over ½, and then

    fdr        the share of the selected whose β₀ is 0, or 0 if none is selected
    power      the share selected among those whose β₀ is not 0        coverage_nonzero   coverage among the same
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vireg.model.arrays import Array, Formula
from vireg.model.families import normal
from vireg.model.priors import Prior
from vireg.model.problem import Problem

PROBES = 2**22  # values of b at which a statistic is searched for jumps, over all coordinates
FINEST = 2**15  # and for any one
PANELS = 2**15  # even pieces into which the rules are cut besides, over all rules
SELECTED = 0.5 + 1e-9  # the inclusion to exceed, which one of exactly ½ must not do by rounding
# P(β < β₀) and P(β ≤ β₀). They stay among the coefficients until any mixture over hyperparameters is formed.
CDF = ("<", "<=")
_GUESSES = (0.0, 0.37, -0.61, 1e9, -1e9)  # of β₀, to see whether a statistic depends on it
STEPS = ("coverage", "coverage_nonzero", "fdr", "power")
Tails = tuple[Array, Mapping[str, Array]]  # each coefficient's P(β = 0), and its averages of the integrands
Summary = tuple[dict[str, float], dict[str, Array]]


def tilted_summary(problem: Problem, theta: Array, d: Array) -> Summary:
    """For a problem whose coefficients are taken to follow its prior, tilted by θ and d."""
    setting = problem.setting
    x, statistics = setting.positions, setting.statistics
    return product_summary(problem.prior, theta, d, problem.truth, x, statistics, shifts=setting.shifts)


def normal_marginals(problem: Problem, mean: Array, sd: Array) -> dict[str, Any]:
    """The keywords `statistics` and `coefficients` of a Result whose coefficients are normal with these moments."""
    mean, sd = np.asarray(mean, float), np.asarray(sd, float)
    if not (mean.shape == sd.shape == (problem.p,) and np.isfinite(mean).all() and ((sd > 0) & (sd < np.inf)).all()):
        raise ValueError(f"`mean` and `sd` must each hold p = {problem.p} finite numbers, and `sd` positive ones")
    widest, setting = 2 * float(sd.max()), problem.setting  # each is a tilt of a normal law that is wider than all
    statistics, coefficients = product_summary(
        normal(0, widest), mean / sd**2, sd**-2 - widest**-2, problem.truth, setting.positions, setting.statistics
    )
    return {"statistics": statistics, "coefficients": coefficients}


def product_summary(
    prior: Prior,
    theta: Array,
    d: Array,
    truth: Array | None,
    x: Array,
    statistics: Mapping[str, Formula],
    weights: Array | None = None,
    shifts: Array | None = None,
) -> Summary:
    """The statistics and coefficients of independent tilted priors. `weights` makes the average a quadrature."""
    _, mean, variance, zero = prior.tilt(theta, d, shifts)
    if truth is None and not statistics:
        return summarise(mean, variance, zero, truth, {}, weights)
    theta, d, b0, x = np.broadcast_arrays(theta, d, np.nan if truth is None else truth, x)
    chunks, rng = [], np.random.default_rng(0)
    height = 128 if prior.light.curves else 1024  # rows that fit the cache
    if statistics:
        height = 4 if prior.tails else 2**17 // _probes(len(theta))
    for part in (slice(start, start + height) for start in range(0, len(theta), height)):
        if not statistics and shifts is None:
            chunks.append(dict(zip(("<", "<="), prior.below(theta[part], d[part], b0[part]), strict=True)))
            continue
        cut, known = np.nan_to_num(b0[part]), (b0[part, None], x[part, None])
        tilts = theta[part, None], d[part, None]
        more = statistic_cuts(prior, statistics, *tilts, cut, x[part], len(theta), len(theta), rng)
        points, mass = prior.rule(theta[part], d[part], cut, more, None if shifts is None else shifts[part])
        values = integrands(points, *known, statistics)
        chunks.append({name: weighted_sums(mass, value) for name, value in values.items()})
    names = [name for name in chunks[0] if all(name in chunk for chunk in chunks)]
    averages = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in names}
    return summarise(mean, variance, zero, truth, averages, weights)


def summarise(
    mean: Array,
    variance: Array,
    zero: Array,
    truth: Array | None,
    averages: dict[str, Array],
    weights: Array | None = None,
) -> Summary:
    """From each coefficient's moments, and its averages of whichever `integrands` are at hand."""
    terms, coefficients = moment_terms(mean, variance, zero, truth)
    terms |= with_coverage(averages)
    coefficients |= {name: averages[name] for name in CDF if name in averages}
    weights = np.ones(len(mean)) if weights is None else weights
    statistics = {name: float(np.sum(weights * term) / weights.sum()) for name, term in terms.items()}
    if truth is not None:
        statistics |= _selection(coefficients["inclusion"] > SELECTED, truth != 0, terms.get("coverage"), weights)
    return statistics, coefficients


def step_errors(truth: Array | None, whole: Tails, rests: Sequence[Tails]) -> dict[str, float]:
    """Standard errors of the statistics that count coefficients past a threshold, from a jackknife's estimates.

    Leaving one fold out seldom carries a coefficient across, so each departure is stretched to the whole's own error.
    """

    def counted(zero: Array, averages: Mapping[str, Array]) -> dict[str, float]:
        statistics = summarise(zero, zero, zero, truth, {name: averages[name] for name in CDF if name in averages})[0]
        return {name: statistics[name] for name in STEPS if name in statistics}

    def stretched(own: Array, rest: Array) -> Array:
        return own + (len(rests) - 1) ** 0.5 * (rest - own)

    if truth is None:
        return {}
    (zero, averages), centre = whole, counted(*whole)
    moved = [
        counted(stretched(zero, own), {name: stretched(averages[name], more[name]) for name in CDF if name in more})
        for own, more in rests
    ]
    return {
        f"{name}_se": float(np.mean([(each[name] - centre[name]) ** 2 for each in moved]) ** 0.5) for name in centre
    }


def _selection(selected: Array, real: Array, covered: Array | None, weights: Array) -> dict[str, float]:
    """A share of the non-zero true coefficients is left out if there are none."""

    def share(term: Array, among: Array) -> float:
        return float(np.average(term[among], weights=weights[among]))

    statistics = {"fdr": share(~real, selected) if selected.any() else 0.0}
    if real.any():
        statistics["power"] = share(selected, real)
        if covered is not None:
            statistics["coverage_nonzero"] = share(covered, real)
    return statistics


def moment_terms(
    mean: Array, variance: Array, zero: Array, truth: Array | None
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Each coordinate's term of the statistics that moments settle, and the coefficients."""
    terms, variance = {"zeros": zero}, np.maximum(variance, 0.0)  # rounding can leave it just under 0
    if truth is not None:
        terms |= {"distance": (mean - truth) ** 2 + variance, "mse": (mean - truth) ** 2}
    return terms, {"mean": mean, "sd": np.sqrt(variance), "inclusion": 1 - zero}


def integrands(b: Array, b0: Array, x: Array, statistics: Mapping[str, Formula]) -> dict[str, Array]:
    """What the other statistics average over b. Where b0 is unknown (NaN), those that need it are left out."""
    if not np.isnan(b0).any():
        return {"<": b < b0, "<=": b <= b0} | {name: zeta(b, b0, x) for name, zeta in statistics.items()}
    probes = [{name: zeta(b, np.full_like(b0, guess), x) for name, zeta in statistics.items()} for guess in _GUESSES]
    return {
        name: value
        for name, value in probes[0].items()
        if all(np.array_equal(value, other[name]) for other in probes[1:])
    }


def with_coverage(averages: dict[str, Array]) -> dict[str, Array]:
    """Turn the averaged `integrands` into terms: the probabilities below β₀ become its coverage."""
    terms = {name: value for name, value in averages.items() if name not in CDF}
    if "<" in averages:
        terms["coverage"] = 1.0 * ((averages["<="] >= 0.025) & (averages["<"] <= 0.975))
    return terms


def weighted_sums(weights: Array, values: Array) -> Array:
    """Along each row. The points of an empty panel weigh nothing, and may sit where a statistic is undefined."""
    sums = np.einsum("ik,ik->i", weights, values)
    return sums if np.isfinite(sums).all() else np.vecdot(weights, np.where(weights == 0, 0.0, values))


def statistic_cuts(
    prior: Prior,
    statistics: Mapping[str, Formula],
    theta: Array,
    d: Array,
    b0: Array,
    x: Array,
    coordinates: int,
    rules: int,
    rng: np.random.Generator,
) -> Array:
    """Where to cut each coordinate's rules for the user's statistics, given a row of all the tilts that it takes.

    The cuts are the jumps that a search finds, and an even grid, which serves kinks and narrow peaks. The work is
    shared among so many `coordinates` and `rules` in all. Both grids are shifted at random in each row, so that where
    they are coarse the errors average out.
    """
    cuts, b0, x = [np.empty((len(b0), 0))], b0[:, None], x[:, None]

    def grid(low: Array, high: Array, count: int) -> Array:
        return low + (high - low) / count * (np.arange(count) + rng.random(low.shape))

    for lows, highs in prior.spans(theta, d) if statistics else ():
        low, high = lows.min(1, keepdims=True), highs.max(1, keepdims=True)
        probes = [grid(low, high, _probes(coordinates)), low, high, b0 * [0, 1]]
        cuts.append(grid(low, high, min(max(PANELS // rules, 4), 128)))
        for zeta in statistics.values():
            # Most bands lie at the same place in every row, so one fine search shows all rows where to look.
            ends = _jumps(zeta, np.linspace(low.min(), high.max(), FINEST)[None], b0[:1], x[:1])[0, :64]
            inside = np.tile((ends[1:] + ends[:-1]) / 2, (len(b0), 1))
            cuts.append(_jumps(zeta, np.sort(np.hstack([*probes, inside]).clip(low, high)), b0, x))
    return np.hstack(cuts)


def _probes(coordinates: int) -> int:
    return min(max(PROBES // coordinates, 256), FINEST)


@np.errstate(all="ignore")
def _jumps(zeta: Formula, b: Array, b0: Array, x: Array) -> Array:
    """Each row's jumps of ζ between these rising values of b. Shorter rows are filled with zeros."""
    values = zeta(b, b0, x)
    slope = np.diff(values) / (np.diff(b) + 1e-300)
    around = np.pad(slope, ((0, 0), (1, 1)))
    odd = np.abs(2 * slope - around[:, 2:] - around[:, :-2]) > 0.02 * np.abs(slope)
    row, cell = np.nonzero(odd & (slope != 0))
    low, high, left, right = (array[row, cell + side] for array in (b, values) for side in (0, 1))
    change, b0, x = np.abs(right - left), b0[row, 0], x[row, 0]
    for _ in range(32):
        middle = (low + high) / 2
        centre = zeta(middle, b0, x)
        first = np.abs(centre - left) > np.abs(right - centre)
        low, high, left, right = np.where(first, [low, middle, left, centre], [middle, high, centre, right])
    real = np.abs(right - left) > 1e-4 * change  # a smooth change has shrunk with its interval
    row = row[real]
    column = np.arange(len(row)) - np.searchsorted(row, row)
    jumps = np.zeros((len(b), column.max(initial=-1) + 1))
    jumps[row, column] = low[real]
    return jumps
