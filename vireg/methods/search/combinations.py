"""Modes of a prior whose mass lies partly away from zero, which no spike and centred slab can stand in for.

Such a prior makes a small effect from large ones that nearly cancel. So within the most promising neighbourhoods, every
choice of one of its parts for each column is tried, each part being taken as a normal law.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from vireg.methods.search.surrogate import Surrogate, parts_of
from vireg.model.arrays import Array
from vireg.model.priors import Prior

MOST_PARTS, MOST_CHOICES, LARGEST_BLOCK = 4, 1100, 8
MOST_BLOCKS, MOST_RIVALS = 12, 8
DEPTH = 7.0  # nats under a block's best choice


def has_far_parts(prior: Prior) -> bool:
    pieces = (piece.slope * piece.curvature or piece.low > 0 or piece.high < 0 for piece in prior.pieces)
    return any(prior.values) or any(pieces)


def combinations(model: Surrogate, prior: Prior, blocks: Array, start: Array) -> list[Array]:
    """The state in which each block in turn has made its best choice, and its heaviest rivals in one block.

    States are measured from the spike's centre. Each row of `blocks` is a column and then its closest neighbours.
    """
    parts = parts_of(prior, float(model.precision.diagonal().mean()))
    parts = parts[:, np.argsort(-parts[0], kind="stable")[:MOST_PARTS]] - [[0], [model.scales.centre], [0]]
    if parts.shape[1] < 2 or not len(blocks):
        return []
    size = min(int(np.log(MOST_CHOICES) / np.log(parts.shape[1])), LARGEST_BLOCK)
    state, rivals = start.copy(), []
    for block in _promising(model, blocks[:, :size], start):
        log_weights, values = _choices(model, parts, block, state)
        best, *others = np.argsort(-log_weights, kind="stable")[: MOST_RIVALS + 1]
        rivals += [(log_weights[best] - log_weights[other], block, values[other]) for other in others]
        state[block] = values[best]
    states = [state]
    for depth, block, values in sorted(rivals, key=lambda rival: rival[0]):
        rival = state.copy()
        rival[block] = values
        if depth < DEPTH and len(states) <= MOST_RIVALS and not any(np.allclose(rival, each) for each in states):
            states.append(rival)
    return states


def _promising(model: Surrogate, blocks: Array, state: Array) -> Iterator[Array]:
    """Those that could explain most, given the other columns. One that adds no column to the others is passed over."""
    precision = model.precision[blocks[:, :, None], blocks[:, None]]
    real = (blocks != blocks[:, :1]) | (np.arange(blocks.shape[1]) == 0)
    precision = np.where(real[:, :, None] & real[:, None], precision, np.eye(blocks.shape[1]))
    field = real * ((model.h - model.precision @ state)[blocks] + np.vecdot(precision, state[blocks][:, None]))
    fits = np.vecdot(field, np.linalg.solve(precision, field[..., None])[..., 0])
    covered, count = np.zeros(len(state), bool), 0
    for block in blocks[np.argsort(-fits, kind="stable")]:
        if count < MOST_BLOCKS and not covered[block].all():
            covered[block], count = True, count + 1
            yield np.unique(block)


def _choices(model: Surrogate, parts: Array, block: Array, state: Array) -> tuple[Array, Array]:
    """The log weight of each, given the other columns, and its posterior means."""
    own = model.precision[np.ix_(block, block)]
    h = model.h[block] - model.precision[block] @ state + own @ state[block]
    j, chosen = own - np.eye(len(block)) / model.scales.wide, itertools.product(parts.T, repeat=len(block))
    weights, means, variances = np.array(list(chosen)).transpose(2, 0, 1)
    sds = np.sqrt(variances)
    matrix, field = np.eye(len(block)) + sds[:, :, None] * j * sds[:, None], sds * (h - means @ j)
    moved = np.linalg.solve(matrix, field[..., None])[..., 0]
    fits = np.vecdot(field, moved) - np.linalg.slogdet(matrix)[1] + np.vecdot(2 * h - means @ j, means)
    shifts = ((means != 0) | (sds > 0)) @ model.shifts[block]
    return np.log(weights).sum(1) + shifts + fits / 2, means + sds * moved
