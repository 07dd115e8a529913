"""The limit as p → ∞ with p ≪ n (Mukherjee & Sen, Theorems 17 and 20 and Corollaries 22 and 26 to 29).

With Z standard normal, s the true noise sd and (Wf)(x) = ∫ W(x, y) f(y) dy:

    θ(x, Z) = [W(φ − m)(x) + ψ(x)φ(x) + s √ψ(x) Z] / σ²        d(x) = ψ(x)/σ²
    F(x, Z) = ċ(θ, d)        m(x) = E F(x, Z)
    lim log_z/p = ⟨m, Wm⟩/2σ² + E[c(θ, d) − c(0, d)]           at the best fixed point

The paper leaves out s, and so holds as written only for s = 1. A random signal takes the place of φ in ψφ, and its mean
in Wφ. Each variable's quadrature rule is doubled until doubling any of them no longer moves the answer.
"""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from vireg.methods.asymptotic.continuum import Grid, Levels, Model, Point, Slice
from vireg.methods.result import Note, Result, Status, skipped
from vireg.methods.summaries import product_summary
from vireg.model import quadrature
from vireg.model.arrays import Array, Formula
from vireg.model.designs import Spiked
from vireg.model.families import normal
from vireg.model.priors import Prior, Sphere
from vireg.model.problem import Setting

TOLERANCE = 1e-7  # relative, for numbers above 1
STATISTICS_TOLERANCE = 1e-3  # they may jump, as coverage does
TALL = 10  # the smallest n/p that passes for p ≪ n
_MAX_POINTS = 2**19
_MAX_FACTORS = 512
_GOLDEN = (math.sqrt(5) - 1) / 2

Statistics = tuple[tuple[str, Formula], ...]


class _Solution(NamedTuple):
    grid: Grid
    best: Point
    others: list[Point]


def limit(setting: Setting) -> Result:
    design, prior = setting.design, setting.prior
    assert design is not None
    if design.iid:
        design = Spiked(())
    signal = prior if setting.signal is None else setting.signal
    model = Model(design, prior, normal() if isinstance(signal, Sphere) else signal, setting.sigma2, setting.noise_sd)
    statistics = tuple(setting.statistics.items())
    # A Python function can change with the variables that it reads, so a few of its values join the cache's key.
    probe = np.array([0.137, 0.519, 0.883])
    key = _features(model, probe).tobytes() + _statistic_features(model, statistics, probe).tobytes()
    result, solution = _solve(model, statistics, key)
    notes = list(result.notes)
    if design.needs_tall and setting.n < TALL * setting.p:
        text = f"outside the theorem's range: it needs p ≪ n, and n/p is {setting.n / setting.p:.3g}"
        notes.append(Note("outside_theorem", text))
    if math.isinf(prior.high - prior.low):
        notes.append(Note("outside_theorem", "outside the theorem's range: it is proved for bounded priors"))
    return replace(
        result,
        notes=notes,
        statistics=dict(result.statistics),
        coefficients={"mean": _means(solution, setting.positions)} if solution else {},
        arrays={name: array.copy() for name, array in result.arrays.items()},
    )


@lru_cache(maxsize=32)
def _solve(model: Model, statistics: Statistics, key: bytes) -> tuple[Result, _Solution | None]:
    """All that does not depend on p and n, and the solution if there is just one."""
    x = quadrature.gauss_rule(np.linspace(0, 1, 65))[0]
    if not np.isfinite(_features(model, x)).all() or (model.design.kernel(x).psi < 0).any():
        return skipped("undefined", "the signal or the design is undefined between the points i/p"), None
    solution, error = _refine(model, quadrature.fit_mesh(lambda x: _features(model, x), start=128))
    grid, best, others = solution
    status, notes = _judge(solution, error)
    if grid.flat(best) or not all(_above(best, other) for other in others):
        text = "several optimisers tie, so the posterior has no single limit and no statistics are given"
        notes.append(Note("tied_optima", text))
        return Result(status, best.value, notes=notes), None
    values, changes = _statistics(solution, statistics)
    notes += [
        Note("coarse_statistic", f"{name} is good only to about {change:.0e}")
        for name, change in changes.items()
        if not change < STATISTICS_TOLERANCE
    ]
    return Result(status, best.value, notes=notes, statistics=values, arrays=_optimiser(solution)), solution


def _refine(model: Model, mesh: Array) -> tuple[_Solution, float]:
    """The solution on a grid that is fine enough or as fine as allowed, and the most that a doubling changed it."""

    def solve(grid: Grid, starts: list[Array]) -> _Solution:
        optima = grid.optima(starts, search=grid.levels == Levels() or grid.size < _MAX_POINTS / 32)
        best = next(point for point in optima if not any(_above(other, point) for other in optima))
        return _Solution(grid, best, [point for point in optima if point is not best])

    def double(solution: _Solution, variable: str) -> _Solution:
        old = solution.grid
        levels = old.levels._replace(**{variable: getattr(old.levels, variable) + 1})
        grid = Grid(model, levels, mesh, None if variable in ("x", "t") else old.kernel)
        if len(grid.target) != len(old.target):
            return solve(grid, [grid.fixed_point(solution.best.mean)])
        if grid.size == old.size:  # this model has no such integral
            return solution
        return solve(grid, [point.at for point in (solution.best, *solution.others)])

    first = Grid(model, Levels(), mesh)
    solution = solve(first, [np.zeros_like(first.target), first.target])
    while True:
        finer = [double(solution, variable) for variable in Levels._fields]
        changes = np.array([_change(solution, other) for other in finer])
        solution = finer[np.argmax(changes >= changes.max() / 10)]  # x first: a finer rule in t can need one in x
        points, factors = max(solution.grid.size, solution.grid.factors.size), len(solution.grid.target)
        if changes.max() < TOLERANCE or points > _MAX_POINTS or factors > _MAX_FACTORS:
            return solution, float(changes.max())


