"""The regression y = Xβ + ε, ε ~ N(0, σ²I), as the methods see it:

J = XᵀX/σ²     h = Xᵀy/σ²     d = diag(J)     C = J − diag(d)
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from vireg.model.arrays import Array, Formula
from vireg.model.couplings import Coupling, Dense, Factored
from vireg.model.priors import Prior, Sphere
from vireg.model.scales import Scales

if TYPE_CHECKING:
    from vireg.model.designs import Design

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Data:
    """All that the methods need of X and y."""

    gram: Coupling  # XᵀX less its diagonal
    diagonal: Array
    xty: Array
    yty: float  # NaN if unknown
    n: int
    names: tuple[str, ...] | None = None

    @classmethod
    def from_arrays(cls, x: Array, y: Array, names: Sequence[str] | None = None) -> "Data":
        x, y = np.asarray(x, float), np.asarray(y, float)
        n, p = x.shape
        if p < 256 or n > 16 * p:  # XᵀX is then cheap, or much the smaller
            return cls.from_statistics(x.T @ x, y @ x, n, float(y @ y), names)
        gram = Factored(x)
        return cls(gram, gram.diagonal, y @ x, float(y @ y), n, None if names is None else tuple(names))

    @classmethod
    def from_statistics(
        cls, xtx: Array, xty: Array, n: int, yty: float = math.nan, names: Sequence[str] | None = None
    ) -> "Data":
        gram = np.array(xtx, float)
        diagonal = gram.diagonal().copy()
        np.fill_diagonal(gram, 0.0)
        labels = None if names is None else tuple(names)
        return cls(Dense(gram), diagonal, np.array(xty, float), float(yty), int(n), labels)


@dataclass(frozen=True, eq=False)
class Setting:
    """A model, and how its data arise. Without a design they are observed."""

    prior: Any  # a Prior or a Sphere
    sigma2: float
    p: int
    n: int
    design: "Design | None" = None
    signal: Formula | Prior | Sphere | None = None  # φ(x), a law, or None for the prior itself
    true_sigma2: float | None = None
    statistics: Mapping[str, Formula] = field(default_factory=dict)  # ζ(b, b0, x) by name

    @property
    def noise_sd(self) -> float:
        return math.sqrt(self.sigma2 if self.true_sigma2 is None else self.true_sigma2)

    @property
    def well_specified(self) -> bool:
        """Whether the data come from the model itself, which makes the true coefficients a posterior draw."""
        from_prior = self.signal is None or self.signal == self.prior
        return self.design is not None and from_prior and self.true_sigma2 in (None, self.sigma2)

    @property
    def positions(self) -> Array:
        """x = i/p for each coefficient."""
        return np.arange(1, self.p + 1) / self.p

    def draw(self, seed: np.random.SeedSequence) -> "Problem":
        """The signal has a stream of its own, so that X and the standardised noise do not depend on the prior."""
        assert self.design is not None, "observed data are not drawn"
        for_signal, for_design = (
            np.random.default_rng(np.random.SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, k))) for k in (0, 1)
        )
        signal = self.prior if self.signal is None else self.signal
        truth = np.zeros(self.p) + (signal(self.positions) if callable(signal) else signal.draw(for_signal, self.p))
        return Problem(self, self.design.draw(truth, self.n, self.noise_sd, for_design), truth)


class Problem:
    """A model with its data, and the true coefficients if they are known."""

    def __init__(self, setting: Setting, data: Data, truth: Array | None = None) -> None:
        self.setting, self.data, self.truth = setting, data, truth
        self.prior, self.sigma2, self.p, self.n = setting.prior, setting.sigma2, len(data.xty), data.n
        self.h, self.d = data.xty / self.sigma2, data.diagonal / self.sigma2
        self._shared: dict[Any, tuple[Any, set[Any]]] = {}
        self.seconds: dict[Any, float] = {}  # of each piece of shared work, less the pieces that it needed
        self.reused: set[Any] = set()  # the pieces that the current method has needed

    @cached_property
    def given_coupling(self) -> Coupling:
        """C in the form that the data came in, which is the quickest for a few products."""
        return self.data.gram if self.sigma2 == 1 else self.data.gram.scaled(1 / self.sigma2)

    @cached_property
    def coupling(self) -> Coupling:
        return self.given_coupling.compact()

    @cached_property
    def scales(self) -> Scales:
        baseline = float(self.prior.tilt(0.0, self.d).c.sum()) if isinstance(self.prior, Prior) else 0.0
        return Scales(baseline, self.data.yty, self.n, self.p, self.sigma2)

    def precision(self) -> Array:
        """J, as a new dense array."""
        matrix = self.coupling.dense().copy()
        np.fill_diagonal(matrix, self.d)
        return matrix

    def shared(self, function: Callable[["Problem"], T]) -> T:
        """function(self), computed once. `reused` lets each method that needs it be charged for its time."""
        if function not in self._shared:
            start, earlier = time.perf_counter(), sum(self.seconds.values())
            outer, self.reused = self.reused, set()
            try:
                self._shared[function] = function(self), self.reused | {function}
            finally:
                self.reused = outer
            self.seconds[function] = time.perf_counter() - start - (sum(self.seconds.values()) - earlier)
        value, needs = self._shared[function]
        self.reused |= needs
        return value
