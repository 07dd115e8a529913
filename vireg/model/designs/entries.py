"""Laws for the entries of X other than the normal. Each has mean 0 and variance 1."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from numpy.random import Generator

from vireg.errors import InputError
from vireg.model.arrays import Array


class Entries(ABC):
    @property
    def light(self) -> bool:
        """Whether the fourth moment is finite, without which XᵀX has eigenvalues that grow with p."""
        return True

    @abstractmethod
    def draw(self, rng: Generator, shape: tuple[int, int]) -> Array: ...


@dataclass(frozen=True)
class Rademacher(Entries):
    def draw(self, rng: Generator, shape: tuple[int, int]) -> Array:
        return 2.0 * rng.integers(2, size=shape, dtype=bool) - 1


@dataclass(frozen=True)
class Uniform(Entries):
    def draw(self, rng: Generator, shape: tuple[int, int]) -> Array:
        return rng.uniform(-math.sqrt(3), math.sqrt(3), shape)


@dataclass(frozen=True)
class StudentT(Entries):
    df: float

    def __post_init__(self) -> None:
        if not 2 < self.df < math.inf:
            raise InputError(f"Student's t has a variance only if df is over 2, and it is {self.df:g}.", "entries")

    @property
    def light(self) -> bool:
        return self.df > 4

    def draw(self, rng: Generator, shape: tuple[int, int]) -> Array:
        return math.sqrt(1 - 2 / self.df) * rng.standard_t(self.df, shape)
