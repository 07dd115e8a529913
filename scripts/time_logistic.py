"""The logistic model's speed, and its comparison with varbvs and BlackJAX.

    python scripts/time_logistic.py genotypes|large|varbvs|blackjax [--data FOLDER] [--python PATH] [--rscript PATH]

`genotypes` needs a folder with susieR's N3finemapping as genotypes.tsv and phenotypes.tsv. Times are CPU seconds of one
thread, once the kernels are compiled. Cost is mean squared error × seconds.
"""

import argparse
import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from binary import problem_of
from peers import Interpreters, Peer
from threadpoolctl import threadpool_limits

from vireg.inference.table import solve
from vireg.methods.result import Result
from vireg.model import families
from vireg.model.arrays import Array
from vireg.model.outcomes import logistic
from vireg.model.problem import Problem

VARBVS = Peer("varbvs", "varbvs_logistic.R", "varbvs", {})
BLACKJAX = Peer("BlackJAX tempered SMC", "blackjax_logistic.py", "blackjax", {})
SMC = {"particles": 1000, "leapfrogs": 6, "ess": 0.97}  # the better of two settings that were tried


def timed(method: str, problem: Problem, seed: int = 0, **options: float) -> tuple[Result, float]:
    start = time.process_time()
    return solve(method, problem, np.random.default_rng(seed), **options), time.process_time() - start


def show(title: str, method: str, problem: Problem, **options: float) -> None:
    result, seconds = timed(method, problem, **options)
    print(f"{title}: {method} {result.status}, {result.value:.3f} ± {result.se:.3f} in {seconds:.1f} s; {result.note}")


def simulated(n: int, p: int, effects: int, seed: int = 0, intercept: float = 0.0) -> tuple[Array, Array]:
    """Entries and non-zero coefficients are normal, with sd(η) near 1."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p)) / math.sqrt(effects)
    return x, 1.0 * (rng.random(n) < logistic(intercept + x[:, :effects] @ rng.standard_normal(effects)))


def genotypes(folder: Path) -> tuple[Array, Array]:
    import pandas as pd

    x, y = (pd.read_csv(folder / f"{name}.tsv", sep="\t", index_col=0) for name in ("genotypes", "phenotypes"))
    x = x.fillna(x.mean()).to_numpy()
    return (x - x.mean(0)) / x.std(0), 1.0 * (y.y1.to_numpy() > 0)


def for_varbvs(folder: Path | None) -> Iterator[tuple[str, Array, Array, Array, float, float]]:
    for title, intercept, covariates in (("balanced", 0, 0), ("rare events", -3, 0), ("covariates", -1, 2)):
        x, y = simulated(300, 100, 3, intercept=intercept)
        z = np.column_stack([np.ones(300), np.random.default_rng(1).normal(5, 3, (300, covariates))])
        yield title, x, y, z, 0.05, 1.0
    if folder:
        x, y = genotypes(folder)
        yield "genotypes", x, y, np.ones((len(y), 1)), 0.003, 0.5


def against_varbvs(peers: Interpreters, folder: Path | None) -> None:
    for title, x, y, z, inclusion, sd in for_varbvs(folder):
        x = x.astype(np.float32).astype(float)  # as varbvs holds it
        answers = peers.call(VARBVS, {"x": x, "y": y, "z": z}, {"inclusion": inclusion, "slab_variance": sd**2}, [1])
        theirs = answers[0].estimate + z.shape[1] * math.log(math.tau) / 2
        ours, seconds = timed("nmf", problem_of(x, y, families.spike_slab(inclusion, families.normal(sd=sd)), z))
        print(f"{title}: varbvs {theirs:.6f} in {answers[0].seconds:.2f} s; nmf {ours.value:.6f} in {seconds:.2f} s")


def against_blackjax(peers: Interpreters, runs: int) -> None:
    x, y = simulated(500, 50, 50)

    def dense() -> Problem:
        return problem_of(x, y, families.normal(), np.ones((len(y), 0)))

    truth = timed("auto", dense(), 10**6, se=0.0005)[0]
    print(f"reference {truth.value:.5f} ± {truth.se:.5f}")
    theirs = peers.call(BLACKJAX, {"x": x, "y": y}, SMC, range(runs))
    rows = {f"BlackJAX {theirs[0].version}": [(answer.estimate, answer.seconds) for answer in theirs]}
    for se in (0.01, 0.003):
        rows[f"auto, se {se}"] = [
            (r.value, t) for r, t in (timed("auto", dense(), seed, se=se) for seed in range(runs))
        ]
    for title, row in rows.items():
        values, seconds = np.transpose(row)
        square = np.mean((values - truth.value) ** 2)
        print(f"{title}: error {square**0.5:.2g}, {seconds.mean():.2g} s, cost {square * seconds.mean():.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("studies", nargs="+", choices=["genotypes", "large", "varbvs", "blackjax"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--python", default="python")
    parser.add_argument("--rscript", default="Rscript")
    parser.add_argument("--runs", type=int, default=20)
    given = parser.parse_args()
    if "genotypes" in given.studies and not given.data:
        parser.error("`genotypes` needs --data")
    peers, sparse = Interpreters(given.python, given.rscript), families.spike_slab(0.01, families.normal())
    for route in ("any", "capped"):
        solve("auto", problem_of(*simulated(100, 40, 2), sparse), se=0.1, route=route)
    with threadpool_limits(1):
        if "genotypes" in given.studies:
            prior = families.spike_slab(0.003, families.normal(sd=0.5))
            show("genotypes", "auto", problem_of(*genotypes(given.data), prior), se=0.03)
        if "large" in given.studies:
            show("10,000 × 1,000, 10 effects", "auto", problem_of(*simulated(10_000, 1000, 10), sparse), se=0.03)
            show("the same, dense", "auto", problem_of(*simulated(10_000, 1000, 1000), families.normal()), se=0.03)
        if "varbvs" in given.studies:
            against_varbvs(peers, given.data)
        if "blackjax" in given.studies:
            against_blackjax(peers, given.runs)


if __name__ == "__main__":
    main()
