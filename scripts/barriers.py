"""Problems built to hide mass from a beam over supports. J is block diagonal, so enumerating each block is exact."""

import itertools

import numpy as np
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


def sparse_hidden(seed):
    """A problem of the kind of `hidden` under `prior: sparse`, and its log evidence.

    Given g and σ², the sums over the supports of each size are a product of the blocks' polynomials. The rest is the
    trapezoid rule.
    """
    rng = np.random.default_rng([seed, 15])
    p = int(rng.choice([100, 200]))
    parts = [kind(rng, 2 / p, 1.0) for kind in [group] * rng.integers(1, 3) + [signal] * rng.integers(0, 4)]
    noise = ROWS**0.5 * rng.normal(size=p - sum(len(h) for _, h in parts))
    gram = block_diag(*(block.gram for block, _ in parts), ROWS * np.eye(len(noise)))
    xty = np.concatenate([*(h for _, h in parts), noise])
    unexplained = rng.chisquare(ROWS - p)
    data = Data.from_statistics(gram, xty, ROWS, xty @ np.linalg.lstsq(gram, xty, rcond=1e-10)[0] + unexplained)
    problem, log_g, log_sigma2 = sparse_problem(data), np.arange(-17, 7, 0.2), np.arange(-0.25, 0.8, 0.035)
    sigma2, heights = np.exp(log_sigma2), []
    for g, log_prior in zip(np.exp(log_g), problem.setting.unknowns.sizes(data, log_g).log_prior, strict=True):
        factors = [_by_size(Block(block.gram, 1.0, g**0.5), h, sigma2) for block, h in parts]
        gains = (np.outer(noise**2 / (ROWS + 1 / g), 1 / sigma2) - np.log1p(g * ROWS)) / 2
        factors += [[0 * gain, gain] for gain in gains]
        sums = np.vstack([0 * sigma2, np.full((p, len(sigma2)), -np.inf)])
        for factor in factors:
            sums, before = sums + factor[0], sums
            for size, term in enumerate(factor[1:], 1):
                sums[size:] = np.logaddexp(sums[size:], before[:-size] + term)
        heights.append(
            logsumexp(sums + log_prior[:, None], 0) - (data.yty / sigma2 + ROWS * np.log(2 * np.pi * sigma2)) / 2
        )
    return problem, logsumexp(heights) + np.log(0.2 * 0.035)


def _by_size(block, h, sigma2):
    log_w, sizes = block.volumes[:, None] + np.outer(block.covariances @ h @ h / 2, 1 / sigma2), block.held.sum(1)
    return [logsumexp(log_w[sizes == size], 0) for size in range(len(h) + 1)]
