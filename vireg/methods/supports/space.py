"""The regression as a weight on each support, with only those rows of J formed that the routes visit."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from vireg import progress
from vireg.compiled.lanes import WIDTH
from vireg.compiled.supports import NEVER, Columns
from vireg.model.arrays import Array
from vireg.model.couplings import Coupling, Dense
from vireg.model.priors import Prior

T = TypeVar("T")

LARGEST_FORMED = 4096  # up to this p, forming all of J costs less than waiting for its rows one batch at a time
KEPT_NUMBERS = 10**8  # in the rows that are kept otherwise: 800 MB
ROW_NS = 0.012  # nanoseconds for each unit of a coupling's `cost`, when rows are formed in a batch
FEWEST_ROWS = 24  # a smaller batch takes as long, since it waits for memory
WORST_CONDITION = 1e10  # of P; beyond it rounding moves a log weight by more than 1e-6
LEAST_LOG_ODDS = -1e100  # of a column that the prior rules out; it must stay above NEVER


class Slab(NamedTuple):
    """A prior with a spike at 0 and a centred normal slab."""

    log_spike: float
    log_odds: float
    ridge: float  # the slab's precision

    @classmethod
    def of(cls, prior: Any) -> "Slab | None":
        if not isinstance(prior, Prior) or prior.values != (0.0,) or len(prior.pieces) != 1 or prior.curves:
            return None
        (piece,), (log_spike,) = prior.pieces, prior.log_weights
        if piece.slope or piece.low > -math.inf or piece.high < math.inf:
            return None
        return cls(log_spike, piece.log_mass - log_spike, piece.curvature)


class Space:
    """What the kernels read, and a count of the work done on it, in estimated nanoseconds."""

    def __init__(self, coupling: Coupling, diagonal: Array, field: Array, log_odds: Array, threads: int) -> None:
        self.coupling, self.p, self.work = coupling, coupling.p, 0.0
        self.width = -(-self.p // WIDTH) * WIDTH
        self.whole = isinstance(coupling, Dense) or self.p <= LARGEST_FORMED
        self.threads = threads if self.whole else 1  # the order of the batches must not depend on the threads
        if self.whole:
            rows, slots = coupling.dense(), np.arange(self.p)
        else:
            rows, slots = np.empty((max(KEPT_NUMBERS // self.p, 1024), self.p)), np.full(self.p, -1)
        self.capacity = len(rows)
        self._owners, self._last_used, self._clock = np.full(len(rows), -1), np.zeros(len(rows), int), 0
        spare = (0, self.width - self.p)
        odds = np.pad(np.maximum(log_odds, LEAST_LOG_ODDS), spare, constant_values=NEVER)
        self.columns = Columns(rows, slots, np.pad(diagonal, spare), np.pad(field, spare), odds)
        self.keys = np.random.default_rng(0).integers(2**63, size=self.p + 1)
        self.keys[-1] = 0  # for the −1 that pads a row of members

    def form(self, members: Array) -> None:
        """Have these columns' rows at hand, in the places of those that have gone unused for longest."""
        if self.whole:
            return
        wanted, slots = np.unique(members[members >= 0]), self.columns.slots
        self._clock += 1
        self._last_used[slots[wanted][slots[wanted] >= 0]] = self._clock
        missing = wanted[slots[wanted] < 0]
        places = np.argsort(self._last_used, kind="stable")[: len(missing)]
        slots[self._owners[places][self._owners[places] >= 0]] = -1
        slots[missing], self._owners[places], self._last_used[places] = places, missing, self._clock
        for first in range(0, len(missing), 128):
            part = slice(first, first + 128)
            self.columns.rows[places[part]] = self.coupling.part(missing[part])
            self.work += ROW_NS * self.coupling.cost * max(len(missing[part]), FEWEST_ROWS)

    def release(self) -> None:
        """Give back the memory of the rows that were formed on demand."""
        if not self.whole:
            self.columns = self.columns._replace(rows=np.empty_like(self.columns.rows))
            self.columns.slots[:], self._owners[:], self._last_used[:] = -1, -1, 0

    def pieces(self, members: Array) -> Iterator[slice]:
        """Runs of these supports whose rows fit together, each given once they are formed."""
        first = 0
        while first < len(members):
            count = len(members) - first
            while not self.whole and len(np.unique(members[first : first + count])) > self.capacity:
                count //= 2
            self.form(members[first : first + count])
            yield slice(first, first + count)
            first += count

    def map(self, function: Callable[[Any], T], tasks: Iterable[Any]) -> list[T]:
        if self.threads == 1:
            return list(map(function, tasks))
        with ThreadPoolExecutor(self.threads, initializer=progress.handed_on()) as pool:
            return list(pool.map(function, tasks))

    def key(self, members: Array) -> Array:
        return self.keys[members].sum(-1)

    def conditionals(self, members: Array, ridge: Any) -> Iterator[tuple[Array, Array, Array, Array]]:
        """For supports of one size at a time: their places, their members, P_SS and h_S. `ridge` may be one each."""
        sizes, ridge = (members >= 0).sum(1), np.broadcast_to(ridge, len(members))
        for size in np.unique(sizes[sizes > 0]):
            same = np.flatnonzero(sizes == size)
            for places in np.array_split(same, 1 + len(same) * size**2 // 2**20):
                held, along = members[places, :size], np.arange(size)
                square = (
                    self.columns.rows[held[:, :, None], held[:, None]] if self.whole else self.coupling.square(held)
                )
                square[:, along, along] = self.columns.diagonal[held] + ridge[places, None]
                yield places, held, square, self.columns.field[held]

    def moments(self, members: Array, weights: Array, ridge: float) -> Array:
        """Three rows: the weighted sums of each column's indicator, β and β²."""
        sums = np.zeros((3, self.p))
        for places, held, square, field in self.conditionals(members, ridge):
            covariance, share = np.linalg.inv(square), weights[places, None]
            mean = np.vecdot(covariance, field[:, None])
            for row, term in zip(sums, (np.ones_like(mean), mean, mean**2 + covariance.diagonal(0, 1, 2)), strict=True):
                row += np.bincount(held.ravel(), (share * term).ravel(), self.p)
        return sums

    def coefficients(self, members: Array, ridge: Any, rng: np.random.Generator, scale: Any = 1.0) -> Any:
        """A draw of β given each support, as the rows of a CSR array. `scale` is σ, unless J and h hold it."""
        from scipy.sparse import csr_array

        values, noise = np.zeros(members.shape), rng.standard_normal(members.shape) * np.reshape(scale, (-1, 1))
        for places, held, square, field in self.conditionals(members, ridge):
            pull = field + np.vecdot(np.linalg.cholesky(square), noise[places, None, : held.shape[1]])
            values[places, : held.shape[1]] = np.linalg.solve(square, pull[..., None])[..., 0]
        present = members >= 0
        starts = np.append(0, np.cumsum(present.sum(1)))
        return csr_array((values[present], members[present], starts), (len(members), self.p)).sorted_indices()


def stacked(blocks: Iterable[Array], fill: Any = -1) -> Array:
    """Rows of several widths as one array. Members are padded with −1."""
    blocks = [np.atleast_2d(block) for block in blocks]
    whole = np.full((sum(map(len, blocks)), max(1, *(block.shape[1] for block in blocks))), fill)
    first = 0
    for block in blocks:
        whole[first : first + len(block), : block.shape[1]] = block
        first += len(block)
    return whole


def rounded(expected: Array, rng: np.random.Generator) -> Array:
    """Indices, each as many times as `expected` says, rounded up or down."""
    counts = np.diff(np.floor(np.cumsum(expected) + rng.random()), prepend=0)
    return np.repeat(np.arange(len(expected)), counts.astype(int))


def new_stream(rng: np.random.Generator) -> Array:
    return rng.integers(2**64, size=1, dtype=np.uint64)
