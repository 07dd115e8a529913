"""`auto` on the problems of hard.py, beside particles, millipede and an earlier vireg's `ais`. Prints Markdown.

    python scripts/benchmark_hard.py --data FOLDER [--python PEERS_VENV/bin/python] [--release FOLDER] [--seeds 0 1 2]

Cost is mean squared error × CPU seconds on one core, with XᵀX, the search and the pilots, and without compilation.

- vireg's error is its standard error, or the scatter between its runs if that is significantly larger.
- The error of particles is its distance from the mean of `auto`'s runs.
- For inclusion probabilities, the error is the largest variance between runs of any column's estimate.

`--release` names a checkout of the earlier version. The peers are particles and millipede-regression, from PyPI.
"""

import argparse
import os
import sys
from pathlib import Path
from typing import NamedTuple

import hard
import numpy as np
from benchmark import progress, rms, run_vireg, timed
from peers import Answer, Interpreters, Peer
from problems import Case, warm_up
from scipy import stats
from threadpoolctl import threadpool_limits

from vireg.methods.search import modes

TARGET = 0.003
RELEASE = Peer("ais", "release.py", "vireg", dict.fromkeys(hard.HARD, {"se": 0.1}))  # noqa: RUF024
CHAINS = {"n3": 20, "locus": 5, "eye": 100, "growth": 100}  # its authors use 100, which takes hours at large p
PARTICLES = Peer(
    "particles",
    "particles_smc.py",
    "particles",
    {name: {"chains": chains, "length": 1000} for name, chains in CHAINS.items()},
)
MILLIPEDE = Peer("millipede", "millipede_wtgs.py", "millipede", {"n3": {"subset": None}, "locus": {"subset": 256}})
HEADERS = (
    "problem",
    "seed",
    "route",
    "default s",
    "s",
    "se",
    "scatter",
    "cost",
    "ais",
    "particles",
    "millipede",
    "search",
)


class Ours(NamedTuple):
    route: str
    log_z: float
    se: float
    scatter: float
    seconds: float
    cost: float
    inclusion_cost: float


def measure(case: Case, runs: int) -> Ours:
    results, times = zip(*(run_vireg("auto", case, seed, se=TARGET) for seed in range(runs)), strict=True)
    values, se, seconds = [r.value for r in results], rms([r.se for r in results]), float(np.mean(times))
    scatter = float(np.std(values, ddof=1)) if runs > 1 else np.nan
    error = scatter if (scatter / se) ** 2 * (runs - 1) > stats.chi2.isf(0.05, runs - 1) else se
    variance = np.var([r.coefficients["inclusion"] for r in results], axis=0, ddof=min(runs - 1, 1)).max()
    routes = {code.removeprefix("route_") for r in results for code in r.codes if code.startswith("route_")}
    return Ours(
        " ".join(sorted(routes)), float(np.mean(values)), se, scatter, seconds, error**2 * seconds, variance * seconds
    )


def search_seconds(case: Case) -> float:
    problem = case.problem()
    problem.coupling  # noqa: B018  (every method forms it)
    return timed(lambda: modes(problem))[1]


def row(name: str, seed: int, given: argparse.Namespace) -> list[str]:
    case, interpreters = hard.draw(name, seed, given.data), Interpreters(given.python, "Rscript")
    model = {
        "sigma2": case.sigma2,
        "prior": case.prior,
        "inclusion": case.prior.get("inclusion"),
        "sd": case.prior.get("slab", {}).get("sd"),
    }
    default = run_vireg("auto", case)[1]
    ours = measure(case, 1 if name == "banded" else given.runs if name not in MILLIPEDE.settings else 2 * given.runs)

    def ask(peer: Peer, runs: int, **more: object) -> list[Answer]:
        progress(f"{name}: {peer.title}")
        caller = Interpreters(sys.executable, "") if peer is RELEASE else interpreters
        return caller.call(peer, case.arrays, model | peer.settings[name] | more, range(runs))

    def cell(variance: float, answers: list[Answer], ours: float) -> str:
        cost = variance * np.mean([answer.seconds for answer in answers])
        return f"{cost:.1e} ({float(f'{cost / ours:.2g}'):,.0f}×)"

    cells = dict.fromkeys(("ais", "particles", "millipede"), "")
    if given.release:
        answers = ask(RELEASE, 1, source=str(given.release.absolute()))
        cells["ais"] = cell(answers[0].estimate[1] ** 2, answers, ours.cost) + " unreliable" * (
            answers[0].version == "unreliable"
        )
    if seed == given.seeds[0] and name in PARTICLES.settings and interpreters.has(PARTICLES):
        answers = ask(PARTICLES, given.peer_runs)
        errors = [case.problem().scales.log_z(answer.estimate) - ours.log_z for answer in answers]
        cells["particles"] = cell(rms(errors) ** 2, answers, ours.cost)
    if seed == given.seeds[0] and name in MILLIPEDE.settings and interpreters.has(MILLIPEDE):
        answers = ask(MILLIPEDE, given.runs)
        cells["millipede"] = cell(
            np.var([a.estimate for a in answers], axis=0, ddof=1).max(), answers, ours.inclusion_cost
        )
    numbers = f"{default:.2g}", f"{ours.seconds:.2g}", f"{ours.se:.4f}", f"{ours.scatter:.4f}", f"{ours.cost:.1e}"
    return [name, str(seed), ours.route, *numbers, *cells.values(), f"{search_seconds(case):.2g}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, help="the folder of real data sets; without it those are left out")
    parser.add_argument("--problems", nargs="+", choices=list(hard.HARD), default=list(hard.HARD))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="of the problems; the peers take the first")
    parser.add_argument("--runs", type=int, default=3, help="of auto and millipede (default: 3)")
    parser.add_argument("--peer-runs", type=int, default=2, help="of particles (default: 2)")
    parser.add_argument("--python", default=sys.executable, help="the Python that has the peers (default: this one)")
    parser.add_argument("--release", type=Path)
    given = parser.parse_args()
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
    warm_up()
    print("|", " | ".join(HEADERS), "|\n" + "|---" * len(HEADERS) + "|")
    with threadpool_limits(1):
        for seed in given.seeds:
            for name in given.problems:
                if name not in hard.REAL or (given.data and seed == given.seeds[0]):
                    print("|", " | ".join(row(name, seed, given)), "|", flush=True)


if __name__ == "__main__":
    main()
