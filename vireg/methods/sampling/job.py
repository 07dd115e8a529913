"""What a sampler is asked for, and what that may cost. Work is counted, never clocked, so a seed fixes the result."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vireg.methods.approximate.nmf import mean_field
from vireg.methods.result import Result
from vireg.model.couplings import Coupling
from vireg.model.problem import Problem

DEFAULT_TIME = 1e11  # nanoseconds of one core, about a minute on two
MOST_SWEEPS = 2e8  # in a default budget, for problems so small that the count of nanoseconds is too hopeful
LEAST_TARGET, TARGET_SHARE = 0.01, 0.005  # the default target is the larger of so many nats and this share of the gap


@dataclass(frozen=True)
class Job:
    problem: Problem
    rng: np.random.Generator
    threads: int = 1
    se: float | None = None
    budget: int | None = None  # sweeps × chains
    summary_se: float = 0.01

    def target(self, log_z: float) -> float:
        """The standard error to reach, given a first estimate."""
        return self.se or max(LEAST_TARGET, TARGET_SHARE * (log_z - mean_field(self.problem).value))

    def sweeps(self, nanoseconds: float) -> int:
        """The budget, where a sweep of one chain takes so long."""
        return self.budget or int(min(DEFAULT_TIME / nanoseconds, MOST_SWEEPS))


class Offer(NamedTuple):
    """A route after its pilot."""

    nanoseconds: float  # that it expects still to need for the target
    run: Callable[[], Result | None]  # None if it turns out unable to vouch for any value


def factor_time(p: int) -> float:
    """The nanoseconds of one update of a Gaussian fit: a Cholesky factor and its inverse."""
    return 0.015 * p**3 + 5 * p**2 + 1e5


def sweep_time(problem: Problem, coupling: Coupling) -> float:
    """The nanoseconds that one chain takes over all coordinates, from the problem's size alone."""
    prior = problem.prior.resolved(problem.d)
    simple = len(prior.values) + sum(tail.normals.shape[1] for tail in prior.tails)
    return problem.p * (5 + 0.5 * simple + 8 * len(prior.pieces)) + 0.02 * coupling.cost
