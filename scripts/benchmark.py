"""vireg beside textbook AIS and each peer that is installed, on one core. Prints Markdown.

    python scripts/benchmark.py --python PEERS_VENV/bin/python --rscript Rscript

Cost is mean squared error × CPU seconds, with set-up and without compilation. For plain Monte Carlo it does not depend
on the run's length, so a ratio of costs is a ratio of times to one accuracy.

- A peer's error is its scatter round the known value. Each runs a few seeds, and the best runs all of them.
- vireg's samplers are quasi-Monte Carlo, whose cost falls with time, so each runs about as long as the best peer. Its
  error is its standard error, if shorter runs on all the seeds confirm theirs and it agrees with the known value.
  If not, the error that was seen takes its place.
- nmf and ep have no variance: their error is their distance from the known value, or that value's own error if larger.

The peers are blackjax, tfp-nightly and scipy from PyPI, and TruncatedNormal and varbvs, with jsonlite, in R.
"""

import argparse
import math
import os
import platform
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from peers import PEERS, Answer, DriverError, Interpreters, Peer
from problems import BENCHMARKS, Benchmark, Case, draw, warm_up
from scipy import stats
from tabulate import tabulate
from textbook import textbook_cost
from threadpoolctl import threadpool_limits

from vireg.inference.table import solve
from vireg.methods.ascent import ascend
from vireg.methods.result import SOUND, Result
from vireg.model.families import normal, spike_slab
from vireg.model.problem import Data, Problem, Setting

FEW_SEEDS = 3
METHODS = ("nmf", "ep", "ais", "sis", "auto")
TEXTBOOK = "textbook AIS"


class Score(NamedTuple):
    error: float  # root mean square, in nats; infinite where there was no answer
    seconds: float
    remark: str = ""
    bound: bool = False  # whether the true error may be smaller

    @property
    def cost(self) -> float:
        return self.error**2 * self.seconds


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return function(), time.process_time() - start


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def score_peers(name: str, case: Case, peers: list[Peer], interpreters: Interpreters, seeds: int) -> dict[str, Score]:
    arrays = {"J": case.arrays["xtx"] / case.sigma2, "h": case.arrays["xty"] / case.sigma2}
    answers: dict[str, list[Answer]] = {peer.title: [] for peer in peers}
    scores: dict[str, Score] = {}

    def extend(peer: Peer, total: int) -> None:
        progress(f"{name}: {peer.title}, {total} seeds")
        runs = answers[peer.title]
        try:
            runs += interpreters.call(
                peer, arrays, peer.settings[name] | {"prior": case.prior}, range(len(runs), total)
            )
        except DriverError as error:
            progress(str(error))
            scores[peer.title] = Score(math.inf, math.inf, "failed")
            return
        errors = [math.inf if run.estimate is None else run.estimate - BENCHMARKS[name].log_integral for run in runs]
        remark = f"{runs[0].version}, {total} seeds" + ", underflows" * (math.inf in errors)
        scores[peer.title] = Score(rms(errors), float(np.mean([run.seconds for run in runs])), remark)

    for peer in peers:
        extend(peer, min(FEW_SEEDS, seeds))
    while peers:  # more seeds may unseat the best
        best = min(peers, key=lambda peer: scores[peer.title].cost)
        if len(answers[best.title]) == seeds or math.isinf(scores[best.title].cost):
            break
        extend(best, seeds)
    return scores


def rms(values: Any) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def run_vireg(method: str, case: Case, seed: int = 0, **options: Any) -> tuple[Result, float]:
    problem = case.problem()  # a fresh one, so that no set-up is shared
    return timed(lambda: solve(method, problem, np.random.default_rng(seed), **options))


def score_approximation(method: str, case: Case, known: Benchmark) -> Score:
    results, seconds = zip(*(run_vireg(method, case) for _ in range(FEW_SEEDS)), strict=True)
    if results[0].status not in SOUND:
        return Score(math.inf, math.inf, results[0].status)
    error = abs(results[0].value - known.log_z)
    return Score(max(error, known.log_z_error), float(np.median(seconds)), "no error bar", error < known.log_z_error)


