"""Each column's most correlated others, and the columns worth searching where there are too many."""

from typing import NamedTuple

import numpy as np

from vireg.methods.ascent import ascend
from vireg.methods.search.groups import prune_blocks
from vireg.methods.search.surrogate import TwoScales
from vireg.methods.shared import shared
from vireg.model.arrays import Array
from vireg.model.problem import Problem

COUNT = 12  # neighbours a column
CLOSE = 0.6  # the correlation from which an effect can pass whole from one column to the other
NEAR = 0.25  # that of a total with each of 16 parts
LARGEST_SEARCH = 3000  # columns searched together, which takes about a second


class Neighbours(NamedTuple):
    """A row a column, the closest first. A column with too few is its own neighbour, at correlation 0."""

    columns: Array
    correlations: Array

    def within(self, chosen: Array) -> tuple[Array, Array]:
        """Numbered among these columns: the neighbourhoods that hold some correlation, and each column's largest."""
        place = np.full(len(self.columns), -1)
        place[chosen] = np.arange(len(chosen))
        closeness = np.abs(self.correlations[chosen]).max(1, initial=0)
        blocks = place[np.column_stack([chosen, self.columns[chosen]])[closeness >= NEAR]]
        return np.where(blocks < 0, blocks[:, :1], blocks), closeness


@shared
def neighbours(problem: Problem) -> Neighbours:
    scale = np.where(problem.d > 0, problem.d, np.inf) ** -0.5
    return Neighbours(*problem.coupling.closest(scale, min(COUNT, problem.p - 1)))


def working_set(problem: Problem, scales: TwoScales) -> tuple[Array, Array]:
    """The columns to search, and a state that is the spike's centre on them and mean field's estimate elsewhere.

    They are those that gain most alone or with their neighbours, and the neighbours of the strongest.
    """
    if problem.p <= LARGEST_SEARCH:
        return np.arange(problem.p), np.full(problem.p, scales.centre)
    fit, near = ascend(problem, coupling=problem.coupling), neighbours(problem)
    gains = scales.gain(fit.theta - problem.d * scales.centre, problem.d + 1 / scales.wide) + problem.shifts
    alone = np.argsort(-gains, kind="stable")
    together = _gains_together(problem, scales, fit.theta, fit.mean)
    grouped = np.argsort(-together, kind="stable")[: min(np.isfinite(together).sum(), LARGEST_SEARCH // 3)]
    ranked = np.concatenate([grouped, alone[:100], near.columns[alone[:50]].ravel(), alone])
    columns = np.sort(ranked[np.sort(np.unique(ranked, return_index=True)[1])][: LARGEST_SEARCH * 2 // 3])
    background = fit.mean.copy()
    background[columns] = scales.centre
    return columns, background


def _gains_together(problem: Problem, scales: TwoScales, theta: Array, mean: Array) -> Array:
    """For each column, the best gain of a group that holds it, with the columns beyond the neighbourhood at `mean`."""
    gains, blocks = np.full(problem.p, -np.inf), neighbours(problem).within(np.arange(problem.p))[0]
    for block in np.array_split(blocks, 1 + len(blocks) // 2048):
        coupling, d = problem.coupling.square(block), problem.d[block]
        field = theta[block] + np.einsum("bij,bj->bi", coupling, mean[block] - scales.centre) - d * scales.centre
        precision = coupling + np.eye(block.shape[1]) * (d + 1 / scales.wide)[:, None]
        kept, gain = prune_blocks(precision, field, scales, block, problem.shifts[block])
        kept &= kept.sum(1, keepdims=True) > 1
        np.maximum.at(gains, block[kept], np.broadcast_to(gain[:, None], block.shape)[kept])
    return gains
