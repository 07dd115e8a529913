"""The continuous parts of a prior: exp-quadratic pieces, and curves that become atoms by their own Gauss rule."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from vireg.compiled.windows import DEPTH, NODES, WEIGHTS, window
from vireg.errors import InputError
from vireg.model.arrays import Array, Formula

LARGEST_RANGE = 1000.0  # of a potential: beyond it, the square roots of its weights underflow
MOST_NODES = 2048  # that a curve may become
CLEARANCE = 1e-2  # of a node from 0, over the next node's distance: enough that single precision keeps it off 0


class Unresolved(ArithmeticError):
    """A curve cannot be replaced by atoms or normals at this sharp a tilt."""


@dataclass(frozen=True)
class Density:
    """exp(log_height + slope·b − curvature·b²/2 + shape(b)) on [low, high]. A piece has no shape."""

    low: float
    high: float
    log_height: float = 0.0
    slope: float = 0.0
    curvature: float = 0.0

    def shape(self, left: Array, right: Array) -> Array:
        """The rest of the log density, at these distances from the two ends."""
        return np.zeros_like(left)

    @property
    def depth(self) -> float:
        """How far the shape falls below its peak, in nats, away from the very ends."""
        return 0.0

    @property
    def scale(self) -> float:
        """The shortest length over which the density changes or ends."""
        return 1 / max(2 / (self.high - self.low), math.sqrt(self.curvature) or abs(self.slope))

    @cached_property
    def log_mass(self) -> float:
        if type(self) is not Density:  # a shape has mass 1
            return self.log_height
        peak, left, right = window(self.low, self.high, self.slope, self.curvature, DEPTH)
        x = (right + left) / 2 + (right - left) / 2 * NODES
        mass = (right - left) / 2 * WEIGHTS @ np.exp(x * (self.slope - self.curvature * (peak + x / 2)))
        return float(self.log_height + peak * (self.slope - self.curvature * peak / 2) + math.log(mass))

    def scaled(self, factor: float) -> Self:
        """The law of factor·b, with the same mass."""
        log_height = self.log_height - math.log(factor) if type(self) is Density else self.log_height
        ends = {"low": self.low * factor, "high": self.high * factor}
        return replace(
            self, **ends, log_height=log_height, slope=self.slope / factor, curvature=self.curvature / factor**2
        )

    def draw(self, u: Array, rng: np.random.Generator) -> Array:
        """A draw for each of these uniform numbers."""
        return off_zero(self.quantile(u), self.high if self.low == 0 else -1)

    def quantile(self, u: Array) -> Array:
        return np.interp(u, *self._distribution)

    @cached_property
    def _distribution(self) -> tuple[Array, Array]:
        peak, left, right = window(self.low, self.high, self.slope, self.curvature, DEPTH)
        edges = peak + np.linspace(left, right, 2**14 + 1)
        b = (edges[1:] + edges[:-1]) / 2
        height = b * (self.slope - self.curvature * b / 2) + self.shape(b - self.low, self.high - b)
        below = np.append(0.0, np.cumsum(np.exp(height - height.max())))
        return below / below[-1], edges

    def gauss_rule(self, count: int) -> tuple[Array, Array]:
        """Nodes and log weights that integrate polynomials of degree under 2·count against a curve.

        No node lies at 0, where it would pass for a spike. Successive rules interlace, so a longer one clears it.
        """
        while True:
            nodes, log_weights = self._gauss_rule(count)
            nearest, second = np.sort(np.abs(nodes))[:2]
            if nearest > CLEARANCE * second or not self.low < 0 < self.high:
                return off_zero(nodes, self.low + self.high), log_weights
            count += 1

    def _gauss_rule(self, count: int) -> tuple[Array, Array]:
        from scipy.linalg import eigvalsh_tridiagonal

        diagonal, beside = self._recurrence(count)
        x = eigvalsh_tridiagonal(diagonal, beside)
        # Christoffel's sum keeps tiny weights accurate, where eigenvectors would not. Each step is rescaled.
        before, now, log_sum = np.zeros(count), np.ones(count), np.zeros(count)
        for k in range(count - 1):
            before, now = now, ((x - diagonal[k]) * now - beside[k - 1] * before) / beside[k]
            growth = np.sqrt(1 + now**2)
            before, now, log_sum = before / growth, now / growth, log_sum + 2 * np.log(growth)
        return self.low + (self.high - self.low) * (1 + x) / 2, self.log_height - log_sum

    def _recurrence(self, count: int) -> tuple[Array, Array]:
        """The Jacobi matrix of the shape, carried to [−1, 1]."""
        raise NotImplementedError


@dataclass(frozen=True)
class Beta(Density):
    a: float = 1.0
    b: float = 1.0

    def shape(self, left: Array, right: Array) -> Array:
        a, b, width = self.a, self.b, self.high - self.low
        constant = math.lgamma(a + b) - math.lgamma(a) - math.lgamma(b) - (a + b - 1) * math.log(width)
        return (a - 1) * np.log(np.maximum(left, 1e-300)) + (b - 1) * np.log(np.maximum(right, 1e-300)) + constant

    @property
    def depth(self) -> float:
        return 2 * (self.a + self.b)

    def quantile(self, u: Array) -> Array:
        from scipy.special import betaincinv

        return self.low + (self.high - self.low) * betaincinv(self.a, self.b, u)

    def _recurrence(self, count: int) -> tuple[Array, Array]:
        a, b, k = self.a, self.b, np.arange(1.0, count)
        s = 2 * k + a + b - 2
        diagonal = np.append((a - b) / (a + b), (a - b) * (a + b - 2) / (s * (s + 2)))
        ratio = np.append(1.0, (k[1:] + a + b - 2) / (s[1:] - 1))  # the first is 0/0 when a + b = 1
        return diagonal, 2 / s * np.sqrt(k * (k + a - 1) * (k + b - 1) * ratio / (s + 1))


@dataclass(frozen=True)
class _Stretched:
    """v(b/factor), as a value that caches can compare."""

    v: Formula
    factor: float

    def __call__(self, b: Array) -> Array:
        return self.v(b / self.factor)


@dataclass(frozen=True)
class Potential(Density):
    v: Formula = np.zeros_like

    def scaled(self, factor: float) -> Self:
        return replace(super().scaled(factor), v=_Stretched(self.v, factor))

    def shape(self, left: Array, right: Array) -> Array:
        return -self.v(self.low + left) - self._log_normaliser

    @cached_property
    def depth(self) -> float:
        return float(np.ptp(self.v(_fine_rule(self.v, self.low, self.high, 16)[0])))

    @cached_property
    def _log_normaliser(self) -> float:
        return float(np.logaddexp.reduce(_fine_rule(self.v, self.low, self.high, 16)[1]))

    def _recurrence(self, count: int) -> tuple[Array, Array]:
        b, log_weights = _fine_rule(self.v, self.low, self.high, max(16, count // 2))
        x = 2 * (b - self.low) / (self.high - self.low) - 1
        return jacobi_matrix(x, log_weights - self._log_normaliser, count)


def as_atoms(curve: Density, d: Any, theta: Any) -> Array:
    """Values and log weights that give c to 1e-9 for tilts no sharper than these."""
    middle, half = (curve.low + curve.high) / 2, (curve.high - curve.low) / 2
    beyond = np.abs(theta - d * middle) * half - d * half**2 if np.any(theta) else 0.0
    sharpness = max(np.max(d, initial=0) * half**2, np.max(beyond, initial=0), 2.0)
    if (rule := _gauss_atoms(curve, 2 ** (math.ceil(2 * math.log2(sharpness)) / 2))) is None:
        raise Unresolved(
            "the data are too precise for this prior, or too far from its bulk: it would need over "
            f"{MOST_NODES} quadrature nodes; use one built from uniform, normal or laplace parts"
        )
    return rule


@lru_cache(maxsize=64)
def _cached_rule(curve: Density, count: int) -> Array:
    return np.array(curve.gauss_rule(count))


@lru_cache(maxsize=256)
def _gauss_atoms(curve: Density, sharpness: float) -> Array | None:
    """The shortest Gauss rule that a longer one confirms, if there is one. Too few nodes would fail in silence."""
    middle, half = (curve.low + curve.high) / 2, (curve.high - curve.low) / 2
    theta = np.linspace(-2, 2, 41)[:, None] * sharpness

    def probe(count: int) -> Array:
        nodes, log_weights = _cached_rule(curve, count)
        x = (nodes - middle) / half
        heights = np.vstack([theta * x - sharpness * x**2 / 2, theta[10:31] * x]) + log_weights
        return np.logaddexp.reduce(heights, axis=1)

    def confirmed(count: int) -> bool:
        return np.abs(probe(count) - probe(int(1.25 * count))).max() < 1e-9 + 1e-14 * sharpness

    count = int(3.2 * math.sqrt(sharpness)) + 6
    if count > MOST_NODES:
        return None
    while not confirmed(count):
        # Long rules are dear, so ask the longest, which serves every sharpness, before building one after another.
        if count > MOST_NODES / 4 and not confirmed(MOST_NODES):
            return None
        count = min(int(1.25 * count), MOST_NODES)
    return _cached_rule(curve, count)


def jacobi_matrix(x: Array, log_weights: Array, count: int) -> tuple[Array, Array]:
    """The diagonal and the next of a law on finitely many points, by Stieltjes's procedure."""
    diagonal, beside = np.zeros(count), np.zeros(count)
    before, now = np.zeros_like(x), np.exp(log_weights / 2)
    for k in range(count):
        diagonal[k] = x @ now**2
        after = (x - diagonal[k]) * now - beside[k - 1] * before
        beside[k] = np.linalg.norm(after)
        before, now = now, after / beside[k]
    return diagonal, beside[:-1]


