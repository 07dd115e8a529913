"""Priors. Every product prior is a mixture of atoms, exp-quadratic pieces and curves, and is used through its tilts:

    c(θ, d) = log ∫ exp(θb − db²/2) dπ(b)

with the mean ċ and the variance c̈ of that tilted law (Mukherjee & Sen, Definition 1). For the compiled code, a
bounded curve is resolved into atoms, and a heavy-tailed one into a piece that is a sum of normals.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from vireg.compiled.windows import DEPTH, NODES, WEIGHTS, window
from vireg.model.arrays import Array
from vireg.model.densities import Density, Unresolved, as_atoms, off_zero
from vireg.model.tails import FINE, ScaleMixture


class Tilt(NamedTuple):
    c: Array
    mean: Array
    variance: Array
    zero: Array  # P(b = 0)


@dataclass(frozen=True)
class Prior:
    """The law of each coefficient. The constructors are in `families`."""

    values: tuple[float, ...] = ()  # of the atoms, ascending
    log_weights: tuple[float, ...] = ()
    pieces: tuple[Density, ...] = ()
    curves: tuple[Density, ...] = ()
    curvature: float | None = None  # κ with −log π − κb²/2 convex; None unless log-concave

    @cached_property
    def atoms(self) -> Array:
        """Two rows: values and log weights."""
        return np.array([self.values, self.log_weights], dtype=float)

    @cached_property
    def tables(self) -> tuple[Array, Array, Array]:
        """The atoms, pieces and normals as `compiled.tilts` describes them. Curves must be `resolved` first."""
        rows, normals = [], np.empty((2, 0))
        for x in self.pieces:
            own = x.normals if isinstance(x, ScaleMixture) else np.empty((2, 0))
            rows.append((x.low, x.high, x.log_height, x.slope, x.curvature, x.scale, normals.shape[1], own.shape[1]))
            if own.size:
                normals = np.hstack([normals, own, np.tile([[own[0, 0]], [-1e30]], -own.shape[1] % len(NODES))])
        return self.atoms, np.array(rows, dtype=float).reshape(-1, 8), np.ascontiguousarray(normals)

    @cached_property
    def tails(self) -> tuple[ScaleMixture, ...]:
        """The heavy-tailed parts."""
        return tuple(part for part in self.pieces + self.curves if isinstance(part, ScaleMixture))

    @cached_property
    def light(self) -> "Prior":
        """The other parts, whose mass may be under 1."""
        pieces, curves = (tuple(x for x in parts if x not in self.tails) for parts in (self.pieces, self.curves))
        return replace(self, pieces=pieces, curves=curves) if self.tails else self

    @property
    def empty(self) -> bool:
        return not (self.values or self.pieces or self.curves)

    def _with_pieces(self, more: Iterable[Density]) -> "Prior":
        """With these in place of the heavy-tailed parts."""
        return replace(self.light, pieces=self.light.pieces + tuple(more)) if self.tails else self

    @property
    def low(self) -> float:
        return min(self.values + tuple(part.low for part in self.pieces + self.curves))

    @property
    def high(self) -> float:
        return max(self.values + tuple(part.high for part in self.pieces + self.curves))

    @cached_property
    def mean(self) -> float:
        return float(self._typical.mean)

    @cached_property
    def variance(self) -> float:
        """Always finite, to serve as a scale: a heavy-tailed part counts as a normal of about its width."""
        return float(self._typical.variance)

    @property
    def true_variance(self) -> float:
        return self.variance + sum(
            math.exp(part.log_mass) * (part.variance - 1 / part.stand_in().curvature) for part in self.tails
        )

    @cached_property
    def _typical(self) -> Tilt:
        return self._with_pieces(part.stand_in() for part in self.tails).tilt(0.0, 0.0)

    @property
    def precision(self) -> float:
        """1/variance; for a single atom, 1, since any scale then serves."""
        return 1 / (self.variance or 1.0)

    @property
    def is_normal(self) -> bool:
        whole = [piece.low == -math.inf and piece.high == math.inf and piece.curvature > 0 for piece in self.pieces]
        return whole == [True] and not self.values and not self.curves

    @cached_property
    def symmetric(self) -> bool:
        """Whether b and −b have one law. Bounded curves are never taken to be."""
        mirrored = {replace(x, low=-x.high, high=-x.low, slope=-x.slope) for x in self.pieces}
        even = np.array_equal(self.atoms[:, ::-1] * [[-1], [1]], self.atoms)
        return even and mirrored == set(self.pieces) and not self.light.curves

    def scaled(self, factor: float) -> "Prior":
        """The law of factor·b, for a positive factor."""
        values = tuple(value * factor for value in self.values)
        pieces, curves = (tuple(part.scaled(factor) for part in parts) for parts in (self.pieces, self.curves))
        return Prior(values, self.log_weights, pieces, curves, self.curvature and self.curvature / factor**2)

    def draw(self, rng: np.random.Generator, p: int) -> Array:
        choice, u = rng.random((2, p))
        parts = self.pieces + self.curves
        below = np.cumsum(np.exp([*self.log_weights, *(part.log_mass for part in parts)]))
        chosen = np.searchsorted(below / below[-1], choice, side="right")
        b = np.append(self.values, np.zeros(len(parts)))[chosen]
        for k, part in enumerate(parts, len(self.values)):
            b[chosen == k] = part.draw(u[chosen == k], rng)
        return b

    @cached_property
    def spike(self) -> float:
        """P(b = 0)."""
        return float(np.exp(self.atoms[1, self.atoms[0] == 0]).sum())

    def log_density(self, b: Array) -> Array:
        """With respect to length, and a unit mass at each atom. A curve has none that is cheap, and gives NaN."""
        density = np.full(b.shape, np.nan if self.curves else -np.inf)
        for index, piece in enumerate(self.pieces if not self.curves else ()):
            height = piece.log_height + b * (piece.slope - piece.curvature / 2 * b)
            if math.isfinite(piece.low) or math.isfinite(piece.high):  # draws may be in single precision
                height[(b < piece.low - 1e-6 * abs(piece.low)) | (b > piece.high + 1e-6 * abs(piece.high))] = -np.inf
            density = np.logaddexp(density, height) if index else height
        for value, log_weight in self.atoms.T:
            density[np.abs(b - value) <= 1e-6 * abs(value)] = log_weight
        return density

    def log_shifted_mass(self, shift: Any) -> Array:
        """The log of the mass that the prior has once all but its spike is multiplied by exp(shift)."""
        return np.log1p((1 - self.spike) * np.expm1(shift))

    def tilt(self, theta: Any, d: Any, shift: Any = None) -> Tilt:
        """Broadcasts θ against d, which must not be negative if there are pieces.

        With `shift`, of the prior whose log odds of b ≠ 0 are raised by that much.
        """
        from vireg.compiled.tilts import moments

        if shift is not None:
            c, mean, variance, zero = self.tilt(theta, d)
            mass = zero + (1 - zero) * np.exp(shift)
            gain = np.exp(shift) / mass  # of each b ≠ 0
            variance = gain * (variance + (1 - gain) * mean**2)
            return Tilt(c + np.log(mass) - self.log_shifted_mass(shift), gain * mean, variance, zero / mass)
        theta, d = np.broadcast_arrays(np.asarray(theta, float), np.asarray(d, float))
        out = np.empty((4, theta.size))
        try:
            moments(*self.resolved(d, theta).tables, theta.flatten(), d.flatten(), out)
        except Unresolved:
            for start in range(0, theta.size, 1024):
                part = slice(start, start + 1024)
                points, weights, c = self._quadrature(theta.ravel()[part], d.ravel()[part], 0.0)
                mean = (weights * points).sum(-1)
                variance = (weights * (points - mean[:, None]) ** 2).sum(-1)
                out[:, part] = c, mean, variance, weights[:, np.flatnonzero(self.atoms[0] == 0)].sum(-1)
        return Tilt(*out.reshape(4, *theta.shape))

    def rule(self, theta: Any, d: Any, cut: Any = None, more: Any = (), shift: Any = None) -> tuple[Array, Array]:
        """Points and weights, along a new last axis, for expectations under the tilted continuous law.

        With `cut`, the integrand may jump there, at 0 and along the last axis of `more`. The atoms come first.
        """
        points, weights, _ = self._quadrature(theta, d, 0.0 if cut is None and self.light.curves else cut, more)
        if shift is not None:
            weights = weights * np.where(points == 0, 1.0, np.exp(shift)[..., None])
            weights /= weights.sum(-1, keepdims=True)
        return points, weights

    def below(self, theta: Array, d: Array, b: Array) -> tuple[Array, Array]:
        """P(β < b) and P(β ≤ b) under each tilt. The three are vectors."""
        parts = [(c, share, share) for c, share in (part.below(theta, d, b) for part in self.tails)]
        if not self.light.empty:
            points, weights, c = self.light._quadrature(theta, d, b)
            parts.append((c, np.vecdot(weights, points < b[:, None]), np.vecdot(weights, points <= b[:, None])))
        c, under, up_to = np.array(parts).swapaxes(0, 1)
        masses = np.exp(c - c.max(0))
        return np.average(under, 0, masses), np.average(up_to, 0, masses)

    def spans(self, theta: Array, d: Array) -> list[tuple[Array, Array]]:
        """For each continuous part, the ends of the interval that holds its tilted mass."""
        windows = (_window(part, theta, d) for part in self.light.pieces + self.light.curves)
        spans = [(peak + first, peak + last) for peak, first, last in windows]
        for part in self.tails:  # the tilted mass lies between those of its widest normal and of a spike
            peak, first, last = _window(part.resolved(d, theta).as_pieces()[0], theta, d)
            spans.append((np.minimum(peak, 0) + first, np.maximum(peak, 0) + last))
        return spans

    def _quadrature(self, theta: Any, d: Any, cut: Any, more: Any = ()) -> tuple[Array, Array, Array]:
        if self.tails:
            normals = (piece for part in self.tails for piece in part.resolved(d, theta, FINE).as_pieces())
            return self._with_pieces(normals)._quadrature(theta, d, cut, more)
        theta, d, at = (x[..., None] for x in np.broadcast_arrays(theta, d, 0.0 if cut is None else cut))
        points = [np.broadcast_to(self.atoms[0], (*theta.shape[:-1], len(self.values)))]
        heights = [self.atoms[1] + points[0] * (theta - d * points[0] / 2)]
        for part in self.pieces + self.curves:
            slope, curvature, curved = theta + part.slope, d + part.curvature, part in self.curves
            peak, first, last = _window(part, theta, d)
            inner = [] if cut is None else [place - peak for place in (0.0, at, more)]
            if curved:  # a deep shape can move a narrow peak anywhere in the window
                panels = 1 + min(int(math.sqrt(part.depth) / 5), 31)
                inner += [0 * peak, first + (last - first) * np.arange(1, panels) / panels]
            edges = np.sort(np.clip(np.concatenate([first, last, *inner], axis=-1), first, last))
            before, after, weights = _TANH_SINH if curved else ((1 + NODES) / 2, (1 - NODES) / 2, WEIGHTS / 2)
            left, right = edges[..., :-1, None], edges[..., 1:, None]  # an axis for the panels, and one for their nodes
            peak, slope, curvature = peak[..., None], slope[..., None], curvature[..., None]
            x = left + (right - left) * before
            height = part.log_height + peak * (slope - curvature * peak / 2)
            height = height + x * (slope - curvature * (peak + x / 2))
            if curved:  # distances from the ends, without the rounding of b itself
                from_low, from_high = left - (part.low - peak), (part.high - peak) - right
                height += part.shape(from_low + (right - left) * before, from_high + (right - left) * after)
            shape = (*x.shape[:-2], x.shape[-2] * x.shape[-1])
            with np.errstate(divide="ignore"):
                heights.append((height + np.log(right - left) + np.log(weights)).reshape(shape))
            points.append(off_zero(peak + x, peak + (left + right) / 2).reshape(shape))
        height = np.concatenate(heights, axis=-1)
        top = height.max(-1, keepdims=True)
        weights = np.exp(height - top)
        mass = weights.sum(-1, keepdims=True)
        return np.concatenate(points, axis=-1), weights / mass, (top + np.log(mass))[..., 0]

    def resolved(self, d: Any, theta: Any = 0.0) -> "Prior":
        """This prior with its curves as atoms and normals, which give c to 1e-9 for tilts no sharper than these."""
        if not self.curves:
            return self
        merged = np.hstack([self.atoms, *(as_atoms(curve, d, theta) for curve in self.light.curves)])
        values, log_weights = merged[:, np.argsort(merged[0])].tolist()
        pieces = self.light.pieces + tuple(part.resolved(d, theta) for part in self.tails)
        return Prior(tuple(values), tuple(log_weights), pieces, (), self.curvature)

    def largest_variance(self, d: Array) -> Array:
        """A bound on sup_θ c̈(θ, d), within about 1%."""
        flat = 1e-6 * self.precision  # a d that matters no more than 0 does, unless the tails are heavy
        place = 4 * np.log2(np.where(d > 0, d, flat) if self.tails else np.maximum(d, flat))
        knots = np.union1d(np.floor(place), np.ceil(place))
        largest = [_largest_variance(self, 2 ** (knot / 4)) for knot in knots]
        return 1.01 * np.exp(np.interp(place, knots, np.log(largest)))


@dataclass(frozen=True)
class Sphere:
    """The uniform law on the sphere of radius √p, which is not a product."""

    is_normal = False

    def draw(self, rng: np.random.Generator, p: int) -> Array:
        b = rng.standard_normal(p)
        return b * math.sqrt(p) / np.linalg.norm(b)


def _window(part: Density, theta: Array, d: Array) -> tuple[Array, Array, Array]:
    return window(part.low, part.high, theta + part.slope, d + part.curvature, DEPTH + part.depth)


def tanh_sinh(step: float = 1 / 12, reach: float = 4.0) -> tuple[Array, Array, Array]:
    """Nodes on [0, 1] as distances from both ends, and weights. They bear a singularity at an end."""
    t = np.arange(-reach, reach + step / 2, step)
    before = 1 / (1 + np.exp(-np.pi * np.sinh(t)))
    return before, before[::-1], step * np.pi * np.cosh(t) * before * before[::-1]


_TANH_SINH = tanh_sinh()


@lru_cache(maxsize=4096)
def _largest_variance(prior: Prior, d: float) -> float:
    """Search θ. A narrow peak of c̈ shows as a jump of ċ that the trapezoid rule misses, so halve those steps."""
    sd = math.sqrt(prior.variance) or 1.0
    lone_curve = len(prior.curves) == 1 and not (prior.values or prior.pieces or prior.tails)
    reach = 30 if lone_curve else 1e6  # such a curve has nothing far out, and its cost grows with θ
    unit = (math.sqrt(d) if prior.tails else 1 / sd) + d * sd
    theta = d * prior.mean + unit * np.sinh(np.linspace(-1, 1, 257) * math.asinh(reach))
    for _ in range(60):
        _, mean, variance, _ = prior.tilt(theta, d)
        missed = np.abs(np.diff(mean) - np.diff(theta) * (variance[1:] + variance[:-1]) / 2)
        rough = missed > 1e-4 * math.sqrt(variance.max()) + 1e-9 * np.abs(mean[1:])
        if not rough.any() or len(theta) > 10_000:
            break
        theta = np.sort(np.append(theta, (theta[1:] + theta[:-1])[rough] / 2))
    return max(float(variance.max()), 1e-150)
