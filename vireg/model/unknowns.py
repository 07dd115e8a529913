"""A family of models: a prior and σ² in which some numbers, the hyperparameters, are fitted or integrated out."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array
from vireg.model.data import Data
from vireg.model.hyperpriors import Law, Reciprocal, Weight

Values = Mapping[str, float]  # of the hyperparameters, by their dotted keys
MOST_HYPERPRIORS = 3  # the integral over them is a lattice, whose size is exponential in their number
TRIES = 400  # points, of which one must make a prior

# Evidences can be ranked only within a kind. An improper one has an arbitrary constant, and a fitted one pays
# nothing for its freedom.
Kind = Literal["proper", "improper", "fitted", "improper and fitted"]


class Units(NamedTuple):
    """The sizes that the data suggest, by which a search is the same in any units."""

    number: float = 1.0
    variance: float = 1.0  # of y
    coefficient: float = 1.0  # with which orthogonal columns would explain all of it

    @classmethod
    def of(cls, data: Data) -> "Units":
        columns = float(data.diagonal.sum()) or 1.0
        squares = data.yty if data.yty > 0 else data.n * float(data.xty @ data.xty) / columns or data.n
        return cls(1.0, squares / data.n, math.sqrt(squares / columns))


class Unknown(NamedTuple):
    key: str
    law: Law
    unit: str = "number"  # a field of Units


@dataclass(frozen=True, eq=False)
class Unknowns:
    """`member(values, data)` gives the prior and σ². It raises InputError where the values make no prior."""

    each: tuple[Unknown, ...]
    member: Callable[[Values, Data | None], tuple[Any, float]]

    @property
    def keys(self) -> list[str]:
        return [unknown.key for unknown in self.each]

    @property
    def kind(self) -> Kind:
        fitted = any(unknown.law.fitted for unknown in self.each)
        if any(isinstance(unknown.law, Reciprocal) for unknown in self.each):
            return "improper and fitted" if fitted else "improper"
        return "fitted" if fitted else "proper"

    def values(self, z: Iterable[float], units: Units) -> dict[str, float]:
        """The hyperparameters at these coordinates."""
        pairs = zip(self.each, z, strict=True)
        values = {key: law.value(float(at), getattr(units, unit)) for (key, law, unit), at in pairs}
        lists = defaultdict(list)
        for key, law, _ in self.each:
            if isinstance(law, Weight):
                lists[key.rpartition(".")[0]].append(key)
        for keys in lists.values():
            total = math.fsum(values[key] for key in keys) or 1.0
            values |= {key: values[key] / total for key in keys}
        return values

    def log_density(self, z: Iterable[float]) -> float:
        """Of the hyperpriors, in the coordinates."""
        return sum(unknown.law.log_density(float(at)) for unknown, at in zip(self.each, z, strict=True))

    def inside(self, z: Iterable[float]) -> Array:
        return np.array([unknown.law.inside(float(at)) for unknown, at in zip(self.each, z, strict=True)])

    @property
    def limits(self) -> Array:
        """Two rows: the least and the greatest coordinates."""
        return np.transpose([unknown.law.limits for unknown in self.each])

    def starts(self, count: int, data: Data | None = None) -> list[Array]:
        """Up to so many points that make a prior, spread evenly over the usual coordinates, with their middle first.

        The usual ones may all fail, as when `low` is given and `high` is fitted. Then the search widens.
        """
        low, high = np.transpose([unknown.law.usual for unknown in self.each])
        units, faults = Units.of(data) if data else Units(), []
        found: list[Array] = []
        for index, place in enumerate(_kronecker(len(self.each), max(TRIES, count))):
            widening = 1 if found and index < 4 * count else 1 + index / 20
            z = np.clip((low + high) / 2 + widening * (high - low) * (place - 0.5), *self.limits)
            try:
                self.member(self.values(z, units), data)
            except InputError as error:
                faults.append(error)
                continue
            found.append(z)
            if len(found) == count:
                break
        if not found:
            raise faults[0]
        return found


def _kronecker(dimensions: int, count: int) -> Array:
    """Evenly spread points of the unit cube, from its centre on: the additive sequence of Roberts (2018)."""
    ratio = 2.0
    for _ in range(30):
        ratio = (1 + ratio) ** (1 / (dimensions + 1))
    return (0.5 + np.arange(count)[:, None] * ratio ** -np.arange(1.0, dimensions + 1)) % 1
