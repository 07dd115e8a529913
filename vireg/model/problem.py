"""The regression y = Xβ + ε, ε ~ N(0, σ²I), as the methods see it:

J = XᵀX/σ²     h = Xᵀy/σ²     d = diag(J)     C = J − diag(d)

Or a logistic one (`outcomes`), which has no σ², and which `methods.logistic` turns into regressions of that kind.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from vireg.model.arrays import Array, Formula
from vireg.model.couplings import Coupling
from vireg.model.data import Data
from vireg.model.designs import Design
from vireg.model.outcomes import BINOMIAL, GAUSSIAN, Family
from vireg.model.priors import Prior, Sphere, Tilt
from vireg.model.scales import Scales
from vireg.model.unknowns import Unknowns, Values


@dataclass(frozen=True, eq=False)
class Setting:
    """A model, and how its data arise. Without a design they are observed."""

    prior: Any  # a Prior or a Sphere
    sigma2: float
    p: int
    n: int
    design: Design | None = None
    signal: Formula | Prior | Sphere | None = None  # φ(x), a law, or None for the prior itself
    true_sigma2: float | None = None
    statistics: Mapping[str, Formula] = field(default_factory=dict)  # ζ(b, b0, x) by name
    unknowns: Unknowns | None = None  # with them, `prior` and `sigma2` are only a typical member of the family
    shifts: Array | None = None  # what is added to each coefficient's prior log odds of not being 0
    family: Family = GAUSSIAN  # under `binomial`, `sigma2` is 1 and means nothing
    true_intercept: float | None = None  # of a simulated yes-or-no response; without it the model has no intercept

    @property
    def noise_sd(self) -> float:
        return math.sqrt(self.sigma2 if self.true_sigma2 is None else self.true_sigma2)

    @property
    def well_specified(self) -> bool:
        """Whether the data come from the model itself, which makes the true coefficients a posterior draw."""
        from_prior = self.signal is None or self.signal == self.prior
        same_noise = self.true_sigma2 in (None, self.sigma2)
        return self.design is not None and self.unknowns is None and from_prior and same_noise

    def shifts_of(self, rows: Any) -> Array | None:
        return None if self.shifts is None else self.shifts[rows]

    def reweighting(self, spike: Any) -> Array:
        """What each coefficient, in a row, adds to the log weights of the prior's parts. `spike` marks that at 0."""
        if self.shifts is None:
            return np.zeros((self.p, len(spike)))
        return np.where(spike, 0.0, self.shifts[:, None]) - self.prior.log_shifted_mass(self.shifts)[:, None]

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
        if self.family == BINOMIAL:
            return Problem(self, self.design.draw_outcomes(truth, self.n, self.true_intercept, for_design), truth)
        return Problem(self, self.design.draw(truth, self.n, self.noise_sd, for_design), truth)


@dataclass(frozen=True, eq=False)
class Problem:
    """A model with its data, and the true coefficients if they are known."""

    setting: Setting
    data: Data
    truth: Array | None = None
    origin: "Problem | None" = field(default=None, repr=False)  # the problem that this one varies
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # what methods have derived from it

    def varied(self, prior: Prior | Sphere | None = None, sigma2: float | None = None) -> "Problem":
        """The same data under another prior or σ². XᵀX is not formed again, nor is anything in the data's cache."""
        old = self.setting
        setting = replace(
            old,
            prior=prior or old.prior,
            sigma2=sigma2 or old.sigma2,
            signal=old.prior if old.signal is None else old.signal,
            true_sigma2=old.true_sigma2 or old.sigma2,
            unknowns=None,
        )
        return replace(self, setting=setting, origin=self.origin or self)

    def at(self, values: Values) -> "Problem":
        """The problem with its unknown hyperparameters fixed at these values."""
        assert self.setting.unknowns is not None, "it has no unknowns"
        return self.varied(*self.setting.unknowns.member(values, self.data))

    @property
    def prior(self) -> Any:
        return self.setting.prior

    @property
    def sigma2(self) -> float:
        return self.setting.sigma2

    @property
    def p(self) -> int:
        return len(self.data.xty)

    @property
    def n(self) -> int:
        return self.data.n

    @cached_property
    def h(self) -> Array:
        return self.data.xty / self.sigma2

    @cached_property
    def d(self) -> Array:
        return self.data.diagonal / self.sigma2

    @cached_property
    def given_coupling(self) -> Coupling:
        """C in the form that the data came in, which is the quickest for a few products."""
        if self.origin and self.origin.sigma2 == self.sigma2:
            return self.origin.given_coupling
        return _scaled(self.data.gram, 1 / self.sigma2)

    @cached_property
    def coupling(self) -> Coupling:
        """C in the form that is the quickest for many products."""
        if self.origin and self.origin.coupling is not self.origin.given_coupling:
            return _scaled(self.origin.coupling, self.origin.sigma2 / self.sigma2)
        return self.given_coupling.compact()

    @cached_property
    def scales(self) -> Scales:
        if self.setting.family == BINOMIAL:
            return Scales(math.nan, self.data.yty, self.n, self.p, math.nan)
        if unknowns := self.setting.unknowns:
            return Scales(
                math.nan, self.data.yty, self.n, self.p, math.nan if "sigma2" in unknowns.keys else self.sigma2
            )
        baseline = float(self.tilt(0.0, self.d).c.sum()) if isinstance(self.prior, Prior) else 0.0
        return Scales(baseline, self.data.yty, self.n, self.p, self.sigma2)

    @cached_property
    def shifts(self) -> Array:
        return np.zeros(self.p) if self.setting.shifts is None else self.setting.shifts

    def tilt(self, theta: Any, d: Any) -> Tilt:
        """Each coefficient's own prior, tilted. The last axis runs over the coefficients."""
        return self.prior.tilt(theta, d, self.setting.shifts)

    def precision(self) -> Array:
        """J, as a new dense array."""
        matrix = self.coupling.dense().copy()
        np.fill_diagonal(matrix, self.d)
        return matrix


def _scaled(coupling: Coupling, factor: float) -> Coupling:
    return coupling if factor == 1 else coupling.scaled(factor)
