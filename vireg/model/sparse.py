"""`prior: sparse`, a whole model with nothing to choose. It is close to that of Guan & Stephens (2011).

    p(σ²) ∝ 1/σ²        inclusion a: log-uniform on [1/2p, 1]        explained share e: uniform on (0, 1)
    β_j = 0 with chance 1 − a, else N(0, σ²g)                        g = e/((1 − e) a p v)

where v is the columns' variance. Given the support S and g, the coefficients and σ² integrate out:

    p(y | S, g) = Γ(n/2) (πQ)^(−n/2) det(I + g X_SᵀX_S)^(−1/2)       Q = yᵀy − yᵀX_S (X_SᵀX_S + I/g)⁻¹ X_Sᵀy

and a enters only through the size of S. So the evidence is a sum over supports and an integral over log g.
With inclusion weights, a support has the further factor exp(Σ shifts), and each a its own normalising constant.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from vireg.model.arrays import Array
from vireg.model.data import Data
from vireg.model.families import normal, spike_slab
from vireg.model.hyperpriors import LogUniform, Reciprocal, Uniform
from vireg.model.outcomes import LATENT_VARIANCE
from vireg.model.priors import Prior
from vireg.model.unknowns import Unknown, Unknowns, Values

INCLUSION, EXPLAINED = "prior.inclusion", "prior.explained"
NODES = 64  # of the rule in logit a for each size, which is then right to 1e-9
STEP, HIGHEST, DEPTH = 0.1, 60.0, 30.0  # with shifts: a grid in logit a, and the nats under the peak that a rule spans


class Sizes(NamedTuple):
    """A row for each g, and a column for each size of support."""

    log_prior: Array  # of one such support, as a density in log g
    inclusion: Array  # the mean of a, given both
    explained: Array  # and of e


@dataclass(frozen=True, eq=False)
class Sparse(Unknowns):
    p: int
    standardized: bool  # then v is 1; otherwise it is the mean square of X's entries
    shifts: Array | None = None

    @classmethod
    def of(cls, p: int, standardized: bool = True) -> "Sparse":
        each = (
            Unknown("sigma2", Reciprocal(), "variance"),
            Unknown(INCLUSION, LogUniform(1 / (2 * p), 1.0)),
            Unknown(EXPLAINED, Uniform(0.0, 1.0)),
        )
        return cls(each, partial(_member, p, standardized), p, standardized)

    def shifted(self, shifts: Array | None) -> "Sparse":
        return replace(self, shifts=shifts)

    def log_odds(self, members: Array) -> Any:
        """What the shifts add to each support's log prior. Its members are a row, filled up with −1."""
        return 0.0 if self.shifts is None else np.append(self.shifts, 0.0)[members].sum(1, keepdims=True)

    def total_variance(self, data: Data) -> float:
        """p·v."""
        return _total_variance(self.p, self.standardized, data)

    def sizes(self, data: Data, log_g: Array, sizes: Array | None = None, cut: float = math.inf) -> Sizes:
        """For these sizes, by default 0 to p, and for the part of the prior in which logit a is under `cut`."""
        a, log_weights = self._rule(np.arange(self.p + 1) if sizes is None else np.asarray(sizes), cut)
        top = log_weights.max(1)
        weights, rows = np.exp(log_weights - top[:, None]), []
        for g in np.exp(log_g) * self.total_variance(data):
            unexplained = 1 / (1 + g * a)
            explained = g * a * unexplained
            mass = weights * explained * unexplained  # e(1 − e) is the density of log g, given a
            total = mass.sum(1)
            rows.append((top + np.log(total), np.vecdot(mass, a) / total, np.vecdot(mass, explained) / total))
        return Sizes(*np.array(rows).swapaxes(0, 1))

    def log_prior_at(self, data: Data, logit: float, sizes: Array, log_g: Array) -> Array:
        """As in `Sizes`, for each pair of a size and a g, but given a."""
        a, log_density = (part.ravel() for part in self._density(np.full((1, 1), logit), sizes))
        odds = log_g + np.log(a * self.total_variance(data))
        return log_density - np.log((1 - a) / math.log(2 * self.p)) - np.logaddexp(0, odds) - np.logaddexp(0, -odds)

    def chance_above(self, size: int) -> float:
        """Roughly, the prior chance of a larger support: that of an a under which one is expected."""
        a = (size + 1) / (self.p + 1)
        if self.shifts is not None:
            grid = self._log_normaliser.x
            inclusions = 1 / (1 + np.exp(-grid))
            a = np.interp(a * self.p, self._log_normaliser(grid, 1) + self.p * inclusions, inclusions)
        return -math.log(a) / math.log(2 * self.p)

    def draw(self, data: Data, rng: np.random.Generator, sizes: Array, log_g: Array) -> dict[str, Array]:
        """a and e, given each draw's size of support and g."""
        distinct, which = np.unique(sizes, return_inverse=True)
        low, high = self._window(distinct)
        edges = np.linspace(low, high, 4 * NODES + 1).T
        a, log_density = self._density((edges[:, 1:] + edges[:, :-1]) / 2, distinct)
        g = np.exp(log_g) * self.total_variance(data)
        odds = g[:, None] * a[which]
        below = np.cumsum(np.exp(log_density - log_density.max(1)[:, None])[which] * odds / (1 + odds) ** 2, axis=1)
        cell = (below < rng.random((len(g), 1)) * below[:, -1:]).sum(1)
        inclusion = 1 / (1 + np.exp(-rng.uniform(edges[which, cell], edges[which, cell + 1])))
        return {INCLUSION: inclusion, EXPLAINED: g * inclusion / (1 + g * inclusion)}

    def _rule(self, sizes: Array, cut: float) -> tuple[Array, Array]:
        """For each size k, nodes a and log weights for ∫ a^k (1 − a)^(p − k) · dP(a)."""
        low, high = (end[:, None] for end in self._window(sizes, cut))
        nodes, weights = np.polynomial.legendre.leggauss(NODES)
        a, log_density = self._density(low + (high - low) * (1 + nodes) / 2, sizes)
        return a, log_density + np.log((high - low) * weights / 2)

    def _window(self, sizes: Array, cut: float = math.inf) -> tuple[Array, Array]:
        """The interval of logit a that holds the mass."""
        if self.shifts is not None:
            grid = self._log_normaliser.x[self._log_normaliser.x < cut]
            log_density = self._density(grid, sizes)[1]
            held = log_density > log_density.max(1, keepdims=True) - DEPTH
            low, high = grid[held.argmax(1)], grid[-1 - held[:, ::-1].argmax(1)]
            return np.maximum(low - STEP, grid[0]), np.minimum(high + STEP, min(cut, self._log_normaliser.x[-1]))
        ones, zeros = sizes + 1.0, self.p - sizes + 1.0
        centre, reach = np.log(ones / zeros), 6 * np.sqrt(1 / ones + 1 / zeros)
        low, high = np.minimum(centre, cut) - reach - 20 / ones, centre + reach + 16 / zeros
        return np.maximum(low, -math.log(2 * self.p - 1)), np.minimum(high, cut)

    def _density(self, logit: Array, sizes: Array) -> tuple[Array, Array]:
        log_a, k = -np.logaddexp(0, -logit), sizes[:, None]
        log_density = k * log_a + (self.p - k + 1) * (log_a - logit) - math.log(math.log(2 * self.p))
        return np.exp(log_a), log_density if self.shifts is None else log_density - self._log_normaliser(logit)

    @cached_property
    def _log_normaliser(self) -> Any:
        """Σ log(1 − a + a·exp(shift)), as a spline in logit a."""
        from scipy.interpolate import CubicSpline

        shifts, counts = np.unique(np.asarray(self.shifts), return_counts=True)
        grid = np.arange(-math.log(2 * self.p - 1), HIGHEST, STEP)
        return CubicSpline(grid, [counts @ (np.logaddexp(0, at + shifts) - np.logaddexp(0, at)) for at in grid])


