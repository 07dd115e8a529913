"""Do the error bars tell the truth? Run the samplers, with default settings, on problems with exact answers.

    python scripts/calibrate.py plain:600 groups:200 [--first 0] [--methods auto ais] [--csv trials.csv]

The families are those of cases.py, each with a number of problems. `auto` is kept from its exact route. The exit status
is 1 unless, for each method, 93% or more of the 95% intervals hold the truth, none misses by more than 5 standard
errors, and 95% of the problems get a value.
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

from vireg.inference.table import solve
from vireg.methods.result import SOUND, Result

SAMPLERS = ("auto", "ais", "sis")
ROUNDING = 1e-8  # an estimate with a smaller error is exact, and has no interval to judge
LARGEST_Z = 5


class Trial(NamedTuple):
    family: str
    index: int
    about: str
    p: int
    method: str
    status: str
    error: float  # against a lower bound, only a shortfall counts
    se: float
    mean_error: float  # the largest over the coefficients, in posterior standard deviations
    inclusion_error: float  # the largest
    seconds: float
    codes: str


def attempt(
    family: str, index: int, methods: Sequence[str] = SAMPLERS, search: bool = True, **options: Any
) -> list[Trial]:
    with threadpool_limits(1), nullcontext() if search else blinded():
        case, trials = FAMILIES[family](index), []
        for k, method in enumerate(methods):
            own = {"route": "sampled"} | options if method == "auto" else options
            result = solve(method, case.problem, np.random.default_rng([index, k]), **own)
            error = min(result.value - case.log_z, 0.0) if case.bound else result.value - case.log_z
            about = family, index, case.about, case.problem.p, method, result.status
            trials.append(
                Trial(*about, error, result.se, *summary_errors(case, result), result.seconds, " ".join(result.codes))
            )
    return trials


def blinded() -> Any:
    """The negative control: the search proposes no group, and so sees only what single moves do."""
    nothing = dict.fromkeys(("from_the_top", "pairs", "neighbourhoods", "tied"), lambda *_: [])
    return mock.patch.multiple("vireg.methods.search.groups", **nothing)


def summary_errors(case: Known, result: Result) -> tuple[float, float]:
    if case.mean is None or not result.coefficients:
        return math.nan, math.nan
    found, problem = result.coefficients, case.problem
    # A coefficient that is nearly always 0 has next to no spread, so judge it by what the data could resolve.
    spread = np.maximum(found["sd"], (problem.d + problem.prior.precision) ** -0.5)
    return float(np.max(np.abs(found["mean"] - case.mean) / spread)), float(
        np.abs(found["inclusion"] - case.inclusion).max()
    )


def z_scores(trials: Iterable[Trial]) -> np.ndarray:
    """Of the results that claim to be sound and are not exact."""
    return np.abs([t.error / t.se for t in trials if t.status in SOUND and not abs(t.error) < ROUNDING])


def faults(trials: list[Trial], least: float = 0.93) -> list[str]:
    found = []
    for method in dict.fromkeys(t.method for t in trials):
        own = [t for t in trials if t.method == method]
        z, settled = z_scores(own), np.mean([t.status in SOUND for t in own])
        if settled < 0.95:
            found.append(f"{method} settles only {settled:.1%}")
        if len(z) and not np.mean(z <= 1.96) >= least:
            found.append(f"{np.mean(z <= 1.96):.1%} of the intervals of {method} hold the truth")
        if not z.max(initial=0) <= LARGEST_Z:
            found.append(f"{method} misses by {z.max():.1f} standard errors")
    return found


def table(trials: list[Trial]) -> str:
    rows = []
    for family, method in dict.fromkeys((t.family, t.method) for t in trials):
        own = [t for t in trials if (t.family, t.method) == (family, method)]
        z = z_scores(own)
        worst = np.nanmax([(0, 0), *((t.mean_error, t.inclusion_error) for t in own)], axis=0)
        rows.append(
            [
                family,
                f"`{method}`",
                len(own),
                sum(t.status in SOUND for t in own),
                f"{np.mean(z <= 1.96):.1%} of {len(z)}" if len(z) else "",
                f"{z.max(initial=0):.1f}",
                *(f"{error:.3f}" for error in worst),
                f"{np.median([t.seconds for t in own]):.2f} s",
            ]
        )
    headers = "family", "method", "problems", "with a value", "covered", "worst z", "worst mean", "worst PIP", "median"
    return tabulate(rows, headers, "github", disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("families", nargs="+", metavar="FAMILY:COUNT", help=", ".join(FAMILIES))
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--methods", nargs="+", choices=SAMPLERS, default=SAMPLERS)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--budget", type=int, help="in place of the samplers' default")
    parser.add_argument("--se", type=float, help="in place of the default target")
    parser.add_argument("--no-search", action="store_true", help="switch off the search for hidden groups")
    parser.add_argument("--csv", help="write every trial here, as it ends")
    given = parser.parse_args()
    counts = (text.split(":") for text in given.families)
    wanted = [(family, given.first + k) for family, count in counts for k in range(int(count))]
    run = partial(attempt, methods=given.methods, search=not given.no_search, budget=given.budget, se=given.se)
    trials: list[Trial] = []
    with ProcessPoolExecutor(given.jobs, get_context("spawn")) as pool:
        for done in tqdm(pool.map(run, *zip(*wanted, strict=True)), total=len(wanted), disable=None):
            if given.csv:
                with open(given.csv, "a" if trials else "w", newline="", encoding="utf-8") as file:
                    csv.writer(file).writerows(done if trials else [Trial._fields, *done])
            trials += done
    print(table(trials))
    sys.exit("; ".join(faults(trials)) or None)


if __name__ == "__main__":
    main()
