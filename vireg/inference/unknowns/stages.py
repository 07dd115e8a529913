"""From the peaks of a surface to a result: fit, integrate, and average."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vireg.inference.unknowns import findings
from vireg.inference.unknowns.average import averaged
from vireg.inference.unknowns.climb import Summit, climb, promise
from vireg.inference.unknowns.lattice import Accuracy, Frame, Integral, integrate, settle
from vireg.inference.unknowns.sampled import SampledSurface
from vireg.inference.unknowns.surface import Height, Slope, Surface
from vireg.methods.result import Note, Result, Status
from vireg.model.arrays import Array

FINE = Accuracy(step=1.0, tolerance=1e-5, most=20_000)
MEDIUM = Accuracy(step=1.2, tolerance=3e-4, most=3000)
COARSE = Accuracy(step=1.45, tolerance=1e-2, most=500, patience=3.0)
FITTED = 1e-8  # nats: the tolerance of an ascent on exact values
MOST_DOUBT = 0.05  # the share of the mass that may rest on points without a sound value
EXACT_ENOUGH = 1e-3  # nats
AT_LIMIT = 0.5  # a peak so near to the limit of its coordinate has mass beyond it
UNFINISHED = 0.25  # nats of error in the rule, or left to gain, at which neither can be believed
IMPRECISE = 0.1  # nats, for an approximation


class Solution(NamedTuple):
    surface: Surface
    integral: Integral
    peaks: list[Array]
    summit: Summit | None = None  # over the fitted coordinates


def solve(surface: Surface, found: list[Summit], accuracy: Accuracy, tolerance: float) -> Solution:
    best, axes, summit = found[0], surface.integrated, None
    if np.any(np.abs(best.z - surface.limits)[:, axes] < AT_LIMIT):
        beyond = best.z + AT_LIMIT * np.sign(best.gradient)
        return Solution(surface, Integral(best.height.value, best.z[None], np.ones(1), 0.0, 0.0, 1.0, beyond), [best.z])
    steps = np.zeros((len(axes), len(best.z)))
    steps[:, axes] = accuracy.step * np.linalg.cholesky(best.covariance[np.ix_(axes, axes)]).T
    frame = settle(surface, best.z, accuracy.step, steps)
    seeds = [peak.z for peak in found]
    if surface.fitted:
        summit, frame = _fit(surface, frame, seeds, tolerance)
        frame = settle(surface, frame.centre, accuracy.step, frame.steps)
    integral = integrate(surface, frame, accuracy, seeds)
    while not surface.confirms(integral.points, integral.weights):
        integral = integrate(surface, frame, accuracy, seeds)
    return Solution(surface, integrate(surface, frame, accuracy, seeds) if surface.noisy else integral, seeds, summit)


def _fit(surface: Surface, frame: Frame, seeds: list[Array], tolerance: float) -> tuple[Summit, Frame]:
    """Maximise the integral. Its gradient is the posterior mean of the gradient at the nodes."""
    axes = surface.fitted

    def moved(fitted: Array) -> Frame:
        centre = frame.centre.copy()
        centre[axes] = fitted
        return frame._replace(centre=centre)

    def objective(fitted: Array) -> tuple[Height, Callable[[], Slope]]:
        integral = integrate(surface, moved(fitted), rough, seeds)
        heavy = integral.weights > rough.tolerance / 10
        error = integral.noise + integral.error

        def slope() -> Slope:
            slopes = [surface.slope(z, axes) for z in integral.points[heavy]]
            return Slope(*np.average(slopes, axis=0, weights=integral.weights[heavy]))

        return Height(integral.value, error, integral.doubtful < MOST_DOUBT), slope

    rough = COARSE._replace(tolerance=0.05) if surface.noisy else COARSE._replace(tolerance=2e-3)
    if surface.integrated:
        tolerance = max(tolerance, FINE.tolerance)
    steps = 12 + 2 * len(axes) if surface.noisy else 100 + 10 * len(axes)
    summit = climb(objective, frame.centre[axes], surface.limits[:, axes], tolerance, steps)
    frame = moved(summit.z)
    if isinstance(surface, SampledSurface):  # new draws show what the ascent gained from the noise of the old
        surface.afresh(frame.centre)
        height, slope = objective(summit.z)
        left = promise(summit.z, slope().gradient, summit.covariance, surface.limits[:, axes]) if height.sound else 0.0
        summit = summit._replace(left=summit.left + left + tolerance / 4)
    return summit, frame


def result_of(solution: Solution, rng: np.random.Generator | None = None) -> Result:
    """With `rng`, it has draws."""
    surface, integral, _, summit = solution
    if integral.doubtful > MOST_DOUBT:
        assert integral.fault is not None
        return findings.unsound(surface, integral.fault, integral.value)
    notes, se = list(findings.pressed(surface, integral)), integral.se
    status: Status = "ok"
    if summit:
        notes += findings.boundaries(surface, summit, integral.points[0])
        se = math.hypot(se, 2 * summit.left)
    if findings.PERFECT_FIT in notes:
        return Result("unreliable", integral.value, notes=[findings.PERFECT_FIT])
    if integral.error > UNFINISHED:
        status = "not_converged"
        notes.append(Note(status, "the hyperparameters' posterior is too wide or too rough to integrate", "error"))
    elif summit and summit.left > (UNFINISHED if surface.noisy else UNFINISHED / 25):
        status, text = "not_converged", "the search for the best hyperparameters stopped short of a maximum"
        notes.append(Note("not_converged", text, "error"))
    elif se > (EXACT_ENOUGH if surface.method.role == "exact" else IMPRECISE) and not surface.noisy:
        status, text = "imprecise", f"the integral or maximum over the hyperparameters is good only to {se:.1g} nats"
        notes.append(Note("imprecise", text))
    (statistics, coefficients), draws = averaged(surface, integral, rng)
    if summit and surface.noisy:
        statistics |= _fitted_errors(surface, summit, integral.points[0])
    shown = se if surface.noisy or status == "imprecise" else math.nan
    if surface.method.role == "bound" and surface.integrated:  # the cross-checks must allow for the rule's error
        shown = max(se, 10 * FINE.tolerance)
    return Result(status, integral.value, shown, notes, statistics=statistics, coefficients=coefficients, draws=draws)


def _fitted_errors(surface: Surface, summit: Summit, z: Array) -> dict[str, float]:
    """How far from the true maximiser the ascent may have stopped, given what it may have left to gain."""
    errors, best = {}, surface.values(z)
    for axis, spread in zip(surface.fitted, summit.spread, strict=True):
        key, step = surface.unknowns.keys[axis], spread * math.sqrt(4 * summit.left) * np.eye(len(z))[axis]
        errors[f"{key}_se"] = max(abs(surface.values(end)[key] - best[key]) for end in (z - step, z + step))
    return errors
