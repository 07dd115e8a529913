"""The limiting variational problem on one quadrature grid.

With W = PPᵀ − NNᵀ, the field is W(φ − m) = Pu − Nv for two short vectors, and the problem becomes

    max over v, min over u, of   (‖Pᵀφ − u‖² − ‖Nᵀφ − v‖²)/2σ² + E[c(θ, d) − c(0, d)]

This is convex in u, so Newton's method finds u, and a positive semidefinite W has one optimum whatever the prior. Only
v, which for ANOVA is one number, can have several optima.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vireg.model import quadrature
from vireg.model.arrays import Array, Formula
from vireg.model.designs import Design, Kernel
from vireg.model.priors import Prior


class Model(NamedTuple):
    """All that the limit depends on."""

    design: Design
    prior: Prior
    signal: Formula | Prior
    sigma2: float
    noise_sd: float

    def mean_signal(self, x: Array) -> Array:
        return np.zeros_like(x) + (self.signal.mean if isinstance(self.signal, Prior) else self.signal(x))


class Levels(NamedTuple):
    """How many times the rule for each variable has been doubled."""

    x: int = 0
    z: int = 0
    signal: int = 0
    t: int = 0


class Point(NamedTuple):
    """A function's value and derivatives at (u, v), with m and the mean tilted variance at each x."""

    at: Array
    value: float
    gradient: Array
    hessian: Array
    mean: Array
    variance: Array


class Slice:
    """The model at some points x. Arrays of θ are indexed by x, β₀ and Z."""

    def __init__(self, model: Model, levels: Levels, x: Array, kernel: Kernel | None = None) -> None:
        self.model, self.x = model, x
        self.kernel = kernel or model.design.kernel(x, levels.t)
        self.factors = np.hstack([self.kernel.positive, -self.kernel.negative])
        self.d = self.kernel.psi[:, None, None] / model.sigma2
        self.z = np.linspace(-7.2, 7.2, 24 * 2**levels.z + 1)
        if isinstance(model.signal, Prior):
            values, self.signal_weights = quadrature.prior_rule(model.signal, levels.signal)
            self.truth = values[None, :, None]
        else:
            self.truth, self.signal_weights = model.mean_signal(x)[:, None, None], np.ones(1)

    @property
    def size(self) -> int:
        return len(self.x) * len(self.signal_weights) * len(self.z)

    def theta(self, at: Array, z: Array) -> Array:
        field = (self.factors @ at)[:, None, None] / self.model.sigma2
        return field + self.d * self.truth + self.model.noise_sd * np.sqrt(self.d / self.model.sigma2) * z

    def weights(self, z: Array) -> Array:
        """Over β₀ and Z. For smooth functions of a normal variable, equal steps converge faster than any power."""
        density = np.exp(-z * z / 2)
        return self.signal_weights[:, None] * density / density.sum(axis=-1, keepdims=True)

    def averages(self, at: Array) -> list[Array]:
        """c, ċ and c̈ at each x, averaged over β₀ and Z."""
        tilt, weights = self.model.prior.tilt(self.theta(at, self.z), self.d), self.weights(self.z)
        return [np.tensordot(values, weights) for values in (tilt.c, tilt.mean, tilt.variance)]


