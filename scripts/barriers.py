"""Problems built to hide mass from a beam over supports. J is block diagonal, so enumerating each block is exact."""

import itertools

import numpy as np
from blocks import under_sparse
from scipy.linalg import block_diag
from scipy.optimize import brentq
from scipy.special import logsumexp

from vireg.model.families import normal, spike_slab
from vireg.model.problem import Data, Problem, Setting
from vireg.model.sparse import Sparse

ROWS = 2000


class Block:
    """All supports of a few columns, with σ² = 1."""

    def __init__(self, gram, odds, sd):
        self.gram, self.held = gram, np.array(list(itertools.product([0, 1], repeat=len(gram))))
        both = self.held[:, :, None] * self.held[:, None]
        matrices = np.eye(len(gram)) + both * gram * sd**2
        self.covariances = np.linalg.inv(matrices) * both * sd**2
        self.volumes = self.held @ np.log(np.broadcast_to(odds, len(gram))) - np.linalg.slogdet(matrices)[1] / 2

    def log_w(self, h):
        return self.volumes + self.covariances @ h @ h / 2

    def answers(self, h):
        """log Σ w, and each column's inclusion, mean and mean square."""
        log_w, means = self.log_w(h), self.covariances @ h
        squares = means**2 + self.covariances.diagonal(0, 1, 2)
        return logsumexp(log_w), np.exp(log_w - logsumexp(log_w)) @ np.array([self.held, means, squares])


def with_proxies(rng, columns, count, distance):
    """Unit columns, then noisy copies of some of them, and the original of each."""
    source = np.r_[np.arange(len(columns)), rng.integers(len(columns), size=count)]
    columns = np.hstack([columns[source], distance * np.eye(len(source))[:, len(columns) :]])
    return columns / np.linalg.norm(columns, axis=1, keepdims=True), source


def group(rng, odds, sd):
    """Columns that matter only together, or parts that explain a little more than their total does."""
    size, rival = rng.integers(2, 6), rng.random() < 0.4
    correlation = rng.choice([0.9, 0.99, 0.997])
    columns = np.eye(size)
    columns[-1] = np.r_[np.full(size - 1, correlation / (size - 1) ** 0.5), (1 - correlation**2) ** 0.5]
    columns, source = with_proxies(rng, columns, rng.integers(0, 6), rng.choice([0.0, 0.003, 0.03]))
    block, noise = Block(ROWS * columns @ columns.T, odds, sd), ROWS**0.5 * columns @ rng.normal(size=len(columns))
    covered = np.array([block.held[:, source == k].any(1) for k in range(size)])
    if rival and size > 2:
        inside = covered[:-1].all(0)
        direction = columns[: size - 1].sum(0)
    else:
        inside, direction = covered.all(0), np.eye(len(columns))[size - 1]
    signal, target = ROWS * columns @ direction, rng.choice([-7, -4.6, -3, 0, 3, 4.6, 12])

    def excess(scale):
        log_w = block.log_w(scale * signal + noise)
        return logsumexp(log_w[inside]) - logsumexp(log_w[~inside]) - target

    scale = brentq(excess, 0, 4) if excess(0) < 0 < excess(4) else 0.2
    return block, scale * signal + noise


def signal(rng, odds, sd):
    """One effect, strong or marginal, among a few near copies."""
    columns, _ = with_proxies(rng, np.eye(1), rng.integers(0, 5), rng.choice([0.0, 0.1, 0.3]))
    effect, noise = rng.choice([0.08, 0.11, 0.15, 0.5]), ROWS**0.5 * columns @ rng.normal(size=len(columns))
    return Block(ROWS * columns @ columns.T, odds, sd), ROWS * effect * columns[:, 0] + noise