def _change(coarse: _Solution, fine: _Solution) -> float:
    """The largest change in the value, the mean variance and m. Errors in m enter the value squared, so count less."""
    before, after = (np.array([s.best.value, s.grid.dx @ s.best.variance]) for s in (coarse, fine))
    dx, mean = fine.grid.dx, fine.best.mean
    moved = dx @ np.abs(quadrature.interpolate(coarse.grid.edges, coarse.best.mean, fine.grid.x) - mean)
    moved *= not fine.grid.flat(fine.best)
    return max(*np.abs(after - before) / np.maximum(1, np.abs(after)), 0.1 * moved / max(1, dx @ np.abs(mean)))


def _above(point: Point, other: Point) -> bool:
    return point.value > other.value + TOLERANCE * max(1, abs(other.value))


def _statistics(solution: _Solution, statistics: Statistics) -> tuple[dict[str, float], dict[str, float]]:
    """Corollary 22's averages, and their changes at the last doubling of the rule in β₀ if it has one, or else in x.

    Each x and β₀ has its rule in Z shifted by another part of a step. That costs smooth statistics nothing, and makes
    the errors of those that jump cancel.
    """
    grid, model = solution.grid, solution.grid.model
    continuous = isinstance(model.signal, Prior) and bool(model.signal.pieces + model.signal.curves)
    mesh, size = grid.edges, grid.size
    if statistics:
        mesh = np.union1d(mesh, quadrature.fit_mesh(lambda x: _statistic_features(model, statistics, x)))
        size = size * (len(mesh) - 1) // (len(grid.edges) - 1)

    def averages(level: int) -> dict[str, float]:
        x, dx = quadrature.gauss_rule(mesh if continuous else quadrature.halved(mesh, level))
        part = Slice(model, grid.levels._replace(signal=grid.levels.signal + level), x)
        panel, node = np.divmod(np.arange(len(x))[:, None, None], quadrature.ORDER)
        shifts = (panel * _GOLDEN + node * 3 / 8 + np.arange(len(part.signal_weights))[:, None] * math.sqrt(2)) % 1
        z = part.z + (shifts - 0.5) * (part.z[1] - part.z[0])
        weights = dx[:, None, None] * part.weights(z)
        arrays = np.broadcast_arrays(part.theta(solution.best.at, z), part.d, part.truth, x[:, None, None], weights)
        theta, d, truth, x, weights = (array[weights > 1e-17] for array in arrays)
        return product_summary(model.prior, theta, d, truth, x, dict(statistics), weights)[0]

    level = max(0, math.ceil(math.log2(2**14 / size)), 3 - grid.levels.signal if continuous else 0)
    values = averages(level)
    while True:
        level += 1
        before, values = values, averages(level)
        changes = {name: abs(value - before[name]) / max(1, abs(value)) for name, value in values.items()}
        if max(changes.values()) < STATISTICS_TOLERANCE / 2 or 2 * size * 2**level > _MAX_POINTS:
            return values, changes


def _judge(solution: _Solution, error: float) -> tuple[Status, list[Note]]:
    grid, best, others = solution
    status: Status = "ok"
    notes = []
    if not grid.certified():
        found = f"the best of {len(others) + 1} optima" if others else "the only optimum"
        notes.append(Note("uncertified", f"uniqueness is not certified: this is {found} that several starts found"))
    if not error < 10 * TOLERANCE:
        status = "imprecise" if error < 1e-3 else "not_converged"
        text = f"the finest quadrature still moved by {error:.0e}; smoother formulas or a larger sigma2 settle it"
        notes.append(Note("coarse_quadrature", text, "warning" if status == "imprecise" else "error"))
    if not grid.residual(best) < TOLERANCE:
        status = "not_converged"
        notes.append(Note("not_converged", f"the fixed-point equation is off by {grid.residual(best):.0e}", "error"))
    return status, notes


def _optimiser(solution: _Solution) -> dict[str, Array]:
    """F*(x, z) on a fixed grid, averaged over a random signal."""
    grid, x, z = solution.grid, (np.arange(100) + 0.5) / 100, np.linspace(-3, 3, 13)
    part = Slice(grid.model, grid.levels, x)
    mean = grid.model.prior.tilt(part.theta(solution.best.at, z), part.d).mean
    return {"x": x, "z": z, "optimiser": part.signal_weights @ mean}


def _means(solution: _Solution, x: Array) -> Array:
    """m(x) by interpolation, except next to the edges of panels, where only the formulas know the side of a jump."""
    grid, best, _ = solution
    means = quadrature.interpolate(grid.edges, best.mean, x)
    exact = np.searchsorted(grid.edges, x - 1e-7) < np.searchsorted(grid.edges, x + 1e-7)
    means[exact] = Slice(grid.model, grid.levels, x[exact]).averages(best.at)[1]
    return means


def _features(model: Model, x: Array) -> Array:
    return np.column_stack([model.design.features(x), model.mean_signal(x)])


def _statistic_features(model: Model, statistics: Statistics, x: Array) -> Array:
    """Each ζ along x at two values of b, to show where it jumps."""
    b = model.prior.mean + math.sqrt(model.prior.variance) * np.array([-0.7, 0.7])
    b0 = b if isinstance(model.signal, Prior) else model.mean_signal(x)[:, None]
    zero = np.zeros((len(x), 2))
    return np.nan_to_num(np.hstack([zero, *(zero + zeta(b, b0, x[:, None]) for _, zeta in statistics)]))
