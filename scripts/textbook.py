"""Textbook AIS, the baseline of the benchmark: from the prior along the geometric path, one Gibbs sweep a step.

It runs on vireg's own compiled sweep, in double precision and with independent random numbers, so that the comparison
is between algorithms. A pilot adds steps until var(log w) ≤ 1.
"""

import itertools
import math
import time

import numpy as np

from vireg.compiled.sweep import Chains, anneal
from vireg.methods.sampling.tilted import workspace
from vireg.methods.sampling.weights import log_mean
from vireg.model.problem import Problem

CHAINS = 128


def log_weights(problem: Problem, steps: int, chains: int, rng: np.random.Generator) -> np.ndarray:
    p, h, d = problem.p, problem.h, problem.d
    prior, blocks = workspace(problem.prior.resolved(d), problem.shifts), problem.coupling.blocks(np.float64)
    path = np.column_stack([*np.zeros((3, p)), h, d, np.zeros(p)])
    times = np.expm1(np.linspace(0, 1, steps + 1) * np.log1p(d.mean())) / d.mean()
    beta, log_w, unused = np.zeros((p, chains)), np.zeros(chains), np.zeros(chains)
    for now, then in itertools.pairwise(times):
        # Random increments make the lattice's points pairwise independent, like plain Monte Carlo's.
        key, increments = rng.integers(2**64, dtype=np.uint64), rng.random(2 ** math.ceil(math.log2(p)))
        group = Chains(key, 0, 32, increments, False, np.full(p, np.nan), np.zeros(1, bool))
        anneal(prior, blocks, path, np.array([now, now]), None, None, group, beta, unused)
        energy = h @ beta - (d @ beta**2 + np.einsum("is,is->s", beta, problem.coupling @ beta)) / 2
        log_w += (then - now) * energy
    return problem.scales.log_z(log_w)


def textbook_cost(problem: Problem, seconds: float, rng: np.random.Generator) -> tuple[float, float, float]:
    """The estimate of log_z, its standard error, and the CPU seconds that it took. The pilot is not charged."""
    steps = 1
    while (variance := log_weights(problem, steps, 32, rng).var()) > 1:
        steps = math.ceil(steps * min(1.2 * variance, 8))
    start, parts = time.process_time(), []
    while not parts or time.process_time() - start < seconds:
        parts.append(log_weights(problem, steps, CHAINS, rng))
    log_w = np.concatenate(parts)
    value = float(log_mean(log_w))
    return value, float(np.exp(log_w - value).std(ddof=1) / math.sqrt(log_w.size)), time.process_time() - start
