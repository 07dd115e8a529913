"""The reference: which of the sound values stands for the truth, and how far the others are from it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vireg.inference.answers import Answers
from vireg.inference.checks import cross_check, rounding
from vireg.model.arrays import Array
from vireg.model.scales import Scales

HARMLESS = 1e-8  # nats of rounding: no method is more accurate


class Reference(NamedTuple):
    """The best sound value in each run, and the method that gave it: NaN and "" where there is none."""

    value: Array
    se: Array
    method: Array


class Judgement:
    """What the methods' answers on some runs come to, taken together."""

    def __init__(self, methods: Mapping[str, Answers], scales: Scales, product: Array) -> None:
        self.methods, self.size = cross_check(methods, scales, product), len(product)
        self.sound = {name: answers.sound for name, answers in self.methods.items()}
        # In order of preference, where errors are equal.
        self.candidates = [name for role in ("exact", "estimate") for name in methods if methods[name].role == role]
        self.log_z = self._best(
            {name: (own.value, np.where(own.is_exact, 0.0, own.se)) for name, own in self.methods.items()}
        )
        self.rounding = rounding(scales, self.log_z.value)
        # Rounding that could matter joins the error bar.
        self.se = np.where(self.rounding > HARMLESS, np.hypot(self.log_z.se, self.rounding), self.log_z.se)

    def error_of(self, value: Array, se: Array | float = 0.0) -> tuple[Array, Array]:
        """log Z less an approximation, and its standard error. A difference in the last bits is 0."""
        noise = np.where(self.rounding > HARMLESS, 0.0, np.minimum(100 * self.rounding, HARMLESS))
        error = self.log_z.value - value
        return np.where(np.abs(error) < noise, 0.0, error), np.hypot(
            np.where(self.se < noise, 0.0, self.se), np.nan_to_num(se)
        )

    def statistic(self, name: str) -> Reference:
        """A posterior statistic. The exact value has no standard error."""
        given = {method: own.statistics for method, own in self.methods.items() if name in own.statistics}
        none = np.full(self.size, np.nan)
        return self._best({method: (own[name], own.get(f"{name}_se", none)) for method, own in given.items()})

    def posterior_method(self, run: int, coefficients: Mapping[str, Mapping[str, Array]]) -> str:
        """Of the methods that gave these coefficients in this run, the sound one with the least error, or ""."""
        given = [name for name in self.candidates if name in coefficients and self.sound[name][run]]
        return min(given, key=lambda name: np.mean(coefficients[name].get("mean_se", 0.0)), default="")

    def _best(self, estimates: Mapping[str, tuple[Array, Array]]) -> Reference:
        """Of some methods' (values, standard errors): the exact value, else the most precise sound estimate."""
        value, se = np.full((2, self.size), np.nan)
        least, method = np.full(self.size, np.inf), np.full(self.size, "", object)
        for name in (name for name in self.candidates if name in estimates):
            own, own_se = estimates[name]
            # An estimate without an error bar comes last, but before none at all.
            order = np.where(self.methods[name].is_exact, -1.0, np.nan_to_num(own_se, nan=np.finfo(float).max))
            better = self.sound[name] & np.isfinite(own) & (order < least)
            value[better], se[better], least[better], method[better] = own[better], own_se[better], order[better], name
        return Reference(value, se, method)
