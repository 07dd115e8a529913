"""Credible sets: small sets of correlated columns that hold an effect with probability 0.95 (Wang et al., 2020).

A set's coverage is the joint posterior probability that some member's coefficient is not 0. A sum of inclusion
probabilities would count twice the draws that hold two members. A set grows from its likeliest column, each time by the
column that adds most to the coverage, among those that keep it pure. A sampler's draws flatter a set that was chosen
by them, so up to two standard errors are taken off its coverage.
"""

from typing import NamedTuple

import numpy as np

from vireg.inference.draws import effective_size
from vireg.methods.result import Draws
from vireg.model.arrays import Array
from vireg.model.data import Data

LEVEL = 0.95
LEAST_PURITY = 0.5
LEAST_BAYES_FACTOR = 10  # or the prior alone would fill any large block of columns
IDENTICAL = 1 - 1e-9  # a correlation
SAME_SIGNAL = 0.95  # a column so correlated with one that led to no set would lead to none either
LEAST_LEAD = 0.001  # an inclusion under which a set would need a thousand members
MOST_FAILURES = 100  # leads are tried likeliest first, so after so many the rest are noise
MOST_CANDIDATES = 2000


class CredibleSet(NamedTuple):
    members: Array  # indices, the likeliest first
    coverage: float
    purity: float  # the least absolute correlation of two members


def credible_sets(
    data: Data, draws: Draws, inclusion: Array, prior_inclusion: Array, sampled: bool = False
) -> list[CredibleSet]:
    """Disjoint sets. `inclusion` is the method's own estimate, which is more precise than a count of the draws."""
    search = _Search(data, draws, inclusion, sampled)
    doubt = 1 / (1 + effective_size(draws))  # the least that the draws can tell from certainty
    tried = (inclusion < LEAST_LEAD) | (prior_inclusion >= 1)
    sets, failures = [], 0
    for lead in np.argsort(-inclusion, kind="stable"):
        if failures == MOST_FAILURES:
            break
        if tried[lead] or not search.free[lead]:
            continue
        links = search.correlations_with(lead)
        found = search.grow(lead, links)
        if found and _beats_prior(min(found.coverage, 1 - doubt), 1 - np.prod(1 - prior_inclusion[found.members])):
            sets.append(found)
            search.free[found.members] = False
        else:
            tried |= links > SAME_SIGNAL
            failures += 1
    return sets


def _beats_prior(posterior: float, prior: float) -> bool:
    return posterior * (1 - prior) >= LEAST_BAYES_FACTOR * prior * (1 - posterior)


class _Search:
    def __init__(self, data: Data, draws: Draws, inclusion: Array, sampled: bool) -> None:
        from scipy.sparse import csc_array

        self.gram, self.weights, self.inclusion, self.sampled = data.gram, draws.weights, inclusion, sampled
        self.held = csc_array(draws.states != 0, dtype=float)  # 1 where a draw holds a column
        self.batches = np.unique(draws.batches, return_inverse=True)[1]
        self.free = data.diagonal > 0
        self.scale = 1 / np.sqrt(np.where(self.free, data.diagonal, np.inf))

    def correlations_with(self, column: int) -> Array:
        links = np.abs(self.gram.part(np.array([column]))[0]) * self.scale * self.scale[column]
        links[column] = 1.0
        return links

    def grow(self, lead: int, links: Array) -> CredibleSet | None:
        """The set that starts from this column, if there is one. `links` are its absolute correlations."""
        near = np.flatnonzero(self.free & (links >= (IDENTICAL if self.inclusion[lead] >= LEVEL else LEAST_PURITY)))
        near = near[np.lexsort([-self.inclusion[near], near != lead])][:MOST_CANDIDATES]
        if self.coverage(near) < LEVEL:
            return None
        among = np.abs(self.gram.square(near)) * self.scale[near] * self.scale[near, None]
        np.fill_diagonal(among, 1.0)
        if not (groups := self._cover(near, among)):
            return None
        for group in groups[::-1]:  # a later member may have made an earlier one needless
            others = [other for other in groups if other is not group]
            if others and self.coverage(near[np.concatenate(others)]) >= LEVEL:
                groups = others
        chosen = np.sort(np.concatenate(groups))
        members = near[chosen][np.argsort(-self.inclusion[near[chosen]], kind="stable")]
        return CredibleSet(members, self.coverage(members), min(float(among[np.ix_(chosen, chosen)].min()), 1.0))

    def coverage(self, members: Array) -> float:
        likeliest = float(self.inclusion[members].max())
        if len(members) == 1:
            return likeliest
        covered = self.held[:, members].sum(axis=1) > 0
        share = float(self.weights @ covered)
        if self.sampled:  # all members but the lead were chosen for their luck in these very draws
            error = np.linalg.norm(np.bincount(self.batches, self.weights * (covered - share)))
            share -= 2 * (1 - 1 / len(members)) * float(error)
        return min(max(share, likeliest), 1.0)

    def _cover(self, near: Array, among: Array) -> list[Array]:
        """Places in `near` that reach the level, in groups of identical columns; or none."""
        held, inclusion = self.held[:, near].T, self.inclusion[near]
        seen = held @ self.weights
        missed, allowed, groups, best = self.weights.copy(), np.ones(len(near), bool), [], 0
        while allowed[best]:
            groups.append(twins := np.flatnonzero(allowed & (among[best] >= IDENTICAL)))
            if self.coverage(near[np.concatenate(groups)]) >= LEVEL:
                return groups
            allowed &= (among[best] >= LEAST_PURITY) & (among[best] < IDENTICAL)
            missed[held[twins].indices] = 0.0
            # The chance that no member is in a draw that holds the column; if none does, as for any other draw.
            alone = np.divide(held @ missed, seen, out=np.full(len(near), missed.sum()), where=seen > 0)
            best = int(np.argmax(np.where(allowed, inclusion * alone, -1.0)))
        return []
