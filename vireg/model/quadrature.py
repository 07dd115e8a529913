"""Integrals of functions that may jump, bend sharply or blow up at an end.

A mesh is an increasing array of panel edges, and each panel carries a Gauss rule. A panel is rough if the polynomial
through its nodes misses the function at its two ends. Unlike a comparison of two Gauss rules, that test also sees a
jump that lies between the last node and the edge.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.polynomial import legendre

from vireg.compiled.windows import DEPTH, window
from vireg.model.arrays import Array, Formula
from vireg.model.densities import Density
from vireg.model.priors import Prior

ORDER = 8
NARROWEST = 1e-12  # a panel this narrow is left alone
_MAX_PANELS = 512

_nodes, _weights = legendre.leggauss(ORDER)
_NODES, _WEIGHTS = (_nodes + 1) / 2, _weights / 2


def _basis(x: Array) -> Array:
    """The polynomials that are orthonormal on [0, 1], along a new last axis."""
    return legendre.legvander(2 * x - 1, ORDER - 1) * np.sqrt(2 * np.arange(ORDER) + 1)


_TO_COEFFICIENTS = _WEIGHTS[:, None] * _basis(_NODES)
_TO_ENDS = _TO_COEFFICIENTS @ _basis(np.array([0.0, 1.0])).T


def gauss_rule(edges: Array) -> tuple[Array, Array]:
    width = np.diff(edges)[:, None]
    return (edges[:-1, None] + width * _NODES).ravel(), (width * _WEIGHTS).ravel()


def prior_rule(law: Prior, level: int) -> tuple[Array, Array]:
    """Points and weights for a prior. Statistics tend to jump where β₀ = 0, so a piece is cut there.

    Beside a continuous part the atoms are repeated, so that a caller who varies another rule from point to point
    refines it for them too.
    """
    copies = 2**level if law.pieces or law.curves else 1
    atoms = np.repeat(law.atoms - [[0], [np.log(copies)]], copies, axis=1)
    rules = [atoms, *(np.array(curve.gauss_rule(16 * 2**level)) for curve in law.curves)]
    for piece in law.pieces:
        low, high = bulk(piece)
        b, weights = gauss_rule(halved(np.unique(np.clip([low, 0, high], low, high)), level))
        heights = np.log(weights) + b * (piece.slope - piece.curvature * b / 2)
        rules.append(np.array([b, heights - np.logaddexp.reduce(heights) + piece.log_mass]))
    values, log_weights = np.hstack(rules)
    return values, np.exp(log_weights)


def bulk(part: Density) -> tuple[float, float]:
    """The interval outside which this part of a prior has no mass to speak of."""
    peak, left, right = window(part.low, part.high, part.slope, part.curvature, DEPTH)
    return peak + left, peak + right


def halved(edges: Array, times: int) -> Array:
    """The mesh with every panel cut into 2^times equal parts."""
    return np.interp(np.arange((len(edges) - 1) * 2**times + 1) / 2**times, np.arange(len(edges)), edges)


def interpolate(edges: Array, values: Array, x: Array) -> Array:
    """At x, the piecewise polynomial that has these values at the mesh's nodes."""
    panel = np.searchsorted(edges[1:-1], x)
    coefficients = values.reshape(-1, ORDER) @ _TO_COEFFICIENTS
    return np.einsum("ik,ik->i", coefficients[panel], _basis((x - edges[panel]) / np.diff(edges)[panel]))


def integrate(f: Callable[[Array], Array], edges: Array, tolerance: float) -> Array:
    """The integral of each column of f(x), to a relative tolerance, by halving the rough panels of this mesh."""
    low, width, total = edges[:-1], np.diff(edges), np.zeros(1)
    while len(low):
        values = _sample_columns(f, low, width)
        parts = values[..., :ORDER] @ _WEIGHTS * width[:, None]
        allowed = tolerance * (np.abs(total) + np.abs(parts).sum(axis=0))
        split = _rough(values, width, allowed) & (len(low) < len(edges) + _MAX_PANELS)
        total, half = total + parts[~split].sum(axis=0), width[split] / 2
        low, width = np.concatenate([low[split], low[split] + half]), np.tile(half, 2)
    return total


