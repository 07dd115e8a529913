"""Random problems with exact answers, in families. Problem k of a family is drawn from seed k."""

import math
from collections.abc import Callable
from typing import NamedTuple

import hidden
import numpy as np

from vireg.inference.table import solve
from vireg.methods.approximate.diagnostics import certified
from vireg.model import designs
from vireg.model import families as f
from vireg.model.arrays import Array
from vireg.model.priors import Prior
from vireg.model.problem import Problem, Setting


class Known(NamedTuple):
    about: str
    problem: Problem
    log_z: float
    mean: Array | None = None
    inclusion: Array | None = None
    bound: bool = False  # whether `log_z` is only a lower bound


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


def plain(index: int) -> Known:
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
    return solved(f"{name}, {kind}", setting.draw(np.random.SeedSequence(index)))


def hostile(index: int) -> Known:
    rng = np.random.default_rng(index)
    name, kind, p = rng.choice(list(HOSTILE_PRIORS)), rng.choice(list(HOSTILE_DESIGNS)), int(rng.choice([3, 6, 10]))
    n, sigma2 = int(rng.choice([p // 2 + 1, p, 5 * p])), float(rng.choice([0.003, 0.03, 0.3]))
    signal = [None, lambda x: 3 * x, f.normal(), np.ones_like][rng.integers(4)]
    setting = Setting(HOSTILE_PRIORS[name], sigma2, p, n, HOSTILE_DESIGNS[kind], signal)
    return solved(f"{name}, {kind}", setting.draw(np.random.SeedSequence(index)))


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


def solved(about: str, problem: Problem) -> Known:
    exact = solve("exact", problem)
    if exact.status != "ok":
        return Known(about, problem, quadrature(problem) if problem.p <= 3 else math.nan)
    return Known(about, problem, exact.value, exact.coefficients["mean"], exact.coefficients["inclusion"])


def uncertified(index: int) -> Known:
    """A plain problem on which mean field has no certificate."""
    return next(case for k in range(100) if not certified((case := plain(100 * index + k)).problem))


def from_hidden(case: hidden.Hidden) -> Known:
    problem = case.problem()
    log_z = case.log_evidence - problem.scales.log_evidence(0.0)
    return Known(case.kind, problem, log_z, case.mean, case.inclusion, case.mean is None)


FAMILIES: dict[str, Callable[[int], Known]] = {
    "plain": plain,
    "uncertified": uncertified,
    "hostile": hostile,
    "named": lambda index: from_hidden(hidden.named(list(hidden.NAMED)[index % 6], index // 6)),
    "groups": lambda index: from_hidden(hidden.random(index)),
    "wide": lambda index: from_hidden(hidden.wide(index)),
}
