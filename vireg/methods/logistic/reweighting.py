"""The log evidence of the logistic model, by any estimate that gives draws of a linear one.

The method runs on the linear problem of some sites, and its draws are reweighted (`parts`) as a pilot has decided
(`planning`). The errors of the linear evidence and of the mean weight are added, since they may be correlated.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from vireg import progress
from vireg.methods.logistic.averages import Weighted, summary
from vireg.methods.logistic.parts import Mixture, Part, relative_error
from vireg.methods.logistic.planning import FEWEST, LINEAR_SHARE, MOST, NUMBERS, UNEVEN, GaveUp, Plan, Planner
from vireg.methods.method import Method
from vireg.methods.result import Note, Result, Status
from vireg.methods.sampling.weights import HEAVY_TAIL, LARGEST_ERROR, log_mean, tail_shape
from vireg.model.arrays import Array
from vireg.model.problem import Problem

KEPT, MOST_ROUNDS = 2**15, 64  # states for the summaries; and runs of the linear method
WEIGHTS_SHARE = 0.7 * (1 - LINEAR_SHARE)  # of the target, with room for the checks' own error
SUMMARY_SE, STATES_PER_ERROR = 0.01, 40  # so that the default target leaves the summaries their full number of states
SEARCHED = Note("searched", "hidden modes were sought under several Gaussian fits to the likelihood", "info")


class Round(NamedTuple):
    parts: list[Part]
    samples: list[Weighted]


def reweighted(
    method: Method, problem: Problem, rng: np.random.Generator, threads: int, se: float | None = None, **options: Any
) -> Result:
    try:
        planner = Planner(method, problem, rng, threads, se, options)
        plan = planner.planned(Mixture([planner.first]), 0)
        while (rounds := _rounds(planner, plan)) is None:
            plan = planner.planned(plan.mixture, planner.longer(plan, 4))
    except GaveUp as stopped:
        return stopped.result
    return _finished(planner, plan, rounds)


def _rounds(planner: Planner, plan: Plan) -> list[Round] | None:
    """Independent rounds, until the target is met. None if the weights prove worse than in the pilot."""
    parts, rounds = plan.mixture.parts, list[Round]()
    wanted = _states_wanted(planner, plan)
    most = min(MOST, NUMBERS / planner.problem.p)
    linear_se = LINEAR_SHARE * planner.target * math.sqrt(max(wanted / most, 1))
    while True:
        count = int(max(min(wanted, most, planner.budget / max(plan.sweeps, 1) / len(parts)), FEWEST))
        if rounds or any(part.se > linear_se for part in parts):
            parts = [planner.part(part.fit, linear_se, part.chains) for part in parts]
        rounds.append(Round(parts, plan.mixture.sample(parts, count, plan.sweeps, planner.rng)))
        planner.budget -= max(plan.sweeps, 1) * count * len(parts)
        if _heavy(rounds):
            return None
        se = _pooled(rounds)[1] + plan.missed
        progress.report(f"standard error {se:.2g}, target {planner.target:.2g}")
        spent = planner.budget < max(plan.sweeps, 1) * FEWEST * len(parts) or len(rounds) >= MOST_ROUNDS
        if se <= planner.target or spent or any(part.result.status != "ok" for part in parts):
            return rounds


def _states_wanted(planner: Planner, plan: Plan) -> float:
    """For the mean weight's share of the error, and for an inclusion probability near ½ if the target is not rough."""
    for_evidence = math.expm1(plan.spread) / (WEIGHTS_SHARE * planner.target) ** 2
    for_summaries = math.exp(plan.spread) / (2 * (planner.options.get("summary_se") or SUMMARY_SE)) ** 2
    return max(for_evidence, min(for_summaries, STATES_PER_ERROR / planner.target))


def _finished(planner: Planner, plan: Plan, rounds: list[Round]) -> Result:
    value, se = _pooled(rounds)
    se += plan.missed
    if se > 2 * max(LARGEST_ERROR, planner.target):
        return Result("unreliable", value, se, [UNEVEN])
    size = sum(len(sample.log_w) for sample in rounds[0].samples)
    kept = rounds[: max(min(KEPT, NUMBERS // planner.problem.p) // size, 1)]
    weighted = Weighted.joined([sample for each in kept for sample in each.samples])
    as_drawn = not plan.sweeps and len(plan.mixture.parts) == 1
    statistics, coefficients = summary(planner.problem, weighted, [each.parts[0].result for each in kept if as_drawn])
    notes = [_account(plan, bool(planner.method.routes))]
    if planner.problem.prior.curvature is None:
        notes.append(SEARCHED)
    if se > planner.target:
        text = f"the budget ended at a standard error of {se:.2g}, for a target of {planner.target:.2g}"
        notes.append(Note("budget", text))
    status: Status = "imprecise" if se > planner.target else "ok"
    return Result(status, value, se, notes, {}, statistics, coefficients, draws=weighted.draws())


def _heavy(rounds: list[Round]) -> bool:
    log_w = np.concatenate([sample.log_w for each in rounds for sample in each.samples])
    return tail_shape(log_w) > HEAVY_TAIL


def _pooled(rounds: list[Round]) -> tuple[float, float]:
    """The log of the rounds' mean, and its standard error."""
    values = np.array([[float(log_mean(sample.log_w)) for sample in each.samples] for each in rounds])
    errors: Array = np.array(
        [[part.se + relative_error(sample) for part, sample in zip(*each, strict=True)] for each in rounds]
    )
    total = float(np.logaddexp.reduce(values.ravel()))
    return total - math.log(len(rounds)), float(np.linalg.norm(np.exp(values - total) * errors))


def _account(plan: Plan, as_route: bool) -> Note:
    count = len(plan.mixture.parts)
    source = "one Gaussian fit" if count == 1 else f"{count} Gaussian fits"
    how = f"tempering in {plan.sweeps} sweeps" if plan.sweeps else "reweighting"
    code = ("route_" if as_route else "") + ("tempering" if plan.sweeps else "reweighting")
    return Note(code, f"by {how} from {source} to the likelihood", "info")
