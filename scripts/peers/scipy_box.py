"""Under the uniform prior, L is a constant plus the log probability of a box: here by SciPy's quasi-Monte Carlo."""

import numpy as np
import scipy
from job import answer, read
from scipy.stats import multivariate_normal

job = read()


def estimate(seed: int) -> float:
    covariance, ones = np.linalg.inv(job.J), np.ones(len(job.h))
    centre = covariance @ job.h
    # With the default absolute tolerance, a tiny probability counts as converged at once.
    box = multivariate_normal.cdf(
        ones, centre, covariance, maxpts=job.points, abseps=0, lower_limit=-ones, rng=np.random.default_rng(seed)
    )
    constant = (len(ones) * np.log(np.pi / 2) - np.linalg.slogdet(job.J)[1] + job.h @ centre) / 2
    return constant + np.log(box) if box > 1e-300 else np.nan  # there is no log scale


answer(job, scipy.__version__, estimate)
