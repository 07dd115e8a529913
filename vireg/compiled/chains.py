"""Which chains a call runs, their random numbers, and resampling among them.

Chains come in groups. Within a group the uniform numbers of a step are a shifted lattice, folded at ½; each chain on
its own still sees independent uniforms, so weights stay unbiased, and groups are independent of each other.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from vireg.compiled import inlined, routine
from vireg.compiled.lanes import WIDTH, Values, floor, load, store, total
from vireg.compiled.special import exp

LANE = np.arange(float(WIDTH))
Table = Any


class Chains(NamedTuple):
    key: Any  # uint64: names the random stream
    first: int  # the index of the first chain in that stream
    group: int  # chains a group: a power of two, 32 or more
    steps: Table  # the lattice's increments, a power of two of them, taken in turn
    rough: bool  # whether c may be computed in single precision
    # For each coordinate NaN, unless a stage ends with it: then the most that a log weight may gain in that stage.
    # Chains are resampled between stages.
    caps: Table
    stop: Table  # set its one element to end the call early


@inlined
def random(key: Any, step: int, index: int) -> float:
    """A uniform number for each step and index, by SplitMix64's mixing function."""
    z = key + np.uint64(step) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(index) * np.uint64(0xD1B54A32D192ED03)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@inlined
def uniforms(chains: Chains, step: int, s: int) -> Values:
    place = (chains.first + s) & (chains.group - 1)
    shift = random(chains.key, step, chains.first + s - place)
    x = (load(LANE, 0) + place) * chains.steps[step & (chains.steps.size - 1)] + shift
    return abs(2 * (x - floor(x)) - 1)


@routine
def choose(log_w: Table, chains: Chains, step: int, weights: Table, parents: Table) -> bool:
    """Systematic resampling in each group whose effective size is under half. Returns whether any was resampled."""
    size, changed = min(chains.group, log_w.size), False
    for first in range(0, log_w.size, size):
        top, mass, square = log_w[first], 0.0, 0.0
        for s in range(first, first + size):
            top, parents[s] = max(top, log_w[s]), s
        for s in range(first, first + size, WIDTH):
            w = exp(load(log_w, s) - top)
            store(weights, s, w)
            mass, square = mass + total(w), square + total(w * w)
        if mass * mass < size / 2 * square:
            changed, parent, level = True, first, top + math.log(mass / size)
            ahead = weights[first] - random(~chains.key, step, chains.first + first) * mass / size
            for s in range(first, first + size):
                while ahead <= 0 and parent < first + size - 1:
                    parent += 1
                    ahead += weights[parent]
                parents[s], log_w[s], ahead = parent, level, ahead - mass / size
    return changed


@routine
def inherit(state: Table, rows: int, parents: Table, spare: Table) -> None:
    for i in range(rows):
        for s in range(parents.size):
            spare[s] = state[i, parents[s]]
        for s in range(parents.size):
            state[i, s] = spare[s]