class LogisticSparse(Unknowns):
    """The counterpart for a yes-or-no response. σ² is π²/3, so e is the share of the latent response's variance."""

    @classmethod
    def of(cls, p: int, standardized: bool) -> "LogisticSparse":
        return cls(Sparse.of(p).each[1:], partial(_logistic_member, p, standardized))


def _logistic_member(p: int, standardized: bool, values: Values, data: Data | None) -> tuple[Prior, float]:
    return _member(p, standardized, {**values, "sigma2": LATENT_VARIANCE}, data)[0], 1.0


def log_likelihood(n: int, q: Any, log_det: Any) -> Any:
    """log p(y | S, g). Given both, σ² is Q over a χ² with n degrees of freedom."""
    return math.lgamma(n / 2) - n / 2 * np.log(np.pi * q) - log_det / 2


def _total_variance(p: int, standardized: bool, data: Data | None) -> float:
    return p if standardized or data is None else float(data.diagonal.sum()) / data.n or p


def _member(p: int, standardized: bool, values: Values, data: Data | None) -> tuple[Prior, float]:
    sigma2, a, e = values["sigma2"], values[INCLUSION], values[EXPLAINED]
    g = e / ((1 - e) * a * _total_variance(p, standardized, data))
    return spike_slab(a, normal(sd=math.sqrt(sigma2 * g))), sigma2