def fit_mesh(f: Callable[[Array], Array], start: int = 1024, tolerance: float = 1e-10) -> Array:
    """A mesh of [0, 1] on which each column of f(x) is smooth, except inside panels too narrow to matter.

    It halves the rough ones of `start` equal panels, and then joins neighbours again where it can. A function too wild
    for a few hundred panels gets an even mesh, and the caller's check of convergence then judges it.
    """
    edges = np.linspace(0, 1, start + 1)
    allowed = tolerance * np.abs(f(gauss_rule(edges)[0])).mean(axis=0)

    def rough(low: Array, high: Array) -> Array:
        return _rough(_sample_columns(f, low, high - low), high - low, allowed)

    low, high = edges[:-1], edges[1:]
    while 0 < len(low) <= start + _MAX_PANELS:
        split = rough(low, high)
        middle = (low + high)[split] / 2
        low, high, edges = np.r_[low[split], middle], np.r_[middle, high[split]], np.r_[edges, middle]
    edges = np.sort(edges)
    while len(low) == 0:
        count = len(edges)
        for first in (1, 2):
            inner = np.arange(first, len(edges) - 1, 2)
            if len(inner):
                edges = np.delete(edges, inner[~rough(edges[inner - 1], edges[inner + 1])])
        if len(edges) == count:
            break
    return edges if len(edges) <= _MAX_PANELS else np.linspace(0, 1, 65)


def project(f: Callable[[Array, Array], Array], edges: Array, x: Array) -> Array:
    """The coefficients of t ↦ f(t, x) in the mesh's orthonormal piecewise polynomials, a row for each x.

    Each x has its own subdivision, so f may jump along any curve.
    """
    widths, pieces = np.diff(edges), np.union1d(edges, np.linspace(0, 1, 33))
    coefficients = np.zeros((len(x), len(widths), ORDER))
    row = np.repeat(np.arange(len(x)), len(pieces) - 1)
    low, width = np.tile(pieces[:-1], len(x)), np.tile(np.diff(pieces), len(x))
    allowed, budget = None, 100 * len(row)
    while len(row):
        t = _samples(low, width)
        values = f(t, x[row, None])
        allowed = 1e-12 * np.abs(values[:, :ORDER]).mean() if allowed is None else allowed
        budget -= len(row)
        split = _rough(values[:, None], width, allowed) & (budget > 2 * len(row))
        done = ~split
        panel = np.searchsorted(edges[1:-1], low[done] + width[done] / 2)
        basis = _basis((t[done, :ORDER] - edges[panel, None]) / widths[panel, None])
        mass = values[done, :ORDER] * _WEIGHTS * (width[done] / np.sqrt(widths[panel]))[:, None]
        np.add.at(coefficients, (row[done], panel), np.einsum("ij,ijk->ik", mass, basis))
        row, low, half = row[split], low[split], width[split] / 2
        row, low, width = np.tile(row, 2), np.r_[low, low + half], np.tile(half, 2)
    return coefficients.reshape(len(x), -1)


def moments(f: Formula, x: Array) -> Array:
    """A few weighted averages of f(·, x). The weights are positive, so that none cancels to rounding noise."""
    coefficients = project(f, np.array([0.0, 1.0]), x)
    return coefficients + 4 * coefficients[:, :1]


@lru_cache(maxsize=16)
def mesh_in_t(f: Formula) -> Array:
    """A mesh for averages of f(t, x) over x. Averaging smooths away the jumps that move with x."""
    return fit_mesh(lambda t: moments(lambda x, t: f(t, x), t), start=64)


def _samples(low: Array, width: Array) -> Array:
    """Each panel's nodes and then its two ends, taken from just inside so that a jump on an edge does no harm."""
    nudge = np.minimum(NARROWEST / 100, width / 2)
    return np.column_stack([low[:, None] + width[:, None] * _NODES, low + nudge, low + width - nudge])


def _sample_columns(f: Callable[[Array], Array], low: Array, width: Array) -> Array:
    """Indexed by panel, column and sample."""
    return f(_samples(low, width).ravel()).reshape(len(low), ORDER + 2, -1).transpose(0, 2, 1)


def _rough(values: Array, width: Array, allowed: Array) -> Array:
    misfit = np.abs(values[..., :ORDER] @ _TO_ENDS - values[..., ORDER:]).max(axis=-1)
    return (misfit * width[:, None] > allowed).any(axis=1) & (width > NARROWEST)
