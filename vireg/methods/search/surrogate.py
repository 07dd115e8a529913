"""The stand-in on which the search works: a spike and a normal slab, under which every support has a closed form.

With P = J + I/τ², adding column j to a support S multiplies its weight by the gain

    odds · (τ²s)^(−1/2) · exp(r²/2s),    s = P_jj − P_jS P_SS⁻¹ P_Sj,    r = h_j − P_jS P_SS⁻¹ h_S
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from vireg.model.arrays import Array
from vireg.model.priors import Prior
from vireg.model.tails import TYPICAL

SHARPEST = 1e9  # d·τ² at most, so that updates of P⁻¹ keep some digits
HEAVY = 1e6  # d·τ² for a heavy tail, which lets the data put a coefficient far beyond its variance, if it has one
RESOLVED = 4.0  # a part of the prior stands out from the spike if d times its mean square distance is above this


class TwoScales(NamedTuple):
    """A prior in outline: its heaviest part as a spike, and those that the data can tell from it as a normal slab."""

    centre: float
    narrow: float  # the spike's variance
    wide: float  # the slab's, τ²
    penalty: float  # log(odds/τ)
    offset: float = 0.0  # of the slab's mean from the centre, which `wide` includes

    @classmethod
    def of(cls, prior: Prior, d: float) -> "TwoScales":
        """`d` is a typical column's precision."""
        weights, means, variances = parts_of(prior, d)
        centre = means[np.argmax(weights / np.sqrt(variances + 1 / d))]
        squares = variances + (means - centre) ** 2
        slab = d * squares >= min(RESOLVED, d * squares.max())
        slab[squares.argmin()] = len(slab) == 1
        spike = max(weights[~slab].sum(), 1e-3)
        wide = max(np.average(squares[slab], weights=weights[slab]), (HEAVY if prior.tails else 1e-9) / d)
        density = np.sum(weights[slab] / np.sqrt(np.maximum(squares[slab], 1e-9 / d)))
        narrow = weights[~slab] @ squares[~slab] / spike
        offset = np.average(means[slab] - centre, weights=weights[slab])
        return cls(*map(float, (centre, narrow, min(wide, SHARPEST / d), np.log(density / spike), offset)))

    @property
    def normals(self) -> Array:
        """A row for the spike and one for the slab, each with its own mean and variance."""
        return np.array([[self.centre, self.narrow], [self.centre + self.offset, max(self.wide - self.offset**2, 0.0)]])

    def gain(self, r: Array, s: Array) -> Array:
        """In logs."""
        s = np.maximum(s, 1 / self.wide)
        return self.penalty + (r * r / s - np.log(s)) / 2


class Surrogate(NamedTuple):
    precision: Array  # P
    h: Array
    scales: TwoScales
    shifts: Array  # of each column's log odds

    def support(self, members: Iterable[int]) -> "Support":
        members = np.array(sorted(members), int)
        rows = self.precision[members]
        covariance = np.linalg.inv(rows[:, members])
        slopes, mean = covariance @ rows, covariance @ self.h[members]
        fit = mean @ self.h[members] - np.linalg.slogdet(rows[:, members])[1]
        r, s = self.h - mean @ rows, self.precision.diagonal() - np.einsum("kj,kj->j", slopes, rows)
        log_weight = len(members) * self.scales.penalty + self.shifts[members].sum() + fit / 2
        return Support(self, members, log_weight, mean, covariance, slopes, r, s)


@dataclass(frozen=True)
class Support:
    """The regression on some columns. One column more or less costs a rank-one update."""

    model: Surrogate
    members: Array
    log_weight: float
    mean: Array
    covariance: Array
    slopes: Array  # P_SS⁻¹ P_S·, of every column on the members
    r: Array
    s: Array

    @property
    def key(self) -> frozenset[int]:
        return frozenset(self.members.tolist())

    def outside_gains(self) -> Array:
        """Of adding each column; −∞ for the members."""
        gains = self.model.scales.gain(self.r, self.s) + self.model.shifts
        gains[self.members] = -np.inf
        return gains

    def inside_gains(self) -> Array:
        """What each member adds to the others."""
        s = 1 / np.maximum(self.covariance.diagonal(), 1e-300)
        return self.model.scales.gain(self.mean * s, s) + self.model.shifts[self.members]

    def stand_ins(self) -> Array:
        """Each member's largest squared correlation with an outside column, given the other members."""
        shared = self.slopes**2 / np.maximum(self.covariance.diagonal(), 1e-300)[:, None]
        shared[:, self.members] = 0.0
        return (shared / (shared + np.maximum(self.s, 1 / self.model.scales.wide))).max(1)

    def adding(self, column: int) -> "Support":
        model, slope = self.model, self.slopes[:, column]
        r, s = self.r[column], np.maximum(self.s[column], 1 / model.scales.wide)
        rest = model.precision[column] - model.precision[column, self.members] @ self.slopes
        direction = np.append(-slope, 1.0)
        covariance, slopes = np.outer(direction, direction / s), np.outer(direction, rest / s)
        covariance[:-1, :-1] += self.covariance
        slopes[:-1] += self.slopes
        return Support(
            model,
            np.append(self.members, column),
            self.log_weight + float(model.scales.gain(r, s) + model.shifts[column]),
            np.append(self.mean, 0.0) + direction * (r / s),
            covariance,
            slopes,
            self.r - rest * (r / s),
            self.s - rest**2 / s,
        )

    def dropping(self, place: int) -> "Support":
        """Without the member at this place in `members`."""
        kept, row = np.arange(len(self.members)) != place, self.slopes[place]
        variance = max(self.covariance[place, place], 1e-300)
        link = self.covariance[kept, place] / variance
        return replace(
            self,
            members=self.members[kept],
            log_weight=self.log_weight - float(self.inside_gains()[place]),
            mean=self.mean[kept] - link * self.mean[place],
            covariance=self.covariance[kept][:, kept] - np.outer(link, link * variance),
            slopes=self.slopes[kept] - np.outer(link, row),
            r=self.r + row * (self.mean[place] / variance),
            s=self.s + row**2 / variance,
        )


def parts_of(prior: Prior, d: float) -> Array:
    """Three rows: the weight, mean and variance of each atom and piece, and of each normal in a heavy-tailed part."""
    prior = prior.resolved(d)
    parts: list[Any] = [(log_weight, value, 0.0) for value, log_weight in prior.atoms.T]
    parts += [Prior(pieces=(piece,)).tilt(0.0, 0.0)[:3] for piece in prior.light.pieces]
    for tail in prior.tails:
        widest = max(HEAVY / d, TYPICAL * tail.unit**2)
        parts += [(log_weight, 0.0, min(1 / precision, widest)) for precision, log_weight in tail.normals.T]
    log_weights, means, variances = np.array(parts, float).T
    return np.array([np.maximum(np.exp(log_weights), 1e-300), means, variances])
