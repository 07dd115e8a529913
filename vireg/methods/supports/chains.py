"""Independent Markov chains on supports, which may be run on from where they stopped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vireg.compiled.lanes import WIDTH
from vireg.compiled.walk import FIRST, LARGEST_EXCHANGE, PASSES, SIZE, Tableau
from vireg.compiled.wander import Paths, wander
from vireg.methods.supports.space import Space, new_stream, stacked
from vireg.model.arrays import Array

STEP_NS, COLUMN_NS = 250, 0.9  # a step's time: its own, and for each column
PASS_NS, ENTRY_NS = 5, 0.17  # and that of a pass over a row of the table


class TooLarge(Exception):
    """A chain reached a support larger than the route can afford."""


@dataclass(eq=False)
class Chain:
    members: Array
    stream: Array
    node: int = 0  # of the slab's variance, where that is unknown
    done: int = 0  # steps of the current stretch

    @property
    def room(self) -> int:
        """For members. The kernels stop when half of it is taken."""
        return 2 * max(2 * LARGEST_EXCHANGE, 1 << len(self.members).bit_length())


class Walked(NamedTuple):
    """`Paths` of all chains, with −1 after each one's members."""

    members: Array
    log_w: Array
    log_parents: Array
    log_growths: Array  # of the first 0, 1, … members; `Tree.traced` fills them in
    chains: Array

    def joined(self, other: "Walked") -> "Walked":
        pairs = zip(self[:-1], other[:-1], (-1, 0.0, 0.0, 0.0), strict=True)
        rows = [stacked([mine, theirs], fill) for mine, theirs, fill in pairs]
        return Walked._make([*rows, np.append(self.chains, other.chains)])


class Chains:
    def __init__(self, space: Space, moves: Array, largest: int) -> None:
        self.space, self.moves, self.largest = space, moves, largest
        self.each: list[Chain] = []
        self._spare: list[Tableau] = []

    def spacing(self, size: float) -> int:
        """Steps between draws: enough to set each member aside, and to try each move, about once."""
        steps = 2 * size + 4 if self.space.whole else size + 2  # there, most steps cost a row of J
        return int(max(steps, 1.5 * len(self.moves)))

    def start(self, supports: Sequence[Array], rng: np.random.Generator) -> None:
        self.each += [Chain(members[members >= 0].astype(int), new_stream(rng)) for members in supports]

    def advance(self, steps: int, stretch: Callable[[int, Chain, Tableau], int]) -> None:
        """Take each chain this many steps on. `stretch` runs one while it can, and returns its steps so far."""

        def resume(index: int) -> float:
            chain = self.each[index]
            state, begun = self._tableau(chain), chain.done
            chain.done = stretch(index, chain, state)
            chain.members = state.members[: int(state.numbers[SIZE])].copy()
            work = (chain.done - begun) * (STEP_NS + self.space.width * COLUMN_NS)
            work += state.numbers[PASSES] * (PASS_NS + self.space.width * ENTRY_NS)
            self._spare.append(state)
            return work

        for chain in self.each:
            chain.done = 0
        while waiting := [index for index, chain in enumerate(self.each) if chain.done < steps]:
            if max(len(chain.members) for chain in self.each) > self.largest:
                raise TooLarge
            self.space.form(np.concatenate([self.moves[..., FIRST:].ravel(), *(self.each[i].members for i in waiting)]))
            self.space.work += sum(self.space.map(resume, waiting))

    def walk(self, count: int, spacing: int, ridge: float) -> Walked:
        """`count` supports from each chain, `spacing` steps apart, and the first where it now stands."""
        records = [_paths(count, 0) for _ in self.each]
        flat = np.zeros(self.space.p + 2)

        def stretch(index: int, chain: Chain, state: Tableau) -> int:
            room, old = chain.room // 2, records[index]
            if room > old.members.shape[1]:
                records[index] = _paths(count, room)
                for new, kept in zip(records[index], old, strict=True):
                    new[..., : kept.shape[-1]] = kept
            given: tuple[Any, ...] = self.space.columns, state, ridge, flat, self.moves, chain.stream
            return wander(*given, chain.done, spacing, records[index], np.empty((room + 2, room)))

        self.advance(count * spacing, stretch)
        widest = max(int(paths.sizes.max()) for paths in records)
        members, log_w, log_parents = (
            stacked([paths[field][:, :widest] for paths in records], fill) for field, fill in enumerate((-1, 0.0, 0.0))
        )
        return Walked(members, log_w, log_parents, np.zeros(members.shape), np.repeat(np.arange(len(records)), count))

    def _tableau(self, chain: Chain) -> Tableau:
        """A spare one if that has the chain's own room, which decides where the kernel stops."""
        try:
            state = self._spare.pop()
        except IndexError:
            state = None
        if state is None or len(state.members) != chain.room:
            rows = np.zeros((5, self.space.width + WIDTH))
            s, r, log_odds, pivot = rows[:4, :-WIDTH]
            table = np.zeros((chain.room, self.space.width))
            state = Tableau(table, np.zeros(chain.room, int), s, r, log_odds, pivot, rows[4], np.zeros(PASSES + 1))
        state.members[: len(chain.members)], state.numbers[SIZE] = chain.members, len(chain.members)
        state.numbers[PASSES] = 0
        return state


def _paths(count: int, room: int) -> Paths:
    return Paths(np.full((count, room), -1), np.zeros((count, room)), np.zeros((count, room)), np.zeros(count, int))


def frequencies(members: Array, chains: Array, p: int) -> Array:
    """How often each chain held each column."""
    counts = np.bincount(chains)
    places = (chains[:, None] * p + members)[members >= 0]
    return np.bincount(places, minlength=len(counts) * p).reshape(-1, p) / counts[:, None]


def are_stuck(held: Array, fewest: float) -> bool:
    """Whether, for some column, a chain's whole run is worth fewer than so many independent draws."""
    mean = held.mean(0)
    return bool(np.any(held.var(0) > mean * (1 - mean) / fewest + 1e-12))
