"""Check Student's t and the horseshoe: error bars at p = 20, and cost beside a normal slab at p = 1000.

    python scripts/heavy_tails.py calibration|cost [--methods auto ais] [--seed N]

The reference at p = 20 shares no code with vireg. It integrates the coefficients out given their variances, and
samples those from a product law that is fitted to their posterior.
"""

import argparse
import time
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from scipy import special, stats
from tabulate import tabulate

import vireg

GRID = np.arange(-36, 30, 0.3)  # of log v
SLAB = {"kind": "spike_slab", "inclusion": 0.1}
PRIORS: dict[str, Any] = {
    "horseshoe": ({"kind": "horseshoe", "scale": 0.3}, stats.halfcauchy.logpdf(np.exp(GRID / 2)) + GRID / 2),
    "t, df 1": ({"kind": "student_t", "df": 1, "scale": 0.3}, stats.invgamma.logpdf(np.exp(GRID), 0.5, 0, 0.5) + GRID),
    "t, df 4": ({"kind": "student_t", "df": 4, "scale": 0.3}, stats.invgamma.logpdf(np.exp(GRID), 2, 0, 2) + GRID),
}
DESIGNS = [(40, 0.0), (40, 0.9), (15, 0.0)]  # n, and the correlation of neighbouring columns
BUDGET = 300_000  # sweeps × chains, which keeps a run to a second or so
SEEDS = 15  # of each method on each problem


def reference(j: np.ndarray, h: np.ndarray, log_mixing: np.ndarray, rng: np.random.Generator) -> tuple[float, float]:
    """log ∫ exp(hᵀβ − βᵀJβ/2) dπ(β) and its standard error, for π of scale 0.3."""
    prior, p = special.softmax(log_mixing), len(h)
    wide = special.softmax(-((GRID / 6) ** 2))
    proposal = np.tile(0.8 * prior + 0.2 * wide, (p, 1))

    def batch(count: int = 10_000) -> tuple[np.ndarray, np.ndarray]:
        index = np.column_stack([rng.choice(len(GRID), count, p=row) for row in proposal])
        sd = 0.3 * np.exp(GRID[index] / 2)
        matrix, field = np.eye(p) + sd[:, :, None] * j * sd[:, None], sd * h
        square = np.vecdot(field, np.linalg.solve(matrix, field[..., None])[..., 0])
        ratio = (special.log_softmax(log_mixing)[index] - np.log(proposal[np.arange(p), index])).sum(1)
        return index, (square - np.linalg.slogdet(matrix)[1]) / 2 + ratio

    for power in 0.1, 0.3, 0.6, 1, 1, 1:
        index, log_w = batch()
        counts = [np.bincount(own, special.softmax(power * log_w), len(GRID)) for own in index.T]
        smoothed = np.array([np.convolve(row, np.ones(3) / 3, "same") for row in counts]) * (prior > 0)
        proposal = 0.65 * smoothed + 0.3 * proposal + 0.05 * prior
        proposal /= proposal.sum(1, keepdims=True)
    log_w = np.concatenate([batch()[1] for _ in range(80)])
    weights = special.softmax(log_w)
    return special.logsumexp(log_w) - np.log(len(log_w)), np.sqrt(weights @ weights - 1 / len(log_w))


def calibration(methods: list[str], seed: int) -> Iterator[list[Any]]:
    yield ["prior", "method", "runs", "sound", "rms z", "mean z", "largest |z|", "median se", "reference's se"]
    rng = np.random.default_rng(seed)
    for name, (prior, log_mixing) in PRIORS.items():
        found: dict[str, list[Any]] = {method: [] for method in methods}
        for index, (n, correlation) in enumerate(DESIGNS):
            design = {"kind": "gaussian", "correlation": correlation}
            config = {"design": design, "p": 20, "n": n, "prior": prior, "sigma2": 0.25, "seed": seed + index}
            problem = vireg.problem_from_config(config)
            integral, error = reference(problem.precision(), problem.h, log_mixing, rng)
            for method, own in product(methods, range(SEEDS)):
                result = vireg.solve(problem, method, seed=own, se=0.05, summary_se=0.05, budget=BUDGET)
                if result.status in ("ok", "imprecise"):
                    z = (result.value - problem.scales.log_z(integral)) / np.hypot(result.se, error)
                    found[method].append((z, result.se, error))
        for method, rows in found.items():
            z, se, errors = np.reshape(rows, (-1, 3)).T
            sizes = np.sqrt(np.mean(z**2)), z.mean(), np.abs(z).max(initial=0), np.median(se), np.median(errors)
            yield [name, method, SEEDS * len(DESIGNS), len(z), *sizes]


def cost(methods: list[str], seed: int) -> Iterator[list[Any]]:
    """On one data set, from none of these priors, since methods skip some checks where the model is the true one."""
    priors = {
        "normal slab": SLAB | {"slab": "normal"},
        "t slab, df 3": SLAB | {"slab": {"kind": "student_t", "df": 3}},
        "t, df 1": {"kind": "student_t", "df": 1, "scale": 0.05},
        "horseshoe": {"kind": "horseshoe", "scale": 0.05},
    }
    yield ["method", "prior", "status", "se", "CPU seconds", "over the normal slab's"]
    config = {"design": "gaussian", "n": "2*p", "signal": SLAB | {"slab": "laplace"}, "sigma2": 0.1, "seed": seed}
    for method in ["nmf", "tap", "ep", *methods]:
        times = []
        for name, prior in priors.items():
            vireg.solve(vireg.problem_from_config(config | {"p": 30, "prior": prior}), method)  # to compile
            problem, start = vireg.problem_from_config(config | {"p": 1000, "prior": prior}), time.process_time()
            result = vireg.solve(problem, method)
            times.append(time.process_time() - start)
            yield [method, name, result.status, result.se, times[-1], times[-1] / times[0]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", choices=["calibration", "cost"])
    parser.add_argument("--methods", nargs="*", default=["auto"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    headers, *rows = {"calibration": calibration, "cost": cost}[options.table](options.methods, options.seed)
    print(tabulate(rows, headers, "github", floatfmt=".3g"))


if __name__ == "__main__":
    main()
