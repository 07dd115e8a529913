"""L under a spike and normal slab, by the waste-free binary SMC of `particles` (Schäfer & Chopin; Dau & Chopin)."""

import contextlib
import io
import warnings
from importlib.metadata import version

import numba
import numpy as np
import particles
from job import answer, read
from particles import binary_smc, distributions, smc_samplers

job = read()
gram, score = job.x.T @ job.x * (job.sd**2 / job.sigma2), job.y @ job.x * (job.sd / job.sigma2)


@numba.njit(fastmath=True)
def log_bayes_factors(supports, gram, score):
    """Of each support against the empty one, by a Cholesky factor of I + gram."""
    factors = np.zeros(len(supports))
    for row in range(len(supports)):
        on = np.flatnonzero(supports[row])
        lower, solved = np.empty((len(on), len(on))), np.empty(len(on))
        for i in range(len(on)):
            rest, pivot = score[on[i]], 1.0 + gram[on[i], on[i]]
            for j in range(i):
                entry = gram[on[i], on[j]]
                for k in range(j):
                    entry -= lower[i, k] * lower[j, k]
                lower[i, j] = entry / lower[j, j]
                pivot, rest = pivot - lower[i, j] ** 2, rest - lower[i, j] * solved[j]
            lower[i, i] = np.sqrt(pivot)
            solved[i] = rest / lower[i, i]
            factors[row] += solved[i] ** 2 / 2 - np.log(lower[i, i])
    return factors


class Inclusion(distributions.ProbDist):
    """Independent indicators, with no Python loop over the columns."""

    dtype, dim = bool, len(score)

    def rvs(self, size=1):
        return np.random.rand(size, self.dim) < job.inclusion

    def logpdf(self, x):
        size = np.count_nonzero(x, axis=1)
        return size * np.log(job.inclusion) + (self.dim - size) * np.log1p(-job.inclusion)


class Supports(smc_samplers.StaticModel):
    def loglik(self, theta, t=None):
        return log_bayes_factors(theta, gram, score)


def estimate(seed: int) -> float:
    np.random.seed(seed)
    move = smc_samplers.MCMCSequenceWF(mcmc=binary_smc.BinaryMetropolis(), len_chain=job.length)
    smc = particles.SMC(fk=smc_samplers.AdaptiveTempering(model, len_chain=job.length, move=move), N=job.chains)
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        smc.run()
    return smc.logLt


model = Supports(prior=Inclusion())
model.loglik(model.prior.rvs(2))  # compiles
answer(job, version("particles"), estimate)
