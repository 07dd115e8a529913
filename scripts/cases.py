"""Random problems with exact answers, in families. Problem k of a family is drawn from seed k."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import barriers
import binary
import hard
import hidden
import numpy as np
from blocks import Mixture, Parts, Product
from scipy.linalg import block_diag

import vireg
from vireg.inference.table import solve
from vireg.methods.approximate.diagnostics import certified
from vireg.model import designs
from vireg.model import families as f
from vireg.model.arrays import Array
from vireg.model.priors import Prior
from vireg.model.problem import Data, Problem, Setting


class Known(NamedTuple):
    about: str
    problem: Problem
    log_z: float
    moments: Array | None = None  # three rows: the means, standard deviations and inclusion probabilities
    posterior: Product | None = None
    error: float = 0.0  # of `log_z`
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

BLOCK_PRIORS: dict[str, Callable[[float], Parts]] = {  # given a small inclusion
    "normal slab": hidden.sparse,
    "common slab": lambda a: hidden.sparse(0.3),
    "shifted slab": lambda a: [(1 - a, 0, 0), (a, 1, 0.3)],
    "two scales": lambda a: [(1 - a, 0, 0.05), (a, 0, 1)],
    "two slabs": lambda a: [(1 - 2 * a, 0, 0), (a, 0, 0.2), (a, 0, 2)],
    "rare ones": lambda a: [(1 - a, 0, 0), (a, 1, 0)],
    "three atoms": lambda a: [(0.5, 0, 0), (0.25, -1, 0), (0.25, 1, 0)],
    "rademacher": lambda a: [(0.5, -1, 0), (0.5, 1, 0)],
}


def spike_slab(inclusion: Any, sd: Any) -> dict[str, Any]:
    return {"kind": "spike_slab", "inclusion": inclusion, "slab": {"kind": "normal", "sd": sd}}


WIDE = {"log_uniform": [0.03, 10]}
UNKNOWNS = {  # the largest p, the prior and σ²
    "sparse": (12, "sparse", None),
    "one hyperprior": (8, spike_slab(0.3, WIDE), 1),
    "two hyperpriors": (5, spike_slab({"beta": [1, "p"]}, "sqrt(sigma2)"), "unknown"),
    "fit": (7, spike_slab(0.3, "fit"), "fit"),
    "normal, two hyperpriors": (60, {"kind": "normal", "sd": WIDE}, {"inverse_gamma": [2, 1]}),
    "normal, fit": (60, {"kind": "normal", "sd": "fit"}, "fit"),
}
EXACT_ERROR = 1e-4  # of an exact value with unknowns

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


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def plain(index: int) -> Known:
    rng = np.random.default_rng(index)

    kind = str(rng.choice(list(DESIGNS)))
    if rng.random() < 0.7:
        name = str(rng.choice(list(EVERYWHERE)))
        prior, largest = EVERYWHERE[name]
        p = int(rng.integers(4, largest + 1))
    else:
        name = str(rng.choice(list(OTHERS)))
        prior, kind = OTHERS[name], "anova" if rng.random() < 0.4 else kind
        p = int(log_uniform(rng, 4, 200) if kind == "anova" else rng.integers(2, 4))
    p -= p % 2 * (kind == "anova")
    return drawn(index, rng, f"{name}, {kind}", prior, kind, p)


def drawn(index: int, rng: np.random.Generator, about: str, prior: Prior, kind: str, p: int) -> Known:
    """A third are misspecified."""
    n = p * p // 4 if kind == "anova" else math.ceil(p * log_uniform(rng, 0.3, 100))
    sigma2, fault = log_uniform(rng, 0.01, 10), rng.choice(4, p=[0.65, 0.15, 0.1, 0.1])
    signal = [None, lambda x: 0.3 + 0.5 * np.sin(2 * np.pi * x), f.laplace(0.7), None][fault]
    noise = sigma2 * rng.choice([0.25, 4]) if fault == 3 else None
    setting = Setting(prior, sigma2, p, n, DESIGNS[kind](rng, p, n), signal, noise)
    return solved(about, setting.draw(np.random.SeedSequence(index)))


def large(rng: np.random.Generator) -> int:
    """An even p from 50 to 1,000, most often near the lower end."""
    return 2 * round(25 * 20 ** rng.random() ** 3)


def normal(index: int) -> Known:
    rng = np.random.default_rng([index, 3])
    kind, name, p = str(rng.choice(list(DESIGNS))), str(rng.choice(["normal", "shifted normal"])), large(rng)
    case = drawn(index, rng, f"{name}, {kind}", EVERYWHERE[name][0], kind, p)
    marginals = Mixture(0.0, np.ones(1), *case.moments[:2, None])
    return case._replace(posterior=Product([np.arange(p)], [marginals]))


def anova(index: int) -> Known:
    rng, priors = np.random.default_rng([index, 4]), {name: own[0] for name, own in EVERYWHERE.items()} | OTHERS
    return drawn(index, rng, name := str(rng.choice(list(priors))), priors[name], "anova", large(rng))


def in_blocks(about: str, gram: Array, xty: Array, sizes: list[int], parts: Parts) -> Known:
    """With σ² = 1."""
    prior = f.mixture([part[0] for part in parts], [f.normal(m, s) if s else f.discrete([m]) for _, m, s in parts])
    problem = Problem(Setting(prior, 1.0, len(xty), 2 * len(xty)), Data.from_statistics(gram, xty, 2 * len(xty)))
    posterior = Product.of(gram, xty, np.split(np.arange(len(xty)), np.cumsum(sizes)[:-1]), parts)
    return Known(about, problem, problem.scales.log_z(posterior.log_integral), posterior.moments(), posterior)


def blocks(index: int) -> Known:
    """Up to eight blocks of correlated columns among orthogonal ones, with effects from the prior and a few more."""
    rng = np.random.default_rng([index, 5])
    p, name, precision = large(rng), str(rng.choice(list(BLOCK_PRIORS))), log_uniform(rng, 1, 300)
    parts, sizes = BLOCK_PRIORS[name](rng.choice([1, 5]) / p), rng.integers(2, 5, rng.integers(1, 9)).tolist()
    factors = [
        rng.normal(size=(size, size + 1)) + rng.choice([0, 1, 3, 10]) * rng.normal(size=size + 1) for size in sizes
    ]
    root = block_diag(*(each / np.linalg.norm(each, axis=1, keepdims=True) for each in factors), np.eye(p - sum(sizes)))
    weights, means, sds = np.transpose(parts)
    chosen = rng.choice(len(parts), p, p=weights)
    chosen[rng.integers(sum(sizes), size=rng.integers(4))] = len(parts) - 1
    noisy = precision**0.5 * rng.normal(means[chosen], sds[chosen]) @ root + rng.normal(size=root.shape[1])
    return in_blocks(
        name, precision * root @ root.T, precision**0.5 * root @ noisy, sizes + [1] * (p - sum(sizes)), parts
    )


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
        is_plain = problem.p <= 3 and not problem.setting.unknowns and problem.data.outcomes is None
        return Known(about, problem, quadrature(problem) if is_plain else math.nan)
    moments = np.array([exact.coefficients[name] for name in ("mean", "sd", "inclusion")])
    return Known(about, problem, exact.value, moments, error=EXACT_ERROR if problem.setting.unknowns else 0.0)


def uncertified(index: int) -> Known:
    """A plain problem on which mean field has no certificate."""
    return next(case for k in range(100) if not certified((case := plain(100 * index + k)).problem))


def from_hidden(case: hidden.Hidden) -> Known:
    problem = case.problem()
    log_z = case.log_evidence - problem.scales.log_evidence(0.0)
    moments = case.posterior.moments() if case.posterior else None
    return Known(case.kind, problem, log_z, moments, case.posterior, bound=not case.posterior)


def behind_barriers(index: int) -> Known:
    problem, log_z, (inclusion, mean, square) = barriers.hidden(index)
    return Known("", problem, log_z, np.array([mean, np.sqrt(square - mean**2), inclusion]))


def columns(rng: np.random.Generator, n: int, p: int) -> Array:
    """Standardised, with a random correlation between neighbours."""
    return hard.scaled(hard.autoregressive(rng, n, p, rng.choice([0, 0.5, 0.9, 0.98])))


def unknowns(index: int) -> Known:
    rng = np.random.default_rng([index, 6])
    largest, prior, sigma2 = UNKNOWNS[name := str(rng.choice(list(UNKNOWNS)))]
    p = int(rng.integers(3, largest + 1))
    x = columns(rng, p + int(rng.choice([10, 40, 200])), p)
    truth = (rng.random(p) < 0.4) * rng.standard_normal(p) * rng.choice([0.1, 0.4, 1.5])
    case = solved(name, vireg.problem(x, x @ truth + rng.standard_normal(len(x)), prior=prior, sigma2=sigma2))
    return case._replace(moments=None) if "fit" in name else case  # a flat maximum does not fix the posterior


def under_sparse(index: int) -> Known:
    about = "hidden" if index % 3 == 0 else "spread"
    problem, evidence, inclusion = (barriers.sparse_hidden if about == "hidden" else barriers.sparse_spread)(index)
    return Known(about, problem, evidence, np.array([np.nan * inclusion, np.nan * inclusion, inclusion]), error=1e-3)


def logistic(index: int) -> Known:
    kinds = binary.SMALL * 4 + binary.RIVALS
    if (kind := kinds[index % len(kinds)]) in binary.SMALL:
        return solved(kind, binary.small(kind, np.random.default_rng([index, 7])))
    problem, evidence, error = binary.case(kind, index)
    return Known(kind, problem, evidence, error=error)


class Family(NamedTuple):
    make: Callable[[int], Known]
    count: int  # in the whole calibration
    ways: tuple[str, ...] = ("auto", "ais", "auto", "sis", "auto")


FAMILIES = {
    "plain": Family(plain, 6200),
    "uncertified": Family(uncertified, 1000),
    "hostile": Family(hostile, 250),
    "normal": Family(normal, 5650, ("ais", "ais", "auto")),
    "anova": Family(anova, 4000),
    "blocks": Family(blocks, 1200),
    "named": Family(lambda index: from_hidden(hidden.named(list(hidden.NAMED)[index % 6], index // 6)), 60),
    "groups": Family(lambda index: from_hidden(hidden.random(index)), 200),
    "wide": Family(lambda index: from_hidden(hidden.wide(index)), 40),
    "barriers": Family(behind_barriers, 300, ("beam",)),
    "unknowns": Family(unknowns, 400),
    "sparse": Family(under_sparse, 100, ("auto",)),
    "logistic": Family(logistic, 600),
}