def assembled(rng, parts, p, inclusion, sd):
    """The problem with independent columns of noise added, its log_z, and its three rows of moments."""
    single = Block(np.full((1, 1), ROWS), inclusion / (1 - inclusion), sd)
    parts = parts + [(single, ROWS**0.5 * rng.normal(size=1)) for _ in range(p - sum(len(h) for _, h in parts))]
    totals, moments = zip(*(block.answers(h) for block, h in parts), strict=True)
    gram, h, order = block_diag(*(b.gram for b, _ in parts)), np.concatenate([h for _, h in parts]), rng.permutation(p)
    data = Data.from_statistics(gram[np.ix_(order, order)], h[order], ROWS)
    problem = Problem(Setting(spike_slab(inclusion, normal(sd=sd)), 1.0, p, ROWS), data)
    return problem, problem.scales.log_z(sum(totals) + p * np.log1p(-inclusion)), np.hstack(moments)[:, order]


def hidden(seed):
    """One to three groups, which hold from 0.1% to nearly all of the mass, beside up to eight other effects."""
    rng = np.random.default_rng([seed, 14])
    p = int(rng.choice([100, 200, 400]))
    inclusion, sd = rng.choice([0.3, 1, 4]) / p, rng.choice([0.5, 1, 2])
    kinds = [group] * rng.integers(1, 4) + [signal] * rng.integers(0, 9)
    return assembled(rng, [kind(rng, inclusion / (1 - inclusion), sd) for kind in kinds], p, inclusion, sd)


def twins(seed):
    """Ten strong effects at p = 200, each shared by two equal columns."""
    rng, block = np.random.default_rng(seed), Block(np.full((2, 2), ROWS), 0.05 / 0.95, 1.0)
    return assembled(
        rng, [(block, np.full(2, 0.3 * ROWS + ROWS**0.5 * rng.normal())) for _ in range(10)], 200, 0.05, 1.0
    )


def sparse_problem(data):
    p = len(data.xty)
    return Problem(Setting(spike_slab(0.5, normal()), 1.0, p, data.n, unknowns=Sparse.of(p)), data)


def sparse_case(grams, xty, n, rng):
    """Under `prior: sparse`, with σ² = 1: the problem, its log evidence and its inclusion probabilities."""
    gram = block_diag(*grams)
    yty = xty @ np.linalg.lstsq(gram, xty, rcond=1e-10)[0] + rng.chisquare(n - len(xty))
    places = np.split(np.arange(len(xty)), np.cumsum([len(each) for each in grams])[:-1])
    return sparse_problem(Data.from_statistics(gram, xty, n, yty)), *under_sparse(gram, xty, yty, n, places)


def sparse_hidden(seed):
    """A problem of the kind of `hidden`."""
    rng = np.random.default_rng([seed, 15])
    p = int(rng.choice([100, 200]))
    parts = [kind(rng, 2 / p, 1.0) for kind in [group] * rng.integers(1, 3) + [signal] * rng.integers(0, 4)]
    noise = ROWS**0.5 * rng.normal(size=p - sum(len(h) for _, h in parts))
    grams = [block.gram for block, _ in parts] + [np.full((1, 1), ROWS)] * len(noise)
    return sparse_case(grams, np.concatenate([*(h for _, h in parts), noise]), ROWS, rng)


def sparse_spread(seed):
    """From no effect to one in every column, weak or strong, in blocks of four correlated columns."""
    rng = np.random.default_rng([seed, 16])
    count, explained = int(rng.choice([15, 35, 35, 50, 100])), rng.choice([0.02, 0.1, 0.3, 0.6, 0.9])
    p, correlations = 4 * count, rng.choice([0, 0.5, 0.9, 0.99], count)
    n = p + int(rng.choice([50, 400]))
    grams = n * (correlations[:, None, None] + np.eye(4) * (1 - correlations[:, None, None]))
    beta = rng.normal(size=(count, 4)) * (rng.random((count, 4)) < (2 * p) ** -rng.random())
    beta *= (explained / (1 - explained) / (np.sum(beta**2) or 1)) ** 0.5
    xty = grams @ beta[..., None] + np.linalg.cholesky(grams) @ rng.normal(size=(count, 4, 1))
    return sparse_case(grams, xty.ravel(), n, rng)
