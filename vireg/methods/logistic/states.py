"""States of all the logistic model's coefficients."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from vireg.methods.logistic.fits import Fit
from vireg.methods.sampling.tilted import draw_tilted
from vireg.model.arrays import Array
from vireg.model.outcomes import Outcomes

SPARSE = 0.03  # the share of non-zeros under which a sparse product is the quicker


class States(NamedTuple):
    """A row each."""

    beta: Array
    alpha: Array

    @classmethod
    def of_fit(cls, fit: Fit, count: int, rng: np.random.Generator) -> "States":
        linear, theta = fit.linear, fit.optimum.theta
        prior, thetas = linear.prior.resolved(linear.d, theta), np.tile(theta, (count, 1))
        beta = draw_tilted(prior, thetas, linear.d, rng, linear.shifts)
        return cls(beta, fit.model.alpha(beta, rng.standard_normal((count, fit.model.flat))))

    @classmethod
    def joined(cls, several: Sequence["States"]) -> "States":
        return cls(*map(np.vstack, zip(*several, strict=True)))

    def take(self, which: Array | slice) -> "States":
        return States(self.beta[which], self.alpha[which])

    def each(self, rows: Outcomes, function: Callable[[Array], Array]) -> Array:
        """A function of η, which has a row a state."""
        return np.concatenate([function(self.take(part).eta(rows)) for part in rows.pieces(len(self.beta))])

    def eta(self, rows: Outcomes) -> Array:
        from scipy.sparse import csr_array

        sparse = np.count_nonzero(self.beta) < SPARSE * self.beta.size
        return rows.predictor(csr_array(self.beta) if sparse else self.beta, self.alpha)
