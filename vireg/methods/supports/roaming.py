"""Chains on the supports and the slab's variance under `prior: sparse`, and the posterior that their draws give."""

import math
from functools import cached_property, partial
from typing import Any, NamedTuple, cast

import numpy as np

from vireg.compiled.roam import STAY, TALLIES, Grid, Records, roam
from vireg.compiled.walk import LARGEST_EXCHANGE, Noise, Tableau
from vireg.methods.resampling import systematic
from vireg.methods.result import Draws
from vireg.methods.supports import sizes
from vireg.methods.supports.chains import Chain, Chains
from vireg.methods.supports.space import WORST_CONDITION, Space, stacked
from vireg.methods.supports.strata import Stratum
from vireg.model.arrays import Array
from vireg.model.problem import Problem
from vireg.model.sparse import EXPLAINED, INCLUSION, Sparse, log_likelihood

REACH = (-14.0, 25.0)  # of log(g·p·v). Below, e is under 1e-6; above, Q is lost in rounding
FEWEST_DRAWS, MOST_DRAWS, DRAWING_WORK = 1000, 4096, 4e9  # the last in multiply-adds


class Model:
    """The weights of (S, g), with g on an even grid in log g.

    The posterior of log g has a variance of at least 2/size, so the trapezoid rule's error is under 1e-4.
    """

    def __init__(self, problem: Problem, space: Space, largest: int, cut: float = math.inf) -> None:
        """It leaves out the inclusions whose log odds are above `cut`."""
        self.space, self.data, self.cut = space, problem.data, cut
        self.prior = cast(Sparse, problem.setting.unknowns).shifted(problem.setting.shifts)
        low, high = np.array(REACH) - math.log(self.prior.total_variance(self.data))
        high = min(high, math.log(WORST_CONDITION / self.data.diagonal.max()))
        self.step = min(0.5, math.sqrt(3.5 / min(largest, problem.p)))
        self.log_g = np.arange(low, high, self.step)
        self.ridges, self.noise = np.exp(-self.log_g), Noise(problem.n / 2, self.data.yty)
        # A kernel goes on to the next power of two before it stops.
        reached = min(problem.p, (1 << largest.bit_length()) + LARGEST_EXCHANGE)
        self.sizes = self.prior.sizes(self.data, self.log_g, np.arange(reached + 1), cut)

    def log_likelihoods(self, values: Array, xty: Array, ridges: Array) -> Array:
        """For each ridge, along a new last axis, from the eigenvalues of X_SᵀX_S and X_Sᵀy in their basis."""
        shifted = np.maximum(values, 0)[..., None, :] + ridges[:, None]
        q = np.maximum(self.data.yty - np.vecdot(1 / shifted, xty[..., None, :] ** 2), 1e-15 * self.data.yty)
        return log_likelihood(self.data.n, q, np.log(shifted / ridges[:, None]).sum(-1))

    def log_weights(self, members: Array) -> Array:
        """Of each support, at each node."""
        found = np.tile(self.log_likelihoods(np.empty(0), np.empty(0), self.ridges), (len(members), 1))
        for places, _, square, xty in self.space.conditionals(members, 0.0):
            values, vectors = np.linalg.eigh(square)
            found[places] = self.log_likelihoods(values, np.vecdot(vectors.mT, xty[:, None]), self.ridges)
        found += self.prior.log_odds(members)
        return found + self.sizes.log_prior.T[(members >= 0).sum(1)] + math.log(self.step)


class Sample(NamedTuple):
    """`Records` of all chains. `flows` has a plane for each."""

    members: Array
    means: Array
    variances: Array
    nodes: Array
    fits: Array
    chains: Array
    flows: Array

    @property
    def sizes(self) -> Array:
        return (self.members >= 0).sum(1)

    def joined(self, other: "Sample") -> "Sample":
        return _gathered([self, other], np.append(self.chains, other.chains), self.flows + other.flows)

    def every(self, count: int) -> "Sample":
        return Sample._make([*(values[::count] for values in self[:-1]), self.flows])


def sample(model: Model, chains: Chains, count: int, spacing: int) -> Sample:
    """`count` draws from each chain."""
    grid = Grid(model.ridges, np.pad(model.sizes.log_prior, ((0, 0), (0, 1))))
    flows = np.zeros((len(chains.each), grid.by_size.shape[1], TALLIES))
    records = [_records(count, 0, own) for own in flows]

    def stretch(index: int, chain: Chain, state: Tableau) -> int:
        room, old = chain.room // 2, records[index]
        if room > old.members.shape[1]:
            records[index] = _records(count, room, old.flows)
            for new, kept in zip(records[index][:-1], old[:-1], strict=True):
                new[..., : kept.shape[-1]] = kept
        given: tuple[Any, ...] = model.space.columns, state, model.noise, grid, chains.moves, chain.stream
        done, chain.node = roam(*given, chain.node, chain.done, spacing, records[index])
        return done

    chains.advance(count * spacing, stretch)
    return _gathered(records, np.repeat(np.arange(len(records)), count), flows)


