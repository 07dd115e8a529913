"""Naive mean field: the best product law, and the lower bound on log Z that it gives.

Unless the ELBO is certified concave, ascents from several starts compete. They use the data alone.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from vireg.methods.approximate.diagnostics import certified, conditions, gap_bound
from vireg.methods.ascent import Optimum, ascend
from vireg.methods.result import Note, Result, Status
from vireg.methods.search import modes
from vireg.methods.shared import shared
from vireg.methods.summaries import tilted_summary
from vireg.model.arrays import Array
from vireg.model.families import normal
from vireg.model.problem import Problem

RANDOM_STARTS = 8
DEAR = 1e8  # multiply-adds a product, from which two random starts must do
DISTINCT = 1e-4  # nats of symmetrised divergence between two optima
STOPPED_SHORT = Note(
    "not_converged", "the ascent stopped short of an optimum; its value is still a lower bound", "error"
)


def nmf(problem: Problem, checks: bool = True, oracle: bool = False) -> Result:
    """Without `checks`: one ascent, and no certificate or diagnostics. `oracle` adds a start from the truth."""
    best = mean_field(problem) if checks else replace(ascend(problem), start="the prior mean")
    if oracle:
        best = _best([best, *best.rivals, *from_truth(problem)])
    notes = [] if best.converged else [STOPPED_SHORT]
    columns = {}
    if checks:
        columns = {"certified": certified(problem), "nmf_optima": 1 + len(best.rivals), **conditions(problem)}
        if best.converged and np.isfinite(bound := gap_bound(problem, best.variance)):
            columns["gap_bound"] = bound
        if not columns["certified"]:
            notes.append(uniqueness(best))
    statistics, coefficients = tilted_summary(problem, best.theta, problem.d)
    status: Status = "ok" if best.converged else "not_converged"
    return Result(status, best.value, np.nan, notes, columns, statistics, coefficients, tilts=(best.theta, problem.d))


@shared
def mean_field(problem: Problem) -> Optimum:
    """The best optimum found, which methods share."""
    if certified(problem):
        return ascend(problem, coupling=problem.coupling)
    starts = _starts(problem)
    return _best(replace(ascend(problem, start, order, problem.coupling), start=name) for name, start, order in starts)


@shared
def from_truth(problem: Problem) -> list[Optimum]:
    """The optimum nearest the true coefficients, if they are known. Samplers check that they did not miss it."""
    if problem.truth is None:
        return []
    return [replace(ascend(problem, problem.truth, coupling=problem.coupling), start="the true coefficients")]


def _best(optima: Iterable[Optimum]) -> Optimum:
    found: list[Optimum] = []
    for new in optima:
        if all((new.theta - old.theta) @ (new.mean - old.mean) > DISTINCT for old in found):
            found.append(new)
    best, *rivals = sorted(found, key=lambda optimum: -optimum.value)
    return replace(best, rivals=tuple(rivals))


def uniqueness(best: Optimum) -> Note:
    if not best.rivals:
        return Note("uncertified", "the optimum may not be unique; all starts reached this one", "info")
    found = f"{1 + len(best.rivals)} were found, the best by starting from {best.start}"
    return Note("several_optima", f"the optimum may not be unique; {found}")


def _starts(problem: Problem) -> Iterator[tuple[str, Array | None, Array | None]]:
    """Each one's name, means and order of updates."""
    rng, strength = np.random.default_rng(0), problem.h**2 / (problem.d + problem.prior.precision)
    yield "the prior mean", None, None
    yield "the prior mean with the strongest columns first", None, np.argsort(-strength)
    yield "the ridge estimate", _ridge(problem), None
    for index in range(RANDOM_STARTS if problem.coupling.cost < DEAR else 2):
        if index % 2:
            yield "a draw from the prior", problem.prior.draw(rng, problem.p), rng.permutation(problem.p)
        else:
            yield "the prior mean with the columns shuffled", None, rng.permutation(problem.p)
    for state in modes(problem).starts:
        yield "a mode that the search found", state, None


def _ridge(problem: Problem) -> Array:
    """Near the posterior mean under the normal prior with this prior's mean and variance."""
    matched = normal(problem.prior.mean, problem.prior.precision**-0.5)
    return ascend(problem.varied(matched), coupling=problem.coupling, rounds=1).mean
