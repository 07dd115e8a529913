"""Where the evidence peaks. It may do so in several places, so the ascents start from several kinds of guess.

Mean field is a good guide where few coefficients matter, and a normal prior with the same two moments where many do.
Neither is more than a guide: what counts is each method's own value at the places that they suggest.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from vireg.inference.unknowns.climb import Summit, climb
from vireg.inference.unknowns.gaussian import LocalSurface, MeanFieldSurface, NormalSurface
from vireg.inference.unknowns.surface import Surface
from vireg.methods.approximate import NMF
from vireg.methods.search import modes
from vireg.methods.shared import shared
from vireg.model.arrays import Array
from vireg.model.families import normal, spike_slab
from vireg.model.problem import Problem

ROUGH = 0.03  # nats: the tolerance of an ascent that only has to come near a peak
SAME = 0.05  # in every coordinate, for two starts
MOST_ASCENTS, MOST_STARTS = 4, 8
LARGEST_SPECTRUM = 2000  # min(n, p), for which the normal guide takes a few seconds
LARGEST_SCANNED = 100  # p, up to which mean field is also tried all over the usual hyperparameters
SEARCHES = 3  # at mean field's best peak, each of which may move it


def scan(surface: Surface) -> list[Array]:
    return surface.unknowns.starts(1 + 6 * min(len(surface.unknowns.each), 4), surface.problem.data)


def distinct(points: Sequence[Array]) -> list[Array]:
    return [z for index, z in enumerate(points) if all(np.abs(z - other).max() > SAME for other in points[:index])]


def ascend(surface: Surface, start: Array, tolerance: float, share: float = 0.0) -> Summit:
    """Over all the coordinates at once."""
    axes = range(len(start))
    steps = 12 + 2 * len(start) if surface.noisy else 100 + 10 * len(start)
    return climb(lambda z: (surface(z, share), lambda: surface.slope(z, axes)), start, surface.limits, tolerance, steps)


def peaks(surface: Surface, starts: Sequence[Array], tolerance: float, most: int = MOST_ASCENTS) -> list[Summit]:
    """The highest first. A start is passed over if no valley parts it from a peak that is known."""
    sound = sorted((z for z in starts if surface(z, 0.0).sound), key=lambda z: -surface(z, 0.0).value)
    found: list[Summit] = []
    for start in sound[:MOST_STARTS]:
        if len(found) < most and not any(_joined(surface, start, peak.z) for peak in found):
            found.append(ascend(surface, start, tolerance))
    return sorted(found, key=lambda peak: -peak.height.value)


def _joined(surface: Surface, start: Array, peak: Array) -> bool:
    """Whether the way from one to the other rises throughout."""
    level = surface(start, 0.0)
    for part in (0.4,) if surface.noisy else (0.1, 0.35, 0.7):
        height = surface(start + part * (peak - start), 0.0)
        if height.value < level.value - 2 * math.hypot(height.se, level.se):
            return False
        level = height
    return True


@shared
def normal_peaks(problem: Problem) -> list[Array]:
    """Those of the normal prior that has this one's mean and variance."""
    if min(problem.n, problem.p) > LARGEST_SPECTRUM or problem.p > 10 * LARGEST_SPECTRUM:
        return []
    guide = NormalSurface(problem)
    return [peak.z for peak in peaks(guide, scan(guide), ROUGH, most=2)]


def mean_field_peaks(
    problem: Problem, tolerance: float, checks: bool = True, oracle: bool = False
) -> tuple[MeanFieldSurface, list[Summit]]:
    """The ELBO has a sheet for each of its optima. Follow several, each to its peak, and go on with the highest."""
    sheets = [(sheet, peaks(sheet, starts, tolerance)) for sheet, starts in _sheets(problem, checks, oracle)]
    sheets = sorted((pair for pair in sheets if pair[1]), key=lambda pair: -pair[1][0].height.value)
    if not sheets:
        raise ArithmeticError("the ELBO is not finite at any of the hyperparameters that were tried")
    (best, found), *others = sheets
    for _ in range(SEARCHES if checks else 0):
        if (better := best.searched(found[0].z)) is None:
            break
        others.append((best, found))
        best, found = better, [ascend(better, found[0].z, tolerance)]
    for sheet, own in others:
        found += [peak for peak in own if best.adopt(peak.z, sheet.optimum(peak.z))]
    return best, found


def _sheets(problem: Problem, checks: bool, oracle: bool) -> Iterator[tuple[MeanFieldSurface, list[Array]]]:
    cold = MeanFieldSurface(NMF, problem)
    yield cold, [_suiting(cold, np.zeros(problem.p))]
    if checks and problem.p <= LARGEST_SCANNED:
        yield MeanFieldSurface(NMF, problem), [*scan(cold), *normal_peaks(problem)]
    elif checks:
        yield MeanFieldSurface(NMF, problem), normal_peaks(problem)
    states = [problem.truth] if oracle and problem.truth is not None else []
    if checks and problem.prior.curvature is None:
        states.append(_few_large_effects(cold))
    for state in states:
        yield MeanFieldSurface(NMF, problem, state), [_suiting(cold, state)]


def _few_large_effects(surface: Surface) -> Array:
    """The best mode under a wide and rare slab. Opposite effects that hide each other are far wider than y suggests."""
    problem, units = surface.problem, surface.units
    slab = normal(sd=2 * units.coefficient * math.sqrt(problem.p))
    wide = problem.varied(spike_slab(1 / (problem.p + 1), slab), _noise(surface, np.zeros(problem.p)))
    state = modes(wide).state(0)
    if (noise := _noise(surface, state)) < wide.sigma2 / 2:  # the first search took much of the signal for noise
        return modes(wide.varied(sigma2=noise)).state(0)
    return state


def _noise(surface: Surface, state: Array) -> float:
    """σ² if it is known, or else what these coefficients leave."""
    data = surface.problem.data
    if "sigma2" not in surface.unknowns.keys:
        return surface.problem.sigma2
    left = data.yty - state @ (2 * data.xty - data.gram @ state - data.diagonal * state)
    return max(left / max(data.n - np.count_nonzero(state), 1), 1e-8 * surface.units.variance)


def _suiting(surface: Surface, state: Array) -> Array:
    """The hyperparameters that best suit these coefficients."""
    fixed = surface.problem.varied(sigma2=_noise(surface, state))
    local = LocalSurface(surface, fixed, state[None], np.ones(1))
    return ascend(local, max(scan(local), key=lambda z: local(z).value), 0.3).z
