"""Independent bits B_ij with P(B_ij = 1) = G(i/n, j/p)/p, drawn without visiting all n × p cells.

Cells are proposed at a rate that is at least their own, by geometric jumps, and each is kept with the ratio of the two
rates. That is exact in law wherever the ceiling does lie above G. G is only a function that can be called, so the
ceiling comes from a survey, and every proposal tests it again: a value above the ceiling voids the draw, and a value
above p is refused. Nothing is clipped. Only a peak that the survey and n or more random cells all miss goes unseen.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from vireg.errors import InputError
from vireg.model.arrays import Array, Formula

BATCH = 2**19  # proposals held at once
_MARGIN = 1.25
_MAX_PROPOSALS = 10**10  # in a draw whose ceiling had to be raised everywhere


class Survey(NamedTuple):
    ones: float  # expected ones in a row
    pairs: float  # expected ordered pairs of ones in a row
    floor: float  # the lowest ceiling used anywhere


class Exceeded(Exception):
    """A proposal found G above its ceiling. Draw again with the floor given as the argument."""


def intensities(intensity: Formula, rows: Array, columns: Array, p: int, n: int) -> Array:
    """G at these cells, counted from 0, having checked that G/p is a probability there."""
    t, x = (rows + 1) / n, (columns + 1) / p
    values = intensity(t, x)
    if values.size and not (values.min() >= 0 and values.max() <= p):
        worst = np.argmax(np.abs(values - p / 2))
        value, t, x = (np.broadcast_to(array, values.shape).flat[worst] for array in (values, t, x))
        remedy = "Lower the intensity or raise p" if p < value < math.inf else "It must be finite and not negative"
        raise InputError(
            f"the intensity is {value:g} at t = {t:g}, x = {x:g}, so with p = {p} the probability intensity/p is "
            f"{value / p:g}, outside [0, 1]. {remedy}.",
            "intensity",
        )
    return values


@lru_cache(maxsize=256)
def survey(intensity: Formula, p: int, n: int) -> Survey:
    """Check G on a square lattice of cells, and closely along a few rows and a few columns."""
    square, *lines = (
        intensities(intensity, rows[:, None], columns, p, n)
        for rows, columns in (
            (_middles(n, 257), _middles(p, 257)),
            (_spread(n, 5), _spread(p, 2**15)),
            (_spread(n, 2**15), _spread(p, 5)),
        )
    )
    ones = square.mean(axis=1)
    # The highest value seen serves everywhere, unless it is so far above the rest that it would waste most proposals.
    floor = min(_MARGIN * max(values.max() for values in (square, *lines)), 16 * np.median(ones))
    return Survey(float(ones.mean()), float(np.mean(ones**2)), max(float(floor), 1.0))


def draw_rows(intensity: Formula, rows: range, p: int, n: int, floor: float, rng: np.random.Generator) -> Any:
    """These rows of B as a sparse array. Columns whose ceilings lie within a factor of 2 are proposed together."""
    from scipy import sparse

    probe = intensities(intensity, rows.start + _spread(len(rows), 5)[:, None], np.arange(p), p, n)
    probe = np.maximum(probe, floor)
    ceilings = np.minimum(floor * 2 ** np.ceil(np.log2(probe.max(axis=0) / floor)), p)
    if ceilings.mean() > 4 * probe.mean(axis=1).min() and len(rows) * ceilings.mean() > BATCH + 20 * p:
        halves = rows[: len(rows) // 2], rows[len(rows) // 2 :]  # keep a peak in t from raising all rows' ceilings
        return sparse.vstack([draw_rows(intensity, half, p, n, floor, rng) for half in halves], format="csr")
    kept = []
    for ceiling in np.unique(ceilings):
        columns = np.flatnonzero(ceilings == ceiling)
        for cells in _successes(len(rows) * len(columns), ceiling / p, rng):
            row, column = cells // len(columns), columns[cells % len(columns)]
            values = intensities(intensity, rows.start + row, column, p, n)
            if (values > ceiling).any():
                raise _exceeded(float(values.max()), p, n)
            keep = rng.random(len(cells)) * ceiling < values
            kept.append(np.array([row[keep], column[keep]], dtype=np.int32))
    row, column = np.hstack(kept)
    return sparse.csr_array((np.ones(len(row), np.int32), (row, column)), shape=(len(rows), p))


def cooccurrences(bits: Any) -> Any:
    """BᵀB as a sparse array, by a dense product where the rows are so full that it is the quicker."""
    if 16 * bits.nnz < math.prod(bits.shape):
        return bits.T.tocsr() @ bits
    full = bits.toarray().astype(float)
    return type(bits)((full.T @ full).astype(np.int32))


def _exceeded(value: float, p: int, n: int) -> Exception:
    if n * min(2 * value, p) <= _MAX_PROPOSALS:
        return Exceeded(2 * value)
    return InputError(
        f"the intensity has a narrow peak of {value:g}, and finding all of it would mean visiting over "
        f"{_MAX_PROPOSALS:.0e} cells. Make the peak lower and wider, or lower n.",
        "intensity",
    )


def _successes(trials: int, chance: float, rng: np.random.Generator) -> Iterator[Array]:
    """The positions of the successes among independent trials, in batches."""
    last = -1
    while last < trials:
        expected = (trials - last) * chance
        positions = last + np.cumsum(rng.geometric(chance, min(BATCH, int(expected + 4 * math.sqrt(expected)) + 1)))
        last = positions[-1]
        yield positions[positions < trials]


def _spread(size: int, count: int) -> Array:
    """At most `count` evenly spaced indices below `size`, with the first and the last."""
    return np.linspace(0, size - 1, min(size, count)).round().astype(np.int64)


def _middles(size: int, count: int) -> Array:
    """The middle indices of at most `count` equal parts, which stand fairly for the rest."""
    count = min(size, count)
    return (2 * np.arange(count) + 1) * size // (2 * count)