class Grid(Slice):
    """A slice through the nodes of a mesh, on which the problem can be solved."""

    def __init__(self, model: Model, levels: Levels, mesh: Array, kernel: Kernel | None = None) -> None:
        self.levels, self.edges = levels, quadrature.halved(mesh, levels.x)
        x, self.dx = quadrature.gauss_rule(self.edges)
        super().__init__(model, levels, x, kernel)
        self.rank = self.kernel.positive.shape[1]
        self.signs = np.where(np.arange(self.factors.shape[1]) < self.rank, 1.0, -1.0)
        self.target = self.fixed_point(np.zeros_like(x))
        self.scale = math.sqrt(model.prior.variance + model.prior.mean**2 + self.dx @ model.mean_signal(x) ** 2) or 1.0
        self.scale *= math.sqrt(self.dx @ np.sum(self.factors**2, axis=1))  # the size to expect of u and v
        self._baseline = model.prior.tilt(0.0, self.d[:, 0, 0]).c

    def fixed_point(self, mean: Array) -> Array:
        """The (u, v) that this m calls for."""
        return self.signs * (self.dx * (self.model.mean_signal(self.x) - mean) @ self.factors)

    def residual(self, point: Point) -> float:
        """Of the undamped fixed-point equation, relative."""
        return float(np.linalg.norm(point.at - self.fixed_point(point.mean))) / (self.scale or 1.0)

    def certified(self) -> bool:
        """Whether the problem is strictly concave in F, so that its optimum is unique."""
        if not self.kernel.negative.size or self.model.prior.curvature is not None:
            return True
        largest = self.model.prior.largest_variance(self.d[:, 0, 0])
        return bool(self.dx * largest @ np.sum(self.kernel.negative**2, axis=1) < self.model.sigma2)

    def flat(self, point: Point) -> bool:
        """Whether rounding hides where on a plateau in v this optimum lies."""
        if not self.kernel.negative.size:
            return False
        return bool(np.linalg.eigvalsh(point.hessian)[0] < 1e-6 / self.scale**2 + 1e-11 / self.model.sigma2)

    def optima(self, starts: list[Array], search: bool) -> list[Point]:
        """The distinct local optima, ordered by v, from these starts and, to `search`, from a wide range of v."""
        if self.certified():
            return [self._ascend(starts[0])]
        offsets = np.linspace(-3, 3, 12 * search)[:, None] * self.scale * (self.signs < 0)
        points = [self._ascend(at) for at in (*starts, *(self.target + offsets))]
        peaks = [point for point in points if np.linalg.eigvalsh(point.hessian)[0] >= 0] or points
        peaks.sort(key=lambda point: point.at[-1])
        return [b for i, b in enumerate(peaks) if i == 0 or b.at[-1] - peaks[i - 1].at[-1] > 1e-4 * self.scale]

    def _evaluate(self, at: Array) -> Point:
        c, mean, variance = self.averages(at)
        sigma2, weighted = self.model.sigma2, self.factors * np.sqrt(self.dx * variance)[:, None]
        value = self.signs @ (self.target - at) ** 2 / (2 * sigma2) + self.dx @ (c - self._baseline)
        gradient = self.signs * (at - self.fixed_point(mean)) / sigma2
        hessian = (np.diag(self.signs) + weighted.T @ weighted / sigma2) / sigma2
        return Point(at, float(value), gradient, hessian, mean, variance)

    def _ascend(self, start: Array) -> Point:
        u, v = slice(self.rank), slice(self.rank, None)

        def at_fixed_v(at: Array) -> Point:
            point = self._evaluate(at)
            return point._replace(gradient=point.gradient[u], hessian=point.hessian[u, u])

        def loss(at: Array) -> Point:
            """Minus the minimum over u, as a function of v."""
            point = self._evaluate(self._minimise(at_fixed_v, at, u).at)
            h = point.hessian
            response = np.linalg.solve(h[u, u], h[u, v]).T
            gradient, hessian = response @ point.gradient[u] - point.gradient[v], response @ h[u, v] - h[v, v]
            return point._replace(value=-point.value, gradient=gradient, hessian=hessian)

        if not self.kernel.negative.size:
            return self._minimise(at_fixed_v, start, u)
        point = self._minimise(loss, start, v)
        return point._replace(value=-point.value)

    def _minimise(self, function: Callable[[Array], Point], start: Array, free: slice) -> Point:
        """Newton's method with backtracking, on the `free` part of the argument."""
        point, last = function(start), math.inf
        for _ in range(100):
            if not point.gradient.any():
                break
            curvatures, axes = np.linalg.eigh(point.hessian)
            slopes, step = point.gradient @ axes, np.zeros_like(start)
            step[free] = -axes @ (slopes / (np.abs(curvatures) + np.linalg.norm(slopes) / (10 * self.scale)))
            gain, length = -point.gradient @ step[free], float(np.linalg.norm(step))
            rounding = 1e-13 * (1 + abs(point.value) + self.scale**2 / self.model.sigma2)
            if length < 1e-12 * self.scale * min(1.0, self.model.sigma2) or (gain < rounding and length > last / 2):
                break
            for fraction in 0.25 ** np.arange(25):
                trial = function(point.at + fraction * step)
                if trial.value <= point.value - 0.01 * fraction * gain + rounding:
                    break
            point, last = trial, length
        return point
