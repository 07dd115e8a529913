#!/usr/bin/env python3
"""Measure the figures in docs/tap.md and docs/exact.md, on one core.

Usage: measure_tap.py [speed | anova]...
"""

import sys
import time

import numpy as np
from problems import warm_up
from threadpoolctl import threadpool_limits

from vireg.inference.table import solve
from vireg.model.designs import Anova, Gaussian
from vireg.model.families import discrete, laplace, normal, sphere, spike_slab, uniform
from vireg.model.problem import Problem, Setting

THREE_ATOMS = discrete([-1, 0, 1], [0.25, 0.5, 0.25])


def draw(prior, p, sigma2, seed=0):
    return Setting(prior, sigma2, p, 2 * p, Gaussian()).draw(np.random.SeedSequence(seed))


def cpu_seconds(function, *arguments, repeats=3):
    """The least CPU time of a few calls."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function(*arguments)
        times.append(time.process_time() - start)
    return min(times)


def speed():
    def tap_afresh(problem):
        solve("tap", Problem(problem.setting, problem.data, problem.truth))

    print("tap's CPU time from the data as drawn, p = 2000, n = 2p, sigma2 = 0.25")
    priors = {"three atoms": THREE_ATOMS, "uniform": uniform(), "normal": normal(), "laplace": laplace()}
    for label, prior in (priors | {"spike and slab": spike_slab(0.3, normal())}).items():
        problem = draw(prior, 2000, 0.25)
        product = cpu_seconds(np.matmul, problem.precision(), problem.h, repeats=50)
        seconds = cpu_seconds(tap_afresh, problem)
        print(f"{label:15} {seconds:.3f} s, or {seconds / product:.0f} products with J")
    problem = draw(sphere(), 2000, 0.25)
    seconds, eigh = cpu_seconds(tap_afresh, problem), cpu_seconds(np.linalg.eigh, problem.precision())
    print(f"{'sphere':15} {seconds:.3f} s, or {seconds / eigh:.2f} eigendecompositions")


def anova():
    print("the ANOVA integral against ais, p = 10,000")
    for label, prior in (("three atoms", THREE_ATOMS), ("uniform", uniform())):
        for sigma2 in (1, 0.05):
            problem = Setting(prior, sigma2, 10_000, 25_000_000, Anova()).draw(np.random.SeedSequence(0))
            exact, ais = solve("exact", problem), solve("ais", problem, np.random.default_rng(0))
            print(
                f"{label:12} sigma2 {sigma2:<5} exact {exact.value:.4f} ({exact.status}, {exact.seconds:.1f} s)"
                f"   ais {ais.value:.4f} ± {ais.se:.4f} ({ais.status})"
            )


MEASUREMENTS = {"speed": speed, "anova": anova}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= set(MEASUREMENTS):
        sys.exit(__doc__)
    warm_up()
    with threadpool_limits(1):
        for name in sys.argv[1:] or MEASUREMENTS:
            MEASUREMENTS[name]()
