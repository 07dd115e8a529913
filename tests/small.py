"""Small problems, and answers to them by brute force that share no code with vireg's methods."""

import itertools

import numpy as np
import scipy.sparse
from scipy.special import logsumexp

from vireg.model import couplings
from vireg.model.problem import Data, Problem, Setting

KINDS = "dense", "sparse", "anova", "factored"


def observed(x, y, prior, sigma2=1.0):
    x = np.asarray(x, float)
    return Problem(Setting(prior, sigma2, x.shape[1], len(x)), Data.from_arrays(x, y))


def coupled(kind, p, prior, sigma2, seed=0):
    """A problem whose coupling is held in the given form, and its J."""
    rng = np.random.default_rng(seed)
    if kind == "anova":
        eye, ones = np.eye(p // 2), np.ones((p // 2, 1))
        x, gram = np.hstack([np.kron(eye, ones), np.kron(ones, eye)]) / p**0.5, couplings.Anova(p, 1 / p)
    elif kind == "factored":
        x = rng.standard_normal((max(p // 5, 2), p)) / max(p // 5, 2) ** 0.5
        gram = couplings.Factored(x)
    else:
        x = (rng.random((6 * p, p)) < 1.5 / p) / 3 if kind == "sparse" else rng.normal(0, (4 * p) ** -0.5, (4 * p, p))
        off = x.T @ x - np.diag((x * x).sum(0))
        gram = couplings.Sparse(scipy.sparse.csr_array(off)) if kind == "sparse" else couplings.Dense(off)
    truth = prior.draw(rng, p)
    y = x @ truth + sigma2**0.5 * rng.standard_normal(len(x))
    data = Data(gram, (x * x).sum(0), y @ x, y @ y, len(x))
    return Problem(Setting(prior, sigma2, p, len(x)), data, truth), x.T @ x / sigma2


def enumerated(problem):
    """log_z, the states, and their posterior probabilities."""
    values, log_weights = problem.prior.atoms
    index = np.array(list(itertools.product(range(len(values)), repeat=problem.p)))
    b = values[index]
    heights = log_weights[index].sum(1) + b @ problem.h - ((b @ problem.precision()) * b).sum(1) / 2
    baseline = logsumexp(log_weights - np.outer(problem.d, values**2) / 2, axis=1).sum()
    return logsumexp(heights) - baseline, b, np.exp(heights - logsumexp(heights))


def gaussian(precision, h):
    """log_z, the posterior mean and the covariance under the N(0, 1) prior."""
    full = precision + np.eye(len(h))
    covariance = np.linalg.inv(full)
    return (
        (h @ covariance @ h - np.linalg.slogdet(full)[1] + np.log(full.diagonal()).sum()) / 2,
        covariance @ h,
        covariance,
    )
