"""Each kind of method's way over the unknowns: its surface, its starts and its accuracy."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vireg.inference.unknowns import findings, logistic, sparse
from vireg.inference.unknowns.at_once import at_once
from vireg.inference.unknowns.choice import CHOICE_COST
from vireg.inference.unknowns.gaussian import MeanFieldSurface, NormalSurface, null_evidence
from vireg.inference.unknowns.lattice import Accuracy
from vireg.inference.unknowns.sampled import LOOSEST, SUMMARY_SE, SampledSurface
from vireg.inference.unknowns.stages import COARSE, FINE, FITTED, MEDIUM, MOST_DOUBT, Solution, result_of, solve
from vireg.inference.unknowns.starts import ROUGH, distinct, mean_field_peaks, normal_peaks, peaks, scan
from vireg.inference.unknowns.surface import Surface
from vireg.methods.apply import apply
from vireg.methods.approximate import NMF
from vireg.methods.exact import EXACT
from vireg.methods.exact.routes import exact_time
from vireg.methods.logistic import BOUND, QUADRATURE, with_binomial
from vireg.methods.method import Method, is_binomial
from vireg.methods.result import NO_VALUE, SOUND, Note, Result, skipped
from vireg.methods.sampling.job import Job, sweep_time
from vireg.methods.shared import shared
from vireg.methods.supports import sparse as chains
from vireg.model.arrays import Array
from vireg.model.couplings import LARGEST_DENSE
from vireg.model.problem import Problem
from vireg.model.sparse import LogisticSparse, Sparse

TARGET = 0.05  # the default standard error, in nats
SAMPLED_STEPS = (1.0, 0.9, 1.15, 1.4)  # by the number of hyperpriors: with few, a finer lattice costs little
# Nanoseconds that an exact answer may take in all: if it is asked for, and if `auto` is to prefer it.
LONGEST_EXACT, QUICK_EXACT = 6e10, 3e9
EXACT_TOLERANCES = (0.0, 3e-5, 1e-4, 3e-4)  # nats, by the number of hyperpriors
POINTS = (1, 40, 800, 5000)  # of the lattice, likewise
FITTING_POINTS = (50, 100, 800, 5000)  # and for each fitted number
CHEAP_POINTS = (0, math.inf, 300, 16)  # the largest p at which an approximation gets the finer lattice, likewise
POINT_TIME = 2e6  # the least nanoseconds that one takes
SLOW_POINT = 3e7  # nanoseconds of an exact value at one point, beyond which a rough sample is quicker
MOST_DIMENSIONS = 2  # of a logistic quadrature that is done hundreds of times
ON_SUPPORTS = ("any", "sampled", "beam")  # the routes that allow chains on the supports
MEAN_FIELD = with_binomial(NMF, BOUND)
BY_EXACT = Note("route_exact", "exact", "info")
BY_LATTICE = Note("route_lattice", "from exact values at each choice of the hyperparameters", "info")
BY_CHAINS = Note("route_beam", "by chains on the supports", "info")
NOTHING_MISSED = Note(
    "searched", "log Z is exact at each value of the hyperparameters, so no mode is overlooked", "info"
)


def over_unknowns(
    method: Method, problem: Problem, rng: np.random.Generator, threads: int, options: dict[str, Any]
) -> Result:
    if method.name == NMF.name:
        return _mean_field(problem, **options)
    if method.name == EXACT.name:
        result = exact(problem, rng)
    elif method.name == "auto":
        result = auto(method, problem, rng, threads, **options)
    elif method.role == "estimate":
        result = sampled(method, problem, rng, threads, **options)
    else:
        return _approximation(method, problem, rng, options)
    return _judged(method, problem, result, rng, threads)


def _approximation(method: Method, problem: Problem, rng: np.random.Generator, options: dict[str, Any]) -> Result:
    surface = Surface(method, problem, **options)
    if NO_VALUE in (first := surface.run(surface.values(scan(surface)[0]))).codes:
        return first
    return _by(surface, _guesses(problem), _accuracy(problem), FITTED, rng)


# Mean field


def _mean_field(problem: Problem, checks: bool = True, oracle: bool = False) -> Result:
    solution = mean_field_solution(problem) if checks and not oracle else _solve_mean_field(problem, checks, oracle)
    result = result_of(solution)
    if result.status not in SOUND:
        return result
    searched = solution.surface.checked if isinstance(solution.surface, MeanFieldSurface) else None
    peak = apply(MEAN_FIELD, searched or solution.surface.at(solution.integral.points[0]), checks=checks)
    columns = {name: value for name, value in peak.columns.items() if name != "gap_bound"}
    notes = [*result.notes, *(note for note in peak.notes if note.severity != "error")]
    return replace(result, columns=columns, notes=notes)


@shared
def mean_field_solution(problem: Problem) -> Solution:
    return _solve_mean_field(problem, checks=True, oracle=False)


def _solve_mean_field(problem: Problem, checks: bool, oracle: bool) -> Solution:
    tolerance = ROUGH if _integrated(problem) else 100 * FITTED
    if is_binomial(problem.setting):
        surface, found = logistic.bound_peaks(MEAN_FIELD, problem, tolerance, checks)
    else:
        surface, found = mean_field_peaks(problem, tolerance, checks, oracle)
    return solve(surface, found, _accuracy(problem), 100 * FITTED)


def _integrated(problem: Problem) -> int:
    assert problem.setting.unknowns is not None
    return sum(not law.fitted for _, law, _ in problem.setting.unknowns.each)


def _accuracy(problem: Problem) -> Accuracy:
    """For an approximation, which is not worth thousands of points."""
    dimensions = _integrated(problem)
    return MEDIUM if problem.p <= CHEAP_POINTS[dimensions] else COARSE


def _guesses(problem: Problem) -> list[Array]:
    """Mean field's peaks, each also moved off any boundary, where a gradient would vanish; and the normal guide's."""
    solution = mean_field_solution(problem)
    unknowns, found = solution.surface.unknowns, [solution.integral.points[0], *solution.peaks[1:]]
    guide = logistic.guide(problem) if is_binomial(problem.setting) else problem
    return distinct([unknowns.inside(z) for z in (*found, *normal_peaks(guide))])


# The truth


def auto(
    method: Method, problem: Problem, rng: np.random.Generator, threads: int, route: str = "any", **goal: Any
) -> Result:
    """An exact value if that is quick. Otherwise each point takes the route that suits it."""
    if is_binomial(problem.setting):
        is_sparse = isinstance(problem.setting.unknowns, LogisticSparse)
        if is_sparse and route in ON_SUPPORTS and (result := _at_once(method, problem, rng, threads, **goal)):
            return result
        route = "sampled" if route == "any" and exact_time(problem) > SLOW_POINT else route
    elif route in ("any", "exact"):
        result = exact(problem, rng, LONGEST_EXACT if route == "exact" else QUICK_EXACT)
        if result.status == "ok":
            return replace(result, se=0.0, notes=[*result.notes, BY_EXACT])
        if route == "exact" or findings.PERFECT_FIT in result.notes:
            return result
        route = "sampled" if exact_time(problem) > SLOW_POINT else route
    if route in ON_SUPPORTS and chains.applies(problem):
        result = by_chains(method, problem, rng, threads, route, **goal)
        if result.status in SOUND or chains.SLOW in result.notes:  # each point of a lattice would be as slow
            return replace(result, notes=[*result.notes, BY_CHAINS])
    return sampled(method, problem, rng, threads, route=route, **goal)


def _at_once(
    method: Method, problem: Problem, rng: np.random.Generator, threads: int, se: float | None = None, **goal: Any
) -> Result | None:
    def linear(padded: Problem, se: float) -> Result:
        return by_chains(method, padded, rng, threads, "any", se, **goal)

    surface = SampledSurface(method, problem, rng, se or TARGET, threads=threads, **goal)
    guess = surface.values(_guesses(problem)[0])
    return at_once(problem, guess, linear, partial(surface.measured, se=LOOSEST), se or TARGET, rng)


def by_chains(
    method: Method,
    problem: Problem,
    rng: np.random.Generator,
    threads: int,
    route: str,
    se: float | None = None,
    budget: int | None = None,
    summary_se: float = SUMMARY_SE,
) -> Result:
    def anchor(fixed: Problem, se: float) -> Result:
        return apply(method, fixed, rng, threads, route=route, se=se, budget=budget, summary_se=1.0)

    sweep = sweep_time(problem, problem.given_coupling)
    nanoseconds = Job(problem, rng, budget=budget).sweeps(sweep) * sweep
    return chains.run(problem, rng, threads, chains.Goal(se or TARGET, summary_se, nanoseconds, anchor))


def exact(problem: Problem, rng: np.random.Generator, longest: float = LONGEST_EXACT) -> Result:
    unknowns, prior = problem.setting.unknowns, problem.prior
    assert unknowns is not None
    if is_binomial(problem.setting):
        return _by_quadrature(problem, rng)
    if isinstance(unknowns, Sparse) and sparse.applies(problem):
        return sparse.exact(problem, rng)
    accuracy = FINE._replace(tolerance=EXACT_TOLERANCES[_integrated(problem)])
    if prior.is_normal and min(problem.n, problem.p) <= LARGEST_DENSE / 3 and problem.p <= LARGEST_DENSE:
        closed = NormalSurface(problem)
        return _by(closed, [*scan(closed), *_guesses(problem)], accuracy, FITTED, rng)
    integrated, each = _integrated(problem), exact_time(problem)
    points = 20 + POINTS[integrated] + FITTING_POINTS[integrated] * (len(unknowns.each) - integrated)
    if math.isinf(each):
        return apply(EXACT, problem.varied())  # which says why not
    if points * (each + POINT_TIME) > longest:
        return skipped(
            "too_large", f"an exact value at each of some {points} choices of the unknowns would take too long"
        )
    surface = Surface(EXACT, problem)
    return _by(surface, [*scan(surface), *_guesses(problem)], accuracy, FITTED, rng)


def _by_quadrature(problem: Problem, rng: np.random.Generator) -> Result:
    method = with_binomial(EXACT, QUADRATURE)
    if problem.p + logistic.rows_of(problem).z.shape[1] > MOST_DIMENSIONS:
        limit = f"{MOST_DIMENSIONS} coefficients, with the intercept"
        return skipped("too_large", f"quadrature at each choice of the unknowns takes at most {limit}")
    if (first := apply(method, problem.varied())).status != "ok":
        return first
    surface = Surface(method, problem)
    return _by(surface, [*scan(surface), *_guesses(problem)], FINE, 1e-5, rng)


def sampled(
    method: Method, problem: Problem, rng: np.random.Generator, threads: int, se: float | None = None, **options: Any
) -> Result:
    target = se or TARGET
    surface = SampledSurface(method, problem, rng, target, threads=threads, **options)
    step, tolerance = SAMPLED_STEPS[_integrated(problem)], min(target / 5, COARSE.tolerance)
    accuracy = Accuracy(step, tolerance, most=max(COARSE.most, int(10 / target)))
    starts = _guesses(problem)
    for z in starts:  # each may have a mode of its own
        surface.anchor(z)
    result = _by(surface, starts, accuracy, target / 8, rng)
    if result.status == "ok" and result.se > target:
        text = f"its standard error is {result.se:.2g}, where {target:.2g} was the aim"
        return replace(result, status="imprecise", notes=[*result.notes, Note("imprecise", text)])
    return result


def _judged(method: Method, problem: Problem, result: Result, rng: np.random.Generator, threads: int) -> Result:
    """Adds whether there is any signal, and how much lower the evidence is at mean field's hyperparameters."""
    if result.status not in SOUND:
        return result
    null = logistic.null_evidence(problem) if is_binomial(problem.setting) else null_evidence(problem)
    if result.value < null + 2 * np.nan_to_num(result.se) + findings.LEVEL:
        result = replace(result, notes=[*result.notes, findings.NO_SIGNAL])
    naive = mean_field_solution(problem)
    if naive.integral.doubtful > MOST_DOUBT:
        return result
    keys, surface = naive.surface.unknowns.keys, SampledSurface(method, problem, rng, TARGET, threads=threads)
    chosen = naive.integral.weights @ [list(naive.surface.values(z).values()) for z in naive.integral.points]
    own, other = (
        surface.measured(dict(zip(keys, values, strict=True)), 2 * TARGET)
        for values in ([result.statistics[key] for key in keys], chosen.tolist())
    )
    if own.status not in SOUND or other.status not in SOUND:
        return result
    loss = max(own.value - other.value, 0.0)  # a posterior mean is no maximiser, and with no signal it is far from one
    cost = {CHOICE_COST: loss, f"{CHOICE_COST}_se": math.hypot(own.se, other.se)}
    return replace(result, statistics=result.statistics | cost)


def _by(
    surface: Surface, starts: Sequence[Array], accuracy: Accuracy, tolerance: float, rng: np.random.Generator
) -> Result:
    found = peaks(surface, starts, max(tolerance, ROUGH) if surface.integrated or surface.noisy else tolerance)
    highest = max(starts, key=lambda z: surface(z, 0.0).value)
    if not found or surface(highest, 0.0).value > found[0].height.value + 1:
        return findings.unsound(surface, highest)
    solution = solve(surface, found, accuracy, tolerance)
    drawing = surface.noisy or (surface.method.role == "exact" and surface.problem.setting.design is None)
    result = result_of(solution, rng if drawing else None)
    if result.status not in SOUND:
        return result
    peak = surface.result(solution.integral.points[0])
    notes = [note for note in peak.notes if note.severity == "info" or peak.status == "ok"]
    if surface.noisy and peak.se == 0:
        notes = [BY_LATTICE, NOTHING_MISSED]
    return replace(result, notes=[*result.notes, *notes])
