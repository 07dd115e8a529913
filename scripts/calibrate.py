"""Do the error bars tell the truth? Run the samplers on problems with exact answers.

    python scripts/calibrate.py [FAMILY:COUNT …] [--share 0.1] [--first 0] [--methods auto ais] [--csv trials.csv]

The families are those of cases.py; by default all of them, with 20,000 problems. Each problem gets one method, in
turn, and `auto` is kept from its exact route. The exit status is 1 unless 93% of the 95% intervals for log Z hold the
truth, 90% do in each family, 98% of the problems get a value, at most 1 in 10,000 is 5 standard errors out, and none 7;
or if more than 1 in 500 has a mean, inclusion probability, interval or credible set beyond the limits below.
"""

import argparse
import csv
import math
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from multiprocessing import get_context
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from cases import FAMILIES, Known
from tabulate import tabulate
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from vireg.inference.answers import Answers
from vireg.inference.draws import TAILS
from vireg.inference.joint import with_answers
from vireg.inference.sets import LEVEL
from vireg.inference.table import METHODS, solve
from vireg.methods.result import SOUND, Result

WAYS = {
    "auto": ("auto", {"route": "sampled"}),
    "beam": ("auto", {"route": "beam"}),
    "ais": ("ais", {}),
    "sis": ("sis", {}),
}
UPDATES, MOST_SWEEPS = 50_000_000, 2_000_000  # a budget of a few seconds, so that a long run can end
ROUNDING = 1e-8  # an estimate with a smaller error is exact, and has no interval to judge
LIMITS = {"mean": 0.5, "inclusion": 0.1, "interval": 0.05, "set": 0.05}  # of the errors in `Trial`


class Trial(NamedTuple):
    """The summaries' errors are the largest over the coefficients or the sets."""

    family: str
    index: int
    about: str
    p: int
    method: str
    route: str
    status: str
    error: float  # against a lower bound, only a shortfall counts
    se: float  # with that of the reference
    mean: float  # in posterior standard deviations
    inclusion: float
    interval: float  # in the probability beyond an end
    set: float  # the shortfall of its coverage
    seconds: float
    codes: str


def attempt(family: str, index: int, methods: Sequence[str] = (), search: bool = True, **options: Any) -> list[Trial]:
    make, _, ways = FAMILIES[family]
    with threadpool_limits(1), nullcontext() if search else blinded():
        case = make(index)
        return [trial(family, index, case, way, **options) for way in methods or [ways[index % len(ways)]]]


