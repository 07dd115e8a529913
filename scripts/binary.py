"""Random logistic problems with independent answers, hostile ones among them.

Those with a few coefficients are held against `exact`. Those with rival modes are held against importance sampling of
each support, which shares no code with vireg.
"""

import itertools
import math
from dataclasses import replace

import numpy as np
from scipy.special import expit, logsumexp
from scipy.stats import multivariate_t

from vireg.inference.table import solve
from vireg.model import families
from vireg.model.arrays import Array
from vireg.model.data import Data
from vireg.model.outcomes import BINOMIAL, Outcomes
from vireg.model.priors import Prior
from vireg.model.problem import Problem, Setting

SMALL = ("plain", "rare", "separated", "covariate")
RIVALS = ("rivals", "pair", "carriers")


def problem_of(x: Array, y: Array, prior: Prior, z: Array | None = None) -> Problem:
    rows = Outcomes(x, 1.0 * y, np.ones((len(y), 1)) if z is None else z)
    setting = Setting(prior, 1.0, x.shape[1], len(y), family=BINOMIAL)
    return Problem(setting, replace(Data.from_arrays(x, rows.y), outcomes=rows))


def small(kind: str, rng: np.random.Generator) -> Problem:
    p, n = (1 if kind == "covariate" else int(rng.integers(1, 3))), int(rng.choice([12, 30, 80, 200]))
    x = rng.standard_normal((n, p)) + rng.choice([0, 1, 5]) * rng.standard_normal((n, 1))
    x /= x.std(0)
    score = x @ rng.standard_normal(p) * rng.choice([0.3, 1, 2]) * (8 if kind == "separated" else 1)
    score += rng.logistic(size=n)
    y = score > np.sort(score)[-1 - rng.integers(1, 4) if kind == "rare" else int(n * rng.uniform(0.3, 0.7))]
    z = np.ones((n, int(kind != "separated" or rng.random() < 0.7)))
    if kind == "covariate":  # a group with one row of each class, and perhaps a few more
        group = rng.random(n) < 0.1
        group[[y.argmax(), y.argmin()]], group[[np.flatnonzero(y)[-1], np.flatnonzero(~y)[-1]]] = True, False
        z = np.column_stack([z, group])
    scale = float(rng.choice([0.5, 2, 10]))
    priors = [
        families.normal(sd=scale),
        families.laplace(scale),
        families.uniform(-scale, 2 * scale),
        families.spike_slab(float(rng.choice([0.01, 0.5])), families.normal(sd=scale)),
        families.spike_slab(0.1, families.laplace(scale)),
        families.discrete([-scale, 0, scale], [0.1, 0.8, 0.1]),
    ]
    return problem_of(x, y, priors[rng.integers(len(priors))], z)


def rival(kind: str, rng: np.random.Generator, p: int = 7) -> tuple[Problem, float, float]:
    """The problem, with its prior's inclusion and sd."""
    n = int(rng.choice([40, 100]))
    x, y = rng.standard_normal((n, p)), rng.random(n) < rng.choice([0.15, 0.5])
    y[:2] = True, False
    sign, inclusion, sd = 2.0 * y - 1, float(rng.choice([1e-4, 0.01])), float(rng.choice([2, 5]))
    if kind == "rivals":  # one column all but separates the classes, and so does the difference of two others
        x[:, 0] += rng.uniform(0.8, 1.6) * sign
        x[:, 2] = x[:, 1] + rng.uniform(0.3, 0.8) * (sign * rng.uniform(1.5, 3) + rng.standard_normal(n))
    elif kind == "pair":  # two close columns, of which only the difference tells
        x[:, 2] = x[:, 1] + 0.2 * (sign * rng.uniform(0.8, 2.5) + rng.standard_normal(n))
        sd *= 3
    else:  # rare variants, whose carriers are all cases
        x[:, :4] = y[:, None] & (rng.random((n, 4)) < rng.uniform(0.1, 0.5))
        sd *= 3
    return problem_of(x, y, families.spike_slab(inclusion, families.normal(sd=sd))), inclusion, sd


def by_supports(problem: Problem, inclusion: float, sd: float, draws: int = 40_000) -> tuple[float, float, Array]:
    """The log evidence, its standard error and the inclusions, under a spike and a normal slab."""
    rows, rng = problem.data.outcomes, np.random.default_rng(0)
    assert rows is not None
    supports = np.array(list(itertools.product([False, True], repeat=problem.p)))
    prior = np.where(supports, math.log(inclusion), math.log1p(-inclusion)).sum(1)
    rough = prior + [_sampled(rows, support, sd, 100, rng)[0] for support in supports]
    heavy = rough > rough.max() - 14
    counts = np.maximum(draws * np.exp(rough[heavy] - rough.max()), 300).astype(int)
    values, errors = np.transpose(
        [_sampled(rows, *pair, rng) for pair in zip(supports[heavy], itertools.repeat(sd), counts)]
    )
    total = logsumexp(values + prior[heavy])
    shares = np.exp(values + prior[heavy] - total)
    return float(total), float(np.linalg.norm(shares * errors)), shares @ supports[heavy]


def _sampled(rows: Outcomes, support: Array, sd: float, count: int, rng: np.random.Generator) -> tuple[float, float]:
    """From a Student t, first about the mode and then with the moments that this shows."""
    matrix, k = np.hstack([rows.x[:, support], rows.z]), int(support.sum())
    precision = np.where(np.arange(matrix.shape[1]) < k, sd**-2, 0.0)

    def log_density(b: Array) -> Array:
        eta = b @ matrix.T
        return (rows.y * eta - np.logaddexp(0, eta)).sum(-1) - b**2 @ precision / 2 - k * math.log(sd * math.tau**0.5)

    centre = np.zeros(matrix.shape[1])
    for _ in range(15):
        chance = expit(matrix @ centre)
        shape = np.linalg.inv((matrix.T * chance * (1 - chance)) @ matrix + np.diag(precision))
        centre += 0.7 * shape @ ((rows.y - chance) @ matrix - precision * centre)
    for size in [count] if count <= 300 else [max(count // 10, 1000), count]:
        law = multivariate_t(centre, shape, df=4)
        b = law.rvs(size, random_state=rng).reshape(size, -1)
        log_w = log_density(b) - law.logpdf(b)
        weights = np.exp(log_w - logsumexp(log_w))
        centre = weights @ b
        shape = ((b - centre).T * weights) @ (b - centre)
    return float(logsumexp(log_w)) - math.log(size), math.sqrt(max(weights @ weights - 1 / size, 0))


def case(kind: str, seed: int) -> tuple[Problem, float, float]:
    """A problem, its log evidence and the error of that. The value is NaN if quadrature gave up."""
    rng = np.random.default_rng([seed, *kind.encode()])
    if kind in SMALL:
        problem = small(kind, rng)
        return problem, solve("exact", problem).value, 0.0
    problem, inclusion, sd = rival(kind, rng)
    return problem, *by_supports(problem, inclusion, sd)[:2]
