"""exp, log, and the normal tail and quantile over lanes, as polynomials that are fitted at compilation.

Each is good to a few units in the last place in single precision, and to about 1e-13 in double.
"""

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from vireg.compiled import inlined
from vireg.compiled.lanes import Values, exponent, floor, polynomial, power_of_two, sqrt

LN2_HIGH = 0.693359375  # so few bits that its whole multiples are exact
LN2_LOW = -2.1219444005469058e-4
MEDIAN = math.sqrt(2 * math.log(2))  # sqrt(−2 log P) at P = 1/2
DEEPEST = 10.0  # and at the least P that `quantile` serves, about 2e-22
_FAR_END = (DEEPEST - MEDIAN - 3) / (DEEPEST - MEDIAN + 3)


def _fitted(function: Callable[[float], float], low: float, high: float, short: int, long: int) -> Any:
    """`function` on [low, high], interpolated at degree `short` for single precision and `long` for double."""

    def coefficients(degree: int) -> Any:
        fit = Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
        return fit.convert(kind=Polynomial).coef[::-1]

    return polynomial(lambda is_single: coefficients(short if is_single else long))


def _scaled_tail(z: float) -> float:
    x = 4 * (1 + z) / (1 - z)
    if x < 20:
        return (x + 4) * math.exp(x * x / 2) * math.erfc(x / math.sqrt(2)) / 2
    fraction = x  # Laplace's continued fraction, where erfc would underflow
    for k in range(30, 0, -1):
        fraction = x + k / fraction
    return (x + 4) / fraction / math.sqrt(2 * math.pi)


def _scaled_quantile(z: float) -> float:
    beyond = 3 * (1 + z) / (1 - z)
    return -NormalDist().inv_cdf(math.exp(-((MEDIAN + beyond) ** 2) / 2)) / beyond


_exp = _fitted(math.exp, -math.log(2) / 2, math.log(2) / 2, 6, 10)
_log = _fitted(lambda square: 2 * math.atanh(math.sqrt(square)) / math.sqrt(square), 0, 0.0295, 3, 6)
_tail = _fitted(_scaled_tail, -1, 1, 10, 20)
_quantile = _fitted(_scaled_quantile, -1, _FAR_END, 8, 18)


@inlined
def exp(x: Values) -> Values:
    """For x that does not overflow."""
    x = max(x, -800.0)
    k = floor(x * 1.4426950408889634 + 0.5)
    return _exp(x - k * LN2_HIGH - k * LN2_LOW) * power_of_two(k)


@inlined
def log(x: Values) -> Values:
    k = exponent(x * 1.4142135623730951)
    mantissa = x * power_of_two(-k)
    z = (mantissa - 1) / (mantissa + 1)
    return k * 0.6931471805599453 + z * _log(z * z)


@inlined
def tail(x: Values) -> Values:
    """exp(x²/2) P(Z > x), for x ≥ 0."""
    inverse = 1 / (x + 4)
    return inverse * _tail((x - 4) * inverse)


@inlined
def quantile(log_probability: Values) -> Values:
    """The z ≥ 0 with this log P(Z > z)."""
    beyond = min(sqrt(max(-2 * log_probability, MEDIAN**2)), DEEPEST) - MEDIAN
    return beyond * _quantile((beyond - 3) / (beyond + 3))