def _records(count: int, room: int, flows: Array) -> Records:
    means, variances = np.zeros((2, count, room))
    return Records(np.full((count, room), -1), means, variances, np.zeros(count, int), np.zeros(count), flows)


def _gathered(parts: list[Any], chains: Array, flows: Array) -> Sample:
    widest = max(int((part.members >= 0).sum(1).max()) for part in parts)
    members, means, variances = (
        stacked([part[field][:, :widest] for part in parts], fill) for field, fill in enumerate((-1, 0.0, 0.0))
    )
    nodes, fits = np.concatenate([part.nodes for part in parts]), np.concatenate([part.fits for part in parts])
    return Sample(members, means, variances, nodes, fits, chains, flows)


class Posterior:
    """The draws, weighted by size. A leading axis runs over all the chains, and then all but each one in turn."""

    def __init__(self, model: Model, drawn: Sample) -> None:
        self.model, self.drawn, self.sizes = model, drawn, drawn.sizes
        flows = drawn.flows[:, : 1 + np.flatnonzero(drawn.flows[..., STAY].any(0))[-1]]
        # Rounding may leave a trace of a chain that is taken out, but not in the counts, which are whole numbers.
        self.log_laws = sizes.log_laws(np.maximum(flows.sum(0) - [0 * flows[0], *flows], 0))

    @cached_property
    def weights(self) -> Array:
        return self.reweighted(slice(None))

    def reweighted(self, some: Array | slice) -> Array:
        """The weights that these draws would have if they were the only ones."""
        sizes, kept = self.sizes[some], self.drawn.chains[some] != np.arange(-1, len(self.drawn.flows))[:, None]
        counts = np.array([np.bincount(sizes[own], minlength=self.log_laws.shape[1]) for own in kept])
        weights = (np.exp(self.log_laws) / np.maximum(counts, 1))[:, sizes] * kept
        return weights / (weights.sum(1, keepdims=True) + 1e-300)

    @cached_property
    def sigma2(self) -> Array:
        """Its mean, given each draw."""
        return (self.model.data.yty - self.drawn.fits) / (self.model.data.n - 2)

    def hyperparameters(self) -> dict[str, Array]:
        """Their means."""
        table, places = self.model.sizes, (self.drawn.nodes, self.sizes)
        given = {"sigma2": self.sigma2, INCLUSION: table.inclusion[places], EXPLAINED: table.explained[places]}
        return {name: self.weights @ values for name, values in given.items()}

    @cached_property
    def moments(self) -> Array:
        """Three rows: P(β ≠ 0), E β and E β²."""
        from scipy.sparse import csr_array

        drawn, held = self.drawn, self.drawn.members >= 0
        places, shape = (drawn.members[held], np.append(0, np.cumsum(self.sizes))), (len(held), self.model.space.p)
        terms = 1.0 * held, drawn.means, drawn.means**2 + drawn.variances * self.sigma2[:, None]
        return np.stack([self.weights @ csr_array((term[held], *places), shape) for term in terms], axis=1)

    def log_ratios_at_cut(self) -> Array:
        """The log of the evidence given the inclusion at the cut, over this part's mass."""
        model, nodes = self.model, self.drawn.nodes
        at_cut = model.prior.log_prior_at(model.data, model.cut, self.sizes, model.log_g[nodes])
        return np.log(self.weights @ np.exp(at_cut - model.sizes.log_prior[nodes, self.sizes]) + 1e-300)

    def stratum(self, log_mass: Array, rng: np.random.Generator) -> Stratum:
        return Stratum(log_mass, self.moments, self.hyperparameters(), partial(self.draws, rng))

    def draws(self, rng: np.random.Generator, share: float) -> Draws:
        model, drawn, data = self.model, self.drawn, self.model.data
        count = int(np.clip(DRAWING_WORK / (self.weights[0] @ (self.sizes + 1.0) ** 3), FEWEST_DRAWS, MOST_DRAWS))
        chosen = rng.permutation(systematic(self.weights[0], count := math.ceil(share * count + 1e-9), rng))
        sigma2, nodes = (data.yty - drawn.fits[chosen]) / rng.chisquare(data.n, count), drawn.nodes[chosen]
        states = model.space.coefficients(drawn.members[chosen], model.ridges[nodes], rng, np.sqrt(sigma2))
        unknowns = {"sigma2": sigma2} | model.prior.draw(data, rng, self.sizes[chosen], model.log_g[nodes])
        return Draws(states, np.full(count, 1 / count), drawn.chains[chosen], unknowns)
