"""`auto`: log Z by the cheapest sound route.

Routes are piloted in the order of what a pilot costs, for as long as that is well under the best offer so far. The
cheapest offer then runs. If it cannot vouch for its result, the choice goes on among the rest. All times are counts of
work, so a seed fixes the route and the result.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vireg import progress
from vireg.methods.approximate.diagnostics import certified
from vireg.methods.exact import sphere
from vireg.methods.exact.routes import exact, exact_time
from vireg.methods.result import SOUND, Note, Result, skipped
from vireg.methods.sampling import ais, capped, sis
from vireg.methods.sampling.job import LEAST_TARGET, Job, Offer, sweep_time
from vireg.methods.search import modes
from vireg.methods.supports import beam
from vireg.model.couplings import LARGEST_DENSE
from vireg.model.problem import Problem

AT_ONCE = 3e8  # nanoseconds: an exact value, or `sis` under the certificate, is taken unasked if it is so quick
WORTH_A_PILOT = 2.0  # the best offer must cost so many times as much as the next route's pilot


class Route(NamedTuple):
    words: str
    entry: Callable[[Job], float]  # the nanoseconds that it takes at least; infinite if it does not apply
    pilot: Callable[[Job], Offer | None]  # None if the pilot shows it to be unsound here


def _exact(job: Job) -> Offer | None:
    result = exact(job.problem)
    if result.status != "ok" or not job.problem.setting.statistics.keys() <= result.statistics.keys():
        return None
    return Offer(0.0, lambda: replace(result, se=0.0))


def _sis_entry(job: Job) -> float:
    if job.problem.p > LARGEST_DENSE or not certified(job.problem):
        return math.inf
    time = sis.least_time(job)
    return 0.0 if time <= AT_ONCE else time


def _capped_entry(job: Job) -> float:
    return math.inf if job.problem.p > LARGEST_DENSE or certified(job.problem) else capped.least_time(job)


def _beam_entry(job: Job) -> float:
    return beam.least_time(job.problem) if beam.applies(job.problem) and not certified(job.problem) else math.inf


def _beam(job: Job) -> Offer | None:
    if modes(job.problem).rugged:  # the beam knows only the modes that the search does, where annealing finds its own
        return None
    piloted = beam.Beam(job.problem, job.rng, job.threads, job.se or LEAST_TARGET)
    if piloted.doubt:
        return None
    target, sweep = job.target(piloted.log_z), sweep_time(job.problem, job.problem.coupling)

    def run() -> Result | None:
        result = piloted.run(target, job.sweeps(sweep) * sweep, job.summary_se)
        return result if math.isfinite(result.value) else None

    return Offer(piloted.work(target), run)


ROUTES = {
    "exact": Route("exact", lambda job: exact_time(job.problem), _exact),
    "sis": Route("by importance sampling from a certified fit", _sis_entry, sis.offer),
    "beam": Route("by a beam over supports", _beam_entry, _beam),
    "capped": Route("by capped importance sampling", _capped_entry, capped.offer),
    "ais": Route("by annealing", ais.least_time, ais.offer),
}


def auto(problem: Problem, rng: np.random.Generator, threads: int = 1, route: str = "any", **goal: Any) -> Result:
    """`route` names the one to take; `sampled` stands for any but the exact one."""
    allowed = [name for name in ROUTES if route in ("any", name) or (route == "sampled" and name != "exact")]
    unsound: list[Result] = []
    for name, offer in _cheapest_first(Job(problem, rng, threads, **goal), allowed):
        with progress.doing(name):
            result = offer.run()
        if result is not None:
            result = _by(name, result)
            if result.status in SOUND:
                return result
            unsound.append(result)
    # Samplers err low far more often than high.
    none = skipped("no_route", f"the route `{route}` does not apply here, or cannot vouch for a value")
    return max(unsound, key=lambda result: result.value, default=none)


def on_the_sphere(problem: Problem, **goal: Any) -> Result:
    return _by("exact", replace(sphere.exact(problem), se=0.0))


def _by(route: str, result: Result) -> Result:
    return replace(result, notes=[*result.notes, Note(f"route_{route}", ROUTES[route].words, "info")], columns={})


def _cheapest_first(job: Job, names: list[str]) -> Iterator[tuple[str, Offer]]:
    offers: dict[str, Offer] = {}
    # The other routes' entries need the certificate, which an exact value does without.
    if "exact" in names and exact_time(job.problem) <= AT_ONCE:
        names = [name for name in names if name != "exact"]
        if offer := _exact(job):
            yield "exact", offer
    entries = {name: entry for name in names if (entry := ROUTES[name].entry(job)) < math.inf}
    waiting = sorted(entries, key=entries.__getitem__)
    while waiting or offers:
        best = min(offers, key=lambda name: offers[name].nanoseconds, default=None)
        if best is not None and (not waiting or offers[best].nanoseconds <= WORTH_A_PILOT * entries[waiting[0]]):
            yield best, offers.pop(best)
            continue
        name = waiting.pop(0)
        with progress.doing(f"{name}, pilot"):
            if offer := ROUTES[name].pilot(job):
                offers[name] = offer