def score_sampler(method: str, case: Case, known: Benchmark, seconds: float, seeds: int) -> Score:
    def run(budget: int, seed: int) -> tuple[Result, float]:
        return run_vireg(method, case, seed, se=1e-14, budget=budget)

    budget = 256
    spent = least = min(run(budget, 0)[1] for _ in range(2))
    while spent - least < seconds / 15 and budget < 2**32:
        budget *= 2
        spent = run(budget, 0)[1]
    shorts, times = zip(*(run(budget, seed) for seed in range(1, seeds + 1)), strict=True)
    stretch = (seconds - least) / max(float(np.mean(times)) - least, seconds / 30)
    result, spent = run(int(budget * max(stretch, 1)), 0)
    if result.status not in SOUND:
        return Score(math.inf, spent, result.status)

    scatter = float(np.std([short.value for short in shorts], ddof=1)) / rms([short.se for short in shorts])
    confirmed = scatter**2 * (seeds - 1) <= stats.chi2.isf(0.01, seeds - 1)
    error = result.se * (1 if confirmed else scatter)
    miss = result.value - known.log_z
    z = miss / math.hypot(error, known.log_z_error)
    remark = f"scatter/se {scatter:.2f} over {seeds} seeds, z {z:+.1f}"
    if not confirmed or abs(z) > 4:
        return Score(abs(miss) if abs(z) > 4 else error, spent, remark + ": **standard error not confirmed**")
    return Score(error, spent, remark)


def score_problem(
    name: str, peers: list[Peer], interpreters: Interpreters, options: argparse.Namespace
) -> tuple[dict[str, Score], str | None]:
    """Every contender's score, and the best peer."""
    case, known = draw(name), BENCHMARKS[name]
    if abs(case.arrays["yty"] - known.yty) > 1e-4:
        sys.exit(f"NumPy's random stream has changed, so the known values of {name} no longer hold.")
    scores = score_peers(name, case, [peer for peer in peers if name in peer.settings], interpreters, options.seeds)
    best = min((title for title in scores if scores[title].cost < math.inf), key=lambda t: scores[t].cost, default=None)
    seconds = scores[best].seconds if best else options.seconds

    progress(f"{name}: {TEXTBOOK} and vireg")
    estimate, se, spent = textbook_cost(case.problem(), options.seconds, np.random.default_rng(0))
    scores[TEXTBOOK] = Score(se, spent, f"z {(estimate - known.log_z) / math.hypot(se, known.log_z_error):+.1f}")
    for method in METHODS[:2]:
        scores[method] = score_approximation(method, case, known)
    for method in METHODS[2:]:
        scores[method] = score_sampler(method, case, known, seconds, options.seeds)
    return scores, best


def table(rows: list[list[str]], headers: list[str]) -> str:
    return tabulate(rows, headers, tablefmt="github", disable_numparse=True) + "\n"


def ratio(theirs: Score | None, ours: Score) -> str:
    if theirs is None or math.isinf(ours.cost):
        return ""
    rounded = float(f"{theirs.cost / ours.cost:.2g}")
    return "≥ " * ours.bound + (f"{rounded:,.0f}" if 10 <= rounded < 1e7 else f"{rounded:.2g}")


def report(scored: dict[str, tuple[dict[str, Score], str | None]]) -> None:
    def cost(scores: dict[str, Score], best: str | None, title: str) -> str:
        if title not in scores or math.isinf(scores[title].cost):
            return "no answer" if title in scores else "–"
        text = "≤ " * scores[title].bound + f"{scores[title].cost:.1e}"
        return f"**{text}**" if title == best else text

    titles = [peer.title for peer in PEERS.values() if any(peer.title in scores for scores, _ in scored.values())]
    rows = [[title, *(cost(*entry, title) for entry in scored.values())] for title in [*titles, TEXTBOOK, *METHODS]]
    print("Cost: mean squared error × CPU seconds. The best peer is in bold; – is a prior that a peer cannot take.\n")
    print(table(rows, ["", *scored]))

    rows = [[f"best peer / {m}", *(ratio(s.get(best or ""), s[m]) for s, best in scored.values())] for m in METHODS]
    rows += [[f"{TEXTBOOK} / {m}", *(ratio(s[TEXTBOOK], s[m]) for s, _ in scored.values())] for m in METHODS[2:]]
    print("Ratios of costs. Below 1, vireg loses.\n")
    print(table(rows, ["", *scored]))

    rows = [
        [name, title, f"{score.error:.1e}", f"{score.seconds:.3g}", score.remark]
        for name, (scores, _) in scored.items()
        for title, score in scores.items()
    ]
    print(table(rows, ["problem", "", "error (nats)", "CPU s a run", ""]))


