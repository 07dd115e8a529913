"""Do the samplers' error bars tell the truth? Run them, with default settings, on problems with exact answers.

    python scripts/calibrate.py [--problems 2400] [--first 0] [--jobs 2] [--hostile] [--csv trials.csv]

Problem k is drawn from seed k. The exit status is 1 unless, for each sampler, 93% to 98% of the 95% intervals hold the
truth and none misses by more than 5 standard errors, and the samplers alone settle 95% of the problems.
"""

import argparse
import csv
import math
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
from problems import warm_up
from tabulate import tabulate
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from vireg.inference.table import solve
from vireg.methods.result import SOUND
from vireg.model import designs
from vireg.model import families as f
from vireg.model.priors import Prior
from vireg.model.problem import Problem, Setting

SAMPLERS = ("ais", "sis")
ROUNDING = 1e-8  # an estimate with a smaller error is exact, and has no interval to judge

# Each prior, with the largest p at which it has an exact value on every design.
EVERYWHERE = {
    "normal": (f.normal(), 100),
    "shifted normal": (f.normal(0.5, 0.4), 100),
    "rademacher": (f.rademacher(), 20),
    "three atoms": (f.discrete([-1, 0, 1], [0.25, 0.5, 0.25]), 13),
    "rare ones": (f.discrete([0, 1], [0.9, 0.1]), 20),
    "skewed atoms": (f.discrete([-0.7, 0.1, 1.3], [0.2, 0.7, 0.1]), 13),
    "spike, normal slab": (f.spike_slab(0.3, f.normal()), 14),
    "sparse, wide slab": (f.spike_slab(0.1, f.normal(0, 2)), 14),
}
OTHERS = {
    "uniform": f.uniform(),
    "laplace": f.laplace(0.5),
    "truncated normal": f.normal(0.3, 1, 0, 2),
    "beta": f.beta(2, 5),
    "arcsine": f.beta(0.5, 0.5),
    "double well": f.potential(lambda b: 8 * b**4 - 6 * b**2 + b / 2),
    "spike, uniform slab": f.spike_slab(0.3, f.uniform()),
    "mixture": f.mixture([0.5, 0.3, 0.2], [f.normal(0, 0.2), f.uniform(0.5, 1.5), f.discrete([-1])]),
}


def collinear(rng: np.random.Generator, p: int, n: int) -> designs.Design:
    """Columns of uneven length, the second nearly a copy of the first."""
    x = rng.standard_normal((n, p)) / math.sqrt(n)
    x[:, 1] = rng.choice([-1, 1]) * x[:, 0] + rng.choice([0, 0.05, 0.3]) * x[:, 1]
    return designs.Fixed(x * rng.uniform(0.5, 1.5, p))


DESIGNS = {
    "gaussian": lambda rng, p, n: designs.Gaussian(),
    "correlated": lambda rng, p, n: designs.Gaussian(correlation=rng.choice([-0.5, 0.5, 0.9])),
    "spiked": lambda rng, p, n: designs.Spiked([lambda x: 1 + x]),
    "bernoulli": lambda rng, p, n: designs.Bernoulli(lambda t, x: 1 + 0.9 * t * x),
    "anova": lambda rng, p, n: designs.Anova(),
    "file": collinear,
}

# Far-apart parts of tiny weight, near-equal columns and next to no noise: posteriors of many isolated modes.
HOSTILE_PRIORS = {
    "rademacher": f.rademacher(),
    "far atom": f.discrete([0, 1, 10], [0.9, 0.099, 0.001]),
    "very rare slab": f.spike_slab(1e-4, f.normal(0, 10)),
    "rare slab": f.spike_slab(0.01, f.normal(0, 3)),
    "far slab": f.spike_slab(0.1, f.normal(3, 0.1)),
    "two scales": f.mixture([0.99, 0.01], [f.normal(0, 0.01), f.normal(0, 10)]),
}
HOSTILE_DESIGNS = {
    "gaussian": designs.Gaussian(),
    "correlation 0.99": designs.Gaussian(0.99),
    "correlation -0.9": designs.Gaussian(-0.9),
    "spike 10": designs.Spiked([lambda x: 10 + 0 * x]),
}


class Trial(NamedTuple):
    index: int
    prior: str
    design: str
    p: int
    n: int
    sigma2: float
    misspecified: bool
    method: str
    status: str
    error: float
    se: float
    seconds: float
    note: str


def draw(index: int) -> tuple[str, str, Problem]:
    rng = np.random.default_rng(index)

    def log_uniform(low: float, high: float) -> float:
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    kind = str(rng.choice(list(DESIGNS)))
    if rng.random() < 0.7:
        name = str(rng.choice(list(EVERYWHERE)))
        prior, largest = EVERYWHERE[name]
        p = int(rng.integers(4, largest + 1))
    else:
        name = str(rng.choice(list(OTHERS)))
        prior, kind = OTHERS[name], "anova" if rng.random() < 0.4 else kind
        p = int(log_uniform(4, 200) if kind == "anova" else rng.integers(2, 4))
    p -= p % 2 * (kind == "anova")
    n = p * p // 4 if kind == "anova" else math.ceil(p * log_uniform(0.3, 100))
    sigma2, fault = log_uniform(0.01, 10), rng.choice(4, p=[0.65, 0.15, 0.1, 0.1])
    signal = [None, lambda x: 0.3 + 0.5 * np.sin(2 * np.pi * x), f.laplace(0.7), None][fault]
    noise = sigma2 * rng.choice([0.25, 4]) if fault == 3 else None
    setting = Setting(prior, sigma2, p, n, DESIGNS[kind](rng, p, n), signal, noise)
    return name, kind, setting.draw(np.random.SeedSequence(index))


