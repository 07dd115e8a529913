"""Units in which the coefficients are of order 1, so that no tolerance or rounding depends on the user's.

With β = u·β′, the problem in β′ has the prior of β/u, the response y/u and the variance σ²/u². X stays as it is, and so
does log Z. u is a power of 2, by which numbers scale without rounding.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from vireg.methods.result import Result
from vireg.methods.shared import shared
from vireg.model.arrays import Array, Formula
from vireg.model.priors import Prior, Sphere
from vireg.model.problem import Problem, Setting

NEAR_ONE = 6  # a scale within 2^±6 does no harm, and is left alone to save the copies
# The power of u in each part of a result that has units, and in its standard error.
POWERS = {"mean": 1, "sd": 1, "optimiser": 1, "distance": 2, "mse": 2, "replica_mse": 2, "replica_amp_mse": 2}

T = TypeVar("T", float, Array)


def in_standard_units(subject: Problem | Setting) -> tuple[Problem | Setting, float]:
    """The subject in β′, and u."""
    if isinstance(subject, Problem):
        return _rescaled(subject) or (subject, 1.0)
    unit = _unit(subject, 1 / subject.sigma2)  # designs have columns of about unit length
    return (subject if unit == 1 else _setting_in(subject, unit)), unit


def in_given_units(result: Result, unit: float) -> Result:
    if unit == 1:
        return result

    def restored(parts: dict[str, T]) -> dict[str, T]:
        return {name: part * unit ** POWERS.get(name.removesuffix("_se"), 0) for name, part in parts.items()}

    return replace(
        result,
        columns=restored(result.columns),
        statistics=restored(result.statistics),
        coefficients=restored(result.coefficients),
        arrays=restored(result.arrays),
        tilts=result.tilts and (result.tilts[0] / unit, result.tilts[1] / unit**2),
        draws=result.draws and replace(result.draws, states=result.draws.states.astype(float) * unit),
    )


def _unit(setting: Setting, d: float) -> float:
    """Midway, in logarithms, between a coefficient's size under the prior and its spread under the posterior."""
    if setting.unknowns or isinstance(setting.prior, Sphere) or isinstance(setting.signal, Sphere):
        return 1.0
    square = setting.prior.variance + setting.prior.mean**2 or 1 / (d or 1.0)
    exponent = round((math.log2(square) - math.log2(d + 1 / square)) / 4)
    return 2.0**exponent if abs(exponent) > NEAR_ONE else 1.0


@shared
def _rescaled(problem: Problem) -> tuple[Problem, float] | None:
    if (unit := _unit(problem.setting, float(problem.d.mean()))) == 1:
        return None
    data = problem.data
    if (_rescaled, unit) not in data.cache:  # so that other priors on these data share what is derived from them
        data.cache[_rescaled, unit] = replace(data, xty=data.xty / unit, yty=data.yty / unit**2)
    truth = None if problem.truth is None else problem.truth / unit
    return Problem(_setting_in(problem.setting, unit), data.cache[_rescaled, unit], truth, problem.origin), unit


def _setting_in(setting: Setting, unit: float) -> Setting:
    signal: Any = setting.signal
    if signal is not None:
        signal = signal.scaled(1 / unit) if isinstance(signal, Prior) else _Signal(signal, unit)
    return replace(
        setting,
        prior=setting.prior.scaled(1 / unit),
        sigma2=setting.sigma2 / unit**2,
        true_sigma2=setting.true_sigma2 and setting.true_sigma2 / unit**2,
        signal=signal,
        statistics={name: _Statistic(zeta, unit) for name, zeta in setting.statistics.items()},
    )


@dataclass(frozen=True)
class _Signal:
    given: Formula
    unit: float

    def __call__(self, x: Array) -> Array:
        return self.given(x) / self.unit


@dataclass(frozen=True)
class _Statistic:
    """The user's formula sees the coefficients in the user's units."""

    given: Formula
    unit: float

    def __call__(self, b: Array, b0: Array, x: Array) -> Array:
        return self.given(self.unit * b, self.unit * b0, x)
