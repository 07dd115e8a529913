"""BFGS ascent within a box, for a function whose values and gradients may be noisy.

A sampler gives a gradient far more precisely than a difference of values, so the line search goes by the slope, and
asks of the values only that they do not clearly fall. It lengthens a step for as long as the slope holds up, which
carries it along the flat ridges that the evidence often has.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vireg.inference.unknowns.surface import Height, Slope
from vireg.model.arrays import Array

LONGEST_STEP = 2.0  # in any coordinate: a factor of e² in a scale
TRIALS = 8  # of a step's length
FLATTENED, OVERSHOT = 0.5, -0.8  # the slope at the end of a good step, as a share of that at its start
CALM_STEPS = 2  # that must gain less than the tolerance, one after the other

Objective = Callable[[Array], tuple[Height, Callable[[], Slope]]]


class Summit(NamedTuple):
    z: Array
    height: Height
    gradient: Array
    covariance: Array  # minus the inverse Hessian, roughly
    left: float = math.inf  # nats that may still be gained

    @property
    def spread(self) -> Array:
        """About how far each coordinate can move for a loss of half a nat."""
        return np.sqrt(self.covariance.diagonal())


def climb(objective: Objective, start: Array, limits: Array, tolerance: float, steps: int) -> Summit:
    """`objective` gives the height, and a function for the slope, which is called only if it is needed."""
    z = np.clip(start, *limits)
    height, slope = objective(z)
    if not height.sound:
        return Summit(z, height, 0 * z, np.eye(len(z)))
    gradient, curvature = slope()
    first = 1 / np.maximum(np.abs(curvature), 1.0)
    inverse, gains = np.diag(first), [np.inf] * CALM_STEPS
    for _ in range(steps):
        free = _free(z, gradient, limits)
        direction = free * (inverse @ (free * gradient))
        found = _line_search(objective, z, height, gradient, direction, limits)
        if found is None:  # at the top, on a kink, or misled by the curvature learnt so far
            gains.append(0.0)
            inverse = np.diag(np.minimum(inverse.diagonal(), first)) if gains[-2] else inverse
        else:
            moved, height, new = found
            step, fall = moved - z, gradient - new
            gains.append(max(step @ (gradient + new) / 2, step @ gradient / 2))
            z, gradient, inverse = moved, new, _updated(inverse, step, fall)
        if max(gains[-CALM_STEPS:]) < tolerance:
            break
    return Summit(z, height, gradient, inverse, sum(gains[-CALM_STEPS:]) + promise(z, gradient, inverse, limits))


def promise(z: Array, gradient: Array, covariance: Array, limits: Array) -> float:
    """The nats that a Newton step would gain."""
    pull = _free(z, gradient, limits) * gradient
    return float(pull @ covariance @ pull) / 2


def _free(z: Array, gradient: Array, limits: Array) -> Array:
    return ~(((z <= limits[0]) & (gradient < 0)) | ((z >= limits[1]) & (gradient > 0)))


def _line_search(
    objective: Objective, z: Array, height: Height, gradient: Array, direction: Array, limits: Array
) -> tuple[Array, Height, Array] | None:
    if not direction @ gradient > 1e-13:
        return None
    longest = LONGEST_STEP / np.abs(direction).max()
    length, best, level = min(1.0, longest), None, height
    for _ in range(TRIALS):
        moved = np.clip(z + length * direction, *limits)
        there, slope = objective(moved)
        fell = there.value < level.value - 3 * np.hypot(there.se, level.se) or not there.sound
        if fell or (moved - z) @ gradient <= 0:
            if best:
                break
            length, longest = length / 4, length / 4
            continue
        new = slope().gradient
        kept = (moved - z) @ new / ((moved - z) @ gradient)
        if kept < OVERSHOT:
            if best:
                break
            length = longest = length / min(1 - kept, 8)
            continue
        best, level = (moved, there, new), there
        if kept < FLATTENED or length >= longest:
            break
        length = min(length / max(1 - kept, 0.25), longest)
    return best


def _updated(inverse: Array, step: Array, fall: Array) -> Array:
    """The BFGS update of minus the inverse Hessian, which is left as it is where the function is not concave."""
    if not (bend := step @ fall) > 1e-8 * np.linalg.norm(step) * np.linalg.norm(fall):
        return inverse
    projection = np.eye(len(step)) - np.outer(step, fall) / bend
    return projection @ inverse @ projection.T + np.outer(step, step) / bend
