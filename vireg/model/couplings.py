"""Symmetric matrices with a zero diagonal, such as C, each stored in the way that makes its products cheap."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from vireg.compiled import BLOCK
from vireg.model.arrays import Array

LARGEST_DENSE = 12_000  # the largest p at which a p × p matrix (1.2 GB) is formed from a cheaper coupling
SKETCH = 128  # dimensions in which to compare longer columns, which blurs a correlation by 0.09 at most


class Rows(NamedTuple):
    """For coordinate ascent: (Cu)_i = factor · left_i·(rightᵀu, or u if right is empty) − own_i u_i + a sparse row."""

    left: Array
    right: Array
    factor: float
    own: Array
    starts: Array
    columns: Array
    values: Array


class Blocks(NamedTuple):
    """For a sampler's sweep. Entries between blocks are in `panels` or in left·rightᵀ; the rest are sparse rows."""

    panels: Array  # for each block in turn, its rows left of the block and then right of it
    left: Array
    right: Array
    starts: Array
    columns: Array  # ascending in each row
    values: Array


class Coupling(ABC):
    p: int
    cost: float  # multiply-adds in one product, counted at the speed of a dense one
    forming = 0.0  # and in working out every entry

    @abstractmethod
    def __matmul__(self, v: Array) -> Array:
        """The product with a vector or a p × k array."""

    @abstractmethod
    def scaled(self, factor: float) -> "Coupling": ...

    @abstractmethod
    def rows(self) -> Rows: ...

    @abstractmethod
    def blocks(self, dtype: Any) -> Blocks: ...

    @abstractmethod
    def part(self, rows: Any) -> Array:
        """These rows (a slice or an index array), dense."""

    @abstractmethod
    def square(self, index: Array) -> Array:
        """The entries among the coordinates along the last axis of `index`, as a new array."""

    def closest(self, scale: Array, count: int) -> tuple[Array, Array]:
        """The columns and values of the `count` largest entries in each row of diag(scale) C diag(scale), in order."""
        found = [_largest(strip * scale * scale[rows, None], count) for rows, strip in self.strips()]
        return _or_itself(*map(np.vstack, zip(*found, strict=True)))

    def dense(self) -> Array:
        """Not to be written to."""
        return self.part(slice(None))

    def compact(self) -> "Coupling":
        """The form to use when many products are to come."""
        return self

    def strips(self) -> Iterator[tuple[slice, Array]]:
        height = max(2**18 // self.p, BLOCK)
        return ((rows, self.part(rows)) for rows in (slice(a, a + height) for a in range(0, self.p, height)))

    def powers(self, power: int, v: Array) -> Array:
        """Σ_j |C_ij|^power v_j."""
        return np.concatenate([np.abs(strip) ** power @ v for _, strip in self.strips()])


class Dense(Coupling):
    def __init__(self, matrix: Array) -> None:
        self.matrix, self.p, self.cost = np.ascontiguousarray(matrix, float), len(matrix), matrix.size

    def __matmul__(self, v: Array) -> Array:
        return self.matrix @ v

    def scaled(self, factor: float) -> Coupling:
        return Dense(factor * self.matrix)

    def part(self, rows: Any) -> Array:
        return self.matrix[rows]

    def square(self, index: Array) -> Array:
        if index.ndim == 1:
            return self.matrix.take(index, 0).take(index, 1)
        return self.matrix[index[..., None], index[..., None, :]]

    def rows(self) -> Rows:
        return Rows(self.matrix, _empty(float), 1.0, np.zeros(self.p), *_no_entries(self.p))

    def blocks(self, dtype: Any) -> Blocks:
        strips = [(a, self.matrix[a : a + BLOCK]) for a in range(0, self.p, BLOCK)]
        sides = [side.astype(dtype).ravel() for a, strip in strips for side in (strip[:, :a], strip[:, a + BLOCK :])]
        inner = _block_rows([strip[:, a : a + BLOCK] for a, strip in strips], dtype)
        return Blocks(np.concatenate(sides), _empty(dtype), _empty(dtype), *inner)


class Sparse(Coupling):
    def __init__(self, matrix: Any) -> None:
        """From a SciPy sparse array."""
        self.matrix, self.p, self.cost = matrix.tocsr(), matrix.shape[0], 8 * matrix.nnz
        self.matrix.sum_duplicates()  # which also sorts the columns

    def __matmul__(self, v: Array) -> Array:
        return self.matrix @ v

    def scaled(self, factor: float) -> Coupling:
        return self._with(factor * self.matrix.data)

    def _with(self, values: Array) -> "Sparse":
        return Sparse(type(self.matrix)((values, self.matrix.indices, self.matrix.indptr), self.matrix.shape))

    def part(self, rows: Any) -> Array:
        return self.matrix[rows].toarray()

    def square(self, index: Array) -> Array:
        if index.ndim == 1:
            return self.matrix[index][:, index].toarray()
        rows, columns = np.broadcast_arrays(index[..., None], index[..., None, :])
        return np.asarray(self.matrix[rows.ravel(), columns.ravel()] if index.size else ()).reshape(rows.shape)

    def closest(self, scale: Array, count: int) -> tuple[Array, Array]:
        starts, columns, values = self._entries(float)
        rows = np.repeat(np.arange(self.p), np.diff(starts))
        values = values * scale[rows] * scale[columns]
        order = np.argsort(rows - np.abs(values) / 2, kind="stable")  # within each row, since they are correlations
        places = starts[:-1, None] + np.arange(count)
        chosen = np.append(order, -1)[np.where(places < starts[1:, None], places, -1)]
        return _or_itself(np.append(columns, 0)[chosen], np.append(values, 0.0)[chosen])

    def powers(self, power: int, v: Array) -> Array:
        return self._with(np.abs(self.matrix.data) ** power) @ v

    def _entries(self, dtype: Any) -> tuple[Array, Array, Array]:
        m = self.matrix
        return m.indptr.astype(np.int64), m.indices.astype(np.int32, copy=False), m.data.astype(dtype, copy=False)

    def rows(self) -> Rows:
        return Rows(_empty(float), _empty(float), 1.0, np.zeros(self.p), *self._entries(float))

    def blocks(self, dtype: Any) -> Blocks:
        return Blocks(np.empty(0, dtype), _empty(dtype), _empty(dtype), *self._entries(dtype))


class LowRank(Coupling):
    """factor · left · rightᵀ, less its diagonal."""

    def __init__(self, left: Array, right: Array, factor: float, diagonal: Array | None = None) -> None:
        self.left, self.right, self.factor = left, right, factor
        self.diagonal = np.einsum("ik,ik->i", left, right) if diagonal is None else diagonal  # of left · rightᵀ
        self.p, self.cost, self.forming = len(left), 4 * left.size, len(left) * left.size

    def __matmul__(self, v: Array) -> Array:
        return self.factor * (self.left @ (self.right.T @ v) - (self.diagonal * v.T).T)

    def scaled(self, factor: float) -> Coupling:
        return LowRank(self.left, self.right, factor * self.factor, self.diagonal)

    def part(self, rows: Any) -> Array:
        strip = self.left[rows] @ self.right.T
        strip *= self.factor
        strip[np.arange(len(strip)), np.arange(self.p)[rows]] = 0.0
        return strip

    def square(self, index: Array) -> Array:
        if (
            index.ndim > 1 and index.size * self.left.shape[1] > 2**20 and len(index) > 1
        ):  # in pieces that fit the cache
            return np.concatenate([self.square(half) for half in np.array_split(index, 2)])
        entries = self.left[index] @ self.right[index].swapaxes(-1, -2)
        return np.where(index[..., None] == index[..., None, :], 0.0, self.factor * entries)

    def closest(self, scale: Array, count: int) -> tuple[Array, Array]:
        """If the rows are many and long, the candidates come from a random projection of them."""
        if self.p <= LARGEST_DENSE:
            return super().closest(scale, count)
        sketch = self.left
        if sketch.shape[1] > SKETCH:
            sketch = sketch @ np.random.default_rng(0).standard_normal((sketch.shape[1], SKETCH))
        sketch = (sketch / (np.linalg.norm(sketch, axis=1, keepdims=True) + 1e-300)).astype(np.float32)
        found = []
        for rows in np.array_split(np.arange(self.p), self.p // BLOCK):
            cosines = sketch[rows] @ sketch.T
            cosines[np.arange(len(rows)), rows] = 0.0
            columns = _largest(cosines, 2 * count)[0]
            entries = np.vecdot(self.right[columns], self.left[rows, None]) * (columns != rows[:, None])
            places, values = _largest(self.factor * entries * scale[columns] * scale[rows, None], count)
            found.append((np.take_along_axis(columns, places, 1), values))
        return _or_itself(*map(np.vstack, zip(*found, strict=True)))

    def powers(self, power: int, v: Array) -> Array:
        if power != 2 or 2 * self.left.shape[1] > self.p:
            return super().powers(power, v)
        parts = [slice(a, a + 16 * BLOCK) for a in range(0, self.p, 16 * BLOCK)]  # so that no factor is copied whole
        core = sum((self.right[part].T * v[part]) @ self.right[part] for part in parts)
        whole = np.concatenate([np.vecdot(self.left[part] @ core, self.left[part]) for part in parts])
        return self.factor**2 * np.maximum(whole - self.diagonal**2 * v, 0)

    @cached_property
    def _formed(self) -> Dense:
        return Dense(self.part(slice(None)))

    def dense(self) -> Array:
        return self._formed.matrix

    def compact(self) -> Coupling:
        return self._formed if self.p**2 <= self.cost and self.p <= LARGEST_DENSE else self

    def rows(self) -> Rows:
        return Rows(self.left, self.right, self.factor, self.factor * self.diagonal, *_no_entries(self.p))

    def blocks(self, dtype: Any) -> Blocks:
        return Blocks(
            np.empty(0, dtype), (self.factor * self.left).astype(dtype), self.right.astype(dtype), *self._inner(dtype)
        )

    def _inner(self, dtype: Any) -> tuple[Array, Array, Array]:
        parts = [slice(a, a + BLOCK) for a in range(0, self.p, BLOCK)]
        return _block_rows([self.factor * self.left[part] @ self.right[part].T for part in parts], dtype)


class Factored(LowRank):
    """XᵀX, left unformed."""

    def __init__(self, x: Array) -> None:
        columns = np.require(x.T, float, ["C_CONTIGUOUS", "WRITEABLE"])
        super().__init__(columns, columns, 1.0)


class Anova(LowRank):
    """`strength` between the two halves of the coordinates, and 0 within each."""

    def __init__(self, p: int, strength: float) -> None:
        halves = np.repeat(np.eye(2), p // 2, axis=0)
        super().__init__(halves, 1 - halves, strength)
        self.strength, self.forming = strength, 0.0

    def scaled(self, factor: float) -> Coupling:
        return Anova(self.p, factor * self.strength)

    def compact(self) -> Coupling:
        return self

    def closest(self, scale: Array, count: int) -> tuple[Array, Array]:
        """Every entry is as large as any other, so each column takes those that follow its own in the other half."""
        own, half = np.arange(self.p)[:, None], self.p // 2
        columns = (own + np.arange(min(count, half))) % half + half * (own < half)
        return columns, self.strength * scale[own] * scale[columns]

    def powers(self, power: int, v: Array) -> Array:
        return abs(self.strength) ** power * (self.left @ (self.right.T @ v))


def _largest(strip: Array, count: int) -> tuple[Array, Array]:
    """The places and values of each row's largest entries in size, in order."""
    sizes = np.abs(strip)
    places = np.argpartition(sizes, -max(count, 1), axis=1)[:, sizes.shape[1] - count :]
    places.sort(axis=1)  # so that ties go the same way everywhere
    order = np.argsort(-np.take_along_axis(sizes, places, 1).round(9), axis=1, kind="stable")
    places = np.take_along_axis(places, order, 1)
    return places, np.take_along_axis(strip, places, 1)


def _or_itself(columns: Array, values: Array) -> tuple[Array, Array]:
    return np.where(values == 0, np.arange(len(columns))[:, None], columns), values


def _empty(dtype: Any) -> Array:
    return np.empty((0, 0), dtype)


def _no_entries(p: int) -> tuple[Array, Array, Array]:
    return np.zeros(p + 1, np.int64), np.empty(0, np.int32), np.empty(0)


def _block_rows(squares: list[Array], dtype: Any) -> tuple[Array, Array, Array]:
    """The sparse rows of a block-diagonal matrix, less its diagonal."""
    counts, columns, values = [np.zeros(1, np.int64)], [], []
    for index, square in enumerate(squares):
        kept = square != 0
        np.fill_diagonal(kept, False)
        counts.append(kept.sum(1))
        columns.append(kept.nonzero()[1].astype(np.int32) + index * BLOCK)
        values.append(square[kept].astype(dtype))
    return np.cumsum(np.concatenate(counts)), np.concatenate(columns), np.concatenate(values)
