"""The eigenvectors of J, in which every method for the sphere works, and a normal prior of any scale is cheap."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vireg.methods.shared import shared
from vireg.model.arrays import Array
from vireg.model.couplings import Factored
from vireg.model.problem import Data, Problem


class Spectrum(NamedTuple):
    values: Array  # J's eigenvalues, rising
    vectors: Array
    h: Array  # in their basis


def spectrum(problem: Problem) -> Spectrum:
    values, vectors = _of_gram(problem.data)
    return Spectrum(values / problem.sigma2, vectors, problem.h @ vectors)


@shared
def _of_gram(data: Data) -> tuple[Array, Array]:
    return np.linalg.eigh(data.xtx())


class ThinSpectrum:
    """Of XᵀX, less any null space that a short X makes plain."""

    def __init__(self, data: Data) -> None:
        gram = data.gram
        self._short = gram.left if isinstance(gram, Factored) and gram.left.shape[1] < gram.p else None
        if self._short is None:
            values, self._basis = _of_gram(data)
            self.values = np.where(values > 1e-14 * values.max(), values, 0.0)
        else:
            values, rows = np.linalg.eigh(self._short.T @ self._short)
            real = values > 1e-12 * values.max()
            self.values, self._basis = values[real], rows[:, real] / np.sqrt(values[real])
        self.xty = self.rotated(data.xty) * (self.values > 0)

    def rotated(self, vector: Array) -> Array:
        return (vector if self._short is None else vector @ self._short) @ self._basis

    def unrotated(self, rows: Array) -> Array:
        return rows @ self._basis.T if self._short is None else rows @ self._basis.T @ self._short.T

    @cached_property
    def vectors(self) -> Array:
        return self._basis if self._short is None else self._short @ self._basis


@shared
def thin_spectrum(data: Data) -> ThinSpectrum:
    return ThinSpectrum(data)


def bisect(is_past: Callable[[float], bool], low: float, high: float) -> float:
    """The last positive number before `is_past` turns true."""
    while low < (middle := math.sqrt(low * high)) < high:
        low, high = (low, middle) if is_past(middle) else (middle, high)
    return low
