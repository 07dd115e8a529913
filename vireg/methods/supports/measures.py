"""What the beam's passes and the chains' draws give together: log Σ w with its error, the moments, and joint draws.

Fold i has the i-th chain, and every FOLDS-th pass from the i-th, so the folds are independent.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from vireg.methods.result import Draws
from vireg.methods.supports.chains import Walked, are_stuck, frequencies
from vireg.methods.supports.passes import Weighted
from vireg.methods.supports.space import rounded, stacked
from vireg.methods.supports.tree import Tree
from vireg.model.arrays import Array

FOLDS = 24
DRAWS = 4096
RULE_OF_THREE = 3  # events of which so many are expected are all absent one time in twenty
WIDENING = 4  # over the count of terms, added to a variance so that ± 1.96 se is Student's 95% interval
FAINT = 1e-12  # the share of the mass under which a known support adds nothing to the moments


@dataclass
class Passes:
    """Independent passes at one width."""

    width: float
    moments: Array  # their sums, by fold
    totals: list[float] = field(default_factory=list)
    drawn: list[Weighted] = field(default_factory=list)  # from the first pass of each fold
    worst: list[Weighted] = field(default_factory=list)
    work: float = 0.0


class Measure:
    def __init__(self, tree: Tree, passes: Passes, audit: Walked) -> None:
        self.tree, self.passes, self.audit = tree, passes, audit
        self.known = np.exp(tree.known.supports.log_weights - tree.log_total)
        self.totals = self.known.sum() + np.array(passes.totals)  # each pass's estimate, over the pilot's
        self.shares, self.peaks = tree.sees(audit, passes.width)
        self.seen = max(float(self.shares.mean()), 1e-100)
        self.value = tree.log_total + math.log(self.totals.mean() / self.seen)
        self.variances = np.array([self._beam_variance(), self._chain_variance()])
        self.se = math.sqrt(self.variances.sum())

    def _beam_variance(self) -> float:
        """From the passes' scatter; or from the large families that the chains show, which the passes may all lack."""
        count, order = len(self.totals), np.argsort(-self.peaks)
        scatter = np.var(self.totals / self.totals.mean(), ddof=1) / count * (1 + WIDENING / count)
        masses, lumps = np.cumsum(self.shares[order]) / (self.seen * len(order)), self.peaks[order] / count
        return float(max(scatter, np.max(np.minimum(masses * lumps, RULE_OF_THREE * lumps**2))))

    def _chain_variance(self) -> float:
        """From the chains' scatter, and for a mode that none of their draws shows."""
        audit = self.audit
        by_chain = np.bincount(audit.chains, self.shares) / np.bincount(audit.chains)
        if are_stuck(frequencies(audit.members, audit.chains, self.tree.space.p), 2):
            scatter = np.max((by_chain - self.seen) ** 2)  # any one of them may be in the mode that matters
        else:
            scatter = by_chain.var(ddof=1) / FOLDS * (1 + WIDENING / FOLDS)
        return float(scatter + (RULE_OF_THREE / len(self.shares)) ** 2) / self.seen**2

    @cached_property
    def _missed(self) -> list[tuple[Array, Array]]:
        """For each chain, supports and their shares of the posterior that the cap cut off."""
        some = slice(None, None, 1 + len(self.shares) // (4 * DRAWS))
        members, chains = self.audit.members[some], self.audit.chains[some]
        shares = (1 - self.shares[some]) / np.bincount(chains)[chains]
        places = [np.flatnonzero((chains == fold) & (shares > 0)) for fold in range(FOLDS)]
        return [(members[own], shares[own]) for own in places]

    def moments(self) -> Array:
        """Each fold's estimate. The ratio is linearised about the whole, so that the folds' mean is the whole's."""
        space, ridge, heavy = self.tree.space, self.tree.ridge, self.known > FAINT * self.totals.mean()
        sums = space.moments(self.tree.known.supports.members[heavy], self.known[heavy], ridge)
        sums = sums + self.passes.moments * (FOLDS / len(self.totals))
        totals, seen = self.totals.reshape(-1, FOLDS).mean(0), np.array([1 - own.sum() for _, own in self._missed])
        centre = sums.mean(0) / totals.mean()
        departures = (sums - np.multiply.outer(totals, centre)) * (seen.mean() / totals.mean())
        rest = [space.moments(members, shares, ridge) for members, shares in self._missed]
        return np.multiply.outer(seen, centre) + departures + rest

    def draws(self, rng: np.random.Generator) -> Draws:
        tree, chosen, masses = self.tree, [], []
        scale = (1 - np.mean([shares.sum() for _, shares in self._missed])) / self.totals.mean()
        for drawn, missed in zip(self.passes.drawn, self._missed, strict=True):
            known = tree.known.supports.members, scale * self.known
            pools = known, (drawn.members, scale * np.exp(drawn.log_weights - tree.log_total)), missed
            masses.append(sum(weights.sum() for _, weights in pools))
            chosen.append(
                stacked(pool[rounded(weights * (DRAWS / FOLDS / masses[-1]), rng)] for pool, weights in pools)
            )
        batches = np.repeat(np.arange(FOLDS), [len(each) for each in chosen])
        weights = (np.array(masses) / np.bincount(batches))[batches]
        return Draws(tree.space.coefficients(stacked(chosen), tree.ridge, rng), weights / weights.sum(), batches)
