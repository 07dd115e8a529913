"""A Gibbs sampler on β, σ² and the slab's variance τ² under `prior: sparse`, at one inclusion a.

It works with r = (1 − a)/a, and tallies the slope of the log evidence in r. With B_j the Bayes factor of column j given
all other coefficients, and r_j its own odds of being 0, that is the posterior mean of

    Σ (r_j/r) (1/(r_j + B_j) − 1/(r_j + 1)) − a (1 − 2e)
"""

import math
from typing import NamedTuple

from vireg.compiled import inlined, kernel, routine
from vireg.compiled.supports import Array, Columns, uniform
from vireg.compiled.walk import Noise

# The places in `Tally.numbers`. SCORE is the slope in log τ², whose mean is 0, so that it can cancel SLOPE's noise.
SLOPE, SCORE, SIGMA2, EXPLAINED, NUMBERS = range(5)
SCALE_STEPS = 8  # of each kind, after a sweep


class State(NamedTuple):
    beta: Array
    field: Array  # Xᵀy less what the other columns' coefficients explain
    scales: Array  # log σ² and log τ²
    order: Array  # of the last sweep
    stream: Array


class Prior(NamedTuple):
    odds: float  # r
    factors: Array  # r_j/r
    log_size: float  # log(a·p·v), which turns log τ²/σ² into the log odds of the explained share e


class Tally(NamedTuple):
    """Sums over sweeps."""

    numbers: Array
    moments: Array  # three rows: P(β ≠ 0), E β and E β²


@inlined
def _move(columns: Columns, state: State, j: int, value: float) -> None:
    change, field, row = value - state.beta[j], state.field, columns.rows[j]
    state.beta[j] = value
    for k in range(len(field)):
        field[k] -= change * row[k]


@routine
def _sweep(columns: Columns, prior: Prior, state: State, tally: Tally) -> None:
    """In random order. In a fixed one, a block of m correlated columns would take m times as long to mix."""
    sigma2, ridge = math.exp(state.scales[0]), math.exp(state.scales[0] - state.scales[1])
    explained = 1 / (1 + ridge * math.exp(-prior.log_size))
    slope, score = (2 * explained - 1) / (1 + prior.odds), 1 - 2 * explained
    for turn in range(len(state.order)):
        place = turn + int(uniform(state.stream) * (len(state.order) - turn))
        j = state.order[place]
        state.order[place], state.order[turn] = state.order[turn], j
        variance, odds = 1 / (columns.diagonal[j] + ridge), prior.odds * prior.factors[j]
        mean = variance * state.field[j]
        against = math.exp(-0.5 / sigma2 * mean * state.field[j]) / math.sqrt(ridge * variance)  # 1/B
        inclusion, square = 1 / (1 + odds * against), mean * mean + sigma2 * variance
        slope += prior.factors[j] * (against * inclusion - 1 / (1 + odds))
        score += inclusion * (square * (ridge / sigma2) - 1) / 2
        tally.moments[0, j] += inclusion
        tally.moments[1, j] += inclusion * mean
        tally.moments[2, j] += inclusion * square
        if uniform(state.stream) < inclusion:
            radius = math.sqrt(-2 * sigma2 * variance * math.log(1 - uniform(state.stream)))
            _move(columns, state, j, mean + radius * math.cos(math.tau * uniform(state.stream)))
        elif state.beta[j]:
            _move(columns, state, j, 0.0)
    tally.numbers[SLOPE] += slope
    tally.numbers[SCORE] += score
    tally.numbers[SIGMA2] += sigma2
    tally.numbers[EXPLAINED] += explained


@routine
def _swap(columns: Columns, partners: Array, prior: Prior, state: State) -> None:
    """Offer to carry an effect between each column and one of its partners, by Barker's rule."""
    beta, d, sigma2 = state.beta, columns.diagonal, math.exp(state.scales[0])
    for i in range(len(beta) if partners.size else 0):
        j = partners[i, int(uniform(state.stream) * partners.shape[1])]
        if (beta[i] == 0) != (beta[j] == 0):
            old, new = (i, j) if beta[i] else (j, i)
            value, link = beta[old], columns.rows[old, new]
            moved = value if link > 0 else -value
            gain = moved * (state.field[new] + link * value - d[new] / 2 * moved)
            gain -= value * (state.field[old] - d[old] / 2 * value)
            if uniform(state.stream) * (1 + prior.factors[new] / prior.factors[old] * math.exp(-gain / sigma2)) < 1:
                _move(columns, state, old, 0.0)
                _move(columns, state, new, moved)


@routine
def _rescale(columns: Columns, noise: Noise, prior: Prior, state: State) -> None:
    """Metropolis steps in σ², in τ², and in τ² with β stretched alike, which suits weak data (Yu & Meng, 2011)."""
    beta, size, square, pull, fit = state.beta, 0, 0.0, 0.0, 0.0
    for j in range(len(beta)):
        size, square, pull = size + (beta[j] != 0), square + beta[j] ** 2, pull + beta[j] * columns.field[j]
        fit += beta[j] * (columns.field[j] - state.field[j] + columns.diagonal[j] * beta[j])
    height, log_stretch = -math.inf, 0.0
    for step in range(-1, 3 * SCALE_STEPS):  # the first stays put, and so gives the height
        s, t, c = state.scales[0], state.scales[1], log_stretch
        move = (2 * uniform(state.stream) - 1) * (step >= 0)
        if step % 3 == 0:
            s += move * 3 / math.sqrt(noise.power)
        elif step % 3 == 1:
            t += move * 4 / math.sqrt(size + 1)
        else:
            move *= (2 * noise.power) ** -(0.5 * uniform(state.stream))
            t, c = t + 2 * move, c + move
        stretch, odds = math.exp(c), abs(t - s + prior.log_size)
        left = max(noise.squares - stretch * (2 * pull - stretch * fit), 1e-15 * noise.squares)
        new = size * (c - t / 2) - noise.power * s - (left * math.exp(-s) + square * math.exp(2 * c - t)) / 2
        new -= odds + 2 * math.log1p(math.exp(-odds))
        if uniform(state.stream) < math.exp(min(new - height, 0.0)):
            state.scales[0], state.scales[1], log_stretch, height = s, t, c, new
    stretch = math.exp(log_stretch)
    for j in range(len(beta)):
        beta[j] *= stretch
        state.field[j] += (1 - stretch) * (columns.field[j] - state.field[j])


@kernel
def gibbs(
    columns: Columns, partners: Array, noise: Noise, prior: Prior, state: State, sweeps: int, tally: Tally
) -> None:
    """`columns` must have every row formed. A column with too few `partners` has itself among them."""
    for _ in range(sweeps):
        _sweep(columns, prior, state, tally)
        _swap(columns, partners, prior, state)
        _rescale(columns, noise, prior, state)
