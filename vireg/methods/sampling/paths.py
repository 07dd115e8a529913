"""What the sweep runs along: from mean field, from the prior, or in one pass from a Gaussian approximation.

For any centre u, with θ = h − Cu and δ = β − u,

    L = uᵀCu/2 + log ∫ exp(−δᵀCδ/2) Π exp(θ_i β_i − d_i β_i²/2) dπ(β_i)

so a path may start at any product law, and raise the coupling from there.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import cho_solve

from vireg.compiled.lanes import WIDTH
from vireg.compiled.moves import SCRATCH_ROWS, Jumps, Swaps
from vireg.methods.approximate.ep import Fit
from vireg.methods.approximate.nmf import mean_field
from vireg.methods.search import MOST_EXCHANGED, modes
from vireg.methods.search.neighbours import CLOSE, neighbours
from vireg.model.arrays import Array
from vireg.model.cholesky import cholesky
from vireg.model.couplings import LARGEST_DENSE, Coupling, Dense
from vireg.model.problem import Problem

RARE_PARTS = 3.0  # coordinates that each part of the prior holds at the start, at least
FEW_COLUMNS, VERY_RARE, FAINT_START = 30, 5e-4, 0.01
LARGEST_FORMED = 2000  # the largest p at which a cheap coupling is made dense for the sake of swaps


@dataclass(frozen=True)
class Moves:
    """The Metropolis moves between modes, as the kernel takes them. Without a problem there are none."""

    problem: Problem | None = None

    def swaps(self, dtype: Any) -> Swaps | None:
        """Between each column and its close neighbours."""
        problem = self.problem
        if problem is None or problem.p > (LARGEST_DENSE if isinstance(problem.coupling, Dense) else LARGEST_FORMED):
            return None
        columns, correlations = neighbours(problem)
        close = (np.abs(correlations) if problem.prior.symmetric else correlations) >= CLOSE
        precision = problem.precision().astype(dtype) if close.any() else np.empty((0, 0), dtype)
        return Swaps(precision, np.append(0, close.sum(1).cumsum()), columns[close].astype(np.int64))

    def jumps(self) -> Jumps | None:
        """For the search's exchanges, with scratch space for one thread."""
        if self.problem is None:
            return None
        tables, lanes = self._blocks.tables, self._blocks.lanes
        return self._blocks._replace(tables=np.zeros_like(tables), lanes=np.zeros_like(lanes))

    @cached_property
    def _blocks(self) -> Jumps:
        assert self.problem
        problem, exchanges = self.problem, modes(self.problem).exchanges
        sides = [side for exchange in exchanges for side in exchange]
        members = np.array([column for side in sides for column in side], np.int64)
        entering = np.array([k % 2 for k, side in enumerate(sides) for _ in side], np.int64)
        rows = np.array(problem.coupling.part(members))
        rows[np.arange(len(members)), members] = problem.d[members]
        columns, correlations = (table[members].T for table in neighbours(problem))  # effects may be swapped to these
        joint = np.sort(list(dict.fromkeys([*members, *columns[np.abs(correlations) >= CLOSE]]))[:MOST_EXCHANGED])
        joint = joint.astype(np.int64)
        among = problem.coupling.square(joint) + np.diag(problem.d[joint])
        starts = np.cumsum([0, *map(len, sides)])[::2].copy()
        size = int(np.diff(starts).max(initial=0))
        scratch = np.zeros((2, size, size + 2)), np.zeros(size * SCRATCH_ROWS * WIDTH)
        return Jumps(
            starts, members, entering, rows, problem.h[members], joint, among, modes(problem).scales.normals, *scratch
        )


@dataclass(frozen=True)
class Path:
    """The coordinates are taken in `order`."""

    coupling: Coupling
    centre: Array
    start: Array  # two rows: θ and d at t = 0
    end: Array  # and at t = 1
    constant: float  # the log weight before the first sweep, on the log_z scale
    square: Array | float = 0.0  # r, of the term −r·below²
    order: Any = ...  # an index array, if not the natural order
    antithetic: bool = False  # pairs of mirrored chains, which pay where log w is nearly odd in δ
    # These two need u = 0, and θ and d in proportion to t.
    least_weight: float = 0.0  # to which the prior's rare parts are raised at t = 0
    moves: Moves = field(default_factory=Moves)


def from_mean_field(problem: Problem) -> Path:
    u = mean_field(problem).mean
    pull = problem.coupling @ u
    tilt = np.array([problem.h - pull, problem.d])
    return Path(problem.coupling, u, tilt, tilt, problem.scales.log_z(u @ pull / 2))


def from_prior(problem: Problem) -> Path:
    """A part of the prior that starts too rare for any chain to try hides the modes in which it acts twice or more."""
    end, constant = np.array([problem.h, problem.d]), problem.scales.log_z(0.0)
    path = Path(problem.coupling, np.zeros(problem.p), 0 * end, end, constant)
    if problem.prior.curvature is not None:  # there is one mode
        return path
    return replace(path, least_weight=_least_weight(problem), moves=Moves(problem))


def _least_weight(problem: Problem) -> float:
    """Among few columns, many chains would start on the ridge of a collinear pair, and stay there as the part fades.

    If it fades by many nats, that skews the weights more than their scatter shows.
    """
    rarest = min([*problem.prior.log_weights, *(piece.log_mass for piece in problem.prior.pieces)], default=0.0)
    return FAINT_START if problem.p < FEW_COLUMNS and rarest < np.log(VERY_RARE) else RARE_PARTS / problem.p


def prior_times(problem: Problem, sweeps: int) -> Array:
    """Evenly in log(1 + t·signal), as the likelihood overtakes the prior."""
    signal = 1e-9 + float(np.mean(problem.d * (1 / problem.prior.precision + mean_field(problem).mean ** 2)))
    times = np.expm1(np.linspace(0, 1, sweeps + 1) * np.log1p(signal))
    return times / times[-1]


def from_fit(problem: Problem, fit: Fit) -> Path:
    """The most skewed coordinates go first, where the fields, and so their share of log w, vary least."""
    theta, d = fit.cavity
    reach = 0.7 * np.sqrt(np.maximum(problem.d - d, 0) + 1e-3 * problem.d)  # of a field, across chains
    low, middle, high = problem.tilt(theta + np.outer([-1, 0, 1], reach), d).variance
    return from_sites(problem, fit.sites, (high - low) ** 2 / (middle + 1e-3 * (low + high) + 1e-300))


def from_sites(problem: Problem, sites: Array, priority: Array) -> Path:
    """One sweep of this path is the sequential sampler of `sis`."""
    backwards = np.argsort(np.round(priority / (priority.max() + 1e-300), 6), kind="stable")
    (g, lam), h = sites[:, backwards], problem.h[backwards]
    lower = cholesky(problem.coupling.square(backwards), problem.d[backwards] + lam)
    m, q = cho_solve((lower, True), h + g, check_finite=False), lower.diagonal() ** 2
    matrix = (lower * lower.diagonal()).T[::-1, ::-1].copy()  # diag(R)·R, of which the sweep reads only j < i
    np.fill_diagonal(matrix, 0.0)
    tilt = np.array([q * m - g, np.maximum(q - lam, 0.0)])[:, ::-1]
    constant = problem.scales.log_z(m @ (h + g - q * m) / 2)
    return Path(Dense(matrix), m[::-1], tilt, tilt, constant, 0.5 / q[::-1], backwards[::-1], antithetic=True)