def against_varbvs(interpreters: Interpreters, n: int, p: int = 1000) -> list[list[str]]:
    """Both maximise the same bound from the same X, with fixed hyperparameters."""
    progress(f"varbvs: n = {n}")
    model = {"sigma2": 0.25, "inclusion": 0.2, "slab_variance": 1.0}
    rng = np.random.default_rng(n)
    x = rng.standard_normal((n, p)) / np.sqrt(n)
    prior = spike_slab(model["inclusion"], normal(0, math.sqrt(model["slab_variance"])))
    y = x @ prior.draw(rng, p) + math.sqrt(model["sigma2"]) * rng.standard_normal(n)

    def bound(x: Any) -> float:
        problem = Problem(Setting(prior, model["sigma2"], p, n), Data.from_arrays(x, y))
        return problem.scales.log_evidence(ascend(problem).value)

    runs = {}
    for tolerance, remark in [(1e-8, ""), (1e-4, " (its default)")]:
        answers = interpreters.call(PEERS["varbvs"], {"x": x, "y": y}, model | {"tolerance": tolerance}, range(3))
        title = f"varbvs {answers[0].version}, tolerance {tolerance:.0e}{remark}"
        runs[title] = [(answer.estimate, answer.seconds) for answer in answers]
    for order, held in [("column, as in R", np.asfortranarray(x)), ("row", x)]:
        runs[f"nmf, X stored by {order}"] = [timed(lambda held=held: bound(held)) for _ in range(9)]
    medians = {title: np.median(pairs, axis=0) for title, pairs in runs.items()}
    theirs = next(iter(medians.values()))[1]
    return [
        [f"{n:,} × {p:,}", title, f"{value:.7f}", f"{seconds:.3g}", f"{theirs / seconds:.1f}"]
        for title, (value, seconds) in medians.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--problems", nargs="*", choices=list(BENCHMARKS), default=list(BENCHMARKS))
    parser.add_argument("--peers", nargs="*", choices=list(PEERS), default=list(PEERS))
    parser.add_argument("--seeds", type=int, default=10, help="for the best peer and vireg's samplers (default: 10)")
    parser.add_argument(
        "--seconds", type=float, default=5, help="for textbook AIS, and for vireg where there is no peer (default: 5)"
    )
    parser.add_argument("--python", default=sys.executable, help="the Python that has the peers (default: this one)")
    parser.add_argument("--rscript", default="Rscript", help="the Rscript that has the peers")
    options = parser.parse_args()
    if options.seeds < 2 or options.seconds <= 0:
        parser.error("--seeds must be at least 2, and --seconds positive")

    # The drivers inherit both. JAX sizes its thread pool by the cores that it may use.
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", JAX_PLATFORMS="cpu")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    interpreters = Interpreters(options.python, options.rscript)
    peers = [PEERS[name] for name in options.peers if interpreters.has(PEERS[name])]
    print(f"One core of {platform.machine()}, Python {platform.python_version()}, NumPy {np.__version__}.")
    absent = [PEERS[name].title for name in options.peers if PEERS[name] not in peers]
    print(f"Not installed: {', '.join(absent)}.\n" if absent else "")
    warm_up()
    with threadpool_limits(1):
        if options.problems:
            report({name: score_problem(name, peers, interpreters, options) for name in options.problems})
        if PEERS["varbvs"] in peers:
            rows = [row for n in (2_000, 10_000) for row in against_varbvs(interpreters, n)]
            print("Mean field from X, with a spike and a normal slab. Speed is against varbvs at 1e-08.\n")
            print(table(rows, ["n × p", "", "bound", "CPU s", "speed"]))


if __name__ == "__main__":
    main()