def off_zero(b: Array, side: Array | float) -> Array:
    """Points of a continuous law, with those that rounding put at 0 moved just to this side of it."""
    return np.where(b == 0, np.copysign(np.finfo(float).tiny, side), b)


@lru_cache(maxsize=32)
def _fine_rule(v: Formula, low: float, high: float, panels: int) -> tuple[Array, Array]:
    """Nodes and log weights for exp(−V), on panels that are halved until kinks and jumps no longer matter."""
    nodes, weights = np.polynomial.legendre.leggauss(16)

    def rule(left: Array, right: Array) -> tuple[Array, Array]:
        half = (right - left)[:, None] / 2
        b = left[:, None] + half * (1 + nodes)
        return b, np.log(half * weights) - v(b)

    edges = low + (high - low) * (1 - np.cos(np.linspace(0, np.pi, panels + 1))) / 2
    for _ in range(36):
        # An uneven split, since a kink in the very middle of a panel can fool an even one.
        split = edges[:-1] + 0.47 * np.diff(edges)
        parts = (edges[:-1], edges[1:]), (edges[:-1], split), (split, edges[1:])
        whole, first, second = (np.logaddexp.reduce(rule(*part)[1], axis=1) for part in parts)
        rough = np.abs(np.logaddexp(first, second) - whole) * np.diff(edges) > 1e-13 * (high - low)
        if not rough.any():
            break
        if len(edges) > 20_000:
            raise InputError("the potential changes too quickly to be integrated", "v")
        edges = np.sort(np.append(edges, split[rough]))
    b, log_weights = rule(edges[:-1], edges[1:])
    return b.ravel(), log_weights.ravel()
