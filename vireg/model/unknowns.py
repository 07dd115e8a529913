"""A family of models: a prior and σ² in which some numbers, the hyperparameters, are fitted or integrated out."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from vireg.model.data import Data
from vireg.model.hyperpriors import Law, Reciprocal, Weight

Values = Mapping[str, float]  # of the hyperparameters, by their dotted keys
MOST_HYPERPRIORS = 3  # the integral over them is a lattice, whose size is exponential in their number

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

    def values(self, z: Sequence[float], units: Units) -> dict[str, float]:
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

    def log_density(self, z: Sequence[float]) -> float:
        """Of the hyperpriors, in the coordinates."""
        return sum(unknown.law.log_density(float(at)) for unknown, at in zip(self.each, z, strict=True))
