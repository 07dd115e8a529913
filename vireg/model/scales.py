"""The three meanings of "log Z", converted here and nowhere else.

With L = log ∫ exp(hᵀβ − βᵀJβ/2) dπ(β):

    log_z        = L − Σ c(0, d_i)                      Mukherjee & Sen, eq. (2); for the sphere, L
    log_evidence = L − yᵀy/2σ² − (n/2) log 2πσ²         log p(y | X), the only one that can rank priors
    free_energy  = (L − yᵀy/2σ²)/p                      Qiu & Sen's F_p

With unknown hyperparameters or a logistic likelihood, there is no baseline and no free energy. log_z is then the log
evidence itself, or L where yᵀy is not given.
"""

from typing import Any, NamedTuple

import numpy as np


class Scales(NamedTuple):
    """The constants of one run, or equal-length columns of them."""

    baseline: Any  # Σ c(0, d_i), or 0 for the sphere; NaN with unknown hyperparameters
    yty: Any  # NaN where summary statistics came without it
    n: Any
    p: Any
    sigma2: Any  # NaN if it is unknown

    def log_z(self, log_integral: Any) -> Any:
        return log_integral - self.baseline

    def log_evidence(self, log_z: Any) -> Any:
        fixed = self.p * self.free_energy(log_z) - self.n / 2 * np.log(2 * np.pi * self.sigma2)
        return np.where(np.isnan(self.baseline) & ~np.isnan(self.yty), log_z, fixed)[()]

    def free_energy(self, log_z: Any) -> Any:
        return (log_z + self.baseline - self.yty / (2 * self.sigma2)) / self.p
