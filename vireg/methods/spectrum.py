"""The eigenvectors of J, in which every method for the sphere works."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vireg.methods.shared import shared
from vireg.model.arrays import Array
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
    return np.linalg.eigh(data.gram.dense() + np.diag(data.diagonal))


def bisect(is_past: Callable[[float], bool], low: float, high: float) -> float:
    """The last positive number before `is_past` turns true."""
    while low < (middle := math.sqrt(low * high)) < high:
        low, high = (low, middle) if is_past(middle) else (middle, high)
    return low