def trial(family: str, index: int, case: Known, way: str, **options: Any) -> Trial:
    (method, own), rng = WAYS[way], np.random.default_rng([index, *way.encode()])
    budget = None if case.problem.setting.unknowns else min(UPDATES // case.problem.p, MOST_SWEEPS)
    result = solve(method, case.problem, rng, **{"budget": budget} | own | options)
    error = min(result.value - case.log_z, 0.0) if case.bound else result.value - case.log_z
    about = family, index, case.about, case.problem.p, way, Answers.of("estimate", result).route[0] or method
    errors = *moment_errors(case, result), *joint_errors(case, result, method, rng)
    se = math.hypot(result.se, case.error)
    return Trial(*about, result.status, error, se, *errors, result.seconds, " ".join(result.codes))


def blinded() -> Any:
    """The negative control: the search proposes no group, and so sees only what single moves do."""
    nothing = dict.fromkeys(("from_the_top", "pairs", "neighbourhoods", "tied"), lambda *_: [])
    return mock.patch.multiple("vireg.methods.search.groups", **nothing)


def moment_errors(case: Known, result: Result) -> tuple[float, float]:
    if case.moments is None or not result.coefficients:
        return math.nan, math.nan
    (mean, sd, inclusion), found, problem = case.moments, result.coefficients, case.problem
    # A coefficient that is nearly always 0 has next to no spread, so judge it by what the data could resolve.
    spread = sd if problem.setting.unknowns else np.maximum(sd, (problem.d + problem.prior.precision) ** -0.5)
    return float(np.max(np.abs(found["mean"] - mean) / spread)), float(np.abs(found["inclusion"] - inclusion).max())


def joint_errors(case: Known, result: Result, method: str, rng: np.random.Generator) -> tuple[float, float]:
    if case.posterior is None or result.status not in SOUND:
        return math.nan, math.nan
    found = with_answers(METHODS[method], case.problem, result, rng).coefficients
    ends = [case.posterior.below(found[end]) - tail for end, tail in zip(("low", "high"), TAILS, strict=True)]
    coverages = [case.posterior.holds(found["set"] == number) for number in range(1, int(found["set"].max()) + 1)]
    interval = max(max(under.max(), -up_to.min(), 0.0) for under, up_to in ends)
    return float(interval), max(LEVEL - min(coverages), 0.0) if coverages else math.nan


def z_scores(trials: Iterable[Trial]) -> np.ndarray:
    """Of the results that claim to be sound and are not exact."""
    return np.abs([t.error / t.se for t in trials if t.status in SOUND and abs(t.error) >= ROUNDING])


def faults(trials: list[Trial], least: float = 0.93) -> list[str]:
    found, z = [], z_scores(trials)
    if (settled := np.mean([t.status in SOUND for t in trials])) < 0.98:
        found.append(f"only {settled:.1%} get a value")
    for name, own, floor in [("all", z, least)] + [
        (f, z_scores(own), least - 0.03) for f, own in grouped(trials, "family")
    ]:
        if len(own) and np.mean(own <= 1.96) < floor:
            found.append(f"{name}: {np.mean(own <= 1.96):.1%} of the intervals hold the truth")
    if np.sum(z > 5) > len(trials) // 10_000 or z.max(initial=0) > 7:
        found.append(f"misses by over 5 standard errors: {np.sum(z > 5)}, the worst by {z.max():.1f}")
    for name, limit in LIMITS.items():
        if (beyond := sum(getattr(t, name) > limit for t in trials)) > len(trials) // 500:
            found.append(f"{name} errors over {limit}: {beyond}")
    return found


def grouped(trials: list[Trial], field: str) -> list[tuple[str, list[Trial]]]:
    names = dict.fromkeys(getattr(t, field) for t in trials)
    return [(name, [t for t in trials if getattr(t, field) == name]) for name in names]


def table(trials: list[Trial], field: str) -> str:
    rows = []
    for name, own in [*grouped(trials, field), ("all", trials)]:
        z, errors = z_scores(own), np.array([[getattr(t, key) for key in LIMITS] for t in own])
        counts = len(own), sum(t.p >= 50 for t in own), sum(t.status in SOUND for t in own)
        covered = f"{np.mean(z <= 1.96):.1%}" if len(z) else ""
        worst = ("" if np.isnan(column).all() else f"{np.nanmax(column):.3f}" for column in errors.T)
        rows.append([name, *(f"{count:,}" for count in counts), covered, f"{z.max(initial=0):.1f}", *worst])
    headers = field, "problems", "p ≥ 50", "with a value", "covered", "worst z", *LIMITS
    return tabulate(rows, headers, "github", disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="*", metavar="FAMILY:COUNT", help=", ".join(FAMILIES))
    parser.add_argument("--share", type=float, default=1.0, help="of each count")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--methods", nargs="+", choices=WAYS, default=(), help="run all of these on each problem")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--se", type=float, help="in place of the default target")
    parser.add_argument("--no-search", action="store_true", help="switch off the search for hidden groups")
    parser.add_argument("--csv", help="write every trial here, as it ends")
    given = parser.parse_args()
    counts = dict(text.split(":") for text in given.families) or {name: each.count for name, each in FAMILIES.items()}
    counts = {family: math.ceil(given.share * int(count)) for family, count in counts.items()}
    # Mixed, so that a run that is cut short is still a fair sample.
    wanted = sorted((k / count, family, given.first + k) for family, count in counts.items() for k in range(count))
    run = partial(attempt, methods=given.methods, search=not given.no_search, se=given.se)
    trials: list[Trial] = []
    with ProcessPoolExecutor(given.jobs, get_context("spawn")) as pool:
        for done in tqdm(pool.map(run, *list(zip(*wanted, strict=True))[1:]), total=len(wanted), disable=None):
            if given.csv:
                with open(given.csv, "a" if trials else "w", newline="", encoding="utf-8") as file:
                    csv.writer(file).writerows(done if trials else [Trial._fields, *done])
            trials += done
    print(table(trials, "family"), table(trials, "route"), sep="\n\n")
    sys.exit("; ".join(faults(trials)) or None)


if __name__ == "__main__":
    main()