def draw_hostile(index: int) -> tuple[str, str, Problem]:
    rng = np.random.default_rng(index)
    name, kind, p = rng.choice(list(HOSTILE_PRIORS)), rng.choice(list(HOSTILE_DESIGNS)), int(rng.choice([3, 6, 10]))
    n, sigma2 = int(rng.choice([p // 2 + 1, p, 5 * p])), float(rng.choice([0.003, 0.03, 0.3]))
    signal = [None, lambda x: 3 * x, f.normal(), np.ones_like][rng.integers(4)]
    setting = Setting(HOSTILE_PRIORS[name], sigma2, p, n, HOSTILE_DESIGNS[kind], signal)
    return str(name), str(kind), setting.draw(np.random.SeedSequence(index))


def quadrature(problem: Problem) -> float:
    """log_z for p ≤ 3: a fine grid over all coordinates but the last, which c integrates out."""
    prior, h, precision = problem.prior, problem.h, problem.precision()
    nodes, log_weights = fine_rule(prior, 4 * problem.d.max() + np.abs(h).max())
    index = np.indices([len(nodes)] * (problem.p - 1)).reshape(problem.p - 1, -1)
    b = nodes[index]
    heights = log_weights[index].sum(0) + h[:-1] @ b - np.einsum("is,is->s", b, precision[:-1, :-1] @ b) / 2
    heights += prior.tilt(h[-1] - precision[-1, :-1] @ b, problem.d[-1]).c
    return problem.scales.log_z(heights.max() + math.log(np.exp(heights - heights.max()).sum()))


def fine_rule(prior: Prior, sharpness: float) -> np.ndarray:
    rules, (nodes, weights) = [prior.resolved(sharpness).atoms], np.polynomial.legendre.leggauss(16)
    for piece in prior.pieces:
        low, high = max(piece.low, -24 * piece.scale), min(piece.high, 24 * piece.scale + max(piece.low, 0))
        panels = math.ceil((high - low) * math.sqrt(sharpness + piece.scale**-2) / 8)
        half = (high - low) / panels / 2
        b = low + half * (2 * np.arange(panels)[:, None] + 1 + nodes)
        heights = np.log(half * weights) + piece.log_height + b * (piece.slope - piece.curvature * b / 2)
        rules.append(np.array([b.ravel(), heights.ravel()]))
    return np.hstack(rules)


def attempt(index: int, budget: int | None = None, hostile: bool = False) -> list[Trial]:
    with threadpool_limits(1):
        prior, design, problem = draw_hostile(index) if hostile else draw(index)
        exact = solve("exact", problem)
        truth = exact.value if exact.status == "ok" else quadrature(problem) if problem.p <= 3 else math.nan
        about = index, prior, design, problem.p, problem.n, problem.sigma2, not problem.setting.well_specified
        results = {
            name: solve(name, problem, np.random.default_rng([index, k]), budget=budget)
            for k, name in enumerate(SAMPLERS)
        }
    return [Trial(*about, name, r.status, r.value - truth, r.se, r.seconds, r.note) for name, r in results.items()]


def z_scores(trials: list[Trial], method: str) -> np.ndarray:
    """Of the results that claim to be sound and are not exact."""
    sound = [t for t in trials if t.method == method and t.status in SOUND]
    return np.array([t.error / t.se for t in sound if not abs(t.error) < ROUNDING])


def settled(trials: list[Trial]) -> float:
    return len({t.index for t in trials if t.status in SOUND}) / len({t.index for t in trials})


def faults(trials: list[Trial], least: float = 0.93, most: float = 0.98) -> list[str]:
    found = [] if settled(trials) >= 0.95 else [f"the samplers settle only {settled(trials):.1%}"]
    for method in SAMPLERS:
        z = np.abs(z_scores(trials, method))
        if not least <= np.mean(z <= 1.96) <= most:
            found.append(f"{np.mean(z <= 1.96):.1%} of the intervals of {method} hold the truth")
        if not z.max() <= 5:
            found.append(f"{method} misses by {z.max():.1f} standard errors")
    return found


def table(trials: list[Trial]) -> str:
    rows = []
    for method in SAMPLERS:
        own, z = [t for t in trials if t.method == method], np.abs(z_scores(trials, method))
        counts = [sum(t.status == status for t in own) for status in ("ok", "imprecise", "unreliable", "failed")]
        seconds = np.median([t.seconds for t in own])
        rows.append([f"`{method}`", *counts, len(z), f"{np.mean(z <= 1.96):.1%}", f"{z.max():.2f}", f"{seconds:.3f} s"])
    headers = "sampler", "ok", "imprecise", "unreliable", "failed", "judged", "covered", "worst z", "median time"
    return tabulate(rows, headers, "github", disable_numparse=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--problems", type=int, default=2400)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--budget", type=int, help="in place of the samplers' default")
    parser.add_argument("--hostile", action="store_true", help="problems chosen to defeat the samplers")
    parser.add_argument("--csv", help="write every trial here")
    arguments = parser.parse_args()
    indices = range(arguments.first, arguments.first + arguments.problems)
    warm_up()
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        pairs = pool.map(partial(attempt, budget=arguments.budget, hostile=arguments.hostile), indices)
        trials = [trial for pair in tqdm(pairs, total=len(indices), disable=None) for trial in pair]
    if arguments.csv:
        with open(arguments.csv, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([Trial._fields, *trials])
    print(table(trials), f"\nA sampler settled {settled(trials):.1%} of {len(indices)} problems.", sep="\n")
    sys.exit("; ".join(faults(trials)) or None)


if __name__ == "__main__":
    main()
