"""The sparse design of independent bits."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from vireg.model import couplings, quadrature
from vireg.model.arrays import Array, Formula
from vireg.model.data import Data
from vireg.model.designs import thinning
from vireg.model.designs.base import Design, Kernel


@dataclass(frozen=True)
class Bernoulli(Design):
    """X_ij = √(p/n) with probability G(i/n, j/p)/p, else 0. W(x, y) = ∫ G(t, x)G(t, y) dt and ψ(x) = ∫ G(t, x) dt."""

    intensity: Formula
    has_limit = True
    max_n = 2 * 10**9  # the draw takes time in proportion to n, and counts in 32 bits

    def shape(self, p: int | None, n: int | None) -> tuple[int, int]:
        p, n = super().shape(p, n)
        thinning.survey(self.intensity, p, n)
        return p, n

    def entries(self, p: int, n: int) -> int:
        filled = -math.expm1(-n * thinning.survey(self.intensity, p, n).pairs / p**2)
        return p * p if filled > 0.15 else p + int(filled * p * p)

    def memory(self, p: int, n: int) -> int:
        ones = self._chunk(p, n) * (1 + thinning.survey(self.intensity, p, n).ones)
        return int(28 * self.entries(p, n) + 64 * min(ones, thinning.BATCH) + 24 * ones + 200 * p)

    def draw_matrix(self, n: int, p: int, rng: Generator) -> Array:
        chances = thinning.intensities(self.intensity, np.arange(n)[:, None], np.arange(p), p, n) / p
        return math.sqrt(p / n) * (rng.random((n, p)) < chances)

    def draw(self, truth: Array, n: int, noise_sd: float, rng: Generator) -> Data:
        p = len(truth)
        if n * p <= 2**16:
            x = self.draw_matrix(n, p, rng)
            return Data.from_arrays(x, x @ truth + noise_sd * rng.standard_normal(n))
        floor = thinning.survey(self.intensity, p, n).floor
        while True:
            try:
                return self._draw_sparse(truth, n, noise_sd, floor, rng)
            except thinning.Exceeded as exceeded:
                (floor,) = exceeded.args

    def kernel(self, x: Array, level: int = 0) -> Kernel:
        edges = quadrature.halved(quadrature.mesh_in_t(self.intensity), level)
        factors = quadrature.project(self.intensity, edges, x)
        return Kernel(factors[:, :: quadrature.ORDER] @ np.sqrt(np.diff(edges)), factors, np.empty((len(x), 0)))

    def features(self, x: Array) -> Array:
        return quadrature.moments(self.intensity, x)

    def _chunk(self, p: int, n: int) -> int:
        """Rows drawn at once: enough that adding their counts to the total is not the main cost."""
        ones = max(thinning.BATCH, self.entries(p, n) / 8)
        return min(n, math.ceil(ones / (1 + thinning.survey(self.intensity, p, n).ones)))

    def _draw_sparse(self, truth: Array, n: int, noise_sd: float, floor: float, rng: Generator) -> Data:
        from scipy import sparse

        p, chunk = len(truth), self._chunk(len(truth), n)
        scale = math.sqrt(p / n)
        counts, xty, yty = sparse.csr_array((p, p), dtype=np.int32), np.zeros(p), 0.0
        for start in range(0, n, chunk):
            rows = range(start, min(n, start + chunk))
            bits = thinning.draw_rows(self.intensity, rows, p, n, floor, rng)
            y = scale * (bits @ truth) + noise_sd * rng.standard_normal(len(rows))
            counts = counts + thinning.cooccurrences(bits)
            xty, yty = xty + scale * (y @ bits), yty + float(y @ y)
        if self.entries(p, n) == p * p:
            return Data.from_statistics(counts.toarray() * (p / n), xty, n, yty)
        diagonal = counts.diagonal()
        counts = counts - sparse.diags_array(diagonal, dtype=np.int32)
        counts.sort_indices()
        gram = sparse.csr_array((counts.data * (p / n), counts.indices, counts.indptr), shape=(p, p))
        return Data(couplings.Sparse(gram), diagonal * (p / n), xty, yty, n)
